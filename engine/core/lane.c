/* Lanes: each device in use, opened by the first producer that needs it and closed with the dumper. */
#include <stdlib.h>
#include <string.h>

#include "core/dumper.h"

static void close_lane(struct rd_dumper *d, struct rd_lane *lane)
{
    struct rd_device *device = lane->device;
    for (uint64_t i = 0; device && lane->tickets && i < d->fixed.ring_slots; i++)
        if (lane->tickets[i].fence)
            device->ops->destroy(device, lane->tickets[i].fence);
    for (int i = 0; device && i < RD_COPY_FENCES; i++)
        if (lane->copy_fences[i])
            device->ops->destroy(device, lane->copy_fences[i]);
    if (device)
        device->ops->close(device);
    free(lane->tickets);
    free((void *)lane->arena.marks);
    free(lane);
}

static void hear_exception(const struct rd_device_exception *exception)
{
    rd_exceptions_add(exception, false);
}

static int open_lane(struct rd_dumper *d, const struct rd_device_ops *ops, const struct rd_place *place,
                     struct rd_lane **out, struct rd_error *err)
{
    struct rd_lane *lane = aligned_alloc(alignof(struct rd_lane), sizeof(*lane));
    if (!lane)
        return rd_fail_memory(err);
    memset(lane, 0, sizeof(*lane));
    rd_relaxed_store(&lane->stuck_at, UINT64_MAX);
    uint32_t tickets = (uint32_t)d->fixed.ring_slots;
    lane->arena.marks = calloc(tickets, sizeof(*lane->arena.marks));
    lane->tickets = ops->record ? calloc(tickets, sizeof(*lane->tickets)) : NULL;
    struct rd_device_setup setup = {
        *place,        d->fixed.arena_size, d->staging, d->staging_bytes, true, d->fixed.arena == RD_ARENA_PINNED,
        hear_exception};
    int rc = lane->arena.marks && (lane->tickets || !ops->record) ? ops->open(&lane->device, &setup, err)
                                                                  : rd_fail_memory(err);
    if (rc < 0) {
        close_lane(d, lane);
        return rc;
    }
    if (lane->device->host_arena && !setup.pinned)
        rd_ledger_say(
            d, RD_EVENT_WARNING,
            "a device has no room for arena_size, so its snapshots go straight to pinned memory, which is slower");
    rd_arena_init(&lane->arena, setup.arena_bytes, lane->arena.marks, tickets, 0);
    *out = lane;
    return 0;
}

/* The slot that has this device's lane, or else the first free one. LANE: pairs with the release in rd_lane_get. */
static int find(struct rd_dumper *d, const struct rd_device_ops *ops, struct rd_device_id id, struct rd_lane **lane)
{
    int i = 0;
    while (i < RD_MAX_LANES && (*lane = atomic_load_explicit(&d->lanes[i], memory_order_acquire)) &&
           !rd_device_is((*lane)->device, ops, id))
        i++;
    return i;
}

int rd_lane_get(struct rd_dumper *d, const struct rd_place *place, struct rd_lane **lane, struct rd_error *err)
{
    const struct rd_device_ops *ops;
    struct rd_device_id id;
    int rc = rd_device_identify(place, &ops, &id, err);
    if (rc < 0 || (find(d, ops, id, lane) < RD_MAX_LANES && *lane))
        return rc;
    pthread_mutex_lock(&d->lane_lock);
    int slot = find(d, ops, id, lane);
    if (slot == RD_MAX_LANES) {
        rc = rd_fail(err, -EMFILE, "a dumper serves at most %d devices", RD_MAX_LANES);
    } else if (!*lane && (rc = open_lane(d, ops, place, lane, err)) == 0) {
        atomic_store_explicit(&d->lanes[slot], *lane, memory_order_release); /* LANE */
        if (place->type == RD_DEVICE_HOST)
            atomic_store_explicit(&d->host_lane, *lane, memory_order_release);
    }
    pthread_mutex_unlock(&d->lane_lock);
    return rc;
}

void rd_lanes_close(struct rd_dumper *d)
{
    for (int i = RD_MAX_LANES; i--;) /* Last first, since the first device of a type pins the staging for all. */
        if (rd_relaxed_load(&d->lanes[i]))
            close_lane(d, rd_relaxed_load(&d->lanes[i]));
}
