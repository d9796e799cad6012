/* Reading events, and the attachments that some of them name. */
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "format/run.h"
#include "stats/stats.h"

struct walk {
    struct rd_filter filter;
    bool hides_replaced;
    int64_t replaced_from; /* The step from which the events of the attempt in hand are left out. */
    int (*visit)(struct walk *walk, const struct rd_found_event *found, struct rd_error *err);
    int (*each)(const struct rd_found_event *found, void *arg);
    void *arg;
    const char *name; /* Of the attachment that is wanted, */
    bool seen;
    struct rd_found_event attachment; /* and its latest event. */
};

static int walk_file(struct walk *w, uint32_t rank, const struct rd_index_file *file, struct rd_index *index,
                     struct rd_error *err)
{
    const struct rd_filter *f = &w->filter;
    struct rd_found_event found = {.rank = rank, .header = &file->header};
    int rc = 0;
    for (size_t i = 0; i < index->frame_count && rc == 0; i++) {
        struct rd_entry entries = index->frames[i];
        for (struct rd_entry e; rc == 0 && rd_get_entry(&entries, &e);) {
            rc = rd_index_define(index, e, err);
            if (e.type != RD_ENTRY_EVENT || !rd_get_event(e, &found.event) ||
                (f->flags & RD_FILTER_NEW && (uint64_t)(e.at - index->bytes) < file->seen_bytes))
                continue;
            if (rd_event_is_loss(&found.event) && !rd_filter_wants_phase(f, found.event.phase))
                continue;
            bool is_replaced = w->replaced_from != RD_NO_STEP && found.event.first_step >= w->replaced_from;
            if (is_replaced || found.event.type == RD_EVENT_EARLY_STEP)
                continue;
            found.tap = rd_index_tap(index, found.event.tap);
            if (rd_filter_wants_steps(f, found.event.first_step,
                                      rd_max(found.event.first_step, found.event.last_step)) &&
                (!found.tap || rd_filter_wants_tap(f, found.tap)))
                rc = w->visit(w, &found, err);
        }
    }
    return rc;
}

static int walk_attempt(struct walk *w, struct rd_run *run, struct rd_rank *rank, struct rd_attempt *attempt,
                        struct rd_error *err)
{
    int rc = 0;
    w->replaced_from = RD_NO_STEP;
    if (w->hides_replaced && !rd_filter_names_attempts(&w->filter)) {
        struct rd_step_range steps = {.last = w->filter.last_step};
        rc = rd_attempts_find_replacement(run, rank, attempt, steps, &w->replaced_from, err);
    }
    for (size_t i = attempt->first_file; i < attempt->end_file && rc == 0; i++) {
        struct rd_index_file *file = &rank->files[i];
        struct rd_index index;
        if (file->summary.events && (rc = rd_run_load(run, rank, file, &index, err)) > 0) {
            rc = walk_file(w, rank->number, file, &index, err);
            rd_index_free(&index);
        }
    }
    return rc;
}

static int walk_run(struct rd_run *run, const struct rd_filter *filter, struct walk *w, struct rd_error *err)
{
    int rc = run ? rd_filter_open(&w->filter, filter, err) : rd_fail_null(err, "run");
    if (rc < 0)
        return rc;
    size_t first, end;
    rd_filter_rank_span(&w->filter, run, &first, &end);
    for (struct rd_rank *rank = run->ranks + first; rank < run->ranks + end && rc == 0; rank++) {
        if (!rd_filter_wants_rank(&w->filter, rank->number))
            continue;
        for (size_t i = 0; i < rank->attempt_count && rc == 0; i++)
            if (rd_filter_wants_attempt(&w->filter, rank->attempts[i].number))
                rc = walk_attempt(w, run, rank, &rank->attempts[i], err);
    }
    rd_filter_close(&w->filter);
    return rc;
}

static int hand_on(struct walk *w, const struct rd_found_event *found, struct rd_error *err)
{
    return w->each(found, w->arg);
}

int rd_run_walk_events(struct rd_run *run, const struct rd_filter *filter, enum rd_replaced_events replaced,
                       int (*each)(const struct rd_found_event *found, void *arg), void *arg, struct rd_error *err)
{
    struct walk w = {.hides_replaced = replaced == RD_HIDE_REPLACED, .visit = hand_on, .each = each, .arg = arg};
    return walk_run(run, filter, &w, err);
}

