#include "dataset/replicas.h"

#include <stdlib.h>

#include "base/text.h"

/* The parts of one rank and attempt. */
struct writer {
    struct rd_row_part *parts;
    size_t count;
};

struct likeness {
    bool has_same_tokens;
    const struct rd_field *differing; /* The first column that had other values, or NULL. */
    int64_t step;                     /* Where it had them. */
};

static int compare_bytes(const struct rd_row_table *t, const char *name, const struct rd_stored *a,
                         const struct rd_stored *b, struct rd_error *err)
{
    struct rd_scratch left = {}, right = {};
    int rc = 1;
    for (uint64_t offset = 0; offset < a->nbytes && rc == 1;) {
        struct rd_cover x = rd_cover_of(t, a, offset, 1), y = rd_cover_of(t, b, offset, x.nbytes);
        rc = rd_cover_load(t, name, a, &x, &left, err);
        if (rc == 0)
            rc = rd_cover_load(t, name, b, &y, &right, err);
        if (rc == 0)
            rc = memcmp(left.bytes, right.bytes + (offset - y.offset), x.nbytes) == 0;
        offset += x.nbytes;
    }
    rd_scratch_free(&left);
    rd_scratch_free(&right);
    return rc;
}

int rd_same_payloads(const struct rd_row_table *t, const char *name, const struct rd_stored *a,
                     const struct rd_stored *b, struct rd_error *err)
{
    if (a->nbytes != b->nbytes)
        return 0;
    const struct rd_checked *x = t->extents + a->first_extent, *y = t->extents + b->first_extent;
    for (uint32_t i = 0; i < a->extent_count && i < b->extent_count; i++) {
        if (x[i].end != y[i].end)
            return compare_bytes(t, name, a, b, err);
        if (x[i].checksum != y[i].checksum)
            return 0;
    }
    return 1;
}

/* Returns 1 if the two parts may still be of ranks that do the same work. */
static int compare_parts(const struct rd_row_table *t, const struct rd_row_part *a, const struct rd_row_part *b,
                         struct likeness *likeness, struct rd_error *err)
{
    if (a->step != b->step || a->call != b->call || a->stored_rows != b->stored_rows)
        return 0;
    bool has_grids = a->grid != RD_NO_GRID && b->grid != RD_NO_GRID;
    likeness->has_same_tokens |= has_grids;
    const char *rows = rd_kind_name(RD_KIND_ROWS);
    int rc = has_grids ? rd_same_payloads(t, rows, &t->grids[a->grid].stored, &t->grids[b->grid].stored, err) : 1;
    for (const struct rd_field *f = t->fields; f < t->fields + t->field_count && rc > 0 && !likeness->differing; f++) {
        int same = rd_same_payloads(t, f->name, &f->records[a->number], &f->records[b->number], err);
        if (same < 0)
            return same;
        likeness->differing = same ? NULL : f;
        likeness->step = a->step;
    }
    return rc <= 0 ? rc : !likeness->differing || likeness->has_same_tokens;
}

/* Returns 1 if the first grid has a token's id. Without ids, equal grids show only equal lengths. */
static int knows_tokens(const struct rd_row_table *t, const struct writer *w, struct rd_error *err)
{
    const struct rd_row_part *part = w->parts;
    while (part->grid == RD_NO_GRID)
        part++;
    struct rd_scratch scratch = {};
    const struct rd_token_row *rows;
    int rc = rd_grid_load(t, &t->grids[part->grid], &scratch, &rows, err);
    for (uint64_t i = 0; rc == 0 && i < t->grids[part->grid].tokens; i++)
        rc = rows[i].position >= 0 && rows[i].token >= 0;
    rd_scratch_free(&scratch);
    return rc;
}

/* Returns 1 for replicas. */
static int compare_writers(const struct rd_row_table *t, const struct writer *a, const struct writer *b,
                           bool are_chosen, struct rd_error *err)
{
    struct likeness likeness = {};
    int rc = a->parts->rank != b->parts->rank;
    for (size_t i = 0; i < a->count && i < b->count && rc > 0; i++)
        rc = compare_parts(t, &a->parts[i], &b->parts[i], &likeness, err);
    if (rc <= 0 || !likeness.differing)
        return rc;
    rc = are_chosen ? 0 : knows_tokens(t, a, err);
    if (rc <= 0)
        return rc;
    return rd_fail(err, -EINVAL,
                   "ranks %u and %u had the same tokens, but %s differs between them at step %" PRId64
                   ", so they may hold shards of it: choose one rank=, or list them all",
                   a->parts->rank, b->parts->rank, rd_quote(likeness.differing->name).text, likeness.step);
}

/* Returns 1 if one of the writers so far is a replica of `new`. That one is then the longer of the two. */
static int merge_writer(const struct rd_row_table *t, struct writer *writers, size_t count, struct writer new,
                        bool are_chosen, struct rd_error *err)
{
    for (struct writer *old = writers; old < writers + count; old++) {
        int rc = compare_writers(t, old, &new, are_chosen, err);
        if (rc < 0)
            return rc;
        if (rc == 0)
            continue;
        struct writer shorter = new.count > old->count ? *old : new;
        *old = new.count > old->count ? new : *old;
        for (size_t i = 0; i < shorter.count; i++)
            shorter.parts[i].rows = 0;
        return 1;
    }
    return 0;
}

int rd_leave_out_replicas(struct rd_row_table *t, bool are_chosen, struct rd_error *err)
{
    struct writer *writers = NULL;
    size_t count = 0, capacity = 0;
    int rc = 0;
    for (size_t at = 0; at < t->part_count && rc >= 0;) {
        struct writer new = {.parts = &t->parts[at]};
        for (; at < t->part_count && rd_same_writer(new.parts, &t->parts[at]); at++)
            new.count++;
        bool has_room = rd_grow(&writers, &capacity, count + 1, sizeof(new));
        rc = has_room ? merge_writer(t, writers, count, new, are_chosen, err) : rd_fail_memory(err);
        if (rc == 0)
            writers[count++] = new;
    }
    free(writers);
    return rd_min(rc, 0);
}
