/* The answer of `nan`. */
#include "present/nan.h"

#include <stdlib.h>

#include "model/scaler.h"
#include "present/advice.h"
#include "present/answers.h"
#include "present/token.h"

static json_t *first_object(const struct rd_nan_finding *f)
{
    struct rd_record r = f->copy->record;
    r.stats = r.stats ? r.stats : &f->stats;
    json_t *record = rd_record_object(&r, f->copy->segment, f->copy->sealed);
    json_object_update_new(json_object_get(record, "stats"),
                           json_pack("{sI sI sI}", "nan", (json_int_t)f->stats.nan, "pos_inf",
                                     (json_int_t)f->stats.pos_inf, "neg_inf", (json_int_t)f->stats.neg_inf));
    return record;
}

static json_t *element_object(const struct rd_nan_finding *f)
{
    const struct rd_record *r = &f->copy->record;
    if (!f->has_element)
        return json_null();
    return json_pack("{so so}", "position", rd_position_array(f->element, r->shape, r->ndim), "value",
                     rd_value_object(f->value));
}

static json_t *list_before(struct rd_reading *reading, const struct rd_nan_finding *f)
{
    json_t *list = json_array();
    for (uint64_t i = f->good_count - rd_min(f->good_count, RD_NAN_BEFORE); i < f->good_count; i++) {
        struct rd_cursor *cursor = NULL;
        if (rd_reading_seek(reading, f->before[i % RD_NAN_BEFORE], &cursor) == 0)
            json_array_append_new(list, rd_cursor_object(cursor));
        rd_cursor_close(cursor);
    }
    return list;
}

static json_t *list_ranks(const struct rd_nan_answer *found, const struct rd_catalog *catalog)
{
    json_t *list = json_array();
    for (size_t i = 0; i < found->rank_count; i++) {
        const struct rd_nan_rank *rank = &found->ranks[i];
        const struct rd_tap_entry *tap = &catalog->taps[rank->position.tap];
        json_array_append_new(list,
                              json_pack("{sI sI ss ss ss ss}", "rank", (json_int_t)rank->rank, "step",
                                        (json_int_t)rank->position.step, "phase", rd_phase_name(rank->position.phase),
                                        "model", tap->model, "name", tap->name, "kind", rd_kind_text(tap->kind)));
    }
    return list;
}

static int say_first(const struct rd_nan_answer *found, struct rd_reading *reading, bool strict, json_t *answer)
{
    const struct rd_nan_finding *f = &found->first;
    json_t *summary = json_object_get(answer, "summary"), *element = element_object(f);
    rd_say(summary,
           "The first non-finite record is %s, at step %" PRId64 " on rank %u: %" PRIu64 " NaN, %" PRIu64
           " +inf and %" PRIu64 " -inf.",
           rd_label_of(&reading->catalog, f->copy).text, f->copy->record.step, f->copy->record.rank, f->stats.nan,
           f->stats.pos_inf, f->stats.neg_inf);
    char *position = json_dumps(json_object_get(element, "position"), 0);
    if (position && f->copy->record.ndim)
        rd_say(summary, "Its first bad element is %s, at %s.", rd_json_text(element, "value"), position);
    free(position);
    rd_say_token(summary, &found->token);
    json_object_update_new(answer, json_pack("{so so so so}", "first", first_object(f), "element", element, "token",
                                             rd_token_object(&found->token), "before", list_before(reading, f)));

    int rc = 0;
    if (found->origin.cause.sort != RD_CAUSE_NONE)
        rc = rd_origin_explain(reading, &found->origin, answer);
    else if (found->has_blame)
        rd_present_blame(found, reading, answer);
    else
        json_object_set_new(answer, "source", json_string(f->copy->record.name));
    rd_present_ranks(found, reading, answer);
    if (!found->origin.reached && found->saw_marks && !strict && !rd_filter_hides_taps(&reading->filter))
        rd_say(summary, "No NaN or infinity was seen to reach the loss, a gradient or a weight. An operator such as a "
                        "clamp may have hidden it, and the results may still be wrong.");
    if (found->has_stuck_scale)
        rd_say(summary,
               "A loss scaler skipped that step, but no lower scale has helped. --strict finds the first overflow.");
    if (found->may_be_mask)
        rd_say(
            summary,
            "If that -inf is a mask's, dump it with the attribute \"masked\": true, or leave it out with --exclude.");
    if (found->may_be_mask && found->first_grave)
        rd_say(summary, "The first NaN or +inf of that rank is in %s, at step %" PRId64 ".",
               rd_label_of(&reading->catalog, found->first_grave).text, found->first_grave->record.step);
    if (found->may_be_victim) {
        rd_say(summary, "It may be the victim of a record that the filter leaves out.");
        json_object_set(answer, "certain", json_false());
    }
    if (found->ledger.faults > 1)
        rd_say(summary,
               "%" PRIu64
               " more records are not finite, on %zu of %zu ranks. They come later, so they may be its victims.",
               found->ledger.faults - 1, found->rank_count, reading->run->rank_count);
    return rc;
}

