/* Every kernel set that this processor runs, against a long double reference.
 * It needs only libc, so that it can be cross-compiled and run under qemu-user. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stats/histogram.h"

static const struct rd_kernels *kernels;
static int faults;
static uint64_t state = 1;

static uint64_t next_random(void)
{
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state ^ state >> 29;
}

/* What is being checked, for a failure to name. The generator has a fixed seed, so every run is the same. */
static struct subject {
    const char *name;
    uint32_t dtype;
    size_t number; /* A count of elements, or a bit pattern. */
} subject;

/* Count a failure and start its line. Past the first few it prints nothing, and returns false. */
static bool begin_failure(const char *source)
{
    if (faults++ > 20)
        return false;
    printf("%s, %s, %s (%zu): %s is ", kernels->name, rd_dtype_name(subject.dtype), subject.name, subject.number,
           source);
    return true;
}

static void check_equal(uint64_t actual, uint64_t expected, const char *source)
{
    if (actual != expected && begin_failure(source))
        printf("%" PRIu64 ", not %" PRIu64 "\n", actual, expected);
}

static void check_different(uint64_t actual, uint64_t other, const char *source)
{
    if (actual == other && begin_failure(source))
        printf("%" PRIu64 ", as the other is\n", actual);
}

static void check_close(long double actual, long double expected, long double tolerance, const char *source)
{
    bool close = fabsl(actual - expected) <= tolerance; /* A NaN is never close. */
    if (!close && begin_failure(source))
        printf("%.21Lg, not within %Lg of %.21Lg\n", actual, tolerance, expected);
}

#define expect_equal(actual, expected) check_equal(actual, expected, #actual)
#define expect_different(actual, other) check_different(actual, other, #actual)
#define expect_close(actual, expected, tolerance) check_close(actual, expected, tolerance, #actual)

/* From the formats' definitions, apart from the engine's own decoding. */
static long double decode(uint32_t dtype, const unsigned char *element)
{
    static const struct {
        int exponent, mantissa, bias;
    } formats[RD_DTYPE_END] = {
        [RD_F64] = {.exponent = 11, .mantissa = 52, .bias = 1023},
        [RD_F32] = {.exponent = 8, .mantissa = 23, .bias = 127},
        [RD_BF16] = {.exponent = 8, .mantissa = 7, .bias = 127},
        [RD_F16] = {.exponent = 5, .mantissa = 10, .bias = 15},
        [RD_F8_E5M2] = {.exponent = 5, .mantissa = 2, .bias = 15},
        [RD_F8_E4M3] = {.exponent = 4, .mantissa = 3, .bias = 7},
        [RD_F8_E5M2FNUZ] = {.exponent = 5, .mantissa = 2, .bias = 16},
        [RD_F8_E4M3FNUZ] = {.exponent = 4, .mantissa = 3, .bias = 8},
    };
    uint64_t bits = 0;
    int width = rd_dtypes[dtype].bits;
    int mantissa_bits = formats[dtype].mantissa;
    int exponent_bits = formats[dtype].exponent;
    memcpy(&bits, element, (size_t)width / 8);
    bool negative = bits >> (width - 1);
    if (dtype == RD_F8_E8M0)
        return bits == 255 ? NAN : ldexpl(1, (int)bits - 127);
    if (dtype == RD_BOOL)
        return bits != 0;
    if (rd_dtypes[dtype].family == RD_FAMILY_SIGNED && negative)
        return bits - ldexpl(1, width);
    if (exponent_bits == 0)
        return bits;

    int top_exponent = (1 << exponent_bits) - 1;
    int exponent = (int)(bits >> mantissa_bits) & top_exponent;
    uint64_t leading_one = (uint64_t)1 << mantissa_bits;
    uint64_t mantissa = bits & (leading_one - 1);
    if (dtype == RD_F8_E5M2FNUZ || dtype == RD_F8_E4M3FNUZ) {
        if (bits == 0x80)
            return NAN;
    } else if (dtype == RD_F8_E4M3) {
        if ((bits & 0x7f) == 0x7f)
            return NAN;
    } else if (exponent == top_exponent) {
        if (mantissa)
            return NAN;
        return negative ? -INFINITY : INFINITY;
    }
    if (exponent > 0)
        mantissa += leading_one;
    long double magnitude = ldexpl(mantissa, rd_max(exponent, 1) - formats[dtype].bias - mantissa_bits);
    return negative ? -magnitude : magnitude;
}

