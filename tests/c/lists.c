/* Long lists of names: the indexes give what a naive matcher gives, and their cost does not grow as a square. */
#include <fnmatch.h>

#include "base/json.h"
#include "interpose.h"
#include "policy/select.h"
#include "support.h"

#define ROUNDS 400
#define TAPS 40
#define LONG 40000 /* A walk of the whole list for each name would take minutes. */

#define PICK(choices) ((choices)[next_random(&seed) % rd_countof(choices)])
static uint64_t seed;

static size_t below(size_t limit)
{
    return next_random(&seed) % limit;
}

static struct rd_config *config_of(json_t *document)
{
    struct rd_config *config;
    char *text = json_dumps(document, JSON_COMPACT);
    ok(rd_config_create(&config, &err));
    ok(rd_config_parse(config, text, strlen(text), &err));
    free(text);
    json_decref(document);
    return config;
}

static struct rd_config *config_of_list(json_t *list, bool watcher)
{
    return config_of(json_pack("{s{ss ss ss* so}}", "dump", "dump_path", "run", "dump_level", "op", "dump_scene",
                               watcher ? "watcher" : NULL, "dump_list", list));
}

static json_t *unmatched(const struct rd_config *config, const struct rd_tap_entry *taps, size_t count)
{
    const struct rd_tap_entry **pointers = calloc(count, sizeof(*pointers));
    for (size_t i = 0; i < count; i++)
        pointers[i] = &taps[i];
    json_t *warnings = json_array();
    rd_select_unmatched(config, pointers, count, warnings);
    free((void *)pointers);
    return warnings;
}

static bool naive_match(const char *selector, const struct rd_tap_entry *tap, bool glob)
{
    char name[64];
    snprintf(name, sizeof(name), "%s", tap->name);
    if (!strcmp(selector, name) || (glob && !fnmatch(selector, name, 0)))
        return true;
    char *dot = strrchr(name, '.');
    if (tap->kind != RD_KIND_PARAM || !dot)
        return false;
    *dot = 0;
    return !strcmp(selector, name) || (glob && !fnmatch(selector, name, 0));
}

static bool naive_any(json_t *list, const struct rd_tap_entry *tap, bool glob)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (naive_match(json_string_value(json_array_get(list, i)), tap, glob))
            return true;
    return false;
}

/* Half of the parts are letters and dots, so that patterns often match. */
static void random_text(char *text, const char *const *others, size_t other_count)
{
    static const char *const plain[] = {"a", "b", "."};
    *text = 0;
    for (size_t parts = 1 + below(5); parts > 0; parts--)
        text = stpcpy(text, below(2) ? PICK(plain) : others[below(other_count)]);
}

static json_t *random_patterns(void)
{
    static const char *const parts[] = {"*", "*", "*",  "?",   "[ab]", "[!a]", "[]a]",   "[!]a]",
                                        "[", "]", "\\", "\\*", "é",    "[a-]", "[\\]a]", "[[:alpha:]a]"};
    json_t *list = json_array();
    for (size_t count = 1 + below(12); count > 0; count--) {
        char text[80];
        random_text(text, parts, rd_countof(parts));
        json_array_append_new(list, json_string(text));
    }
    return list;
}

START_TEST(patterns_select_what_a_naive_matcher_selects)
{
    static const char *const parts[] = {"a", "b", "ab", "a", "b", "*", "[", "]", "é"};
    for (uint64_t round = 1; round <= 5 * (uint64_t)ROUNDS; round++) {
        seed = round;
        struct rd_config *config =
            config_of(json_pack("{s{so so so si}}", "ringdump", "include", random_patterns(), "exclude",
                                random_patterns(), "trigger_names", random_patterns(), "trigger_above", 1));
        const struct rd_settings *s = &config->settings;
        char names[TAPS][16];
        struct rd_tap_entry taps[TAPS];
        for (size_t i = 0; i < TAPS; i++) {
            random_text(names[i], parts, rd_countof(parts));
            taps[i] = (struct rd_tap_entry){
                .kind = i % 2 ? RD_KIND_PARAM : RD_KIND_OUTPUT, .model = "", .op_type = "", .name = names[i]};
            uint32_t verdict = rd_select_tap(config, 0, &taps[i]);
            bool on = naive_any(s->include, &taps[i], true) && !naive_any(s->exclude, &taps[i], true);
            expect_int((verdict & RD_TAP_ON) != 0, ==, on);
            expect_int((verdict & RD_TAP_JUDGE) != 0, ==, on && naive_any(s->trigger_names, &taps[i], true));
        }

        json_t *warnings = unmatched(config, taps, TAPS);
        json_t *const lists[] = {s->trigger_names, s->include, s->exclude};
        size_t warned = 0;
        for (size_t l = 0; l < rd_countof(lists); l++) {
            for (size_t i = 0; i < json_array_size(lists[l]); i++) {
                const char *pattern = json_string_value(json_array_get(lists[l], i));
                bool matched = false;
                for (size_t t = 0; t < TAPS; t++)
                    matched |= naive_match(pattern, &taps[t], true);
                if (!matched)
                    expect_contains(json_string_value(json_array_get(warnings, warned++)), pattern);
            }
        }
        expect_int(json_array_size(warnings), ==, warned);
        json_decref(warnings);
        rd_config_destroy(config);
    }
}

