/* Sets of attributes that are released, and whose places are taken by others. */
#include <pthread.h>

#include "support.h"

#define PRODUCERS 4

struct text {
    char json[256];
};

/* Each number has its own text. Their lengths differ, unless `padding` is 1. */
static struct text text_of(uint32_t number, uint32_t padding)
{
    struct text text;
    snprintf(text.json, sizeof(text.json), "{\"n\":%u%*s}", number, (int)(number % padding), "");
    return text;
}

static uint32_t get_set(struct rd_dumper *d, uint32_t number, uint32_t padding)
{
    uint32_t id;
    ok(rd_attributes_get(d, text_of(number, padding).json, &id, &err));
    return id;
}

static struct rd_tensor word_with(const uint32_t *word, uint32_t attributes)
{
    return (struct rd_tensor){
        .size = sizeof(struct rd_tensor), .data = word, .dtype = RD_U32, .task_id = *word, .attributes = attributes};
}

/* The record has the number as its value and its task id. */
static void dump_and_release(struct rd_dumper *d, struct rd_tap *tap, uint32_t number, uint32_t padding)
{
    struct rd_tensor tensor = word_with(&number, get_set(d, number, padding));
    ok(rd_dump(tap, &tensor, &err));
    expect_int(rd_attributes_release(d, tensor.attributes), ==, 0);
}

/* Returns how many records there are. */
static size_t expect_own_attributes(const struct rd_filter *filter, uint32_t padding)
{
    size_t count = 0;
    for (struct reading r = read_run(filter); read_next(&r); count++)
        expect_text(r.record->attributes, text_of(r.record->task_id, padding).json);
    return count;
}

START_TEST(each_get_needs_its_own_release_and_a_stale_id_is_refused)
{
    struct rd_dumper *d = open_run();
    uint32_t number = 1;
    struct rd_tensor tensor = word_with(&number, get_set(d, number, 1));
    expect_int(get_set(d, number, 1), ==, tensor.attributes);
    expect_int(rd_attributes_release(d, tensor.attributes), ==, 0);
    ok(rd_dump(tap_of(d, "x"), &tensor, &err));
    expect_int(rd_attributes_release(d, tensor.attributes), ==, 0);
    fails(rd_dump(tap_of(d, "x"), &tensor, &err), EINVAL, "released");

    ok(rd_flush(d, -1, &err));
    expect_int(get_set(d, 2, 1), !=, tensor.attributes);
    fails(rd_dump(tap_of(d, "x"), &tensor, &err), EINVAL, "released");
    expect_int(rd_attributes_release(d, tensor.attributes), ==, -EINVAL);
    expect_int(rd_attributes_release(d, UINT32_MAX), ==, -EINVAL);
    expect_int(rd_attributes_release(NULL, 1), ==, -EINVAL);
    expect_int(rd_attributes_release(d, 0), ==, 0);
    ok(rd_close(d, -1, &err));
    expect_int(expect_own_attributes(NULL, 1), ==, 1);
}

START_TEST(a_queued_record_keeps_its_released_set)
{
    struct rd_dumper *d = open_run();
    hold_writer(d);
    for (uint32_t number = 0; number < 100; number++)
        dump_and_release(d, tap_of(d, "x"), number % 70, 1);
    release_writer();
    ok(rd_close(d, -1, &err));
    expect_int(expect_own_attributes(NULL, 1), ==, 100);
}

START_TEST(a_scene_keeps_the_released_set_of_an_op_that_fails_later)
{
    struct rd_dumper *d = open_scene("'dump_scene': 'aic_err_norm_dump'");
    dump_and_release(d, tap_of(d, "failing"), 123456, 1);
    ok(rd_flush(d, -1, &err));
    dump_and_release(d, tap_of(d, "other"), 7, 1);
    ok(rd_exception(tap_of(d, "failing"), "it failed", NULL, &err));
    ok(rd_close(d, -1, &err));
    expect_int(expect_own_attributes(NULL, 1), ==, 1);
    json_t *events = run_events("exception");
    expect_contains(rd_json_text(json_array_get(events, 0), "detail"), text_of(123456, 1).json);
    json_decref(events);
}

