#include "analysis/blame.h"

#include <string.h>

#include "analysis/advice.h"
#include "analysis/neighbours.h"

#define MOST_NAMED 4

struct blame {
    const struct rd_tap_entry *tap; /* Of the bad record. */
    json_t *attributes;             /* Its own, or NULL. */
    const struct rd_neighbours *near;
    enum rd_producer producer;
    const struct rd_catalog *catalog;
    json_t *summary;
    json_t *suspects; /* Names, the likeliest first. */
    bool has_source;  /* The first suspect is the only one, or ends the only range. */
    bool certain;     /* It arose within that op, and not merely in a range that ends there. */
};

static void name_source(struct blame *blame, json_t *name, bool certain)
{
    json_array_append_new(blame->suspects, name);
    blame->has_source = true;
    blame->certain = certain;
}

static void advise(struct blame *blame, const char *lead, const char *kind, const char *other_kind)
{
    rd_say(blame->summary, "%s, %s.", lead, rd_advise_kinds(blame->producer, kind, other_kind).text);
}

static bool has_kind(const struct blame *blame, enum rd_kind kind)
{
    return rd_catalog_has_kind(blame->catalog, kind);
}

/* "a", "a and b", "a, b and c", or the first few "and others". */
static struct rd_error list_names(json_t *names, const char *conjunction)
{
    struct rd_error list = {0};
    size_t count = json_array_size(names);
    for (size_t i = 0; i < rd_min(count, MOST_NAMED + 1); i++) {
        struct rd_error before = list;
        const char *name = i == MOST_NAMED ? "others" : json_string_value(json_array_get(names, i));
        if (i == 0)
            rd_format(&list, "%s", name);
        else if (i + 1 == count || i == MOST_NAMED)
            rd_format(&list, "%s %s %s", before.message, conjunction, name);
        else
            rd_format(&list, "%s, %s", before.message, name);
    }
    return list;
}

static void blame_output(struct blame *blame)
{
    const struct rd_neighbours *near = blame->near;
    const char *name = blame->tap->name;
    struct rd_error sources = list_names(near->sources, "and");
    if (near->masked_source && near->same) {
        rd_say(blame->summary, "It is the -inf of a mask, which %s hands on to the model's output.", sources.message);
        name_source(blame, json_incref(near->masked_source), true);
        return;
    }
    bool is_parent = blame->tap->flags & (RD_TAP_PARENT | RD_TAP_BY_NAME);
    name_source(blame, json_string(name), near->direct || near->has_inputs);
    if (is_parent && blame->certain && *sources.message)
        rd_say(blame->summary, "It arose within %s, after %s, in code that has no record of its own.", name,
               sources.message);
    else if (blame->certain && (near->masked_source || near->has_masked_input))
        rd_say(blame->summary, "It arose in %s.", name);
    else if (blame->certain)
        rd_say(blame->summary, "It arose in %s, whose inputs were finite.", name);
    else if (*sources.message)
        rd_say(blame->summary, "It arose in %s, or in the code that computes its input from %s.", name,
               sources.message);
    else
        rd_say(blame->summary, "It arose in %s, or in the code that computes its input.", name);

    if (near->masked_source || near->has_masked_input)
        rd_say(blame->summary, "A mask's -inf goes into it. A softmax makes NaN of a row that is all masked.");
    if (!blame->certain)
        advise(blame, "To tell which", "input", NULL);
    else if (!near->has_parameters && !is_parent)
        advise(blame, "If it has weights", "param", NULL);
}

static void blame_input(struct blame *blame)
{
    const char *name = blame->tap->name;
    struct rd_error sources = list_names(blame->near->sources, "and");
    name_source(blame, json_string(name), false);
    if (blame->tap->flags & RD_TAP_MODEL)
        rd_say(blame->summary, "It was bad when it reached the model, so look at the data.");
    else if (*sources.message)
        rd_say(blame->summary, "It was bad when it reached %s, so it arose in the code that computes it from %s.", name,
               sources.message);
    else
        rd_say(blame->summary, "It was bad when it reached %s, so it arose in the code that computes it.", name);
}

/* This is never certain, since the tensor may have a user that leads to no record. */
static void blame_one_user(struct blame *blame, const struct rd_user *user)
{
    const char *name = blame->tap->name;
    if (user->is_loss) {
        rd_say(blame->summary,
               "It arose outside the model: in the backward of the loss, or of what else uses that output.");
        return;
    }
    name_source(blame, json_string(user->tap->name), false);
    if (user->tap->kind == RD_KIND_INPUT) {
        rd_say(blame->summary, "It arose in the backward of the code between %s and %s.", name, user->tap->name);
    } else if (user->direct) {
        rd_say(blame->summary, "It arose in the backward of %s, which takes that tensor.", user->tap->name);
    } else {
        rd_say(blame->summary, "It arose in the backward of %s, or of the code between %s and it.", user->tap->name,
               name);
        advise(blame, "To tell which", "input", "grad_input");
    }
    rd_say(blame->summary,
           "If code outside the model also uses the output of %s, as an auxiliary loss may, suspect that too.", name);
}

