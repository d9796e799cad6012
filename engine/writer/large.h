/* The large snapshot under way. Its pieces are requests of their own, with others between them, so this is what the
 * later ones inherit from the first. channel/large.h has the producers' side. Writer only. */
#ifndef RD_WRITER_LARGE_H
#define RD_WRITER_LARGE_H

#include "channel/channel.h"
#include "recorder/recorder.h"
#include "store/store.h"
#include "writer/pending.h"

struct rd_large_record {
    struct rd_channel *channel;
    struct rd_store *store;
    struct rd_recorder *recorder;
    uint64_t seq;
    uint32_t call;
    const char *loss; /* Why it is lost, or NULL. */
    uint64_t pieces_finished;
};

/* Each piece comes here three times. The first two calls keep what a first piece was given, and give it to a later one:
 * its seq and call, and its place or its loss. */
void rd_large_number_piece(struct rd_large_record *large, struct rd_pending *piece);
void rd_large_place_piece(struct rd_large_record *large, struct rd_pending *piece);
void rd_large_finish_piece(struct rd_large_record *large, const struct rd_pending *piece);

/* End the snapshot if its producer has given it up, and all the pieces that it sent are finished. */
void rd_large_poll(struct rd_large_record *large);

#endif
