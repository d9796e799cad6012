#include "exchange/import_walk.h"

#include <fcntl.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "exchange/tensor_file.h"
#include "format/run.h"

struct rd_left_out rd_left_out_make(void)
{
    return (struct rd_left_out){.paths = json_array(), .mac_paths = json_array()};
}

void rd_left_out_free(struct rd_left_out *left_out)
{
    json_decref(left_out->paths);
    json_decref(left_out->mac_paths);
}

bool rd_has_mac_name(const char *path)
{
    const char *name = basename(path);
    return strncmp(name, "._", 2) == 0 || strcasecmp(name, ".DS_Store") == 0;
}

void rd_leave_out(struct rd_left_out *left_out, const char *path)
{
    if (left_out)
        rd_say(rd_has_mac_name(path) || strstr(path, "/__MACOSX/") ? left_out->mac_paths : left_out->paths, "%s", path);
}

void rd_read_start(const char *path, char *text, size_t size)
{
    memset(text, 0, size);
    int fd = rd_open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK, 0);
    if (fd < 0)
        return;
    if (read(fd, text, size - 1) < 0)
        *text = 0;
    close(fd);
}

/* The name of a tensor can begin with "._" too. */
static bool is_mac_file(const char *path)
{
    if (!rd_has_mac_name(path))
        return false;
    char start[sizeof(RD_NPY_MAGIC)];
    rd_read_start(path, start, sizeof(start));
    return strcmp(start, RD_NPY_MAGIC) != 0;
}

/* Hidden folders have other programs' copies and markers, such as the empty files in Hugging Face's .no_exist. The
 * segments of a run are safetensors files, but they mean nothing without its index. */
static bool is_foreign_folder(const FTSENT *folder)
{
    if (folder->fts_level > 0 && (*folder->fts_name == '.' || strcmp(folder->fts_name, "__MACOSX") == 0))
        return true;
    struct rd_numbers indexes;
    rd_folder_list(AT_FDCWD, folder->fts_path, RD_FILE_INDEX, &indexes);
    free(indexes.items);
    return indexes.count > 0;
}

static int visit_file(const FTSENT *found, const char *root, const struct rd_visitor *visitor, struct rd_error *err)
{
    struct rd_found_file file = {.path = found->fts_path, .is_root = found->fts_level == 0};
    if (is_mac_file(file.path))
        return RD_VISIT_LEFT_OUT;
    file.relative = file.is_root ? basename(file.path) : file.path + strlen(root);
    file.relative += *file.relative == '/';
    return visitor->visit(&file, visitor->arg, err);
}

static void leave_out_folder(struct rd_left_out *left_out, const char *path)
{
    char marked[PATH_MAX + 1];
    snprintf(marked, sizeof(marked), "%s/", path);
    rd_leave_out(left_out, marked);
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strverscmp((*a)->fts_name, (*b)->fts_name);
}

int rd_import_walk(const char *given, const struct rd_visitor *visitor, const struct rd_progress *progress,
                   struct rd_error *err)
{
    /* The path is not resolved, because a link to one file may have the only name that says what it is. */
    char root[PATH_MAX];
    if ((size_t)snprintf(root, sizeof(root), strchr(given, '/') || !*given ? "%s" : "./%s", given) >= sizeof(root))
        return rd_fail(err, -ENAMETOOLONG, "the folder's path is too long");
    FTS *walk = fts_open((char *[]){root, NULL}, FTS_LOGICAL | FTS_NOCHDIR, by_name);
    if (!walk)
        return rd_fail_errno(err, "open %s", given);
    int rc = 0;
    for (FTSENT *found; rc >= 0 && rc != RD_VISIT_STOP && (found = fts_read(walk));) {
        switch (found->fts_info) {
        case FTS_D:
            if (is_foreign_folder(found)) {
                leave_out_folder(visitor->left_out, found->fts_path);
                fts_set(walk, found, FTS_SKIP);
            }
            break;
        case FTS_DP:
            break;
        case FTS_DNR:
        case FTS_ERR:
        case FTS_NS:
            rc = rd_fail_os(err, -found->fts_errno, "list %s", found->fts_path);
            break;
        case FTS_F:
        case FTS_SLNONE:
            rc = visit_file(found, root, visitor, err);
            if (rc == RD_VISIT_LEFT_OUT)
                rd_leave_out(visitor->left_out, found->fts_path);
            break;
        default:
            rd_leave_out(visitor->left_out, found->fts_path);
        }
        if (rc >= 0 && rd_progress_tell(progress, 0, 1, err) < 0)
            rc = -ECANCELED;
    }
    fts_close(walk);
    return rd_min(rc, 0);
}
