#include "format/replays.h"

#include <stdlib.h>

#define SOURCE "replay_of"

/* Returns NULL if the attachment is missing or damaged. */
static json_t *read_source(struct rd_run *run, const struct rd_filter *filter)
{
    void *data;
    size_t nbytes;
    if (rd_run_attachment(run, filter, SOURCE, &data, &nbytes, NULL) < 0)
        return NULL;
    json_t *source = json_loadb(data, nbytes, 0, NULL);
    free(data);
    return source;
}

bool rd_replays_wrote(struct rd_run *run)
{
    json_t *source = read_source(run, NULL);
    bool has_source = source;
    json_decref(source);
    return has_source;
}

static bool passes(struct rd_run *run, const struct rd_index_file *file, const struct rd_filter *wanted)
{
    const struct rd_summary *summary = &file->summary;
    if (!summary->records || !rd_filter_wants_rank(wanted, file->header.rank))
        return false;
    if (!rd_filter_wants_steps(wanted, summary->last_step, summary->last_step)) /* A replay runs only that step. */
        return false;
    if (!(wanted->flags & RD_FILTER_ATTEMPT))
        return true;
    struct rd_filter own = {
        .size = sizeof(own),
        .flags = RD_FILTER_RANK | RD_FILTER_ATTEMPT,
        .rank = file->header.rank,
        .attempt = file->header.attempt,
    };
    json_t *source = read_source(run, &own);
    json_int_t attempt = source ? rd_json_int(source, "attempt") : own.attempt;
    json_decref(source);
    return attempt == wanted->attempt;
}

int rd_replays_choose_latest(struct rd_run *run, struct rd_filter *filter, struct rd_error *err)
{
    struct rd_filter wanted;
    int rc = rd_filter_open(&wanted, filter, err);
    if (rc < 0)
        return rc;
    const struct rd_index_header *latest = NULL;
    for (const struct rd_rank *rank = run->ranks; rank < run->ranks + run->rank_count; rank++) {
        size_t count = rank->file_count;
        while (count && !passes(run, &rank->files[count - 1], &wanted))
            count--;
        /* Each rank numbers its own attempts, so only the clock orders two ranks' replays. */
        if (count && (!latest || rank->files[count - 1].header.start_ns > latest->start_ns))
            latest = &rank->files[count - 1].header;
    }
    rd_filter_close(&wanted);
    if (!latest)
        return rd_fail(err, -ENOENT, "%s has no replay of that step, rank and attempt: make one with ringdump.replay",
                       run->path);
    filter->flags = (filter->flags & ~RD_FILTER_ALL_ATTEMPTS) | RD_FILTER_RANK | RD_FILTER_ATTEMPT;
    filter->rank = latest->rank;
    filter->attempt = latest->attempt;
    return 0;
}
