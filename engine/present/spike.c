#include "present/spike.h"
void rd_spike_describe(json_t *finding, const struct rd_check_answer *answer, int64_t number)
{
}
