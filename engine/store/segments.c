#include "store/segments.h"

#include <assert.h>
#include <unistd.h>

#define MIN_HEADER_BYTES (16 * RD_KIB)
#define MAX_ELEMENT_BYTES 16
#define FIRST_RESERVE_BYTES (8 * RD_MIB)
#define RESERVE_GROWTH 4

static uint64_t align_down(uint64_t nbytes)
{
    return nbytes / RD_IO_ALIGN * RD_IO_ALIGN;
}

bool rd_segments_init(struct rd_segments *segments, uint32_t last_number, uint64_t segment_bytes)
{
    *segments = (struct rd_segments){
        .header_pool = rd_pool_map(RD_MAX_SEGMENTS * RD_MAX_SEGMENT_HEADER_BYTES, false),
        .last_number = last_number,
        .segment_bytes = align_down(segment_bytes),
        .header_bytes = segment_bytes / 4096,
    };
    return segments->header_pool != NULL;
}

void rd_segments_free(struct rd_segments *segments)
{
    rd_pool_unmap(segments->header_pool, RD_MAX_SEGMENTS * RD_MAX_SEGMENT_HEADER_BYTES);
}

struct rd_segment *rd_segments_find_free(struct rd_segments *segments)
{
    for (int i = 0; i < RD_MAX_SEGMENTS; i++)
        if (segments->items[i].state == RD_SEGMENT_FREE)
            return &segments->items[i];
    return NULL;
}

struct rd_segment_plan rd_segments_plan(const struct rd_segments *segments, const struct rd_segment_need *first,
                                        bool is_shared)
{
    uint64_t header_bytes = RD_HEADER_FIXED_BYTES + first->entry_bytes;
    if (is_shared) {
        uint64_t most = rd_min(RD_MAX_SEGMENT_HEADER_BYTES, segments->segment_bytes * 3 / 4);
        uint64_t guess = rd_min(rd_max(segments->header_bytes, MIN_HEADER_BYTES), most);
        header_bytes = rd_max(header_bytes, guess);
    }
    struct rd_segment_plan plan = {.is_shared = is_shared, .header_bytes = rd_round_up(header_bytes, RD_IO_ALIGN)};
    plan.needed_bytes = plan.header_bytes + rd_round_up(first->payload_bytes, RD_IO_ALIGN);
    plan.wanted_bytes = is_shared ? rd_max(plan.needed_bytes, segments->segment_bytes) : plan.needed_bytes;
    plan.first_bytes = rd_max(plan.needed_bytes, rd_max(FIRST_RESERVE_BYTES, RESERVE_GROWTH * segments->ended_bytes));
    return plan;
}

int rd_segment_trim(const struct rd_segment *segment, uint64_t offset)
{
    return ftruncate(segment->fd, (off_t)rd_round_up(offset, RD_IO_ALIGN)) < 0 ? -errno : 0;
}

/* Other ranks may share the disk, so a segment takes at most a quarter of what is spare. It is halved for as long as
 * the disk or the limit on file sizes refuses it. A user's quota shows only in such a refusal, and is shared in the
 * same way. */
static int preallocate(struct rd_segment *segment, const struct rd_segment_plan *plan,
                       const struct rd_rank_folder *folder, struct rd_sink *sink, struct rd_error *err)
{
    uint64_t spare_bytes = rd_rank_folder_spare_bytes(folder);
    if (spare_bytes < plan->needed_bytes)
        return rd_rank_folder_fail_full(folder, err);
    uint64_t nbytes = rd_min(plan->wanted_bytes, align_down(spare_bytes / 4));
    for (bool met_quota = false;;) {
        segment->capacity_bytes = rd_max(nbytes, plan->needed_bytes);
        segment->reserved_bytes = rd_min(segment->capacity_bytes, plan->first_bytes);
        int rc = rd_sink_reserve(sink, segment->fd, 0, segment->reserved_bytes);
        if (rc == 0 && met_quota) {
            segment->capacity_bytes = rd_max(align_down(segment->reserved_bytes / 4), plan->needed_bytes);
            segment->reserved_bytes = segment->capacity_bytes;
            rc = rd_segment_trim(segment, segment->capacity_bytes);
        }
        if (rc == 0)
            return 0;
        met_quota |= rc == -EDQUOT;
        bool too_large = rd_is_out_of_space(rc) || rc == -EFBIG;
        if (!too_large || segment->reserved_bytes == plan->needed_bytes)
            return rd_fail_os(err, rc, "reserve %" PRIu64 " bytes in %s", plan->needed_bytes, folder->path);
        nbytes = align_down(segment->reserved_bytes / 2);
    }
}

