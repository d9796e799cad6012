/* Work items: taken from the ring, held in a queue for each stream until their fence fires, and finished. */
#include <string.h>

#include "core/writer.h"

#define DRAIN_BATCH 256

const char rd_device_loss[] = "its device failed";

static void push(struct rd_queue *queue, struct rd_work *work)
{
    work->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = work;
    queue->last = work;
}

/* Streams beyond the limit share a queue, where they only delay each other, as each job has its own fence. The pieces
 * of a large snapshot always use that one, which keeps them in order. */
static struct rd_queue *queue_for(struct rd_intake *in, const struct rd_job *job)
{
    if (!job->lane || !job->lane->tickets)
        return &in->ready;
    if (job->facts.handling & RD_JOB_PIECE)
        return &in->shared;
    for (int i = 0; i < in->stream_count; i++)
        if (in->streams[i].lane == job->lane && in->streams[i].stream == job->stream)
            return &in->streams[i].works;
    if (in->stream_count == RD_MAX_STREAMS)
        return &in->shared;
    in->streams[in->stream_count] = (struct rd_stream_queue){job->lane, job->stream};
    return &in->streams[in->stream_count++].works;
}

static struct rd_work *new_work(struct rd_writer *w)
{
    struct rd_intake *in = &w->intake;
    struct rd_work *work = in->free;
    if (work)
        in->free = work->next;
    else if (in->fresh < w->dumper->fixed.ring_slots)
        work = &in->pool[in->fresh++];
    in->live += work != NULL;
    return work;
}

/* Jobs stay in the ring while earlier ones are ready and have no place, so that the ring alone is the backlog. */
bool rd_intake_drain(struct rd_writer *w)
{
    struct rd_intake *in = &w->intake;
    struct rd_ring *ring = &w->dumper->ring;
    if (in->ready.first || !rd_ring_peek(ring))
        return false;
    rd_raise(&w->ring_high_water, rd_ring_head(ring) - ring->tail);
    int taken = 0;
    struct rd_work *work;
    for (struct rd_slot *slot; taken < DRAIN_BATCH && (slot = rd_ring_peek(ring)) && (work = new_work(w)); taken++) {
        const char *ahead = (const char *)rd_ring_slot(ring, ring->tail + 8);
        __builtin_prefetch(ahead, 1);
        __builtin_prefetch(ahead + 64);
        const struct rd_job *job = &((struct rd_job_slot *)slot)->job;
        memcpy(&work->job, job, offsetof(struct rd_job, shape));
        for (uint32_t i = 0; i < job->facts.ndim; i++)
            work->job.shape[i] = job->shape[i];
        if (job->facts.handling & RD_JOB_TRAILING)
            work->job.stats = job->stats;
        work->position = ring->tail;
        rd_ring_pop(ring);

        work->seq = rd_job_record_offset(&work->job) ? in->large_seq : in->next_seq++;
        if (work->job.facts.handling & RD_JOB_PIECE)
            in->large_seq = work->seq;
        work->placed_bytes = 0;
        work->loss = NULL;
        work->begun = false;
        work->held = NULL;
        w->flush_works += work->position < w->flush_position;
        push(queue_for(in, &work->job), work);
    }
    in->freed |= taken > 0;
    return taken == DRAIN_BATCH;
}

static int query(struct rd_writer *w, struct rd_lane *lane, const struct rd_ticket *ticket)
{
    struct rd_error problem;
    int fired = lane->device->ops->query(lane->device, ticket->fence, &problem);
    if (fired < 0)
        rd_dumper_fail(w->dumper, &problem);
    return fired;
}

static void free_orphans(struct rd_writer *w, struct rd_lane *lane)
{
    if (!lane->waiting_orphans && rd_relaxed_load(&lane->orphans)) /* ORPHAN: pairs with the producer's release. */
        lane->waiting_orphans = atomic_exchange_explicit(&lane->orphans, NULL, memory_order_acquire);
    for (struct rd_ticket *ticket; (ticket = lane->waiting_orphans) && query(w, lane, ticket);) {
        struct rd_lease lease = ticket->lease;
        lane->waiting_orphans = ticket->next;
        rd_arena_free(&lane->arena, &lease);
    }
}

static bool poll_queue(struct rd_writer *w, struct rd_queue *queue)
{
    bool moved = false;
    for (struct rd_work *work; (work = queue->first); moved = true) {
        int fired = query(w, work->job.lane, &work->job.lane->tickets[work->job.lease.ticket]);
        if (!fired)
            break;
        queue->first = work->next;
        work->loss = fired < 0 ? rd_device_loss : NULL;
        push(&w->intake.ready, work);
    }
    return moved;
}

bool rd_intake_poll(struct rd_writer *w)
{
    struct rd_intake *in = &w->intake;
    bool moved = poll_queue(w, &in->shared);
    for (int i = in->stream_count; i--;) {
        moved |= poll_queue(w, &in->streams[i].works);
        if (!in->streams[i].works.first)
            in->streams[i] = in->streams[--in->stream_count];
    }
    return moved;
}

static void end_large(struct rd_writer *w)
{
    rd_spool_retire(w, &w->spools[RD_SPOOL_LARGE]);
    rd_recorder_end_large(w);
    w->intake.large_pieces = 0;
    w->intake.large_loss = NULL;
    w->intake.freed = true;
    rd_relaxed_store(&w->dumper->large_aborted, 0);
    atomic_fetch_add_explicit(&w->dumper->large_turn, 1, memory_order_release); /* TURN: pairs with the next owner. */
}

void rd_intake_finish(struct rd_writer *w, struct rd_work *work)
{
    struct rd_intake *in = &w->intake;
    struct rd_job *job = &work->job;
    uint32_t handling = job->facts.handling;
    bool ends_record = rd_job_ends_record(job);
    if (work->loss && ends_record)
        rd_ledger_loss(w->dumper, job->tap, RD_EVENT_DROP, job->facts.step, work->loss);
    if (work->loss == rd_device_loss)
        rd_alarm_device(w->dumper, job->tap, &job->facts);
    if (work->held)
        rd_recorder_finish(w, work);
    if (handling & RD_JOB_SAVED)
        return;
    if (handling & RD_JOB_LEASED)
        rd_arena_free(&job->lane->arena, &job->lease);
    if (handling & RD_JOB_RELEASE && ends_record)
        job->source.release(job->source.arg);
    if (handling & RD_JOB_PIECE) {
        in->large_pieces++;
        if (ends_record)
            end_large(w);
    }
    w->flush_works -= work->position < w->flush_position;
    work->next = in->free;
    in->free = work;
    in->live--;
}

void rd_intake_reclaim(struct rd_writer *w)
{
    struct rd_dumper *d = w->dumper;
    if (rd_relaxed_load(&d->large_aborted) == w->intake.large_pieces + 1) /* Its producer has recorded the drop. */
        end_large(w);
    struct rd_lane *lane; /* LANE: pairs with the release in rd_lane_get. */
    for (int i = 0; i < RD_MAX_LANES && (lane = atomic_load_explicit(&d->lanes[i], memory_order_acquire)); i++) {
        free_orphans(w, lane);
        rd_raise(&w->arena_high_water, rd_arena_used_bytes(&lane->arena));
        w->intake.freed |= rd_arena_reclaim(&lane->arena);
    }
    if (w->intake.freed)
        rd_announce_room(d);
    w->intake.freed = false;
}
