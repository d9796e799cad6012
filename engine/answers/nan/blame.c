#include "answers/nan/blame.h"

#include <assert.h>
#include <stdlib.h>

#include "model/graph.h"

struct node {
    uint32_t tap;
    bool has_neg_inf;
    bool is_alias; /* It is the tensor whose gradient is bad. A module may hand on its input as it is. */
    bool is_later; /* It was computed from that tensor. */
};

struct walk {
    struct rd_blame *blame;
    struct rd_reading *reading;
    const struct rd_record *bad;
    struct rd_graph graph;
    struct node *nodes;
    size_t capacity;
    bool is_direct; /* The bad record's op took its sources as they were, and all of them have a record. */
    bool is_final, had_earlier_sum;
};

/* All before the last dot. */
static size_t owner_length(const char *parameter)
{
    const char *dot = strrchr(parameter, '.');
    return dot ? (size_t)(dot - parameter) : strlen(parameter);
}

static bool is_owner(const char *name, const char *parameter)
{
    return strlen(name) == owner_length(parameter) && !strncmp(name, parameter, strlen(name));
}

static const char *name_of(const struct walk *w, uint32_t tap)
{
    return w->reading->catalog.taps[tap].name;
}

static void add_user(struct walk *w, struct rd_user user)
{
    struct rd_blame *blame = w->blame;
    for (size_t i = 0; i < blame->user_count; i++)
        if (!strcmp(name_of(w, blame->users[i].tap), name_of(w, user.tap)))
            return;
    if (blame->user_count < RD_MOST_NEIGHBOURS)
        blame->users[blame->user_count++] = user;
}

/* The gradient of a model's own input is that of a tensor with users, like an output's. No op shares it. */
static bool is_sum_of_users(const struct rd_record *bad)
{
    return bad->kind == RD_KIND_GRAD_OUTPUT || (bad->kind == RD_KIND_GRAD_INPUT && bad->tap_flags & RD_TAP_MODEL);
}

/* The records come in the order of the forward pass, so a tensor is met before its users. */
static void follow_output(struct walk *w, const struct rd_record *r, uint32_t number, const struct rd_facts *facts)
{
    struct node *node = &w->nodes[number];
    bool is_user = false, is_later = false;
    for (uint32_t i = 0; i < rd_graph_source_count(&w->graph, number); i++) {
        uint32_t source = rd_graph_source(&w->graph, number, i);
        is_user |= source != RD_NONE && w->nodes[source].is_alias;
        is_later |= source != RD_NONE && w->nodes[source].is_later;
    }
    uint32_t kind = w->bad->kind == RD_KIND_GRAD_OUTPUT ? RD_KIND_OUTPUT : RD_KIND_INPUT;
    bool is_bad_tensor =
        r->kind == kind && r->index == w->bad->index && r->call == w->bad->call && !strcmp(r->name, w->bad->name);
    if (is_bad_tensor)
        w->blame->are_users_known = facts->is_from_graph || kind == RD_KIND_INPUT;
    node->is_alias = is_bad_tensor || (is_user && facts->is_same);
    node->is_later = !node->is_alias && (is_user || is_later);
    bool is_output = r->kind == RD_KIND_OUTPUT;
    if (node->is_alias && r->tap_flags & RD_TAP_MODEL && is_output)
        add_user(w, (struct rd_user){.tap = node->tap, .is_loss = true});
    else if (is_user && !node->is_alias)
        add_user(
            w, (struct rd_user){.tap = node->tap, .is_direct = is_output && facts->is_direct, .is_distant = is_later});
}

static void list_sources(struct walk *w, uint32_t number, const struct rd_facts *facts)
{
    struct rd_blame *blame = w->blame;
    for (uint32_t i = 0; i < rd_graph_source_count(&w->graph, number); i++) {
        uint32_t source = rd_graph_source(&w->graph, number, i);
        if (source == RD_NONE) { /* It may have been dropped. */
            blame->source_count = 0;
            return;
        }
        const char *name = name_of(w, w->nodes[source].tap);
        assert(name);
        if (w->nodes[source].has_neg_inf && !blame->masked_source) /* An earlier record can have no other fault. */
            blame->masked_source = name;
        size_t at = 0;
        while (at < blame->source_count && strcmp(blame->sources[at], name) != 0)
            at++;
        if (at == blame->source_count && at < RD_MOST_NEIGHBOURS)
            blame->sources[blame->source_count++] = name;
    }
    w->is_direct = facts->is_direct;
    blame->is_mask_handed_on = facts->is_same && blame->masked_source;
}

static int add_node(struct walk *w, const struct rd_record *r, uint32_t tap)
{
    const struct rd_facts *facts = rd_record_facts(w->reading, r);
    int number = rd_graph_add(&w->graph, &w->reading->catalog.taps[tap], r->call, facts);
    if (number < 0 || !rd_grow(&w->nodes, &w->capacity, (size_t)number + 1, sizeof(*w->nodes)))
        return -ENOMEM;
    w->nodes[number] = (struct node){.tap = tap, .has_neg_inf = r->stats && r->stats->neg_inf};
    if (r->seq == w->bad->seq)
        list_sources(w, (uint32_t)number, facts);
    if (is_sum_of_users(w->bad))
        follow_output(w, r, (uint32_t)number, facts);
    return 0;
}

