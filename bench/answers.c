/* Reading: the speed of the answers, and their memory. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench.h"
#include "ringdump/reader.h"

#define TAPS 1000
#define STEPS 5000

/* Statistics of a thousand taps. Step 3333 has a spike in layers.333, and step 7777 a NaN in layers.777. */
static void write_index(const char *path, int64_t steps)
{
    struct rd_dumper *d = open_dumper(path, NULL, (const char *[]){"data", "stats", NULL});
    struct rd_tap *taps[TAPS];
    for (int i = 0; i < TAPS; i++) {
        struct rd_tap_info info = {.size = sizeof(info), .kind = RD_KIND_OUTPUT, .name = fmt("layers.%d", i)};
        must(rd_tap_get(d, &info, &taps[i], &bench_error));
    }
    float *noise = random_floats(RD_MIB), values[16];
    struct rd_tensor t = {.size = sizeof(t), .data = values, .shape = (int64_t[]){2, 8}, .ndim = 2, .dtype = RD_F32};
    for (int64_t step = 0; step < steps; step++) {
        must(rd_step(d, step, &bench_error));
        for (int i = 0; i < TAPS; i++) {
            memcpy(values, noise + (step * 7919 + i * 16L) % 200000, sizeof(values));
            if (step == 3333 && i == 333)
                values[5] = 1000;
            if (step == 7777 && i == 777)
                values[5] = NAN;
            must(rd_dump(taps[i], &t, &bench_error));
        }
    }
    must(rd_close(d, -1, &bench_error));
    rd_pool_unmap(noise, RD_MIB);
}

void bench_index(const struct bench *b)
{
    if (!b->out)
        die("index needs --out RUN");
    write_index(b->out, b->steps);
}

/* Half the bytes of a round. `nudge` changes every tensor a little, so that a diff must read them all. */
static void write_payload(const struct bench *b, const char *path, float nudge)
{
    struct rd_dumper *d = open_dumper(path, NULL, NULL);
    float *values = random_floats(RD_MIB);
    struct rd_tensor t = {
        .size = sizeof(t), .data = values, .shape = (int64_t[]){256, 1024}, .ndim = 2, .dtype = RD_F32};
    for (size_t i = 0; i < RD_MIB / sizeof(float); i++)
        values[i] *= 1 + nudge;
    for (uint64_t i = 0; i < b->run_bytes / 2 / RD_MIB; i++) {
        must(rd_step(d, (int64_t)i / 64, &bench_error));
        must(rd_dump(named_tap(d, fmt("layers.%" PRIu64, i % 64)), &t, &bench_error));
    }
    must(rd_close(d, -1, &bench_error));
    rd_pool_unmap(values, RD_MIB);
}

/* The time of `ls --step 250`, without the printing. */
static double time_one_step(const char *path)
{
    struct rd_filter filter = {.size = sizeof(filter), .flags = RD_FILTER_STEPS, .first_step = 250, .last_step = 250};
    struct rd_run *run;
    struct rd_cursor *cursor;
    const struct rd_record *record;
    double start = seconds();
    must(rd_run_open(&run, path, &bench_error));
    must(rd_cursor_open(&cursor, run, &filter, &bench_error));
    while (must(rd_cursor_next(cursor, &record, &bench_error))) {
        char *json;
        must(rd_cursor_json(cursor, &json, &bench_error));
        free(json);
    }
    rd_cursor_close(cursor);
    rd_run_close(run);
    return seconds() - start;
}

enum question { NAN_HUNT, EXACT_DIFF, FULL_DIFF, VERIFY };

static double time_answer(enum question question, const char *a, const char *b)
{
    struct rd_diff_options options = {.size = sizeof(options), .flags = question == EXACT_DIFF ? RD_DIFF_EXACT : 0};
    char *json = NULL;
    int verdict;
    double start = seconds();
    if (question == NAN_HUNT)
        verdict = rd_nan(a, NULL, NULL, &json, &bench_error);
    else if (question == VERIFY)
        verdict = rd_verify(a, NULL, &json, &bench_error);
    else
        verdict = rd_diff(a, b, NULL, &options, NULL, &json, &bench_error);
    if (must(verdict) != RD_CLEAN)
        die("a healthy run is not clean: %s", json);
    free(json);
    return seconds() - start;
}

