#include "answers/port/tokens.h"

#include <stdlib.h>
#include <string.h>

#include "model/rows.h"

struct aligning {
    struct rd_alignment *result;
    struct rd_port_run *runs;
    const struct rd_sequences *sequences[2];
    /* Each run's tokens as one stream: the numbers of their rows, sequence after sequence. */
    uint32_t *streams[2];
    size_t lengths[2];
};

const struct rd_kept *rd_ids_record(const struct rd_token_stream *stream, const struct rd_port_run *run, uint32_t pass)
{
    uint32_t tensor = stream->ids == RD_NONE ? RD_NONE : rd_port_same_in(run, stream->ids, pass);
    return tensor == RD_NONE ? run->passes[pass].rows[RD_ROWS_TAKEN_IN] : run->tensors[tensor].record;
}

static int add_token(struct aligning *a, const struct rd_sequence_row *const rows[2], uint32_t position)
{
    struct rd_alignment *result = a->result;
    if (!rd_grow(&result->tokens, &result->token_capacity, result->token_count + 1, sizeof(*result->tokens)))
        return -ENOMEM;
    result->tokens[result->token_count] = (struct rd_aligned_token){
        .pass = {rows[0]->pass, rows[1]->pass},
        .cell = {rows[0]->cell, rows[1]->cell},
        .row = {(uint32_t)(rows[0] - a->sequences[0]->rows), (uint32_t)(rows[1] - a->sequences[1]->rows)},
        .number = (uint32_t)result->token_count,
        .position = position,
    };
    result->token_count++;
    return 0;
}

/* Tokens that differ */

/* One run's token at a mismatch. The run has ended there if the sequence is NULL, or is no longer. */
struct place {
    const struct rd_sequence *sequence;
    uint32_t position;
};

static int64_t id_at(struct place place, uint32_t later)
{
    bool has_it = place.sequence && place.position + later < place.sequence->length;
    return has_it ? place.sequence->ids[place.position + later] : RD_UNKNOWN_TOKEN;
}

static uint32_t pass_at(const struct rd_sequences *sequences, struct place place)
{
    const struct rd_sequence_row *row = rd_row_taken_at(sequences, place.sequence, place.position);
    return row ? row->pass : place.sequence->last_pass;
}

/* Padding lies at the ends of a sequence. A lone token there is more likely a start token, unless it fills a batch. */
static bool may_be_padding(const struct aligning *a, const struct place at[2], int side)
{
    const struct rd_token_stream *stream = &a->result->streams[side];
    bool other_has_ended = id_at(at[!side], 0) == RD_UNKNOWN_TOKEN || (at[side].position && !at[!side].position);
    if (stream->states_padding || id_at(at[side], 0) == RD_UNKNOWN_TOKEN || (at[side].position && !other_has_ended))
        return false;
    return id_at(at[side], 0) == id_at(at[side], 1) ||
           (stream->is_batched && (other_has_ended || a->result->mismatch.shifted_side == side));
}

/* A token that differs may have changed all the others of its passes, and what the job did after those. */
static void drop_tokens_from(struct aligning *a, const uint32_t passes[2])
{
    struct rd_alignment *result = a->result;
    size_t kept = 0;
    for (const struct rd_aligned_token *token = result->tokens; token < result->tokens + result->token_count; token++) {
        if (token->pass[0] >= passes[0] && token->pass[1] >= passes[1])
            continue;
        result->tokens[kept] = *token;
        result->tokens[kept].number = (uint32_t)kept;
        kept++;
    }
    result->token_count = kept;
}

