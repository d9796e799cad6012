/* The log-probability that an engine and its trainer give each sampled token, from wherever their runs have it. */
#ifndef RD_ANSWERS_PORT_SCORES_H
#define RD_ANSWERS_PORT_SCORES_H

#include "answers/port/stage.h"

enum rd_score_source {
    RD_SCORE_ENGINE,
    RD_SCORE_DUMPED,  /* The trainer's own tensor. */
    RD_SCORE_SHIFTED, /* The same, read one token further on or back. */
    RD_SCORE_LOGITS,  /* From the trainer's logits, at the temperature of what the engine reports. */
    RD_SCORE_END
};

struct rd_score {
    const struct rd_aligned_token *token; /* Its row gave the sampled one. */
    int64_t id;                           /* Of the sampled token. */
    double temperature;                   /* The engine sampled at this. */
    double reported_temperature;          /* Its log-probability is at this. */
    bool is_processed;
    bool is_taken_in; /* By the trainer. */
    const struct rd_kept *engine_record;
    bool has[RD_SCORE_END];
    double values[RD_SCORE_END];

    /* Its place among the trainer's tokens of that pass, without padding. */
    uint32_t cell, real_number, sequence_number, sampled_number;
};

/* The scores of one pass of the trainer. */
struct rd_scores {
    struct rd_port *port;
    int trainer;
    uint32_t pass;
    struct rd_score *items;
    size_t count;
    uint32_t dumped, logits; /* The trainer's tensors, or RD_NONE. */
    bool engine_reports;     /* Otherwise its scores were computed from its logits. */
};

/* Mark the tensors that may hold log-probabilities, or that are a sampler's temperatures, so that none gets a twin. */
void rd_port_mark_scores(struct rd_port *port);
/* Call `visit` for each pass of the trainer that scored something. Anything but 0 ends that, and is returned. */
int rd_port_read_scores(struct rd_port *port, int (*visit)(void *arg, const struct rd_scores *scores), void *arg);

/* A token's log-probability, and how fast that grows with the factor on the logits. */
struct rd_logprob {
    bool is_known;
    double value, slope;
};

/* Compute it from the trainer's logits times `factor`, in the row that is `shift` positions after the right one. */
int rd_score_again(const struct rd_scores *scores, const struct rd_score *score, int shift, double factor,
                   struct rd_logprob *logprob);

static inline double rd_score_gap(double a, double b)
{
    double gap = a == b ? 0 : fabs(a - b);
    return isnan(gap) ? INFINITY : gap;
}

#endif
