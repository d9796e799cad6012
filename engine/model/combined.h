/* The statistics of a tensor in one step, from those of its records on all ranks. It needs no payload.
 *
 * Shards and other rows add up, and replicas count once. Where join.h refuses records that make no exact tensor, such
 * as micro-batches of different lengths, this still gives what their statistics show.
 *
 * Places say which records are shards, and the model's inputs say which ranks had the same rows. Without those facts,
 * equal activations are replicas, and so are weights of one size. A gradient that is still a sum of terms counts in the
 * grad_norm by its terms, which makes that an estimate. */
#ifndef RD_MODEL_COMBINED_H
#define RD_MODEL_COMBINED_H

#include "model/reading.h"

/* The gradients' norm before clipping, and without a loss scale */

#define RD_UNCLIPPER_ROOM 8 /* For optimizers, and for calls of clipping before one update. */

/* It follows one rank's records of grad_norm and clip through a step. Start from all zeros. */
struct rd_unclipper {
    uint32_t rank, attempt;
    int64_t step;
    struct rd_backward_norm {
        size_t tap;
        double value;
        bool is_set, is_partial, is_unreduced;
    } norms[RD_UNCLIPPER_ROOM]; /* Each optimizer's, after its last backward pass. */
    struct rd_clip {
        double factor;
        bool is_taken;          /* By an optimizer, so it may not be the next one's. */
    } clips[RD_UNCLIPPER_ROOM]; /* Those since then. */
    size_t clip_count;
    bool has_stepped; /* Since the last clip, so the next one belongs to another update. */
};

/* The two doubts arise where no recorded factor accounts for the final norm. */
struct rd_unclipped {
    double value;
    bool may_be_clipped; /* It is the final norm. */
    bool may_be_scaled;  /* It is the norm after the backward pass. */
};

/* Both take records with numeric statistics, by rank and then in the order of execution. */
void rd_unclipper_add_clip(struct rd_unclipper *unclipper, const struct rd_record *record);
/* `tap` is the caller's number for the record's tap. The result replaces any earlier one of that tap, rank and step. */
struct rd_unclipped rd_unclipper_add_norm(struct rd_unclipper *unclipper, const struct rd_record *record,
                                          const struct rd_facts *facts, size_t tap);

/* Tensors */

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
    bool is_unclipped, is_in_doubt; /* See rd_piece_unclip. */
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

/* Turn the piece of a grad_norm into that of the norm before clipping, which is a series of its own. */
void rd_piece_unclip(struct rd_piece *piece, struct rd_unclipped norm);

struct rd_combined {
    struct rd_stats stats; /* The extremes are doubles. */
    double value;          /* For a kind that is one number about the job. It may be a NaN or an infinity. */
    bool is_sum;           /* Of terms. Only its mean is known, and whether any term is not finite. */
    bool lacks_shard;      /* So its norm, its count of zeros and its value would be too low. */
    bool replicas_differ, is_norm_of_shards;
    bool is_final_norm;            /* It is the grad_norm that the optimizer got, and not that before clipping. */
    bool is_in_doubt;              /* It should be the norm before clipping, but may be clipped or scaled. */
    uint32_t passes;               /* Of a loss: the most that one rank has. */
    uint64_t copies;               /* How many ranks have each element. It is 0 for a tensor of rows. */
    struct rd_histogram histogram; /* It is empty unless it is known. Its `largest` is not filled. */
};

/* Combine the pieces of one tensor in one step, which are in the order of their ranks and seqs. This reorders them. */
void rd_combine(struct rd_combined *combined, uint32_t kind, struct rd_piece *pieces, size_t count,
                const uint64_t *bins);

#endif
