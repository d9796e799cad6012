#include "capture/dump.h"

#include "base/sized.h"
#include "capture/device_work.h"
#include "capture/graph_slots.h"
#include "capture/selection.h"
#include "capture/submit.h"

#define TENSOR_FLAGS (RD_TENSOR_AT | RD_TENSOR_RECOMPUTED)

/* What sets one way of dumping apart from rd_dump's. */
struct dump_options {
    void (*release)(void *arg);
    void *release_arg;
    bool from_graph;
    enum rd_slot_content content;
    struct rd_open_batch *batch;
    struct rd_reading *reading;
};

uint32_t rd_take_calls(struct rd_tap *tap, uint32_t phase, uint32_t count, int64_t *step)
{
    /* CALLS: the step is read after the counter, so a thread that lags behind rd_step cannot turn the counter back. */
    uint64_t calls = atomic_load_explicit(&tap->calls[phase], memory_order_acquire);
    for (;;) {
        *step = rd_relaxed_load(&tap->selection->channel->step);
        bool same_step = calls >> 32 == (uint32_t)*step;
        uint32_t first_call = same_step ? (uint32_t)calls : 0;
        uint64_t next = (uint64_t)*step << 32 | (uint32_t)(first_call + count);
        if (atomic_compare_exchange_weak_explicit(&tap->calls[phase], &calls, next, memory_order_acq_rel,
                                                  memory_order_acquire))
            return first_call;
    }
}

static int check_tensor(struct rd_channel *channel, const struct rd_tensor *tensor, struct rd_error *err)
{
    if (tensor->flags & ~TENSOR_FLAGS)
        return rd_fail(err, -EINVAL, "tensor.flags has an unknown bit");
    if (tensor->flags & RD_TENSOR_AT && tensor->step < 0)
        return rd_fail(err, -EINVAL, "step %" PRId64 " is negative", tensor->step);
    if (tensor->flags & RD_TENSOR_AT && tensor->phase >= RD_PHASE_END)
        return rd_fail(err, -EINVAL, "there is no phase %u", tensor->phase);
    if (tensor->reserved)
        return rd_fail(err, -E2BIG, "tensor sets a field that ringdump " RD_VERSION " does not know");
    if (tensor->device >= RD_DEVICE_END || tensor->device_index > UINT16_MAX)
        return rd_fail(err, -EINVAL, "there is no device of type %u and index %u", tensor->device,
                       tensor->device_index);
    return rd_attribute_table_check(channel->attributes, tensor->attributes, err);
}

static uint32_t phase_of(const struct rd_channel *channel, const struct rd_tensor *tensor)
{
    return tensor->flags & RD_TENSOR_AT ? tensor->phase : rd_relaxed_load(&channel->phase);
}

/* `tensor` is NULL when the caller only asks. */
static inline bool is_selected(struct rd_tap *tap, uint32_t verdict, const struct rd_tensor *tensor)
{
    if (verdict & RD_TAP_SCALER_REPORT)
        return true;
    struct rd_selection *selection = tap->selection;
    int64_t current_step = rd_relaxed_load(&selection->channel->step);
    int64_t step = tensor && tensor->flags & RD_TENSOR_AT ? tensor->step : current_step;
    if (step == current_step && !(verdict & RD_TAP_MOVES_RANGES))
        return verdict & RD_TAP_ON && rd_relaxed_load(&selection->step_on);
    if (!verdict)
        return false;
    /* Gradients and recomputations come out of order, so they do not move the ranges. */
    bool out_of_order =
        tensor && (step != current_step || rd_kind_gradient(tap->entry.kind) || tensor->flags & RD_TENSOR_RECOMPUTED);
    return rd_selection_wants(tap, step, !out_of_order);
}

int rd_tap_enabled(struct rd_tap *tap)
{
    return tap && rd_relaxed_load(&tap->verdict) & ~(uint32_t)RD_TAP_OFFERED;
}

int rd_tap_stores(struct rd_tap *tap)
{
    return tap && rd_relaxed_load(&tap->verdict) & (RD_TAP_PAYLOAD | RD_TAP_HOLD);
}

int rd_tap_selected(struct rd_tap *tap)
{
    if (!tap || rd_channel_check_open(tap->selection->channel, NULL) < 0)
        return 0;
    uint32_t verdict = rd_relaxed_load(&tap->verdict);
    return is_selected(tap, verdict, NULL) || verdict & RD_TAP_OFFERED;
}

/* For a dump while a graph is being captured. Returns 1 if it has joined the graph or is not selected after all, and 0
 * if it goes on as an ordinary dump. */
