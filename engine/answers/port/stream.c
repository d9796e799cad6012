#include "answers/port/stream.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "model/rows.h"

/* One pass's tokens. */
struct grid {
    uint32_t batch_size, length;
    int64_t *ids;         /* Or NULL. */
    int64_t *mask;        /* Or NULL. It is 1 for a real token. */
    uint32_t mask_length; /* With a cache, the mask also covers the earlier passes. */
};

const char *rd_port_input_name(const struct rd_port_run *run, const struct rd_kept *record)
{
    const char *path = rd_kept_facts(run->batch, record)->path;
    return path && !isdigit((unsigned char)*path) ? path : rd_kept_tap(run->batch, record)->name;
}

bool rd_port_may_hold_ids(const struct rd_port_run *run, uint32_t tensor)
{
    const struct rd_port_tensor *t = &run->tensors[tensor];
    return rd_is_integer(t->record->dtype) && t->record->dtype != RD_BOOL && rd_port_is_readable(t) &&
           rd_kept_elements(t->record) <= RD_MOST_TOKENS;
}

uint32_t rd_port_end_of_inputs(const struct rd_port_run *run, const struct rd_port_pass *pass)
{
    uint32_t end = pass->first;
    while (end < pass->end &&
           (!rd_port_is_distinctive(&run->tensors[end]) || rd_port_tap(run, end)->kind == RD_KIND_INPUT))
        end++;
    return end;
}

/* What the values of an integer input are like, from the least likely to be tokens to the most. */
enum likeness { LIKE_A_MASK, LIKE_LABELS, LIKE_POSITIONS, LIKE_TOKENS };

static enum likeness likeness_of(const int64_t *values, uint64_t count)
{
    bool is_binary = count > 1, has_negative = false;
    uint64_t successors = 0;
    for (uint64_t i = 0; i < count; i++) {
        is_binary &= values[i] == 0 || values[i] == 1;
        has_negative |= values[i] < 0;
        successors += i && values[i] > INT64_MIN && values[i] - 1 == values[i - 1];
    }
    if (is_binary || has_negative)
        return is_binary ? LIKE_A_MASK : LIKE_LABELS;
    return 2 * successors >= count || count == 1 ? LIKE_POSITIONS : LIKE_TOKENS;
}

/* The tokens are the first input that looks most like them. Only the very first record may look like anything else. */
static int find_ids(struct rd_port_run *run, const struct rd_port_pass *pass, uint32_t *ids, struct rd_error *err)
{
    enum likeness best = LIKE_A_MASK;
    *ids = RD_NONE;
    for (uint32_t i = pass->first, end = rd_port_end_of_inputs(run, pass); i < end && best != LIKE_TOKENS; i++) {
        int64_t *values = NULL;
        int rc = rd_port_may_hold_ids(run, i) ? rd_port_integers(run, run->tensors[i].record, &values, err) : 0;
        if (rc < 0)
            return rc;
        enum likeness likeness = values ? likeness_of(values, rd_kept_elements(run->tensors[i].record)) : LIKE_A_MASK;
        free(values);
        if (likeness > best && (likeness == LIKE_TOKENS || i == pass->first)) {
            best = likeness;
            *ids = i;
        }
    }
    return 0;
}

static uint32_t last_size(const struct rd_port_run *run, uint32_t tensor)
{
    return (uint32_t)rd_port_width(run, tensor);
}

static int64_t mask_at(const struct grid *grid, uint32_t cell)
{
    return grid->mask[(size_t)(cell / grid->length + 1) * grid->mask_length - grid->length + cell % grid->length];
}

/* Whether the places at which the mask has this value all hold one id, as padding does. */
static bool hides_one_id(const struct grid *grid, int64_t value)
{
    const int64_t *first = NULL;
    for (uint32_t cell = 0; cell < grid->batch_size * grid->length; cell++) {
        if (mask_at(grid, cell) != value)
            continue;
        if (first && *first != grid->ids[cell])
            return false;
        first = &grid->ids[cell];
    }
    return true;
}

