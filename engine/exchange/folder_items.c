/* The tensors in the files of one step, matched with what an export or order.txt says of them, and put in order. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os.h"
#include "exchange/folder.h"

#define MAX_RECORDS_BYTES RD_GIB
#define KEY_BYTES (PATH_MAX + 2 * RD_MAX_NAME_BYTES)

struct reader {
    struct rd_import_items *items;
    const struct rd_listing *listing;
    const struct rd_listed_file *file;
    json_t *awaited; /* For each tensor that an export lists and that has yet to be found, the index of its item. */
    json_t *unmet;   /* The lines of order.txt that no tensor has matched so far. */
    bool out_of_memory;
};

static struct rd_import_item *add_item(struct reader *r, const char *name)
{
    struct rd_import_items *all = r->items;
    char *copy = strdup(name);
    if (!copy || !rd_grow(&all->items, &all->capacity, all->count + 1, sizeof(*all->items))) {
        free(copy);
        r->out_of_memory = true;
        return NULL;
    }
    all->items[all->count] = (struct rd_import_item){
        .path = r->file->path,
        .name = copy,
        .format = r->file->format,
        .place = r->file->place,
        .position = rd_order_find(&r->listing->order, r->file, name, r->unmet),
    };
    return &all->items[all->count++];
}

static void set_problem(struct reader *r, struct rd_import_item *item, const char *problem)
{
    if (!item)
        return;
    free(item->problem);
    item->problem = problem ? strdup(problem) : NULL;
    if (problem && !item->problem)
        r->out_of_memory = true;
}

/* An export names a .npy file within the folder of its records.jsonl, and a tensor within its safetensors file. */
static void make_key(const struct reader *r, const char *name, char key[KEY_BYTES])
{
    const char *path = r->file->path;
    bool is_npy = r->file->format & (RD_FOLDER_NPY | RD_FOLDER_RECORDS);
    size_t length = is_npy ? (size_t)(strrchr(path, '/') - path) : strlen(path);
    snprintf(key, KEY_BYTES, "%.*s/%s", (int)length, path, name);
}

/* An exported record has a problem until its tensor is found. */
static void await_record(struct reader *r, json_t *record)
{
    const char *name, *kind;
    json_int_t rank, step, seq;
    if (json_unpack(record, "{ss ss sI sI sI}", "name", &name, "kind", &kind, "rank", &rank, "step", &step, "seq",
                    &seq) < 0 ||
        rank < 0 || rank > UINT16_MAX || step < 0) {
        set_problem(r, add_item(r, ""), "one of the records that it lists is damaged");
        return;
    }
    struct rd_import_item *item = add_item(r, name);
    if (!item)
        return;
    item->record = json_incref(record);
    item->place.rank = (uint32_t)rank;
    item->place.step = step;
    item->position = seq;
    const char *stored_as = rd_json_text(record, r->file->format == RD_FOLDER_RECORDS ? "file" : "key");
    item->is_absent = !stored_as;
    set_problem(r, item, stored_as ? "it is listed, but is not there" : "it was exported without its payload");
    if (!stored_as)
        return;
    char key[KEY_BYTES];
    make_key(r, stored_as, key);
    if (json_object_set_new_nocheck(r->awaited, key, json_integer(item - r->items->items)) < 0)
        r->out_of_memory = true;
}

/* `problem` is NULL for a tensor that can be read. */
static void add_tensor(struct reader *r, const char *stored_as, const char *name, const struct rd_file_tensor *tensor,
                       const struct rd_error *problem)
{
    char key[KEY_BYTES];
    make_key(r, stored_as, key);
    json_t *index = json_object_get(r->awaited, key);
    struct rd_import_item *item = index ? &r->items->items[json_integer_value(index)] : add_item(r, name);
    if (!item)
        return;
    item->path = r->file->path;
    item->format = r->file->format;
    item->tensor = *tensor;
    set_problem(r, item, problem ? problem->message : NULL);
}

