#include "answers/check/batches.h"

#include <stdlib.h>
#include <string.h>

#include "answers/check/thresholds.h"
#include "stats/stats.h"

#define MOST_DIGESTS 2000000
#define MOST_NAMES 16

/* Ranks may well evaluate on the same batch, so only the steps that train count. */
int rd_batches_end_step(struct rd_batches *b)
{
    bool counts = b->has_input && b->has_trained;
    b->has_input = b->has_trained = false;
    b->is_too_large |= counts && b->count == MOST_DIGESTS;
    if (!counts || b->is_too_large)
        return 0;
    if (!rd_grow(&b->digests, &b->capacity, b->count + 1, sizeof(*b->digests)))
        return -ENOMEM;
    b->digests[b->count++] = b->current;
    return 0;
}

/* Our callbacks for trainers dump the batch under a name of their own. */
bool rd_batches_is_input(const struct rd_batches *b, const struct rd_record *record)
{
    if (record->kind == RD_KIND_TENSOR && b->is_from_callback)
        return !strncmp(record->name, "batch", 5) && (!record->name[5] || record->name[5] == '.');
    return record->kind == RD_KIND_INPUT && record->tap_flags & RD_TAP_MODEL;
}

bool rd_batches_want_facts(const struct rd_batches *b, const struct rd_record *record)
{
    bool has_seat = b->current.seat && record->step == b->current.step && record->rank == b->current.rank;
    return record->tap_flags & RD_TAP_MODEL || (record->kind == RD_KIND_OUTPUT && !has_seat);
}

int rd_batches_add(struct rd_batches *b, const struct rd_record *record, const struct rd_facts *facts)
{
    if (record->step != b->current.step || record->rank != b->current.rank) {
        if (rd_batches_end_step(b) < 0)
            return -ENOMEM;
        b->current = (struct rd_batch_digest){.step = record->step, .rank = record->rank};
    }
    b->has_trained |= rd_kind_gradient(record->kind) || record->kind == RD_KIND_UPDATE || rd_kind_scalar(record->kind);
    bool is_placed = facts->place && facts->place->form != RD_PLACE_UNKNOWN;
    if (record->kind == RD_KIND_OUTPUT && !b->current.seat && is_placed && rd_is_part(record, facts->place)) {
        b->current.seat = facts->place->key;
        b->has_seats = true;
    }
    if (!record->stats || !rd_batches_is_input(b, record) || facts->stage.index > 0)
        return 0;
    b->current.digest = rd_hash_mix(b->current.digest + record->stats->hash, 0);
    b->has_input |= record->nbytes > rd_dtype_bytes(record->dtype);
    bool lists_name = !b->count && b->names.count < MOST_NAMES;
    return lists_name && rd_table_add(&b->names, record->name) < 0 ? -ENOMEM : 0;
}

static int by_step_and_digest(const void *left, const void *right)
{
    const struct rd_batch_digest *x = left, *y = right;
    if (x->step != y->step)
        return x->step < y->step ? -1 : 1;
    if (x->seat != y->seat)
        return x->seat < y->seat ? -1 : 1;
    return (x->digest > y->digest) - (x->digest < y->digest);
}

/* Whether this rank has the same seat and batch as the one before it in the sorted list. */
static bool repeats(const struct rd_batches *b, size_t i)
{
    return i > 0 && i < b->count && !by_step_and_digest(&b->digests[i - 1], &b->digests[i]) &&
           b->digests[i - 1].rank != b->digests[i].rank;
}

static void report(const struct rd_batches *b, size_t first, size_t same_steps, size_t steps,
                   struct rd_check_answer *answer)
{
    struct rd_symptom symptom = {
        .ailment = RD_SAME_BATCH, .step = b->digests[first].step, .counts = {same_steps, steps}};
    for (size_t i = first; i < b->count && b->digests[i].step == symptom.step; i++) {
        for (size_t name = 0; name < b->names.count && (repeats(b, i) || repeats(b, i + 1)); name++) {
            symptom.tap.name = rd_table_text(&b->names, name);
            rd_check_add(answer, &symptom, b->digests[i].rank);
        }
    }
}

bool rd_batches_conclude(struct rd_batches *b, bool hides_split, struct rd_check_answer *answer)
{
    if (b->count)
        qsort(b->digests, b->count, sizeof(*b->digests), by_step_and_digest);
    size_t steps = 0, same_steps = 0, streak = 0, start_of_streak = 0, found = SIZE_MAX;
    for (size_t first = 0, end = 0; first < b->count; first = end) {
        bool is_same = false;
        for (; end < b->count && b->digests[end].step == b->digests[first].step; end++)
            is_same |= repeats(b, end);
        steps += end - first > 1;
        same_steps += is_same;
        start_of_streak = streak ? start_of_streak : first;
        streak = is_same ? streak + 1 : 0;
        if (streak == rd_check_limits.same_batches && found == SIZE_MAX)
            found = start_of_streak;
    }
    enum rd_obstacle *obstacle = &answer->obstacles[RD_CHECK_SAME_BATCH];
    if (hides_split && found != SIZE_MAX)
        *obstacle = RD_HAS_SPLIT_MODEL;
    else if (steps < rd_check_limits.same_batches)
        *obstacle = RD_NEEDS_TWO_BATCHES;
    answer->is_checked[RD_CHECK_SAME_BATCH] = !*obstacle;
    if (!*obstacle && found != SIZE_MAX)
        report(b, found, same_steps, steps, answer);
    if (!*obstacle && b->is_too_large)
        *obstacle = RD_HAS_TOO_MANY_BATCHES;
    return found != SIZE_MAX;
}

void rd_batches_free(struct rd_batches *b)
{
    free(b->digests);
    rd_table_free(&b->names);
}
