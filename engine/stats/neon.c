/* The kernels for 64-bit Arm. */
#include <arm_neon.h>

#define VECTOR_BYTES 16
#include "stats/vector.h"

#define max_i16(a, b) ((vi16)vmaxq_s16((int16x8_t)(a), (int16x8_t)(b)))
#define min_i16(a, b) ((vi16)vminq_s16((int16x8_t)(a), (int16x8_t)(b)))
#define max_u16(a, b) ((vi16)vmaxq_u16((uint16x8_t)(a), (uint16x8_t)(b)))
#define max_i32(a, b) ((vi32)vmaxq_s32((int32x4_t)(a), (int32x4_t)(b)))
#define min_i32(a, b) ((vi32)vminq_s32((int32x4_t)(a), (int32x4_t)(b)))
#define max_u32(a, b) ((vi32)vmaxq_u32((uint32x4_t)(a), (uint32x4_t)(b)))
#define swap_halves(a) ((vu64)vrev64q_u32((uint32x4_t)(a)))
#define multiply_low_halves(a, b) ((vu64)vmull_u32(vmovn_u64((uint64x2_t)(a)), vmovn_u64((uint64x2_t)(b))))
#define any(a) (vmaxvq_u32((uint32x4_t)(a)) != 0)
#define widen_low_f16(a) ((vf32)vcvt_f32_f16(vget_low_f16((float16x8_t)(a))))
#define widen_high_f16(a) ((vf32)vcvt_high_f32_f16((float16x8_t)(a)))
#define widen_low_f32(a) ((vf64)vcvt_f64_f32(vget_low_f32((float32x4_t)(a))))
#define widen_high_f32(a) ((vf64)vcvt_high_f64_f32((float32x4_t)(a)))

static void stream(void *to, const void *from, size_t nbytes)
{
    memcpy(to, from, nbytes); /* These cores switch to write streaming by themselves. */
}

#define KERNELS rd_kernels_neon
#define KERNELS_NAME "NEON"
#include "stats/kernels.h"
