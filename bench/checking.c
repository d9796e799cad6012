/* `check` and `report` on made-up runs, one of many ranks and one of many steps: their speed, and their memory. */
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

static void measure_many_ranks(const struct bench *b)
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

/* The long run has what `attach` records of a data-parallel job that clips its gradients. */
#define LONG_RANKS 2
#define LONG_STEPS 5000
#define LAYERS 166
#define SPIKE_STEP 3333
#define SPIKE_LAYER 33
#define ELEMENTS 64
#define NOISE_FLOATS (RD_MIB / sizeof(float))

struct layer {
    struct rd_tap *output, *grad_output, *gradient, *update, *weight;
    uint32_t flow;
};

struct job {
    struct rd_dumper *dumper;
    struct layer layers[LAYERS];
    struct rd_tap *loss, *norm, *clip, *rate;
    uint32_t final, updated;
    const float *noise;
};

static struct rd_tap *tap_of(struct job *job, const char *model, const char *name, uint32_t kind)
{
    struct rd_tap *tap;
    struct rd_tap_info info = {.size = sizeof(info), .kind = kind, .name = name, .model = model};
    must(rd_tap_get(job->dumper, &info, &tap, &bench_error));
    return tap;
}

static uint32_t attributes_of(struct job *job, const char *json)
{
    uint32_t id;
    must(rd_attributes_get(job->dumper, json, &id, &bench_error));
    return id;
}

static void make_taps(struct job *job)
{
    for (int i = 0; i < LAYERS; i++) {
        const char *source = i ? fmt("[\"layers.%d\", \"output\", 0, 0]", i - 1) : "";
        job->layers[i] = (struct layer){
            .output = tap_of(job, "model", fmt("layers.%d", i), RD_KIND_OUTPUT),
            .grad_output = tap_of(job, "model", fmt("layers.%d", i), RD_KIND_GRAD_OUTPUT),
            .gradient = tap_of(job, "model", fmt("layers.%d.weight", i), RD_KIND_PARAM_GRAD),
            .update = tap_of(job, "model", fmt("layers.%d.weight", i), RD_KIND_UPDATE),
            .weight = tap_of(job, "model", fmt("layers.%d.weight", i), RD_KIND_UPDATED_PARAM),
            .flow = attributes_of(job, fmt("{\"flow\": {\"graph\": true, \"direct\": true, \"from\": [%s]}}", source)),
        };
    }
    job->loss = tap_of(job, NULL, "loss", RD_KIND_LOSS);
    job->norm = tap_of(job, NULL, "grad_norm", RD_KIND_GRAD_NORM);
    job->clip = tap_of(job, NULL, "clip", RD_KIND_CLIP);
    job->rate = tap_of(job, NULL, "rate", RD_KIND_RATE);
    job->final = attributes_of(job, "{\"final\": true}");
    job->updated = attributes_of(job, "{\"update\": \"updated\"}");
}

/* Equal seeds give equal values. */
static void dump_noise(struct job *job, struct rd_tap *tap, size_t seed, float factor, uint32_t attributes)
{
    float values[ELEMENTS];
    for (size_t i = 0; i < ELEMENTS; i++)
        values[i] = factor * job->noise[(seed * 7919 + i) % NOISE_FLOATS];
    struct rd_tensor t = {.size = sizeof(t), .data = values, .shape = (int64_t[]){8, 8}, .ndim = 2, .dtype = RD_F32};
    t.attributes = attributes;
    must(rd_dump(tap, &t, &bench_error));
}

static void dump_number(struct rd_tap *tap, float value, uint32_t attributes)
{
    struct rd_tensor t = {.size = sizeof(t), .data = &value, .dtype = RD_F32, .attributes = attributes};
    must(rd_dump(tap, &t, &bench_error));
}

