/* What a reader's filter lets through. */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/sized.h"
#include "format/run.h"

#define KNOWN_FLAGS (2 * RD_FILTER_NEW - 1)

static bool copy_text(const char **to, const char *from)
{
    *to = from ? strdup(from) : NULL;
    return *to || !from;
}

int rd_filter_copy(struct rd_filter *to, const struct rd_filter *from, struct rd_error *err)
{
    *to = (struct rd_filter){.size = sizeof(*to)};
    struct rd_filter given = *to;
    int rc = from ? rd_sized_read(&given, from, "filter", err) : 0;
    if (rc < 0)
        return rc;
    if (given.flags & ~KNOWN_FLAGS)
        return rd_fail(err, -EINVAL, "filter.flags has an unknown bit");
    *to = given;
    bool copied = copy_text(&to->name, given.name);
    copied &= copy_text(&to->glob, given.glob);
    copied &= copy_text(&to->model, given.model);
    if (!copied) {
        rd_filter_free(to);
        return rd_fail_memory(err);
    }
    if (!(to->flags & RD_FILTER_STEPS)) {
        to->first_step = 0;
        to->last_step = INT64_MAX;
    }
    return 0;
}

void rd_filter_free(struct rd_filter *filter)
{
    free((void *)filter->name);
    free((void *)filter->glob);
    free((void *)filter->model);
    filter->name = filter->glob = filter->model = NULL;
}

bool rd_filter_wants_tap(const struct rd_filter *f, const struct rd_tap_entry *tap)
{
    if (f->kinds && !(f->kinds >> tap->kind & 1))
        return false;
    if (f->name && strcmp(f->name, tap->name) != 0)
        return false;
    if (f->model && strcmp(f->model, tap->model) != 0)
        return false;
    /* A name such as "h[0]" is no pattern for itself, so the glob is tried as plain text first. */
    return !f->glob || !strcmp(f->glob, tap->name) || !fnmatch(f->glob, tap->name, 0);
}

bool rd_filter_wants_file(const struct rd_filter *f, const struct rd_rank *rank, const struct rd_index_file *file)
{
    return (!(f->flags & RD_FILTER_RANK) || f->rank == rank->number) &&
           (!(f->flags & RD_FILTER_ATTEMPT) || f->attempt == file->header.attempt);
}
