/* Intake: the two ends of a request's time in the writer. It takes requests from the ring, holds each until its stream
 * has produced the bytes, and in the end gives back what the request held. Writer only. */
#ifndef RD_WRITER_INTAKE_H
#define RD_WRITER_INTAKE_H

#include "channel/channel.h"
#include "writer/identities.h"
#include "writer/large.h"

#define RD_MAX_STREAMS 128

/* The causes of a loss in the writer. They are compared by address. */
extern const char rd_loss_to_device[];
extern const char rd_loss_to_failure[];

/* A stream has a queue of its own, so that a slow one holds up no other. */
struct rd_stream_queue {
    struct rd_device_queue *device;
    void *stream;
    struct rd_pending_queue waiting;
};

/* A position in the ring, and how many pending requests came before it. */
struct rd_intake_mark {
    uint64_t position;
    uint64_t pending_count;
};

struct rd_intake {
    struct rd_channel *channel;
    struct rd_large_record *large;
    struct rd_pending_queue ready; /* Their bytes are there. The layout takes them from here. */

    struct rd_pending *pool; /* It has one for each slot of the ring. */
    uint64_t pool_used;      /* Those from here on were never touched, and so take no memory. */
    struct rd_pending_queue free;
    uint64_t pending_count;

    struct rd_stream_queue streams[RD_MAX_STREAMS];
    int stream_count;
    struct rd_pending_queue shared; /* For streams beyond the limit, and for pieces, which must stay in order. */
    struct rd_message *abandoned[RD_MAX_DEVICES]; /* Tickets of dropped snapshots, until their captures are over. */

    uint64_t captures_waiting, captures_ended;

    uint64_t next_seq;
    struct rd_identities identities;
    bool warned_of_repeat;

    struct rd_lease finished; /* Neighbouring leases of the host's arena, which are freed as one. */
    struct rd_intake_mark flush_mark;
    struct rd_intake_mark attributes_mark; /* Once it is passed, sets that were released before it may be replaced. */
    uint64_t told_tail, told_units_freed;  /* Of the ring and of all arenas, when the producers were last told. */

    _Atomic uint64_t finished_bytes; /* Of all requests so far. */
    _Atomic uint64_t ring_high_water;
    _Atomic uint64_t arena_high_water;
};

/* `intake` is zeroed. Returns false if there is no memory. */
bool rd_intake_init(struct rd_intake *intake, struct rd_channel *channel, struct rd_large_record *large);
void rd_intake_free(struct rd_intake *intake);

/* Take a batch from the ring. Returns true if more may wait there. */
bool rd_intake_take(struct rd_intake *intake);
/* Move on the requests whose captures are over. Returns true if there were any. */
bool rd_intake_poll_captures(struct rd_intake *intake);

/* Give back a request's lease, the caller's memory, and `pending` itself. */
void rd_intake_finish(struct rd_intake *intake, struct rd_pending *pending);
/* Reclaim what dropped snapshots held, and sets of attributes. Tell the producers that wait of any new room. */
void rd_intake_reclaim(struct rd_intake *intake);

/* For flushes: set a mark, and ask whether every request before it is finished. */
void rd_intake_set_mark(struct rd_intake *intake, uint64_t position);
bool rd_intake_passed_mark(const struct rd_intake *intake);
/* Whether a device may still be copying a dropped snapshot into its arena. */
bool rd_intake_has_abandoned_copies(const struct rd_intake *intake);
/* Whether nothing is pending, and the ring is empty. */
bool rd_intake_is_idle(const struct rd_intake *intake);

#endif
