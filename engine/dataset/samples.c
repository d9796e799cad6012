#include "dataset/samples.h"

#include <stdio.h>
#include <stdlib.h>

struct sequence_key {
    int64_t rank, attempt, sequence;
};

struct sequence {
    uint32_t id, earlier; /* `earlier` is 1 + the number of the last sequence before it with this id, or 0. */
    size_t first_part, end_part;
};

struct rd_samples {
    const struct rd_row_table *table;
    struct rd_table ids, keys;
    struct sequence *sequences; /* By key. */
    uint32_t *latest;           /* By id, as `earlier` has it. */
    size_t sequence_capacity, latest_capacity;
    const struct rd_record *record; /* The one that is being read. */
};

struct found_row {
    int64_t position;
    uint64_t number;
};

struct found_rows {
    struct found_row *rows;
    size_t count, capacity;
    struct rd_scratch scratch;
};

static int add_id(void *arg, const struct rd_sequence_id *id)
{
    struct rd_samples *s = arg;
    struct sequence_key key = {.rank = s->record->rank, .attempt = s->record->attempt, .sequence = id->sequence};
    if (rd_table_find_key(&s->keys, &key) >= 0)
        return 0;
    if (id->text && strlen(id->text) > RD_MAX_NAME_BYTES)
        return -ENAMETOOLONG;
    int number = id->text ? rd_table_addf(&s->ids, "t%s", id->text) : rd_table_addf(&s->ids, "n%" PRId64, id->number);
    int sequence = rd_table_add_key(&s->keys, &key, sizeof(key));
    if (number < 0 || sequence < 0 || !rd_grow(&s->latest, &s->latest_capacity, s->ids.count, sizeof(*s->latest)) ||
        !rd_grow(&s->sequences, &s->sequence_capacity, s->keys.count, sizeof(*s->sequences)))
        return -ENOMEM;
    s->sequences[sequence] = (struct sequence){.id = (uint32_t)number, .earlier = s->latest[number]};
    s->latest[number] = (uint32_t)sequence + 1;
    return 0;
}

static int add_ids(struct rd_samples *s, struct rd_cursor *cursor, struct rd_scratch *scratch, struct rd_error *err)
{
    const struct rd_record *r = s->record;
    int rc = rd_cursor_read(cursor, 0, NULL, 0, err);
    if (rc == 0 && !rd_grow(&scratch->bytes, &scratch->capacity, r->nbytes + 1, 1))
        return rd_fail_memory(err);
    if (rc == 0)
        rc = rd_cursor_read(cursor, 0, scratch->bytes, r->nbytes, err);
    if (rc < 0)
        return rc;
    rc = rd_read_sequence_ids(scratch->bytes, r->nbytes, add_id, s);
    return rc < 0 ? rd_fail_os(err, rc, "read the sample ids at step %" PRId64 " of rank %u", r->step, r->rank) : 0;
}

/* A sequence may have got its id at a step that the table does not have. The cursor is on a run of its own, since it
 * changes that. */
static int read_ids(struct rd_samples *s, const struct rd_progress *progress, struct rd_error *err)
{
    struct rd_filter filter = {.size = sizeof(filter),
                               .flags = RD_FILTER_ALL_ATTEMPTS | RD_FILTER_INDEX,
                               .model = s->table->model,
                               .kinds = (uint64_t)1 << RD_KIND_ROWS,
                               .index = RD_ROWS_IDS};
    struct rd_run *run;
    struct rd_cursor *cursor = NULL;
    struct rd_scratch scratch = {};
    int rc = rd_run_open(&run, s->table->run->path, err);
    if (rc == 0)
        rc = rd_cursor_open(&cursor, run, &filter, err);
    while (rc == 0 && (rc = rd_cursor_next(cursor, &s->record, err)) > 0) {
        bool is_gone = s->record->payload == RD_PAYLOAD_EVICTED || s->record->payload == RD_PAYLOAD_LOST;
        rc = is_gone ? 0 : add_ids(s, cursor, &scratch, err); /* The rows of such a call are gone too. */
        if (rc == 0)
            rc = rd_progress_tell(progress, 0, 1, err);
    }
    rd_scratch_free(&scratch);
    rd_cursor_close(cursor);
    rd_run_close(run);
    return rc;
}

static int find_sequence(const struct rd_samples *s, const struct rd_row_part *part, int64_t sequence)
{
    return rd_table_find_key(
        &s->keys, &(struct sequence_key){.rank = part->rank, .attempt = part->attempt, .sequence = sequence});
}

