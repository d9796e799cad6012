/* Following NaN and infinity through one rank's operators, in a single pass. Start from all zeros.
 *
 * Each record that is not finite takes its cause from its inputs, or is a cause itself. A cause counts only once it
 * reaches a tensor that the job acts on. python/ringdump/_torch/operators/__init__.py specifies the records.
 * An infinity that the forward pass wrote itself, as a mask, is no origin: the operator that makes NaN of it is. An
 * overflow is the origin even if it turns into NaN only later. */
#ifndef RD_ANSWERS_NAN_ORIGINS_H
#define RD_ANSWERS_NAN_ORIGINS_H

#include "model/graph.h"

/* Of several causes, a later sort here is the likelier. */
enum rd_cause_sort {
    RD_CAUSE_NONE,
    RD_CAUSE_MASK,       /* An infinity that the program wrote on purpose. */
    RD_CAUSE_ALLOCATION, /* Memory that no operator had written. */
    RD_CAUSE_TRANSFER,   /* It came through a collective, or a copy that has no record. */
    RD_CAUSE_OUTSIDE,    /* It was in an input that no recorded operator had made so. */
    RD_CAUSE_OPERATOR,
};

/* Finds a record again, within a rank and an attempt. */
struct rd_spot {
    int64_t step;
    uint64_t seq;
    bool is_set;
};

struct rd_cause {
    enum rd_cause_sort sort;
    struct rd_spot first;     /* The record that first had the bad values. */
    struct rd_spot first_nan; /* Where its infinities turned into NaN. */
    struct rd_spot rival;     /* Another cause that joined it on the way, and may be the true one. */
    bool took_mask;           /* The operator made it from a mask's infinities. */
    bool is_literal;          /* The operator was given it as a plain number. */
    bool may_be_mask;         /* It is the log of zeros and ones, which is one way to make a mask. */
};

static inline bool rd_cause_is_mask(const struct rd_cause *cause)
{
    return cause->sort == RD_CAUSE_MASK || cause->may_be_mask;
}

struct rd_bad_operand {
    struct rd_cause cause;
    uint64_t hash;
    bool has_nan, has_pos_inf;
    bool is_unread; /* It is no mask, and no operator has computed floating-point values from it. */
};

/* The records of one step that are not finite. */
struct rd_bad_step {
    int64_t step;
    struct rd_graph graph;
    struct rd_bad_operand *operands; /* By node. */
    size_t capacity;
    size_t unread_count;
};

struct rd_origin {
    struct rd_cause cause; /* Its sort is NONE if there is no origin. */
    uint32_t rank, attempt;
    int64_t reached_step;
    enum rd_role reached;
};

static inline struct rd_address rd_origin_address(const struct rd_origin *origin, struct rd_spot spot)
{
    return (struct rd_address){.rank = origin->rank, .attempt = origin->attempt, .step = spot.step, .seq = spot.seq};
}

#define RD_KEPT_UNREAD 64

struct rd_origins {
    struct rd_bad_step steps[2]; /* The current one, and the one before it. */
    uint32_t rank, attempt;
    struct rd_origin found;
    bool saw_marks; /* The records say which tensors the job acts on. */

    /* A bad scalar that may be a loss. It is taken for one that the job has skipped or only evaluated, unless that call
     * of the model gets a backward pass. */
    struct rd_cause waiting_loss;
    bool had_backward_pass;

    /* What operators made bad in earlier steps, and nothing read there. The latest are kept. */
    struct rd_bad_operand unread[RD_KEPT_UNREAD];
    uint64_t unread_count;
    struct rd_origin first_unread;
};

enum rd_origin_rule {
    RD_ORIGIN_USUAL,
    RD_ORIGIN_SCALED, /* A loss scaler threw this step's gradients away. */
    RD_ORIGIN_STRICT, /* Every bad record counts. */
};

/* Take in an operator's record. Returns 0 or -ENOMEM. */
int rd_origins_add(struct rd_origins *origins, struct rd_reading *reading, const struct rd_record *record, uint32_t tap,
                   enum rd_origin_rule rule);
/* The rank has no more records. */
void rd_origins_end(struct rd_origins *origins);
/* The origin of the latest operator's record that has the same bytes as this one, which is no operator's. */
struct rd_origin rd_origins_of_copy(const struct rd_origins *origins, const struct rd_record *record, uint64_t hash);
/* Whether `a`, of one rank, is likelier to be the source of `b`, of another, than the other way round. */
bool rd_origin_precedes(const struct rd_origin *a, const struct rd_origin *b);
/* This leaves it empty, and ready for use. */
void rd_origins_free(struct rd_origins *origins);

#endif
