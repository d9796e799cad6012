/* The index writer. Entries gather in frames. A frame is appended only once the payload that it names is written, so a
 * live reader never meets a record ahead of its bytes. Writer only. */
#ifndef RD_STORE_INDEX_WRITER_H
#define RD_STORE_INDEX_WRITER_H

#include <sys/queue.h>

#include "store/rank_folder.h"

struct rd_frame {
    STAILQ_ENTRY(rd_frame) link;
    unsigned char *end;
    uint64_t needs_serial; /* It waits until this block, and all before it, are written. */
    uint64_t seen_ns;      /* When the store first saw it open, or 0. */
    uint64_t records;
    uint64_t payload_bytes;
    uint32_t file; /* The number of the index file that it is for. */
    unsigned char data[RD_FRAME_MAX_BYTES];
};

STAILQ_HEAD(rd_frames, rd_frame);

/* What the index calls the latest set of attributes that came from one slot. */
struct rd_attributes_definition {
    uint64_t serial;
    uint32_t id;
    uint32_t epoch; /* In which it was last defined. */
};

struct rd_index_writer {
    const struct rd_rank_folder *folder;
    struct rd_index_tail tail; /* The file that frames are appended to. */
    uint64_t file_bytes;       /* A new file begins at about this size. */

    struct rd_frame *open;
    struct rd_frames closed;
    struct rd_frames spare;
    struct rd_frame *scrap; /* It takes the entries when there is no memory for a frame, */
    bool out_of_memory;     /* and then all frames must be discarded. */
    uint64_t frames_closed;
    uint64_t frames_gone; /* They were written or discarded. */

    uint32_t file;          /* The file that new frames are for. */
    uint64_t planned_bytes; /* What the frames so far will take of it. */
    bool stays_in_file;     /* A write has failed, so no new file is begun. */
    uint32_t epoch;         /* It changes whenever taps and attributes must be defined again. */
    uint32_t *tap_epochs;   /* By id: the epoch in which the tap was last defined. */
    size_t tap_capacity;
    struct rd_attributes_definition *attributes; /* By slot. */
    size_t attributes_capacity;
    uint32_t last_attributes_id;
    int64_t step; /* The highest so far, or -1. */

    uint64_t synced_bytes; /* The tail's size at the last checkpoint. */
    _Atomic uint64_t records_written;
    _Atomic uint64_t payload_bytes_written;
};

/* Create the attempt's first file. Close the writer even if this fails. */
int rd_index_writer_open(struct rd_index_writer *index, const struct rd_rank_folder *folder, uint64_t max_disk,
                         struct rd_error *err);
void rd_index_writer_close(struct rd_index_writer *index);

/* These add to the open frame. The record's id of attributes is replaced by the file's own. `tap` may be NULL for an
 * event. A late payload is one whose record was added earlier. */
void rd_index_writer_add_extent(struct rd_index_writer *index, const struct rd_extent *extent, uint64_t block_serial);
void rd_index_writer_add_record(struct rd_index_writer *index, const struct rd_tap_entry *tap,
                                const struct rd_attribute_set *attributes, struct rd_record_entry *record,
                                uint64_t payload_bytes);
void rd_index_writer_count_late_payload(struct rd_index_writer *index, uint64_t payload_bytes);
void rd_index_writer_add_event(struct rd_index_writer *index, const struct rd_tap_entry *tap,
                               const struct rd_event *event);

/* Close the open frame, if there is one. */
void rd_index_writer_cut(struct rd_index_writer *index);
/* Whether so many frames wait that no more records should be begun. */
bool rd_index_writer_full(const struct rd_index_writer *index);

enum rd_index_step {
    RD_INDEX_WAITS,
    RD_INDEX_APPENDS,    /* Call rd_index_writer_append. */
    RD_INDEX_NEEDS_FILE, /* Call rd_index_writer_create_next, end the present file, and then set `tail` to the next. */
};

/* What the oldest frame needs, if blocks are written up to this serial. */
enum rd_index_step rd_index_writer_next(const struct rd_index_writer *index, uint64_t written_serial);
int rd_index_writer_append(struct rd_index_writer *index, struct rd_error *err);
int rd_index_writer_create_next(struct rd_index_writer *index, struct rd_index_tail *next, struct rd_error *err);

/* Append an event that names no tap, ahead of the frames that wait. */
int rd_index_writer_append_event(struct rd_index_writer *index, const struct rd_event *event, struct rd_error *err);
/* Append the entry that says that the file is durable up to `nbytes`. */
int rd_index_writer_append_commit(struct rd_index_writer *index, uint64_t nbytes, uint64_t time_ns,
                                  struct rd_error *err);

/* Throw away every frame that is not written, and return a summary of what they held. */
struct rd_summary rd_index_writer_discard(struct rd_index_writer *index);

#endif
