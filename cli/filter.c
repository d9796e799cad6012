/* The flags that select records. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

/* Read a number from 0 to `most`. Returns the rest of the text, or NULL if it begins with no such number. */
static const char *read_number(const char *text, int64_t most, int64_t *number)
{
    char *end;
    errno = 0;
    *number = strtoll(text, &end, 10);
    if (*text < '0' || *text > '9' || errno || *number > most)
        return NULL;
    return end;
}

bool read_whole(const char *text, int64_t most, int64_t *number)
{
    const char *end = read_number(text, most, number);
    return end && !*end;
}

static bool read_steps(const char *text, struct rd_step_range *steps)
{
    const char *end = read_number(text, INT64_MAX, &steps->first);
    if (!end)
        return false;
    if (!*end) {
        steps->last = steps->first;
        return true;
    }
    if (*end != '-' || !read_whole(end + 1, INT64_MAX, &steps->last))
        return false;
    return steps->first <= steps->last;
}

static bool read_kind(const char *text, struct rd_filter *filter)
{
    for (uint32_t kind = 0; rd_kind_name(kind); kind++) {
        if (strcasecmp(rd_kind_name(kind), text) == 0) {
            filter->kinds |= (uint64_t)1 << kind;
            return true;
        }
    }
    return false;
}

static bool read_phase(const char *text, struct rd_filter *filter)
{
    for (uint32_t phase = 0; rd_phase_name(phase); phase++) {
        if (strcasecmp(rd_phase_name(phase), text) == 0) {
            filter->phases |= (uint64_t)1 << phase;
            return true;
        }
    }
    return false;
}

static bool read_field(const char *text, struct rd_filter *filter, uint32_t flag, uint32_t *field)
{
    int64_t number;
    bool valid = read_whole(text, UINT32_MAX, &number);
    filter->flags |= flag;
    *field = (uint32_t)number;
    return valid;
}

static bool read_rank(const char *text, struct arguments *args)
{
    int64_t rank;
    bool valid = read_whole(text, UINT32_MAX, &rank);
    args->lists.ranks[args->filter.rank_count++] = (uint32_t)rank;
    return valid;
}

bool filter_begin(struct arguments *args, int argument_count)
{
    struct filter_lists *lists = &args->lists;
    size_t room = (size_t)argument_count;
    *lists = (struct filter_lists){
        .more_globs = (const char **)calloc(room, sizeof(*lists->more_globs)),
        .excludes = (const char **)calloc(room, sizeof(*lists->excludes)),
        .step_ranges = calloc(room, sizeof(*lists->step_ranges)),
        .ranks = calloc(room, sizeof(*lists->ranks)),
    };
    args->filter = (struct rd_filter){
        .size = sizeof(args->filter),
        .more_globs = lists->more_globs,
        .excludes = lists->excludes,
        .step_ranges = lists->step_ranges,
        .ranks = lists->ranks,
    };
    return lists->more_globs && lists->excludes && lists->step_ranges && lists->ranks;
}

bool filter_take(struct arguments *args, int letter, const char *value)
{
    struct rd_filter *filter = &args->filter;
    switch (letter) {
    case 's':
        if (strcmp(value, "last") != 0)
            return read_steps(value, &args->lists.step_ranges[filter->step_range_count++]);
        args->lists.last_step = true;
        return true;
    case 'n':
        if (filter->glob)
            args->lists.more_globs[filter->more_glob_count++] = value;
        else
            filter->glob = value;
        return true;
    case 'X':
        args->lists.excludes[filter->exclude_count++] = value;
        return true;
    case 'm':
        filter->model = value;
        return true;
    case 'k':
        return read_kind(value, filter);
    case 'P':
        return read_phase(value, filter);
    case 'r':
        return read_rank(value, args);
    case 'a':
        filter->flags |= RD_FILTER_ALL_ATTEMPTS;
        if (strcmp(value, "all") == 0)
            return true;
        return read_field(value, filter, RD_FILTER_ATTEMPT, &filter->attempt);
    case 'i':
        return read_field(value, filter, RD_FILTER_INDEX, &filter->index);
    case 'l':
        return read_field(value, filter, RD_FILTER_CALL, &filter->call);
    default:
        return false;
    }
}

/* Add the last step of the first run that has a record which the other flags select. */
static bool add_last_step(struct arguments *args)
{
    struct rd_filter any_step = args->filter;
    any_step.step_range_count = 0;
    struct rd_run *run;
    struct rd_error err;
    int64_t step = -1;
    int rc = rd_run_open(&run, args->operands[0], &err);
    if (rc == 0)
        rc = rd_run_last_step(run, &any_step, &step, &err);
    if (rc == 0 && step < 0) /* No record will match, but an event may. */
        step = rd_run_status(run)->last_step;
    rd_run_close(run);
    if (rc < 0) {
        print_error(err.message);
        return false;
    }
    args->lists.step_ranges[args->filter.step_range_count++] = (struct rd_step_range){.first = step, .last = step};
    return true;
}

bool filter_choose_phase(struct arguments *args)
{
    if (args->filter.phases)
        return true;
    struct rd_filter any_step = args->filter;
    any_step.step_range_count = 0;
    any_step.flags &= ~(RD_FILTER_INDEX | RD_FILTER_CALL);
    struct rd_run *run;
    struct rd_error err;
    int64_t step = -1;
    int rc = rd_run_open(&run, args->operands[0], &err);
    for (uint32_t phase = 0; rc == 0 && step < 0 && rd_phase_name(phase); phase++) {
        any_step.phases = (uint64_t)1 << phase;
        rc = rd_run_last_step(run, &any_step, &step, &err);
    }
    rd_run_close(run);
    if (rc < 0)
        print_error(err.message);
    if (step >= 0)
        args->filter.phases = any_step.phases;
    return rc == 0;
}

bool filter_finish(struct arguments *args)
{
    struct rd_filter *filter = &args->filter;
    if (filter->rank_count == 1) {
        filter->flags |= RD_FILTER_RANK;
        filter->rank = filter->ranks[0];
        filter->rank_count = 0;
    }
    if (args->lists.last_step && !add_last_step(args))
        return false;
    if (filter->step_range_count == 1) {
        filter->flags |= RD_FILTER_STEPS;
        filter->first_step = filter->step_ranges[0].first;
        filter->last_step = filter->step_ranges[0].last;
        filter->step_range_count = 0;
    }
    return true;
}

void filter_end(struct arguments *args)
{
    free((void *)args->lists.more_globs);
    free((void *)args->lists.excludes);
    free(args->lists.step_ranges);
    free(args->lists.ranks);
}
