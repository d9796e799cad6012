/* Reading index entries and frames. Any thread. Bytes after the fields that we know are a later version's. */
#include <math.h>
#include <string.h>

#include "format/index.h"
#include "stats/stats.h"

#define get_u32(e) ((uint32_t)rd_get_number(e, UINT32_MAX))
#define get_u64(e) rd_get_number(e, UINT64_MAX)
#define get_i64(e) ((int64_t)rd_get_number(e, INT64_MAX))

static inline void get_word(struct rd_entry *e, void *value)
{
    e->bad |= e->end - e->at < 8;
    if (!e->bad) {
        memcpy(value, e->at, 8);
        e->at += 8;
    }
}

static const char *get_text(struct rd_entry *e, size_t limit)
{
    size_t length = rd_get_number(e, limit);
    const char *text = (const char *)e->at;
    if (e->bad || length >= (size_t)(e->end - e->at) || text[length] || rd_check_text(text, length, "", NULL) < 0) {
        e->bad = true;
        return "";
    }
    e->at += length + 1;
    return text;
}

bool rd_get_tap(struct rd_entry e, struct rd_tap_entry *tap)
{
    tap->id = (uint32_t)rd_get_number(&e, RD_MAX_IDS);
    tap->kind = (uint32_t)rd_get_number(&e, 63);
    tap->index = get_u32(&e);
    tap->flags = get_u32(&e);
    tap->model = get_text(&e, RD_MAX_NAME_BYTES);
    tap->op_type = get_text(&e, RD_MAX_NAME_BYTES);
    tap->name = get_text(&e, RD_MAX_NAME_BYTES);
    return !e.bad;
}

bool rd_get_attributes(struct rd_entry e, uint32_t *id, const char **json)
{
    *id = (uint32_t)rd_get_number(&e, RD_MAX_IDS);
    *json = get_text(&e, RD_MAX_ATTRIBUTES_BYTES);
    return !e.bad;
}

static bool get_stats(struct rd_entry *e, uint32_t bits, uint64_t elements, struct rd_stats *s)
{
    *s = rd_no_stats;
    s->numeric = (bits & RD_HAS_NUMBERS) != 0;
    if (!(bits & RD_HAS_HASH) || get_u32(e) != RD_HASH_ALGORITHM)
        return false;
    get_word(e, &s->hash);
    if (s->numeric) {
        get_word(e, &s->min);
        get_word(e, &s->max);
        get_word(e, &s->mean);
        get_word(e, &s->l2);
        s->nan = rd_get_number(e, elements);
        s->pos_inf = rd_get_number(e, elements - s->nan);
        s->neg_inf = rd_get_number(e, elements - s->nan - s->pos_inf);
        s->finite = elements - s->nan - s->pos_inf - s->neg_inf;
        s->zeros = rd_get_number(e, s->finite);
    }
    return true;
}

bool rd_get_record(const struct rd_entry *entry, struct rd_record_entry *record, uint64_t *nbytes)
{
    struct rd_entry e = {.at = entry->at, .end = entry->end, .bad = entry->bad};
    struct rd_record_fields *f = &record->facts;
    record->seq = (uint64_t)get_i64(&e);
    *f = (struct rd_record_fields){.step = get_i64(&e)};
    record->tap = get_u32(&e);
    f->call = get_u32(&e);
    f->time_ns = get_u64(&e);
    uint32_t bits = get_u32(&e);
    f->bits = bits & (RD_HAS_RECOMPUTED | RD_HAS_PAYLOAD);
    f->phase = rd_phase_of_bits(bits);
    f->dtype = (uint8_t)rd_get_number(&e, UINT8_MAX);
    f->ndim = (uint8_t)rd_get_number(&e, RD_MAX_DIMS);
    for (uint32_t i = 0; i < f->ndim; i++)
        record->shape[i] = get_i64(&e);
    if (!rd_dtype_known(f->dtype) || rd_shape_bytes(f->dtype, record->shape, f->ndim, nbytes) < 0)
        return false;
    if (bits & RD_HAS_PLACE) {
        f->device = (uint8_t)rd_get_number(&e, UINT8_MAX);
        f->device_index = (uint16_t)rd_get_number(&e, UINT16_MAX);
        f->task_id = get_u32(&e);
        f->stream_id = get_u32(&e);
    }
    if (bits & RD_HAS_ATTRIBUTES)
        f->attributes = get_u32(&e);
    uint64_t elements = *nbytes >> __builtin_ctz(rd_dtype_bytes(f->dtype)); /* A division would be slower. */
    if (!get_stats(&e, bits, elements, record->stats))
        record->stats = NULL;
    record->histogram = bits & RD_HAS_HISTOGRAM && record->stats ? e.at : NULL;
    record->histogram_bytes = (uint32_t)(e.end - e.at);
    return !e.bad;
}

bool rd_get_histogram(const struct rd_record_entry *record, struct rd_histogram *histogram)
{
    const struct rd_stats *stats = record->stats;
    struct rd_entry e = {.at = record->histogram, .end = record->histogram + record->histogram_bytes};
    uint32_t bin = (uint32_t)rd_get_number(&e, RD_HISTOGRAM_BINS);
    uint32_t end = bin + (uint32_t)rd_get_number(&e, RD_HISTOGRAM_BINS - bin);
    histogram->first = bin;
    histogram->end = end;
    histogram->largest = fmax(fabs(stats->min.f), fabs(stats->max.f));
    for (uint64_t left = stats->finite; bin < end;) {
        uint64_t count = rd_get_number(&e, left);
        left -= count;
        histogram->counts[bin++] = count;
        for (uint64_t empty = count ? 0 : rd_get_number(&e, end - bin); empty; empty--)
            histogram->counts[bin++] = 0;
    }
    return !e.bad && stats->numeric && rd_is_float(record->facts.dtype) && isfinite(histogram->largest);
}

