#include "answers/port/logprobs.h"

/* A gap in log-probabilities is about the relative error of the probabilities. For SmolLM2 in vLLM and transformers,
 * the mean is about 1e-5 in f32, and 0.05 in bf16. */
static const struct {
    double fine_mean;   /* In tolerances. Logits in f32 are some tens, so their errors are that much larger. */
    double coarse_mean; /* In tolerances, which are themselves for the worst tensor. */
    double strays;      /* A mean over n tokens may be larger by this over the root of n. */
    double largest;     /* One token may have so many times the mean's limit. */
    double explained;   /* A cause must leave at most this share of the gap. */
    double same_factor; /* Two temperatures that differ by less are one. */
    double hottest;     /* Temperature. */
    size_t most_fitted; /* Tokens. */
    int most_rounds;
} limits = {
    .fine_mean = 3,
    .coarse_mean = 0.6,
    .strays = 3,
    .largest = 25,
    .explained = 0.25,
    .same_factor = 0.01,
    .hottest = 5,
    .most_fitted = 32,
    .most_rounds = 12,
};

static void add_gap(struct rd_logprob_gap *gap, const struct rd_score *score, enum rd_score_source source,
                    enum rd_score_source against)
{
    if (!score->has[source] || !score->has[against])
        return;
    double apart = rd_score_gap(score->values[source], score->values[against]);
    gap->count++;
    gap->mean = isinf(gap->mean) ? gap->mean : gap->mean + (apart - gap->mean) / (double)gap->count;
    if (gap->count == 1 || apart > gap->largest) {
        gap->largest = apart;
        gap->worst = *score;
        gap->source = source;
    }
}

static struct rd_logprob_gap gap_of(const struct rd_scores *scores, enum rd_score_source source,
                                    enum rd_score_source against)
{
    struct rd_logprob_gap gap = {.source = source};
    for (size_t i = 0; i < scores->count; i++)
        add_gap(&gap, &scores->items[i], source, against);
    return gap;
}

/* What is allowed */

static enum rd_precision precision_of(const struct rd_port *port)
{
    enum rd_precision precision = port->common->question.precision;
    for (const struct rd_port_run *run = port->runs; run < port->runs + 2; run++) {
        for (uint32_t i = 0; i < run->tensor_count; i++) {
            const struct rd_kept *record = run->tensors[i].record;
            const struct rd_facts *facts = rd_kept_facts(run->batch, record);
            bool is_read = run->tensors[i].is_score || rd_port_tap(run, i)->flags & RD_TAP_MODEL || facts->sampling;
            precision = rd_coarser(precision, is_read ? rd_kept_precision(run->batch, record)
                                                      : rd_computed_precision(record->dtype, facts));
        }
    }
    return rd_coarser(precision, RD_PRECISION_F32);
}

static double usual_limit(const struct rd_logprobs *l, const struct rd_scores *scores)
{
    double share = l->precision == RD_PRECISION_F32 ? limits.fine_mean : limits.coarse_mean;
    return fmax(share * rd_precisions[l->precision].tolerance, scores->port->common->question.options.tolerance);
}

static double allowed_mean(const struct rd_logprobs *l, const struct rd_scores *scores, size_t count)
{
    return usual_limit(l, scores) * (1 + limits.strays / sqrt((double)count));
}

static bool is_noise(const struct rd_logprobs *l, const struct rd_scores *scores, const struct rd_logprob_gap *gap)
{
    return gap->mean <= allowed_mean(l, scores, gap->count) && gap->largest <= limits.largest * usual_limit(l, scores);
}

/* Causes */

/* How well the trainer's logits give some values. */
struct fit {
    double factor;         /* On the logits. */
    double gap, plain_gap; /* Sums: with that factor, and as the logits should have been used. */
    double step;           /* Towards a better factor. */
};

