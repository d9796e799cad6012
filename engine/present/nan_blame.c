/* Where the first record that is not finite got that way, in words, and what to capture next. */
#include "present/advice.h"
#include "present/nan.h"

#define MOST_NAMED 4

struct blame {
    const struct rd_tap_entry *tap; /* Of the bad record. */
    const struct rd_blame *near;
    bool is_sent; /* By another stage of a pipeline. */
    enum rd_producer producer;
    const struct rd_catalog *catalog;
    json_t *summary, *suspects, *sources;
};

static void advise(struct blame *blame, const char *lead, const char *kind, const char *other_kind)
{
    rd_say(blame->summary, "%s, %s.", lead, rd_advise_kinds(blame->producer, kind, other_kind).text);
}

static bool has_kind(const struct blame *blame, enum rd_kind kind)
{
    return rd_catalog_has_kind(blame->catalog, kind);
}

static void blame_output(struct blame *blame)
{
    const struct rd_blame *near = blame->near;
    const char *name = blame->tap->name;
    struct rd_error sources = rd_list_in_words(blame->sources, MOST_NAMED, "and");
    if (near->is_mask_handed_on) {
        rd_say(blame->summary, "It is the -inf of a mask, which %s hands on to the model's output.", sources.message);
        return;
    }
    bool is_parent = blame->tap->flags & (RD_TAP_PARENT | RD_TAP_BY_NAME);
    if (is_parent && near->is_certain && *sources.message)
        rd_say(blame->summary, "It arose within %s, after %s, in code that has no record of its own.", name,
               sources.message);
    else if (near->is_certain && (near->masked_source || near->has_masked_input))
        rd_say(blame->summary, "It arose in %s.", name);
    else if (near->is_certain)
        rd_say(blame->summary, "It arose in %s, whose inputs were finite.", name);
    else if (*sources.message)
        rd_say(blame->summary, "It arose in %s, or in the code that computes its input from %s.", name,
               sources.message);
    else
        rd_say(blame->summary, "It arose in %s, or in the code that computes its input.", name);

    if (near->masked_source || near->has_masked_input)
        rd_say(blame->summary, "A mask's -inf goes into it. A softmax makes NaN of a row that is all masked.");
    if (!near->is_certain)
        advise(blame, "To tell which", "input", NULL);
    else if (!near->has_parameters && !is_parent)
        advise(blame, "If it has weights", "param", NULL);
}

static void blame_input(struct blame *blame)
{
    const char *name = blame->tap->name;
    struct rd_error sources = rd_list_in_words(blame->sources, MOST_NAMED, "and");
    if (blame->is_sent)
        rd_say(blame->summary, "It was bad when it came from the stage before, or as a keyword of the schedule.");
    else if (blame->tap->flags & RD_TAP_MODEL)
        rd_say(blame->summary, "It was bad when it reached the model, so look at the data.");
    else if (*sources.message)
        rd_say(blame->summary, "It was bad when it reached %s, so it arose in the code that computes it from %s.", name,
               sources.message);
    else
        rd_say(blame->summary, "It was bad when it reached %s, so it arose in the code that computes it.", name);
}

static void blame_one_user(struct blame *blame, const struct rd_user *user)
{
    const char *name = blame->tap->name;
    const struct rd_tap_entry *taker = &blame->catalog->taps[user->tap];
    if (user->is_loss) {
        rd_say(blame->summary,
               "It arose outside the model: in the backward of the loss, or of what else uses that output.");
        return;
    }
    if (taker->kind == RD_KIND_INPUT) {
        rd_say(blame->summary, "It arose in the backward of the code between %s and %s.", name, taker->name);
    } else if (user->is_direct) {
        rd_say(blame->summary, "It arose in the backward of %s, which takes that tensor.", taker->name);
    } else {
        rd_say(blame->summary, "It arose in the backward of %s, or of the code between %s and it.", taker->name, name);
        advise(blame, "To tell which", "input", "grad_input");
    }
    if (blame->tap->kind == RD_KIND_GRAD_OUTPUT)
        rd_say(blame->summary,
               "If code outside the model also uses the output of %s, as an auxiliary loss may, suspect that too.",
               name);
}

