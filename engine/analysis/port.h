/* Comparing two implementations of one model: `diff --match values` and `diff --align tokens`. docs/ports.md has the
 * rules, and the reasons for the figures.
 *
 * port_diff.c leads. port_tokens.c aligns the tokens, and gives the segments. In one segment, port_search.c and
 * port_patterns.c pair the tensors. The pairs are then measured over a few segments at a time, and port_judge.c looks
 * for the one at which the error jumps. */
#ifndef RD_PORT_H
#define RD_PORT_H

#include "analysis/answers.h"
#include "analysis/port_measure.h"

#define RD_TWIN_ERROR 0.7 /* Values that are further apart do not show that two tensors belong together. */

enum rd_basis { RD_BY_VALUES, RD_BY_NAMES, RD_BY_PATTERN, RD_BY_ORDER };

struct rd_port_pair {
    uint32_t tensors[2]; /* In the passes that were searched. */
    struct rd_columns columns;
    enum rd_basis basis;
    uint32_t usual_twin; /* The tensor of B that the other layers suggest, if the values refute that; or RD_NONE. */
    struct rd_port_error now; /* In the segments that are being judged. */
    double largest_error;     /* In all of them so far. */
    double allowed;           /* In the segments that were judged last. It is 0 for a pair after the finding. */
    bool has_agreed;          /* In some segments, so the two are twins. */
    bool is_dropped;          /* The two are only alike. */
    float *token_errors;      /* The largest in each bin of tokens, or NaN. */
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
    double error_before;
    bool persists;
    size_t rerouted; /* So many pairs were excused, as a token may have gone to another expert. */
    size_t rounded;  /* The pair at which rounding raised the error most, or SIZE_MAX. */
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

struct rd_port {
    struct rd_sweep sweep; /* First, so that its callback can find the rest. */
    struct rd_diff_options options;
    json_t *names;
    struct rd_port_run runs[2];
    struct rd_alignment alignment;
    const struct rd_segment *searched; /* NULL if the runs have nothing in common. */
    struct rd_segment_span judged;
    struct rd_pair_list pairs; /* In A's order, once the pairing is done. */
    struct rd_port_measure measure;
    size_t tokens_in_bin, bin_count;
    size_t unmeasured_segments; /* In these, no pair could be measured at its last outputs. */
    struct rd_port_finding finding;
    struct rd_port_coverage coverage[2];
    struct rd_error *err;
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

/* Whether the pair has only a slice of this side's columns, other than all but the padding. */
static inline bool rd_pair_has_part(const struct rd_port_pair *pair, int side)
{
    const struct rd_columns *columns = &pair->columns;
    return columns->maps[side].block &&
           (columns->maps[side].offset || !rd_is_padded(columns->count, columns->widths[side]));
}

/* port_pairs.c */

/* Whether a tensor takes part in the search: it is no copy, and can be known by its values. */
bool rd_port_is_candidate(const struct rd_port_run *run, uint32_t tensor);
/* Find the layout of two tensors of the searched segment. Its score is infinite if none fits. */
int rd_port_try(struct rd_port *port, uint32_t a, uint32_t b, struct rd_layout_choice choice,
                struct rd_port_layout *layout);
/* Set `now`, and leave the rows in port->measure. */
int rd_port_measure_pair(struct rd_port *port, struct rd_port_pair *pair, struct rd_segment_span span, bool finds_form);
/* Make a pair in the searched segment, with these columns if they fit. `now.rows` is 0 if nothing fits. */
int rd_port_make_pair(struct rd_port *port, uint32_t a, uint32_t b, const struct rd_columns *columns,
                      struct rd_port_pair *pair);
int rd_port_add_pair(struct rd_port *port, const struct rd_port_pair *pair);
/* Remove those that are dropped, and sort the rest. */
void rd_port_tidy_pairs(struct rd_port *port);

/* port_names.c and port_search.c. Each adds pairs. */
int rd_port_pair_by_names(struct rd_port *port);
int rd_port_pair_by_values(struct rd_port *port);

/* port_order.c */

/* If B's names show no pattern, take a tensor's twin to lie where it did in the layer before. */
int rd_port_carry_order(struct rd_port *port);
/* Pair the last outputs with each other, if they lack twins. */
int rd_port_pair_ends(struct rd_port *port);
/* Look for a wrong pair among the tensors with no twin that come just before the finding, and make it the first. */
int rd_port_fill_gap(struct rd_port *port);

/* port_judge.c. Judge the pairs by `now`, and set the finding. */
int rd_port_judge(struct rd_port *port);

/* port_coverage.c */
int rd_port_cover(struct rd_port *port);
/* The last tensor of the searched pass that is no copy and has at least so many elements, or RD_NONE. */
uint32_t rd_port_last_tensor(const struct rd_port *port, int side, uint64_t fewest_elements);

/* port_hints.c. Add sentences on what the values say of the finding. */
int rd_port_say_hints(struct rd_port *port, json_t *hints);

/* port_summary.c */
json_t *rd_port_summary(const struct rd_port *port, int verdict, json_t *hints);
struct rd_label rd_port_label(const struct rd_port *port, int side, uint32_t tensor);
/* A pair's layout in words, such as "transposed, interleaved". It is "same" if there is nothing to say. */
struct rd_label rd_port_layout_text(const struct rd_port_pair *pair);

/* port_answer.c. Returns the verdict. */
int rd_port_conclude(struct rd_port *port, json_t **answer);

#endif
