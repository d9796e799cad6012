/* The answer of `check`. */
#include "present/check.h"

#include <stdlib.h>

#include "present/advice.h"
#include "present/answers.h"
#include "present/spike.h"

#define NAMES_IN_WORDS 3
#define RANKS_IN_WORDS 4
#define FINDINGS_IN_WORDS 10
#define EXPERTS_IN_WORDS 16
#define EXPERT_NAMES_IN_WORDS 8

static const struct {
    const char *name, *headline;
} checks[RD_CHECK_END] = {
    [RD_CHECK_NONFINITE] = {"nonfinite", "Weights or state are not finite"},
    [RD_CHECK_SPIKE] = {"spike", "There is a spike"},
    [RD_CHECK_REPLICA_DRIFT] = {"replica_drift", "Replicas differ"},
    [RD_CHECK_SAME_BATCH] = {"same_batch", "Ranks are fed the same batch"},
    [RD_CHECK_SKIPPED_STEPS] = {"skipped_steps", "The loss scaler keeps skipping steps"},
    [RD_CHECK_NO_GRADIENT] = {"no_gradient", "Parameters get no gradient"},
    [RD_CHECK_NEVER_MOVES] = {"never_moves", "Parameters get a gradient and do not move"},
    [RD_CHECK_LOST_UPDATES] = {"lost_updates", "Updates are lost to rounding"},
    [RD_CHECK_F16_RANGE] = {"f16_range", "Values would overflow f16"},
    [RD_CHECK_UNDERFLOW] = {"underflow", "Gradients underflow"},
    [RD_CHECK_NEVER_CLEARED] = {"never_cleared", "Gradients are not cleared between updates"},
    [RD_CHECK_EVAL_MODE] = {"eval_mode", "Training goes on in evaluation mode"},
    [RD_CHECK_STALE_WEIGHTS] = {"stale_weights", "Outputs ignore updated weights"},
    [RD_CHECK_IDLE_EXPERTS] = {"idle_experts", "Experts are idle"},
};

