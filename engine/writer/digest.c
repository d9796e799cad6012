#include "writer/digest.h"

#include <string.h>

static void sum_values(const struct rd_kernels *kernels, const struct rd_chunk_bytes *chunk, struct rd_digest *digest)
{
    digest->head_bytes = (uint32_t)rd_min(-chunk->record_offset % 8, chunk->nbytes);
    if (digest->head_bytes)
        memcpy(digest->head, chunk->from, digest->head_bytes);
    digest->tally.nbytes = chunk->record_offset + digest->head_bytes;
    if (chunk->nbytes > digest->head_bytes)
        rd_tally_add(&digest->tally, kernels, chunk->from + digest->head_bytes, chunk->nbytes - digest->head_bytes);
}

static void sum_partials(const struct rd_chunk_bytes *chunk, struct rd_digest *digest)
{
    for (uint32_t at = 0; at < chunk->nbytes; at += sizeof(struct rd_partial)) {
        struct rd_partial partial;
        memcpy(&partial, chunk->from + at, sizeof(partial));
        rd_tally_merge(&digest->tally, &partial);
    }
}

void rd_digest_chunk(const struct rd_kernels *kernels, const struct rd_chunk_bytes *chunk, struct rd_digest *digest)
{
    digest->head_bytes = 0;
    if (chunk->stats != RD_DIGEST_NO_STATS)
        rd_tally_begin(&digest->tally, chunk->dtype);
    if (chunk->stats == RD_DIGEST_VALUES)
        sum_values(kernels, chunk, digest);
    if (chunk->stats == RD_DIGEST_PARTIALS)
        sum_partials(chunk, digest);

    if (chunk->to && chunk->bypasses_cache)
        kernels->stream(chunk->to, chunk->from, chunk->nbytes);
    else if (chunk->to && chunk->nbytes)
        memcpy(chunk->to, chunk->from, chunk->nbytes);

    if (chunk->wants_checksum)
        digest->checksum = kernels->checksum(chunk->from, chunk->nbytes);
}

void rd_digest_combine(const struct rd_kernels *kernels, struct rd_tally *record, const struct rd_chunk_bytes *chunk,
                       const struct rd_digest *digest)
{
    rd_tally_add(record, kernels, digest->head, digest->head_bytes);
    if (chunk->nbytes > digest->head_bytes)
        rd_tally_append(record, &digest->tally);
}
