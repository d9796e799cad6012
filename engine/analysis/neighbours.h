/* What the other records of its step say about the first record that is not finite. */
#ifndef RD_ANALYSIS_NEIGHBOURS_H
#define RD_ANALYSIS_NEIGHBOURS_H

#include "analysis/catalog.h"

/* An op that took the tensor whose gradient is bad. */
struct rd_user {
    const struct rd_tap_entry *tap;
    uint32_t tap_number;
    bool direct;  /* It took the tensor as it was, with no other op between. */
    bool is_loss; /* The tensor is an output of this model, so its user is outside. */
    bool distant; /* It lies beyond another tensor, whose gradient was finite. */
};

#define RD_MAX_USERS 16

struct rd_neighbours {
    /* For any record. */
    json_t *sources;       /* The names of the recorded tensors that it was computed from, nearest first. */
    json_t *masked_source; /* The name of one of those that has a mask's -inf, or NULL. */
    bool direct;           /* Its op took those as they were, and no other floating-point tensor. */
    bool same;             /* It is the very tensor of its one source. */

    bool has_inputs;         /* For an output: its op's inputs were recorded. */
    bool has_masked_input;   /* One of those has a mask's -inf. */
    bool has_parameters;     /* Its op's parameters were recorded. */
    bool owner_had_gradient; /* For a parameter's gradient: the gradient of its owner's output was recorded before. */
    bool had_earlier_sum;    /* So was this gradient itself. */
    bool is_final;           /* It is what the optimizer got. */

    /* For the gradient of an input or an output. */
    bool users_known;
    struct rd_user users[RD_MAX_USERS]; /* In the order of the forward pass. */
    size_t user_count;
};

/* Read the step of `bad`, which is a record's object. The users' taps last until the catalog next changes. */
int rd_neighbours_find(struct rd_neighbours *neighbours, struct rd_run *run, struct rd_catalog *catalog, json_t *bad,
                       struct rd_error *err);
void rd_neighbours_free(struct rd_neighbours *neighbours);

/* A tensor of the forward pass is known by a key, which is a JSON text of its name, kind, index and call. */
json_t *rd_flow_key(const char *name, const char *kind, json_int_t index, json_int_t call);
/* A source is [name, kind, index, call], and its call counts from that of the record that lists it. */
json_t *rd_flow_key_of_source(json_t *source, uint32_t call);

/* The length of the name of a parameter's owner: all before the last dot. */
size_t rd_owner_length(const char *parameter);

#endif