static int try_fit(const struct rd_scores *scores, enum rd_score_source source, int shift, struct fit *fit)
{
    double along = 0, weight = 0;
    fit->gap = fit->plain_gap = 0;
    for (size_t i = 0; i < scores->count; i += scores->count / limits.most_fitted + 1) {
        const struct rd_score *score = &scores->items[i];
        struct rd_logprob logprob = {};
        double factor = shift ? 1 / score->reported_temperature : fit->factor;
        int rc = score->has[source] && score->has[RD_SCORE_LOGITS]
                     ? rd_score_again(scores, score, shift, factor, &logprob)
                     : 0;
        if (rc < 0)
            return rc;
        if (!logprob.is_known)
            continue;
        fit->gap += rd_score_gap(logprob.value, score->values[source]);
        fit->plain_gap += rd_score_gap(score->values[RD_SCORE_LOGITS], score->values[source]);
        along += logprob.slope * (score->values[source] - logprob.value);
        weight += logprob.slope * logprob.slope;
    }
    fit->step = weight > 0 && isfinite(along / weight) ? along / weight : 0;
    return 0;
}

static bool explains(const struct fit *fit)
{
    return fit->gap < limits.explained * fit->plain_gap;
}

/* The temperature at which the trainer's logits give these values, if that is not the engine's. Otherwise NaN. */
static int fit_temperature(const struct rd_scores *scores, enum rd_score_source source, double *temperature)
{
    struct fit fit = {.factor = 1};
    int rc = 0, round = 0;
    do {
        fit.factor = fmin(fmax(fit.factor + fit.step, fit.factor / 2), 2 * fit.factor);
        rc = try_fit(scores, source, 0, &fit);
    } while (rc == 0 && ++round < limits.most_rounds && fabs(fit.step) > 1e-4 * fit.factor);
    bool is_other = false;
    for (size_t i = 0; i < scores->count; i++)
        is_other |= fabs(fit.factor * scores->items[i].reported_temperature - 1) > limits.same_factor;
    /* A very high one makes all tokens alike, which brings it near to anything that is far off. */
    bool is_likely = fit.factor > 1 / limits.hottest;
    *temperature = explains(&fit) && is_other && is_likely && scores->count > 1 ? 1 / fit.factor : NAN;
    return rc;
}

static bool has_fewer_choices(const struct rd_logprobs *l, const struct rd_scores *scores, enum rd_score_source source)
{
    for (const struct rd_score *score = scores->items; score < scores->items + scores->count; score++)
        if (score->has[source] && score->has[RD_SCORE_ENGINE] &&
            (!score->is_processed ||
             score->values[RD_SCORE_ENGINE] < score->values[source] - allowed_mean(l, scores, 1)))
            return false;
    return true;
}

/* Why the trainer's own tensor is not what its logits give, if that can be found. */
static int explain_dumped(const struct rd_scores *scores, struct rd_logprob_finding *f)
{
    struct rd_logprob_gap shifted = gap_of(scores, RD_SCORE_SHIFTED, RD_SCORE_ENGINE);
    if (shifted.count && shifted.mean < limits.explained * f->gap.mean) {
        f->cause = RD_CAUSE_SHIFTED;
        return 0;
    }
    for (int shift = -1; shift <= 1; shift += 2) {
        struct fit fit = {};
        int rc = try_fit(scores, RD_SCORE_DUMPED, shift, &fit);
        if (rc < 0 || explains(&fit)) {
            f->cause = RD_CAUSE_NEIGHBOURS_LOGITS;
            return rc;
        }
    }
    int rc = fit_temperature(scores, RD_SCORE_DUMPED, &f->temperature);
    f->cause = isnan(f->temperature) ? f->cause : RD_CAUSE_TRAINERS_TEMPERATURE;
    return rc;
}

/* Judging one pass */

/* Another temperature is a fault even where its gap could be noise, since the logits show it. */
static int judge_dumped(const struct rd_logprobs *l, const struct rd_scores *scores, struct rd_logprob_finding *f)
{
    struct rd_logprob_gap inner = gap_of(scores, RD_SCORE_DUMPED, RD_SCORE_LOGITS);
    const struct rd_port_run *run = &scores->port->runs[scores->trainer];
    bool is_of_logits = inner.count && inner.mean <= limits.explained * f->gap.mean;
    f->trainer_record = run->tensors[scores->dumped].record;
    f->is_set = !is_noise(l, scores, &f->gap);
    double least_seen = fmax(limits.fine_mean * rd_precisions[RD_PRECISION_F32].tolerance,
                             scores->port->common->question.options.tolerance);
    bool is_suspect = f->is_set || (f->logits_agree && inner.mean > least_seen);
    int rc = is_suspect && !is_of_logits ? explain_dumped(scores, f) : 0;
    if (is_of_logits)
        f->cause = RD_CAUSE_IN_MODEL;
    f->is_set |= f->cause == RD_CAUSE_TRAINERS_TEMPERATURE && scores->count >= 4;
    /* With no role it may be a reference model's, unless the policy's logits give it or show that it is right. */
    bool is_stated = rd_kept_facts(run->batch, f->trainer_record)->sampling;
    f->is_doubtful = !is_stated && !f->cause && (f->is_set || !f->logits_agree);
    /* The trainer's may well be at the sampler's temperature, and only its logits could show that. */
    f->may_be_tempered =
        f->is_set && !f->cause && !inner.count && f->gap.worst.temperature != f->gap.worst.reported_temperature;
    f->is_doubtful |= f->may_be_tempered;
    return rc;
}