START_TEST(a_watched_output_keeps_its_released_set_until_the_step_ends)
{
    struct rd_dumper *d = open_scene("'dump_scene': 'watcher', 'dump_mode': 'output', "
                                     "'dump_list': [{'layer': ['later'], 'watcher_nodes': ['watched']}]");
    const char *const names[] = {"watched", "later"};
    const uint32_t numbers[] = {1, 2};
    uint32_t ids[2];
    for (int i = 0; i < 2; i++) {
        struct rd_op *op;
        ok(rd_op_get(d, &(struct rd_op_info){sizeof(struct rd_op_info), .name = names[i], .output_count = 1}, &op,
                     &err));
        ids[i] = get_set(d, numbers[i], 1);
        struct rd_tensor output = word_with(&numbers[i], ids[i]);
        ok(rd_dump_op(op, &(struct rd_op_call){.size = sizeof(struct rd_op_call), .outputs = &output}, &err));
        expect_int(rd_attributes_release(d, ids[i]), ==, 0);
        ok(rd_flush(d, -1, &err));
    }
    ok(rd_step(d, 1, &err));
    expect_int(rd_attributes_release(d, ids[0]), ==, -EINVAL);
    ok(rd_close(d, -1, &err));
    struct reading r = read_run(FILTER(.name = "later_To_watched"));
    expect(read_next(&r));
    expect_text(r.record->attributes, text_of(1, 1).json);
    read_close(&r);
}

#define LOAD_RECORDS 12000 /* Of each producer. */
#define LOAD_PADDING 200

struct producer {
    pthread_t thread;
    struct rd_dumper *dumper;
    struct rd_tap *tap;
    uint32_t first_number;
};

/* Every fourth set is one of a few that all producers get and release. */
static void *produce(void *arg)
{
    const struct producer *p = arg;
    for (uint32_t i = 0; i < LOAD_RECORDS; i++)
        dump_and_release(p->dumper, p->tap, i % 4 ? p->first_number + i : i % 28, LOAD_PADDING);
    return NULL;
}

static const struct load_case {
    const char *name;
    const char *config;
} load_cases[] = {
    {.name = "written at once", .config = "{'ringdump': {'ring_slots': 256}}"},
    {.name = "held by the recorder", .config = "{'ringdump': {'ring_slots': 256, 'keep_last': 1}}"},
    {.name = "indexed only when saved",
     .config = "{'ringdump': {'ring_slots': 256}, 'dump': {'dump_scene': 'aic_err_norm_dump'}}"},
};

START_TEST(every_record_has_its_own_attributes_under_load)
{
    struct rd_config *config;
    struct rd_dumper *d;
    ok(parse_config(&config, ROW(load_cases)->config));
    ok(rd_config_set(config, "arena_size", "1MiB", &err));
    ok(rd_config_set(config, "staging_size", "512KiB", &err));
    ok(rd_config_set(config, "keep_size", "32MiB", &err));
    ok(rd_open(&d, "run", config, &err));
    rd_config_destroy(config);
    struct producer producers[PRODUCERS];
    for (uint32_t i = 0; i < PRODUCERS; i++) {
        producers[i] = (struct producer){.dumper = d, .tap = tap_of(d, "x"), .first_number = i * LOAD_RECORDS};
        expect_int(pthread_create(&producers[i].thread, NULL, produce, &producers[i]), ==, 0);
    }
    for (uint32_t i = 0; i < PRODUCERS; i++)
        pthread_join(producers[i].thread, NULL);
    ok(rd_await_triggers(d, &err));
    ok(rd_trigger(d, "save it all", &err));
    ok(rd_close(d, -1, &err));

    expect_int(expect_own_attributes(NULL, LOAD_PADDING), ==, PRODUCERS * LOAD_RECORDS);
    for (struct reading r = read_run(NULL); read_next(&r);)
        expect_payload(&r, &r.record->task_id, sizeof(uint32_t));
    expect_int(file_size("run/rank-00000/000002.index"), >, 0);
    expect_verdict(RD_CLEAN);
}

/* The ids in the files run out and begin again, while one set stays in use throughout. */
START_TEST(memory_is_flat_over_more_sets_than_there_are_ids)
{
    const uint32_t count = 3000000;
    struct rd_dumper *d = open_run("data", "stats");
    struct rd_tap *tap = tap_of(d, "x");
    get_set(d, 0, 1);
    long early_kib = 0;
    for (uint32_t number = 0; number < count; number++) {
        if (number % 1000 == 0)
            ok(rd_step(d, number / 1000, &err));
        dump_and_release(d, tap, number % 1000 ? number : 0, 1);
        if (number == 200000)
            early_kib = resident_kib();
    }
    expect_int(resident_kib() - early_kib, <, 6 * 1024); /* The frames that wait for a slow disk may take 3 MiB. */
    ok(rd_close(d, -1, &err));
    expect_int(expect_own_attributes(NULL, 1), ==, count);
}

#define WHOLE .size = sizeof(struct rd_shard), .ndim = 2, .shape = whole_shape
#define SPANS(array) .spans = (array), .span_count = rd_countof(array)

static const int64_t whole_shape[] = {8, 6}, second_half[] = {0, 3}, outside[] = {9, 0}, negative[] = {8, -1};
static const struct rd_shard_span strided[] = {{0, 6, 2}, {0, 2, 2}}, overlapping[] = {{0, 0, 3}, {0, 2, 2}};
static const struct rd_shard_span too_long[] = {{1, 4, 3}}, in_no_dimension[] = {{2, 0, 1}};

