/* Finding the dump files of an Ascend tree, from any level of it, and what their paths say:
 *
 *     START/DEVICE/MODEL/MODEL_ID/STEP/TYPE.NAME.TASK.STREAM.TIME      or START/DEVICE/TYPE.NAME.TASK.STREAM.TIME */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "exchange/ascend.h"
#include "format/run.h"

#define START_DIGITS 14

struct lister {
    struct rd_ascend_tree *tree;
    char *mapped_folder; /* The last one whose mapping.csv was read, */
    json_t *mapping;     /* and what that says. */
};

static bool is_number(const char *text)
{
    return *text && !text[strspn(text, "0123456789")];
}

static uint64_t number_up_to(const char *text, uint64_t most)
{
    uint64_t number = is_number(text) ? strtoull(text, NULL, 10) : 0;
    return number <= most ? number : 0;
}

/* Cut the last part off a text, and return it. */
static char *cut_last(char *text, char separator)
{
    char *last = strrchr(text, separator);
    if (!last)
        return strchr(text, 0);
    *last = 0;
    return last + 1;
}

static void load_mapping(struct lister *l, const char *folder)
{
    free(l->mapped_folder);
    l->mapped_folder = strdup(folder);
    json_object_clear(l->mapping);
    char path[PATH_MAX + 16];
    char *text = NULL;
    size_t nbytes;
    snprintf(path, sizeof(path), "%s/mapping.csv", folder);
    rd_read_file(AT_FDCWD, path, 256 * RD_MIB, &text, &nbytes);
    char *rest = text;
    while (rest) {
        char *name = strsep(&rest, "\r\n");
        char *number = strsep(&name, ",");
        number += strcspn(number, "0123456789"); /* The file may begin with a byte order mark. */
        if (name)
            json_object_set_new(l->mapping, number, json_string(name));
    }
    free(text);
}

/* A name that is a number may stand for a long one in its folder's mapping.csv. Any other name is returned as it is. */
static const char *unmap(struct lister *l, const char *folder, const char *name)
{
    if (!is_number(name))
        return name;
    if (!l->mapped_folder || strcmp(l->mapped_folder, folder) != 0)
        load_mapping(l, folder);
    const char *mapped = rd_json_text(l->mapping, name);
    return mapped ? mapped : name;
}

static void read_name(char *name, struct rd_ascend_entry *e)
{
    /* The task, stream and time are cut off from the end, for as long as a dot remains between type and name. */
    const char *numbers[3] = {"", "", ""};
    for (int i = 2; i >= 0 && strchr(name, '.') != strrchr(name, '.'); i--)
        numbers[i] = cut_last(name, '.');
    e->task_id = (uint32_t)number_up_to(numbers[0], UINT32_MAX);
    e->stream_id = (uint32_t)number_up_to(numbers[1], UINT32_MAX);
    e->time_us = number_up_to(numbers[2], INT64_MAX / 1000);
    char *dot = strchr(name, '.');
    e->op_type = strndup(name, dot ? (size_t)(dot - name) : 0);
    e->op_name = strdup(dot ? dot + 1 : name);
}

static void read_folders(struct lister *l, char *path, struct rd_ascend_entry *e)
{
    const char *device = cut_last(path, '/');
    const char *start = cut_last(path, '/');
    const char *model = "";
    /* In the long form of a path, those two folders are really the step and the model's id. */
    if (is_number(device) && is_number(start) && strlen(start) != START_DIGITS) {
        e->step = (int64_t)number_up_to(device, INT64_MAX);
        model = cut_last(path, '/');
        model = unmap(l, path, model);
        device = cut_last(path, '/');
        start = cut_last(path, '/');
    }
    e->model = strdup(model);
    e->device = (uint32_t)number_up_to(device, UINT16_MAX);
    e->start = strlen(start) == START_DIGITS ? number_up_to(start, UINT64_MAX) : 0;
}

static bool looks_dumped(const char *name)
{
    const char *dot = strrchr(name, '.');
    return *name != '.' && is_number(dot ? dot + 1 : name);
}

/* Cut ".csv" off a path, and return whether it was there. */
static bool cut_csv(char *path)
{
    char *extension = strrchr(path, '.');
    if (!extension || strcasecmp(extension, ".csv") != 0)
        return false;
    *extension = 0;
    return true;
}

