/* The writer thread's state. Nothing here is shared, but for the atomic counters and the keeper's tasks.
 *
 * A job becomes a work item (intake.c), which waits for its fence. It is laid out as pieces of staging blocks
 * (layout.c) within a segment (spool.c). Once a piece's bytes are on the host it is summed and indexed (land.c). Full
 * blocks go to the sink (staging.c), and index frames follow the blocks that they name (journal.c).
 * A payload that is only to be kept lands in the recorder (recorder.c), from where a trigger (trigger.c) or an
 * exception (failure.c) sends it through again. */
#ifndef RD_WRITER_H
#define RD_WRITER_H

#include "core/dumper.h"
#include "core/keeper.h"
#include "format/folder.h"
#include "format/segment.h"
#include "sink/sink.h"
#include "stats/stats.h"

#define RD_MAX_STREAMS 128
#define RD_MAX_PIECES 512
#define RD_MAX_SEGMENTS 4
#define RD_MAX_FRAMES 48
#define RD_MAX_WANTS 16
#define RD_HEADER_POOL_BYTES (4 * RD_MIB)
/* The writer looks at the ring every tick, and keeps nothing for longer than it lingers. So a record reaches the
 * kernel well within 100 ms. */
#define RD_TICK_NS (25 * RD_MS)
#define RD_LINGER_NS (25 * RD_MS)

struct rd_work {
    struct rd_work *next;
    uint64_t seq;
    uint64_t position; /* In the ring. */
    uint64_t placed_bytes;
    const char *loss; /* Why it is lost, or NULL. */
    bool begun;
    struct rd_held *held; /* Its place in the recorder, or NULL. */
    struct rd_job job;
};

extern const char rd_device_loss[]; /* A work's `loss`, if its device failed. */

struct rd_queue {
    struct rd_work *first, *last;
};

struct rd_stream_queue {
    struct rd_lane *lane;
    void *stream;
    struct rd_queue works;
};

struct rd_intake {
    struct rd_work *pool, *free;
    uint64_t fresh; /* Items of the pool that were never used, and so never touched, begin here. */
    uint64_t live;
    struct rd_queue ready, shared;
    struct rd_stream_queue streams[RD_MAX_STREAMS];
    int stream_count;
    uint64_t next_seq, large_seq;
    uint64_t large_pieces;  /* Of the large snapshot under way, those that have ended, */
    const char *large_loss; /* and why it is lost, if it is. */
    bool freed;
};

enum rd_segment_state { RD_SEGMENT_FREE, RD_SEGMENT_OPEN, RD_SEGMENT_RETIRED, RD_SEGMENT_SEALING };

struct rd_segment {
    struct rd_task seal;
    enum rd_segment_state state;
    int fd;
    uint32_t number;
    uint32_t holds; /* Blocks that are not yet written. */
    uint64_t capacity_bytes;
    uint64_t promised_bytes; /* Header room for the records that are placed. */
    struct rd_header header;
    bool broken; /* A write was lost, so its header cannot be trusted, and it is left for recovery. */
};

enum rd_block_state { RD_BLOCK_FREE, RD_BLOCK_OPEN, RD_BLOCK_CLOSED, RD_BLOCK_WRITING };

struct rd_block {
    struct rd_io io; /* Its `data` and `offset` are the block's. */
    enum rd_block_state state;
    struct rd_segment *segment; /* NULL if it is never written. */
    uint64_t serial;
    uint64_t opened_ns;
    uint32_t used_bytes;
    uint32_t pieces; /* Not yet landed. */
};

/* A sequence of records that are laid out back to back. */
struct rd_spool {
    struct rd_segment *segment;
    struct rd_block *block;
    uint64_t offset;                 /* In the file, of the next byte. */
    struct rd_tally tally;           /* Of the record that is landing, */
    struct rd_partial partial;       /* with a result that two blocks share, */
    uint64_t record_at;              /* and where it begins. */
    unsigned char tail[RD_IO_ALIGN]; /* The last sector, if it was written before it was full. */
};

enum rd_spool_name { RD_SPOOL_MAIN, RD_SPOOL_LARGE, RD_SPOOL_SCRATCH, RD_SPOOL_COUNT };

struct rd_piece {
    struct rd_work *work;
    struct rd_spool *spool;
    struct rd_block *block; /* NULL if there are no bytes to see to. */
    uint64_t job_offset;
    uint64_t batch; /* 0 for host memory. */
    uint32_t block_offset, nbytes;
    bool last; /* Of its job. */
};

