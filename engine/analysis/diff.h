/* Comparing runs. diff.c takes them through their steps, and pairing.c pairs their records, with help from calls.c.
 * compare.c decides on each pair, findings.c collects the results, and diff_summary.c puts them in words.
 * Operators are aligned rather than paired, in a second pass: see operator_diff.h. */
#ifndef RD_DIFF_H
#define RD_DIFF_H

#include <math.h>

#include "analysis/answers.h"
#include "analysis/calls.h"
#include "analysis/coverage.h"
#include "analysis/measure.h"

#define RD_WORST 10

#define RD_START_OVER 1 /* The runs are sharded differently, so they cannot go rank by rank. */

enum rd_outcome { RD_IDENTICAL, RD_CLOSE, RD_DIFFERENT, RD_UNCOMPARED, RD_OUTCOME_END };

struct rd_comparison {
    enum rd_outcome outcome;
    const char *reason; /* Static: why it is different or uncompared. */
    double error;       /* Relative; NaN if it is not known. */
    double allowed;
    const char *statistic; /* The one that differs, if the reason is "statistics". */
    bool measured;         /* The diff's measure is of this pair. */
    bool reshaped;         /* The shapes differ by dimensions of 1. */
    bool by_statistics;    /* It is close as far as its statistics tell. */
};

struct rd_finding {
    json_t *record;
    int64_t step;
    uint32_t ordinal, phase;
    uint64_t time_ns;
    double error;
};

struct rd_unmatched {
    uint64_t count;
    int64_t first_step, last_step;
};

/* What an answer passed over, and must own up to. */
enum rd_note {
    RD_NOTE_RESHAPED,
    RD_NOTE_BY_STATISTICS,
    RD_NOTE_EARLIER_SUM,
    RD_NOTE_RECOMPUTED,
    RD_NOTE_CANCELLED,
    RD_NOTE_INSERTED_OPERATOR,
    RD_NOTE_UNJUDGED_OPERATOR,
    RD_NOTE_UNUSED_OUTPUT,
    RD_NOTE_ONE_RUNS_OPERATORS,
    RD_NOTE_SPLIT_OPERATORS,
    RD_NOTE_BEFORE_FINAL,
    RD_NOTE_ONE_RUNS_FINAL,
    RD_NOTE_ONE_RUNS_KIND,
    RD_NOTE_ONE_RUNS_PHASE,
    RD_NOTE_PROBE,
    RD_NOTE_PART,
    RD_NOTE_END
};

struct rd_noted {
    uint64_t count;
    json_t *first; /* A record, or an entry like those of `unmatched`. */
};

struct rd_findings {
    uint64_t counts[RD_OUTCOME_END], unmatched_counts[2];
    struct rd_finding first, first_inexact, worst[RD_WORST];
    struct rd_finding first_rate; /* The first learning rate that differs. */
    struct rd_finding origin;     /* Its `record` describes an operator. */
    uint64_t other_pairs;         /* How many pairs agree that are not of operators. */
    bool compared_gradients;
    bool splits_differ;                /* The runs were seen to divide a step differently. */
    struct rd_unmatched *unmatched[2]; /* By tap. */
    size_t unmatched_capacity[2];
    json_t *uncompared; /* By reason. */
    struct rd_noted notes[RD_NOTE_END];
    struct rd_coverage covered;     /* The pairs that were compared, by A's taps. */
    struct rd_coverage unpaired[2]; /* Each run's unmatched records. */
    struct rd_coverage absent[2];   /* Those of them whose rank the other run lacks. */
};

struct rd_diff {
    struct rd_sweep sweep; /* First, so that its callbacks can find the rest. */
    struct rd_diff_options options;
    struct rd_diff_listener *listener;
    json_t *names, *names_used;
    struct rd_table keys;
    bool together;                       /* All ranks are compared at once, rather than one rank number at a time. */
    uint32_t world_sizes[RD_SIDE_COUNT]; /* As the runs state them; 0 if one does not. */
    uint32_t main_phases[RD_SIDE_COUNT]; /* These pair with each other, and any other phase with itself. */
    uint32_t side_phase;                 /* The one that is being compared, or RD_PHASE_TRAINING for the main ones. */
    struct rd_calls calls;
    struct rd_identity *slots;
    uint32_t *table;
    size_t slot_count, slot_capacity, table_capacity;
    struct rd_whole wholes[RD_SIDE_COUNT];
    uint32_t coarsest; /* The least precise dtype of the runs. */
    struct rd_measure measure;
    struct rd_findings findings;
    json_t *unpaired_calls; /* The operators that only one run had, in the last step that was aligned. */
};

