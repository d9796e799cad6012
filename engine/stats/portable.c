/* The kernels for any processor, on the compiler's vector extension alone. */
#define VECTOR_BYTES 16
#include "stats/vector.h"

#include "base/dtype.h"

#define CHOOSE(type, mask, a, b) (((type)(mask) & (type)(a)) | (~(type)(mask) & (type)(b)))
#define max_i16(a, b) CHOOSE(vi16, (a) > (b), a, b)
#define min_i16(a, b) CHOOSE(vi16, (a) < (b), a, b)
#define max_u16(a, b) CHOOSE(vi16, (vu16)(a) > (vu16)(b), a, b)
#define max_i32(a, b) CHOOSE(vi32, (a) > (b), a, b)
#define min_i32(a, b) CHOOSE(vi32, (a) < (b), a, b)
#define max_u32(a, b) CHOOSE(vi32, (vu32)(a) > (vu32)(b), a, b)
#define swap_halves(a) ((a) << 32 | (a) >> 32)
#define multiply_low_halves(a, b) (((a)&0xffffffff) * ((b)&0xffffffff))
#define any(a) ((((vu64)(a))[0] | ((vu64)(a))[1]) != 0)
#define widen_low_f16(a) widen_f16(a, 0)
#define widen_high_f16(a) widen_f16(a, 4)
#define widen_low_f32(a) ((vf64){(a)[0], (a)[1]})
#define widen_high_f32(a) ((vf64){(a)[2], (a)[3]})

static vf32 widen_f16(vi16 halves, int first)
{
    vf32 wide = {0};
    for (int i = 0; i < 4; i++)
        wide[i] = (float)rd_dtype_widen(RD_F16, &(int16_t){halves[first + i]}).f;
    return wide;
}

static void stream(void *to, const void *from, size_t nbytes)
{
    memcpy(to, from, nbytes);
}

#define KERNELS rd_kernels_portable
#define KERNELS_NAME "portable"
#include "stats/kernels.h"
