/* What a reader's filter lets through. */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/sized.h"
#include "format/run.h"

#define KNOWN_FLAGS (2 * RD_FILTER_CALL - 1)

static bool copy_text(const char **to, const char *from)
{
    *to = from ? strdup(from) : NULL;
    return *to || !from;
}

static bool copy_texts(const char *const **to, const char *const *from, uint32_t count)
{
    const char **copy = count ? (const char **)calloc(count, sizeof(*copy)) : NULL;
    bool copied = copy || !count;
    for (uint32_t i = 0; copied && i < count; i++)
        copied = copy_text(&copy[i], from[i]);
    *to = copy;
    return copied;
}

static void free_texts(const char *const *texts, uint32_t count)
{
    for (uint32_t i = 0; texts && i < count; i++)
        free((void *)texts[i]);
    free((void *)texts);
}

static bool has_null(const char *const *texts, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        if (!texts || !texts[i])
            return true;
    return false;
}

static int check_filter(const struct rd_filter *f, struct rd_error *err)
{
    if (f->flags & ~KNOWN_FLAGS)
        return rd_fail(err, -EINVAL, "filter.flags has an unknown bit");
    if (f->phases >> RD_PHASE_END)
        return rd_fail(err, -EINVAL, "filter.phases has an unknown bit");
    if (has_null(f->more_globs, f->more_glob_count) || has_null(f->excludes, f->exclude_count))
        return rd_fail_null(err, "a pattern of the filter");
    if ((f->step_range_count && !f->step_ranges) || (f->rank_count && !f->ranks))
        return rd_fail_null(err, "a list of the filter");
    return 0;
}

/* Narrow the filter's one range to the steps that its list of ranges spans. */
static void fill_steps(struct rd_filter *f)
{
    if (!(f->flags & RD_FILTER_STEPS)) {
        f->first_step = 0;
        f->last_step = INT64_MAX;
    }
    if (!f->step_range_count)
        return;
    struct rd_step_range span = f->step_ranges[0];
    for (uint32_t i = 1; i < f->step_range_count; i++) {
        span.first = rd_min(span.first, f->step_ranges[i].first);
        span.last = rd_max(span.last, f->step_ranges[i].last);
    }
    f->flags |= RD_FILTER_STEPS;
    f->first_step = rd_max(f->first_step, span.first);
    f->last_step = rd_min(f->last_step, span.last);
}

int rd_filter_copy(struct rd_filter *to, const struct rd_filter *from, struct rd_error *err)
{
    *to = (struct rd_filter){.size = sizeof(*to)};
    struct rd_filter given = *to;
    int rc = from ? rd_sized_read(&given, from, "filter", err) : 0;
    if (rc == 0)
        rc = check_filter(&given, err);
    if (rc < 0)
        return rc;
    if (!given.glob && given.more_glob_count)
        given.glob = given.more_globs[0];
    if (!given.glob && given.exclude_count)
        given.glob = "*";
    *to = given;
    bool copied = copy_text(&to->name, given.name);
    copied &= copy_text(&to->glob, given.glob);
    copied &= copy_text(&to->model, given.model);
    copied &= copy_texts(&to->more_globs, given.more_globs, given.more_glob_count);
    copied &= copy_texts(&to->excludes, given.excludes, given.exclude_count);
    if (!copied) {
        rd_filter_free(to);
        return rd_fail_memory(err);
    }
    fill_steps(to);
    return 0;
}

void rd_filter_free(struct rd_filter *filter)
{
    free((void *)filter->name);
    free((void *)filter->glob);
    free((void *)filter->model);
    free_texts(filter->more_globs, filter->more_glob_count);
    free_texts(filter->excludes, filter->exclude_count);
    filter->name = filter->glob = filter->model = NULL;
    filter->more_globs = filter->excludes = NULL;
    filter->more_glob_count = filter->exclude_count = 0;
}

static int by_first_step(const void *left, const void *right)
{
    const struct rd_step_range *a = left, *b = right;
    return (a->first > b->first) - (a->first < b->first);
}

