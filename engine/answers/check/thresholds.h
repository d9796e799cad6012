/* The thresholds of `check`. */
#ifndef RD_ANSWERS_CHECK_THRESHOLDS_H
#define RD_ANSWERS_CHECK_THRESHOLDS_H

#include <stdint.h>

static const struct {
    /* How many updates must show a symptom. */
    uint32_t updates;
    /* The same, for one that is normal at the start. LoRA begins with zeros, and in a stack of zeroed layers they last
     * for two updates. A warm-up may begin at a rate of zero, and a weight that is dumped by hand may precede its
     * update. */
    uint32_t idle_updates;
    uint32_t same_batches;    /* A sampler may fill up the last batch of an epoch with the same examples. */
    uint32_t longest_wait;    /* A master may take so many updates to move its copy, or an optimizer to get its turn. */
    uint32_t matrix_elements; /* From so many on, some are near zero, where any update moves them. */
    double moved_share;       /* Of the elements with a gradient, so many must move in an update. */
    double sampled_share;     /* Below this, a sample has too few elements with a gradient. */
    double slow_start_growth; /* Behind a layer that begins as zeros, a gradient starts too small, and grows so much. */
    double low_rate;          /* Of its peak. Below this, rounding may rightly lose an update. */
    double converged_gradient;  /* Of its largest. A weight at a minimum may rightly stand still. */
    double negligible_gradient; /* Of its weight's. A cancelled bias has only the rounding errors of a sum. */
    double surely_noise;        /* The same, where there is no doubt. In f32 those errors are about 1e-7. */
    double noise_spread;        /* What is fed such errors has a gradient of at most so many times their size. */
    double cancelled_total;     /* Of the L2 norm. Terms with unrelated signs add up to about that norm. */
    /* The root of the mean square of an f16 gradient's elements that are not zero. This is 8 times the least f16, so
     * normally spread values keep 3 bits, and a twentieth of them become zero. */
    double underflowing_size;
    double underflowed_share; /* So many of its elements must be zeros too. */
    uint32_t expert_updates;  /* An expert is idle once it has waited so long. */
    /* Where like experts have paused and come back, an idle one is given this many updates, or this many times their
     * longest pause. In healthy runs of small Mixtral and Qwen3 models, a busy expert pauses for up to 34 updates. */
    uint32_t expert_patience;
    double pause_margin;
    double false_alarms; /* The chance of accusing any of a run's experts, if each is used at a steady rate. */
} rd_check_limits = {
    .updates = 2,
    .idle_updates = 3,
    .same_batches = 2,
    .longest_wait = 100,
    .matrix_elements = 64,
    .moved_share = 0.5,
    .sampled_share = 0.05,
    .slow_start_growth = 10,
    .low_rate = 0.1,
    .converged_gradient = 0.01,
    .negligible_gradient = 0.02,
    .surely_noise = 1e-4,
    .noise_spread = 10,
    .cancelled_total = 1e-3,
    .underflowing_size = 0x1p-21,
    .underflowed_share = 0.04,
    .expert_updates = 20,
    .expert_patience = 40,
    .pause_margin = 1.5,
    .false_alarms = 1e-3,
};

#endif
