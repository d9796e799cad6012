/* The kernels for AVX-512 with BF16, VBMI, BITALG and GFNI. One instruction sums bf16 values, and fp8 becomes bf16 by a
 * table. */
#include "stats/avx512.h"

#define HAS_BF16_DOT
/* Add the products of each pair of bf16 lanes to an f32 lane. Subnormal values count as zeros. */
#define dot_bf16(sums, a, b) ((vf32)_mm512_dpbf16_ps(sums, (__m512bh)(a), (__m512bh)(b)))
/* Look up the low 7 bits of each byte in a table of two vectors. */
#define look_up(table, x) ((vi8)_mm512_permutex2var_epi8((VECTOR)(table)[0], (VECTOR)(x), (VECTOR)(table)[1]))
#define interleave_low(a, b) ((vi16)_mm512_unpacklo_epi8((VECTOR)(a), (VECTOR)(b)))
#define interleave_high(a, b) ((vi16)_mm512_unpackhi_epi8((VECTOR)(a), (VECTOR)(b)))
#define count_places(x) \
    ((vu8)_mm512_popcnt_epi8(_mm512_gf2p8affine_epi64_epi8((VECTOR)((vu64){} + 0x8040201008040201u), (VECTOR)(x), 0)))

#define KERNELS rd_kernels_avx512_bf16
#define KERNELS_NAME "AVX-512 BF16"
#include "stats/kernels.h"
