/* The kernels for AVX2 and FMA. Every processor with both has F16C too. */
#include <immintrin.h>

#define VECTOR_BYTES 32
#include "stats/vector.h"

#define VECTOR __m256i
#define X86(name) _mm256_##name
#define STREAM _mm256_stream_si256
#include "stats/x86.h"

#define any(a) (!_mm256_testz_si256((VECTOR)(a), (VECTOR)(a)))
#define widen_low_f16(a) ((vf32)_mm256_cvtph_ps(_mm256_castsi256_si128((VECTOR)(a))))
#define widen_high_f16(a) ((vf32)_mm256_cvtph_ps(_mm256_extracti128_si256((VECTOR)(a), 1)))
#define widen_low_f32(a) ((vf64)_mm256_cvtps_pd(_mm256_castps256_ps128((__m256)(a))))
#define widen_high_f32(a) ((vf64)_mm256_cvtps_pd(_mm256_extractf128_ps((__m256)(a), 1)))

#define KERNELS rd_kernels_avx2
#define KERNELS_NAME "AVX2"
#include "stats/kernels.h"
