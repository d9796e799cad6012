#include "support.h"

#include <ftw.h>
#include <glob.h>
#include <math.h>
#include <stdarg.h>

#include "stats/histogram.h"

thread_local struct rd_error err;
const char *row_name = "";

void name_case(const char *format, ...)
{
    static char name[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof(name), format, arguments);
    va_end(arguments);
    row_name = name;
}

void check_same_bytes(const void *actual, const void *expected, size_t nbytes, const char *source, const char *file,
                      int line)
{
    if (nbytes == 0 || memcmp(actual, expected, nbytes) == 0)
        return;
    const unsigned char *got = actual;
    const unsigned char *wanted = expected;
    size_t at = 0;
    while (got[at] == wanted[at])
        at++;
    fail_test("%s:%d: byte %zu of %s is 0x%02x, not 0x%02x", file, line, at, source, got[at], wanted[at]);
}

void check_text(const char *actual, const char *expected, bool whole, const char *source, const char *file, int line)
{
    bool found = actual && (whole ? !strcmp(actual, expected) : strstr(actual, expected) != NULL);
    if (!found)
        fail_test("%s:%d: %s is \"%.900s\", %s \"%s\"", file, line, source, actual ? actual : "(null)",
                  whole ? "not" : "which lacks", expected);
}

void expect_failure(int rc, int code, const char *words, const char *file, int line)
{
    if (rc != code || err.code != code || !strstr(err.message, words))
        fail_test("%s:%d: got %d \"%s\", not %d \"%s\"", file, line, rc, rc < 0 ? err.message : "", code, words);
}

struct rd_dumper *open_with(const char *const *options)
{
    struct rd_config *config;
    struct rd_dumper *d;
    ok(rd_config_create(&config, &err));
    for (; *options; options += 2)
        ok(rd_config_set(config, options[0], options[1], &err));
    ok(rd_open(&d, "run", config, &err));
    rd_config_destroy(config);
    return d;
}

long resident_kib(void)
{
    char text[128] = "";
    int fd = open("/proc/self/statm", O_RDONLY);
    expect_int(read(fd, text, sizeof(text) - 1), >, 0);
    close(fd);
    return strtol(strchr(text, ' '), NULL, 10) * (sysconf(_SC_PAGESIZE) / 1024);
}

const char *requote(const char *json)
{
    static thread_local char text[2048];
    snprintf(text, sizeof(text), "%s", json);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    return text;
}

int parse_config(struct rd_config **config, const char *json)
{
    ok(rd_config_create(config, &err));
    return rd_config_parse(*config, requote(json), strlen(json), &err);
}

struct rd_dumper *open_scene(const char *members)
{
    char json[1024];
    struct rd_config *config;
    struct rd_dumper *d;
    snprintf(json, sizeof(json),
             "{'ringdump': {'arena_size': '1MiB', 'staging_size': '256KiB', 'keep_size': '1MiB'}, 'dump': "
             "{'dump_path': 'run', %s}}",
             members);
    ok(parse_config(&config, json));
    ok(rd_open(&d, NULL, config, &err));
    rd_config_destroy(config);
    return d;
}

struct rd_tap *tap_of(struct rd_dumper *d, const char *name)
{
    struct rd_tap *tap;
    ok(rd_tap_get(d, &(struct rd_tap_info){.size = sizeof(struct rd_tap_info), .name = name}, &tap, &err));
    return tap;
}

struct rd_counters counters_of(struct rd_dumper *d)
{
    struct rd_counters counters = {.size = sizeof(counters)};
    ok(rd_counters_get(d, &counters, &err));
    return counters;
}

static _Atomic bool writer_held, writer_released;

static void wait_in_release(void *arg)
{
    writer_held = true;
    while (!writer_released)
        rd_sleep_ns(RD_MS);
}

/* The writer runs the release of a borrowed tensor. A scaler's report is one that leaves no record. */
void hold_writer(struct rd_dumper *d)
{
    static const uint8_t not_skipped = 0;
    struct rd_tap_info info = {.size = sizeof(info), .name = "held", .flags = RD_TAP_SCALER};
    struct rd_tensor tensor = {.size = sizeof(tensor), .data = &not_skipped, .dtype = RD_U8};
    struct rd_tap *tap;
    writer_held = false;
    writer_released = false;
    ok(rd_tap_get(d, &info, &tap, &err));
    ok(rd_dump_borrowed(tap, &tensor, wait_in_release, NULL, &err));
    while (!writer_held)
        rd_sleep_ns(RD_MS);
}

void release_writer(void)
{
    writer_released = true;
}

uint64_t next_random(uint64_t *state)
{
    uint64_t x = *state += 0x9e3779b97f4a7c15u;
    x = (x ^ x >> 31) * 0xd6e8feb86659fd93u;
    return x ^ x >> 32;
}

void fill_pattern(void *data, size_t nbytes, uint64_t seed)
{
    seed = next_random(&seed);
    for (size_t at = 0; at < nbytes; at += 8)
        memcpy((char *)data + at, &(uint64_t){next_random(&seed)}, rd_min(nbytes - at, 8));
}

