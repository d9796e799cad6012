/* The device kernels. OpenCL builds this source at run time; `make ptx` turns it into kernels.ptx for CUDA. */
#ifdef __NVPTX__
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef uint uint4 __attribute__((ext_vector_type(4)));
#define THREAD ((ulong)__nvvm_read_ptx_sreg_ctaid_x() * __nvvm_read_ptx_sreg_ntid_x() + __nvvm_read_ptx_sreg_tid_x())
#define THREADS ((ulong)__nvvm_read_ptx_sreg_nctaid_x() * __nvvm_read_ptx_sreg_ntid_x())
#else
#define THREAD get_global_id(0)
#define THREADS get_global_size(0)
#endif

#define PLAN_DIMS 17

struct pack_plan { /* struct rd_pack_plan */
    ulong from_bytes, to_bytes;
    ulong first, count;
    uint unit_bytes;
    uint ndim;
    ulong shape[PLAN_DIMS];
    long strides_bytes[PLAN_DIMS];
};

#define MOVE(type) *(__global type *)out = *(__global const type *)in

__kernel void rd_pack(__global const uchar *from, __global uchar *to, const struct pack_plan plan)
{
    for (ulong i = THREAD; i < plan.count; i += THREADS) {
        ulong rest = plan.first + i;
        long at = (long)plan.from_bytes;
#pragma unroll /* Constant indices keep the plan in parameter memory. */
        for (int d = PLAN_DIMS - 1; d > 0; d--) {
            if (d < (int)plan.ndim) {
                ulong above = rest / plan.shape[d];
                at += (long)(rest - above * plan.shape[d]) * plan.strides_bytes[d];
                rest = above;
            }
        }
        __global const uchar *in = from + at + (long)rest * plan.strides_bytes[0];
        __global uchar *out = to + plan.to_bytes + i * plan.unit_bytes;
        if (plan.unit_bytes == 16)
            MOVE(uint4);
        else if (plan.unit_bytes == 8)
            MOVE(ulong);
        else if (plan.unit_bytes == 4)
            MOVE(uint);
        else if (plan.unit_bytes == 2)
            MOVE(ushort);
        else
            MOVE(uchar);
    }
}
