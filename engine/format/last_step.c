/* Finding the last step that passes a filter, without reading the steps before it. */
#include "format/run.h"

#define WINDOW_GROWTH 64 /* Each window costs at least one index file, so there should be few. */

static int last_in_window(struct rd_run *run, const struct rd_filter *window, int64_t *step, struct rd_error *err)
{
    struct rd_cursor *cursor;
    const struct rd_record *record;
    int rc = rd_cursor_open(&cursor, run, window, err);
    while (rc >= 0 && (rc = rd_cursor_next(cursor, &record, err)) > 0)
        *step = rd_max(*step, record->step);
    rd_cursor_close(cursor);
    return rc;
}

int rd_run_last_step(struct rd_run *run, const struct rd_filter *filter, int64_t *step, struct rd_error *err)
{
    if (!run || !step)
        return rd_fail_null(err, run ? "step" : "run");
    *step = -1;
    struct rd_filter window;
    int rc = rd_filter_copy(&window, filter, err);
    if (rc < 0)
        return rc;
    int64_t first = rd_max(rd_max(window.first_step, run->status.first_step), 0);
    int64_t width = 1;
    window.flags |= RD_FILTER_STEPS;
    window.last_step = rd_min(window.last_step, run->status.last_step);
    while (rc == 0 && *step < 0 && window.last_step >= first) {
        window.first_step = rd_max(first, window.last_step - (width - 1));
        rc = last_in_window(run, &window, step, err);
        window.last_step = window.first_step - 1;
        width = width > INT64_MAX / WINDOW_GROWTH ? INT64_MAX : width * WINDOW_GROWTH;
    }
    rd_filter_free(&window);
    return rc;
}
