/* What to know of a run before trusting an answer about it. */
#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/answers.h"
#include "base/text.h"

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

static int is_other_model(const struct dirent *entry)
{
    return rd_glob_matches("model-[0-9]*-*", entry->d_name);
}

/* `ringdump run` gives each model after the first a run within the first one's folder. */
static void say_other_models(json_t *sentences, const struct rd_run *run)
{
    struct dirent **entries = NULL;
    int count = scandirat(run->fd, ".", &entries, is_other_model, alphasort);
    for (int i = 0; i < count; i++) {
        rd_say(sentences, "Another model of the job is not covered here. Its run is %s/%s.", run->path,
               entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
}

void rd_say_gaps(json_t *sentences, const struct rd_run *run)
{
    if (!run->status.complete)
        rd_say(sentences, "Records may be missing from %s: %s.", run->path, gap_reason(&run->status));
    say_other_models(sentences, run);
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
