/* The files of attachments, and their share of the quota. One caller at a time uses them, and the writer only reads
 * `used_bytes` and answers the requests for room.
 *
 * A job that restarts often attaches the same things each time. So under a quota, an attachment that an earlier attempt
 * stored is used again, and those that are not used again make way when the share is full. */
#ifndef RD_STORE_ATTACHMENTS_H
#define RD_STORE_ATTACHMENTS_H

#include "store/rank_folder.h"

struct rd_earlier_attachment {
    uint32_t number;
    uint64_t nbytes;
    bool in_use; /* This attempt names it too. */
};

struct rd_attachments {
    const struct rd_rank_folder *folder;
    uint64_t share_bytes;
    _Atomic uint64_t used_bytes;
    uint32_t last_number;
    /* A caller counts its request once `used_bytes` includes its file. The writer, its answer once the quota is kept.
     */
    _Atomic uint32_t room_asked, room_made;

    /* Those of earlier attempts, oldest first. They are listed only under a quota. */
    struct rd_earlier_attachment *earlier;
    size_t earlier_count;
    size_t first_evictable;   /* Those before it are gone, or in use. */
    uint64_t evictable_bytes; /* Of all that are neither. */
};

/* Close them even if this fails. */
int rd_attachments_open(struct rd_attachments *attachments, const struct rd_rank_folder *folder, uint64_t max_disk,
                        struct rd_error *err);
void rd_attachments_close(struct rd_attachments *attachments);

/* Returns the number of an earlier attempt's file that has exactly these bytes, or 0. That file then stays. */
uint32_t rd_attachments_reuse(struct rd_attachments *attachments, const void *data, size_t nbytes);

/* Whether so many bytes would fit, if earlier attempts' files made way. */
bool rd_attachments_can_fit(const struct rd_attachments *attachments, size_t nbytes);
/* The file that must go next for them to fit, or NULL if they fit now. Only if they can. */
const struct rd_earlier_attachment *rd_attachments_next_victim(struct rd_attachments *attachments, size_t nbytes);
/* Remove that file, once the run has recorded its eviction. */
int rd_attachments_evict(struct rd_attachments *attachments, struct rd_error *err);

/* Count a file that is about to be written. Returns whether records may have to make way for it first. */
bool rd_attachments_charge(struct rd_attachments *attachments, size_t nbytes);
void rd_attachments_refund(struct rd_attachments *attachments, size_t nbytes);

/* Write and sync a new file, which has been charged. Returns its number. */
int rd_attachments_write(struct rd_attachments *attachments, const void *data, size_t nbytes, struct rd_error *err);
/* Remove and refund a new file that no event names. */
void rd_attachments_discard(struct rd_attachments *attachments, uint32_t number, size_t nbytes);

#endif
