/* Every kernel set that this processor runs, against a long double reference.
 * It needs only libc, so that it can be cross-compiled and run under qemu-user. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stats/stats.h"

static const struct rd_kernels *kernels;
static int faults;
static uint64_t state = 1;

static uint64_t next_random(void)
{
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state ^ state >> 29;
}

#define expect(condition, dtype, count) \
    ((condition) || faults++ > 20       \
         ? 0                            \
         : printf("%s, %zu of %s: %s\n", kernels->name, (size_t)(count), rd_dtype_name(dtype), #condition))

/* From the formats' definitions, apart from the engine's own decoding. */
static long double decode(uint32_t dtype, const unsigned char *element)
{
    static const struct {
        int exponent, mantissa, bias;
    } formats[RD_DTYPE_END] = {
        [RD_F64] = {11, 52, 1023},     [RD_F32] = {8, 23, 127},      [RD_BF16] = {8, 7, 127},
        [RD_F16] = {5, 10, 15},        [RD_F8_E5M2] = {5, 2, 15},    [RD_F8_E4M3] = {4, 3, 7},
        [RD_F8_E5M2FNUZ] = {5, 2, 16}, [RD_F8_E4M3FNUZ] = {4, 3, 8},
    };
    uint64_t bits = 0;
    int width = rd_dtypes[dtype].bits, m = formats[dtype].mantissa, e = formats[dtype].exponent;
    memcpy(&bits, element, (size_t)width / 8);
    bool negative = bits >> (width - 1), fnuz = dtype == RD_F8_E5M2FNUZ || dtype == RD_F8_E4M3FNUZ;
    if (dtype == RD_F8_E8M0)
        return bits == 255 ? NAN : ldexpl(1, (int)bits - 127);
    if (!e)
        return dtype == RD_BOOL
                   ? bits != 0
                   : bits - (rd_dtypes[dtype].family == RD_FAMILY_SIGNED && negative ? ldexpl(1, width) : 0);
    int exponent = (int)(bits >> m & ((1u << e) - 1));
    uint64_t mantissa = bits & (((uint64_t)1 << m) - 1);
    if (fnuz ? bits == 0x80 : dtype == RD_F8_E4M3 && (bits & 0x7f) == 0x7f)
        return NAN;
    if (!fnuz && dtype != RD_F8_E4M3 && exponent == (1 << e) - 1)
        return mantissa ? NAN : negative ? -INFINITY : INFINITY;
    return (negative ? -1 : 1) *
           ldexpl(mantissa + (exponent ? (uint64_t)1 << m : 0), rd_max(exponent, 1) - formats[dtype].bias - m);
}

static long double widen(uint32_t dtype, union rd_number x)
{
    uint32_t family = rd_dtypes[dtype].family;
    return family == RD_FAMILY_FLOAT    ? (long double)x.f
           : family == RD_FAMILY_SIGNED ? (long double)x.i
                                        : (long double)x.u;
}

static struct rd_stats scan(uint32_t dtype, const unsigned char *data, size_t nbytes, size_t split)
{
    struct rd_tally tally;
    struct rd_stats stats;
    rd_tally_begin(&tally, dtype);
    rd_tally_add(&tally, kernels, data, split);
    rd_tally_add(&tally, kernels, data + split, nbytes - split);
    rd_tally_end(&tally, &stats);
    return stats;
}

