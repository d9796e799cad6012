/* Walking the files of an import, and keeping the names of those that it leaves out. */
#ifndef RD_EXCHANGE_IMPORT_WALK_H
#define RD_EXCHANGE_IMPORT_WALK_H

#include "base/json.h"
#include "ringdump/reader.h"

/* Both are arrays of paths. A folder's path ends with a slash. */
struct rd_left_out {
    json_t *paths;
    json_t *mac_paths; /* What macOS adds to a copy or an archive. */
};
struct rd_left_out rd_left_out_make(void);
void rd_left_out_free(struct rd_left_out *left_out);
/* `left_out` may be NULL. */
void rd_leave_out(struct rd_left_out *left_out, const char *path);
/* Whether the last part of a path is named as macOS names its own files. */
bool rd_has_mac_name(const char *path);

struct rd_found_file {
    const char *path;     /* It has a slash. */
    const char *relative; /* The end of `path`: within the root, or the file's name if it is the root. */
    bool is_root;
};

/* What a visitor returns, unless it fails. */
enum rd_visit { RD_VISIT_TAKEN, RD_VISIT_LEFT_OUT, RD_VISIT_STOP };

struct rd_visitor {
    int (*visit)(const struct rd_found_file *file, void *arg, struct rd_error *err);
    void *arg;
    struct rd_left_out *left_out; /* It may be NULL. */
};

/* Visit each file and each broken link under `root`, which may be a file itself. Links are followed. The walk leaves
 * out hidden folders, the ranks of runs, the files of macOS, and whatever is no regular file. */
int rd_import_walk(const char *root, const struct rd_visitor *visitor, const struct rd_progress *progress,
                   struct rd_error *err);

/* Read the start of a file as text. It is empty if the file cannot be read. */
void rd_read_start(const char *path, char *text, size_t size);

#endif
