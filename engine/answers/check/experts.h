/* Whether each router still uses its experts. An expert is idle only if it is so on every rank that has it.
 * Start from all zeros, and take the ranks one after another. */
#ifndef RD_ANSWERS_CHECK_EXPERTS_H
#define RD_ANSWERS_CHECK_EXPERTS_H

#include "answers/check/findings.h"

struct rd_experts {
    struct rd_table keys;
    struct rd_expert_block *blocks; /* By the number of their key. */
    size_t capacity;
    size_t count; /* Of the experts. */
};

/* These two return 0 or -ENOMEM. The record has statistics, and says which experts were used. */
int rd_experts_add(struct rd_experts *experts, const struct rd_record *record, uint32_t tap,
                   const struct rd_facts *facts);
int rd_experts_end_rank(struct rd_experts *experts, uint32_t rank);
void rd_experts_conclude(struct rd_experts *experts, const struct rd_catalog *catalog, struct rd_check_answer *answer);
void rd_experts_free(struct rd_experts *experts);

#endif
