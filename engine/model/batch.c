#include "model/batch.h"

#include <stdlib.h>
#include <string.h>

#include "base/os.h"
#include "stats/stats.h"

#define BUDGET_BYTES (48 * RD_MIB) /* For all of a sweep's batches; their arrays may be twice that. */
#define CACHED_BYTES (12 * RD_MIB) /* Batches of this size stay in the processor's cache. */
#define CHUNK_ELEMENTS 1024
#define RECORDS_WORTH_THREADS 10000

int rd_sweep_open(struct rd_sweep *s, const char *path, const struct rd_filter *filter, struct rd_error *err)
{
    struct rd_batch *b = &s->batches[s->count++];
    b->payload.fd = -ENOENT;
    int rc = rd_reading_open(&b->reading, path, filter, s->progress, err);
    if (rc < 0)
        return rc;
    b->payload.run = b->reading.run;
    s->total += b->reading.run->status.records;
    return 0;
}

static void free_records(struct rd_batch *b)
{
    rd_batch_clear(b);
    free(b->records);
    free(b->shapes);
    free(b->extents);
    b->records = NULL;
    b->shapes = NULL;
    b->extents = NULL;
    b->capacity = b->shape_capacity = b->extent_capacity = 0;
}

bool rd_sweep_lacks_memory(const struct rd_sweep *s)
{
    for (const struct rd_batch *b = s->batches; b < s->batches + s->count; b++)
        if (b->reading.facts.lacks_memory)
            return true;
    return false;
}

void rd_batch_free(struct rd_batch *b)
{
    rd_payload_free(&b->payload);
    free_records(b);
    free(b->keys);
}

void rd_sweep_free(struct rd_sweep *s)
{
    for (struct rd_batch *b = s->batches; b < s->batches + s->count; b++) {
        rd_batch_free(b);
        rd_reading_close(&b->reading);
    }
}

static uint64_t batch_bytes(const struct rd_batch *b, bool with_attributes)
{
    uint64_t nbytes =
        b->count * sizeof(*b->records) + b->shape_count * sizeof(*b->shapes) + b->extent_count * sizeof(*b->extents);
    return with_attributes ? nbytes + rd_fact_table_bytes(&b->reading.facts) : nbytes;
}

/* Make room for one more record. This runs for every record, so rd_grow is called only when it is needed. */
static bool reserve(struct rd_batch *b, uint32_t ndim, size_t extents)
{
    if (b->count == b->capacity && !rd_grow(&b->records, &b->capacity, b->count + 1, sizeof(*b->records)))
        return false;
    if (b->shape_count + ndim >= b->shape_capacity &&
        !rd_grow(&b->shapes, &b->shape_capacity, b->shape_count + ndim + 1, sizeof(*b->shapes)))
        return false;
    return !extents || rd_grow(&b->extents, &b->extent_capacity, b->extent_count + extents, sizeof(*b->extents));
}

static inline void finish_record(struct rd_batch *b, struct rd_kept *k, const int64_t *shape,
                                 const struct rd_extent *extents)
{
    b->has_repeats |= k->call || k->flags & RD_TENSOR_RECOMPUTED;
    k->shape_at = (uint32_t)b->shape_count;
    k->extent_at = (uint32_t)b->extent_count;
    for (uint32_t i = 0; i < k->ndim; i++)
        b->shapes[b->shape_count++] = shape[i];
    for (uint32_t i = 0; i < k->extent_count; i++)
        b->extents[b->extent_count++] = extents[i];
}

static int keep(struct rd_batch *b, const struct rd_cursor *c, uint32_t tap, uint32_t ordinal)
{
    const struct rd_record *r = &c->record;
    size_t extents = r->payload == RD_PAYLOAD_PRESENT ? c->payload.extent_count : 0;
    if (!reserve(b, r->ndim, extents))
        return -ENOMEM;
    struct rd_kept *k = &b->records[b->count++];
    k->step = r->step;
    k->call = k->place = r->call;
    k->round = 0;
    k->is_stacked = false;
    k->tap = tap;
    k->key = tap < b->key_count ? b->keys[tap] : RD_NONE;
    k->rank = r->rank;
    k->attempt = r->attempt;
    k->ordinal = ordinal;
    k->next = RD_NONE;
    k->extent_count = (uint32_t)extents;
    k->dtype = (uint8_t)r->dtype;
    k->ndim = (uint8_t)r->ndim;
    k->payload = (uint8_t)r->payload;
    k->device = (uint8_t)r->device;
    k->flags = (uint8_t)r->flags;
    k->phase = (uint8_t)r->phase;
    k->is_final = rd_kind_of_sum(r->kind) && rd_record_facts(&b->reading, r)->is_final;
    k->has_stats = r->stats;
    k->sealed = c->payload.sealed;
    k->device_index = (uint16_t)r->device_index;
    k->task_id = r->task_id;
    k->stream_id = r->stream_id;
    k->seq = r->seq;
    k->time_ns = r->time_ns;
    k->nbytes = r->nbytes;
    k->attributes = r->attributes ? rd_table_keep(&b->reading.facts.texts, r->attributes) : NULL;
    k->stats = c->stats;
    finish_record(b, k, r->shape, c->payload.extents);
    return r->attributes && !k->attributes ? -ENOMEM : 0;
}

