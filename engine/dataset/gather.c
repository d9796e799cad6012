#include "dataset/gather.h"

#include <assert.h>
#include <stdlib.h>

struct wish {
    uint64_t number;
    size_t place; /* In the result. */
};

struct gathering {
    const struct rd_row_table *table;
    const struct rd_field *field; /* Or NULL for origins. */
    void *to;
    const struct rd_progress *progress;
    size_t done, count;
    struct rd_error *err;

    /* The extents that were read last. */
    const struct rd_stored *stored;
    struct rd_cover cover;
    struct rd_scratch scratch;
};

static int by_number(const void *left, const void *right)
{
    const struct wish *a = left, *b = right;
    return (a->number > b->number) - (a->number < b->number);
}

static int copy_bytes(struct gathering *g, const char *name, const struct rd_stored *stored, uint64_t offset,
                      uint64_t nbytes, void *to)
{
    for (unsigned char *out = to; nbytes;) {
        if (stored != g->stored || offset < g->cover.offset || offset >= g->cover.offset + g->cover.nbytes) {
            g->stored = stored;
            g->cover = rd_cover_of(g->table, stored, offset, 1);
            int rc = rd_progress_tell(g->progress, g->done, g->count, g->err);
            if (rc == 0)
                rc = rd_cover_load(g->table, name, stored, &g->cover, &g->scratch, g->err);
            if (rc < 0)
                return rc;
        }
        assert(g->scratch.bytes);
        uint64_t taken = rd_min(nbytes, g->cover.offset + g->cover.nbytes - offset);
        memcpy(out, g->scratch.bytes + (offset - g->cover.offset), taken);
        out += taken;
        offset += taken;
        nbytes -= taken;
    }
    return 0;
}

static int grant(struct gathering *g, const struct wish *wish)
{
    const struct rd_row_table *t = g->table;
    const struct rd_row_part *part = rd_part_of_row(t, wish->number);
    uint64_t row;
    rd_find_stored_row(t, part, wish->number - part->first_row, &row);
    const struct rd_field *f = g->field;
    if (f)
        return copy_bytes(g, f->name, &f->records[part->number], row * f->row_bytes, f->row_bytes,
                          (char *)g->to + wish->place * f->row_bytes);
    struct rd_row_origin *origin = (struct rd_row_origin *)g->to + wish->place;
    *origin = (struct rd_row_origin){.rank = part->rank,
                                     .attempt = part->attempt,
                                     .step = part->step,
                                     .call = part->call,
                                     .row = (int64_t)row,
                                     .token = {-1, -1, -1}};
    if (part->grid == RD_NO_GRID)
        return 0;
    return copy_bytes(g, rd_kind_name(RD_KIND_ROWS), &t->grids[part->grid].stored,
                      row / rd_rows_per_token(t, part) * sizeof(origin->token), sizeof(origin->token), &origin->token);
}

static int gather(struct gathering *g, const uint64_t *numbers)
{
    struct wish *wishes = calloc(g->count + 1, sizeof(*wishes));
    if (!wishes)
        return rd_fail_memory(g->err);
    bool is_sorted = true;
    for (size_t i = 0; i < g->count; i++) {
        wishes[i] = (struct wish){.number = numbers[i], .place = i};
        is_sorted &= !i || numbers[i - 1] <= numbers[i];
    }
    if (!is_sorted)
        qsort(wishes, g->count, sizeof(*wishes), by_number);
    int rc = 0;
    for (; g->done < g->count && rc == 0; g->done++)
        rc = grant(g, &wishes[g->done]);
    free(wishes);
    rd_scratch_free(&g->scratch);
    return rc;
}

int rd_gather_rows(const struct rd_row_table *t, size_t field, const uint64_t *numbers, size_t count, void *to,
                   const struct rd_progress *progress, struct rd_error *err)
{
    struct gathering g = {
        .table = t, .field = &t->fields[field], .to = to, .progress = progress, .count = count, .err = err};
    return gather(&g, numbers);
}

int rd_gather_origins(const struct rd_row_table *t, const uint64_t *numbers, size_t count,
                      struct rd_row_origin *origins, const struct rd_progress *progress, struct rd_error *err)
{
    return gather(&(struct gathering){.table = t, .to = origins, .progress = progress, .count = count, .err = err},
                  numbers);
}
