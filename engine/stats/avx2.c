/* The kernels for AVX2 and FMA. Every processor with both has F16C too. */
#include <immintrin.h>

#define VECTOR_BYTES 32
#include "stats/vector.h"

#define VECTOR __m256i
#define X86(name) _mm256_##name
#define REPEAT _mm256_broadcastsi128_si256
#define STREAM _mm256_stream_si256
#include "stats/x86.h"

#define any(a) (!_mm256_testz_si256((VECTOR)(a), (VECTOR)(a)))
#define load_f16_as_f32(data) ((vf32)_mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(data))))
#define load_f32_as_f64(data) ((vf64)_mm256_cvtps_pd(_mm_loadu_ps((const float *)(data))))
#define lanes_up_to(x, limit) ((uint64_t)(uint32_t)_mm256_movemask_epi8((VECTOR)((x) <= (limit))))

/* A mask gives one bit for each byte, so a counter holds bytes. */
#define count_mask(N, c, mask) count_bits(c, (uint32_t)_mm256_movemask_epi8((VECTOR)(mask)))
#define count_total(N, c) ((c) / sizeof(int##N##_t))

#define KERNELS rd_kernels_avx2
#define KERNELS_NAME "AVX2"
#include "stats/kernels.h"
