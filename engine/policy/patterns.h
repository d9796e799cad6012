/* An index of a list of patterns. A name matches a pattern if it equals it, or if fnmatch says so.
 * Each glob is filed under a literal part of it, so a name is tried only against the globs whose part it contains. */
#ifndef RD_PATTERNS_H
#define RD_PATTERNS_H

#include <jansson.h>

#include "policy/keys.h"

struct rd_patterns {
    struct rd_keys all;   /* Each distinct pattern. Its position here is its number. */
    struct rd_keys globs; /* The name is a literal part, the number is the pattern's, and the value is the pattern. */
};

/* `list` may be NULL, and must outlive the index. Returns 0 or -ENOMEM. Free the index even after a failure. */
int rd_patterns_build(struct rd_patterns *patterns, json_t *list);
void rd_patterns_free(struct rd_patterns *patterns);

bool rd_patterns_match(const struct rd_patterns *patterns, const struct rd_tap_entry *tap);
/* Set matched[number] for each pattern that the tap matches. The array has all.count elements. */
void rd_patterns_mark(const struct rd_patterns *patterns, const struct rd_tap_entry *tap, bool *matched);
/* The number of a pattern that is in the list. */
size_t rd_patterns_number(const struct rd_patterns *patterns, const char *pattern);

#endif
