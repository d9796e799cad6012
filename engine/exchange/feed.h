/* What a dashboard is sent: a run's timeline (model/timeline.h), each step once it is whole. One thread at a time.
 *
 * Steps rise, unless a step that was sent gets new records, as when a job is resumed. The feed then goes back to it. */
#ifndef RD_FEED_H
#define RD_FEED_H

#include "base/json.h"
#include "model/frontier.h"
#include "model/timeline.h"

struct rd_feed {
    const char *path;
    const struct rd_filter *filter;
    bool follows;
    struct rd_error err; /* Of the last call. */

    bool is_open;
    struct rd_timeline timeline;
    struct rd_frontier frontier;
    int64_t next_step;
    uint64_t live_ns; /* When the run was last seen with a writer, or first seen at all. */

    const struct rd_timeline_visitor *visitor;
    uint64_t lacking_shards; /* Values that were left out for that. */
    uint64_t norms_in_doubt;
    uint32_t most_passes;
    uint64_t most_gradient_copies;
    uint64_t least_norm_copies;    /* Of the norms of shards, or 0 if there are none. */
    struct rd_error first_unequal; /* Its message names the first weight or gradient whose replicas differ, if any. */
};

/* It borrows the path and the filter. One that follows may begin before there is a run. */
static inline struct rd_feed rd_feed_of(const char *path, const struct rd_filter *filter, bool follows)
{
    return (struct rd_feed){.path = path, .filter = filter, .follows = follows};
}

/* Visit the steps that have become whole. Returns 1 if more may come, and 0 once the run has no writer. Without
 * `follows`, the first call is the last. */
int rd_feed_poll(struct rd_feed *feed, const struct rd_timeline_visitor *visitor);
/* After the last poll: the caveats of caveats.h, with the feed's own. */
int rd_feed_caveats(struct rd_feed *feed, char **json);
void rd_feed_close(struct rd_feed *feed);

#endif
