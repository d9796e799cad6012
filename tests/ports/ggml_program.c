/* A small ggml program. It computes a graph twice, and prints the results. Its argument chooses its eval callback:
 * "watch" prints one node, "edit" zeroes it, and "stop" ends the graph there. With -DLINKED it calls the adapter.
 * With -DANNOUNCES, it calls its first pass a warm-up. */
#include <ggml-backend.h>
#include <ggml-cpu.h>
#include <ggml.h>
#include <stdio.h>
#include <string.h>

#ifdef LINKED
#include <ringdump/ggml.h>
#endif

void llama_set_warmup(void *context, bool warmup) __attribute__((weak));

#define PASSES 2
#define COLUMNS 3
#define ROWS 2

static void print_tensor(const struct ggml_tensor *tensor)
{
    float values[ROWS * COLUMNS];
    ggml_backend_tensor_get(tensor, values, 0, sizeof(values));
    printf("%s:", tensor->name);
    for (int i = 0; i < ROWS * COLUMNS; i++)
        printf(" %g", values[i]);
    printf("\n");
}

static bool on_node(struct ggml_tensor *node, bool ask, void *arg)
{
    const char *mode = arg;
    if (ask)
        return strcmp(node->name, "squared") == 0;
    print_tensor(node);
    if (strcmp(mode, "edit") == 0)
        ggml_backend_tensor_memset(node, 0, 0, ggml_nbytes(node));
    return strcmp(mode, "stop") != 0;
}

int main(int argc, char **argv)
{
    char *mode = argc > 1 ? argv[1] : NULL;
    ggml_backend_sched_eval_callback callback = mode ? on_node : NULL;
    struct ggml_context *context = ggml_init((struct ggml_init_params){.mem_size = 1 << 20, .no_alloc = true});
    struct ggml_tensor *x = ggml_set_name(ggml_new_tensor_2d(context, GGML_TYPE_F32, COLUMNS, ROWS), "x");
    struct ggml_tensor *squared = ggml_set_name(ggml_sqr(context, x), "squared");
    struct ggml_tensor *tripled = ggml_set_name(ggml_scale(context, squared, 3), "tripled");
    struct ggml_tensor *transposed = ggml_set_name(ggml_transpose(context, tripled), "transposed");
    ggml_set_input(x);
    ggml_set_output(transposed);
    struct ggml_cgraph *graph = ggml_new_graph(context);
    ggml_build_forward_expand(graph, transposed);

    ggml_backend_t cpu = ggml_backend_cpu_init();
    ggml_backend_sched_t scheduler = ggml_backend_sched_new(&cpu, NULL, 1, GGML_DEFAULT_GRAPH_SIZE, false, false);
    ggml_backend_sched_set_eval_callback(scheduler, callback, mode);
    if (!ggml_backend_sched_alloc_graph(scheduler, graph))
        return 1;
    for (int pass = 0; pass < PASSES; pass++) {
        float values[ROWS * COLUMNS];
        for (int i = 0; i < ROWS * COLUMNS; i++)
            values[i] = (float)(pass + i);
        ggml_backend_tensor_set(x, values, 0, sizeof(values));
#ifdef ANNOUNCES
        llama_set_warmup(NULL, pass == 0);
#endif
#ifdef LINKED
        int status = rd_ggml_compute(scheduler, graph, callback, mode);
#else
        int status = ggml_backend_sched_graph_compute(scheduler, graph);
#endif
        if (status != GGML_STATUS_SUCCESS)
            return 1;
        ggml_backend_sched_synchronize(scheduler);
        print_tensor(tripled);
    }
    ggml_backend_sched_free(scheduler);
    ggml_backend_free(cpu);
    ggml_free(context);
    return 0;
}
