#include "answers/port/scores.h"

#include <stdlib.h>

#define MOST_JOINED_PASSES 64 /* A trainer may join the results of so many micro-batches, and dump them as one. */
#define ROUNDED_ZERO 1e-3     /* A log-probability may be so far above 0. */
#define CHUNK_ELEMENTS 1024

static const struct rd_facts *facts_of(const struct rd_port_run *run, uint32_t tensor)
{
    return rd_kept_facts(run->batch, run->tensors[tensor].record);
}

static bool may_be_logprobs(const struct rd_port_run *run, uint32_t tensor)
{
    const struct rd_kept *record = run->tensors[tensor].record;
    if (!rd_is_float(record->dtype) || !rd_port_is_readable(&run->tensors[run->tensors[tensor].original]) ||
        rd_kept_elements(record) > RD_MOST_TOKENS)
        return false;
    bool is_dumped = rd_port_tap(run, tensor)->kind == RD_KIND_TENSOR;
    bool has_one_each = rd_port_has_one_value_each(run, tensor);
    if (facts_of(run, tensor)->sampling)
        return facts_of(run, tensor)->sampling == RD_SAMPLING_LOGPROBS && (is_dumped || has_one_each);
    return is_dumped && record->ndim && (record->ndim <= 2 || has_one_each) && record->has_stats &&
           record->stats.finite && record->stats.max.f <= ROUNDED_ZERO && record->stats.min.f < 0;
}

void rd_port_mark_scores(struct rd_port *port)
{
    for (struct rd_port_run *run = port->runs; run < port->runs + 2; run++)
        for (uint32_t i = 0; i < run->tensor_count; i++)
            run->tensors[i].is_score = may_be_logprobs(run, i) || facts_of(run, i)->sampling == RD_SAMPLING_TEMPERATURE;
}

/* Logits */

static uint32_t tensor_with_role(const struct rd_port_run *run, uint32_t pass, enum rd_sampling role)
{
    for (uint32_t i = run->passes[pass].end; i-- > run->passes[pass].first;)
        if (facts_of(run, i)->sampling == role)
            return i;
    return RD_NONE;
}

/* The model of an engine that has a sampler ends before its logits. Any other's main output is taken for them, unless
 * it is as wide as that end. A run with no model has them last, if they are as wide as the other run's. */
static uint32_t find_logits(const struct rd_port *port, int side, const uint32_t passes[2])
{
    const struct rd_port_run *run = &port->runs[side], *other = &port->runs[!side];
    const struct rd_token_stream *streams = port->common->alignment.streams;
    uint32_t stated = tensor_with_role(run, passes[side], RD_SAMPLING_LOGITS);
    if (stated != RD_NONE || streams[side].sequences.has_samples)
        return stated;
    uint32_t others = tensor_with_role(other, passes[!side], RD_SAMPLING_LOGITS);
    if (others != RD_NONE) {
        uint32_t last = rd_port_last_in(port, side, passes[side], 2);
        return last != RD_NONE && rd_port_width(run, last) == rd_port_width(other, others) ? last : RD_NONE;
    }
    uint32_t main = rd_port_main_output(run, &run->passes[passes[side]]);
    uint32_t end =
        streams[!side].sequences.has_samples ? rd_port_main_output(other, &other->passes[passes[!side]]) : RD_NONE;
    return main != RD_NONE && end != RD_NONE && rd_port_width(run, main) == rd_port_width(other, end) ? RD_NONE : main;
}

/* The running sums of a softmax. */
struct softmax {
    double largest, sum, moment;
};

static void add_logits(struct softmax *s, const double *logits, size_t count, double factor)
{
    for (size_t i = 0; i < count; i++) {
        double scaled = factor * logits[i];
        if (scaled == -INFINITY)
            continue;
        if (scaled > s->largest) {
            double shrink = exp(s->largest - scaled);
            *s = (struct softmax){.largest = scaled, .sum = s->sum * shrink, .moment = s->moment * shrink};
        }
        double share = expf((float)(scaled - s->largest));
        s->sum += share;
        s->moment += share * logits[i];
    }
}

