/* The vector operations that AVX2 and AVX-512 spell alike. X86(name) gives the intrinsic, and VECTOR is its type. */
#ifndef RD_X86_H
#define RD_X86_H

#define max_i8(a, b) ((vi8)X86(max_epi8)((VECTOR)(a), (VECTOR)(b)))
#define min_i8(a, b) ((vi8)X86(min_epi8)((VECTOR)(a), (VECTOR)(b)))
#define max_u8(a, b) ((vi8)X86(max_epu8)((VECTOR)(a), (VECTOR)(b)))
#define min_u8(a, b) ((vi8)X86(min_epu8)((VECTOR)(a), (VECTOR)(b)))
#define max_i16(a, b) ((vi16)X86(max_epi16)((VECTOR)(a), (VECTOR)(b)))
#define min_i16(a, b) ((vi16)X86(min_epi16)((VECTOR)(a), (VECTOR)(b)))
#define max_u16(a, b) ((vi16)X86(max_epu16)((VECTOR)(a), (VECTOR)(b)))
#define max_i32(a, b) ((vi32)X86(max_epi32)((VECTOR)(a), (VECTOR)(b)))
#define min_i32(a, b) ((vi32)X86(min_epi32)((VECTOR)(a), (VECTOR)(b)))
#define max_u32(a, b) ((vi32)X86(max_epu32)((VECTOR)(a), (VECTOR)(b)))
#define max_f32(a, b) ((vf32)X86(max_ps)(a, b))
#define min_f32(a, b) ((vf32)X86(min_ps)(a, b))
#define multiply_add_pairs(a, b) ((vi32)X86(madd_epi16)((VECTOR)(a), (VECTOR)(b)))
#define swap_halves(a) ((vu64)X86(shuffle_epi32)((VECTOR)(a), 0xb1))
#define multiply_low_halves(a, b) ((vu64)X86(mul_epu32)((VECTOR)(a), (VECTOR)(b)))
/* Look up each byte in an array of 16. Any larger index gives 0. */
#define look_up_16(table, x)                                                   \
    ((vu8)X86(shuffle_epi8)(REPEAT(_mm_loadu_si128((const __m128i *)(table))), \
                            X86(adds_epu8)((VECTOR)(x), X86(set1_epi8)(0x70))))

/* Counting is left to the scalar units, which are otherwise idle. */
#define HAS_SCALAR_COUNTERS
#define count_bits(c, bits) ((c) + (uint64_t)__builtin_popcountll(bits))

/* A conversion that widens is cheaper from memory than from a register, where it needs shuffles too. */
#define keep_in_memory(variable) __asm__("" : "+m"(variable))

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