[[gnu::cold]] static int offer_to_graph(struct rd_tap *tap, const struct rd_tensor *tensor, const struct rd_view *view,
                                        uint32_t verdict, struct rd_error *err)
{
    struct rd_selection *selection = tap->selection;
    int64_t step = tensor->flags & RD_TENSOR_AT ? tensor->step : rd_relaxed_load(&selection->channel->step);
    bool copies = verdict & (RD_TAP_PAYLOAD | RD_TAP_HOLD);
    struct rd_error problem;

    pthread_mutex_lock(&selection->lock);
    struct rd_graph *graph = rd_relaxed_load(&selection->graph);
    if (!rd_tap_may_be_on(tap))
        copies = rd_select_would_store(selection->config, &tap->entry);
    if (graph)
        graph->has_histograms = selection->config->settings.histogram;
    int rc = graph ? rd_graph_join(graph, tap, tensor, view, copies, &problem) : 0;
    bool step_selected = verdict & RD_TAP_SCALER_REPORT || rd_select_step(selection->config, step);
    pthread_mutex_unlock(&selection->lock);

    if (rc < 0 && !rd_tap_may_be_on(tap)) /* Nothing is lost unless a later config selects it, and that is a skip. */
        return 1;
    if (rc == -EINVAL) /* That is the caller's mistake, and no loss. */
        return rd_fail(err, rc, "%s cannot be dumped: %s", tap->entry.name, problem.message);
    if (rc < 0)
        return rd_refuse_record(selection->channel, tap, step, phase_of(selection->channel, tensor), rc,
                                problem.message, err);
    return rc > 0 || !step_selected;
}

static struct rd_route route_of(uint32_t verdict, uint32_t dtype)
{
    struct rd_route route = {
        .source = RD_SOURCE_NONE,
        .content = RD_CONTENT_VALUES,
        .destination = RD_TO_NOWHERE,
        .indexing = RD_INDEX_NOW,
        .wants_stats = verdict & RD_TAP_STATS,
        .wants_histogram = verdict & RD_TAP_HISTOGRAM && rd_is_float(dtype),
        .checks_values = verdict & RD_TAP_JUDGE,
        .checks_overflow = verdict & RD_TAP_OVERFLOW,
        .checks_change = verdict & RD_TAP_WATCHED,
        .reports_scaler = verdict & RD_TAP_SCALER_REPORT,
    };
    if (verdict & RD_TAP_PAYLOAD)
        route.destination = RD_TO_SEGMENT;
    if (verdict & RD_TAP_HOLD)
        route.destination = RD_TO_RECORDER;
    if (verdict & RD_TAP_QUIET)
        route.indexing = RD_INDEX_IF_SAVED;
    if (verdict & RD_TAP_SCALER_REPORT)
        route.indexing = RD_INDEX_NEVER;
    return route;
}

static void fill_facts(struct rd_record_fields *facts, struct rd_tap *tap, const struct rd_tensor *tensor,
                       uint32_t verdict)
{
    const struct rd_channel *channel = tap->selection->channel;
    *facts = (struct rd_record_fields){
        .step = tensor->step,
        .time_ns = channel->fixed_time_ns == RD_NEVER ? rd_now_ns() - channel->start_ns : channel->fixed_time_ns,
        .call = tensor->call,
        .attributes = tensor->attributes,
        .task_id = tensor->task_id,
        .stream_id = tensor->stream_id,
        .device_index = (uint16_t)tensor->device_index,
        .device = (uint8_t)tensor->device,
        .dtype = (uint8_t)tensor->dtype,
        .ndim = (uint8_t)tensor->ndim,
        .phase = (uint8_t)phase_of(channel, tensor),
    };
    if (tensor->flags & RD_TENSOR_RECOMPUTED)
        facts->bits |= RD_HAS_RECOMPUTED;
    if (verdict & RD_TAP_PAYLOAD)
        facts->bits |= RD_HAS_PAYLOAD;
    if (!(tensor->flags & RD_TENSOR_AT))
        facts->call = rd_take_calls(tap, facts->phase, 1, &facts->step);
}

static int refuse_slot(struct rd_tap *tap, const struct rd_tensor *tensor, const char *reason, struct rd_error *err)
{
    return rd_refuse_record(tap->selection->channel, tap, tensor->step, tensor->phase, -ENOTSUP, reason, err);
}

/* The graph has summed the tensor already, so its slot holds the result. */
static int submit_result(struct rd_submission *submission, enum rd_slot_content content, struct rd_error *err)
{
    if (submission->request.route.destination != RD_TO_NOWHERE)
        return refuse_slot(submission->request.tap, submission->tensor,
                           "its CUDA graph was captured when only statistics were wanted", err);
    if (content != RD_SLOT_RESULT_AND_HISTOGRAM) /* The graph warns of that. */
        submission->request.route.wants_histogram = false;
    submission->is_relay = true;
    submission->view.nbytes = RD_RESULT_BYTES;
    submission->view.end_bytes = RD_RESULT_BYTES;
    return rd_submit(submission, err);
}

/* On success, submission->release is left for the caller to run, unless the writer will. */
static int dump_if_selected(struct rd_submission *submission, struct rd_tap *tap, const struct dump_options *options,
                            struct rd_error *err)
{
    const struct rd_tensor *tensor = submission->tensor;
    uint32_t verdict = rd_relaxed_load(&tap->verdict);
    bool selected = is_selected(tap, verdict, tensor);
    if (!selected && (!(verdict & RD_TAP_OFFERED) || options->from_graph))
        return 0;
    if (options->content == RD_SLOT_NOTHING)
        return refuse_slot(tap, tensor, "its CUDA graph had no memory for it, or was launched without rd_graph_prepare",
                           err);
    int rc = rd_view_init(&submission->view, tensor, err);
    if (rc < 0)
        return selected ? rc : 0;
    verdict = rd_verdict_for_size(verdict, submission->view.nbytes);
    if (rd_relaxed_load(&tap->selection->graph))
        rc = offer_to_graph(tap, tensor, &submission->view, verdict, err);
    if (rc != 0 || !selected)
        return rd_min(rc, 0);

