/* What producers and the writer share. The writer's own state is in writer.h. */
#ifndef RD_DUMPER_H
#define RD_DUMPER_H

#include "arena.h"
#include "device/device.h"
#include "format/index.h"
#include "policy/select.h"
#include "ring.h"
#include "ringdump/global.h"

#define RD_MAX_LANES 64
#define RD_COPY_FENCES 16
#define RD_ATTACHMENT_SHARE 8 /* Attachments are never evicted, so they may take only an eighth of the quota. */

/* The writer's memory of a tap's values. */
struct rd_history {
    double average; /* Of the trigger_stat. */
    uint32_t samples;
    bool seen_without_neg_inf;
    bool watching; /* `hash` is of its latest output, which has not been seen to change. */
    uint64_t hash, seq;
    int64_t step;
};

struct rd_tap {
    _Atomic uint32_t verdict; /* For the current config. */
    uint32_t defined_in;      /* The writer's: the last index file that names this tap. */
    struct rd_dumper *dumper;
    struct rd_tap_entry entry;
    char *stem; /* Of its keys. */
    uint32_t stem_bytes, text_bytes;
    size_t last_loss[2];            /* The ledger's: where its last drop and its last skip are. */
    struct rd_tap *watched, *after; /* If it is the one's memory, dumped again after the other's op. */
    /* The step's low half, then the calls in it. The writer never reads this line. */
    alignas(64) _Atomic uint64_t calls;
    alignas(64) struct rd_history history;
};

struct rd_op {
    _Atomic uint32_t verdict; /* Of all its taps together. */
    uint32_t counts[3];       /* Inputs, outputs and workspaces. */
    struct rd_dumper *dumper;
    struct rd_tap *taps[];
};

struct rd_attributes {
    char *json;
    uint32_t defined_in;
};

/* What goes with an arena ticket on a device. */
struct rd_ticket {
    void *fence;
    struct rd_lease lease; /* These two serve only a snapshot that was dropped after its copy was queued. */
    struct rd_ticket *next;
};

/* A device in use, with its arena. */
struct rd_lane {
    struct rd_arena arena;
    struct rd_device *device;
    struct rd_ticket *tickets;
    _Atomic(struct rd_ticket *) orphans; /* Dropped snapshots, whose room the writer frees once their fence fires. */
    _Atomic uint64_t stuck_at;           /* The arena's tail when a wait for it last timed out. */

    /* The writer's. Fetches go in batches, numbered from 1, each followed by a fence. */
    alignas(64) struct rd_ticket *waiting_orphans;
    void *copy_fences[RD_COPY_FENCES];
    uint64_t batches_issued, batches_done;
    uint64_t failed_batch; /* This one and all after it are lost; 0 for none. */
};

enum rd_job_bits {
    RD_JOB_LEASED = 0x1,   /* It holds `lease`. */
    RD_JOB_BORROWED = 0x2, /* The bytes are at source.base, not in the arena. */
    RD_JOB_PIECE = 0x4,    /* It is a part of the one large snapshot under way. */
    RD_JOB_TALLY = 0x8,    /* The writer is to compute statistics. */
    RD_JOB_SUMMED = 0x10,  /* It has no bytes, only `stats`. */
    RD_JOB_RELEASE = 0x20, /* source.release is to run when the record's last job ends. */
    /* The bits of RD_TAP_FOR_WRITER come here. */
    RD_JOB_SAVED = 0x1000,    /* It comes from the recorder, */
    RD_JOB_LATE = 0x2000,     /* and its record is in the index already. */
    RD_JOB_PARTIALS = 0x4000, /* Its bytes are a device's partial statistics of the tensor. */
    RD_JOB_TRAILING = RD_JOB_PIECE | RD_JOB_SUMMED | RD_JOB_RELEASE, /* It uses the fields after the shape. */
};

struct rd_source {
    const void *base;
    uint64_t offset;
    void (*release)(void *arg);
    void *arg;
    uint64_t record_offset, record_bytes; /* For a piece. */
};

