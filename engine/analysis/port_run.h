/* One run of a diff by values: its forward passes, their tensors, and a cache of those tensors' values.
 * Start from all zeros. */
#ifndef RD_PORT_RUN_H
#define RD_PORT_RUN_H

#include <sys/queue.h>

#include "analysis/batch.h"

#define RD_PORT_MOST_AXES 6    /* Not counting those of size 1. */
#define RD_PORT_MASKED (-6e4f) /* A value below this stands for a mask's -inf. */

struct rd_port_tensor {
    const struct rd_kept *record;
    uint32_t pass;
    uint32_t occurrence; /* So many records with its key came before it in the pass. */
    uint32_t original;   /* The first tensor of the pass with the same bytes, which may be itself. */
    /* A family has the tensors whose names differ only in the number of their layer. It may be RD_NONE. */
    uint32_t family;
    int64_t layer;
    float *values;
    TAILQ_ENTRY(rd_port_tensor) cached;
};

struct rd_port_pass {
    uint32_t first, end;         /* Its tensors. */
    uint32_t batch_size, length; /* Its tokens, padding included. They are 0 if that is not known. */
};

struct rd_port_run {
    struct rd_batch *batch;
    struct rd_port_tensor *tensors; /* One for each of the batch's records. */
    struct rd_port_pass *passes;
    size_t pass_count, pass_capacity;
    struct rd_table keys;
    struct rd_table identities; /* They are numbered as the tensors are. */
    size_t family_count;
    struct rd_table members; /* A key for each layer of each family. */
    uint32_t *member_tensors;
    TAILQ_HEAD(, rd_port_tensor) cache; /* The least recently used comes first. */
    uint64_t cached_bytes;
    bool has_damage;
    bool has_other_ranks;
};

/* For the sweep's `key_of`. Taps that differ only in their op or model share a key, as ggml's nodes share names. */
int rd_port_key_of(struct rd_port_run *run, const struct rd_tap_entry *tap);
/* Read the records of one rank's latest attempt. Free the run even after a failure. */
int rd_port_run_load(struct rd_port_run *run, struct rd_sweep *sweep, struct rd_batch *batch, struct rd_error *err);
void rd_port_run_free(struct rd_port_run *run);

/* The tensor that stands in another pass where this one stands in its own, or RD_NONE. */
uint32_t rd_port_same_in(const struct rd_port_run *run, uint32_t tensor, uint32_t pass);

/* Whether its values can be compared. */
bool rd_port_is_readable(const struct rd_port_tensor *tensor);
/* Whether it has enough different values to be known by them. A constant, a mask and a scalar have not. */
bool rd_port_is_distinctive(const struct rd_port_tensor *tensor);

/* The values last until the next call for this run. They are NULL if the payload is damaged. */
int rd_port_values(struct rd_port_run *run, uint32_t tensor, const float **values, struct rd_error *err);
/* The caller frees these. They too are NULL after damage. */
int rd_port_integers(struct rd_port_run *run, uint32_t tensor, int64_t **values, struct rd_error *err);

/* port_families.c. Sort one pass's tensors into families. Returns 0 or -ENOMEM. */
int rd_port_find_families(struct rd_port_run *run, uint32_t pass);
/* A family's tensor in one layer, or RD_NONE. */
uint32_t rd_port_member(const struct rd_port_run *run, uint32_t family, int64_t layer);

static inline const struct rd_tap_entry *rd_port_tap(const struct rd_port_run *run, uint32_t tensor)
{
    return rd_kept_tap(run->batch, run->tensors[tensor].record);
}

static inline bool rd_port_is_float(const struct rd_port_tensor *tensor)
{
    return rd_dtypes[tensor->record->dtype].family == RD_FAMILY_FLOAT;
}

#endif
