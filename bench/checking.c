/* `check` on a made-up run of many ranks: its speed, and its memory. */
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "ringdump/reader.h"

#define RANKS 1024
#define PARAMETERS 100
#define STEPS 17
#define ODD_RANK 777
#define ODD_STEP 11

static const uint32_t kinds[] = {RD_KIND_PARAM_GRAD, RD_KIND_UPDATE, RD_KIND_UPDATED_PARAM};
#define RECORDS ((double)RANKS * STEPS * PARAMETERS * 3)

/* All ranks have the same values, until one weight of the odd rank parts from the rest. */
static void write_rank(const char *path, int rank, const float *noise)
{
    const char *options[] = {"rank",       fmt("%d", rank), "world_size",   fmt("%d", RANKS), "data", "stats",
                             "arena_size", "1MiB",          "staging_size", "1MiB",           NULL};
    struct rd_dumper *d = open_dumper(path, NULL, options);
    struct rd_tap *taps[PARAMETERS][rd_countof(kinds)];
    for (int i = 0; i < PARAMETERS; i++) {
        for (size_t k = 0; k < rd_countof(kinds); k++) {
            struct rd_tap_info info = {.size = sizeof(info), .kind = kinds[k], .name = fmt("layers.%d.weight", i)};
            must(rd_tap_get(d, &info, &taps[i][k], &bench_error));
        }
    }
    uint32_t updated;
    must(rd_attributes_get(d, "{\"update\": \"updated\"}", &updated, &bench_error));
    struct rd_tensor t = {.size = sizeof(t), .shape = (int64_t[]){2, 8}, .ndim = 2, .dtype = RD_F32};
    for (int step = 0; step < STEPS; step++) {
        must(rd_step(d, step, &bench_error));
        for (int i = 0; i < PARAMETERS; i++) {
            bool is_odd = rank == ODD_RANK && step >= ODD_STEP && i == 0;
            for (size_t k = 0; k < rd_countof(kinds); k++) {
                t.data = noise + (size_t)(step * PARAMETERS + i) * 64 + k * 16 + is_odd;
                t.attributes = kinds[k] == RD_KIND_UPDATED_PARAM ? updated : 0;
                must(rd_dump(taps[i][k], &t, &bench_error));
            }
        }
    }
    must(rd_close(d, -1, &bench_error));
}

static double time_check(const char *path)
{
    char *json = NULL;
    double start = seconds();
    must(rd_check(path, NULL, NULL, &json, &bench_error));
    double elapsed = seconds() - start;
    if (!strstr(json, fmt("Replicas differ, from step %d on rank %d: layers.0.weight.", ODD_STEP, ODD_RANK)))
        die("the drift was not found: %s", json);
    free(json);
    return elapsed;
}

void bench_check(const struct bench *b)
{
    char path[4200];
    snprintf(path, sizeof(path), "%s", scratch_path(b, "ranks"));
    float *noise = random_floats(RD_MIB);
    for (int rank = 0; rank < RANKS; rank++)
        write_rank(path, rank, noise);
    rd_pool_unmap(noise, RD_MIB);

    double times[MAX_ROUNDS], before = reset_peak_mib();
    for (int round = 0; round < b->rounds; round++)
        times[round] = time_check(path);
    double rate = RECORDS / median(times, (size_t)b->rounds) / 1e6, peak = status_mib("VmHWM:") - before;
    print_result("check of 1,024 ranks, records read", fmt("%.1f M/s", rate), "", "", "at least 5", rate >= 5);
    print_result("its peak memory", fmt("%.0f MiB", peak), "", "", "under 256", peak < 256);
    scratch_path(b, "ranks");
}
