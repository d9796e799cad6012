/* The producer's side: check a tensor, capture it, and publish its job. Any thread.
 *
 * The order is reserve, copy, claim, publish, so that nothing waits while it holds an unpublished slot. A record that
 * cannot be queued goes into the ledger. */
#include <string.h>

#include "core/dumper.h"
#include "stats/stats.h"

#define TENSOR_FLAGS (RD_TENSOR_AT | RD_TENSOR_RECOMPUTED)

/* One dump call. `job` is filled as far as its shape, which goes straight from the tensor into the slot. */
struct capture {
    struct rd_wait wait; /* First, so that the wait's callbacks can find the rest. */
    const struct rd_tensor *tensor;
    struct rd_view view;
    struct rd_job job;
    struct rd_slot *slot;
    uint64_t position, reserve_bytes;
    uint32_t groups; /* To sum it with on its device, or 0. */
};

static bool try_reserve(struct rd_wait *wait)
{
    struct capture *c = (struct capture *)wait;
    return rd_arena_reserve(&c->job.lane->arena, c->reserve_bytes, &c->job.lease);
}

static uint64_t arena_progress(struct rd_wait *wait)
{
    return rd_relaxed_load(&((struct capture *)wait)->job.lane->arena.tail);
}

static bool try_claim(struct rd_wait *wait)
{
    struct capture *c = (struct capture *)wait;
    return (c->slot = rd_ring_claim(&wait->dumper->ring, &c->position));
}

static uint64_t ring_progress(struct rd_wait *wait)
{
    return rd_ring_head(&wait->dumper->ring);
}

static bool try_large_turn(struct rd_wait *wait)
{
    uint64_t turn = rd_relaxed_load(&wait->dumper->large_turn); /* TURN: pairs with the writer's release of it. */
    return turn % 2 == 0 && atomic_compare_exchange_strong_explicit(&wait->dumper->large_turn, &turn, turn + 1,
                                                                    memory_order_acquire, memory_order_relaxed);
}

static uint64_t large_progress(struct rd_wait *wait)
{
    return rd_relaxed_load(&wait->dumper->large_turn);
}

static inline int obtain(struct capture *c, bool (*attempt)(struct rd_wait *), uint64_t (*progress)(struct rd_wait *),
                         _Atomic uint64_t *stuck_at)
{
    if (attempt(&c->wait))
        return 0;
    c->wait.attempt = attempt;
    c->wait.progress = progress;
    c->wait.stuck_at = stuck_at;
    return rd_wait_for_room(&c->wait);
}

/* Record a drop for a wait that ended with `rc`, and explain it. */
static int drop(struct capture *c, int rc, struct rd_error *err)
{
    struct rd_dumper *d = c->wait.dumper;
    const char *cause = rc == -EINTR          ? "the wait for room was interrupted"
                        : rc != -EAGAIN       ? "dumping had failed"
                        : c->wait.patience_ns ? "there was no room within block_timeout"
                                              : "there was no room, and on_full is drop";
    rd_ledger_loss(d, c->job.tap, RD_EVENT_DROP, c->job.facts.step, cause);
    if (rc != -EINTR && rc != -EAGAIN)
        return rd_dumper_failure(d, err);
    return rd_fail(err, rc, "%s was dropped: %s", c->job.tap->entry.name, cause);
}

/* A device may still be writing to the range, so only the writer can free it, after the fence. */
static void abandon_lease(struct rd_job *job)
{
    struct rd_lane *lane = job->lane;
    if (!lane->tickets) {
        rd_arena_free(&lane->arena, &job->lease);
        return;
    }
    struct rd_ticket *ticket = &lane->tickets[job->lease.ticket];
    ticket->lease = job->lease;
    ticket->next = rd_relaxed_load(&lane->orphans);
    while (!atomic_compare_exchange_weak_explicit(&lane->orphans, &ticket->next, ticket, memory_order_release,
                                                  memory_order_relaxed)) /* ORPHAN: pairs with the writer's exchange. */
        continue;
}

/* Whether this job crosses a watermark. Waking the writer for each one would cost thirty times the push. */
static bool crosses_watermark(const struct capture *c)
{
    struct rd_dumper *d = c->wait.dumper;
    const struct rd_job *job = &c->job;
    uint64_t before = job->facts.handling & RD_JOB_BORROWED ? rd_relaxed_add(&d->borrowed_bytes, job->nbytes)
                      : job->facts.handling & RD_JOB_LEASED ? job->lease.offset_bytes
                                                            : 0;
    return !(~c->position & d->ring.mask / 8) ||
           (before ^ (before + rd_round_up(job->nbytes, RD_ARENA_GRAIN))) >= d->wake_bytes;
}

