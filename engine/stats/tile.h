/* Values of 16 bits or fewer are summed in f32 within a tile of vectors, and the tiles are summed in f64. */
#ifndef RD_TILE_H
#define RD_TILE_H

#include "stats/lanes.h"

/* With 16 terms in each lane of a tile, the error stays below 1e-6. */
#define TILE_BYTES ((size_t)16 * VECTOR_BYTES)

/* bf16 has f32's range, so its squares can overflow or vanish. Tiles suit it if the exponent field of the largest
 * magnitude is at least the first of these, and below the second. */
#define TILE_LEAST_EXPONENT (127 - 40)
#define TILE_END_EXPONENT (127 + 60)

struct tile {
    vf32 values[2], squares[2];
};

INLINE void widen_16(vi16 x, uint32_t dtype, vf32 wide[2])
{
    if (dtype == RD_BF16) {
        wide[0] = (vf32)((vu32)x << 16);
        wide[1] = (vf32)((vu32)x & 0xffff0000);
        return;
    }
    keep_in_memory(x);
    wide[0] = load_f16_as_f32((const unsigned char *)&x);
    wide[1] = load_f16_as_f32((const unsigned char *)&x + VECTOR_BYTES / 2);
}

/* Add a vector of f16 or bf16. */
INLINE void tile_add(struct tile *tile, vi16 x, uint32_t dtype)
{
#ifdef HAS_BF16_DOT
    if (dtype == RD_BF16) { /* This adds two terms to a lane, so the two halves of the tile take turns. */
        *tile = (struct tile){.values = {tile->values[1], dot_bf16(tile->values[0], x, (vi16){} + 0x3f80)},
                              .squares = {tile->squares[1], dot_bf16(tile->squares[0], x, x)}};
        return;
    }
#endif
    vf32 wide[2];
    widen_16(x, dtype, wide);
    for (int i = 0; i < 2; i++) {
        tile->values[i] += wide[i];
        tile->squares[i] += wide[i] * wide[i];
    }
}

INLINE void tile_end(const struct tile *tile, struct sums *s)
{
    vf64 values[2], squares[2];
    widen_f32(tile->values[0] + tile->values[1], values);
    widen_f32(tile->squares[0] + tile->squares[1], squares);
    for (int i = 0; i < 2; i++) {
        s->values[i] += values[i];
        s->squares[i] += squares[i];
    }
}

#endif
