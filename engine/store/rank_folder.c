#include "store/rank_folder.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "format/recover.h"
#include "policy/rank.h"
#include "stats/stats.h"

/* This comes before anything is written there. */
static int check_earlier_files(const struct rd_rank_folder *folder, struct rd_error *err)
{
    struct stat status;
    if (lstat(folder->path, &status) < 0 || S_ISREG(status.st_mode))
        return 0;
    int run = rd_open_at(AT_FDCWD, folder->run_path, O_PATH | O_DIRECTORY, 0);
    if (run < 0)
        return rd_fail_errno(err, "open the folder %s", folder->run_path);
    int rc = rd_folder_check_rank(folder->run_path, run, folder->identity.rank, err);
    close(run);
    return rc;
}

static int create_and_lock(struct rd_rank_folder *folder, struct rd_error *err)
{
    int rc = check_earlier_files(folder, err);
    if (rc < 0)
        return rc;
    rc = rd_make_folders(folder->path, rd_folder_mode(folder->file_mode));
    if (rc < 0)
        return rd_fail_os(err, rc, "create the folder %s", folder->path);

    folder->fd = rd_fd_keep(rd_open_at(AT_FDCWD, folder->path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0));
    if (folder->fd < 0)
        return rd_fail_os(err, folder->fd, "open the folder %s", folder->path);

    rc = rd_lock_take(&folder->lock, folder->fd, folder->file_mode);
    if (rc == -EBUSY)
        return rd_fail(err, -EBUSY,
                       "%s already has a writer: close the earlier dumper, or give each process its own rank",
                       folder->path);
    return rc < 0 ? rd_fail_os(err, rc, "take the lock in %s", folder->path) : 0;
}

/* Recovery comes before this, since it may free the space that the claim needs. */
static int prepare_to_write(struct rd_rank_folder *folder, struct rd_error *err)
{
    int rc = rd_lock_ensure_claim(folder->lock);
    if (rc < 0)
        return rd_fail_os(err, rc, "write the lock file in %s", folder->path);
    if (fsync(folder->fd) == 0)
        return 0;
    if (!rd_is_unsupported(-errno))
        return rd_fail_errno(err, "sync %s", folder->path);
    folder->sync_refusal = -errno;
    return 0;
}

/* Each `ringdump run` has a folder of its own, with a random name. */
static uint64_t launch_id(void)
{
    const char *folder = getenv("RINGDUMP_RUN_OPENED");
    return folder ? rd_kernels()->checksum(folder, strlen(folder)) : 0;
}

int rd_rank_folder_open(struct rd_rank_folder *folder, const char *run_path, const struct rd_settings *settings,
                        struct rd_error *err)
{
    *folder = (struct rd_rank_folder){
        .fd = -1,
        .file_mode = (mode_t)settings->file_mode,
        .min_free = settings->min_free,
        .writer = {.producer = (uint32_t)settings->producer, .launch = launch_id()},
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
    if (rc == 0)
        rc = prepare_to_write(folder, err);
    folder->identity.world_size = world_size;
    return rc;
}

void rd_rank_folder_warn(const struct rd_rank_folder *folder, json_t *warnings)
{
    if (folder->lock && folder->lock->refusal)
        rd_say(warnings, "the file system has no locks (%s), so take care that each process has its own rank",
               strerror(-folder->lock->refusal));
    if (folder->sync_refusal)
        rd_say(warnings, "the file system cannot sync a folder (%s), so a power cut may lose the newest files",
               strerror(-folder->sync_refusal));
}

int rd_rank_folder_check_owner(const struct rd_rank_folder *folder, struct rd_error *err)
{
    if (folder->lock && rd_lock_is_lost(folder->lock))
        return rd_fail(err, -EBUSY, "another process took %s while this one was writing it", folder->path);
    return 0;
}

void rd_rank_folder_unlock(struct rd_rank_folder *folder)
{
    rd_lock_release(folder->lock);
    folder->lock = NULL;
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
