/* A place for one error, which any thread may set or read without a lock. The first error stays.
 *
 *     EMPTY -> WRITING -> SET -> TAKING -> EMPTY
 *
 * A dumper's failure is only ever read, so its cell stays SET. */
#ifndef RD_CHANNEL_ERROR_CELL_H
#define RD_CHANNEL_ERROR_CELL_H

#include "base/os.h"

enum rd_error_state { RD_ERROR_EMPTY, RD_ERROR_WRITING, RD_ERROR_SET, RD_ERROR_TAKING };

struct rd_error_cell {
    _Atomic enum rd_error_state state;
    struct rd_error error;
};

/* Returns false if the cell has an error already. */
bool rd_error_cell_set(struct rd_error_cell *cell, const struct rd_error *error);
/* Return the error, if there is one, and empty the cell. */
int rd_error_cell_take(struct rd_error_cell *cell, struct rd_error *err);
/* As rd_error_cell_get, but wait for a thread that is setting the error just now. */
int rd_error_cell_await(struct rd_error_cell *cell, struct rd_error *err);

/* Return the error, or 0. Only for a cell that is never emptied. */
static inline int rd_error_cell_get(struct rd_error_cell *cell, struct rd_error *err)
{
    /* ERROR: pairs with the release in rd_error_cell_set. */
    if (atomic_load_explicit(&cell->state, memory_order_acquire) != RD_ERROR_SET)
        return 0;
    return rd_fail_with(err, &cell->error);
}

static inline bool rd_error_cell_empty(struct rd_error_cell *cell)
{
    return rd_relaxed_load(&cell->state) == RD_ERROR_EMPTY;
}

#endif
