#include "model/series.h"

#include "base/error.h"

#define LEVEL_STEPS 8
#define JITTER_STEPS 32
#define LONGEST_MEMORY 1024   /* Until then, an excursion fades with the run's age, since early training is wild. */
#define JITTERS_IN_NOISE 2.5f /* For normal noise, that is the largest of some hundreds. */

static void take_into_past(struct rd_series *s, float high, float low)
{
    uint32_t count = s->steps - RD_SERIES_LAG;
    if (!count) {
        s->level = s->last = s->peak = high;
        return;
    }
    float kept = 1 - 1 / (float)rd_min(count, LONGEST_MEMORY), stride = high - s->last;
    s->rise = rd_max(s->rise * kept, high - s->level);
    s->fall = rd_max(s->fall * kept, s->level - low);
    s->jitter += (rd_max(stride, -stride) - s->jitter) / (float)rd_min(count, JITTER_STEPS);
    s->drift += (high - s->level - s->drift) / (float)rd_min(count, JITTER_STEPS);
    s->level += (high - s->level) / (float)rd_min(count + 1, LEVEL_STEPS);
    s->peak = rd_max(s->peak, high);
    s->last = high;
}

void rd_series_begin_step(struct rd_series *s, float value)
{
    uint32_t place = s->steps % RD_SERIES_LAG;
    if (s->steps >= RD_SERIES_LAG)
        take_into_past(s, s->highs[place], s->lows[place]);
    s->highs[place] = s->lows[place] = value;
    s->steps = s->steps == UINT32_MAX ? LONGEST_MEMORY * RD_SERIES_LAG : s->steps + 1;
}

float rd_series_noise(const struct rd_series *s, float direction)
{
    return rd_max(direction > 0 ? s->rise : s->fall, JITTERS_IN_NOISE * s->jitter);
}