static int publish(struct capture *c, struct rd_error *err)
{
    struct rd_dumper *d = c->wait.dumper;
    uint32_t handling = c->job.facts.handling;
    int rc = obtain(c, try_claim, ring_progress, &d->ring_stuck_at);
    if (rc < 0) {
        if (handling & RD_JOB_LEASED)
            abandon_lease(&c->job);
        return drop(c, rc, err);
    }
    struct rd_job *job = &((struct rd_job_slot *)c->slot)->job;
    memcpy(job, &c->job, offsetof(struct rd_job, shape));
    for (uint32_t i = 0; i < c->tensor->ndim; i++)
        job->shape[i] = c->tensor->shape[i];
    if (handling & RD_JOB_TRAILING)
        job->stats = c->job.stats;
    rd_ring_publish(c->slot, c->position);

    const char *next = (const char *)rd_ring_slot(&d->ring, c->position + 2);
    rd_prefetch_to_write(next);
    rd_prefetch_to_write(next + 64);
    if (crosses_watermark(c))
        rd_wake_writer(d);
    return 0;
}

/* Queue job.nbytes from `first_byte` on: through the arena, or for a borrowed tensor with only a ticket and a fence. */
static int lease_and_publish(struct capture *c, uint64_t first_byte, struct rd_error *err)
{
    struct rd_job *job = &c->job;
    struct rd_lane *lane = job->lane;
    struct rd_device *device = lane->device;
    c->reserve_bytes = job->facts.handling & RD_JOB_BORROWED ? 0 : job->nbytes;
    int rc = obtain(c, try_reserve, arena_progress, &lane->stuck_at);
    if (rc < 0)
        return drop(c, rc, err);
    job->facts.handling |= RD_JOB_LEASED;
    struct rd_error problem;
    void **fence = lane->tickets ? &lane->tickets[job->lease.ticket].fence : NULL;
    if (c->reserve_bytes)
        rc = device->ops->capture(device,
                                  &(struct rd_capture){&c->view, first_byte, c->groups ? c->view.nbytes : job->nbytes,
                                                       device->arena, job->lease.offset_bytes, job->stream, fence,
                                                       c->groups, job->facts.dtype},
                                  &problem);
    else if (fence)
        rc = device->ops->record(device, fence, job->stream, &problem);
    if (rc == 0)
        return publish(c, err);
    /* The lease is kept for good, as nothing tells when the device is done with it. */
    rd_ledger_loss(c->wait.dumper, job->tap, RD_EVENT_DROP, job->facts.step, "its device failed");
    rd_dumper_fail(c->wait.dumper, &problem);
    rd_alarm_device(c->wait.dumper, job->tap, &job->facts);
    return rd_fail_with(err, &problem);
}

static int snapshot_in_pieces(struct capture *c, struct rd_error *err)
{
    struct rd_dumper *d = c->wait.dumper;
    c->wait.patience_ns = rd_relaxed_load(&d->large_patience_ns);
    int rc = obtain(c, try_large_turn, large_progress, &d->large_stuck_at);
    if (rc < 0)
        return drop(c, rc, err);
    c->job.facts.handling |= RD_JOB_PIECE;
    c->job.source.record_bytes = c->view.nbytes;
    uint64_t pieces = 0, piece_bytes = d->wake_bytes;
    for (; pieces * piece_bytes < c->view.nbytes; pieces++) {
        c->job.source.record_offset = pieces * piece_bytes;
        c->job.nbytes = rd_min(piece_bytes, c->view.nbytes - pieces * piece_bytes);
        rc = rd_dumper_failure(d, NULL);
        rc = rc < 0 ? drop(c, rc, err) : lease_and_publish(c, pieces * piece_bytes, err);
        if (rc < 0) {
            rd_relaxed_store(&d->large_aborted, pieces + 1);
            break;
        }
    }
    rd_wake_writer(d);
    return rc;
}

