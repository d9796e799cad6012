/* The words of `check` that the report uses too. */
#ifndef RD_PRESENT_CHECK_H
#define RD_PRESENT_CHECK_H

#include "answers/check/check.h"
#include "base/json.h"

const char *rd_check_name_text(enum rd_check_name check);
/* `list` is an answer's `findings`, or some of them. */
void rd_check_say_findings(json_t *summary, json_t *list);

#endif
