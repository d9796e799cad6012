#include "dataset/shuffle.h"

#include <stdlib.h>

#define BLOCKS_IN_BUFFER 32
#define MOST_PIECE_BYTES RD_MIB /* Where rows straddle its last extent's end, one more extent is read. */
#define FEISTEL_ROUNDS 4

/* For records that share a piece. */
#define MOST_SHARED_BYTES (256 * RD_KIB)
#define MOST_GAP_BYTES (32 * RD_KIB) /* To read more in vain takes longer than a further read. */
#define FEWEST_PIECES 2048           /* With fewer, the ranks and workers would each get few parts of the run. */

/* SplitMix64's output for a counter. */
static uint64_t random_at(uint64_t seed, uint64_t counter)
{
    uint64_t x = seed + (counter + 1) * 0x9e3779b97f4a7c15U;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return x ^ x >> 31;
}

/* A permutation of the numbers below `count` that needs no memory: a Feistel network, repeated until it is in range. */
static uint64_t permute(uint64_t seed, uint64_t number, uint64_t count)
{
    unsigned bits = 64 - (unsigned)__builtin_clzll((count - 1) | 15), low_bits = bits / 2;
    uint64_t low_mask = ((uint64_t)1 << low_bits) - 1, high_mask = ((uint64_t)1 << (bits - low_bits)) - 1;
    do {
        uint64_t low = number & low_mask, high = number >> low_bits;
        for (uint64_t round = 0; round < FEISTEL_ROUNDS; round += 2) {
            high = (high + random_at(seed + round, low)) & high_mask;
            low = (low + random_at(seed + round + 1, high)) & low_mask;
        }
        number = high << low_bits | low;
    } while (number >= count);
    return number;
}

static uint64_t divide_up(uint64_t a, uint64_t b)
{
    return a / b + (a % b != 0);
}

/* Pieces */

static const struct rd_field *widest_field(const struct rd_row_table *t)
{
    const struct rd_field *widest = t->fields;
    for (const struct rd_field *f = t->fields; f < t->fields + t->field_count; f++)
        widest = f->row_bytes > widest->row_bytes ? f : widest;
    return widest;
}

/* The stored row after the piece that begins with this one. */
static uint64_t end_of_piece(const struct rd_row_table *t, const struct rd_field *f, const struct rd_stored *stored,
                             uint64_t stored_row)
{
    uint64_t start = stored_row * f->row_bytes;
    const struct rd_checked *e = &t->extents[rd_cover_of(t, stored, start, f->row_bytes).end - 1];
    while (e->end % f->row_bytes && e->end - start < MOST_PIECE_BYTES)
        e++; /* The last extent ends with a row. */
    return e->end / f->row_bytes;
}

static int cut_part(struct rd_shuffle *s, size_t *capacity, const struct rd_field *f,
                    const struct rd_row_part *const *parts)
{
    const struct rd_row_part *part = *parts;
    uint64_t end = 0, stored_row;
    for (uint64_t row = 0; row < part->rows;) {
        uint64_t in_line = rd_find_stored_row(s->table, part, row, &stored_row);
        if (stored_row >= end) {
            if (!rd_grow(&s->pieces, capacity, s->piece_count + 1, sizeof(*s->pieces)))
                return -ENOMEM;
            s->pieces[s->piece_count++] = (struct rd_piece){.parts = parts, .row = row};
            end = end_of_piece(s->table, f, &f->records[part->number], stored_row);
        }
        uint64_t taken = rd_min(in_line, end - stored_row);
        s->pieces[s->piece_count - 1].count += taken;
        row += taken;
    }
    return 0;
}

/* Whether one read for each column could bring all the parts from `first` to `next`. */
static bool lie_close(const struct rd_row_table *t, const struct rd_row_part *const *first,
                      const struct rd_row_part *const *next)
{
    for (const struct rd_field *f = t->fields; f < t->fields + t->field_count; f++) {
        const struct rd_stored *before = &f->records[next[-1]->number], *record = &f->records[next[0]->number];
        uint64_t gap = record->file_offset - before->file_offset - before->nbytes;
        uint64_t nbytes =
            before->file_offset - f->records[first[0]->number].file_offset + before->nbytes + gap + record->nbytes;
        if (record->rank != before->rank || record->segment != before->segment || gap > MOST_GAP_BYTES ||
            nbytes > MOST_SHARED_BYTES)
            return false;
    }
    return true;
}

static int by_number(const void *left, const void *right)
{
    const struct rd_row_part *const *a = (const struct rd_row_part *const *)left,
                                    *const *b = (const struct rd_row_part *const *)right;
    return (a[0]->number > b[0]->number) - (a[0]->number < b[0]->number);
}

