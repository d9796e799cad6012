/* The kernels for any processor, on the compiler's vector extension alone. */
#define VECTOR_BYTES 16
#include "stats/vector.h"

#include "base/dtype.h"

#define CHOOSE(type, mask, a, b) (((type)(mask) & (type)(a)) | (~(type)(mask) & (type)(b)))
#define max_i8(a, b) CHOOSE(vi8, (a) > (b), a, b)
#define min_i8(a, b) CHOOSE(vi8, (a) < (b), a, b)
#define max_u8(a, b) CHOOSE(vi8, (vu8)(a) > (vu8)(b), a, b)
#define min_u8(a, b) CHOOSE(vi8, (vu8)(a) < (vu8)(b), a, b)
#define max_i16(a, b) CHOOSE(vi16, (a) > (b), a, b)
#define min_i16(a, b) CHOOSE(vi16, (a) < (b), a, b)
#define max_u16(a, b) CHOOSE(vi16, (vu16)(a) > (vu16)(b), a, b)
#define max_i32(a, b) CHOOSE(vi32, (a) > (b), a, b)
#define min_i32(a, b) CHOOSE(vi32, (a) < (b), a, b)
#define max_u32(a, b) CHOOSE(vi32, (vu32)(a) > (vu32)(b), a, b)
#define max_f32(a, b) ((vf32)CHOOSE(vi32, (a) > (b), a, b))
#define min_f32(a, b) ((vf32)CHOOSE(vi32, (a) < (b), a, b))
#define swap_halves(a) ((a) << 32 | (a) >> 32)
#define multiply_low_halves(a, b) (((a) & 0xffffffff) * ((b) & 0xffffffff))
#define any(a) ((((vu64)(a))[0] | ((vu64)(a))[1]) != 0)

static vf32 load_f16_as_f32(const unsigned char *data)
{
    vf32 wide = {};
    for (size_t i = 0; i < LANES(float); i++)
        wide[i] = (float)rd_dtype_widen(RD_F16, data + 2 * i).f;
    return wide;
}

INLINE vf64 load_f32_as_f64(const unsigned char *data)
{
    float pair[2];
    memcpy(pair, data, sizeof(pair));
    return (vf64){pair[0], pair[1]};
}

INLINE vu8 look_up_16(const uint8_t table[16], vu8 x)
{
    vu8 found = {};
    for (uint8_t i = 0; i < 16; i++)
        found |= (vu8)(x == i) & table[i];
    return found;
}

/* The sum wraps, as it does in the processors' own instructions. */
INLINE vi32 multiply_add_pairs(vi16 a, vi16 b)
{
    vu32 sums = {};
    for (int i = 0; i < LANES(int16_t); i++)
        sums[i / 2] += (uint32_t)(a[i] * b[i]);
    return (vi32)sums;
}

static void stream(void *to, const void *from, size_t nbytes)
{
    memcpy(to, from, nbytes);
}

#define KERNELS rd_kernels_portable
#define KERNELS_NAME "portable"
#include "stats/kernels.h"
