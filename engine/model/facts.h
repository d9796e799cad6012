/* What a record's attributes say, as typed facts. No other file parses them. docs/format.md lists the attributes,
 * apart from those of updates, which are described here. An attribute of the wrong type says nothing. */
#ifndef RD_MODEL_FACTS_H
#define RD_MODEL_FACTS_H

#include "base/table.h"
#include "model/precision.h"

enum rd_mask { RD_MASK_UNSTATED, RD_MASK_OBSERVED, RD_MASK_REFUTED };

/* What an optimizer did with a weight: the attribute `update` of the kind updated_param, in lower case.
 * That kind has the parameter at index 0. Its master, the f32 tensor that an optimizer holds in its place, has index 1.
 * Its other attributes are:
 *     gradient_hash      with `initial`, in a job of several ranks: a hash of a sample of the gradient
 *     busiest_rows       true for a 16-bit embedding, whose sample is from the eight rows with the largest gradient
 *     tensor_parallel    true for a DTensor that is not simply a shard of FSDP2
 *     per_rank           true for a weight of which each rank has its own */
enum rd_update_state {
    RD_UPDATE_UNSTATED,
    RD_UPDATE_INITIAL, /* Before its first update. */
    RD_UPDATE_UPDATED, /* The learning rate chooses between this and the next two. */
    RD_UPDATE_RAMP,
    RD_UPDATE_ZERO_RATE,
    RD_UPDATE_NO_GRADIENT,
    RD_UPDATE_FROZEN,
    RD_UPDATE_UNHELD,  /* It has no optimizer. */
    RD_UPDATE_NO_STEP, /* No optimizer has stepped. */
    RD_UPDATE_COPY,    /* It has a master. */
    RD_UPDATE_WAITING, /* Its own optimizer has not stepped. */
    RD_UPDATE_END
};

/* The indices of the kind update. */
enum rd_update_index {
    /* The change in about 1,024 evenly spaced elements. */
    RD_INDEX_CHANGE,
    /* A like sample of all the gradients that the optimizer got, under its first parameter's name. It has the attribute
     * `watched` if the capture looked for RD_INDEX_UNCLEARED and those after it, so that their absence counts. */
    RD_INDEX_GRADIENTS,
    /* For narrow weights, signs that the optimizer compensates for rounding. Any that is not zero counts. */
    RD_INDEX_COMPENSATION,
    /* Whether the gradient that the optimizer last used was still not zero as each later backward pass began. It is
     * left out if the job was seen to clear it. */
    RD_INDEX_UNCLEARED,
    /* How many updates in a row came from evaluation mode alone, if that changed what the model does. It has the name
     * of the model's first selected parameter. */
    RD_INDEX_EVALUATION_MODE,
    /* How many updates a copy of the weight has missed, which the forward pass still uses. */
    RD_INDEX_OLD_COPY,
    /* A bit for each expert that got a gradient. Its attribute `experts` has the `bank`'s name, the `first` expert, and
     * their `count`. It may have `per_rank`. */
    RD_INDEX_USED_EXPERTS,
    /* Through how many updates the matrix that a product takes in the weight's place has stayed the same while the
     * weight moved, or 0. */
    RD_INDEX_STILL_FACTOR,
};

#define RD_MOST_EXPERTS_IN_RECORD 63

/* The experts that a record has a bit for. The count is 0 if it is not such a record. */
struct rd_expert_range {
    uint64_t bank; /* The hash of the name that all the experts of one router share. */
    uint32_t first, count;
};

/* A stretch of one axis. Its length is -1 if it is the only one, and as long as the record is on that axis. */
struct rd_place_span {
    int64_t start, length;
};

struct rd_place_axis {
    int64_t size; /* Of the whole tensor. */
    const struct rd_place_span *spans;
    size_t span_count;
};

enum rd_place_form { RD_PLACE_UNKNOWN, RD_PLACE_SPANS, RD_PLACE_FLAT };

/* Where a record lies in its whole tensor. */
struct rd_shard_place {
    enum rd_place_form form;
    uint32_t ndim;
    const struct rd_place_axis *axes;
    int64_t start;             /* Of a flat shard, in the flattened tensor. */
    uint32_t term, term_count; /* The count is 1 unless it is a term of a sum. */
    double divisor;            /* Of that sum. */
    bool is_replicated;        /* Its placements say that every rank has all of it. */
    uint32_t replicated_over;  /* A bit for each dimension of its mesh along which the framework keeps copies. */
    uint64_t key;              /* It is the same for the same term of the same part of the same shape. */
};

/* A stage of a pipeline. Its ranks are those of its own pipeline, and -1 where there is none. */
struct rd_pipeline_stage {
    uint32_t index, count; /* The count is 0 if the record is not of a stage. */
    int32_t first_rank, previous_rank, next_rank;
};