static long double widen(uint32_t dtype, union rd_number x)
{
    uint32_t family = rd_dtypes[dtype].family;
    if (family == RD_FAMILY_FLOAT)
        return x.f;
    if (family == RD_FAMILY_SIGNED)
        return x.i;
    return x.u;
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

static uint64_t reference_hash(const unsigned char *data, size_t nbytes)
{
    uint64_t hash = nbytes;
    for (size_t at = 0; at < nbytes; at += 8) {
        uint64_t word = 0;
        memcpy(&word, data + at, rd_min(8, nbytes - at));
        hash += rd_hash_mix(word, at / 8);
    }
    return hash;
}

struct reference {
    uint64_t finite, nan, pos_inf, neg_inf, zeros;
    long double min, max, sum, magnitudes, squares;
};

static void add_to_reference(struct reference *r, long double x)
{
    if (isnan(x)) {
        r->nan++;
    } else if (x == INFINITY) {
        r->pos_inf++;
    } else if (x == -INFINITY) {
        r->neg_inf++;
    } else {
        r->finite++;
        r->zeros += x == 0;
        r->min = rd_min(r->min, x);
        r->max = rd_max(r->max, x);
        r->sum += x;
        r->magnitudes += fabsl(x);
        r->squares += x * x;
    }
}

static int reference_bin(long double x)
{
    int exponent;
    bool is_power_of_two = fabsl(frexpl(x, &exponent)) == 0.5L;
    return rd_min(rd_max(exponent - is_power_of_two - RD_HISTOGRAM_LOWEST, 0), RD_HISTOGRAM_BINS - 1);
}

static void compare_histogram(uint32_t dtype, const unsigned char *data, size_t nbytes, size_t split)
{
    uint64_t expected[RD_HISTOGRAM_BINS] = {};
    for (size_t at = 0; at < nbytes; at += rd_dtype_bytes(dtype)) {
        long double x = decode(dtype, data + at);
        if (isfinite(x) && x != 0)
            expected[reference_bin(x)]++;
    }
    struct rd_histogram histogram;
    memset(&histogram, 0xee, sizeof(histogram));
    rd_histogram_begin(&histogram);
    rd_histogram_add(&histogram, kernels, dtype, data, split);
    rd_histogram_add(&histogram, kernels, dtype, data + split, nbytes - split);
    for (int bin = 0; bin < RD_HISTOGRAM_BINS; bin++)
        expect_equal(rd_histogram_sum(&histogram, bin, bin + 1), expected[bin]);
}

static void compare(const char *name, uint32_t dtype, const unsigned char *data, size_t count)
{
    subject = (struct subject){.name = name, .dtype = dtype, .number = count};
    size_t size = rd_dtype_bytes(dtype);
    size_t nbytes = count * size;
    size_t split = next_random() % 2 ? 0 : next_random() % (count + 1) * size;
    struct rd_stats s = scan(dtype, data, nbytes, split);
    expect_equal(s.hash, reference_hash(data, nbytes));
    expect_equal(s.numeric, rd_dtype_numeric(dtype));
    if (rd_is_float(dtype))
        compare_histogram(dtype, data, nbytes, split);

    struct reference r = {.min = INFINITY, .max = -INFINITY};
    for (size_t i = 0; i < count && s.numeric; i++)
        add_to_reference(&r, decode(dtype, data + i * size));
    expect_equal(s.finite, r.finite);
    expect_equal(s.nan, r.nan);
    expect_equal(s.pos_inf, r.pos_inf);
    expect_equal(s.neg_inf, r.neg_inf);
    expect_equal(s.zeros, r.zeros);
    if (!r.finite)
        return;
    long double l2 = rd_min(sqrtl(r.squares), DBL_MAX);
    long double tolerance = size == 2 || size == 1 ? 1e-6L : 1e-12L;
    expect_close(widen(dtype, s.min), r.min, 0);
    expect_close(widen(dtype, s.max), r.max, 0);
    expect_close(s.mean, r.sum / r.finite, tolerance * r.magnitudes / r.finite + DBL_TRUE_MIN);
    expect_close(s.l2, l2, tolerance * l2 + DBL_TRUE_MIN);
}

static void check_pattern_alone(uint32_t dtype, size_t pattern)
{
    subject = (struct subject){.name = "the pattern", .dtype = dtype, .number = pattern};
    size_t size = rd_dtype_bytes(dtype);
    unsigned char vector[64];
    for (size_t at = 0; at < sizeof(vector); at += size)
        memcpy(vector + at, &pattern, size);
    long double x = decode(dtype, vector);
    struct rd_stats s = scan(dtype, vector, sizeof(vector), 0);
    uint64_t count = sizeof(vector) / size;
    if (isnan(x)) {
        expect_equal(s.nan, count);
    } else if (x == INFINITY) {
        expect_equal(s.pos_inf, count);
    } else if (x == -INFINITY) {
        expect_equal(s.neg_inf, count);
    } else {
        expect_close(s.min.f, x, 0);
        expect_close(s.max.f, x, 0);
        expect_close(s.mean, x, 0);
        expect_equal(s.zeros, x == 0 ? count : 0);
        expect_close(s.l2, fabsl(x) * sqrtl(count), 1e-6L * s.l2);
    }
}

/* Each pattern alone in a full vector, so that no larger value hides it; then all of them at once. */
static void every_pattern(void)
{
    static uint16_t all[65536];
    for (uint32_t dtype = RD_BOOL; dtype < RD_DTYPE_END; dtype++) {
        size_t size = rd_dtype_bytes(dtype);
        if (size > 2)
            continue;
        size_t patterns = (size_t)1 << 8 * size;
        for (size_t pattern = 0; pattern < patterns; pattern++) {
            if (rd_dtypes[dtype].family == RD_FAMILY_FLOAT)
                check_pattern_alone(dtype, pattern);
            memcpy((char *)all + pattern * size, &pattern, size);
        }
        compare("every pattern", dtype, (unsigned char *)all, patterns);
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
            unsigned char *start = data + count % 2; /* Every other one is unaligned. */
            bool tame = count % 4 > 1;
            fill(start, dtype, elements, tame);
            compare(tame ? "tame values" : "random bits", dtype, start, elements);
        }
    }
}

