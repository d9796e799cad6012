#include "answers/port/tokens.h"

#include <stdlib.h>
#include <string.h>

#include "answers/port/stream.h"

#define MOST_GUESSES 4 /* For the id of the padding, the ends of so many sequences are tried. */

struct aligning {
    struct rd_alignment *result;
    struct rd_port_run *runs;
    struct rd_token_stream streams[2];
};

static size_t next_real(const struct rd_token_stream *stream, size_t from)
{
    while (from < stream->count && stream->tokens[from].is_padding)
        from++;
    return from;
}

static size_t count_real(const struct rd_token_stream *stream)
{
    size_t count = 0;
    for (size_t i = 0; i < stream->count; i++)
        count += !stream->tokens[i].is_padding;
    return count;
}

static bool streams_agree(const struct aligning *a)
{
    const struct rd_token_stream *x = &a->streams[0], *y = &a->streams[1];
    size_t i = next_real(x, 0), j = next_real(y, 0);
    while (i < x->count && j < y->count && (!a->result->has_ids || x->tokens[i].id == y->tokens[j].id)) {
        i = next_real(x, i + 1);
        j = next_real(y, j + 1);
    }
    return i == x->count && j == y->count;
}

/* Padding that has no mask */

static void forget_guesses(struct aligning *a)
{
    for (struct rd_token_stream *stream = a->streams; stream < a->streams + 2; stream++)
        for (size_t i = 0; i < stream->count && !stream->has_mask; i++)
            stream->tokens[i].is_padding = false;
}

static bool borrow_mask(struct aligning *a)
{
    const struct rd_token_stream *masked = &a->streams[a->streams[1].has_mask];
    struct rd_token_stream *other = &a->streams[!a->streams[1].has_mask];
    if (other->has_mask || masked->count != other->count)
        return false;
    for (size_t i = 0; i < other->count; i++)
        other->tokens[i].is_padding = masked->tokens[i].is_padding;
    return streams_agree(a);
}

struct stripped {
    size_t left, right;
};

static bool ends_sequence(const struct rd_token_stream *stream, size_t i)
{
    return i + 1 == stream->count || stream->tokens[i + 1].sequence != stream->tokens[i].sequence;
}

/* Take this id for padding, at both ends of each sequence. */
static struct stripped strip(struct rd_token_stream *stream, int64_t id)
{
    struct stripped stripped = {0};
    struct rd_stream_token *tokens = stream->tokens;
    for (size_t i = 0; i < stream->count && !stream->has_mask; i++) {
        bool is_at_edge = i == 0 || ends_sequence(stream, i - 1) || tokens[i - 1].is_padding;
        tokens[i].is_padding = is_at_edge && tokens[i].id == id;
        stripped.left += tokens[i].is_padding;
    }
    for (size_t i = stream->count; i-- > 0 && !stream->has_mask;) {
        bool is_at_edge = ends_sequence(stream, i) || tokens[i + 1].is_padding;
        if (is_at_edge && tokens[i].id == id && !tokens[i].is_padding) {
            tokens[i].is_padding = true;
            stripped.right++;
        }
    }
    return stripped;
}

/* A first or last token that only one run has is a mistake, and must not pass for padding. */
static bool try_padding(struct aligning *a, int64_t id)
{
    struct stripped x = strip(&a->streams[0], id), y = strip(&a->streams[1], id);
    size_t left_gap = rd_max(x.left, y.left) - rd_min(x.left, y.left);
    size_t right_gap = rd_max(x.right, y.right) - rd_min(x.right, y.right);
    size_t sequences = a->streams[0].tokens[a->streams[0].count - 1].sequence + 1;
    bool is_batched = a->streams[0].is_batched || a->streams[1].is_batched;
    bool changes_side = left_gap && right_gap;
    bool is_one_each = left_gap + right_gap == sequences;
    return (changes_side || (!is_one_each && (is_batched || !left_gap))) && streams_agree(a);
}

static void guess_padding(struct aligning *a)
{
    if (streams_agree(a) || borrow_mask(a))
        return;
    for (const struct rd_token_stream *stream = a->streams; a->result->has_ids && stream < a->streams + 2; stream++) {
        for (size_t i = 0; i < stream->count && stream->tokens[i].sequence < MOST_GUESSES; i++) {
            bool is_at_edge = i == 0 || ends_sequence(stream, i - 1) || ends_sequence(stream, i);
            if (is_at_edge && try_padding(a, stream->tokens[i].id))
                return;
        }
    }
    forget_guesses(a);
}

