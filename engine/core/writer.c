/* The writer thread: its loop, its sleep, and the phases of a flush and of close. */
#include "core/writer.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#define BLOCK_BYTES (4 * RD_MIB)
#define QUICK_POLL_NS (RD_MS / 25)
#define SLOW_POLL_NS (2 * RD_MS)

void rd_writer_fail(struct rd_writer *w, const struct rd_error *failure, bool lost_write)
{
    rd_dumper_fail(w->dumper, failure);
    w->refusing = true;
    if (lost_write) {
        rd_journal_discard(w);
        w->broken = true;
    }
}

static void take_notes(struct rd_writer *w)
{
    struct rd_error failure;
    if (!w->failure_logged && rd_dumper_failure(w->dumper, &failure) < 0) {
        w->failure_logged = true;
        rd_ledger_say(w->dumper, RD_EVENT_ERROR, failure.message);
    }
    if (rd_relaxed_load(&w->dumper->ledger.pending))
        rd_ledger_drain(w->dumper, rd_journal_note);
    w->notes_ns = w->now_ns;
}

/* When the oldest block that is still open must go. */
static uint64_t linger_deadline(const struct rd_writer *w)
{
    uint64_t oldest = RD_NEVER - RD_LINGER_NS;
    for (const struct rd_spool *spool = w->spools; spool < w->spools + RD_SPOOL_COUNT; spool++)
        if (spool->block)
            oldest = rd_min(oldest, spool->block->opened_ns);
    return oldest + RD_LINGER_NS;
}

static bool cut(struct rd_writer *w)
{
    struct rd_journal *j = &w->journal;
    uint64_t closed = j->frames_closed, deadline = linger_deadline(w);
    if (w->now_ns >= w->notes_ns + RD_TICK_NS && !rd_journal_full(w))
        take_notes(w);
    if (j->open && w->now_ns >= j->open->opened_ns + RD_LINGER_NS)
        rd_journal_cut(w);
    /* While the disk is behind, a short write would only make it more so. */
    bool holds_frames = rd_journal_full(w) && deadline != RD_NEVER;
    w->cut_wanted |= (w->now_ns >= deadline || holds_frames) && w->sink.in_flight < RD_IO_DEPTH / 2;
    if (!w->cut_wanted || w->pieces_landed < w->pieces_placed)
        return j->frames_closed != closed;
    rd_blocks_cut(w);
    w->cut_wanted = false;
    return true;
}

static bool begin_flush(struct rd_writer *w)
{
    struct rd_dumper *d = w->dumper;
    /* WANT: pairs with the callers' releases, so we see every dump and alarm that came before them. */
    w->final = atomic_load_explicit(&d->closing, memory_order_acquire);
    uint32_t flush = atomic_load_explicit(&d->flushes_wanted, memory_order_acquire);
    uint32_t drain = atomic_load_explicit(&d->drains_wanted, memory_order_acquire);
    w->durable = w->final || flush != w->flush || w->flush_wanted;
    if (!w->durable && drain == w->drain)
        return false;
    rd_triggers_poll(w);
    w->flush_wanted &= !w->durable;
    w->flush = flush;
    w->drain = drain;
    w->flush_position = rd_ring_head(&d->ring);
    w->flush_works = w->intake.live;
    return true;
}

static bool end_drain(struct rd_writer *w)
{
    struct rd_dumper *d = w->dumper;
    if (d->ring.tail < w->flush_position || w->flush_works)
        return false;
    rd_triggers_poll(w); /* For a device's error that the drain has met. */
    rd_failures_report(w, w->final || rd_relaxed_load(&d->device_failed) ? UINT64_MAX : w->flush_position);
    if (w->final)
        rd_triggers_conclude(w);
    w->flush_saves = w->recorder.saves_wanted;
    atomic_store_explicit(&d->drains_done, w->drain, memory_order_release); /* DONE */
    rd_futex_wake(&d->drains_done);
    return true;
}