static const struct {
    const char *observed; /* It follows the parameter's name, and the count of updates follows it. */
    const char *cause;
} ailments[RD_AILMENT_END] = {
    [RD_NONFINITE_STATE] = {NULL, "`ringdump nan` says where the first came from."},
    [RD_NONFINITE_RATE] = {NULL, "Look at the schedule that computes it. It spoils every weight that it updates."},
    [RD_DRIFT_FROM_START] =
        {NULL, "Usually each rank made or loaded its own weights, and none were broadcast, as when DDP is left out."},
    [RD_DRIFT_OF_SOME_RANKS] = {NULL, "Usually code that only those ranks run has changed the weights or their "
                                      "gradients, or their hardware is faulty."},
    [RD_DRIFT_OF_MOST_WEIGHTS] = {NULL, "Usually the gradients are not averaged, as when DDP is bypassed or no_sync "
                                        "stays on. Or each rank clips, skips or schedules by itself."},
    [RD_DRIFT_OF_SOME_WEIGHTS] =
        {NULL,
         "Usually the gradients of those tensors are not averaged, or code that differs between ranks changes them."},
    [RD_SAME_BATCH] = {NULL, "Usually the loader has no DistributedSampler, or the data set is not sharded, or every "
                             "rank has the same seed."},
    [RD_FALLING_SCALE] =
        {NULL,
         "Usually the model makes a NaN or an infinity that no scale can cure. `ringdump nan --strict` says where."},
    [RD_NEVER_FED] = {"requires a gradient, and had none in",
                      "Usually the layer is never called, or a detach, a no_grad or an argmax cuts it off from the "
                      "loss. If that is meant, freeze it."},
    [RD_FED_ZEROS] = {"had a gradient of all zeros in", "Usually its output is multiplied by zero or goes into dead "
                                                        "ReLUs, or both factors of a product began as zeros."},
    [RD_NO_LONGER_FED] =
        {"had a gradient before, and none in the last",
         "Usually a branch of the model is no longer taken, or a detach or a no_grad now cuts it off."},
    [RD_NOW_FED_ZEROS] = {"had a gradient before, and one of all zeros in the last",
                          "Usually its units have died or saturated."},
    [RD_STILL_UNHELD] = {"is in no optimizer that steps, and kept its hash through",
                         "Usually it was added, replaced or unfrozen after the optimizer was made. If it should stay "
                         "as it is, freeze it."},
    [RD_STILL_WITHOUT_STEP] =
        {"kept its hash, as no optimizer made any of",
         "Usually optimizer.step() is never called, or the optimizer holds another copy of the model."},
    [RD_STILL_WAITING] = {"had a gradient, and its optimizer made no step in",
                          "Usually step() is never called on that optimizer. If it should stay as it is, freeze it."},
    [RD_NO_LONGER_STEPPED] = {"had a gradient, and missed the last",
                              "Usually its optimizer is no longer stepped. If it should stay as it is, freeze it."},
    [RD_STILL_CLEARED] =
        {"no longer had its gradient when the optimizer made",
         "Usually zero_grad() comes between backward() and step(), or it is clipped to a norm of zero."},
    [RD_STILL_AT_ZERO_RATE] = {"had a learning rate of zero in the last",
                               "Usually the schedule is shorter than the run, or is never stepped."},
    [RD_STILL_THOUGH_UPDATED] =
        {"kept its hash through",
         "Usually its gradient or its learning rate is tiny, or the gradient is zeroed before the step."},
    [RD_STALE_COPY] = {"kept its hash, while its master weight moved in",
                       "Usually the master weights are not copied back to the model."},
    [RD_NEVER_MOVED] = {"had a gradient, and kept its hash through",
                        "Usually the update leaves it out or goes to another copy, or its learning rate is tiny. If it "
                        "should stay as it is, leave its gradient out of the run."},
    [RD_STOPPED_MOVING] = {"moved before, and kept its hash though it had a gradient in the last",
                           "Usually it is no longer updated, or the learning rate has fallen to nothing."},
    [RD_LOST_TO_ROUNDING] = {NULL, "An update of less than half a unit in the last place is lost. Keep the weights in "
                                   "f32, with autocast or master weights, or use an optimizer that compensates."},
    [RD_BEYOND_F16] =
        {NULL, "In f16 those would be infinite. Keep those layers in bf16 or f32, or find why their values grow."},
    [RD_UNDERFLOW] = {NULL,
                      "Usually there is no loss scaler, or its scale is too small. Use torch.amp.GradScaler, or bf16."},
    [RD_NEVER_CLEARED] =
        {"still had the gradient of the update before in",
         "Usually zero_grad() is missing from that path of the loop, or is called on another optimizer."},
    [RD_EVAL_MODE] = {NULL, "Usually model.train() is missing after an evaluation. If it is meant, call eval() only on "
                            "the modules that need it."},
    [RD_OLD_COPY] = {"was read through a copy that had missed its last",
                     "Usually one autocast block holds the whole loop, and so keeps its casts of the weights. Or the "
                     "model caches a copy, and never renews it."},
    [RD_STILL_FACTOR] =
        {"moved, and the matrix that the model multiplies by in its place stayed the same through",
         "Usually the module uses a merged, quantised or cached copy of its weight, and never renews it."},
    [RD_REPEATED_OUTPUT] =
        {NULL, "Usually the module uses a merged, quantised or cached copy of its weight, and never renews it."},
    [RD_EXPERT_DROPPED] =
        {NULL, "Usually nothing balances the router's load, or its rate is too high, or its logits have grown large."},
    [RD_ROUTER_COLLAPSED] =
        {NULL, "Usually the router's weights or bias were made or loaded wrongly, or all its inputs are alike."},
};

const char *rd_check_name_text(enum rd_check_name check)
{
    return checks[check].name;
}