/* Aligning */

static bool same_id(const struct aligning *a, size_t i, size_t j)
{
    return i < a->streams[0].count && j < a->streams[1].count &&
           a->streams[0].tokens[i].id == a->streams[1].tokens[j].id;
}

static void note_mismatch(struct aligning *a, const size_t at[2], uint32_t position)
{
    struct rd_token_mismatch *mismatch = &a->result->mismatch;
    *mismatch = (struct rd_token_mismatch){.is_set = true, .position = position, .shifted_side = -1};
    mismatch->is_of_masks = a->streams[0].count == a->streams[1].count;
    for (size_t i = 0; i < a->streams[0].count && mismatch->is_of_masks; i++)
        mismatch->is_of_masks = same_id(a, i, i);
    for (int side = 1; side >= 0; side--) {
        const struct rd_token_stream *stream = &a->streams[side];
        mismatch->tensor[side] = RD_NONE;
        if (at[side] == stream->count)
            continue;
        const struct rd_stream_token *token = &stream->tokens[at[side]];
        mismatch->tensor[side] = rd_port_same_in(&a->runs[side], stream->ids, token->pass);
        mismatch->id[side] = token->id;
        mismatch->sequence = token->sequence;
        mismatch->is_generated |= position > 0 && token->pass > 0 && a->runs[side].passes[token->pass].grid.length == 1;
        size_t shifted[] = {at[0] + (side == 0), at[1] + (side == 1)};
        if (same_id(a, shifted[0], shifted[1]))
            mismatch->shifted_side = side;
    }
}

/* A token that differs may have changed all the others of its pass. */
static void drop_tokens_beside(struct aligning *a, const size_t at[2])
{
    struct rd_alignment *result = a->result;
    for (; result->token_count; result->token_count--) {
        const struct rd_aligned_token *last = &result->tokens[result->token_count - 1];
        for (int side = 0; side < 2; side++)
            if (at[side] < a->streams[side].count && a->streams[side].tokens[at[side]].pass != last->pass[side])
                return;
    }
}

/* One stream has ended, and the other has not. */
static void judge_rest(struct aligning *a, const size_t at[2], uint32_t position)
{
    struct rd_alignment *result = a->result;
    int longer = at[1] < a->streams[1].count;
    const struct rd_aligned_token *last = &result->tokens[result->token_count - 1];
    bool goes_on_in_pass = position > 0 && a->streams[longer].tokens[at[longer]].pass == last->pass[longer];
    if (goes_on_in_pass && a->runs[!longer].pass_count == 1) {
        note_mismatch(a, at, position);
        drop_tokens_beside(a, at);
        return;
    }
    /* A decoder never takes in the last token that it generates. */
    result->leaves_some_out = !goes_on_in_pass || result->real_tokens[longer] > result->token_count + 1;
}

static bool begins_sequence(const struct aligning *a, const size_t at[2], const size_t before[2])
{
    for (int side = 0; side < 2; side++) {
        const struct rd_token_stream *stream = &a->streams[side];
        if (at[side] < stream->count && stream->tokens[at[side]].sequence == stream->tokens[before[side]].sequence)
            return false;
    }
    return true;
}

static int pair_tokens(struct aligning *a)
{
    struct rd_alignment *result = a->result;
    const struct rd_token_stream *x = &a->streams[0], *y = &a->streams[1];
    result->tokens = calloc(rd_min(x->count, y->count), sizeof(*result->tokens));
    if (!result->tokens)
        return -ENOMEM;
    size_t at[] = {next_real(x, 0), next_real(y, 0)};
    uint32_t position = 0;
    while (at[0] < x->count && at[1] < y->count && (!result->has_ids || same_id(a, at[0], at[1]))) {
        result->tokens[result->token_count] = (struct rd_aligned_token){
            .pass = {x->tokens[at[0]].pass, y->tokens[at[1]].pass},
            .cell = {x->tokens[at[0]].cell, y->tokens[at[1]].cell},
            .number = (uint32_t)result->token_count,
            .position = position,
        };
        result->token_count++;
        size_t before[] = {at[0], at[1]};
        at[0] = next_real(x, at[0] + 1);
        at[1] = next_real(y, at[1] + 1);
        position = begins_sequence(a, at, before) ? 0 : position + 1;
    }
    if (at[0] < x->count && at[1] < y->count) {
        note_mismatch(a, at, position);
        drop_tokens_beside(a, at);
    } else if (result->token_count && (at[0] < x->count || at[1] < y->count)) {
        judge_rest(a, at, position);
    }
    return 0;
}

