#include "store/eviction_log.h"

#include <stdlib.h>
#include <string.h>

static void free_texts(const struct rd_event *event)
{
    free((void *)event->text);
    free((void *)event->detail);
}

void rd_eviction_log_free(struct rd_eviction_log *log)
{
    for (size_t i = 0; i < log->attachment_count; i++)
        free_texts(&log->attachments[i].event);
    free(log->attachments);
}

bool rd_eviction_log_keep_attachment(struct rd_eviction_log *log, const struct rd_event *event, uint32_t file)
{
    struct rd_kept_event kept = {.event = *event, .file = file};
    kept.event.text = strdup(event->text);
    kept.event.detail = strdup(event->detail);
    if (!kept.event.text || !kept.event.detail ||
        !rd_grow(&log->attachments, &log->attachment_capacity, log->attachment_count + 1, sizeof(kept))) {
        free_texts(&kept.event);
        return false;
    }
    log->attachments[log->attachment_count++] = kept;
    return true;
}

static int append(struct rd_kept_event *kept, struct rd_index_writer *index, struct rd_error *err)
{
    kept->file = index->tail.number;
    return rd_index_writer_append_event(index, &kept->event, err);
}

static int repeat_events_of(struct rd_eviction_log *log, struct rd_index_writer *index, uint32_t file,
                            struct rd_error *err)
{
    for (size_t i = 0; i < log->attachment_count; i++) {
        int rc = log->attachments[i].file == file ? append(&log->attachments[i], index, err) : 0;
        if (rc < 0)
            return rc;
    }
    struct rd_kept_event *last = &log->last_payload_eviction;
    return last->event.type && last->file <= file ? append(last, index, err) : 0;
}

int rd_eviction_log_write(struct rd_eviction_log *log, struct rd_index_writer *index,
                          const struct rd_sealed_file *victim, uint64_t time_ns, struct rd_error *err)
{
    int64_t step = rd_max(index->step, 0);
    struct rd_event event = {
        .type = victim->type == RD_FILE_INDEX ? RD_EVENT_INDEX_EVICTION : RD_EVENT_PAYLOAD_EVICTION,
        .time_ns = time_ns,
        .first_step = step,
        .last_step = step,
        .count = 1,
        .file = victim->number,
        .nbytes = victim->nbytes,
        .text = RD_EVICTION_TEXT,
    };
    if (victim->type != RD_FILE_INDEX) {
        log->last_payload_eviction.event = event;
        return append(&log->last_payload_eviction, index, err);
    }
    int rc = repeat_events_of(log, index, victim->number, err);
    return rc < 0 ? rc : rd_index_writer_append_event(index, &event, err);
}
