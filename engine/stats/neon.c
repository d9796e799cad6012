/* The kernels for 64-bit Arm. */
#include <arm_neon.h>

#define VECTOR_BYTES 16
#include "stats/vector.h"

#define max_i8(a, b) ((vi8)vmaxq_s8((int8x16_t)(a), (int8x16_t)(b)))
#define min_i8(a, b) ((vi8)vminq_s8((int8x16_t)(a), (int8x16_t)(b)))
#define max_u8(a, b) ((vi8)vmaxq_u8((uint8x16_t)(a), (uint8x16_t)(b)))
#define min_u8(a, b) ((vi8)vminq_u8((uint8x16_t)(a), (uint8x16_t)(b)))
#define max_i16(a, b) ((vi16)vmaxq_s16((int16x8_t)(a), (int16x8_t)(b)))
#define min_i16(a, b) ((vi16)vminq_s16((int16x8_t)(a), (int16x8_t)(b)))
#define max_u16(a, b) ((vi16)vmaxq_u16((uint16x8_t)(a), (uint16x8_t)(b)))
#define max_i32(a, b) ((vi32)vmaxq_s32((int32x4_t)(a), (int32x4_t)(b)))
#define min_i32(a, b) ((vi32)vminq_s32((int32x4_t)(a), (int32x4_t)(b)))
#define max_u32(a, b) ((vi32)vmaxq_u32((uint32x4_t)(a), (uint32x4_t)(b)))
#define max_f32(a, b) ((vf32)vmaxq_f32((float32x4_t)(a), (float32x4_t)(b)))
#define min_f32(a, b) ((vf32)vminq_f32((float32x4_t)(a), (float32x4_t)(b)))
#define swap_halves(a) ((vu64)vrev64q_u32((uint32x4_t)(a)))
#define multiply_low_halves(a, b) ((vu64)vmull_u32(vmovn_u64((uint64x2_t)(a)), vmovn_u64((uint64x2_t)(b))))
#define any(a) (vmaxvq_u32((uint32x4_t)(a)) != 0)
#define load_f16_as_f32(data) ((vf32)vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(data))))
#define load_f32_as_f64(data) ((vf64)vcvt_f64_f32(vreinterpret_f32_u8(vld1_u8(data))))
#define look_up_16(table, x) ((vu8)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)(x)))

INLINE vi32 multiply_add_pairs(vi16 a, vi16 b)
{
    int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
    int32x4_t high = vmull_high_s16((int16x8_t)a, (int16x8_t)b);
    return (vi32)vpaddq_s32(low, high);
}

static void stream(void *to, const void *from, size_t nbytes)
{
    memcpy(to, from, nbytes); /* These cores switch to write streaming by themselves. */
}

#define KERNELS rd_kernels_neon
#define KERNELS_NAME "NEON"
#include "stats/kernels.h"
