/* The cost of a dump that is not selected, and the speed of the statistics. */
#include <string.h>

#include "bench.h"
#include "stats/stats.h"

#define CALLS 20000000
#define STATS_BYTES (512 * RD_MIB)

static int empty(struct rd_tap *tap, const struct rd_tensor *tensor, struct rd_error *err)
{
    return 0;
}

static double time_calls(int (*volatile call)(struct rd_tap *, const struct rd_tensor *, struct rd_error *),
                         struct rd_tap *tap)
{
    struct rd_tensor t = {.size = sizeof(t), .data = &t, .dtype = RD_U8};
    double start = seconds();
    for (int i = 0; i < CALLS; i++)
        call(tap, &t, NULL);
    return (seconds() - start) * 1e9 / CALLS;
}

void bench_select(const struct bench *b)
{
    static const char *const ways[][2] = {{"exclude", "*"}, {"steps", "5"}};
    size_t rounds = (size_t)b->rounds;
    for (size_t way = 0; way < rd_countof(ways); way++) {
        struct rd_dumper *d =
            open_dumper("unused", NULL, (const char *[]){"io", "null", ways[way][0], ways[way][1], NULL});
        double times[2][MAX_ROUNDS];
        for (size_t run = 0; run < 2 * rounds; run++) {
            bool peer = (run + run / 2) % 2;
            times[peer][run / 2] = time_calls(peer ? empty : rd_dump, named_tap(d, "x"));
        }
        double ratio = median_ratio(times[0], times[1], rounds);
        print_result(fmt("dump call, left out by %s", ways[way][0]), fmt("%.1f ns", median(times[0], rounds)),
                     fmt("%.1f ns empty call", median(times[1], rounds)), fmt("%.2f", ratio), "at most 2", ratio <= 2);
        must(rd_close(d, -1, &bench_error));
    }
}

/* libc's memchr is the plain read: wide loads, and next to no work. The data has no byte that it looks for. */
static double time_pass(const unsigned char *data, uint32_t dtype)
{
    struct rd_tally tally;
    double start = seconds();
    if (dtype) {
        rd_tally_begin(&tally, dtype);
        rd_tally_add(&tally, rd_kernels(), data, STATS_BYTES);
    } else if (memchr(data, 0xff, STATS_BYTES)) {
        die("the read stopped early");
    }
    return (double)STATS_BYTES / (seconds() - start);
}

/* Ordinary numbers in the dtype, in which no byte is 0xff. */
static void fill_ordinary(uint16_t *halves, uint32_t dtype)
{
    uint16_t kept = 0x83fe, set = 0x3800;
    if (dtype == RD_F8_E8M0) {
        kept = 0x0f0f;
        set = 0x7070;
    } else if (rd_dtype_bytes(dtype) == 1) {
        kept = 0xbfbf;
        set = 0x0101;
    }
    for (size_t i = 0; i < STATS_BYTES / 2; i++)
        halves[i] = (halves[i] & kept) | set;
}

void bench_stats(const struct bench *b)
{
    static const struct {
        uint32_t dtype;
        bool has_target;
    } rows[] = {
        {RD_F32, true},     {RD_BF16, true},        {RD_F16, false},        {RD_F64, false},    {RD_F8_E4M3, true},
        {RD_F8_E5M2, true}, {RD_F8_E4M3FNUZ, true}, {RD_F8_E5M2FNUZ, true}, {RD_F8_E8M0, true}, {RD_I64, false},
        {RD_I32, false},    {RD_I16, false},        {RD_I8, true},          {RD_U8, true},      {RD_BOOL, true},
    };
    size_t rounds = (size_t)b->rounds;
    for (size_t i = 0; i < rd_countof(rows); i++) {
        uint16_t *halves = (uint16_t *)random_floats(STATS_BYTES);
        fill_ordinary(halves, rows[i].dtype);
        double speeds[2][MAX_ROUNDS];
        for (size_t run = 0; run < 2 * rounds; run++) {
            bool peer = (run + run / 2) % 2;
            speeds[peer][run / 2] = time_pass((unsigned char *)halves, peer ? 0 : rows[i].dtype);
        }
        double ratio = median_ratio(speeds[0], speeds[1], rounds);
        print_result(fmt("statistics and hash, %s", rd_dtype_name(rows[i].dtype)),
                     fmt("%.2f GB/s", median(speeds[0], rounds) / 1e9),
                     fmt("%.2f GB/s plain read", median(speeds[1], rounds) / 1e9), fmt("%.2f", ratio),
                     rows[i].has_target ? "at least 0.6" : "", ratio >= 0.6);
        rd_pool_unmap(halves, STATS_BYTES);
    }
}
