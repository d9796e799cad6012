#include "answers/check/drift.h"

#include <stdlib.h>

/* One record of the step, over the ranks. */
struct row {
    uint32_t tap;
    bool is_first_value; /* No update has been made to it yet. */
    uint64_t *hashes;    /* By the rank's place. It is 0 if the rank lacks the record. */
};

struct table {
    const struct rd_drift_search *search;
    size_t place; /* Of the rank that is being read. */
    struct rd_table keys;
    struct row *rows;
    size_t capacity;
};

static int add_record(void *arg, struct rd_cursor *cursor, uint32_t tap)
{
    struct table *table = arg;
    const struct rd_drift_search *search = table->search;
    const struct rd_record *record = &cursor->record;
    const struct rd_facts *facts = rd_record_facts(search->reading, record);
    if (!record->stats || rd_layout_of(facts) != search->layout || !search->is_replica(search->arg, tap))
        return 0;
    if (!rd_grow(&table->rows, &table->capacity, table->keys.count + 1, sizeof(*table->rows)))
        return -ENOMEM;
    int number = rd_table_add_key(&table->keys, (const uint32_t[]){tap, record->call}, 2 * sizeof(uint32_t));
    if (number < 0)
        return number;
    struct row *row = &table->rows[number];
    if (!row->hashes)
        *row = (struct row){
            .tap = tap,
            .is_first_value = facts->update == RD_UPDATE_INITIAL || facts->update == RD_UPDATE_NO_STEP,
            .hashes = calloc(search->rank_count, sizeof(uint64_t)),
        };
    if (!row->hashes)
        return -ENOMEM;
    row->hashes[table->place] = record->stats->hash;
    return 0;
}

static int read_rank(struct table *table, int64_t step)
{
    const struct rd_drift_search *search = table->search;
    struct rd_filter filter = rd_filter_on_rank(&search->reading->filter, search->ranks[table->place]);
    filter.flags |= RD_FILTER_STEPS;
    filter.first_step = filter.last_step = step;
    filter.model = search->model;
    filter.kinds = 1u << RD_KIND_PARAM | 1u << RD_KIND_UPDATED_PARAM;
    return rd_reading_walk(search->reading, &filter, add_record, table);
}

struct vote {
    uint64_t hash; /* The commonest, if more than half have it. */
    size_t present, agreeing;
};

/* Boyer and Moore's majority vote. */
static struct vote vote_on(const struct row *row, size_t rank_count)
{
    struct vote vote = {};
    for (size_t i = 0, lead = 0; i < rank_count; i++) {
        if (!row->hashes[i])
            continue;
        vote.hash = lead ? vote.hash : row->hashes[i];
        lead = row->hashes[i] == vote.hash ? lead + 1 : lead - 1;
        vote.present++;
    }
    for (size_t i = 0; i < rank_count; i++)
        vote.agreeing += vote.present && row->hashes[i] == vote.hash;
    return vote;
}

struct outline {
    size_t differing;
    bool has_majority, is_from_start;
};

static struct outline outline_of(const struct table *table, const struct rd_drift_search *search)
{
    struct outline outline = {.has_majority = true};
    for (size_t i = 0; i < table->keys.count; i++) {
        const struct row *row = &table->rows[i];
        struct vote vote = vote_on(row, search->rank_count);
        if (vote.agreeing == vote.present)
            continue;
        outline.differing++;
        outline.has_majority &= 2 * vote.agreeing > vote.present;
        outline.is_from_start |= row->is_first_value && search->last_equal_step < 0;
    }
    return outline;
}

static enum rd_ailment ailment_of(struct outline outline, size_t row_count)
{
    if (outline.is_from_start)
        return RD_DRIFT_FROM_START;
    if (outline.has_majority)
        return RD_DRIFT_OF_SOME_RANKS;
    return 3 * outline.differing >= row_count ? RD_DRIFT_OF_MOST_WEIGHTS : RD_DRIFT_OF_SOME_WEIGHTS;
}

static void report(const struct table *table, const struct rd_drift_search *search, struct outline outline,
                   int64_t step)
{
    struct rd_symptom symptom = {
        .ailment = ailment_of(outline, table->keys.count),
        .group = step,
        .step = step,
        .counts = {outline.has_majority, (uint64_t)(search->last_equal_step + 1)},
    };
    for (size_t j = 0; j < table->keys.count; j++) {
        const struct row *row = &table->rows[j];
        struct vote vote = vote_on(row, search->rank_count);
        if (vote.agreeing == vote.present)
            continue;
        symptom.tap = search->reading->catalog.taps[row->tap];
        for (size_t i = 0; i < search->rank_count; i++)
            if (row->hashes[i] && (row->hashes[i] != vote.hash || !outline.has_majority))
                rd_check_add(search->answer, &symptom, search->ranks[i]);
    }
}

int rd_drift_examine(const struct rd_drift_search *search, int64_t step)
{
    struct table table = {.search = search};
    int rc = 0;
    for (; table.place < search->rank_count && rc == 0; table.place++)
        rc = read_rank(&table, step);
    struct outline outline = rc == 0 ? outline_of(&table, search) : (struct outline){};
    if (outline.differing)
        report(&table, search, outline, step);
    for (size_t i = 0; i < table.keys.count; i++)
        free(table.rows[i].hashes);
    free(table.rows);
    rd_table_free(&table.keys);
    return rc < 0 ? rc : outline.differing > 0;
}