/* Segments */

static int by_passes(const void *left, const void *right)
{
    const struct rd_aligned_token *a = left, *b = right;
    for (int side = 0; side < 2; side++)
        if (a->pass[side] != b->pass[side])
            return a->pass[side] < b->pass[side] ? -1 : 1;
    return (a->number > b->number) - (a->number < b->number);
}

static int describe_segments(struct aligning *a, int side)
{
    const struct rd_port_run *run = &a->runs[side];
    const struct rd_token_stream *stream = &a->streams[side];
    uint32_t *real_counts = calloc(run->pass_count, sizeof(*real_counts));
    if (!real_counts)
        return -ENOMEM;
    for (size_t i = 0; i < stream->count; i++)
        real_counts[stream->tokens[i].pass] += !stream->tokens[i].is_padding;
    for (size_t j = 0; j < a->result->segment_count; j++) {
        struct rd_segment *s = &a->result->segments[j];
        const struct rd_port_pass *pass = &run->passes[s->pass[side]];
        s->is_whole[side] = s->count == real_counts[s->pass[side]];
        s->is_plain &= s->count == pass->grid.batch_size * pass->grid.length;
    }
    free(real_counts);
    return 0;
}

static int cut_segments(struct aligning *a)
{
    struct rd_alignment *result = a->result;
    qsort(result->tokens, result->token_count, sizeof(*result->tokens), by_passes);
    size_t capacity = 0;
    for (size_t i = 0; i < result->token_count; i++) {
        const struct rd_aligned_token *token = &result->tokens[i];
        if (token == result->tokens || memcmp(token->pass, token[-1].pass, sizeof(token->pass)) != 0) {
            if (!rd_grow(&result->segments, &capacity, result->segment_count + 1, sizeof(*result->segments)))
                return -ENOMEM;
            result->segments[result->segment_count++] =
                (struct rd_segment){.pass = {token->pass[0], token->pass[1]}, .tokens = token, .is_plain = true};
        }
        result->segments[result->segment_count - 1].count++;
    }
    int rc = describe_segments(a, 0);
    return rc < 0 ? rc : describe_segments(a, 1);
}

static int pair_whole_passes(struct aligning *a)
{
    struct rd_alignment *result = a->result;
    size_t count = rd_min(a->runs[0].pass_count, a->runs[1].pass_count);
    result->segments = calloc(count + 1, sizeof(*result->segments));
    if (!result->segments)
        return -ENOMEM;
    for (uint32_t i = 0; i < count; i++)
        result->segments[i] = (struct rd_segment){.pass = {i, i}, .is_whole = {true, true}, .is_plain = true};
    result->segment_count = count;
    result->leaves_some_out = a->runs[0].pass_count != a->runs[1].pass_count;
    return 0;
}

/* Other inputs */

static int compare_integers(struct aligning *a, const uint32_t tensors[2], struct rd_token_mismatch *mismatch,
                            struct rd_error *err)
{
    int64_t *ids[2] = {NULL, NULL};
    uint64_t count = rd_kept_elements(a->runs[0].tensors[tensors[0]].record);
    uint32_t length = (uint32_t)rd_port_width(&a->runs[0], tensors[0]);
    int rc = rd_port_integers(&a->runs[0], tensors[0], &ids[0], err);
    if (rc == 0)
        rc = rd_port_integers(&a->runs[1], tensors[1], &ids[1], err);
    for (uint32_t i = 0; ids[0] && ids[1] && i < count && !mismatch->is_set; i++) {
        if (ids[0][i] == ids[1][i])
            continue;
        *mismatch = (struct rd_token_mismatch){
            .is_set = true,
            .tensor = {tensors[0], tensors[1]},
            .sequence = i / length,
            .position = i % length,
            .id = {ids[0][i], ids[1][i]},
            .shifted_side = -1,
        };
    }
    free(ids[0]);
    free(ids[1]);
    return rc;
}

