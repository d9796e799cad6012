/* rd_attach. The caller's thread writes and syncs the file, and an event then names it. Any thread. */
#include "dumper/attach.h"

#include "channel/wait.h"
#include "dumper/flush.h"
#include "stats/stats.h"

#define MAX_MEDIA_TYPE_BYTES 255

static struct rd_event file_event(struct rd_dumper *dumper, enum rd_event_type type, uint32_t number, uint64_t nbytes)
{
    int64_t step = rd_relaxed_load(&dumper->channel.step);
    return (struct rd_event){
        .type = type,
        .first_step = step,
        .last_step = step,
        .count = 1,
        .file = number,
        .nbytes = nbytes,
    };
}

/* The run must say that a file is evicted before it goes, or a reader would take its absence for damage. */
static int log_eviction(struct rd_dumper *dumper, const struct rd_earlier_attachment *victim, struct rd_error *err)
{
    struct rd_channel *channel = &dumper->channel;
    struct rd_event event = file_event(dumper, RD_EVENT_NOTE, victim->number, victim->nbytes);
    event.text = RD_EVICTION_TEXT;
    if (rd_channel_post(channel, NULL, event) < 0)
        return rd_fail_closed(err);
    /* The wait is plain, since the program's function might attach something too, and we hold the lock. */
    uint32_t ticket = rd_barrier_request(channel, &channel->flush);
    uint64_t deadline_ns = rd_now_ns() + rd_max(rd_relaxed_load(&channel->block_timeout_ns), 30 * RD_SECOND);
    int rc = rd_wait_for_barrier(channel, &channel->flush, ticket, deadline_ns, RD_WAIT_PLAIN);
    return rc < 0 ? rd_fail_wait(err, rc, "making room for an attachment")
                  : rd_error_cell_await(&channel->failure, err);
}

static int make_room(struct rd_dumper *dumper, size_t nbytes, struct rd_error *err)
{
    const struct rd_earlier_attachment *victim;
    int rc = 0;
    while (rc == 0 && (victim = rd_attachments_next_victim(&dumper->attachments, nbytes))) {
        rc = log_eviction(dumper, victim, err);
        if (rc == 0)
            rc = rd_attachments_evict(&dumper->attachments, err);
    }
    return rc;
}

void rd_dumper_trim_attachments(struct rd_dumper *dumper)
{
    struct rd_error failure;
    if (make_room(dumper, 0, &failure) < 0)
        rd_channel_fail(&dumper->channel, &failure);
}

/* Returns the number of the file that has these bytes. */
static int store_bytes(struct rd_dumper *dumper, const char *name, const void *data, size_t nbytes,
                       struct rd_error *err)
{
    struct rd_attachments *attachments = &dumper->attachments;
    uint32_t reused = rd_attachments_reuse(attachments, data, nbytes);
    if (reused)
        return (int)reused;
    if (!rd_attachments_can_fit(attachments, nbytes))
        return rd_fail(err, -EDQUOT, "with %s, attachments would take over an eighth of max_disk", name);
    int rc = make_room(dumper, nbytes, err);
    return rc < 0 ? rc : rd_attachments_write(attachments, data, nbytes, err);
}

static int check_attachment(const char *name, const char *media_type, const void *data, size_t nbytes,
                            struct rd_error *err)
{
    int rc = rd_check_text(name, RD_MAX_NAME_BYTES, "the name", err);
    if (rc == 0)
        rc = rd_check_text(media_type, MAX_MEDIA_TYPE_BYTES, "the media type", err);
    if (rc < 0)
        return rc;
    if (!data && nbytes)
        return rd_fail_null(err, "data");
    if (nbytes > RD_MAX_ATTACHMENT_BYTES)
        return rd_fail(err, -EFBIG, "the attachment %s is larger than 2 GiB: dump it as a tensor", name);
    return 0;
}

int rd_attach(struct rd_dumper *dumper, const char *name, const char *media_type, const void *data, size_t nbytes,
              struct rd_error *err)
{
    if (!media_type)
        media_type = "application/octet-stream";
    int rc = rd_dumper_check_open(dumper, err);
    if (rc == 0)
        rc = rd_error_cell_get(&dumper->channel.failure, err);
    if (rc == 0)
        rc = check_attachment(name, media_type, data, nbytes, err);
    if (rc < 0 || !rd_rank_folder_exists(&dumper->folder))
        return rc;

    pthread_mutex_lock(&dumper->attachment_lock);
    int number = store_bytes(dumper, name, data, nbytes, err);
    pthread_mutex_unlock(&dumper->attachment_lock);
    if (number < 0)
        return number;

    struct rd_event event = file_event(dumper, RD_EVENT_ATTACHMENT, (uint32_t)number, nbytes);
    event.checksum = rd_kernels()->checksum(data, nbytes);
    event.text = name;
    event.detail = media_type;
    return rd_channel_post(&dumper->channel, NULL, event) < 0 ? rd_fail_closed(err) : 0;
}