/* The records of taps that are new have no key yet. */
static int set_keys(struct rd_sweep *s, struct rd_batch *b, struct rd_error *err)
{
    if (b->key_count == b->reading.catalog.count)
        return 0;
    while (b->key_count < b->reading.catalog.count) {
        int key = s->key_of ? s->key_of(s, (int)(b - s->batches), &b->reading.catalog.taps[b->key_count]) : 0;
        if (key < 0 || !rd_grow(&b->keys, &b->key_capacity, b->key_count + 1, sizeof(*b->keys)))
            return rd_fail_memory(err);
        b->keys[b->key_count++] = (uint32_t)key;
    }
    for (size_t i = 0; i < b->count; i++)
        b->records[i].key = b->keys[b->records[i].tap];
    return 0;
}

void rd_batch_clear(struct rd_batch *b)
{
    b->count = b->shape_count = b->extent_count = 0;
    b->has_repeats = false;
    b->viewed = NULL;
    rd_fact_table_trim(&b->reading.facts);
}

int rd_batch_append(struct rd_batch *b, const struct rd_kept *kept, const int64_t *shape,
                    const struct rd_extent *extents)
{
    const char *attributes = kept->attributes ? rd_table_keep(&b->reading.facts.texts, kept->attributes) : NULL;
    if ((kept->attributes && !attributes) || !reserve(b, kept->ndim, kept->extent_count))
        return -ENOMEM;
    struct rd_kept *k = &b->records[b->count++];
    *k = *kept;
    k->attributes = attributes;
    finish_record(b, k, shape, extents);
    return 0;
}

int rd_batch_open(struct rd_batch_reader *reader, struct rd_batch *b, int64_t first_step, int64_t last_step,
                  struct rd_error *err)
{
    struct rd_filter filter = b->reading.filter;
    filter.flags |= RD_FILTER_STEPS;
    filter.first_step = first_step;
    filter.last_step = last_step;
    *reader = (struct rd_batch_reader){.batch = b, .step = -1};
    return rd_cursor_open(&reader->cursor, b->reading.run, &filter, err);
}

/* This touches only the reader and its batch. */
static int read_records(struct rd_batch_reader *reader, enum rd_takes takes, uint64_t room_bytes, struct rd_error *err)
{
    struct rd_batch *b = reader->batch;
    rd_batch_clear(b);
    while (batch_bytes(b, reader->weighs_attributes) <= room_bytes) {
        const struct rd_record *r;
        int rc = rd_cursor_next(reader->cursor, &r, err);
        if (rc <= 0)
            return rc;
        b->seen_phases |= 1U << r->phase;
        if (b->hidden_phases >> r->phase & 1)
            continue;
        if (r->step > reader->step || r->rank != reader->rank) {
            reader->step = r->step;
            reader->rank = r->rank;
            reader->ordinal = 0;
        }
        if (takes == RD_TAKES_MODELS && !(r->tap_flags & RD_TAP_MODEL))
            continue;
        int tap = rd_catalog_tap(&b->reading.catalog, reader->cursor);
        if (tap < 0)
            return rd_fail_memory(err);
        uint32_t ordinal = reader->ordinal++;
        if (takes == (r->tap_flags & RD_TAP_OPERATOR ? RD_TAKES_NO_OPERATORS : RD_TAKES_OPERATORS))
            continue;
        /* These are nothing to compare, so they must be asked for. */
        if ((rd_kind_of_update(r->kind) || r->kind == RD_KIND_ROWS) && !b->reading.filter.kinds)
            continue;
        if (keep(b, reader->cursor, (uint32_t)tap, ordinal) < 0)
            return rd_fail_memory(err);
    }
    return 1;
}

int rd_batch_read(struct rd_sweep *s, struct rd_batch_reader *reader, uint64_t room_bytes, struct rd_error *err)
{
    int rc = read_records(reader, s->takes, room_bytes, err);
    return rc < 0 || set_keys(s, reader->batch, err) == 0 ? rc : -ENOMEM;
}

int rd_batch_load(struct rd_sweep *s, struct rd_batch *b, int64_t first_step, int64_t last_step, uint64_t room_bytes,
                  struct rd_error *err)
{
    struct rd_batch_reader reader;
    int rc = rd_batch_open(&reader, b, first_step, last_step, err);
    if (rc == 0)
        rc = rd_batch_read(s, &reader, room_bytes, err);
    rd_cursor_close(reader.cursor);
    return rc;
}

