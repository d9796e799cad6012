/* The recorder: a circular pool of records that have landed and may yet be wanted. The writer's alone.
 *
 * Nothing leaves until its room is needed, so a trigger may come late. A saved record goes through the writer again as
 * borrowed host memory, under its old seq. */
#include <stdlib.h>
#include <string.h>

#include "core/writer.h"

#define SAVE_BATCH 128

static uint64_t held_size(uint32_t ndim, uint64_t nbytes)
{
    return rd_round_up(sizeof(struct rd_held) + ndim * sizeof(int64_t), 64) + rd_round_up(nbytes, 64);
}

static unsigned char *find_room(const struct rd_writer *w, uint64_t nbytes)
{
    const struct rd_recorder *r = &w->recorder;
    if (!r->oldest)
        return r->pool;
    unsigned char *at = (unsigned char *)r->newest + held_size(r->newest->facts.ndim, r->newest->nbytes);
    if (r->newest >= r->oldest) {
        if (nbytes <= w->dumper->fixed.keep_size - (uint64_t)(at - r->pool))
            return at;
        at = r->pool;
    }
    return nbytes <= (uint64_t)((unsigned char *)r->oldest - at) ? at : NULL;
}

static void warn_of_missed(struct rd_writer *w, int64_t first_step, int64_t last_step)
{
    struct rd_error words;
    rd_error_set(&words, 0, false,
                 "some payloads of steps %" PRId64 " to %" PRId64 " did not fit in keep_size, and were not saved",
                 first_step, last_step);
    rd_ledger_tell(w->dumper, RD_EVENT_WARNING, NULL, last_step, words.message, NULL);
    w->recorder.missed_lately = true;
}

static void miss(struct rd_writer *w, int64_t step)
{
    struct rd_recorder *r = &w->recorder;
    r->missed_lately &= step <= r->missed_step;
    r->missed_step = rd_max(r->missed_step, step);
    if (!r->missed_lately && rd_recorder_covers(w, step))
        warn_of_missed(w, step, step);
}

/* Records that are placed and have not landed may hold a trigger. So one of the last steps goes only when none is. */
static bool let_oldest_go(struct rd_writer *w)
{
    struct rd_recorder *r = &w->recorder;
    struct rd_held *held = r->oldest;
    bool recent = held->state != RD_HELD_SPENT && held->facts.step >= r->landed_step - rd_triggers_rules(w)->keep_last;
    if (held->state == RD_HELD_SAVING ||
        ((recent || held->state == RD_HELD_FILLING) && w->pieces_landed < w->pieces_placed))
        return false;
    if (held->state != RD_HELD_SPENT)
        miss(w, held->facts.step);
    if (held == r->large)
        r->large = NULL;
    r->oldest = held->newer;
    *(r->oldest ? &r->oldest->older : &r->newest) = NULL;
    return true;
}

static bool open_pool(struct rd_writer *w)
{
    struct rd_recorder *r = &w->recorder;
    if (!r->works)
        r->works = calloc(SAVE_BATCH, sizeof(*r->works));
    if (r->works && (r->pool = rd_pool_map(w->dumper->fixed.keep_size, false)))
        return true;
    rd_writer_fail(w, &(struct rd_error){-ENOMEM, "no memory for the tensors to keep: try a lower keep_size"}, false);
    return false;
}

bool rd_recorder_admit(struct rd_writer *w, struct rd_work *work)
{
    struct rd_recorder *r = &w->recorder;
    const struct rd_job *job = &work->job;
    if (rd_job_record_offset(job)) {
        work->held = r->large;
        return true;
    }
    uint64_t nbytes = held_size(job->facts.ndim, rd_job_record_bytes(job));
    if (nbytes > w->dumper->fixed.keep_size || (!r->pool && !open_pool(w))) {
        miss(w, job->facts.step);
        return true;
    }
    unsigned char *room;
    while (!(room = find_room(w, nbytes)))
        if (!let_oldest_go(w))
            return false;
    struct rd_held *held = work->held = (struct rd_held *)room;
    *held = (struct rd_held){
        .older = r->newest,
        .tap = job->tap,
        .seq = work->seq,
        .nbytes = rd_job_record_bytes(job),
        .high_step = rd_max(job->facts.step, r->newest ? r->newest->high_step : 0),
        .facts = job->facts,
    };
    memcpy(held->shape, job->shape, job->facts.ndim * sizeof(int64_t));
    *(r->newest ? &r->newest->newer : &r->oldest) = held;
    r->newest = held;
    if (job->facts.handling & RD_JOB_PIECE)
        r->large = held;
    return true;
}

static bool same_op(const struct rd_tap *a, const struct rd_tap *b)
{
    return !strcmp(a->entry.name, b->entry.name) && !strcmp(a->entry.model, b->entry.model);
}

