/* Records in memory, a few steps at a time, for the answers that must see a step whole. A sweep takes several runs
 * through the same steps together, and sizes its batches so that memory stays bounded. */
#ifndef RD_MODEL_BATCH_H
#define RD_MODEL_BATCH_H

#include "model/reading.h"

enum rd_side { RD_SIDE_A, RD_SIDE_B, RD_SIDE_NOISE, RD_SIDE_COUNT };

struct rd_kept {
    int64_t step;
    uint32_t key, call; /* `key` is what the sweep's key_of made of its tap. */
    uint32_t place;     /* The call that it is paired by. It starts as `call`. */
    uint32_t round;     /* The call of its model that it is in (division.h), or RD_NONE. It starts as 0. */
    uint32_t tap, rank, attempt;
    uint32_t ordinal; /* How many of its rank's records came before it in the step. */
    uint32_t next;    /* The `visit` callback may chain records with this. */
    uint32_t shape_at, extent_at, extent_count;
    uint8_t dtype, ndim, payload, device, flags, phase;
    bool has_stats, sealed;
    bool is_final;   /* It is the gradient, or the norm, that the optimizer got. */
    bool is_stacked; /* It is joined with its rank's other records of the same place. */
    uint16_t device_index;
    uint32_t task_id, stream_id;
    uint64_t seq, time_ns, nbytes;
    const char *attributes; /* They last until the batch is cleared. */
    struct rd_stats stats;
};

struct rd_batch {
    struct rd_reading reading;
    struct rd_kept *records; /* By rank, attempt and seq. */
    int64_t *shapes;
    struct rd_extent *extents;
    uint32_t *keys; /* By tap. */
    size_t count, shape_count, extent_count, key_count;
    size_t capacity, shape_capacity, extent_capacity, key_capacity;
    bool has_repeats;                /* Some record is a later call, or a recomputation. */
    struct rd_cursor *window_cursor; /* While rd_sweep_run runs. */
    struct rd_payload_reader payload;
    const struct rd_extent *viewed; /* The extent that was read last, and its bytes. */
    const unsigned char *view;
    /* These four are bits, as in a filter. */
    uint64_t hidden_phases;             /* They are passed over, though they pass the filter. */
    uint64_t seen_phases;               /* Hidden or not. */
    uint64_t sought_kinds, found_kinds; /* By rd_batch_run_has. */
};

/* Which of the records that pass its filters a sweep takes. */
enum rd_takes { RD_TAKES_ALL, RD_TAKES_NO_OPERATORS, RD_TAKES_OPERATORS, RD_TAKES_MODELS };

struct rd_sweep {
    struct rd_batch batches[RD_SIDE_COUNT];
    int count;
    enum rd_takes takes;
    int (*key_of)(struct rd_sweep *sweep, int side,
                  const struct rd_tap_entry *tap);              /* Optional. 0 or more, or -ENOMEM. */
    int (*visit)(struct rd_sweep *sweep, struct rd_error *err); /* Anything but 0 ends the sweep, and is returned. */
    /* If this is set, it is called instead for a step that is too large, and must read that step itself. */
    int (*visit_large)(struct rd_sweep *sweep, int64_t step, struct rd_error *err);
    const struct rd_progress *progress;
    uint64_t done, total;          /* In records. */
    int64_t first_step, last_step; /* Of the batches that are visited. */
    int64_t span;                  /* In steps, for the next batch. */
};

/* Add a run to the sweep. Free the sweep even after a failure. */
int rd_sweep_open(struct rd_sweep *sweep, const char *path, const struct rd_filter *filter, struct rd_error *err);
/* Go through the steps of each batch's filter. */
int rd_sweep_run(struct rd_sweep *sweep, struct rd_error *err);
/* Whether some facts could not be parsed for lack of memory. */
bool rd_sweep_lacks_memory(const struct rd_sweep *sweep);
void rd_sweep_free(struct rd_sweep *sweep);

/* Reads some steps of one of a sweep's runs, as much at a time as the caller has room for. */
struct rd_batch_reader {
    bool weighs_attributes; /* Their texts count towards the room. */
    struct rd_batch *batch;
    struct rd_cursor *cursor; /* The caller closes it. */
    int64_t step;
    uint32_t rank, ordinal;
};

int rd_batch_open(struct rd_batch_reader *reader, struct rd_batch *batch, int64_t first_step, int64_t last_step,
                  struct rd_error *err);
/* Replace the batch's records with the next ones. Returns 1 if it stopped because they take more than `room_bytes`. */
int rd_batch_read(struct rd_sweep *sweep, struct rd_batch_reader *reader, uint64_t room_bytes, struct rd_error *err);
/* The same for all the records of some steps. */
int rd_batch_load(struct rd_sweep *sweep, struct rd_batch *batch, int64_t first_step, int64_t last_step,
                  uint64_t room_bytes, struct rd_error *err);
/* This leaves its reading open. */
void rd_batch_free(struct rd_batch *batch);
void rd_batch_clear(struct rd_batch *batch);
/* Put back a record that the batch had before. Returns 0 or -ENOMEM. */
int rd_batch_append(struct rd_batch *batch, const struct rd_kept *kept, const int64_t *shape,
                    const struct rd_extent *extents);

/* Whether the batch's run has any record of this kind, whatever the filter. A run that cannot be read may have. */
bool rd_batch_run_has(struct rd_batch *batch, uint32_t kind);

static inline uint64_t rd_kept_elements(const struct rd_kept *kept)
{
    return kept->nbytes * 8 / rd_dtypes[kept->dtype].bits;
}

static inline const int64_t *rd_kept_shape(const struct rd_batch *batch, const struct rd_kept *kept)
{
    return batch->shapes + kept->shape_at;
}

static inline const struct rd_tap_entry *rd_kept_tap(const struct rd_batch *batch, const struct rd_kept *kept)
{
    return &batch->reading.catalog.taps[kept->tap];
}

/* They last until the batch is cleared. */
static inline const struct rd_facts *rd_kept_facts(struct rd_batch *batch, const struct rd_kept *kept)
{
    return rd_facts_of(&batch->reading.facts, kept->attributes);
}

/* The coarsest of its dtype and of what its op computed in. */
static inline enum rd_precision rd_kept_precision(struct rd_batch *batch, const struct rd_kept *kept)
{
    return rd_coarser(rd_precision_of_dtype(kept->dtype), rd_kept_facts(batch, kept)->precision);
}

/* NULL for lack of memory. */
struct rd_copy *rd_copy_of_kept(const struct rd_batch *batch, const struct rd_kept *kept);
/* Read the first `count` elements of a present payload of a real dtype. -EBADMSG or -ENOENT means damage. */
int rd_kept_floats(struct rd_batch *batch, const struct rd_kept *kept, float *values, uint64_t count,
                   struct rd_error *err);
/* Give the checked bytes of a present payload from `offset` on, which are at least one element.
 * They last until the batch's next read. */
int rd_kept_view(struct rd_batch *batch, const struct rd_kept *kept, uint64_t offset, const unsigned char **bytes,
                 uint64_t *nbytes, struct rd_error *err);

#endif