/* One run's share of a window. */
struct load {
    struct rd_batch *batch;
    struct rd_step_range window;
    enum rd_takes takes;
    uint64_t room_bytes;
    pthread_t thread;
    bool has_thread;
    int rc;
    struct rd_error err;
};

static void *load_run(void *arg)
{
    struct load *load = arg;
    struct rd_batch *b = load->batch;
    struct rd_batch_reader reader = {.batch = b, .cursor = b->window_cursor, .step = -1};
    if (reader.cursor)
        rd_cursor_restart(reader.cursor, load->window);
    else
        load->rc = rd_batch_open(&reader, b, load->window.first, load->window.last, &load->err);
    b->window_cursor = reader.cursor;
    /* Attributes make a window narrower. Whether one step is too large goes by its records alone. */
    reader.weighs_attributes = load->window.first != load->window.last;
    if (load->rc == 0)
        load->rc = read_records(&reader, load->takes, load->room_bytes, &load->err);
    return NULL;
}

/* The runs are read at the same time. Returns 1 if one has more records than its room. */
static int load_window(struct rd_sweep *s, struct rd_step_range w, uint64_t budget, struct rd_error *err)
{
    struct load loads[RD_SIDE_COUNT];
    for (int i = s->count; i-- > 0;) {
        struct load *load = &loads[i];
        *load = (struct load){
            .batch = &s->batches[i], .window = w, .takes = s->takes, .room_bytes = budget / (uint64_t)s->count};
        load->has_thread = i && s->total >= RECORDS_WORTH_THREADS &&
                           rd_thread_start(&load->thread, "ringdump-read", load_run, load) == 0;
        if (!load->has_thread)
            load_run(load);
    }
    for (int i = 0; i < s->count; i++)
        if (loads[i].has_thread)
            pthread_join(loads[i].thread, NULL);
    bool is_full = false;
    for (int i = 0; i < s->count; i++) {
        if (loads[i].rc < 0)
            return rd_fail_with(err, &loads[i].err);
        if (set_keys(s, &s->batches[i], err) < 0)
            return -ENOMEM;
        is_full |= loads[i].rc > 0;
    }
    return is_full;
}

/* Each window reads a file of every rank again, but for a lone rank's. So only then is a small window quicker. */
static uint64_t window_bytes(const struct rd_sweep *s)
{
    for (const struct rd_batch *b = s->batches; b < s->batches + s->count; b++)
        if (b->reading.run->rank_count > 1)
            return BUDGET_BYTES;
    return CACHED_BYTES;
}

static int sweep_window(struct rd_sweep *s, struct rd_step_range w, struct rd_error *err)
{
    bool one_step = w.first == w.last;
    int rc = load_window(s, w, one_step && !s->visit_large ? UINT64_MAX : BUDGET_BYTES, err);
    uint64_t used_bytes = 0;
    for (int i = 0; i < s->count; i++)
        used_bytes += batch_bytes(&s->batches[i], !one_step);
    if (rc > 0 && one_step) {
        for (int i = 0; i < s->count; i++) /* The step is read again in small pieces. */
            free_records(&s->batches[i]);
        return s->visit_large ? s->visit_large(s, w.first, err) : rd_fail_memory(err);
    }
    if (rc > 0) {
        s->span = (w.last - w.first) / 2 + 1;
        struct rd_step_range first = {.first = w.first, .last = w.first + s->span - 1};
        struct rd_step_range second = {.first = first.last + 1, .last = w.last};
        rc = sweep_window(s, first, err);
        return rc ? rc : sweep_window(s, second, err);
    }
    /* A full window that used little of the budget doubles the next one. */
    if (used_bytes < window_bytes(s) / 3 && w.last - w.first + 1 >= s->span)
        s->span += rd_min(s->span, INT64_MAX / 2 - s->span);
    s->first_step = w.first;
    s->last_step = w.last;
    if (rc == 0)
        rc = s->visit(s, err);
    if (rc)
        return rc;
    for (int i = 0; i < s->count; i++)
        s->done += s->batches[i].count;
    return rd_progress_tell(s->progress, s->done, s->total, err);
}

static int sweep_windows(struct rd_sweep *s, struct rd_error *err)
{
    int64_t first = INT64_MAX, last = -1;
    for (const struct rd_batch *b = s->batches; b < s->batches + s->count; b++) {
        first = rd_min(first, rd_max(b->reading.filter.first_step, rd_max(b->reading.run->status.first_step, 0)));
        last = rd_max(last, rd_min(b->reading.filter.last_step, b->reading.run->status.last_step));
    }
    /* The first window has the share of the steps that would fill half the budget, if all steps were alike. */
    double share = (double)window_bytes(s) / 2 / ((double)sizeof(struct rd_kept) + 64) / ((double)s->total + 1);
    if (!s->span)
        s->span = (int64_t)rd_max(1, rd_min(share * ((double)last - (double)first), 1e9));
    while (first <= last) {
        struct rd_step_range w = {.first = first, .last = first + rd_min(s->span - 1, last - first)};
        int rc = sweep_window(s, w, err);
        if (rc || w.last == last)
            return rc;
        first = w.last + 1;
    }
    return 0;
}

