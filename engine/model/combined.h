/* The statistics of a tensor in one step, from those of its records on all ranks. It needs no payload.
 *
 * Shards and other rows add up, and replicas count once. Where join.h refuses records that make no exact tensor, such
 * as micro-batches of different lengths, this still gives what their statistics show.
 * docs/exchange.md has the rules. */
#ifndef RD_MODEL_COMBINED_H
#define RD_MODEL_COMBINED_H

#include "model/reading.h"

/* What one record adds to its tensor. */
struct rd_piece {
    int64_t step;
    uint32_t series; /* The caller's number for the tensor and the phase. */
    uint32_t tap;
    uint32_t rank, attempt, call;
    uint32_t portion;    /* Ranks that had the same rows have the same number. It is RD_NONE if that is not known. */
    uint32_t world_size; /* Or 0. */
    uint8_t phase;
    bool is_placeholder, is_term, is_per_rank, has_histogram;
    uint16_t first_bin, end_bin;
    size_t bins_at; /* Where the caller keeps the counts of those bins. */
    uint64_t seq, time_ns, attempt_start_ns;
    uint64_t place;                    /* Its key, or 0. */
    uint64_t elements, whole_elements; /* The second counts every term, and is 0 without a place. */
    double factor;                     /* The tensor's mean is its terms' mean times this. */
    struct rd_stats stats;             /* The extremes are doubles. */
};

/* Fill a piece from a record with numeric statistics, but for `series`, `tap`, `portion` and `bins_at`. */
void rd_piece_of(struct rd_piece *piece, const struct rd_record *record, const struct rd_facts *facts,
                 const struct rd_index_header *attempt);

struct rd_combined {
    struct rd_stats stats; /* The extremes are doubles. */
    double value;          /* For a kind that is one number about the job. It may be a NaN or an infinity. */
    bool is_sum;           /* Of terms. Only its mean is known, and whether any term is not finite. */
    bool lacks_shard;      /* So its norm, its count of zeros and its value would be too low. */
    bool replicas_differ, is_norm_of_shards;
    uint64_t copies;               /* How many ranks have each element. It is 0 for a tensor of rows. */
    struct rd_histogram histogram; /* It is empty unless it is known. Its `largest` is not filled. */
};

/* Combine the pieces of one tensor in one step, which are in the order of their ranks and seqs. This reorders them. */
void rd_combine(struct rd_combined *combined, uint32_t kind, struct rd_piece *pieces, size_t count,
                const uint64_t *bins);

#endif
