/* A library that stands for another build of ggml, which differs in the way that its flags choose. It is linked in
 * front of the real one, which does the work. */
#include <dlfcn.h>
#include <ggml-backend.h>
#include <ggml.h>

#ifdef QUIET_WARMUP
void llama_set_warmup(void)
{
}
#else
enum ggml_status ggml_backend_sched_graph_compute_async(ggml_backend_sched_t scheduler, struct ggml_cgraph *graph)
{
    typeof(ggml_backend_sched_graph_compute_async) *compute = dlsym(RTLD_NEXT, __func__);
    return compute(scheduler, graph);
}

enum ggml_status ggml_backend_sched_graph_compute(ggml_backend_sched_t scheduler, struct ggml_cgraph *graph)
{
    enum ggml_status status = ggml_backend_sched_graph_compute_async(scheduler, graph);
    ggml_backend_sched_synchronize(scheduler);
    return status;
}
#endif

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