/* What the job does with an operator's result. */
enum rd_role {
    RD_ROLE_NONE,
    RD_ROLE_LOSS,
    RD_ROLE_OUTPUT,
    RD_ROLE_GRADIENT,
    RD_ROLE_WEIGHT,
    RD_ROLE_STATE,
    RD_ROLE_EXCEPTION,
    RD_ROLE_END
};

/* What a tensor is to the sampler of an inference engine. */
enum rd_sampling { RD_SAMPLING_NONE, RD_SAMPLING_LOGITS, RD_SAMPLING_LOGPROBS, RD_SAMPLING_TEMPERATURE };

enum rd_pass { RD_PASS_OTHER, RD_PASS_FORWARD, RD_PASS_OPTIMIZER };

/* An operator that has no record, and may have written an input. */
enum rd_unseen_writer { RD_WRITER_NONE, RD_WRITER_ALLOCATION, RD_WRITER_TRANSFER };

/* A record that this one was computed from. A module's `flow` and an operator's `inputs` both give these. */
struct rd_link {
    const char *name;
    uint32_t kind, index;
    int64_t call;
    bool is_call_relative; /* It counts from the call of the record that has the link. */
    bool is_of_step_before;
};

struct rd_facts {
    const char *path;                   /* Or NULL. */
    const struct rd_shard_place *place; /* Or NULL. */
    enum rd_precision precision;        /* The coarsest that its op computed in, or whose weights it read. */
    enum rd_mask mask;

    /* How the record differs from the job's tensor. */
    enum rd_precision narrowed_from; /* That of the tensor's own dtype. It is EXACT if the record has that dtype. */
    uint64_t function_hash;          /* Of the name of the function whose result was stored in its place, or 0. */
    bool lacks_rows;

    enum rd_sampling sampling;
    bool is_processed; /* These log-probabilities are from after the temperature and the like. */
    bool counts_reloads;
    int64_t reloads;        /* Of a table of rows. */
    uint64_t adapters_hash; /* Of the names of the adapters that were on for that call. It is 0 if it does not say. */
    bool has_adapters_off;
    bool is_in_adapted; /* It is of a base layer or an adapter, whose results the layer around them adds. */

    /* Of a model's own inputs and outputs. */
    struct rd_pipeline_stage stage;
    uint32_t replicas; /* It is 0 unless the rank has several. */

    const struct rd_link *links;
    uint32_t link_count;
    bool has_flow;
    bool is_from_graph; /* The autograd graph showed the links. */
    bool is_direct;     /* Its op took them as they were, and no other floating-point tensor. */
    bool is_same;       /* It is the very tensor of its one link. */

    /* Of a parameter's gradient. */
    bool is_final, is_partial, is_accumulated;
    bool is_unreduced; /* It is partial because the ranks have yet to reduce it. */

    /* Of a weight after its update. */
    enum rd_update_state update;
    uint64_t gradient_hash; /* Or 0. */
    bool is_tensor_parallel, is_per_rank, samples_busiest_rows;

    /* Of the kind update. */
    bool is_watched; /* The capture looked for the signs of silent bugs. */
    struct rd_expert_range experts;

    /* Of an operator's record. */
    enum rd_role reaches;
    enum rd_pass pass;
    enum rd_unseen_writer unseen_writer;
    uint64_t source_hash; /* Of the text of its line. */
    bool may_be_loss, is_literal, is_random, absorbs_masks;
};

/* What the job computed a record in, however it was stored. */
static inline enum rd_precision rd_computed_precision(uint32_t dtype, const struct rd_facts *facts)
{
    return rd_coarser(facts->narrowed_from ? facts->narrowed_from : rd_precision_of_dtype(dtype), facts->precision);
}

extern const struct rd_facts rd_no_facts;
extern const char *const rd_role_names[RD_ROLE_END];
enum rd_role rd_role_named(const char *name);

/* The caller frees the result, which is NULL for lack of memory. */
struct rd_facts *rd_facts_parse(const char *attributes);

/* Sets of attributes, each parsed at most once. Start from all zeros. */
struct rd_fact_table {
    struct rd_table texts;
    struct rd_facts **sets; /* By the number of their text. A set is NULL until it is asked for. */
    size_t capacity, parsed_count;
    bool lacks_memory; /* Some set was taken for an empty one. An answer must fail if this is set. */
};

/* The facts of attributes, which may be NULL. They last until the table is trimmed. */
const struct rd_facts *rd_facts_of(struct rd_fact_table *table, const char *attributes);
size_t rd_fact_table_bytes(const struct rd_fact_table *table);
/* Begin again if the table has grown large, as a run may have any number of sets. */
void rd_fact_table_trim(struct rd_fact_table *table);
void rd_fact_table_free(struct rd_fact_table *table);

#endif
