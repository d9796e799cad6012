/* What a diff by values says of sequences: which were compared, the token of a finding, and the log-probabilities. */
#include "base/text.h"
#include "present/diff.h"
#include "present/token.h"

/* One token, in both runs. A run that does not state its rows has nothing known. */
struct both_tokens {
    struct rd_token_of tokens[2];
    uint32_t passes[2];
};

static const struct rd_port_run *run_of(const struct rd_port_diff *d, int side)
{
    return &d->stages[RD_STAGE_FORWARD].runs[side];
}

static struct rd_token_of token_at(const struct rd_port_diff *d, int side, const struct rd_sequence *sequence,
                                   uint32_t position, uint32_t pass)
{
    const struct rd_port_run *run = run_of(d, side);
    if (!sequence || !d->common.alignment.streams[side].is_stated)
        return (struct rd_token_of){};
    struct rd_token_of token = {
        .is_known = true,
        .row = {.sequence = sequence->number,
                .position = position,
                .token = position < sequence->length ? sequence->ids[position] : RD_UNKNOWN_TOKEN},
    };
    const struct rd_kept *lists[] = {run->passes[pass].rows[RD_ROWS_IDS],
                                     run->passes[sequence->first_pass].rows[RD_ROWS_IDS]};
    for (size_t i = 0; i < rd_countof(lists) && !token.has_id; i++)
        if (lists[i])
            rd_token_read_id(&token, &run->batch->reading,
                             (struct rd_address){lists[i]->rank, lists[i]->attempt, lists[i]->step, lists[i]->seq});
    return token;
}

/* `sampled` is the score of the token that follows, if that is meant. */
static struct both_tokens both_of(const struct rd_port_diff *d, const struct rd_aligned_token *token,
                                  const struct rd_score *sampled)
{
    const struct rd_alignment *alignment = &d->common.alignment;
    struct both_tokens both = {.passes = {token->pass[0], token->pass[1]}};
    for (int side = 0; side < 2; side++) {
        uint32_t position = rd_aligned_row(alignment, token, side)->position + (sampled != NULL);
        both.tokens[side] = token_at(d, side, rd_aligned_sequence(alignment, token, side), position, token->pass[side]);
        both.tokens[side].is_sampled = sampled != NULL;
        if (sampled)
            both.tokens[side].row.token = sampled->id;
    }
    return both;
}

static struct both_tokens first_tokens(const struct rd_port_diff *d)
{
    const struct rd_token_mismatch *mismatch = &d->common.alignment.mismatch;
    const struct rd_logprob_finding *finding = rd_port_logprob_finding(d);
    struct both_tokens both = {};
    if (d->found) {
        const struct rd_aligned_token *token = d->found->pairs.items[d->found->finding.first].worst_token;
        return token ? both_of(d, token, NULL) : both;
    }
    if (finding)
        return both_of(d, finding->gap.worst.token, &finding->gap.worst);
    for (int side = 0; side < 2 && mismatch->is_set; side++) {
        both.passes[side] = mismatch->sequences[side] ? mismatch->sequences[side]->first_pass : 0;
        both.tokens[side] = token_at(d, side, mismatch->sequences[side], mismatch->position, both.passes[side]);
    }
    return both;
}

/* How often the engine had loaded new weights, or -1. */
static int64_t reloads_at(const struct rd_port_diff *d, const struct both_tokens *both)
{
    int engine = d->common.alignment.engine;
    bool is_known = engine >= 0 && both->tokens[engine].is_known;
    return is_known ? d->common.alignment.streams[engine].sequences.passes[both->passes[engine]].reloads : -1;
}

/* JSON */

void rd_port_add_token(const struct rd_port_diff *d, json_t *first)
{
    struct both_tokens both = first_tokens(d);
    int64_t reloads = reloads_at(d, &both);
    json_object_set_new(first, "token", rd_token_object(&both.tokens[0]));
    json_object_set_new(json_object_get(first, "other"), "token", rd_token_object(&both.tokens[1]));
    json_object_set_new(first, "reloads", reloads < 0 ? json_null() : json_integer(reloads));
}

