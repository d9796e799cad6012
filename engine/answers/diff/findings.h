/* The results of a diff by names: the first and the worst differences, what had no match, and what was set aside.
 * Start from all zeros. */
#ifndef RD_ANSWERS_DIFF_FINDINGS_H
#define RD_ANSWERS_DIFF_FINDINGS_H

#include "answers/question.h"
#include "answers/values/form.h"
#include "answers/verdict.h"
#include "model/coverage.h"
#include "model/tokens.h"
#include "model/whole.h"

enum rd_outcome { RD_IDENTICAL, RD_CLOSE, RD_DIFFERENT, RD_UNCOMPARED };

enum rd_reason {
    RD_NO_REASON,
    RD_REASON_SHAPE,
    RD_REASON_DTYPE,
    RD_REASON_BYTES,
    RD_REASON_NONFINITE,
    RD_REASON_VALUES,
    RD_REASON_CHANNEL,
    RD_REASON_STATISTICS,
    RD_REASON_LAYOUT,
};

enum rd_statistic { RD_NO_STATISTIC, RD_BY_L2, RD_BY_MEAN, RD_BY_MIN, RD_BY_MAX, RD_BY_ZEROS, RD_BY_HASH };

struct rd_comparison {
    enum rd_outcome outcome;
    enum rd_reason reason; /* Why it is different. */
    enum rd_ground ground; /* Why it is uncompared, or what was passed over to call it close. */
    enum rd_statistic statistic;
    enum rd_precision precision; /* What it was taken to be computed from. */
    double error;                /* Relative; NaN if it is not known. */
    double allowed;
    double narrowing_error; /* So much of the error may come from storing either tensor in a narrower dtype. */
    bool is_rearranged;
    bool is_sum_of_ranks; /* It was taken as that, though its records have no places. */
    bool may_be_chunks;   /* It is unplaced, as each of its module's calls may have had other rows. */
    uint32_t layout;      /* Bits of enum rd_layout_bit. */
    bool has_factor;      /* B is about A times `factor`, and `after_factor` is the error that this leaves. */
    double factor, after_factor;
    bool is_measured; /* From its payloads. Only then does the rest mean anything. */
    struct rd_distance distance;
    struct rd_channels channels;
    enum rd_hint hint;
    struct rd_form form;
};

static inline struct rd_comparison rd_uncompared(enum rd_ground ground)
{
    return (struct rd_comparison){.outcome = RD_UNCOMPARED, .ground = ground, .error = NAN};
}

/* Where a record comes in its run. */
struct rd_moment {
    bool is_set;
    int64_t step;
    uint32_t ordinal, phase;
    uint64_t time_ns;
    bool goes_by_time; /* Its job has stages, whose ordinals say nothing of one another. */
};

static inline struct rd_moment rd_moment_of(const struct rd_kept *k)
{
    return (struct rd_moment){
        .is_set = true, .step = k->step, .ordinal = k->ordinal, .phase = k->phase, .time_ns = k->time_ns};
}

/* Steps do not order two phases, since a job may evaluate for some steps and then train from step 0. */
static inline bool rd_precedes(const struct rd_kept *k, const struct rd_moment *m)
{
    if (m->is_set && (k->phase != m->phase || (m->goes_by_time && k->step == m->step)))
        return k->time_ns < m->time_ns;
    return !m->is_set || k->step < m->step || (k->step == m->step && k->ordinal < m->ordinal);
}

/* A pair that was let pass only as a sum over ranks, or in an unknown order. If the next one differs, that may be why.
 */
struct rd_hindsight {
    struct rd_copy *record; /* Or NULL. */
    bool is_sum, may_be_chunks;
};

/* Who has the wrong parts of a tensor. */
struct rd_culprits {
    enum rd_side side;        /* The run that they are of. */
    struct rd_coverage where; /* Its ranks. It has none if they are not known. */
    bool has_call;            /* The tensor has several calls of a rank, and only this one is wrong. */
    uint32_t call;
    bool is_joined;
    uint32_t key, place;    /* Of the pair, so that other ranks can be added. */
    uint64_t row_counts[2]; /* Of the step's batch, if the difference is that they differ. */
    struct rd_hindsight before;
};

struct rd_difference {
    struct rd_moment moment;
    struct rd_copy *records[2];
    struct rd_comparison comparison;
    struct rd_culprits culprits; /* Only of one that may be the first. */
    uint32_t ndim;               /* Of A's whole tensor, which the position is in. */
    int64_t shape[RD_MAX_DIMS];
};

enum rd_parting_cause {
    RD_PARTS_BY_OPERATOR,
    RD_PARTS_BY_RANDOM,
    RD_PARTS_BY_INPUT,
    RD_PARTS_BY_INSERTION,
    RD_PARTS_BY_REPLACEMENT,
    RD_PARTS_UNKNOWN,
};

