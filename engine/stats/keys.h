/* The first pass of a histogram: each float becomes a key of one byte, whatever its dtype.
 *
 * A key is the exponent, rounded up, plus KEY_BIAS. Adding a mantissa of all ones to a float's bits does that rounding.
 * It also leaves a zero with the key 0, and carries a NaN over to it. */
#ifndef RD_KEYS_H
#define RD_KEYS_H

#include "stats/lanes.h"

#define KEY_BIAS 127
#define KEY_NONE 0   /* A zero or a NaN. */
#define KEY_TINY 1   /* Up to 2^-126. Only the value can tell its bin. */
#define KEY_HUGE 255 /* Above 2^127, or perhaps an infinity. */

/* A vector of keys comes from as many vectors as an element has bytes. Their lanes are interleaved. */
INLINE size_t element_of_key(size_t position, size_t element_bytes)
{
    size_t lane = position % VECTOR_BYTES;
    return position - lane + lane % element_bytes * (VECTOR_BYTES / element_bytes) + lane / element_bytes;
}

/* The bits of `a` where the mask has ones, and elsewhere those of `b`. */
#define blend(mask, a, b) ((((a) ^ (b)) & (mask)) ^ (b))

INLINE vu8 keys_of_f32(vu32 a, vu32 b, vu32 c, vu32 d)
{
    const uint32_t mantissa = 0x7fffff;
    vu32 low = blend(0x000000ffu, (a + mantissa) >> 23, (b + mantissa) >> 15);
    vu32 high = blend(0x00ff0000u, (c + mantissa) >> 7, (d + mantissa) << 1);
    return (vu8)blend(0x0000ffffu, low, high);
}

INLINE vu8 keys_of_bf16(vu16 a, vu16 b)
{
    return (vu8)blend(0x00ff, (a + 0x7f) >> 7, (b + 0x7f) << 1);
}

/* Every other vector of eight gives a key to each lane of 16 bits. */
INLINE vu16 wide_keys_of_f64(const unsigned char *data)
{
    vu64 tops = {};
    for (size_t i = 0; i < 4; i++)
        tops = tops >> 16 | ((load(data + 2 * i * VECTOR_BYTES) + 0xfffffffffffffu) & 0x7ff0000000000000u);
    vi16 fields = (vi16)((vu16)tops >> 4), none = {};
    vi16 keys = min_i16(max_i16(fields - (1023 - KEY_BIAS), none + KEY_TINY), none + KEY_HUGE);
    return (vu16)(keys & (fields != 0));
}

/* The FNUZ dtypes have their NaN in the place of -0, so it needs no care here. */
INLINE vu8 keys_of_f8(vu8 x, uint32_t dtype)
{
    const bool is_e4m3 = dtype == RD_F8_E4M3 || dtype == RD_F8_E4M3FNUZ;
    const bool is_fnuz = dtype == RD_F8_E4M3FNUZ || dtype == RD_F8_E5M2FNUZ;
    const int mantissa_bits = is_e4m3 ? 3 : 2;
    const uint8_t rebias = (uint8_t)(KEY_BIAS - (is_e4m3 ? 7 : 15) - is_fnuz);
    const uint8_t largest = is_fnuz ? 0x7f : is_e4m3 ? 0x7e : 0x7b;
    /* By magnitude: how far below the least normal number's key that of a subnormal lies. */
    const uint8_t corrections[16] = {rebias, (uint8_t)mantissa_bits, (uint8_t)(mantissa_bits - 1), is_e4m3, is_e4m3};
    vu8 magnitude = x & 0x7f;
    vu8 as_if_normal = ((magnitude + (uint8_t)((1 << mantissa_bits) - 1)) >> mantissa_bits) + rebias;
    return (as_if_normal - look_up_16(corrections, magnitude)) & (vu8)((vi8)magnitude <= (int8_t)largest);
}

INLINE vu8 keys_of_f8_quickly(vu8 x, uint32_t dtype)
{
#ifdef look_up
    vu8 magnitudes;
    for (int i = 0; i < VECTOR_BYTES; i++)
        magnitudes[i] = (uint8_t)i;
    const vu8 table[2] = {keys_of_f8(magnitudes, dtype), keys_of_f8(magnitudes + VECTOR_BYTES, dtype)};
    return (vu8)look_up(table, x);
#else
    return keys_of_f8(x, dtype);
#endif
}

/* The keys of the next VECTOR_BYTES elements. */
INLINE vu8 keys_of(const unsigned char *data, uint32_t dtype)
{
    const size_t step = VECTOR_BYTES, half = VECTOR_BYTES / 2;
    switch (dtype) {
    case RD_F64:
        return (vu8)(wide_keys_of_f64(data) | wide_keys_of_f64(data + step) << 8);
    case RD_F32:
        return keys_of_f32((vu32)load(data), (vu32)load(data + step), (vu32)load(data + 2 * step),
                           (vu32)load(data + 3 * step));
    case RD_BF16:
        return keys_of_bf16((vu16)load(data), (vu16)load(data + step));
    case RD_F16: /* Its subnormals are common, and are normal numbers in f32. */
        return keys_of_f32((vu32)load_f16_as_f32(data), (vu32)load_f16_as_f32(data + half),
                           (vu32)load_f16_as_f32(data + 2 * half), (vu32)load_f16_as_f32(data + 3 * half));
    case RD_F8_E8M0:
        return (vu8)(max_u8((vi8)load(data), (vi8){} + KEY_TINY) & ((vi8)load(data) != -1));
    default:
        return keys_of_f8_quickly((vu8)load(data), dtype);
    }
}

#endif