/* A descriptor in the ring. A snapshot of up to four dimensions touches two cache lines of its slot. */
struct rd_job {
    struct rd_tap *tap;
    struct rd_lane *lane; /* NULL for host memory outside the arena. */
    void *stream;
    struct rd_lease lease;
    uint64_t nbytes;
    struct rd_facts facts;
    int64_t shape[RD_MAX_DIMS];
    union {
        struct rd_source source;
        struct rd_stats stats;
    };
};

struct rd_job_slot {
    alignas(64) struct rd_slot slot;
    struct rd_job job;
};

/* Events on their way to the index. They go around the ring, as a full ring is the very thing that they report. */
struct rd_note {
    struct rd_event event;
    struct rd_tap *tap;
    char *owned;   /* The event's texts, unless they are static. */
    uint32_t file; /* The writer's: the index file that it went to. */
};

struct rd_ledger {
    pthread_mutex_t lock;
    struct rd_note *notes;
    size_t count, capacity;
    _Atomic bool pending;
    _Atomic uint64_t dropped, skipped;
};

#define RD_STACK_FRAMES 48

enum rd_alarm_type { RD_ALARM_TRIGGER, RD_ALARM_OP, RD_ALARM_TASK, RD_ALARM_DEVICE };

/* A failure on its way to the writer. */
struct rd_alarm {
    struct rd_alarm *next;
    enum rd_alarm_type type;
    struct rd_tap *tap;
    int64_t step;
    uint32_t call;     /* For a device's error. */
    uint64_t when_ns;  /* On the monotonic clock. */
    uint64_t position; /* The writer's: the ring's head when it took this. */
    struct rd_device_exception exception;
    int frame_count;
    void *frames[RD_STACK_FRAMES];
    char *stack; /* Or NULL. */
    struct rd_error cause;
};

/* The output of a watched op, as rd_dump_op last saw it. */
struct rd_watch {
    struct rd_tap *tap;
    struct rd_tensor tensor;
    int64_t shape[RD_MAX_DIMS], strides[RD_MAX_DIMS];
};

enum rd_writer_mood { RD_WRITER_RUNNING, RD_WRITER_WANTED, RD_WRITER_ASLEEP };

struct rd_dumper {
    /* Read by every dump, and seldom written. */
    _Atomic int64_t step;
    _Atomic bool step_on;
    _Atomic int failed; /* 0; 1 while `failure` is being filled; then 2. */
    uint32_t fork_count;
    uint64_t start_ns;            /* On the monotonic clock. */
    uint64_t given_ns;            /* For an import, the next records' time since 1970; else 0. */
    uint64_t large_bytes;         /* A snapshot above this goes in pieces. */
    uint64_t wake_bytes;          /* A power of two: the writer is woken once for this many. */
    _Atomic uint64_t patience_ns; /* How long a dump waits for room. */
    _Atomic uint64_t large_patience_ns;
    _Atomic(struct rd_graph *) graph; /* That is being captured. The registry lock guards its use. */
    _Atomic(struct rd_lane *) host_lane;
    _Atomic(struct rd_lane *) lanes[RD_MAX_LANES];
    int (*interrupted)(void *arg);
    void *interrupted_arg;

    struct rd_ring ring;

    RD_OWN_LINE _Atomic uint32_t mood;
    _Atomic uint64_t borrowed_bytes;
    int wake_fd;

    RD_OWN_LINE _Atomic uint32_t room; /* A futex that grows whenever the writer frees something. */
    _Atomic uint32_t waiters;
    _Atomic uint64_t ring_stuck_at, large_stuck_at, drain_stuck_at;
    _Atomic uint64_t blocked_ns;
    _Atomic uint64_t large_turn;    /* Odd from a large snapshot's start until the writer is done with it. */
    _Atomic uint64_t large_aborted; /* 1 + the pieces that were queued before it was given up. */

    RD_OWN_LINE _Atomic uint32_t flushes_wanted, flushes_done; /* The second is a futex. */
    _Atomic uint32_t drains_wanted, drains_done;               /* The same, for a flush that stops short of the disk. */
    _Atomic uint32_t closing, closed;                          /* So is `closed`. */
    struct rd_error failure;
    struct rd_ledger ledger;

