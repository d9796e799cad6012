/* The rule for a spike, which `check` and the trigger share. It takes one rank's training records in order, and says
 * of each whether its scale has left its own past. Start from all zeros.
 *
 * A tensor's scale is the root of its mean square. It has *jumped* if that alone is a spike. It has *moved* if it is
 * merely far enough out to be a spike's cause or victim. */
#ifndef RD_MODEL_MOVES_H
#define RD_MODEL_MOVES_H

#include "format/index.h"
#include "model/series.h"

#define RD_MOVES_LEAST_STEPS 16     /* A tensor is judged once it has been seen in so many. */
#define RD_SPIKE_AFTERMATH_STEPS 32 /* A jump within so many of another belongs to the same spike. */
#define RD_MOVES_KINDS (RD_KIND_CLIP + 1)

enum rd_motion {
    RD_STEADY,
    RD_MOVED,
    RD_JUMPED,
    /* This is said once: of a weight or an output that has grown far faster than updates add up, and of a loss that has
     * lost most of its progress under a climbing rate. */
    RD_RAN_AWAY,
};

struct rd_move {
    enum rd_motion motion;
    double scale, usual; /* These are set unless it is steady. */
    double previous;     /* Its largest scale in the step before. */
};

struct rd_track {
    struct rd_series series;
    int64_t step;      /* Of its last record, */
    uint64_t elements; /* and that record's size */
    uint64_t hash;     /* and hash. */
    uint32_t still_steps;
    float size, usual_size;    /* Logs. */
    bool has_slack, had_slack; /* The batch has another size in this step, and in the one before. */
    bool has_been_zero;

    /* For slow change. Its pace is its level less the clock. */
    int64_t first_step, least_pace_step;
    float first_scale, least_level, least_pace, rate_at_least;
    bool has_run_away;

    /* Of a loss or a rate. */
    double largest, latest; /* Its magnitudes before this step, and in it. */
    bool is_signed;
};

struct rd_moves {
    struct rd_track *tracks; /* By tap. */
    size_t capacity;
    bool has_judged;

    uint64_t steps, evaluating_steps; /* Those that were seen. */
    uint64_t restart_ends;            /* In `steps`: until then the schedule or an epoch has just restarted, */
    uint64_t change_ends;             /* other parts have just joined in, */
    uint64_t copy_ends;               /* or weights have just been copied. */
    double rate, rate_sum;            /* The former is the first group's. */
    bool is_rate_climbing;            /* It has just risen above all that it has been. */
    float clock;                      /* The log of the sum of the rates, or else of `steps`. */
    float largest_first[RD_MOVES_KINDS];
    float largest_level[RD_MOVES_KINDS]; /* In the step before. */

    /* In this step. */
    int64_t step;
    float levels[RD_MOVES_KINDS];
    float batch_slack;
    bool has_batch, has_evaluated, has_loss_moved;
    uint32_t copy_searches;
};

/* Take in that the job has called a model outside training. */
static inline void rd_moves_add_evaluation(struct rd_moves *moves)
{
    moves->has_evaluated = true;
}

/* Any number below 2³² may stand for the tap. Returns false for lack of memory. */
bool rd_moves_add(struct rd_moves *moves, uint32_t number, const struct rd_tap_entry *tap, int64_t step, uint32_t dtype,
                  const struct rd_stats *stats, struct rd_move *move);

/* The factor by which a weight or an output had grown before the latest steps, if that is abnormal. Otherwise 0. */
double rd_moves_growth(const struct rd_moves *moves, uint32_t number, uint32_t kind);

/* The scale of a record, or 0 if it has none. */
double rd_scale_of(const struct rd_stats *stats);

/* This leaves it empty, and ready for use. */
void rd_moves_free(struct rd_moves *moves);

#endif
