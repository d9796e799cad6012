/* A rank's attempts, and what later ones replace of earlier ones. docs/format.md has the rules.
 *
 * Where an attempt begins is found from the start of its index, and only once a reader needs to know. */
#include <stdio.h>
#include <stdlib.h>

#include "format/run.h"

#define GLANCE_BYTES (128 * RD_KIB) /* So much of an index file nearly always shows where an attempt begins. */

struct rd_redone_span {
    uint32_t attempt;
    uint32_t earlier; /* 1 + the position of the same key's span in an earlier attempt, or 0. */
    struct rd_step_range steps;
};

static struct rd_step_range overlap(struct rd_step_range a, struct rd_step_range b)
{
    return (struct rd_step_range){.first = rd_max(a.first, b.first), .last = rd_min(a.last, b.last)};
}

static bool is_empty(struct rd_step_range steps)
{
    return steps.first > steps.last;
}

static void widen(struct rd_step_range *steps, int64_t first, int64_t last)
{
    steps->first = rd_min(steps->first, first);
    steps->last = rd_max(steps->last, last);
}

static const struct rd_step_range no_steps = {.first = INT64_MAX, .last = -1};

static struct rd_step_range steps_of(const struct rd_index_file *file)
{
    return (struct rd_step_range){.first = file->summary.first_step, .last = file->summary.last_step};
}

int rd_attempts_list(struct rd_rank *rank)
{
    rank->attempts = calloc(rank->file_count + 1, sizeof(*rank->attempts));
    if (!rank->attempts)
        return -ENOMEM;
    struct rd_attempt *attempt = NULL;
    for (size_t i = 0; i < rank->file_count; i++) {
        const struct rd_index_file *file = &rank->files[i];
        const struct rd_summary *summary = &file->summary;
        if (!attempt || (file->header.version && file->header.attempt != attempt->number)) {
            attempt = &rank->attempts[rank->attempt_count++];
            *attempt = (struct rd_attempt){.number = file->header.attempt, .first_file = i, .steps = no_steps};
        }
        attempt->end_file = i + 1;
        widen(&attempt->steps, summary->first_step, summary->last_step);
        attempt->records += summary->records;
        attempt->dropped += summary->dropped;
        attempt->skipped += summary->skipped;
        attempt->is_closed = summary->ending == RD_CLOSED;
        bool was_left_open = summary->ending == RD_UNENDED && !rank->live && !file->foreign;
        attempt->is_cut |= summary->errors || summary->ending == RD_RECOVERED || was_left_open;
    }
    return 0;
}

/* Where an attempt begins */

struct record_place {
    int64_t step;
    uint32_t tap, phase;
};

static bool read_place(struct rd_entry entry, struct record_place *place)
{
    int64_t shape[RD_MAX_DIMS];
    struct rd_stats stats;
    struct rd_record_entry record = {.shape = shape, .stats = &stats};
    uint64_t nbytes;
    if (entry.type != RD_ENTRY_RECORD || !rd_get_record(&entry, &record, &nbytes))
        return false;
    *place = (struct record_place){.step = record.facts.step, .tap = record.tap, .phase = record.facts.phase};
    return true;
}

struct early_records {
    bool has_step_0;
    int64_t next_step; /* The lowest after 0, or RD_NO_STEP. */
};

struct beginning {
    struct early_records training, any_phase;
    bool began_step_0, went_on_to_step_1;
};

static const struct beginning nothing_seen = {.training.next_step = RD_NO_STEP, .any_phase.next_step = RD_NO_STEP};

static void add_early_record(struct early_records *records, int64_t step)
{
    if (step == 0)
        records->has_step_0 = true;
    else
        records->next_step = rd_min(records->next_step, step);
}

static void add_early_entry(struct beginning *seen, struct rd_entry entry)
{
    struct record_place place;
    struct rd_event event;
    if (read_place(entry, &place)) {
        add_early_record(&seen->any_phase, place.step);
        if (place.phase == RD_PHASE_TRAINING)
            add_early_record(&seen->training, place.step);
    } else if (entry.type == RD_ENTRY_EVENT && rd_get_event(entry, &event) && event.type == RD_EVENT_EARLY_STEP) {
        seen->began_step_0 |= event.first_step == 0;
        seen->went_on_to_step_1 |= event.first_step == 1;
    }
}