/* How its rows look. Padding lies at one end of each, and the longest sequence has none. */
struct outline {
    bool is_binary, has_ones, is_at_ends;
    bool any_begins_with_one, any_is_all_zeros;
};

static struct outline outline_of(const struct grid *grid)
{
    struct outline outline = {.is_binary = true, .is_at_ends = true};
    for (const int64_t *row = grid->mask; row < grid->mask + (size_t)grid->batch_size * grid->mask_length;
         row += grid->mask_length) {
        uint32_t changes = 0;
        for (uint32_t i = 0; i < grid->mask_length; i++) {
            outline.is_binary &= row[i] == 0 || row[i] == 1;
            outline.has_ones |= row[i] == 1;
            changes += i && row[i] != row[i - 1];
        }
        outline.is_at_ends &= changes <= 1;
        outline.any_begins_with_one |= row[0] == 1;
        outline.any_is_all_zeros |= row[0] == 0 && !changes;
    }
    return outline;
}

/* Check what has been read as a mask. Some have their ones at the padding, and are inverted. The types of tokens are
 * zeros and ones too, but each of their rows begins with a zero. */
static bool accept_mask(struct grid *grid)
{
    struct outline outline = outline_of(grid);
    if (!outline.is_binary || !outline.has_ones)
        return false;
    bool pads_at_zeros = grid->ids && hides_one_id(grid, 0), pads_at_ones = grid->ids && hides_one_id(grid, 1);
    bool is_inverted = grid->ids ? pads_at_ones && !pads_at_zeros : outline.any_is_all_zeros;
    if (is_inverted && outline.is_at_ends) {
        for (size_t i = 0; i < (size_t)grid->batch_size * grid->mask_length; i++)
            grid->mask[i] ^= 1;
        return true;
    }
    return (pads_at_zeros && !pads_at_ones) ||
           (outline.any_begins_with_one && (outline.is_at_ends || grid->mask_length > grid->length));
}

static int try_mask(struct grid *grid, struct rd_port_run *run, uint32_t tensor, struct rd_error *err)
{
    const struct rd_port_tensor *t = &run->tensors[tensor];
    if (!rd_port_is_readable(t) || rd_kept_elements(t->record) > RD_MOST_TOKENS || rd_kept_elements(t->record) == 1)
        return 0;
    struct grid masked = *grid;
    masked.mask_length = last_size(run, tensor);
    uint32_t rows = (uint32_t)rd_kept_elements(t->record) / masked.mask_length;
    if (!grid->batch_size && t->record->ndim <= 2) {
        masked.batch_size = rows;
        masked.length = masked.mask_length;
    }
    if (rows != masked.batch_size || masked.mask_length < masked.length)
        return 0;
    int rc = rd_port_integers(run, t->record, &masked.mask, err);
    if (masked.mask && accept_mask(&masked))
        *grid = masked;
    else
        free(masked.mask);
    return rc;
}

/* The rows of a convolution's output are channels, and few other tensors have so many. */
static bool is_usual_row_count(const struct rd_port_run *run, const struct rd_port_pass *pass, uint64_t rows)
{
    uint32_t all = 0, alike = 0;
    for (uint32_t i = pass->first; i < pass->end; i++) {
        if (!rd_port_is_distinctive(&run->tensors[i]))
            continue;
        all++;
        alike += rd_kept_elements(run->tensors[i].record) == rows * last_size(run, i);
    }
    return 4 * alike >= all;
}

/* A run with no ids most likely begins with its embeddings, as [batch, length, width] or [length, width]. */
static void guess_sizes(struct grid *grid, const struct rd_port_run *run, const struct rd_port_pass *pass)
{
    uint32_t first = pass->first;
    while (first < pass->end && !rd_port_is_distinctive(&run->tensors[first]))
        first++;
    if (first == pass->end || rd_kept_elements(run->tensors[first].record) > UINT32_MAX)
        return;
    const struct rd_kept *record = run->tensors[first].record;
    uint64_t rows = rd_kept_elements(record) / last_size(run, first);
    uint64_t length = record->ndim > 1 ? (uint64_t)rd_kept_shape(run->batch, record)[record->ndim - 2] : 1;
    bool is_image = record->ndim > 3 && rows / length != (uint64_t)rd_kept_shape(run->batch, record)[record->ndim - 3];
    if (rows > RD_MOST_TOKENS || is_image || !is_usual_row_count(run, pass, rows))
        return;
    grid->length = (uint32_t)length;
    grid->batch_size = (uint32_t)(rows / length);
}