static void extremes_do_not_overflow_or_vanish(void)
{
    static const struct {
        const char *name;
        uint32_t dtype;
        uint64_t bits;
    } cases[] = {
        {.name = "the largest", .dtype = RD_F64, .bits = 0x7fefffffffffffff},
        {.name = "a square that overflows", .dtype = RD_F64, .bits = 0x7e00000000000000},
        {.name = "a subnormal", .dtype = RD_F64, .bits = 3},
        {.name = "the largest", .dtype = RD_F32, .bits = 0x7f7fffff},
        {.name = "the least subnormal", .dtype = RD_F32, .bits = 1},
        {.name = "the lowest", .dtype = RD_BF16, .bits = 0xff7f},
        {.name = "the least subnormal", .dtype = RD_BF16, .bits = 1},
        {.name = "the largest", .dtype = RD_F16, .bits = 0x7bff},
        {.name = "the largest", .dtype = RD_U64, .bits = UINT64_MAX},
        {.name = "the lowest", .dtype = RD_I64, .bits = (uint64_t)1 << 63},
        {.name = "the largest", .dtype = RD_U8, .bits = 255},
        {.name = "the lowest", .dtype = RD_I8, .bits = 128},
        {.name = "the largest", .dtype = RD_U16, .bits = 0xffff},
        {.name = "the lowest", .dtype = RD_U16, .bits = 0},
        {.name = "the lowest", .dtype = RD_I16, .bits = 0x8000},
        {.name = "false", .dtype = RD_BOOL, .bits = 0},
        {.name = "true", .dtype = RD_BOOL, .bits = 2},
        {.name = "the largest", .dtype = RD_F8_E4M3, .bits = 0x7e},
        {.name = "minus zero", .dtype = RD_F8_E4M3, .bits = 0x80},
        {.name = "minus infinity", .dtype = RD_F8_E5M2, .bits = 0xfc},
        {.name = "the lowest", .dtype = RD_F8_E5M2FNUZ, .bits = 0xff},
        {.name = "NaN", .dtype = RD_F8_E4M3FNUZ, .bits = 0x80},
        {.name = "the largest", .dtype = RD_F8_E8M0, .bits = 254},
        {.name = "NaN", .dtype = RD_F8_E8M0, .bits = 255},
    };
    static unsigned char data[300000]; /* More than any kernel takes at once. */
    for (size_t i = 0; i < rd_countof(cases); i++) {
        size_t size = rd_dtype_bytes(cases[i].dtype);
        for (size_t at = 0; at < sizeof(data); at += size)
            memcpy(data + at, &cases[i].bits, size);
        compare(cases[i].name, cases[i].dtype, data, sizeof(data) / size);
    }
}

