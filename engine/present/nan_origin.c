/* The origin of a NaN, as an object and in words. */
#include <stdlib.h>
#include <string.h>

#include "present/nan.h"

#define MOST_INPUTS 64
#define MOST_INPUTS_IN_WORDS 4

struct explanation {
    struct rd_reading *reading;
    const struct rd_origin *origin;
    json_t *summary;
};

static int read_record(const struct explanation *e, struct rd_spot spot, json_t **record)
{
    struct rd_cursor *cursor = NULL;
    int rc = rd_reading_seek(e->reading, rd_origin_address(e->origin, spot), &cursor);
    *record = rc == 0 ? rd_cursor_object(cursor) : NULL;
    rd_cursor_close(cursor);
    return rc == 0 && !*record ? rd_fail_memory(e->reading->err) : rc;
}

static json_t *attribute_of(json_t *record, const char *key)
{
    return json_object_get(json_object_get(record, "attributes"), key);
}

static bool is_output(json_t *record)
{
    return strcmp(rd_json_text(record, "kind"), "output") == 0;
}

/* Inputs */

static int append_matches(const struct explanation *e, const struct rd_filter *filter, json_t *records)
{
    struct rd_cursor *cursor = NULL;
    const struct rd_record *record;
    int rc = rd_cursor_open(&cursor, e->reading->run, filter, e->reading->err);
    while (rc >= 0 && json_array_size(records) < MOST_INPUTS &&
           (rc = rd_cursor_next(cursor, &record, e->reading->err)) > 0)
        json_array_append_new(records, rd_cursor_object(cursor));
    rd_cursor_close(cursor);
    return rd_min(rc, 0);
}

/* A link names no model and no phase. It is of the output's own, unless that has no such record. */
static int append_inputs(const struct explanation *e, json_t *output, const struct rd_filter *filter, json_t *inputs)
{
    struct rd_filter own = *filter;
    own.model = rd_json_text(output, "model");
    own.phases = 1U << rd_phase_named(rd_json_text(output, "phase"));
    size_t count = json_array_size(inputs);
    int rc = append_matches(e, &own, inputs);
    bool is_linked = json_array_size(attribute_of(output, "inputs")) > 0;
    return rc == 0 && is_linked && json_array_size(inputs) == count ? append_matches(e, filter, inputs) : rc;
}

/* Sets `whole` if each input's record was found. With no links, the call's own input records are all that it read. */
static int read_inputs(const struct explanation *e, json_t *output, json_t *inputs, bool *whole)
{
    json_t *links = attribute_of(output, "inputs");
    struct rd_filter filter = rd_filter_around(rd_origin_address(e->origin, e->origin->cause.first));
    filter.flags |= RD_FILTER_CALL;
    *whole = true;
    if (json_array_size(links) == 0) {
        filter.name = rd_json_text(output, "name");
        filter.kinds = 1U << RD_KIND_INPUT;
        filter.call = (uint32_t)rd_json_int(output, "call");
        return append_inputs(e, output, &filter, inputs);
    }
    filter.flags |= RD_FILTER_INDEX;
    int rc = 0;
    for (size_t i = 0; i < json_array_size(links) && rc == 0; i++) {
        json_t *link = json_array_get(links, i);
        const char *kind = json_string_value(json_array_get(link, 1));
        filter.name = json_string_value(json_array_get(link, 0));
        filter.kinds = 1U << (kind && strcmp(kind, "input") == 0 ? RD_KIND_INPUT : RD_KIND_OUTPUT);
        filter.index = (uint32_t)json_integer_value(json_array_get(link, 2));
        filter.call = (uint32_t)json_integer_value(json_array_get(link, 3));
        rc = filter.name ? append_inputs(e, output, &filter, inputs) : 0;
    }
    *whole = json_array_size(inputs) == json_array_size(links);
    return rc;
}

