#include "answers/check/spikes.h"
int rd_spikes_add(struct rd_spikes *spikes, struct rd_reading *reading, const struct rd_skips *skips,
                  const struct rd_record *record, uint32_t tap)
{
    return 0;
}
int rd_spikes_end_rank(struct rd_spikes *spikes)
{
    return 0;
}
int rd_spikes_conclude(struct rd_spikes *spikes, struct rd_reading *reading, struct rd_check_answer *answer)
{
    return 0;
}
void rd_spikes_free(struct rd_spikes *spikes)
{
}
