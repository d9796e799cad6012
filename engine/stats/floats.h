/* The scans of floats of 16 and 32 bits.
 *
 * Each dtype has a quick scan, which takes all values to be ordinary. It checks that as it goes, and if it was
 * wrong it returns false and leaves the tally alone. A more careful scan then takes the same data, from the cache. */
#ifndef RD_FLOATS_H
#define RD_FLOATS_H

#include <math.h>

#include "stats/hasher.h"
#include "stats/patterns.h"
#include "stats/tile.h"

INLINE vi16 sift_16(struct patterns16 *patterns, vi16 x, uint32_t dtype)
{
    return patterns16_sift_ieee(patterns, x, dtype == RD_BF16 ? 0x7f80 : 0x7c00);
}

/* This gives up on bf16 that does not suit tiles. Without `sift`, it also gives up on a value that is not finite. */
INLINE bool scan_16_in_tiles(struct rd_tally *t, const unsigned char *data, size_t nbytes, uint32_t dtype, bool sift)
{
    const int16_t too_large = dtype == RD_BF16 ? TILE_END_EXPONENT << 7 : 0x7c00;
    struct hasher h = hasher_begin(t);
    struct patterns16 patterns = patterns16_begin();
    struct sums sums = {};
    for (size_t at = 0; at < nbytes;) {
        struct tile tile = {};
        for (size_t end = rd_min(nbytes, at + TILE_BYTES); at < end; at += VECTOR_BYTES) {
            vi16 x = (vi16)hasher_read(&h, data + at);
            if (sift)
                x = sift_16(&patterns, x, dtype);
            else
                patterns16_add(&patterns, x);
            tile_add(&tile, x, dtype);
        }
        if (any(patterns16_magnitude(&patterns) >= too_large))
            return false;
        tile_end(&tile, &sums);
    }
    vi16 magnitude = patterns16_magnitude(&patterns);
    if (dtype == RD_BF16 && any(magnitude) && !any(magnitude >= TILE_LEAST_EXPONENT << 7))
        return false;
    hasher_end(&h, t);
    patterns16_end(&patterns, t, dtype);
    sums_end(&sums, t, 1);
    return true;
}

static void scan_bf16_in_f64(struct rd_tally *t, const unsigned char *data, size_t nbytes)
{
    struct hasher h = hasher_begin(t);
    struct patterns16 patterns = patterns16_begin();
    struct sums sums = {};
    for (size_t at = 0; at < nbytes; at += VECTOR_BYTES) {
        vi16 x = (vi16)hasher_read(&h, data + at);
        vf32 wide[2];
        widen_16(sift_16(&patterns, x, RD_BF16), RD_BF16, wide);
        sums_add_f32(&sums, wide[0]);
        sums_add_f32(&sums, wide[1]);
    }
    hasher_end(&h, t);
    patterns16_end(&patterns, t, RD_BF16);
    sums_end(&sums, t, 1);
}

static void scan_bf16(struct rd_tally *t, const unsigned char *data, size_t nbytes)
{
    if (!scan_16_in_tiles(t, data, nbytes, RD_BF16, false) && !scan_16_in_tiles(t, data, nbytes, RD_BF16, true))
        scan_bf16_in_f64(t, data, nbytes);
}

static void scan_f16(struct rd_tally *t, const unsigned char *data, size_t nbytes)
{
    if (!scan_16_in_tiles(t, data, nbytes, RD_F16, false))
        scan_16_in_tiles(t, data, nbytes, RD_F16, true);
}

/* The loop is bound by arithmetic. So the extremes are compared as floats, which takes two operations and not three.
 * The squares of finite f32 cannot overflow in f64, so their sums show whether all values were finite. */
static bool scan_f32_quickly(struct rd_tally *t, const unsigned char *data, size_t nbytes)
{
    struct hasher h = hasher_begin(t);
    struct sums sums = {};
    vf32 min = (vf32)load(data);
    vf32 max = min;
    counter zeros = {};
    for (size_t at = 0; at < nbytes;) {
        for (size_t end = rd_min(nbytes, at + CHECK_BYTES); at < end; at += VECTOR_BYTES) {
            vf32 x = (vf32)hasher_read(&h, data + at);
            min = min_f32(min, x);
            max = max_f32(max, x);
            zeros = count_clear(32, zeros, (vi32)x, INT32_MAX);
            sums_add_f64(&sums, 0, load_f32_as_f64(data + at));
            sums_add_f64(&sums, 1, load_f32_as_f64(data + at + VECTOR_BYTES / 2));
        }
        if (any(~(sums.squares[0] + sums.squares[1] < INFINITY)))
            return false;
    }
    struct patterns32 patterns = patterns32_begin();
    patterns32_add(&patterns, (vi32)min);
    patterns32_add(&patterns, (vi32)max);
    patterns.zeros = zeros;
    hasher_end(&h, t);
    patterns32_end(&patterns, t, RD_F32);
    sums_end(&sums, t, 1);
    return true;
}

static void scan_f32_carefully(struct rd_tally *t, const unsigned char *data, size_t nbytes)
{
    struct hasher h = hasher_begin(t);
    struct patterns32 patterns = patterns32_begin();
    struct sums sums = {};
    for (size_t at = 0; at < nbytes; at += VECTOR_BYTES) {
        vi32 x = (vi32)hasher_read(&h, data + at);
        sums_add_f32(&sums, (vf32)patterns32_sift_ieee(&patterns, x, 0x7f800000));
    }
    hasher_end(&h, t);
    patterns32_end(&patterns, t, RD_F32);
    sums_end(&sums, t, 1);
}

static void scan_f32(struct rd_tally *t, const unsigned char *data, size_t nbytes)
{
    if (!scan_f32_quickly(t, data, nbytes))
        scan_f32_carefully(t, data, nbytes);
}

#endif