/* Only the token's row is read, as all the logits of a batch may not fit in memory. */
static int compute(struct rd_port *port, int side, uint32_t tensor, const struct rd_aligned_token *token, int64_t id,
                   double factor, struct rd_logprob *logprob)
{
    struct rd_port_run *run = &port->runs[side];
    struct rd_grid grid;
    *logprob = (struct rd_logprob){};
    uint32_t cell = rd_cell_in(&port->common->alignment, run, side, tensor, token, &grid);
    const struct rd_kept *record = run->tensors[run->tensors[tensor].original].record;
    uint64_t width = (uint64_t)rd_port_width(run, tensor);
    if (cell == RD_NONE || record->payload != RD_PAYLOAD_PRESENT || !rd_dtype_numeric(record->dtype) ||
        (uint64_t)id >= width || facts_of(run, tensor)->function_hash ||
        rd_kept_elements(record) != width * grid.batch_size * grid.length)
        return 0;
    struct softmax softmax = {.largest = -INFINITY};
    double logits[CHUNK_ELEMENTS], own = NAN;
    for (uint64_t done = 0, count; done < width; done += count) {
        count = rd_min(width - done, CHUNK_ELEMENTS);
        int rc = rd_port_widen(run, record, cell * width + done, logits, &count, port->err);
        if (rc < 0 || !count)
            return rc;
        add_logits(&softmax, logits, count, factor);
        own = (uint64_t)id - done < count ? logits[(uint64_t)id - done] : own;
    }
    *logprob = (struct rd_logprob){
        .is_known = true,
        .value = factor * own - softmax.largest - log(softmax.sum),
        .slope = own - softmax.moment / softmax.sum,
    };
    return 0;
}

int rd_score_again(const struct rd_scores *scores, const struct rd_score *score, int shift, double factor,
                   struct rd_logprob *logprob)
{
    const struct rd_alignment *alignment = &scores->port->common->alignment;
    int side = scores->trainer;
    const struct rd_sequence_row *row =
        rd_row_taken_at(&alignment->streams[side].sequences, rd_aligned_sequence(alignment, score->token, side),
                        rd_aligned_row(alignment, score->token, side)->position + (uint32_t)shift);
    *logprob = (struct rd_logprob){};
    if (!row || row->pass != scores->pass || scores->logits == RD_NONE)
        return 0;
    struct rd_aligned_token token = *score->token;
    token.cell[side] = row->cell;
    return compute(scores->port, side, scores->logits, &token, score->id, factor, logprob);
}

/* The engine's */

/* Its value in a tensor with one for each row that was sampled from. An engine that lists no samples has one a row. */
static int read_sampled(struct rd_port *port, uint32_t tensor, const struct rd_aligned_token *token, double *value,
                        bool *has_value)
{
    int side = port->common->alignment.engine;
    struct rd_port_run *run = &port->runs[side];
    *has_value = false;
    if (tensor == RD_NONE || !rd_port_is_readable(&run->tensors[run->tensors[tensor].original]))
        return 0;
    struct rd_grid grid;
    uint32_t cell = rd_cell_in(&port->common->alignment, run, side, tensor, token, &grid);
    uint64_t count = rd_kept_elements(run->tensors[tensor].record);
    if (cell != RD_NONE && !run->tensors[tensor].follows_samples && count == grid.batch_size)
        cell = (cell + 1) % grid.length ? RD_NONE : cell / grid.length;
    else if (count != (uint64_t)grid.batch_size * grid.length)
        return 0;
    const float *values = NULL;
    int rc = cell == RD_NONE ? 0 : rd_port_values(run, tensor, &values, port->err);
    if (values)
        *value = values[cell];
    *has_value = values != NULL;
    return rc;
}

/* What one pass of the engine has of its sampler. Each may be RD_NONE. */
struct sampler {
    uint32_t pass, logprobs, temperatures, logits;
};

static struct sampler find_sampler(const struct rd_port *port, const struct rd_aligned_token *token)
{
    int side = port->common->alignment.engine;
    const struct rd_port_run *run = &port->runs[side];
    uint32_t pass = token->pass[side];
    struct sampler sampler = {
        .pass = pass,
        .logprobs = tensor_with_role(run, pass, RD_SAMPLING_LOGPROBS),
        .temperatures = tensor_with_role(run, pass, RD_SAMPLING_TEMPERATURE),
        .logits = find_logits(port, side, token->pass),
    };
    for (uint32_t i = run->passes[pass].end; i-- > run->passes[pass].first && sampler.logprobs == RD_NONE;)
        if (run->tensors[i].is_score && i != sampler.temperatures)
            sampler.logprobs = i;
    return sampler;
}