/* Whether the flush may leave its phase. Producers go on meanwhile, so each phase waits only for what came before. */
static bool pass_phase(struct rd_writer *w)
{
    struct rd_dumper *d = w->dumper;
    struct rd_journal *j = &w->journal;
    switch (w->phase) {
    case RD_FLUSH_IDLE:
        return begin_flush(w);
    case RD_FLUSH_DRAIN:
        return end_drain(w);
    case RD_FLUSH_SAVE:
        if (w->recorder.saves_done < w->flush_saves)
            return false;
        for (int i = 0; i < RD_SPOOL_COUNT && w->final; i++)
            rd_spool_retire(w, &w->spools[i]);
        return w->cut_wanted = true;
    case RD_FLUSH_CUT:
        if (w->cut_wanted || (w->final && (w->blocks_in_use || w->keeper.outstanding)))
            return false;
        take_notes(w);
        rd_journal_cut(w);
        w->flush_frames = j->frames_closed;
        return true;
    case RD_FLUSH_WRITE:
        if (j->frames_gone < w->flush_frames)
            return false;
        if (w->final && !w->failure_logged && rd_relaxed_load(&d->failed)) { /* The run must say so before it ends. */
            w->phase = RD_FLUSH_SAVE;
            return true;
        }
        w->commit_wanted = false;
        rd_journal_checkpoint(w, w->final ? RD_CLOSED : RD_UNENDED);
        w->flush_tasks = w->keeper.posted_count;
        return true;
    default:
        if (w->keeper.posted_count - (uint64_t)w->keeper.outstanding < w->flush_tasks)
            return false;
        atomic_store_explicit(&d->flushes_done, w->flush, memory_order_release); /* DONE */
        rd_futex_wake(&d->flushes_done);
        return true;
    }
}

static bool advance_flush(struct rd_writer *w)
{
    /* A commit after each seal bounds what a power cut can take, and what a reader must check after one. */
    if (w->commit_wanted && !w->journal.checkpoints && w->phase == RD_FLUSH_IDLE) {
        w->commit_wanted = false;
        rd_journal_checkpoint(w, RD_UNENDED);
    }
    if (!pass_phase(w))
        return false;
    bool over = w->phase == (w->durable ? RD_FLUSH_SYNC : RD_FLUSH_DRAIN) && !w->final;
    w->phase = over ? RD_FLUSH_IDLE : w->phase + 1;
    return true;
}

/* Devices give no signal that is safe to use, so fences are polled: quickly at first, and for copies. */
static void sleep_until_needed(struct rd_writer *w, uint64_t idle_ns)
{
    struct rd_dumper *d = w->dumper;
    uint64_t until = w->now_ns + RD_TICK_NS;
    if (w->sink.in_flight < RD_IO_DEPTH / 2 && !w->cut_wanted)
        until = rd_min(until, linger_deadline(w));
    if (w->journal.open)
        until = rd_min(until, w->journal.open->opened_ns + RD_LINGER_NS);
    if (w->pieces_landed < w->pieces_placed || w->intake.stream_count || w->intake.shared.first ||
        (w->phase == RD_FLUSH_DRAIN && !w->intake.ready.first))
        until = rd_min(until, w->now_ns + rd_min(QUICK_POLL_NS + idle_ns / 8, SLOW_POLL_NS));

    uint32_t running = RD_WRITER_RUNNING; /* MOOD: pairs with rd_wake_writer. */
    if (until > w->now_ns && atomic_compare_exchange_strong_explicit(&d->mood, &running, RD_WRITER_ASLEEP,
                                                                     memory_order_acq_rel, memory_order_acquire)) {
        struct timespec span = rd_timespec(until - w->now_ns);
        eventfd_t count;
        if (ppoll(&(struct pollfd){d->wake_fd, POLLIN, 0}, 1, &span, NULL) > 0)
            eventfd_read(d->wake_fd, &count);
    }
    atomic_exchange_explicit(&d->mood, RD_WRITER_RUNNING, memory_order_acq_rel);
}

static void *run(void *arg)
{
    struct rd_writer *w = arg;
    prctl(PR_SET_TIMERSLACK, 5000);
    rd_thread_is_ours = true;
    for (uint64_t busy_ns = 0; w->phase != RD_FLUSH_END;) {
        w->now_ns = rd_now_ns();
        bool busy = rd_keeper_reap(&w->keeper, w);
        bool backlog = w->intake.ready.first;
        rd_triggers_poll(w);
        busy |= rd_intake_drain(w);
        busy |= rd_intake_poll(w);
        busy |= rd_recorder_feed(w);
        bool moved = rd_layout_place(w);
        moved |= rd_land(w);
        /* A trickle is no reason to stay up: polling the slot that a producer is filling slows it down. */
        busy |= moved && (backlog || w->recorder.saves_done < w->recorder.saves_wanted || w->intake.live ||
                          w->phase != RD_FLUSH_IDLE);
        rd_intake_reclaim(w);
        busy |= cut(w);
        busy |= rd_blocks_write(w);
        busy |= rd_journal_write(w);
        busy |= rd_segments_seal(w);
        busy |= advance_flush(w);
        if (busy)
            busy_ns = w->now_ns;
        else
            sleep_until_needed(w, w->now_ns - busy_ns);
    }
    rd_keeper_stop(&w->keeper);
    atomic_store_explicit(&w->dumper->closed, 1, memory_order_release); /* DONE */
    rd_futex_wake(&w->dumper->closed);
    return NULL;
}

