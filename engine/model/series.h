/* The recent past of one number that comes at every step, and how far a new value is from it. Start from all zeros.
 * The numbers are logs, so a distance is a ratio. A step may have several, as it has micro-batches. */
#ifndef RD_MODEL_SERIES_H
#define RD_MODEL_SERIES_H

#include <stdint.h>

/* A jump may take a few steps. So a step is no part of the past until so many more have come. */
#define RD_SERIES_LAG 4

struct rd_series {
    float highs[RD_SERIES_LAG], lows[RD_SERIES_LAG]; /* Of the latest steps, in a ring. */
    uint32_t steps;

    /* Of the past. */
    float level;      /* A moving average of the steps' highs. */
    float rise, fall; /* The farthest that a step has been from the level of its time. They fade. */
    float jitter;     /* The mean distance between one step and the next. */
    float drift;      /* How far above the level the steps have been, on average. */
    float last, peak;
};

/* Add the first value of a step. */
void rd_series_begin_step(struct rd_series *series, float value);

static inline void rd_series_add(struct rd_series *series, float value)
{
    uint32_t place = (series->steps - 1) % RD_SERIES_LAG;
    series->highs[place] = value > series->highs[place] ? value : series->highs[place];
    series->lows[place] = value < series->lows[place] ? value : series->lows[place];
}

/* How far above or below its level this series goes by itself. */
float rd_series_noise(const struct rd_series *series, float direction);

#endif
