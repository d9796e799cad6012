/* Laying ready work out as pieces of staging blocks, and starting the copies from devices. */
#include <string.h>

#include "core/writer.h"

void rd_layout_fail(struct rd_writer *w, struct rd_lane *lane, uint64_t batch, const struct rd_error *problem)
{
    lane->failed_batch = batch;
    rd_dumper_fail(w->dumper, problem);
    /* Or a late copy would land in a block that holds other records by then. */
    lane->device->ops->settle(lane->device);
}

static void issue_fetch(struct rd_writer *w)
{
    struct rd_fetch *f = &w->fetch;
    struct rd_error problem;
    if (f->lane && f->nbytes && !f->lane->failed_batch &&
        f->lane->device->ops->fetch(f->lane->device, f->to, f->base, f->offset, f->nbytes, &problem) < 0)
        rd_layout_fail(w, f->lane, f->lane->batches_issued + 1, &problem);
    rd_relaxed_add(&w->fetched_bytes, f->nbytes);
    f->nbytes = 0;
}

static void end_batch(struct rd_writer *w)
{
    struct rd_lane *lane = w->fetch.lane;
    if (!lane)
        return;
    issue_fetch(w);
    struct rd_device *device = lane->device;
    struct rd_error problem;
    void **fence = &lane->copy_fences[lane->batches_issued++ % RD_COPY_FENCES];
    if (!lane->failed_batch && device->ops->record(device, fence, device->copy_stream, &problem) < 0)
        rd_layout_fail(w, lane, lane->batches_issued, &problem);
    w->fetch.lane = NULL;
}

/* Ranges that are neighbours at both ends become one copy. Returns the batch. */
static uint64_t add_fetch(struct rd_writer *w, struct rd_fetch next)
{
    struct rd_fetch *f = &w->fetch;
    if (f->lane != next.lane)
        end_batch(w);
    if (f->nbytes && f->base == next.base && f->offset + f->nbytes == next.offset && f->to + f->nbytes == next.to) {
        f->nbytes += next.nbytes;
    } else {
        issue_fetch(w);
        *f = next;
    }
    return next.lane->batches_issued + 1;
}

static struct rd_spool *spool_for(struct rd_writer *w, const struct rd_job *job)
{
    return &w->spools[job->facts.handling & RD_JOB_PIECE ? RD_SPOOL_LARGE
                      : job->facts.bits & RD_HAS_PAYLOAD ? RD_SPOOL_MAIN
                                                         : RD_SPOOL_SCRATCH];
}

/* Give the piece the rest of its job, or of the spool's block. */
static bool take_room(struct rd_writer *w, struct rd_piece *piece)
{
    struct rd_spool *spool = piece->spool;
    const struct rd_job *job = &piece->work->job;
    bool remote = rd_job_remote(job);
    if (remote && job->lane->batches_issued - job->lane->batches_done >= RD_COPY_FENCES)
        return false;
    for (uint64_t padding = 1; padding;) {
        if (!spool->block && !rd_block_open(w, spool))
            return false;
        padding = -spool->offset & (rd_dtype_bytes(job->facts.dtype) - 1);
        if (padding)
            memset(spool->block->io.data + spool->block->used_bytes, 0, padding);
        spool->offset += padding;
        if ((spool->block->used_bytes += (uint32_t)padding) == w->block_bytes)
            rd_block_close(spool);
    }
    struct rd_block *block = piece->block = spool->block;
    piece->block_offset = block->used_bytes;
    piece->nbytes = (uint32_t)rd_min(job->nbytes - piece->job_offset, w->block_bytes - block->used_bytes);
    if (remote)
        piece->batch = add_fetch(w, (struct rd_fetch){job->lane, rd_job_base(job), block->io.data + block->used_bytes,
                                                      rd_job_offset(job) + piece->job_offset, piece->nbytes});
    block->pieces++;
    spool->offset += piece->nbytes;
    if ((block->used_bytes += piece->nbytes) == w->block_bytes) {
        rd_block_close(spool);
        end_batch(w);
    }
    return true;
}

/* Add one piece for the work. Lost work gets one without bytes, so that it still ends in its turn. */
static bool place(struct rd_writer *w, struct rd_work *work)
{
    const struct rd_job *job = &work->job;
    struct rd_spool *spool = spool_for(w, job);
    bool payload = job->facts.bits & RD_HAS_PAYLOAD, large = job->facts.handling & RD_JOB_PIECE;
    if (!work->loss && (w->broken || (w->refusing && !work->begun)))
        work->loss = "dumping had failed";
    if (!work->loss && large)
        work->loss = w->intake.large_loss;
    if (!work->loss && !work->begun && payload && !rd_job_record_offset(job) && !rd_spool_begin(w, spool, work))
        return false;
    if (!work->loss && !work->begun && job->facts.handling & RD_TAP_HOLD && !rd_recorder_admit(w, work))
        return false;
    work->begun = true;
    if (work->loss && large)
        w->intake.large_loss = work->loss;

    struct rd_piece *piece = &w->pieces[w->pieces_placed % RD_MAX_PIECES];
    *piece = (struct rd_piece){.work = work, .spool = spool, .job_offset = work->placed_bytes, .last = true};
    if (!work->loss && (payload || rd_job_remote(job))) {
        if (!take_room(w, piece))
            return false;
        work->placed_bytes += piece->nbytes;
        piece->last = work->placed_bytes == job->nbytes;
    }
    w->pieces_placed++;
    if (piece->last)
        w->intake.ready.first = work->next;
    return true;
}

bool rd_layout_place(struct rd_writer *w)
{
    uint64_t before = w->pieces_placed, serial = w->last_serial;
    /* Two blocks a round, so that the first is on its way to the disk while more are filled. */
    while (w->intake.ready.first && !w->cut_wanted && !rd_journal_full(w) &&
           w->pieces_placed - w->pieces_landed < RD_MAX_PIECES && w->last_serial - serial < 2 &&
           place(w, w->intake.ready.first))
        continue;
    end_batch(w);
    return w->pieces_placed != before;
}
