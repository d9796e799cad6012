/* Questions that need only a part of a run: its last step that passes a filter, and what it has any record of. */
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

static int last_of_phase(struct rd_run *run, struct rd_filter window, uint32_t phase, int64_t *step,
                         struct rd_error *err)
{
    int64_t first = rd_max(rd_max(window.first_step, run->status.first_step), 0);
    int64_t width = 1;
    window.flags |= RD_FILTER_STEPS;
    window.phases = 1U << phase;
    window.last_step = rd_min(window.last_step, run->status.last_step);
    int rc = 0;
    while (rc == 0 && *step < 0 && window.last_step >= first) {
        window.first_step = rd_max(first, window.last_step - (width - 1));
        rc = last_in_window(run, &window, step, err);
        window.last_step = window.first_step - 1;
        width = width > INT64_MAX / WINDOW_GROWTH ? INT64_MAX : width * WINDOW_GROWTH;
    }
    return rc;
}

int rd_run_last_step(struct rd_run *run, const struct rd_filter *filter, int64_t *step, struct rd_error *err)
{
    if (!run || !step)
        return rd_fail_null(err, run ? "step" : "run");
    *step = -1;
    struct rd_filter checked;
    int rc = rd_filter_copy(&checked, filter, err);
    if (rc < 0)
        return rc;
    for (uint32_t phase = 0; phase < RD_PHASE_END && rc == 0 && *step < 0; phase++)
        if (rd_filter_wants_phase(&checked, phase))
            rc = last_of_phase(run, checked, phase, step, err);
    rd_filter_free(&checked);
    return rc;
}

int rd_run_has(struct rd_run *run, uint64_t kinds, uint64_t phases, struct rd_error *err)
{
    struct rd_filter filter = {
        .size = sizeof(filter), .flags = RD_FILTER_ALL_ATTEMPTS, .kinds = kinds, .phases = phases};
    struct rd_cursor *cursor;
    const struct rd_record *record;
    int rc = rd_cursor_open(&cursor, run, &filter, err);
    if (rc == 0)
        rc = rd_cursor_next(cursor, &record, err);
    rd_cursor_close(cursor);
    return rc;
}

int rd_run_main_phase(struct rd_run *run, const struct rd_filter *filter, struct rd_error *err)
{
    for (int phase = 0; phase < RD_PHASE_END; phase++) {
        int rc = rd_filter_wants_phase(filter, (uint32_t)phase) ? rd_run_has(run, 0, 1U << phase, err) : 0;
        if (rc != 0)
            return rc < 0 ? rc : phase;
    }
    return filter->phases ? __builtin_ctzll(filter->phases) : RD_PHASE_TRAINING;
}
