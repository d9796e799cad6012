/* The way in for a program that links ggml statically. The linker finds ggml's functions. */
#include "pass.h"

#define DECLARE(result, name, parameters) result ggml_##name parameters;
RD_GGML_FUNCTIONS(DECLARE)

int rd_ggml_compute(struct ggml_backend_sched *scheduler, struct ggml_cgraph *graph, rd_ggml_callback callback,
                    void *arg)
{
#define LINK(result, name, parameters) .name = ggml_##name,
    static const struct rd_ggml_library ggml = {RD_GGML_FUNCTIONS(LINK)};
    const struct rd_ggml_pass pass = {
        .ggml = &ggml, .scheduler = scheduler, .graph = graph, .callback = callback, .callback_arg = arg};
    ggml.backend_sched_set_eval_callback(scheduler, callback, arg);
    return rd_ggml_dump_pass(&pass);
}