/* Statistics alone need no copy of host memory: they are computed here, on the source. */
static int summarise(struct capture *c, struct rd_error *err)
{
    const struct rd_view *v = &c->view;
    const struct rd_kernels *kernels = rd_kernels();
    alignas(64) unsigned char packed[16 * RD_KIB];
    struct rd_tally tally;
    rd_tally_begin(&tally, c->job.facts.dtype);
    if (!v->ndim && v->nbytes)
        rd_tally_add(&tally, kernels, (const char *)v->base + v->offset_bytes, v->nbytes);
    for (uint64_t at = 0; v->ndim && at < v->nbytes; at += sizeof(packed)) {
        size_t nbytes = rd_min(sizeof(packed), v->nbytes - at);
        rd_view_pack(v, at, nbytes, packed);
        rd_tally_add(&tally, kernels, packed, nbytes);
    }
    rd_tally_end(&tally, &c->job.stats);
    c->job.facts.handling ^= RD_JOB_TALLY | RD_JOB_SUMMED;
    c->job.nbytes = 0;
    return publish(c, err);
}

/* The step is read after the counter, so a thread that lags behind rd_step cannot turn the counter back. */
void rd_number_calls(struct rd_tap *tap, uint32_t count, struct rd_facts *facts)
{
    uint64_t calls = atomic_load_explicit(&tap->calls, memory_order_acquire), next;
    do {
        facts->step = rd_relaxed_load(&tap->dumper->step);
        facts->call = calls >> 32 == (uint32_t)facts->step ? (uint32_t)calls : 0;
        next = (uint64_t)facts->step << 32 | (uint32_t)(facts->call + count);
    } while (
        !atomic_compare_exchange_weak_explicit(&tap->calls, &calls, next, memory_order_acq_rel, memory_order_acquire));
}

static int check_tensor(struct rd_dumper *d, const struct rd_tensor *t, struct rd_error *err)
{
    if (!t)
        return rd_fail_null(err, "tensor");
    int rc = t->size == sizeof(*t) ? 0 : rd_check_struct(t, sizeof(*t), "tensor", err);
    if (rc < 0)
        return rc;
    if (t->flags & ~TENSOR_FLAGS)
        return rd_fail(err, -EINVAL, "tensor.flags has an unknown bit");
    if (t->flags & RD_TENSOR_AT && t->step < 0)
        return rd_fail(err, -EINVAL, "step %" PRId64 " is negative", t->step);
    if (t->device >= RD_DEVICE_END || t->device_index > UINT16_MAX)
        return rd_fail(err, -EINVAL, "there is no device of type %u and index %u", t->device, t->device_index);
    if (t->attributes > rd_relaxed_load(&d->attribute_count))
        return rd_fail(err, -EINVAL, "tensor.attributes is not from rd_attributes_get on this dumper");
    return 0;
}

static int find_lane(struct capture *c, struct rd_error *err)
{
    const struct rd_tensor *t = c->tensor;
    struct rd_dumper *d = c->wait.dumper;
    struct rd_job *job = &c->job;
    if (t->device == RD_DEVICE_HOST && (job->lane = atomic_load_explicit(&d->host_lane, memory_order_acquire)))
        return 0;
    struct rd_error problem;
    int rc = rd_lane_get(d, &(struct rd_place){t->device, t->device_index, t->stream}, &job->lane, &problem);
    if (rc == 0)
        rc = job->lane->device->ops->admit(job->lane->device, &c->view, t->stream, &problem);
    if (rc == RD_STREAM_CAPTURED)
        rc = rd_fail(&problem, -ENOTSUP,
                     "its stream is being captured into a CUDA graph that the dumper was not told of");
    if (rc == -ENOTSUP)
        rd_ledger_loss(d, job->tap, RD_EVENT_SKIP, job->facts.step, problem.message);
    else if (rc < 0 && rc != -EINVAL)
        rd_ledger_loss(d, job->tap, RD_EVENT_DROP, job->facts.step, "its device could not be used");
    if (rc == -EIO && job->lane) { /* It was open, so this is a sticky error. */
        rd_dumper_fail(d, &problem);
        rd_alarm_device(d, job->tap, &job->facts);
    }
    return rc < 0 ? rd_fail(err, rc, "%s cannot be dumped: %s", job->tap->entry.name, problem.message) : 0;
}