int dump_pattern(struct rd_tap *tap, size_t nbytes, uint32_t seed)
{
    void *data = malloc(nbytes + 1);
    fill_pattern(data, nbytes, seed);
    int64_t length = (int64_t)nbytes;
    struct rd_tensor t = {
        .size = sizeof(t), .data = data, .shape = &length, .ndim = 1, .dtype = RD_U8, .task_id = seed};
    int rc = rd_dump(tap, &t, &err);
    free(data);
    return rc;
}

struct reading read_run(const struct rd_filter *filter)
{
    struct reading r = {};
    ok(rd_run_open(&r.run, "run", &err));
    ok(rd_cursor_open(&r.cursor, r.run, filter, &err));
    return r;
}

void read_close(struct reading *r)
{
    rd_cursor_close(r->cursor);
    rd_run_close(r->run);
    *r = (struct reading){};
}

bool read_next(struct reading *r)
{
    ok(rd_cursor_next(r->cursor, &r->record, &err));
    if (!r->record)
        read_close(r);
    return r->record;
}

static void expect_exact_stat(const struct rd_record *r, const char *stat, uint64_t actual, uint64_t expected)
{
    if (actual != expected)
        fail_test("%s of %" PRIu64 " bytes, call %u: %s is %#" PRIx64 ", not %#" PRIx64, rd_dtype_name(r->dtype),
                  r->nbytes, r->call, stat, actual, expected);
}

static void expect_close_stat(const struct rd_record *r, const char *stat, double actual, double expected,
                              double tolerance)
{
    if (fabs(actual - expected) > tolerance)
        fail_test("%s of %" PRIu64 " bytes, call %u: %s is %.17g, not %.17g", rd_dtype_name(r->dtype), r->nbytes,
                  r->call, stat, actual, expected);
}

void expect_stats(const struct rd_record *r, const void *data)
{
    struct rd_tally tally;
    struct rd_stats s;
    rd_tally_begin(&tally, r->dtype);
    rd_tally_add(&tally, rd_kernels(), data, r->nbytes);
    rd_tally_end(&tally, &s);
    const struct rd_stats *got = r->stats;
    expect_exact_stat(r, "hash", got->hash, s.hash);
    expect_exact_stat(r, "min.u", got->min.u, s.min.u);
    expect_exact_stat(r, "max.u", got->max.u, s.max.u);
    expect_exact_stat(r, "nan", got->nan, s.nan);
    expect_exact_stat(r, "pos_inf", got->pos_inf, s.pos_inf);
    expect_exact_stat(r, "neg_inf", got->neg_inf, s.neg_inf);
    expect_exact_stat(r, "zeros", got->zeros, s.zeros);
    expect_close_stat(r, "l2", got->l2, s.l2, 2e-6 * s.l2);
    expect_close_stat(r, "mean", got->mean, s.mean, 2e-6 * s.l2 / sqrt((double)s.finite));
}

void expect_histogram(const struct rd_record *r, const void *data, size_t stride)
{
    uint64_t counts[RD_HISTOGRAM_BINS + 1] = {};
    for (uint64_t at = 0; at < r->nbytes; at += rd_dtype_bytes(r->dtype))
        counts[rd_histogram_bin(r->dtype, (const char *)data + at * stride)]++;
    for (int bin = 0; bin < RD_HISTOGRAM_BINS; bin++)
        expect_exact_stat(r, "a bin", rd_histogram_sum(r->histogram, bin, bin + 1), counts[bin]);
}

void expect_payload(struct reading *r, const void *data, size_t nbytes)
{
    void *stored = malloc(nbytes + 1);
    expect_int(r->record->nbytes, ==, nbytes);
    ok(rd_cursor_read(r->cursor, 0, stored, nbytes, &err));
    char source[128];
    snprintf(source, sizeof(source), "%.80s, seq %" PRIu64 ",", r->record->name, r->record->seq);
    check_same_bytes(stored, data, nbytes, source, __FILE__, __LINE__);
    if (r->record->stats)
        expect_stats(r->record, stored);
    free(stored);
}

size_t check_patterns(void)
{
    size_t count = 0;
    for (struct reading r = read_run(FILTER(.flags = RD_FILTER_ALL_ATTEMPTS)); read_next(&r);) {
        expect_int(r.record->payload, !=, RD_PAYLOAD_DAMAGED);
        if (r.record->payload != RD_PAYLOAD_PRESENT)
            continue;
        void *expected = malloc(r.record->nbytes + 1);
        fill_pattern(expected, r.record->nbytes, r.record->task_id);
        expect_payload(&r, expected, r.record->nbytes);
        free(expected);
        count++;
    }
    return count;
}

size_t count_records(const struct rd_filter *filter)
{
    size_t count = 0;
    for (struct reading r = read_run(filter); read_next(&r);)
        count++;
    return count;
}

struct rd_status run_status(void)
{
    struct rd_run *run;
    ok(rd_run_open(&run, "run", &err));
    struct rd_status status = *rd_run_status(run);
    rd_run_close(run);
    return status;
}

static int keep_event(const char *json, void *events)
{
    return json_array_append_new(events, json_loads(json, 0, NULL));
}

