#include "present/advice.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "format/json.h"

struct rd_advice rd_advise_kinds(enum rd_producer producer, const char *first, const char *second)
{
    const char *verb = "dump";
    if (rd_producer_hooks_torch(producer))
        verb = "capture";
    else if (producer == RD_PRODUCER_IMPORT)
        verb = "import";
    struct rd_advice advice;
    snprintf(advice.text, sizeof(advice.text), "%s the kind%s %s%s%s too%s", verb, second ? "s" : "", first,
             second ? " and " : "", second ? second : "",
             producer == RD_PRODUCER_RUN ? " (with the others in --set capture=...)" : "");
    return advice;
}

const char *rd_advise_weights(enum rd_producer producer)
{
    switch (producer) {
    case RD_PRODUCER_ATTACH:
        return "it needs optimizer=, or the kind param";
    case RD_PRODUCER_CALLBACK:
        return "it needs an optimizer that steps, or param in capture=";
    case RD_PRODUCER_RUN:
        return "it needs an optimizer that steps, or param in --set capture=...";
    default:
        return "it needs records of the kind param";
    }
}

const char *rd_advise_updates(enum rd_producer producer)
{
    switch (producer) {
    case RD_PRODUCER_ATTACH:
        return "it needs optimizer=, and an optimizer that steps";
    case RD_PRODUCER_CALLBACK:
        return "it needs an optimizer that steps, and update in capture= if that is given";
    case RD_PRODUCER_RUN:
        return "it needs an optimizer that steps, and update in --set capture=... if that is given";
    default:
        return "it needs each weight as the kind param, and its gradient under the same name as param_grad";
    }
}

const char *rd_advise_scaler(enum rd_producer producer)
{
    if (rd_producer_hooks_torch(producer))
        return rd_advise_updates(producer);
    return producer == RD_PRODUCER_C ? "it needs a tap with RD_TAP_SCALER, in a job that scales its loss"
                                     : "the run does not say which steps a loss scaler skipped";
}

struct saved_steps {
    const struct rd_copy *found;
    json_t *best; /* The event of an attachment. */
    int64_t best_step;
    size_t count;
};

static bool is_of_finding(json_t *event, int64_t step, const struct rd_copy *found)
{
    return found && rd_json_int(event, "rank") == found->record.rank && step == found->record.step;
}

static int note_saved_step(json_t *event, void *arg)
{
    struct saved_steps *saved = arg;
    int64_t step = rd_saved_step_of(event);
    if (step < 0)
        return 0;
    saved->count++;
    if (!saved->best || is_of_finding(event, step, saved->found)) {
        json_decref(saved->best);
        saved->best = json_incref(event);
        saved->best_step = step;
    }
    return 0;
}

static bool can_be_read(struct rd_run *run, json_t *event)
{
    struct rd_filter place = {
        .size = sizeof(place),
        .flags = RD_FILTER_RANK | RD_FILTER_ATTEMPT,
        .rank = (uint32_t)rd_json_int(event, "rank"),
        .attempt = (uint32_t)rd_json_int(event, "attempt"),
    };
    void *data = NULL;
    size_t nbytes;
    int rc = rd_run_attachment(run, &place, rd_json_text(event, "name"), &data, &nbytes, NULL);
    free(data);
    return rc == 0;
}

void rd_say_saved_step(json_t *sentences, struct rd_reading *reading, const struct rd_copy *found)
{
    struct rd_run *run = reading->run;
    struct rd_filter attempts = rd_filter_attempts_of(&reading->filter);
    struct saved_steps saved = {.found = found};
    if (rd_run_event_objects(run, &attempts, note_saved_step, &saved, NULL) == 0 && saved.best &&
        can_be_read(run, saved.best)) {
        json_int_t rank = rd_json_int(saved.best, "rank");
        char choice[64] = "";
        if (saved.count > 1 || run->ranks[0].attempt_count > 1)
            snprintf(choice, sizeof(choice), " --step %" PRId64 " --rank %lld", saved.best_step, rank);
        rd_say(sentences,
               "Step %" PRId64 " of rank %lld is saved. To run it again with every operator recorded, give the job's "
               "own command to: ringdump replay %s%s -- COMMAND...",
               saved.best_step, rank, rd_quote_operand(run->path).text, choice);
    }
    json_decref(saved.best);
}
