/* Sets of attributes that are released, and whose places are taken by others. */
#include <pthread.h>

#include "support.h"

#define PRODUCERS 4

static long resident_kib(void)
{
    char text[128] = "";
    int fd = open("/proc/self/statm", O_RDONLY);
    expect_int(read(fd, text, sizeof(text) - 1), >, 0);
    close(fd);
    return strtol(strchr(text, ' '), NULL, 10) * (sysconf(_SC_PAGESIZE) / 1024);
}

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

void attribute_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "attributes", NULL);
    tcase_add_test(tc, each_get_needs_its_own_release_and_a_stale_id_is_refused);
    tcase_add_test(tc, a_queued_record_keeps_its_released_set);
    tcase_add_test(tc, a_scene_keeps_the_released_set_of_an_op_that_fails_later);
    tcase_add_test(tc, a_watched_output_keeps_its_released_set_until_the_step_ends);
    add_table(tc, every_record_has_its_own_attributes_under_load, load_cases);

    tc = add_case(suite, "attribute-memory", SANITIZED ? "a sanitizer holds on to freed memory" : NULL);
    if (tc)
        tcase_add_test(tc, memory_is_flat_over_more_sets_than_there_are_ids);
}
