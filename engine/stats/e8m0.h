/* The scan of E8M0, which is a bare exponent: a byte b is 2^(b - 127), and 255 is NaN. */
#ifndef RD_E8M0_H
#define RD_E8M0_H

#include "stats/hasher.h"
#include "stats/patterns.h"
#include "stats/tile.h"

INLINE void e8m0_extremes_add(struct rd_tally *t, vi8 low, vi8 high)
{
    uint8_t lowest = (uint8_t)~highest_u8(~low);
    extremes_add(t, value_of(RD_F8_E8M0, lowest), value_of(RD_F8_E8M0, highest_u8(high)));
}

/* Sum the bytes as exponents of bf16. That takes 2^-127 for 0, which is lost beside any value that suits a tile.
 * On a NaN, or on values that do not suit, this returns false and leaves the tally alone. */
static bool scan_e8m0_in_tiles(struct rd_tally *t, const unsigned char *data, size_t nbytes)
{
    struct hasher h = hasher_begin(t);
    struct sums sums = {};
    vi8 high = {}, low = ~high;
    for (size_t at = 0; at < nbytes;) {
        struct tile tile = {};
        for (size_t end = rd_min(nbytes, at + TILE_BYTES / 2); at < end; at += VECTOR_BYTES) {
            vi8 x = (vi8)hasher_read(&h, data + at);
            high = max_u8(high, x);
            low = min_u8(low, x);
            tile_add(&tile, (vi16)((vu16)x << 7) & 0x7f80, RD_BF16);
            tile_add(&tile, (vi16)((vu16)x >> 1) & 0x7f80, RD_BF16);
        }
        if (any((vu8)high >= TILE_END_EXPONENT))
            return false;
        tile_end(&tile, &sums);
    }
    if (highest_u8(high) < TILE_LEAST_EXPONENT)
        return false;
    hasher_end(&h, t);
    e8m0_extremes_add(t, low, high);
    sums_end(&sums, t, 1);
    return true;
}

static void scan_e8m0_in_f64(struct rd_tally *t, const unsigned char *data, size_t nbytes)
{
    struct hasher h = hasher_begin(t);
    struct sums sums = {};
    vi8 high = {}, low = ~high;
    counter nans = {};
    for (size_t at = 0; at < nbytes; at += VECTOR_BYTES) {
        vi8 x = (vi8)hasher_read(&h, data + at);
        vi8 is_nan = x == -1;
        vi8 kept = x & ~is_nan;
        nans = count_mask(8, nans, is_nan);
        high = max_u8(high, kept);
        low = min_u8(low, x);
        for (int byte = 0; byte < 8; byte++) { /* An f64 with the exponent field 512 + b is the value / 2^384. */
            vu64 moved = byte < 7 ? (vu64)kept << (52 - 8 * byte) : (vu64)kept >> 4;
            sums_add_f64(&sums, byte % 2, (vf64)((moved & (uint64_t)255 << 52) | (uint64_t)512 << 52));
        }
    }
    hasher_end(&h, t);
    uint32_t nan = (uint32_t)count_total(8, nans);
    t->nan += nan;
    if (nan == nbytes)
        return;
    e8m0_extremes_add(t, low, high);
    sums.values[0][0] -= nan * 0x1p-511; /* Each NaN was summed as the byte 0. */
    sums.squares[0][0] -= nan * 0x1p-1022;
    sums_end(&sums, t, 0x1p384);
}

static void scan_e8m0(struct rd_tally *t, const unsigned char *data, size_t nbytes)
{
    if (!scan_e8m0_in_tiles(t, data, nbytes))
        scan_e8m0_in_f64(t, data, nbytes);
}

#endif