static void say_range(json_t *summary, const char *subject, json_t *record)
{
    json_t *stats = json_object_get(record, "stats");
    char *shape = json_dumps(json_object_get(record, "shape"), 0);
    struct rd_error range = {.message = "with no finite value"};
    if (json_is_number(json_object_get(stats, "min")))
        rd_format(&range, "from %.5g to %.5g", json_number_value(json_object_get(stats, "min")),
                  json_number_value(json_object_get(stats, "max")));
    static const char *const counts[][2] = {
        {"zeros", "zeros"}, {"nan", "NaN"}, {"pos_inf", "+inf"}, {"neg_inf", "-inf"}};
    const char *joint = "; it has";
    for (size_t i = 0; i < rd_countof(counts); i++) {
        json_int_t count = rd_json_int(stats, counts[i][0]);
        struct rd_error before = range;
        if (count)
            rd_format(&range, "%s%s %lld %s", before.message, joint, count,
                      count == 1 && i == 0 ? "zero" : counts[i][1]);
        joint = count ? "," : joint;
    }
    rd_say(summary, "%s is %s %s, %s.", subject, rd_json_text(record, "dtype"), shape ? shape : "", range.message);
    free(shape);
}

/* Places */

static const char *text_at(json_t *object, const char *key)
{
    const char *text = rd_json_text(object, key);
    return text ? text : "";
}

/* Add a sentence that ends with the operator and its line, and then the line's source. */
static void say_place(json_t *summary, const char *opening, json_t *place)
{
    const char *phase = text_at(place, "phase"), *module = rd_json_text(place, "module");
    struct rd_error where = {.message = "in the update of the weights"};
    if (strcmp(phase, "optimizer") != 0)
        rd_format(&where, "in the %s pass %s%s", phase, module ? "of " : "outside the model", module ? module : "");
    if (!*text_at(place, "file")) {
        rd_say(summary, "%s %s, %s.", opening, text_at(place, "op"), where.message);
        return;
    }
    rd_say(summary, "%s %s, %s, at %s:%lld%s", opening, text_at(place, "op"), where.message, text_at(place, "file"),
           rd_json_int(place, "line"), *text_at(place, "source") ? ":" : ".");
    if (*text_at(place, "source"))
        rd_say(summary, "    %s", text_at(place, "source"));
}

static int say_other_place(const struct explanation *e, const char *opening, struct rd_spot spot, json_t *suspects)
{
    json_t *record = NULL;
    int rc = spot.is_set ? read_record(e, spot, &record) : 0;
    if (record)
        say_place(e->summary, opening, attribute_of(record, "operator"));
    if (record && suspects)
        json_array_append(suspects, json_object_get(record, "name"));
    json_decref(record);
    return rc;
}

static const char *mask_hint(const char *op)
{
    if (strstr(op, "softmax") || strstr(op, "attention"))
        return " A softmax makes NaN of a row that is all masked, or whose scores overflow.";
    if (strstr(op, "mul") || strstr(op, "mm"))
        return " Zero times infinity is NaN.";
    return strstr(op, "loss") ? " A label may be one of the masked classes." : "";
}

/* For a bad record that is an operator's output. */
static int blame_operator(const struct explanation *e, json_t *record, json_t *inputs, bool *certain)
{
    int rc = read_inputs(e, record, inputs, certain);
    say_place(e->summary, "It arose in", attribute_of(record, "operator"));
    for (size_t i = 0; i < rd_min(json_array_size(inputs), MOST_INPUTS_IN_WORDS); i++) {
        struct rd_error subject;
        rd_format(&subject, "Input %zu", i);
        say_range(e->summary, subject.message, json_array_get(inputs, i));
    }
    say_range(e->summary, "The result", record);
    if (!*certain)
        rd_say(e->summary, "An input of that operator has no record, so it may have been bad already.");
    if (e->origin->cause.took_mask)
        rd_say(e->summary, "A mask's infinity goes into it.%s", mask_hint(text_at(record, "op_type")));
    if (e->origin->cause.is_literal)
        rd_say(e->summary, "The program gave it that value as a plain number%s.",
               e->origin->cause.sort == RD_CAUSE_MASK ? ", as for a mask" : ", so look at the code that computes it");
    return rc;
}

