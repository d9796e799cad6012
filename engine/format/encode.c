/* Writing index entries and frames. Any thread; a tail belongs to one at a time. */
#include <string.h>
#include <unistd.h>

#include "format/index.h"
#include "stats/stats.h"

static unsigned char *number(unsigned char *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *out++ = (unsigned char)(value | 0x80);
    *out++ = (unsigned char)value;
    return out;
}

static unsigned char *word(unsigned char *out, const void *value)
{
    return mempcpy(out, value, 8);
}

static unsigned char *text(unsigned char *out, const char *value)
{
    size_t length = value ? strlen(value) : 0;
    return mempcpy(number(out, length), value ? value : "", length + 1);
}

/* The body was written two bytes in, which is right unless its length needs more than one. */
static unsigned char *finish(unsigned char *start, enum rd_entry_type type, unsigned char *end)
{
    size_t nbytes = (size_t)(end - start) - 2, extra = nbytes >= 1 << 14 ? 2 : nbytes >= 1 << 7;
    if (extra)
        memmove(start + 2 + extra, start + 2, nbytes);
    start[0] = (unsigned char)type;
    number(start + 1, nbytes);
    return end + extra;
}

unsigned char *rd_put_tap(unsigned char *out, const struct rd_tap_entry *tap)
{
    unsigned char *at = number(number(number(number(out + 2, tap->id), tap->kind), tap->index), tap->flags);
    return finish(out, RD_ENTRY_TAP, text(text(text(at, tap->model), tap->op_type), tap->name));
}

unsigned char *rd_put_attributes(unsigned char *out, uint32_t id, const char *json)
{
    return finish(out, RD_ENTRY_ATTRIBUTES, text(number(out + 2, id), json));
}

unsigned char *rd_put_record(unsigned char *out, const struct rd_record_entry *record)
{
    const struct rd_facts *f = &record->facts;
    const struct rd_stats *s = record->stats;
    uint32_t bits = f->bits | (f->device | f->device_index | f->task_id | f->stream_id ? RD_HAS_PLACE : 0) |
                    (f->attributes ? RD_HAS_ATTRIBUTES : 0) | (s ? RD_HAS_HASH : 0) |
                    (s && s->numeric ? RD_HAS_NUMBERS : 0);
    unsigned char *at = number(number(number(out + 2, record->seq), (uint64_t)f->step), record->tap);
    at = number(number(number(number(number(at, f->call), f->time_ns), bits), f->dtype), f->ndim);
    for (uint32_t i = 0; i < f->ndim; i++)
        at = number(at, (uint64_t)record->shape[i]);
    if (bits & RD_HAS_PLACE)
        at = number(number(number(number(at, f->device), f->device_index), f->task_id), f->stream_id);
    if (bits & RD_HAS_ATTRIBUTES)
        at = number(at, f->attributes);
    if (s)
        at = word(number(at, RD_HASH_ALGORITHM), &s->hash);
    if (s && s->numeric) {
        at = word(word(word(word(at, &s->min), &s->max), &s->mean), &s->l2);
        at = number(number(number(number(at, s->nan), s->pos_inf), s->neg_inf), s->zeros);
    }
    return finish(out, RD_ENTRY_RECORD, at);
}

unsigned char *rd_put_extent(unsigned char *out, const struct rd_extent *e)
{
    unsigned char *at = number(number(number(out + 2, e->seq), (uint64_t)e->step), e->segment);
    at = number(number(number(number(at, e->file_offset), e->record_offset), e->nbytes), e->codec);
    return finish(out, RD_ENTRY_EXTENT, word(at, &e->checksum));
}

unsigned char *rd_put_event(unsigned char *out, const struct rd_event *e)
{
    unsigned char *at = number(number(number(out + 2, e->type), e->tap), e->time_ns);
    at = number(number(number(at, (uint64_t)e->first_step), (uint64_t)e->last_step), e->count);
    at = number(number(number(at, e->file), e->nbytes), e->checksum);
    return finish(out, RD_ENTRY_EVENT, text(text(at, e->text), e->detail));
}

unsigned char *rd_put_numbers(unsigned char *out, enum rd_entry_type type, uint64_t first, uint64_t second)
{
    return finish(out, type, number(number(out + 2, first), second));
}

void rd_index_header_finish(struct rd_index_header *header)
{
    memcpy(header->magic, "RINGDUMP", sizeof(header->magic));
    header->version = RD_FORMAT_VERSION;
    header->header_bytes = RD_INDEX_HEADER_BYTES;
    header->checksum = rd_kernels()->checksum(header, offsetof(struct rd_index_header, checksum));
}

uint64_t rd_frame_checksum(const unsigned char *entries, size_t nbytes, uint32_t number, uint64_t offset)
{
    return rd_kernels()->checksum(entries, nbytes) ^ ((uint64_t)number << 32 | offset); /* A moved frame fails. */
}

int rd_index_append(struct rd_index_tail *tail, unsigned char *frame, const unsigned char *end)
{
    struct rd_entry entries = {.at = frame + RD_FRAME_HEADER_BYTES, .end = end};
    uint32_t nbytes = (uint32_t)(end - entries.at);
    uint64_t checksum = rd_frame_checksum(entries.at, nbytes, tail->number, tail->nbytes);
    word(mempcpy(mempcpy(frame, RD_FRAME_MAGIC, 4), &nbytes, 4), &checksum);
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
    int rc = rd_index_append(tail, frame,
                             finish(entry, RD_ENTRY_END, mempcpy(entry + 2, &tail->summary, sizeof(tail->summary))));
    return rc < 0 ? rc : fdatasync(tail->fd) < 0 ? -errno : 0;
}
