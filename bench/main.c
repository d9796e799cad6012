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
    "       ringdump-bench all|disk|sustained|null|digests|histograms|ring|snapshot|memory|select|stats|recorder\n"
    "                      |answers|check [--dir DIR] [--rounds N] [--mib N]\n\n"
    "replay loads a file's tensors onto a device (host, opencl or cuda), and dumps each at steps 0 to N-1.\n"
    "demo dumps from the best device here, and verifies the run. index writes statistics of 1,000 taps, with one\n"
    "spike and one NaN. The rest measure ringdump beside its peers, as\n"
    "medians of --rounds rotated rounds (9), each writing --mib (4096) under --dir (the working folder).\n";

static const struct {
    const char *name;
    void (*run)(const struct bench *b);
    bool in_all; /* `all` runs this part. */
} parts[] = {
    {.name = "replay", .run = bench_replay},
    {.name = "demo", .run = bench_demo},
    {.name = "disk", .run = bench_disk, .in_all = true},
    {.name = "null", .run = bench_null_sink},
    {.name = "sustained", .run = bench_sustained},
    {.name = "digests", .run = bench_digests, .in_all = true},
    {.name = "histograms", .run = bench_histograms},
    {.name = "ring", .run = bench_ring, .in_all = true},
    {.name = "snapshot", .run = bench_snapshot, .in_all = true},
    {.name = "memory", .run = bench_memory, .in_all = true},
    {.name = "select", .run = bench_select, .in_all = true},
    {.name = "stats", .run = bench_stats, .in_all = true},
    {.name = "recorder", .run = bench_recorder, .in_all = true},
    {.name = "answers", .run = bench_answers, .in_all = true},
    {.name = "check", .run = bench_check, .in_all = true},
    {.name = "index", .run = bench_index},
    {.name = "soak", .run = bench_soak},
    {.name = "device", .run = bench_device},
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

static void set_option(struct bench *b, int letter)
{
    switch (letter) {
    case 'o':
        b->out = optarg;
        break;
    case 'f':
        b->folder = optarg;
        break;
    case 'c':
        b->config = optarg;
        break;
    case 'j':
        b->json = true;
        break;
    case 'd':
        b->device = device_named(optarg);
        break;
    case 's':
        b->steps = number("steps", 0, INT32_MAX);
        break;
    case 'r':
        b->rounds = (int)number("rounds", 1, MAX_ROUNDS);
        break;
    case 'm':
        b->run_bytes = (uint64_t)number("mib", 64, 1 << 20) * RD_MIB;
        break;
    default:
        break;
    }
}

int main(int argc, char **argv)
{
    static const struct option options[] = {
        {.name = "out", .has_arg = required_argument, .val = 'o'},
        {.name = "steps", .has_arg = required_argument, .val = 's'},
        {.name = "device", .has_arg = required_argument, .val = 'd'},
        {.name = "json", .has_arg = no_argument, .val = 'j'},
        {.name = "dir", .has_arg = required_argument, .val = 'f'},
        {.name = "rounds", .has_arg = required_argument, .val = 'r'},
        {.name = "mib", .has_arg = required_argument, .val = 'm'},
        {.name = "config", .has_arg = required_argument, .val = 'c'},
        {.name = "help", .has_arg = no_argument, .val = 'h'},
        {0},
    };
    struct bench b = {.folder = ".", .steps = 1, .rounds = 9, .run_bytes = 4 * RD_GIB, .device = -1};
    for (;;) {
        int letter = getopt_long(argc, argv, "h", options, NULL);
        if (letter == -1)
            break;
        if (letter == 'h') {
            fputs(usage, stdout);
            return 0;
        }
        if (letter == '?') {
            fputs(usage, stderr);
            return 2;
        }
        set_option(&b, letter);
    }
    const char *name = optind < argc ? argv[optind++] : "";
    if (!strcmp(name, "replay") && optind < argc)
        b.input = argv[optind++];
    bool ran = false;
    for (size_t i = 0; i < rd_countof(parts) && optind == argc; i++) {
        if (!strcmp(name, parts[i].name) || (!strcmp(name, "all") && parts[i].in_all)) {
            parts[i].run(&b);
            ran = true;
        }
    }
    if (!ran)
        fputs(usage, stderr);
    return ran ? 0 : 2;
}