static const struct shard_case {
    const char *name;
    struct rd_shard shard;
    const char *json, *error;
} shard_cases[] = {
    {.name = "a replica", .shard = {WHOLE}, .json = "{'shard':{'shape':[8,6],'offset':[0,0]}}"},
    {.name = "a slice, with other attributes",
     .shard = {WHOLE, .offset = second_half, .other_attributes = "{\"masked\": true}"},
     .json = "{'masked':true,'shard':{'shape':[8,6],'offset':[0,3]}}"},
    {.name = "spans",
     .shard = {WHOLE, .offset = second_half, SPANS(strided)},
     .json = "{'shard':{'shape':[8,6],'offset':[[[6,2],[2,2]],3]}}"},
    {.name = "flat",
     .shard = {WHOLE, .flags = RD_SHARD_FLAT, .start = 7},
     .json = "{'shard':{'shape':[8,6],'start':7}}"},
    {.name = "a term of a scalar's mean",
     .shard = {.size = sizeof(struct rd_shard), .term = 1, .term_count = 4, .divisor = 4},
     .json = "{'shard':{'shape':[],'offset':[],'term':[1,4],'divisor':4}}"},
    {.name = "no size", .shard = {.ndim = 0}, .error = "size"},
    {.name = "no shape", .shard = {.size = sizeof(struct rd_shard), .ndim = 1}, .error = "shard.shape is NULL"},
    {.name = "a negative size",
     .shard = {.size = sizeof(struct rd_shard), .ndim = 2, .shape = negative},
     .error = "shard.shape[1] is negative"},
    {.name = "an offset outside", .shard = {WHOLE, .offset = outside}, .error = "shard.offset[0] is 9"},
    {.name = "spans that overlap", .shard = {WHOLE, SPANS(overlapping)}, .error = "shard.spans[1] overlaps"},
    {.name = "a span outside", .shard = {WHOLE, SPANS(too_long)}, .error = "outside the whole"},
    {.name = "a span in no dimension", .shard = {WHOLE, SPANS(in_no_dimension)}, .error = "dimension 2 of 2"},
    {.name = "a start without its flag", .shard = {WHOLE, .start = 1}, .error = "needs RD_SHARD_FLAT"},
    {.name = "a start outside", .shard = {WHOLE, .flags = RD_SHARD_FLAT, .start = 49}, .error = "outside 48 elements"},
    {.name = "flat with an offset",
     .shard = {WHOLE, .flags = RD_SHARD_FLAT, .offset = second_half},
     .error = "no offset"},
    {.name = "a term too many", .shard = {WHOLE, .term = 2, .term_count = 2}, .error = "below term_count"},
    {.name = "a divisor alone", .shard = {WHOLE, .divisor = 2}, .error = "needs a term_count"},
    {.name = "bad attributes", .shard = {WHOLE, .other_attributes = "[]"}, .error = "not a JSON object"},
};

START_TEST(a_shard_becomes_its_attribute_or_is_refused)
{
    const struct shard_case *row = ROW(shard_cases);
    struct rd_dumper *d = open_run();
    uint32_t number = 1;
    struct rd_tensor tensor = word_with(&number, 0);
    if (row->error) {
        fails(rd_attributes_for_shard(d, &row->shard, &tensor.attributes, &err), EINVAL, row->error);
        ok(rd_close(d, -1, &err));
        return;
    }
    ok(rd_attributes_for_shard(d, &row->shard, &tensor.attributes, &err));
    ok(rd_dump(tap_of(d, "x"), &tensor, &err));
    expect_int(rd_attributes_release(d, tensor.attributes), ==, 0);
    ok(rd_close(d, -1, &err));

    struct text expected;
    snprintf(expected.json, sizeof(expected.json), "%s", row->json);
    for (char *quote = expected.json; (quote = strchr(quote, '\''));)
        *quote = '"';
    size_t count = 0;
    for (struct reading r = read_run(NULL); read_next(&r); count++)
        expect_text(r.record->attributes, expected.json);
    expect_int(count, ==, 1);
}

void attribute_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "attributes", NULL);
    tcase_add_test(tc, each_get_needs_its_own_release_and_a_stale_id_is_refused);
    tcase_add_test(tc, a_queued_record_keeps_its_released_set);
    tcase_add_test(tc, a_scene_keeps_the_released_set_of_an_op_that_fails_later);
    tcase_add_test(tc, a_watched_output_keeps_its_released_set_until_the_step_ends);
    add_table(tc, every_record_has_its_own_attributes_under_load, load_cases);
    add_table(tc, a_shard_becomes_its_attribute_or_is_refused, shard_cases);

    tc = add_case(suite, "attribute-memory", SANITIZED ? "a sanitizer holds on to freed memory" : NULL);
    if (tc)
        tcase_add_test(tc, memory_is_flat_over_more_sets_than_there_are_ids);
}