/* The ranks have their own activations, and the same gradients and weights. */
static void write_step(struct job *job, int rank, int step)
{
    size_t shared = (size_t)step * LAYERS * 8, own = shared + (size_t)(rank + 1) * 100003;
    float jump = step == SPIKE_STEP ? 100 : 1, wobble = 1 + job->noise[step] / 20;
    must(rd_step(job->dumper, step, &bench_error));
    for (int i = 0; i < LAYERS; i++)
        dump_noise(job, job->layers[i].output, own++, i >= SPIKE_LAYER ? jump : 1, job->layers[i].flow);
    dump_number(job->loss, jump * wobble * (2 + 1000.0F / (float)(step + 200)), 0);
    for (int i = LAYERS; i-- > 0;) {
        dump_noise(job, job->layers[i].grad_output, own++, jump / 100, 0);
        dump_noise(job, job->layers[i].gradient, shared++, jump / 10, 0);
    }
    dump_number(job->norm, 3 * jump * wobble, 0);
    dump_number(job->clip, 1 / (3 * jump * wobble), 0);
    for (int i = 0; i < LAYERS; i++)
        dump_noise(job, job->layers[i].gradient, shared++, 0.03F, job->final);
    dump_number(job->rate, 1e-3F * (1 - (float)step / LONG_STEPS / 2), 0);
    dump_number(job->norm, 1, job->final);
    for (int i = 0; i < LAYERS; i++) {
        dump_noise(job, job->layers[i].update, shared++, 1e-3F, 0);
        dump_noise(job, job->layers[i].weight, shared++, 1, job->updated);
    }
}

/* Returns the number of records. */
static double write_long_run(const char *path)
{
    float *noise = random_floats(RD_MIB);
    for (int rank = 0; rank < LONG_RANKS; rank++) {
        const char *options[] = {"rank", fmt("%d", rank), "world_size", fmt("%d", LONG_RANKS), "data", "stats", NULL};
        struct job job = {.dumper = open_dumper(path, NULL, options), .noise = noise};
        make_taps(&job);
        for (int step = 0; step < LONG_STEPS; step++)
            write_step(&job, rank, step);
        must(rd_close(job.dumper, -1, &bench_error));
    }
    rd_pool_unmap(noise, RD_MIB);
    struct rd_run *run;
    must(rd_run_open(&run, path, &bench_error));
    double records = (double)rd_run_status(run)->records;
    rd_run_close(run);
    return records;
}

static double cpu_seconds(void)
{
    return (double)rd_clock_ns(CLOCK_PROCESS_CPUTIME_ID) / RD_SECOND;
}

/* With a `page` this times the report, and without one `check`. */
static void measure_answer(const struct bench *b, const char *path, const char *page, double records)
{
    double times[MAX_ROUNDS], cpu_times[MAX_ROUNDS], before = reset_peak_mib();
    for (int round = 0; round < b->rounds; round++) {
        char *json = NULL;
        double start = seconds(), cpu_start = cpu_seconds();
        must(page ? rd_report(path, NULL, page, NULL, NULL, NULL, &json, &bench_error)
                  : rd_check(path, NULL, NULL, &json, &bench_error));
        times[round] = seconds() - start;
        cpu_times[round] = cpu_seconds() - cpu_start;
        if (!strstr(json, fmt("from step %d on ranks 0 and 1: layers.%d,", SPIKE_STEP, SPIKE_LAYER)))
            die("the spike was not found: %s", json);
        free(json);
    }
    double rate = records / median(times, (size_t)b->rounds) / 1e6, peak = status_mib("VmHWM:") - before;
    print_result(fmt("%s of %.0f million records", page ? "report" : "check", records / 1e6), fmt("%.1f M/s", rate), "",
                 "", "at least 5", rate >= 5);
    print_result("by its CPU time", fmt("%.1f M/s", records / median(cpu_times, (size_t)b->rounds) / 1e6), "", "", "",
                 true);
    print_result("its peak memory", fmt("%.0f MiB", peak), "", "", "under 256", peak < 256);
}

/* With --out, the run stays there. */
static void measure_long_run(const struct bench *b)
{
    char path[4200];
    snprintf(path, sizeof(path), "%s", b->out ? b->out : scratch_path(b, "long"));
    double records = write_long_run(path);
    measure_answer(b, path, NULL, records);
    measure_answer(b, path, scratch_path(b, "long.html"), records);
    scratch_path(b, "long");
}

void bench_check(const struct bench *b)
{
    measure_many_ranks(b);
    measure_long_run(b);
}