json_t *rd_port_logprobs_object(const struct rd_port_diff *d)
{
    static const char *const causes[] = {
        [RD_CAUSE_IN_MODEL] = "model",
        [RD_CAUSE_SHIFTED] = "shift",
        [RD_CAUSE_NEIGHBOURS_LOGITS] = "shift",
        [RD_CAUSE_TRAINERS_TEMPERATURE] = "temperature",
        [RD_CAUSE_ENGINES_TEMPERATURE] = "temperature",
        [RD_CAUSE_FEWER_CHOICES] = "truncation",
    };
    const struct rd_logprobs *l = &d->logprobs;
    if (!l->gap.count)
        return json_null();
    struct both_tokens both = both_of(d, l->gap.worst.token, &l->gap.worst);
    return json_pack("{sI so so so ss sb ss ss? so}", "count", (json_int_t)l->gap.count, "mean",
                     rd_json_real(l->gap.mean), "largest", rd_json_real(l->gap.largest), "token",
                     rd_token_object(&both.tokens[d->common.alignment.engine]), "from",
                     l->gap.source == RD_SCORE_LOGITS ? "logits" : "tensor", "noise", !l->finding.is_set, "precision",
                     rd_precisions[l->precision].name, "cause", l->finding.is_set ? causes[l->finding.cause] : NULL,
                     "temperature", rd_json_real(l->finding.is_set ? l->finding.temperature : NAN));
}

/* Words */

/* Such as: position 7 (id 42) of request "x", which is sample 3 in A. */
static struct rd_error place_text(const struct rd_port_diff *d, const struct both_tokens *both)
{
    int side = d->common.alignment.engine < 0 ? !both->tokens[0].is_known : d->common.alignment.engine;
    struct rd_error text = rd_token_text(&both->tokens[side]), whole = text;
    if (both->tokens[!side].has_id)
        rd_format(&whole, "%s, which is %s in %s", text.message, rd_sequence_text(&both->tokens[!side]).message,
                  rd_side_name(!side));
    return whole;
}

static void say_scoring(const struct rd_port_diff *d, const struct both_tokens *both, json_t *summary)
{
    int engine = d->common.alignment.engine;
    if (engine < 0 || !both->tokens[engine].is_known)
        return;
    const struct rd_port_pass *pass = &run_of(d, !engine)->passes[both->passes[!engine]];
    int64_t reloads = reloads_at(d, both);
    struct rd_error count = {};
    if (reloads >= 0)
        rd_format(&count, " after %" PRId64 " reload%s of its weights", reloads, reloads == 1 ? "" : "s");
    rd_say(summary, "%s generated it%s, and %s scored it at step %" PRId64 ".", rd_side_name(engine), count.message,
           rd_side_name(!engine), pass->step);
}

void rd_port_say_token(const struct rd_port_diff *d, json_t *summary)
{
    struct both_tokens both = first_tokens(d);
    if (!both.tokens[0].is_known && !both.tokens[1].is_known)
        return;
    rd_say(summary, "The worst token is at %s.", place_text(d, &both).message);
    say_scoring(d, &both, summary);
}

void rd_port_say_parted(const struct rd_port_diff *d, json_t *summary)
{
    const struct rd_token_mismatch *m = &d->common.alignment.mismatch;
    struct rd_token_of tokens[2];
    for (int side = 0; side < 2; side++)
        tokens[side] =
            token_at(d, side, m->sequences[side], 0, m->sequences[side] ? m->sequences[side]->first_pass : 0);
    if (tokens[0].is_known && tokens[1].is_known && (tokens[0].has_id || tokens[1].has_id))
        rd_say(summary, "That is %s in A, and %s in B.", rd_sequence_text(&tokens[0]).message,
               rd_sequence_text(&tokens[1]).message);
}

