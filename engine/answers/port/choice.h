/* Which of a run's records a diff by values reads: one rank's latest attempt, its phases, and one of its models. */
#ifndef RD_ANSWERS_PORT_CHOICE_H
#define RD_ANSWERS_PORT_CHOICE_H

#include "model/batch.h"

enum rd_model_reason {
    RD_MODEL_ALONE, /* No other has rows. */
    RD_MODEL_ASKED,
    RD_MODEL_LEARNS, /* No other has gradients, or updates if none has those. */
    RD_MODEL_FIRST,
};

struct rd_port_choice {
    const char *model; /* The one whose rows count, or NULL if the run has no rows. */
    enum rd_model_reason reason;
    bool scores_rollouts;   /* The other run has samples. */
    bool has_adapters;      /* The policy says that it has some on. */
    size_t reference_calls; /* These had other adapters than the policy, and were left out. */
    size_t rank_count;      /* Of those that the filter lets through. */
    bool has_other_ranks;
    bool ranks_share_tokens; /* Each of the others has the same rows, as under tensor parallelism. */
};

/* Narrow the filters of the sweep's two runs, which are open. `model` is the one that was asked for, or NULL.
 * `turns` says for each run how many of its ranks to pass over. */
int rd_port_choose_records(struct rd_port_choice choices[2], struct rd_sweep *sweep, const char *model,
                           const size_t turns[2], struct rd_error *err);
/* Once its records are read, choose a run's model, and drop the records of the others that have rows. */
int rd_port_choose_model(struct rd_port_choice *choice, struct rd_batch *batch, const char *model,
                         struct rd_error *err);

#endif
