/* One stage of a diff by values: its tensors in both runs, their pairs, and what was found among those. */
#ifndef RD_ANSWERS_PORT_STAGE_H
#define RD_ANSWERS_PORT_STAGE_H

#include "answers/port/tokens.h"
#include "answers/question.h"
#include "answers/values/jumps.h"
#include "answers/values/layouts.h"
#include "answers/verdict.h"
#include "model/names.h"

enum rd_pair_basis { RD_BY_VALUES, RD_BY_NAMES, RD_BY_PATTERN, RD_BY_ORDER, RD_BY_FORWARD };

struct rd_port_pair {
    uint32_t tensors[2]; /* In the passes that were searched. */
    struct rd_columns columns;
    enum rd_pair_basis basis;
    uint32_t usual_twin; /* The tensor of B that the other layers suggest, if the values refute that; or RD_NONE. */

    /* In the segments that were measured last. */
    struct rd_distance now;
    double error;    /* The row error. It is infinite if an element is finite in one run only. */
    double apart;    /* Twins are chosen by this. It leaves out such elements, and a gradient's factor. */
    uint32_t layout; /* Bits of enum rd_layout_bit. */
    const struct rd_aligned_token *worst_token; /* Or NULL. */

    double largest_error; /* In all the segments so far. */
    double allowed;       /* In those that were judged last. It is 0 for a pair after the finding. */
    double agreed_error;  /* In the last of them in which the two agreed, */
    bool has_agreed;      /* which shows that they are twins. */
    bool is_dropped;      /* The two are only alike. */
    float *token_errors;  /* The largest in each bin of tokens, or NaN. */
};

struct rd_pair_list {
    struct rd_port_pair *items;
    size_t count, capacity;
};

struct rd_segment_span {
    const struct rd_segment *first;
    size_t count;
};

enum rd_port_fault {
    RD_FAULT_NONE,
    RD_FAULT_JUMP,   /* Its error is more than was allowed. */
    RD_FAULT_TOKEN,  /* One of its tokens is wholly wrong. */
    RD_FAULT_TWIN,   /* It agrees with another tensor than it does in other layers, and a jump follows. */
    RD_FAULT_LAYOUT, /* It has another layout than in other layers. */
};

struct rd_port_finding {
    enum rd_port_fault fault;
    size_t first;     /* The number of a pair. */
    size_t last_good; /* Or SIZE_MAX. */
    size_t jump;      /* The pair whose error jumped. It is `first`, or comes soon after. */
    size_t precedent; /* For RD_FAULT_LAYOUT, the pair of an earlier layer. */
    double allowed;
    double level;                /* Of the good pairs before it. */
    enum rd_precision precision; /* What it was taken to be computed from. */
};

/* A run of tensors with no twin. */
struct rd_stretch {
    uint32_t first, last, count;
};

struct rd_port_coverage {
    bool *is_paired; /* By tensor. */
    uint32_t total, paired, without_payload;
    struct rd_stretch stretch; /* The first that is too long. Its count is 0 if there is none. */
    uint32_t last_output;      /* Or RD_NONE. */
    bool ends_paired;
};

/* The part of a segment that two tensors both have. */
struct rd_narrowed {
    struct rd_segment segment;
    struct rd_aligned_token *tokens; /* Each has only its cells, and as its number its place in the alignment. */
    size_t capacity;
};

/* What the stages share. */
struct rd_port_common {
    struct rd_question question;
    struct rd_filter asked;
    struct rd_names names;
    struct rd_alignment alignment;
    struct rd_ledger ledger;
    struct rd_measure measure;
    const struct rd_aligned_token **row_tokens; /* By the measure's row. An entry may be NULL. */
    size_t row_capacity;
    struct rd_narrowed narrowed;

    enum rd_precision precision; /* The coarsest that the pairs so far were computed from. */
    enum rd_precision shown;     /* The coarsest that only a run's values have shown. */
    double drift;                /* The level of the errors in earlier steps. */
    double noisiest;             /* The largest error of the pairs that were too noisy to judge. */
    bool is_later_step, both_learn;
    bool ends_agree;              /* The log-probabilities of all the sampled tokens do. */
    bool is_sparse;               /* An engine or its trainer has only some of its modules' outputs. */
    const struct rd_noise *noise; /* Or NULL. */
};

struct rd_port {
    enum rd_stage stage;
    struct rd_port_common *common;
    struct rd_error *err;
    struct rd_port_run runs[2];
    const struct rd_segment *searched; /* NULL if the runs have nothing in common. */
    struct rd_segment_span judged;
    struct rd_pair_list pairs; /* In A's order, once the pairing is done. */
    struct rd_port_finding finding;
    double largest_level; /* In the segments that were judged last. */
    struct rd_port_coverage coverage[2];
};

static inline const struct rd_port_tensor *rd_pair_tensor(const struct rd_port *port, const struct rd_port_pair *pair,
                                                          int side)
{
    return &port->runs[side].tensors[pair->tensors[side]];
}

static inline const struct rd_port_pass *rd_searched_pass(const struct rd_port *port, int side)
{
    return &port->runs[side].passes[port->searched->pass[side]];
}

/* The pair's tensor in the passes that were judged last: in those of its worst token, if it has tokens. */
static inline uint32_t rd_pair_judged_tensor(const struct rd_port *port, const struct rd_port_pair *pair, int side)
{
    uint32_t tensor = pair->worst_token
                          ? rd_port_same_in(&port->runs[side], pair->tensors[side], pair->worst_token->pass[side])
                          : RD_NONE;
    for (size_t i = 0; i < port->judged.count && tensor == RD_NONE; i++)
        tensor = rd_port_same_in(&port->runs[side], pair->tensors[side], port->judged.first[i].pass[side]);
    return tensor == RD_NONE ? pair->tensors[side] : tensor;
}

