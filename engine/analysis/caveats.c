/* What to know of a run before trusting an answer about it. */
#include "analysis/answers.h"

void rd_say_gaps(json_t *sentences, const struct rd_run *run)
{
    const struct rd_status *s = &run->status;
    if (!s->complete)
        rd_say(sentences, "Records may be missing from %s: %s.", run->path,
               s->damaged_files           ? "its index is damaged"
               : s->dropped || s->skipped ? "some were dropped or skipped"
               : s->missing_ranks         ? "a rank has no dump"
               : s->cut_attempts          ? "it was cut short"
               : s->live_ranks            ? "it is still being written"
                                          : "max_disk has evicted some");
}

static bool say_of_rank(json_t *sentences, const struct rd_run *run, const struct rd_rank *rank, json_t *found)
{
    int64_t latest = -1, first = INT64_MAX, last = -1, earlier_first = INT64_MAX, earlier_last = -1;
    for (const struct rd_index_file *f = rank->files + rank->file_count; f-- > rank->files;) {
        if (!f->header.version || f->summary.last_step < 0)
            continue;
        latest = rd_max(latest, (int64_t)f->header.attempt);
        int64_t *from = f->header.attempt == latest ? &first : &earlier_first;
        int64_t *to = f->header.attempt == latest ? &last : &earlier_last;
        *from = rd_min(*from, f->summary.first_step);
        *to = rd_max(*to, f->summary.last_step);
    }
    bool stale = found && rd_json_int(found, "attempt") != latest;
    if (!stale && earlier_first >= first && earlier_last <= last)
        return false;
    rd_say(sentences,
           "%s was written more than once. Its latest attempt, %" PRId64 ", has steps %" PRId64 " to %" PRId64
           "; %s from an earlier one (see --attempt).",
           run->path, latest, first, last, stale ? "this finding is" : "each other step is");
    return true;
}

void rd_say_attempts(json_t *sentences, const struct rd_run *run, const struct rd_filter *filter, json_t *found)
{
    if (filter->flags & RD_FILTER_ATTEMPT)
        return;
    for (const struct rd_rank *rank = run->ranks; rank < run->ranks + run->rank_count; rank++)
        if ((!found || rank->number == rd_json_int(found, "rank")) && say_of_rank(sentences, run, rank, found))
            return;
}
