/* The body of every kernel set, written once over the operations that the including file defines. */
#define XXH_INLINE_ALL
#include <xxhash.h>
#if XXH_VERSION_NUMBER < 800
#error "ringdump needs xxHash 0.8 or later. Older versions have another XXH3, whose checksums no other build accepts."
#endif

#include "stats/e8m0.h"
#include "stats/exponents.h"
#include "stats/floats.h"
#include "stats/fp8.h"
#include "stats/integers.h"
#include "stats/wide.h"

static size_t scan(struct rd_tally *t, const unsigned char *data, size_t nbytes)
{
    size_t vectors = rd_min(nbytes / VECTOR_BYTES, MAX_VECTORS);
    if (rd_dtypes[t->dtype].bits == 8)
        vectors = rd_min(vectors, MAX_VECTORS_OF_BYTES);
    nbytes = vectors * VECTOR_BYTES;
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
        return scan_wide(t, data, nbytes);
    }
    return nbytes;
}

static uint64_t checksum(const void *data, size_t nbytes)
{
    return XXH3_64bits(data, nbytes);
}

#include "stats/gaps.h"

const struct rd_kernels KERNELS = {KERNELS_NAME, checksum, scan, count_exponents, stream, widen, gap, spread};