static void say_cause(const struct rd_port_diff *d, const struct rd_logprob_finding *f, json_t *hints)
{
    const struct rd_score *worst = &f->gap.worst;
    if (f->cause == RD_CAUSE_SHIFTED)
        rd_say(hints, "The trainer's log-probabilities are shifted by one token: each agrees with its neighbour's.");
    else if (f->cause == RD_CAUSE_NEIGHBOURS_LOGITS)
        rd_say(hints, "The trainer's log-probabilities are shifted by one token: each is from a neighbour's logits.");
    else if (f->cause == RD_CAUSE_TRAINERS_TEMPERATURE)
        rd_say(hints, "The trainer's are at a temperature of %.3g, and the engine's at %.3g.", f->temperature,
               worst->reported_temperature);
    else if (f->cause == RD_CAUSE_ENGINES_TEMPERATURE)
        rd_say(hints, "The engine's are those of the trainer's logits at a temperature of %.3g, and not %.3g.",
               f->temperature, worst->reported_temperature);
    else if (f->cause == RD_CAUSE_FEWER_CHOICES)
        rd_say(hints, "The engine's are never lower, as when it reports them after top-k or top-p.");
    else if (d->common.ledger.counts[RD_GROUND_NOISE] && !f->logits_agree)
        rd_say(hints,
               "The error before them jumps nowhere, but grows to %.2g. Many weights may differ, as when the engine "
               "lacks an update or an adapter. Compare the runs in f32 to find the first.",
               d->common.noisiest);
    else if (f->cause == RD_CAUSE_IN_MODEL && d->common.ledger.passed)
        rd_say(hints,
               "The logits differ, so suspect what follows the last tensor that agrees, such as the output layer.");
    else if (f->cause == RD_CAUSE_IN_MODEL)
        rd_say(hints, "The logits differ. Store the layers' outputs in both runs to find where that begins.");
    else if (f->logits_agree)
        rd_say(hints, "The trainer's logits give the engine's, so suspect what it does with them.");
    else if (!f->is_doubtful)
        rd_say(hints,
               "Suspect what follows the last tensor that agrees, such as the output layer's weights, a shift by one "
               "token, top-k or top-p, or a trainer that lacks the engine's temperature of %.3g.",
               worst->reported_temperature);
    if (f->may_be_tempered ||
        (f->cause == RD_CAUSE_TRAINERS_TEMPERATURE && worst->temperature != worst->reported_temperature))
        rd_say(hints, "The engine sampled at %.3g, but reports raw log-probabilities.", worst->temperature);
}

static void say_role_is_missing(const struct rd_port_diff *d, const struct rd_kept *record, json_t *summary)
{
    rd_say(summary, "If %s is the policy's log-probabilities, give it the attribute \"role\": \"logprobs\".",
           rd_quote(rd_kept_tap(run_of(d, !d->common.alignment.engine)->batch, record)->name).text);
}

void rd_port_say_logprob_finding(const struct rd_port_diff *d, json_t *summary, json_t *hints)
{
    const struct rd_logprob_finding *f = rd_port_logprob_finding(d);
    int trainer = !d->common.alignment.engine;
    const char *path = rd_kept_facts(run_of(d, trainer)->batch, f->trainer_record)->path;
    const char *name = rd_kept_tap(run_of(d, trainer)->batch, f->trainer_record)->name;
    struct rd_error label = {};
    rd_format(&label, path ? "%s (%s)" : "%s", name, path);
    const char *differ = d->common.ledger.counts[RD_GROUND_NOISE] ? "differ" : "first differ";
    rd_say(summary, "The runs %s in the log-probabilities of the sampled tokens, which %s has %s %s.",
           f->is_doubtful ? "may differ" : differ, rd_side_name(trainer),
           f->gap.source == RD_SCORE_LOGITS ? "from" : "as", label.message);
    if (f->gap.mean > f->allowed)
        rd_say(summary, "Their mean gap is %.2g, where at most %.2g was expected.", f->gap.mean, f->allowed);
    rd_port_say_token(d, summary);
    say_cause(d, f, hints);
    json_array_extend(summary, hints);
    if (f->is_doubtful && f->gap.source == RD_SCORE_LOGITS)
        rd_say(summary, "The trainer may do the same. Dump its log-probabilities to check that.");
    else if (f->may_be_tempered)
        rd_say(summary, "Have the engine report processed ones, or store the trainer's logits.");
    else if (f->is_doubtful)
        say_role_is_missing(d, f->trainer_record, summary);
}

