/* The vector operations of AVX-512 F, BW, DQ and VL. */
#ifndef RD_AVX512_H
#define RD_AVX512_H

#include <immintrin.h>

#define VECTOR_BYTES 64
#include "stats/vector.h"

#define VECTOR __m512i
#define X86(name) _mm512_##name
#define REPEAT _mm512_broadcast_i32x4
#define STREAM _mm512_stream_si512
#include "stats/x86.h"

#define any(a) (_mm512_test_epi32_mask((VECTOR)(a), (VECTOR)(a)) != 0)
#define load_f16_as_f32(data) ((vf32)_mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)(data))))
#define load_f32_as_f64(data) ((vf64)_mm512_cvtps_pd(_mm256_loadu_ps((const float *)(data))))
#define lanes_up_to(x, limit) ((uint64_t)_mm512_cmple_epu8_mask((VECTOR)(x), _mm512_set1_epi8((char)(limit))))
#define majority(a, b, c) ((vu8)_mm512_ternarylogic_epi64((VECTOR)(a), (VECTOR)(b), (VECTOR)(c), 0xe8))
#define parity(a, b, c) ((vu8)_mm512_ternarylogic_epi64((VECTOR)(a), (VECTOR)(b), (VECTOR)(c), 0x96))

#define count_mask(N, c, mask) count_bits(c, _mm512_movepi##N##_mask((VECTOR)(mask)))
#define count_equal(N, c, x, value) count_bits(c, _mm512_cmpeq_epi##N##_mask((VECTOR)(x), _mm512_set1_epi##N(value)))
#define count_clear(N, c, x, bits) count_bits(c, _mm512_testn_epi##N##_mask((VECTOR)(x), _mm512_set1_epi##N(bits)))
#define count_total(N, c) (c)

#endif
