/* Which family of one run goes with which of the other, as each `layers.N.mlp` does with `ffn_out-N`. */
#ifndef RD_ANSWERS_PORT_PATTERNS_H
#define RD_ANSWERS_PORT_PATTERNS_H

#include "answers/port/stage.h"

#define RD_MOST_PATTERNS 8 /* For one family. A fused tensor has one for each part. */

struct rd_port_pattern {
    uint32_t family_of_b;
    int64_t layer_shift; /* From A's number to B's. */
    struct rd_columns columns;
    uint32_t part; /* Where the pairs' columns begin in A. */
    uint32_t votes;
    double last_error;
};

struct rd_family_patterns {
    struct rd_port_pattern *items;
    uint32_t count;
    bool has_twins;
    uint32_t vain_searches;
};

/* There is an entry for each of A's families. NULL means no memory. */
struct rd_family_patterns *rd_port_patterns_new(const struct rd_port *port);
void rd_port_patterns_free(const struct rd_port *port, struct rd_family_patterns *families);

int rd_port_patterns_vote(struct rd_port *port, struct rd_family_patterns *families, const struct rd_port_pair *pair);
/* Add the pairs that the earlier layers suggest for this tensor, if they are as good as those were. Returns 1 if so. */
int rd_port_patterns_predict(struct rd_port *port, const struct rd_family_patterns *families, uint32_t a);
/* Carry the patterns of the port's pairs on to the layers in which values found no twin, or a doubtful one. */
int rd_port_patterns_carry(struct rd_port *port);

#endif
