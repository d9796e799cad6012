#include "model/frontier.h"

#include <stdlib.h>

/* A writer hands over each record within 100 ms, if it keeps up. */
#define QUIET_NS RD_SECOND
/* A rank that adds nothing for so long, while others are ahead, is hung or dumps seldom. It holds up no step. */
#define PATIENCE_NS (30 * RD_SECOND)

/* Which record of its step it is. */
struct mark {
    uint32_t tap_id, call, phase;
};

struct rd_rank_progress {
    bool has_record, has_ending;
    uint32_t attempt;
    int64_t step;       /* Of its latest record. */
    struct mark latest; /* That record, */
    struct mark ending; /* and the last of the step before. */
    uint64_t added_ns;  /* When it last had new records. */
    uint64_t behind_ns; /* Since when it has been behind another rank, or 0. */
};

/* It lasts until the next call. NULL for lack of memory. */
static struct rd_rank_progress *progress_of(struct rd_frontier *f, uint32_t rank)
{
    int number = rd_table_add_key(&f->rank_numbers, &rank, sizeof(rank));
    bool has_room = number >= 0 && rd_grow(&f->ranks, &f->capacity, f->rank_numbers.count, sizeof(*f->ranks));
    return has_room ? &f->ranks[number] : NULL;
}

static void take_record(struct rd_rank_progress *p, const struct rd_cursor *cursor)
{
    const struct rd_record *r = &cursor->record;
    if (!p->has_record || r->attempt != p->attempt) {
        *p = (struct rd_rank_progress){.has_record = true, .attempt = r->attempt};
    } else if (r->step != p->step) {
        p->ending = p->latest;
        p->has_ending = true;
    }
    p->step = r->step;
    p->latest = (struct mark){.tap_id = cursor->tap_id, .call = r->call, .phase = r->phase};
}

static int take_new_records(struct rd_frontier *f, struct rd_run *run, uint32_t rank, uint64_t now_ns,
                            struct rd_error *err)
{
    struct rd_rank_progress *p = progress_of(f, rank);
    if (!p)
        return rd_fail_memory(err);
    struct rd_filter filter = {
        .size = sizeof(filter), .flags = RD_FILTER_NEW | RD_FILTER_RANK | RD_FILTER_ALL_ATTEMPTS, .rank = rank};
    struct rd_cursor *cursor;
    const struct rd_record *record;
    int rc = rd_cursor_open(&cursor, run, &filter, err);
    while (rc >= 0 && (rc = rd_cursor_next(cursor, &record, err)) > 0) {
        take_record(p, cursor);
        p->added_ns = now_ns;
        f->first_new_step = rd_min(f->first_new_step, record->step);
    }
    rd_cursor_close(cursor);
    if (p->has_record && !f->begun_ns)
        f->begun_ns = now_ns;
    return rc;
}

/* The first step that a live rank has not finished. A new attempt may begin at any step. */
static int64_t unfinished_step(const struct rd_rank_progress *p, const struct rd_rank *rank, uint64_t now_ns)
{
    if (!p->has_record || !rank->attempt_count || rank->attempts[rank->attempt_count - 1].number != p->attempt)
        return 0;
    bool ends_alike = p->has_ending && p->latest.tap_id == p->ending.tap_id && p->latest.call == p->ending.call &&
                      p->latest.phase == p->ending.phase;
    bool is_over = ends_alike && now_ns - p->added_ns >= QUIET_NS && p->step < INT64_MAX;
    return p->step + is_over;
}

static bool is_waited_for(struct rd_rank_progress *p, bool is_behind, uint64_t now_ns)
{
    if (!is_behind || !p->behind_ns)
        p->behind_ns = is_behind ? now_ns : 0;
    return is_behind && now_ns - rd_max(p->behind_ns, p->added_ns) < PATIENCE_NS;
}

/* A rank with no writer has nothing more to add. */
static int64_t step_of_slowest(struct rd_frontier *f, const struct rd_run *run, const struct rd_filter *filter,
                               uint64_t now_ns)
{
    const struct rd_rank *end = run->ranks + run->rank_count;
    int64_t fastest = 0;
    for (const struct rd_rank *rank = run->ranks; rank < end; rank++)
        if (rank->live && rd_filter_wants_rank(filter, rank->number))
            fastest = rd_max(fastest, unfinished_step(progress_of(f, rank->number), rank, now_ns));
    int64_t slowest = fastest;
    for (const struct rd_rank *rank = run->ranks; rank < end; rank++) {
        if (!rank->live || !rd_filter_wants_rank(filter, rank->number))
            continue;
        struct rd_rank_progress *p = progress_of(f, rank->number);
        int64_t step = unfinished_step(p, rank, now_ns);
        if (is_waited_for(p, step < fastest, now_ns))
            slowest = rd_min(slowest, step);
    }
    return slowest;
}

static bool lacks_rank(const struct rd_run *run, const struct rd_filter *filter)
{
    if (filter->flags & RD_FILTER_RANK)
        return !rd_rank_numbered(run, filter->rank);
    for (uint32_t i = 0; i < filter->rank_count; i++)
        if (!rd_rank_numbered(run, filter->ranks[i]))
            return true;
    return !filter->rank_count && run->status.missing_ranks;
}

int rd_frontier_look(struct rd_frontier *f, struct rd_run *run, const struct rd_filter *filter, uint64_t now_ns,
                     struct rd_error *err)
{
    f->first_new_step = RD_NO_STEP;
    for (size_t i = 0; i < run->rank_count; i++) {
        uint32_t rank = run->ranks[i].number;
        int rc = rd_filter_wants_rank(filter, rank) ? take_new_records(f, run, rank, now_ns, err) : 0;
        if (rc < 0)
            return rc;
    }
    f->lacks_rank = lacks_rank(run, filter);
    bool awaits_rank = f->lacks_rank && now_ns - f->begun_ns < PATIENCE_NS;
    int64_t finished = step_of_slowest(f, run, filter, now_ns);
    /* A device's records may follow the next step's first ones closely, so a step waits for one more look. */
    f->end_step = awaits_rank ? 0 : rd_min(finished, f->finished);
    f->finished = finished;
    return 0;
}

void rd_frontier_free(struct rd_frontier *f)
{
    rd_table_free(&f->rank_numbers);
    free(f->ranks);
    *f = (struct rd_frontier){};
}
