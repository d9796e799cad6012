#include "exchange/feed.h"

#include "base/text.h"
#include "exchange/caveats.h"
#include "present/answers.h"

/* Ranks open a run one by one, and the first may have left it before the last has come. */
#define AWAIT_RANK_NS (5 * RD_SECOND)

/* Returns 1 if there is a run, and 0 if there is none yet. */
static int refresh(struct rd_feed *f, uint64_t now_ns)
{
    if (f->is_open) {
        int rc = rd_run_refresh(rd_timeline_reading(&f->timeline)->run, &f->err);
        return rc < 0 ? rc : 1;
    }
    int rc = rd_timeline_open(&f->timeline, f->path, f->filter, &f->err);
    if (rc < 0) {
        rd_timeline_close(&f->timeline);
        return rc == -ENOENT && f->follows ? 0 : rc;
    }
    f->is_open = true;
    f->live_ns = now_ns;
    return 1;
}

static int pass_tensor(void *arg, const struct rd_tap_entry *tap, uint32_t phase, const struct rd_combined *combined)
{
    struct rd_feed *f = arg;
    f->lacking_shards += combined->lacks_shard;
    f->norms_in_doubt += combined->is_in_doubt;
    f->most_passes = rd_max(f->most_passes, combined->passes);
    if (tap->kind == RD_KIND_PARAM_GRAD)
        f->most_gradient_copies = rd_max(f->most_gradient_copies, combined->copies);
    if (combined->is_norm_of_shards && (!f->least_norm_copies || combined->copies < f->least_norm_copies))
        f->least_norm_copies = combined->copies;
    bool is_of_weight = rd_kind_of_parameter(tap->kind) || tap->kind == RD_KIND_UPDATED_PARAM;
    if (combined->replicas_differ && is_of_weight && !*f->first_unequal.message)
        rd_format(&f->first_unequal, "%s (%s)", rd_quote(tap->name).text, rd_kind_text(tap->kind));
    return f->visitor->tensor(f->visitor->arg, tap, phase, combined);
}

static int pass_step(void *arg, const struct rd_step_facts *step)
{
    const struct rd_feed *f = arg;
    return f->visitor->step_ends(f->visitor->arg, step);
}

static int send_up_to(struct rd_feed *f, int64_t last_step, const struct rd_timeline_visitor *visitor)
{
    struct rd_timeline_visitor own = {.tensor = pass_tensor, .step_ends = pass_step, .arg = f};
    f->visitor = visitor;
    return rd_timeline_read(&f->timeline, (struct rd_step_range){.first = f->next_step, .last = last_step}, &own);
}

int rd_feed_poll(struct rd_feed *f, const struct rd_timeline_visitor *visitor)
{
    uint64_t now_ns = rd_now_ns();
    int rc = refresh(f, now_ns);
    if (rc <= 0)
        return rc < 0 ? rc : 1;
    struct rd_reading *reading = rd_timeline_reading(&f->timeline);
    bool is_live = reading->run->status.live_ranks;
    if (!f->follows && !is_live)
        return send_up_to(f, INT64_MAX, visitor);
    rc = rd_frontier_look(&f->frontier, reading->run, &reading->filter, now_ns, &f->err);
    if (rc < 0)
        return rc;
    if (!f->follows)
        return send_up_to(f, f->frontier.finished - 1, visitor);
    f->next_step = rd_min(f->next_step, f->frontier.first_new_step);
    if (is_live)
        f->live_ns = now_ns;
    else if (!f->frontier.lacks_rank || now_ns - f->live_ns >= AWAIT_RANK_NS)
        return send_up_to(f, INT64_MAX, visitor);
    rc = send_up_to(f, f->frontier.end_step - 1, visitor);
    f->next_step = rd_max(f->next_step, f->frontier.end_step);
    return rc < 0 ? rc : 1;
}

int rd_feed_caveats(struct rd_feed *f, char **json)
{
    struct rd_reading *reading = rd_timeline_reading(&f->timeline);
    json_t *sentences = json_array();
    if (f->lacking_shards)
        rd_say(sentences, "%" PRIu64 " norms were left out, because a rank's shard is missing.", f->lacking_shards);
    if (f->timeline.without_numbers)
        rd_say(sentences, "%" PRIu64 " records have no statistics to send (see `ringdump stats`).",
               f->timeline.without_numbers);
    if (f->most_passes > 1)
        rd_say(sentences,
               "The loss is the mean of a step's backward passes, of which there are up to %u. A trainer may log their "
               "sum.",
               f->most_passes);
    if (f->norms_in_doubt)
        rd_say(sentences,
               "%" PRIu64 " values of grad_norm may be clipped or have a loss scale, since no record of the kind clip "
               "accounts for the final norm.",
               f->norms_in_doubt);
    if (f->least_norm_copies && f->most_gradient_copies > f->least_norm_copies)
        rd_say(sentences, "The grad_norm is too high, since some weights are whole on several ranks, and count in the "
                          "norm of each. Their own param_grad counts once.");
    if (*f->first_unequal.message)
        rd_say(sentences,
               "The ranks differ in %s, and no place says that it is cut. The replica with the largest norm stands for "
               "such a tensor (see `ringdump check`).",
               f->first_unequal.message);
    rd_say_unmatched_patterns(sentences, &reading->filter, &reading->catalog, NULL);
    return rd_export_caveats(reading->run, sentences, f->lacking_shards > 0, json, &f->err);
}

void rd_feed_close(struct rd_feed *f)
{
    rd_timeline_close(&f->timeline);
    rd_frontier_free(&f->frontier);
}