/* Ops that share an input have one gradient for it, which is the sum of theirs. */
static void find_sharers(struct walk *w, const struct rd_record *r, uint32_t tap)
{
    bool is_next = r->seq == w->bad->seq + w->blame->user_count;
    if (r->seq == w->bad->seq || (is_next && r->stats && w->bad->stats && r->stats->hash == w->bad->stats->hash))
        add_user(w, (struct rd_user){.tap = tap, .is_direct = true});
}

static void meet_earlier(struct walk *w, const struct rd_record *r)
{
    struct rd_blame *blame = w->blame;
    const char *name = w->bad->name;
    if (r->kind == RD_KIND_INPUT && r->call == w->bad->call && !strcmp(r->name, name)) {
        blame->has_inputs = true;
        blame->has_masked_input |= r->stats && r->stats->neg_inf;
    }
    blame->has_parameters |= r->kind == RD_KIND_PARAM && is_owner(name, r->name);
    blame->owner_had_gradient |= r->kind == RD_KIND_GRAD_OUTPUT && is_owner(r->name, name);
    w->had_earlier_sum |= r->kind == RD_KIND_PARAM_GRAD && !strcmp(r->name, name);
}

static int meet(void *arg, struct rd_cursor *cursor, uint32_t tap)
{
    struct walk *w = arg;
    const struct rd_record *r = &cursor->record;
    if (r->tap_flags & RD_TAP_OPERATOR || strcmp(r->model, w->bad->model) != 0)
        return 0;
    if (r->seq < w->bad->seq)
        meet_earlier(w, r);
    if (w->bad->kind == RD_KIND_GRAD_INPUT && !is_sum_of_users(w->bad) && r->kind == RD_KIND_GRAD_INPUT)
        find_sharers(w, r, tap);
    bool is_of_forward = r->kind == RD_KIND_INPUT || r->kind == RD_KIND_OUTPUT;
    return is_of_forward ? add_node(w, r, tap) : 0;
}

static void add_suspect(struct rd_blame *blame, const char *name)
{
    blame->suspects[blame->suspect_count++] = (struct rd_suspect){.name = name, .length = name ? strlen(name) : 0};
}

static void name_source(struct rd_blame *blame, const char *name)
{
    add_suspect(blame, name);
    blame->has_source = true;
}

/* A tensor's gradient is the sum of what its users send back. Even one user is never certain, since the tensor may have
 * another that leads to no record. */
static void suspect_users(struct walk *w)
{
    struct rd_blame *blame = w->blame;
    if (blame->user_count == 1) {
        if (!blame->users->is_loss)
            name_source(blame, name_of(w, blame->users->tap));
        return;
    }
    for (int is_distant = 0; is_distant < 2; is_distant++)
        for (const struct rd_user *user = blame->users; user < blame->users + blame->user_count; user++)
            if (user->is_distant == is_distant)
                add_suspect(blame, user->is_loss ? NULL : name_of(w, user->tap));
}

static void assign(struct walk *w)
{
    struct rd_blame *blame = w->blame;
    const struct rd_record *bad = w->bad;
    blame->was_finite_as_sum = w->is_final && w->had_earlier_sum;
    if (bad->kind == RD_KIND_GRAD_OUTPUT) {
        if (!blame->are_users_known && !(blame->user_count == 1 && blame->users->is_loss))
            blame->user_count = 0;
        suspect_users(w);
    } else if (bad->kind == RD_KIND_GRAD_INPUT && blame->user_count > (is_sum_of_users(bad) ? 0 : 1)) {
        suspect_users(w);
    } else if (bad->kind == RD_KIND_OUTPUT) {
        name_source(blame, blame->is_mask_handed_on ? blame->masked_source : bad->name);
        blame->is_certain = blame->is_mask_handed_on || w->is_direct || blame->has_inputs;
    } else {
        name_source(blame, bad->name);
        if (bad->kind == RD_KIND_PARAM_GRAD && !blame->was_finite_as_sum)
            blame->suspects->length = owner_length(bad->name);
    }
}

int rd_blame_find(struct rd_blame *blame, struct rd_reading *reading, const struct rd_record *bad)
{
    const struct rd_facts *facts = rd_record_facts(reading, bad);
    *blame = (struct rd_blame){.update = facts->update};
    struct walk w = {.blame = blame, .reading = reading, .bad = bad, .is_final = facts->is_final};
    struct rd_filter step = rd_filter_around(rd_address_of(bad));
    step.phases = 1U << bad->phase;
    int rc = rd_reading_walk(reading, &step, meet, &w);
    assign(&w);
    rd_graph_free(&w.graph);
    free(w.nodes);
    return rc;
}
