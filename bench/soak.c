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
    int64_t number = (_Atomic int64_t *)reached - soak.reached, words[WORDS], count;
    struct rd_tap *tap;
    struct rd_error err;
    struct rd_tensor t = {sizeof(t), RD_TENSOR_AT, words, .shape = &count, .ndim = 1, .dtype = RD_I64};
    int rc = rd_tap_get(soak.dumper,
                        &(struct rd_tap_info){sizeof(struct rd_tap_info), .name = (char[]){(char)('a' + number), 0}},
                        &tap, &err);
    for (; t.step < soak.steps && rc == 0; soak.reached[number] = ++t.step) {
        while (soak.step < t.step)
            rd_sleep_ns(RD_MS / 10);
        count = 1 + (t.step * 7 + number * 61) % WORDS;
        for (int64_t i = 0; i < count; i++)
            words[i] = t.step;
        rc = rd_dump(tap, &t, &err);
    }
    if (rc < 0)
        die("%s", err.message);
    return NULL;
}

static void *follow(void *unused)
{
    struct rd_run *run;
    struct rd_error err;
    int rc = rd_run_open(&run, soak.run, &err);
    for (; rc == 0 && !soak.over; rd_sleep_ns(200 * RD_MS)) {
        struct rd_cursor *cursor = NULL;
        const struct rd_record *r;
        int64_t word;
        if ((rc = rd_run_refresh(run, &err)) == 0)
            rc = rd_cursor_open(&cursor, run, &(struct rd_filter){sizeof(struct rd_filter), RD_FILTER_NEW}, &err);
        while (rc >= 0 && (rc = rd_cursor_next(cursor, &r, &err)) > 0) {
            bool reads = r->payload == RD_PAYLOAD_PRESENT && ++soak.read % 16 == 0;
            if (r->stats->max.i != r->step || r->payload == RD_PAYLOAD_DAMAGED ||
                (reads && (rd_cursor_read(cursor, 0, &word, 8, &err) < 0 || word != r->step)))
                die("the live reader met a wrong record at step %" PRId64, r->step);
        }
        rd_cursor_close(cursor);
        if (rd_run_status(run)->damaged_files)
            die("the live reader met damage");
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
    pthread_t threads[PRODUCERS + 1];
    for (int i = 0; i <= PRODUCERS; i++)
        pthread_create(&threads[i], NULL, i < PRODUCERS ? produce : follow, &soak.reached[i % PRODUCERS]);
    double peaks[3][2] = {0}; /* In the first half, and in the second. */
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
    for (int i = 0; i <= PRODUCERS; soak.over = ++i == PRODUCERS)
        pthread_join(threads[i], NULL);
    must(rd_flush(soak.dumper, -1, &bench_error));
    uint64_t records = counters_of(soak.dumper).records;
    must(rd_close(soak.dumper, -1, &bench_error));
    char *json;
    if (records != (uint64_t)b->steps * PRODUCERS || must(rd_verify(soak.run, NULL, &json, &bench_error)) == RD_FOUND)
        die("the run is damaged, or lacks records");
    free(json);
    for (int i = 0; i < 3; i++)
        print_result((const char *[]){"peak memory, MiB", "peak descriptors", "peak disk use, MiB"}[i],
                     fmt("%.0f", peaks[i][1]), fmt("%.0f in the first half", peaks[i][0]), "", "flat",
                     peaks[i][1] <= (i == 2 ? QUOTA_MIB : 1.1 * peaks[i][0] + 2));
}
