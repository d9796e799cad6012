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

/* Whether a request's bytes must be fetched from a device. Those in a pinned arena are in the host's reach. */
static inline bool rd_request_needs_copy(const struct rd_request *request)
{
    return request->nbytes && rd_request_is_from_device(request) && request->route.source != RD_SOURCE_HOST_ARENA;
}

/* Where the bytes are, if they need no copy. */
static inline const unsigned char *rd_request_host_bytes(const struct rd_request *request)
{
    if (request->route.source == RD_SOURCE_HOST_ARENA)
        return (const unsigned char *)request->queue->on_host.memory.host + rd_lease_offset(&request->lease);
    return (const unsigned char *)request->memory.base + request->memory.offset_bytes;
}

#endif
