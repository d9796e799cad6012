/* Comparing two implementations of one model: `diff --match values` and `diff --align tokens`.
 *
 * passes.c sorts each run's records into passes and stages. tokens.c aligns the tokens, and gives the segments. In one
 * segment, each stage's tensors are paired. The pairs are then measured over a few segments at a time, and judge.c
 * looks for the one at which the error jumps. logprobs.c compares what an engine and its trainer make of
 * the sampled tokens. port.c leads. */
#ifndef RD_ANSWERS_PORT_H
#define RD_ANSWERS_PORT_H

#include "answers/port/choice.h"
#include "answers/port/logprobs.h"

/* What the values say of the finding. */
struct rd_port_hints {
    enum rd_hint hint;
    struct rd_form form;
    uint32_t first_wrong_position; /* Only those from here on are wrong; or 0. */
    uint32_t good_from_position;   /* Only those before it are; or 0. */
    uint32_t cached_tokens;        /* The worst token's sequence had so many from a prefix cache. */
    bool follows_transpose; /* The last good tensor has one shape in both runs, and agrees only when transposed. */
    double common_factor;   /* Of all the parameters' gradients, or NaN. */
};

struct rd_port_diff {
    struct rd_sweep sweep; /* First, so that its callback can find the rest. */
    struct rd_table keys[2];
    struct rd_port_choice choices[2];
    size_t turns[2];        /* So many of each run's ranks are passed over. */
    bool other_ranks_agree; /* Each of the trainer's was compared too, and is close. */
    struct rd_port_common common;
    struct rd_port stages[RD_STAGE_END];
    struct rd_port *found; /* The stage with the first finding, or NULL. */
    struct rd_port_hints hints;
    struct rd_logprobs logprobs;
    int64_t last_good_step; /* The last step before the finding's that was judged, or -1. */
    size_t tokens_in_bin, bin_count;
    size_t unmeasured_segments; /* In these, no pair could be measured at its last outputs. */
    struct rd_noise noise;
    struct rd_noise *records_noise; /* If this is set, nothing is judged, and the errors go there. */
};

/* `paths` ends with the noise run, or NULL. Start from all zeros, and free the diff even after a failure. */
int rd_diff_ports(struct rd_port_diff *diff, const char *const paths[RD_SIDE_COUNT],
                  const struct rd_question *question);
void rd_port_diff_free(struct rd_port_diff *diff);

/* What the log-probabilities show, unless something before them differs; or NULL. */
static inline const struct rd_logprob_finding *rd_port_logprob_finding(const struct rd_port_diff *diff)
{
    const struct rd_token_mismatch *mismatch = &diff->common.alignment.mismatch;
    bool is_first = !diff->found && (!mismatch->is_set || mismatch->doubt);
    return is_first && diff->logprobs.finding.is_set ? &diff->logprobs.finding : NULL;
}

/* hints.c */
int rd_port_find_hints(struct rd_port_diff *diff);

#endif
