/* The segments that are not yet sealed: how large to make the next, and when the current one should end. Writer only.
 *
 *     FREE -> OPEN -> ENDED -> SEALING -> FREE
 *
 * An ended segment takes no more records, and waits until its blocks are written. */
#ifndef RD_STORE_SEGMENTS_H
#define RD_STORE_SEGMENTS_H

#include "format/segment.h"
#include "sink/sink.h"
#include "store/rank_folder.h"

#define RD_MAX_SEGMENTS 4
#define RD_MAX_SEGMENT_HEADER_BYTES (4 * RD_MIB)

enum rd_segment_state { RD_SEGMENT_FREE, RD_SEGMENT_OPEN, RD_SEGMENT_ENDED, RD_SEGMENT_SEALING };

struct rd_segment {
    enum rd_segment_state state;
    int fd;
    uint32_t number;
    bool is_shared; /* It takes many records. A large snapshot has a segment to itself. */
    uint64_t capacity_bytes;
    uint64_t reserved_bytes; /* The part of that which is preallocated. */
    uint64_t end_offset;     /* Of its payload, once it has ended. */
    uint64_t entry_bytes;    /* Header room that is promised to the records so far. */
    struct rd_header header;

    /* The step of its latest record, and the file offset and the header room at which that step began. */
    int64_t step;
    uint64_t step_offset;
    uint64_t step_entry_bytes;
};

struct rd_segments {
    struct rd_segment items[RD_MAX_SEGMENTS];
    char *header_pool;
    uint32_t last_number;
    uint64_t segment_bytes; /* The size of a shared segment. */
    uint64_t header_bytes;  /* The header size that suits the latest records. */
    uint64_t ended_bytes;   /* What the shared segments have taken so far. */
};

/* What one record needs of a segment. */
struct rd_segment_need {
    int64_t step;
    uint64_t payload_bytes;
    uint64_t entry_bytes;
};

/* The sizes of a new segment. It gets less than it wants where the disk is short, but never less than it needs. */
struct rd_segment_plan {
    bool is_shared;
    uint64_t header_bytes;
    uint64_t needed_bytes;
    uint64_t wanted_bytes;
    uint64_t first_bytes; /* At most so much is preallocated at once. A process that is killed leaves that behind. */
};

/* Returns false if there is no memory. */
bool rd_segments_init(struct rd_segments *segments, uint32_t last_number, uint64_t segment_bytes);
void rd_segments_free(struct rd_segments *segments);

/* Returns NULL while all are in use. */
struct rd_segment *rd_segments_find_free(struct rd_segments *segments);
struct rd_segment_plan rd_segments_plan(const struct rd_segments *segments, const struct rd_segment_need *first,
                                        bool is_shared);
/* Create and preallocate the file of a free segment. */
int rd_segments_open(struct rd_segments *segments, struct rd_segment *segment, const struct rd_segment_plan *plan,
                     const struct rd_rank_folder *folder, struct rd_sink *sink, struct rd_error *err);

/* Preallocate up to `offset` at least. If the disk refuses, the segment's capacity shrinks to what it has. */
void rd_segment_reserve(struct rd_segment *segment, uint64_t offset, const struct rd_rank_folder *folder,
                        struct rd_sink *sink);
/* Whether a segment that is filled up to `offset` should take this record too. */
bool rd_segment_takes(struct rd_segment *segment, uint64_t offset, const struct rd_segment_need *need);
void rd_segments_end(struct rd_segments *segments, struct rd_segment *segment, uint64_t offset);
/* Give back what is preallocated past `offset`. A later write there only extends the file. */
int rd_segment_trim(const struct rd_segment *segment, uint64_t offset);

#endif
