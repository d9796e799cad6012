#include "policy/layer.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

static bool too_deep(json_t *value, int levels_left)
{
    if (!json_is_array(value) && !json_is_object(value))
        return false;
    if (levels_left == 0)
        return true;
    for (size_t i = 0; i < json_array_size(value); i++)
        if (too_deep(json_array_get(value, i), levels_left - 1))
            return true;
    const char *key;
    json_t *child;
    json_object_foreach (value, key, child)
        if (too_deep(child, levels_left - 1))
            return true;
    return false;
}

static int fail_too_large(struct rd_error *err)
{
    return rd_fail(err, -EINVAL, "the config is larger than 4 MiB");
}

int rd_layer_parse_document(const char *text, size_t nbytes, json_t **document, struct rd_error *err)
{
    if (nbytes > RD_MAX_CONFIG_BYTES)
        return fail_too_large(err);

    json_error_t syntax;
    *document = rd_json_parse(text, nbytes, &syntax);
    if (!*document && json_error_code(&syntax) == json_error_out_of_memory)
        return rd_fail_memory(err);
    if (!*document)
        return rd_fail(err, -EINVAL, "line %d, column %d: %s (a config is plain JSON, in UTF-8)", syntax.line,
                       syntax.column, syntax.text);
    bool object = json_is_object(*document);
    if (object && !too_deep(*document, RD_MAX_CONFIG_DEPTH))
        return 0;
    json_decref(*document);
    *document = NULL;
    if (!object)
        return rd_fail(err, -EINVAL, "the config must be a JSON object");
    return rd_fail(err, -EINVAL, "the config is nested more than 32 deep");
}

json_int_t rd_layer_stamp(const char *path)
{
    struct stat s;
    if (!path || stat(path, &s) < 0)
        return 0;
    uint64_t changed = (uint64_t)s.st_ctim.tv_sec * RD_SECOND + (uint64_t)s.st_ctim.tv_nsec;
    changed += ((uint64_t)s.st_size << 40) + (s.st_ino << 20);
    return (json_int_t)changed;
}

int rd_layer_read(const char *path, json_t **layer, struct rd_error *err)
{
    char *text;
    size_t nbytes;
    json_t *document;
    json_int_t stamp = rd_layer_stamp(path);
    int rc = rd_read_file(AT_FDCWD, path, RD_MAX_CONFIG_BYTES, &text, &nbytes);
    if (rc == -EFBIG)
        return fail_too_large(err);
    if (rc == -ESPIPE)
        return rd_fail(err, rc, "not a regular file");
    if (rc < 0)
        return rd_fail_os(err, rc, "cannot be read");
    rc = rd_layer_parse_document(text, nbytes, &document, err);
    free(text);
    if (rc < 0)
        return rc;
    *layer = json_pack("{so so sI}", "document", document, "path", json_string_nocheck(path), "stamp", stamp);
    if (!*layer)
        return rd_fail_memory(err);
    return 0;
}
