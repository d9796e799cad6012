/* Name maps, for two implementations of one model. Each * of a new name stands for what that * of the old one matched.
 */
#include <string.h>

#include "analysis/diff.h"

#define MOST_STARS 4
#define MOST_BYTES (4 * RD_MIB)

struct span {
    const char *text;
    size_t length;
};

static size_t count_stars(const char *text)
{
    size_t count = 0;
    while ((text = strchr(text, '*')) && text++)
        count++;
    return count;
}

int rd_names_parse(const char *text, json_t **names, struct rd_error *err)
{
    json_error_t syntax;
    size_t nbytes = strnlen(text, MOST_BYTES + 1);
    if (nbytes > MOST_BYTES)
        return rd_fail(err, -EINVAL, "the name map is larger than 4 MiB");
    if (!(*names = rd_json_parse(text, nbytes, &syntax)))
        return rd_fail(err, -EINVAL, "the name map, line %d, column %d: %s", syntax.line, syntax.column, syntax.text);
    if (!json_is_object(*names))
        return rd_fail(err, -EINVAL, "the name map must be a JSON object, such as {\"h.*.mlp\": \"layers.*.ffn\"}");
    const char *from;
    json_t *to;
    json_object_foreach (*names, from, to)
        if (!json_is_string(to) || count_stars(from) > MOST_STARS ||
            count_stars(json_string_value(to)) > count_stars(from))
            return rd_fail(err, -EINVAL,
                           "the name map: \"%s\" must have at most %d stars, and map to a text with no more", from,
                           MOST_STARS);
    return 0;
}

/* Each star but the last takes as little as it can. */
static bool match(const char *pattern, const char *name, struct span *spans)
{
    size_t length = strcspn(pattern, "*");
    if (strncmp(pattern, name, length) != 0)
        return false;
    for (name += length, pattern += length; *pattern++; pattern += length) {
        length = strcspn(pattern, "*");
        size_t left = strlen(name);
        const char *found = pattern[length]  ? memmem(name, left, pattern, length)
                            : left >= length ? name + left - length
                                             : NULL;
        if (!found || strncmp(found, pattern, length) != 0)
            return false;
        *spans++ = (struct span){name, (size_t)(found - name)};
        name = found + length;
    }
    return !*name;
}

static json_t *look_up(json_t *names, json_t *used, const char *name, struct span *spans)
{
    const char *from = name;
    json_t *to = strchr(name, '*') ? NULL : json_object_get(names, name);
    for (void *entry = to ? NULL : json_object_iter(names); entry && !to; entry = json_object_iter_next(names, entry))
        to = match(from = json_object_iter_key(entry), name, spans) ? json_object_iter_value(entry) : NULL;
    if (to)
        json_object_set(used, from, json_true());
    return to;
}

/* What lies under a module, such as its weight, follows the nearest module above it that has an entry. */
void rd_names_apply(json_t *names, json_t *used, const char *name, char renamed[RD_MAX_NAME_BYTES + 1])
{
    struct span spans[MOST_STARS] = {{"", 0}}, *span = spans;
    char owner[RD_MAX_NAME_BYTES + 1], *dot;
    snprintf(owner, sizeof(owner), "%s", name);
    json_t *to;
    while (!(to = look_up(names, used, owner, spans)) && names && (dot = strrchr(owner, '.')))
        *dot = 0;
    size_t used_bytes = 0;
    for (const char *c = to ? json_string_value(to) : ""; *c; c++) {
        struct span piece = *c == '*' ? *span++ : (struct span){c, 1};
        piece.length = rd_min(piece.length, RD_MAX_NAME_BYTES - used_bytes);
        if (piece.length)
            memcpy(renamed + used_bytes, piece.text, piece.length);
        used_bytes += piece.length;
    }
    snprintf(renamed + used_bytes, RD_MAX_NAME_BYTES + 1 - used_bytes, "%s", to ? name + strlen(owner) : name);
}
