/* Walking records in execution order.
 *
 * Entries lie in the order that they were written, which a slow stream or a late payload makes differ from seq. So
 * files are loaded one by one, and an entry waits until no file still to come can hold a lower seq. */
#include <stdlib.h>
#include <string.h>

#include "format/run.h"

struct rd_loaded {
    struct rd_index index;
    struct rd_index_file *file;
    struct rd_step_range *frame_steps; /* Of each frame's records. NULL until the file has been gone through. */
    struct rd_loaded *next;
    bool needed;
};

struct rd_item {
    uint64_t seq;
    struct rd_loaded *loaded;
    uint32_t offset; /* Of the entry's body. */
    uint16_t nbytes;
    uint8_t type;
};

static struct rd_entry item_entry(const struct rd_item *item)
{
    const unsigned char *at = item->loaded->index.bytes + (item->offset - item->loaded->index.start);
    return (struct rd_entry){.at = at, .end = at + item->nbytes, .type = item->type};
}

static int by_seq(const void *left, const void *right)
{
    const struct rd_item *a = left, *b = right;
    if (a->seq != b->seq)
        return a->seq < b->seq ? -1 : 1;
    uint32_t a_file = a->loaded->file->header.number;
    uint32_t b_file = b->loaded->file->header.number;
    if (a_file != b_file)
        return a_file < b_file ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

/* The step from which later attempts replace that of a file. The cursor must have entered the file's rank. */
static int64_t replaced_from(const struct rd_cursor *c, const struct rd_index_file *file)
{
    return c->replaced.from_steps ? c->replaced.from_steps[file - c->payload.rank->files] : RD_NO_STEP;
}

static inline bool is_replaced_step(const struct rd_cursor *c, const struct rd_index_file *file, int64_t step)
{
    return step >= replaced_from(c, file) && replaced_from(c, file) != RD_NO_STEP;
}

static bool is_replaced_tap(const struct rd_cursor *c, const struct rd_item *item, int64_t step,
                            const struct rd_tap_entry *tap)
{
    const struct rd_replaced *replaced = &c->replaced;
    return replaced->span_count && step >= replaced->span_steps.first && step <= replaced->span_steps.last &&
           rd_replaced_by_tap(replaced, item->loaded->file->header.attempt, tap, item_entry(item));
}

/* Whether the file can be passed over for what later attempts have replaced. */
static bool is_settled_by_attempts(const struct rd_cursor *c, const struct rd_index_file *file)
{
    const struct rd_summary *summary = &file->summary;
    if (!c->wants_replaced)
        return is_replaced_step(c, file, rd_max(summary->first_step, c->filter.first_step));
    return !is_replaced_step(c, file, summary->last_step) && summary->first_step > c->replaced.span_steps.last;
}

static bool wants_file(const struct rd_cursor *c, const struct rd_rank *rank, size_t i)
{
    const struct rd_filter *filter = &c->filter;
    const struct rd_index_file *file = &rank->files[i];
    if (!file->header.version || file->header.number < c->first_file)
        return false;
    if (!rd_filter_wants_attempt(filter, file->header.attempt))
        return false;
    if (!rd_filter_wants_steps(filter, file->summary.first_step, file->summary.last_step))
        return false;
    if (filter->flags & RD_FILTER_SEQ && file->summary.first_seq > filter->seq)
        return false;
    if (c->payload.rank == rank && is_settled_by_attempts(c, file))
        return false;
    if (!(filter->flags & RD_FILTER_NEW))
        return true;
    /* New entries in the next file may finish a record that begins in this one. */
    const struct rd_index_file *next = i + 1 < rank->file_count ? file + 1 : file;
    return file->seen_bytes < file->nbytes || next->seen_bytes < next->nbytes;
}

/* Whether to keep an entry that belongs to a record. `rest` begins after its seq and its step. An extent names no tap,
 * so only those two count. */
static inline bool wants_item(struct rd_cursor *c, const struct rd_item *item, int64_t step, struct rd_entry *rest)
{
    const struct rd_filter *f = &c->filter;
    struct rd_loaded *l = item->loaded;
    if (step < f->first_step || step > f->last_step)
        return false;
    if (f->flags & RD_FILTER_SEQ && item->seq != f->seq)
        return false;
    if (f->step_ranges && !rd_filter_wants_steps(f, step, step))
        return false;
    if (item->type != RD_ENTRY_RECORD)
        return !c->wants_replaced && !is_replaced_step(c, l->file, step);
    const struct rd_tap_entry *tap = rd_index_tap(&l->index, rd_get_number(rest, RD_MAX_IDS));
    if (!tap) {
        rd_run_mark_damaged(c->payload.run, l->file);
        return false;
    }
    if (f->flags & RD_FILTER_NEW && item->offset < l->file->seen_bytes)
        return false;
    uint64_t call = rd_get_number(rest, UINT32_MAX);
    if (f->flags & RD_FILTER_CALL && call != f->call)
        return false;
    if (f->phases) {
        rd_get_number(rest, UINT64_MAX); /* Skip the time. */
        if (!rd_filter_wants_phase(f, rd_phase_of_bits(rd_get_number(rest, UINT32_MAX))))
            return false;
    }
    if (rd_filter_hides_taps(f) && !rd_filter_wants_tap(f, tap))
        return false;
    return (is_replaced_step(c, l->file, step) || is_replaced_tap(c, item, step, tap)) == c->wants_replaced;
}

/* Add the entries of one frame that the filter wants, and note the frame's steps. */
static int add_frame(struct rd_cursor *c, struct rd_loaded *l, size_t frame, bool is_first_visit, struct rd_error *err)
{
    struct rd_step_range steps = {.first = INT64_MAX, .last = -1};
    struct rd_entry entries = l->index.frames[frame];
    for (struct rd_entry e; rd_get_entry(&entries, &e);) {
        if (c->item_count == c->item_capacity &&
            !rd_grow(&c->items, &c->item_capacity, c->item_count + 1, sizeof(*c->items)))
            return rd_fail_memory(err);
        struct rd_item *item = &c->items[c->item_count];
        item->loaded = l;
        item->offset = (uint32_t)(l->index.start + (size_t)(e.at - l->index.bytes));
        item->nbytes = (uint16_t)(e.end - e.at);
        item->type = (uint8_t)e.type;
        if (!rd_entry_is_of_record(e.type)) {
            int rc = is_first_visit && !l->index.is_excerpt ? rd_index_define(&l->index, item_entry(item), err) : 0;
            if (rc < 0)
                return rc;
            continue;
        }
        item->seq = rd_get_number(&e, INT64_MAX);
        int64_t step = (int64_t)rd_get_number(&e, INT64_MAX);
        steps.first = rd_min(steps.first, step);
        steps.last = rd_max(steps.last, step);
        if (wants_item(c, item, step, &e)) {
            c->is_unsorted |= c->item_count && item[-1].seq > item->seq;
            c->item_count++;
        }
    }
    if (entries.bad)
        rd_run_mark_damaged(c->payload.run, l->file);
    l->frame_steps[frame] = steps;
    return 0;
}

static int add_items(struct rd_cursor *c, struct rd_loaded *l, struct rd_error *err)
{
    bool is_first_visit = !l->frame_steps;
    if (is_first_visit)
        l->frame_steps = calloc(l->index.frame_count + 1, sizeof(*l->frame_steps));
    if (!l->frame_steps)
        return rd_fail_memory(err);
    for (size_t i = 0; i < l->index.frame_count; i++) {
        if (!is_first_visit && !rd_filter_wants_steps(&c->filter, l->frame_steps[i].first, l->frame_steps[i].last))
            continue;
        int rc = add_frame(c, l, i, is_first_visit, err);
        if (rc < 0)
            return rc;
    }
    if (c->is_unsorted)
        qsort(c->items, c->item_count, sizeof(*c->items), by_seq);
    c->is_unsorted = false;
    return 0;
}

static void free_loaded(struct rd_loaded *l)
{
    if (!l)
        return;
    rd_index_free(&l->index);
    free(l->frame_steps);
    free(l);
}

/* Forget the items that were returned, and the files that no other item is in. The latest file becomes the spare. */
static void compact(struct rd_cursor *c)
{
    c->item_count -= c->next_item;
    if (c->item_count)
        memmove(c->items, c->items + c->next_item, c->item_count * sizeof(*c->items));
    c->next_item = 0;
    for (size_t i = 0; i < c->item_count; i++)
        c->items[i].loaded->needed = true;
    struct rd_loaded **link = &c->loaded;
    if (c->loaded && !c->loaded->needed && !c->spare) {
        c->spare = c->loaded;
        c->loaded = c->loaded->next;
    }
    while (*link) {
        struct rd_loaded *l = *link;
        if (l->needed) {
            l->needed = false;
            link = &l->next;
        } else {
            *link = l->next;
            free_loaded(l);
        }
    }
}

static int enter_rank(struct rd_cursor *c, struct rd_rank *rank, struct rd_error *err)
{
    rd_payload_close(&c->payload);
    c->payload.rank = rank;
    if (rd_filter_names_attempts(&c->filter))
        return 0;
    struct rd_step_range steps = {.first = c->filter.first_step, .last = c->filter.last_step};
    return rd_replaced_find(&c->replaced, c->payload.run, rank, steps, err);
}

/* The lowest seq in the files of the same attempt that are still to be loaded after this one. */
static uint64_t lowest_seq_after(const struct rd_cursor *c, const struct rd_rank *rank, size_t at)
{
    uint64_t lowest = UINT64_MAX;
    for (size_t i = at + 1; i < rank->file_count; i++) {
        const struct rd_index_file *file = &rank->files[i];
        if (!file->header.version || file->summary.first_seq == UINT64_MAX)
            continue;
        if (file->header.attempt != rank->files[at].header.attempt)
            break;
        if (wants_file(c, rank, i))
            lowest = rd_min(lowest, file->summary.first_seq);
    }
    return lowest;
}

static int load_file(struct rd_cursor *c, struct rd_rank *rank, size_t at, struct rd_error *err)
{
    struct rd_index_file *file = &rank->files[at];
    c->safe_seq = lowest_seq_after(c, rank, at);
    struct rd_loaded *l = c->spare;
    c->spare = NULL;
    if (!l || l->file != file || !l->frame_steps || l->index.is_excerpt) {
        free_loaded(l);
        l = calloc(1, sizeof(*l));
    }
    if (!l)
        return rd_fail_memory(err);
    l->file = file;
    l->next = c->loaded;
    c->loaded = l;
    bool is_loaded = l->frame_steps || rd_outline_load(c->payload.run, rank, file, &c->filter, &l->index);
    int rc = is_loaded ? 1 : rd_run_load(c->payload.run, rank, file, &l->index, err);
    return rc > 0 ? add_items(c, l, err) : rc;
}

/* Load the next file that the filter wants. Returns 1, or 0 at the end of the run. */
static int advance(struct rd_cursor *c, struct rd_error *err)
{
    compact(c);
    for (struct rd_run *run = c->payload.run; c->next_rank < c->end_rank; c->next_rank++, c->next_file = 0) {
        struct rd_rank *rank = &run->ranks[c->next_rank];
        if (!rd_filter_wants_rank(&c->filter, rank->number))
            continue;
        while (c->next_file < rank->file_count) {
            size_t at = c->next_file++;
            int rc = c->payload.rank != rank && wants_file(c, rank, at) ? enter_rank(c, rank, err) : 0;
            if (rc < 0)
                return rc;
            if (!wants_file(c, rank, at))
                continue;
            rc = load_file(c, rank, at, err);
            return rc < 0 ? rc : 1;
        }
    }
    return 0;
}

static bool decode_record(struct rd_cursor *c, const struct rd_item *item, bool *expects_payload)
{
    struct rd_record *r = &c->record;
    const struct rd_index *index = &item->loaded->index;
    struct rd_record_entry entry = {.shape = r->shape, .stats = &c->stats};
    struct rd_entry body = item_entry(item);
    if (!rd_get_record(&body, &entry, &r->nbytes))
        return false;
    const struct rd_record_fields *f = &entry.facts;
    const struct rd_tap_entry *tap = rd_index_tap(index, entry.tap);
    c->tap_id = entry.tap;
    r->rank = c->payload.rank->number;
    r->attempt = index->file.header.attempt;
    r->step = f->step;
    r->seq = entry.seq;
    r->model = tap->model;
    r->op_type = tap->op_type;
    r->name = tap->name;
    r->kind = tap->kind;
    r->index = tap->index;
    r->tap_flags = tap->flags;
    r->call = f->call;
    r->phase = f->phase;
    r->flags = f->bits & RD_HAS_RECOMPUTED ? RD_TENSOR_RECOMPUTED : 0;
    r->dtype = f->dtype;
    r->ndim = f->ndim;
    r->time_ns = index->file.header.start_ns + f->time_ns;
    r->device = f->device;
    r->device_index = f->device_index;
    r->task_id = f->task_id;
    r->stream_id = f->stream_id;
    r->attributes = f->attributes && f->attributes < index->attribute_count ? index->attributes[f->attributes] : NULL;
    r->stats = entry.stats;
    r->histogram = entry.histogram ? &c->histogram : NULL;
    if (entry.histogram && !rd_get_histogram(&entry, &c->histogram))
        return false;
    *expects_payload = f->bits & RD_HAS_PAYLOAD;
    return r->attributes || !f->attributes;
}

/* Whether the extents lie end to end in one segment, and add up to the record's size. */
static bool extents_cover(const struct rd_payload_reader *p, uint64_t nbytes)
{
    uint64_t covered = 0;
    for (size_t i = 0; i < p->extent_count; i++) {
        const struct rd_extent *e = &p->extents[i];
        if (e->record_offset != covered || e->segment != p->extents[0].segment ||
            e->file_offset != p->extents[0].file_offset + covered)
            return false;
        covered += e->nbytes;
    }
    return p->extent_count && covered == nbytes;
}

static bool is_evicted(const struct rd_payload_reader *p)
{
    if (!p->extent_count) /* The extents may have been in an index file that was evicted. */
        return p->rank->evicted_indexes > 0;
    return p->extents[0].segment <= p->rank->evicted_segments;
}

/* Returns the record's RD_PAYLOAD_ state, or an error. A live writer indexes only what it has written. After a crash,
 * only a checksum can tell whether a write that no commit covers reached the disk. */
static int payload_state(struct rd_cursor *c, bool expected, bool committed, struct rd_error *err)
{
    struct rd_payload_reader *p = &c->payload;
    if (!p->extent_count && !expected)
        return RD_PAYLOAD_STATS_ONLY;
    if (c->voided)
        return RD_PAYLOAD_LOST;
    if (is_evicted(p))
        return RD_PAYLOAD_EVICTED;
    bool in_crash_tail = !committed && !p->rank->live;
    int unreadable = in_crash_tail ? RD_PAYLOAD_LOST : RD_PAYLOAD_DAMAGED;
    if (!extents_cover(p, c->record.nbytes))
        return expected ? unreadable : RD_PAYLOAD_STATS_ONLY;
    int rc = rd_payload_open(p, p->extents[0].segment);
    if (rc == -ENOENT && is_evicted(p)) /* A failed open looks for new evictions. */
        return RD_PAYLOAD_EVICTED;
    if (p->extents[0].file_offset + c->record.nbytes > p->sealed_bytes)
        return unreadable;
    if (in_crash_tail) {
        for (size_t i = 0; i < p->extent_count && rc >= 0; i++)
            rc = rd_payload_extent(p, &p->extents[i], NULL);
    }
    if (rc == -ENOENT || rc == -EBADMSG)
        return unreadable;
    if (rc < 0)
        return rd_fail_os(err, rc, "read %s/%s", p->run->path,
                          rd_file_path(p->rank->number, RD_FILE_SEALED, p->extents[0].segment).text);
    return RD_PAYLOAD_PRESENT;
}

/* Put together the items of the next seq. Returns 1, or 0 if they make no record: an aborted tensor leaves only
 * extents. */
static int take_record(struct rd_cursor *c, struct rd_error *err)
{
    struct rd_payload_reader *p = &c->payload;
    size_t first = c->next_item;
    bool found = false, expected = false, committed = true;
    for (; c->next_item < c->item_count && c->items[c->next_item].seq == c->items[first].seq; c->next_item++) {
        const struct rd_item *item = &c->items[c->next_item];
        if (item->type != RD_ENTRY_RECORD)
            continue;
        found = decode_record(c, item, &expected);
        if (!found)
            rd_run_mark_damaged(p->run, item->loaded->file);
    }
    p->extent_count = 0;
    c->voided = false;
    if (!found)
        return 0;
    for (const struct rd_item *item = c->items + first; item < c->items + c->next_item; item++) {
        if (item->offset >= item->loaded->index.committed_bytes)
            committed = false;
        if (item->type == RD_ENTRY_VOID)
            c->voided = true;
        if (item->type != RD_ENTRY_EXTENT)
            continue;
        if (p->extent_count == p->extent_capacity &&
            !rd_grow(&p->extents, &p->extent_capacity, p->extent_count + 1, sizeof(*p->extents)))
            return rd_fail_memory(err);
        if (rd_get_extent(item_entry(item), &p->extents[p->extent_count]))
            p->extent_count++;
    }
    int state = payload_state(c, expected, committed, err);
    c->record.payload = (uint32_t)state;
    return state < 0 ? state : 1;
}

int rd_cursor_next(struct rd_cursor *c, const struct rd_record **record, struct rd_error *err)
{
    if (!c || !record)
        return rd_fail_null(err, c ? "record" : "cursor");
    c->at_record = false;
    *record = NULL;
    for (;;) {
        bool ready = c->next_item < c->item_count && c->items[c->next_item].seq < c->safe_seq;
        if (!ready) {
            int loaded = advance(c, err);
            if (loaded <= 0)
                return loaded;
            continue;
        }
        int taken = take_record(c, err);
        if (taken < 0)
            return taken;
        if (taken) {
            c->at_record = true;
            *record = &c->record;
            return 1;
        }
    }
}

int rd_cursor_open(struct rd_cursor **cursor, struct rd_run *run, const struct rd_filter *filter, struct rd_error *err)
{
    if (!cursor || !run)
        return rd_fail_null(err, cursor ? "run" : "cursor");
    *cursor = NULL;
    struct rd_cursor *c = calloc(1, sizeof(*c));
    if (!c)
        return rd_fail_memory(err);
    c->payload = (struct rd_payload_reader){.run = run, .fd = -ENOENT};
    int rc = rd_filter_open(&c->filter, filter, err);
    if (rc < 0) {
        free(c);
        return rc;
    }
    rd_filter_rank_span(&c->filter, run, &c->next_rank, &c->end_rank);
    *cursor = c;
    return 0;
}

void rd_cursor_restart(struct rd_cursor *c, struct rd_step_range steps)
{
    c->next_item = c->item_count;
    compact(c);
    rd_payload_close(&c->payload);
    c->payload.rank = NULL;
    c->filter.first_step = steps.first;
    c->filter.last_step = steps.last;
    c->next_file = 0;
    rd_filter_rank_span(&c->filter, c->payload.run, &c->next_rank, &c->end_rank);
}

void rd_cursor_close(struct rd_cursor *c)
{
    if (!c)
        return;
    c->next_item = c->item_count;
    compact(c);
    free_loaded(c->spare);
    rd_payload_free(&c->payload);
    rd_filter_close(&c->filter);
    free(c->items);
    rd_replaced_free(&c->replaced);
    free(c);
}
