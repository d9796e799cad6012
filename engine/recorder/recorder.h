/* The recorder: a circular pool of payloads that are not written, and that a trigger or an exception may yet want.
 * It decides what is kept and what is saved, and the writer moves the bytes. Writer only.
 *
 *     FILLING -> KEPT -> SAVING -> SPENT
 *
 * A payload that is wanted already goes from FILLING to SAVING, and one that is lost goes from FILLING to SPENT.
 * Nothing leaves the pool until its room is needed, so a trigger may come late. */
#ifndef RD_RECORDER_RECORDER_H
#define RD_RECORDER_RECORDER_H

#include <sys/queue.h>

#include "format/index.h"

#define RD_MAX_STEP_REQUESTS 16

enum rd_held_state { RD_HELD_FILLING, RD_HELD_KEPT, RD_HELD_SAVING, RD_HELD_SPENT };

/* What the recorder knows of a record. */
struct rd_held_record {
    struct rd_tap *tap; /* The recorder only compares it, and hands it back. */
    uint32_t op_number;
    uint32_t op_call; /* The call as its producer numbered it, which all of one launch's records share. */
    uint32_t lap;     /* See struct rd_period. */
    bool is_indexed;  /* The index has the record already, without its payload. */
    bool wants_histogram;
    uint64_t seq;
    uint64_t nbytes;
    struct rd_record_fields facts;
    struct rd_attribute_set attributes; /* A record in the pool has its own copy of the text. */
};

/* A record in the pool. The text of its attributes follows its shape, and then come its bytes. */
struct rd_held {
    TAILQ_ENTRY(rd_held) by_age;
    struct rd_held *older_of_op;
    struct rd_held *newer_of_op;
    STAILQ_ENTRY(rd_held) to_save;
    int64_t highest_step; /* No record up to this one has a later step. */
    enum rd_held_state state;
    struct rd_held_record record;
    int64_t shape[];
};

TAILQ_HEAD(rd_held_list, rd_held);

/* A request saves the records that are held now, and those that come later in the same lap. */
struct rd_step_request {
    int64_t first_step, last_step;
    uint32_t lap;
};

/* One run of an op. */
struct rd_launch {
    int64_t step;
    uint32_t call, phase;
    uint32_t lap;
};

struct rd_op_request {
    int64_t step;
    uint32_t first_call, last_call;
    uint32_t lap;
};

struct rd_recorder_op {
    struct rd_held *newest;
    bool requested;
    struct rd_op_request request;
    bool has_missed;
    struct rd_launch missed; /* The latest of which a payload found no room, or had to go. */
};

/* Steps that were to be saved, and of which some payloads did not fit. */
struct rd_missed_steps {
    int64_t first_step, last_step;
};

struct rd_recorder {
    unsigned char *pool; /* It is mapped at its first use. */
    uint64_t pool_bytes;
    bool pool_is_given_away;
    struct rd_held_list held; /* Oldest first. */
    struct rd_held *large;    /* Of the large snapshot under way. */
    struct rd_recorder_op *ops;
    size_t op_capacity;

    uint32_t lap;
    int64_t filled_step; /* The highest so far in this lap. */
    int64_t missed_step; /* The highest step of which a payload found no room or had to go, or -1. */
    bool miss_reported;  /* The run has been told about that step. */
    bool has_missed_steps;
    struct rd_missed_steps missed_steps;

    struct rd_step_request step_requests[RD_MAX_STEP_REQUESTS]; /* The latest ones. */
    uint64_t step_request_count;

    STAILQ_HEAD(, rd_held) to_save;
    uint64_t saves_queued;
    uint64_t saves_done;
};

void rd_recorder_init(struct rd_recorder *recorder, uint64_t pool_bytes);
void rd_recorder_free(struct rd_recorder *recorder);

struct rd_admission {
    struct rd_held_record record;
    const int64_t *shape;
    bool is_large;
    int64_t keep_last;
    bool unjudged_records; /* Earlier records have their room and are not yet judged, so they may still fire. */
};

enum rd_admit_result {
    RD_ADMIT_DONE,
    RD_ADMIT_LATER,     /* The room is held by a payload that is being saved, or that may be about to be. */
    RD_ADMIT_TOO_LARGE, /* The record goes on without its payload. */
    RD_ADMIT_NO_MEMORY,
};

/* Give a record its place in the pool. */
enum rd_admit_result rd_recorder_admit(struct rd_recorder *recorder, const struct rd_admission *admission,
                                       struct rd_held **held);
/* A record has come whole. `held` is NULL if it has no place. */
void rd_recorder_filled(struct rd_recorder *recorder, struct rd_held *held, int64_t step);
/* A record that has its place will not come after all. */
void rd_recorder_lost(struct rd_held *held);
/* A device has pinned the pool, so the caller is to unmap it once that device is closed. */
void *rd_recorder_give_pool_away(struct rd_recorder *recorder);
void rd_recorder_end_large(struct rd_recorder *recorder);

void rd_recorder_save_steps(struct rd_recorder *recorder, struct rd_step_request request);
void rd_recorder_save_launch(struct rd_recorder *recorder, uint32_t op_number, struct rd_launch launch);
/* Whether a request has asked for this step already. */
bool rd_recorder_covers(const struct rd_recorder *recorder, int64_t step, uint32_t lap);

/* Returns the next payload to write, or NULL. Call rd_recorder_saved once it is written or lost. */
struct rd_held *rd_recorder_next_save(struct rd_recorder *recorder);
void rd_recorder_saved(struct rd_recorder *recorder, struct rd_held *held);

/* Returns true, once, if the run should warn that steps were not saved whole. */
bool rd_recorder_take_missed_steps(struct rd_recorder *recorder, struct rd_missed_steps *missed);

/* The newest record of an op, or NULL. The rest follow by `older_of_op`. */
static inline struct rd_held *rd_recorder_newest_of_op(const struct rd_recorder *recorder, uint32_t op_number)
{
    return op_number < recorder->op_capacity ? recorder->ops[op_number].newest : NULL;
}

/* Walk the records of one launch, oldest first. Each returns NULL at the end. */
struct rd_held *rd_recorder_oldest_of_launch(const struct rd_recorder *recorder, uint32_t op_number,
                                             struct rd_launch launch);
struct rd_held *rd_held_next_of_launch(const struct rd_held *held);

static inline struct rd_launch rd_launch_of(const struct rd_held_record *record)
{
    return (struct rd_launch){
        .step = record->facts.step, .call = record->op_call, .phase = record->facts.phase, .lap = record->lap};
}

static inline uint64_t rd_held_header_bytes(const struct rd_held_record *record)
{
    return rd_round_up(sizeof(struct rd_held) + record->facts.ndim * sizeof(int64_t) + record->attributes.nbytes, 64);
}

static inline unsigned char *rd_held_bytes(struct rd_held *held)
{
    return (unsigned char *)held + rd_held_header_bytes(&held->record);
}

#endif
