#include "channel/error_cell.h"

#include <assert.h>
#include <sched.h>

/* ERROR: each `enter` pairs with the last `leave`, so one thread at a time uses the error. */
static bool enter(struct rd_error_cell *cell, enum rd_error_state from, enum rd_error_state to)
{
    return atomic_compare_exchange_strong_explicit(&cell->state, &from, to, memory_order_acquire, memory_order_relaxed);
}

static void leave(struct rd_error_cell *cell, enum rd_error_state from, enum rd_error_state to)
{
    enum rd_error_state before = atomic_exchange_explicit(&cell->state, to, memory_order_release);
    assert(before == from);
    (void)before;
}

bool rd_error_cell_set(struct rd_error_cell *cell, const struct rd_error *error)
{
    if (!enter(cell, RD_ERROR_EMPTY, RD_ERROR_WRITING))
        return false;
    cell->error = *error;
    leave(cell, RD_ERROR_WRITING, RD_ERROR_SET);
    return true;
}

int rd_error_cell_take(struct rd_error_cell *cell, struct rd_error *err)
{
    if (!enter(cell, RD_ERROR_SET, RD_ERROR_TAKING))
        return 0;
    int rc = rd_fail_with(err, &cell->error);
    leave(cell, RD_ERROR_TAKING, RD_ERROR_EMPTY);
    return rc;
}

int rd_error_cell_await(struct rd_error_cell *cell, struct rd_error *err)
{
    while (rd_relaxed_load(&cell->state) == RD_ERROR_WRITING)
        sched_yield();
    return rd_error_cell_get(cell, err);
}
