/* A request: what a producer puts in the ring for one record, or for one piece of a large snapshot. */
#ifndef RD_CHANNEL_REQUEST_H
#define RD_CHANNEL_REQUEST_H

#include <string.h>

#include "arena.h"
#include "channel/device_queue.h"
#include "channel/tap.h"
#include "ring.h"

/* Where the request's bytes are. */
enum rd_source {
    RD_SOURCE_NONE,
    RD_SOURCE_HOST_ARENA,
    RD_SOURCE_DEVICE_ARENA,
    RD_SOURCE_CALLER,
    RD_SOURCE_RECORDER, /* The writer makes these requests itself, to save a payload. */
};

/* What the request carries. */
enum rd_content {
    RD_CONTENT_VALUES,
    RD_CONTENT_DIGESTED, /* There are values, and the receipt has their statistics and checksums. */
    RD_CONTENT_PARTIALS, /* There are no bytes. The receipt has a device's partial statistics. */
    RD_CONTENT_STATS,    /* There are no bytes. The producer has computed `stats`, and the lease has any histogram. */
};

/* Where the values go. */
enum rd_destination { RD_TO_NOWHERE, RD_TO_SEGMENT, RD_TO_RECORDER };

/* When the record goes into the index. */
enum rd_indexing {
    RD_INDEX_NOW,
    RD_INDEX_IF_SAVED,
    RD_INDEX_DONE, /* It is there already, and only its payload is new. */
    RD_INDEX_NEVER,
};

/* A request's way through the writer. */
struct rd_route {
    uint8_t source;      /* enum rd_source */
    uint8_t content;     /* enum rd_content */
    uint8_t destination; /* enum rd_destination */
    uint8_t indexing;    /* enum rd_indexing */

    bool wants_stats : 1;
    bool wants_histogram : 1;
    bool is_piece : 1;   /* It is a part of the one large snapshot that is under way. */
    bool releases : 1;   /* memory.release is to run when the record's last request ends. */
    bool call_given : 1; /* The caller chose the record's call. */

    bool checks_values : 1;   /* Its statistics can fire a trigger. */
    bool checks_overflow : 1; /* A value that is not finite saves its op. */
    bool checks_change : 1;   /* It is watched memory. */
    bool reports_scaler : 1;  /* It says whether a loss scaler skipped the step. */
};

/* Memory outside the arena, and a piece's place in its record. */
struct rd_request_memory {
    const void *base;
    uint64_t offset_bytes;
    void (*release)(void *arg);
    void *release_arg;
    uint64_t record_offset;
    uint64_t record_bytes;
};

struct rd_request {
    struct rd_tap *tap;
    struct rd_device_queue *queue; /* The queue whose arena gave `lease`, or NULL if there is no lease. */
    struct rd_lease lease;
    uint32_t ticket; /* Only from a device other than the host. */
    uint64_t nbytes;
    struct rd_record_fields facts;
    struct rd_route route;
    uint16_t histogram_bytes; /* With RD_CONTENT_STATS, if the route wants one. It is encoded as in the index. */
    int64_t shape[RD_MAX_DIMS];
    union {
        struct rd_request_memory memory;
        struct rd_stats stats;
    };
};

struct rd_request_slot {
    alignas(64) struct rd_slot slot;
    struct rd_request request;
};

static_assert(sizeof(struct rd_request_slot) == 320, "docs/config.md gives this size");
static_assert(offsetof(struct rd_request_slot, request.shape[4]) <= 128,
              "a snapshot of up to four dimensions touches only two cache lines of its slot");

/* Copy only the members that the route uses. The shape comes separately, so that a producer need not copy it twice. */
static inline void rd_request_copy(struct rd_request *to, const struct rd_request *from, const int64_t *shape)
{
    memcpy(to, from, offsetof(struct rd_request, shape));
    for (uint32_t i = 0; i < from->facts.ndim; i++)
        to->shape[i] = shape[i];
    if (from->route.content == RD_CONTENT_STATS)
        to->stats = from->stats;
    else if (from->route.is_piece || from->route.releases)
        to->memory = from->memory;
}

static inline bool rd_request_is_from_device(const struct rd_request *request)
{
    return request->queue && request->queue->tickets;
}

/* Only for a request from a device other than the host. */
static inline struct rd_ticket *rd_request_ticket(const struct rd_request *request)
{
    return &request->queue->tickets[request->ticket];
}

static inline uint64_t rd_request_record_bytes(const struct rd_request *request)
{
    return request->route.is_piece ? request->memory.record_bytes : request->nbytes;
}

static inline uint64_t rd_request_record_offset(const struct rd_request *request)
{
    return request->route.is_piece ? request->memory.record_offset : 0;
}

static inline bool rd_request_begins_record(const struct rd_request *request)
{
    return rd_request_record_offset(request) == 0;
}

static inline bool rd_request_ends_record(const struct rd_request *request)
{
    return rd_request_record_offset(request) + request->nbytes == rd_request_record_bytes(request);
}

#endif
