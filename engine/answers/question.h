/* What either diff is asked, beside its runs. */
#ifndef RD_ANSWERS_QUESTION_H
#define RD_ANSWERS_QUESTION_H

#include "format/index.h"
#include "model/precision.h"

#define RD_WORST 10 /* So many of the largest errors are listed. */

/* A listener is called for each record of run A that was compared. `error` is relative, and NaN if it is not known. */
struct rd_diff_listener {
    void (*on_pair)(struct rd_diff_listener *listener, const struct rd_tap_entry *tap, int64_t step, double error,
                    bool differs);
};

struct rd_question {
    struct rd_diff_options options; /* They have been checked. */
    enum rd_precision precision;    /* The one that they state, or EXACT. */
    const struct rd_filter *filter; /* These three may be NULL. */
    const struct rd_progress *progress;
    struct rd_diff_listener *listener;
    struct rd_error *err;
};

/* A filter's names are those of run A. If this is true, the other runs are not filtered by name. */
static inline bool rd_names_differ(const struct rd_diff_options *options)
{
    return options->names || options->flags & RD_DIFF_BY_VALUES;
}

#endif