static void blame_users(struct blame *blame)
{
    const struct rd_blame *near = blame->near;
    if (near->user_count == 1) {
        blame_one_user(blame, &near->users[0]);
        return;
    }
    rd_say(blame->summary,
           "That tensor has several users. It arose in the backward of %s, or of the code on the way there.",
           rd_list_in_words(blame->suspects, MOST_NAMED, "or").message);
    if (rd_producer_hooks_torch(blame->producer))
        rd_say(blame->summary, "To tell which, run that step under torch.autograd.detect_anomaly().");
}

static void blame_grad_output(struct blame *blame)
{
    const struct rd_blame *near = blame->near;
    if (blame->is_sent) {
        rd_say(blame->summary, "It was bad when it came back from the next stage.");
    } else if (near->user_count) {
        blame_users(blame);
    } else if (near->are_users_known) {
        rd_say(blame->summary,
               "It arose in the backward of code that uses the output of %s, such as a loss. No recorded op does.",
               blame->tap->name);
    } else {
        rd_say(blame->summary,
               "It arose in the backward of an op that uses the output of %s. The run does not say which.",
               blame->tap->name);
        rd_say(blame->summary, "To find it, %s%s.", rd_advise_kinds(blame->producer, "output", "grad_input").text,
               rd_producer_hooks_torch(blame->producer) ? ", without compiling or a reentrant checkpoint" : "");
    }
}

static void blame_grad_input(struct blame *blame)
{
    if (blame->near->user_count > (blame->tap->flags & RD_TAP_MODEL ? 0 : 1)) {
        blame_users(blame);
        return;
    }
    rd_say(blame->summary, "It arose in the backward of %s, or of another op that uses the same input.",
           blame->tap->name);
}

static void blame_param_grad(struct blame *blame)
{
    if (blame->near->was_finite_as_sum) {
        rd_say(blame->summary, "It was finite after the backward pass, and bad when the optimizer got it. Look at "
                               "unscaling, clipping, or a reduction across ranks.");
        return;
    }
    if (blame->near->owner_had_gradient) {
        rd_say(blame->summary,
               "It arose in the backward of the module that owns it, of another user of that parameter, "
               "or in the reduction across ranks.");
    } else {
        rd_say(blame->summary,
               "It arose in the backward of the module that owns it, or of any op from there to the loss.");
        advise(blame, "To tell which", "output", "grad_output");
    }
}

/* Advise whichever of the two kinds the run lacks. */
static void advise_missing(struct blame *blame, const char *lead, enum rd_kind kind, enum rd_kind other_kind)
{
    if (!has_kind(blame, kind))
        advise(blame, lead, rd_kind_text(kind),
               has_kind(blame, other_kind) || other_kind == kind ? NULL : rd_kind_text(other_kind));
    else if (!has_kind(blame, other_kind))
        advise(blame, lead, rd_kind_text(other_kind), NULL);
}

static void blame_update(struct blame *blame)
{
    enum rd_update_state state = blame->near->update;
    if (state == RD_UPDATE_INITIAL || state == RD_UPDATE_FROZEN || state == RD_UPDATE_UNHELD ||
        state == RD_UPDATE_NO_STEP || state == RD_UPDATE_WAITING) {
        rd_say(blame->summary, "No optimizer has updated %s, so look at what loaded it or wrote to it.",
               blame->tap->name);
        return;
    }
    if (!has_kind(blame, RD_KIND_PARAM_GRAD)) {
        rd_say(blame->summary, "%s was bad after the optimizer's update. The run has no gradients to show why.",
               blame->tap->name);
        advise_missing(blame, "To tell", RD_KIND_PARAM_GRAD, RD_KIND_OPTIMIZER_STATE);
        return;
    }
    rd_say(blame->summary,
           "%s was bad after the optimizer's update. No recorded gradient was bad before it, so look at the optimizer, "
           "at clipping, or at what loaded it.",
           blame->tap->name);
    advise_missing(blame, "To tell which", RD_KIND_OPTIMIZER_STATE, RD_KIND_RATE);
}

