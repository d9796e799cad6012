/* `diff` by names. diff.c takes the runs through their steps, and pairs.c makes pairs of tensors from the partners that
 * the model gives. compare.c decides on each pair, and findings.c collects the results. Operators are aligned rather
 * than paired, in a second pass: see operators.h. */
#ifndef RD_ANSWERS_DIFF_H
#define RD_ANSWERS_DIFF_H

#include <float.h>

#include "answers/diff/findings.h"
#include "answers/values/jumps.h"
#include "answers/values/layouts.h"
#include "model/join.h"
#include "model/lineage.h"
#include "model/names.h"
#include "model/partners.h"

#define RD_START_OVER 1 /* The runs divide their work differently, so they cannot go rank by rank. */

/* The errors so far, by where they are in a step. */
struct rd_drift {
    struct rd_trend forward, backward, state;
    enum rd_precision precision; /* The coarsest of the pairs that were not identical. */
    int64_t step;
    float *by_key; /* Each key's last error. */
    size_t capacity;
};

/* In which layout each weight of B has agreed, so that its gradient must have the same. */
enum rd_weight_layout { RD_WEIGHT_UNSEEN, RD_WEIGHT_AS_IS, RD_WEIGHT_REARRANGED, RD_WEIGHT_CANCELLED };

struct rd_diff {
    struct rd_pairing pairing; /* First, so that its callbacks can find the rest. */
    struct rd_question question;
    struct rd_names names;
    struct rd_table keys;
    bool together;                       /* All ranks are compared at once, rather than one rank number at a time. */
    uint32_t world_sizes[RD_SIDE_COUNT]; /* As the runs state them; 0 if one does not. */
    uint32_t main_phases[RD_SIDE_COUNT]; /* These pair with each other, and any other phase with itself. */
    bool records_precision[2];           /* An adapter wrote the run. */
    size_t counted_taps;                 /* Of A, when the next member was set. */
    bool has_most_modules;
    struct rd_lineage lineages[2];
    struct rd_whole wholes[RD_SIDE_COUNT];
    struct rd_measure measure;
    struct rd_slabs {
        unsigned char *bytes[2];
        size_t capacities[2];
    } slabs;                  /* Pieces of the two tensors that are being read. */
    bool has_sought_division; /* Of the first step at which anything was amiss. */
    struct rd_drift drift;
    struct rd_table weight_names;
    uint8_t *weight_layouts; /* By name. */
    size_t weight_capacity;
    struct rd_lost_sums {
        bool are_known;
        int64_t first_step, last_step;
    } lost[2]; /* The steps at which each run dropped or skipped a parameter's gradient. */
    struct rd_findings findings;
    struct rd_table unpaired_keys; /* The operators that only one run had, in the last step that was aligned. */
    struct rd_copy **unpaired_calls;
    size_t unpaired_capacity;
};

/* `paths` ends with the noise run, or NULL. Start from all zeros, and free the diff even after a failure. */
int rd_diff_by_names(struct rd_diff *diff, const char *const paths[RD_SIDE_COUNT], const struct rd_question *question);
void rd_diff_free(struct rd_diff *diff);

static inline struct rd_batch *rd_diff_batch(struct rd_diff *diff, int side)
{
    return &diff->pairing.sweep.batches[side];
}

static inline struct rd_reading *rd_diff_reading(struct rd_diff *diff, int side)
{
    return &rd_diff_batch(diff, side)->reading;
}

static inline bool rd_diff_is_exact(const struct rd_diff *diff)
{
    return diff->question.options.flags & RD_DIFF_EXACT;
}

/* A number that a module makes of its rows, such as its own loss, is of a portion just as the loss is. So is its
 * gradient. */
static inline uint32_t rd_kind_when_joined(const struct rd_whole *w, const struct rd_division *division)
{
    uint32_t kind = rd_kept_tap(w->batch, w->record)->kind;
    bool is_number = !w->record->ndim && rd_is_float(w->record->dtype);
    bool is_made_of_rows = rd_kind_of_batch(kind) && kind != RD_KIND_INPUT;
    return is_number && is_made_of_rows && division && division->is_stacked ? RD_KIND_LOSS : kind;
}

/* pairs.c. The pairing's callbacks. The first returns 0, RD_START_OVER or an error. */
int rd_pairs_visit(struct rd_pairing *pairing, const struct rd_partners *partners, struct rd_error *err);
void rd_pairs_pass_over(struct rd_pairing *pairing, enum rd_side side, const struct rd_kept *record);