static bool saw_modules(const struct rd_catalog *catalog)
{
    for (size_t i = 0; i < catalog->count; i++)
        if (catalog->taps[i].kind == RD_KIND_OUTPUT && *catalog->taps[i].model)
            return true;
    return false;
}

static void say_doubts(const struct rd_nan_answer *found, struct rd_reading *reading, json_t *summary)
{
    const uint64_t *counts = found->ledger.counts;
    if (counts[RD_GROUND_FALLING_SCALE])
        rd_say(summary,
               "The loss scaler has halved its scale %" PRIu64
               " times and still skips, so the scale may not be to blame. Try --strict.",
               found->final_halvings);
    else if (found->final_halvings > 1)
        rd_say(summary,
               "The run ends with %" PRIu64
               " skipped steps, so it does not show that a lower scale helps. --strict says where they overflowed.",
               found->final_halvings);
    if (counts[RD_GROUND_AFTER_OVERFLOW])
        rd_say(summary,
               "%s is not finite in a step that a loss scaler skipped. If it was computed from the gradients, dump it "
               "as the kind grad_norm.",
               rd_label_of(&reading->catalog, found->ledger.firsts[RD_GROUND_AFTER_OVERFLOW]).text);
    if (counts[RD_GROUND_UNFOLLOWED_OPERATOR])
        rd_say(summary,
               "%" PRIu64
               " records of operators are not finite, and no result that follows them was searched. Try --strict.",
               counts[RD_GROUND_UNFOLLOWED_OPERATOR]);
    if (counts[RD_GROUND_UNCONFIRMED_MASK])
        rd_say(summary,
               "No result that follows %" PRIu64 " of the masks was searched, so their -inf may have done harm. %s",
               counts[RD_GROUND_UNCONFIRMED_MASK],
               rd_producer_hooks_torch(rd_producer_of(reading->run))
                   ? "Capture the model's outputs too, or its gradients."
                   : "Dump a gradient of that step too.");
}

static int say_none(const struct rd_nan_answer *found, struct rd_reading *reading, json_t *answer)
{
    static const enum rd_ground of_records[] = {
        RD_GROUND_NO_VALUES,           RD_GROUND_SCALER_SKIP, RD_GROUND_MASK,
        RD_GROUND_AFTER_OVERFLOW,      RD_GROUND_PROBE,       RD_GROUND_HARMLESS_OPERATOR,
        RD_GROUND_UNFOLLOWED_OPERATOR,
    };
    json_t *summary = json_object_get(answer, "summary");
    if (!found->records) {
        rd_say(summary, "Nothing was searched: no record of %s matches.", reading->run->path);
        return 0;
    }
    uint64_t finite = found->records;
    for (size_t i = 0; i < rd_countof(of_records); i++)
        finite -= found->ledger.counts[of_records[i]];
    rd_say(summary, "No NaN or infinity in %" PRIu64 " records.", finite);
    rd_say_coverage(summary, json_object_get(answer, "covered"));
    if (!found->saw_model_outputs && saw_modules(&reading->catalog))
        rd_say(summary, "The outputs of the model as a whole are not among them.");
    say_doubts(found, reading, summary);
    if (found->ledger.counts[RD_GROUND_HARMLESS_OPERATOR])
        rd_say(summary,
               "Set aside: %" PRIu64
               " records of operators whose NaN or infinity did not reach the loss, a gradient or a weight.",
               found->ledger.counts[RD_GROUND_HARMLESS_OPERATOR]);
    return rd_origin_say_unread(reading, &found->unread, summary);
}

static void say_set_aside(const struct rd_nan_answer *found, json_t *summary)
{
    const uint64_t *counts = found->ledger.counts;
    if (counts[RD_GROUND_SCALER_SKIP])
        rd_say(summary, "Set aside: %" PRIu64 " gradients of %" PRIu64 " steps that a loss scaler skipped.",
               counts[RD_GROUND_SCALER_SKIP], found->skipped_steps);
    if (counts[RD_GROUND_MASK])
        rd_say(summary, "Set aside: %" PRIu64 " records whose -inf came from masking, first in %s.",
               counts[RD_GROUND_MASK], rd_table_text(&found->mask_names, 0));
    if (counts[RD_GROUND_PROBE])
        rd_say(summary, "Set aside: %" PRIu64 " records of probes that are not finite. --strict searches them.",
               counts[RD_GROUND_PROBE]);
    if (counts[RD_GROUND_NO_VALUES])
        rd_say(summary, "%" PRIu64 " records have neither statistics nor a payload that can be read.",
               counts[RD_GROUND_NO_VALUES]);
}

