/* The library that `ringdump run` preloads into every process. It stands in front of a few functions of ggml and
 * llama.cpp, and runs no code until one is called. It needs only libc: the engine and its libraries are loaded at the
 * first graph, out of the program's sight. Any thread. No failure here ends the program.
 * A 32-bit program cannot load it, and its loader prints a warning. */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "lookup.h"
#include "pass.h"
#include "warmup.h"

RD_API int ggml_backend_sched_graph_compute(struct ggml_backend_sched *scheduler, struct ggml_cgraph *graph);
RD_API int ggml_backend_sched_graph_compute_async(struct ggml_backend_sched *scheduler, struct ggml_cgraph *graph);
RD_API void ggml_backend_sched_set_eval_callback(struct ggml_backend_sched *scheduler, rd_ggml_callback callback,
                                                 void *arg);
RD_API void ggml_backend_sched_free(struct ggml_backend_sched *scheduler);
RD_API void llama_set_warmup(void *context, bool warmup);

/* Within one of those functions, the one that it stands in front of. It is NULL if the program has none, and has found
 * ours by looking for the name. */
#define REAL(function) ((typeof(function) *)rd_find_function(#function, __builtin_return_address(0)))

/* ggml cannot be asked for a scheduler's callback, so each one that the program sets is noted. */
struct own_callback {
    struct own_callback *next;
    struct ggml_backend_sched *scheduler;
    rd_ggml_callback function;
    void *arg;
};

static pthread_mutex_t callbacks_lock = PTHREAD_MUTEX_INITIALIZER;
static struct own_callback *callbacks;
static atomic_bool callback_is_lost; /* It guards no other memory, so every access is relaxed. */

static pthread_once_t adapter_once = PTHREAD_ONCE_INIT;
static typeof(rd_ggml_dump_pass) *dump_pass;

/* The link to the scheduler's entry, or the list's last link. Hold the lock. */
static struct own_callback **find_callback(const struct ggml_backend_sched *scheduler)
{
    struct own_callback **link = &callbacks;
    while (*link && (*link)->scheduler != scheduler)
        link = &(*link)->next;
    return link;
}

static void note_callback(struct ggml_backend_sched *scheduler, rd_ggml_callback function, void *arg)
{
    pthread_mutex_lock(&callbacks_lock);
    struct own_callback **link = find_callback(scheduler);
    struct own_callback *earlier = *link;
    if (earlier)
        *link = earlier->next;
    free(earlier);
    if (function) {
        struct own_callback *entry = malloc(sizeof(*entry));
        if (entry) {
            *entry = (struct own_callback){.next = callbacks, .scheduler = scheduler, .function = function, .arg = arg};
            callbacks = entry;
        } else {
            atomic_store_explicit(&callback_is_lost, true, memory_order_relaxed);
        }
    }
    pthread_mutex_unlock(&callbacks_lock);
}

static struct own_callback noted_callback(const struct ggml_backend_sched *scheduler)
{
    pthread_mutex_lock(&callbacks_lock);
    const struct own_callback *entry = *find_callback(scheduler);
    struct own_callback callback = entry ? *entry : (struct own_callback){};
    pthread_mutex_unlock(&callbacks_lock);
    return callback;
}

static void load_adapter(void)
{
    dump_pass = (typeof(dump_pass))rd_load_function("rd_ggml_dump_pass", "ggml-adapter.so");
    if (!dump_pass) {
        const char *reason = dlerror();
        fprintf(stderr, "ringdump: %s goes on without a dump: %s\n", program_invocation_short_name,
                reason ? reason : "the ggml adapter was not found");
    }
}

static int compute_async(typeof(ggml_backend_sched_graph_compute_async) *compute, struct ggml_backend_sched *scheduler,
                         struct ggml_cgraph *graph)
{
    if (!compute) {
        fprintf(stderr, "ringdump: %s computes a graph, but has loaded no ggml\n", program_invocation_short_name);
        return RD_GGML_STATUS_FAILED;
    }
    if (rd_warmup_is_under_way())
        return compute(scheduler, graph);
    pthread_once(&adapter_once, load_adapter);
    if (!dump_pass)
        return compute(scheduler, graph);
#define FIND(result, name, parameters) \
    .name = (typeof(ggml.name))rd_find_function_beside("ggml_" #name, (const void *)compute),
    struct rd_ggml_library ggml = {RD_GGML_FUNCTIONS(FIND)};
    ggml.backend_sched_graph_compute_async = compute; /* The graph is computed even if every search has failed. */
    struct own_callback own = noted_callback(scheduler);
    return dump_pass(&(struct rd_ggml_pass){
        .ggml = &ggml,
        .scheduler = scheduler,
        .graph = graph,
        .callback = own.function,
        .callback_arg = own.arg,
        .callback_is_lost = atomic_load_explicit(&callback_is_lost, memory_order_relaxed),
    });
}

int ggml_backend_sched_graph_compute_async(struct ggml_backend_sched *scheduler, struct ggml_cgraph *graph)
{
    return compute_async(REAL(ggml_backend_sched_graph_compute_async), scheduler, graph);
}

/* ggml's own does the same. But if it is linked with -Bsymbolic-functions, as Ubuntu links, its call bypasses us. */
int ggml_backend_sched_graph_compute(struct ggml_backend_sched *scheduler, struct ggml_cgraph *graph)
{
    void (*synchronize)(struct ggml_backend_sched *) =
        (typeof(synchronize))rd_find_function("ggml_backend_sched_synchronize", __builtin_return_address(0));
    int status = compute_async(REAL(ggml_backend_sched_graph_compute_async), scheduler, graph);
    if (synchronize)
        synchronize(scheduler);
    return status;
}

void ggml_backend_sched_set_eval_callback(struct ggml_backend_sched *scheduler, rd_ggml_callback callback, void *arg)
{
    note_callback(scheduler, callback, arg);
    typeof(ggml_backend_sched_set_eval_callback) *set_callback = REAL(ggml_backend_sched_set_eval_callback);
    if (set_callback)
        set_callback(scheduler, callback, arg);
}

void ggml_backend_sched_free(struct ggml_backend_sched *scheduler)
{
    note_callback(scheduler, NULL, NULL); /* The next scheduler may get the same address. */
    typeof(ggml_backend_sched_free) *free_scheduler = REAL(ggml_backend_sched_free);
    if (free_scheduler)
        free_scheduler(scheduler);
}

void llama_set_warmup(void *context, bool warmup)
{
    rd_warmup_announce(warmup);
    typeof(llama_set_warmup) *set_warmup = REAL(llama_set_warmup);
    if (set_warmup)
        set_warmup(context, warmup);
}
