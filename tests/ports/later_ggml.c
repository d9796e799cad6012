/* A library that stands for a later ggml, whose tensors differ in the way that a macro chooses. It is linked in front
 * of the real one, which does the work. */
#include <dlfcn.h>
#include <ggml-backend.h>
#include <ggml.h>

enum ggml_status ggml_backend_sched_graph_compute_async(ggml_backend_sched_t scheduler, struct ggml_cgraph *graph)
{
    __typeof__(ggml_backend_sched_graph_compute_async) *compute = dlsym(RTLD_NEXT, __func__);
    return compute(scheduler, graph);
}

#ifdef LARGER
size_t ggml_tensor_overhead(void)
{
    size_t (*overhead)(void) = dlsym(RTLD_NEXT, __func__);
    return overhead() + 16;
}
#endif

#ifdef NAME_MOVED
const char *ggml_get_name(const struct ggml_tensor *tensor)
{
    return tensor->name + 8;
}
#endif
