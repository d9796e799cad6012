// Checks our declarations of the device runtimes against their real headers, where those are installed.
// A mismatch fails the build. Types match if they are passed alike: both pointers, or integers of one size.
#include <cstdio>
#include <type_traits>

#include "device/cuda_api.h"
#include "device/opencl_api.h"

template <typename A, typename B>
constexpr bool passed_alike = sizeof(A) == sizeof(B) && std::is_pointer_v<A> == std::is_pointer_v<B>;

template <typename R, typename... A, typename S, typename... B> constexpr bool alike(R (*)(A...), S (*)(B...))
{
    return passed_alike<R, S> && (passed_alike<A, B> && ...);
}

#if __has_include(<CL/cl.h>)
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#define CL_VALUE(name, value) static_assert(CL_##name == (value));
#define CL_FUNCTION(result, name, ...) static_assert(alike(decltype(rd_opencl::name)(), decltype (&cl##name)()));
RD_CL_CONSTANTS(CL_VALUE)
RD_CL_FUNCTIONS(CL_FUNCTION)
#define HAVE_OPENCL 1
#else
#define HAVE_OPENCL 0
#endif

#if __has_include(<cuda.h>)
#include <cuda.h>
#define CU_VALUE(name, value) static_assert(name == (value));
#define CU_FUNCTION(name, ...) static_assert(alike(decltype(rd_cuda::name)(), decltype (&cu##name)()));
RD_CU_CONSTANTS(CU_VALUE)
RD_CU_FUNCTIONS(CU_FUNCTION)
#define HAVE_CUDA 1
#else
#define HAVE_CUDA 0
#endif

int main()
{
    printf("%s%s%d passed, 0 failed, %d skipped\n", HAVE_OPENCL ? "" : "SKIP declarations: no CL/cl.h\n",
           HAVE_CUDA ? "" : "SKIP declarations: no cuda.h\n", HAVE_OPENCL + HAVE_CUDA, 2 - HAVE_OPENCL - HAVE_CUDA);
}
