#include "present/words.h"

#include <stdio.h>

#include "answers/values/layouts.h"

json_t *rd_copy_object(const struct rd_copy *copy)
{
    return copy ? rd_record_object(&copy->record, copy->segment, copy->sealed) : NULL;
}

json_t *rd_list_texts(const struct rd_table *table)
{
    json_t *list = json_array();
    for (size_t i = 0; i < table->count; i++)
        json_array_append_new(list, json_string_nocheck(rd_table_text(table, i)));
    return list;
}

json_t *rd_position_array(uint64_t number, const int64_t *shape, uint32_t ndim)
{
    json_t *position = json_array();
    for (uint32_t d = ndim; d-- > 0;) {
        uint64_t size = (uint64_t)shape[d];
        json_array_insert_new(position, 0, json_integer((json_int_t)(number % size)));
        number /= size;
    }
    return position;
}

json_t *rd_value_object(double value)
{
    if (isfinite(value))
        return json_real(value);
    if (isnan(value))
        return json_string("nan");
    return json_string(value > 0 ? "inf" : "-inf");
}

struct rd_error rd_subject_of(uint32_t kind, const char *name, uint32_t index)
{
    struct rd_error subject;
    if (kind == RD_KIND_RATE)
        rd_format(&subject, "The learning rate of group %u", index);
    else if (kind == RD_KIND_OPTIMIZER_STATE)
        rd_format(&subject, "The optimizer's state %.200s", name);
    else if (kind == RD_KIND_BUFFER)
        rd_format(&subject, "The buffer %.200s", name);
    else
        rd_format(&subject, "%.200s", name);
    return subject;
}

struct rd_label rd_label_of(const struct rd_catalog *catalog, const struct rd_copy *copy)
{
    struct rd_label label = {""};
    if (!copy)
        return label;
    const struct rd_record *r = &copy->record;
    const char *model = catalog && catalog->models.count > 1 ? r->model : "",
               *phase = r->phase ? rd_phase_name(r->phase) : "";
    /* "%.0u" prints nothing for 0. */
    snprintf(label.text, sizeof(label.text), "%s%s%s (%s%s%.0u%s%.0u%s%s)", model, *model ? " / " : "", r->name,
             rd_kind_text(r->kind), r->index ? " " : "", r->index, r->call ? ", call " : "", r->call,
             *phase ? ", " : "", phase);
    return label;
}

struct rd_error rd_list_in_words(json_t *items, size_t most, const char *conjunction)
{
    struct rd_error text = {}, joint = {};
    size_t count = json_array_size(items);
    for (size_t i = 0; i < count && i <= most; i++) {
        struct rd_error before = text;
        json_t *item = json_array_get(items, i);
        if (i > 0)
            rd_format(&joint, i + 1 == count || i == most ? " %s " : ", ", conjunction);
        if (i == most && count > most + 1)
            rd_format(&text, "%s%s%zu more", before.message, joint.message, count - most);
        else if (json_is_string(item))
            rd_format(&text, "%s%s%.100s", before.message, joint.message, json_string_value(item));
        else
            rd_format(&text, "%s%s%lld", before.message, joint.message, json_integer_value(item));
    }
    return text;
}

struct rd_error rd_layout_text(uint32_t bits)
{
    static const struct {
        enum rd_layout_bit bit;
        const char *word;
    } words[] = {
        {RD_LAYOUT_TRANSPOSED, "transposed"}, {RD_LAYOUT_SLICE, "slice"},   {RD_LAYOUT_INTERLEAVED, "interleaved"},
        {RD_LAYOUT_REPEATED, "repeated"},     {RD_LAYOUT_PADDED, "padded"}, {RD_LAYOUT_ROWS, "rows"},
    };
    struct rd_error text = {.message = "same"};
    char *end = text.message;
    for (size_t i = 0; i < rd_countof(words); i++)
        if (bits & words[i].bit)
            end = stpcpy(end == text.message ? end : stpcpy(end, ", "), words[i].word);
    return text;
}