static void note_mismatch(struct aligning *a, const struct place at[2], uint32_t position)
{
    struct rd_token_mismatch *mismatch = &a->result->mismatch;
    *mismatch = (struct rd_token_mismatch){.is_set = true, .position = position, .shifted_side = -1};
    mismatch->is_of_masks = a->sequences[0]->cells_hash == a->sequences[1]->cells_hash &&
                            a->sequences[0]->padding + a->sequences[1]->padding > 0;
    uint32_t passes[2] = {0, 0};
    for (int side = 1; side >= 0; side--) {
        mismatch->sequences[side] = at[side].sequence;
        if (!at[side].sequence || at[side].position >= at[side].sequence->length)
            continue;
        passes[side] = pass_at(a->sequences[side], at[side]);
        mismatch->records[side] = rd_ids_record(&a->result->streams[side], &a->runs[side], passes[side]);
        mismatch->id[side] = id_at(at[side], 0);
        mismatch->sequence = (uint32_t)(at[side].sequence - a->sequences[side]->items);
        mismatch->is_generated |= at[side].position >= at[side].sequence->prompt_length;
        if (id_at(at[side], 1) != RD_UNKNOWN_TOKEN && id_at(at[side], 1) == id_at(at[!side], 0))
            mismatch->shifted_side = side;
    }
    if (may_be_padding(a, at, 0) || may_be_padding(a, at, 1))
        mismatch->doubt = RD_DOUBT_PADDING;
    if (a->result->engine < 0)
        drop_tokens_from(a, passes);
}

/* In order. This serves where it is not known at which tokens the sequences begin, or what their ids are. */

static const struct rd_sequence_row *row_in_stream(const struct aligning *a, int side, size_t at)
{
    return &a->sequences[side]->rows[a->streams[side][at]];
}

static int list_stream(struct aligning *a, int side)
{
    const struct rd_sequences *s = a->sequences[side];
    a->streams[side] = calloc(s->taken_count + 1, sizeof(uint32_t));
    if (!a->streams[side])
        return -ENOMEM;
    for (const struct rd_sequence *sequence = s->items; sequence < s->items + s->count; sequence++)
        for (uint32_t position = 0; position < sequence->length; position++)
            if (sequence->taken_rows[position])
                a->streams[side][a->lengths[side]++] = sequence->taken_rows[position] - 1;
    return 0;
}

/* A run that shows no mask has that of the other, if it has the same tokens in the same cells. */
static void share_padding(struct aligning *a, int side)
{
    const struct rd_sequences *other = a->sequences[!side];
    if (a->result->streams[side].states_padding || a->lengths[side] != a->lengths[!side] + other->padding)
        return;
    for (int is_sure = 0; is_sure < 2; is_sure++) {
        size_t found = 0;
        for (size_t i = 0; i < a->lengths[side] && found < a->lengths[!side]; i++) {
            const struct rd_sequence_row *x = row_in_stream(a, side, i), *y = row_in_stream(a, !side, found);
            if (x->pass != y->pass || x->cell != y->cell || !rd_ids_agree(x->id, y->id))
                continue;
            if (is_sure)
                a->streams[side][found] = a->streams[side][i];
            found++;
        }
        if (found < a->lengths[!side])
            return;
    }
    a->lengths[side] = a->lengths[!side];
    a->result->streams[side].sequences.padding = other->padding;
}

static size_t count_agreeing(const struct aligning *a)
{
    bool has_positions = a->result->streams[0].is_stated && a->result->streams[1].is_stated;
    size_t count = 0;
    for (; count < a->lengths[0] && count < a->lengths[1]; count++) {
        const struct rd_sequence_row *x = row_in_stream(a, 0, count), *y = row_in_stream(a, 1, count);
        if (!rd_ids_agree(x->id, y->id) || (has_positions && x->position != y->position))
            break;
    }
    return count;
}

static bool begins_sequence(const struct aligning *a, size_t at)
{
    for (int side = 0; side < 2 && at; side++)
        if (at < a->lengths[side] && row_in_stream(a, side, at)->sequence == row_in_stream(a, side, at - 1)->sequence)
            return false;
    return true;
}

/* The streams agree up to `at`, and one goes on. */
static void judge_rest(struct aligning *a, size_t at, uint32_t position)
{
    struct place places[2] = {{0}, {0}};
    for (int side = 0; side < 2; side++) {
        const struct rd_sequence_row *row = at < a->lengths[side] ? row_in_stream(a, side, at) : NULL;
        if (row)
            places[side] = (struct place){&a->sequences[side]->items[row->sequence], row->position};
    }
    int longer = at < a->lengths[1];
    bool goes_on_in_pass = position > 0 && row_in_stream(a, longer, at)->pass == row_in_stream(a, longer, at - 1)->pass;
    if (at < a->lengths[!longer] || (goes_on_in_pass && a->runs[!longer].pass_count == 1 && a->result->engine < 0))
        note_mismatch(a, places, position);
    else /* A decoder never takes in the last token that it generates. */
        a->result->leaves_some_out = !goes_on_in_pass || a->lengths[longer] > at + 1;
}

