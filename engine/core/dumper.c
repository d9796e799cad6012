/* A dumper's life: open, flush, counters and close. */
#include "core/dumper.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "core/writer.h"
#include "format/run.h"
#include "policy/rank.h"

_Static_assert(sizeof(struct rd_job_slot) == 320, "docs/config.md gives this size");
_Static_assert(sizeof(struct rd_source) <= sizeof(struct rd_stats), "a job's trailing fields are copied as `stats`");

static void destroy(struct rd_dumper *d)
{
    rd_signals_leave(d);
    rd_writer_stop(d);
    rd_alarms_free(rd_relaxed_load(&d->alarms));
    rd_ledger_drain(d, NULL);
    rd_registry_free(d);
    rd_config_destroy(d->config);
    rd_config_destroy(d->pending);
    json_decref(d->ranges.states);
    json_decref(d->ranges.inside);
    rd_pool_unmap(d->ring.slots, d->fixed.ring_slots * sizeof(struct rd_job_slot));
    rd_folder_unlock(d->lock);
    rd_fd_close(d->folder);
    rd_fd_close(d->wake_fd);
    free(d->path);
    free(d->run_path);
    free(d);
}

static int open_folder(struct rd_dumper *d, const char *path, uint32_t *last_segment, struct rd_error *err)
{
    uint32_t rank, world_size, last_attachment;
    int rc = rd_rank_find(&d->config->settings, &rank, &world_size, err);
    if (rc < 0)
        return rc;
    d->identity.rank = rank;
    if (!(d->run_path = strdup(path)) || asprintf(&d->path, "%s/%s", path, rd_file_name(RD_FILE_RANK, rank).text) < 0) {
        d->path = NULL;
        return rd_fail_memory(err);
    }
    if (d->fixed.io == RD_USE_NULL)
        return 0;
    if ((rc = rd_make_folders(d->path, d->file_mode | (d->file_mode & 0444) >> 2)) < 0)
        return rd_fail_os(err, rc, "create the folder %s", d->path);
    if ((d->folder = rd_fd_keep(rd_open_at(AT_FDCWD, d->path, O_RDONLY | O_DIRECTORY, 0))) < 0)
        return rd_fail_os(err, d->folder, "open the folder %s", d->path);
    if ((d->lock = rd_folder_lock(d->folder, d->file_mode)) == -EBUSY)
        return rd_fail(err, -EBUSY, "%s already has a writer: give each process its own rank, or its own run", d->path);
    if (d->lock < 0)
        return rd_fail_os(err, d->lock, "take the lock in %s", d->path);
    if ((rc = rd_recover_rank(path, rank, d->folder, NULL, &d->identity, last_segment, err)) < 0)
        return rc;
    d->identity.world_size = world_size;
    if ((rc = rd_folder_last(d->folder, RD_FILE_ATTACHMENT, &last_attachment)) < 0)
        return rd_fail_os(err, rc, "list %s", d->path);
    rd_relaxed_store(&d->last_attachment, last_attachment);
    return 0;
}

