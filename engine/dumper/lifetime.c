#include "dumper/lifetime.h"

#include <stdlib.h>

#include "capture/device_work.h"
#include "channel/exit_drain.h"
#include "channel/wait.h"
#include "dumper/attach.h"
#include "dumper/flush.h"
#include "dumper/signals.h"
#include "dumper/steps.h"
#include "store/blocks.h"

/* The run is durable by then, so the job is not held up for long just to free device memory. */
#define DEVICE_CLOSE_PATIENCE_NS RD_SECOND

static void destroy(struct rd_dumper *dumper, uint64_t deadline_ns)
{
    rd_signals_leave(dumper);
    rd_exit_drain_remove(&dumper->channel);
    rd_writer_free(dumper->writer);
    uint64_t now_ns = rd_now_ns();
    rd_channel_close(&dumper->channel, rd_min(rd_max(deadline_ns, now_ns) - now_ns, DEVICE_CLOSE_PATIENCE_NS));
    rd_selection_free(&dumper->selection);
    rd_config_source_destroy(dumper->config_source);
    rd_attachments_close(&dumper->attachments);
    rd_rank_folder_close(&dumper->folder);
    free(dumper);
}

static struct rd_settings rounded(struct rd_settings settings)
{
    settings.ring_slots = (uint64_t)1 << (64 - __builtin_clzll(settings.ring_slots - 1)); /* Up to a power of two. */
    settings.arena_size -= settings.arena_size % RD_IO_ALIGN;
    return settings;
}

/* Open all that needs no thread. The dumper can be destroyed after any failure. */
static int open_parts(struct rd_dumper *dumper, const char *path, struct rd_error *err)
{
    const struct rd_settings *settings = &dumper->settings;
    int rc = rd_channel_open(&dumper->channel, settings, rd_blocks_pool_bytes(settings->staging_size), err);
    if (rc == 0)
        rc = rd_selection_init(&dumper->selection, &dumper->channel, err);
    if (rc < 0)
        return rc;
    dumper->config_source = rd_config_source_create();
    if (!dumper->config_source)
        return rd_fail_memory(err);
    rc = rd_rank_folder_open(&dumper->folder, path, settings, err);
    if (rc < 0)
        return rc;
    dumper->selection.rank = dumper->folder.identity.rank;
    dumper->channel.start_ns = rd_now_ns();
    dumper->folder.identity.start_ns = rd_clock_ns(CLOCK_REALTIME);
    return rd_attachments_open(&dumper->attachments, &dumper->folder, settings->max_disk, err);
}

/* This takes over `config`. Starting the writer is the last thing that can fail, since only a close can stop it. */
static int start(struct rd_dumper *dumper, const char *path, struct rd_config *config, struct rd_error *err)
{
    int rc = open_parts(dumper, path, err);
    if (rc < 0) {
        rd_config_destroy(config);
        return rc;
    }
    rc = rd_config_source_give(dumper->config_source, config, err);
    if (rc == 0)
        rc = rd_signals_listen(dumper, err);
    if (rc < 0)
        return rc;

    struct rd_write_signals signals;
    rd_write_signals_block(&signals);
    rc = rd_writer_start(&dumper->writer, &dumper->channel, &dumper->folder, &dumper->attachments, &dumper->settings,
                         err);
    rd_write_signals_restore(&signals);
    if (rc < 0)
        return rc;
    rd_steps_take_config_now(dumper);
    rd_dumper_trim_attachments(dumper);
    return 0;
}

static int check_path(const char *path, struct rd_error *err)
{
    if (!path)
        return rd_fail(err, -EINVAL, "there is no path for the run, and no dump_path");
    return *path ? 0 : rd_fail(err, -EINVAL, "the run's path is empty");
}

int rd_open(struct rd_dumper **out, const char *path, const struct rd_config *given, struct rd_error *err)
{
    if (!out)
        return rd_fail_null(err, "dumper");
    *out = NULL;
    struct rd_config *config;
    int rc = rd_config_for_dumper(&config, given, err);
    if (rc < 0)
        return rc;
    if (!path)
        path = rd_config_folder(config);
    rc = check_path(path, err);
    struct rd_dumper *dumper = rc == 0 ? aligned_alloc(alignof(struct rd_dumper), sizeof(*dumper)) : NULL;
    if (!dumper) {
        rd_config_destroy(config);
        return rc < 0 ? rc : rd_fail_memory(err);
    }
    *dumper = (struct rd_dumper){
        .folder = {.fd = -1},
        .attachment_lock = PTHREAD_MUTEX_INITIALIZER,
        .given_settings = config->settings,
        .settings = rounded(config->settings),
        .drain_stalled_at = UINT64_MAX,
    };
    rc = start(dumper, path, config, err);
    if (rc < 0)
        destroy(dumper, RD_NEVER);
    else
        *out = dumper;
    return rc;
}

int rd_prepare_device(struct rd_dumper *dumper, uint32_t device, uint32_t device_index, void *stream,
                      struct rd_error *err)
{
    int rc = rd_dumper_check_open(dumper, err);
    if (rc < 0)
        return rc;
    struct rd_selection *selection = &dumper->selection;
    pthread_mutex_lock(&selection->lock);
    const struct rd_config *config = selection->config;
    bool dumps = rd_config_dumps(config) && rd_ranges_hold(&config->settings.ranks, selection->rank);
    bool copies = !rd_config_stats_only(config) || config->rules.armed & ~RD_ARMED_WATCHER;
    bool has_histograms = config->settings.histogram;
    pthread_mutex_unlock(&selection->lock);
    struct rd_place place = {.type = device, .index = device_index, .stream = stream};
    return dumps ? rd_device_work_prepare(&dumper->channel, &place, copies, has_histograms, err) : 0;
}

int rd_dumper_stop(struct rd_dumper *dumper, int64_t timeout_ms, struct rd_error *err)
{
    struct rd_channel *channel = &dumper->channel;
    if (rd_channel_state(channel) == RD_DUMPER_OPEN)
        rd_steps_audit(dumper);
    rd_channel_change_state(channel, RD_DUMPER_OPEN, RD_DUMPER_CLOSING); /* An earlier call may have timed out. */
    rd_wakeup_signal(&channel->wakeup);
    int rc = rd_wait_for_stop(channel, rd_deadline_ns(timeout_ms), RD_WAIT_INTERRUPTIBLE);
    return rc < 0 ? rd_fail_wait(err, rc, "closing") : 0;
}

int rd_close(struct rd_dumper *dumper, int64_t timeout_ms, struct rd_error *err)
{
    if (!dumper)
        return 0;
    uint64_t deadline_ns = rd_deadline_ns(timeout_ms);
    int rc = rd_dumper_check(dumper, err);
    if (rc == 0)
        rc = rd_dumper_stop(dumper, timeout_ms, err);
    if (rc < 0)
        return rc;
    rc = rd_dumper_outcome(dumper, err);
    destroy(dumper, deadline_ns);
    return rc;
}