static void say_evidence_of_ailment(json_t *sentences, const struct rd_symptom *s)
{
    const char *name = s->tap.name;
    switch (s->ailment) {
    case RD_REPEATED_OUTPUT:
        rd_say(sentences,
               "For one input of the model, %.200s repeated its output bit for bit at %" PRIu64
               " later steps, though its weight had moved.",
               name, s->counts[0]);
        break;
    case RD_EXPERT_DROPPED:
        rd_say(sentences,
               "Expert %" PRIu32 " (%.200s) had a gradient in %" PRIu64 " updates, and none in the last %" PRIu64 ".",
               s->expert, name, s->counts[1], s->counts[0]);
        break;
    case RD_ROUTER_COLLAPSED:
        rd_say(sentences,
               "%" PRIu64 " of the %" PRIu64
               " experts of one router had no gradient in %.0f updates, first expert %" PRIu32 " (%.200s).",
               s->counts[0], s->counts[1], s->value, s->expert, name);
        break;
    default:
        rd_say(sentences, "%.200s %s %" PRIu64 " updates.", name, ailments[s->ailment].observed, s->counts[0]);
    }
}

static void say_underflow(json_t *sentences, const struct rd_symptom *s)
{
    const char *side = "";
    if (s->tap.kind == RD_KIND_GRAD_OUTPUT)
        side = "the output of ";
    else if (s->tap.kind == RD_KIND_GRAD_INPUT)
        side = "the input of ";
    struct rd_error later = {};
    if (s->counts[2] > s->counts[1])
        rd_format(&later, " Later it was up to %" PRIu64 "%% zeros.", s->counts[2]);
    rd_say(sentences,
           "The gradient of %s%.200s is F16, and underflowed in %" PRIu64 " steps. At first it was %" PRIu64
           "%% zeros and the rest about %.2g, where f16 ends at 6e-08.%s",
           side, s->tap.name, s->counts[0], s->counts[1], s->value, later.message);
}

static void say_evidence(json_t *sentences, const struct rd_symptom *s)
{
    const struct rd_tap_entry *tap = &s->tap;
    struct rd_error before = {.message = "That is the first step that has them"};
    switch (rd_check_of(s->ailment)) {
    case RD_CHECK_NONFINITE:
        rd_say(sentences, "%s has %" PRIu64 " NaN and %" PRIu64 " infinite.",
               rd_subject_of(tap->kind, tap->name, tap->index).message, s->counts[0], s->counts[1]);
        break;
    case RD_CHECK_REPLICA_DRIFT:
        if (s->counts[1])
            rd_format(&before, "All were equal at step %" PRIu64, s->counts[1] - 1);
        rd_say(sentences, "%s. %s.",
               s->counts[0] ? "Their hashes are not those of most ranks"
                            : "Their hashes differ, and no majority says which ranks are wrong",
               before.message);
        break;
    case RD_CHECK_SAME_BATCH:
        rd_say(sentences, "Their inputs have the same hashes in %" PRIu64 " of %" PRIu64 " training steps.",
               s->counts[0], s->counts[1]);
        break;
    case RD_CHECK_SKIPPED_STEPS:
        rd_say(sentences, "It skipped %" PRIu64 " updates, and so halved its scale at least %" PRIu64 " times.",
               s->counts[0], s->counts[1]);
        break;
    case RD_CHECK_LOST_UPDATES:
        rd_say(sentences,
               "%.200s is %s, and an update moved %.0f%% of its elements that had a gradient, on average over %" PRIu64
               ".",
               tap->name, rd_dtype_name((uint32_t)s->counts[1]), 100 * s->value, s->counts[0]);
        break;
    case RD_CHECK_F16_RANGE:
        rd_say(sentences, "The output of %.200s reaches %.3g, and f16 ends at 65504.", tap->name, s->value);
        break;
    case RD_CHECK_UNDERFLOW:
        say_underflow(sentences, s);
        break;
    case RD_CHECK_EVAL_MODE:
        rd_say(sentences,
               "After training in the other mode, it had %" PRIu64
               " updates in a row without its dropout or batch statistics.",
               s->counts[0]);
        break;
    default:
        say_evidence_of_ailment(sentences, s);
    }
}