static int read_engine(struct rd_scores *scores, struct rd_score *score, const struct sampler *sampler)
{
    struct rd_port *port = scores->port;
    const struct rd_port_run *run = &port->runs[!scores->trainer];
    bool has_temperature;
    int rc = read_sampled(port, sampler->temperatures, score->token, &score->temperature, &has_temperature);
    /* A sampler takes the likeliest token at 0, and leaves the logits as they are. */
    score->temperature =
        has_temperature && score->temperature > 0 && isfinite(score->temperature) ? score->temperature : 1;
    score->reported_temperature = 1;
    if (rc == 0)
        rc = read_sampled(port, sampler->logprobs, score->token, &score->values[RD_SCORE_ENGINE],
                          &score->has[RD_SCORE_ENGINE]);
    if (score->has[RD_SCORE_ENGINE]) {
        scores->engine_reports = true;
        score->engine_record = run->tensors[sampler->logprobs].record;
        score->is_processed = facts_of(run, sampler->logprobs)->is_processed;
        score->reported_temperature = score->is_processed ? score->temperature : 1;
    } else if (rc == 0 && sampler->logits != RD_NONE) {
        struct rd_logprob logprob;
        rc = compute(port, !scores->trainer, sampler->logits, score->token, score->id, 1, &logprob);
        score->engine_record = run->tensors[sampler->logits].record;
        score->has[RD_SCORE_ENGINE] = logprob.is_known;
        score->values[RD_SCORE_ENGINE] = logprob.value;
    }
    return rc;
}

/* The trainer's own */

/* The ways in which a trainer lays out one value for each token. The first three are a row for each sequence. */
enum layout {
    AT_TARGETS,     /* The row ends with the pass's last token, as in [batch, length - 1]. */
    AT_SOURCES,     /* It ends with what follows that. */
    BY_COMPLETION,  /* It begins with the first sampled token. */
    FLAT_SOURCES,   /* Every token but the padding, with the value of what follows it. */
    FLAT_TARGETS,   /* The same, with its own. */
    FLAT_FOLLOWERS, /* Every token but each sequence's first. */
    FLAT_SAMPLES,   /* Only the sampled tokens. */
    LAYOUT_END
};

/* The tokens of the trainer's passes. */
struct pass_size {
    uint32_t tokens, sequences;
    uint32_t longest; /* Of the sequences. */
};

struct candidate {
    uint32_t tensor;
    const float *values;
    int64_t count, rows; /* It has so many values, and its first dimension is so long. */
    int64_t later_rows;  /* So many sequences came between this pass and the tensor. */
    struct pass_size size;
};

/* The index of a token's value, or -1. */
static int64_t index_in_rows(const struct rd_scores *scores, const struct candidate *c, const struct rd_score *score,
                             enum layout layout, int shift)
{
    const struct rd_alignment *alignment = &scores->port->common->alignment;
    const struct rd_sequence *rollout = rd_aligned_sequence(alignment, score->token, !scores->trainer);
    struct rd_grid grid = scores->port->runs[scores->trainer].passes[scores->pass].grid;
    int64_t own_rows = layout == BY_COMPLETION ? c->size.sequences : grid.batch_size;
    bool is_flat = c->rows == c->count;
    int64_t rows = is_flat ? own_rows : c->rows;
    int64_t first_row = rows - c->later_rows - own_rows, width = c->count / rows;
    if (first_row < 0 || c->count % rows || (first_row && own_rows != c->size.sequences))
        return -1;
    bool is_packed = layout != BY_COMPLETION && c->size.sequences > grid.batch_size;
    if ((is_packed || (is_flat && rows > 1)) && (layout == BY_COMPLETION || width + 1 < grid.length))
        return -1;
    if (layout == BY_COMPLETION && rollout->prompt_length > 1 && (width == grid.length || width + 1 == grid.length))
        return -1;
    int64_t row = layout == BY_COMPLETION ? score->sequence_number : score->cell / grid.length;
    int64_t column = (int64_t)score->token->position + 1 - rollout->prompt_length;
    if (layout != BY_COMPLETION)
        column = score->cell % grid.length + (layout == AT_TARGETS) - (grid.length - width);
    bool takes_last = rd_aligned_sequence(alignment, score->token, scores->trainer)->length >= rollout->length;
    if (layout == AT_SOURCES && takes_last && width != grid.length)
        return -1;
    column += shift;
    return column < 0 || column >= width ? -1 : (first_row + row) * width + column;
}