static inline struct rd_comparison rd_uncompared(const char *reason)
{
    return (struct rd_comparison){.outcome = RD_UNCOMPARED, .reason = reason, .error = NAN};
}

static inline struct rd_finding rd_finding_at(const struct rd_kept *k)
{
    return (struct rd_finding){.step = k->step, .ordinal = k->ordinal, .phase = k->phase, .time_ns = k->time_ns};
}

/* Steps do not order two phases, since a job may evaluate for some steps and then train from step 0. */
static inline bool rd_precedes(const struct rd_kept *k, const struct rd_finding *f)
{
    if (f->record && k->phase != f->phase)
        return k->time_ns < f->time_ns;
    return !f->record || k->step < f->step || (k->step == f->step && k->ordinal < f->ordinal);
}

static inline bool rd_findings_inexact(const struct rd_findings *f)
{
    return f->counts[RD_CLOSE] || f->notes[RD_NOTE_UNJUDGED_OPERATOR].count || f->notes[RD_NOTE_PART].count;
}

/* operator_diff.c. A sweep's callbacks, for batches that hold the operators of one rank. */
int rd_operators_visit(struct rd_sweep *sweep, struct rd_error *err);
int rd_operators_visit_large(struct rd_sweep *sweep, int64_t step, struct rd_error *err);

/* pairing.c. Pair and compare the records in the batches, which diff->calls must have counted.
 * Returns 0, RD_START_OVER or an error. */
int rd_pair_batches(struct rd_diff *diff, struct rd_error *err);

/* large_step.c. The same for a step that does not fit in memory. */
int rd_pair_large_step(struct rd_diff *diff, int64_t step, struct rd_error *err);

/* compare.c. `noise` may be NULL. It and `b` may be given the shape of `a`. */
int rd_compare_tensors(struct rd_diff *diff, const struct rd_whole *a, struct rd_whole *b, struct rd_whole *noise,
                       struct rd_comparison *comparison, struct rd_error *err);
uint32_t rd_coarser(uint32_t dtype, uint32_t other);
double rd_diff_tolerance(const struct rd_diff *diff);

/* compare_stats.c. Judge a pair that lacks a payload. `comparison` comes in with the error that is allowed. */
void rd_compare_stats(const struct rd_diff *diff, const struct rd_whole *a, const struct rd_whole *b,
                      struct rd_comparison *comparison);

/* findings.c. The first three return 0 or -ENOMEM. */
int rd_findings_add(struct rd_diff *diff, const struct rd_whole *a, const struct rd_whole *b,
                    const struct rd_comparison *comparison);
int rd_findings_identical(struct rd_diff *diff, const struct rd_kept *record_of_a);
int rd_findings_unmatched(struct rd_diff *diff, enum rd_side side, const struct rd_kept *record);
void rd_findings_uncompared(struct rd_diff *diff, enum rd_side side, const struct rd_kept *record, const char *reason);
void rd_findings_note(struct rd_diff *diff, enum rd_note note, enum rd_side side, const struct rd_kept *record);
int rd_findings_conclude(struct rd_diff *diff, json_t **answer, struct rd_error *err);
void rd_findings_free(struct rd_findings *findings);

/* shift.c. Set the answer's `shift`, and add a sentence, if B has the tensors of A at other steps. */
int rd_shift_find(struct rd_diff *diff, json_t *answer, struct rd_error *err);

/* diff_summary.c */
json_t *rd_diff_summary(const struct rd_diff *diff, int verdict, json_t *covered);

/* rename.c. Check a name map; and give what it makes of a name, noting the entry in `used`. */
int rd_names_parse(const char *text, json_t **names, struct rd_error *err);
void rd_names_apply(json_t *names, json_t *used, const char *name, char renamed[RD_MAX_NAME_BYTES + 1]);
/* Check that a file may be replaced by a name map; and write one. */
int rd_names_check_file(const char *path, struct rd_error *err);
int rd_names_save(json_t *names, const char *path, mode_t mode, struct rd_error *err);

#endif
