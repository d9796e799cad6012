/* `check` of a report's runs. It is the slowest of the answers, so a large run has it made on a thread of its own,
 * while the caller reads the run for the others. Only the caller's thread tells of progress. */
#ifndef RD_REPORT_CHECKS_H
#define RD_REPORT_CHECKS_H

#include "base/os.h"
#include "present/answers.h"

/* Set the first two members, and leave the rest zero. */
struct rd_report_checks {
    const char *paths[2]; /* The second is NULL if there is one run. */
    const struct rd_filter *filters[2];
    json_t *answers[2]; /* The caller releases these, once it has waited or cancelled. */

    pthread_t thread;
    bool has_thread;
    _Atomic uint32_t is_done;
    _Atomic bool is_cancelled;
    _Atomic uint64_t done, total;
    int rc;
    struct rd_error err;
};

/* `records` is how many the runs have. Exactly one of the two calls below must follow. */
void rd_report_checks_begin(struct rd_report_checks *checks, uint64_t records);
/* Returns 0 or an error. */
int rd_report_checks_wait(struct rd_report_checks *checks, const struct rd_progress *progress, struct rd_error *err);
void rd_report_checks_cancel(struct rd_report_checks *checks);

#endif