static void read_records(struct reader *r)
{
    char *text = NULL;
    size_t nbytes;
    int rc = rd_read_file(AT_FDCWD, r->file->path, MAX_RECORDS_BYTES, &text, &nbytes);
    if (rc < 0) {
        struct rd_error problem;
        rd_error_set(&problem, rc, true, "read it");
        set_problem(r, add_item(r, ""), problem.message);
        return;
    }
    for (char *rest = text; rest && !r->out_of_memory;) {
        const char *line = strsep(&rest, "\n");
        if (!*line)
            continue;
        json_t *record = json_loads(line, 0, NULL);
        await_record(r, record);
        json_decref(record);
    }
    free(text);
}

/* Other programs may use the metadata key "records" too. An export's is an array of objects that have a seq. */
static void await_metadata(struct reader *r, json_t *metadata)
{
    const char *text = rd_json_text(metadata, "records");
    json_t *records = text ? json_loads(text, 0, NULL) : NULL;
    if (json_object_get(json_array_get(records, 0), "seq"))
        for (size_t i = 0; i < json_array_size(records); i++)
            await_record(r, json_array_get(records, i));
    json_decref(records);
}

static int read_safetensors(struct reader *r, int fd, uint64_t file_bytes, struct rd_error *problem)
{
    struct rd_safetensors file;
    int rc = rd_safetensors_read_header(fd, file_bytes, &file, problem);
    if (rc == 0) {
        await_metadata(r, json_object_get(file.header, "__metadata__"));
        json_object_del(file.header, "__metadata__");
        const char *key;
        json_t *entry;
        json_object_foreach (file.header, key, entry) {
            struct rd_file_tensor tensor;
            bool found = rd_safetensors_find(&file, entry, &tensor, problem) == 0;
            add_tensor(r, key, key, &tensor, found ? NULL : problem);
        }
        json_object_foreach (r->file->indexed, key, entry)
            if (!json_object_get(file.header, key))
                set_problem(r, add_item(r, key), "the index lists it in this shard, but it is not there");
    }
    json_decref(file.header);
    return rc;
}

static int read_npy(int fd, uint64_t file_bytes, struct rd_file_tensor *tensor, struct rd_error *problem)
{
    unsigned char start[RD_NPY_START_BYTES];
    int rc = rd_read_all(fd, start, rd_min(file_bytes, sizeof(start)), 0);
    return rc < 0 ? rd_fail_os(problem, rc, "read it") : rd_npy_parse_header(start, file_bytes, tensor, problem);
}

/* A member's name is its key, followed by ".npy". */
static void add_member(struct reader *r, int fd, struct rd_zip_entry *entry, uint64_t number)
{
    const struct rd_zip_member *member = &entry->member;
    struct rd_error *problem = &entry->problem;
    unsigned char start[RD_NPY_START_BYTES];
    int rc = problem->code;
    if (rc == 0)
        rc = rd_zip_read(fd, member, start, rd_min(member->nbytes, sizeof(start)), 0, problem);
    bool is_named_npy = rd_folder_format_of(entry->name) == RD_FOLDER_NPY;
    if (rc == 0) {
        bool is_npy = member->nbytes >= RD_NPY_PREFIX_BYTES && memcmp(start, RD_NPY_MAGIC, strlen(RD_NPY_MAGIC)) == 0;
        if (!is_npy && (!is_named_npy || rd_has_mac_name(entry->name))) {
            char path[KEY_BYTES];
            make_key(r, entry->name, path);
            bool is_folder = !*basename(entry->name);
            if (!is_folder)
                rd_leave_out(r->listing->left_out, path);
            return;
        }
    }
    if (is_named_npy)
        *strrchr(entry->name, '.') = 0;
    struct rd_import_item *item = add_item(r, entry->name);
    if (!item)
        return;
    item->member = *member;
    item->member_number = number;
    if (rc < 0 || rd_npy_parse_header(start, member->nbytes, &item->tensor, problem) < 0)
        set_problem(r, item, problem->message);
}