static const char *const op_names[] = {"a", "b", "c", "a.w", "b.w", "d"};
static const char *const op_types[] = {"Add", "Conv"};
static const char *const models[] = {"m", "n"};

static json_t *random_names(void)
{
    return json_pack("[ss]", PICK(op_names), PICK(op_names));
}

static json_t *random_entry(bool watcher)
{
    static const char *const positions[] = {"output0", "output1", "input0"};
    json_t *entry = json_object();
    if (below(3))
        json_object_set_new(entry, "layer", random_names());
    if (watcher) {
        json_object_set_new(entry, "watcher_nodes", random_names());
        return entry;
    }
    if (below(3) == 0)
        json_object_set_new(entry, "opname_blacklist",
                            json_pack("[{ss s[s]}]", "name", PICK(op_names), "pos", PICK(positions)));
    if (below(4) == 0)
        json_object_set_new(entry, "optype_blacklist",
                            json_pack("[{ss s[s]}]", "name", PICK(op_types), "pos", PICK(positions)));
    if (below(4) == 0)
        return entry;
    json_object_set_new(entry, "model_name", json_string(PICK(models)));
    if (below(2))
        json_object_set_new(entry, "opname_range",
                            json_pack("[{ss ss}]", "begin", PICK(op_names), "end", PICK(op_names)));
    return entry;
}

static struct rd_config *random_list_config(bool watcher)
{
    json_t *list = json_array();
    for (size_t count = 1 + below(6); count > 0; count--)
        json_array_append_new(list, random_entry(watcher));
    return config_of_list(list, watcher);
}

static struct rd_tap_entry random_tap(void)
{
    struct rd_tap_entry tap = {};
    tap.kind = below(3) ? RD_KIND_OUTPUT : RD_KIND_PARAM;
    tap.index = (uint32_t)below(2);
    tap.flags = below(4) ? 0 : RD_TAP_BY_NAME;
    tap.model = PICK(models);
    tap.op_type = PICK(op_types);
    tap.name = PICK(op_names);
    return tap;
}

static bool naive_banned(json_t *entry, const char *key, const char *name, const struct rd_tap_entry *tap)
{
    json_t *item = json_array_get(json_object_get(entry, key), 0);
    if (!item || tap->kind != RD_KIND_OUTPUT || strcmp(rd_json_text(item, "name"), name) != 0)
        return false;
    return !strcmp(json_string_value(json_array_get(json_object_get(item, "pos"), 0)),
                   tap->index ? "output1" : "output0");
}

enum range_state { RANGE_CLOSED, RANGE_OPEN, RANGE_AT_END };

static bool naive_walk(enum range_state *state, json_t *range, const char *name)
{
    if (!strcmp(rd_json_text(range, "begin"), name))
        *state = RANGE_OPEN;
    if (*state != RANGE_CLOSED && !strcmp(rd_json_text(range, "end"), name))
        *state = RANGE_AT_END;
    else if (*state == RANGE_AT_END)
        *state = RANGE_CLOSED;
    return *state != RANGE_CLOSED;
}

static void check_list_tap(const struct rd_config *config, struct rd_range_walk *walk, enum range_state *states)
{
    struct rd_tap_entry tap = random_tap();
    uint32_t expected = 0;
    bool named = !(tap.flags & RD_TAP_BY_NAME);
    bool banned = false;
    bool inside = false;
    for (size_t i = 0; i < json_array_size(config->acl.list); i++) {
        json_t *entry = json_array_get(config->acl.list, i);
        json_t *layer = json_object_get(entry, "layer");
        json_t *range = json_array_get(json_object_get(entry, "opname_range"), 0);
        const char *model = rd_json_text(entry, "model_name");
        if (model && strcmp(model, tap.model) != 0)
            continue;
        named |= naive_any(layer, &tap, false);
        if (naive_any(layer, &tap, false) || (!layer && !range))
            expected |= RD_TAP_ON;
        if (range) {
            expected |= RD_TAP_IF_IN_RANGE | RD_TAP_MOVES_RANGES;
            inside |= naive_walk(&states[i], range, tap.name);
        }
        banned |= naive_banned(entry, "opname_blacklist", tap.name, &tap);
        banned |= naive_banned(entry, "optype_blacklist", tap.op_type, &tap);
    }
    if (banned || !named)
        expected &= RD_TAP_MOVES_RANGES;
    expect_int(rd_select_tap(config, 0, &tap) & ~(uint32_t)(RD_TAP_PAYLOAD | RD_TAP_STATS), ==, expected);
    expect_int(rd_select_range(config, walk, &tap, true), ==, inside);
    expect_int(rd_select_range(config, walk, &tap, false), ==, inside);
}

