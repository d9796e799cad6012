/* What the option `histogram` costs the host, as the speed of rd_dump with statistics alone. */
#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "bench.h"

#define SOURCE_BYTES (128 * RD_MIB) /* Far more than the cache. */
#define DISTINCT_BYTES (4 * RD_MIB)
#define ROUND_BYTES (64 * RD_MIB)

/* Weights and activations are near normal. Gradients are nearer lognormal, and have many more exponents. */
enum spread { NORMAL, LOGNORMAL };

static const struct row {
    uint32_t dtype;
    enum spread spread;
    uint64_t tensor_bytes;
    uint64_t source_bytes; /* The tensors are taken in turn from so much. */
} rows[] = {
    {RD_F32, NORMAL, 16 * RD_MIB, SOURCE_BYTES},
    {RD_BF16, NORMAL, 16 * RD_MIB, SOURCE_BYTES},
    {RD_BF16, LOGNORMAL, 16 * RD_MIB, SOURCE_BYTES},
    {RD_F32, NORMAL, 256 * RD_KIB, 512 * RD_KIB},
    {RD_F32, LOGNORMAL, 256 * RD_KIB, 512 * RD_KIB},
    {RD_BF16, NORMAL, 256 * RD_KIB, 512 * RD_KIB},
    {RD_BF16, LOGNORMAL, 256 * RD_KIB, 512 * RD_KIB},
    {RD_F16, NORMAL, 256 * RD_KIB, 512 * RD_KIB},
    {RD_F8_E4M3, NORMAL, 256 * RD_KIB, 512 * RD_KIB},
    {RD_F8_E5M2, LOGNORMAL, 256 * RD_KIB, 512 * RD_KIB},
    {RD_F64, NORMAL, 256 * RD_KIB, 512 * RD_KIB},
    {RD_F32, NORMAL, 4 * RD_KIB, 512 * RD_KIB},
    {RD_BF16, NORMAL, 4 * RD_KIB, 512 * RD_KIB},
    {RD_F32, NORMAL, 256, 512 * RD_KIB},
    {RD_F32, NORMAL, 4, 4 * RD_KIB},
};

static double next_normal(uint64_t *state)
{
    double uniform[2];
    for (int i = 0; i < 2; i++) {
        *state = *state * 6364136223846793005u + 1442695040888963407u;
        uniform[i] = (double)((*state >> 11) + 1) * 0x1p-53;
    }
    return sqrt(-2 * log(uniform[0])) * cos(2 * M_PI * uniform[1]);
}

/* Round toward zero, and clamp below the top exponent. */
static uint64_t narrow(double value, int exponent_bits, int mantissa_bits)
{
    int bias = (1 << (exponent_bits - 1)) - 1;
    double magnitude = fmin(fabs(value), ldexp(1, bias));
    int exponent = rd_max(ilogb(magnitude), 1 - bias);
    uint64_t significand = (uint64_t)ldexp(magnitude, mantissa_bits - exponent);
    uint64_t sign = (uint64_t)(value < 0) << (exponent_bits + mantissa_bits);
    return sign | (((uint64_t)(exponent + bias - 1) << mantissa_bits) + significand);
}

static void fill(unsigned char *source, const struct row *row)
{
    static const int exponent_bits[RD_DTYPE_END] = {[RD_F64] = 11, [RD_F32] = 8,     [RD_BF16] = 8,
                                                    [RD_F16] = 5,  [RD_F8_E5M2] = 5, [RD_F8_E4M3] = 4};
    int mantissa_bits = rd_dtypes[row->dtype].bits - 1 - exponent_bits[row->dtype];
    uint64_t state = 1, distinct_bytes = rd_min(row->source_bytes, DISTINCT_BYTES);
    for (uint64_t at = 0; at < distinct_bytes; at += rd_dtype_bytes(row->dtype)) {
        double value = next_normal(&state);
        if (row->spread == LOGNORMAL)
            value *= exp2(3 * next_normal(&state));
        uint64_t bits = narrow(value, exponent_bits[row->dtype], mantissa_bits);
        memcpy(source + at, &bits, rd_dtype_bytes(row->dtype));
    }
    for (uint64_t at = distinct_bytes; at < row->source_bytes; at += distinct_bytes)
        memcpy(source + at, source, distinct_bytes);
}

/* In bytes a second of this thread's CPU time, which is what the job loses. */
static double speed_of(struct rd_dumper *d, const struct row *row, const unsigned char *source)
{
    int64_t elements = (int64_t)(row->tensor_bytes / rd_dtype_bytes(row->dtype));
    struct rd_tensor t = {.size = sizeof(t), .data = source, .shape = &elements, .ndim = 1, .dtype = row->dtype};
    struct rd_tap *tap = named_tap(d, "x");
    uint64_t count = rd_min(rd_max(ROUND_BYTES, row->source_bytes) / row->tensor_bytes, 16384);
    uint64_t start_ns = rd_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    for (uint64_t i = 0; i < count; i++) {
        t.offset_bytes = i * row->tensor_bytes & (row->source_bytes - 1);
        must(rd_dump(tap, &t, &bench_error));
    }
    uint64_t elapsed_ns = rd_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
    must(rd_flush(d, -1, &bench_error));
    return 1e9 * (double)(count * row->tensor_bytes) / (double)elapsed_ns;
}

static const char *name_of(const struct row *row)
{
    const char *size = row->tensor_bytes >= RD_MIB   ? fmt("%" PRIu64 " MiB", row->tensor_bytes / RD_MIB)
                       : row->tensor_bytes >= RD_KIB ? fmt("%" PRIu64 " KiB", row->tensor_bytes / RD_KIB)
                                                     : fmt("%" PRIu64 " B", row->tensor_bytes);
    return fmt("histogram, %s %s%s", size, rd_dtype_name(row->dtype), row->spread == LOGNORMAL ? " lognormal" : "");
}

void bench_histograms(const struct bench *b)
{
    struct rd_dumper *dumpers[2];
    for (int i = 0; i < 2; i++) {
        const char *options[] = {"io", "null", "data", "stats", "histogram", i ? "false" : "true", NULL};
        dumpers[i] = open_dumper(scratch_path(b, i ? "without" : "with"), NULL, options);
    }
    unsigned char *source = (unsigned char *)random_floats(SOURCE_BYTES);
    size_t rounds = (size_t)b->rounds;
    for (const struct row *row = rows; row < rows + rd_countof(rows); row++) {
        fill(source, row);
        double speeds[2][MAX_ROUNDS];
        for (size_t run = 0; run < 2 * rounds; run++) {
            bool peer = (run + run / 2) % 2;
            speeds[peer][run / 2] = speed_of(dumpers[peer], row, source);
        }
        double ratio = median_ratio(speeds[0], speeds[1], rounds);
        print_result(name_of(row), fmt("%.3g GB/s", median(speeds[0], rounds) / 1e9),
                     fmt("%.3g GB/s without", median(speeds[1], rounds) / 1e9), fmt("%.2f", ratio), "at least 0.5",
                     ratio >= 0.5);
    }
    rd_pool_unmap(source, SOURCE_BYTES);
    for (int i = 0; i < 2; i++)
        must(rd_close(dumpers[i], -1, &bench_error));
}