static void compare(uint32_t dtype, const unsigned char *data, size_t count)
{
    size_t size = rd_dtype_bytes(dtype), nbytes = count * size;
    struct rd_stats s = scan(dtype, data, nbytes, next_random() % 2 ? 0 : next_random() % (count + 1) * size),
                    r = {.hash = nbytes};
    for (size_t at = 0; at < nbytes; at += 8) {
        uint64_t word = 0;
        r.hash += rd_hash_mix(*(uint64_t *)memcpy(&word, data + at, rd_min(8, nbytes - at)), at / 8);
    }
    expect(s.hash == r.hash && s.numeric == rd_dtype_numeric(dtype), dtype, count);
    long double min = INFINITY, max = -INFINITY, sum = 0, magnitudes = 0, squares = 0;
    for (size_t i = 0; i < count && s.numeric; i++) {
        long double x = decode(dtype, data + i * size);
        ++*(isnan(x) ? &r.nan : !isinf(x) ? &r.finite : x > 0 ? &r.pos_inf : &r.neg_inf);
        if (!isfinite(x))
            continue;
        r.zeros += x == 0;
        min = rd_min(min, x);
        max = rd_max(max, x);
        sum += x;
        magnitudes += fabsl(x);
        squares += x * x;
    }
    expect(s.finite == r.finite && s.nan == r.nan && s.pos_inf == r.pos_inf && s.neg_inf == r.neg_inf, dtype, count);
    expect(s.zeros == r.zeros, dtype, count);
    if (!r.finite)
        return;
    long double l2 = rd_min(sqrtl(squares), DBL_MAX), tolerance = size == 2 || size == 1 ? 1e-6L : 1e-12L;
    expect(widen(dtype, s.min) == min && widen(dtype, s.max) == max, dtype, count);
    expect(fabsl(s.mean - sum / r.finite) <= tolerance * magnitudes / r.finite + DBL_TRUE_MIN, dtype, count);
    expect(fabsl(s.l2 - l2) <= tolerance * l2 + DBL_TRUE_MIN, dtype, count);
}

/* Each pattern alone in a full vector, so that no larger value hides it; then all of them at once. */
static void every_pattern(void)
{
    static uint16_t all[65536];
    for (uint32_t dtype = RD_BOOL; dtype < RD_DTYPE_END; dtype++) {
        size_t size = rd_dtype_bytes(dtype), patterns = (size_t)1 << 8 * rd_min(size, 2);
        for (size_t pattern = 0; size <= 2 && rd_dtypes[dtype].family == RD_FAMILY_FLOAT && pattern < patterns;
             pattern++) {
            unsigned char vector[64];
            for (size_t at = 0; at < sizeof(vector); at += size)
                memcpy(vector + at, &pattern, size);
            long double x = decode(dtype, vector);
            struct rd_stats s = scan(dtype, vector, sizeof(vector), 0);
            uint64_t count = sizeof(vector) / size;
            if (isfinite(x))
                expect(s.min.f == x && s.max.f == x && s.mean == x && s.zeros == (x == 0 ? count : 0) &&
                           fabsl(s.l2 - fabsl(x) * sqrtl(count)) <= 1e-6L * s.l2,
                       dtype, pattern);
            else
                expect((isnan(x) ? s.nan : x > 0 ? s.pos_inf : s.neg_inf) == count, dtype, pattern);
        }
        for (size_t pattern = 0; size <= 2 && pattern < patterns; pattern++)
            memcpy((char *)all + pattern * size, &pattern, size);
        if (size <= 2)
            compare(dtype, (unsigned char *)all, patterns);
    }
}

/* Random bits are mostly huge or tiny. So `tame` pulls the exponents to the middle, where the quick paths run. */
static void fill(unsigned char *data, uint32_t dtype, size_t count, bool tame)
{
    size_t size = rd_dtype_bytes(dtype);
    for (size_t i = 0; i < count * size; i++)
        data[i] = (unsigned char)(next_random() >> 40);
    for (size_t i = 0; i < count; i++) {
        if (tame)
            data[i * size + size - 1] = (data[i * size + size - 1] & 0x81) | 0x3e;
        if (tame && size == 8)
            data[i * size + 7] |= 1;
        if (next_random() % 16 == 0)
            memset(data + i * size, 0, size);
    }
}

static void every_tail_length(void)
{
    static unsigned char data[16 * 20000 + 1];
    for (uint32_t dtype = RD_BOOL; dtype < RD_DTYPE_END; dtype++) {
        for (size_t count = 0; count < 200; count++) {
            size_t elements = count < 194 ? count : 1000 + next_random() % 19000;
            fill(data + count % 2, dtype, elements, count % 4 > 1);
            compare(dtype, data + count % 2, elements);
        }
    }
}

static void extremes_do_not_overflow_or_vanish(void)
{
    static const struct {
        uint32_t dtype;
        uint64_t bits;
    } cases[] = {{RD_F64, 0x7fefffffffffffff},
                 {RD_F64, 0x7e00000000000000},
                 {RD_F64, 3},
                 {RD_F32, 0x7f7fffff},
                 {RD_F32, 1},
                 {RD_BF16, 0xff7f},
                 {RD_BF16, 1},
                 {RD_F16, 0x7bff},
                 {RD_U64, UINT64_MAX},
                 {RD_I64, (uint64_t)1 << 63},
                 {RD_U8, 255},
                 {RD_I8, 128}};
    static unsigned char data[40000];
    for (size_t i = 0; i < rd_countof(cases); i++) {
        size_t size = rd_dtype_bytes(cases[i].dtype);
        for (size_t at = 0; at < sizeof(data); at += size)
            memcpy(data + at, &cases[i].bits, size);
        compare(cases[i].dtype, data, sizeof(data) / size);
    }
}

