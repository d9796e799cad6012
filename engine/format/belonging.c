/* Whether the files in a rank's folder belong together. People copy, rename and delete them.
 *
 * An index file from elsewhere is set aside: it counts as damage, and neither readers nor recovery use it. */
#include <string.h>

#include "format/run.h"

void rd_index_set_aside(struct rd_index_file *file, const char *reason)
{
    *file = (struct rd_index_file){
        .header.number = file->header.number,
        .summary = RD_EMPTY_SUMMARY,
        .damaged = true,
        .foreign = reason,
    };
}

/* Recovery makes up a header for a file whose own never reached the disk. Such a file is empty. */
static bool has_own_header(const struct rd_index_file *file)
{
    const struct rd_summary *s = &file->summary;
    bool empty = !s->events && s->first_seq == UINT64_MAX;
    return file->header.version && !(empty && s->ending == RD_RECOVERED);
}

/* Why a file cannot come after `earlier`, or NULL if it can. */
static const char *misfit(const struct rd_index_header *earlier, const struct rd_index_header *header)
{
    if (memcmp(header->run_id, earlier->run_id, sizeof(header->run_id)) != 0)
        return "it and the index files before it are from different runs";
    if (header->attempt < earlier->attempt)
        return "it is from an earlier attempt than the index file before it";
    if (header->attempt == earlier->attempt && header->start_ns != earlier->start_ns)
        return "it and the index file before it are from different attempts with the same number";
    return NULL;
}

void rd_rank_check_headers(struct rd_rank *rank)
{
    const struct rd_index_file *earlier = NULL;
    for (struct rd_index_file *file = rank->files; file < rank->files + rank->file_count; file++) {
        if (!has_own_header(file))
            continue;
        const char *reason = earlier ? misfit(&earlier->header, &file->header) : NULL;
        if (reason) {
            rd_index_set_aside(file, reason);
            continue;
        }
        bool follows = earlier && file->header.number == earlier->header.number + 1;
        if (follows && earlier->summary.ending == RD_ROLLED && file->header.attempt != earlier->header.attempt)
            rank->missing_files++; /* The rest of the earlier attempt is gone, and its number was used again. */
        earlier = file;
    }
}

uint32_t rd_rank_unindexed_segment(const struct rd_rank *rank, uint32_t last_on_disk)
{
    uint64_t last_named = rank->evicted_segments;
    bool explained = rank->evicted_indexes || rank->missing_files; /* The file that named it is known to be gone. */
    for (const struct rd_index_file *file = rank->files; file < rank->files + rank->file_count; file++) {
        const struct rd_summary *s = &file->summary;
        if (s->last_segment > last_named) {
            last_named = s->last_segment;
            explained = rank->missing_files;
        }
        /* Payload is written before it is indexed, so a crash or a failure can leave a segment that nothing names. */
        if (s->errors || s->ending == RD_UNENDED || s->ending == RD_RECOVERED)
            explained = true;
    }
    return last_on_disk > last_named && !explained && !rank->live ? last_on_disk : 0;
}

/* How many of the numbers are at most `limit`. */
static size_t count_up_to(const struct rd_numbers *numbers, uint64_t limit)
{
    size_t low = 0, high = numbers->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (numbers->items[middle] <= limit)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Returns 1 if a record in the steps of this file has lost its segment. */
static int has_record_without_segment(struct rd_run *run, const struct rd_rank *rank, const struct rd_index_file *file,
                                      struct rd_error *err)
{
    struct rd_filter filter = {
        .size = sizeof(filter),
        .flags = RD_FILTER_RANK | RD_FILTER_ATTEMPT | RD_FILTER_STEPS,
        .rank = rank->number,
        .attempt = file->header.attempt,
        .first_step = file->summary.first_step,
        .last_step = file->summary.last_step,
    };
    struct rd_cursor *c;
    const struct rd_record *record;
    int rc = rd_cursor_open(&c, run, &filter, err);
    while (rc >= 0 && (rc = rd_cursor_next(c, &record, err)) > 0)
        if (record->payload == RD_PAYLOAD_DAMAGED && c->payload.segment && c->payload.fd == -ENOENT)
            break;
    rd_cursor_close(c);
    return rc;
}

int rd_rank_lacks_segment(struct rd_run *run, const struct rd_rank *rank, struct rd_error *err)
{
    uint64_t checked = rank->evicted_segments;
    for (const struct rd_index_file *file = rank->files; file < rank->files + rank->file_count; file++) {
        uint64_t last = file->summary.last_segment;
        if (last <= checked || file->summary.ending == RD_UNENDED)
            continue;
        size_t present = count_up_to(&rank->segments, last) - count_up_to(&rank->segments, checked);
        /* A gap in the numbers is no proof, since a writer removes a segment that ends up with no record. */
        int rc = present < last - checked ? has_record_without_segment(run, rank, file, err) : 0;
        if (rc)
            return rc;
        checked = last;
    }
    return 0;
}