static int create_file(struct rd_segment *segment, const struct rd_segment_plan *plan,
                       const struct rd_rank_folder *folder, struct rd_sink *sink, struct rd_error *err)
{
    struct rd_name name = rd_file_name(RD_FILE_PARTIAL, segment->number);
    segment->fd = rd_folder_create(folder->fd, name.text, folder->file_mode);
    if (segment->fd < 0)
        return rd_fail_os(err, segment->fd, "create %s/%s", folder->path, name.text);
    rd_sink_adopt(sink, segment->fd);
    int rc = preallocate(segment, plan, folder, sink, err);
    if (rc < 0) {
        rd_fd_close(segment->fd);
        unlinkat(folder->fd, name.text, 0);
    }
    return rc;
}

int rd_segments_open(struct rd_segments *segments, struct rd_segment *segment, const struct rd_segment_plan *plan,
                     const struct rd_rank_folder *folder, struct rd_sink *sink, struct rd_error *err)
{
    assert(segment->state == RD_SEGMENT_FREE);
    *segment = (struct rd_segment){
        .fd = -1,
        .number = ++segments->last_number,
        .is_shared = plan->is_shared,
        .capacity_bytes = plan->wanted_bytes,
        .reserved_bytes = plan->wanted_bytes,
        .step_offset = plan->header_bytes,
    };
    int rc = rd_rank_folder_exists(folder) ? create_file(segment, plan, folder, sink, err) : 0;
    if (rc < 0)
        return rc;
    char *header_text = segments->header_pool + (size_t)(segment - segments->items) * RD_MAX_SEGMENT_HEADER_BYTES;
    rd_header_begin(&segment->header, header_text, plan->header_bytes);
    segment->state = RD_SEGMENT_OPEN;
    return 0;
}

void rd_segment_reserve(struct rd_segment *segment, uint64_t offset, const struct rd_rank_folder *folder,
                        struct rd_sink *sink)
{
    uint64_t needed_bytes = rd_round_up(offset + MAX_ELEMENT_BYTES, RD_IO_ALIGN);
    if (needed_bytes <= segment->reserved_bytes || segment->reserved_bytes == segment->capacity_bytes)
        return;
    uint64_t nbytes = rd_min(rd_max(needed_bytes, RESERVE_GROWTH * segment->reserved_bytes), segment->capacity_bytes);
    if (nbytes - segment->reserved_bytes <= rd_rank_folder_spare_bytes(folder) / 4 &&
        rd_sink_reserve(sink, segment->fd, segment->reserved_bytes, nbytes) == 0)
        segment->reserved_bytes = nbytes;
    else
        segment->capacity_bytes = segment->reserved_bytes;
}

static bool fits(const struct rd_segment *segment, uint64_t offset, uint64_t payload_bytes, uint64_t entry_bytes)
{
    return rd_round_up(offset, MAX_ELEMENT_BYTES) + payload_bytes <= segment->capacity_bytes &&
           RD_HEADER_FIXED_BYTES + segment->entry_bytes + entry_bytes <= segment->header.capacity;
}

/* A step is best kept in one file. So a segment ends early if it is half used, and would not hold another step like the
 * last. */
static bool takes_new_step(struct rd_segment *segment, uint64_t offset, int64_t step)
{
    uint64_t payload_bytes = offset - segment->step_offset;
    uint64_t entry_bytes = segment->entry_bytes - segment->step_entry_bytes;
    segment->step = step;
    segment->step_offset = offset;
    segment->step_entry_bytes = segment->entry_bytes;

    bool half_used = offset > segment->capacity_bytes / 2 || segment->entry_bytes > segment->header.capacity / 2;
    return !half_used || fits(segment, offset, payload_bytes, entry_bytes + entry_bytes / 8);
}

bool rd_segment_takes(struct rd_segment *segment, uint64_t offset, const struct rd_segment_need *need)
{
    if (need->step > segment->step && !takes_new_step(segment, offset, need->step))
        return false;
    return fits(segment, offset, need->payload_bytes, need->entry_bytes);
}

void rd_segments_end(struct rd_segments *segments, struct rd_segment *segment, uint64_t offset)
{
    assert(segment->state == RD_SEGMENT_OPEN);
    segment->state = RD_SEGMENT_ENDED;
    segment->end_offset = offset;
    if (!segment->is_shared)
        return;
    segments->ended_bytes += rd_round_up(offset, RD_IO_ALIGN);
    /* The next header is sized for records like these, with a tenth to spare. */
    uint64_t payload_bytes = offset - segment->header.capacity;
    double header_share = (double)segment->entry_bytes / (double)(payload_bytes + segment->entry_bytes);
    segments->header_bytes = (uint64_t)(header_share * 1.1 * (double)segments->segment_bytes);
}