/* The vectors of docs/format.md, which an independent implementation in tests/python checks too. */
static void the_hashes_are_the_specified_ones(void)
{
    unsigned char ramp[100], masks[2][4096] = {{0}};
    for (size_t i = 0; i < sizeof(ramp); i++)
        ramp[i] = (unsigned char)i;
    expect(scan(RD_U8, ramp, 0, 0).hash == 0, RD_U8, 0);
    expect(scan(RD_U8, ramp, 1, 0).hash == 0x269fa6f2efe27aed, RD_U8, 1);
    expect(scan(RD_U8, ramp, 100, 0).hash == 0xa76ae5646a95d4ea, RD_U8, 100);
    expect(kernels->checksum("", 0) == 0x2d06800538d394c2, RD_U8, 0);
    for (size_t a = 0; a < 200; a++) { /* Two ones that move toward each other. */
        memset(masks, 0, sizeof(masks));
        masks[0][8 * a] = masks[0][4088 - 8 * a] = masks[1][8 * a + 8] = masks[1][4080 - 8 * a] = 1;
        expect(scan(RD_U8, masks[0], 4096, 0).hash != scan(RD_U8, masks[1], 4096, 0).hash, RD_U8, a);
        expect(kernels->checksum(masks, 40 * a) == rd_kernels()->checksum(masks, 40 * a), RD_U8, a);
    }
}

static void copies_are_exact(void)
{
    unsigned char from[1024], to[1024 + 1];
    fill(from, RD_U8, sizeof(from), false);
    for (size_t nbytes = 0; nbytes < 400; nbytes++) {
        size_t at = next_random() % 100;
        memset(to, 0xee, sizeof(to));
        kernels->stream(to + 1 + at, from + nbytes % 64, nbytes);
        expect(!memcmp(to + 1 + at, from + nbytes % 64, nbytes) && to[at] == 0xee && to[1 + at + nbytes] == 0xee, RD_U8,
               nbytes);
    }
}

static void the_mean_holds_over_a_billion_elements(void)
{
    static unsigned char data[4000000];
    for (uint32_t dtype = RD_F16; dtype <= RD_F32; dtype++) {
        size_t size = rd_dtype_bytes(dtype);
        long double sum = 0;
        fill(data, dtype, 1000000, true);
        for (size_t i = 0; i < 1000000; i++) {
            data[i * size + size - 1] &= 0x7f;
            sum += decode(dtype, data + i * size);
        }
        struct rd_tally tally;
        struct rd_stats s;
        rd_tally_begin(&tally, dtype);
        for (int i = 0; i < 1000; i++)
            rd_tally_add(&tally, kernels, data, 1000000 * size);
        rd_tally_end(&tally, &s);
        expect(s.finite == 1000000000 && fabsl(s.mean / (sum / 1000000) - 1) < 1e-6L, dtype, s.finite);
    }
}

/* With an argument, only the best set runs, and not the long test: for emulators. */
int main(int argc, char **argv)
{
    void (*const tests[])(void) = {every_pattern,
                                   every_tail_length,
                                   extremes_do_not_overflow_or_vanish,
                                   the_hashes_are_the_specified_ones,
                                   copies_are_exact,
                                   the_mean_holds_over_a_billion_elements};
    int passed = 0, failed = 0;
    for (const struct rd_kernels *const *set = rd_kernels_available();
         (kernels = *set) && (argc < 2 || !(passed + failed)); set++) {
        printf("kernels: %s\n", kernels->name);
        for (size_t i = 0; i < rd_countof(tests) - (argc > 1 || (!set[1] && set != rd_kernels_available())); i++) {
            faults = 0;
            tests[i]();
            ++*(faults ? &failed : &passed);
        }
    }
    printf("%d passed, %d failed\n", passed, failed);
    return failed != 0;
}
