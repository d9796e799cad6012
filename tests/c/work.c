#include "work.h"

#include <dlfcn.h>

#include "device/device.h"

static const char slow_cl[] = "__kernel void slow(__global uint *out, uint value, uint count) {"
                              "  volatile uint spin = 0;"
                              "  while (spin < 20000000) spin++;"
                              "  for (uint i = 0; i < count; i++) out[i] = value;"
                              "}";

static const char slow_ptx[] = ".version 6.0\n.target sm_70\n.address_size 64\n"
                               ".visible .entry slow(.param .u64 out, .param .u32 value, .param .u32 count) {\n"
                               "  .reg .pred %p; .reg .u32 %v, %n; .reg .u64 %at, %until, %now;\n"
                               "  mov.u64 %until, %globaltimer; add.u64 %until, %until, 100000000;\n"
                               "SPIN: mov.u64 %now, %globaltimer; setp.lt.u64 %p, %now, %until; @%p bra SPIN;\n"
                               "  ld.param.u64 %at, [out]; ld.param.u32 %v, [value]; ld.param.u32 %n, [count];\n"
                               "FILL: st.u32 [%at], %v; add.u64 %at, %at, 4; sub.u32 %n, %n, 1;\n"
                               "  setp.ne.u32 %p, %n, 0; @%p bra FILL;\n"
                               "  ret;\n}\n";

/* In a child, since a runtime that has started does not survive Check's forks. */
static void probe(void *arg)
{
    uint32_t type = *(uint32_t *)arg;
    struct gear g = {};
    bool usable = gear_open(&g, type, &err);
    if (usable && type == RD_DEVICE_ASCEND)
        usable = is_double(type);
    _exit(!usable);
}

const char *lack_of_device(uint32_t type)
{
#ifdef __SANITIZE_THREAD__
    if (type != RD_DEVICE_HOST)
        return "TSan cannot see into its runtime";
#endif
    if (in_child(probe, &type))
        return type == RD_DEVICE_ASCEND ? "its tests run only on the double" : "there is no such device here";
    return NULL;
}

static void probe_second(void *type)
{
    _exit(!gear_open_at(&(struct gear){}, *(uint32_t *)type, 1, &err));
}

bool has_second_device(uint32_t type)
{
    return !in_child(probe_second, &type);
}

bool is_double(uint32_t type)
{
    char text[256];
    if (type == RD_DEVICE_ASCEND)
        return dlsym(rd_acl_load(NULL)->library, "double_launch");
    return rd_device_ops(type)->describe(text, sizeof(text), NULL) == 0 && strstr(text, "test double");
}

static void probe_double(void *arg)
{
    _exit(!is_double(RD_DEVICE_CUDA));
}

const char *lack_of_cuda_double(void)
{
    return in_child(probe_double, NULL) ? "only the double can count and fail calls" : NULL;
}

uint64_t double_count(const char *name)
{
    uint64_t (*count)(const char *);
    *(void **)&count = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "double_count");
    return count(name);
}

static void launch_on_double(struct gear *g, const char *kernel, void *stream, void *memory, uint32_t value,
                             uint32_t count, void (*function)(void *))
{
    int (*launch)(const char *, void *, void *, uint32_t, uint32_t, void (*)(void *));
    *(void **)&launch = dlsym(g->acl->library, "double_launch");
    expect_int(launch(kernel, stream, memory, value, count, function), ==, 0);
}

static void *find(struct gear *g, const char *name)
{
    void *function = g->cl ? dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), name) : NULL;
    if (g->cu)
        g->cu->GetProcAddress(name, &function, 11040, RD_CU_GET_PROC_ADDRESS_LEGACY_STREAM);
    if (!function)
        fail_test("the runtime has no %s", name);
    return function;
}

void slow_fill(struct gear *g, void *stream, void *memory, uint32_t value, uint32_t count)
{
    void *program, *kernel;
    int32_t status;
    if (g->cu) {
        expect_int(g->cu->ModuleLoadData(&program, slow_ptx), ==, 0);
        expect_int(g->cu->ModuleGetFunction(&kernel, program, "slow"), ==, 0);
        expect_int(g->cu->LaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&memory, &value, &count}, NULL),
                   ==, 0);
    } else if (g->cl) {
        program = g->cl->CreateProgramWithSource(g->context, 1, (const char *[]){slow_cl}, NULL, &status);
        expect_int(status, ==, 0);
        expect_int(g->cl->BuildProgram(program, 1, &g->device, "", NULL, NULL), ==, 0);
        kernel = g->cl->CreateKernel(program, "slow", &status);
        expect_int(status, ==, 0);
        expect_int(g->cl->SetKernelArg(kernel, 0, sizeof(memory), &memory), ==, 0);
        expect_int(g->cl->SetKernelArg(kernel, 1, 4, &value), ==, 0);
        expect_int(g->cl->SetKernelArg(kernel, 2, 4, &count), ==, 0);
        expect_int(g->cl->EnqueueNDRangeKernel(stream, kernel, 1, NULL, &(size_t){1}, NULL, 0, NULL, NULL), ==, 0);
    } else if (g->acl) {
        launch_on_double(g, "slow", stream, memory, value, count, NULL);
    } else {
        fill(g, stream, memory, value, count);
    }
}

