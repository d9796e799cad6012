#include "writer/helpers.h"

#define HISTOGRAMS_BYTES (RD_MAX_DIGEST_JOBS * sizeof(struct rd_histogram))

/* Returns false if every job is claimed. */
static bool run_one_job(struct rd_helpers *helpers)
{
    uint64_t number = rd_relaxed_load(&helpers->claimed);
    do {
        /* POSTED: pairs with rd_helpers_post, so the job and its bytes are there. */
        if (number >= atomic_load_explicit(&helpers->posted, memory_order_acquire))
            return false;
    } while (!atomic_compare_exchange_weak_explicit(&helpers->claimed, &number, number + 1, memory_order_relaxed,
                                                    memory_order_relaxed));
    struct rd_digest_job *job = &helpers->jobs[number % RD_MAX_DIGEST_JOBS];
    rd_digest_chunk(rd_kernels(), &job->bytes, &job->digest);
    if (job->bytes.wants_histogram) {
        job->histogram = &helpers->histograms[number % RD_MAX_DIGEST_JOBS];
        rd_histogram_begin(job->histogram);
        rd_histogram_add(job->histogram, rd_kernels(), job->bytes.dtype, job->bytes.from, job->bytes.nbytes);
    }
    atomic_store_explicit(&job->done, true, memory_order_release); /* DONE: pairs with rd_helpers_finish_oldest. */
    return true;
}

static void *help(void *arg)
{
    struct rd_helpers *helpers = arg;
    for (;;) {
        uint32_t seen = atomic_load_explicit(&helpers->news, memory_order_seq_cst);
        if (rd_relaxed_load(&helpers->stopping))
            return NULL;
        if (run_one_job(helpers))
            continue;
        /* As in rd_helpers_wake, this is sequentially consistent: either we see the news, or the writer sees us. */
        atomic_fetch_add_explicit(&helpers->sleepers, 1, memory_order_seq_cst);
        rd_futex_wait(&helpers->news, seen, RD_NEVER);
        atomic_fetch_sub_explicit(&helpers->sleepers, 1, memory_order_seq_cst);
    }
}

int rd_helpers_start(struct rd_helpers *helpers, uint32_t count)
{
    helpers->histograms = rd_pool_map(HISTOGRAMS_BYTES, false);
    if (!helpers->histograms)
        return -ENOMEM;
    for (; helpers->count < count; helpers->count++) {
        int rc = rd_thread_start(&helpers->threads[helpers->count], "ringdump-digest", help, helpers);
        if (rc < 0)
            return rc;
    }
    return 0;
}

void rd_helpers_stop(struct rd_helpers *helpers)
{
    rd_relaxed_store(&helpers->stopping, true); /* The news orders it. */
    rd_helpers_wake(helpers);
    for (; helpers->count > 0; helpers->count--)
        pthread_join(helpers->threads[helpers->count - 1], NULL);
    rd_pool_unmap(helpers->histograms, HISTOGRAMS_BYTES);
    helpers->histograms = NULL;
}

struct rd_digest_job *rd_helpers_post(struct rd_helpers *helpers, const struct rd_chunk_bytes *bytes)
{
    uint64_t number = rd_relaxed_load(&helpers->posted); /* No other thread stores it. */
    if (number - helpers->taken_back == RD_MAX_DIGEST_JOBS)
        return NULL;
    struct rd_digest_job *job = &helpers->jobs[number % RD_MAX_DIGEST_JOBS];
    job->bytes = *bytes;
    rd_relaxed_store(&job->done, false);
    atomic_store_explicit(&helpers->posted, number + 1, memory_order_release); /* POSTED */
    return job;
}

void rd_helpers_wake(struct rd_helpers *helpers)
{
    atomic_fetch_add_explicit(&helpers->news, 1, memory_order_seq_cst);
    if (atomic_load_explicit(&helpers->sleepers, memory_order_seq_cst))
        rd_futex_wake(&helpers->news);
}

bool rd_helpers_finish_oldest(struct rd_helpers *helpers)
{
    const struct rd_digest_job *oldest = &helpers->jobs[helpers->taken_back % RD_MAX_DIGEST_JOBS];
    while (!atomic_load_explicit(&oldest->done, memory_order_acquire)) /* DONE */
        if (!run_one_job(helpers))
            return false;
    helpers->taken_back++;
    return true;
}
