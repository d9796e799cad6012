/* The portions of a step's batch (division.h), and which row of one run's is which of another's. */
#ifndef RD_MODEL_ROW_ORDER_H
#define RD_MODEL_ROW_ORDER_H

#include "model/batch.h"

struct rd_portion {
    uint32_t rank, round; /* The first that had it. */
    uint32_t input;       /* The first of its inputs, among the records that were read. */
    uint32_t row_count;
    size_t first_row; /* In the share's `rows`. */
};

/* One run's portions. */
struct rd_share {
    struct rd_portion *portions;
    size_t count, capacity;
    uint32_t *rows; /* For each portion in turn, the places of its rows in the batch. */
    size_t row_count;
    uint32_t rounds;   /* The most that a rank has. */
    uint32_t replicas; /* Of nn.DataParallel, or 1. */
};

/* Of one model in one step. */
struct rd_division {
    struct rd_share shares[RD_SIDE_COUNT];
    bool is_stacked;       /* A round of one run stands for no one round of the other, so all rounds are joined. */
    bool has_like_rows;    /* All the rows of both runs have one size. */
    bool has_sure_order;   /* The inputs show which row is which. Otherwise the rows go by rank and round. */
    double gradient_scale; /* The diff keeps here what B's gradients of activations are multiplied by. 0 at first. */
};

/* Give the rows of the division's portions their places, and say whether it is stacked. Returns 0 or -ENOMEM. */
int rd_order_rows(struct rd_division *division, struct rd_sweep *inputs, bool ranks_differ);

#endif
