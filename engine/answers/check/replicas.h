/* Whether the ranks' copies of each weight of one model stay equal. Start from all zeros, and take the ranks one after
 * another.
 *
 * Each rank's step becomes one digest, so memory does not grow with the ranks. Only a step at which the digests part is
 * read again, tensor by tensor. Ranks that hold the same parts of the same weights, of one layout and one stage, make a
 * group. */
#ifndef RD_ANSWERS_CHECK_REPLICAS_H
#define RD_ANSWERS_CHECK_REPLICAS_H

#include "answers/check/findings.h"

/* A weight as a rank first had it. */
struct rd_opening {
    uint32_t tap;
    bool is_constant;
    uint64_t hash, gradient_hash;
};

struct rd_step_digest {
    int64_t step;
    uint64_t digest;
    uint32_t ranks, agreeing; /* In a group: how many have the step, and how many of those have this digest. */
};

/* One rank's weights of one layout. */
struct rd_holding {
    uint64_t layout;
    struct rd_opening *openings;
    size_t opening_count, opening_capacity;
    uint64_t signature; /* Of which tensors those are. */
    struct rd_step_digest *steps;
    size_t step_count, step_capacity;
};

struct rd_replica_tap {
    uint32_t opening; /* 1 + its place in this rank's holding. */
    bool is_no_replica;
    bool began_apart;
    bool is_per_rank; /* The job says that each rank has its own. */
};

struct rd_replicas {
    struct rd_holding *holdings;
    size_t holding_count, holding_capacity;
    uint32_t first_stage; /* 1 + the lowest on this rank. */
    int64_t opening_step; /* This rank's openings end with it. */
    uint32_t opening_steps;
    bool has_settled;
    struct rd_replica_tap *taps;
    size_t tap_capacity;
    struct rd_replica_group *groups;
    size_t group_count, group_capacity;
    struct rd_table signatures;
    size_t kept_bytes;
    bool is_second_pass, is_too_large;
    bool has_weights, has_shards, has_stages, is_tensor_parallel;
    bool seems_split; /* By hand. Then it is right for some ranks to get the same batch. */
};

/* These two return 0 or -ENOMEM. The record is a weight with statistics. */
int rd_replicas_add(struct rd_replicas *replicas, const struct rd_record *record, uint32_t tap,
                    const struct rd_facts *facts);
int rd_replicas_end_rank(struct rd_replicas *replicas, uint32_t rank);
/* The stages of a pipeline have other weights, even under the same names. */
void rd_replicas_add_stage(struct rd_replicas *replicas, const struct rd_pipeline_stage *stage);
/* After the last rank. If it returns true, some tensors are no replicas, and the caller takes all the ranks again. */
bool rd_replicas_start_over(struct rd_replicas *replicas);
int rd_replicas_conclude(struct rd_replicas *replicas, struct rd_reading *reading, const char *model,
                         struct rd_check_answer *answer);
/* That weights are the parts of a split model is a guess, unless the job says so, or the ranks share their batches as
 * under tensor parallelism. */
void rd_replicas_doubt_split(const struct rd_replicas *replicas, const struct rd_catalog *catalog,
                             struct rd_check_answer *answer);
void rd_replicas_free(struct rd_replicas *replicas);

#endif