static int align_in_order(struct aligning *a, size_t count)
{
    uint32_t position = 0;
    for (size_t at = 0; at < count; at++) {
        const struct rd_sequence_row *rows[] = {row_in_stream(a, 0, at), row_in_stream(a, 1, at)};
        for (int side = 0; side < 2; side++)
            position = a->result->streams[side].is_stated ? rows[side]->position : position;
        if (add_token(a, rows, position) < 0)
            return -ENOMEM;
        position = begins_sequence(a, at + 1) ? 0 : position + 1;
    }
    if (count < a->lengths[0] || count < a->lengths[1])
        judge_rest(a, count, position);
    return 0;
}

/* By sequence */

/* Each time that the rollout took in a token counts, since an engine computes some again. */
static int align_two(struct aligning *a, int side, const struct rd_sequence *rollout, const struct rd_sequence *scorer)
{
    uint32_t common = rd_common_length(rollout, scorer), draft_pass = RD_NONE;
    for (uint32_t i = rollout->first_row; i < rollout->end_row; i++) {
        const struct rd_sequence_row *rows[2], *row = &a->sequences[side]->rows[i];
        if (row->index != RD_ROWS_TAKEN_IN || row->position >= common || row->pass == draft_pass)
            continue;
        rows[side] = row;
        rows[!side] = rd_row_taken_at(a->sequences[!side], scorer, row->position);
        if (!rd_ids_agree(row->id, rollout->ids[row->position]))
            draft_pass = row->pass;
        else if (rows[!side] && add_token(a, rows, row->position) < 0)
            return -ENOMEM;
    }
    return 0;
}

static void note_parting(struct aligning *a, int side, const struct rd_sequence *rollout,
                         const struct rd_sequence *scorer)
{
    uint32_t common = rd_common_length(rollout, scorer);
    struct place at[2];
    at[side] = (struct place){rollout, common};
    at[!side] = (struct place){scorer, common};
    note_mismatch(a, at, common);
}

/* A trainer may score a part of what an engine generated. Other runs must have all of each other's tokens. */
static void judge_ends(struct aligning *a, int side, const struct rd_matches *matches)
{
    struct rd_alignment *result = a->result;
    const struct rd_sequences *rollouts = a->sequences[side];
    bool has_generated = false, compares_generated = false;
    bool is_uneven = matches->count < rollouts->count || matches->spare_scorers ||
                     (matches->repeated_scorers && !rollouts->generates);
    for (size_t i = 0; i < rollouts->count && !result->mismatch.is_set; i++) {
        if (matches->scorers[i] == RD_NONE)
            continue;
        const struct rd_sequence *x = &rollouts->items[i], *y = &a->sequences[!side]->items[matches->scorers[i]];
        has_generated |= x->prompt_length < x->taken_length;
        compares_generated |= x->prompt_length < rd_min(x->taken_length, y->length);
        is_uneven |= x->taken_length > y->length || y->taken_length > x->taken_length + 1;
        if (!rollouts->generates && x->length != y->length && x->first_pass == x->last_pass &&
            y->first_pass == y->last_pass)
            note_parting(a, side, x, y);
    }
    if (!result->mismatch.is_set)
        result->leaves_some_out = result->engine < 0 ? is_uneven : has_generated && !compares_generated;
    result->leaves_some_out |= rollouts->headless > 0;
}