static bool is_other_input(const struct aligning *a, int side, uint32_t tensor)
{
    return tensor != a->streams[side].ids && rd_port_may_hold_ids(&a->runs[side], tensor);
}

/* B's integer input with as many elements, and with the same name if there is one such. RD_NONE if it is not clear. */
static uint32_t counterpart_of(const struct aligning *a, uint32_t input, bool *has_same_name)
{
    const struct rd_port_run *run = &a->runs[1];
    uint32_t found = RD_NONE, count = 0;
    for (uint32_t i = run->passes->first, end = rd_port_end_of_inputs(run, run->passes); i < end; i++) {
        if (!is_other_input(a, 1, i) ||
            rd_kept_elements(run->tensors[i].record) != rd_kept_elements(a->runs[0].tensors[input].record))
            continue;
        *has_same_name = !strcmp(rd_port_input_name(&a->runs[0], input), rd_port_input_name(run, i));
        if (*has_same_name)
            return i;
        found = i;
        count++;
    }
    return count == 1 ? found : RD_NONE;
}

/* An encoder with a decoder has a second tensor of ids. One with the shape of the first may differ with the padding. */
static int check_other_inputs(struct aligning *a, struct rd_error *err)
{
    struct rd_alignment *result = a->result;
    const struct rd_port_run *run = &a->runs[0];
    bool is_padded_alike = true;
    for (size_t i = 0; i < result->segments->count; i++)
        is_padded_alike &= result->tokens[i].cell[0] == result->tokens[i].cell[1];
    is_padded_alike &= !memcmp(&run->passes->grid, &a->runs[1].passes->grid, sizeof(struct rd_grid));
    int rc = 0;
    for (uint32_t i = run->passes->first, end = rd_port_end_of_inputs(run, run->passes); i < end && rc == 0; i++) {
        bool has_same_name = false;
        uint32_t other = is_other_input(a, 0, i) ? counterpart_of(a, i, &has_same_name) : RD_NONE;
        bool goes_with_tokens = rd_port_width(run, i) == run->passes->grid.length;
        if (other == RD_NONE || (goes_with_tokens && (!is_padded_alike || !has_same_name)))
            continue;
        bool is_sure = has_same_name && result->segments->is_plain;
        rc = compare_integers(a, (const uint32_t[]){i, other}, is_sure ? &result->mismatch : &result->other_input, err);
    }
    if (result->mismatch.is_set)
        result->segment_count = 0;
    return rc;
}

static int align_streams(struct aligning *a, struct rd_error *err)
{
    struct rd_alignment *result = a->result;
    bool has_tokens = count_real(&a->streams[0]) && count_real(&a->streams[1]);
    result->ids_of_a = a->streams[0].ids;
    result->has_ids = has_tokens && a->streams[0].ids != RD_NONE && a->streams[1].ids != RD_NONE;
    if (has_tokens)
        guess_padding(a);
    if (!result->has_ids && !(has_tokens && streams_agree(a)))
        return pair_whole_passes(a) < 0 ? rd_fail_memory(err) : 0;
    for (int side = 0; side < 2; side++) {
        result->real_tokens[side] = count_real(&a->streams[side]);
        result->padding[side] = a->streams[side].count - result->real_tokens[side];
    }
    if (pair_tokens(a) < 0 || cut_segments(a) < 0)
        return rd_fail_memory(err);
    return result->has_ids && result->segment_count && !result->mismatch.is_set ? check_other_inputs(a, err) : 0;
}

int rd_align_tokens(struct rd_alignment *alignment, struct rd_port_run runs[2], struct rd_error *err)
{
    struct aligning a = {.result = alignment, .runs = runs};
    int rc = rd_token_stream_read(&a.streams[0], &runs[0], err);
    if (rc == 0)
        rc = rd_token_stream_read(&a.streams[1], &runs[1], err);
    if (rc == 0)
        rc = align_streams(&a, err);
    free(a.streams[0].tokens);
    free(a.streams[1].tokens);
    return rc;
}

void rd_alignment_free(struct rd_alignment *alignment)
{
    free(alignment->tokens);
    free(alignment->segments);
}