static int by_number(const void *left, const void *right)
{
    uint32_t x = *(const uint32_t *)left, y = *(const uint32_t *)right;
    return (x > y) - (x < y);
}

static json_t *list_ranks(const struct rd_table *ranks)
{
    uint32_t *numbers = calloc(ranks->count + 1, sizeof(*numbers));
    if (!numbers)
        return NULL;
    for (size_t i = 0; i < ranks->count; i++)
        memcpy(&numbers[i], rd_table_text(ranks, i), sizeof(*numbers));
    qsort(numbers, ranks->count, sizeof(*numbers), by_number);
    json_t *list = json_array();
    for (size_t i = 0; i < ranks->count; i++)
        json_array_append_new(list, json_integer(numbers[i]));
    free(numbers);
    return list;
}

/* An object with the numbers of the experts under each name. */
static json_t *list_experts(const struct rd_check_finding *finding)
{
    json_t *object = json_object();
    for (size_t i = 0; i < finding->experts.count; i++) {
        uint32_t key[2];
        memcpy(key, rd_table_text(&finding->experts, i), sizeof(key));
        const char *name = rd_table_text(&finding->names, key[0]);
        if (!json_object_get(object, name))
            json_object_set_new(object, name, json_array());
        json_array_append_new(json_object_get(object, name), json_integer(key[1]));
    }
    return object;
}

/* Say which tensor shows the finding. As for a spike, its name comes first. */
static void point_at(json_t *finding, const char *name, uint32_t kind, uint32_t index)
{
    json_t *names = json_object_get(finding, "names");
    for (size_t i = 1; i < json_array_size(names); i++) {
        json_t *other = json_array_get(names, i);
        if (strcmp(json_string_value(other), name) == 0 && json_array_insert(names, 0, other) == 0)
            json_array_remove(names, i + 1);
    }
    json_object_update_new(finding, json_pack("{ss sI}", "kind", rd_kind_name(kind), "index", (json_int_t)index));
}

static json_t *finding_object(const struct rd_check_answer *found, const struct rd_check_finding *finding,
                              bool names_models)
{
    const struct rd_symptom *s = &finding->earliest;
    json_t *object =
        json_pack("{ss so sI so ss*}", "check", checks[rd_check_of(s->ailment)].name, "names",
                  rd_list_texts(&finding->names), "step", (json_int_t)s->step, "ranks", list_ranks(&finding->ranks),
                  "model", names_models && s->tap.model && *s->tap.model ? s->tap.model : NULL);
    if (s->ailment == RD_SPIKE) {
        rd_spike_describe(object, found, s->group);
        return object;
    }
    if (s->ailment == RD_UNDERFLOW)
        point_at(object, s->tap.name, s->tap.kind, s->tap.index);
    if (s->ailment == RD_NEVER_CLEARED)
        point_at(object, s->tap.name, RD_KIND_PARAM_GRAD, 0);
    if (s->is_of_expert)
        json_object_set_new(object, "experts", list_experts(finding));
    json_t *evidence = json_array();
    say_evidence(evidence, s);
    json_object_set_new(object, "cause", json_string(ailments[s->ailment].cause));
    json_object_set(object, "evidence", json_array_get(evidence, 0));
    json_decref(evidence);
    return object;
}

static json_t *list_findings(const struct rd_check_answer *found, bool names_models)
{
    json_t *list = json_array();
    for (enum rd_check_name check = 0; check < RD_CHECK_END; check++)
        for (size_t i = 0; i < found->ledger.faults; i++)
            if (rd_check_of(found->findings[i].earliest.ailment) == check)
                json_array_append_new(list, finding_object(found, &found->findings[i], names_models));
    return list;
}

