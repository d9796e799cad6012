/* order.txt. Each line names a tensor, or a file as `ls` or `find` prints it. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "base/os.h"
#include "exchange/folder.h"

#define MAX_ORDER_BYTES (64 * RD_MIB)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define BLANKS " \t"

struct key {
    char text[PATH_MAX + 16];
};

/* Lines and names are compared without the blanks around them, and with a backslash as a slash. */
static void make_key(struct key *key, const char *name, const char *extension)
{
    name += strspn(name, BLANKS);
    size_t length = strlen(name);
    while (length && strchr(BLANKS, name[length - 1]))
        length--;
    snprintf(key->text, sizeof(key->text), "%.*s%s", (int)length, name, extension);
    for (char *at = key->text; (at = strchr(at, '\\'));)
        *at = '/';
}

static void lower_case(struct key *key)
{
    for (char *at = key->text; *at; at++)
        if (*at >= 'A' && *at <= 'Z')
            *at += 'a' - 'A';
}

struct reader {
    struct rd_order *order;
    const char *folder_name; /* The last part of the folder's path. */
    json_t *files;  /* From the relative path of each file of tensors to whether that names a rank or a step. */
    json_t *others; /* Its keys are the relative paths of the other files. */
};

/* A list that was made from outside the folder has the folder's own path before each file's. */
static const char *within_folder(const struct reader *r, const char *path)
{
    if (json_object_get(r->files, path))
        return path;
    size_t length = strlen(r->folder_name);
    for (const char *part = path, *slash; (slash = strchr(part, '/')); part = slash + 1) {
        bool is_folder = (size_t)(slash - part) == length && strncmp(part, r->folder_name, length) == 0;
        if (is_folder && (json_object_get(r->files, slash + 1) || json_object_get(r->others, slash + 1)))
            return slash + 1;
    }
    return strncmp(path, "./", 2) == 0 ? path + 2 : path;
}

/* A line that comes again keeps its first number. */
static int add_once(json_t *lines, const char *text, json_int_t number)
{
    return json_object_get(lines, text) ? 0 : json_object_set_new_nocheck(lines, text, json_integer(number));
}

static int add_line(const struct reader *r, const char *line, json_int_t number)
{
    struct key key, lower;
    make_key(&key, line, "");
    const char *text = within_folder(r, key.text);
    if (!*text)
        return 0;
    bool is_of_one_step = json_is_true(json_object_get(r->files, text));
    bool is_comment = *text == '#';
    bool is_other_file = json_object_get(r->others, text) || rd_has_mac_name(text);
    bool is_expected = !is_of_one_step && !is_comment && !is_other_file;
    if (add_once(r->order->lines, text, number) < 0 || (is_expected && add_once(r->order->expected, text, number) < 0))
        return -ENOMEM;
    make_key(&lower, text, "");
    lower_case(&lower);
    return json_object_set_new_nocheck(r->order->lower_case_lines, lower.text, json_string_nocheck(text));
}

static int add_lines(struct reader *r, const struct rd_listing *l, char *text)
{
    int rc = 0;
    for (const struct rd_listed_file *file = l->files; file < l->files + l->count && rc == 0; file++)
        rc = json_object_set_new_nocheck(r->files, file->relative, json_boolean(file->has_place));
    if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        text += strlen(BYTE_ORDER_MARK);
    for (json_int_t number = 1; *text && rc == 0; number++) {
        char *end = text + strcspn(text, "\r\n");
        size_t break_bytes = strncmp(end, "\r\n", 2) == 0 ? 2 : strnlen(end, 1);
        *end = 0;
        rc = add_line(r, text, number);
        text = end + break_bytes;
    }
    return rc;
}

int rd_order_read(struct rd_listing *l, const char *path, json_t *others, struct rd_error *err)
{
    char folder[PATH_MAX], real_folder[PATH_MAX];
    snprintf(folder, sizeof(folder), "%.*s", (int)(basename(path) - path), path);
    if (!realpath(folder, real_folder))
        return rd_fail_errno(err, "open %s", folder);
    char *text;
    size_t nbytes;
    int rc = rd_read_file(AT_FDCWD, path, MAX_ORDER_BYTES, &text, &nbytes);
    if (rc < 0)
        return rd_fail_os(err, rc, "read %s", path);
    l->order = (struct rd_order){.lines = json_object(), .expected = json_object(), .lower_case_lines = json_object()};
    struct reader r = {
        .order = &l->order, .folder_name = basename(real_folder), .files = json_object(), .others = others};
    if (strlen(text) != nbytes || rd_check_text(text, nbytes, path, NULL) < 0)
        rc = rd_fail(err, -EINVAL, "%s is not UTF-8 text: save it as that", path);
    else if (add_lines(&r, l, text) < 0)
        rc = rd_fail_memory(err);
    json_decref(r.files);
    free(text);
    return rc;
}

/* Keep the first position that is found. */
static void meet_line(const struct rd_order *order, const char *text, json_t *unmet, int64_t *position)
{
    json_t *number = text ? json_object_get(order->lines, text) : NULL;
    if (!number)
        return;
    json_object_del(unmet, text);
    if (*position == RD_UNORDERED)
        *position = json_integer_value(number);
}

int64_t rd_order_find(const struct rd_order *order, const struct rd_listed_file *file, const char *name, json_t *unmet)
{
    int64_t position = RD_UNORDERED;
    if (!order->lines)
        return position;
    const char *extension = strrchr(file->relative, '.');
    struct key keys[3];
    make_key(&keys[0], name, "");
    make_key(&keys[1], file->relative, "");
    make_key(&keys[2], file->name, extension ? extension : ""); /* The file as it is named within any step. */
    for (size_t i = 0; i < rd_countof(keys); i++)
        meet_line(order, keys[i].text, unmet, &position);
    for (size_t i = 0; i < rd_countof(keys) && position == RD_UNORDERED; i++) {
        lower_case(&keys[i]);
        meet_line(order, rd_json_text(order->lower_case_lines, keys[i].text), unmet, &position);
    }
    return position;
}

void rd_order_free(struct rd_order *order)
{
    json_decref(order->lines);
    json_decref(order->expected);
    json_decref(order->lower_case_lines);
}
