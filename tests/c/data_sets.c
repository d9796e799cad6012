/* A run's rows as a table, and the threads of a shuffled epoch. */
#include "dataset/collect.h"
#include "dataset/epoch.h"
#include "dataset/gather.h"
#include "support.h"

#define WIDTH 375 /* Rows of 3,000 bytes straddle extents and pages. */
#define STEPS 8
#define TOKENS 150
#define ROWS ((uint64_t)STEPS * TOKENS / 3 * 2)
#define ROW_COST_BYTES ((WIDTH + 1) * sizeof(int64_t))

/* Every third token is padding. Each element of another row is that row's number in the table. */
static struct rd_row_table *write_table(void)
{
    static int64_t values[TOKENS][WIDTH];
    struct rd_token_row tokens[TOKENS];
    struct rd_dumper *d = open_run("arena_size", "4MiB");
    struct rd_tap *grid;
    ok(rd_tap_get(d, &(struct rd_tap_info){.size = sizeof(struct rd_tap_info), .name = "rows", .kind = RD_KIND_ROWS},
                  &grid, &err));
    for (int64_t step = 0, number = 0; step < STEPS; step++) {
        for (int i = 0; i < TOKENS; i++) {
            tokens[i] = (struct rd_token_row){.sequence = step, .position = i % 3 ? number++ : -1};
            for (int j = 0; j < WIDTH; j++)
                values[i][j] = tokens[i].position;
        }
        int64_t shape[] = {TOKENS, RD_ROW_COLUMNS};
        struct rd_tensor tensor = {.size = sizeof(tensor), .data = tokens, .dtype = RD_I64, .ndim = 2, .shape = shape};
        ok(rd_step(d, step, &err));
        ok(rd_dump(grid, &tensor, &err));
        tensor.data = values;
        shape[1] = WIDTH;
        ok(rd_dump(tap_of(d, "x"), &tensor, &err));
    }
    ok(rd_close(d, -1, &err));
    struct rd_row_table *table;
    ok(rd_row_table_open(&table, "run", NULL, &(struct rd_field_choice){.name = "x", .kinds = 1}, 1, NULL, &err));
    expect_int(table->rows, ==, ROWS);
    return table;
}

/* Count each row that one reader gives. It stops after `most_blocks`. */
static int read_epoch(const struct rd_row_table *table, const struct rd_epoch_options *options, uint64_t most_blocks,
                      int *counts)
{
    struct rd_epoch *epoch;
    ok(rd_epoch_open(&epoch, table, options, &err));
    const struct rd_shuffle *s = rd_epoch_shuffle(epoch);
    int64_t (*values)[WIDTH] = calloc(s->blocks * s->block_rows, sizeof(*values));
    uint64_t *numbers = calloc(s->blocks * s->block_rows, sizeof(*numbers));
    int rc = 0;
    for (uint64_t block = s->first_block, lent = block; block < rd_min(s->blocks, most_blocks) && rc == 0; block++) {
        for (; rd_epoch_wants(epoch); lent++)
            rd_epoch_lend(epoch, (void *[]){values + lent * s->block_rows, numbers + lent * s->block_rows});
        rc = rd_epoch_take(epoch, 60 * RD_SECOND, &err);
        for (uint64_t i = 0, at = block * s->block_rows; rc == 0 && i < rd_block_rows(s, block); i++, at++) {
            expect_int(values[at][0], ==, numbers[at]);
            expect_int(values[at][WIDTH - 1], ==, numbers[at]);
            counts[numbers[at]]++;
        }
    }
    rd_epoch_close(epoch);
    free(values);
    free(numbers);
    return rc;
}

static const struct {
    const char *name;
    uint64_t batch_rows, buffer_rows;
    uint32_t ranks, workers;
} epochs[] = {
    {.name = "all in the buffer", .batch_rows = 64, .buffer_rows = 2 * ROWS, .ranks = 1, .workers = 1},
    {.name = "no buffer", .batch_rows = 33, .ranks = 1, .workers = 1},
    {.name = "many lanes and a short block", .batch_rows = 7, .buffer_rows = 500, .ranks = 1, .workers = 1},
    {.name = "ranks and workers", .batch_rows = 5, .buffer_rows = 40, .ranks = 3, .workers = 2},
    {.name = "a rank that splits a batch", .batch_rows = 19, .buffer_rows = 40, .ranks = 3, .workers = 4},
    {.name = "workers without a batch", .batch_rows = 300, .ranks = 2, .workers = 3},
};

START_TEST(an_epoch_gives_each_row_once)
{
    struct rd_row_table *table = write_table();
    struct rd_epoch_options options = {.batch_rows = ROW(epochs)->batch_rows,
                                       .seed = (uint64_t)_i,
                                       .buffer_bytes = ROW(epochs)->buffer_rows * ROW_COST_BYTES,
                                       .world_size = ROW(epochs)->ranks,
                                       .worker_count = ROW(epochs)->workers};
    int counts[ROWS] = {};
    for (options.rank = 0; options.rank < options.world_size; options.rank++)
        for (options.worker = 0; options.worker < options.worker_count; options.worker++)
            ok(read_epoch(table, &options, UINT64_MAX, counts));
    for (size_t i = 0; i < ROWS; i++)
        expect_int(counts[i], ==, 1);
    rd_row_table_free(table);
}
END_TEST

START_TEST(an_epoch_can_end_early_or_at_damage)
{
    struct rd_row_table *table = write_table();
    struct rd_epoch_options options = {
        .batch_rows = 8, .buffer_bytes = 100 * ROW_COST_BYTES, .world_size = 1, .worker_count = 1};
    int counts[ROWS] = {};
    ok(read_epoch(table, &options, 2, counts));
    const struct rd_stored *stored = &table->fields->records[3];
    flip_byte("run/rank-00000/000001.safetensors", (off_t)(stored->file_offset + stored->nbytes - 1));
    fails(read_epoch(table, &options, UINT64_MAX, counts), EBADMSG, "x at step 3 is damaged");
    int64_t rows[2][WIDTH];
    ok(rd_gather_rows(table, 0, (uint64_t[]){ROWS - 1, 58}, 2, rows, NULL, &err));
    expect_int(rows[0][0], ==, ROWS - 1);
    expect_int(rows[1][WIDTH - 1], ==, 58);
    fails(rd_gather_rows(table, 0, (uint64_t[]){4 * ROWS / STEPS - 1}, 1, rows, NULL, &err), EBADMSG, "x at step 3");
    rd_row_table_free(table);
}
END_TEST

void data_set_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "data_sets", NULL);
    add_table(tc, an_epoch_gives_each_row_once, epochs);
    tcase_add_test(tc, an_epoch_can_end_early_or_at_damage);
}
