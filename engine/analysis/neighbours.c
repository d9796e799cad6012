#include "analysis/neighbours.h"

#include <string.h>

#include "stats/stats.h"

struct walk {
    struct rd_neighbours *found;
    struct rd_catalog *catalog;
    const char *name, *model, *kind;
    uint32_t index, call;
    uint64_t seq;
    const char *hash; /* Or NULL. */

    json_t *source_keys; /* The sources of the bad record that have not been met yet. */
    json_t *aliases;     /* The keys of the tensor whose gradient is bad. A module may hand on its input as it is. */
    json_t *later;       /* The keys of the outputs that were computed from that tensor. */
};

size_t rd_owner_length(const char *parameter)
{
    const char *dot = strrchr(parameter, '.');
    return dot ? (size_t)(dot - parameter) : strlen(parameter);
}

json_t *rd_flow_key(const char *name, const char *kind, json_int_t index, json_int_t call)
{
    return json_sprintf("%s %lld %lld %s", kind ? kind : "", index, call, name ? name : "");
}

json_t *rd_flow_key_of_source(json_t *source, uint32_t call)
{
    return rd_flow_key(json_string_value(json_array_get(source, 0)), json_string_value(json_array_get(source, 1)),
                       json_integer_value(json_array_get(source, 2)),
                       (int32_t)json_integer_value(json_array_get(source, 3)) + (json_int_t)call);
}

static json_t *key_of_record(const struct rd_record *r)
{
    return rd_flow_key(r->name, rd_kind_name(r->kind), r->index, r->call);
}

/* These three take over the key. */
static void set_add(json_t *set, json_t *key)
{
    json_object_set(set, json_string_value(key), json_true());
    json_decref(key);
}

static bool set_has(json_t *set, json_t *key)
{
    bool has = json_object_get(set, json_string_value(key));
    json_decref(key);
    return has;
}

static bool set_remove(json_t *set, json_t *key)
{
    bool had = json_object_del(set, json_string_value(key)) == 0;
    json_decref(key);
    return had;
}

static bool lists_any(json_t *flow, uint32_t call, json_t *set)
{
    size_t i;
    json_t *source;
    json_array_foreach (json_object_get(flow, "from"), i, source)
        if (set_has(set, rd_flow_key_of_source(source, call)))
            return true;
    return false;
}

static bool says(json_t *flow, const char *key)
{
    return json_is_true(json_object_get(flow, key));
}

static void add_user(struct walk *walk, struct rd_user user)
{
    struct rd_neighbours *found = walk->found;
    for (size_t i = 0; i < found->user_count; i++)
        if (!strcmp(walk->catalog->taps[found->users[i].tap_number].name, walk->catalog->taps[user.tap_number].name))
            return;
    if (found->user_count < RD_MAX_USERS)
        found->users[found->user_count++] = user;
}

/* The records come in the order of the forward pass, so a tensor is met before its users. */
static void follow_output(struct walk *walk, const struct rd_record *r, uint32_t tap)
{
    bool is_bad_tensor =
        r->kind == RD_KIND_OUTPUT && r->index == walk->index && r->call == walk->call && !strcmp(r->name, walk->name);
    if (!is_bad_tensor && (!json_object_size(walk->aliases) || !r->attributes))
        return;
    json_t *attributes = json_loads(r->attributes ? r->attributes : "{}", 0, NULL);
    json_t *flow = json_object_get(attributes, "flow");
    bool is_user = lists_any(flow, r->call, walk->aliases);
    if (is_bad_tensor)
        walk->found->users_known = says(flow, "graph");

    if (is_bad_tensor || (is_user && says(flow, "same"))) {
        set_add(walk->aliases, key_of_record(r));
        if (r->tap_flags & RD_TAP_MODEL && r->kind == RD_KIND_OUTPUT)
            add_user(walk, (struct rd_user){.tap_number = tap, .is_loss = true});
    } else if (is_user) {
        struct rd_user user = {
            .tap_number = tap,
            .direct = r->kind == RD_KIND_OUTPUT && says(flow, "direct"),
            .distant = lists_any(flow, r->call, walk->later),
        };
        add_user(walk, user);
        set_add(walk->later, key_of_record(r));
    } else if (lists_any(flow, r->call, walk->later)) {
        set_add(walk->later, key_of_record(r));
    }
    json_decref(attributes);
}

/* Ops that share an input have one gradient for it, which is the sum of theirs. */
static void find_sharers(struct walk *walk, const struct rd_record *r, uint32_t tap)
{
    char hash[17] = "";
    if (r->stats)
        snprintf(hash, sizeof(hash), "%016" PRIx64, r->stats->hash);
    if (r->seq == walk->seq ||
        (walk->hash && r->seq == walk->seq + walk->found->user_count && !strcmp(hash, walk->hash)))
        add_user(walk, (struct rd_user){.tap_number = tap, .direct = true});
}

static bool is_owner(const char *name, const char *parameter)
{
    return strlen(name) == rd_owner_length(parameter) && !strncmp(name, parameter, strlen(name));
}

