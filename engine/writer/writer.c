/* The writer's loop. It alone sees the whole writer, and it runs each stage in turn. */
#include "writer/writer.h"

#include <stdlib.h>
#include <sys/prctl.h>

#include "writer/assembler.h"
#include "writer/flush.h"
#include "writer/pace.h"

/* The writer looks at the ring and the events at least this often. With RD_LINGER_NS, a record reaches the kernel well
 * within 100 ms. */
#define TICK_NS (25 * RD_MS)
#define TIMER_SLACK_NS 5000

struct rd_writer {
    struct rd_channel *channel;
    pthread_t thread;
    bool joinable;
    uint64_t events_taken_ns;
    _Atomic uint64_t holding_up_ns;
    struct rd_pace capture_pace, chunk_pace;

    struct rd_intake intake;
    struct rd_large_record large;
    struct rd_saves saves;
    struct rd_layout layout;
    struct rd_copies copies;
    struct rd_chunk_queue chunks;
    struct rd_assembler assembler;
    struct rd_helpers helpers;
    struct rd_judge judge;
    struct rd_recorder recorder;
    struct rd_event_relay events;
    struct rd_store store;
    struct rd_flush flush;
};

/* Take in alarms, and forget the periods that nothing can ask about any more. */
static void poll_alarms(struct rd_writer *w, uint64_t now_ns)
{
    struct rd_periods *periods = &w->channel->periods;
    struct rd_period_link *latest = rd_periods_latest(periods); /* All that came before it is visible from here on. */
    rd_judge_poll(&w->judge, now_ns);
    if (latest->earlier && !w->judge.waiting_alarms && rd_intake_is_idle(&w->intake))
        rd_periods_forget_before(periods, latest);
}

/* Move requests through the stages. Returns true if more work is sure to be waiting. */
static bool move_requests(struct rd_writer *w)
{
    bool had_backlog = !STAILQ_EMPTY(&w->intake.ready);
    bool busy = rd_intake_take(&w->intake);
    busy |= rd_intake_poll_captures(&w->intake);
    busy |= rd_saves_take(&w->saves);
    bool moved = rd_layout_run(&w->layout, &w->saves.ready, &w->intake.ready);
    moved |= rd_assembler_run(&w->assembler);
    rd_large_poll(&w->large);
    rd_intake_reclaim(&w->intake);

    /* A trickle is no reason to stay awake, since polling the slot that a producer is filling slows it down. */
    bool is_trickle = !had_backlog && !w->intake.pending_count && w->flush.state == RD_FLUSH_IDLE &&
                      w->recorder.saves_done == w->recorder.saves_queued;
    return busy || (moved && !is_trickle);
}

static void take_events(struct rd_writer *w, uint64_t now_ns)
{
    rd_judge_report_misses(&w->judge);
    /* Once the closing flush has ended the index, not even a failure can be added. */
    bool index_is_open = w->flush.kind != RD_FLUSH_CLOSE || w->flush.state < RD_FLUSH_SYNC;
    if (now_ns < w->events_taken_ns + TICK_NS || rd_index_writer_full(&w->store.index) || !index_is_open)
        return;
    rd_event_relay_take(&w->events, false);
    w->events_taken_ns = now_ns;
}

static void sleep_until_needed(struct rd_writer *w, uint64_t now_ns, uint64_t idle_ns)
{
    const struct rd_intake *intake = &w->intake;
    uint64_t poll_ns = rd_pace_next(&w->capture_pace, now_ns, intake->captures_waiting, intake->captures_ended);
    uint64_t chunk_poll_ns = rd_pace_next(&w->chunk_pace, now_ns, rd_chunk_queue_length(&w->chunks), w->chunks.removed);
    bool copies_keep_up = intake->captures_waiting > rd_chunk_queue_length(&w->chunks) && STAILQ_EMPTY(&intake->ready);
    if (!copies_keep_up)
        poll_ns = rd_min(poll_ns, chunk_poll_ns);
    if (w->assembler.waits_for_helper)
        poll_ns = RD_QUICK_POLL_NS;
    rd_relaxed_store(&w->channel->wakeup.polls, poll_ns != RD_NEVER);
    /* A caller waits for a drain, so polls are quicker near its end. A producer may be about to publish a slot, too. */
    if (w->flush.state == RD_FLUSH_DRAIN && STAILQ_EMPTY(&intake->ready))
        poll_ns = rd_min(poll_ns, RD_QUICK_POLL_NS * (1 + intake->captures_waiting / 2) + idle_ns / 8);
    uint64_t deadline_ns = rd_min(now_ns + rd_min(poll_ns, TICK_NS), rd_store_deadline_ns(&w->store));
    rd_wakeup_sleep(&w->channel->wakeup, deadline_ns > now_ns ? deadline_ns - now_ns : 0);
}

/* A producer that waits while its device still has captures to run is only far ahead of that device. */
static void count_holding_up(struct rd_writer *w, uint64_t elapsed_ns)
{
    if (rd_relaxed_load(&w->channel->room_waiters) && !w->intake.captures_waiting)
        rd_relaxed_add(&w->holding_up_ns, elapsed_ns);
}