/* The evidence names one expert. If there are more, this gives a line to those under each name. */
static void say_experts(json_t *summary, json_t *experts)
{
    size_t names = json_object_size(experts), said = 0;
    const char *name;
    json_t *numbers;
    json_object_foreach (experts, name, numbers) {
        bool is_one = json_array_size(numbers) == 1;
        if ((is_one && names == 1) || said++ == EXPERT_NAMES_IN_WORDS)
            break;
        rd_say(summary, "  Idle in %.200s: expert%s %s.", name, is_one ? "" : "s",
               rd_list_in_words(numbers, EXPERTS_IN_WORDS, "and").message);
    }
    if (names > EXPERT_NAMES_IN_WORDS)
        rd_say(summary, "  Others are idle in %zu more (--json lists all).", names - EXPERT_NAMES_IN_WORDS);
}

void rd_check_say_findings(json_t *summary, json_t *list)
{
    size_t count = json_array_size(list);
    for (size_t i = 0; i < rd_min(count, FINDINGS_IN_WORDS); i++) {
        json_t *finding = json_array_get(list, i), *ranks = json_object_get(finding, "ranks"),
               *names = json_object_get(finding, "names");
        int check = 0;
        while (strcmp(checks[check].name, rd_json_text(finding, "check")) != 0)
            check++;
        const char *model = rd_json_text(finding, "model");
        rd_say(summary, "%s%s%s, from step %lld on rank%s %s%s%s.", checks[check].headline, model ? " in " : "",
               model ? model : "", rd_json_int(finding, "step"), json_array_size(ranks) == 1 ? "" : "s",
               rd_list_in_words(ranks, RANKS_IN_WORDS, "and").message, json_array_size(names) ? ": " : "",
               rd_list_in_words(names, NAMES_IN_WORDS, "and").message);
        rd_say(summary, "  %s", rd_json_text(finding, "evidence"));
        say_experts(summary, json_object_get(finding, "experts"));
        rd_say(summary, "  %s", rd_json_text(finding, "cause"));
    }
    if (count > FINDINGS_IN_WORDS)
        rd_say(summary, "There are %zu more findings (--json lists all).", count - FINDINGS_IN_WORDS);
}

static const char *obstacle_text(enum rd_obstacle obstacle, enum rd_producer producer)
{
    static const char *const texts[RD_OBSTACLE_END] = {
        [RD_NEEDS_OUTPUTS] = "it needs the statistics of the kind output",
        [RD_NEEDS_OUTPUT_GRADIENTS] = "it needs the statistics of the kind grad_output",
        [RD_NEEDS_OPTIMIZER] = "it needs the steps of a torch.optim optimizer, and weights move without one being seen",
        [RD_NEEDS_SIGNS] = "the selected records do not show that the capture looked for that at an optimizer's step",
        [RD_NEEDS_HISTORY] = "it needs the statistics of 17 steps",
        [RD_NEEDS_TWO_UPDATES] = "it needs two updates",
        [RD_NEEDS_FOUR_STEPS] = "it needs the weights and their gradients at four steps",
        [RD_NEEDS_SAMPLES] = "a hash does not show how many of a weight's elements move",
        [RD_NEEDS_DENSER_GRADIENTS] = "some weights have a gradient in too few elements for the sample",
        [RD_NEEDS_TWO_REPLICAS] = "it needs two ranks with the same weights",
        [RD_NEEDS_TWO_BATCHES] = "it needs the model's inputs on two ranks, in two training steps",
        [RD_HAS_ONLY_SHARDS] = "the weights are sharded, with no replicas",
        [RD_HAS_SPLIT_WEIGHTS] = "some weights were taken for the parts of a split model",
        [RD_HAS_SPLIT_MODEL] = "the ranks hold parts of one model, so some of them must get the same batch",
        [RD_HAS_TOO_MANY_WEIGHTS] = "the run has too many steps or shards, so choose some",
        [RD_HAS_TOO_MANY_SPIKES] = "a rank has too many to list, so choose later steps for the rest",
        [RD_HAS_TOO_MANY_GAPS] = "the ranks' records differ at too many steps to read them all again",
        [RD_HAS_TOO_MANY_BATCHES] = "the run has too many steps for all its ranks to be compared, so choose some",
    };
    if (obstacle == RD_NEEDS_WEIGHTS)
        return rd_advise_weights(producer);
    if (obstacle == RD_NEEDS_UPDATES || (obstacle == RD_NEEDS_SAMPLES && rd_producer_hooks_torch(producer)))
        return rd_advise_updates(producer);
    return obstacle == RD_NEEDS_SCALER ? rd_advise_scaler(producer) : texts[obstacle];
}

