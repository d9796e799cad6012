/* The rules that fire a trigger from a record's statistics. This module only decides. Writer only.
 *
 * A loss scaler makes gradients overflow on purpose, and then skips the step. So with a scaler, a gradient's trigger is
 * deferred until the scaler has reported. */
#ifndef RD_TRIGGER_TRIGGERS_H
#define RD_TRIGGER_TRIGGERS_H

#include "format/index.h"
#include "model/facts.h"
#include "model/moves.h"
#include "policy/config.h"

/* A record, with the rules that were in force when it was dumped. */
struct rd_judged_record {
    const struct rd_tap_entry *tap;
    const char *attributes; /* Or NULL. */
    int64_t step;
    uint32_t call;
    uint32_t phase;
    uint32_t dtype;
    const struct rd_stats *stats;
    const struct rd_rules *rules;
    bool has_scaler;
};

/* What is remembered of one tap's values. */
struct rd_value_history {
    double average; /* Of the trigger_stat. */
    uint32_t samples;
};

struct rd_finding {
    bool nonfinite;
    bool may_be_mask; /* It has only -inf, of unknown origin. */
    bool is_spike;
    struct rd_error cause;
};

struct rd_triggers {
    struct rd_value_history *histories; /* By tap id, and then by series. */
    size_t history_capacity;
    struct rd_fact_table facts;
    struct rd_moves moves;
    uint64_t jump_at; /* The last step with a jump, as `moves` counts; or 0. */

    bool has_deferred, has_deferred_spike;
    int64_t deferred_step;
    int64_t scaler_step; /* The step of the scaler's last report, or -1. */
    uint64_t halvings;   /* Of its scale. */
};

enum rd_trigger_decision {
    RD_TRIGGER_NOTHING,
    RD_TRIGGER_FIRE,
    RD_TRIGGER_DEFER, /* Keep the finding. The scaler's next report decides about it. */
    RD_TRIGGER_NO_MEMORY,
};

void rd_triggers_init(struct rd_triggers *triggers);
void rd_triggers_free(struct rd_triggers *triggers);

/* `finding` is filled when the decision is to fire or to defer. Only one trigger is deferred at a time. */
enum rd_trigger_decision rd_triggers_judge(struct rd_triggers *triggers, const struct rd_judged_record *record,
                                           struct rd_finding *finding);

/* Take in the scaler's report. Returns true if it threw away the steps from *first_step to `step`, and then the
 * deferred trigger is forgotten, unless the scale is stuck. With gradient accumulation, one report covers several
 * steps. */
bool rd_triggers_hear_scaler(struct rd_triggers *triggers, int64_t step, bool skipped, int64_t *first_step);

/* Returns true, once, if a deferred trigger waits. The caller fires it. */
bool rd_triggers_take_deferred(struct rd_triggers *triggers);

#endif
