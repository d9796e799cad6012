#include "policy/patterns.h"

#include <fnmatch.h>

#include "base/error.h"

#define SPECIAL "*?[\\"

/* Skip a bracket expression. If it has escapes, classes or a leading ], its end is hard to tell. Then skip to the
 * pattern's last ], since skipping too much only costs speed. */
static const char *skip_bracket(const char *bracket)
{
    const char *inside = bracket + 1;
    size_t length = strcspn(inside, "[]\\");
    if (inside[length] == ']' && length > strspn(inside, "!^"))
        return inside + length + 1;
    const char *last = strrchr(inside, ']');
    return last ? last + 1 : inside;
}

/* Take the next literal part of a glob, which may be empty. Every name that the glob matches contains it. */
static struct rd_slice take_literal(const char **rest)
{
    struct rd_slice literal = {.bytes = *rest, .length = strcspn(*rest, SPECIAL)};
    const char *end = literal.bytes + literal.length;
    if (*end == '[')
        *rest = skip_bracket(end);
    else if (*end)
        *rest = end + 1;
    else
        *rest = end;
    return literal;
}

/* Choose the literal part that the fewest globs share, and of those the longest. It is empty if the glob has none. */
static struct rd_slice rarest_literal(const struct rd_keys *literals, const char *glob)
{
    struct rd_slice best = rd_slice_of("");
    size_t fewest = SIZE_MAX;
    for (const char *rest = glob; *rest;) {
        struct rd_slice literal = take_literal(&rest);
        if (literal.length == 0)
            continue;
        size_t sharers = rd_keys_find(literals, NULL, literal).count;
        if (sharers < fewest || (sharers == fewest && literal.length > best.length)) {
            best = literal;
            fewest = sharers;
        }
    }
    return best;
}

static int list_literals(const struct rd_keys *all, struct rd_keys *literals)
{
    for (size_t number = 0; number < all->count; number++) {
        const char *rest = all->items[number].value;
        if (!strpbrk(rest, SPECIAL))
            continue;
        while (*rest) {
            struct rd_slice literal = take_literal(&rest);
            if (literal.length > 0)
                rd_keys_add(literals, (struct rd_key){.name = literal, .number = number});
        }
    }
    return rd_keys_sort(literals);
}

static int file_globs(struct rd_patterns *patterns, const struct rd_keys *literals)
{
    for (size_t number = 0; number < patterns->all.count; number++) {
        const char *pattern = patterns->all.items[number].value;
        if (!strpbrk(pattern, SPECIAL))
            continue;
        struct rd_key key = {.name = rarest_literal(literals, pattern), .number = number, .value = pattern};
        rd_keys_add(&patterns->globs, key);
    }
    return rd_keys_sort(&patterns->globs);
}

int rd_patterns_build(struct rd_patterns *patterns, json_t *list)
{
    *patterns = (struct rd_patterns){};
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *pattern = json_string_value(json_array_get(list, i));
        rd_keys_add(&patterns->all, (struct rd_key){.name = rd_slice_of(pattern), .value = pattern});
    }
    struct rd_keys literals = {};
    int rc = rd_keys_sort(&patterns->all);
    if (rc == 0)
        rc = list_literals(&patterns->all, &literals);
    if (rc == 0)
        rc = file_globs(patterns, &literals);
    rd_keys_free(&literals);
    return rc;
}

void rd_patterns_free(struct rd_patterns *patterns)
{
    rd_keys_free(&patterns->all);
    rd_keys_free(&patterns->globs);
}

struct search {
    char name[RD_MAX_NAME_BYTES + 1];
    bool *matched; /* If this is NULL, the search ends at its first match. */
    bool done;
};

static void record_match(struct search *search, size_t number)
{
    if (search->matched)
        search->matched[number] = true;
    else
        search->done = true;
}

/* Try the globs whose literal part has this length, which come first in `globs`. Return the others. */
static struct rd_key_span try_globs(struct search *search, struct rd_key_span globs, size_t length)
{
    while (globs.count > 0 && globs.items->name.length == length) {
        const struct rd_key *glob = globs.items;
        bool known = search->matched && search->matched[glob->number];
        if (!known && fnmatch(glob->value, search->name, 0) == 0)
            record_match(search, glob->number);
        if (search->done)
            return (struct rd_key_span){};
        globs.items++;
        globs.count--;
    }
    return globs;
}

static void search_name(const struct rd_patterns *patterns, struct search *search, struct rd_slice name)
{
    struct rd_key_span equal = rd_keys_find(&patterns->all, NULL, name);
    if (equal.count > 0)
        record_match(search, (size_t)(equal.items - patterns->all.items));
    if (search->done || patterns->globs.count == 0)
        return;

    memcpy(search->name, name.bytes, name.length);
    search->name[name.length] = 0;
    struct rd_key_span all_globs = {.items = patterns->globs.items, .count = patterns->globs.count};
    struct rd_key_span with_literal = try_globs(search, all_globs, 0);
    for (size_t start = 0; start < name.length && !search->done; start++) {
        struct rd_key_span candidates = with_literal;
        for (size_t offset = 0; candidates.count > 0 && start + offset < name.length; offset++) {
            candidates = rd_key_span_narrow(candidates, offset, name.bytes[start + offset]);
            candidates = try_globs(search, candidates, offset + 1);
        }
    }
}

static bool search_tap(const struct rd_patterns *patterns, const struct rd_tap_entry *tap, bool *matched)
{
    struct search search; /* It has no initialiser, which would clear the long name for nothing. */
    search.matched = matched;
    search.done = false;
    struct rd_slice names[RD_MAX_TAP_NAMES];
    size_t count = rd_names_of_tap(tap, names);
    for (size_t i = 0; i < count; i++)
        search_name(patterns, &search, names[i]);
    return search.done;
}

bool rd_patterns_match(const struct rd_patterns *patterns, const struct rd_tap_entry *tap)
{
    return search_tap(patterns, tap, NULL);
}

void rd_patterns_mark(const struct rd_patterns *patterns, const struct rd_tap_entry *tap, bool *matched)
{
    search_tap(patterns, tap, matched);
}

size_t rd_patterns_number(const struct rd_patterns *patterns, const char *pattern)
{
    return (size_t)(rd_keys_find(&patterns->all, NULL, rd_slice_of(pattern)).items - patterns->all.items);
}