static int open_ring(struct rd_dumper *d, struct rd_error *err)
{
    struct rd_settings *fixed = &d->fixed;
    fixed->ring_slots = (uint64_t)1 << (64 - __builtin_clzll(fixed->ring_slots - 1));
    fixed->arena_size = fixed->arena_size / RD_IO_ALIGN * RD_IO_ALIGN;
    d->large_bytes = fixed->arena_size / 4;
    d->wake_bytes = rd_min(4 * RD_MIB, (uint64_t)1 << (63 - __builtin_clzll(fixed->arena_size / 8)));
    rd_relaxed_store(&d->ring_stuck_at, UINT64_MAX);
    rd_relaxed_store(&d->large_stuck_at, UINT64_MAX);
    rd_relaxed_store(&d->drain_stuck_at, UINT64_MAX);
    void *slots = rd_pool_map(fixed->ring_slots * sizeof(struct rd_job_slot), false);
    if (slots)
        rd_ring_init(&d->ring, slots, sizeof(struct rd_job_slot), fixed->ring_slots, 0);
    d->tap_ids = json_object();
    d->attribute_ids = json_object();
    d->op_ids = json_object();
    d->ranges = (struct rd_range_walk){json_object(), json_object()};
    if (!slots || !d->tap_ids || !d->attribute_ids || !d->op_ids || !d->ranges.states || !d->ranges.inside)
        return rd_fail_memory(err);
    d->wake_fd = rd_fd_keep(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    return d->wake_fd < 0 ? rd_fail_os(err, d->wake_fd, "create an eventfd") : 0;
}

static int start(struct rd_dumper *d, const char *path, const struct rd_config *config, struct rd_error *err)
{
    uint32_t last_segment = 0;
    int rc = rd_config_for_dumper(&d->config, config, err);
    if (rc < 0)
        return rc;
    path = path ? path : rd_config_folder(d->config);
    if (!path || !*path)
        return rd_fail(err, -EINVAL,
                       path ? "the run's path is empty" : "there is no path for the run, and no dump_path");
    d->fixed = d->as_opened = d->config->settings;
    d->file_mode = (mode_t)d->fixed.file_mode;
    if ((rc = open_ring(d, err)) < 0 || (rc = open_folder(d, path, &last_segment, err)) < 0)
        return rc;
    d->start_ns = rd_now_ns();
    d->identity.start_ns = rd_clock_ns(CLOCK_REALTIME);
    if ((rc = rd_signals_listen(d, err)) == 0 && (rc = rd_writer_start(d, last_segment, err)) == 0)
        rd_steer_begin(d);
    return rc;
}

int rd_open(struct rd_dumper **dumper, const char *path, const struct rd_config *config, struct rd_error *err)
{
    if (!dumper)
        return rd_fail_null(err, "dumper");
    *dumper = NULL;
    struct rd_dumper *d = aligned_alloc(alignof(struct rd_dumper), sizeof(*d));
    if (!d)
        return rd_fail_memory(err);
    rd_fork_watch();
    *d = (struct rd_dumper){
        .fork_count = rd_relaxed_load(&rd_fork_count),
        .ledger.lock = PTHREAD_MUTEX_INITIALIZER,
        .lane_lock = PTHREAD_MUTEX_INITIALIZER,
        .registry_lock = PTHREAD_MUTEX_INITIALIZER,
        .wake_fd = -1,
        .folder = -1,
        .lock = -1,
    };
    int rc = start(d, path, config, err);
    if (rc < 0)
        destroy(d);
    else
        *dumper = d;
    return rc;
}

static int explain_wait(int rc, const char *what, struct rd_error *err)
{
    return rd_fail(err, rc, rc == -EINTR ? "%s was interrupted" : "%s timed out: the disk or a device stream is behind",
                   what);
}

/* Another thread may be half way through recording it. */
static int report_failure(struct rd_dumper *d, struct rd_error *err)
{
    while (rd_relaxed_load(&d->failed) == 1)
        sched_yield();
    int rc = rd_dumper_failure(d, err);
    return rc < 0 ? rc : rd_alarm_raise(d, err);
}

int rd_flush(struct rd_dumper *d, int64_t timeout_ms, struct rd_error *err)
{
    int rc = rd_dumper_check(d, err);
    if (rc < 0)
        return rc;
    /* WANT: pairs with the writer's acquire. */
    uint32_t flush = atomic_fetch_add_explicit(&d->flushes_wanted, 1, memory_order_release) + 1;
    rc = rd_wait_for_count(d, &d->flushes_done, flush, rd_deadline_ns(timeout_ms));
    return rc < 0 ? explain_wait(rc, "the flush", err) : report_failure(d, err);
}

int rd_dumper_finish(struct rd_dumper *d, int64_t timeout_ms, struct rd_error *err)
{
    if (!rd_relaxed_load(&d->closing))
        rd_steer_end(d);
    atomic_store_explicit(&d->closing, 1, memory_order_release); /* WANT */
    int rc = rd_wait_for_count(d, &d->closed, 1, rd_deadline_ns(timeout_ms));
    return rc < 0 ? explain_wait(rc, "closing", err) : 0;
}

int rd_close(struct rd_dumper *d, int64_t timeout_ms, struct rd_error *err)
{
    int rc = d ? rd_dumper_check(d, err) : 0;
    if (!d || rc < 0 || (rc = rd_dumper_finish(d, timeout_ms, err)) < 0)
        return rc;
    rc = report_failure(d, err);
    destroy(d);
    return rc;
}

int rd_counters_get(struct rd_dumper *d, struct rd_counters *counters, struct rd_error *err)
{
    int rc = rd_dumper_check(d, err);
    if (rc < 0)
        return rc;
    if (!counters || counters->size < sizeof(*counters))
        return rd_check_struct(counters, sizeof(*counters), "counters", err);
    struct rd_writer *w = d->writer;
    *counters = (struct rd_counters){
        .size = counters->size,
        .rank = d->identity.rank,
        .attempt = d->identity.attempt,
        .ring_high_water = (uint32_t)rd_relaxed_load(&w->ring_high_water),
        .records = rd_relaxed_load(&w->records),
        .bytes = rd_relaxed_load(&w->bytes),
        .dropped = rd_relaxed_load(&d->ledger.dropped),
        .skipped = rd_relaxed_load(&d->ledger.skipped),
        .blocked_ns = rd_relaxed_load(&d->blocked_ns),
        .arena_high_water_bytes = rd_relaxed_load(&w->arena_high_water),
        .staging_high_water_bytes = rd_relaxed_load(&w->staging_high_water),
        .io_path = rd_sink_path_name(rd_relaxed_load(&w->sink.path)),
        .triggers = rd_relaxed_load(&d->triggers),
        .fetched_bytes = rd_relaxed_load(&w->fetched_bytes),
        .pinned_records = rd_relaxed_load(&w->pinned_records),
    };
    return 0;
}