/* Sort the ranges, join those that overlap, and leave out empty ones. Returns how many remain. */
static uint32_t merge_ranges(struct rd_step_range *ranges, uint32_t count)
{
    qsort(ranges, count, sizeof(*ranges), by_first_step);
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (kept && ranges[i].first <= ranges[kept - 1].last)
            ranges[kept - 1].last = rd_max(ranges[kept - 1].last, ranges[i].last);
        else if (ranges[i].first <= ranges[i].last)
            ranges[kept++] = ranges[i];
    }
    return kept;
}

static void *copy_bytes(const void *from, size_t nbytes)
{
    void *to = nbytes ? malloc(nbytes) : NULL;
    return to ? memcpy(to, from, nbytes) : NULL;
}

int rd_filter_open(struct rd_filter *to, const struct rd_filter *from, struct rd_error *err)
{
    int rc = rd_filter_copy(to, from, err);
    if (rc < 0)
        return rc;
    struct rd_step_range *ranges = copy_bytes(to->step_ranges, to->step_range_count * sizeof(*ranges));
    to->step_ranges = ranges;
    to->ranks = copy_bytes(to->ranks, to->rank_count * sizeof(*to->ranks));
    if ((to->step_range_count && !ranges) || (to->rank_count && !to->ranks)) {
        rd_filter_close(to);
        return rd_fail_memory(err);
    }
    if (ranges)
        to->step_range_count = merge_ranges(ranges, to->step_range_count);
    return 0;
}

void rd_filter_close(struct rd_filter *filter)
{
    rd_filter_free(filter);
    free((void *)filter->step_ranges);
    free((void *)filter->ranks);
}

static int compare_unless_overlapping(const void *left, const void *right)
{
    const struct rd_step_range *a = left, *b = right;
    return (a->first > b->last) - (a->last < b->first);
}

bool rd_filter_wants_steps(const struct rd_filter *f, int64_t first, int64_t last)
{
    struct rd_step_range steps = {.first = rd_max(first, f->first_step), .last = rd_min(last, f->last_step)};
    if (steps.first > steps.last)
        return false;
    return !f->step_ranges ||
           bsearch(&steps, f->step_ranges, f->step_range_count, sizeof(steps), compare_unless_overlapping);
}

bool rd_glob_matches(const char *glob, const char *name)
{
    /* A name such as "h[0]" is no pattern for itself, so the glob is tried as plain text first. */
    return !strcmp(glob, name) || !fnmatch(glob, name, 0);
}

static bool matches_any(const char *const *globs, uint32_t count, const char *name)
{
    for (uint32_t i = 0; i < count; i++)
        if (rd_glob_matches(globs[i], name))
            return true;
    return false;
}

bool rd_filter_wants_tap(const struct rd_filter *f, const struct rd_tap_entry *tap)
{
    if (f->kinds && !(f->kinds >> tap->kind & 1))
        return false;
    if (f->flags & RD_FILTER_INDEX && f->index != tap->index)
        return false;
    if (f->name && strcmp(f->name, tap->name) != 0)
        return false;
    if (f->model && strcmp(f->model, tap->model) != 0)
        return false;
    if (matches_any(f->excludes, f->exclude_count, tap->name))
        return false;
    return !f->glob || rd_glob_matches(f->glob, tap->name) || matches_any(f->more_globs, f->more_glob_count, tap->name);
}

bool rd_filter_wants_rank(const struct rd_filter *f, uint32_t rank)
{
    if (f->flags & RD_FILTER_RANK && f->rank != rank)
        return false;
    for (uint32_t i = 0; i < f->rank_count; i++)
        if (f->ranks[i] == rank)
            return true;
    return !f->rank_count;
}

bool rd_filter_wants_attempt(const struct rd_filter *f, uint32_t attempt)
{
    return !(f->flags & RD_FILTER_ATTEMPT) || f->attempt == attempt;
}

struct rd_filter rd_filter_attempts_of(const struct rd_filter *f)
{
    uint32_t flags = f->flags & (RD_FILTER_ATTEMPT | RD_FILTER_ALL_ATTEMPTS);
    return (struct rd_filter){.size = sizeof(*f), .flags = flags, .attempt = f->attempt};
}

void rd_filter_rank_span(const struct rd_filter *f, const struct rd_run *run, size_t *first, size_t *end)
{
    bool one = f->flags & RD_FILTER_RANK;
    *first = one ? rd_run_find_rank(run, f->rank) : 0;
    *end = one ? rd_min(*first + 1, run->rank_count) : run->rank_count;
}
