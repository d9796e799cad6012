/* The kernels for AVX-512 F, BW, DQ and VL. */
#include "stats/avx512.h"

#define KERNELS rd_kernels_avx512
#define KERNELS_NAME "AVX-512"
#include "stats/kernels.h"