struct rd_fetch {
    struct rd_lane *lane;
    const void *base;
    unsigned char *to;
    uint64_t offset, nbytes;
};

struct rd_frame {
    struct rd_frame *next;
    unsigned char *end;
    uint64_t needs_serial; /* It waits until this block and all before it are written. */
    uint64_t opened_ns;
    uint64_t records, bytes;
    uint32_t file;
    unsigned char data[RD_FRAME_MAX_BYTES];
};

struct rd_journal {
    struct rd_index_tail tail;
    struct rd_frame *open, *first, *last, *spare;
    struct rd_frame *scrap; /* Takes entries when there is no memory for a frame. */
    uint64_t frames_closed, frames_gone;
    uint32_t file;  /* That new frames are for, */
    uint32_t epoch; /* and a number that changes whenever taps must be defined again. */
    uint64_t planned_bytes, roll_bytes;
    uint64_t checked_bytes;        /* The tail's size at the last checkpoint. */
    int checkpoints, ending_files; /* In flight; and those of them that end a file. */
    int64_t step;                  /* The highest so far, or -1. */
};

struct rd_stored {
    uint32_t number;
    uint64_t nbytes;
};

struct rd_shelf { /* Finished files, by ascending number. */
    struct rd_stored *items;
    size_t count, capacity;
};

struct rd_space {
    struct rd_task evict;
    struct rd_shelf segments, indexes;
    uint64_t shelved_bytes;
    struct rd_note *attachments; /* Logged again when an index file is evicted. */
    size_t attachment_count, attachment_capacity;
    struct rd_event last_eviction; /* Of payload, and the index file that logs it. */
    uint32_t last_eviction_file;
    bool evicting;
    enum rd_file_type victim_type;
    struct rd_stored victim;
    int index_fd;
};

enum rd_held_state { RD_HELD_FILLING, RD_HELD_KEPT, RD_HELD_SAVING, RD_HELD_SPENT };

/* A record in the recorder's pool. Its bytes follow it. */
struct rd_held {
    struct rd_held *older, *newer, *next_to_save;
    struct rd_tap *tap;
    uint64_t seq, nbytes;
    int64_t high_step; /* No record up to this one has a later step. */
    enum rd_held_state state;
    struct rd_facts facts;
    int64_t shape[];
};

/* Records to save, whether they are kept now or land later. */
struct rd_want {
    int64_t first_step, last_step;
    const struct rd_tap *op; /* Only those of this tap's op in this call; or NULL for all. */
    uint32_t call;           /* UINT32_MAX for any. */
};

struct rd_recorder {
    unsigned char *pool;
    struct rd_held *oldest, *newest;
    struct rd_held *large; /* Of the large snapshot under way. */
    int64_t landed_step;   /* The highest so far. */
    int64_t missed_step;   /* The highest of which a payload has found no room, or has had to go; or -1. */
    bool missed_lately;    /* It is that of a step which was to be saved. */
    struct rd_want wants[2][RD_MAX_WANTS]; /* The latest for whole steps, and for ops. */
    uint64_t want_counts[2];
    struct rd_held *first_to_save, *last_to_save;
    struct rd_work *works;
    uint64_t saves_wanted, saves_begun, saves_done;
};

struct rd_triggers {
    struct rd_rules rules;
    uint32_t rules_version;
    uint64_t exceptions_seen;
    struct rd_alarm *waiting; /* Exceptions, until the records before them have landed. */
    bool refused;             /* The run has said that max_triggers are used up. */
    int64_t raised_step;
    int64_t unsynced_step; /* Of the last trigger, until a later step has begun; else INT64_MAX. */

    /* What a gradient would have fired, until the loss scaler has had its word. */
    struct rd_tap *suspect;
    int64_t suspect_step;
    bool suspect_nonfinite;
    struct rd_error suspect_cause;
    int64_t scaled_step; /* Of its last word, or -1. */
    int skips_in_a_row;
};

enum rd_flush_phase {
    RD_FLUSH_IDLE,
    RD_FLUSH_DRAIN,
    RD_FLUSH_SAVE,
    RD_FLUSH_CUT,
    RD_FLUSH_WRITE,
    RD_FLUSH_SYNC,
    RD_FLUSH_END
};

