/* Vector types of VECTOR_BYTES, which the including file defines. That file then gives the operations that the
 * compiler's vector extension lacks, and includes kernels.h. */
#ifndef RD_VECTOR_H
#define RD_VECTOR_H

#include <stdint.h>
#include <string.h>

#define INLINE [[gnu::always_inline]] static inline
#define LANES(type) ((int)(VECTOR_BYTES / sizeof(type)))

typedef int8_t vi8 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t vu8 __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t vi16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vu16 __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t vi32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vu32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t vu64 __attribute__((vector_size(VECTOR_BYTES)));
typedef float vf32 __attribute__((vector_size(VECTOR_BYTES)));
typedef double vf64 __attribute__((vector_size(VECTOR_BYTES)));

INLINE vu64 load(const unsigned char *data)
{
    vu64 v;
    memcpy(&v, data, sizeof(v));
    return v;
}

#endif