    _Atomic(struct rd_alarm *) alarms; /* Newest first. */
    _Atomic uint64_t triggers, max_triggers;
    _Atomic uint32_t armed, rules_version;
    _Atomic int trigger_signal, fatal_signal; /* One that has come. */
    _Atomic bool raises, has_scaler, device_failed;
    _Atomic bool raise_pending; /* While it is set, `raised` is not the writer's to change. */
    struct rd_error raised;

    pthread_mutex_t lane_lock;     /* Held while a device is opened. */
    pthread_mutex_t registry_lock; /* Guards the taps, the attributes and the config. */
    json_t *tap_ids, *attribute_ids;
    struct rd_tap **taps; /* By id, from 1. */
    struct rd_attributes *attributes;
    size_t tap_count, tap_capacity, attribute_capacity;
    _Atomic size_t attribute_count; /* A dump checks its id against this, without the lock. */
    json_t *op_ids;
    struct rd_op **ops;
    size_t op_count, op_capacity;
    struct rd_config *config, *pending;
    struct rd_range_walk ranges;
    struct rd_watch *watches; /* Of this step. */
    size_t watch_count, watch_capacity;
    uint64_t step_head; /* The ring's head when the step began. */
    bool any_tap_selected, silenced;

    /* Fixed at open. */
    struct rd_settings as_opened, fixed; /* Only their numbers are valid. The second has them rounded. */
    struct rd_index_header identity;
    char *run_path, *path; /* The run's folder, and the rank's. */
    int folder, lock;
    mode_t file_mode;
    unsigned char *staging;
    uint64_t staging_bytes;
    _Atomic uint32_t last_attachment;
    _Atomic uint64_t attachment_bytes;
    struct rd_writer *writer;
};

/* Refuse a NULL dumper, and one that was opened before a fork. */
static inline int rd_dumper_check(const struct rd_dumper *d, struct rd_error *err)
{
    if (!d)
        return rd_fail_null(err, "dumper");
    if (d->fork_count != rd_relaxed_load(&rd_fork_count))
        return rd_fail(err, -ECHILD, "this dumper was opened before a fork: a child process must open its own");
    return 0;
}

/* The first background failure, if any. FAILURE: pairs with the release in rd_dumper_fail. */
static inline int rd_dumper_failure(struct rd_dumper *d, struct rd_error *err)
{
    return atomic_load_explicit(&d->failed, memory_order_acquire) == 2 ? rd_fail_with(err, &d->failure) : 0;
}

/* wait.c. Any thread. */
void rd_dumper_fail(struct rd_dumper *d, const struct rd_error *failure);
void rd_wake_writer(struct rd_dumper *d);
void rd_announce_room(struct rd_dumper *d);

struct rd_wait {
    bool (*attempt)(struct rd_wait *wait);
    struct rd_dumper *dumper;
    uint64_t patience_ns;
    uint64_t (*progress)(struct rd_wait *wait); /* Changes whenever there may be more room. */
    _Atomic uint64_t *stuck_at;
};
/* Try until it works. -EAGAIN if patience ran out, now or earlier with no progress since; -EINTR; or the failure. */
int rd_wait_for_room(struct rd_wait *wait);
/* Wait until the counter reaches `target`. -ETIMEDOUT or -EINTR. */
int rd_wait_for_count(struct rd_dumper *d, _Atomic uint32_t *counter, uint32_t target, uint64_t deadline_ns);

/* capture.c. Give a record the current step, and the first of its tap's next `count` calls in that. */
void rd_number_calls(struct rd_tap *tap, uint32_t count, struct rd_facts *facts);
/* Dump a graph's slot. With `summed_bytes`, it holds that much of partial statistics in place of the tensor. */
int rd_dump_slot(struct rd_tap *tap, const struct rd_tensor *tensor, uint64_t summed_bytes, struct rd_error *err);