bool rd_recorder_matches(const struct rd_want *want, const struct rd_held *held)
{
    return held->facts.step >= want->first_step && held->facts.step <= want->last_step &&
           (!want->op ||
            ((want->call == UINT32_MAX || held->facts.call == want->call) && same_op(want->op, held->tap)));
}

bool rd_recorder_covers(const struct rd_writer *w, int64_t step)
{
    const struct rd_recorder *r = &w->recorder;
    for (uint64_t i = 0; i < rd_min(r->want_counts[0], RD_MAX_WANTS); i++)
        if (step >= r->wants[0][i].first_step && step <= r->wants[0][i].last_step)
            return true;
    return false;
}

static bool wanted(const struct rd_recorder *r, const struct rd_held *held)
{
    for (int ops = 0; ops < 2; ops++)
        for (uint64_t i = 0; i < rd_min(r->want_counts[ops], RD_MAX_WANTS); i++)
            if (rd_recorder_matches(&r->wants[ops][i], held))
                return true;
    return false;
}

static void queue_save(struct rd_recorder *r, struct rd_held *held)
{
    held->state = RD_HELD_SAVING;
    *(r->first_to_save ? &r->last_to_save->next_to_save : &r->first_to_save) = held;
    r->last_to_save = held;
    r->saves_wanted++;
}

void rd_recorder_landed(struct rd_writer *w, struct rd_work *work)
{
    struct rd_recorder *r = &w->recorder;
    r->landed_step = rd_max(r->landed_step, work->job.facts.step);
    if (work->held && wanted(r, work->held))
        queue_save(r, work->held);
    else if (work->held)
        work->held->state = RD_HELD_KEPT;
}

void rd_recorder_finish(struct rd_writer *w, struct rd_work *work)
{
    bool saved = work->job.facts.handling & RD_JOB_SAVED;
    w->recorder.saves_done += saved;
    if (saved || work->loss)
        work->held->state = RD_HELD_SPENT;
}

void rd_recorder_end_large(struct rd_writer *w)
{
    struct rd_recorder *r = &w->recorder;
    if (r->large && r->large->state == RD_HELD_FILLING)
        r->large->state = RD_HELD_SPENT;
    r->large = NULL;
}

void rd_recorder_save(struct rd_writer *w, struct rd_want want)
{
    struct rd_recorder *r = &w->recorder;
    struct rd_held *first = NULL;
    for (struct rd_held *held = r->newest; held && held->high_step >= want.first_step; held = held->older) {
        if (want.op && held->tap == want.op && held->facts.step == want.first_step && held->facts.call < want.call)
            break; /* Its call before. */
        first = held;
    }
    if (r->missed_step >= want.first_step && (!want.op || first == r->oldest) && !r->missed_lately)
        warn_of_missed(w, want.first_step, rd_min(r->missed_step, want.last_step));
    for (struct rd_held *held = first; held; held = held->newer)
        if (held->state == RD_HELD_KEPT && rd_recorder_matches(&want, held))
            queue_save(r, held);
    r->wants[!!want.op][r->want_counts[!!want.op]++ % RD_MAX_WANTS] = want;
}

static void make_work(struct rd_work *work, struct rd_held *held)
{
    *work = (struct rd_work){
        .seq = held->seq,
        .held = held,
        .job = {.tap = held->tap, .nbytes = held->nbytes, .facts = held->facts, .source.base = rd_held_bytes(held)},
    };
    memcpy(work->job.shape, held->shape, held->facts.ndim * sizeof(int64_t));
    work->job.facts.bits |= RD_HAS_PAYLOAD;
    work->job.facts.handling =
        RD_JOB_BORROWED | RD_JOB_SAVED | (held->facts.handling & RD_TAP_QUIET ? RD_JOB_TALLY : RD_JOB_LATE);
}

/* Saves go ahead of the works that are ready, since those may be waiting for their room. */
bool rd_recorder_feed(struct rd_writer *w)
{
    struct rd_recorder *r = &w->recorder;
    struct rd_queue *ready = &w->intake.ready;
    if (!r->first_to_save || r->saves_done < r->saves_begun)
        return false;
    struct rd_work **link = ready->first && ready->first->begun ? &ready->first->next : &ready->first;
    for (struct rd_work *work = r->works; r->first_to_save && work < r->works + SAVE_BATCH; work++) {
        make_work(work, r->first_to_save);
        r->first_to_save = r->first_to_save->next_to_save;
        r->saves_begun++;
        if (!(work->next = *link))
            ready->last = work;
        *link = work;
        link = &work->next;
    }
    return true;
}

void rd_recorder_free(struct rd_writer *w)
{
    rd_pool_unmap(w->recorder.pool, w->dumper->fixed.keep_size);
    free(w->recorder.works);
}