static json_t *set_aside_object(const struct rd_nan_answer *found)
{
    const uint64_t *counts = found->ledger.counts;
    return json_pack("{sI sI sI sI so}", "operators",
                     (json_int_t)counts[RD_GROUND_HARMLESS_OPERATOR] +
                         (json_int_t)counts[RD_GROUND_UNFOLLOWED_OPERATOR],
                     "scaler", (json_int_t)counts[RD_GROUND_SCALER_SKIP] + (json_int_t)counts[RD_GROUND_AFTER_OVERFLOW],
                     "masks", (json_int_t)counts[RD_GROUND_MASK], "probes", (json_int_t)counts[RD_GROUND_PROBE],
                     "mask_names", rd_list_texts(&found->mask_names));
}

static int present(const struct rd_nan_answer *found, struct rd_reading *reading, bool strict, json_t **answer)
{
    static const char *const verdicts[] = {
        [RD_CLEAN] = "finite", [RD_FOUND] = "nonfinite", [RD_INCOMPLETE] = "incomplete"};
    enum rd_verdict verdict = rd_verdict_of(&found->ledger);
    json_t *summary = json_array();
    *answer = json_pack("{ss sn sn sn sn sn sn sb s[] s[] s[] so sI sI sI so so so so}", "verdict", verdicts[verdict],
                        "first", "element", "token", "origin", "source", "maker", "certain", false, "reached",
                        "suspects", "before", "ranks", list_ranks(found, &reading->catalog), "records",
                        (json_int_t)found->records, "nonfinite", (json_int_t)found->ledger.faults, "unchecked",
                        (json_int_t)found->ledger.counts[RD_GROUND_NO_VALUES], "set_aside", set_aside_object(found),
                        "covered", rd_coverage_object(&found->coverage, &reading->catalog), "summary", summary,
                        "status", rd_status_json(&reading->run->status));
    if (!*answer)
        return rd_fail_memory(reading->err);
    int rc = found->first.copy ? say_first(found, reading, strict, *answer) : say_none(found, reading, *answer);
    rd_say_saved_step(summary, reading, found->first.copy);
    say_set_aside(found, summary);
    rd_say_unmatched_patterns(summary, &reading->filter, &reading->catalog, NULL);
    rd_say_attempts(summary, reading, found->first.copy);
    rd_say_gaps(summary, reading->run);
    return rc < 0 ? rc : (int)verdict;
}

int rd_nan_answer_of(struct rd_reading *reading, bool strict, const struct rd_onlooker *onlooker, json_t **answer)
{
    struct rd_nan_answer found;
    int rc = rd_find_nan(&found, reading, strict, onlooker);
    if (rc == 0)
        rc = present(&found, reading, strict, answer);
    rd_nan_answer_free(&found);
    return rc;
}

int rd_nan_answer(const char *path, const struct rd_query *query, json_t **answer, struct rd_error *err)
{
    struct rd_reading reading;
    *answer = NULL;
    int rc = rd_reading_open(&reading, path, query->filter, query->progress, err);
    if (rc == 0)
        rc = rd_nan_answer_of(&reading, query->is_strict, NULL, answer);
    rd_reading_close(&reading);
    return rc;
}

static int search_part(const char *part, const char *const *paths, void *arg, json_t **answer, struct rd_error *err)
{
    return rd_nan_answer(paths[0], arg, answer, err);
}

static int search_job(const char *path, struct rd_query query, char **json, struct rd_error *err)
{
    struct rd_job_question question = {
        .runs = {path}, .ask = search_part, .is_blank = rd_answer_is_blank, .arg = &query};
    return rd_answer_job(&question, json, err);
}

int rd_nan(const char *path, const struct rd_filter *filter, const struct rd_progress *progress, char **json,
           struct rd_error *err)
{
    return search_job(path, (struct rd_query){.filter = filter, .progress = progress}, json, err);
}

int rd_nan_strict(const char *path, const struct rd_filter *filter, const struct rd_progress *progress, char **json,
                  struct rd_error *err)
{
    return search_job(path, (struct rd_query){.filter = filter, .progress = progress, .is_strict = true}, json, err);
}