int rd_sweep_run(struct rd_sweep *s, struct rd_error *err)
{
    int rc = sweep_windows(s, err);
    for (struct rd_batch *b = s->batches; b < s->batches + s->count; b++) {
        rd_cursor_close(b->window_cursor);
        b->window_cursor = NULL;
    }
    return rc;
}

bool rd_batch_run_has(struct rd_batch *b, uint32_t kind)
{
    uint64_t bit = UINT64_C(1) << kind;
    if (!(b->sought_kinds & bit) && rd_run_has(b->reading.run, bit, 0, NULL) != 0)
        b->found_kinds |= bit;
    b->sought_kinds |= bit;
    return b->found_kinds & bit;
}

struct rd_copy *rd_copy_of_kept(const struct rd_batch *b, const struct rd_kept *k)
{
    const struct rd_tap_entry *tap = rd_kept_tap(b, k);
    struct rd_record r = {.rank = k->rank,
                          .attempt = k->attempt,
                          .step = k->step,
                          .seq = k->seq,
                          .model = tap->model,
                          .op_type = tap->op_type,
                          .name = tap->name,
                          .kind = tap->kind,
                          .index = tap->index,
                          .call = k->call,
                          .flags = k->flags,
                          .phase = k->phase,
                          .tap_flags = tap->flags,
                          .dtype = k->dtype,
                          .ndim = k->ndim,
                          .nbytes = k->nbytes,
                          .time_ns = k->time_ns,
                          .device = k->device,
                          .device_index = k->device_index,
                          .task_id = k->task_id,
                          .stream_id = k->stream_id,
                          .attributes = k->attributes,
                          .stats = k->has_stats ? &k->stats : NULL,
                          .payload = k->payload};
    memcpy(r.shape, rd_kept_shape(b, k), k->ndim * sizeof(int64_t));
    return rd_copy_of(&r, k->extent_count ? b->extents[k->extent_at].segment : 0, k->sealed);
}

static int read_extent(struct rd_batch *b, const struct rd_kept *k, uint64_t offset, struct rd_error *err)
{
    const struct rd_extent *e = b->extents + k->extent_at;
    for (size_t count = k->extent_count; count > 1; count -= count / 2)
        if (e[count / 2].record_offset <= offset)
            e += count / 2;
    struct rd_payload_reader *p = &b->payload;
    if (!p->rank || p->rank->number != k->rank) {
        rd_payload_close(p);
        p->rank = rd_rank_numbered(b->reading.run, k->rank);
    }
    b->viewed = NULL;
    int rc = e->nbytes % rd_dtype_bytes(k->dtype) ? -EBADMSG : rd_payload_view(p, e, &b->view);
    if (rc < 0)
        return rd_payload_explain(p, e, rd_kept_tap(b, k)->name, rc, err);
    b->viewed = e;
    return 0;
}

int rd_kept_view(struct rd_batch *b, const struct rd_kept *k, uint64_t offset, const unsigned char **bytes,
                 uint64_t *nbytes, struct rd_error *err)
{
    const struct rd_extent *e = b->viewed, *first = b->extents + k->extent_at;
    bool cached = e && e >= first && e < first + k->extent_count && offset - e->record_offset < e->nbytes;
    int rc = cached ? 0 : read_extent(b, k, offset, err);
    if (rc < 0 || !b->viewed)
        return rd_negative(rc);
    *bytes = b->view + (offset - b->viewed->record_offset);
    *nbytes = b->viewed->nbytes - (offset - b->viewed->record_offset);
    return 0;
}

int rd_kept_floats(struct rd_batch *b, const struct rd_kept *k, float *values, uint64_t count, struct rd_error *err)
{
    uint32_t size = rd_dtype_bytes(k->dtype);
    double wide[CHUNK_ELEMENTS];
    for (uint64_t done = 0; done < count;) {
        const unsigned char *bytes;
        uint64_t nbytes;
        int rc = rd_kept_view(b, k, done * size, &bytes, &nbytes, err);
        if (rc < 0)
            return rc;
        size_t take = rd_min(rd_min(nbytes / size, count - done), CHUNK_ELEMENTS);
        rd_kernels()->widen(k->dtype, bytes, take, wide);
        for (size_t i = 0; i < take; i++)
            values[done++] = (float)wide[i];
    }
    return 0;
}