static bool trains(const struct beginning *seen)
{
    return seen->training.next_step != RD_NO_STEP;
}

static int read_early_entries(struct beginning *seen, struct rd_run *run, const struct rd_rank *rank,
                              const struct rd_index_file *file, uint64_t nbytes, struct rd_error *err)
{
    struct rd_index index;
    int rc = rd_index_load(run, rank->number, file->header.number, nbytes, &index, err);
    if (rc < 0) /* Whoever reads the records will find that the file is gone. */
        return rc == -ENOENT ? 0 : rc;
    for (size_t i = 0; i < index.frame_count && !trains(seen); i++) {
        struct rd_entry entries = index.frames[i];
        for (struct rd_entry entry; rd_get_entry(&entries, &entry);)
            add_early_entry(seen, entry);
    }
    rd_index_free(&index);
    return 0;
}

/* Read a file up to the frame of its first training record after step 0. */
static int read_until_training(struct beginning *seen, struct rd_run *run, const struct rd_rank *rank, size_t at,
                               struct rd_error *err)
{
    const struct rd_index_file *file = &rank->files[at];
    if (!file->header.version)
        return 0;
    int rc = read_early_entries(seen, run, rank, file, rd_min(file->nbytes, GLANCE_BYTES), err);
    if (rc == 0 && !trains(seen) && file->nbytes > GLANCE_BYTES)
        rc = read_early_entries(seen, run, rank, file, file->nbytes, err);
    return rc;
}

/* A long job of inference is not read through: one that trains neither in its first steps nor in its last file is taken
 * not to train. That can only make it replace less. */
static int read_beginning(struct beginning *seen, struct rd_run *run, const struct rd_rank *rank,
                          const struct rd_attempt *attempt, struct rd_error *err)
{
    size_t at = attempt->first_file, last = attempt->end_file - 1;
    int rc = 0;
    while (rc == 0 && at <= last && seen->any_phase.next_step == RD_NO_STEP)
        rc = read_until_training(seen, run, rank, at++, err);
    if (rc < 0 || trains(seen) || at > last)
        return rc;
    struct beginning ending = nothing_seen;
    rc = read_until_training(&ending, run, rank, last, err);
    while (rc == 0 && at <= last && trains(&ending) && !trains(seen))
        rc = read_until_training(seen, run, rank, at++, err);
    return rc;
}

/* A resumed job is at step 0 too, until it has loaded its checkpoint. So step 0 is the first only if the job went on to
 * step 1, or began step 0 and ended there in good order. */
static int64_t first_step_of(struct early_records records, const struct beginning *seen,
                             const struct rd_attempt *attempt)
{
    bool is_only_step = seen->began_step_0 && attempt->is_closed && attempt->steps.last == 0;
    bool goes_on = seen->went_on_to_step_1 || records.next_step == 1;
    return records.has_step_0 && (goes_on || is_only_step) ? 0 : records.next_step;
}

static int examine(struct rd_run *run, const struct rd_rank *rank, struct rd_attempt *attempt, struct rd_error *err)
{
    if (attempt->is_examined)
        return 0;
    struct beginning seen = nothing_seen;
    int rc = read_beginning(&seen, run, rank, attempt, err);
    attempt->is_examined = rc == 0;
    attempt->trains = trains(&seen);
    attempt->first_training_step = first_step_of(seen.training, &seen, attempt);
    attempt->first_step_of_any_phase = first_step_of(seen.any_phase, &seen, attempt);
    return rc;
}

int rd_attempts_find_first_step(struct rd_run *run, const struct rd_rank *rank, struct rd_attempt *attempt,
                                int64_t *step, struct rd_error *err)
{
    int rc = examine(run, rank, attempt, err);
    *step = attempt->trains ? attempt->first_training_step : attempt->first_step_of_any_phase;
    return rc;
}

/* What it replaces */

/* Only training replaces training. */
static int find_first_step_against(struct rd_run *run, const struct rd_rank *rank, struct rd_attempt *later,
                                   struct rd_attempt *earlier, int64_t *step, struct rd_error *err)
{
    *step = 0;
    if (later->records && later->steps.last == 0 && earlier->steps.last == 0) /* The program counts no steps. */
        return 0;
    int rc = examine(run, rank, later, err);
    *step = later->first_training_step;
    if (rc < 0 || later->first_step_of_any_phase == *step)
        return rc;
    rc = examine(run, rank, earlier, err);
    if (!earlier->trains)
        *step = rd_min(*step, later->first_step_of_any_phase);
    return rc;
}

