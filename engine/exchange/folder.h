/* A folder of .npy, .npz and safetensors files: which files it has, and which tensors those hold, in the order of
 * import. */
#ifndef RD_EXCHANGE_FOLDER_H
#define RD_EXCHANGE_FOLDER_H

#include "exchange/import_walk.h"
#include "exchange/tensor_file.h"
#include "exchange/zip.h"

#define RD_UNORDERED INT64_MAX

/* Each is a bit, so that a set of them is a number. */
enum rd_folder_format {
    RD_FOLDER_NPY = 1,
    RD_FOLDER_NPZ = 2,
    RD_FOLDER_SAFETENSORS = 4,
    RD_FOLDER_RECORDS = 8,      /* The records.jsonl of an export. */
    RD_FOLDER_SHARD_INDEX = 16, /* Such as model.safetensors.index.json. */
};
/* What the name of a file says that it is, in any letter case, or 0. */
unsigned rd_folder_format_of(const char *path);

struct rd_import_place {
    uint32_t rank, attempt;
    int64_t step;
};
int rd_import_place_order(const struct rd_import_place *a, const struct rd_import_place *b);

struct rd_listed_file {
    char *path;
    const char *relative; /* The end of `path`, within the folder. */
    char *name;           /* That, without its extension, and without the parts that gave the place. */
    enum rd_folder_format format;
    struct rd_import_place place;
    bool has_place;  /* Its path names a rank or a step. */
    json_t *indexed; /* For a shard, an object whose keys are the tensors that an index lists in it. */
    char *problem;   /* What listing found wrong with it, or NULL. */
};

/* What order.txt says. Each member is an object from the text of a line to its number, or NULL without that file. */
struct rd_order {
    json_t *lines;
    json_t *expected;         /* The lines that every step must have a tensor for. */
    json_t *lower_case_lines; /* This leads to the text of the line instead. */
};

/* Which files an import takes. */
struct rd_format_choice {
    const char *name; /* As the user gives it. */
    unsigned formats;
    unsigned of_any_name; /* The format of a file that is given alone, if its name says nothing. It may be 0. */
    const char *sought;   /* For the message about a folder that has none. */
};

struct rd_listing {
    const struct rd_format_choice *choice;
    struct rd_listed_file *files; /* By place, and then in the natural order of their paths. */
    size_t count, capacity;
    bool is_one_file; /* A file was given in place of a folder. */
    struct rd_order order;
    struct rd_left_out *left_out;
};
/* folder_list.c. The caller sets `choice` and `left_out`, and frees the listing even after a failure. */
int rd_listing_make(struct rd_listing *listing, const char *folder, const struct rd_progress *progress,
                    struct rd_error *err);
/* Returns NULL for lack of memory. It may move the other files. */
struct rd_listed_file *rd_listing_add(struct rd_listing *listing, const char *path, size_t relative_at,
                                      enum rd_folder_format format);
void rd_listing_free(struct rd_listing *listing);

/* folder_shards.c. Tell each shard what its index expects of it, and list the missing ones with a problem. */
int rd_shards_check(struct rd_listing *listing, struct rd_error *err);

/* folder_order.c. `others` has the relative paths of the files that hold no tensors as its keys. */
int rd_order_read(struct rd_listing *listing, const char *path, json_t *others, struct rd_error *err);
/* The number of the line that names a tensor or its file, or RD_UNORDERED. All such lines are taken out of `unmet`. */
int64_t rd_order_find(const struct rd_order *order, const struct rd_listed_file *file, const char *name, json_t *unmet);
void rd_order_free(struct rd_order *order);

/* A tensor to import, or one that must be recorded as a skip. */
struct rd_import_item {
    const char *path;
    char *name;
    enum rd_folder_format format;
    struct rd_import_place place;
    int64_t position; /* From an export or from order.txt, or else RD_UNORDERED. */
    json_t *record;   /* What an export says of the tensor, or NULL. */
    char *problem;    /* Why it cannot be imported, or NULL. */
    bool is_absent;   /* The problem is no damage: the tensor was never written. */
    struct rd_file_tensor tensor;
    struct rd_zip_member member; /* In a .npz file, the tensor's offset is within this. */
    uint64_t member_number;
};

struct rd_import_items {
    struct rd_import_item *items;
    size_t count, capacity;
};
/* folder_items.c. Read the headers of `count` files of one place. It fails only for lack of memory. Free the items even
 * then. */
int rd_import_items_read(struct rd_import_items *items, const struct rd_listing *listing,
                         const struct rd_listed_file *files, size_t count, struct rd_error *err);
void rd_import_items_free(struct rd_import_items *items);

/* folder_import.c. */
int rd_import_folder(const char *folder, const struct rd_format_choice *choice, const char *path,
                     const struct rd_progress *progress, char **json, struct rd_error *err);

#endif