static void say_gap(const struct rd_port_diff *d, json_t *summary)
{
    const struct rd_logprobs *l = &d->logprobs;
    struct both_tokens both = both_of(d, l->gap.worst.token, &l->gap.worst);
    rd_say(summary, "The log-probabilities of %zu sampled tokens differ by %.2g on average, and by %.2g at %s.",
           l->gap.count, l->gap.mean, l->gap.largest, place_text(d, &both).message);
    if (!l->finding.is_set)
        rd_say(summary, d->found ? "That gap alone could pass for the noise of %s." : "That gap is the noise of %s.",
               rd_precisions[l->precision].name);
    if (l->unstated && !l->finding.is_set)
        say_role_is_missing(d, l->unstated, summary);
    if (l->gap.source == RD_SCORE_LOGITS && !rd_port_logprob_finding(d))
        rd_say(summary, "Those of %s were computed from its logits.", rd_side_name(!d->common.alignment.engine));
}

void rd_port_say_rollouts(const struct rd_port_diff *d, json_t *summary)
{
    const struct rd_alignment *a = &d->common.alignment;
    const struct rd_logprobs *l = &d->logprobs;
    if (a->engine < 0)
        return;
    if (l->gap.count)
        say_gap(d, summary);
    if (l->gap.count < l->sampled && a->streams[a->engine].sequences.has_samples)
        rd_say(
            summary,
            "%zu sampled tokens lack a log-probability in a run. Store the engine's, and the trainer's or its logits.",
            l->sampled - l->gap.count);
    if (l->unseen_temperature && !rd_port_logprob_finding(d))
        rd_say(summary, "The engine sampled at a temperature of %.3g, and nothing shows that the trainer uses it.",
               l->unseen_temperature);
    rd_say(summary, "Rollouts: %zu of %s's %zu were compared, with %zu of %s's %zu sequences.", a->compared[a->engine],
           rd_side_name(a->engine), a->streams[a->engine].sequences.count, a->compared[!a->engine],
           rd_side_name(!a->engine), a->streams[!a->engine].sequences.count);
}

void rd_port_say_choice(const struct rd_port_diff *d, int side, json_t *summary)
{
    const struct rd_port_choice *choice = &d->choices[side];
    if (choice->reason == RD_MODEL_LEARNS)
        rd_say(summary, "Of %s's models, %s was compared, since only it learns (see --model).", rd_side_name(side),
               rd_quote(choice->model).text);
    else if (choice->reason == RD_MODEL_FIRST)
        rd_say(summary, "Of %s's models, only the first was compared, %s. Choose one with --model.", rd_side_name(side),
               rd_quote(choice->model).text);
    if (choice->reference_calls)
        rd_say(summary, "Calls of %s without the policy's adapters were left out: %zu.", rd_side_name(side),
               choice->reference_calls);
    size_t headless = d->common.alignment.streams[side].sequences.headless;
    if (headless && d->common.alignment.leaves_some_out)
        rd_say(summary,
               "%zu sequences of %s lack their first tokens, as after beam search or in steps that were left out.",
               headless, rd_side_name(side));
    if (d->common.alignment.streams[side].lacks_passes)
        rd_say(summary, "Some calls in %s have no rows, and were not compared.", rd_side_name(side));
}
