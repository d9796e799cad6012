#include "model/sequences.h"

#include <stdlib.h>

#include "stats/stats.h"

static int add_row(struct rd_sequences *s, const struct rd_token_row *row, uint32_t cell, struct rd_rows_source source)
{
    if (row->position >= RD_MOST_TOKENS || s->row_count >= 2 * (size_t)RD_MOST_TOKENS)
        return -E2BIG;
    int sequence = rd_table_add_key(&s->numbers, &row->sequence, sizeof(row->sequence));
    if (sequence < 0 || !rd_grow(&s->rows, &s->row_capacity, s->row_count + 1, sizeof(*s->rows)))
        return -ENOMEM;
    s->rows[s->row_count++] = (struct rd_sequence_row){
        .sequence = (uint32_t)sequence,
        .position = (uint32_t)row->position,
        .pass = source.pass,
        .cell = cell,
        .index = source.index,
        .id = rd_max(row->token, RD_UNKNOWN_TOKEN),
    };
    s->has_ids |= row->token >= 0 && source.index == RD_ROWS_TAKEN_IN;
    s->has_samples |= source.index == RD_ROWS_SAMPLED;
    return 0;
}

int rd_sequences_add(struct rd_sequences *s, const struct rd_token_row *rows, size_t count,
                     struct rd_rows_source source)
{
    bool is_taken_in = source.index == RD_ROWS_TAKEN_IN;
    if (!rd_grow(&s->passes, &s->pass_capacity, (size_t)source.pass + 1, sizeof(*s->passes)))
        return -ENOMEM;
    if (is_taken_in)
        s->passes[source.pass] = source;
    int rc = 0;
    for (size_t cell = 0; cell < count && rc == 0; cell++) {
        if (is_taken_in)
            s->cells_hash = rd_hash_mix(s->cells_hash + 1, (uint64_t)rows[cell].token);
        if (rows[cell].position < 0)
            s->padding += is_taken_in;
        else
            rc = add_row(s, &rows[cell], (uint32_t)cell, source);
    }
    return rc;
}

static int by_place(const void *left, const void *right)
{
    const struct rd_sequence_row *a = left, *b = right;
    const uint32_t x[] = {a->sequence, a->position, a->pass, a->index, a->cell};
    const uint32_t y[] = {b->sequence, b->position, b->pass, b->index, b->cell};
    size_t i = 0;
    while (i + 1 < rd_countof(x) && x[i] == y[i])
        i++;
    return (x[i] > y[i]) - (x[i] < y[i]);
}

/* Without samples, the generated tokens are those at the end that each had a pass to themselves. */
static uint32_t find_prompt_length(const struct rd_sequences *s, const struct rd_sequence *sequence)
{
    uint32_t position = 0;
    if (s->has_samples) {
        while (position < sequence->length && !sequence->sampled_rows[position])
            position++;
        return position;
    }
    for (position = sequence->length; position > 1; position--) {
        const struct rd_sequence_row *row = rd_row_taken_at(s, sequence, position - 1);
        const struct rd_sequence_row *before = rd_row_taken_at(s, sequence, position - 2);
        if (!row || !before || row->pass == before->pass)
            break;
    }
    return position;
}

