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