bool rd_get_extent(struct rd_entry e, struct rd_extent *extent)
{
    extent->seq = (uint64_t)get_i64(&e);
    extent->step = get_i64(&e);
    extent->segment = get_u32(&e);
    extent->file_offset = rd_get_number(&e, INT64_MAX / 2);
    extent->record_offset = rd_get_number(&e, INT64_MAX / 2);
    extent->nbytes = (uint32_t)rd_get_number(&e, RD_EXTENT_MAX_BYTES);
    extent->codec = get_u32(&e);
    get_word(&e, &extent->checksum);
    return !e.bad;
}

bool rd_get_event(struct rd_entry e, struct rd_event *event)
{
    event->type = get_u32(&e);
    event->tap = get_u32(&e);
    event->time_ns = get_u64(&e);
    event->first_step = get_i64(&e);
    event->last_step = get_i64(&e);
    event->count = (uint64_t)get_i64(&e);
    event->file = get_u32(&e);
    event->nbytes = (uint64_t)get_i64(&e);
    event->checksum = get_u64(&e);
    event->text = get_text(&e, RD_MAX_NAME_BYTES);
    event->detail = get_text(&e, RD_MAX_ATTRIBUTES_BYTES);
    event->phase = e.at < e.end ? rd_phase_of_bits(get_u32(&e)) : RD_PHASE_TRAINING;
    return !e.bad;
}

bool rd_index_header_valid(const struct rd_index_header *header)
{
    return !memcmp(header->magic, "RINGDUMP", sizeof(header->magic)) &&
           header->checksum == rd_kernels()->checksum(header, offsetof(struct rd_index_header, checksum));
}

bool rd_get_frame(const unsigned char *data, size_t nbytes, uint32_t number, uint64_t offset, struct rd_entry *entries)
{
    uint32_t length;
    uint64_t checksum;
    if (nbytes < RD_FRAME_HEADER_BYTES || memcmp(data, RD_FRAME_MAGIC, 4) != 0)
        return false;
    memcpy(&length, data + 4, sizeof(length));
    memcpy(&checksum, data + 8, sizeof(checksum));
    if (length > rd_min(nbytes, RD_FRAME_MAX_BYTES) - RD_FRAME_HEADER_BYTES)
        return false;
    *entries = (struct rd_entry){.at = data + RD_FRAME_HEADER_BYTES, .end = data + RD_FRAME_HEADER_BYTES + length};
    return checksum == rd_frame_checksum(entries->at, length, number, offset);
}

static void cover_steps(struct rd_summary *s, int64_t first, int64_t last)
{
    s->first_step = rd_min(s->first_step, first);
    s->last_step = rd_max(s->last_step, last);
}

static void add_event(struct rd_summary *s, const struct rd_event *event)
{
    s->events++;
    switch (event->type) {
    case RD_EVENT_DROP:
        s->dropped += event->count;
        cover_steps(s, event->first_step, event->last_step);
        break;
    case RD_EVENT_SKIP:
        s->skipped += event->count;
        cover_steps(s, event->first_step, event->last_step);
        break;
    case RD_EVENT_ERROR:
        s->errors++;
        break;
    case RD_EVENT_PAYLOAD_EVICTION:
        s->evicted_segments = rd_max(s->evicted_segments, event->file);
        break;
    case RD_EVENT_INDEX_EVICTION:
        s->evicted_indexes = rd_max(s->evicted_indexes, event->file);
        break;
    default:
        break;
    }
}

void rd_summary_add(struct rd_summary *s, struct rd_entry entries)
{
    struct rd_event event;
    for (struct rd_entry e; rd_get_entry(&entries, &e);) {
        if (e.type == RD_ENTRY_RECORD || e.type == RD_ENTRY_EXTENT || e.type == RD_ENTRY_VOID) {
            uint64_t seq = get_u64(&e);
            int64_t step = get_i64(&e);
            uint32_t segment = e.type == RD_ENTRY_EXTENT ? get_u32(&e) : 0;
            s->first_seq = rd_min(s->first_seq, seq);
            s->last_segment = rd_max(s->last_segment, segment);
            if (e.type == RD_ENTRY_RECORD)
                s->records++;
            cover_steps(s, step, step);
        } else if (e.type == RD_ENTRY_EVENT && rd_get_event(e, &event)) {
            add_event(s, &event);
        } else if (e.type == RD_ENTRY_END && (size_t)(e.end - e.at) >= sizeof(*s)) {
            struct rd_summary stated;
            memcpy(&stated, e.at, sizeof(stated));
            if (stated.first_step >= 0 && stated.last_step >= -1) /* Readers subtract steps. */
                *s = stated;
        }
    }
}

uint64_t rd_frame_checksum(const unsigned char *entries, size_t nbytes, uint32_t number, uint64_t offset)
{
    /* The frame's position is mixed in, so that a frame that has moved fails its check. */
    return rd_kernels()->checksum(entries, nbytes) ^ ((uint64_t)number << 32 | offset);
}