json_t *run_events(const char *type)
{
    struct rd_run *run;
    json_t *events = json_array();
    ok(rd_run_open(&run, "run", &err));
    ok(rd_run_events(run, NULL, keep_event, events, &err));
    rd_run_close(run);
    for (size_t i = json_array_size(events); i--;)
        if (strcmp(json_string_value(json_object_get(json_array_get(events, i), "event")), type) != 0)
            json_array_remove(events, i);
    return events;
}

uint64_t count_events(const char *type, const char *words)
{
    json_t *events = run_events(type);
    json_t *event;
    uint64_t total = 0;
    size_t i;
    json_array_foreach (events, i, event) {
        json_t *count = json_object_get(event, "count");
        if (strstr(json_string_value(json_object_get(event, "message")), words))
            total += count ? (uint64_t)json_integer_value(count) : 1;
    }
    json_decref(events);
    return total;
}

const char *mark_of_kind(uint32_t kind)
{
    if (kind == RD_KIND_INPUT)
        return "<";
    return kind == RD_KIND_WORKSPACE ? "w" : "";
}

void expect_listing(const char *expected)
{
    char listing[2048] = "";
    int64_t step = -1;
    for (struct reading r = read_run(NULL); read_next(&r); step = r.record->step) {
        const struct rd_record *x = r.record;
        expect_int(strlen(listing), <, sizeof(listing) - 64);
        if (x->step != step)
            snprintf(strchr(listing, 0), 16, "%s%d:", *listing ? " " : "", (int)x->step);
        snprintf(strchr(listing, 0), 40, " %s%s%s", x->name, mark_of_kind(x->kind),
                 x->payload == RD_PAYLOAD_PRESENT ? "" : "~");
    }
    expect_text(listing, expected);
}

void expect_verdict(int verdict)
{
    char *json;
    int rc = rd_verify("run", NULL, &json, &err);
    if (rc != verdict)
        fail_test("verify gave %d, not %d: %.900s", rc, verdict, rc < 0 ? err.message : json);
    free(json);
}

static void expect_safetensors(const char *path)
{
    uint64_t length;
    int fd = open(path, O_RDONLY);
    ok(rd_read_all(fd, &length, 8, 0));
    char *text = malloc(length);
    ok(rd_read_all(fd, text, length, 8));
    json_t *header = json_loadb(text, length, JSON_REJECT_DUPLICATES, NULL);
    json_t *entry, *shape;
    expect_int(json_object_del(header, "__metadata__"), ==, 0);
    json_int_t at = 0, begin, end;
    const char *key, *name;
    json_object_foreach (header, key, entry) {
        int unpacked =
            json_unpack(entry, "{ss so s[II!]!}", "dtype", &name, "shape", &shape, "data_offsets", &begin, &end);
        expect_int(unpacked, ==, 0);
        uint32_t dtype = RD_BOOL;
        while (strcmp(rd_dtype_name(dtype), name) != 0)
            dtype++;
        json_int_t bits = rd_dtypes[dtype].bits;
        for (size_t i = 0; i < json_array_size(shape); i++)
            bits *= json_integer_value(json_array_get(shape, i));
        expect_int(dtype, !=, RD_C128);
        expect_int(begin, ==, at);
        expect_int((end - begin) * 8, ==, bits);
        expect_int((8 + length + (uint64_t)begin) % rd_dtype_bytes(dtype), ==, 0);
        at = end;
    }
    expect_int(file_size(path), ==, (off_t)(8 + length) + at);
    json_decref(header);
    free(text);
    close(fd);
}

void expect_sealed(void)
{
    glob_t found;
    expect_int(glob("run/*/*.partial", 0, NULL, &found), ==, GLOB_NOMATCH);
    if (glob("run/*/*.safetensors", 0, NULL, &found) == 0) {
        for (size_t i = 0; i < found.gl_pathc; i++)
            expect_safetensors(found.gl_pathv[i]);
        globfree(&found);
    }
}

void recover(void)
{
    char *json;
    ok(rd_recover("run", &json, &err));
    free(json);
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    remove(path);
    return 0;
}

void remove_tree(const char *path)
{
    nftw(path, remove_one, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

bool long_tests(void)
{
    return getenv("RINGDUMP_LONG");
}

void write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    expect_pointer(file, !=, NULL);
    expect_int(fputs(text, file), >=, 0);
    expect_int(fclose(file), ==, 0);
}

void flip_byte(const char *path, off_t offset)
{
    unsigned char byte;
    int fd = open(path, O_RDWR);
    expect_int(pread(fd, &byte, 1, offset), ==, 1);
    byte ^= 0x10;
    expect_int(pwrite(fd, &byte, 1, offset), ==, 1);
    close(fd);
}

off_t file_size(const char *path)
{
    struct stat status;
    return stat(path, &status) < 0 ? -1 : status.st_size;
}

int in_child(void (*run)(void *arg), void *arg)
{
    int status;
    pid_t child = fork();
    if (!child) {
        run(arg);
        _exit(0);
    }
    expect_int(waitpid(child, &status, 0), ==, child);
    return status;
}
