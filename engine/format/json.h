/* Records, events and a run's status as JSON. Each object is NULL for lack of memory. */
#ifndef RD_FORMAT_JSON_H
#define RD_FORMAT_JSON_H

#include "base/json.h"
#include "format/run.h"

/* A record as the object that rd_cursor_json prints. `segment` holds its payload, if that is present. */
json_t *rd_record_object(const struct rd_record *record, uint32_t segment, bool sealed);
/* The same as text, with an object's members in place of `file` and `key`. The caller frees it. */
char *rd_record_text_with(const struct rd_record *record, json_t *members);
json_t *rd_cursor_object(const struct rd_cursor *cursor);
/* Every event that passes the filter, as rd_run_events has it. But those of replaced steps are left out, unless the
 * filter names attempts. */
int rd_run_event_objects(struct rd_run *run, const struct rd_filter *filter, int (*each)(json_t *event, void *arg),
                         void *arg, struct rd_error *err);
json_t *rd_event_object(const struct rd_found_event *found);
/* Its counts, and if it has any, how they fit each narrow float. */
json_t *rd_histogram_json(const struct rd_histogram *histogram);
json_t *rd_status_json(const struct rd_status *status);
const char *rd_payload_name(uint32_t payload);

#endif
