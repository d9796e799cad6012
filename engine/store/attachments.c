#include "store/attachments.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/quota.h"

#define DISK_BLOCK_BYTES 4096
#define MAX_COMPARED 256 /* Only the newest files are candidates for reuse, which bounds the cost of an attachment. */

static uint64_t disk_bytes(uint64_t nbytes)
{
    return rd_round_up(nbytes, DISK_BLOCK_BYTES);
}

static int list_earlier(struct rd_attachments *attachments, const struct rd_numbers *numbers, struct rd_error *err)
{
    attachments->earlier = calloc(numbers->count + 1, sizeof(*attachments->earlier));
    if (!attachments->earlier)
        return rd_fail_memory(err);
    for (size_t i = 0; i < numbers->count; i++) {
        struct stat status;
        if (fstatat(attachments->folder->fd, rd_file_name(RD_FILE_ATTACHMENT, numbers->items[i]).text, &status, 0) < 0)
            continue;
        attachments->earlier[attachments->earlier_count++] =
            (struct rd_earlier_attachment){.number = numbers->items[i], .nbytes = (uint64_t)status.st_size};
        attachments->evictable_bytes += disk_bytes((uint64_t)status.st_size);
    }
    rd_relaxed_store(&attachments->used_bytes, attachments->evictable_bytes);
    return 0;
}

int rd_attachments_open(struct rd_attachments *attachments, const struct rd_rank_folder *folder, uint64_t max_disk,
                        struct rd_error *err)
{
    *attachments = (struct rd_attachments){.folder = folder, .share_bytes = max_disk / RD_ATTACHMENT_SHARE};
    if (!rd_rank_folder_exists(folder))
        return 0;
    struct rd_numbers numbers;
    int rc = rd_folder_list(folder->fd, ".", RD_FILE_ATTACHMENT, &numbers);
    if (rc < 0)
        return rd_fail_os(err, rc, "list %s", folder->path);
    if (numbers.count)
        attachments->last_number = numbers.items[numbers.count - 1];
    if (max_disk != RD_UNSET)
        rc = list_earlier(attachments, &numbers, err);
    free(numbers.items);
    return rc;
}

void rd_attachments_close(struct rd_attachments *attachments)
{
    free(attachments->earlier);
}

static bool file_holds(const struct rd_attachments *attachments, uint32_t number, const void *data, size_t nbytes)
{
    char *stored;
    size_t stored_bytes;
    struct rd_name name = rd_file_name(RD_FILE_ATTACHMENT, number);
    if (rd_read_file(attachments->folder->fd, name.text, nbytes, &stored, &stored_bytes) < 0)
        return false;
    bool same = stored_bytes == nbytes && (!nbytes || !memcmp(stored, data, nbytes));
    free(stored);
    return same;
}

/* A crash may have left the file's bytes in the page cache alone. */
static bool make_durable(const struct rd_attachments *attachments, uint32_t number)
{
    int fd = rd_open_at(attachments->folder->fd, rd_file_name(RD_FILE_ATTACHMENT, number).text, O_RDONLY, 0);
    bool durable = fd >= 0 && fdatasync(fd) == 0;
    rd_fd_close(fd);
    return durable;
}

uint32_t rd_attachments_reuse(struct rd_attachments *attachments, const void *data, size_t nbytes)
{
    for (size_t age = 1; age <= rd_min(attachments->earlier_count, MAX_COMPARED); age++) {
        struct rd_earlier_attachment *earlier = &attachments->earlier[attachments->earlier_count - age];
        if (earlier->nbytes != nbytes || !file_holds(attachments, earlier->number, data, nbytes))
            continue;
        if (!make_durable(attachments, earlier->number))
            return 0;
        if (!earlier->in_use)
            attachments->evictable_bytes -= disk_bytes(nbytes);
        earlier->in_use = true;
        return earlier->number;
    }
    return 0;
}

bool rd_attachments_can_fit(const struct rd_attachments *attachments, size_t nbytes)
{
    uint64_t kept_bytes = rd_relaxed_load(&attachments->used_bytes) - attachments->evictable_bytes;
    return kept_bytes + disk_bytes(nbytes) <= attachments->share_bytes;
}

const struct rd_earlier_attachment *rd_attachments_next_victim(struct rd_attachments *attachments, size_t nbytes)
{
    if (rd_relaxed_load(&attachments->used_bytes) + disk_bytes(nbytes) <= attachments->share_bytes)
        return NULL;
    while (attachments->earlier[attachments->first_evictable].in_use)
        attachments->first_evictable++;
    return &attachments->earlier[attachments->first_evictable];
}

int rd_attachments_evict(struct rd_attachments *attachments, struct rd_error *err)
{
    const struct rd_earlier_attachment *victim = &attachments->earlier[attachments->first_evictable];
    struct rd_name name = rd_file_name(RD_FILE_ATTACHMENT, victim->number);
    if (unlinkat(attachments->folder->fd, name.text, 0) < 0 && errno != ENOENT)
        return rd_fail_errno(err, "evict %s/%s", attachments->folder->path, name.text);
    attachments->first_evictable++;
    attachments->evictable_bytes -= disk_bytes(victim->nbytes);
    rd_attachments_refund(attachments, victim->nbytes);
    return 0;
}

static int write_file(const struct rd_rank_folder *folder, const char *name, const void *data, size_t nbytes)
{
    int fd = rd_folder_create(folder->fd, name, folder->file_mode);
    if (fd < 0)
        return fd;
    struct rd_write_signals signals;
    rd_write_signals_block(&signals);
    int rc = rd_write_all(fd, data, nbytes, 0);
    rd_write_signals_restore(&signals);
    if (rc == 0 && (fdatasync(fd) < 0 || rd_sync_folder(folder->fd) < 0))
        rc = -errno;
    if (rc < 0)
        unlinkat(folder->fd, name, 0);
    rd_fd_close(fd);
    return rc;
}

bool rd_attachments_charge(struct rd_attachments *attachments, size_t nbytes)
{
    rd_relaxed_add(&attachments->used_bytes, disk_bytes(nbytes));
    bool has_quota = attachments->share_bytes != RD_UNSET / RD_ATTACHMENT_SHARE;
    return has_quota && rd_relaxed_load(&attachments->used_bytes) > RD_ATTACHMENT_RESERVE_BYTES;
}

void rd_attachments_refund(struct rd_attachments *attachments, size_t nbytes)
{
    rd_relaxed_add(&attachments->used_bytes, -disk_bytes(nbytes));
}

int rd_attachments_write(struct rd_attachments *attachments, const void *data, size_t nbytes, struct rd_error *err)
{
    uint32_t number = ++attachments->last_number;
    struct rd_name name = rd_file_name(RD_FILE_ATTACHMENT, number);
    int rc = write_file(attachments->folder, name.text, data, nbytes);
    return rc < 0 ? rd_fail_os(err, rc, "write %s/%s", attachments->folder->path, name.text) : (int)number;
}

void rd_attachments_discard(struct rd_attachments *attachments, uint32_t number, size_t nbytes)
{
    if (unlinkat(attachments->folder->fd, rd_file_name(RD_FILE_ATTACHMENT, number).text, 0) == 0)
        rd_attachments_refund(attachments, nbytes);
}