/* Where the operators part. */
struct rd_parting {
    struct rd_moment moment;
    enum rd_parting_cause cause;
    uint32_t input;
    struct rd_copy *calls[2]; /* The first output of each. One is NULL for an insertion. */
};

struct rd_shift {
    int64_t by;         /* It is 0 if there is none. */
    int64_t first_step; /* Of A. */
    size_t votes;
    bool is_of_inputs; /* Runs that round differently have only their inputs in common. */
};

struct rd_unmatched {
    uint64_t count;
    int64_t first_step, last_step;
};

struct rd_findings {
    struct rd_sweep *sweep;
    struct rd_diff_listener *listener;
    uint32_t side_phase; /* The one that is being compared, or RD_PHASE_TRAINING for the main ones. */

    struct rd_ledger ledger; /* Its faults are the pairs that differ. */
    uint64_t identical, close;
    struct rd_difference first, first_inexact, worst[RD_WORST];
    struct rd_token_of token; /* That of the first difference's largest error, in A. */
    /* Clipping spreads one wrong gradient to all the others, as a factor. */
    struct rd_spread {
        struct rd_difference odd; /* A gradient of the first difference's step that lacks the factor of that. */
        uint64_t alike, unlike;
        double factor; /* It stays 0 unless the odd one has taken the first's place. */
    } spread;
    struct rd_difference first_rate;  /* The first learning rate that differs. */
    struct rd_difference first_clip;  /* The first factor of clipping that differs. */
    struct rd_difference first_noisy; /* The first pair whose error has grown too large. */
    /* Of the parameters' gradients, by step. A batch may bring one rank's steps after another's. */
    struct rd_factors {
        struct rd_table steps;
        struct rd_common_factor *list;
        size_t capacity;
        int64_t batch_step; /* The first of the batch that they are from. */
    } factors;
    struct rd_parting parting;
    struct rd_shift shift;
    enum rd_precision coarsest; /* Of the pairs. */
    enum rd_precision shown;    /* The coarsest that only the values of a run showed. */
    bool shapes_show_layouts;   /* Some tensor of B is transposed, and not square. */
    uint64_t other_pairs;       /* How many pairs agree that are not of operators. */
    bool compared_gradients;
    bool goes_by_time;
    struct rd_hindsight last;
    struct rd_unplaced {
        uint64_t count;
        struct rd_copy *first;
        bool has_chunks;
    } unplaced;         /* The pairs of the step at hand that no later one has vouched for. */
    bool splits_differ; /* The runs were seen to divide a step differently. */

    uint64_t unmatched_counts[2];
    struct rd_unmatched *unmatched[2]; /* By tap. */
    size_t unmatched_capacity[2];
    struct rd_coverage covered;     /* The pairs that were compared, by A's taps. */
    struct rd_coverage unpaired[2]; /* Each run's unmatched records. */
    struct rd_coverage absent[2];   /* Those of them whose rank the other run lacks. */
};

/* Whether the findings would keep the culprits of this pair. */
bool rd_findings_want_culprits(const struct rd_findings *findings, const struct rd_whole *a,
                               const struct rd_comparison *comparison);
/* The next three return 0 or -ENOMEM. The first takes `culprits` over, which may be NULL. */
int rd_findings_add(struct rd_findings *findings, const struct rd_whole *a, const struct rd_whole *b,
                    const struct rd_comparison *comparison, struct rd_culprits *culprits);
int rd_findings_identical(struct rd_findings *findings, const struct rd_kept *record_of_a);
int rd_findings_unmatched(struct rd_findings *findings, enum rd_side side, const struct rd_kept *record);
void rd_findings_set_aside(struct rd_findings *findings, enum rd_ground ground, enum rd_side side,
                           const struct rd_kept *record);
/* This leaves them empty. */
void rd_culprits_free(struct rd_culprits *culprits);
/* After the last pair. */
void rd_findings_end(struct rd_findings *findings);
/* The factor by which all the parameters' gradients differ in the step of the first difference, or NaN. */
double rd_findings_factor(const struct rd_findings *findings);
/* This leaves it ready for the same sweep again. */
void rd_findings_clear(struct rd_findings *findings);

static inline bool rd_findings_inexact(const struct rd_findings *f)
{
    return f->close || f->ledger.counts[RD_GROUND_UNJUDGED_OPERATOR] || f->ledger.counts[RD_GROUND_SCALAR_OF_PART];
}

/* Of runs that agree. */
static inline bool rd_findings_show_identity(const struct rd_findings *f)
{
    return !rd_findings_inexact(f) && !f->ledger.counts[RD_GROUND_NARROWED];
}

#endif