/* Values that every quick scan takes: finite, near 1, of both signs, and with some zeros. */
static void fill_ordinary(unsigned char *data, uint32_t dtype, size_t count)
{
    fill(data, dtype, count, true);
    for (size_t i = 0; i < count && rd_dtype_bytes(dtype) == 1; i++) {
        if (dtype == RD_F8_E8M0)
            data[i] = (unsigned char)(100 + next_random() % 50);
        else if (data[i])
            data[i] = (unsigned char)((next_random() >> 40 & 0xbf) | 1);
    }
}

/* A quick scan must give up on these wherever they are, and count nothing twice. */
static void odd_values_among_ordinary_ones(void)
{
    static const struct {
        const char *name;
        uint32_t dtype;
        uint64_t bits;
    } cases[] = {
        {.name = "NaN", .dtype = RD_F64, .bits = 0x7ff8000000000000},
        {.name = "infinity", .dtype = RD_F64, .bits = 0x7ff0000000000000},
        {.name = "minus infinity", .dtype = RD_F64, .bits = 0xfff0000000000000},
        {.name = "the lowest", .dtype = RD_F64, .bits = 0xffefffffffffffff},
        {.name = "NaN", .dtype = RD_F32, .bits = 0xff800001},
        {.name = "infinity", .dtype = RD_F32, .bits = 0x7f800000},
        {.name = "minus infinity", .dtype = RD_F32, .bits = 0xff800000},
        {.name = "minus zero", .dtype = RD_F32, .bits = 0x80000000},
        {.name = "minus infinity", .dtype = RD_BF16, .bits = 0xff80},
        {.name = "the lowest", .dtype = RD_BF16, .bits = 0xff7f},
        {.name = "a subnormal", .dtype = RD_BF16, .bits = 1},
        {.name = "minus infinity", .dtype = RD_F16, .bits = 0xfc00},
        {.name = "minus infinity", .dtype = RD_F8_E5M2, .bits = 0xfc},
        {.name = "NaN", .dtype = RD_F8_E5M2, .bits = 0x7d},
        {.name = "NaN", .dtype = RD_F8_E4M3, .bits = 0xff},
        {.name = "NaN", .dtype = RD_F8_E5M2FNUZ, .bits = 0x80},
        {.name = "NaN", .dtype = RD_F8_E4M3FNUZ, .bits = 0x80},
        {.name = "NaN", .dtype = RD_F8_E8M0, .bits = 255},
        {.name = "the least", .dtype = RD_F8_E8M0, .bits = 0},
    };
    static unsigned char data[10240];
    for (size_t i = 0; i < rd_countof(cases); i++) {
        size_t size = rd_dtype_bytes(cases[i].dtype);
        size_t count = sizeof(data) / size;
        const size_t places[] = {0, next_random() % count, count - 1};
        for (size_t place = 0; place < rd_countof(places); place++) {
            fill_ordinary(data, cases[i].dtype, count);
            memcpy(data + places[place] * size, &cases[i].bits, size);
            compare(cases[i].name, cases[i].dtype, data, count);
        }
        for (size_t at = 0; at < count; at++) /* A causal mask, in rows of 37. */
            if (at % 37 > at / 37 % 37)
                memcpy(data + at * size, &cases[i].bits, size);
        compare(cases[i].name, cases[i].dtype, data, count);
    }
}

