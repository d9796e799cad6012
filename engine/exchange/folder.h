/* A folder of .npy or safetensors files: which files it has, and which tensors those hold, in the order of import. */
#ifndef RD_EXCHANGE_FOLDER_H
#define RD_EXCHANGE_FOLDER_H

#include "exchange/tensor_file.h"

struct rd_import_place {
    uint32_t rank, attempt;
    int64_t step;
};
int rd_import_place_order(const struct rd_import_place *a, const struct rd_import_place *b);

struct rd_listed_file {
    char *path;
    char *name; /* The path within the folder, without its extension, and without the parts that gave the place. */
    struct rd_import_place place;
    bool is_records; /* It is the records.jsonl of an export. */
};

struct rd_listing {
    bool is_npy;
    struct rd_listed_file *files; /* By place, and then in the natural order of their paths. */
    size_t count, capacity;
    uint64_t others;
    json_t *order; /* From each name in order.txt to its position. */
};
/* The caller sets `is_npy`, and frees the listing even after a failure. */
int rd_listing_make(struct rd_listing *listing, const char *folder, const struct rd_progress *progress,
                    struct rd_error *err);
void rd_listing_free(struct rd_listing *listing);

/* A tensor to import, or one that must be recorded as a skip. */
struct rd_import_item {
    const char *path;
    char *name;
    struct rd_import_place place;
    int64_t position; /* From an export or from order.txt. Without either, it is INT64_MAX. */
    json_t *record;   /* What an export says of the tensor, or NULL. */
    char *problem;    /* Why it cannot be imported, or NULL. */
    bool is_absent;   /* The problem is no damage: the tensor was never written. */
    struct rd_file_tensor tensor;
};

struct rd_import_items {
    struct rd_import_item *items;
    size_t count, capacity;
};
/* Read the headers of `count` files of one place. It fails only for lack of memory. Free the items even then. */
int rd_import_items_read(struct rd_import_items *items, const struct rd_listing *listing,
                         const struct rd_listed_file *files, size_t count, struct rd_error *err);
void rd_import_items_free(struct rd_import_items *items);

#endif
