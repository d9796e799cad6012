/* rd_attach and rd_attach_all. The caller's thread writes and syncs the files, and only then do events name them. So
 * after a failure the files can go again, and a warning in the run says why. Any thread. */
#include "dumper/attach.h"

#include <stdlib.h>
#include <string.h>

#include "channel/wait.h"
#include "dumper/flush.h"
#include "stats/stats.h"

#define MAX_MEDIA_TYPE_BYTES 255
#define CLOSE_POLL_NS (25 * RD_MS)

struct stored_part {
    char *name, *media_type;
    uint32_t number;
    uint64_t nbytes, checksum;
    bool is_new; /* Otherwise it is an earlier attempt's file. */
};

struct group {
    struct stored_part *parts;
    size_t count, capacity;
};

static uint64_t writer_deadline_ns(struct rd_dumper *dumper)
{
    return rd_now_ns() + rd_max(rd_relaxed_load(&dumper->channel.block_timeout_ns), 30 * RD_SECOND);
}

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
    int rc = rd_wait_for_barrier(channel, &channel->flush, ticket, writer_deadline_ns(dumper), RD_WAIT_PLAIN);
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

/* Wait until the writer has evicted enough records for all that is charged. */
static int await_room(struct rd_dumper *dumper, struct rd_error *err)
{
    struct rd_attachments *attachments = &dumper->attachments;
    /* ASKED: pairs with the acquire in make_room_for_attachment, so the writer sees the charge. */
    uint32_t ticket = atomic_fetch_add_explicit(&attachments->room_asked, 1, memory_order_release) + 1;
    uint64_t deadline_ns = writer_deadline_ns(dumper);
    for (uint32_t made; (made = rd_relaxed_load(&attachments->room_made)) != ticket;) {
        int rc = rd_dumper_check_open(dumper, err);
        if (rc < 0)
            return rc;
        if (rd_now_ns() > deadline_ns)
            return rd_fail_wait(err, -ETIMEDOUT, "making room for an attachment");
        rd_futex_wait(&attachments->room_made, made, rd_now_ns() + CLOSE_POLL_NS);
    }
    return rd_error_cell_await(&dumper->channel.failure, err);
}

static int check_space(struct rd_dumper *dumper, const char *name, uint64_t nbytes, struct rd_error *err)
{
    if (!rd_attachments_can_fit(&dumper->attachments, nbytes))
        return rd_fail(err, -EDQUOT, "with %s, attachments would take over an eighth of max_disk", name);
    if (nbytes > rd_rank_folder_spare_bytes(&dumper->folder))
        return rd_fail(err, -ENOSPC,
                       "the %" PRIu64 " bytes of %s would leave less than min_free on the disk that holds %s", nbytes,
                       name, dumper->folder.path);
    return 0;
}

/* Returns the number of the new file. */
static int write_part(struct rd_dumper *dumper, const struct rd_attachment *part, struct rd_error *err)
{
    struct rd_attachments *attachments = &dumper->attachments;
    int rc = check_space(dumper, part->name, part->nbytes, err);
    if (rc == 0)
        rc = make_room(dumper, part->nbytes, err);
    if (rc < 0)
        return rc;
    if (rd_attachments_charge(attachments, part->nbytes))
        rc = await_room(dumper, err);
    if (rc == 0)
        rc = rd_attachments_write(attachments, part->data, part->nbytes, err);
    if (rc < 0)
        rd_attachments_refund(attachments, part->nbytes);
    return rc;
}

static const char *media_type_of(const struct rd_attachment *part)
{
    return part->media_type ? part->media_type : "application/octet-stream";
}

static int check_part(const struct rd_attachment *part, struct rd_error *err)
{
    int rc = rd_check_text(part->name, RD_MAX_NAME_BYTES, "the name", err);
    if (rc == 0)
        rc = rd_check_text(media_type_of(part), MAX_MEDIA_TYPE_BYTES, "the media type", err);
    if (rc < 0)
        return rc;
    if (!part->data && part->nbytes)
        return rd_fail_null(err, "data");
    if (part->nbytes > RD_MAX_ATTACHMENT_BYTES)
        return rd_fail(err, -EFBIG, "the attachment %s is larger than 2 GiB: dump it as a tensor", part->name);
    return 0;
}