/* One large value heads each lane. The small ones after it are each half a unit in the last place of an f32 sum. */
static void small_terms_are_not_lost_after_a_large_one(void)
{
    static const struct {
        uint32_t dtype;
        uint16_t large, small;
    } cases[] = {
        {.dtype = RD_BF16, .large = 127 << 7, .small = 103 << 7},
        {.dtype = RD_F16, .large = 30 << 10, .small = 6 << 10},
        {.dtype = RD_F8_E5M2, .large = 30 << 2, .small = 6 << 2},
        {.dtype = RD_F8_E5M2FNUZ, .large = 30 << 2, .small = 6 << 2},
        {.dtype = RD_F8_E8M0, .large = 127, .small = 103},
        {.dtype = RD_F8_E4M3, .large = 14 << 3, .small = 2 << 3}, /* Here it is the squares. */
    };
    unsigned char data[4096];
    for (size_t i = 0; i < rd_countof(cases); i++) {
        size_t size = rd_dtype_bytes(cases[i].dtype);
        for (size_t at = 0; at < sizeof(data); at += size)
            memcpy(data + at, at < 64 ? &cases[i].large : &cases[i].small, size);
        compare("small terms", cases[i].dtype, data, sizeof(data) / size);
    }
}

static void the_address_does_not_change_a_result(void)
{
    static unsigned char data[9600 + 64];
    for (uint32_t dtype = RD_BOOL; dtype < RD_DTYPE_END; dtype++) {
        fill_ordinary(data, dtype, 9600 / rd_dtype_bytes(dtype));
        struct rd_stats first = scan(dtype, data, 9600, 0);
        for (size_t offset = 1; offset < 64; offset++) {
            subject = (struct subject){.name = "the offset", .dtype = dtype, .number = offset};
            memmove(data + offset, data + offset - 1, 9600);
            struct rd_stats moved = scan(dtype, data + offset, 9600, 0);
            expect_equal(moved.hash, first.hash);
            expect_close(moved.mean, first.mean, 0);
            expect_close(moved.l2, first.l2, 0);
        }
    }
}

/* The vectors of docs/format.md, which an independent implementation in tests/python checks too. */
static void the_hashes_are_the_specified_ones(void)
{
    unsigned char ramp[100], masks[2][4096] = {{0}};
    for (size_t i = 0; i < sizeof(ramp); i++)
        ramp[i] = (unsigned char)i;
    subject = (struct subject){.name = "the specified vectors", .dtype = RD_U8};
    expect_equal(scan(RD_U8, ramp, 0, 0).hash, 0);
    expect_equal(scan(RD_U8, ramp, 1, 0).hash, 0x269fa6f2efe27aed);
    expect_equal(scan(RD_U8, ramp, 100, 0).hash, 0xa76ae5646a95d4ea);
    expect_equal(kernels->checksum("", 0), 0x2d06800538d394c2);
    for (size_t a = 0; a < 200; a++) { /* Two ones that move toward each other. */
        subject = (struct subject){.name = "moving ones", .dtype = RD_U8, .number = a};
        memset(masks, 0, sizeof(masks));
        masks[0][8 * a] = 1;
        masks[0][4088 - 8 * a] = 1;
        masks[1][8 * a + 8] = 1;
        masks[1][4080 - 8 * a] = 1;
        expect_different(scan(RD_U8, masks[0], 4096, 0).hash, scan(RD_U8, masks[1], 4096, 0).hash);
        expect_equal(kernels->checksum(masks, 40 * a), rd_kernels()->checksum(masks, 40 * a));
    }
}

