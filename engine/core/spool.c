/* Segments: choosing when one ends, opening the next, and having the keeper seal it. */
#include <fcntl.h>
#include <unistd.h>

#include "core/writer.h"

#define LEAST_HEADER_BYTES (16 * RD_KIB)

static bool fits(const struct rd_spool *spool, uint64_t nbytes, uint64_t entry_bytes)
{
    const struct rd_segment *s = spool->segment;
    return rd_round_up(spool->offset, 16) + nbytes <= s->capacity_bytes &&
           RD_HEADER_FIXED_BYTES + s->promised_bytes + entry_bytes <= s->header.capacity;
}

/* At a new step, a segment that is half used and would not hold another like the last ends early. */
static bool ends_at_step(struct rd_writer *w, struct rd_spool *spool, int64_t step)
{
    const struct rd_segment *s = spool->segment;
    if (step <= w->step)
        return false;
    uint64_t nbytes = spool->offset - w->step_offset, entry_bytes = s->promised_bytes - w->step_header;
    w->step = step;
    w->step_offset = spool->offset;
    w->step_header = s->promised_bytes;
    return (spool->offset > s->capacity_bytes / 2 || s->promised_bytes > s->header.capacity / 2) &&
           !fits(spool, nbytes, entry_bytes + entry_bytes / 8);
}

void rd_spool_retire(struct rd_writer *w, struct rd_spool *spool)
{
    struct rd_segment *s = spool->segment;
    if (spool->block)
        rd_block_close(spool);
    if (s && spool == &w->spools[RD_SPOOL_MAIN]) { /* The next header is sized for records like these. */
        double share = (double)s->promised_bytes / (double)(spool->offset - s->header.capacity + s->promised_bytes);
        w->header_bytes = (uint64_t)(share * 1.1 * (double)w->segment_bytes);
    }
    if (s)
        s->state = RD_SEGMENT_RETIRED;
    spool->segment = NULL;
    spool->offset = 0;
}

/* Preallocate up to `wanted`, and less where the disk or the file size limit says so. */
static int reserve(struct rd_writer *w, struct rd_segment *s, uint64_t needed, uint64_t wanted, struct rd_error *err)
{
    uint64_t spare = rd_space_spare(w);
    if (spare < needed)
        return rd_space_explain(w, err);
    s->capacity_bytes = rd_max(needed, rd_min(wanted, spare / 4 / RD_IO_ALIGN * RD_IO_ALIGN));
    int rc;
    while ((rc = rd_sink_reserve(&w->sink, s->fd, 0, s->capacity_bytes)) < 0 && s->capacity_bytes > needed &&
           (rc == -ENOSPC || rc == -EDQUOT || rc == -EFBIG))
        s->capacity_bytes = rd_max(needed, s->capacity_bytes / 2 / RD_IO_ALIGN * RD_IO_ALIGN);
    return rc < 0 ? rd_fail_os(err, rc, "reserve %" PRIu64 " bytes in %s", needed, w->dumper->path) : 0;
}

static int create(struct rd_writer *w, struct rd_segment *s, uint64_t needed, uint64_t wanted, struct rd_error *err)
{
    struct rd_dumper *d = w->dumper;
    struct rd_name name = rd_file_name(RD_FILE_PARTIAL, ++w->last_segment);
    *s = (struct rd_segment){.number = w->last_segment, .fd = -1, .capacity_bytes = wanted};
    if (d->folder < 0)
        return 0;
    if ((s->fd = rd_folder_create(d->folder, name.text, d->file_mode)) < 0)
        return rd_fail_os(err, s->fd, "create %s/%s", d->path, name.text);
    rd_sink_adopt(&w->sink, s->fd);
    int rc = reserve(w, s, needed, wanted, err);
    if (rc < 0) {
        rd_fd_close(s->fd);
        unlinkat(d->folder, name.text, 0);
    }
    return rc;
}