/* Whether the answer lists it. */
static inline bool rd_pair_is_shown(const struct rd_port *port, const struct rd_port_pair *pair)
{
    return !pair->is_dropped && rd_pair_tensor(port, pair, 0)->is_asked;
}

static inline bool rd_pair_has_part(const struct rd_port_pair *pair, int side)
{
    return rd_columns_are_part(&pair->columns, side);
}

static inline bool rd_pair_has_rows(const struct rd_port_pair *pair)
{
    return pair->layout & RD_LAYOUT_ROWS;
}

static inline bool rd_port_is_backward(const struct rd_port *port)
{
    return port->stage == RD_STAGE_GRADIENTS || port->stage == RD_STAGE_SUMS;
}

static inline bool rd_port_has_tokens(const struct rd_port *port)
{
    return port->stage == RD_STAGE_FORWARD || port->stage == RD_STAGE_GRADIENTS;
}

/* pairs.c */

/* Find the layout of two tensors of the searched segment. Its score is infinite if none fits. */
int rd_port_try(struct rd_port *port, uint32_t a, uint32_t b, struct rd_layout_choice choice,
                struct rd_layout_match *layout);
/* Set what the pair has of the last segments, and leave the rows in the common measure. */
int rd_port_measure_pair(struct rd_port *port, struct rd_port_pair *pair, struct rd_segment_span span, bool finds_form);
/* Make a pair in the searched segment, with these columns if they fit. `now.rows` is 0 if nothing fits. */
int rd_port_make_pair(struct rd_port *port, uint32_t a, uint32_t b, const struct rd_columns *columns,
                      struct rd_port_pair *pair);
int rd_port_add_pair(struct rd_port *port, const struct rd_port_pair *pair);
/* Remove those that are dropped or repeated, and sort the rest. */
void rd_port_tidy_pairs(struct rd_port *port);
/* By tensor of the searched pass, whether it or a copy is in a pair. The caller frees it. NULL means no memory. */
bool *rd_port_list_paired(const struct rd_port *port, int side);

/* Each of these adds pairs. */

/* names.c. The first pairs all namesakes, or with RD_DIFF_BY_VALUES those that the name map gives. The second comes
 * after the search by values, for the tensors that both runs have under one name. */
int rd_port_pair_by_names(struct rd_port *port);
int rd_port_pair_namesakes(struct rd_port *port);
/* search.c */
int rd_port_pair_by_values(struct rd_port *port);
/* carry.c. Give each gradient the twin that its tensor has in `source`: the forward stage, or that of the weights. */
int rd_port_carry_twins(struct rd_port *port, const struct rd_port *source);
/* carry.c. Pair the weights or sums that are left, where their modules' outputs are twins. */
int rd_port_pair_by_owners(struct rd_port *port, const struct rd_port *forward);
/* weights.c. For the stages without tokens, whose order may be any. */
int rd_port_pair_weights(struct rd_port *port);

/* order.c */

/* If B shows no pattern, take a tensor's twin to lie where it did in the layer before. */
int rd_port_carry_order(struct rd_port *port);
/* Pair the last outputs with each other, if they lack twins. */
int rd_port_pair_ends(struct rd_port *port);
/* Look for a wrong pair among the tensors with no twin that come just before the finding, and make it the first. */
int rd_port_fill_gap(struct rd_port *port);
/* The last tensor of a pass that is no copy and has at least so many elements, or RD_NONE. */
uint32_t rd_port_last_in(const struct rd_port *port, int side, uint32_t pass, uint64_t fewest_elements);

static inline uint32_t rd_port_last_tensor(const struct rd_port *port, int side, uint64_t fewest_elements)
{
    return rd_port_last_in(port, side, port->searched->pass[side], fewest_elements);
}

/* judge.c. Judge the pairs as they were last measured, and set the finding. `upstream` is the stage whose errors this
 * one inherits, or NULL. */
int rd_port_judge(struct rd_port *port, const struct rd_port *upstream);

/* routing.c. For a pair of which only some tokens are wrong: the ground on which that may be because noise sent them to
 * other experts, if there is one. */
int rd_port_excuse_routing(struct rd_port *port, const struct rd_port_pair *pair, enum rd_ground *ground);

/* noise.c. The errors of a healthy run, by A's tensors. Start from all zeros. */
struct rd_noise {
    struct rd_table keys;
    double *errors;
    size_t capacity;
};

/* Keep a measured pair's error. Returns 0 or -ENOMEM. */
int rd_noise_add(struct rd_noise *noise, const struct rd_port *port, const struct rd_port_pair *pair);
/* NaN if the healthy run has no such pair. */
double rd_noise_of(const struct rd_noise *noise, const struct rd_port *port, const struct rd_port_pair *pair);
void rd_noise_free(struct rd_noise *noise);

/* coverage.c. Fill the stage's coverage, and set aside what lacks a twin and must have one. */
int rd_port_cover(struct rd_port *port);

/* Whether a mistake could hide in what has no twin. A run may dump the gradients of only some tensors, and the sums
 * vouch for the rest. So only the run with fewer of them must have no stretch. */
static inline bool rd_port_has_gap(const struct rd_port *port, int side)
{
    const struct rd_port_coverage *own = &port->coverage[side];
    if (port->stage == RD_STAGE_FORWARD)
        return own->stretch.count || !own->ends_paired;
    return own->total <= port->coverage[!side].total && (own->stretch.count || !own->paired);
}

#endif