struct rd_writer {
    struct rd_dumper *dumper;
    const struct rd_kernels *kernels;
    pthread_t thread;
    bool started;
    uint64_t now_ns;
    struct rd_intake intake;

    struct rd_spool spools[RD_SPOOL_COUNT];
    struct rd_segment segments[RD_MAX_SEGMENTS];
    char *headers; /* Room for a header for each of them. */
    uint32_t last_segment;
    uint64_t segment_bytes, header_bytes; /* For the next one. */
    int64_t step;                         /* Of the last record in the main spool; and what that step has taken. */
    uint64_t step_offset, step_header;

    struct rd_piece pieces[RD_MAX_PIECES];
    uint64_t pieces_placed, pieces_landed;
    struct rd_fetch fetch;

    struct rd_block *blocks;
    int block_count, blocks_in_use;
    uint32_t block_bytes;
    uint64_t last_serial;
    bool cut_wanted;
    struct rd_sink sink;

    struct rd_journal journal;
    struct rd_space space;
    struct rd_keeper keeper;
    struct rd_recorder recorder;
    struct rd_triggers triggers;

    bool refusing; /* The disk has failed, so new records are dropped. */
    bool broken;   /* A write was lost as well. */
    bool failure_logged;
    uint64_t notes_ns; /* When the ledger was last drained. */
    bool commit_wanted;

    enum rd_flush_phase phase;
    uint32_t flush, drain;
    bool final, durable;
    bool flush_wanted; /* By the writer itself. */
    uint64_t flush_position, flush_works, flush_saves, flush_frames, flush_tasks;

    _Atomic uint64_t records, bytes, fetched_bytes, pinned_records, ring_high_water, arena_high_water,
        staging_high_water;
};

static inline void rd_raise(_Atomic uint64_t *high_water, uint64_t value)
{
    if (value > rd_relaxed_load(high_water))
        rd_relaxed_store(high_water, value);
}

static inline uint64_t rd_job_record_bytes(const struct rd_job *job)
{
    return job->facts.handling & RD_JOB_PIECE ? job->source.record_bytes : job->nbytes;
}

static inline uint64_t rd_job_record_offset(const struct rd_job *job)
{
    return job->facts.handling & RD_JOB_PIECE ? job->source.record_offset : 0;
}

static inline bool rd_job_ends_record(const struct rd_job *job)
{
    return rd_job_record_offset(job) + job->nbytes == rd_job_record_bytes(job);
}

static inline const void *rd_job_base(const struct rd_job *job)
{
    if (job->facts.handling & RD_JOB_BORROWED)
        return job->source.base;
    return job->lane->device->host_arena ? job->lane->device->host_arena : job->lane->device->arena;
}

/* Whether its bytes must be fetched from a device. */
static inline bool rd_job_remote(const struct rd_job *job)
{
    return job->lane && job->lane->tickets && (job->facts.handling & RD_JOB_BORROWED || !job->lane->device->host_arena);
}

static inline uint64_t rd_job_offset(const struct rd_job *job)
{
    return job->facts.handling & RD_JOB_BORROWED ? job->source.offset : job->lease.offset_bytes;
}

/* The functions that return bool tell whether they did something that may let another stage go on. */

/* writer.c. Start and stop are for the thread that opens and closes; stop also undoes a failed start. */
int rd_writer_start(struct rd_dumper *d, uint32_t last_segment, struct rd_error *err);
void rd_writer_join(struct rd_dumper *d);
void rd_writer_stop(struct rd_dumper *d);
/* Stop taking records, since the disk has no room for them; or, with `lost_write`, has lost some. */
void rd_writer_fail(struct rd_writer *w, const struct rd_error *failure, bool lost_write);

/* intake.c */
bool rd_intake_drain(struct rd_writer *w);
bool rd_intake_poll(struct rd_writer *w);
void rd_intake_finish(struct rd_writer *w, struct rd_work *work);
void rd_intake_reclaim(struct rd_writer *w);

/* layout.c and land.c */
bool rd_layout_place(struct rd_writer *w);
/* This batch of copies is lost, and all after it. The lane starts no more. */
void rd_layout_fail(struct rd_writer *w, struct rd_lane *lane, uint64_t batch, const struct rd_error *problem);
bool rd_land(struct rd_writer *w);

