/* Comparing runs. diff.c pairs their records, compare.c decides on each pair, and findings.c collects the results. */
#ifndef RD_DIFF_H
#define RD_DIFF_H

#include <math.h>

#include "analysis/answers.h"
#include "analysis/measure.h"

#define RD_WORST 10

enum rd_side { RD_SIDE_A, RD_SIDE_B, RD_SIDE_NOISE, RD_SIDE_COUNT };
enum rd_outcome { RD_IDENTICAL, RD_CLOSE, RD_DIFFERENT, RD_UNCOMPARED, RD_OUTCOME_END };

struct rd_comparison {
    enum rd_outcome outcome;
    const char *reason; /* Static: why it is different or uncompared. */
    double error;       /* Relative; NaN if it is not known. */
    double allowed;
    bool measured; /* The diff's measure is of this pair. */
};

struct rd_finding {
    json_t *record;
    int64_t step;
    uint32_t ordinal;
    double error;
};

struct rd_unmatched {
    uint64_t count;
    int64_t first_step, last_step;
};

struct rd_findings {
    uint64_t counts[RD_OUTCOME_END], unmatched_counts[2];
    struct rd_finding first, first_inexact, worst[RD_WORST];
    struct rd_unmatched *unmatched[2]; /* By tap. */
    size_t unmatched_capacity[2];
    json_t *uncompared; /* By reason. */
};

struct rd_diff {
    struct rd_sweep sweep; /* First, so that its callbacks can find the rest. */
    struct rd_diff_options options;
    struct rd_diff_listener *listener;
    json_t *names, *names_used, *keys;
    bool together; /* All ranks are compared at once, rather than one rank number at a time. */
    struct rd_identity *slots;
    uint32_t *table;
    size_t slot_count, slot_capacity, table_capacity;
    struct rd_whole wholes[RD_SIDE_COUNT];
    uint32_t coarsest; /* The least precise dtype of the runs. */
    struct rd_measure measure;
    struct rd_findings findings;
};

static inline struct rd_comparison rd_uncompared(const char *reason)
{
    return (struct rd_comparison){.outcome = RD_UNCOMPARED, .reason = reason, .error = NAN};
}

/* compare.c. `noise` may be NULL. */
int rd_compare_tensors(struct rd_diff *diff, const struct rd_whole *a, const struct rd_whole *b,
                       const struct rd_whole *noise, struct rd_comparison *comparison, struct rd_error *err);
uint32_t rd_coarser(uint32_t dtype, uint32_t other);
double rd_diff_tolerance(const struct rd_diff *diff);

/* findings.c */
void rd_findings_add(struct rd_diff *diff, const struct rd_whole *a, const struct rd_whole *b,
                     const struct rd_comparison *comparison);
int rd_findings_unmatched(struct rd_diff *diff, enum rd_side side, const struct rd_kept *record);
int rd_findings_conclude(struct rd_diff *diff, json_t **answer);
void rd_findings_free(struct rd_findings *findings);

/* rename.c. Check a name map; and give what it makes of a name, noting the entry in `used`. */
int rd_names_parse(const char *text, json_t **names, struct rd_error *err);
void rd_names_apply(json_t *names, json_t *used, const char *name, char renamed[RD_MAX_NAME_BYTES + 1]);

#endif
