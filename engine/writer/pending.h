/* A pending request: one that the writer has taken from the ring, or made to save a payload, and has not finished. */
#ifndef RD_WRITER_PENDING_H
#define RD_WRITER_PENDING_H

#include <sys/queue.h>

#include "channel/device_queue.h"
#include "channel/request.h"

struct rd_pending {
    STAILQ_ENTRY(rd_pending) link;
    uint64_t seq;
    uint64_t position;     /* In the ring. */
    uint64_t placed_bytes; /* So many have been laid out as chunks. */
    const char *loss;      /* Why its record is lost, or NULL. */
    uint32_t op_call;      /* The call as its producer numbered it. The record's own may be higher. */
    bool begun;            /* It has its place in a segment or the recorder, so its chunks must come next. */
    struct rd_held *held;  /* Its place in the recorder, or NULL. */
    struct rd_request request;
};

STAILQ_HEAD(rd_pending_queue, rd_pending);

/* Whether a request's bytes must be copied from a device. Those in a pinned arena are in the host's reach. */
static inline bool rd_request_needs_copy(const struct rd_request *request)
{
    if (!request->queue || !request->queue->tickets)
        return false;
    return request->route.source == RD_SOURCE_CALLER || !request->queue->device->host_arena;
}

/* A request's bytes are at this offset from this base, which is a host or a device address. */
static inline const void *rd_request_base(const struct rd_request *request)
{
    if (request->route.source != RD_SOURCE_ARENA)
        return request->memory.base;
    const struct rd_device *device = request->queue->device;
    return device->host_arena ? device->host_arena : device->arena;
}

static inline uint64_t rd_request_offset(const struct rd_request *request)
{
    return request->route.source == RD_SOURCE_ARENA ? request->lease.offset_bytes : request->memory.offset_bytes;
}

#endif
