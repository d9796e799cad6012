#include "analysis/check_drift.h"

#include <stdlib.h>

/* One record of the step, over the ranks. */
struct row {
    uint32_t tap;
    bool is_first_value; /* No update has been made to it yet. */
    uint64_t *hashes;    /* By the rank's place. It is 0 if the rank lacks the record. */
};

struct table {
    struct rd_table keys;
    struct row *rows;
    size_t capacity;
    struct rd_label_cache labels;
};

static int add_record(struct table *table, const struct rd_drift_search *search, const struct rd_cursor *cursor,
                      size_t place)
{
    const struct rd_record *record = &cursor->record;
    int tap = rd_catalog_tap(search->catalog, cursor);
    const struct rd_labels *labels = rd_labels_of(&table->labels, cursor);
    if (tap < 0 || !labels)
        return -ENOMEM;
    if (!record->stats || labels->sharding != search->sharding || !search->is_replica(search->arg, (uint32_t)tap))
        return 0;
    if (!rd_grow(&table->rows, &table->capacity, table->keys.count + 1, sizeof(*table->rows)))
        return -ENOMEM;
    int number = rd_table_addf(&table->keys, "%d %u", tap, record->call);
    if (number < 0)
        return number;
    struct row *row = &table->rows[number];
    if (!row->hashes)
        *row = (struct row){
            .tap = (uint32_t)tap,
            .is_first_value = labels->state == RD_UPDATE_INITIAL || labels->state == RD_UPDATE_NO_STEP,
            .hashes = calloc(search->rank_count, sizeof(uint64_t)),
        };
    if (!row->hashes)
        return -ENOMEM;
    row->hashes[place] = record->stats->hash;
    return 0;
}

static int read_rank(struct table *table, const struct rd_drift_search *search, int64_t step, size_t place)
{
    struct rd_filter filter = *search->filter;
    filter.flags |= RD_FILTER_STEPS | RD_FILTER_RANK;
    filter.first_step = filter.last_step = step;
    filter.rank = search->ranks[place];
    filter.kinds = 1u << RD_KIND_PARAM | 1u << RD_KIND_UPDATED_PARAM;
    struct rd_cursor *cursor = NULL;
    const struct rd_record *record;
    int rc = rd_cursor_open(&cursor, search->run, &filter, search->err);
    while (rc >= 0 && (rc = rd_cursor_next(cursor, &record, search->err)) > 0)
        rc = add_record(table, search, cursor, place) < 0 ? rd_fail_memory(search->err) : 0;
    rd_cursor_close(cursor);
    return rc;
}

struct vote {
    uint64_t hash; /* The commonest, if more than half have it. */
    size_t present, agreeing;
};

/* Boyer and Moore's majority vote. */
static struct vote vote_on(const struct row *row, size_t rank_count)
{
    struct vote vote = {0};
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

static const char *cause_of(struct outline outline, size_t row_count)
{
    if (outline.is_from_start)
        return "Usually each rank made or loaded its own weights, and none were broadcast, as when DDP is left out.";
    if (outline.has_majority)
        return "Usually code that only those ranks run has changed the weights or their gradients, or their hardware "
               "is faulty.";
    if (3 * outline.differing >= row_count)
        return "Usually the gradients are not averaged, as when DDP is bypassed or no_sync stays on. Or each rank "
               "clips, "
               "skips or schedules by itself.";
    return "Usually the gradients of those tensors are not averaged, or code that differs between ranks changes them.";
}

static void report(const struct table *table, const struct rd_drift_search *search, struct outline outline,
                   int64_t step)
{
    struct rd_error before = {.message = "That is the first step that has them"}, evidence;
    if (search->last_equal_step >= 0)
        rd_format(&before, "All were equal at step %" PRId64, search->last_equal_step);
    rd_format(&evidence, "%s. %s.",
              outline.has_majority ? "Their hashes are not those of most ranks"
                                   : "Their hashes differ, and no majority says which ranks are wrong",
              before.message);
    struct rd_symptom symptom = {
        .check = RD_CHECK_REPLICA_DRIFT,
        .cause = cause_of(outline, table->keys.count),
        .group = step,
        .step = step,
        .evidence = evidence.message,
    };
    for (size_t j = 0; j < table->keys.count; j++) {
        const struct row *row = &table->rows[j];
        struct vote vote = vote_on(row, search->rank_count);
        if (vote.agreeing == vote.present)
            continue;
        symptom.model = search->catalog->taps[row->tap].model;
        symptom.name = search->catalog->taps[row->tap].name;
        json_t *finding = rd_check_add(search->findings, &symptom);
        for (size_t i = 0; i < search->rank_count; i++)
            if (row->hashes[i] && (row->hashes[i] != vote.hash || !outline.has_majority))
                rd_check_add_rank(finding, search->ranks[i]);
    }
}

int rd_drift_examine(const struct rd_drift_search *search, int64_t step)
{
    struct table table = {0};
    int rc = 0;
    for (size_t i = 0; i < search->rank_count && rc == 0; i++)
        rc = read_rank(&table, search, step, i);
    struct outline outline = rc == 0 ? outline_of(&table, search) : (struct outline){0};
    if (outline.differing)
        report(&table, search, outline, step);
    for (size_t i = 0; i < table.keys.count; i++)
        free(table.rows[i].hashes);
    free(table.rows);
    rd_label_cache_free(&table.labels);
    rd_table_free(&table.keys);
    return rc < 0 ? rc : outline.differing > 0;
}
