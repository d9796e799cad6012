#include "answers/check/repeats.h"

#include <stdlib.h>

#include "answers/check/thresholds.h"
#include "stats/stats.h"

/* One tap's outputs for one input. */
struct sighting {
    uint64_t hash, changes;
    int64_t first_step; /* That of the first repeat. */
    uint32_t repeats;
    bool is_seen, has_differed;
};

struct rd_repeated_output {
    uint64_t call; /* The last that it was in. Only its first output in a call counts. */
    struct sighting by_input[RD_FOLLOWED_INPUTS];
};

void rd_repeats_add_input(struct rd_repeats *r, const struct rd_record *record)
{
    if (!(record->tap_flags & RD_TAP_MODEL))
        return;
    r->digest = rd_hash_mix(r->is_new && record->index ? r->digest + 1 : 1, record->stats->hash);
    r->is_new = true;
}

static void begin_call(struct rd_repeats *r, uint32_t phase)
{
    uint32_t place = 0;
    while (place < r->input_count && r->inputs[place] != r->digest)
        place++;
    if (place == r->input_count && r->counts_by_phase[phase] < RD_INPUTS_IN_PHASE) {
        r->counts_by_phase[phase]++;
        r->inputs[r->input_count++] = r->digest;
    }
    r->followed = place < r->input_count ? place + 1 : 0;
    r->is_new = false;
    r->call++;
}

/* An output that is the same throughout, or is not finite, may owe nothing to the weight. */
static void compare(struct sighting *s, const struct rd_record *record, uint64_t changes)
{
    const struct rd_stats *stats = record->stats;
    bool is_telling =
        rd_is_float(record->dtype) && stats->numeric && !rd_stats_nonfinite(stats) && stats->min.f < stats->max.f;
    s->has_differed |= !is_telling || (s->is_seen && s->hash != stats->hash);
    if (s->is_seen && s->changes != changes && !s->repeats++)
        s->first_step = record->step;
    s->is_seen = true;
    s->hash = stats->hash;
    s->changes = changes;
}

int rd_repeats_add_output(struct rd_repeats *r, const struct rd_record *record, uint32_t tap, uint64_t changes)
{
    if (r->is_new)
        begin_call(r, record->phase);
    if (!r->followed || record->index)
        return 0;
    if (!rd_grow(&r->by_tap, &r->capacity, (size_t)tap + 1, sizeof(*r->by_tap)))
        return -ENOMEM;
    struct rd_repeated_output *output = &r->by_tap[tap];
    if (output->call != r->call)
        compare(&output->by_input[r->followed - 1], record, changes);
    output->call = r->call;
    if (record->tap_flags & RD_TAP_MODEL)
        r->followed = 0;
    return 0;
}

void rd_repeats_end_rank(struct rd_repeats *r, const struct rd_catalog *catalog, uint32_t rank,
                         struct rd_check_answer *answer)
{
    for (size_t tap = 0; tap < r->capacity; tap++) {
        for (uint32_t i = 0; i < r->input_count; i++) {
            const struct sighting *s = &r->by_tap[tap].by_input[i];
            if (s->has_differed || s->repeats < rd_check_limits.updates)
                continue;
            struct rd_symptom symptom = {
                .ailment = RD_REPEATED_OUTPUT,
                .step = s->first_step,
                .tap = catalog->taps[tap],
                .counts = {s->repeats},
            };
            rd_check_add(answer, &symptom, rank);
        }
    }
    rd_repeats_free(r);
    *r = (struct rd_repeats){};
}

void rd_repeats_free(struct rd_repeats *r)
{
    free(r->by_tap);
}