static int64_t index_of(const struct rd_scores *scores, const struct candidate *c, const struct rd_score *score,
                        enum layout layout, int shift)
{
    const struct rd_sequence *rollout =
        rd_aligned_sequence(&scores->port->common->alignment, score->token, !scores->trainer);
    int64_t neighbour = (int64_t)score->token->position + 1 + shift;
    /* A trainer has no value for a token that it has cut off, and may have masked all but the sampled ones. */
    if (!score->is_taken_in || neighbour < rollout->prompt_length || neighbour >= rollout->length)
        return -1;
    if (layout < FLAT_SOURCES)
        return index_in_rows(scores, c, score, layout, shift);
    int64_t count = c->size.tokens, index = score->real_number + (layout == FLAT_TARGETS);
    if (layout == FLAT_FOLLOWERS) {
        count -= c->size.sequences;
        index -= score->sequence_number;
    } else if (layout == FLAT_SAMPLES) {
        count = scores->items[scores->count - 1].sampled_number + 1;
        index = score->sampled_number;
    }
    index += shift;
    return count == c->count && !c->later_rows && index >= 0 && index < count ? index : -1;
}

/* The mean gap to the engine, or NaN if the layout does not fit. A shift leaves a token of each row without a value. */
static double gap_in(const struct rd_scores *scores, const struct candidate *c, enum layout layout, int shift)
{
    double sum = 0;
    size_t count = 0;
    for (const struct rd_score *score = scores->items; score < scores->items + scores->count; score++) {
        if (score->is_taken_in && index_of(scores, c, score, layout, 0) < 0)
            return NAN;
        int64_t index = index_of(scores, c, score, layout, shift);
        if (index < 0 || !score->has[RD_SCORE_ENGINE])
            continue;
        sum += rd_score_gap(c->values[index], score->values[RD_SCORE_ENGINE]);
        count++;
    }
    return count > (shift != 0) ? sum / (double)count : NAN;
}

/* Keep a candidate's values wherever they are nearer to the engine's than the best so far. A role counts for more. */
static void try_candidate(struct rd_scores *scores, const struct candidate *c, double least[RD_SCORE_END])
{
    const struct rd_port_run *run = &scores->port->runs[scores->trainer];
    bool is_stated = facts_of(run, c->tensor)->sampling;
    bool best_is_stated = scores->dumped != RD_NONE && facts_of(run, scores->dumped)->sampling;
    if (best_is_stated && !is_stated)
        return;
    for (enum layout layout = 0; layout < LAYOUT_END; layout++) {
        double gap = gap_in(scores, c, layout, 0);
        if (gap == 0 && !is_stated) /* A trainer may dump what the engine gave it, too. */
            return;
        if (!isnan(gap) && is_stated && !best_is_stated)
            least[RD_SCORE_DUMPED] = least[RD_SCORE_SHIFTED] = NAN;
    }
    for (enum layout layout = 0; layout < LAYOUT_END; layout++) {
        for (int shift = -1; shift <= 1; shift++) {
            enum rd_score_source source = shift ? RD_SCORE_SHIFTED : RD_SCORE_DUMPED;
            double gap = gap_in(scores, c, layout, shift);
            if (isnan(gap) || gap >= least[source])
                continue;
            least[source] = gap;
            scores->dumped = shift ? scores->dumped : c->tensor;
            for (struct rd_score *score = scores->items; score < scores->items + scores->count; score++) {
                int64_t index = index_of(scores, c, score, layout, shift);
                score->has[source] = index >= 0;
                score->values[source] = index >= 0 ? c->values[index] : 0;
            }
        }
    }
}

static bool lacks_padding(const struct rd_port_run *run, uint32_t pass)
{
    for (uint32_t i = run->passes[pass].first; i < run->passes[pass].end; i++)
        if (facts_of(run, i)->lacks_rows)
            return true;
    return false;
}

