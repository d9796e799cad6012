/* What to know of a run that was written more than once. */
#include <stdlib.h>

#include "answers/nan/nan.h"
#include "present/answers.h"

/* The attempt with the rank's last steps, or NULL. One that has only what a job dumps before it resumes does not count,
 * unless there is no other. */
static const struct rd_attempt *latest_with_steps(struct rd_run *run, struct rd_rank *rank)
{
    const struct rd_attempt *latest = NULL;
    for (size_t i = rank->attempt_count; i-- > 0;) {
        struct rd_attempt *attempt = &rank->attempts[i];
        int64_t first_step = RD_NO_STEP;
        if (attempt->records && attempt->steps.last == 0 && i > 0)
            rd_attempts_find_first_step(run, rank, attempt, &first_step, NULL);
        if (attempt->steps.last > 0 || first_step != RD_NO_STEP)
            return attempt;
        if (attempt->records && !latest)
            latest = attempt;
    }
    return latest;
}

static void say_uneven_ranks(json_t *sentences, struct rd_run *run, const struct rd_filter *filter)
{
    const struct rd_rank *first_rank = NULL;
    uint32_t first_attempt = 0;
    for (struct rd_rank *rank = run->ranks; rank < run->ranks + run->rank_count; rank++) {
        const struct rd_attempt *attempt =
            rd_filter_wants_rank(filter, rank->number) ? latest_with_steps(run, rank) : NULL;
        if (!attempt)
            continue;
        if (!first_rank) {
            first_rank = rank;
            first_attempt = attempt->number;
        } else if (attempt->number != first_attempt) {
            rd_say(
                sentences,
                "In %s, the latest attempt of rank %u is %u, but that of rank %u is %u, of those that have steps. So "
                "they may not be from one job.",
                run->path, first_rank->number, first_attempt, rank->number, attempt->number);
            return;
        }
    }
}

static bool shows_earlier_attempt(struct rd_run *run, struct rd_rank *rank, const struct rd_attempt *latest)
{
    for (struct rd_attempt *attempt = rank->attempts; attempt < latest; attempt++) {
        int64_t from_step;
        if (attempt->records &&
            rd_attempts_find_replacement(run, rank, attempt, attempt->steps, &from_step, NULL) == 0 &&
            from_step > attempt->steps.first)
            return true;
    }
    return false;
}

static bool say_earlier_attempts(json_t *sentences, struct rd_run *run, struct rd_rank *rank,
                                 const struct rd_copy *found)
{
    struct rd_attempt *latest = NULL;
    for (size_t i = 0; i < rank->attempt_count; i++)
        latest = rank->attempts[i].records ? &rank->attempts[i] : latest;
    if (!latest || !shows_earlier_attempt(run, rank, latest))
        return false;
    int64_t first_step;
    if (rd_attempts_find_first_step(run, rank, latest, &first_step, NULL) < 0 || first_step == RD_NO_STEP)
        first_step = latest->steps.first;
    bool is_stale = found && found->record.attempt != latest->number;
    rd_say(sentences,
           "%s was written more than once. Its latest attempt, %u, has steps %" PRId64 " to %" PRId64
           "; %s from an earlier one (see --attempt).",
           run->path, latest->number, first_step, latest->steps.last, is_stale ? "this finding is" : "the rest is");
    return true;
}

static void say_replaced_fault(json_t *sentences, struct rd_reading *reading)
{
    const struct rd_run *run = reading->run;
    for (const struct rd_rank *rank = run->ranks; rank < run->ranks + run->rank_count; rank++) {
        bool is_wanted = rank->attempt_count > 1 && rd_filter_wants_rank(&reading->filter, rank->number);
        struct rd_copy *fault = is_wanted ? rd_find_replaced_nan(reading, rank->number) : NULL;
        if (!fault)
            continue;
        const struct rd_record *r = &fault->record;
        rd_say(sentences,
               RD_PASSED_OVER " attempt %u of %s has a NaN or an infinity in %s, at step %" PRId64
                              " on rank %u. A later "
                              "attempt replaced it (see --attempt %u).",
               r->attempt, run->path, rd_label_of(NULL, fault).text, r->step, r->rank, r->attempt);
        free(fault);
        return;
    }
}

void rd_say_attempts(json_t *sentences, struct rd_reading *reading, const struct rd_copy *found)
{
    struct rd_run *run = reading->run;
    const struct rd_filter *filter = &reading->filter;
    if (filter->flags & RD_FILTER_ATTEMPT)
        return;
    say_uneven_ranks(sentences, run, filter);
    for (struct rd_rank *rank = run->ranks; rank < run->ranks + run->rank_count; rank++) {
        bool is_wanted = rd_filter_wants_rank(filter, rank->number) && (!found || rank->number == found->record.rank);
        if (is_wanted && say_earlier_attempts(sentences, run, rank, found))
            break;
    }
    if (!rd_filter_names_attempts(filter))
        say_replaced_fault(sentences, reading);
}
