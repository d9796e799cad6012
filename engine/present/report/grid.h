/* The report's heat map: a row for each tap, and columns of steps. A long run has several steps to a column. A cell
 * keeps the extremes of its records, over ranks and calls too, so that thinning hides no NaN and no spike. */
#ifndef RD_REPORT_GRID_H
#define RD_REPORT_GRID_H

#include "base/json.h"
#include "present/report/timeline.h"

#define RD_GRID_MOST_ROWS 20000

/* data.js has these two sets of bits too. */
enum rd_cell_bits {
    RD_CELL_RECORD = 1,
    RD_CELL_NUMBERS = 2,
    RD_CELL_NONFINITE = 4,
    RD_CELL_MASKED = 8,
    RD_CELL_LOST = 16,
    RD_CELL_ERROR = 32,
    RD_CELL_DIFFERS = 64,
    RD_CELL_NONFINITE_IN_B = 128,
    RD_CELL_OVERFLOW = 256, /* It is not finite, in a step that a loss scaler skipped. */
};
enum rd_column_marks { RD_MARK_LOSS = 1, RD_MARK_TRIGGER = 2, RD_MARK_SCALER = 4 };

struct rd_grid {
    struct rd_timeline columns;
    size_t row_count;
    int64_t stride;                /* The greatest common divisor of the gaps between steps, or 0 if there is none. */
    struct rd_column *open_column; /* It is that of `open_step`, or NULL. */
    int64_t open_step;
    bool lacks_memory; /* Something was left out. The report must fail if this is set. */
};

void rd_grid_init(struct rd_grid *grid);
void rd_grid_free(struct rd_grid *grid);

void rd_grid_add_row(struct rd_grid *grid);
/* Whether a step lies between the grid's first and last, and keeps to their stride. */
bool rd_grid_suits_step(const struct rd_grid *grid, int64_t step);

/* Each of these adds the step, if the grid lacks it. */
void rd_grid_add_record(struct rd_grid *grid, size_t row, const struct rd_record *record);
void rd_grid_add_bit(struct rd_grid *grid, size_t row, int64_t step, enum rd_cell_bits bit);
void rd_grid_add_error(struct rd_grid *grid, size_t row, int64_t step, double error);
/* Add steps whose records were dropped or skipped. `row` is negative if their tap is not known. */
void rd_grid_add_loss(struct rd_grid *grid, int row, struct rd_step_range steps);

/* Mark the columns of these steps, or the nearest one. */
void rd_grid_mark(struct rd_grid *grid, struct rd_step_range steps, uint8_t mark);

/* The `columns`, their `stride`, and the `cells` in base 64. Returns NULL for lack of memory. */
json_t *rd_grid_object(const struct rd_grid *grid);

#endif
