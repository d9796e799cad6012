/* Where the first record that is not finite got that way. The data flow decides, and never the order of records. */
#ifndef RD_ANSWERS_NAN_BLAME_H
#define RD_ANSWERS_NAN_BLAME_H

#include "model/reading.h"

#define RD_MOST_NEIGHBOURS 16

/* An op that took the tensor whose gradient is bad. */
struct rd_user {
    uint32_t tap;
    bool is_direct;  /* It took the tensor as it was, with no other op between. */
    bool is_loss;    /* The tensor is an output of this model, so its user is outside. */
    bool is_distant; /* It lies beyond another tensor, whose gradient was finite. */
};

/* An op that may have made it: the first so many bytes of a name. The name is NULL for the loss. */
struct rd_suspect {
    const char *name;
    size_t length;
};

struct rd_blame {
    struct rd_suspect suspects[RD_MOST_NEIGHBOURS]; /* The likeliest first. */
    size_t suspect_count;
    bool has_source; /* The first suspect is the only one, or ends the only range. */
    bool is_certain; /* It arose within that op, and not merely in a range that ends there. */

    /* The rest is what the other records of its step show. */
    const char *sources[RD_MOST_NEIGHBOURS]; /* The names of those that it was computed from, nearest first. */
    size_t source_count;
    const char *masked_source; /* The name of one of those that has a mask's -inf, or NULL. */
    bool is_mask_handed_on;    /* It is that very tensor. */

    bool has_inputs;         /* For an output: its op's inputs were recorded. */
    bool has_masked_input;   /* One of those has a mask's -inf. */
    bool has_parameters;     /* Its op's parameters were recorded. */
    bool owner_had_gradient; /* For a parameter's gradient: the gradient of its owner's output was recorded before. */
    bool was_finite_as_sum;  /* It is what the optimizer got, and the sum before it was finite. */
    enum rd_update_state update;

    /* For the gradient of an input or an output. */
    bool are_users_known;
    struct rd_user users[RD_MOST_NEIGHBOURS]; /* In the order of the forward pass. */
    size_t user_count;
};

/* Read the step of the bad record. The names last as long as that record and the reading do. */
int rd_blame_find(struct rd_blame *blame, struct rd_reading *reading, const struct rd_record *bad);

#endif