/* recorder.c. Admit gives a work that is to be kept its place, or none if it cannot fit; false means to try later. */
bool rd_recorder_admit(struct rd_writer *w, struct rd_work *work);
void rd_recorder_landed(struct rd_writer *w, struct rd_work *work);
/* A work that was to be kept, or was being saved, has ended. */
void rd_recorder_finish(struct rd_writer *w, struct rd_work *work);
void rd_recorder_end_large(struct rd_writer *w);
void rd_recorder_save(struct rd_writer *w, struct rd_want want);
/* Whether a trigger has asked for this step already. */
bool rd_recorder_covers(const struct rd_writer *w, int64_t step);
bool rd_recorder_matches(const struct rd_want *want, const struct rd_held *held);
bool rd_recorder_feed(struct rd_writer *w);
void rd_recorder_free(struct rd_writer *w);

static inline unsigned char *rd_held_bytes(struct rd_held *held)
{
    return (unsigned char *)held + rd_round_up(sizeof(*held) + held->facts.ndim * sizeof(int64_t), 64);
}

/* trigger.c */
const struct rd_rules *rd_triggers_rules(struct rd_writer *w);
void rd_triggers_judge(struct rd_writer *w, const struct rd_work *work, const struct rd_stats *stats);
/* Fire, unless this step has fired already. With `counted`, only while max_triggers allows. */
void rd_triggers_fire(struct rd_writer *w, struct rd_tap *tap, int64_t step, const char *cause, bool counted);
/* The scaler will have no word on what waits for it. */
void rd_triggers_conclude(struct rd_writer *w);
/* Take in alarms, signals and exceptions. */
void rd_triggers_poll(struct rd_writer *w);

/* failure.c. Act on the exceptions that came before this position in the ring, or that have waited too long. */
void rd_failures_report(struct rd_writer *w, uint64_t position);

/* spool.c. Begin gives 1 when the record has its place, 0 to try later, or -1 with work->loss set. */
int rd_spool_begin(struct rd_writer *w, struct rd_spool *spool, struct rd_work *work);
void rd_spool_retire(struct rd_writer *w, struct rd_spool *spool);
bool rd_segments_seal(struct rd_writer *w);

/* staging.c */
bool rd_block_open(struct rd_writer *w, struct rd_spool *spool);
void rd_block_close(struct rd_spool *spool);
/* Close every open block, full or not. Only when all pieces have landed. */
void rd_blocks_cut(struct rd_writer *w);
bool rd_blocks_write(struct rd_writer *w);
/* Every block up to this serial is written. */
uint64_t rd_blocks_written(const struct rd_writer *w);

/* journal.c */
int rd_journal_open(struct rd_writer *w, struct rd_error *err);
void rd_journal_free(struct rd_writer *w);
void rd_journal_extent(struct rd_writer *w, const struct rd_extent *extent, uint64_t serial);
void rd_journal_record(struct rd_writer *w, struct rd_tap *tap, const struct rd_record_entry *record, uint64_t nbytes);
void rd_journal_note(struct rd_writer *w, struct rd_note *note);
void rd_journal_cut(struct rd_writer *w);
void rd_journal_discard(struct rd_writer *w);
bool rd_journal_write(struct rd_writer *w);
/* Write an event that names no tap now, ahead of the frames that wait. */
int rd_journal_write_event(struct rd_writer *w, const struct rd_event *event, struct rd_error *err);
/* Have the keeper make all that is written durable, and then commit it or end the file. */
void rd_journal_checkpoint(struct rd_writer *w, enum rd_ending ending);

static inline bool rd_journal_full(const struct rd_writer *w)
{
    return w->journal.frames_closed - w->journal.frames_gone >= RD_MAX_FRAMES;
}

/* space.c */
int rd_space_open(struct rd_writer *w, struct rd_error *err);
void rd_space_free(struct rd_writer *w);
void rd_space_shelve(struct rd_writer *w, enum rd_file_type type, uint32_t number, uint64_t nbytes);
void rd_space_keep_attachment(struct rd_writer *w, struct rd_note *note);
/* 1 if the quota has room for more bytes, 0 if an eviction will make some, or -1 if it never will. */
int rd_space_make(struct rd_writer *w, uint64_t nbytes);
/* What the disk can spare, after min_free. */
uint64_t rd_space_spare(struct rd_writer *w);
int rd_space_explain(struct rd_writer *w, struct rd_error *err);

#endif