static void meet_earlier(struct walk *walk, const struct rd_record *r)
{
    struct rd_neighbours *found = walk->found;
    bool masked = r->stats && r->stats->neg_inf; /* An earlier record can have no other fault. */
    if (json_object_size(walk->source_keys) && set_remove(walk->source_keys, key_of_record(r)) && masked &&
        !found->masked_source)
        found->masked_source = json_string(r->name);
    if (r->kind == RD_KIND_INPUT && r->call == walk->call && !strcmp(r->name, walk->name)) {
        found->has_inputs = true;
        found->has_masked_input |= masked;
    }
    if (r->kind == RD_KIND_PARAM && is_owner(walk->name, r->name))
        found->has_parameters = true;
    if (r->kind == RD_KIND_GRAD_OUTPUT && is_owner(r->name, walk->name))
        found->owner_had_gradient = true;
    if (r->kind == RD_KIND_PARAM_GRAD && !strcmp(r->name, walk->name))
        found->had_earlier_sum = true;
}

static void meet(struct walk *walk, const struct rd_record *r, uint32_t tap)
{
    if (r->tap_flags & RD_TAP_OPERATOR || strcmp(r->model, walk->model) != 0)
        return;
    if (r->seq < walk->seq)
        meet_earlier(walk, r);
    if (!strcmp(walk->kind, "grad_output") && (r->kind == RD_KIND_OUTPUT || r->kind == RD_KIND_INPUT))
        follow_output(walk, r, tap);
    if (!strcmp(walk->kind, "grad_input") && r->kind == RD_KIND_GRAD_INPUT)
        find_sharers(walk, r, tap);
}

static void list_sources(struct walk *walk, json_t *flow)
{
    size_t i;
    json_t *source;
    json_array_foreach (json_object_get(flow, "from"), i, source) {
        json_t *name = json_array_get(source, 0);
        if (!json_is_string(name))
            continue;
        set_add(walk->source_keys, rd_flow_key_of_source(source, walk->call));
        bool listed = false;
        for (size_t j = 0; j < json_array_size(walk->found->sources); j++)
            listed |= json_equal(name, json_array_get(walk->found->sources, j));
        if (!listed)
            json_array_append(walk->found->sources, name);
    }
}

static int read_step(struct walk *walk, struct rd_run *run, json_t *bad, struct rd_error *err)
{
    struct rd_filter step = {
        .size = sizeof(step),
        .flags = RD_FILTER_STEPS | RD_FILTER_RANK | RD_FILTER_ATTEMPT,
        .first_step = rd_json_int(bad, "step"),
        .last_step = rd_json_int(bad, "step"),
        .rank = (uint32_t)rd_json_int(bad, "rank"),
        .attempt = (uint32_t)rd_json_int(bad, "attempt"),
        .phases = 1U << rd_phase_named(rd_json_text(bad, "phase")),
    };
    struct rd_cursor *cursor = NULL;
    const struct rd_record *r;
    int rc = rd_cursor_open(&cursor, run, &step, err);
    while (rc >= 0 && (rc = rd_cursor_next(cursor, &r, err)) > 0) {
        int tap = rd_catalog_tap(walk->catalog, cursor);
        if (tap < 0)
            rc = rd_fail_memory(err);
        else
            meet(walk, r, (uint32_t)tap);
    }
    rd_cursor_close(cursor);
    return rc;
}

int rd_neighbours_find(struct rd_neighbours *found, struct rd_run *run, struct rd_catalog *catalog, json_t *bad,
                       struct rd_error *err)
{
    *found = (struct rd_neighbours){.sources = json_array()};
    const char *model = rd_json_text(bad, "model");
    struct walk walk = {
        .found = found,
        .catalog = catalog,
        .name = rd_json_text(bad, "name"),
        .model = model ? model : "",
        .kind = rd_json_text(bad, "kind"),
        .index = (uint32_t)rd_json_int(bad, "index"),
        .call = (uint32_t)rd_json_int(bad, "call"),
        .seq = (uint64_t)rd_json_int(bad, "seq"),
        .hash = rd_json_text(json_object_get(bad, "stats"), "hash"),
        .source_keys = json_object(),
        .aliases = json_object(),
        .later = json_object(),
    };
    json_t *flow = json_object_get(json_object_get(bad, "attributes"), "flow");
    list_sources(&walk, flow);
    found->is_final = json_is_true(json_object_get(json_object_get(bad, "attributes"), "final"));
    int rc = walk.name && walk.kind ? read_step(&walk, run, bad, err) : 0;

    bool saw_sources = json_object_size(walk.source_keys) == 0; /* One may have been dropped. */
    found->direct = saw_sources && says(flow, "direct");
    found->same = saw_sources && says(flow, "same");
    if (!saw_sources)
        json_array_clear(found->sources);
    for (size_t i = 0; i < found->user_count; i++)
        found->users[i].tap = &catalog->taps[found->users[i].tap_number];
    json_decref(walk.source_keys);
    json_decref(walk.aliases);
    json_decref(walk.later);
    return rc;
}

void rd_neighbours_free(struct rd_neighbours *neighbours)
{
    json_decref(neighbours->sources);
    json_decref(neighbours->masked_source);
}