static void fill_on_cuda(struct gear *g, void *stream, void *memory, uint32_t value, uint32_t count)
{
    int (*set_words)(void *, unsigned, size_t, void *);
    *(void **)&set_words = find(g, "cuMemsetD32Async");
    expect_int(set_words(memory, value, count, stream), ==, 0);
}

void fill(struct gear *g, void *stream, void *memory, uint32_t value, uint32_t count)
{
    if (g->cu)
        fill_on_cuda(g, stream, memory, value, count);
    else if (g->cl)
        expect_int(g->cl->EnqueueFillBuffer(stream, memory, &value, 4, 0, (size_t)4 * count, 0, NULL, NULL), ==, 0);
    else if (g->acl)
        launch_on_double(g, "fill", stream, memory, value, count, NULL);
    else
        for (uint32_t i = 0; i < count; i++)
            ((uint32_t *)memory)[i] = value;
}

void fault(struct gear *g, void *stream)
{
    static const char ptx[] = ".version 6.0\n.target sm_70\n.address_size 64\n.visible .entry fault() { trap; }\n";
    void *module, *kernel;
    if (g->acl) {
        launch_on_double(g, "fault", stream, NULL, 0, 0, NULL);
        return;
    }
    expect_int(g->cu->ModuleLoadData(&module, ptx), ==, 0);
    expect_int(g->cu->ModuleGetFunction(&kernel, module, "fault"), ==, 0);
    expect_int(g->cu->LaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL), ==, 0);
}

bool ends_in_fault(struct gear *g, void *stream)
{
    return g->acl ? g->acl->SynchronizeStream(stream) : g->cu->StreamSynchronize(stream);
}

void capture_begin(struct gear *g, void *stream)
{
    int (*begin)(void *, int);
    *(void **)&begin = find(g, "cuStreamBeginCapture");
    expect_int(begin(stream, 0), ==, 0);
}

void *capture_end(struct gear *g, void *stream)
{
    void *graph, *launchable;
    int (*end)(void *, void **);
    *(void **)&end = find(g, "cuStreamEndCapture");
    expect_int(end(stream, &graph), ==, 0);
    int (*instantiate)(void **, void *, unsigned long long);
    *(void **)&instantiate = find(g, "cuGraphInstantiateWithFlags");
    expect_int(instantiate(&launchable, graph, 0), ==, 0);
    return launchable;
}

void launch_graph(struct gear *g, void *graph, void *stream)
{
    int (*launch)(void *, void *);
    *(void **)&launch = find(g, "cuGraphLaunch");
    expect_int(launch(graph, stream), ==, 0);
}

static void wait_at_gate(void *gate)
{
    while (!((struct gate *)gate)->open)
        rd_sleep_ns(RD_MS);
}

void gate_close(struct gear *g, void *stream, struct gate *gate)
{
    int32_t status;
    gate->open = false;
    if (g->acl) {
        launch_on_double(g, "call", stream, gate, 0, 0, wait_at_gate);
        return;
    }
    if (g->cu) {
        int (*launch)(void *, void (*)(void *), void *);
        *(void **)&launch = find(g, "cuLaunchHostFunc");
        expect_int(launch(stream, wait_at_gate, gate), ==, 0);
        return;
    }
    void *(*create_event)(void *, int32_t *);
    *(void **)&create_event = find(g, "clCreateUserEvent");
    gate->event = create_event(g->context, &status);
    /* The barrier's event is kept, since PoCL 3.1 crashes on failing one that no one holds. */
    expect_int(status, ==, 0);
    expect_int(g->cl->EnqueueBarrierWithWaitList(stream, 1, &gate->event, &(void *){NULL}), ==, 0);
}

void gate_open(struct gear *g, struct gate *gate)
{
    gate->open = true;
    if (!g->cl)
        return;
    int32_t (*set_status)(void *, int32_t);
    *(void **)&set_status = find(g, "clSetUserEventStatus");
    expect_int(set_status(gate->event, 0), ==, 0);
}

void gate_fail(struct gear *g, struct gate *gate)
{
    int32_t (*set_status)(void *, int32_t);
    *(void **)&set_status = find(g, "clSetUserEventStatus");
    expect_int(set_status(gate->event, -5), ==, 0);
}