/* Exponents from a range of any width and place, with a few outside it, take every mix of windows and single keys. */
static void histograms_hold_for_any_spread(void)
{
    static unsigned char data[40000 * 8];
    static const struct {
        uint32_t dtype;
        int mantissa_bits;
    } formats[] = {{RD_F64, 52}, {RD_F32, 23}, {RD_BF16, 7}, {RD_F16, 10}, {RD_F8_E5M2, 2}, {RD_F8_E8M0, 0}};
    for (size_t trial = 0; trial < 180; trial++) {
        uint32_t dtype = formats[trial % rd_countof(formats)].dtype;
        int mantissa_bits = formats[trial % rd_countof(formats)].mantissa_bits;
        size_t size = rd_dtype_bytes(dtype), count = next_random() % (trial % 5 ? 3000 : 40000);
        uint64_t width = 1 + next_random() % 40;
        uint64_t lowest = trial % 4 ? next_random() % 300 + (dtype == RD_F64 ? 860 : 0) : -(width / 2);
        for (size_t i = 0; i < count; i++) {
            uint64_t mantissa = next_random() % 8 ? next_random() & (((uint64_t)1 << mantissa_bits) - 1) : 0;
            uint64_t bits = (lowest + next_random() % width) << mantissa_bits | mantissa;
            if (next_random() % 1000 == 0)
                bits = next_random();
            memcpy(data + i * size, &bits, size);
        }
        subject = (struct subject){.name = "a range of exponents", .dtype = dtype, .number = count};
        compare_histogram(dtype, data, count * size, 0);
    }
}

static void copies_are_exact(void)
{
    unsigned char from[1024], to[1024 + 1];
    fill(from, RD_U8, sizeof(from), false);
    for (size_t nbytes = 0; nbytes < 400; nbytes++) {
        size_t at = next_random() % 100;
        memset(to, 0xee, sizeof(to));
        subject = (struct subject){.name = "a copy", .dtype = RD_U8, .number = nbytes};
        unsigned char *copy = to + 1 + at;
        const unsigned char *original = from + nbytes % 64;
        kernels->stream(copy, original, nbytes);
        for (size_t i = 0; i < nbytes; i++)
            expect_equal(copy[i], original[i]);
        expect_equal(copy[-1], 0xee);
        expect_equal(copy[nbytes], 0xee);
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
        subject = (struct subject){.name = "positive values", .dtype = dtype, .number = 1000000000};
        long double mean = sum / 1000000;
        expect_equal(s.finite, 1000000000);
        expect_close(s.mean, mean, nextafterl(1e-6L * mean, 0)); /* Less than one part in a million. */
    }
}

/* With an argument, only the best set runs, and not the long test: for emulators. */
int main(int argc, char **argv)
{
    void (*const tests[])(void) = {every_pattern,
                                   every_tail_length,
                                   extremes_do_not_overflow_or_vanish,
                                   odd_values_among_ordinary_ones,
                                   small_terms_are_not_lost_after_a_large_one,
                                   the_address_does_not_change_a_result,
                                   the_hashes_are_the_specified_ones,
                                   histograms_hold_for_any_spread,
                                   copies_are_exact,
                                   the_mean_holds_over_a_billion_elements};
    bool quick = argc > 1;
    int passed = 0;
    int failed = 0;
    const struct rd_kernels *const *sets = rd_kernels_available();
    for (size_t set = 0; sets[set]; set++) {
        kernels = sets[set];
        printf("kernels: %s\n", kernels->name);
        bool is_fallback = set > 0 && !sets[set + 1];
        size_t count = rd_countof(tests);
        if (quick || is_fallback)
            count--; /* The last test is the long one. */
        for (size_t i = 0; i < count; i++) {
            faults = 0;
            tests[i]();
            if (faults)
                failed++;
            else
                passed++;
        }
        if (quick)
            break;
    }
    printf("%d passed, %d failed\n", passed, failed);
    return failed != 0;
}