enum rd_ascend_likeness rd_ascend_likeness(const char *path)
{
    struct rd_ascend_file file = {.fd = -1};
    bool valid = rd_ascend_open(&file, path, NULL) == 0;
    rd_ascend_close(&file);
    if (valid)
        return RD_ASCEND_CERTAIN;
    char name[NAME_MAX + 1];
    snprintf(name, sizeof(name), "%s", basename(path));
    cut_csv(name);
    if (!looks_dumped(name))
        return RD_ASCEND_UNLIKE;
    for (int i = 0; i < 3; i++) /* The time, the stream and the task. */
        if (!is_number(cut_last(name, '.')))
            return RD_ASCEND_POSSIBLE;
    return strchr(name, '.') ? RD_ASCEND_CERTAIN : RD_ASCEND_POSSIBLE;
}

static int add_file(const struct rd_found_file *found, void *arg, struct rd_error *err)
{
    struct lister *l = arg;
    struct rd_ascend_tree *tree = l->tree;
    const char *whole = found->path;
    char path[PATH_MAX], name[3 * RD_MAX_NAME_BYTES];
    snprintf(path, sizeof(path), "%s", whole);
    if (strcmp(basename(path), "mapping.csv") == 0)
        return RD_VISIT_TAKEN;
    bool statistics = cut_csv(path);
    if (statistics && access(path, F_OK) == 0)
        return RD_VISIT_LEFT_OUT;
    const char *last = cut_last(path, '/');
    struct rd_ascend_file file = {.fd = -1};
    bool valid = !statistics && rd_ascend_open(&file, whole, NULL) == 0;
    uint64_t time_us = valid && file.header->time_us <= INT64_MAX / 1000 ? file.header->time_us : 0;
    rd_ascend_close(&file);
    if (!valid && !looks_dumped(last))
        return RD_VISIT_LEFT_OUT;
    if (!rd_grow(&tree->entries, &tree->capacity, tree->count + 1, sizeof(*tree->entries)))
        return rd_fail_memory(err);
    struct rd_ascend_entry *e = &tree->entries[tree->count++];
    *e = (struct rd_ascend_entry){.path = strdup(whole), .statistics = statistics};
    snprintf(name, sizeof(name), "%s", unmap(l, path, last));
    read_name(name, e);
    read_folders(l, path, e);
    if (time_us)
        e->time_us = time_us;
    return e->path && e->model && e->op_type && e->op_name ? RD_VISIT_TAKEN : rd_fail_memory(err);
}

static int by_order(const void *left, const void *right)
{
    const struct rd_ascend_entry *a = left, *b = right;
    const uint64_t x[] = {a->device, a->start, (uint64_t)a->step, a->time_us, a->task_id};
    const uint64_t y[] = {b->device, b->start, (uint64_t)b->step, b->time_us, b->task_id};
    for (size_t i = 0; i < rd_countof(x); i++)
        if (x[i] != y[i])
            return x[i] < y[i] ? -1 : 1;
    return strcmp(a->path, b->path);
}

int rd_ascend_list(struct rd_ascend_tree *tree, const char *folder, const struct rd_progress *progress,
                   struct rd_error *err)
{
    char root[PATH_MAX];
    if (!realpath(folder, root)) /* The folders above it may give the device and the step. */
        return rd_fail_errno(err, "open %s", folder);
    struct lister l = {.tree = tree, .mapping = json_object()};
    struct rd_visitor visitor = {.visit = add_file, .arg = &l, .left_out = tree->left_out};
    int rc = rd_import_walk(root, &visitor, progress, err);
    free(l.mapped_folder);
    json_decref(l.mapping);
    if (rc == 0 && tree->count)
        qsort(tree->entries, tree->count, sizeof(*tree->entries), by_order);
    return rc;
}

void rd_ascend_tree_free(struct rd_ascend_tree *tree)
{
    for (size_t i = 0; i < tree->count; i++) {
        free(tree->entries[i].path);
        free(tree->entries[i].model);
        free(tree->entries[i].op_type);
        free(tree->entries[i].op_name);
    }
    free(tree->entries);
}
