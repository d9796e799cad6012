#include "present/report/checks.h"

#define RECORDS_WORTH_A_THREAD 10000
#define PROGRESS_PERIOD_NS (100 * RD_MS)

static int check_runs(struct rd_report_checks *c, const struct rd_progress *progress, struct rd_error *err)
{
    int rc = 0;
    for (size_t i = 0; i < rd_countof(c->paths) && c->paths[i] && rc >= 0; i++) {
        struct rd_query query = {.filter = c->filters[i], .progress = progress};
        rc = rd_check_answer(c->paths[i], &query, &c->answers[i], err);
    }
    return rd_min(rc, 0);
}

/* The thread's results pass through pthread_join, so none of the atomics orders anything. */
static int note_progress(uint64_t done, uint64_t total, void *arg)
{
    struct rd_report_checks *c = arg;
    rd_relaxed_store(&c->done, done);
    rd_relaxed_store(&c->total, total);
    return rd_relaxed_load(&c->is_cancelled);
}

static void *run_thread(void *arg)
{
    struct rd_report_checks *c = arg;
    c->rc = check_runs(c, &(struct rd_progress){.report = note_progress, .arg = c}, &c->err);
    rd_relaxed_store(&c->is_done, 1);
    rd_futex_wake(&c->is_done);
    return NULL;
}

void rd_report_checks_begin(struct rd_report_checks *c, uint64_t records)
{
    c->has_thread =
        records >= RECORDS_WORTH_A_THREAD && rd_thread_start(&c->thread, "ringdump-check", run_thread, c) == 0;
}

int rd_report_checks_wait(struct rd_report_checks *c, const struct rd_progress *progress, struct rd_error *err)
{
    if (!c->has_thread)
        return check_runs(c, progress, err);
    while (!rd_relaxed_load(&c->is_done)) {
        int rc = rd_progress_tell(progress, rd_relaxed_load(&c->done), rd_relaxed_load(&c->total), err);
        if (rc < 0) {
            rd_report_checks_cancel(c);
            return rc;
        }
        rd_futex_wait(&c->is_done, 0, rd_now_ns() + PROGRESS_PERIOD_NS);
    }
    pthread_join(c->thread, NULL);
    return c->rc < 0 ? rd_fail_with(err, &c->err) : 0;
}

void rd_report_checks_cancel(struct rd_report_checks *c)
{
    rd_relaxed_store(&c->is_cancelled, true);
    if (c->has_thread)
        pthread_join(c->thread, NULL);
}
