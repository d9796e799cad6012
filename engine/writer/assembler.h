/* The assembler digests chunks in the order of their layout, and combines the digests into records. It puts each record
 * in the index, shows it to the judge, and finishes its request. Writer only. */
#ifndef RD_WRITER_ASSEMBLER_H
#define RD_WRITER_ASSEMBLER_H

#include "writer/helpers.h"
#include "writer/intake.h"
#include "writer/judge.h"
#include "writer/layout.h"
#include "writer/saves.h"

/* A record of which some chunks are digested. */
struct rd_partial_record {
    struct rd_digest digest; /* Of its first chunk, with the statistics of the later ones added. */
    uint64_t file_offset;
};

struct rd_assembler {
    struct rd_channel *channel;
    struct rd_chunk_queue *chunks;
    struct rd_copies *copies;
    struct rd_store *store;
    struct rd_recorder *recorder;
    struct rd_judge *judge;
    struct rd_intake *intake;
    struct rd_saves *saves;
    struct rd_helpers *helpers; /* NULL if there are none. */
    const struct rd_kernels *kernels;
    bool waits_for_helper;
    uint64_t offered; /* The chunks before this one have had their chance to go to the helpers. */

    /* Other records come between the pieces of a large snapshot, so each spool has one. */
    struct rd_partial_record records[RD_SPOOL_COUNT];
    _Atomic uint64_t pinned_records;
    _Atomic uint64_t results_bytes; /* Of all that devices have given. */

    struct rd_histogram histograms[RD_SPOOL_COUNT]; /* Of those records that want one. */
    unsigned char encoded_histogram[RD_HISTOGRAM_MAX_BYTES];
};

/* Digest the chunks whose bytes are on the host. Returns true if there were any. */
bool rd_assembler_run(struct rd_assembler *assembler);

#endif
