/* What to know of a run before trusting an answer about it. */
#include <string.h>

#include "base/text.h"
#include "present/answers.h"

static const char *gap_reason(const struct rd_status *s)
{
    if (s->damaged_files)
        return "its index is damaged, or a file is missing or from elsewhere (see `ringdump verify`)";
    if (s->dropped || s->skipped)
        return "some were dropped or skipped";
    if (s->missing_ranks)
        return "a rank has no dump";
    if (s->cut_attempts)
        return "it was cut short";
    if (s->live_ranks)
        return "it is still being written";
    return "max_disk has evicted some";
}

void rd_say_gaps(json_t *sentences, const struct rd_run *run)
{
    if (!run->status.complete)
        rd_say(sentences, "Records may be missing from %s: %s.", run->path, gap_reason(&run->status));
}

static bool has_match(const struct rd_catalog *catalog, const char *glob)
{
    for (size_t i = 0; catalog && i < catalog->count; i++)
        if (rd_glob_matches(glob, catalog->taps[i].name))
            return true;
    return false;
}

void rd_say_unmatched_patterns(json_t *sentences, const struct rd_filter *filter, const struct rd_catalog *catalog,
                               const struct rd_catalog *other)
{
    if (!filter->more_glob_count)
        return;
    for (uint32_t i = 0; i <= filter->more_glob_count; i++) {
        const char *glob = i ? filter->more_globs[i - 1] : filter->glob;
        bool is_repeat = i && !strcmp(glob, filter->glob);
        if (!is_repeat && !has_match(catalog, glob) && !has_match(other, glob))
            rd_say(sentences, "The pattern %s matched no record.", rd_quote(glob).text);
    }
}
