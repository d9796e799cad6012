#include "gear.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os.h"

void gear_check(int status, const char *what)
{
    if (status) {
        fprintf(stderr, "%s failed with status %d\n", what, status);
        exit(2);
    }
}

void gear_enter(struct gear *g)
{
    int status = 0;
    if (g->cu)
        status = g->cu->CtxSetCurrent(g->context);
    else if (g->acl)
        status = g->acl->SetCurrentContext(g->context);
    gear_check(status, "entering the context");
}

bool gear_open_at(struct gear *g, uint32_t type, uint32_t index, struct rd_error *err)
{
    *g = (struct gear){.type = type, .index = index};
    int status = 0;
    if (type == RD_DEVICE_OPENCL) {
        g->device = rd_opencl_default_device(err);
        if (!g->device)
            return false;
        g->cl = rd_opencl_load(err);
        g->context = g->cl->CreateContext(NULL, 1, &g->device, NULL, NULL, &status);
    } else if (type == RD_DEVICE_CUDA) {
        int handle;
        g->cu = rd_cuda_load(err);
        if (!g->cu)
            return false;
        if (g->cu->DeviceGet(&handle, (int)index)) {
            rd_fail(err, -ENODEV, "there is no CUDA device %u", index);
            return false;
        }
        status = g->cu->DevicePrimaryCtxRetain(&g->context, handle);
    } else if (type == RD_DEVICE_ASCEND) {
        g->acl = rd_acl_load(err);
        if (!g->acl)
            return false;
        int (*set_device)(uint32_t) = (int (*)(uint32_t))dlsym(g->acl->library, "aclrtSetDevice");
        if (!set_device || set_device(index)) {
            rd_fail(err, -ENODEV, "there is no Ascend device %u", index);
            return false;
        }
        status = g->acl->GetCurrentContext(&g->context);
    }
    gear_check(status, "opening the device");
    gear_enter(g);
    g->stream = gear_stream(g);
    return true;
}

void gear_close(struct gear *g)
{
    gear_stream_free(g, g->stream);
    if (g->cl)
        g->cl->ReleaseContext(g->context);
}

void *gear_stream(struct gear *g)
{
    void *stream = NULL;
    int status = 0;
    if (g->cu)
        status = g->cu->StreamCreate(&stream, RD_CU_STREAM_NON_BLOCKING);
    else if (g->acl)
        status = g->acl->CreateStream(&stream);
    else if (g->cl)
        stream = g->cl->CreateCommandQueue(g->context, g->device, 0, &status);
    gear_check(status, "creating a stream");
    return stream;
}

void gear_sync(struct gear *g, void *stream)
{
    int status = 0;
    if (g->cl)
        status = g->cl->Finish(stream);
    else if (g->cu)
        status = g->cu->StreamSynchronize(stream);
    else if (g->acl)
        status = g->acl->SynchronizeStream(stream);
    gear_check(status, "waiting for a stream");
}

void gear_stream_free(struct gear *g, void *stream)
{
    gear_sync(g, stream);
    int status = 0;
    if (g->cl)
        status = g->cl->ReleaseCommandQueue(stream);
    else if (g->cu)
        status = g->cu->StreamDestroy(stream);
    else if (g->acl)
        status = g->acl->DestroyStream(stream);
    gear_check(status, "freeing a stream");
}

void *gear_alloc(struct gear *g, size_t nbytes)
{
    int status = 0;
    void *memory = NULL;
    if (nbytes == 0)
        nbytes = 1;
    if (g->cu) {
        uint64_t address = 0;
        status = g->cu->MemAlloc(&address, nbytes);
        memory = (void *)address;
    } else if (g->acl) {
        status = g->acl->Malloc(&memory, nbytes, 0);
    } else if (g->cl) {
        memory = g->cl->CreateBuffer(g->context, RD_CL_MEM_READ_WRITE, nbytes, NULL, &status);
    } else {
        memory = malloc(nbytes);
    }
    gear_check(status ? status : !memory, "allocating device memory");
    return memory;
}

void gear_free(struct gear *g, void *memory)
{
    int status = 0;
    if (g->cl)
        status = g->cl->ReleaseMemObject(memory);
    else if (g->cu)
        status = g->cu->MemFree((uintptr_t)memory);
    else if (g->acl)
        status = g->acl->Free(memory);
    else
        free(memory);
    gear_check(status, "freeing device memory");
}

void gear_upload(struct gear *g, void *memory, size_t offset, const void *from, size_t nbytes)
{
    if (!nbytes)
        return;
    int status = 0;
    void *pinned = NULL;
    if (g->cl) {
        status = g->cl->EnqueueWriteBuffer(g->stream, memory, 0, offset, nbytes, from, 0, NULL, NULL);
    } else if (g->cu) {
        status = g->cu->MemcpyHtoDAsync((uintptr_t)memory + offset, from, nbytes, g->stream);
    } else if (g->acl) {
        gear_check(g->acl->MallocHost(&pinned, nbytes), "uploading");
        memcpy(pinned, from, nbytes);
        status = g->acl->MemcpyAsync((char *)memory + offset, nbytes, pinned, nbytes, RD_ACL_TO_DEVICE, g->stream);
    } else {
        memcpy((char *)memory + offset, from, nbytes);
    }
    gear_check(status, "uploading");
    gear_sync(g, g->stream);
    if (pinned)
        g->acl->FreeHost(pinned);
}

void gear_copy(struct gear *g, void *to, bool to_host, void *from, size_t offset, size_t nbytes)
{
    uint64_t address = (uintptr_t)from + offset;
    int status;
    if (g->cu && to_host)
        status = g->cu->MemcpyDtoHAsync(to, address, nbytes, g->stream);
    else if (g->cu)
        status = g->cu->MemcpyAsync((uintptr_t)to + offset, address, nbytes, g->stream);
    else if (to_host)
        status = g->cl->EnqueueReadBuffer(g->stream, from, 0, offset, nbytes, to, 0, NULL, NULL);
    else
        status = g->cl->EnqueueCopyBuffer(g->stream, from, to, offset, offset, nbytes, 0, NULL, NULL);
    gear_check(status, "copying");
}

static void *record_timed_event(struct gear *g)
{
    void *event;
    gear_check(g->cu->EventCreate(&event, 0), "creating an event");
    gear_check(g->cu->EventRecord(event, g->stream), "recording an event");
    return event;
}

struct gear_timer gear_timer_start(struct gear *g)
{
    return (struct gear_timer){.event = g->cu ? record_timed_event(g) : NULL, .start_ns = rd_now_ns()};
}

double gear_timer_stop(struct gear *g, struct gear_timer timer)
{
    void *end = g->cu ? record_timed_event(g) : NULL;
    gear_sync(g, g->stream);
    if (!g->cu)
        return (double)(rd_now_ns() - timer.start_ns) / 1e9;
    int (*elapsed_time)(float *, void *, void *);
    float milliseconds;
    gear_check(g->cu->GetProcAddress("cuEventElapsedTime", (void **)&elapsed_time, RD_CU_VERSION, 0),
               "finding a timer");
    gear_check(elapsed_time(&milliseconds, timer.event, end), "timing the events");
    g->cu->EventDestroy(timer.event);
    g->cu->EventDestroy(end);
    return milliseconds / 1e3;
}