static int open_staging(struct rd_writer *w, struct rd_error *err)
{
    static const uint32_t paths[] = {
        [RD_USE_AUTO] = RD_IO_ALL,      [RD_USE_UNREGISTERED] = RD_IO_URING | RD_IO_DIRECT,
        [RD_USE_PWRITE] = RD_IO_DIRECT, [RD_USE_BUFFERED] = RD_IO_URING | RD_IO_REGISTERED,
        [RD_USE_NULL] = RD_IO_NULL,
    };
    struct rd_dumper *d = w->dumper;
    w->block_bytes = (uint32_t)rd_min(BLOCK_BYTES, d->fixed.staging_size / 8 / RD_IO_ALIGN * RD_IO_ALIGN);
    w->block_count = (int)(d->fixed.staging_size / w->block_bytes);
    d->staging_bytes = (uint64_t)w->block_count * w->block_bytes;
    d->staging = rd_pool_map(d->staging_bytes, true);
    w->blocks = calloc((size_t)w->block_count, sizeof(*w->blocks));
    w->intake.pool = rd_pool_map(d->fixed.ring_slots * sizeof(struct rd_work), false);
    w->headers = rd_pool_map(RD_MAX_SEGMENTS * RD_HEADER_POOL_BYTES, true);
    if (!d->staging || !w->blocks || !w->intake.pool || !w->headers)
        return rd_fail(err, -ENOMEM, "no memory for %" PRIu64 " bytes of staging: try a lower staging_size",
                       d->staging_bytes);
    for (int i = 0; i < w->block_count; i++)
        w->blocks[i].io.data = d->staging + (size_t)i * w->block_bytes;
    rd_sink_open(&w->sink, paths[d->fixed.io], d->staging, d->staging_bytes, d->wake_fd);
    rd_sink_hold(&w->sink, d->lock);
    return 0;
}

int rd_writer_start(struct rd_dumper *d, uint32_t last_segment, struct rd_error *err)
{
    struct rd_writer *w = d->writer = calloc(1, sizeof(*w));
    if (!w)
        return rd_fail_memory(err);
    w->dumper = d;
    w->kernels = rd_kernels();
    w->last_segment = last_segment;
    w->segment_bytes = rd_min(d->fixed.segment_size, d->fixed.max_disk / 8) / RD_IO_ALIGN * RD_IO_ALIGN;
    w->header_bytes = w->segment_bytes / 4096;
    w->journal.tail.fd = -1;
    w->recorder.missed_step = -1;
    w->triggers = (struct rd_triggers){.exceptions_seen = rd_relaxed_load(&rd_exception_count),
                                       .raised_step = -1,
                                       .unsynced_step = INT64_MAX,
                                       .scaled_step = -1};
    int rc = open_staging(w, err);
    if (rc < 0 || (rc = rd_space_open(w, err)) < 0 || (rc = rd_journal_open(w, err)) < 0)
        return rc;
    rc = rd_keeper_start(&w->keeper, d);
    if (rc == 0 && (rc = rd_thread_start(&w->thread, "ringdump-writer", run, w)) < 0)
        rd_keeper_stop(&w->keeper);
    w->started = rc == 0;
    return rc < 0 ? rd_fail_os(err, rc, "start the writer's threads") : 0;
}

void rd_writer_join(struct rd_dumper *d)
{
    if (d->writer->started)
        pthread_join(d->writer->thread, NULL);
    d->writer->started = false;
}

void rd_writer_stop(struct rd_dumper *d)
{
    struct rd_writer *w = d->writer;
    if (!w)
        return;
    rd_writer_join(d);
    rd_lanes_close(d); /* They have the staging pinned. */
    rd_sink_close(&w->sink);
    rd_journal_free(w);
    rd_space_free(w);
    rd_recorder_free(w);
    rd_alarms_free(w->triggers.waiting);
    rd_pool_unmap(w->headers, RD_MAX_SEGMENTS * RD_HEADER_POOL_BYTES);
    rd_pool_unmap(w->intake.pool, d->fixed.ring_slots * sizeof(struct rd_work));
    rd_pool_unmap(d->staging, d->staging_bytes);
    free(w->blocks);
    free(w);
}