static int read_grid(struct grid *grid, const struct rd_token_stream *stream, struct rd_port_run *run, uint32_t number,
                     struct rd_error *err)
{
    const struct rd_port_pass *pass = &run->passes[number];
    uint32_t ids = RD_NONE;
    int rc = 0;
    if (stream->ids == RD_NONE) {
        guess_sizes(grid, run, pass);
    } else {
        ids = rd_port_same_in(run, stream->ids, number);
        if (ids != RD_NONE && rd_port_may_hold_ids(run, ids))
            rc = rd_port_integers(run, run->tensors[ids].record, &grid->ids, err);
        if (!grid->ids)
            return rc;
        grid->length = last_size(run, ids);
        grid->batch_size = (uint32_t)rd_kept_elements(run->tensors[ids].record) / grid->length;
    }
    uint32_t end = rd_port_end_of_inputs(run, pass);
    for (uint32_t i = pass->first; i < end && rc == 0 && !grid->mask; i++)
        rc = i == ids ? 0 : try_mask(grid, run, i, err);
    return rc;
}

/* Decoding with no cache takes in all the earlier tokens again, and one more. */
static bool repeats(const struct grid *grid, const struct grid *before)
{
    if (!grid->ids || !before->ids || grid->batch_size != before->batch_size || grid->length != before->length + 1)
        return false;
    for (size_t row = 0; row < grid->batch_size; row++)
        if (memcmp(grid->ids + row * grid->length, before->ids + row * before->length,
                   before->length * sizeof(int64_t)) != 0)
            return false;
    return true;
}

static int explain(int rc, struct rd_error *err)
{
    if (rc != -E2BIG)
        return rc < 0 ? rd_fail_memory(err) : 0;
    return rd_fail(err, rc, "a run has over %u tokens, which is too many for this diff: choose some steps",
                   RD_MOST_TOKENS);
}

/* The rows of a batch go on from pass to pass while it decodes. */
struct batch_rows {
    uint32_t first_sequence;
    uint32_t *lengths; /* By row of the batch. */
};

/* The columns before `first_column` were taken in before. */
static int add_derived_table(struct rd_token_stream *stream, const struct grid *grid, uint32_t pass,
                             struct batch_rows *batch, uint32_t first_column)
{
    size_t cells = (size_t)grid->batch_size * grid->length;
    struct rd_token_row *rows = calloc(cells, sizeof(*rows));
    batch->lengths = batch->lengths ? batch->lengths : calloc(grid->batch_size, sizeof(*batch->lengths));
    for (uint32_t cell = 0; rows && batch->lengths && cell < cells; cell++) {
        bool is_new = cell % grid->length >= first_column && (!grid->mask || mask_at(grid, cell));
        rows[cell] = (struct rd_token_row){
            .sequence = batch->first_sequence + cell / grid->length,
            .position = is_new ? (int64_t)batch->lengths[cell / grid->length]++ : -1,
            .token = grid->ids ? grid->ids[cell] : RD_UNKNOWN_TOKEN,
        };
    }
    struct rd_rows_source source = {.pass = pass, .step = pass, .reloads = -1};
    int rc = rows && batch->lengths ? rd_sequences_add(&stream->sequences, rows, cells, source) : -ENOMEM;
    free(rows);
    stream->sequences.padding -= rc == 0 ? (size_t)grid->batch_size * first_column : 0;
    stream->states_padding |= grid->mask != NULL;
    stream->is_batched |= grid->batch_size > 1;
    return rc;
}

