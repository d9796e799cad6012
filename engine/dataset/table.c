#include "dataset/table.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "stats/stats.h"

/* How many items of an ascending array have at most this number at `offset`. */
static size_t count_up_to(const void *items, size_t count, size_t item_bytes, size_t offset, uint64_t limit)
{
    size_t low = 0;
    while (low < count) {
        size_t middle = (low + count) / 2;
        uint64_t number;
        memcpy(&number, (const char *)items + middle * item_bytes + offset, sizeof(number));
        if (number <= limit)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

#define COUNT_UP_TO(type, items, count, member, limit) \
    count_up_to(items, count, sizeof(type), offsetof(type, member), limit)

const struct rd_row_part *rd_part_of_row(const struct rd_row_table *t, uint64_t row)
{
    return &t->parts[COUNT_UP_TO(struct rd_row_part, t->parts, t->part_count, first_row, row) - 1];
}

uint64_t rd_find_stored_row(const struct rd_row_table *t, const struct rd_row_part *part, uint64_t row,
                            uint64_t *stored_row)
{
    *stored_row = row;
    if (!part->span_count)
        return part->rows - row;
    const struct rd_row_span *spans = t->spans + part->first_span;
    size_t next = COUNT_UP_TO(struct rd_row_span, spans, part->span_count, row, row);
    *stored_row = spans[next - 1].stored_row + row - spans[next - 1].row;
    return (next < part->span_count ? spans[next].row : part->rows) - row;
}

struct rd_cover rd_cover_of(const struct rd_row_table *t, const struct rd_stored *s, uint64_t offset, uint64_t nbytes)
{
    const struct rd_checked *extents = t->extents + s->first_extent;
    size_t first = COUNT_UP_TO(struct rd_checked, extents, s->extent_count, end, offset);
    size_t last = COUNT_UP_TO(struct rd_checked, extents, s->extent_count, end, offset + nbytes - 1);
    uint64_t start = first ? extents[first - 1].end : 0;
    return (struct rd_cover){.first = s->first_extent + first,
                             .end = s->first_extent + last + 1,
                             .offset = start,
                             .nbytes = extents[last].end - start};
}

bool rd_cover_is_sound(const struct rd_row_table *t, const struct rd_cover *cover, const unsigned char *bytes)
{
    uint64_t start = cover->offset;
    for (const struct rd_checked *e = t->extents + cover->first; e < t->extents + cover->end; start = e->end, e++)
        if (rd_kernels()->checksum(bytes + (start - cover->offset), e->end - start) != e->checksum)
            return false;
    return true;
}

const struct rd_open_segment *rd_segment_of(const struct rd_row_table *t, const struct rd_stored *s,
                                            struct rd_open_segments *segments)
{
    struct rd_open_segment *slot = &segments->slots[(s->segment * t->run->rank_count + s->rank) % RD_OPEN_SEGMENTS];
    if (slot->is_open && slot->rank == s->rank && slot->number == s->segment)
        return slot;
    if (slot->is_open)
        close(slot->fd);
    *slot = (struct rd_open_segment){.rank = s->rank, .number = s->segment};
    slot->fd = rd_segment_find(t->run->fd, s->rank, s->segment, &slot->is_sealed);
    slot->is_open = slot->fd >= 0;
    return slot;
}

void rd_open_segments_close(struct rd_open_segments *segments)
{
    for (size_t i = 0; i < RD_OPEN_SEGMENTS; i++)
        if (segments->slots[i].is_open)
            close(segments->slots[i].fd);
}

void rd_scratch_free(struct rd_scratch *scratch)
{
    rd_open_segments_close(&scratch->segments);
    free(scratch->bytes);
}

int rd_cover_read(const struct rd_row_table *t, const char *name, const struct rd_stored *s,
                  const struct rd_cover *cover, struct rd_open_segments *segments, unsigned char *to,
                  struct rd_error *err)
{
    const struct rd_open_segment *segment = rd_segment_of(t, s, segments);
    int rc = rd_min(segment->fd, 0);
    struct rd_extent extent = {.file_offset = s->file_offset + cover->offset};
    for (size_t i = cover->first; i < cover->end && rc == 0; i++) {
        extent.file_offset += extent.nbytes;
        extent.nbytes = (uint32_t)(s->file_offset + t->extents[i].end - extent.file_offset);
        extent.checksum = t->extents[i].checksum;
        rc = rd_extent_read(segment->fd, &extent, to);
        to += extent.nbytes;
    }
    if (rc == 0)
        return 0;
    struct rd_name path = rd_file_path(s->rank, segment->is_sealed ? RD_FILE_SEALED : RD_FILE_PARTIAL, s->segment);
    if (rc == -EBADMSG)
        return rd_fail_checksum(err, name, s->step, &extent, &path);
    if (rc == -ENOENT)
        return rd_fail(err, -ENODATA, "%s at step %" PRId64 " has no payload: %s has been evicted or removed",
                       rd_quote(name).text, s->step, path.text);
    return rd_fail_os(err, rc, "read %s at step %" PRId64 " from %s", rd_quote(name).text, s->step, path.text);
}

int rd_cover_load(const struct rd_row_table *t, const char *name, const struct rd_stored *s,
                  const struct rd_cover *cover, struct rd_scratch *scratch, struct rd_error *err)
{
    if (!rd_grow(&scratch->bytes, &scratch->capacity, cover->nbytes, 1))
        return rd_fail_memory(err);
    return rd_cover_read(t, name, s, cover, &scratch->segments, scratch->bytes, err);
}

int rd_grid_load(const struct rd_row_table *t, const struct rd_grid *grid, struct rd_scratch *scratch,
                 const struct rd_token_row **rows, struct rd_error *err)
{
    struct rd_cover cover = rd_cover_of(t, &grid->stored, 0, grid->stored.nbytes);
    int rc = rd_cover_load(t, rd_kind_name(RD_KIND_ROWS), &grid->stored, &cover, scratch, err);
    *rows = (const void *)scratch->bytes;
    return rc;
}

int rd_stored_require(const char *name, const struct rd_stored *s, struct rd_error *err)
{
    if (s->payload == RD_PAYLOAD_PRESENT)
        return 0;
    return rd_fail(err, s->payload == RD_PAYLOAD_DAMAGED ? -EBADMSG : -ENODATA,
                   "%s at step %" PRId64 " of rank %u has no payload: %s", rd_quote(name).text, s->step, s->rank,
                   rd_payload_reasons[s->payload]);
}

uint64_t rd_stored_hash(const struct rd_row_table *t, const struct rd_stored *s)
{
    return rd_kernels()->checksum(t->extents + s->first_extent, s->extent_count * sizeof(*t->extents));
}

uint64_t rd_unknown_rows(const struct rd_row_table *t)
{
    uint64_t rows = 0;
    for (const struct rd_row_part *part = t->parts; part < t->parts + t->part_count; part++)
        rows += part->grid == RD_NO_GRID ? part->rows : 0;
    return rows < t->rows ? rows : 0;
}

uint64_t rd_cached_tokens(const struct rd_row_table *t)
{
    uint64_t tokens = 0;
    for (const struct rd_row_part *part = t->parts; part < t->parts + t->part_count; part++)
        if (part->grid != RD_NO_GRID && (part == t->parts || part->grid != part[-1].grid))
            tokens += t->grids[part->grid].cached_tokens;
    return tokens;
}

uint64_t rd_row_table_hash(const struct rd_row_table *t)
{
    uint64_t hash = t->rows;
    for (const struct rd_row_part *part = t->parts; part < t->parts + t->part_count; part++)
        hash = rd_hash_mix(hash + part->rows, rd_stored_hash(t, &t->fields->records[part->number]));
    return hash;
}

void rd_row_table_free(struct rd_row_table *t)
{
    if (!t)
        return;
    for (size_t i = 0; i < t->field_count; i++) {
        free(t->fields[i].name);
        free(t->fields[i].records);
    }
    rd_run_close(t->run);
    free(t->fields);
    free(t->parts);
    free(t->grids);
    free(t->spans);
    free(t->extents);
    free(t->model);
    free(t);
}