/* graph.c. Under the registry lock: 1 if the dump is from a captured stream, and has joined the graph. */
int rd_graph_take(struct rd_graph *graph, struct rd_tap *tap, const struct rd_tensor *tensor,
                  const struct rd_view *view, bool sums, struct rd_error *err);

/* lane.c. Find a place's lane, opening the device at its first use. */
int rd_lane_get(struct rd_dumper *d, const struct rd_place *place, struct rd_lane **lane, struct rd_error *err);
void rd_lanes_close(struct rd_dumper *d);

/* ledger.c. Any thread. `cause` is static text for a drop, and is copied for a skip. */
void rd_ledger_loss(struct rd_dumper *d, struct rd_tap *tap, enum rd_event_type type, int64_t step, const char *cause);
/* The event's texts are copied, and its time is set. */
void rd_ledger_post(struct rd_dumper *d, struct rd_tap *tap, struct rd_event event);
/* Post an event of one step. Texts are shortened, and made UTF-8, where need be. `detail` may be NULL. */
void rd_ledger_tell(struct rd_dumper *d, enum rd_event_type type, struct rd_tap *tap, int64_t step, const char *message,
                    char *detail);
/* Post an event that is only a message, at the current step. */
void rd_ledger_say(struct rd_dumper *d, enum rd_event_type type, const char *message);
/* Hand every note to `take`, which may keep its texts by clearing `owned`. */
void rd_ledger_drain(struct rd_dumper *d, void (*take)(struct rd_writer *w, struct rd_note *note));

/* alarm.c. Any thread. */
bool rd_alarm_count_trigger(struct rd_dumper *d);
/* A record is lost to an error on its device, which has been given to rd_dumper_fail. */
void rd_alarm_device(struct rd_dumper *d, struct rd_tap *tap, const struct rd_facts *facts);
/* -EDOM, once, if the writer has met a value that is to raise. The second waits for the writer first. */
int rd_alarm_raise(struct rd_dumper *d, struct rd_error *err);
int rd_alarm_await(struct rd_dumper *d, struct rd_error *err);
void rd_alarms_free(struct rd_alarm *alarm);

/* exceptions.c. Any thread. */
extern _Atomic uint64_t rd_exception_count;
/* `quietly` is for one that no dumper need act on. */
void rd_exceptions_add(const struct rd_device_exception *exception, bool quietly);
/* Fill an alarm from an exception that is to be acted on. */
bool rd_exceptions_alarm(uint64_t number, struct rd_alarm *alarm);
/* From now on, take call stacks. */
void rd_exceptions_want_stacks(void);
int rd_exceptions_stack(void **frames);

/* signals.c */
int rd_signals_listen(struct rd_dumper *d, struct rd_error *err);
void rd_signals_leave(struct rd_dumper *d);

/* watch.c. What the watcher scene adds to a call of an op. */
int rd_watch_op(struct rd_op *op, const struct rd_op_call *call, struct rd_error *err);

/* tap.c */
void rd_registry_free(struct rd_dumper *d);

/* dumper.c. The first half of rd_close, which frees nothing. */
int rd_dumper_finish(struct rd_dumper *d, int64_t timeout_ms, struct rd_error *err);

/* steer.c. The first two need the registry lock. */
void rd_steer_tap(struct rd_dumper *d, struct rd_tap *tap);
void rd_steer_op(struct rd_op *op);
void rd_steer_begin(struct rd_dumper *d);
int rd_steer_change(struct rd_dumper *d, const struct rd_config *config, bool now, struct rd_error *err);
/* Change the graph that is being captured, if it is `from`. While there is one, every step counts as selected. */
bool rd_steer_graph(struct rd_dumper *d, struct rd_graph *from, struct rd_graph *to);
/* Select nothing, until the next change. */
void rd_steer_silence(struct rd_dumper *d);
/* The slow way to a verdict: for another step than the current one, or under ranges. `runs` is as in rd_select_range.
 */
bool rd_steer_wants(struct rd_tap *tap, int64_t step, bool runs);
/* Warn of what matched nothing. */
void rd_steer_end(struct rd_dumper *d);

#endif