int rd_attempts_find_replacement(struct rd_run *run, struct rd_rank *rank, struct rd_attempt *attempt,
                                 struct rd_step_range steps, int64_t *from_step, struct rd_error *err)
{
    *from_step = RD_NO_STEP;
    struct rd_attempt *later = &rank->attempts[rank->attempt_count - 1];
    for (; later > attempt && !is_empty(steps); later--) {
        if (later->steps.first > steps.last)
            continue;
        int64_t first;
        int rc = find_first_step_against(run, rank, later, attempt, &first, err);
        if (rc < 0)
            return rc;
        *from_step = rd_min(*from_step, first);
        steps.last = rd_min(steps.last, first - 1);
    }
    return 0;
}

/* The first step that may lack records of an attempt that was cut short. One that died before its first step would have
 * gone on from the attempt before it, at the latest. */
static int64_t first_doubtful_step(const struct rd_rank *rank, const struct rd_attempt *attempt)
{
    if (attempt->steps.last > 0)
        return attempt->steps.last;
    while (attempt-- > rank->attempts)
        if (attempt->steps.last > 0)
            return rd_min(attempt->steps.last, INT64_MAX - 2) + 1;
    return 0;
}

static int add_replaced_losses(struct rd_replaced_gaps *gaps, struct rd_run *run, struct rd_rank *rank,
                               struct rd_index_file *file, int64_t from_step, struct rd_error *err)
{
    const struct rd_summary *summary = &file->summary;
    if (summary->first_step >= from_step) {
        gaps->dropped += summary->dropped;
        gaps->skipped += summary->skipped;
        return 0;
    }
    struct rd_index index;
    bool has_some = (summary->dropped || summary->skipped) && summary->last_step >= from_step;
    int rc = has_some ? rd_run_load(run, rank, file, &index, err) : 0;
    if (rc <= 0)
        return rc;
    for (size_t i = 0; i < index.frame_count; i++) {
        struct rd_entry entries = index.frames[i];
        for (struct rd_entry entry; rd_get_entry(&entries, &entry);) {
            struct rd_event event;
            if (entry.type != RD_ENTRY_EVENT || !rd_get_event(entry, &event) || event.first_step < from_step)
                continue;
            if (event.type == RD_EVENT_DROP)
                gaps->dropped += event.count;
            else if (event.type == RD_EVENT_SKIP)
                gaps->skipped += event.count;
        }
    }
    rd_index_free(&index);
    return 0;
}

int rd_attempts_find_replaced_gaps(struct rd_run *run, struct rd_rank *rank, struct rd_attempt *attempt,
                                   struct rd_replaced_gaps *gaps, struct rd_error *err)
{
    *gaps = (struct rd_replaced_gaps){};
    int64_t from_step;
    int rc = 0;
    if (attempt->is_cut) {
        int64_t step = first_doubtful_step(rank, attempt);
        rc = rd_attempts_find_replacement(run, rank, attempt, (struct rd_step_range){step, step}, &from_step, err);
        gaps->is_cut = from_step != RD_NO_STEP && from_step <= step;
    }
    if (rc < 0 || (!attempt->dropped && !attempt->skipped))
        return rc;
    rc = rd_attempts_find_replacement(run, rank, attempt, attempt->steps, &from_step, err);
    for (size_t i = attempt->first_file; i < attempt->end_file && rc == 0 && from_step != RD_NO_STEP; i++)
        rc = add_replaced_losses(gaps, run, rank, &rank->files[i], from_step, err);
    return rc;
}

/* What it dumps before its first step */

struct key {
    char text[2 * RD_MAX_NAME_BYTES + 48];
};

static void make_key(struct key *key, const struct rd_tap_entry *tap, uint32_t phase)
{
    snprintf(key->text, sizeof(key->text), "%u %u %u %s" RD_NOT_TEXT "%s", phase, tap->kind, tap->index, tap->model,
             tap->name);
}

