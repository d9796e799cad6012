#include "answers/check/findings.h"

#include <stdlib.h>

enum rd_check_name rd_check_of(enum rd_ailment ailment)
{
    static const enum rd_ailment firsts[RD_CHECK_END] = {
        [RD_CHECK_NONFINITE] = RD_NONFINITE_STATE,      [RD_CHECK_SPIKE] = RD_SPIKE,
        [RD_CHECK_REPLICA_DRIFT] = RD_DRIFT_FROM_START, [RD_CHECK_SAME_BATCH] = RD_SAME_BATCH,
        [RD_CHECK_SKIPPED_STEPS] = RD_FALLING_SCALE,    [RD_CHECK_NO_GRADIENT] = RD_NEVER_FED,
        [RD_CHECK_NEVER_MOVES] = RD_STILL_UNHELD,       [RD_CHECK_LOST_UPDATES] = RD_LOST_TO_ROUNDING,
        [RD_CHECK_F16_RANGE] = RD_BEYOND_F16,           [RD_CHECK_UNDERFLOW] = RD_UNDERFLOW,
        [RD_CHECK_NEVER_CLEARED] = RD_NEVER_CLEARED,    [RD_CHECK_EVAL_MODE] = RD_EVAL_MODE,
        [RD_CHECK_STALE_WEIGHTS] = RD_OLD_COPY,         [RD_CHECK_IDLE_EXPERTS] = RD_EXPERT_DROPPED,
    };
    int check = RD_CHECK_END - 1;
    while (check > 0 && ailment < firsts[check])
        check--;
    return check;
}

void rd_check_add(struct rd_check_answer *answer, const struct rd_symptom *symptom, uint32_t rank)
{
    int64_t key[] = {rd_table_add(&answer->models, symptom->tap.model ? symptom->tap.model : ""), symptom->ailment,
                     symptom->group};
    bool has_room = rd_grow(&answer->findings, &answer->capacity, answer->keys.count + 1, sizeof(*answer->findings));
    int number = key[0] >= 0 && has_room ? rd_table_add_key(&answer->keys, key, sizeof(key)) : -ENOMEM;
    if (number < 0) {
        answer->lacks_memory = true;
        return;
    }
    struct rd_check_finding *finding = &answer->findings[number];
    if ((size_t)number == answer->ledger.faults || symptom->step < finding->earliest.step)
        finding->earliest = *symptom;
    answer->ledger.faults = answer->keys.count;
    int name = symptom->tap.name ? rd_table_add(&finding->names, symptom->tap.name) : 0;
    uint32_t expert[] = {(uint32_t)name, symptom->expert};
    if (name < 0 || (symptom->is_of_expert && rd_table_add_key(&finding->experts, expert, sizeof(expert)) < 0))
        answer->lacks_memory = true;
    if (rd_table_add_key(&finding->ranks, &rank, sizeof(rank)) < 0)
        answer->lacks_memory = true;
}

void rd_check_set_aside(struct rd_check_answer *answer, enum rd_ground ground, const char *name)
{
    if (answer->ledger.counts[ground]++ == 0)
        answer->examples[ground] = name;
}

bool rd_check_has_found(const struct rd_check_answer *answer, enum rd_check_name check)
{
    for (size_t i = 0; i < answer->ledger.faults; i++)
        if (rd_check_of(answer->findings[i].earliest.ailment) == check)
            return true;
    return false;
}

void rd_check_answer_free(struct rd_check_answer *answer)
{
    for (size_t i = 0; i < answer->capacity; i++) {
        rd_table_free(&answer->findings[i].names);
        rd_table_free(&answer->findings[i].ranks);
        rd_table_free(&answer->findings[i].experts);
    }
    free(answer->findings);
    free(answer->spikes);
    rd_table_free(&answer->keys);
    rd_table_free(&answer->models);
    rd_coverage_free(&answer->coverage);
    rd_ledger_free(&answer->ledger);
}
