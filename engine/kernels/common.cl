/* What all the device kernels share. The kernels are one program, made of the files in the Makefile's DEVICE_KERNELS.
 * OpenCL builds it at run time, and `make ptx` turns it into kernels.ptx for CUDA.
 *
 * A chunk is 16 bytes of the tensor in packed order. Each group of threads gives one result, and the writer combines
 * those in order. So there are no atomics, and nothing depends on timing. */
#ifdef __NVPTX__
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef uint uint4 __attribute__((ext_vector_type(4)));
#define GROUP ((uint)__nvvm_read_ptx_sreg_ctaid_x())
#define GROUPS ((uint)__nvvm_read_ptx_sreg_nctaid_x())
#define MEMBER ((uint)__nvvm_read_ptx_sreg_tid_x())
#define BARRIER() __syncthreads()
#define FENCE_FOR_HOST() __nvvm_membar_sys()
#define as_float(x) __builtin_astype(x, float)
#define as_double(x) __builtin_astype(x, double)
#define as_long(x) __builtin_astype(x, long)
#define fabs __builtin_fabsf
#define fmin __builtin_fminf
#define fmax __builtin_fmaxf
#define popcount __builtin_popcount

/* Clang's builtin for this takes `long long`, which has 128 bits in OpenCL, and silently gives 0. */
static inline ulong mul_hi(ulong a, ulong b)
{
    ulong high;
    __asm__("mul.hi.u64 %0, %1, %2;" : "=l"(high) : "l"(a), "l"(b));
    return high;
}
#else
#define GROUP ((uint)get_group_id(0))
#define GROUPS ((uint)get_num_groups(0))
#define MEMBER ((uint)get_local_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define FENCE_FOR_HOST() /* The results are read by a later command in the queue. */
#endif

/* An OpenCL device without doubles gets only rd_pack. */
#if defined(__NVPTX__) || defined(cl_khr_fp64)
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define HAS_DOUBLES
#endif

#define INLINE static inline __attribute__((always_inline))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* These match device/plan.h. */
#ifndef GROUP_THREADS /* An OpenCL device may allow fewer, and then runs only rd_pack. */
#define GROUP_THREADS 256
#endif
#define EXTENT_BYTES 65536
#define PLAN_DIMS 17
#define PLAN_COPIES 1
#define PLAN_CHECKSUMS 2
#define RESULT_WORDS 16
#define CHECKSUM_WORD 10
#define STAMP_WORD 15

struct plan { /* struct rd_plan */
    ulong from_bytes, to_bytes;
    ulong first_byte, nbytes;
    ulong stamp;
    ulong row_bytes, rows_across;
    uint flags, dtype;
    uint unit_bytes, ndim;
    ulong shape[PLAN_DIMS];
    long strides_bytes[PLAN_DIMS];
};

INLINE ulong join_words(uint low, uint high)
{
    return (ulong)high << 32 | low;
}

/* For one thread, after a barrier. Whoever sees the stamp also sees all that the group has written. */
INLINE void stamp_result(__global ulong *result, ulong stamp)
{
    FENCE_FOR_HOST();
    ((__global volatile ulong *)result)[STAMP_WORD] = stamp;
}
