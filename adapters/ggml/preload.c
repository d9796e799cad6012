/* The library that `ringdump run` preloads into every process. It stands in front of a few functions of ggml and
 * llama.cpp, and runs no code until one is called. It needs only libc: the engine and its libraries are loaded at the
 * first graph, out of the program's sight. Any thread. */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "lookup.h"
#include "pass.h"

RD_API int ggml_backend_sched_graph_compute(struct ggml_backend_sched *scheduler, struct ggml_cgraph *graph);
RD_API int ggml_backend_sched_graph_compute_async(struct ggml_backend_sched *scheduler, struct ggml_cgraph *graph);
RD_API void ggml_backend_sched_set_eval_callback(struct ggml_backend_sched *scheduler, rd_ggml_callback callback,
                                                 void *arg);
RD_API void ggml_backend_sched_free(struct ggml_backend_sched *scheduler);
RD_API void llama_set_warmup(void *context, bool warmup);
/* common_context_can_seq_rm(llama_context *), which is C++. */
#define PROBE_SYMBOL "_Z25common_context_can_seq_rmP13llama_context"
RD_API int probe_context(void *context) __asm__(PROBE_SYMBOL);

/* Within one of those functions, the one that it stands in front of. */
#define REAL(function) ((__typeof__(function) *)require_function(#function, __builtin_return_address(0)))

/* ggml cannot be asked for a scheduler's callback, so each one that the program sets is noted. */
struct own_callback {
    struct own_callback *next;
    struct ggml_backend_sched *scheduler;
    rd_ggml_callback function;
    void *arg;
};

static pthread_mutex_t callbacks_lock = PTHREAD_MUTEX_INITIALIZER;
static struct own_callback *callbacks;

static _Thread_local bool warming_up;

static pthread_once_t adapter_once = PTHREAD_ONCE_INIT;
static __typeof__(rd_ggml_dump_pass) *dump_pass;

static _Noreturn void give_up(const char *what, const char *name)
{
    fprintf(stderr, "ringdump: %s %s\n", what, name);
    abort();
}

/* Without it the program could not have gone on either. */
static void *require_function(const char *name, const void *caller)
{
    void *function = rd_find_function(name, caller);
    if (!function)
        give_up("no library of this program defines", name);
    return function;
}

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
        if (!entry)
            give_up("there is no memory to note", "the eval callback");
        *entry = (struct own_callback){.next = callbacks, .scheduler = scheduler, .function = function, .arg = arg};
        callbacks = entry;
    }
    pthread_mutex_unlock(&callbacks_lock);
}

static struct own_callback noted_callback(const struct ggml_backend_sched *scheduler)
{
    pthread_mutex_lock(&callbacks_lock);
    const struct own_callback *entry = *find_callback(scheduler);
    struct own_callback callback = entry ? *entry : (struct own_callback){0};
    pthread_mutex_unlock(&callbacks_lock);
    return callback;
}

static void load_adapter(void)
{
    dump_pass = (__typeof__(dump_pass))rd_load_function("rd_ggml_dump_pass", "ggml-adapter.so");
    if (!dump_pass) {
        const char *reason = dlerror();
        fprintf(stderr, "ringdump: %s goes on without a dump: %s\n", program_invocation_short_name,
                reason ? reason : "the ggml adapter was not found");
    }
}

static int compute_async(__typeof__(ggml_backend_sched_graph_compute_async) *compute,
                         struct ggml_backend_sched *scheduler, struct ggml_cgraph *graph)
{
    if (warming_up)
        return compute(scheduler, graph);
    pthread_once(&adapter_once, load_adapter);
    if (!dump_pass)
        return compute(scheduler, graph);
#define FIND(result, name, parameters) \
    .name = (__typeof__(ggml.name))rd_find_function_beside("ggml_" #name, (const void *)compute),
    const struct rd_ggml_library ggml = {RD_GGML_FUNCTIONS(FIND)};
    struct own_callback own = noted_callback(scheduler);
    return dump_pass(&(struct rd_ggml_pass){
        .ggml = &ggml, .scheduler = scheduler, .graph = graph, .callback = own.function, .callback_arg = own.arg});
}

int ggml_backend_sched_graph_compute_async(struct ggml_backend_sched *scheduler, struct ggml_cgraph *graph)
{
    return compute_async(REAL(ggml_backend_sched_graph_compute_async), scheduler, graph);
}

/* ggml's own does the same. But if it is linked with -Bsymbolic-functions, as Ubuntu links, its call bypasses us. */
int ggml_backend_sched_graph_compute(struct ggml_backend_sched *scheduler, struct ggml_cgraph *graph)
{
    void (*synchronize)(struct ggml_backend_sched *) =
        (__typeof__(synchronize))require_function("ggml_backend_sched_synchronize", __builtin_return_address(0));
    int status = compute_async(REAL(ggml_backend_sched_graph_compute_async), scheduler, graph);
    synchronize(scheduler);
    return status;
}

void ggml_backend_sched_set_eval_callback(struct ggml_backend_sched *scheduler, rd_ggml_callback callback, void *arg)
{
    note_callback(scheduler, callback, arg);
    REAL(ggml_backend_sched_set_eval_callback)(scheduler, callback, arg);
}

void ggml_backend_sched_free(struct ggml_backend_sched *scheduler)
{
    note_callback(scheduler, NULL, NULL); /* The next scheduler may get the same address. */
    REAL(ggml_backend_sched_free)(scheduler);
}

void llama_set_warmup(void *context, bool warmup)
{
    warming_up = warmup;
    REAL(llama_set_warmup)(context, warmup);
}

/* llama-server and llama-cli try their cache at the start, with a pass over two dummy tokens. */
int probe_context(void *context)
{
    __typeof__(probe_context) *probe = (__typeof__(probe))require_function(PROBE_SYMBOL, __builtin_return_address(0));
    bool was_warming_up = warming_up;
    warming_up = true;
    int result = probe(context);
    warming_up = was_warming_up;
    return result;
}
