/* A long run with all that can leak: 8 producers, a quota, a config that is edited, and a live reader. */
#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "ringdump/reader.h"

#define PRODUCERS 8
#define QUOTA_MIB 256
#define WORDS 512

static struct {
    char run[4200], config[4200];
    struct rd_dumper *dumper;
    _Atomic int64_t step, reached[PRODUCERS];
    _Atomic bool over;
    int64_t steps;
    uint64_t read;
} soak;

/* Each follows the steps at its own pace, and fills its tensor with the step. */
static void *produce(void *reached)
{
    int64_t number = (_Atomic int64_t *)reached - soak.reached;
    int64_t words[WORDS], count;
    struct rd_tap *tap;
    struct rd_error err;
    struct rd_tensor t = {
        .size = sizeof(t),
        .flags = RD_TENSOR_AT,
        .data = words,
        .shape = &count,
        .ndim = 1,
        .dtype = RD_I64,
    };
    const char name[] = {(char)('a' + number), 0};
    struct rd_tap_info info = {.size = sizeof(info), .name = name};
    int rc = rd_tap_get(soak.dumper, &info, &tap, &err);
    while (t.step < soak.steps && rc == 0) {
        while (soak.step < t.step)
            rd_sleep_ns(RD_MS / 10);
        count = 1 + (t.step * 7 + number * 61) % WORDS;
        for (int64_t i = 0; i < count; i++)
            words[i] = t.step;
        rc = rd_dump(tap, &t, &err);
        t.step++;
        soak.reached[number] = t.step;
    }
    if (rc < 0)
        die("%s", err.message);
    return NULL;
}

/* Check each record's statistics, and the payload of every 16th record that has one. */
static bool record_is_right(struct rd_cursor *cursor, const struct rd_record *r)
{
    if (r->stats->max.i != r->step || r->payload == RD_PAYLOAD_DAMAGED)
        return false;
    if (r->payload != RD_PAYLOAD_PRESENT)
        return true;
    soak.read++;
    if (soak.read % 16 != 0)
        return true;
    int64_t word;
    return rd_cursor_read(cursor, 0, &word, sizeof(word), NULL) >= 0 && word == r->step;
}

static int check_new_records(struct rd_run *run, struct rd_error *err)
{
    int rc = rd_run_refresh(run, err);
    if (rc != 0)
        return rc;
    struct rd_filter filter = {.size = sizeof(filter), .flags = RD_FILTER_NEW};
    struct rd_cursor *cursor;
    rc = rd_cursor_open(&cursor, run, &filter, err);
    if (rc < 0)
        return rc;
    for (;;) {
        const struct rd_record *r;
        rc = rd_cursor_next(cursor, &r, err);
        if (rc <= 0)
            break;
        if (!record_is_right(cursor, r))
            die("the live reader met a wrong record at step %" PRId64, r->step);
    }
    rd_cursor_close(cursor);
    return rc;
}

static void *follow(void *unused)
{
    struct rd_run *run;
    struct rd_error err;
    int rc = rd_run_open(&run, soak.run, &err);
    while (rc == 0 && !soak.over) {
        rc = check_new_records(run, &err);
        if (rd_run_status(run)->damaged_files)
            die("the live reader met damage");
        rd_sleep_ns(200 * RD_MS);
    }
    if (rc < 0)
        die("%s", err.message);
    rd_run_close(run);
    return NULL;
}

static void edit_config(int64_t number)
{
    const char *draft = fmt("%s.new", soak.config);
    FILE *file = fopen(draft, "w");
    if (!file ||
        fprintf(file, "{\"ringdump\": {\"data\": \"%s\", \"block_timeout\": %" PRId64 "}}",
                number % 4 == 3 ? "stats" : "tensor", 100 + number) < 0 ||
        fclose(file) || rename(draft, soak.config))
        die("write %s: %s", draft, strerror(errno));
}

static double count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    double count = 0;
    while (folder && readdir(folder))
        count++;
    if (folder)
        closedir(folder);
    return count;
}

void bench_soak(const struct bench *b)
{
    snprintf(soak.run, sizeof(soak.run), "%s", scratch_path(b, "data"));
    snprintf(soak.config, sizeof(soak.config), "%s", scratch_path(b, "config.json"));
    edit_config(0);
    soak.dumper =
        open_dumper(soak.run, soak.config, (const char *[]){"max_disk", "256MiB", "arena_size", "32MiB", NULL});
    soak.steps = b->steps;
    pthread_t producers[PRODUCERS], reader;
    for (int i = 0; i < PRODUCERS; i++)
        pthread_create(&producers[i], NULL, produce, &soak.reached[i]);
    pthread_create(&reader, NULL, follow, NULL);
    double peaks[3][2] = {}; /* In the first half, and in the second. */
    for (int64_t step = 0; step < b->steps; step++) {
        while (soak.reached[step % PRODUCERS] < step - 200)
            rd_sleep_ns(RD_MS / 10);
        must(rd_step(soak.dumper, step, &bench_error));
        soak.step = step;
        if (step % 1000)
            continue;
        edit_config(step / 1000);
        const double now[] = {status_mib("VmRSS:"), count_descriptors(), (double)size_of_files(soak.run, "") / RD_MIB};
        for (int i = 0; i < 3; i++)
            peaks[i][step >= b->steps / 2] = rd_max(peaks[i][step >= b->steps / 2], now[i]);
    }
    for (int i = 0; i < PRODUCERS; i++)
        pthread_join(producers[i], NULL);
    soak.over = true;
    pthread_join(reader, NULL);
    must(rd_flush(soak.dumper, -1, &bench_error));
    uint64_t records = counters_of(soak.dumper).records;
    must(rd_close(soak.dumper, -1, &bench_error));
    char *json;
    if (records != (uint64_t)b->steps * PRODUCERS || must(rd_verify(soak.run, NULL, &json, &bench_error)) == RD_FOUND)
        die("the run is damaged, or lacks records");
    free(json);
    static const char *const measures[] = {"peak memory, MiB", "peak descriptors", "peak disk use, MiB"};
    const double limits[] = {1.1 * peaks[0][0] + 2, 1.1 * peaks[1][0] + 2, QUOTA_MIB};
    for (int i = 0; i < 3; i++)
        print_result(measures[i], fmt("%.0f", peaks[i][1]), fmt("%.0f in the first half", peaks[i][0]), "", "flat",
                     peaks[i][1] <= limits[i]);
}
