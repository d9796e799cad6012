/* What all the device kernels share. The kernels are one program, made of the files in the Makefile's DEVICE_KERNELS.
 * OpenCL builds it at run time, and `make ptx` turns it into kernels.ptx for CUDA.
 *
 * A chunk is 16 bytes of the tensor in packed order. Each group of threads gives one part of the result, and one group
 * adds the parts in a fixed order. Timing decides only which group that is, so it has no effect on the result. */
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
#define FENCE_FOR_GROUPS() __nvvm_membar_gl()
#define as_float(x) __builtin_astype(x, float)
#define as_double(x) __builtin_astype(x, double)
#define as_long(x) __builtin_astype(x, long)
#define as_uint(x) __builtin_astype(x, uint)
#define clz __builtin_clz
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

static inline uint atomic_inc(__global uint *counter)
{
    uint before;
    __asm__ volatile("atom.global.add.u32 %0, [%1], 1;" : "=r"(before) : "l"(counter) : "memory");
    return before;
}

#define atomic_add(counter, amount) __sync_fetch_and_add(counter, amount)
#define local_inc(counter) __sync_fetch_and_add(counter, 1)
#else
#define GROUP ((uint)get_group_id(0))
#define GROUPS ((uint)get_num_groups(0))
#define MEMBER ((uint)get_local_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define FENCE_FOR_HOST() /* The results are read by a later command in the queue. */
#define FENCE_FOR_GROUPS() mem_fence(CLK_GLOBAL_MEM_FENCE)
#define local_inc atomic_inc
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
#define DONE_WORD 12
#define FIRST_CHECKSUM_WORD 13
#define SWITCH_OFF 1
#define BATCH_ITEMS 120
#define STORED_WORDS 240

struct plan { /* struct rd_plan */
    ulong from_bytes, to_bytes;
    ulong first_byte, nbytes;
    ulong groups;
    ulong row_bytes, rows_across;
    uint flags, dtype;
    uint unit_bytes, ndim;
    ulong shape[PLAN_DIMS];
    long strides_bytes[PLAN_DIMS];
};

struct item { /* struct rd_batch_item */
    ulong from_bytes, nbytes;
    uint result, dtype;
    uint first_group, groups;
};

struct batch { /* struct rd_batch_plan */
    ulong count;
    struct item items[BATCH_ITEMS];
};

struct words { /* struct rd_words */
    ulong count;
    ulong addresses[STORED_WORDS], values[STORED_WORDS];
};

INLINE ulong join_words(uint low, uint high)
{
    return (ulong)high << 32 | low;
}

/* For one thread, after a barrier. A host that sees the word also sees all that the group has written or seen. */
INLINE void announce(__global ulong *result)
{
    FENCE_FOR_HOST();
    ((__global volatile ulong *)result)[DONE_WORD] = 1;
}

/* For all threads of a group. It is true in one of the groups, which then sees all that the others wrote before they
 * came here. No group waits for another. The counter begins at 0, and is left at 0. */
INLINE bool arrives_last(__global uint *arrivals, uint groups, __local uint *arrived_before)
{
    BARRIER();
    if (MEMBER == 0) {
        FENCE_FOR_GROUPS(); /* Release this group's writes. */
        *arrived_before = atomic_inc(arrivals);
        FENCE_FOR_GROUPS(); /* Acquire those of the groups before it. */
        if (*arrived_before == groups - 1)
            *arrivals = 0;
    }
    BARRIER();
    return *arrived_before == groups - 1;
}