/* A sentence has one word for all kinds of gradient. */
static const char *const kind_words[RD_KIND_END + 1] = {
    [RD_KIND_TENSOR] = "tensors",
    [RD_KIND_INPUT] = "inputs",
    [RD_KIND_OUTPUT] = "outputs",
    [RD_KIND_GRAD_INPUT] = "gradients",
    [RD_KIND_GRAD_OUTPUT] = "gradients",
    [RD_KIND_PARAM] = "parameters",
    [RD_KIND_PARAM_GRAD] = "gradients",
    [RD_KIND_WORKSPACE] = "workspaces",
    [RD_KIND_BUFFER] = "buffers",
    [RD_KIND_OPTIMIZER_STATE] = "optimizer states",
    [RD_KIND_UPDATED_PARAM] = "updates",
    [RD_KIND_UPDATE] = "updates",
    [RD_KIND_LOSS] = "losses",
    [RD_KIND_RATE] = "rates",
    [RD_KIND_GRAD_NORM] = "gradients",
    [RD_KIND_CLIP] = "gradients",
    [RD_KIND_ROWS] = "rows",
    [RD_KIND_END] = "other records",
};

json_t *rd_coverage_object(const struct rd_coverage *c, const struct rd_catalog *catalog)
{
    bool has_kind[RD_KIND_END + 1] = {false};
    struct rd_table names = {};
    int rc = 0;
    for (size_t i = 0; i < c->tap_capacity && rc >= 0; i++) {
        if (!c->taps[i])
            continue;
        has_kind[rd_min(catalog->taps[i].kind, (uint32_t)RD_KIND_END)] = true;
        rc = rd_table_add(&names, catalog->taps[i].name);
    }
    json_int_t name_count = (json_int_t)names.count;
    rd_table_free(&names);
    if (rc < 0)
        return NULL;
    json_t *kinds = json_array();
    for (uint32_t kind = 0; kind <= RD_KIND_END; kind++)
        if (has_kind[kind])
            json_array_append_new(kinds, json_string(rd_kind_text(kind)));
    return json_pack("{sI so sI so so}", "names", name_count, "kinds", kinds, "ranks", (json_int_t)c->rank_count,
                     "first_step", c->rank_count ? json_integer(c->first_step) : json_null(), "last_step",
                     c->rank_count ? json_integer(c->last_step) : json_null());
}

/* Write a list such as "inputs, outputs and gradients". All the words together fit in 128 bytes. */
static void list_kinds(json_t *kinds, char list[128])
{
    const char *words[RD_KIND_END + 1];
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(kinds); i++) {
        const char *word = kind_words[rd_kind_named(json_string_value(json_array_get(kinds, i)))];
        size_t at = 0;
        while (at < count && strcmp(words[at], word) != 0)
            at++;
        if (at == count)
            words[count++] = word;
    }
    char *end = list;
    *end = 0;
    for (size_t i = 0; i < count; i++) {
        if (i > 0)
            end = stpcpy(end, i + 1 == count ? " and " : ", ");
        end = stpcpy(end, words[i]);
    }
}

struct rd_coverage_text rd_coverage_text(json_t *covered)
{
    json_int_t names = rd_json_int(covered, "names"), ranks = rd_json_int(covered, "ranks");
    json_int_t first = rd_json_int(covered, "first_step"), last = rd_json_int(covered, "last_step");
    char kinds[128], steps[56];
    list_kinds(json_object_get(covered, "kinds"), kinds);
    if (first == last)
        snprintf(steps, sizeof(steps), "step %lld", first);
    else
        snprintf(steps, sizeof(steps), "steps %lld to %lld", first, last);
    struct rd_coverage_text words;
    snprintf(words.text, sizeof(words.text), "the %s of %lld name%s, at %s, on %lld rank%s", kinds, names,
             names == 1 ? "" : "s", steps, ranks, ranks == 1 ? "" : "s");
    return words;
}

void rd_say_coverage(json_t *sentences, json_t *covered)
{
    if (rd_json_int(covered, "names"))
        rd_say(sentences, "That covers %s.", rd_coverage_text(covered).text);
}
