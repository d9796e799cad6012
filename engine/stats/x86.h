/* The vector operations that AVX2 and AVX-512 spell alike. X86(name) gives the intrinsic, and VECTOR is its type. */
#ifndef RD_X86_H
#define RD_X86_H

#define max_i16(a, b) ((vi16)X86(max_epi16)((VECTOR)(a), (VECTOR)(b)))
#define min_i16(a, b) ((vi16)X86(min_epi16)((VECTOR)(a), (VECTOR)(b)))
#define max_u16(a, b) ((vi16)X86(max_epu16)((VECTOR)(a), (VECTOR)(b)))
#define max_i32(a, b) ((vi32)X86(max_epi32)((VECTOR)(a), (VECTOR)(b)))
#define min_i32(a, b) ((vi32)X86(min_epi32)((VECTOR)(a), (VECTOR)(b)))
#define max_u32(a, b) ((vi32)X86(max_epu32)((VECTOR)(a), (VECTOR)(b)))
#define swap_halves(a) ((vu64)X86(shuffle_epi32)((VECTOR)(a), 0xb1))
#define multiply_low_halves(a, b) ((vu64)X86(mul_epu32)((VECTOR)(a), (VECTOR)(b)))

static void stream(void *to, const void *from, size_t nbytes)
{
    unsigned char *out = to;
    const unsigned char *in = from;
    size_t at = -(uintptr_t)to % 64;
    if (at > nbytes)
        at = nbytes;
    memcpy(out, in, at);
    for (; at + 64 <= nbytes; at += 64) {
        __builtin_prefetch(in + at + 2048);
        for (size_t part = at; part < at + 64; part += VECTOR_BYTES)
            STREAM((VECTOR *)(out + part), (VECTOR)load(in + part));
    }
    memcpy(out + at, in + at, nbytes - at);
    _mm_sfence();
}

#endif
