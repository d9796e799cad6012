/* What an answer looked at, as JSON and in words. */
#include "analysis/coverage.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A sentence has one word for all kinds of gradient. */
static const char *const kind_words[RD_KIND_END + 1] = {
    [RD_KIND_TENSOR] = "tensors",        [RD_KIND_INPUT] = "inputs",
    [RD_KIND_OUTPUT] = "outputs",        [RD_KIND_GRAD_INPUT] = "gradients",
    [RD_KIND_GRAD_OUTPUT] = "gradients", [RD_KIND_PARAM] = "parameters",
    [RD_KIND_PARAM_GRAD] = "gradients",  [RD_KIND_WORKSPACE] = "workspaces",
    [RD_KIND_BUFFER] = "buffers",        [RD_KIND_OPTIMIZER_STATE] = "optimizer states",
    [RD_KIND_UPDATED_PARAM] = "updates", [RD_KIND_UPDATE] = "updates",
    [RD_KIND_LOSS] = "losses",           [RD_KIND_RATE] = "rates",
    [RD_KIND_GRAD_NORM] = "gradients",   [RD_KIND_END] = "other records",
};

/* The place of the first rank that is not below this one. */
static size_t find_rank(const struct rd_coverage *c, uint32_t rank)
{
    size_t low = 0, high = c->rank_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (c->ranks[middle] < rank)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

int rd_coverage_grow(struct rd_coverage *c, uint32_t tap, uint32_t rank, int64_t step)
{
    if (!rd_grow(&c->ranks, &c->rank_capacity, c->rank_count + 1, sizeof(*c->ranks)) ||
        !rd_grow(&c->taps, &c->tap_capacity, (size_t)tap + 1, sizeof(*c->taps)))
        return -ENOMEM;
    if (!c->rank_count)
        c->first_step = c->last_step = step;
    size_t at = find_rank(c, rank);
    if (at == c->rank_count || c->ranks[at] != rank) {
        memmove(c->ranks + at + 1, c->ranks + at, (c->rank_count - at) * sizeof(*c->ranks));
        c->ranks[at] = rank;
        c->rank_count++;
    }
    c->last_rank = rank;
    return 0;
}

json_t *rd_coverage_object(const struct rd_coverage *c, const struct rd_catalog *catalog)
{
    bool has_kind[RD_KIND_END + 1] = {false};
    struct rd_table names = {0};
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

void rd_coverage_free(struct rd_coverage *c)
{
    free(c->taps);
    free(c->ranks);
    *c = (struct rd_coverage){0};
}
