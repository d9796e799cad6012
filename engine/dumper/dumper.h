/* A dumper: the parts that it owns, and its life from open to close. */
#ifndef RD_DUMPER_DUMPER_H
#define RD_DUMPER_DUMPER_H

#include "capture/selection.h"
#include "dumper/config_source.h"
#include "dumper/slowdown.h"
#include "writer/writer.h"

struct rd_dumper {
    struct rd_channel channel;
    struct rd_selection selection;
    struct rd_config_source *config_source;
    struct rd_rank_folder folder;
    struct rd_writer *writer;

    pthread_mutex_t attachment_lock;
    struct rd_attachments attachments;

    /* The options as they were at open. Only their numbers are valid, and `settings` has them rounded. */
    struct rd_settings given_settings;
    struct rd_settings settings;

    struct rd_slowdown slowdown;
    int64_t next_early_step;           /* 0 before the first rd_step, 1 within step 0, and 2 from then on. */
    _Atomic uint64_t step_position;    /* The ring's, when the step began. */
    _Atomic uint64_t drain_stalled_at; /* The last drain that was served when a step's wait timed out. */
};

/* Refuse a NULL dumper, and one that was opened before a fork. The second also refuses one that is closing. */
static inline int rd_dumper_check(const struct rd_dumper *dumper, struct rd_error *err)
{
    return dumper ? rd_channel_check_process(&dumper->channel, err) : rd_fail_null(err, "dumper");
}

static inline int rd_dumper_check_open(struct rd_dumper *dumper, struct rd_error *err)
{
    return dumper ? rd_channel_check_open(&dumper->channel, err) : rd_fail_null(err, "dumper");
}

#endif
