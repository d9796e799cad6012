#include <ctype.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "bench.h"

struct rd_error bench_error;

void die(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fputs("ringdump-bench: ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    exit(2);
}

int must(int rc)
{
    if (rc < 0)
        die("%s", bench_error.message);
    return rc;
}

const char *fmt(const char *format, ...)
{
    static char texts[8][4200];
    static unsigned turn;
    char *text = texts[turn++ % 8];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(texts[0]), format, args);
    va_end(args);
    return text;
}

static void print_warning(const char *message, void *arg)
{
    fputs("ringdump-bench: warning: ", stderr);
    for (; *message; message++)
        fputc(iscntrl((unsigned char)*message) ? '?' : *message, stderr);
    fputc('\n', stderr);
}

struct rd_dumper *open_dumper(const char *path, const char *config_file, const char *const *options)
{
    struct rd_config *config;
    struct rd_dumper *d;
    must(rd_config_create(&config, &bench_error));
    must(rd_config_on_warning(config, config_file || getenv("RINGDUMP_CONFIG") ? print_warning : NULL, NULL,
                              &bench_error));
    if (config_file)
        must(rd_config_load(config, config_file, &bench_error));
    for (; options && *options; options += 2)
        must(rd_config_set(config, options[0], options[1], &bench_error));
    must(rd_open(&d, path, config, &bench_error));
    rd_config_destroy(config);
    return d;
}

struct rd_tap *named_tap(struct rd_dumper *d, const char *name)
{
    struct rd_tap *tap;
    must(rd_tap_get(d, &(struct rd_tap_info){.size = sizeof(struct rd_tap_info), .name = name}, &tap, &bench_error));
    return tap;
}

struct rd_counters counters_of(struct rd_dumper *d)
{
    struct rd_counters counters = {.size = sizeof(counters)};
    must(rd_counters_get(d, &counters, &bench_error));
    return counters;
}

void open_device(struct gear *gear, int device)
{
    if (!gear_open(gear, device < 0 ? RD_DEVICE_HOST : (uint32_t)device, &bench_error))
        die("%s", bench_error.message);
}

static char *scratch;

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    return remove(path);
}

static void remove_scratch(void)
{
    nftw(scratch, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_path(const struct bench *b, const char *name)
{
    static char path[4200];
    if (!scratch) {
        if (asprintf(&scratch, "%s/ringdump-bench-XXXXXX", b->folder) < 0 || !mkdtemp(scratch))
            die("create a folder in %s: %s", b->folder, strerror(errno));
        atexit(remove_scratch);
    }
    snprintf(path, sizeof(path), "%s/%s", scratch, name);
    nftw(path, remove_one, 16, FTW_DEPTH | FTW_PHYS);
    return path;
}

float *random_floats(size_t nbytes)
{
    float *values = rd_pool_map(nbytes, false);
    if (!values)
        die("out of memory");
    uint64_t state = 1;
    for (size_t i = 0; i < nbytes / sizeof(float); i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        values[i] = (float)(int32_t)(state >> 32) * 0x1p-31F;
    }
    return values;
}

double seconds(void)
{
    return (double)rd_now_ns() / 1e9;
}

double status_mib(const char *key)
{
    char line[128];
    double kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof(line), status))
        if (!strncmp(line, key, strlen(key)))
            kib = strtod(line + strlen(key), NULL);
    if (status)
        fclose(status);
    return kib / 1024;
}

double reset_peak_mib(void)
{
    FILE *control = fopen("/proc/self/clear_refs", "w");
    if (!control || fputs("5", control) < 0 || fclose(control))
        die("reset the peak of memory: %s", strerror(errno));
    return status_mib("VmHWM:");
}

static struct {
    const char *suffix;
    uint64_t nbytes;
} sizing;

static int add_size(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    if (type == FTW_F && !strcmp(strchr(path, 0) - strlen(sizing.suffix), sizing.suffix))
        sizing.nbytes += (uint64_t)status->st_size;
    return 0;
}

uint64_t size_of_files(const char *folder, const char *suffix)
{
    sizing.suffix = suffix;
    sizing.nbytes = 0;
    nftw(folder, add_size, 16, FTW_PHYS);
    return sizing.nbytes;
}

static int by_value(const void *a, const void *b)
{
    double left = *(const double *)a;
    double right = *(const double *)b;
    return (left > right) - (left < right);
}

double quantile(double *values, size_t count, double share)
{
    qsort(values, count, sizeof(*values), by_value);
    return values[(size_t)(share * (double)(count - 1))];
}

double median(const double *values, size_t count)
{
    double copy[MAX_ROUNDS];
    return quantile(memcpy(copy, values, count * sizeof(*values)), count, 0.5);
}

double median_ratio(const double *a, const double *b, size_t count)
{
    double ratios[MAX_ROUNDS];
    for (size_t i = 0; i < count; i++)
        ratios[i] = a[i] / b[i];
    return median(ratios, count);
}

void print_result(const char *measure, const char *ours, const char *peer, const char *ratio, const char *target,
                  bool met)
{
    static bool headed;
    if (!headed)
        printf("%-34s %12s  %-30s %7s  %s\n", "measure", "ringdump", "peer", "ratio", "target");
    headed = true;
    const char *outcome = "";
    if (*target)
        outcome = met ? ": met" : ": MISSED";
    printf("%-34s %12s  %-30s %7s  %s%s\n", measure, ours, peer, ratio, target, outcome);
    fflush(stdout);
}