static int route(struct capture *c, bool borrow, struct rd_error *err)
{
    struct rd_job *job = &c->job;
    bool on_host = c->tensor->device == RD_DEVICE_HOST;
    bool keeps_bytes = job->facts.bits & RD_HAS_PAYLOAD || job->facts.handling & RD_TAP_HOLD;
    if (on_host && !keeps_bytes && (!borrow || c->view.ndim))
        return summarise(c, err);
    if (!c->view.nbytes)
        return publish(c, err);
    /* Strided memory is snapshotted. On a device that copy is only queued, so the release must still wait. */
    if (borrow)
        job->facts.handling |= !c->view.ndim ? RD_JOB_BORROWED | RD_JOB_RELEASE : on_host ? 0 : RD_JOB_RELEASE;
    if (on_host && job->facts.handling & RD_JOB_BORROWED)
        return publish(c, err);
    int rc = find_lane(c, err);
    if (rc < 0)
        return rc;
    if (!keeps_bytes && job->lane->device->sums && !(job->facts.handling & RD_JOB_PARTIALS)) {
        c->groups = rd_sum_groups(c->view.nbytes, c->wait.dumper->large_bytes);
        job->nbytes = c->groups * sizeof(struct rd_partial);
        job->facts.handling = (job->facts.handling & (uint16_t)~RD_JOB_BORROWED) | RD_JOB_PARTIALS;
    }
    if (job->facts.handling & RD_JOB_BORROWED || job->nbytes <= c->wait.dumper->large_bytes)
        return lease_and_publish(c, 0, err);
    return snapshot_in_pieces(c, err);
}

/* Gradients and recomputations come out of order, so they do not move the ranges. */
static inline bool selected(struct rd_tap *tap, uint32_t verdict, const struct rd_tensor *t)
{
    int64_t current = rd_relaxed_load(&tap->dumper->step), step = t && t->flags & RD_TENSOR_AT ? t->step : current;
    if (verdict & RD_TAP_SCALER_REPORT)
        return true;
    if (step == current && !(verdict & RD_TAP_MOVES_RANGES))
        return verdict & RD_TAP_ON && rd_relaxed_load(&tap->dumper->step_on);
    bool late = rd_kind_gradient(tap->entry.kind);
    return verdict && rd_steer_wants(tap, step, !t || (step == current && !late && !(t->flags & RD_TENSOR_RECOMPUTED)));
}

int rd_tap_enabled(struct rd_tap *tap)
{
    return tap && rd_relaxed_load(&tap->verdict);
}

int rd_tap_selected(struct rd_tap *tap)
{
    return tap && rd_dumper_check(tap->dumper, NULL) == 0 && selected(tap, rd_relaxed_load(&tap->verdict), NULL);
}

/* While a graph is being captured: 1 if the dump has joined it, or is not selected after all. */
__attribute__((cold)) static int divert(struct rd_tap *tap, const struct rd_tensor *t, const struct rd_view *view,
                                        uint32_t verdict, struct rd_error *err)
{
    struct rd_dumper *d = tap->dumper;
    struct rd_error problem;
    int64_t step = t->flags & RD_TENSOR_AT ? t->step : rd_relaxed_load(&d->step);
    pthread_mutex_lock(&d->registry_lock);
    struct rd_graph *graph = rd_relaxed_load(&d->graph);
    int rc = graph ? rd_graph_take(graph, tap, t, view, !(verdict & (RD_TAP_PAYLOAD | RD_TAP_HOLD)), &problem) : 0;
    bool wanted = verdict & RD_TAP_SCALER_REPORT || rd_select_step(d->config, step);
    pthread_mutex_unlock(&d->registry_lock);
    if (rc < 0 && rc != -EINVAL)
        rd_ledger_loss(d, tap, RD_EVENT_SKIP, step, problem.message);
    return rc < 0 ? rd_fail(err, rc, "%s cannot be dumped: %s", tap->entry.name, problem.message) : rc || !wanted;
}

static int take_summed(struct capture *c, uint64_t nbytes, struct rd_error *err)
{
    static const char reason[] = "its CUDA graph was captured when only statistics were wanted";
    struct rd_job *job = &c->job;
    if (job->facts.bits & RD_HAS_PAYLOAD || job->facts.handling & RD_TAP_HOLD) {
        rd_ledger_loss(c->wait.dumper, job->tap, RD_EVENT_SKIP, job->facts.step, reason);
        return rd_fail(err, -ENOTSUP, "%s cannot be dumped: %s", job->tap->entry.name, reason);
    }
    c->view.nbytes = job->nbytes = nbytes;
    c->view.end_bytes = (int64_t)nbytes;
    job->facts.handling |= RD_JOB_PARTIALS;
    return route(c, false, err);
}

