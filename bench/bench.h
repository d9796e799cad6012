/* ringdump-bench: what its parts share. A failure ends the program with status 2. */
#ifndef RD_BENCH_H
#define RD_BENCH_H

#include <stdio.h>

#include "base/os.h"
#include "gear.h"

#define MAX_ROUNDS 101

struct bench {
    const char *input, *out;
    const char *folder; /* For scratch files. */
    const char *config;
    int64_t steps;
    int rounds;
    uint64_t run_bytes;
    int device; /* -1 if none was chosen. */
    bool json;
};

void bench_replay(const struct bench *b);
void bench_demo(const struct bench *b);
void bench_disk(const struct bench *b);
void bench_null_sink(const struct bench *b);
void bench_sustained(const struct bench *b);
void bench_digests(const struct bench *b);
void bench_histograms(const struct bench *b);
void bench_ring(const struct bench *b);
void bench_snapshot(const struct bench *b);
void bench_memory(const struct bench *b);
void bench_select(const struct bench *b);
void bench_stats(const struct bench *b);
void bench_recorder(const struct bench *b);
void bench_answers(const struct bench *b);
void bench_check(const struct bench *b);
void bench_device(const struct bench *b);
void bench_soak(const struct bench *b);
void bench_index(const struct bench *b);

struct fio {
    uint64_t block_bytes;
    int depth;
    bool huge_pages, reads;
};
#define DEFAULT_FIO ((struct fio){.block_bytes = 4 * RD_MIB, .depth = 8})
/* In bytes a second. */
double run_fio(const struct bench *b, const char *path, struct fio job);
/* The block size and depth that write fastest here, on huge pages. */
struct fio best_fio(const struct bench *b);

extern struct rd_error bench_error;
[[noreturn, gnu::format(printf, 1, 2)]] void die(const char *format, ...);
/* For calls that were given &bench_error. */
int must(int rc);

/* `options` is pairs of name and value, ending with NULL. */
struct rd_dumper *open_dumper(const char *path, const char *config_file, const char *const *options);
struct rd_tap *named_tap(struct rd_dumper *d, const char *name);
struct rd_counters counters_of(struct rd_dumper *d);
void open_device(struct gear *gear, int device);

/* Static: a path in a scratch folder of this process's own, with whatever was there removed. */
const char *scratch_path(const struct bench *b, const char *name);
/* Values from -1 to 1, on huge pages that are already touched. */
float *random_floats(size_t nbytes);
double seconds(void);
/* A line of /proc/self/status, such as "VmRSS:". */
double status_mib(const char *key);
/* Start VmHWM afresh, and return it. */
double reset_peak_mib(void);
/* Of the files in a folder and below it. */
uint64_t size_of_files(const char *folder, const char *suffix);
/* This one sorts `values`. */
double quantile(double *values, size_t count, double share);
double median(const double *values, size_t count);
/* The median of a[i] / b[i]. */
double median_ratio(const double *a, const double *b, size_t count);
void print_result(const char *measure, const char *ours, const char *peer, const char *ratio, const char *target,
                  bool met);
/* Static, and good for eight calls. */
[[gnu::format(printf, 1, 2)]] const char *fmt(const char *format, ...);

#endif
