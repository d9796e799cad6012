/* The events that an eviction needs. The eviction itself is logged before its file goes. And what only an evicted index
 * file said is said again: how far payload is evicted, and which attachments this attempt has. Writer only. */
#ifndef RD_STORE_EVICTION_LOG_H
#define RD_STORE_EVICTION_LOG_H

#include "store/index_writer.h"
#include "store/quota.h"

/* An event, and the number of the index file that has it. */
struct rd_kept_event {
    struct rd_event event;
    uint32_t file;
};

struct rd_eviction_log {
    struct rd_kept_event last_payload_eviction; /* Its type is 0 if there has been none. */
    struct rd_kept_event *attachments;          /* They own their texts. */
    size_t attachment_count, attachment_capacity;
};

void rd_eviction_log_free(struct rd_eviction_log *log);
/* Returns false if there is no memory. */
bool rd_eviction_log_keep_attachment(struct rd_eviction_log *log, const struct rd_event *event, uint32_t file);
/* Append all that the run must say before `victim` goes. */
int rd_eviction_log_write(struct rd_eviction_log *log, struct rd_index_writer *index,
                          const struct rd_sealed_file *victim, uint64_t time_ns, struct rd_error *err);

#endif
