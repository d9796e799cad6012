/* One stage of one run of a diff by values: its passes, their tensors, and a cache of those tensors' values.
 * Start from all zeros. */
#ifndef RD_ANSWERS_PORT_RUN_H
#define RD_ANSWERS_PORT_RUN_H

#include <sys/queue.h>

#include "answers/values/views.h"

/* A pass has its tensors in these stages. All stages of a run have the same passes, some of which may be empty. */
enum rd_stage {
    RD_STAGE_FORWARD,
    RD_STAGE_WEIGHTS,   /* They belong to the first pass of their step. */
    RD_STAGE_GRADIENTS, /* Of the forward pass's tensors. */
    RD_STAGE_SUMS,      /* The weights' gradients. Only the last of a step counts, and it belongs to the last pass. */
    RD_STAGE_END
};

struct rd_port_tensor {
    const struct rd_kept *record;
    uint32_t pass;
    uint32_t occurrence;  /* So many records with its key came before it in the pass. */
    uint32_t original;    /* The first tensor of the pass with the same values, which may be itself. */
    uint32_t addend;      /* If this is not RD_NONE, the tensor is the sum of its record and of that tensor. */
    bool follows_samples; /* It comes after its pass's table of sampled tokens. */
    bool is_score;        /* It has a value for each sampled token, and is compared as such. */
    bool is_asked; /* It or a copy passes the filter's names and kinds. The others only help to pair and weigh. */
    /* A family has the tensors that stand at the same place in each layer. It may be RD_NONE. */
    uint32_t family;
    int64_t layer;
    float *values;
    TAILQ_ENTRY(rd_port_tensor) cached;
};

struct rd_port_pass {
    uint32_t first, end; /* Its tensors. */
    int64_t step;
    struct rd_grid grid;
    const struct rd_kept *rows[RD_ROWS_IDS + 1]; /* Its records of that kind, by index. Each may be NULL. */
    bool follows_gradients;                      /* Some of its weights were dumped after the step's gradients. */
};

struct rd_port_run {
    struct rd_batch *batch;
    struct rd_port_tensor *tensors;
    size_t tensor_count, tensor_capacity;
    struct rd_port_pass *passes;
    size_t pass_count, pass_capacity;
    struct rd_table identities; /* They are numbered as the tensors are. */
    size_t family_count;
    struct rd_table members; /* A key for each layer of each family. */
    uint32_t *member_tensors;
    TAILQ_HEAD(, rd_port_tensor) cache; /* The least recently used comes first. */
    uint64_t cached_bytes;
    bool has_damage;
};

/* passes.c. Sort a batch's records into passes and stages. `asked` is the filter that marks tensors. The runs must be
 * freed even after a failure. Returns 0 or -ENOMEM. */
int rd_port_split(struct rd_port_run *stages[RD_STAGE_END], struct rd_batch *batch, const struct rd_filter *asked);

/* The tensor that stands in another pass where this one stands in its own, or RD_NONE. */
uint32_t rd_port_same_in(const struct rd_port_run *run, uint32_t tensor, uint32_t pass);
/* Give the last tensor its identity. Returns 0 or -ENOMEM. */
int rd_port_identify(struct rd_port_run *run);

/* Whether its values can be compared. */
bool rd_port_is_readable(const struct rd_port_tensor *tensor);
/* Whether it has enough different values to be known by them. A constant, a mask and a scalar have not. */
bool rd_port_is_distinctive(const struct rd_port_tensor *tensor);
/* Whether the job dumped it, or the model returned it, with about one value for each token. */
bool rd_port_has_one_value_each(const struct rd_port_run *run, uint32_t tensor);
/* Whether it takes part in the search: it is no copy, and can be known by its values. */
bool rd_port_is_candidate(const struct rd_port_run *run, uint32_t tensor);

/* The largest of the tensors that the run calls the model's outputs, or RD_NONE. */
uint32_t rd_port_main_output(const struct rd_port_run *run, const struct rd_port_pass *pass);

/* The values last until the next call for this run. They are NULL if the payload is damaged. */
int rd_port_values(struct rd_port_run *run, uint32_t tensor, const float **values, struct rd_error *err);
/* Read up to `count` elements from `first` on, and set that to their number. It is 0 after damage. */
int rd_port_widen(struct rd_port_run *run, const struct rd_kept *record, uint64_t first, double *values,
                  uint64_t *count, struct rd_error *err);
/* The caller frees these. They too are NULL after damage. A value that is no integer becomes INT64_MIN. */
int rd_port_integers(struct rd_port_run *run, const struct rd_kept *record, int64_t **values, struct rd_error *err);
void rd_port_drop_values(struct rd_port_run *run);
void rd_port_run_free(struct rd_port_run *run);

/* families.c. Sort one pass's tensors into families. Returns 0 or -ENOMEM. */
int rd_port_find_families(struct rd_port_run *run, uint32_t pass);
/* A family's tensor in one layer, or RD_NONE. */
uint32_t rd_port_member(const struct rd_port_run *run, uint32_t family, int64_t layer);

static inline const struct rd_tap_entry *rd_port_tap(const struct rd_port_run *run, uint32_t tensor)
{
    return rd_kept_tap(run->batch, run->tensors[tensor].record);
}

static inline bool rd_port_is_float(const struct rd_port_tensor *tensor)
{
    return rd_is_float(tensor->record->dtype);
}

/* The size of its last dimension. */
static inline int64_t rd_port_width(const struct rd_port_run *run, uint32_t tensor)
{
    const struct rd_kept *record = run->tensors[tensor].record;
    return record->ndim ? rd_kept_shape(run->batch, record)[record->ndim - 1] : 1;
}

#endif