/* The attachments that the quota has removed, as an object from a file's path to the attempt that removed it. */
static int note_eviction(struct walk *w, const struct rd_found_event *found, struct rd_error *err)
{
    if (!rd_event_evicts_attachment(&found->event))
        return 0;
    struct rd_name path = rd_file_path(found->rank, RD_FILE_ATTACHMENT, (uint32_t)found->event.file);
    return json_object_set_new(w->arg, path.text, json_integer(found->header->attempt)) < 0 ? rd_fail_memory(err) : 0;
}

/* Returns 1 if a later attempt has evicted this attachment. *evictions is filled at its first use. */
static int was_evicted(struct rd_run *run, const struct rd_found_event *found, json_t **evictions, struct rd_error *err)
{
    if (!*evictions) {
        *evictions = json_object();
        int rc = walk_run(run, NULL, &(struct walk){.visit = note_eviction, .arg = *evictions}, err);
        if (rc < 0)
            return rc;
    }
    struct rd_name path = rd_file_path(found->rank, RD_FILE_ATTACHMENT, (uint32_t)found->event.file);
    return rd_json_int(*evictions, path.text) > found->header->attempt;
}

static int read_attachment(struct rd_run *run, const struct rd_found_event *found, void **data, size_t *nbytes,
                           struct rd_error *err)
{
    const struct rd_event *e = &found->event;
    struct rd_name path = rd_file_path(found->rank, RD_FILE_ATTACHMENT, (uint32_t)e->file);
    char *bytes = NULL;
    int rc = rd_read_file(run->fd, path.text, rd_min(e->nbytes, RD_MAX_ATTACHMENT_BYTES), &bytes, nbytes);
    if (rc == -EFBIG || rc == -ENOENT ||
        (rc == 0 && (*nbytes != e->nbytes || rd_kernels()->checksum(bytes, *nbytes) != e->checksum))) {
        free(bytes);
        return rd_fail(err, -EBADMSG, "the attachment %s is %s", path.text, rc == -ENOENT ? "missing" : "damaged");
    }
    *data = bytes;
    return rc < 0 ? rd_fail_os(err, rc, "read %s/%s", run->path, path.text) : 0;
}

static int match_attachment(struct walk *w, const struct rd_found_event *found, struct rd_error *err)
{
    if (found->event.type == RD_EVENT_ATTACHMENT && !strcmp(found->event.text, w->name) &&
        (!w->seen || found->rank == w->attachment.rank)) {
        w->attachment = *found;
        w->seen = true;
    }
    return 0;
}

int rd_run_attachment(struct rd_run *run, const struct rd_filter *filter, const char *name, void **data, size_t *nbytes,
                      struct rd_error *err)
{
    if (!name || !data || !nbytes)
        return rd_fail_null(err, name ? "data or nbytes" : "name");
    *data = NULL;
    struct walk w = {.visit = match_attachment, .name = name};
    int rc = walk_run(run, filter, &w, err);
    if (rc == 0 && !w.seen)
        return rd_fail(err, -ENOENT, "the run has no attachment named %s", rd_quote(name).text);
    if (rc < 0)
        return rc;
    rc = read_attachment(run, &w.attachment, data, nbytes, err);
    json_t *evictions = NULL;
    if (rc == -EBADMSG && was_evicted(run, &w.attachment, &evictions, NULL) > 0)
        rc = rd_fail(err, -ENODATA, "the attachment %s was evicted, to keep within max_disk", rd_quote(name).text);
    json_decref(evictions);
    return rc;
}

struct attachment_check {
    struct rd_run *run;
    void (*complain)(const char *message, void *arg);
    void *arg;
    json_t *evictions;
};

static int check_attachment(struct walk *w, const struct rd_found_event *found, struct rd_error *err)
{
    if (found->event.type != RD_EVENT_ATTACHMENT)
        return 0;
    struct attachment_check *check = w->arg;
    struct rd_error problem;
    void *data = NULL;
    size_t nbytes;
    int rc = read_attachment(check->run, found, &data, &nbytes, &problem);
    free(data);
    if (rc != -EBADMSG)
        return rc < 0 ? rd_fail_with(err, &problem) : 0;
    int evicted = was_evicted(check->run, found, &check->evictions, err);
    if (evicted == 0)
        check->complain(problem.message, check->arg);
    return rd_min(evicted, 0);
}

int rd_run_check_attachments(struct rd_run *run, void (*complain)(const char *message, void *arg), void *arg,
                             struct rd_error *err)
{
    struct attachment_check check = {.run = run, .complain = complain, .arg = arg};
    int rc = walk_run(run, NULL, &(struct walk){.visit = check_attachment, .arg = &check}, err);
    json_decref(check.evictions);
    return rc;
}
