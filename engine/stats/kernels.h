/* The body of every kernel set, written once over the operations that the including file defines. */
#define XXH_INLINE_ALL
#include <xxhash.h>
#if XXH_VERSION_NUMBER < 800
#error "ringdump needs xxHash 0.8 or later. Older versions have another XXH3, whose checksums no other build accepts."
#endif

#include "stats/e8m0.h"
#include "stats/floats.h"
#include "stats/fp8.h"
#include "stats/integers.h"

/* Plain loops, which the compiler vectorises. `accept` may refuse what came out, and leave the data to the caller. */
#define VECTORISE _Pragma("omp simd private(x) reduction(+:sum,squares,zeros) reduction(min:min) reduction(max:max)")
#define DEFINE_LOOP(name, type, wide, member, read, accept)                        \
    static bool name(struct rd_tally *t, const unsigned char *data, size_t nbytes) \
    {                                                                              \
        typedef type unaligned __attribute__((aligned(1), may_alias));             \
        const unaligned *elements = (const unaligned *)data;                       \
        type x = elements[0], min = (read), max = min;                             \
        wide sum = 0, squares = 0;                                                 \
        uint32_t zeros = 0;                                                        \
        VECTORISE                                                                  \
        for (size_t i = 0; i < nbytes / sizeof(type); i++) {                       \
            x = elements[i];                                                       \
            x = (read);                                                            \
            min = x < min ? x : min;                                               \
            max = x > max ? x : max;                                               \
            zeros += x == 0;                                                       \
            sum += (wide)x;                                                        \
            squares += (wide)x * (wide)x;                                          \
        }                                                                          \
        if (!(accept))                                                             \
            return false;                                                          \
        t->min.member = rd_min(t->min.member, min);                                \
        t->max.member = rd_max(t->max.member, max);                                \
        t->zeros += zeros;                                                         \
        t->sum += sum;                                                             \
        t->squares += squares;                                                     \
        return true;                                                               \
    }
DEFINE_LOOP(loop_u32, uint32_t, double, u, x, true)
DEFINE_LOOP(loop_i32, int32_t, double, i, x, true)
DEFINE_LOOP(loop_u64, uint64_t, double, u, x, true)
DEFINE_LOOP(loop_i64, int64_t, double, i, x, true)
DEFINE_LOOP(loop_f64, double, double, f, x, isfinite(squares) && (squares > 1e-280 || zeros == nbytes / 8))
#define LOOP_BYTES ((size_t)16384)

static size_t scan(struct rd_tally *t, const unsigned char *data, size_t nbytes)
{
    static bool (*const loops[RD_DTYPE_END])(struct rd_tally *, const unsigned char *, size_t) = {
        [RD_U32] = loop_u32, [RD_I32] = loop_i32, [RD_U64] = loop_u64, [RD_I64] = loop_i64, [RD_F64] = loop_f64,
    };
    size_t max_vectors = rd_dtypes[t->dtype].bits == 8 ? MAX_VECTORS_OF_BYTES : MAX_VECTORS;
    nbytes = rd_min(nbytes / VECTOR_BYTES, max_vectors) * VECTOR_BYTES;
    if (!nbytes)
        return 0;
    switch (t->dtype) {
    case RD_F32:
        scan_f32(t, data, nbytes);
        break;
    case RD_BF16:
        scan_bf16(t, data, nbytes);
        break;
    case RD_F16:
        scan_f16(t, data, nbytes);
        break;
    case RD_F8_E5M2:
        scan_f8(t, data, nbytes, RD_F8_E5M2);
        break;
    case RD_F8_E4M3:
        scan_f8(t, data, nbytes, RD_F8_E4M3);
        break;
    case RD_F8_E5M2FNUZ:
        scan_f8(t, data, nbytes, RD_F8_E5M2FNUZ);
        break;
    case RD_F8_E4M3FNUZ:
        scan_f8(t, data, nbytes, RD_F8_E4M3FNUZ);
        break;
    case RD_F8_E8M0:
        scan_e8m0(t, data, nbytes);
        break;
    case RD_BOOL:
        scan_bool(t, data, nbytes);
        break;
    case RD_U8:
        scan_int8(t, data, nbytes, false);
        break;
    case RD_I8:
        scan_int8(t, data, nbytes, true);
        break;
    case RD_U16:
        scan_int16(t, data, nbytes, false);
        break;
    case RD_I16:
        scan_int16(t, data, nbytes, true);
        break;
    default:
        nbytes = rd_min(nbytes, LOOP_BYTES); /* So that the second pass is over the cache. */
        hash_only(t, data, nbytes);
        if (!loops[t->dtype] || !loops[t->dtype](t, data, nbytes))
            rd_tally_elements(t, data, nbytes);
    }
    return nbytes;
}

static uint64_t checksum(const void *data, size_t nbytes)
{
    return XXH3_64bits(data, nbytes);
}

#include "stats/gaps.h"

const struct rd_kernels KERNELS = {KERNELS_NAME, checksum, scan, stream, widen, gap, spread};
