/* A graph has no ids of sequences, and its positions may be wrong. But its mask shows what each token attends to. A
 * token that attends to itself alone begins a sequence. One that also attends to the cell of a sequence's last token,
 * and to as many cells as that sequence has tokens, is its next. One thread at a time is within a step. */
#include "rows.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../task.h"

#define MAX_TAILS 256 /* llama.cpp has at most so many sequences at a time. */
#define F16_MINUS_INFINITY 0xfc00

/* The last token of a sequence. */
struct tail {
    const struct ggml_tensor *cache;
    int64_t cell, sequence, position;
};

static struct tail tails[MAX_TAILS]; /* The oldest comes first. */
static size_t tail_count;
static int64_t sequence_count;

/* One token's row of the mask. */
struct view {
    const struct ggml_tensor *mask;
    const char *row;
    int64_t first_cell; /* Of its stream. */
};

static bool attends(const struct view *view, int64_t cell)
{
    int64_t column = cell - view->first_cell;
    if (column < 0 || column >= view->mask->sizes[0])
        return false;
    if (view->mask->stride_bytes[0] == sizeof(uint16_t))
        return ((const uint16_t *)view->row)[column] != F16_MINUS_INFINITY;
    return ((const float *)view->row)[column] != -INFINITY;
}

static int64_t count_attended(const struct view *view)
{
    int64_t count = 0;
    for (int64_t column = 0; column < view->mask->sizes[0]; column++)
        count += attends(view, view->first_cell + column);
    return count;
}

static void remove_tail(size_t i)
{
    memmove(&tails[i], &tails[i + 1], (--tail_count - i) * sizeof(*tails));
}

/* Returns its sequence, which is -1 if that is not known. */
static int64_t follow(struct tail token, const struct view *view)
{
    for (size_t i = tail_count; i-- > 0;) {
        const struct tail *tail = &tails[i];
        bool is_before = tail->position + 1 == token.position && attends(view, tail->cell);
        if (tail->cache != token.cache || (!is_before && tail->cell != token.cell))
            continue;
        if (tail->cell != token.cell)
            token.sequence = tail->sequence;
        remove_tail(i);
    }
    if (token.position == 0)
        token.sequence = sequence_count++;
    if (token.sequence < 0 || !attends(view, token.cell))
        return -1;
    if (tail_count == MAX_TAILS)
        remove_tail(0);
    tails[tail_count++] = token;
    return token.sequence;
}

/* Returns whether every row is known. */
static bool fill_table(const struct rd_ggml_batch *batch, struct rd_token_row *table)
{
    const struct ggml_tensor *mask = batch->mask;
    int64_t count = batch->tokens->sizes[0], in_stream = count / mask->sizes[3];
    bool is_known = true;
    for (int64_t i = 0; i < count; i++) {
        int64_t cell = ((const int64_t *)batch->cells->data)[i];
        size_t offset =
            (size_t)(i / in_stream) * mask->stride_bytes[3] + (size_t)(i % in_stream) * mask->stride_bytes[1];
        struct view view = {
            .mask = mask,
            .row = (const char *)mask->data + offset,
            .first_cell = cell - cell % batch->cache->sizes[1],
        };
        struct tail token = {.cache = batch->cache, .cell = cell, .sequence = -1};
        token.position = count_attended(&view) - 1;
        table[i] = (struct rd_token_row){
            .sequence = follow(token, &view),
            .position = token.position,
            .token = ((const int32_t *)batch->tokens->data)[i],
        };
        is_known &= table[i].sequence >= 0;
    }
    return is_known;
}

static bool has_type(const struct rd_ggml_library *ggml, const struct ggml_tensor *tensor, const char *type)
{
    return tensor && strcmp(ggml->type_name(tensor->type), type) == 0;
}

static bool fits_together(const struct rd_ggml_library *ggml, const struct rd_ggml_batch *batch)
{
    bool has_mask = has_type(ggml, batch->mask, "f32") || has_type(ggml, batch->mask, "f16");
    if (!has_mask || !has_type(ggml, batch->tokens, "i32") || !has_type(ggml, batch->cells, "i64"))
        return false;
    int64_t count = batch->tokens->sizes[0], streams = batch->mask->sizes[3];
    if (count < 1 || streams < 1 || batch->mask->sizes[2] < 1 || batch->cache->sizes[1] < 1)
        return false;
    return batch->cells->sizes[0] == count && count % streams == 0 && count / streams <= batch->mask->sizes[1];
}

void rd_ggml_dump_rows(const struct rd_ggml_library *ggml, const struct rd_ggml_batch *batch)
{
    if (!rd_task_is_active() || !fits_together(ggml, batch))
        return;
    struct rd_tap *tap = rd_task_selected_tap(
        (struct rd_tap_info){.size = sizeof(struct rd_tap_info), .kind = RD_KIND_ROWS, .name = "rows"});
    const int64_t shape[] = {1, 1, batch->tokens->sizes[0], 3};
    struct rd_token_row *table = calloc((size_t)shape[2], sizeof(*table));
    if (!table) {
        tail_count = 0;
        if (tap)
            rd_task_skip(tap, "the host has no memory for the table of rows");
        return;
    }
    struct rd_tensor record = {.size = sizeof(record), .data = table, .shape = shape, .ndim = 4, .dtype = RD_I64};
    if (fill_table(batch, table) && tap)
        rd_task_dump(tap, record, NULL);
    free(table);
}
