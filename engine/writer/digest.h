/* The digest of a chunk: its statistics, its copy and its checksum.
 *
 * rd_digest_chunk is a pure function of its chunk. It reads no state of the writer and nothing of other chunks, so any
 * thread could run it, in any order. The digests are then combined in the record's order. */
#ifndef RD_WRITER_DIGEST_H
#define RD_WRITER_DIGEST_H

#include "stats/histogram.h"

/* A chunk fits the L2 cache, so its three passes read memory once. It is also the least that a reader must check. */
#define RD_CHUNK_BYTES ((uint32_t)256 * 1024)

#define RD_SMALL_CHUNK_BYTES 2048 /* A smaller copy stays in the cache, and is prefetched. */

struct rd_chunk_bytes {
    const unsigned char *from;
    unsigned char *to; /* NULL for no copy. */
    uint32_t nbytes;
    uint32_t copied_bytes; /* So many of the first are in an earlier block already. `to` is for the rest. */
    uint32_t dtype;
    uint64_t record_offset;
    bool wants_stats;
    bool wants_histogram;
    bool wants_checksum;
};

struct rd_digest {
    uint64_t checksum;
    /* The hash works on whole words of the record. So the bytes that end the last chunk's word are kept as they are,
     * and `tally` is of the rest. */
    unsigned char head[8];
    uint32_t head_bytes;
    struct rd_tally tally;
};

void rd_digest_chunk(const struct rd_kernels *kernels, const struct rd_chunk_bytes *chunk, struct rd_digest *digest);
/* Add the statistics of a record's next chunk to `record`, which began as the tally of its first chunk. */
void rd_digest_combine(const struct rd_kernels *kernels, struct rd_tally *record, const struct rd_chunk_bytes *chunk,
                       const struct rd_digest *digest);

#endif