/* Whether it may have a column for each of the batch's, some of which are padding. */
static bool may_be_padded_grid(const struct candidate *c)
{
    if (c->rows == c->count)
        return false;
    int64_t width = c->count / c->rows;
    bool has_one_length = c->size.tokens == (uint64_t)c->size.sequences * c->size.longest;
    return width + 1 >= c->size.longest && !(has_one_length && width <= c->size.longest);
}

static int read_dumped(struct rd_scores *scores, const struct pass_size *sizes)
{
    struct rd_port_run *run = &scores->port->runs[scores->trainer];
    double least[RD_SCORE_END] = {NAN, NAN, NAN, NAN};
    struct candidate c = {.size = sizes[scores->pass]};
    bool is_grid_lost = lacks_padding(run, scores->pass);
    size_t end = rd_min(run->pass_count, (size_t)scores->pass + MOST_JOINED_PASSES);
    for (uint32_t pass = scores->pass; pass < end && scores->dumped == RD_NONE; pass++) {
        c.later_rows += pass == scores->pass ? 0 : sizes[pass].sequences;
        for (c.tensor = run->passes[pass].first; c.tensor < run->passes[pass].end; c.tensor++) {
            const struct rd_kept *record = run->tensors[c.tensor].record;
            if (!run->tensors[c.tensor].is_score || !may_be_logprobs(run, c.tensor))
                continue;
            c.count = (int64_t)rd_kept_elements(record);
            c.rows = record->ndim ? rd_kept_shape(run->batch, record)[0] : 1;
            if (is_grid_lost && c.count && may_be_padded_grid(&c))
                continue;
            int rc =
                c.later_rows && c.rows == c.count ? 0 : rd_port_values(run, c.tensor, &c.values, scores->port->err);
            if (rc < 0)
                return rc;
            if (c.values)
                try_candidate(scores, &c, least);
            c.values = NULL;
        }
    }
    return 0;
}

/* Listing them */

/* The id of the token that an engine's row gave, or RD_UNKNOWN_TOKEN. */
static int64_t sampled_from(const struct rd_alignment *alignment, const struct rd_aligned_token *token)
{
    int side = alignment->engine;
    const struct rd_sequences *sequences = &alignment->streams[side].sequences;
    const struct rd_sequence *rollout = rd_aligned_sequence(alignment, token, side);
    const struct rd_sequence *scorer = rd_aligned_sequence(alignment, token, !side);
    uint32_t next = rd_aligned_row(alignment, token, side)->position + 1;
    const struct rd_sequence_row *row = sequences->has_samples ? rd_row_sampled_at(sequences, rollout, next)
                                                               : rd_row_taken_at(sequences, rollout, next - 1);
    if (next < rollout->prompt_length || next >= rollout->length || !row || row->pass != token->pass[side])
        return RD_UNKNOWN_TOKEN;
    uint32_t scorers_next = rd_aligned_row(alignment, token, !side)->position + 1;
    bool is_scored =
        scorers_next < scorer->length ? scorer->ids[scorers_next] == rollout->ids[next] : next + 1 == rollout->length;
    return is_scored ? rollout->ids[next] : RD_UNKNOWN_TOKEN;
}

/* A token that the trainer took in. */
struct place {
    uint32_t pass, cell, sequence;
};

static int by_cell(const void *left, const void *right)
{
    const struct place *a = left, *b = right;
    return a->pass != b->pass ? (a->pass > b->pass) - (a->pass < b->pass) : (a->cell > b->cell) - (a->cell < b->cell);
}

static int by_trainers_cell(const void *left, const void *right, void *side)
{
    const struct rd_aligned_token *a = ((const struct rd_score *)left)->token,
                                  *b = ((const struct rd_score *)right)->token;
    int at = *(int *)side;
    int order = by_cell(&(struct place){.pass = a->pass[at], .cell = a->cell[at]},
                        &(struct place){.pass = b->pass[at], .cell = b->cell[at]});
    return order ? order : (a > b) - (a < b);
}

