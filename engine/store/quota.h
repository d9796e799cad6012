/* The quota, max_disk. It keeps the list of finished files and decides what must go. It touches no file.
 *
 * Payload goes first, oldest first, and index files go last. Files of one sort go in the order of their numbers,
 * because the run records an eviction as "every file up to this one". */
#ifndef RD_STORE_QUOTA_H
#define RD_STORE_QUOTA_H

#include "format/folder.h"

#define RD_ATTACHMENT_SHARE 8 /* Attachments may take an eighth of the quota. */
/* So much is always kept free for attachments, so that callers can write small ones without asking the writer. */
#define RD_ATTACHMENT_RESERVE_BYTES (16 * RD_MIB)

struct rd_sealed_file {
    enum rd_file_type type; /* RD_FILE_SEALED or RD_FILE_INDEX. */
    uint32_t number;
    uint64_t nbytes;
};

struct rd_sealed_files { /* By ascending number. */
    struct rd_sealed_file *items;
    size_t count, capacity;
};

struct rd_quota {
    uint64_t limit_bytes; /* UINT64_MAX for no quota. */
    struct rd_sealed_files segments;
    struct rd_sealed_files indexes;
    uint64_t sealed_bytes;   /* Of both lists, and of the file that is being evicted. */
    uint64_t evicting_bytes; /* Of that file. */
    bool evicting;
};

/* The files that are not finished yet. Preallocated space counts as used. */
struct rd_unsealed_use {
    uint64_t segment_bytes;
    uint64_t index_bytes;
    uint64_t attachment_bytes;
    uint32_t oldest_segment;  /* The lowest number of an unsealed segment, or 0. */
    uint32_t endable_segment; /* The number of an open segment that could be ended now, or 0. */
    bool sealing_segment;     /* A segment will soon join the list. */
    bool ending_index;        /* So will an index file. */
};

enum rd_quota_action {
    RD_QUOTA_FITS,
    RD_QUOTA_WAIT,        /* Something is under way that will free space, or let a file be evicted. */
    RD_QUOTA_EVICT,       /* Evict `victim`, and then call rd_quota_evicted. */
    RD_QUOTA_END_SEGMENT, /* The endable segment is older than every sealed one, so it must be sealed first. */
    RD_QUOTA_NEVER,
};

struct rd_quota_decision {
    enum rd_quota_action action;
    struct rd_sealed_file victim;
};

static inline bool rd_quota_is_set(const struct rd_quota *quota)
{
    return quota->limit_bytes != UINT64_MAX;
}

void rd_quota_free(struct rd_quota *quota);
/* Returns false if there is no memory. */
bool rd_quota_add(struct rd_quota *quota, struct rd_sealed_file file);
/* Decide what to do so that `nbytes` more will fit. */
struct rd_quota_decision rd_quota_make_room(struct rd_quota *quota, const struct rd_unsealed_use *use, uint64_t nbytes);
void rd_quota_evicted(struct rd_quota *quota);

#endif