static int cut_table(struct rd_shuffle *s)
{
    const struct rd_row_table *t = s->table;
    if (!(s->parts = (const struct rd_row_part **)calloc(t->part_count, sizeof(*s->parts))))
        return -ENOMEM;
    for (size_t i = 0; i < t->part_count; i++)
        s->parts[i] = &t->parts[i];
    qsort((void *)s->parts, t->part_count, sizeof(*s->parts), by_number);
    const struct rd_field *widest = widest_field(t);
    size_t capacity = 0;
    for (const struct rd_row_part *const *next = s->parts; next < s->parts + t->part_count; next++) {
        struct rd_piece *last = s->piece_count ? &s->pieces[s->piece_count - 1] : NULL;
        if (last && last->count + next[0]->rows <= t->rows / FEWEST_PIECES && lie_close(t, last->parts, next))
            last->count += next[0]->rows;
        else if (cut_part(s, &capacity, widest, next) < 0)
            return -ENOMEM;
    }
    return 0;
}

/* Make the stream, and keep the reader's rows of it, which begin with `first`. */
static int take_stretch(struct rd_shuffle *s, uint64_t seed, uint64_t first)
{
    if (cut_table(s) < 0)
        return -ENOMEM;
    size_t kept = 0;
    uint64_t end = first + s->rows, at = 0;
    for (size_t i = 0; i < s->piece_count && at < end; i++) {
        size_t other = i + random_at(seed, i) % (s->piece_count - i);
        struct rd_piece piece = s->pieces[other];
        s->pieces[other] = s->pieces[i];
        uint64_t from = rd_max(at, first), to = rd_min(at + piece.count, end);
        if (from < to)
            s->pieces[kept++] =
                (struct rd_piece){.parts = piece.parts, .row = piece.row + from - at, .count = to - from};
        at += piece.count;
    }
    s->piece_count = kept;
    struct rd_piece *fewer = realloc(s->pieces, (kept + 1) * sizeof(*fewer));
    s->pieces = fewer ? fewer : s->pieces;
    return 0;
}

/* Batches */

int rd_count_batches(const struct rd_row_table *t, const struct rd_epoch_options *o, uint64_t *batches,
                     struct rd_error *err)
{
    *batches = divide_up(divide_up(t->rows, o->world_size), o->batch_rows);
    if (t->rows / o->world_size < *batches)
        return rd_fail(err, -EINVAL,
                       "%" PRIu64 " rows cannot give %u ranks the same number of batches of %" PRIu64
                       ", unless one is empty",
                       t->rows, o->world_size, o->batch_rows);
    if (o->first_batch > *batches)
        return rd_fail(err, -EINVAL, "the epoch has %" PRIu64 " batches, so it cannot start at %" PRIu64, *batches,
                       o->first_batch);
    return 0;
}

/* How many of the batches below `end` are a worker's. */
static uint64_t turns_before(uint64_t end, uint64_t turn, uint64_t workers)
{
    return end > turn ? divide_up(end - turn, workers) : 0;
}

/* Give the reader its rows and batches, and return where its stretch begins. A rank's batches are full but for the
 * last. If no row is left for that one, it takes half of the one before. */
static uint64_t take_share(struct rd_shuffle *s, const struct rd_epoch_options *o, uint64_t batches)
{
    uint64_t each = s->table->rows / o->world_size, more = s->table->rows % o->world_size;
    uint64_t first = o->rank * each + rd_min(o->rank, more), rows = each + (o->rank < more);
    uint64_t left = rows - (batches - 1) * o->batch_rows, lent = left ? 0 : o->batch_rows / 2;
    uint64_t workers = o->worker_count, own_turn = (o->worker + o->first_batch) % workers;
    for (uint64_t turn = 0; turn <= own_turn; turn++) {
        first += s->rows;
        s->batches = turns_before(batches, turn, workers);
        s->last_rows[0] = s->last_rows[1] = o->batch_rows;
        bool has_last = (batches - 1) % workers == turn;
        if (lent && (batches - 2) % workers == turn)
            s->last_rows[has_last ? 0 : 1] -= lent;
        if (has_last)
            s->last_rows[1] = left + lent;
        s->rows = s->batches ? s->last_rows[0] + s->last_rows[1] + (s->batches - 2) * o->batch_rows : 0;
    }
    s->first_batch = turns_before(o->first_batch, own_turn, workers);
    return first;
}

void rd_shuffle_batch(const struct rd_shuffle *s, uint64_t batch, uint64_t *first_row, uint64_t *count)
{
    bool is_last = batch + 1 == s->batches;
    *count = batch + 2 < s->batches ? s->batch_rows : s->last_rows[is_last];
    *first_row = is_last ? s->rows - *count : batch * s->batch_rows;
}