static int open_segment(struct rd_writer *w, struct rd_spool *spool, struct rd_work *work, uint64_t entry_bytes)
{
    struct rd_segment *s = w->segments;
    while (s < w->segments + RD_MAX_SEGMENTS && s->state != RD_SEGMENT_FREE)
        s++;
    if (s == w->segments + RD_MAX_SEGMENTS)
        return 0;
    bool alone = spool == &w->spools[RD_SPOOL_LARGE];
    uint64_t header = rd_round_up(RD_HEADER_FIXED_BYTES + entry_bytes, RD_IO_ALIGN),
             payload = rd_round_up(rd_job_record_bytes(&work->job), RD_IO_ALIGN);
    if (!alone) {
        uint64_t guess =
            rd_min(rd_max(w->header_bytes, LEAST_HEADER_BYTES), rd_min(RD_HEADER_POOL_BYTES, w->segment_bytes * 3 / 4));
        header = rd_max(header, rd_round_up(guess, RD_IO_ALIGN));
    }
    uint64_t needed = header + payload, wanted = alone ? needed : rd_max(needed, w->segment_bytes);
    int room = needed > w->dumper->fixed.max_disk / 2 ? -1 : rd_space_make(w, wanted);
    if (room < 0)
        work->loss = "it is too large for max_disk";
    if (room <= 0)
        return room;
    struct rd_error problem;
    if (create(w, s, needed, wanted, &problem) < 0) {
        rd_writer_fail(w, &problem, false);
        work->loss = "dumping had failed";
        return -1;
    }
    s->state = RD_SEGMENT_OPEN;
    rd_header_begin(&s->header, w->headers + (size_t)(s - w->segments) * RD_HEADER_POOL_BYTES, header);
    spool->segment = s;
    spool->offset = header;
    if (!alone) {
        w->step = work->job.facts.step;
        w->step_offset = header;
        w->step_header = 0;
    }
    return 1;
}

int rd_spool_begin(struct rd_writer *w, struct rd_spool *spool, struct rd_work *work)
{
    struct rd_job *job = &work->job;
    uint64_t entry_bytes =
        rd_header_entry_bound(job->tap->stem_bytes, &(struct rd_record_entry){work->seq, 0, job->facts, job->shape},
                              rd_max(spool->offset, RD_HEADER_POOL_BYTES) + rd_job_record_bytes(job),
                              spool->offset & (rd_dtype_bytes(job->facts.dtype) - 1));
    if (spool->segment && (ends_at_step(w, spool, job->facts.step) || !fits(spool, job->nbytes, entry_bytes)))
        rd_spool_retire(w, spool);
    int rc = spool->segment ? 1 : open_segment(w, spool, work, entry_bytes);
    if (rc > 0)
        spool->segment->promised_bytes += entry_bytes;
    return rc;
}

static int seal(struct rd_dumper *d, struct rd_task *task, struct rd_error *err)
{
    struct rd_segment *s = (struct rd_segment *)task;
    if (d->folder < 0)
        return 0;
    int rc = !s->broken ? rd_segment_seal(d->folder, s->fd, s->number, &s->header) : fdatasync(s->fd) < 0 ? -errno : 0;
    posix_fadvise(s->fd, 0, 0, POSIX_FADV_DONTNEED); /* Without O_DIRECT, it would push the job's data out of memory. */
    return rc < 0 ? rd_fail_os(err, rc, "seal %s/%s", d->path, rd_file_name(RD_FILE_PARTIAL, s->number).text) : 0;
}

static void sealed(struct rd_writer *w, struct rd_task *task, bool succeeded)
{
    struct rd_segment *s = (struct rd_segment *)task;
    rd_fd_close(s->fd);
    s->state = RD_SEGMENT_FREE;
    if (succeeded && !s->broken && !rd_header_empty(&s->header))
        rd_space_shelve(w, RD_FILE_SEALED, s->number, s->header.end_offset);
}

bool rd_segments_seal(struct rd_writer *w)
{
    bool posted = false;
    for (struct rd_segment *s = w->segments; s < w->segments + RD_MAX_SEGMENTS; s++) {
        if (s->state != RD_SEGMENT_RETIRED || s->holds)
            continue;
        s->state = RD_SEGMENT_SEALING;
        s->broken = w->broken;
        s->seal = (struct rd_task){.run = seal, .done = sealed};
        rd_keeper_post(&w->keeper, &s->seal);
        posted = true;
    }
    w->commit_wanted |= posted;
    return posted;
}
