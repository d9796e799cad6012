/* The kernels for AVX-512 F, BW, DQ and VL. */
#include <immintrin.h>

#define VECTOR_BYTES 64
#include "stats/vector.h"

#define VECTOR __m512i
#define X86(name) _mm512_##name
#define STREAM _mm512_stream_si512
#include "stats/x86.h"

#define any(a) (_mm512_test_epi32_mask((VECTOR)(a), (VECTOR)(a)) != 0)
#define widen_low_f16(a) ((vf32)_mm512_cvtph_ps(_mm512_castsi512_si256((VECTOR)(a))))
#define widen_high_f16(a) ((vf32)_mm512_cvtph_ps(_mm512_extracti64x4_epi64((VECTOR)(a), 1)))
#define widen_low_f32(a) ((vf64)_mm512_cvtps_pd(_mm512_castps512_ps256((__m512)(a))))
#define widen_high_f32(a) ((vf64)_mm512_cvtps_pd(_mm512_extractf32x8_ps((__m512)(a), 1)))

#define KERNELS rd_kernels_avx512
#define KERNELS_NAME "AVX-512"
#include "stats/kernels.h"
