#include "gear.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void gear_check(int status, const char *what)
{
    if (status) {
        fprintf(stderr, "%s failed with status %d\n", what, status);
        exit(2);
    }
}

bool gear_open(struct gear *g, uint32_t type, struct rd_error *err)
{
    *g = (struct gear){.type = type};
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
        if (!(status = g->cu->DeviceGet(&handle, 0)) && !(status = g->cu->DevicePrimaryCtxRetain(&g->context, handle)))
            status = g->cu->CtxSetCurrent(g->context);
    }
    gear_check(status, "opening the device");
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
    int status = g->cu ? g->cu->StreamCreate(&stream, RD_CU_STREAM_NON_BLOCKING) : 0;
    if (g->cl)
        stream = g->cl->CreateCommandQueue(g->context, g->device, 0, &status);
    gear_check(status, "creating a stream");
    return stream;
}

void gear_sync(struct gear *g, void *stream)
{
    gear_check(g->cl ? g->cl->Finish(stream) : g->cu ? g->cu->StreamSynchronize(stream) : 0, "waiting for a stream");
}

void gear_stream_free(struct gear *g, void *stream)
{
    gear_sync(g, stream);
    gear_check(g->cl   ? g->cl->ReleaseCommandQueue(stream)
               : g->cu ? g->cu->StreamDestroy(stream)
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
    void *memory = g->cu   ? (void *)address
                   : g->cl ? g->cl->CreateBuffer(g->context, RD_CL_MEM_READ_WRITE, nbytes, NULL, &status)
                           : malloc(nbytes);
    gear_check(status ? status : !memory, "allocating device memory");
    return memory;
}

void gear_free(struct gear *g, void *memory)
{
    if (g->cl || g->cu)
        gear_check(g->cl ? g->cl->ReleaseMemObject(memory) : g->cu->MemFree((uintptr_t)memory),
                   "freeing device memory");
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
    else
        memcpy((char *)memory + offset, from, nbytes);
    gear_sync(g, g->stream);
}
