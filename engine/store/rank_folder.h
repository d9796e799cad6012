/* The folder of the rank that a dumper writes, with its lock. Once it is open, any thread may read it. */
#ifndef RD_STORE_RANK_FOLDER_H
#define RD_STORE_RANK_FOLDER_H

#include "base/json.h"
#include "format/folder.h"
#include "format/index.h"
#include "format/lock.h"
#include "policy/options.h"

struct rd_rank_folder {
    char *run_path;
    char *path;
    int fd; /* -1 under the null sink, which keeps no run. */
    struct rd_lock *lock;
    int sync_refusal; /* The negative errno of a file system that cannot sync a folder, or 0. */
    mode_t file_mode;
    uint64_t min_free;
    struct rd_index_header identity; /* Of this attempt, with the number of its first index file. */
    struct rd_writer_entry writer;
    uint32_t last_segment; /* The highest number that an earlier attempt used. */
};

/* Create and lock the folder, and recover what an earlier attempt left. Close it even if this fails. */
int rd_rank_folder_open(struct rd_rank_folder *folder, const char *run_path, const struct rd_settings *settings,
                        struct rd_error *err);
/* Add a warning for each thing that the file system lacks. */
void rd_rank_folder_warn(const struct rd_rank_folder *folder, json_t *warnings);
/* Fail if another process has taken the rank. */
int rd_rank_folder_check_owner(const struct rd_rank_folder *folder, struct rd_error *err);
void rd_rank_folder_unlock(struct rd_rank_folder *folder);
void rd_rank_folder_close(struct rd_rank_folder *folder);

static inline bool rd_rank_folder_exists(const struct rd_rank_folder *folder)
{
    return folder->fd >= 0;
}

/* What the disk can spare, after min_free. */
uint64_t rd_rank_folder_spare_bytes(const struct rd_rank_folder *folder);
/* Say that it can spare nothing. Returns -ENOSPC. */
int rd_rank_folder_fail_full(const struct rd_rank_folder *folder, struct rd_error *err);

#endif