static int find_parts(struct rd_samples *s, const struct rd_progress *progress, struct rd_error *err)
{
    const struct rd_row_table *t = s->table;
    struct rd_scratch scratch = {};
    int rc = 0;
    for (size_t at = 0; at < t->part_count && rc == 0; at++) {
        const struct rd_row_part *part = &t->parts[at];
        const struct rd_token_row *rows;
        if (part->grid == RD_NO_GRID)
            continue;
        rc = rd_grid_load(t, &t->grids[part->grid], &scratch, &rows, err);
        for (uint64_t i = 0; rc == 0 && i < t->grids[part->grid].tokens; i++) {
            int number = i && rows[i].sequence == rows[i - 1].sequence ? -1 : find_sequence(s, part, rows[i].sequence);
            if (number < 0)
                continue;
            struct sequence *sequence = &s->sequences[number];
            sequence->first_part = sequence->end_part ? sequence->first_part : at;
            sequence->end_part = at + 1;
        }
        if (rc == 0)
            rc = rd_progress_tell(progress, at, t->part_count, err);
    }
    rd_scratch_free(&scratch);
    return rc;
}

int rd_samples_load(struct rd_samples **samples, const struct rd_row_table *table, const struct rd_progress *progress,
                    struct rd_error *err)
{
    *samples = NULL;
    struct rd_samples *s = calloc(1, sizeof(*s));
    if (!s)
        return rd_fail_memory(err);
    s->table = table;
    int rc = table->model ? read_ids(s, progress, err) : 0;
    if (rc == 0 && s->keys.count)
        rc = find_parts(s, progress, err);
    if (rc < 0)
        rd_samples_free(s);
    else
        *samples = s;
    return rc;
}

void rd_samples_free(struct rd_samples *s)
{
    if (!s)
        return;
    rd_table_free(&s->ids);
    rd_table_free(&s->keys);
    free(s->sequences);
    free(s->latest);
    free(s);
}

const char *rd_sample_key(const struct rd_samples *s, const struct rd_row_origin *origin)
{
    struct sequence_key key = {.rank = origin->rank, .attempt = origin->attempt, .sequence = origin->token.sequence};
    int number = origin->token.position < 0 ? -ENOENT : rd_table_find_key(&s->keys, &key);
    return number < 0 ? NULL : rd_table_text(&s->ids, s->sequences[number].id);
}

/* Add the rows that a part has of a sequence. */
static int add_rows(const struct rd_samples *s, const struct rd_row_part *part, int64_t sequence,
                    struct found_rows *found, struct rd_error *err)
{
    const struct rd_row_table *t = s->table;
    const struct rd_token_row *rows;
    int rc = rd_grid_load(t, &t->grids[part->grid], &found->scratch, &rows, err);
    uint64_t each = rd_rows_per_token(t, part), stored_row;
    for (uint64_t row = 0; row < part->rows && rc == 0; row++) {
        rd_find_stored_row(t, part, row, &stored_row);
        const struct rd_token_row *token = &rows[stored_row / each];
        if (token->sequence != sequence)
            continue;
        if (!rd_grow(&found->rows, &found->capacity, found->count + 1, sizeof(*found->rows)))
            return rd_fail_memory(err);
        found->rows[found->count++] = (struct found_row){.position = token->position, .number = part->first_row + row};
    }
    return rc;
}

static int last_first(const void *left, const void *right)
{
    const struct found_row *a = left, *b = right;
    if (a->position != b->position)
        return a->position > b->position ? -1 : 1;
    return (a->number < b->number) - (a->number > b->number);
}

/* Add a sequence's rows, from its last position to its first. */
static int add_sequence(const struct rd_samples *s, uint32_t number, struct found_rows *found, struct rd_error *err)
{
    struct sequence_key key;
    memcpy(&key, rd_table_text(&s->keys, number), sizeof(key));
    size_t before = found->count;
    int rc = 0;
    for (size_t at = s->sequences[number].first_part; at < s->sequences[number].end_part && rc == 0; at++) {
        const struct rd_row_part *part = &s->table->parts[at];
        if (part->grid != RD_NO_GRID && part->rank == key.rank && part->attempt == key.attempt)
            rc = add_rows(s, part, key.sequence, found, err);
    }
    if (found->count > before)
        qsort(found->rows + before, found->count - before, sizeof(*found->rows), last_first);
    return rc;
}

int rd_sample_rows(const struct rd_samples *s, const char *key, uint64_t **numbers, size_t *count, struct rd_error *err)
{
    struct found_rows found = {};
    int id = rd_table_find(&s->ids, key), rc = 0;
    for (uint32_t link = id < 0 ? 0 : s->latest[id]; link && rc == 0; link = s->sequences[link - 1].earlier)
        rc = add_sequence(s, link - 1, &found, err);
    *count = found.count;
    *numbers = calloc(found.count + 1, sizeof(**numbers));
    for (size_t i = 0; *numbers && i < found.count; i++)
        (*numbers)[i] = found.rows[found.count - 1 - i].number;
    free(found.rows);
    rd_scratch_free(&found.scratch);
    return *numbers ? rc : rd_fail_memory(err);
}
