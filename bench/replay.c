/* `replay` and `demo`: put tensors on a device, and dump them step after step. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bench.h"
#include "device/device.h"
#include "weights.h"

struct loaded {
    struct rd_tap *tap;
    struct rd_tensor tensor;
};

static void report(const struct bench *b, const struct gear *gear, const struct rd_counters *c, double elapsed)
{
    char device[256];
    must(rd_device_ops(gear->type)->describe(device, sizeof(device), &bench_error));
    if (!b->json) {
        printf("device    %s (%s)\nI/O path  %s\n", rd_device_name(gear->type), device, c->io_path);
        printf("dumped    %" PRIu64 " records in %" PRId64 " steps, %.2f GB; %" PRIu64 " dropped\n", c->records,
               b->steps, (double)c->bytes / 1e9, c->dropped);
        printf("speed     %.2f GB/s (%.2f s, with the final sync)\n", (double)c->bytes / elapsed / 1e9, elapsed);
        return;
    }
    json_t *result =
        json_pack("{ss ss sI sI sI sI sf sf sf}", "device", rd_device_name(gear->type), "io_path", c->io_path, "steps",
                  (json_int_t)b->steps, "records", (json_int_t)c->records, "bytes", (json_int_t)c->bytes, "dropped",
                  (json_int_t)c->dropped, "seconds", elapsed, "bytes_per_second", (double)c->bytes / elapsed,
                  "blocked_seconds", (double)c->blocked_ns / 1e9);
    json_dumpf(result, stdout, 0);
    putchar('\n');
    json_decref(result);
}

static void replay(const struct bench *b, struct gear *gear, const struct weights *weights)
{
    struct rd_dumper *d = open_dumper(b->out, b->config, NULL);
    struct loaded *all = calloc(weights->count + 1, sizeof(*all));
    if (!all)
        die("out of memory");
    for (size_t i = 0; i < weights->count; i++) {
        const struct weight *w = &weights->items[i];
        void *memory = gear_alloc(gear, w->nbytes);
        gear_upload(gear, memory, 0, w->data, w->nbytes);
        all[i] = (struct loaded){
            .tap = named_tap(d, w->name),
            .tensor = gear_tensor(gear, memory, w->dtype, w->shape, w->ndim),
        };
    }
    double start = seconds();
    int rc = 0;
    for (int64_t step = 0; step < b->steps && (rc == 0 || rc == -EAGAIN); step++) {
        must(rd_step(d, step, &bench_error));
        for (size_t i = 0; i < weights->count && (rc == 0 || rc == -EAGAIN); i++)
            rc = rd_dump(all[i].tap, &all[i].tensor, &bench_error);
    }
    if (rc < 0 && rc != -EAGAIN) {
        rd_close(d, 10000, NULL);
        must(rc);
    }
    rd_flush(d, -1, NULL); /* Close gives any failure again. */
    struct rd_counters counters = counters_of(d);
    must(rd_close(d, -1, &bench_error));
    report(b, gear, &counters, seconds() - start);
    for (size_t i = 0; i < weights->count; i++)
        gear_free(gear, (void *)all[i].tensor.data);
    free(all);
    gear_close(gear);
}

void bench_replay(const struct bench *b)
{
    if (!b->input || !b->out)
        die("replay needs a safetensors file and --out RUN");
    struct stat status;
    int fd = open(b->input, O_RDONLY | O_NONBLOCK);
    if (fd < 0 || fstat(fd, &status) < 0)
        die("open %s: %s", b->input, strerror(errno));
    if (!S_ISREG(status.st_mode) || !status.st_size)
        die("%s is %s", b->input, S_ISREG(status.st_mode) ? "empty" : "not a file");
    const unsigned char *file = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (file == MAP_FAILED)
        die("read %s: %s", b->input, strerror(errno));
    close(fd);
    struct weights weights;
    if (weights_parse(&weights, file, (size_t)status.st_size, &bench_error) < 0)
        die("%s: %s", b->input, bench_error.message);
    struct gear gear;
    open_device(&gear, b->device);
    replay(b, &gear, &weights);
    weights_free(&weights);
}

/* The activations of a small transformer: 12 layers, 512 tokens, width 768. */
void bench_demo(const struct bench *options)
{
    static const char *const parts[] = {"norm", "attention", "mlp.up", "mlp.down"};
    struct weight items[12 * rd_countof(parts)];
    char names[rd_countof(items)][32];
    const unsigned char *values = (unsigned char *)random_floats(16 * RD_MIB);
    for (size_t i = 0; i < rd_countof(items); i++) {
        int64_t width = i % 4 == 2 ? 3072 : 768;
        snprintf(names[i], sizeof(names[i]), "layers.%zu.%s", i / 4, parts[i % 4]);
        items[i] = (struct weight){
            .name = names[i],
            .data = values + 4096 * i,
            .nbytes = (uint64_t)width * 512 * 4,
            .dtype = RD_F32,
            .ndim = 2,
            .shape = {512, width},
        };
    }
    struct bench b = *options;
    struct gear gear;
    bool opened = false;
    if (b.device < 0)
        opened = gear_open(&gear, RD_DEVICE_CUDA, NULL) || gear_open(&gear, RD_DEVICE_OPENCL, NULL);
    if (!opened)
        open_device(&gear, b.device);
    if (b.steps == 1)
        b.steps = 16;
    if (!b.out)
        b.out = scratch_path(&b, "run");
    replay(&b, &gear, &(struct weights){.items = items, .count = rd_countof(items)});
    char *json;
    if (must(rd_verify(b.out, NULL, &json, &bench_error)) != RD_CLEAN)
        die("the run does not verify: %s", json);
    free(json);
    if (!b.json)
        puts("verified  every checksum passes, and nothing is missing");
}