/* Its ids and row numbers go into the shared arrays from `start` on. */
static void fill_sequence(struct rd_sequences *s, struct rd_sequence *sequence, size_t start)
{
    int64_t *ids = s->ids + start;
    uint32_t *taken = s->row_numbers + 2 * start, *sampled = taken + sequence->length;
    sequence->ids = ids;
    sequence->taken_rows = taken;
    sequence->sampled_rows = sampled;
    sequence->first_pass = RD_NONE;
    for (uint32_t i = 0; i < sequence->length; i++)
        ids[i] = RD_UNKNOWN_TOKEN;
    for (uint32_t i = sequence->first_row; i < sequence->end_row; i++) {
        const struct rd_sequence_row *row = &s->rows[i];
        if (!rd_ids_agree(ids[row->position], row->id)) /* The earlier token was a draft, and was rejected. */
            taken[row->position] = sampled[row->position] = 0;
        if (row->id != RD_UNKNOWN_TOKEN)
            ids[row->position] = row->id;
        if (row->index == RD_ROWS_SAMPLED)
            sampled[row->position] = i + 1;
        else
            sequence->taken_length = row->position + 1;
        if (row->index == RD_ROWS_TAKEN_IN && !taken[row->position])
            taken[row->position] = i + 1;
        sequence->first_pass = rd_min(sequence->first_pass, row->pass);
        sequence->last_pass = rd_max(sequence->last_pass, row->pass);
    }
    while (sequence->known_length < sequence->length && ids[sequence->known_length] != RD_UNKNOWN_TOKEN)
        sequence->known_length++;
    for (uint32_t i = 0; i < sequence->length; i++)
        s->taken_count += taken[i] != 0;
    sequence->prompt_length = find_prompt_length(s, sequence);
    bool is_headless = s->rows[sequence->first_row].position > 0;
    s->headless += is_headless;
    s->generates |= sequence->prompt_length < sequence->length || is_headless;
}

static uint64_t hash_ids(const struct rd_sequence *sequence, uint32_t length)
{
    return rd_kernels()->checksum(sequence->ids, length * sizeof(*sequence->ids));
}

/* Beam search, and decoding with no cache, begin a new sequence at each pass: one of the last pass, and a token more.
 */
static int find_descendants(struct rd_sequences *s)
{
    struct rd_table ends = {};
    uint32_t *prompt_lengths = calloc(s->count + 1, sizeof(*prompt_lengths)); /* By end. */
    int end = prompt_lengths ? 0 : -ENOMEM;
    for (struct rd_sequence *sequence = s->items; sequence < s->items + s->count && end >= 0; sequence++) {
        uint64_t before[] = {hash_ids(sequence, sequence->length - 1), sequence->first_pass};
        uint64_t own[] = {hash_ids(sequence, sequence->length), (uint64_t)sequence->last_pass + 1};
        int parent = sequence->known_length == sequence->length ? rd_table_find_key(&ends, before) : -ENOENT;
        if (parent >= 0) {
            sequence->prompt_length = prompt_lengths[parent];
            s->generates = true;
        }
        end = rd_table_add_key(&ends, own, sizeof(own));
        if (end >= 0)
            prompt_lengths[end] = sequence->prompt_length;
    }
    rd_table_free(&ends);
    free(prompt_lengths);
    return rd_min(end, 0);
}

int rd_sequences_finish(struct rd_sequences *s)
{
    s->items = calloc(s->numbers.count + 1, sizeof(*s->items));
    if (!s->items)
        return -ENOMEM;
    if (s->row_count)
        qsort(s->rows, s->row_count, sizeof(*s->rows), by_place);
    for (uint32_t i = 0; i < s->row_count; i++) {
        struct rd_sequence *sequence = &s->items[s->rows[i].sequence];
        sequence->first_row = sequence->end_row ? sequence->first_row : i;
        sequence->end_row = i + 1;
        sequence->length = s->rows[i].position + 1;
    }
    size_t total = 0;
    for (size_t i = 0; i < s->numbers.count; i++)
        total += s->items[i].length;
    if (total > RD_MOST_TOKENS)
        return -E2BIG;
    s->ids = calloc(total + 1, sizeof(*s->ids));
    s->row_numbers = calloc(2 * total + 1, sizeof(*s->row_numbers));
    if (!s->ids || !s->row_numbers)
        return -ENOMEM;
    for (size_t start = 0; s->count < s->numbers.count; start += s->items[s->count++].length) {
        memcpy(&s->items[s->count].number, rd_table_text(&s->numbers, s->count), sizeof(int64_t));
        fill_sequence(s, &s->items[s->count], start);
    }
    return s->has_samples ? 0 : find_descendants(s);
}

void rd_sequences_free(struct rd_sequences *s)
{
    free(s->items);
    free(s->rows);
    free(s->passes);
    free(s->ids);
    free(s->row_numbers);
    rd_table_free(&s->numbers);
    *s = (struct rd_sequences){};
}
