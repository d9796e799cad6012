/* Attachments. Each is a file of its own, written and synced by the caller's thread, then named by an event. */
#include <unistd.h>

#include "core/dumper.h"
#include "format/folder.h"
#include "stats/stats.h"

static int store(struct rd_dumper *d, uint32_t number, const void *data, size_t nbytes, struct rd_error *err)
{
    struct rd_name name = rd_file_name(RD_FILE_ATTACHMENT, number);
    int fd = rd_folder_create(d->folder, name.text, d->file_mode);
    int rc = fd < 0 ? fd : rd_write_all(fd, data, nbytes, 0);
    if (rc == 0 && (fdatasync(fd) < 0 || fsync(d->folder) < 0))
        rc = -errno;
    if (rc < 0 && fd >= 0)
        unlinkat(d->folder, name.text, 0);
    rd_fd_close(fd);
    return rc < 0 ? rd_fail_os(err, rc, "write %s/%s", d->path, name.text) : 0;
}

int rd_attach(struct rd_dumper *d, const char *name, const char *media_type, const void *data, size_t nbytes,
              struct rd_error *err)
{
    media_type = media_type ? media_type : "application/octet-stream";
    int rc = rd_dumper_check(d, err);
    if (rc < 0 || (rc = rd_dumper_failure(d, err)) < 0 ||
        (rc = rd_check_text(name, RD_MAX_NAME_BYTES, "the name", err)) < 0 ||
        (rc = rd_check_text(media_type, 255, "the media type", err)) < 0)
        return rc;
    if (!data && nbytes)
        return rd_fail_null(err, "data");
    if (nbytes > RD_MAX_ATTACHMENT_BYTES)
        return rd_fail(err, -EFBIG, "the attachment %s is larger than 2 GiB: dump it as a tensor", name);
    if (d->folder < 0)
        return 0;
    uint64_t space = rd_round_up(nbytes, 4096);
    uint32_t number = rd_relaxed_add(&d->last_attachment, 1) + 1;
    if (rd_relaxed_add(&d->attachment_bytes, space) + space > d->fixed.max_disk / RD_ATTACHMENT_SHARE)
        rc = rd_fail(err, -EDQUOT, "with %s, attachments would take over an eighth of max_disk", name);
    if (rc < 0 || (rc = store(d, number, data, nbytes, err)) < 0) {
        rd_relaxed_add(&d->attachment_bytes, -space);
        return rc;
    }
    int64_t step = rd_relaxed_load(&d->step);
    rd_ledger_post(d, NULL,
                   (struct rd_event){RD_EVENT_ATTACHMENT, .first_step = step, .last_step = step, .count = 1,
                                     .file = number, .nbytes = nbytes, .checksum = rd_kernels()->checksum(data, nbytes),
                                     .text = name, .detail = media_type});
    return 0;
}
