/* Whether an engine and its trainer give the sampled tokens the same log-probabilities, and if not, why. */
#ifndef RD_ANSWERS_PORT_LOGPROBS_H
#define RD_ANSWERS_PORT_LOGPROBS_H

#include "answers/port/scores.h"

enum rd_logprob_cause {
    RD_CAUSE_UNEXPLAINED,
    RD_CAUSE_IN_MODEL,          /* The trainer's are those of its logits. */
    RD_CAUSE_SHIFTED,           /* The trainer's are in the places of their neighbours. */
    RD_CAUSE_NEIGHBOURS_LOGITS, /* The trainer took each from the logits of a neighbour. */
    RD_CAUSE_TRAINERS_TEMPERATURE,
    RD_CAUSE_ENGINES_TEMPERATURE, /* The engine's are at another than its run says. */
    RD_CAUSE_FEWER_CHOICES,       /* The engine's are never lower, as after top-k or top-p. */
};

struct rd_logprob_gap {
    size_t count;
    double mean, largest;
    struct rd_score worst;
    enum rd_score_source source; /* Of the trainer's value there. */
};

struct rd_logprob_finding {
    bool is_set, is_doubtful;
    struct rd_logprob_gap gap; /* In one pass of the trainer. */
    double allowed;            /* For its mean. */
    const struct rd_kept *trainer_record;
    enum rd_logprob_cause cause;
    double temperature; /* The one that was found, or NaN. */
    bool logits_agree;
    bool may_be_tempered; /* The engine's are raw, though it sampled at a temperature. */
};

struct rd_logprobs {
    struct rd_logprob_gap gap; /* Of all the tokens. */
    size_t sampled;            /* So many tokens should have been compared. */
    enum rd_precision precision;
    bool engine_reports;
    double unseen_temperature;      /* The engine sampled at this, and nothing shows that the trainer uses it; or 0. */
    const struct rd_kept *unstated; /* The trainer's tensor, if it agrees but may be another model's; or NULL. */
    struct rd_logprob_finding finding; /* The first. */
};

/* Start from all zeros. The alignment must have an engine. */
int rd_port_compare_logprobs(struct rd_logprobs *logprobs, struct rd_port *forward);

/* Whether they show that all that led to them is right. */
static inline bool rd_logprobs_vouch(const struct rd_logprobs *logprobs)
{
    return logprobs->engine_reports && logprobs->gap.count && logprobs->gap.count == logprobs->sampled &&
           !logprobs->finding.is_set && !logprobs->unstated;
}

#endif