static int judge_pass(const struct rd_logprobs *l, const struct rd_scores *scores, struct rd_logprob_finding *f)
{
    struct rd_logprob_gap computed = gap_of(scores, RD_SCORE_LOGITS, RD_SCORE_ENGINE);
    *f = (struct rd_logprob_finding){
        .gap = gap_of(scores, RD_SCORE_DUMPED, RD_SCORE_ENGINE),
        .temperature = NAN,
        .logits_agree = computed.count && is_noise(l, scores, &computed),
    };
    int rc = f->gap.count ? judge_dumped(l, scores, f) : 0;
    /* An engine that reports none may have sampled at any temperature. */
    bool may_be_right = !scores->engine_reports && f->cause == RD_CAUSE_TRAINERS_TEMPERATURE;
    if (computed.count && (!f->gap.count || may_be_right || (!f->logits_agree && (!f->is_set || f->is_doubtful))))
        *f = (struct rd_logprob_finding){
            .is_set = !f->logits_agree,
            .gap = computed,
            .trainer_record = scores->port->runs[scores->trainer].tensors[scores->logits].record,
            .cause = RD_CAUSE_IN_MODEL,
            .temperature = NAN,
        };
    if (rc < 0 || !f->is_set)
        return rc;
    f->allowed = allowed_mean(l, scores, f->gap.count);
    if (f->cause == RD_CAUSE_IN_MODEL)
        rc = fit_temperature(scores, RD_SCORE_ENGINE, &f->temperature);
    if (f->cause == RD_CAUSE_IN_MODEL && !isnan(f->temperature))
        f->cause = RD_CAUSE_ENGINES_TEMPERATURE;
    else if (f->cause == RD_CAUSE_IN_MODEL && has_fewer_choices(l, scores, f->gap.source))
        f->cause = RD_CAUSE_FEWER_CHOICES;
    /* What the trainer does with its logits is not known, and it may do the same. */
    f->is_doubtful |= f->gap.source == RD_SCORE_LOGITS && f->cause != RD_CAUSE_IN_MODEL;
    return rc;
}

static int visit_pass(void *arg, const struct rd_scores *scores)
{
    struct rd_logprobs *l = arg;
    struct rd_logprob_finding finding = {.gap.source = scores->dumped == RD_NONE ? RD_SCORE_LOGITS : RD_SCORE_DUMPED};
    bool is_settled = l->finding.is_set && !l->finding.is_doubtful;
    int rc = is_settled ? 0 : judge_pass(l, scores, &finding);
    if (finding.is_set && (!l->finding.is_set || !finding.is_doubtful))
        l->finding = finding;
    l->engine_reports = scores->engine_reports;
    if (finding.is_doubtful && !finding.is_set)
        l->unstated = finding.trainer_record;
    for (const struct rd_score *score = scores->items; score < scores->items + scores->count; score++) {
        add_gap(&l->gap, score, finding.gap.source, RD_SCORE_ENGINE);
        l->sampled += score->is_taken_in || score->has[finding.gap.source];
        bool shows_it = score->is_processed && finding.gap.source == RD_SCORE_DUMPED && score->has[RD_SCORE_DUMPED];
        if (fabs(score->temperature - 1) > limits.same_factor && !shows_it)
            l->unseen_temperature = score->temperature;
    }
    return rc;
}

int rd_port_compare_logprobs(struct rd_logprobs *logprobs, struct rd_port *forward)
{
    logprobs->precision = precision_of(forward);
    return rd_port_read_scores(forward, visit_pass, logprobs);
}