START_TEST(a_dump_list_selects_what_a_naive_matcher_selects)
{
    for (uint64_t round = 1; round <= ROUNDS; round++) {
        seed = round;
        struct rd_config *config = random_list_config(false);
        struct rd_range_walk walk = {.states = json_object(), .inside = json_object()};
        enum range_state states[8] = {RANGE_CLOSED};
        for (size_t i = 0; i < TAPS; i++)
            check_list_tap(config, &walk, states);
        json_decref(walk.states);
        json_decref(walk.inside);
        rd_config_destroy(config);
    }
}

static void check_watch_pair(const struct rd_config *config)
{
    struct rd_tap_entry after = random_tap();
    struct rd_tap_entry watched = random_tap();
    bool watches = false;
    bool is_watched = false;
    bool paired = false;
    for (size_t i = 0; i < json_array_size(config->acl.list); i++) {
        json_t *entry = json_array_get(config->acl.list, i);
        json_t *layer = json_object_get(entry, "layer");
        bool in_layer = layer ? naive_any(layer, &after, false) : !(after.flags & RD_TAP_BY_NAME);
        bool in_nodes = naive_any(json_object_get(entry, "watcher_nodes"), &watched, false);
        watches |= in_layer && after.kind != RD_KIND_PARAM;
        is_watched |= in_nodes;
        paired |= in_layer && in_nodes;
    }
    bool same_op = after.name == watched.name && after.model == watched.model;
    expect_int(rd_select_watch(config, &after, &watched), ==, paired && !same_op);
    expect_int((rd_select_tap(config, 0, &after) & RD_TAP_WATCHES) != 0, ==, watches);
    expect_int((rd_select_tap(config, 0, &watched) & RD_TAP_WATCHED) != 0, ==, is_watched);
}

START_TEST(the_watcher_pairs_what_a_naive_matcher_pairs)
{
    for (uint64_t round = 1; round <= ROUNDS; round++) {
        seed = round;
        struct rd_config *config = random_list_config(true);
        for (size_t i = 0; i < TAPS; i++)
            check_watch_pair(config);
        rd_config_destroy(config);
    }
}

/* Each item is the JSON of one element of a long list, with # for its number. The list names the even taps. As the taps
 * end halfway through it, half of the list matches nothing. */
static const struct long_list {
    const char *name, *before, *item, *after;
    uint32_t bit; /* The bit that tells a tap in the list from the others. */
    bool clears_bit;
} long_lists[] = {
#define OPTION(key) .before = "{'ringdump':{'trigger_above':1,'" key "':[", .after = "]}}"
#define ENTRIES(members) \
    .before = "{'dump':{'dump_path':'run','dump_level':'op'," members "'dump_list':[", .after = "]}}"
#define MEMBER(key)                                                                                      \
    .before = "{'dump':{'dump_path':'run','dump_level':'op','dump_list':[{'model_name':'m','" key "':[", \
    .after = "]}]}}"
    {.name = "exact names", OPTION("include"), .item = "'net.#.mlp'", .bit = RD_TAP_ON},
    {.name = "prefixes", OPTION("include"), .item = "'net.#.*'", .bit = RD_TAP_ON},
    {.name = "suffixes", OPTION("exclude"), .item = "'*.#.mlp'", .bit = RD_TAP_ON, .clears_bit = true},
    {.name = "middles", OPTION("trigger_names"), .item = "'ne*.#.*lp'", .bit = RD_TAP_JUDGE},
    {.name = "layer", MEMBER("layer"), .item = "'net.#.mlp'", .bit = RD_TAP_ON},
    {.name = "entries", ENTRIES(""), .item = "{'layer':['net.#.mlp']}", .bit = RD_TAP_ON},
    {.name = "banned names",
     MEMBER("opname_blacklist"),
     .item = "{'name':'net.#.mlp','pos':['output0']}",
     .bit = RD_TAP_ON,
     .clears_bit = true},
    {.name = "banned types",
     MEMBER("optype_blacklist"),
     .item = "{'name':'net.#.mlp','pos':['output0']}",
     .bit = RD_TAP_ON,
     .clears_bit = true},
    {.name = "watcher",
     ENTRIES("'dump_scene':'watcher',"),
     .item = "{'watcher_nodes':['net.#.mlp']}",
     .bit = RD_TAP_WATCHED},
    {.name = "ranges",
     MEMBER("opname_range"),
     .item = "{'begin':'net.#.mlp','end':'net.#.mlp'}",
     .bit = RD_TAP_IF_IN_RANGE},
};

