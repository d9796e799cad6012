/* The grids are gone through backwards, so the first sight of a position is its last computation. */
#include "dataset/tokens.h"

#include <stdlib.h>

/* Positions of one sequence that have been seen. Its intervals are chained in ascending order, and most have one. */
struct interval {
    int64_t first, last;
    size_t next; /* 1 + a position in `intervals`, or 0. */
};

struct sieve {
    struct rd_table sequences;
    size_t *heads; /* By sequence: its first interval, as `next` has it. */
    struct interval *intervals;
    size_t head_capacity, interval_count, interval_capacity;
    struct rd_scratch scratch;
    bool *kept; /* By token of the grid in hand. */
    size_t kept_capacity;
};

/* Returns 1 if the position is new to the sequence, or -ENOMEM. */
static int see_position(struct sieve *s, int sequence, int64_t position)
{
    if (s->interval_count == s->interval_capacity &&
        !rd_grow(&s->intervals, &s->interval_capacity, s->interval_count + 1, sizeof(*s->intervals)))
        return -ENOMEM;
    size_t *link = &s->heads[sequence];
    while (*link && s->intervals[*link - 1].last < position)
        link = &s->intervals[*link - 1].next;
    struct interval *above = *link ? &s->intervals[*link - 1] : NULL;
    if (above && above->first <= position)
        return 0;
    if (above && above->first - 1 == position) {
        above->first = position;
    } else {
        s->intervals[s->interval_count++] = (struct interval){.first = position, .last = position, .next = *link};
        *link = s->interval_count;
    }
    return 1;
}

static int sift_grid(struct sieve *s, const struct rd_grid *grid, const struct rd_token_row *rows)
{
    if (!rd_grow(&s->kept, &s->kept_capacity, grid->tokens, sizeof(*s->kept)))
        return -ENOMEM;
    int64_t key[] = {0, grid->index};
    int sequence = -1;
    for (uint64_t i = grid->tokens; i-- > 0;) {
        s->kept[i] = false;
        if (rows[i].position < 0)
            continue;
        if (sequence < 0 || rows[i].sequence != key[0]) {
            key[0] = rows[i].sequence;
            sequence = rd_table_add_key(&s->sequences, key, sizeof(key));
            if (sequence < 0 || !rd_grow(&s->heads, &s->head_capacity, s->sequences.count, sizeof(*s->heads)))
                return -ENOMEM;
        }
        int is_new = see_position(s, sequence, rows[i].position);
        if (is_new < 0)
            return is_new;
        s->kept[i] = is_new;
    }
    return 0;
}

static int make_spans(struct rd_row_table *t, struct rd_row_part *part, const bool *kept)
{
    uint64_t each = rd_rows_per_token(t, part);
    part->first_span = t->span_count;
    part->rows = 0;
    for (uint64_t i = 0; i < t->grids[part->grid].tokens; i++) {
        if (kept[i] && (!i || !kept[i - 1])) {
            if (!rd_grow(&t->spans, &t->span_capacity, t->span_count + 1, sizeof(*t->spans)))
                return -ENOMEM;
            t->spans[t->span_count++] = (struct rd_row_span){.row = part->rows, .stored_row = i * each};
        }
        part->rows += kept[i] ? each : 0;
    }
    if (part->rows == part->stored_rows)
        t->span_count = part->first_span;
    part->span_count = t->span_count - part->first_span;
    return 0;
}

static void forget_sequences(struct sieve *s)
{
    if (s->heads)
        memset(s->heads, 0, s->sequences.count * sizeof(*s->heads));
    rd_table_free(&s->sequences);
    s->interval_count = 0;
}

int rd_keep_real_tokens(struct rd_row_table *t, const struct rd_progress *progress, struct rd_error *err)
{
    struct sieve s = {};
    const struct rd_row_part *later = NULL;
    int rc = 0;
    for (size_t i = t->part_count; i-- > 0 && rc == 0;) {
        struct rd_row_part *part = &t->parts[i];
        if (part->grid == RD_NO_GRID || !part->rows)
            continue;
        if (later && !rd_same_writer(part, later))
            forget_sequences(&s);
        /* A module that one call of the model runs twice has two results for each token, and both count. */
        if (!later || later->grid != part->grid) {
            const struct rd_token_row *rows;
            rc = rd_grid_load(t, &t->grids[part->grid], &s.scratch, &rows, err);
            if (rc == 0 && sift_grid(&s, &t->grids[part->grid], rows) < 0)
                rc = rd_fail_memory(err);
        }
        if (rc == 0)
            rc = make_spans(t, part, s.kept) < 0 ? rd_fail_memory(err)
                                                 : rd_progress_tell(progress, t->part_count - i, t->part_count, err);
        later = part;
    }
    rd_table_free(&s.sequences);
    free(s.heads);
    free(s.intervals);
    rd_scratch_free(&s.scratch);
    free(s.kept);
    return rc;
}