/* doubts.c. Give the ground on which two paired tensors may stand for different things, if there is one.
 * `division` is the one by which they were joined, or NULL. */
int rd_doubt_pair(struct rd_diff *diff, const struct rd_whole *a, const struct rd_whole *b,
                  const struct rd_division *division, enum rd_ground *doubt, struct rd_error *err);

/* joined.c. Compare the tensors that the gathered wholes make. It gives the division by which they fit, or NULL. */
int rd_compare_joined(struct rd_diff *diff, struct rd_comparison *comparison, const struct rd_division **division,
                      struct rd_error *err);
/* culprits.c. The joined wholes differ. Find which ranks have the wrong parts. */
int rd_find_culprits(struct rd_diff *diff, const struct rd_comparison *comparison, struct rd_culprits *culprits,
                     struct rd_error *err);

/* compare.c. `noise` may be NULL. It and `b` may be given the shape of `a`. */
int rd_compare_tensors(struct rd_diff *diff, struct rd_whole *a, struct rd_whole *b, struct rd_whole *noise,
                       struct rd_comparison *comparison, struct rd_error *err);
/* A weight has agreed as it is. Returns 0 or -ENOMEM. */
int rd_note_weight(struct rd_diff *diff, const struct rd_whole *a);

/* Two tensors with payloads, and the layout in which they are measured. */
struct rd_tensors {
    const struct rd_whole *a, *b;
    const struct rd_layout_match *layout; /* Or NULL, if they have one shape and are taken as they are. */
    const float *values[2];               /* With a layout. */
};

/* tolerance.c. What a pair's error may be, unless the user has said; and whether the measured pair is within that. */
struct rd_expectation rd_expect(struct rd_diff *diff, const struct rd_whole *a, const struct rd_whole *b);
int rd_judge_values(struct rd_diff *diff, const struct rd_tensors *tensors, const struct rd_whole *noise,
                    struct rd_comparison *comparison, struct rd_error *err);
double rd_narrowing_of_wholes(const struct rd_whole *a, const struct rd_whole *b);
/* Let a pair's error count for those that follow. Returns 0 or -ENOMEM. */
int rd_drift_add(struct rd_diff *diff, const struct rd_whole *a, const struct rd_comparison *comparison);

/* slabs.c. The first two say whether the bytes differ. The second finds only that. */
int rd_measure_tensors(struct rd_diff *diff, const struct rd_tensors *tensors, bool finds_form, bool *bytes_differ,
                       struct rd_error *err);
int rd_compare_bytes(struct rd_diff *diff, const struct rd_whole *a, const struct rd_whole *b, bool *bytes_differ,
                     struct rd_error *err);
/* Move a box on to the next slab of a tensor. Start with `is_first`. Returns false after the last. */
bool rd_next_slab(struct rd_box *slab, const struct rd_whole *whole, bool is_first);
/* Read a slab into that side's bytes. */
int rd_read_slab(struct rd_diff *diff, int side, const struct rd_whole *whole, const struct rd_box *slab,
                 struct rd_error *err);

static inline bool rd_whole_has_payload(const struct rd_whole *w)
{
    for (size_t i = 0; i < w->count; i++)
        if (w->parts[i].record->payload != RD_PAYLOAD_PRESENT)
            return false;
    return true;
}

/* statistics.c. Judge a pair that lacks a payload. `comparison` comes in with the error that is allowed. */
void rd_compare_stats(const struct rd_diff *diff, const struct rd_whole *a, const struct rd_whole *b,
                      struct rd_comparison *comparison);

/* operators.c. A sweep's callbacks, for batches that hold the operators of one rank. */
int rd_operators_visit(struct rd_sweep *sweep, struct rd_error *err);
int rd_operators_visit_large(struct rd_sweep *sweep, int64_t step, struct rd_error *err);
/* operator_origin.c */
void rd_forget_unpaired_calls(struct rd_diff *diff);

/* shift.c. Find whether B has the tensors of A at other steps. */
int rd_shift_find(struct rd_diff *diff, struct rd_error *err);

static_assert(LDBL_MANT_DIG >= 64, "a long double must hold every 64-bit integer");

/* A widened value of any real dtype, with no rounding. */
static inline long double rd_number_exact(uint32_t dtype, union rd_number number)
{
    if (rd_dtypes[dtype].family == RD_FAMILY_SIGNED)
        return (long double)number.i;
    return rd_dtypes[dtype].family == RD_FAMILY_UNSIGNED ? (long double)number.u : number.f;
}

#endif
