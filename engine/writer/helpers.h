/* Helper threads, which share the digests of large chunks with the writer.
 *
 * The writer posts jobs to a ring, and takes them back in the same order. Any thread runs the oldest job that is not
 * claimed. A digest is a pure function of its chunk, so the run does not depend on which thread that is. */
#ifndef RD_WRITER_HELPERS_H
#define RD_WRITER_HELPERS_H

#include "base/os.h"
#include "policy/options.h"
#include "writer/digest.h"

#define RD_MAX_DIGEST_JOBS 256

struct rd_digest_job {
    alignas(64) struct rd_chunk_bytes bytes;
    struct rd_digest digest;
    _Atomic bool done;
    struct rd_histogram *histogram; /* Of the bytes, if they want one. */
};

struct rd_helpers {
    struct rd_digest_job jobs[RD_MAX_DIGEST_JOBS];
    alignas(64) _Atomic uint64_t posted;
    uint64_t taken_back;
    alignas(64) _Atomic uint64_t claimed;
    alignas(64) _Atomic uint32_t news; /* A futex that grows when there are new jobs, or when it is time to stop. */
    _Atomic uint32_t sleepers;
    _Atomic bool stopping;
    pthread_t threads[RD_MAX_DIGEST_THREADS];
    uint32_t count;
    struct rd_histogram *histograms; /* One for each job. They lie apart, so their pages are touched only if used. */
};

/* `helpers` is zeroed. Returns 0 or a negative errno. Stop them even if this fails. */
int rd_helpers_start(struct rd_helpers *helpers, uint32_t count);
/* No job may be under way. */
void rd_helpers_stop(struct rd_helpers *helpers);

/* The rest is for the writer. */

/* Returns NULL if the ring is full. After the last job of a round, call rd_helpers_wake. */
struct rd_digest_job *rd_helpers_post(struct rd_helpers *helpers, const struct rd_chunk_bytes *bytes);
void rd_helpers_wake(struct rd_helpers *helpers);
/* Run jobs until the oldest one is done, and take that one back: it stays valid until the next post. Returns false if
 * a helper still has it, and there is no other to run. */
bool rd_helpers_finish_oldest(struct rd_helpers *helpers);

#endif