static int derive_tables(struct rd_token_stream *stream, struct rd_port_run *run, struct rd_error *err)
{
    struct grid before = {};
    struct batch_rows batch = {};
    int rc = 0;
    for (uint32_t pass = 0; pass < run->pass_count && rc == 0; pass++) {
        struct grid grid = {};
        rc = read_grid(&grid, stream, run, pass, err);
        bool is_repeat = repeats(&grid, &before);
        bool uses_cache = grid.batch_size == before.batch_size && (grid.length == 1 || grid.mask_length > grid.length);
        if (!is_repeat && !uses_cache) {
            free(batch.lengths);
            batch = (struct batch_rows){.first_sequence = batch.first_sequence + before.batch_size};
        }
        if (rc == 0 && grid.batch_size)
            rc = explain(add_derived_table(stream, &grid, pass, &batch, is_repeat ? before.length : 0), err);
        run->passes[pass].grid = (struct rd_grid){.batch_size = grid.batch_size, .length = grid.length};
        free(before.ids);
        free(grid.mask);
        before = grid;
        if (!grid.batch_size) {
            rd_sequences_free(&stream->sequences);
            break;
        }
    }
    free(before.ids);
    free(batch.lengths);
    return rc;
}

static int add_stated_table(struct rd_token_stream *stream, struct rd_port_run *run, uint32_t pass,
                            enum rd_rows_index index, struct rd_error *err)
{
    const struct rd_kept *record = run->passes[pass].rows[index];
    if (!record || !record->nbytes)
        return 0;
    size_t cells = rd_kept_elements(record) / RD_ROW_COLUMNS;
    if (cells > RD_MOST_TOKENS)
        return explain(-E2BIG, err);
    int64_t *values = NULL;
    int rc = record->payload == RD_PAYLOAD_PRESENT ? rd_port_integers(run, record, &values, err) : 0;
    if (!values) {
        stream->lacks_passes = true;
        return rc;
    }
    if (index == RD_ROWS_TAKEN_IN) {
        uint32_t length = (uint32_t)rd_kept_shape(run->batch, record)[record->ndim - 2];
        run->passes[pass].grid = (struct rd_grid){.batch_size = (uint32_t)cells / length, .length = length};
    }
    const struct rd_facts *facts = rd_kept_facts(run->batch, record);
    struct rd_rows_source source = {.pass = pass,
                                    .index = index,
                                    .step = record->step,
                                    .reloads = facts->counts_reloads ? facts->reloads : -1,
                                    .time_ns = record->time_ns};
    rc = explain(rd_sequences_add(&stream->sequences, (const struct rd_token_row *)values, cells, source), err);
    free(values);
    return rc;
}

static bool has_outputs(const struct rd_port_run *run, const struct rd_port_pass *pass)
{
    for (uint32_t i = pass->first; i < pass->end; i++)
        if (rd_port_tap(run, i)->kind == RD_KIND_OUTPUT)
            return true;
    return false;
}

static int read_tables(struct rd_token_stream *stream, struct rd_port_run *run, struct rd_error *err)
{
    int rc = 0;
    stream->states_padding = true;
    for (uint32_t pass = 0; pass < run->pass_count && rc == 0; pass++) {
        if (!run->passes[pass].rows[RD_ROWS_TAKEN_IN]) {
            stream->lacks_passes |= has_outputs(run, &run->passes[pass]);
            continue;
        }
        for (int index = 0; index <= RD_ROWS_SAMPLED && rc == 0; index++)
            rc = add_stated_table(stream, run, pass, index, err);
    }
    return rc;
}

int rd_token_stream_read(struct rd_token_stream *stream, struct rd_port_run *run, struct rd_error *err)
{
    *stream = (struct rd_token_stream){.ids = RD_NONE};
    for (size_t pass = 0; pass < run->pass_count; pass++)
        stream->is_stated |= run->passes[pass].rows[RD_ROWS_TAKEN_IN] != NULL;
    int rc = run->pass_count ? find_ids(run, run->passes, &stream->ids, err) : 0;
    if (rc == 0)
        rc = stream->is_stated ? read_tables(stream, run, err) : derive_tables(stream, run, err);
    return rc < 0 ? rc : explain(rd_sequences_finish(&stream->sequences), err);
}