static int read_npz(struct reader *r, int fd, uint64_t file_bytes, struct rd_error *problem)
{
    struct rd_zip zip;
    struct rd_zip_entry entry;
    int rc = rd_zip_open(&zip, fd, file_bytes, problem);
    for (uint64_t number = 0; rc >= 0 && (rc = rd_zip_next(&zip, &entry, problem)) > 0; number++)
        add_member(r, fd, &entry, number);
    return rc;
}

static void read_tensors(struct reader *r)
{
    if (r->file->problem) {
        set_problem(r, add_item(r, ""), r->file->problem);
        return;
    }
    struct rd_error problem;
    struct rd_file_tensor tensor = {};
    struct stat status;
    int rc;
    int fd = rd_open_at(AT_FDCWD, r->file->path, O_RDONLY | O_NONBLOCK, 0);
    if (fd < 0 || fstat(fd, &status) < 0)
        rc = rd_fail_errno(&problem, "open it");
    else if (r->file->format == RD_FOLDER_NPY)
        rc = read_npy(fd, (uint64_t)status.st_size, &tensor, &problem);
    else if (r->file->format == RD_FOLDER_NPZ)
        rc = read_npz(r, fd, (uint64_t)status.st_size, &problem);
    else
        rc = read_safetensors(r, fd, (uint64_t)status.st_size, &problem);
    if (fd >= 0)
        close(fd);
    if (r->file->format == RD_FOLDER_NPY)
        add_tensor(r, basename(r->file->path), r->file->name, &tensor, rc < 0 ? &problem : NULL);
    else if (rc < 0)
        set_problem(r, add_item(r, ""), problem.message);
}

static void add_unmet_lines(struct reader *r)
{
    json_t *unmet = r->unmet;
    r->unmet = NULL; /* add_item would change it during the loop. */
    const char *line;
    json_t *number;
    json_object_foreach (unmet, line, number) {
        struct rd_import_item *item = add_item(r, line);
        if (!item)
            break;
        item->path = "order.txt";
        item->is_absent = true;
        item->position = json_integer_value(number);
        struct rd_error problem;
        rd_format(&problem, "no file of this step has it (line %" PRId64 ", rank %u, step %" PRId64 ")", item->position,
                  item->place.rank, item->place.step);
        set_problem(r, item, problem.message);
    }
    json_decref(unmet);
}

static int by_position(const void *left, const void *right)
{
    const struct rd_import_item *a = left, *b = right;
    int order = rd_import_place_order(&a->place, &b->place);
    if (!order)
        order = (a->position > b->position) - (a->position < b->position);
    if (!order)
        order = strverscmp(a->path, b->path);
    if (!order)
        order = (a->member_number > b->member_number) - (a->member_number < b->member_number);
    return order ? order : strverscmp(a->name, b->name);
}

int rd_import_items_read(struct rd_import_items *items, const struct rd_listing *listing,
                         const struct rd_listed_file *files, size_t count, struct rd_error *err)
{
    struct reader r = {.items = items, .listing = listing, .awaited = json_object()};
    r.unmet = json_copy(listing->order.expected);
    r.out_of_memory = listing->order.expected && !r.unmet;
    for (r.file = files; r.file < files + count; r.file++)
        if (r.file->format == RD_FOLDER_RECORDS)
            read_records(&r);
    for (r.file = files; r.file < files + count; r.file++)
        if (r.file->format != RD_FOLDER_RECORDS)
            read_tensors(&r);
    r.file = files;
    add_unmet_lines(&r);
    json_decref(r.awaited);
    if (r.out_of_memory)
        return rd_fail_memory(err);
    if (items->count)
        qsort(items->items, items->count, sizeof(*items->items), by_position);
    return 0;
}

void rd_import_items_free(struct rd_import_items *items)
{
    for (size_t i = 0; i < items->count; i++) {
        free(items->items[i].name);
        free(items->items[i].problem);
        json_decref(items->items[i].record);
    }
    free(items->items);
}
