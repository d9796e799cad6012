#include "present/spike.h"

#include "answers/check/spikes.h"
#include "present/words.h"

static const struct {
    const char *name, *cause;
} reasons[RD_SPIKE_REASON_END] = {
    [RD_SPIKE_OF_BATCH] = {"batch", "Usually the batch is bad, or the data has changed its kind, as where a new file "
                                    "begins. Look at that batch and its labels."},
    [RD_SPIKE_OF_RATE] =
        {"rate",
         "That rate is too high for this model. Look at the schedule, and at whether a resume has restored it."},
    [RD_SPIKE_OF_GROWTH] = {"growth",
                            "Usually nothing bounds that layer. Look at its rate and its weight decay, and at "
                            "what changed when the growth began."},
    [RD_SPIKE_OF_WEIGHTS] = {"weights", "Usually the optimizer has lost its state or its rate is too high, or other "
                                        "code has written or loaded the weights."},
    [RD_SPIKE_OF_TENSOR] = {"tensor", "Nothing that was recorded before it had moved. Look at the code that computes "
                                      "it. If that is right, the rate may be too high."},
    [RD_SPIKE_AT_START] =
        {"start", "It comes too early to show its cause. Usually the rate is too high, or its warm-up is too short."},
};

static struct rd_error subject_of(const struct rd_tap_entry *tap)
{
    struct rd_error text;
    if (tap->kind == RD_KIND_LOSS || tap->kind == RD_KIND_RATE)
        rd_format(&text, "the %s", rd_kind_name(tap->kind));
    else if (tap->kind == RD_KIND_GRAD_NORM)
        rd_format(&text, "the gradients' norm");
    else if (rd_is_weight_kind(tap->kind))
        rd_format(&text, "the scale of %.100s", tap->name);
    else /* "%.0u" prints nothing for 0. */
        rd_format(&text, "the scale of %.100s (%s%s%.0u)", tap->name, rd_kind_name(tap->kind), tap->index ? " " : "",
                  tap->index);
    return text;
}

static json_t *evidence_of(const struct rd_spike *spike, bool names_call)
{
    const struct rd_mover *first = &spike->first, *jump = &spike->jump;
    struct rd_error when = {}, then = {}, rate = {};
    if (spike->reason == RD_SPIKE_OF_GROWTH)
        rd_format(&when, ", in a growth that began at step %" PRId64, spike->since);
    else if (names_call && spike->has_micro_batches)
        rd_format(&when, ", in micro-batch %u", first->micro_batch);
    else if (first->tap.kind == RD_KIND_UPDATED_PARAM && first->part == RD_BEFORE_STEP)
        rd_format(&when, ", which its update does not explain");
    if (jump->tap.name && jump->number != first->number)
        rd_format(&then, " At step %" PRId64 ", %s went from %.3g to %.3g.", jump->step, subject_of(&jump->tap).message,
                  jump->usual, jump->scale);
    bool spares_loss = spike->has_loss && jump->tap.kind != RD_KIND_LOSS;
    if (spike->climbing_rate > 0 && spike->reason != RD_SPIKE_OF_RATE)
        rd_format(&rate, " The rate was still climbing, at %.3g.", spike->climbing_rate);
    json_t *sentences = json_array();
    rd_say(sentences, "First %s went from %.3g to %.3g%s.%s%s%s", subject_of(&first->tap).message, first->usual,
           first->scale, when.message, then.message, spares_loss ? " The loss had not jumped by then." : "",
           rate.message);
    json_t *text = json_incref(json_array_get(sentences, 0));
    json_decref(sentences);
    return text;
}

void rd_spike_describe(json_t *finding, const struct rd_check_answer *answer, int64_t number)
{
    const struct rd_spike *spike = &answer->spikes[number];
    const struct rd_mover *first = &spike->first;
    bool names_call = (spike->reason == RD_SPIKE_OF_BATCH || spike->reason == RD_SPIKE_OF_TENSOR) &&
                      first->part != RD_BEFORE_STEP && first->part != RD_IN_UPDATE;
    json_object_update_new(finding,
                           json_pack("{ss so ss ss sI}", "cause", reasons[spike->reason].cause, "evidence",
                                     evidence_of(spike, names_call), "reason", reasons[spike->reason].name, "kind",
                                     rd_kind_name(first->tap.kind), "index", (json_int_t)first->tap.index));
    if (names_call)
        json_object_set_new(finding, "call", json_integer(first->micro_batch));
    if (spike->reason == RD_SPIKE_OF_GROWTH)
        json_object_set_new(finding, "since", json_integer(spike->since));
}