/* Blocks */

static void plan_blocks(struct rd_shuffle *s, uint64_t buffer_bytes)
{
    uint64_t row_bytes = sizeof(uint64_t); /* A block also has each row's number. */
    for (size_t i = 0; i < s->table->field_count; i++)
        row_bytes += s->table->fields[i].row_bytes;
    uint64_t buffer_rows = buffer_bytes / row_bytes;
    s->block_rows = rd_max(buffer_rows / BLOCKS_IN_BUFFER / s->batch_rows, 1) * s->batch_rows;
    uint64_t blocks_in_buffer = rd_max(buffer_rows / s->block_rows, RD_SPARE_BLOCKS + 1);
    s->lanes = blocks_in_buffer - RD_SPARE_BLOCKS;
    s->blocks = divide_up(s->rows, s->block_rows);
    if (s->blocks <= blocks_in_buffer) {
        s->block_rows = rd_max(s->rows, 1);
        s->blocks = s->lanes = 1;
    }
    uint64_t first_row, count;
    rd_shuffle_batch(s, s->first_batch, &first_row, &count);
    s->first_block = s->first_batch < s->batches ? first_row / s->block_rows : s->blocks;
}

uint64_t rd_block_rows(const struct rd_shuffle *s, uint64_t block)
{
    return rd_min(s->block_rows, s->rows - block * s->block_rows);
}

int rd_shuffle_init(struct rd_shuffle *s, const struct rd_row_table *t, const struct rd_epoch_options *o,
                    struct rd_error *err)
{
    *s = (struct rd_shuffle){.table = t, .batch_rows = o->batch_rows};
    uint64_t batches;
    int rc = rd_count_batches(t, o, &batches, err);
    if (rc < 0)
        return rc;
    uint64_t first = take_share(s, o, batches), seed = random_at(o->seed, 0);
    s->seed = random_at(~seed, first);
    plan_blocks(s, o->buffer_bytes);
    return take_stretch(s, seed, first) < 0 ? rd_fail_memory(err) : 0;
}

void rd_shuffle_free(struct rd_shuffle *s)
{
    free((void *)s->parts);
    free(s->pieces);
}

/* Tasks */

bool rd_split_piece(struct rd_piece *rest, struct rd_piece *front)
{
    if (!rest->count)
        return false;
    for (; rest->row >= rest->parts[0]->rows; rest->parts++)
        rest->row -= rest->parts[0]->rows;
    *front = *rest;
    front->count = rd_min(rest->count, rest->parts[0]->rows - rest->row);
    rest->row += front->count;
    rest->count -= front->count;
    return true;
}

struct rd_task_walk rd_first_task(const struct rd_shuffle *s)
{
    if (s->first_block == s->blocks)
        return (struct rd_task_walk){.visit = s->blocks + s->lanes};
    struct rd_task_walk walk = {.visit = s->first_block, .used = s->first_block * s->block_rows};
    while (walk.used >= s->pieces[walk.piece].count)
        walk.used -= s->pieces[walk.piece++].count;
    return walk;
}

bool rd_next_task(const struct rd_shuffle *s, struct rd_task_walk *walk, struct rd_task *task)
{
    if (walk->visit + 1 >= s->blocks + s->lanes)
        return false;
    const struct rd_piece *piece = &s->pieces[walk->piece];
    uint64_t round_rows = rd_block_rows(s, walk->visit % s->blocks);
    uint64_t count = rd_min(piece->count - walk->used, round_rows - walk->place);
    *task = (struct rd_task){.piece = {.parts = piece->parts, .row = piece->row + walk->used, .count = count},
                             .visit = walk->visit,
                             .place = walk->place};
    walk->used += count;
    walk->place += count;
    if (walk->used == piece->count) {
        walk->piece = (walk->piece + 1) % s->piece_count;
        walk->used = 0;
    }
    if (walk->place == round_rows) {
        walk->visit++;
        walk->place = 0;
    }
    return true;
}

bool rd_destination_of(const struct rd_shuffle *s, uint64_t visit, uint64_t place, struct rd_destination *to)
{
    bool is_second = visit >= s->blocks;
    uint64_t round = is_second ? visit - s->blocks : visit;
    to->slot = permute(random_at(s->seed, round), place, rd_block_rows(s, round));
    uint64_t lane = to->slot % s->lanes;
    if (is_second != (lane > round))
        return false;
    to->block = visit - lane;
    if (is_second && to->slot >= rd_block_rows(s, s->blocks - 1))
        to->block--; /* The last block is short, and lacks this slot. */
    return to->block >= s->first_block;
}