/* Checks with one reason share a sentence. */
static void say_unchecked(json_t *summary, const char *const reasons[RD_CHECK_END], const bool *is_checked)
{
    bool is_said[RD_CHECK_END] = {};
    for (int check = 0; check < RD_CHECK_END; check++) {
        if (!reasons[check] || is_said[check])
            continue;
        struct rd_error names = {};
        for (int other = check; other < RD_CHECK_END; other++) {
            if (!reasons[other] || strcmp(reasons[other], reasons[check]) != 0 ||
                is_checked[other] != is_checked[check])
                continue;
            struct rd_error before = names;
            rd_format(&names, "%s%s%s", before.message, other > check ? ", " : "", checks[other].name);
            is_said[other] = true;
        }
        rd_say(summary, "%s %s: %s.", is_checked[check] ? "Could only partly check" : "Could not check", names.message,
               reasons[check]);
    }
}

static void say_set_aside(json_t *summary, const struct rd_check_answer *found)
{
    const uint64_t *counts = found->ledger.counts;
    if (counts[RD_GROUND_SEEMS_SPLIT]) {
        rd_say(summary, "Some weights differ between the ranks from the start and get other gradients, first %s.",
               found->examples[RD_GROUND_SEEMS_SPLIT]);
        rd_say(summary, "  That is right if each rank has its own part of the model. Then set `allreduce = False` on "
                        "them. If not, DDP lacks them.");
    }
    if (counts[RD_GROUND_NOT_ITS_TURN])
        rd_say(summary,
               "Set aside: %" PRIu64 " parameters with no gradient, of parts that take turns as experts do, first %s.",
               counts[RD_GROUND_NOT_ITS_TURN], found->examples[RD_GROUND_NOT_ITS_TURN]);
    if (counts[RD_GROUND_NEVER_CHOSEN])
        rd_say(summary, "Set aside: %" PRIu64 " experts that their router never chose, first in %s.",
               counts[RD_GROUND_NEVER_CHOSEN], found->examples[RD_GROUND_NEVER_CHOSEN]);
    const struct rd_symptom *wait = &found->longest_wait;
    if (found->waiting_experts)
        rd_say(summary,
               "Set aside: %" PRIu64 " idle expert%s that may come back. The longest wait is %" PRIu64
               " updates, of expert %" PRIu32 " (%.200s).",
               found->waiting_experts, found->waiting_experts == 1 ? "" : "s", wait->counts[0], wait->expert,
               wait->tap.name);
    if (counts[RD_GROUND_CANCELLED_BIAS])
        rd_say(summary, "Set aside: %" PRIu64 " parameters whose gradient cancels, first %s.",
               counts[RD_GROUND_CANCELLED_BIAS], found->examples[RD_GROUND_CANCELLED_BIAS]);
    if (counts[RD_GROUND_MAYBE_CANCELLED]) {
        rd_say(summary, "%" PRIu64 " vectors have a gradient of all zeros, though their weights get one, first %s.",
               counts[RD_GROUND_MAYBE_CANCELLED], found->examples[RD_GROUND_MAYBE_CANCELLED]);
        rd_say(summary,
               "  That is right for a bias that the loss cancels. The kinds output and grad_output show that.");
    }
    if (counts[RD_GROUND_AWAITS_OPTIMIZER]) {
        rd_say(summary, "%" PRIu64 " parameters get a gradient, and their optimizer has yet to step, first %s.",
               counts[RD_GROUND_AWAITS_OPTIMIZER], found->examples[RD_GROUND_AWAITS_OPTIMIZER]);
        rd_say(summary,
               "  If its turn is still to come, check a longer run. If they should stay as they are, freeze them.");
    }
}

