/* Whether two paired records may stand for different things, as the runs divide their work differently.
 * What the counts of calls suggest can make a difference uncompared. It never makes a pair agree. */
#include "answers/diff/diff.h"

static int note_lost_sum(const struct rd_found_event *found, void *arg)
{
    struct rd_lost_sums *lost = arg;
    if (rd_event_is_loss(&found->event) && (!found->tap || found->tap->kind == RD_KIND_PARAM_GRAD)) {
        lost->first_step = rd_min(lost->first_step, found->event.first_step);
        lost->last_step = rd_max(lost->last_step, found->event.last_step);
    }
    return 0;
}

static bool ends_its_attempt(const struct rd_run *run, const struct rd_kept *k)
{
    const struct rd_rank *rank = rd_rank_numbered(run, k->rank);
    for (size_t i = rank->file_count; i-- > 0;)
        if (rank->files[i].header.attempt == k->attempt && rank->files[i].summary.last_step > k->step)
            return false;
    return true;
}

/* Returns 1 if the run may have lost a sum that came after this one. */
static int may_lack_later_sum(struct rd_diff *d, enum rd_side side, const struct rd_kept *k, struct rd_error *err)
{
    struct rd_run *run = rd_diff_reading(d, side)->run;
    const struct rd_status *status = &run->status;
    struct rd_lost_sums *lost = &d->lost[side];
    if (status->damaged_files || ((status->cut_attempts || status->live_ranks) && ends_its_attempt(run, k)))
        return 1;
    if (!status->dropped && !status->skipped)
        return 0;
    if (!lost->are_known) {
        *lost = (struct rd_lost_sums){.are_known = true, .first_step = INT64_MAX, .last_step = -1};
        int rc = rd_run_walk_events(run, &run->counted, RD_HIDE_REPLACED, note_lost_sum, lost, err);
        if (rc < 0)
            return rc;
    }
    return k->step >= lost->first_step && k->step <= lost->last_step;
}

/* For a pair of a final gradient and a sum: whether the optimizer may have got something else than that sum. */
static bool may_not_be_final(const struct rd_calls *c, const struct rd_kept *a)
{
    enum rd_side with = a->is_final ? RD_SIDE_A : RD_SIDE_B, without = a->is_final ? RD_SIDE_B : RD_SIDE_A;
    const struct rd_call_tally *t = rd_calls_tally(c, a);
    if (t && rd_calls_differ(t) && t->sums_before_final[with] < t->calls[with])
        return true;
    return rd_calls_missed_optimizer(c, without);
}

static int doubt_sums(struct rd_diff *d, const struct rd_kept *a, const struct rd_kept *b, enum rd_ground *doubt,
                      struct rd_error *err)
{
    const struct rd_calls *c = &d->pairing.calls;
    bool is_uneven = a->place == RD_PLACE_LAST_SUM;
    bool is_partial = rd_kept_facts(rd_diff_batch(d, RD_SIDE_A), a)->is_partial;
    if (is_partial != rd_kept_facts(rd_diff_batch(d, RD_SIDE_B), b)->is_partial ||
        (is_partial && (is_uneven || c->ranks_differ || c->layouts_differ))) {
        *doubt = RD_GROUND_PARTIAL_SUM;
        return 0;
    }
    if (a->is_final != b->is_final && may_not_be_final(c, a)) {
        *doubt = RD_GROUND_UNKNOWN_FINAL;
        return 0;
    }
    int rc = is_uneven ? may_lack_later_sum(d, RD_SIDE_A, a, err) : 0;
    if (is_uneven && rc == 0)
        rc = may_lack_later_sum(d, RD_SIDE_B, b, err);
    if (rc > 0)
        *doubt = RD_GROUND_LOST_SUM;
    return rd_min(rc, 0);
}

int rd_doubt_pair(struct rd_diff *d, const struct rd_whole *of_a, const struct rd_whole *of_b,
                  const struct rd_division *division, enum rd_ground *doubt, struct rd_error *err)
{
    const struct rd_calls *c = &d->pairing.calls;
    const struct rd_kept *a = of_a->record, *b = of_b->record;
    const bool *has_stages = c->divisions.has_stages;
    bool ranks_disagree = of_a->version_count > 1 || of_b->version_count > 1 || of_a->count > 1 || of_b->count > 1;
    uint32_t kind = rd_kind_when_joined(of_a, division);
    *doubt = RD_NO_GROUND;
    if (kind == RD_KIND_GRAD_NORM && c->layouts_differ && (ranks_disagree || has_stages[0] || has_stages[1]))
        *doubt = RD_GROUND_SCALAR_OF_PART;
    if (rd_kind_of_sum(kind))
        return *doubt ? 0 : doubt_sums(d, a, b, doubt, err);
    if (kind == RD_KIND_LOSS && (division ? division->is_stacked || ranks_disagree : rd_calls_split_loss(c, a)))
        *doubt = RD_GROUND_SCALAR_OF_PART;
    const struct rd_call_tally *t = rd_calls_tally(c, a);
    if (kind == RD_KIND_CLIP && t && rd_calls_differ(t))
        *doubt = RD_GROUND_SCALAR_OF_PART;
    if (!t || !rd_kind_of_batch(kind) || rd_kind_scalar(kind) || (division && !(a->key & RD_KEY_RECOMPUTED)))
        return 0;
    uint8_t splits = rd_calls_splits_at(c, a->step);
    bool has_places = rd_whole_has_places(of_a) || rd_whole_has_places(of_b);
    if (splits & RD_SPLIT_BY_RANK || (c->ranks_differ && ranks_disagree && !has_places))
        *doubt = RD_GROUND_SPLIT_BY_RANK;
    else if (rd_calls_differ(t) ? splits != 0 : splits & RD_SPLIT_IN_SIZE && t->calls[RD_SIDE_A] > 1)
        *doubt = RD_GROUND_MICRO_BATCHES;
    else if (rd_calls_differ(t) && a->key & RD_KEY_RECOMPUTED)
        *doubt = RD_GROUND_OTHER_RECOMPUTATIONS;
    return 0;
}