static void blame_state(struct blame *blame)
{
    const struct rd_tap_entry *tap = blame->tap;
    struct rd_error subject = rd_subject_of(tap->kind, tap->name, tap->index);
    if (tap->kind == RD_KIND_RATE) {
        rd_say(blame->summary, "%s is not finite, so look at the schedule that computes it.", subject.message);
    } else if (tap->kind == RD_KIND_BUFFER) {
        rd_say(blame->summary, "%s outlives the step, so look at the code that updates it, or at what loaded it.",
               subject.message);
        advise_missing(blame, "To see what its module was fed", RD_KIND_INPUT, RD_KIND_INPUT);
    } else {
        rd_say(blame->summary,
               "%s outlives the step, so look at the code that updates it, or at what loaded it. The square of a large "
               "gradient may have overflowed.",
               subject.message);
        advise_missing(blame, "To tell which", RD_KIND_PARAM_GRAD, RD_KIND_PARAM_GRAD);
    }
}

static void explain(struct blame *blame)
{
    switch (blame->tap->kind) {
    case RD_KIND_OUTPUT:
        blame_output(blame);
        break;
    case RD_KIND_INPUT:
        blame_input(blame);
        break;
    case RD_KIND_GRAD_OUTPUT:
        blame_grad_output(blame);
        break;
    case RD_KIND_GRAD_INPUT:
        blame_grad_input(blame);
        break;
    case RD_KIND_PARAM_GRAD:
        blame_param_grad(blame);
        break;
    case RD_KIND_PARAM:
        rd_say(blame->summary,
               "The parameter was bad before the step used it: look at the optimizer, or at what loaded it.");
        advise_missing(blame, "To tell which", RD_KIND_OPTIMIZER_STATE, RD_KIND_RATE);
        break;
    case RD_KIND_UPDATED_PARAM:
        blame_update(blame);
        break;
    case RD_KIND_LOSS:
        rd_say(blame->summary,
               "No record was bad before it. Look at the code that computes the loss, and at its targets.");
        break;
    case RD_KIND_GRAD_NORM:
    case RD_KIND_CLIP:
        rd_say(blame->summary,
               "No recorded gradient was bad before it. One that has no record is bad, or their squares overflow.");
        break;
    case RD_KIND_RATE:
    case RD_KIND_BUFFER:
    case RD_KIND_OPTIMIZER_STATE:
        blame_state(blame);
        break;
    default:
        rd_say(blame->summary, "It arose in the code that computes %s.", blame->tap->name);
    }
}

void rd_present_blame(const struct rd_nan_answer *found, struct rd_reading *reading, json_t *answer)
{
    const struct rd_blame *near = &found->blame;
    struct blame blame = {
        .tap = &reading->catalog.taps[found->first.tap],
        .near = near,
        .is_sent = found->position.is_sent,
        .catalog = &reading->catalog,
        .producer = rd_producer_of(reading->run),
        .summary = json_object_get(answer, "summary"),
        .suspects = json_object_get(answer, "suspects"),
        .sources = json_array(),
    };
    for (const struct rd_suspect *suspect = near->suspects; suspect < near->suspects + near->suspect_count; suspect++)
        json_array_append_new(blame.suspects,
                              suspect->name ? json_stringn(suspect->name, suspect->length) : json_string("the loss"));
    for (size_t i = 0; i < near->source_count; i++)
        json_array_append_new(blame.sources, json_string(near->sources[i]));
    explain(&blame);
    if (near->has_source)
        json_object_set(answer, "source", json_array_get(blame.suspects, 0));
    json_object_set(answer, "certain", json_boolean(near->is_certain));
    json_decref(blame.sources);
}
