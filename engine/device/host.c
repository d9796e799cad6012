/* Host memory as a device. A capture is done when it returns. */
#include <stdio.h>
#include <stdlib.h>

#include "base/os.h"
#include "device/device.h"
#include "stats/stats.h"

/* From this size on, a snapshot goes past the cache, and so leaves the caller's working set in it. */
#define STREAM_BYTES (16 * RD_KIB)

struct host {
    struct rd_device device;
    const struct rd_kernels *kernels;
};

static int host_describe(char *text, size_t size, struct rd_error *err)
{
    snprintf(text, size, "%s kernels", rd_kernels()->name);
    return 0;
}

static int host_identify(const struct rd_place *place, struct rd_device_id *id, struct rd_error *err)
{
    return 0;
}

static int host_open(struct rd_device **out, const struct rd_device_setup *setup, struct rd_error *err)
{
    struct host *host = calloc(1, sizeof(*host));
    if (!host)
        return rd_fail_memory(err);
    *host = (struct host){.device.ops = &rd_host_ops, .kernels = rd_kernels()};
    *out = &host->device;
    return 0;
}

static void host_close(struct rd_device *device)
{
    free(device);
}

static int host_map(struct rd_device *device, struct rd_memory *memory, uint64_t nbytes, bool on_host,
                    struct rd_error *err)
{
    void *pool = rd_pool_map(nbytes, false);
    if (!pool)
        return rd_fail(err, -ENOMEM, "no memory for a host arena of %" PRIu64 " bytes: try a lower arena_size", nbytes);
    *memory = (struct rd_memory){.base = pool, .host = pool, .nbytes = nbytes};
    return 0;
}

static void host_unmap(struct rd_device *device, const struct rd_memory *memory)
{
    rd_pool_unmap(memory->host, memory->nbytes);
}

static int host_admit(struct rd_device *device, const struct rd_view *view, void *stream, struct rd_error *err)
{
    return 0;
}

static int host_capture(struct rd_device *device, const struct rd_capture *c, struct rd_error *err)
{
    const struct rd_view *view = c->view;
    uint64_t first_byte = c->first_byte, nbytes = c->nbytes;
    char *to = (char *)c->to->host + c->to_bytes;
    const struct host *host = (struct host *)device;
    if (!view->ndim && nbytes >= STREAM_BYTES)
        host->kernels->stream(to, (const char *)view->base + view->offset_bytes + first_byte, nbytes);
    else
        rd_view_pack(view, first_byte, nbytes, to);
    if (nbytes >= STREAM_BYTES)
        return 0;
    /* The next atomic operation waits for a small copy's stores, so prefetch the lines that later copies will fill. */
    for (uint64_t at = 0; at < nbytes; at += 64)
        rd_prefetch_to_write(to + rd_max(nbytes, 2 * RD_KIB) + at);
    return 0;
}

const struct rd_device_ops rd_host_ops = {
    .name = "host",
    .has_addresses = true,
    .describe = host_describe,
    .identify = host_identify,
    .open = host_open,
    .close = host_close,
    .map = host_map,
    .unmap = host_unmap,
    .admit = host_admit,
    .capture = host_capture,
};
