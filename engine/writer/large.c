#include "writer/large.h"

void rd_large_number_piece(struct rd_large_record *large, struct rd_pending *piece)
{
    if (rd_request_begins_record(&piece->request)) {
        large->seq = piece->seq;
        large->call = piece->request.facts.call;
    }
    piece->seq = large->seq;
    piece->request.facts.call = large->call;
}

void rd_large_place_piece(struct rd_large_record *large, struct rd_pending *piece)
{
    if (!rd_request_begins_record(&piece->request) && !piece->loss) {
        piece->loss = large->loss;
        if (!piece->loss && piece->request.route.destination == RD_TO_RECORDER)
            piece->held = large->recorder->large;
    }
    large->loss = piece->loss;
}

static void end_snapshot(struct rd_large_record *large)
{
    rd_store_end_spool(large->store, RD_SPOOL_LARGE);
    rd_recorder_end_large(large->recorder);
    large->pieces_finished = 0;
    rd_large_turn_end(&large->channel->large);
    rd_channel_announce_room(large->channel);
}

void rd_large_finish_piece(struct rd_large_record *large, const struct rd_pending *piece)
{
    large->pieces_finished++;
    if (rd_request_ends_record(&piece->request))
        end_snapshot(large);
}

void rd_large_poll(struct rd_large_record *large)
{
    if (rd_large_turn_abandoned_after(&large->channel->large, large->pieces_finished))
        end_snapshot(large); /* Its producer has recorded the drop. */
}
