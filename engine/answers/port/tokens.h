/* Which token of one run is which of the other. Start from all zeros. */
#ifndef RD_ANSWERS_PORT_TOKENS_H
#define RD_ANSWERS_PORT_TOKENS_H

#include "answers/port/run.h"

/* The first token that differs. One run has ended there if its tensor is RD_NONE. */
struct rd_token_mismatch {
    bool is_set;
    uint32_t tensor[2];
    uint32_t sequence, position;
    int64_t id[2];
    bool is_generated, is_of_masks;
    int shifted_side; /* The run that has one more token there, after which they agree again; or -1. */
};

struct rd_alignment {
    struct rd_aligned_token *tokens; /* By segment. */
    size_t token_count;
    struct rd_segment *segments;
    size_t segment_count;
    bool has_ids; /* Both runs have token ids, so those were checked. */
    size_t padding[2], real_tokens[2];
    bool leaves_some_out; /* One run has further tokens or passes. */
    struct rd_token_mismatch mismatch;
    struct rd_token_mismatch other_input; /* Integers that differ, and may be of other things. They explain a jump. */
    uint32_t ids_of_a;                    /* The first pass's tensor of token ids, or RD_NONE. */
};

int rd_align_tokens(struct rd_alignment *alignment, struct rd_port_run runs[2], struct rd_error *err);
void rd_alignment_free(struct rd_alignment *alignment);

#endif