static int align_matches(struct aligning *a, int side, const struct rd_matches *matches)
{
    const struct rd_sequences *rollouts = a->sequences[side], *scorers = a->sequences[!side];
    int rc = 0;
    for (size_t i = 0; i < rollouts->count && rc == 0; i++) {
        bool is_odd = i == matches->odd_rollout && a->result->engine < 0;
        uint32_t scorer = is_odd ? matches->odd_scorer : matches->scorers[i];
        rc = scorer == RD_NONE ? 0 : align_two(a, side, &rollouts->items[i], &scorers->items[scorer]);
    }
    if (matches->odd_rollout != RD_NONE) {
        note_parting(a, side, &rollouts->items[matches->odd_rollout], &scorers->items[matches->odd_scorer]);
        if (!matches->is_odd_for_sure)
            a->result->mismatch.doubt = RD_DOUBT_SAMPLES;
    }
    judge_ends(a, side, matches);
    return rc;
}

static int align_by_sequence(struct aligning *a)
{
    int side = a->sequences[1]->generates || !a->sequences[0]->generates;
    side = a->result->engine < 0 ? side : a->result->engine;
    struct rd_matches matches;
    int rc = rd_match_sequences(&matches, a->sequences[side], a->sequences[!side]);
    if (rc == 0)
        rc = align_matches(a, side, &matches);
    rd_matches_free(&matches);
    return rc;
}

static int pair_tokens(struct aligning *a, size_t agreeing)
{
    struct rd_alignment *result = a->result;
    bool is_same = agreeing == a->lengths[0] && agreeing == a->lengths[1];
    bool has_samples = a->sequences[0]->has_samples || a->sequences[1]->has_samples;
    if (!result->has_ids || (is_same && !has_samples))
        return align_in_order(a, agreeing);
    int rc = align_by_sequence(a);
    bool are_stated = result->streams[0].is_stated && result->streams[1].is_stated &&
                      !(a->sequences[0]->headless && a->sequences[1]->headless);
    if (rc < 0 || (are_stated && !is_same) || result->token_count >= agreeing + !has_samples)
        return rc;
    result->token_count = 0;
    result->mismatch = (struct rd_token_mismatch){};
    result->leaves_some_out = false;
    return align_in_order(a, agreeing);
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
    struct rd_alignment *result = a->result;
    const struct rd_port_run *run = &a->runs[side];
    uint32_t *real_counts = calloc(run->pass_count + a->sequences[side]->count, sizeof(*real_counts));
    if (!real_counts)
        return -ENOMEM;
    for (size_t i = 0; i < a->lengths[side]; i++)
        real_counts[row_in_stream(a, side, i)->pass]++;
    for (struct rd_segment *s = result->segments; s < result->segments + result->segment_count; s++) {
        const struct rd_port_pass *pass = &run->passes[s->pass[side]];
        s->is_whole[side] = s->count == real_counts[s->pass[side]];
        s->is_plain &= s->count == pass->grid.batch_size * pass->grid.length;
    }
    uint32_t *token_counts = real_counts + run->pass_count; /* By sequence. */
    for (size_t i = 0; i < result->token_count; i++)
        result->compared[side] += token_counts[rd_aligned_row(result, &result->tokens[i], side)->sequence]++ == 0;
    free(real_counts);
    return 0;
}