__attribute__((noinline)) static int dump(struct rd_tap *tap, const struct rd_tensor *t, void (*release)(void *),
                                          void *arg, uint64_t summed_bytes, struct rd_error *err)
{
    if (!tap)
        return rd_fail_null(err, "tap");
    struct rd_dumper *d = tap->dumper;
    int rc = rd_dumper_check(d, err);
    if (rc < 0 || (rc = rd_dumper_failure(d, err)) < 0 || (rc = check_tensor(d, t, err)) < 0)
        return rc;
    uint32_t verdict = rd_relaxed_load(&tap->verdict);
    if (!selected(tap, verdict, t)) {
        if (release)
            release(arg);
        return 0;
    }
    struct capture c;
    if ((rc = rd_view_init(&c.view, t, err)) < 0)
        return rc;
    if (rd_relaxed_load(&d->graph) && (rc = divert(tap, t, &c.view, verdict, err))) {
        if (rc > 0 && release)
            release(arg);
        return rd_min(rc, 0);
    }
    c.groups = 0;
    c.wait.dumper = d;
    c.wait.patience_ns = rd_relaxed_load(&d->patience_ns);
    c.tensor = t;
    c.job.tap = tap;
    c.job.lane = NULL;
    c.job.stream = t->stream;
    c.job.lease = (struct rd_lease){0};
    c.job.nbytes = c.view.nbytes;
    c.job.facts = (struct rd_facts){
        .step = t->step,
        .time_ns = d->given_ns ? d->given_ns - d->identity.start_ns : rd_now_ns() - d->start_ns,
        .call = t->call,
        .attributes = t->attributes,
        .task_id = t->task_id,
        .stream_id = t->stream_id,
        .device_index = (uint16_t)t->device_index,
        .device = (uint8_t)t->device,
        .dtype = (uint8_t)t->dtype,
        .ndim = (uint8_t)t->ndim,
        .bits =
            (t->flags & RD_TENSOR_RECOMPUTED ? RD_HAS_RECOMPUTED : 0) | (verdict & RD_TAP_PAYLOAD ? RD_HAS_PAYLOAD : 0),
        .handling = (uint16_t)((verdict & RD_TAP_FOR_WRITER) | (verdict & RD_TAP_STATS ? RD_JOB_TALLY : 0)),
    };
    if (!(t->flags & RD_TENSOR_AT))
        rd_number_calls(tap, 1, &c.job.facts);
    c.job.source = (struct rd_source){.base = t->data, .offset = t->offset_bytes, .release = release, .arg = arg};
    rc = summed_bytes ? take_summed(&c, summed_bytes, err) : route(&c, release, err);
    if (rc == 0 && release && !(c.job.facts.handling & RD_JOB_RELEASE))
        release(arg);
    return rc;
}

int rd_dump(struct rd_tap *tap, const struct rd_tensor *t, struct rd_error *err)
{
    if (__builtin_expect(!tap || !t, 0))
        return dump(tap, t, NULL, NULL, 0, err);
    /* One branch, which a dump that is left out does not take. */
    uint32_t in_play = (uint32_t)rd_relaxed_load(&tap->dumper->step_on) | (t->flags & RD_TENSOR_AT);
    return __builtin_expect(rd_relaxed_load(&tap->verdict) & (-in_play | RD_TAP_SCALER_REPORT), 0)
               ? dump(tap, t, NULL, NULL, 0, err)
               : 0;
}

int rd_dump_borrowed(struct rd_tap *tap, const struct rd_tensor *t, void (*release)(void *arg), void *arg,
                     struct rd_error *err)
{
    return release ? dump(tap, t, release, arg, 0, err) : rd_fail_null(err, "release");
}

int rd_dump_slot(struct rd_tap *tap, const struct rd_tensor *t, uint64_t summed_bytes, struct rd_error *err)
{
    return dump(tap, t, NULL, NULL, summed_bytes, err);
}

int rd_skip(struct rd_tap *tap, const char *reason, struct rd_error *err)
{
    int rc = tap ? rd_dumper_check(tap->dumper, err) : rd_fail_null(err, "tap");
    if (rc < 0 || (rc = rd_check_text(reason, RD_MAX_NAME_BYTES, "the reason", err)) < 0)
        return rc;
    if (rd_tap_selected(tap)) {
        struct rd_facts facts;
        rd_number_calls(tap, 1, &facts);
        rd_ledger_loss(tap->dumper, tap, RD_EVENT_SKIP, facts.step, reason);
    }
    return 0;
}