/* Count the tokens and the sequences of each pass, and give each score its numbers. */
static int number_scores(struct rd_scores *all, struct pass_size *sizes)
{
    const struct rd_sequences *sequences = &all->port->common->alignment.streams[all->trainer].sequences;
    struct place *places = calloc(sequences->row_count + 1, sizeof(*places));
    if (!places)
        return rd_fail_memory(all->port->err);
    size_t count = 0;
    for (const struct rd_sequence_row *row = sequences->rows; row < sequences->rows + sequences->row_count; row++)
        if (row->index == RD_ROWS_TAKEN_IN)
            places[count++] = (struct place){.pass = row->pass, .cell = row->cell, .sequence = row->sequence};
    qsort(places, count, sizeof(*places), by_cell);
    qsort_r(all->items, all->count, sizeof(*all->items), by_trainers_cell, &all->trainer);
    struct rd_score *score = all->items, *end = all->items + all->count;
    uint32_t sampled = 0, length = 0;
    for (const struct place *place = places; place < places + count; place++) {
        struct pass_size *size = &sizes[place->pass];
        sampled = size->tokens ? sampled : 0;
        bool begins = !size->tokens || place->sequence != place[-1].sequence;
        size->sequences += begins;
        length = begins ? 1 : length + 1;
        size->longest = rd_max(size->longest, length);
        const struct rd_score *first = score;
        for (; score < end && score->token->pass[all->trainer] == place->pass && score->cell == place->cell; score++) {
            score->real_number = size->tokens;
            score->sequence_number = size->sequences - 1;
            score->sampled_number = sampled;
        }
        sampled += score > first;
        size->tokens++;
    }
    free(places);
    return 0;
}

static int list_scores(struct rd_scores *all)
{
    const struct rd_alignment *alignment = &all->port->common->alignment;
    size_t capacity = 0;
    struct sampler sampler = {.pass = RD_NONE};
    int rc = 0;
    for (size_t i = 0; i < alignment->token_count && rc == 0; i++) {
        const struct rd_aligned_token *token = &alignment->tokens[i];
        int64_t id = sampled_from(alignment, token);
        if (id == RD_UNKNOWN_TOKEN)
            continue;
        if (!rd_grow(&all->items, &capacity, all->count + 1, sizeof(*all->items)))
            return rd_fail_memory(all->port->err);
        if (sampler.pass != token->pass[!all->trainer])
            sampler = find_sampler(all->port, token);
        all->items[all->count] = (struct rd_score){.token = token, .id = id, .cell = token->cell[all->trainer]};
        all->items[all->count].is_taken_in = rd_aligned_row(alignment, token, all->trainer)->position + 1 <
                                             rd_aligned_sequence(alignment, token, all->trainer)->length;
        rc = read_engine(all, &all->items[all->count++], &sampler);
        if (rc == 0)
            rc = rd_progress_tell(all->port->common->question.progress, i, alignment->token_count, all->port->err);
    }
    return rc;
}

static int read_trainer(struct rd_scores *scores, const struct pass_size *sizes)
{
    scores->dumped = RD_NONE;
    scores->logits = find_logits(scores->port, scores->trainer, scores->items->token->pass);
    int rc = read_dumped(scores, sizes);
    for (size_t i = 0; i < scores->count && rc == 0; i++) {
        struct rd_score *score = &scores->items[i];
        struct rd_logprob logprob = {};
        if (score->has[RD_SCORE_ENGINE])
            rc = rd_score_again(scores, score, 0, 1 / score->reported_temperature, &logprob);
        score->has[RD_SCORE_LOGITS] = logprob.is_known;
        score->values[RD_SCORE_LOGITS] = logprob.value;
        if (rc == 0)
            rc = rd_progress_tell(scores->port->common->question.progress, i, scores->count, scores->port->err);
    }
    return rc;
}

int rd_port_read_scores(struct rd_port *port, int (*visit)(void *arg, const struct rd_scores *scores), void *arg)
{
    struct rd_scores all = {.port = port, .trainer = !port->common->alignment.engine};
    struct pass_size *sizes = calloc(port->runs[all.trainer].pass_count, sizeof(*sizes));
    int rc = sizes ? list_scores(&all) : rd_fail_memory(port->err);
    if (rc == 0 && all.count)
        rc = number_scores(&all, sizes);
    for (size_t first = 0, end = 0; first < all.count && rc == 0; first = end) {
        struct rd_scores scores = all;
        scores.pass = all.items[first].token->pass[all.trainer];
        while (end < all.count && all.items[end].token->pass[all.trainer] == scores.pass)
            end++;
        scores.items += first;
        scores.count = end - first;
        rc = read_trainer(&scores, sizes);
        if (rc == 0)
            rc = visit(arg, &scores);
    }
    free(all.items);
    free(sizes);
    return rc;
}
