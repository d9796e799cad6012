/* A checkpoint in several safetensors files says what belongs to it: its index lists the shard of each tensor, and a
 * name such as model-00001-of-00003.safetensors gives the number of shards. What is missing becomes a problem. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/os.h"
#include "exchange/folder.h"

#define MAX_INDEX_BYTES (256 * RD_MIB)
#define DIGITS "0123456789"

static int set_problem(struct rd_listed_file *file, const struct rd_error *problem)
{
    file->problem = strdup(problem->message);
    return file->problem ? 0 : -ENOMEM;
}

static json_t *load_index(const char *path, struct rd_error *problem)
{
    char *text;
    size_t nbytes;
    int rc = rd_read_file(AT_FDCWD, path, MAX_INDEX_BYTES, &text, &nbytes);
    if (rc < 0) {
        rd_error_set(problem, rc, true, "read it");
        return NULL;
    }
    json_error_t syntax;
    json_t *index = rd_json_parse(text, nbytes, &syntax);
    free(text);
    if (!index)
        rd_error_set(problem, -EINVAL, false, "line %d is not JSON in UTF-8: %s", syntax.line, syntax.text);
    return index;
}

/* Add a shard that the walk did not find. It is there if the index was given in place of its folder. */
static struct rd_listed_file *add_shard(struct rd_listing *l, size_t index_at, const char *path, const char *shard)
{
    const struct rd_listed_file *index = &l->files[index_at];
    struct rd_error problem;
    rd_format(&problem, "%s lists it, but it is not in the folder", basename(index->path));
    struct rd_listed_file *file =
        rd_listing_add(l, path, (size_t)(index->relative - index->path), RD_FOLDER_SAFETENSORS);
    bool is_beside_index = !strchr(shard, '/') && access(path, F_OK) == 0;
    return file && (is_beside_index || set_problem(file, &problem) == 0) ? file : NULL;
}

/* `known` leads from the path of each listed file to its position. */
static int expect_tensor(struct rd_listing *l, json_t *known, size_t index_at, const char *tensor, const char *shard)
{
    const char *index_path = l->files[index_at].path;
    if (strncmp(shard, "./", 2) == 0)
        shard += 2;
    char *path;
    if (asprintf(&path, "%.*s%s", (int)(basename(index_path) - index_path), index_path, shard) < 0)
        return -ENOMEM;
    json_t *position = json_object_get(known, path);
    struct rd_listed_file *file =
        position ? &l->files[json_integer_value(position)] : add_shard(l, index_at, path, shard);
    bool is_known = file && json_object_set_new_nocheck(known, path, json_integer(file - l->files)) == 0;
    free(path);
    if (!is_known)
        return -ENOMEM;
    if (!file->indexed)
        file->indexed = json_object();
    return json_object_set_new(file->indexed, tensor, json_true()) < 0 ? -ENOMEM : 0;
}

static int read_index(struct rd_listing *l, json_t *known, size_t index_at)
{
    const char *path = l->files[index_at].path;
    struct rd_error problem;
    json_t *index = load_index(path, &problem);
    if (!index)
        return set_problem(&l->files[index_at], &problem);
    size_t expected = 0;
    int rc = 0;
    const char *tensor;
    json_t *weight_map = json_object_get(index, "weight_map"), *value;
    json_object_foreach (weight_map, tensor, value) {
        const char *shard = json_string_value(value);
        if (rc == 0 && shard && rd_folder_format_of(shard) == RD_FOLDER_SAFETENSORS) {
            rc = expect_tensor(l, known, index_at, tensor, shard);
            expected++;
        }
    }
    bool is_of_another_format = !expected && !strcasestr(basename(path), "safetensors");
    if (is_of_another_format) {
        rd_leave_out(l->left_out, path);
    } else if (rc == 0 && (!json_is_object(weight_map) || expected < json_object_size(weight_map))) {
        rd_format(&problem, "it has no weight_map that gives a safetensors file for each tensor");
        rc = set_problem(&l->files[index_at], &problem);
    }
    json_decref(index);
    return rc;
}

/* For "model-00001-of-00003.safetensors", return 3, and give the path with a star for the shard's own number. */
static uint64_t read_shard_count(const char *path, char pattern[PATH_MAX])
{
    const char *name = basename(path);
    const char *of = strcasestr(name, "-of-");
    if (!of)
        return 0;
    const char *number = of;
    while (number > name && strchr(DIGITS, number[-1]))
        number--;
    const char *count = of + strlen("-of-");
    if (number == of || !strspn(count, DIGITS))
        return 0;
    snprintf(pattern, PATH_MAX, "%.*s*%s", (int)(number - path), path, of);
    return strtoull(count, NULL, 10);
}

/* Some writers number their shards from 0 and some from 1, so they are only counted. */
static int count_shards(struct rd_listing *l)
{
    json_t *found = json_object();
    char pattern[PATH_MAX];
    int rc = 0;
    size_t listed = l->count;
    for (size_t i = 0; i < listed && rc == 0; i++)
        if (l->files[i].format == RD_FOLDER_SAFETENSORS && read_shard_count(l->files[i].path, pattern))
            rc = json_object_set_new_nocheck(found, pattern, json_integer(rd_json_int(found, pattern) + 1));
    for (size_t i = 0; i < listed && rc == 0; i++) {
        const struct rd_listed_file *shard = &l->files[i];
        uint64_t count = read_shard_count(shard->path, pattern);
        uint64_t present = count ? (uint64_t)rd_json_int(found, pattern) : 0;
        if (!present || present >= count || shard->indexed)
            continue;
        json_object_del(found, pattern);
        struct rd_error problem;
        rd_format(&problem, "the folder has only %" PRIu64 " of these %" PRIu64 " shards", present, count);
        struct rd_listed_file *missing =
            rd_listing_add(l, pattern, (size_t)(shard->relative - shard->path), RD_FOLDER_SAFETENSORS);
        rc = missing ? set_problem(missing, &problem) : -ENOMEM;
    }
    json_decref(found);
    return rc;
}

int rd_shards_check(struct rd_listing *l, struct rd_error *err)
{
    json_t *known = json_object();
    int rc = 0;
    for (size_t i = 0; i < l->count && rc == 0; i++)
        if (l->files[i].format == RD_FOLDER_SAFETENSORS)
            rc = json_object_set_new_nocheck(known, l->files[i].path, json_integer((json_int_t)i));
    for (size_t i = 0; i < l->count && rc == 0; i++)
        if (l->files[i].format == RD_FOLDER_SHARD_INDEX)
            rc = read_index(l, known, i);
    json_decref(known);
    if (rc == 0 && !l->is_one_file)
        rc = count_shards(l);
    return rc < 0 ? rd_fail_memory(err) : 0;
}
