#include "model/names.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"

#define MAX_STARS 4

struct span {
    const char *text;
    size_t length;
};

static size_t count_stars(const char *text)
{
    size_t count = 0;
    for (; *text; text++)
        if (*text == '*')
            count++;
    return count;
}

static int add_entry(struct rd_names *names, const char *from, const char *to, struct rd_error *err)
{
    if (!to || count_stars(from) > MAX_STARS || count_stars(to) > count_stars(from))
        return rd_fail(err, -EINVAL, "the name map: \"%s\" must have at most %d stars, and map to a text with no more",
                       from, MAX_STARS);
    if (strlen(from) > RD_MAX_NAME_BYTES || strlen(to) > RD_MAX_NAME_BYTES)
        return rd_fail(err, -EINVAL, "the name map has a name of over %d bytes", RD_MAX_NAME_BYTES);
    const char *kept = rd_table_keep(&names->texts, to);
    if (!kept || !rd_grow(&names->entries, &names->capacity, names->patterns.count + 1, sizeof(*names->entries)))
        return rd_fail_memory(err);
    names->entries[names->patterns.count].to = kept;
    return rd_table_add(&names->patterns, from) < 0 ? rd_fail_memory(err) : 0;
}

int rd_names_parse(struct rd_names *names, const char *text, struct rd_error *err)
{
    if (!text)
        return 0;
    json_error_t syntax;
    size_t nbytes = strnlen(text, RD_NAMES_MAX_BYTES + 1);
    if (nbytes > RD_NAMES_MAX_BYTES)
        return rd_fail(err, -EINVAL, "the name map is larger than 4 MiB");
    json_t *map = rd_json_parse(text, nbytes, &syntax);
    if (!map)
        return rd_fail(err, -EINVAL, "the name map, line %d, column %d: %s", syntax.line, syntax.column, syntax.text);
    int rc = 0;
    if (!json_is_object(map))
        rc = rd_fail(err, -EINVAL, "the name map must be a JSON object, such as {\"h.*.mlp\": \"layers.*.ffn\"}");
    for (void *at = json_object_iter(map); at && rc == 0; at = json_object_iter_next(map, at))
        rc = add_entry(names, json_object_iter_key(at), json_string_value(json_object_iter_value(at)), err);
    json_decref(map);
    return rc;
}

/* Each star but the last takes as little as it can. */
static bool match(const char *pattern, const char *name, struct span *spans)
{
    size_t length = strcspn(pattern, "*");
    if (strncmp(pattern, name, length) != 0)
        return false;
    name += length;
    pattern += length;
    while (*pattern == '*') {
        pattern++;
        length = strcspn(pattern, "*"); /* This much plain text follows the star. */
        size_t left = strlen(name);
        if (left < length)
            return false;
        bool last_star = !pattern[length];
        const char *found = last_star ? name + left - length : memmem(name, left, pattern, length);
        if (!found || strncmp(found, pattern, length) != 0)
            return false;
        *spans++ = (struct span){.text = name, .length = (size_t)(found - name)};
        name = found + length;
        pattern += length;
    }
    return !*name;
}

/* An entry for the exact name comes before any pattern. */
static struct rd_name_entry *look_up(const struct rd_names *names, const char *name, struct span *spans)
{
    int exact = strchr(name, '*') ? -ENOENT : rd_table_find(&names->patterns, name);
    if (exact >= 0)
        return &names->entries[exact];
    for (size_t i = 0; i < names->patterns.count; i++)
        if (match(rd_table_text(&names->patterns, i), name, spans))
            return &names->entries[i];
    return NULL;
}

/* Write a new name with its stars filled in, cut to the limit of a name. Returns its length. */
static size_t expand(const char *pattern, const struct span *spans, char *out)
{
    size_t length = 0;
    for (const char *c = pattern; *c; c++) {
        struct span piece = {.text = c, .length = 1};
        if (*c == '*')
            piece = *spans++;
        piece.length = rd_min(piece.length, RD_MAX_NAME_BYTES - length);
        if (piece.length)
            memcpy(out + length, piece.text, piece.length);
        length += piece.length;
    }
    return length;
}

struct rd_name_entry *rd_names_apply(const struct rd_names *names, const char *name,
                                     char renamed[RD_MAX_NAME_BYTES + 1])
{
    struct span spans[MAX_STARS] = {};
    char owner[RD_MAX_NAME_BYTES + 1];
    snprintf(owner, sizeof(owner), "%s", name);
    while (names && names->patterns.count) {
        struct rd_name_entry *entry = look_up(names, owner, spans);
        if (entry) {
            size_t length = expand(entry->to, spans, renamed);
            snprintf(renamed + length, RD_MAX_NAME_BYTES + 1 - length, "%s", name + strlen(owner));
            return entry;
        }
        char *dot = strrchr(owner, '.');
        if (!dot)
            break;
        *dot = 0;
    }
    snprintf(renamed, RD_MAX_NAME_BYTES + 1, "%s", name);
    return NULL;
}

void rd_names_free(struct rd_names *names)
{
    rd_table_free(&names->patterns);
    rd_table_free(&names->texts);
    free(names->entries);
}
