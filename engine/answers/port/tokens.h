/* Which token of one run is which of the other. Start from all zeros. */
#ifndef RD_ANSWERS_PORT_TOKENS_H
#define RD_ANSWERS_PORT_TOKENS_H

#include "answers/port/stream.h"
#include "model/matches.h"

/* Why tokens that differ may be no fault. */
enum rd_token_doubt {
    RD_DOUBT_NONE,
    RD_DOUBT_PADDING, /* A run does not say which of its tokens are padding. */
    RD_DOUBT_SAMPLES, /* The two sequences may be two samples, each of which only one run has. */
};

/* The first token that differs. One run has ended there if its record is NULL. */
struct rd_token_mismatch {
    bool is_set;
    const struct rd_kept *records[2];
    const struct rd_sequence *sequences[2]; /* Either may be NULL. */
    uint32_t sequence, position;
    int64_t id[2];
    bool is_generated, is_of_masks;
    int shifted_side; /* The run that has one more token there, after which they agree again; or -1. */
    enum rd_token_doubt doubt;
};

struct rd_alignment {
    struct rd_token_stream streams[2];
    struct rd_aligned_token *tokens; /* By segment. */
    size_t token_count, token_capacity;
    struct rd_segment *segments;
    size_t segment_count;
    bool has_ids;         /* Both runs have token ids, so those were checked. */
    int engine;           /* The run that says that it generated the sequences, which the other took in whole; or -1. */
    size_t compared[2];   /* Sequences. */
    bool leaves_some_out; /* One run has further tokens or passes, which the other should have too. */
    struct rd_token_mismatch mismatch;
    struct rd_token_mismatch other_input; /* Integers that differ, and may be of other things. They explain a jump. */
};

int rd_align_tokens(struct rd_alignment *alignment, struct rd_port_run runs[2], struct rd_error *err);
void rd_alignment_free(struct rd_alignment *alignment);

static inline const struct rd_sequence_row *rd_aligned_row(const struct rd_alignment *alignment,
                                                           const struct rd_aligned_token *token, int side)
{
    return &alignment->streams[side].sequences.rows[token->row[side]];
}

static inline const struct rd_sequence *rd_aligned_sequence(const struct rd_alignment *alignment,
                                                            const struct rd_aligned_token *token, int side)
{
    return &alignment->streams[side].sequences.items[rd_aligned_row(alignment, token, side)->sequence];
}

/* The record that has the ids of a pass's tokens, or NULL. */
const struct rd_kept *rd_ids_record(const struct rd_token_stream *stream, const struct rd_port_run *run, uint32_t pass);

/* Where a tensor of the token's pass has that token, or RD_NONE. A tensor may have only the rows that were sampled
 * from, or only the last few of each row of the batch. `grid` is set to that of the tensor. */
uint32_t rd_cell_in(const struct rd_alignment *alignment, const struct rd_port_run *run, int side, uint32_t tensor,
                    const struct rd_aligned_token *token, struct rd_grid *grid);

#endif
