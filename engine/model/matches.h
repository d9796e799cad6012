/* Which sequence of one run is which of another, by their tokens.
 *
 * The two runs have roles. Each of one run's sequences, the rollouts, gets at most one of the other's, its scorer.
 * Several may get the same. The time is that of sorting them. */
#ifndef RD_MODEL_MATCHES_H
#define RD_MODEL_MATCHES_H

#include "model/sequences.h"

struct rd_matches {
    uint32_t *scorers; /* By rollout, or RD_NONE. One of the two may go on after the other has ended. */
    size_t count;      /* Of the rollouts that have one. */
    /* The scorers that no rollout got. Those with the tokens of one that was got are counted apart. */
    size_t spare_scorers, repeated_scorers;

    /* The first rollout with no scorer that stands for a spare one, though their tokens differ; or RD_NONE. */
    uint32_t odd_rollout, odd_scorer;
    bool is_odd_for_sure; /* Otherwise the two only resemble each other, and each run may have left one out. */
};

/* Free the matches even after a failure. Returns 0 or -ENOMEM. */
int rd_match_sequences(struct rd_matches *matches, const struct rd_sequences *rollouts,
                       const struct rd_sequences *scorers);
void rd_matches_free(struct rd_matches *matches);

/* The first position at which two sequences differ, or at which one has ended. */
uint32_t rd_common_length(const struct rd_sequence *a, const struct rd_sequence *b);

#endif
