/* Ascend's dump files. A file is a length, a header (ascend.proto), and the payloads of one call of one op. */
#ifndef RD_ASCEND_H
#define RD_ASCEND_H

#include "ascend.pb-c.h"
#include "base/dtype.h"
#include "base/json.h"
#include "base/os.h"
#include "exchange/import_walk.h"

#define RD_ASCEND_MAX_TENSORS 16384 /* Of each kind, in one file. */
#define RD_ASCEND_MAX_HEADER_BYTES (2 * RD_MIB)

enum rd_ascend_format { RD_NCHW, RD_NHWC, RD_ND, RD_NC1HWC0, RD_FRACTAL_Z, RD_FRACTAL_NZ = 29, RD_FORMAT_END };

struct rd_ascend_dtype {
    int32_t code; /* 0 where Ascend has none. */
    const char *name;
};
extern const struct rd_ascend_dtype rd_ascend_dtypes[RD_DTYPE_END];
extern const char *const rd_ascend_formats[RD_FORMAT_END]; /* NULL where the name is not known. */

/* Returns NULL for a format whose name is not known. */
static inline const char *rd_ascend_format_name(int32_t format)
{
    return format >= 0 && format < RD_FORMAT_END ? rd_ascend_formats[format] : NULL;
}

/* ascend_file.c. One dump file, open for reading. */
struct rd_ascend_file {
    int fd;
    Rd__Header *header;
    uint64_t payload_at;
};

/* A tensor of such a file, in its logical shape where that is known. The arrays last until the callback returns. */
struct rd_ascend_tensor {
    uint32_t kind, index, dtype, ndim;
    int64_t shape[RD_MAX_DIMS];
    const void *data;
    json_t *attributes;
};

/* -EBADMSG if it is no whole dump file. The messages of both leave the path out. Close it even after a failure. */
int rd_ascend_open(struct rd_ascend_file *file, const char *path, struct rd_error *err);
int rd_ascend_read(struct rd_ascend_file *file, int (*each)(const struct rd_ascend_tensor *tensor, void *arg),
                   void *arg, struct rd_error *err);
void rd_ascend_close(struct rd_ascend_file *file);

/* tiles.c. If a tensor is in a tiled format that we know, and fits its logical shape, return that in malloc'ed memory.
 * `tiled` has a valid shape, and its data. */
int rd_untile(int32_t format, const struct rd_ascend_tensor *tiled, const int64_t *logical, uint32_t ndim, void **out);

/* ascend_tree.c. The dump files under a folder, by device, start, step and time. */
struct rd_ascend_entry {
    char *path, *model, *op_type, *op_name; /* The last is as the file's name has it. */
    uint64_t start, time_us;
    int64_t step;
    uint32_t device, task_id, stream_id;
    bool statistics; /* It is a CSV file, with no tensors beside it. */
};

struct rd_ascend_tree {
    struct rd_ascend_entry *entries;
    size_t count, capacity;
    struct rd_left_out *left_out; /* The caller sets this, if it wants the files that are no part of a dump. */
};

enum rd_ascend_likeness {
    RD_ASCEND_UNLIKE,
    RD_ASCEND_POSSIBLE, /* Its name ends in a number. */
    RD_ASCEND_CERTAIN,  /* It has a dump's header, or all the parts of a dump's name. */
};
enum rd_ascend_likeness rd_ascend_likeness(const char *path);

/* Free the tree even after a failure. */
int rd_ascend_list(struct rd_ascend_tree *tree, const char *folder, const struct rd_progress *progress,
                   struct rd_error *err);
void rd_ascend_tree_free(struct rd_ascend_tree *tree);

#endif
