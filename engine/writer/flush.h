/* The state machine of a flush, a drain and close. Writer only.
 *
 *     IDLE -> DRAIN -> SAVE -> CUT_BLOCKS -> WRITE_INDEX -> SYNC -> IDLE
 *
 * A drain goes back to IDLE after DRAIN. Close ends in STOPPED. Producers go on during a flush, so each state waits
 * only for what came before the flush began. A step under on_nonfinite="raise" asks for a drain.
 *
 * Close does more in each state:
 *     IDLE           closes the ring
 *     DRAIN          waits for the copies of dropped snapshots, and closes the alarms
 *     SAVE           ends every segment
 *     CUT_BLOCKS     waits for the seals, and closes the event queue
 *     WRITE_INDEX    goes back once, if a failure has yet to be recorded
 *     SYNC           ends the index file */
#ifndef RD_WRITER_FLUSH_H
#define RD_WRITER_FLUSH_H

#include "writer/event_relay.h"
#include "writer/intake.h"
#include "writer/judge.h"

enum rd_flush_state {
    RD_FLUSH_IDLE,
    RD_FLUSH_DRAIN,       /* Earlier requests are being digested and judged. */
    RD_FLUSH_SAVE,        /* The payloads that triggers asked for are being laid out and digested. */
    RD_FLUSH_CUT_BLOCKS,  /* Open blocks are being closed. At close, every segment is being sealed too. */
    RD_FLUSH_WRITE_INDEX, /* The frames are waiting for their blocks, and being appended. */
    RD_FLUSH_SYNC,        /* The sync thread is making it all durable. */
    RD_FLUSH_STOPPED,
};

enum rd_flush_kind { RD_FLUSH_ONLY_DRAIN, RD_FLUSH_DURABLE, RD_FLUSH_CLOSE };

struct rd_flush {
    struct rd_channel *channel;
    struct rd_intake *intake;
    struct rd_judge *judge;
    struct rd_recorder *recorder;
    struct rd_event_relay *events;
    struct rd_store *store;

    enum rd_flush_state state;
    enum rd_flush_kind kind;
    uint32_t drain_ticket; /* The last tickets that this flush serves. */
    uint32_t flush_ticket;

    /* What the states wait for, in their order. */
    uint64_t ring_position;
    uint64_t saves_queued;
    uint64_t frames_closed;
    uint64_t syncs_queued;
};

/* Take one step, if the present state is done. Returns whether it was. */
bool rd_flush_advance(struct rd_flush *flush, uint64_t now_ns);

#endif
