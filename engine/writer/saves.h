/* Requests for the payloads that the recorder wants saved. Each goes through the writer again under its old seq, as
 * memory that is borrowed from the recorder. Writer only. */
#ifndef RD_WRITER_SAVES_H
#define RD_WRITER_SAVES_H

#include "recorder/recorder.h"
#include "writer/pending.h"

#define RD_MAX_PENDING_SAVES 128

struct rd_saves {
    struct rd_recorder *recorder;
    struct rd_pending_queue ready; /* The layout takes them from here. */
    struct rd_pending_queue free;
    struct rd_pending pool[RD_MAX_PENDING_SAVES];
};

void rd_saves_init(struct rd_saves *saves, struct rd_recorder *recorder);
/* Make requests for what the recorder has queued. Returns true if there were any. */
bool rd_saves_take(struct rd_saves *saves);
void rd_saves_finish(struct rd_saves *saves, struct rd_pending *pending);

#endif