static int cut_segments(struct aligning *a)
{
    struct rd_alignment *result = a->result;
    if (result->token_count)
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
        result->segments[result->segment_count - 1].is_plain &= token->cell[0] == token->cell[1];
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
    const struct rd_kept *records[] = {a->runs[0].tensors[tensors[0]].record, a->runs[1].tensors[tensors[1]].record};
    uint64_t count = rd_kept_elements(records[0]);
    uint32_t length = (uint32_t)rd_port_width(&a->runs[0], tensors[0]);
    int rc = rd_port_integers(&a->runs[0], records[0], &ids[0], err);
    if (rc == 0)
        rc = rd_port_integers(&a->runs[1], records[1], &ids[1], err);
    for (uint32_t i = 0; ids[0] && ids[1] && i < count && !mismatch->is_set; i++) {
        if (ids[0][i] == ids[1][i])
            continue;
        *mismatch = (struct rd_token_mismatch){
            .is_set = true,
            .records = {records[0], records[1]},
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
    return tensor != a->result->streams[side].ids && rd_port_may_hold_ids(&a->runs[side], tensor);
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
        *has_same_name = !strcmp(rd_port_input_name(&a->runs[0], a->runs[0].tensors[input].record),
                                 rd_port_input_name(run, run->tensors[i].record));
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

static int find_engine(const struct aligning *a)
{
    for (int side = 0; side < 2; side++)
        if (a->result->streams[side].is_stated && a->sequences[side]->generates && !a->sequences[!side]->generates)
            return side;
    return -1;
}

static int align_streams(struct aligning *a, struct rd_error *err)
{
    struct rd_alignment *result = a->result;
    if (list_stream(a, 0) < 0 || list_stream(a, 1) < 0)
        return rd_fail_memory(err);
    bool has_tokens = a->lengths[0] && a->lengths[1];
    result->has_ids = has_tokens && a->sequences[0]->has_ids && a->sequences[1]->has_ids;
    share_padding(a, 0);
    share_padding(a, 1);
    size_t agreeing = count_agreeing(a);
    if (!result->has_ids && !(has_tokens && agreeing == a->lengths[0] && agreeing == a->lengths[1]))
        return pair_whole_passes(a) < 0 ? rd_fail_memory(err) : 0;
    result->engine = result->has_ids ? find_engine(a) : -1;
    if (pair_tokens(a, agreeing) < 0 || cut_segments(a) < 0)
        return rd_fail_memory(err);
    bool begins_alike = result->segment_count && !result->segments->pass[0] && !result->segments->pass[1];
    return result->has_ids && begins_alike && !result->mismatch.is_set && result->engine < 0
               ? check_other_inputs(a, err)
               : 0;
}

int rd_align_tokens(struct rd_alignment *alignment, struct rd_port_run runs[2], struct rd_error *err)
{
    struct rd_token_stream *streams = alignment->streams;
    struct aligning a = {
        .result = alignment, .runs = runs, .sequences = {&streams[0].sequences, &streams[1].sequences}};
    alignment->engine = -1;
    int rc = rd_token_stream_read(&streams[0], &runs[0], err);
    if (rc == 0)
        rc = rd_token_stream_read(&streams[1], &runs[1], err);
    if (rc == 0)
        rc = align_streams(&a, err);
    free(a.streams[0]);
    free(a.streams[1]);
    return rc;
}

void rd_alignment_free(struct rd_alignment *alignment)
{
    free(alignment->tokens);
    free(alignment->segments);
    rd_sequences_free(&alignment->streams[0].sequences);
    rd_sequences_free(&alignment->streams[1].sequences);
}

/* Tensors that have only some of their pass's tokens */

uint32_t rd_cell_in(const struct rd_alignment *alignment, const struct rd_port_run *run, int side, uint32_t tensor,
                    const struct rd_aligned_token *token, struct rd_grid *grid)
{
    const struct rd_port_pass *pass = &run->passes[token->pass[side]];
    const struct rd_kept *record = run->tensors[tensor].record, *samples = pass->rows[RD_ROWS_SAMPLED];
    const int64_t *shape = rd_kept_shape(run->batch, record);
    *grid = pass->grid;
    if (samples && run->tensors[tensor].follows_samples &&
        rd_grid_dimensions(samples->ndim, rd_kept_shape(run->batch, samples), record->ndim, shape)) {
        const struct rd_sequence_row *row =
            rd_row_sampled_at(&alignment->streams[side].sequences, rd_aligned_sequence(alignment, token, side),
                              rd_aligned_row(alignment, token, side)->position + 1);
        *grid = (struct rd_grid){.batch_size = 1, .length = (uint32_t)(rd_kept_elements(samples) / RD_ROW_COLUMNS)};
        return row && row->pass == token->pass[side] ? row->cell : RD_NONE;
    }
    /* A model that is asked for only so many logits gives the last. */
    bool has_last = alignment->engine >= 0 && record->ndim == 3 && shape[0] == grid->batch_size && shape[1] > 0 &&
                    shape[1] < grid->length && shape[2] != grid->length;
    if (!has_last)
        return token->cell[side];
    uint32_t row = token->cell[side] / grid->length, back = grid->length - token->cell[side] % grid->length;
    grid->length = (uint32_t)shape[1];
    return back > grid->length ? RD_NONE : (row + 1) * grid->length - back;
}
