/* Name maps, for two implementations of one model.
 * Each * of a new name stands for what the same * of the old name matched. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "analysis/diff.h"

#define MAX_STARS 4
#define MAX_BYTES (4 * RD_MIB)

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

int rd_names_parse(const char *text, json_t **names, struct rd_error *err)
{
    json_error_t syntax;
    size_t nbytes = strnlen(text, MAX_BYTES + 1);
    if (nbytes > MAX_BYTES)
        return rd_fail(err, -EINVAL, "the name map is larger than 4 MiB");
    *names = rd_json_parse(text, nbytes, &syntax);
    if (!*names)
        return rd_fail(err, -EINVAL, "the name map, line %d, column %d: %s", syntax.line, syntax.column, syntax.text);
    if (!json_is_object(*names))
        return rd_fail(err, -EINVAL, "the name map must be a JSON object, such as {\"h.*.mlp\": \"layers.*.ffn\"}");
    const char *from;
    json_t *to;
    json_object_foreach (*names, from, to)
        if (!json_is_string(to) || count_stars(from) > MAX_STARS ||
            count_stars(json_string_value(to)) > count_stars(from))
            return rd_fail(err, -EINVAL,
                           "the name map: \"%s\" must have at most %d stars, and map to a text with no more", from,
                           MAX_STARS);
    return 0;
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
static json_t *look_up(json_t *names, json_t *used, const char *name, struct span *spans)
{
    json_t *to = strchr(name, '*') ? NULL : json_object_get(names, name);
    if (to) {
        json_object_set(used, name, json_true());
        return to;
    }
    const char *pattern;
    json_object_foreach (names, pattern, to) {
        if (match(pattern, name, spans)) {
            json_object_set(used, pattern, json_true());
            return to;
        }
    }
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

void rd_names_apply(json_t *names, json_t *used, const char *name, char renamed[RD_MAX_NAME_BYTES + 1])
{
    struct span spans[MAX_STARS] = {0};
    char owner[RD_MAX_NAME_BYTES + 1];
    snprintf(owner, sizeof(owner), "%s", name);
    while (names) {
        json_t *to = look_up(names, used, owner, spans);
        if (to) {
            size_t length = expand(json_string_value(to), spans, renamed);
            snprintf(renamed + length, RD_MAX_NAME_BYTES + 1 - length, "%s", name + strlen(owner));
            return;
        }
        char *dot = strrchr(owner, '.');
        if (!dot)
            break;
        *dot = 0;
    }
    snprintf(renamed, RD_MAX_NAME_BYTES + 1, "%s", name);
}

/* A mistyped path must not overwrite a script or a config. */
int rd_names_check_file(const char *path, struct rd_error *err)
{
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0)
        return 0;
    json_t *old = (uint64_t)status.st_size <= MAX_BYTES ? json_load_file(path, 0, NULL) : NULL, *to;
    bool is_map = json_is_object(old);
    const char *from;
    json_object_foreach (old, from, to)
        is_map &= json_is_string(to);
    json_decref(old);
    return is_map ? 0 : rd_fail(err, -EEXIST, "%s exists, and is no name map: it was left as it is", path);
}

int rd_names_save(json_t *names, const char *path, mode_t mode, struct rd_error *err)
{
    int fd = rd_open_output(path, O_TRUNC, mode);
    if (fd < 0)
        return rd_fail_errno(err, "write %s", path);
    struct rd_write_signals signals;
    rd_write_signals_block(&signals);
    int rc = json_dumpfd(names, fd, RD_JSON_FLAGS | JSON_INDENT(2)) == 0 ? 0 : rd_fail_errno(err, "write %s", path);
    if (close(fd) < 0 && rc == 0)
        rc = rd_fail_errno(err, "write %s", path);
    rd_write_signals_restore(&signals);
    return rc;
}
