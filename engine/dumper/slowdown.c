#include "dumper/slowdown.h"

#include <math.h>
#include <stdio.h>

#include "base/os.h"

/* A stretch is long enough that one slow write does not count as a slowdown. */
#define STRETCH_NS (2 * RD_SECOND)
#define STRETCH_STEPS 3
#define TOLERATED_SHARE 0.2

struct stretch {
    double own_seconds, blocked_seconds;
    double bytes_a_step;
};

static void advise(char *text, size_t size, const struct stretch *stretch, const struct rd_config *config,
                   uint64_t arena_bytes)
{
    /* The bytes of the stretch took at most all of its time, and they must fit in the job's own. */
    double too_many_times = 1 + stretch->blocked_seconds / stretch->own_seconds;
    uint64_t every = (uint64_t)ceil((double)config->settings.every * rd_min(too_many_times, 1e6));
    double selected_step_bytes = stretch->bytes_a_step * (double)config->settings.every;
    char arena[96] = "";
    if (selected_step_bytes > (double)arena_bytes)
        snprintf(arena, sizeof(arena), " with arena_size=%.0fMiB, which holds a step",
                 ceil(1.25 * selected_step_bytes / RD_MIB));
    if (config->rules.armed & (RD_ARMED_RECORDER | RD_ARMED_OVERFLOW | RD_ARMED_EXCEPTION))
        snprintf(text, size, "Keeping a tensor for a trigger moves all of its bytes, so narrow include.");
    else if (rd_config_stats_only(config) && config->settings.digest == RD_DIGEST_ON_HOST)
        snprintf(text, size, "Set digest=device, narrow include, or set every=%" PRIu64 ".", every);
    else if (rd_config_stats_only(config))
        snprintf(text, size, "Narrow include, or set every=%" PRIu64 ".", every);
    else
        snprintf(text, size, "Set data=stats, narrow include, or set every=%" PRIu64 "%s.", every, arena);
}

bool rd_slowdown_check(struct rd_slowdown *slowdown, struct rd_totals now, const struct rd_config *config,
                       uint64_t arena_bytes, struct rd_error *warning)
{
    struct rd_totals start = slowdown->start;
    if (!start.time_ns)
        slowdown->start = now;
    if (!start.time_ns || slowdown->warned)
        return false;
    uint64_t steps = ++slowdown->steps;
    uint64_t elapsed_ns = now.time_ns - start.time_ns;
    if (steps / STRETCH_STEPS < config->settings.every || elapsed_ns < STRETCH_NS)
        return false;
    slowdown->start = now;
    slowdown->steps = 0;

    /* Each of the two measures can only be too high. */
    uint64_t blocked_ns = rd_min(now.blocked_ns - start.blocked_ns, now.holding_up_ns - start.holding_up_ns);
    blocked_ns = rd_min(blocked_ns, elapsed_ns - elapsed_ns / 1000);
    struct stretch stretch = {
        .own_seconds = (double)(elapsed_ns - blocked_ns) / RD_SECOND,
        .blocked_seconds = (double)blocked_ns / RD_SECOND,
        .bytes_a_step = (double)(now.nbytes - start.nbytes) / (double)steps,
    };
    if (stretch.blocked_seconds <= TOLERATED_SHARE * stretch.own_seconds)
        return false;

    char advice[256];
    advise(advice, sizeof(advice), &stretch, config, arena_bytes);
    double mib = stretch.bytes_a_step / RD_MIB, wait_ms = 1000 * stretch.blocked_seconds / (double)steps;
    rd_format(warning, "dumping holds the job up by %.0f%%: a step dumps %.*f MiB, and waits %.*f ms for room. %s",
              100 * stretch.blocked_seconds / stretch.own_seconds, mib < 1 ? 3 : 1, mib, wait_ms < 10 ? 2 : 0, wait_ms,
              advice);
    slowdown->warned = true;
    return true;
}