static void print_peak(const char *measure, double before_mib)
{
    double peak = status_mib("VmHWM:") - before_mib;
    print_result(measure, fmt("%.0f MiB", peak), "", "", "under 256", peak < 256);
}

static void measure_index(const struct bench *b, char paths[3][4200])
{
    write_index(paths[0], STEPS);
    write_index(paths[1], STEPS);
    write_index(paths[2], STEPS / 10);
    double times[4][MAX_ROUNDS], before = reset_peak_mib();
    size_t rounds = (size_t)b->rounds;
    for (size_t round = 0; round < rounds; round++) {
        times[0][round] = time_answer(NAN_HUNT, paths[0], NULL);
        times[1][round] = time_answer(EXACT_DIFF, paths[0], paths[1]) / 2;
        for (size_t turn = round; turn < round + 2; turn++)
            times[2 + turn % 2][round] = time_one_step(paths[turn % 2 * 2]);
    }
    for (int i = 0; i < 2; i++) {
        double rate = TAPS * STEPS / median(times[i], rounds) / 1e6;
        print_result(i ? "diff --exact, records read" : "nan, records read", fmt("%.1f M/s", rate), "", "",
                     "at least 5", rate >= 5);
    }
    double ratio = median_ratio(times[2], times[3], rounds);
    print_result("ls --step, 5 million records", fmt("%.1f ms", median(times[2], rounds) * 1e3),
                 fmt("%.1f ms with a tenth of them", median(times[3], rounds) * 1e3), fmt("%.2f", ratio), "about 1",
                 ratio < 1.2);
    print_peak("peak memory of those", before);
}

static void measure_payload(const struct bench *b, char paths[3][4200])
{
    struct fio job = DEFAULT_FIO;
    write_payload(b, paths[0], 0);
    write_payload(b, paths[1], 1e-6F);
    run_fio(b, paths[2], job);
    job.reads = true;
    double speeds[3][MAX_ROUNDS], before = reset_peak_mib();
    size_t rounds = (size_t)b->rounds;
    for (size_t run = 0; run < 3 * rounds; run++) {
        size_t which = (run + run / 3) % 3;
        double speed;
        if (which == 0) {
            double elapsed = time_answer(VERIFY, paths[0], NULL) + time_answer(VERIFY, paths[1], NULL);
            speed = (double)b->run_bytes / elapsed;
        } else if (which == 1) {
            speed = (double)b->run_bytes / time_answer(FULL_DIFF, paths[0], paths[1]);
        } else {
            speed = run_fio(b, paths[2], job);
        }
        speeds[which][run / 3] = speed;
    }
    for (int i = 0; i < 2; i++) {
        double ratio = median_ratio(speeds[i], speeds[2], rounds);
        print_result(
            i ? "full diff, bytes read" : "verify, bytes read", fmt("%.2f GB/s", median(speeds[i], rounds) / 1e9),
            fmt("%.2f GB/s fio", median(speeds[2], rounds) / 1e9), fmt("%.2f", ratio), "at least 0.8", ratio >= 0.8);
    }
    print_peak("peak memory of those", before);
}

/* Fill in the paths of three runs, and remove whatever is at those paths. */
static void clear_runs(const struct bench *b, char paths[3][4200])
{
    for (int i = 0; i < 3; i++)
        snprintf(paths[i], sizeof(paths[i]), "%s", scratch_path(b, fmt("run-%d", i)));
}

void bench_answers(const struct bench *b)
{
    char paths[3][4200];
    clear_runs(b, paths);
    measure_index(b, paths);
    clear_runs(b, paths);
    measure_payload(b, paths);
    clear_runs(b, paths);
}