static struct rd_config *long_config(const struct long_list *row)
{
    char *text;
    size_t nbytes;
    FILE *out = open_memstream(&text, &nbytes);
    fputs(row->before, out);
    for (int i = 0; i < LONG; i++) {
        fputs(i ? "," : "", out);
        for (const char *c = row->item; *c; c++) {
            if (*c == '#')
                fprintf(out, "%d", 2 * i);
            else
                fputc(*c, out);
        }
    }
    fputs(row->after, out);
    expect_int(fclose(out), ==, 0);
    for (char *quote = strchr(text, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    struct rd_config *config;
    ok(rd_config_create(&config, &err));
    ok(rd_config_parse(config, text, nbytes, &err));
    free(text);
    return config;
}

START_TEST(a_long_list_is_not_walked_for_each_name)
{
    static char names[LONG][24];
    static struct rd_tap_entry taps[LONG];
    const struct long_list *row = ROW(long_lists);
    const struct rd_tap_entry other = {.kind = RD_KIND_OUTPUT, .model = "m", .op_type = "", .name = "other"};
    struct rd_config *config = long_config(row);
    struct rd_range_walk walk = {.states = json_object(), .inside = json_object()};
    bool ranges = row->bit == RD_TAP_IF_IN_RANGE;
    for (int i = 0; i < LONG; i++) {
        snprintf(names[i], sizeof(names[i]), "net.%d.mlp", i);
        taps[i] = (struct rd_tap_entry){.kind = RD_KIND_OUTPUT, .model = "m", .op_type = names[i], .name = names[i]};
        bool listed = i % 2 == 0;
        bool set = rd_select_tap(config, 0, &taps[i]) & row->bit;
        if (ranges)
            set = set && rd_select_range(config, &walk, &taps[i], true);
        expect_int(set, ==, listed != row->clears_bit);
        expect_int(rd_select_watch(config, &other, &taps[i]), ==, listed && row->bit == RD_TAP_WATCHED);
        ok(rd_config_set(config, "max_triggers", "2", &err));
    }
    json_t *warnings = unmatched(config, taps, LONG);
    expect_int(json_array_size(warnings), ==, ranges ? LONG : LONG / 2);
    char *description;
    ok(rd_config_describe(config, &description, &err));
    expect_contains(description, ".79998.");
    free(description);
    json_decref(warnings);
    json_decref(walk.states);
    json_decref(walk.inside);
    rd_config_destroy(config);
}

START_TEST(an_option_that_runs_out_of_memory_changes_nothing)
{
    const struct rd_tap_entry old = {.model = "", .op_type = "", .name = "old"};
    const struct rd_tap_entry new = {.model = "", .op_type = "", .name = "new.1"};
    bool failed = true;
    for (uint64_t n = 0; failed; n++) {
        struct rd_config *config;
        struct rd_config *copy;
        ok(parse_config(&config, "{'ringdump': {'include': []}}"));
        ok(rd_config_set(config, "include", "old", &err));
        fault_arm(FAULT_ALLOCATION, n, false);
        int rc = rd_config_set(config, "include", "[\"new.*\", \"other\"]", &err);
        failed = fault_disarm();
        expect_int(rc, ==, failed ? -ENOMEM : 0);
        expect_int(json_array_size(config->warnings), ==, 0);
        expect_int(rd_select_tap(config, 0, &old) != 0, ==, failed);
        expect_int(rd_select_tap(config, 0, &new) != 0, ==, !failed);
        ok(rd_config_for_dumper(&copy, config, &err));
        expect_int(rd_select_tap(copy, 0, &old) != 0, ==, failed);
        rd_config_destroy(copy);
        rd_config_destroy(config);
    }
}

void list_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "lists", NULL);
    tcase_add_test(tc, patterns_select_what_a_naive_matcher_selects);
    tcase_add_test(tc, a_dump_list_selects_what_a_naive_matcher_selects);
    tcase_add_test(tc, the_watcher_pairs_what_a_naive_matcher_pairs);
    tcase_add_test(tc, an_option_that_runs_out_of_memory_changes_nothing);
    if ((tc = add_case(suite, "long lists", SANITIZED ? "it runs in the plain build" : NULL)))
        add_table(tc, a_long_list_is_not_walked_for_each_name, long_lists);
}
