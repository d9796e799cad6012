/* A program that is built against the first release's headers, and that passes each struct which begins with its size.
 * Every struct lies just before a page that cannot be touched, so a library that goes past its end crashes. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ringdump/file.h"
#include "ringdump/global.h"
#include "ringdump/reader.h"

static struct rd_error err;

static void expect_equal(long long actual, long long expected, const char *source)
{
    if (actual == expected)
        return;
    fprintf(stderr, "%s gave %lld, not %lld: %s\n", source, actual, expected, err.message);
    exit(1);
}

#define expect_int(actual, expected) expect_equal((long long)(actual), expected, #actual)
#define ok(call) expect_int(call, 0)

static void *before_guard_page(const void *object, size_t nbytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ok(mprotect(pages + page, page, PROT_NONE));
    return memcpy(pages + page - nbytes, object, nbytes);
}

#define GUARDED(type, ...) \
    ((struct type *)before_guard_page(&(struct type){.size = sizeof(struct type), __VA_ARGS__}, sizeof(struct type)))

static void release(void *arg)
{
}

static void write_run(void)
{
    static const char json[] = "{\"dump\": {\"dump_path\": \"run\", \"dump_scene\": \"watcher\", "
                               "\"dump_list\": [{\"watcher_nodes\": [\"a\"]}]}}";
    static const float values[] = {1, 2};
    struct rd_dumper *dumper;
    ok(rd_global_enable(0, json, strlen(json), &err));
    ok(rd_global_dumper(&dumper, &err));

    struct rd_tap *tap;
    ok(rd_tap_get(dumper, GUARDED(rd_tap_info, .name = "a"), &tap, &err));
    ok(rd_dump(tap, GUARDED(rd_tensor, .data = values, .dtype = RD_F32), &err));
    ok(rd_dump_borrowed(tap, GUARDED(rd_tensor, .data = values, .dtype = RD_F32), release, NULL, &err));

    struct rd_tensor pair[] = {
        {.size = sizeof(struct rd_tensor), .data = values, .dtype = RD_F32},
        {.size = sizeof(struct rd_tensor), .data = values + 1, .dtype = RD_F32},
    };
    const struct rd_op_call *call = GUARDED(rd_op_call, .outputs = before_guard_page(pair, sizeof(pair)));
    for (const char *name = "a\0b\0"; *name; name += 2) {
        struct rd_op *op;
        ok(rd_op_get(dumper, GUARDED(rd_op_info, .name = name, .output_count = 2), &op, &err));
        ok(rd_dump_op(op, call, &err));
    }
    ok(rd_flush(dumper, -1, &err));
    struct rd_counters *counters = GUARDED(rd_counters, .rank = 9);
    ok(rd_counters_get(dumper, counters, &err));
    expect_int(counters->size, sizeof(*counters));
    expect_int(counters->records, 6);
    ok(rd_global_close(&err));
}

static void read_run(void)
{
    const struct rd_filter *filter = GUARDED(rd_filter, .name = "b_To_a");
    struct rd_run *run;
    struct rd_cursor *cursor;
    const struct rd_record *record;
    ok(rd_run_open(&run, "run", &err));
    ok(rd_cursor_open(&cursor, run, filter, &err));
    for (int value = 1; value <= 2; value++) {
        expect_int(rd_cursor_next(cursor, &record, &err), 1);
        expect_int(record->stats->max.f, value);
    }
    rd_cursor_close(cursor);
    expect_int(rd_run_explain(run, GUARDED(rd_filter, .name = "c"), &err), -ENOENT);
    rd_run_close(run);

    char *json;
    const struct rd_diff_options *options = GUARDED(rd_diff_options, .flags = RD_DIFF_EXACT);
    expect_int(rd_nan("run", filter, NULL, &json, &err), RD_CLEAN);
    expect_int(rd_diff("run", "run", filter, options, NULL, &json, &err), RD_CLEAN);
    expect_int(rd_report("run", "run", "page.html", filter, options, NULL, &json, &err), RD_CLEAN);
    expect_int(rd_report("run", NULL, "page.html", filter, GUARDED(rd_diff_options, .flags = 0), NULL, &json, &err),
               RD_CLEAN);
    expect_int(rd_export("run", "npy", "out", filter, NULL, &json, &err), RD_CLEAN);
}

static void use_the_rest(void)
{
    struct rd_file *file;
    const struct rd_buffer *buffer = GUARDED(rd_buffer, .data = "text", .nbytes = 4);
    ok(rd_file_write("raw", buffer, &err));
    ok(rd_file_open(&file, "raw", &err));
    ok(rd_file_dump(file, buffer, &err));
    ok(rd_file_close(&file, &err));

    struct rd_device_exception *exception = GUARDED(rd_device_exception, .code = 0);
    ok(rd_global_exception_add(GUARDED(rd_device_exception, .code = 507), &err));
    expect_int(rd_global_exception_get(0, exception, &err), 1);
    expect_int(exception->code, 507);
}

int main(void)
{
    write_run();
    read_run();
    use_the_rest();
    return 0;
}