    struct rd_request *request = &submission->request;
    request->tap = tap;
    request->route = route_of(verdict, tensor->dtype);
    request->route.call_given = tensor->flags & RD_TENSOR_AT && !options->from_graph;
    fill_facts(&request->facts, tap, tensor, verdict);
    return options->content == RD_SLOT_VALUES ? rd_submit(submission, err)
                                              : submit_result(submission, options->content, err);
}

[[gnu::noinline]] static int dump(struct rd_tap *tap, const struct rd_tensor *tensor,
                                  const struct dump_options *options, struct rd_error *err)
{
    if (!tap)
        return rd_fail_null(err, "tap");
    struct rd_channel *channel = tap->selection->channel;
    int rc = rd_channel_check_open(channel, err);
    if (rc == 0)
        rc = rd_error_cell_get(&channel->failure, err);
    struct rd_tensor resized;
    if (rc == 0 && (!tensor || tensor->size != sizeof(*tensor))) {
        rc = rd_sized_read(&resized, tensor, "tensor", err);
        tensor = &resized;
    }
    if (rc == 0)
        rc = check_tensor(channel, tensor, err);
    if (rc < 0)
        return rc;

    struct rd_submission submission; /* It is large, so only what is needed is filled. */
    submission.channel = channel;
    submission.tensor = tensor;
    submission.batch = options->batch;
    submission.is_relay = false;
    submission.reading = options->reading;
    submission.release = options->release;
    submission.release_arg = options->release_arg;
    rc = dump_if_selected(&submission, tap, options, err);
    if (rc == 0 && submission.release)
        submission.release(submission.release_arg);
    return rc;
}

int rd_dump(struct rd_tap *tap, const struct rd_tensor *tensor, struct rd_error *err)
{
    static const struct dump_options plain;
    if (__builtin_expect(!tap || !tensor, 0))
        return dump(tap, tensor, &plain, err);
    /* A dump that is left out takes only this one branch. So the step's part is a mask, and not a condition: all bits
     * if the step may be selected, and otherwise only the bit of a tap that is on at every step. */
    uint32_t step_may_be_on = (uint32_t)rd_relaxed_load(&tap->selection->step_on) | (tensor->flags & RD_TENSOR_AT);
    uint32_t all_bits_or_none = 0 - step_may_be_on;
    uint32_t mask = all_bits_or_none | RD_TAP_SCALER_REPORT;
    if (__builtin_expect(rd_relaxed_load(&tap->verdict) & mask, 0))
        return dump(tap, tensor, &plain, err);
    return 0;
}

int rd_dump_borrowed(struct rd_tap *tap, const struct rd_tensor *tensor, void (*release)(void *arg), void *arg,
                     struct rd_error *err)
{
    if (!release)
        return rd_fail_null(err, "release");
    return dump(tap, tensor, &(struct dump_options){.release = release, .release_arg = arg}, err);
}

int rd_dump_in_batch(struct rd_tap *tap, const struct rd_tensor *tensor, struct rd_open_batch *batch,
                     struct rd_error *err)
{
    return dump(tap, tensor, &(struct dump_options){.batch = batch}, err);
}

int rd_dump_batch_end(struct rd_tap *tap, struct rd_open_batch *batch, struct rd_error *err)
{
    return rd_batch_send(batch, tap->selection->channel, err);
}

int rd_dump_shared(struct rd_tap *tap, const struct rd_tensor *tensor, struct rd_reading *reading, struct rd_error *err)
{
    return dump(tap, tensor, &(struct dump_options){.reading = reading}, err);
}

int rd_dump_graph_slot(struct rd_tap *tap, const struct rd_tensor *tensor, enum rd_slot_content content,
                       struct rd_open_batch *batch, struct rd_error *err)
{
    struct dump_options options = {.from_graph = true, .content = content, .batch = batch};
    return dump(tap, tensor, &options, err);
}

int rd_skip(struct rd_tap *tap, const char *reason, struct rd_error *err)
{
    if (!tap)
        return rd_fail_null(err, "tap");
    struct rd_channel *channel = tap->selection->channel;
    int rc = rd_channel_check_open(channel, err);
    if (rc == 0)
        rc = rd_check_text(reason, RD_MAX_NAME_BYTES, "the reason", err);
    if (rc < 0 || !is_selected(tap, rd_relaxed_load(&tap->verdict), NULL))
        return rc;
    int64_t step;
    uint32_t phase = rd_relaxed_load(&channel->phase);
    rd_take_calls(tap, phase, 1, &step);
    return rd_channel_post_loss(channel, RD_EVENT_SKIP, tap, step, phase, reason) < 0 ? rd_fail_closed(err) : 0;
}
