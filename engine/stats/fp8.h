/* The scans of 8-bit floats. The extremes and counts come from the bytes, and only the sums need wider lanes.
 * As with wider floats, a quick scan comes first, and leaves the tally alone if it gives up. */
#ifndef RD_FP8_H
#define RD_FP8_H

#include "stats/hasher.h"
#include "stats/patterns.h"
#include "stats/tile.h"

INLINE bool is_e4m3(uint32_t dtype)
{
    return dtype == RD_F8_E4M3 || dtype == RD_F8_E4M3FNUZ;
}

/* These formats have no infinities, and their NaN is in place of -0. */
INLINE bool is_fnuz(uint32_t dtype)
{
    return dtype == RD_F8_E5M2FNUZ || dtype == RD_F8_E4M3FNUZ;
}

/* A vector of bytes adds two terms to each lane of a tile. E4M3 can still fill a whole one: its values add up exactly,
 * and the norm has half the error of the squares. */
INLINE size_t f8_tile_bytes(uint32_t dtype)
{
    return is_e4m3(dtype) ? TILE_BYTES : TILE_BYTES / 2;
}

/* The high byte of each lane as an f16, which is its value divided by f8_scale(). The low bytes are ignored. */
INLINE vi16 f8_as_f16(vi16 x, uint32_t dtype)
{
    if (is_e4m3(dtype))
        return (x >> 1) & (int16_t)0xbf80; /* The exponent gains a fifth bit, which is 0. */
    x &= (int16_t)0xff00;
    if (dtype == RD_F8_E5M2)
        return x;
    /* E5M2FNUZ has finite values where f16 has infinities, so halve it. That takes 1 from the exponent, or shifts the
     * pattern if the result is subnormal. */
    vi16 exponent_one = (vi16){} + 0x400;
    return x - min_i16((x & INT16_MAX) >> 1, exponent_one);
}

INLINE double f8_scale(uint32_t dtype)
{
    if (dtype == RD_F8_E4M3)
        return 256;
    return dtype == RD_F8_E4M3FNUZ ? 128 : 1;
}

#ifdef HAS_BF16_DOT
/* The two bytes of the bf16 for each of the 128 magnitudes, divided by f8_scale(). */
struct f8_decoder {
    vi8 low[2], high[2];
};

INLINE struct f8_decoder f8_decoder_begin(uint32_t dtype)
{
    uint8_t bytes[2][128];
    for (int first = 0; first < 128; first += LANES(int16_t)) {
        vi16 magnitudes;
        for (int i = 0; i < LANES(int16_t); i++)
            magnitudes[i] = (int16_t)((first + i) << 8);
        vf32 wide[2];
        uint32_t bits[LANES(int16_t)];
        widen_16(f8_as_f16(magnitudes, dtype), RD_F16, wide);
        memcpy(bits, wide, sizeof(bits));
        for (int i = 0; i < LANES(int16_t); i++) {
            bytes[0][first + i] = (uint8_t)(bits[i] >> 16);
            bytes[1][first + i] = (uint8_t)(bits[i] >> 24);
        }
    }
    struct f8_decoder decoder;
    memcpy(&decoder, bytes, sizeof(decoder));
    return decoder;
}

INLINE void tile_add_f8(struct tile *tile, const struct f8_decoder *decoder, vi8 x, uint32_t dtype)
{
    vi8 low = look_up(decoder->low, x);
    vi8 high = look_up(decoder->high, x) | (x & INT8_MIN);
    tile_add(tile, interleave_low(low, high), RD_BF16);
    tile_add(tile, interleave_high(low, high), RD_BF16);
}
#else
struct f8_decoder {
    char unused; /* Shifts need no table. */
};

INLINE struct f8_decoder f8_decoder_begin(uint32_t dtype)
{
    return (struct f8_decoder){};
}

INLINE void tile_add_f8(struct tile *tile, const struct f8_decoder *decoder, vi8 x, uint32_t dtype)
{
    tile_add(tile, f8_as_f16((vi16)((vu16)x << 8), dtype), RD_F16);
    tile_add(tile, f8_as_f16((vi16)x, dtype), RD_F16);
}
#endif

/* Add the values to the patterns, and return them with zeros in place of those that are not finite. */
INLINE vi8 sift_f8(struct patterns8 *patterns, vi8 x, uint32_t dtype)
{
    if (dtype == RD_F8_E5M2)
        return patterns8_sift_ieee(patterns, x, 0x7c);
    if (is_fnuz(dtype)) {
        patterns->zeros = count_equal(8, patterns->zeros, x, 0);
        return patterns8_sift(patterns, x, x == INT8_MIN);
    }
    patterns->zeros = count_clear(8, patterns->zeros, x, INT8_MAX);
    return patterns8_sift(patterns, x, (x & INT8_MAX) == INT8_MAX);
}

INLINE bool f8_has_nonfinite(const struct patterns8 *patterns, uint32_t dtype)
{
    if (is_fnuz(dtype))
        return any(patterns->low == INT8_MIN);
    const int8_t largest_finite = dtype == RD_F8_E5M2 ? 0x7b : 0x7e;
    return any(patterns8_magnitude(patterns) > largest_finite);
}

/* Without `sift`, this gives up on a value that is not finite. */
INLINE bool scan_f8_in_tiles(struct rd_tally *t, const unsigned char *data, size_t nbytes, uint32_t dtype, bool sift)
{
    const struct f8_decoder decoder = f8_decoder_begin(dtype);
    struct hasher h = hasher_begin(t);
    struct patterns8 patterns = patterns8_begin();
    struct sums sums = {};
    for (size_t at = 0; at < nbytes;) {
        for (size_t check = rd_min(nbytes, at + CHECK_BYTES); at < check;) {
            struct tile tile = {};
            for (size_t end = rd_min(nbytes, at + f8_tile_bytes(dtype)); at < end; at += VECTOR_BYTES) {
                vi8 x = (vi8)hasher_read(&h, data + at);
                if (sift)
                    x = sift_f8(&patterns, x, dtype);
                else
                    patterns8_add(&patterns, x);
                tile_add_f8(&tile, &decoder, x, dtype);
            }
            tile_end(&tile, &sums);
        }
        if (!sift && f8_has_nonfinite(&patterns, dtype))
            return false;
    }
    hasher_end(&h, t);
    patterns8_end(&patterns, t, dtype);
    sums_end(&sums, t, f8_scale(dtype));
    return true;
}

INLINE void scan_f8(struct rd_tally *t, const unsigned char *data, size_t nbytes, uint32_t dtype)
{
    if (!scan_f8_in_tiles(t, data, nbytes, dtype, false))
        scan_f8_in_tiles(t, data, nbytes, dtype, true);
}

#endif
