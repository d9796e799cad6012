#include "gear.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

void gear_check(int status, const char *what)
{
    if (status) {
        fprintf(stderr, "%s failed with status %d\n", what, status);
        exit(2);
    }
}

void gear_enter(struct gear *g)
{
    gear_check(g->cu    ? g->cu->CtxSetCurrent(g->context)
               : g->acl ? g->acl->SetCurrentContext(g->context)
                        : 0,
               "entering the context");
}

bool gear_open_at(struct gear *g, uint32_t type, uint32_t index, struct rd_error *err)
{
    *g = (struct gear){type, index};
    int status = 0;
    if (type == RD_DEVICE_OPENCL) {
        if (!(g->device = rd_opencl_default_device(err)))
            return false;
        g->cl = rd_opencl_load(err);
        g->context = g->cl->CreateContext(NULL, 1, &g->device, NULL, NULL, &status);
    } else if (type == RD_DEVICE_CUDA) {
        int handle;
        if (!(g->cu = rd_cuda_load(err)))
            return false;
        if (g->cu->DeviceGet(&handle, (int)index))
            return !rd_fail(err, -ENODEV, "there is no CUDA device %u", index);
        status = g->cu->DevicePrimaryCtxRetain(&g->context, handle);
    } else if (type == RD_DEVICE_ASCEND) {
        if (!(g->acl = rd_acl_load(err)))
            return false;
        int (*set_device)(uint32_t) = (int (*)(uint32_t))dlsym(g->acl->library, "aclrtSetDevice");
        if (!set_device || set_device(index))
            return !rd_fail(err, -ENODEV, "there is no Ascend device %u", index);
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
    int status = g->cu    ? g->cu->StreamCreate(&stream, RD_CU_STREAM_NON_BLOCKING)
                 : g->acl ? g->acl->CreateStream(&stream)
                          : 0;
    if (g->cl)
        stream = g->cl->CreateCommandQueue(g->context, g->device, 0, &status);
    gear_check(status, "creating a stream");
    return stream;
}

void gear_sync(struct gear *g, void *stream)
{
    gear_check(g->cl    ? g->cl->Finish(stream)
               : g->cu  ? g->cu->StreamSynchronize(stream)
               : g->acl ? g->acl->SynchronizeStream(stream)
                        : 0,
               "waiting for a stream");
}

void gear_stream_free(struct gear *g, void *stream)
{
    gear_sync(g, stream);
    gear_check(g->cl    ? g->cl->ReleaseCommandQueue(stream)
               : g->cu  ? g->cu->StreamDestroy(stream)
               : g->acl ? g->acl->DestroyStream(stream)
                        : 0,
               "freeing a stream");
}

void *gear_alloc(struct gear *g, size_t nbytes)
{
    int status = 0;
    uint64_t address = 0;
    nbytes += !nbytes;
    if (g->cu)
        status = g->cu->MemAlloc(&address, nbytes);
    if (g->acl)
        status = g->acl->Malloc((void **)&address, nbytes, 0);
    void *memory = g->cu || g->acl ? (void *)address
                   : g->cl         ? g->cl->CreateBuffer(g->context, RD_CL_MEM_READ_WRITE, nbytes, NULL, &status)
                                   : malloc(nbytes);
    gear_check(status ? status : !memory, "allocating device memory");
    return memory;
}

void gear_free(struct gear *g, void *memory)
{
    if (g->cl || g->cu)
        gear_check(g->cl ? g->cl->ReleaseMemObject(memory) : g->cu->MemFree((uintptr_t)memory),
                   "freeing device memory");
    else if (g->acl)
        gear_check(g->acl->Free(memory), "freeing device memory");
    else
        free(memory);
}

void gear_upload(struct gear *g, void *memory, size_t offset, const void *from, size_t nbytes)
{
    if (!nbytes)
        return;
    if (g->cl)
        gear_check(g->cl->EnqueueWriteBuffer(g->stream, memory, 0, offset, nbytes, from, 0, NULL, NULL), "uploading");
    else if (g->cu)
        gear_check(g->cu->MemcpyHtoDAsync((uintptr_t)memory + offset, from, nbytes, g->stream), "uploading");
    else if (!g->acl)
        memcpy((char *)memory + offset, from, nbytes);
    void *pinned = NULL;
    if (g->acl)
        gear_check(g->acl->MallocHost(&pinned, nbytes) ||
                       g->acl->MemcpyAsync((char *)memory + offset, nbytes, memcpy(pinned, from, nbytes), nbytes,
                                           RD_ACL_TO_DEVICE, g->stream),
                   "uploading");
    gear_sync(g, g->stream);
    if (pinned)
        g->acl->FreeHost(pinned);
}

void gear_copy(struct gear *g, void *to, bool to_host, void *from, size_t offset, size_t nbytes)
{
    uint64_t address = (uintptr_t)from + offset;
    if (g->cu)
        gear_check(to_host ? g->cu->MemcpyDtoHAsync(to, address, nbytes, g->stream)
                           : g->cu->MemcpyAsync((uintptr_t)to + offset, address, nbytes, g->stream),
                   "copying");
    else
        gear_check(to_host ? g->cl->EnqueueReadBuffer(g->stream, from, 0, offset, nbytes, to, 0, NULL, NULL)
                           : g->cl->EnqueueCopyBuffer(g->stream, from, to, offset, offset, nbytes, 0, NULL, NULL),
                   "copying");
}
