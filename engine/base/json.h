/* JSON as public calls return it. It is all ASCII, so that no name can steer a terminal. */
#ifndef RD_JSON_H
#define RD_JSON_H

#include <jansson.h>

#include "base/error.h"

#define RD_JSON_FLAGS (JSON_ENSURE_ASCII | JSON_ENCODE_ANY)

/* Turn a report into text, and release it. */
static inline int rd_json_finish(json_t *report, char **json, struct rd_error *err)
{
    *json = json_dumps(report, RD_JSON_FLAGS);
    json_decref(report);
    return *json ? 0 : rd_fail_memory(err);
}

#endif