static int present(const struct rd_check_answer *found, struct rd_reading *reading, json_t **answer)
{
    static const char *const verdicts[] = {
        [RD_CLEAN] = "clean", [RD_FOUND] = "findings", [RD_INCOMPLETE] = "incomplete"};
    enum rd_verdict verdict = rd_verdict_of(&found->ledger);
    enum rd_producer producer = rd_producer_of(reading->run);
    json_t *findings = list_findings(found, reading->catalog.models.count > 1), *checked = json_array(),
           *unchecked = json_array();
    json_t *summary = json_array(), *covered = rd_coverage_object(&found->coverage, &reading->catalog);
    const char *reasons[RD_CHECK_END];
    int applying = 0; /* A model with no experts, say, has no use for their check. */
    for (int check = 0; check < RD_CHECK_END; check++) {
        reasons[check] = obstacle_text(found->obstacles[check], producer);
        applying += found->is_checked[check] || reasons[check];
        if (found->is_checked[check])
            json_array_append_new(checked, json_string(checks[check].name));
        if (reasons[check])
            json_array_append_new(unchecked,
                                  json_pack("{ss ss}", "check", checks[check].name, "reason", reasons[check]));
    }
    rd_check_say_findings(summary, findings);
    if (verdict != RD_FOUND) {
        rd_say(summary, "No finding, from %zu of the %d checks.", json_array_size(checked), applying);
        rd_say_coverage(summary, covered);
    }
    say_set_aside(summary, found);
    say_unchecked(summary, reasons, found->is_checked);
    if (reading->filter.glob && !found->has_updates)
        rd_say(summary, "No parameter with updates has such a name. For those of a module, add .* to its name.");
    rd_say_unmatched_patterns(summary, &reading->filter, &reading->catalog, NULL);
    rd_say_attempts(summary, reading, NULL);
    rd_say_gaps(summary, reading->run);
    *answer = json_pack("{ss so so so so so so}", "verdict", verdicts[verdict], "findings", findings, "checked",
                        checked, "unchecked", unchecked, "covered", covered, "summary", summary, "status",
                        rd_status_json(&reading->run->status));
    return *answer ? (int)verdict : rd_fail_memory(reading->err);
}

int rd_check_answer(const char *path, const struct rd_query *query, json_t **answer, struct rd_error *err)
{
    struct rd_reading reading;
    struct rd_check_answer found = {};
    *answer = NULL;
    int rc = rd_reading_open(&reading, path, query->filter, query->progress, err);
    if (rc == 0)
        rc = rd_check_run(&found, &reading);
    if (rc == 0)
        rc = present(&found, &reading, answer);
    rd_check_answer_free(&found);
    rd_reading_close(&reading);
    return rc;
}

static int check_part(const char *part, const char *const *paths, void *arg, json_t **answer, struct rd_error *err)
{
    return rd_check_answer(paths[0], arg, answer, err);
}

/* A process that only evaluates has neither gradients nor updates. */
static bool does_not_train(json_t *answer)
{
    size_t i;
    json_t *name;
    json_array_foreach (json_object_get(json_object_get(answer, "covered"), "kinds"), i, name) {
        uint32_t kind = rd_kind_named(json_string_value(name));
        if (rd_kind_gradient(kind) || rd_kind_of_update(kind))
            return false;
    }
    return rd_status_is_complete(json_object_get(answer, "status"));
}

int rd_check(const char *path, const struct rd_filter *filter, const struct rd_progress *progress, char **json,
             struct rd_error *err)
{
    struct rd_query query = {.filter = filter, .progress = progress};
    struct rd_job_question question = {.runs = {path}, .ask = check_part, .is_blank = does_not_train, .arg = &query};
    return rd_answer_job(&question, json, err);
}
