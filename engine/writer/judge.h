/* The judge acts on records' statistics and on alarms: it fires triggers, asks the recorder to save, and writes the
 * events. Each thing is judged by the period in which it happened, and not by the config of the moment. Writer only. */
#ifndef RD_WRITER_JUDGE_H
#define RD_WRITER_JUDGE_H

#include "channel/channel.h"
#include "recorder/recorder.h"
#include "trigger/changes.h"
#include "trigger/triggers.h"
#include "writer/pending.h"

/* A trigger that is about to fire. */
struct rd_firing {
    struct rd_tap *tap; /* Or NULL. */
    int64_t step;
    struct rd_period period;
    struct rd_finding finding;
};

struct rd_judge {
    struct rd_channel *channel;
    struct rd_recorder *recorder;
    const char *run_path;

    struct rd_triggers triggers;
    struct rd_changes changes;
    struct rd_firing deferred; /* Valid while the triggers say that one is deferred. */
    bool limit_reported;       /* The run has said that max_triggers are used up. */
    int64_t raised_step;       /* The last step that was to raise, or -1, */
    uint32_t raised_lap;       /* and its lap. */
    bool has_fired_on_mask;
    uint64_t spike_count;
    int64_t spike_step; /* That of the last trigger, if it was a spike. Else -1. */

    uint64_t exceptions_seen;          /* Of the process's list. */
    struct rd_message *waiting_alarms; /* Exceptions, oldest first, until the records before them are digested. */
    struct rd_message **waiting_end;
    bool closed;

    int64_t unflushed_step; /* The step of the last trigger, until a later one has begun. Else INT64_MAX. */
    bool flush_wanted;      /* What a trigger saves must become durable. */
};

void rd_judge_init(struct rd_judge *judge, struct rd_channel *channel, struct rd_recorder *recorder,
                   const char *run_path);
void rd_judge_free(struct rd_judge *judge);

static inline bool rd_judge_wants_flush(const struct rd_judge *judge)
{
    return judge->flush_wanted;
}

static inline void rd_judge_flush_began(struct rd_judge *judge)
{
    judge->flush_wanted = false;
}

static inline bool rd_route_is_judged(const struct rd_route *route)
{
    return route->destination == RD_TO_RECORDER || route->checks_values || route->checks_overflow ||
           route->checks_change || route->reports_scaler;
}

void rd_judge_record(struct rd_judge *judge, const struct rd_pending *pending, const struct rd_stats *stats);
/* Take in signals, alarms and the process's exceptions. */
void rd_judge_poll(struct rd_judge *judge, uint64_t now_ns);
/* Every request before this position is digested, so act on the exceptions that waited for that. */
void rd_judge_drained(struct rd_judge *judge, uint64_t position, uint64_t now_ns);
/* Nothing more will be digested. Act on all that is left, and refuse later alarms. */
void rd_judge_close(struct rd_judge *judge, uint64_t now_ns);
/* Warn if the recorder has missed payloads that were to be saved. */
void rd_judge_report_misses(struct rd_judge *judge);

#endif
