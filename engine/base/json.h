/* JSON as public calls return it. It is all ASCII, so that no name can steer a terminal. */
#ifndef RD_JSON_H
#define RD_JSON_H

#include <jansson.h>
#include <math.h>

#include "base/error.h"

#define RD_JSON_FLAGS (JSON_ENSURE_ASCII | JSON_ENCODE_ANY)

#define rd_json_text(object, key) json_string_value(json_object_get(object, key))
#define rd_json_int(object, key) json_integer_value(json_object_get(object, key))

/* Null for what JSON has no number for. */
static inline json_t *rd_json_real(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

/* Add a sentence to an array. Bytes that are not UTF-8, as a path may have, become question marks. */
[[gnu::format(printf, 2, 3)]] void rd_say(json_t *sentences, const char *format, ...);

/* The step that an event says is saved for a replay, or -1. It is the attachment replay/STEP that is written last. */
int64_t rd_saved_step_of(json_t *event);

/* Parse a JSON file as editors save it. */
json_t *rd_json_parse(const char *text, size_t nbytes, json_error_t *syntax);

/* Turn a report into text, and release it. */
static inline int rd_json_finish(json_t *report, char **json, struct rd_error *err)
{
    *json = json_dumps(report, RD_JSON_FLAGS);
    json_decref(report);
    return *json ? 0 : rd_fail_memory(err);
}

#endif