static int store_part(struct rd_dumper *dumper, struct group *group, const struct rd_attachment *part,
                      struct rd_error *err)
{
    if (!rd_grow(&group->parts, &group->capacity, group->count + 1, sizeof(*group->parts)))
        return rd_fail_memory(err);
    struct stored_part *stored = &group->parts[group->count++];
    *stored = (struct stored_part){
        .name = strdup(part->name),
        .media_type = strdup(media_type_of(part)),
        .nbytes = part->nbytes,
        .checksum = rd_kernels()->checksum(part->data, part->nbytes),
    };
    if (!stored->name || !stored->media_type)
        return rd_fail_memory(err);

    pthread_mutex_lock(&dumper->attachment_lock);
    uint32_t reused = rd_attachments_reuse(&dumper->attachments, part->data, part->nbytes);
    int number = reused ? (int)reused : write_part(dumper, part, err);
    pthread_mutex_unlock(&dumper->attachment_lock);
    if (number < 0)
        return number;
    stored->number = (uint32_t)number;
    stored->is_new = !reused;
    return 0;
}

static int name_part(struct rd_dumper *dumper, const struct stored_part *part, struct rd_error *err)
{
    struct rd_event event = file_event(dumper, RD_EVENT_ATTACHMENT, part->number, part->nbytes);
    event.checksum = part->checksum;
    event.text = part->name;
    event.detail = part->media_type;
    return rd_channel_post(&dumper->channel, NULL, event) < 0 ? rd_fail_closed(err) : 0;
}

static void record_failure(struct rd_dumper *dumper, const char *name, const struct rd_error *failure)
{
    struct rd_error warning;
    rd_format(&warning, RD_NOT_STORED_TEXT "%s", failure->message);
    rd_mend_text(warning.message);
    int64_t step = rd_relaxed_load(&dumper->channel.step);
    rd_channel_post_text(&dumper->channel, RD_EVENT_WARNING, NULL, step, warning.message, name);
}

/* Name the group's files in the run, or remove them if `rc` is a failure. Then free the group. */
static int finish(struct rd_dumper *dumper, const char *name, struct group *group, int rc, struct rd_error *failure,
                  struct rd_error *err)
{
    for (size_t i = 0; i < group->count; i++) {
        const struct stored_part *part = &group->parts[i];
        if (rc == 0)
            rc = name_part(dumper, part, failure);
        if (rc < 0 && part->is_new)
            rd_attachments_discard(&dumper->attachments, part->number, part->nbytes);
        free(part->name);
        free(part->media_type);
    }
    free(group->parts);
    if (rc == 0)
        return 0;
    record_failure(dumper, name, failure);
    return rd_fail_with(err, failure);
}

static int check_dumper(struct rd_dumper *dumper, struct rd_error *err)
{
    int rc = rd_dumper_check_open(dumper, err);
    return rc < 0 ? rc : rd_error_cell_get(&dumper->channel.failure, err);
}

int rd_attach(struct rd_dumper *dumper, const char *name, const char *media_type, const void *data, size_t nbytes,
              struct rd_error *err)
{
    struct rd_attachment part = {.name = name, .media_type = media_type, .data = data, .nbytes = nbytes};
    int rc = check_dumper(dumper, err);
    if (rc == 0)
        rc = check_part(&part, err);
    if (rc < 0 || !rd_rank_folder_exists(&dumper->folder))
        return rc;
    struct group group = {};
    struct rd_error failure;
    rc = store_part(dumper, &group, &part, &failure);
    return finish(dumper, name, &group, rc, &failure, err);
}

int rd_attach_all(struct rd_dumper *dumper, const char *name, uint64_t least_bytes,
                  int (*next)(struct rd_attachment *part, void *arg, struct rd_error *err), void *arg,
                  struct rd_error *err)
{
    int rc = check_dumper(dumper, err);
    if (rc == 0)
        rc = next ? rd_check_text(name, RD_MAX_NAME_BYTES, "the name", err) : rd_fail_null(err, "next");
    if (rc < 0 || !rd_rank_folder_exists(&dumper->folder))
        return rc;
    struct group group = {};
    struct rd_error failure = {.code = -ECANCELED, .message = "stopped"};
    pthread_mutex_lock(&dumper->attachment_lock);
    rc = check_space(dumper, name, rd_min(least_bytes, INT64_MAX), &failure);
    pthread_mutex_unlock(&dumper->attachment_lock);
    while (rc == 0) {
        struct rd_attachment part = {};
        rc = next(&part, arg, &failure);
        if (rc <= 0)
            break;
        rc = check_part(&part, &failure);
        if (rc == 0)
            rc = store_part(dumper, &group, &part, &failure);
    }
    if (rc < 0)
        failure.code = rc;
    return finish(dumper, name, &group, rc, &failure, err);
}