static void add_suspects(json_t *names, const struct rd_neighbours *near, bool distant)
{
    for (size_t i = 0; i < near->user_count; i++)
        if (near->users[i].distant == distant)
            json_array_append_new(names, json_string(near->users[i].is_loss ? "the loss" : near->users[i].tap->name));
}

/* A tensor's gradient is the sum of what its users send back. */
static void blame_users(struct blame *blame)
{
    const struct rd_neighbours *near = blame->near;
    if (near->user_count == 1) {
        blame_one_user(blame, &near->users[0]);
        return;
    }
    add_suspects(blame->suspects, near, false);
    add_suspects(blame->suspects, near, true);
    rd_say(blame->summary,
           "That tensor has several users. It arose in the backward of %s, or of the code on the way there.",
           list_names(blame->suspects, "or").message);
    if (rd_producer_hooks_torch(blame->producer))
        rd_say(blame->summary, "To tell which, run that step under torch.autograd.detect_anomaly().");
}

static void blame_grad_output(struct blame *blame)
{
    const struct rd_neighbours *near = blame->near;
    bool only_loss = near->user_count == 1 && near->users[0].is_loss;
    if (near->user_count && (near->users_known || only_loss)) {
        blame_users(blame);
    } else if (near->users_known) {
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
    if (blame->near->user_count > 1) {
        blame_users(blame);
        return;
    }
    name_source(blame, json_string(blame->tap->name), false);
    rd_say(blame->summary, "It arose in the backward of %s, or of another op that uses the same input.",
           blame->tap->name);
}

static void blame_param_grad(struct blame *blame)
{
    const char *name = blame->tap->name;
    if (blame->near->is_final && blame->near->had_earlier_sum) {
        name_source(blame, json_string(name), false);
        rd_say(blame->summary, "It was finite after the backward pass, and bad when the optimizer got it. Look at "
                               "unscaling, clipping, or a reduction across ranks.");
        return;
    }
    name_source(blame, json_stringn(name, rd_owner_length(name)), false);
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
    const char *state = json_string_value(json_object_get(blame->attributes, "update"));
    if (state && strstr("initial frozen unheld no_step", state)) {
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

static void assign(struct blame *blame)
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
        name_source(blame, json_string(blame->tap->name), false);
        rd_say(blame->summary,
               "The parameter was bad before the step used it: look at the optimizer, or at what loaded it.");
        advise_missing(blame, "To tell which", RD_KIND_OPTIMIZER_STATE, RD_KIND_RATE);
        break;
    case RD_KIND_UPDATED_PARAM:
        name_source(blame, json_string(blame->tap->name), false);
        blame_update(blame);
        break;
    case RD_KIND_LOSS:
        name_source(blame, json_string(blame->tap->name), false);
        rd_say(blame->summary,
               "No record was bad before it. Look at the code that computes the loss, and at its targets.");
        break;
    case RD_KIND_GRAD_NORM:
        name_source(blame, json_string(blame->tap->name), false);
        rd_say(blame->summary,
               "No recorded gradient was bad before it. One that has no record is bad, or their squares overflow.");
        break;
    case RD_KIND_RATE:
    case RD_KIND_BUFFER:
    case RD_KIND_OPTIMIZER_STATE:
        name_source(blame, json_string(blame->tap->name), false);
        blame_state(blame);
        break;
    default:
        name_source(blame, json_string(blame->tap->name), false);
        rd_say(blame->summary, "It arose in the code that computes %s.", blame->tap->name);
    }
}

int rd_blame(struct rd_run *run, struct rd_catalog *catalog, json_t *bad, uint32_t tap, json_t *answer,
             struct rd_error *err)
{
    struct rd_neighbours near;
    int rc = rd_neighbours_find(&near, run, catalog, bad, err);
    if (rc == 0) {
        struct blame blame = {
            .tap = &catalog->taps[tap],
            .attributes = json_object_get(bad, "attributes"),
            .near = &near,
            .catalog = catalog,
            .producer = rd_producer_of(run),
            .summary = json_object_get(answer, "summary"),
            .suspects = json_object_get(answer, "suspects"),
        };
        assign(&blame);
        if (blame.has_source)
            json_object_set(answer, "source", json_array_get(blame.suspects, 0));
        json_object_set(answer, "certain", json_boolean(blame.certain));
    }
    rd_neighbours_free(&near);
    return rc;
}
