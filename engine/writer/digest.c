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

void rd_digest_chunk(const struct rd_kernels *kernels, const struct rd_chunk_bytes *chunk, struct rd_digest *digest)
{
    digest->head_bytes = 0;
    if (chunk->wants_stats) {
        rd_tally_begin(&digest->tally, chunk->dtype);
        sum_values(kernels, chunk, digest);
    }

    uint32_t copy_bytes = chunk->nbytes - chunk->copied_bytes;
    if (chunk->to && copy_bytes >= RD_SMALL_CHUNK_BYTES)
        kernels->stream(chunk->to, chunk->from + chunk->copied_bytes, copy_bytes);
    else if (chunk->to && copy_bytes)
        memcpy(chunk->to, chunk->from + chunk->copied_bytes, copy_bytes);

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