static bool add_redone(struct rd_replaced *r, uint32_t attempt, const struct rd_tap_entry *tap,
                       struct record_place place)
{
    struct key key;
    make_key(&key, tap, place.phase);
    if (!rd_grow(&r->latest_spans, &r->key_capacity, r->keys.count + 1, sizeof(*r->latest_spans)) ||
        !rd_grow(&r->spans, &r->span_capacity, r->span_count + 1, sizeof(*r->spans)))
        return false;
    int number = rd_table_add(&r->keys, key.text);
    if (number < 0)
        return false;
    uint32_t *latest = &r->latest_spans[number];
    if (!*latest || r->spans[*latest - 1].attempt != attempt) {
        r->spans[r->span_count++] = (struct rd_redone_span){.attempt = attempt, .earlier = *latest, .steps = no_steps};
        *latest = (uint32_t)r->span_count;
    }
    widen(&r->spans[*latest - 1].steps, place.step, place.step);
    widen(&r->span_steps, place.step, place.step);
    return true;
}

/* This is much cheaper than decoding it. */
static bool is_record_within(struct rd_entry entry, struct rd_step_range steps)
{
    if (entry.type != RD_ENTRY_RECORD)
        return false;
    rd_get_number(&entry, INT64_MAX); /* Skip the seq. */
    int64_t step = (int64_t)rd_get_number(&entry, INT64_MAX);
    return step >= steps.first && step <= steps.last;
}

static int add_redone_of_file(struct rd_replaced *r, struct rd_run *run, struct rd_rank *rank,
                              struct rd_index_file *file, struct rd_step_range steps, struct rd_error *err)
{
    struct rd_index index;
    int rc = is_empty(overlap(steps_of(file), steps)) ? 0 : rd_run_load(run, rank, file, &index, err);
    if (rc <= 0)
        return rc;
    rc = 0;
    for (size_t i = 0; i < index.frame_count && rc == 0; i++) {
        struct rd_entry entries = index.frames[i];
        for (struct rd_entry entry; rc == 0 && rd_get_entry(&entries, &entry);) {
            struct record_place place;
            if (entry.type == RD_ENTRY_TAP)
                rc = rd_index_define(&index, entry, err);
            if (!is_record_within(entry, steps) || !read_place(entry, &place))
                continue;
            const struct rd_tap_entry *tap = rd_index_tap(&index, place.tap);
            if (tap && !add_redone(r, file->header.attempt, tap, place))
                rc = rd_fail_memory(err);
        }
    }
    rd_index_free(&index);
    return rc;
}

bool rd_replaced_by_tap(const struct rd_replaced *r, uint32_t attempt, const struct rd_tap_entry *tap,
                        struct rd_entry record)
{
    struct record_place place;
    if (!read_place(record, &place))
        return false;
    struct key key;
    make_key(&key, tap, place.phase);
    int number = rd_table_find(&r->keys, key.text);
    for (uint32_t at = number < 0 ? 0 : r->latest_spans[number]; at; at = r->spans[at - 1].earlier) {
        const struct rd_redone_span *span = &r->spans[at - 1];
        if (span->attempt > attempt && span->steps.first <= place.step && place.step <= span->steps.last)
            return true;
    }
    return false;
}

int rd_replaced_find(struct rd_replaced *r, struct rd_run *run, struct rd_rank *rank, struct rd_step_range steps,
                     struct rd_error *err)
{
    rd_replaced_free(r);
    r->span_steps = no_steps;
    r->from_steps = calloc(rank->file_count + 1, sizeof(*r->from_steps));
    int rc = r->from_steps ? 0 : rd_fail_memory(err);
    struct rd_step_range shown = no_steps; /* The wanted steps that the attempts so far still have. */
    for (size_t at = 0; at < rank->attempt_count && rc == 0; at++) {
        struct rd_attempt *attempt = &rank->attempts[at];
        struct rd_step_range own = overlap(attempt->steps, steps);
        int64_t from_step;
        rc = rd_attempts_find_replacement(run, rank, attempt, own, &from_step, err);
        for (size_t i = attempt->first_file; i < attempt->end_file && rc == 0; i++) {
            r->from_steps[i] = from_step;
            rc = add_redone_of_file(r, run, rank, &rank->files[i], shown, err);
        }
        if (from_step != RD_NO_STEP)
            own.last = rd_min(own.last, from_step - 1);
        if (!is_empty(own))
            widen(&shown, own.first, own.last);
    }
    return rc;
}

void rd_replaced_free(struct rd_replaced *r)
{
    free(r->from_steps);
    free(r->latest_spans);
    free(r->spans);
    rd_table_free(&r->keys);
    *r = (struct rd_replaced){};
}
