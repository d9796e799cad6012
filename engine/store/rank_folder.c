#include "store/rank_folder.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

#include "format/run.h"
#include "policy/rank.h"

static int create_and_lock(struct rd_rank_folder *folder, struct rd_error *err)
{
    mode_t search_for_readers = (folder->file_mode & 0444) >> 2;
    int rc = rd_make_folders(folder->path, folder->file_mode | search_for_readers);
    if (rc < 0)
        return rd_fail_os(err, rc, "create the folder %s", folder->path);

    folder->fd = rd_fd_keep(rd_open_at(AT_FDCWD, folder->path, O_RDONLY | O_DIRECTORY, 0));
    if (folder->fd < 0)
        return rd_fail_os(err, folder->fd, "open the folder %s", folder->path);

    folder->lock = rd_folder_lock(folder->fd, folder->file_mode);
    if (folder->lock == -EBUSY)
        return rd_fail(err, -EBUSY,
                       "%s already has a writer: close the earlier dumper, or give each process its own rank",
                       folder->path);
    return folder->lock < 0 ? rd_fail_os(err, folder->lock, "take the lock in %s", folder->path) : 0;
}

int rd_rank_folder_open(struct rd_rank_folder *folder, const char *run_path, const struct rd_settings *settings,
                        struct rd_error *err)
{
    *folder = (struct rd_rank_folder){
        .fd = -1,
        .lock = -1,
        .file_mode = (mode_t)settings->file_mode,
        .min_free = settings->min_free,
    };
    uint32_t rank, world_size;
    int rc = rd_rank_find(settings, &rank, &world_size, err);
    if (rc < 0)
        return rc;
    folder->identity.rank = rank;
    folder->run_path = strdup(run_path);
    if (!folder->run_path || asprintf(&folder->path, "%s/%s", run_path, rd_file_name(RD_FILE_RANK, rank).text) < 0) {
        folder->path = NULL;
        return rd_fail_memory(err);
    }
    if (settings->io == RD_USE_NULL)
        return 0;

    rc = create_and_lock(folder, err);
    if (rc == 0)
        rc = rd_recover_rank(run_path, rank, folder->fd, NULL, &folder->identity, &folder->last_segment, err);
    folder->identity.world_size = world_size;
    return rc;
}

void rd_rank_folder_unlock(struct rd_rank_folder *folder)
{
    rd_folder_unlock(folder->lock);
    folder->lock = -1;
}

void rd_rank_folder_close(struct rd_rank_folder *folder)
{
    rd_rank_folder_unlock(folder);
    rd_fd_close(folder->fd);
    free(folder->path);
    free(folder->run_path);
}

uint64_t rd_rank_folder_spare_bytes(const struct rd_rank_folder *folder)
{
    struct statvfs disk;
    if (fstatvfs(folder->fd, &disk) < 0 || !disk.f_blocks) /* ramfs and some others tell no size. */
        return UINT64_MAX;
    uint64_t kept = folder->min_free;
    if (kept == RD_UNSET) {
        uint64_t two_percent = disk.f_blocks * disk.f_frsize / 50;
        kept = rd_min(rd_max(two_percent, 2 * RD_MIB), RD_GIB);
    }
    uint64_t available = disk.f_bavail * disk.f_frsize;
    return available > kept ? available - kept : 0;
}

int rd_rank_folder_fail_full(const struct rd_rank_folder *folder, struct rd_error *err)
{
    return rd_fail(err, -ENOSPC,
                   "no space left on the disk that holds %s, but for min_free: free some, or set max_disk",
                   folder->path);
}
