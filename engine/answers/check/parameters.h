/* Whether each parameter learns. Start from all zeros, and take the ranks one after another.
 * A parameter is blamed only if it ails on every rank that has it, since a shard may well get no gradient. */
#ifndef RD_ANSWERS_CHECK_PARAMETERS_H
#define RD_ANSWERS_CHECK_PARAMETERS_H

#include "answers/check/findings.h"
#include "answers/check/plain.h"
#include "answers/check/sums.h"

struct rd_parameter {
    uint32_t tap; /* Of one of its records. */
    uint32_t ndim, dtype;
    int64_t first_size, last_size; /* Of its dimensions. */
    uint64_t nbytes;
    uint32_t before, after; /* 1 + the numbers of its neighbours in the order of the weights' records, or 0. */
    bool is_on_rank; /* With records that say what the optimizer did. Then `history` counts, and otherwise `plain`. */
    struct rd_history history;
    struct rd_plain_history plain;
    bool has_sought_owner;
    uint32_t owner; /* 1 + the number of its module, or 0. */

    uint32_t rank_count, ailing_count;
    struct rd_diagnosis diagnosis;
    uint8_t *ailing_ranks; /* A bit for each of the run's ranks, or NULL. */
    bool is_ever_fed, takes_turns, is_held;
    double largest_gradient;                     /* For a module, that of any of its parameters. */
    uint32_t cancelled_zeros, unexplained_zeros; /* Its gradients of all zeros, by what its module's rows add up to. */

    /* Modules are entries too. They have only these, which are of their outputs. */
    uint64_t output_bytes;
    int64_t output_width;
    int64_t last_call_step; /* 1 + the last step in which it had any rows. */
    uint64_t changes;       /* The updates of its own matrices that must show in them. */
    struct rd_row_sums row_sums;
    /* Each is the size of some rounding errors, or 0: those of its own cancelled bias, those that it passes back in
     * place of a gradient, and those that are all that it gets. */
    double bias_noise, passed_noise, fed_noise;
};

struct rd_parameters {
    struct rd_table names; /* Each is a model, RD_NOT_TEXT and a name, with any index of a plain record. */
    struct rd_parameter *items;
    size_t capacity;
    uint32_t *by_tap; /* 1 + the number of its item. */
    size_t tap_capacity;
    bool has_updates, copies_move, is_any_too_sparse;
    bool has_updates_by_hand; /* A trained weight moves, though no optimizer steps it. */
    bool optimizer_got_zeros; /* In the latest sample of gradients, which comes before the updates that it made. */
    bool is_compensated;      /* The same for the latest test of rounding. */
    uint32_t most_updates;
    uint32_t last_described; /* 1 + its number. */
    uint64_t pass;           /* It changes with each backward pass. */
    int64_t step;
    int64_t flow_step;     /* 1 + this rank's first step with outputs. */
    struct rd_table flows; /* Each key has the numbers of a module and of one whose output it took. */

    struct rd_rates rates; /* Of this rank. */
    uint32_t most_plain_updates;
    bool has_narrow_plain_weights;
};

/* These two return 0 or -ENOMEM. The record has statistics, and is an output or its gradient, a loss, a rate, or of
 * a parameter. */
int rd_parameters_add(struct rd_parameters *parameters, const struct rd_record *record, uint32_t tap,
                      const struct rd_facts *facts, struct rd_occasion occasion);
int rd_parameters_end_rank(struct rd_parameters *parameters, const struct rd_run *run, size_t rank_place);
/* Whether the facts of this output are of any use. A rank's first step shows the flow well enough. */
bool rd_parameters_want_flow(const struct rd_parameters *parameters, const struct rd_record *output);
/* A count that grows with each update that must change this output. */
uint64_t rd_parameters_changes(const struct rd_parameters *parameters, uint32_t output_tap);
void rd_parameters_conclude(struct rd_parameters *parameters, const struct rd_reading *reading,
                            struct rd_check_answer *answer);
void rd_parameters_free(struct rd_parameters *parameters);

#endif
