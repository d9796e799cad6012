/* ringdump-bench: its arguments. */
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "device/device.h"

static const char usage[] =
    "Usage: ringdump-bench replay FILE.safetensors --out RUN --steps N [--device D] [--config FILE] [--json]\n"
    "       ringdump-bench demo [--dir DIR] [--device D]\n"
    "       ringdump-bench device --device cuda|opencl [--dir DIR] [--rounds N] [--mib N]\n"
    "       ringdump-bench index --out RUN --steps N | soak --steps N [--dir DIR]\n"
    "       ringdump-bench all|disk|ring|snapshot|memory|select|stats|recorder|answers [--dir DIR] [--rounds N] [--mib "
    "N]\n\n"
    "replay loads a file's tensors onto a device (host, opencl or cuda), and dumps each at steps 0 to N-1.\n"
    "demo dumps from the best device here, and verifies the run. index writes statistics of 1,000 taps, with one\n"
    "spike and one NaN. The rest measure ringdump beside its peers, as\n"
    "medians of --rounds rotated rounds (15), each writing --mib (2048) under --dir (the working folder).\n";

static const struct {
    const char *name;
    void (*run)(const struct bench *b);
    bool measures;
} parts[] = {
    {"replay", bench_replay, false},  {"demo", bench_demo, false},        {"disk", bench_disk, true},
    {"ring", bench_ring, true},       {"snapshot", bench_snapshot, true}, {"memory", bench_memory, true},
    {"select", bench_select, true},   {"stats", bench_stats, true},       {"recorder", bench_recorder, true},
    {"answers", bench_answers, true}, {"index", bench_index, false},      {"soak", bench_soak, false},
    {"device", bench_device, false},
};

static int64_t number(const char *flag, int64_t least, int64_t most)
{
    char *end;
    errno = 0;
    int64_t value = strtoll(optarg, &end, 10);
    if (*end || end == optarg || errno || value < least || value > most)
        die("--%s must be a number from %" PRId64 " to %" PRId64 ", not \"%s\"", flag, least, most, optarg);
    return value;
}

static int device_named(const char *name)
{
    for (uint32_t type = 0; type < RD_DEVICE_END; type++)
        if (!strcmp(name, rd_device_name(type)))
            return (int)type;
    die("--device must be host, opencl or cuda, not \"%s\"", name);
}

int main(int argc, char **argv)
{
    static const struct option options[] = {
        {"out", 1, NULL, 'o'},    {"steps", 1, NULL, 's'},
        {"device", 1, NULL, 'd'}, {"json", 0, NULL, 'j'},
        {"dir", 1, NULL, 'f'},    {"rounds", 1, NULL, 'r'},
        {"mib", 1, NULL, 'm'},    {"config", 1, NULL, 'c'},
        {"help", 0, NULL, 'h'},   {NULL},
    };
    struct bench b = {.folder = ".", .steps = 1, .rounds = 15, .run_bytes = 2 * RD_GIB, .device = -1};
    for (int letter; (letter = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (letter == 'h' || letter == '?') {
            fputs(usage, letter == 'h' ? stdout : stderr);
            return letter == 'h' ? 0 : 2;
        }
        b.out = letter == 'o' ? optarg : b.out;
        b.folder = letter == 'f' ? optarg : b.folder;
        b.config = letter == 'c' ? optarg : b.config;
        b.json |= letter == 'j';
        b.device = letter == 'd' ? device_named(optarg) : b.device;
        b.steps = letter == 's' ? number("steps", 0, INT32_MAX) : b.steps;
        b.rounds = letter == 'r' ? (int)number("rounds", 1, MAX_ROUNDS) : b.rounds;
        b.run_bytes = letter == 'm' ? (uint64_t)number("mib", 64, 1 << 20) * RD_MIB : b.run_bytes;
    }
    const char *name = optind < argc ? argv[optind++] : "";
    b.input = !strcmp(name, "replay") && optind < argc ? argv[optind++] : NULL;
    bool ran = false;
    for (size_t i = 0; i < rd_countof(parts) && optind == argc; i++) {
        if (!strcmp(name, parts[i].name) || (!strcmp(name, "all") && parts[i].measures)) {
            parts[i].run(&b);
            ran = true;
        }
    }
    if (!ran)
        fputs(usage, stderr);
    return ran ? 0 : 2;
}
