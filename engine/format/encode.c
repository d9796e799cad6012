/* Writing index entries and frames. Any thread; a tail belongs to one at a time. */
#include <string.h>
#include <unistd.h>

#include "format/index.h"
#include "stats/stats.h"

/* An entry begins with its type and its length. Most lengths take one byte, so a body is written after two. */
#define BODY_AT 2

static unsigned char *put_number(unsigned char *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *out++ = (unsigned char)(value | 0x80);
    *out++ = (unsigned char)value;
    return out;
}

static unsigned char *put_word(unsigned char *out, const void *value)
{
    return (unsigned char *)memcpy(out, value, 8) + 8; /* In standard C the compiler does not inline mempcpy. */
}

static unsigned char *put_text(unsigned char *out, const char *value)
{
    if (!value)
        value = "";
    size_t length = strlen(value);
    out = put_number(out, length);
    return mempcpy(out, value, length + 1);
}

/* Put the type and the length before the body. The body moves up if its length needs more than one byte. */
static unsigned char *finish_entry(unsigned char *start, enum rd_entry_type type, unsigned char *end)
{
    size_t nbytes = (size_t)(end - start) - BODY_AT;
    size_t extra = 0;
    if (nbytes >= 1 << 7) {
        extra = nbytes >= 1 << 14 ? 2 : 1;
        memmove(start + BODY_AT + extra, start + BODY_AT, nbytes);
    }
    start[0] = (unsigned char)type;
    put_number(start + 1, nbytes);
    return end + extra;
}

unsigned char *rd_put_tap(unsigned char *out, const struct rd_tap_entry *tap)
{
    unsigned char *at = put_number(out + BODY_AT, tap->id);
    at = put_number(at, tap->kind);
    at = put_number(at, tap->index);
    at = put_number(at, tap->flags);
    at = put_text(at, tap->model);
    at = put_text(at, tap->op_type);
    at = put_text(at, tap->name);
    return finish_entry(out, RD_ENTRY_TAP, at);
}

unsigned char *rd_put_attributes(unsigned char *out, uint32_t id, const char *json)
{
    unsigned char *at = put_number(out + BODY_AT, id);
    at = put_text(at, json);
    return finish_entry(out, RD_ENTRY_ATTRIBUTES, at);
}

static uint32_t phase_bits(uint32_t phase)
{
    static const uint32_t bits[RD_PHASE_END] = {[RD_PHASE_EVALUATION] = RD_IS_EVALUATION,
                                                [RD_PHASE_PROBE] = RD_IS_PROBE};
    return bits[phase];
}

static uint32_t record_bits(const struct rd_record_fields *f, const struct rd_stats *s)
{
    uint32_t bits = f->bits | phase_bits(f->phase);
    if (f->device || f->device_index || f->task_id || f->stream_id)
        bits |= RD_HAS_PLACE;
    if (f->attributes)
        bits |= RD_HAS_ATTRIBUTES;
    if (s)
        bits |= RD_HAS_HASH;
    if (s && s->numeric)
        bits |= RD_HAS_NUMBERS;
    return bits;
}

static unsigned char *put_stats(unsigned char *at, const struct rd_stats *s)
{
    at = put_number(at, RD_HASH_ALGORITHM);
    at = put_word(at, &s->hash);
    if (!s->numeric)
        return at;
    at = put_word(at, &s->min);
    at = put_word(at, &s->max);
    at = put_word(at, &s->mean);
    at = put_word(at, &s->l2);
    at = put_number(at, s->nan);
    at = put_number(at, s->pos_inf);
    at = put_number(at, s->neg_inf);
    return put_number(at, s->zeros);
}

unsigned char *rd_put_record(unsigned char *out, const struct rd_record_entry *record)
{
    const struct rd_record_fields *f = &record->facts;
    uint32_t bits = record_bits(f, record->stats) | (record->histogram ? RD_HAS_HISTOGRAM : 0);
    unsigned char *at = put_number(out + BODY_AT, record->seq);
    at = put_number(at, (uint64_t)f->step);
    at = put_number(at, record->tap);
    at = put_number(at, f->call);
    at = put_number(at, f->time_ns);
    at = put_number(at, bits);
    at = put_number(at, f->dtype);
    at = put_number(at, f->ndim);
    for (uint32_t i = 0; i < f->ndim; i++)
        at = put_number(at, (uint64_t)record->shape[i]);
    if (bits & RD_HAS_PLACE) {
        at = put_number(at, f->device);
        at = put_number(at, f->device_index);
        at = put_number(at, f->task_id);
        at = put_number(at, f->stream_id);
    }
    if (bits & RD_HAS_ATTRIBUTES)
        at = put_number(at, f->attributes);
    if (record->stats)
        at = put_stats(at, record->stats);
    if (record->histogram)
        at = mempcpy(at, record->histogram, record->histogram_bytes);
    return finish_entry(out, RD_ENTRY_RECORD, at);
}