/* For a bad record that no operator computed. Returns the operator that may have made it so, or NULL. */
static json_t *blame_input(const struct explanation *e, json_t *record)
{
    json_t *writer = attribute_of(record, "unseen_writer");
    if (is_output(record)) {
        say_place(e->summary, "It was bad already when it became a tensor, in", attribute_of(record, "operator"));
        say_range(e->summary, "That tensor", record);
        rd_say(e->summary, "So look at the data.");
        return NULL;
    }
    say_place(e->summary, "It was bad already when it was read by", attribute_of(record, "operator"));
    say_range(e->summary, "That input", record);
    if (e->origin->cause.sort == RD_CAUSE_ALLOCATION) {
        say_place(e->summary, "Its memory may never have been written, or a kernel of your own wrote it. It is from",
                  writer);
    } else if (writer) {
        say_place(e->summary, "This rank saw nothing bad in it before", writer);
    } else if (json_array_size(attribute_of(record, "inputs")) > 0) {
        rd_say(e->summary,
               "It was finite when an operator last wrote it. So other code has changed it since: a kernel of "
               "your own, NumPy, compiled code, or an operator that was not selected.");
    } else {
        rd_say(e->summary,
               "No operator was seen to make it in this step or the one before. Look at the data, the weights, "
               "earlier steps (with --strict), and code that was not selected.");
    }
    return writer;
}

static void say_reach(const struct explanation *e)
{
    static const char *const fates[RD_ROLE_END] = {
        [RD_ROLE_LOSS] = "it reached the loss",
        [RD_ROLE_OUTPUT] = "it reached the model's output",
        [RD_ROLE_GRADIENT] = "it reached a gradient",
        [RD_ROLE_WEIGHT] = "it reached a weight",
        [RD_ROLE_STATE] = "it reached a tensor that outlives the step, such as a buffer or the optimizer's state",
        [RD_ROLE_EXCEPTION] = "it was in a tensor that nothing was computed from when the job raised an exception",
    };
    const struct rd_origin *origin = e->origin;
    if (origin->reached)
        rd_say(e->summary, "That was at step %" PRId64 " on rank %u, and %s%s.", origin->cause.first.step, origin->rank,
               fates[origin->reached], origin->reached_step == origin->cause.first.step ? "" : " at a later step");
}

static json_t *origin_object(const struct rd_origin *origin, json_t *place, json_t *record, json_t *inputs)
{
    json_t *object = json_is_object(place) ? json_copy(place) : NULL;
    json_object_update_new(object, json_pack("{sO sO sO sO ss? sO sO}", "name", json_object_get(record, "name"), "call",
                                             json_object_get(record, "call"), "step", json_object_get(record, "step"),
                                             "rank", json_object_get(record, "rank"), "reaches",
                                             rd_role_names[origin->reached], "inputs", inputs, "record", record));
    return object;
}

int rd_origin_explain(struct rd_reading *reading, const struct rd_origin *origin, json_t *answer)
{
    struct explanation e = {.reading = reading, .origin = origin, .summary = json_object_get(answer, "summary")};
    json_t *record;
    int rc = read_record(&e, origin->cause.first, &record);
    if (rc < 0)
        return rc;
    json_t *inputs = json_array(), *suspects = json_object_get(answer, "suspects");
    json_t *place = attribute_of(record, "operator");
    bool certain = false;
    if (is_output(record) && origin->cause.sort != RD_CAUSE_OUTSIDE)
        rc = blame_operator(&e, record, inputs, &certain);
    else
        place = blame_input(&e, record);

    json_t *object = origin_object(origin, place, record, inputs);
    if (object) {
        json_t *module = json_object_get(object, "module");
        json_t *source = json_is_string(module) ? module : json_object_get(record, "name");
        json_object_set(answer, "source", source);
        json_array_append(suspects, source);
        json_object_set_new(answer, "origin", object);
    }
    json_object_set_new(answer, "certain", json_boolean(certain && !origin->cause.rival.is_set));
    say_reach(&e);
    if (rc == 0)
        rc = say_other_place(&e, "Its infinity became NaN in", origin->cause.first_nan, NULL);
    if (rc == 0)
        rc = say_other_place(&e, "Other bad values joined it on the way. They began later, at", origin->cause.rival,
                             suspects);
    json_decref(inputs);
    json_decref(record);
    return rc;
}

int rd_origin_say_unread(struct rd_reading *reading, const struct rd_origin *origin, json_t *summary)
{
    struct explanation e = {.reading = reading, .origin = origin, .summary = summary};
    struct rd_error opening;
    rd_format(&opening,
              "Some ended in a tensor that no operator read, as a metric does. The first, at step %" PRId64
              ", arose in",
              origin->cause.first.step);
    return say_other_place(&e, opening.message, origin->cause.first, NULL);
}
