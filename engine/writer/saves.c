#include "writer/saves.h"

void rd_saves_init(struct rd_saves *saves, struct rd_recorder *recorder)
{
    saves->recorder = recorder;
    STAILQ_INIT(&saves->ready);
    STAILQ_INIT(&saves->free);
    for (int i = 0; i < RD_MAX_PENDING_SAVES; i++)
        STAILQ_INSERT_TAIL(&saves->free, &saves->pool[i], link);
}

static void make_request(struct rd_pending *pending, struct rd_held *held)
{
    const struct rd_held_record *record = &held->record;
    struct rd_route route = {
        .source = RD_SOURCE_RECORDER,
        .content = RD_CONTENT_VALUES,
        .destination = RD_TO_SEGMENT,
        .indexing = record->is_indexed ? RD_INDEX_DONE : RD_INDEX_NOW,
        .wants_stats = !record->is_indexed, /* The recorder keeps none, so they are computed again. */
        .wants_histogram = !record->is_indexed && record->wants_histogram,
    };
    *pending = (struct rd_pending){
        .seq = record->seq,
        .held = held,
        .request = {.tap = record->tap, .nbytes = record->nbytes, .facts = record->facts, .route = route},
    };
    pending->request.facts.bits |= RD_HAS_PAYLOAD;
    pending->request.memory.base = rd_held_bytes(held);
    memcpy(pending->request.shape, held->shape, record->facts.ndim * sizeof(int64_t));
}

bool rd_saves_take(struct rd_saves *saves)
{
    bool moved = false;
    while (!STAILQ_EMPTY(&saves->free)) {
        struct rd_held *held = rd_recorder_next_save(saves->recorder);
        if (!held)
            break;
        struct rd_pending *pending = STAILQ_FIRST(&saves->free);
        STAILQ_REMOVE_HEAD(&saves->free, link);
        make_request(pending, held);
        STAILQ_INSERT_TAIL(&saves->ready, pending, link);
        moved = true;
    }
    return moved;
}

void rd_saves_finish(struct rd_saves *saves, struct rd_pending *pending)
{
    rd_recorder_saved(saves->recorder, pending->held);
    STAILQ_INSERT_HEAD(&saves->free, pending, link);
}
