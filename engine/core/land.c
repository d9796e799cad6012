/* Landing pieces, in the order that they were placed: copy host bytes to staging, sum them, and index them. */
#include <string.h>

#include "core/writer.h"

/* An extent fits the L2 cache, so its three passes read memory once. It is also the least that a reader must check. */
#define EXTENT_BYTES ((uint32_t)256 * 1024)
#define STREAM_BYTES 2048
#define AHEAD 16

/* Whether the batch has ended, well or not. */
static bool arrived(struct rd_writer *w, struct rd_lane *lane, uint64_t batch)
{
    while (lane->batches_done < batch) {
        struct rd_error problem;
        void *fence = lane->copy_fences[lane->batches_done % RD_COPY_FENCES];
        bool lost = lane->failed_batch && lane->batches_done + 1 >= lane->failed_batch;
        int fired = lost ? 1 : lane->device->ops->query(lane->device, fence, &problem);
        if (!fired)
            return false;
        lane->batches_done++;
        if (fired < 0)
            rd_layout_fail(w, lane, lane->batches_done, &problem);
    }
    return true;
}

static void merge_partials(struct rd_spool *spool, const unsigned char *bytes, uint64_t offset, size_t nbytes)
{
    for (size_t at = 0, take; at < nbytes; at += take) {
        size_t have = (offset + at) % sizeof(spool->partial);
        take = rd_min(sizeof(spool->partial) - have, nbytes - at);
        memcpy((char *)&spool->partial + have, bytes + at, take);
        if (have + take == sizeof(spool->partial))
            rd_tally_merge(&spool->tally, &spool->partial);
    }
}

/* Host memory that is not to be written has no block, and is one piece whatever its size. */
static void land_bytes(struct rd_writer *w, const struct rd_piece *piece)
{
    const struct rd_work *work = piece->work;
    const struct rd_job *job = &work->job;
    struct rd_block *block = piece->block;
    uint64_t total = block ? piece->nbytes : job->nbytes, record_offset = rd_job_record_offset(job) + piece->job_offset;
    unsigned char *to = block ? block->io.data + piece->block_offset : NULL;
    const unsigned char *bytes = block && (piece->batch || !total)
                                     ? to
                                     : (const unsigned char *)rd_job_base(job) + rd_job_offset(job) + piece->job_offset;
    if (work->held && job->facts.handling & RD_TAP_HOLD)
        to = rd_held_bytes(work->held) + record_offset;
    bool copies = to && to != bytes;
    uint64_t at = 0;
    do {
        uint32_t nbytes = (uint32_t)rd_min(total - at, EXTENT_BYTES);
        if (job->facts.handling & RD_JOB_PARTIALS)
            merge_partials(piece->spool, bytes + at, record_offset + at, nbytes);
        else if (job->facts.handling & RD_JOB_TALLY)
            rd_tally_add(&piece->spool->tally, w->kernels, bytes + at, nbytes);
        if (copies && nbytes >= STREAM_BYTES)
            w->kernels->stream(to + at, bytes + at, nbytes);
        else if (copies)
            memcpy(to + at, bytes + at, nbytes);
        if (block && block->segment)
            rd_journal_extent(w,
                              &(struct rd_extent){
                                  .seq = work->seq,
                                  .step = job->facts.step,
                                  .file_offset = block->io.offset + piece->block_offset + at,
                                  .record_offset = record_offset + at,
                                  .checksum = w->kernels->checksum(bytes + at, nbytes),
                                  .segment = block->segment->number,
                                  .nbytes = nbytes,
                              },
                              block->serial);
        at += nbytes;
    } while (at < total);
}

static void land_record(struct rd_writer *w, const struct rd_piece *piece)
{
    struct rd_job *job = &piece->work->job;
    uint32_t handling = job->facts.handling;
    struct rd_stats stats;
    struct rd_record_entry entry = {piece->work->seq, job->tap->entry.id, job->facts, job->shape, NULL};
    uint64_t nbytes;
    if (handling & RD_JOB_PARTIALS && rd_shape_bytes(job->facts.dtype, job->shape, job->facts.ndim, &nbytes) == 0)
        rd_tally_merged(&piece->spool->tally, nbytes);
    if (job->lane && job->lane->tickets && !rd_job_remote(job))
        rd_relaxed_add(&w->pinned_records, 1);
    if (handling & RD_JOB_SUMMED)
        entry.stats = &job->stats;
    else if (handling & RD_JOB_TALLY)
        rd_tally_end(&piece->spool->tally, entry.stats = &stats);
    struct rd_segment *segment = piece->block ? piece->block->segment : NULL;
    if (segment) /* Only now, so that the header never names bytes that did not come. */
        rd_header_add(&segment->header, job->tap->stem, &entry, piece->spool->record_at, rd_job_record_bytes(job));
    if (handling & RD_JOB_LATE)
        w->journal.open->bytes += job->nbytes;
    else if (!(handling & (RD_TAP_QUIET | RD_TAP_SCALER_REPORT)))
        rd_journal_record(w, job->tap, &entry, segment ? rd_job_record_bytes(job) : 0);
    if (handling & RD_TAP_HOLD)
        rd_recorder_landed(w, piece->work);
    if (handling & RD_TAP_FOR_WRITER && entry.stats)
        rd_triggers_judge(w, piece->work, entry.stats);
}

static void land(struct rd_writer *w, const struct rd_piece *piece)
{
    struct rd_work *work = piece->work;
    const struct rd_job *job = &work->job;
    if (!work->loss && w->broken)
        work->loss = "dumping had failed";
    if (piece->batch && job->lane->failed_batch && piece->batch >= job->lane->failed_batch)
        work->loss = rd_device_loss;
    if (!work->loss && !(job->facts.handling & RD_JOB_SUMMED)) {
        if (!piece->job_offset && !rd_job_record_offset(job)) {
            rd_tally_begin(&piece->spool->tally, job->facts.dtype);
            piece->spool->record_at = piece->block ? piece->block->io.offset + piece->block_offset : 0;
        }
        if (piece->block || job->nbytes)
            land_bytes(w, piece);
    }
    if (!work->loss && piece->last && rd_job_ends_record(job))
        land_record(w, piece);
    if (piece->block)
        piece->block->pieces--;
    if (piece->last)
        rd_intake_finish(w, work);
}

/* A small record is over before the kernels' own prefetching can help. */
static void prefetch(const struct rd_piece *piece)
{
    const struct rd_job *job = &piece->work->job;
    for (uint32_t at = 0; piece->nbytes < STREAM_BYTES && !piece->batch && at < piece->nbytes; at += 64) {
        __builtin_prefetch((const char *)rd_job_base(job) + rd_job_offset(job) + piece->job_offset + at);
        rd_prefetch_to_write(piece->block->io.data + piece->block_offset + at);
    }
}

bool rd_land(struct rd_writer *w)
{
    uint64_t before = w->pieces_landed;
    while (w->pieces_landed < w->pieces_placed) {
        const struct rd_piece *piece = &w->pieces[w->pieces_landed % RD_MAX_PIECES];
        if (piece->batch && !arrived(w, piece->work->job.lane, piece->batch))
            break;
        if (w->pieces_landed + AHEAD < w->pieces_placed)
            prefetch(&w->pieces[(w->pieces_landed + AHEAD) % RD_MAX_PIECES]);
        land(w, piece);
        w->pieces_landed++;
        if (piece->block && piece->block->state == RD_BLOCK_CLOSED && !piece->block->pieces)
            break; /* Send it before more is done. */
    }
    return w->pieces_landed != before;
}