static void *run_loop(void *arg)
{
    struct rd_writer *w = arg;
    prctl(PR_SET_TIMERSLACK, TIMER_SLACK_NS);
    rd_thread_is_ours = true;
    uint64_t last_busy_ns = 0;
    uint64_t now_ns = rd_now_ns();
    while (w->flush.state != RD_FLUSH_STOPPED) {
        uint64_t before_ns = now_ns;
        now_ns = rd_now_ns();
        count_holding_up(w, now_ns - before_ns);
        poll_alarms(w, now_ns);
        bool busy = move_requests(w);
        take_events(w, now_ns);
        busy |= rd_store_poll(&w->store, now_ns);
        rd_event_relay_share_failure(&w->events);
        busy |= rd_flush_advance(&w->flush, now_ns);
        if (busy)
            last_busy_ns = now_ns;
        else
            sleep_until_needed(w, now_ns, now_ns - last_busy_ns);
    }
    rd_helpers_stop(&w->helpers);
    rd_sync_queue_stop(&w->store.sync);
    bool was_closing = rd_channel_change_state(w->channel, RD_DUMPER_CLOSING, RD_DUMPER_STOPPED);
    assert(was_closing);
    (void)was_closing;
    return NULL;
}

static void connect_stages(struct rd_writer *w, struct rd_channel *channel, const char *run_path, uint64_t keep_size)
{
    w->channel = channel;
    w->copies.channel = channel;
    rd_recorder_init(&w->recorder, keep_size);
    rd_saves_init(&w->saves, &w->recorder);
    rd_judge_init(&w->judge, channel, &w->recorder, run_path);
    w->events = (struct rd_event_relay){.channel = channel, .store = &w->store};
    w->large = (struct rd_large_record){.channel = channel, .store = &w->store, .recorder = &w->recorder};
    w->layout = (struct rd_layout){
        .channel = channel,
        .store = &w->store,
        .recorder = &w->recorder,
        .copies = &w->copies,
        .chunks = &w->chunks,
        .large = &w->large,
    };
    w->assembler = (struct rd_assembler){
        .channel = channel,
        .chunks = &w->chunks,
        .copies = &w->copies,
        .store = &w->store,
        .recorder = &w->recorder,
        .judge = &w->judge,
        .intake = &w->intake,
        .saves = &w->saves,
        .kernels = rd_kernels(),
    };
    w->flush = (struct rd_flush){
        .channel = channel,
        .intake = &w->intake,
        .judge = &w->judge,
        .recorder = &w->recorder,
        .events = &w->events,
        .store = &w->store,
    };
}

static int start_threads(struct rd_writer *w, uint64_t digest_threads, struct rd_error *err)
{
    int rc = rd_sync_queue_start(&w->store.sync);
    if (rc == 0 && digest_threads > 1) {
        w->assembler.helpers = &w->helpers;
        rc = rd_helpers_start(&w->helpers, (uint32_t)digest_threads - 1);
    }
    if (rc == 0)
        rc = rd_thread_start(&w->thread, "ringdump-writer", run_loop, w);
    if (rc < 0) {
        rd_helpers_stop(&w->helpers);
        rd_sync_queue_stop(&w->store.sync);
        return rd_fail_os(err, rc, "start the writer's threads");
    }
    w->joinable = true;
    return 0;
}

int rd_writer_start(struct rd_writer **writer, struct rd_channel *channel, const struct rd_rank_folder *folder,
                    struct rd_attachments *attachments, const struct rd_settings *settings, struct rd_error *err)
{
    struct rd_writer *w = aligned_alloc(alignof(struct rd_writer), sizeof(*w));
    if (!w)
        return rd_fail_memory(err);
    memset(w, 0, sizeof(*w));
    connect_stages(w, channel, folder->run_path, settings->keep_size);
    struct rd_store_setup setup = {
        .folder = folder,
        .attachments = attachments,
        .settings = settings,
        .staging = channel->staging,
        .wake_fd = channel->wakeup.fd,
        .start_ns = channel->start_ns,
    };
    int rc =
        rd_intake_init(&w->intake, channel, &w->large) ? rd_store_open(&w->store, &setup, err) : rd_fail_memory(err);
    if (rc == 0)
        rc = start_threads(w, settings->digest_threads, err);
    if (rc < 0)
        rd_writer_free(w);
    else
        *writer = w;
    return rc;
}

void rd_writer_join(struct rd_writer *w)
{
    if (w->joinable)
        pthread_join(w->thread, NULL);
    w->joinable = false;
}

void rd_writer_free(struct rd_writer *w)
{
    if (!w)
        return;
    rd_writer_join(w);
    rd_copies_free(&w->copies);
    rd_store_close(&w->store);
    rd_judge_free(&w->judge);
    rd_recorder_free(&w->recorder);
    rd_intake_free(&w->intake);
    free(w);
}

void rd_writer_count(const struct rd_writer *w, struct rd_counters *counters)
{
    counters->records = rd_relaxed_load(&w->store.index.records_written);
    counters->bytes = rd_relaxed_load(&w->store.index.payload_bytes_written);
    counters->dropped += rd_relaxed_load(&w->store.discarded_records);
    counters->ring_high_water = (uint32_t)rd_relaxed_load(&w->intake.ring_high_water);
    counters->arena_high_water_bytes = rd_relaxed_load(&w->intake.arena_high_water);
    counters->staging_high_water_bytes = rd_relaxed_load(&w->store.blocks.high_water_bytes);
    counters->io_path = rd_sink_path_name(rd_relaxed_load(&w->store.blocks.sink.path));
    counters->fetched_bytes = rd_relaxed_load(&w->copies.copied_bytes) + rd_relaxed_load(&w->assembler.results_bytes);
    counters->pinned_records = rd_relaxed_load(&w->assembler.pinned_records);
}

uint64_t rd_writer_finished_bytes(const struct rd_writer *w)
{
    return rd_relaxed_load(&w->intake.finished_bytes);
}

uint64_t rd_writer_holding_up_ns(const struct rd_writer *w)
{
    return rd_relaxed_load(&w->holding_up_ns);
}