unsigned char *rd_put_histogram(unsigned char *out, const struct rd_histogram *histogram)
{
    const uint64_t *counts = histogram->counts;
    uint32_t bin = histogram->first, end = histogram->end;
    while (bin < end && !counts[bin])
        bin++;
    while (bin < end && !counts[end - 1])
        end--;
    out = put_number(out, bin < end ? bin : 0);
    out = put_number(out, end - bin);
    while (bin < end) {
        out = put_number(out, counts[bin]);
        if (counts[bin++])
            continue;
        uint32_t after_first_empty = bin;
        while (!counts[bin])
            bin++;
        out = put_number(out, bin - after_first_empty);
    }
    return out;
}

unsigned char *rd_put_extent(unsigned char *out, const struct rd_extent *e)
{
    unsigned char *at = put_number(out + BODY_AT, e->seq);
    at = put_number(at, (uint64_t)e->step);
    at = put_number(at, e->segment);
    at = put_number(at, e->file_offset);
    at = put_number(at, e->record_offset);
    at = put_number(at, e->nbytes);
    at = put_number(at, e->codec);
    at = put_word(at, &e->checksum);
    return finish_entry(out, RD_ENTRY_EXTENT, at);
}

unsigned char *rd_put_event(unsigned char *out, const struct rd_event *e)
{
    unsigned char *at = put_number(out + BODY_AT, e->type);
    at = put_number(at, e->tap);
    at = put_number(at, e->time_ns);
    at = put_number(at, (uint64_t)e->first_step);
    at = put_number(at, (uint64_t)e->last_step);
    at = put_number(at, e->count);
    at = put_number(at, e->file);
    at = put_number(at, e->nbytes);
    at = put_number(at, e->checksum);
    at = put_text(at, e->text);
    at = put_text(at, e->detail);
    if (e->phase)
        at = put_number(at, phase_bits(e->phase));
    return finish_entry(out, RD_ENTRY_EVENT, at);
}

unsigned char *rd_put_numbers(unsigned char *out, enum rd_entry_type type, uint64_t first, uint64_t second)
{
    unsigned char *at = put_number(out + BODY_AT, first);
    at = put_number(at, second);
    return finish_entry(out, type, at);
}

void rd_index_header_finish(struct rd_index_header *header)
{
    memcpy(header->magic, "RINGDUMP", sizeof(header->magic));
    header->version = RD_FORMAT_VERSION;
    header->header_bytes = RD_INDEX_HEADER_BYTES;
    header->checksum = rd_kernels()->checksum(header, offsetof(struct rd_index_header, checksum));
}

int rd_index_append(struct rd_index_tail *tail, unsigned char *frame, const unsigned char *end)
{
    struct rd_entry entries = {.at = frame + RD_FRAME_HEADER_BYTES, .end = end};
    uint32_t nbytes = (uint32_t)(end - entries.at);
    uint64_t checksum = rd_frame_checksum(entries.at, nbytes, tail->number, tail->nbytes);
    unsigned char *at = mempcpy(frame, RD_FRAME_MAGIC, 4);
    at = mempcpy(at, &nbytes, sizeof(nbytes));
    put_word(at, &checksum);
    int rc = rd_write_all(tail->fd, frame, (size_t)(end - frame), tail->nbytes);
    if (rc < 0)
        return rc;
    tail->nbytes += (uint64_t)(end - frame);
    rd_summary_add(&tail->summary, entries);
    return 0;
}

int rd_index_end(struct rd_index_tail *tail, enum rd_ending ending)
{
    if (ftruncate(tail->fd, (off_t)tail->nbytes) < 0 || fdatasync(tail->fd) < 0)
        return -errno;
    unsigned char frame[RD_END_FRAME_BYTES], *entry = frame + RD_FRAME_HEADER_BYTES;
    tail->summary.ending = ending;
    unsigned char *end = mempcpy(entry + BODY_AT, &tail->summary, sizeof(tail->summary));
    int rc = rd_index_append(tail, frame, finish_entry(entry, RD_ENTRY_END, end));
    if (rc < 0)
        return rc;
    return fdatasync(tail->fd) < 0 ? -errno : 0;
}
