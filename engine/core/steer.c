/* Steps, and what the config selects in them. */
#include "core/dumper.h"

void rd_steer_tap(struct rd_dumper *d, struct rd_tap *tap)
{
    rd_poke(&tap->verdict, RD_TAP_ON | RD_TAP_PAYLOAD | (d->config->settings.stats ? RD_TAP_STATS : 0));
}

bool rd_steer_wants_step(struct rd_dumper *d, int64_t step)
{
    return true;
}

void rd_steer_begin(struct rd_dumper *d)
{
    const struct rd_settings *s = &d->config->settings;
    rd_poke(&d->patience_ns, s->on_full == RD_FULL_BLOCK ? s->block_timeout_ns : 0);
    rd_poke(&d->large_patience_ns, s->block_timeout_ns);
    rd_poke(&d->step_on, true);
}

int rd_step(struct rd_dumper *d, int64_t step, struct rd_error *err)
{
    int rc = rd_dumper_check(d, err);
    if (rc < 0)
        return rc;
    if (step < 0)
        return rd_fail(err, -EINVAL, "step %" PRId64 " is negative", step);
    rd_poke(&d->step, step);
    rd_wake_writer(d);
    return 0;
}
