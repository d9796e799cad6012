/* Copies from devices to staging blocks. They go in batches, each followed by one fence. Writer only. */
#ifndef RD_WRITER_COPIES_H
#define RD_WRITER_COPIES_H

#include "channel/channel.h"

#define RD_COPY_FENCES 16

struct rd_copy {
    struct rd_device_queue *queue;
    const void *base;
    uint64_t offset;
    unsigned char *to;
    uint64_t nbytes;
};

/* One device's batches, which are numbered from 1. */
struct rd_copy_batches {
    void *fences[RD_COPY_FENCES];
    uint64_t issued;
    uint64_t done;
    uint64_t first_lost; /* This one and all after it are lost. 0 for none. */
};

struct rd_copies {
    struct rd_channel *channel;
    struct rd_copy growing; /* It is not issued yet, since the next range may be its neighbour. */
    struct rd_copy_batches devices[RD_MAX_DEVICES];
    _Atomic uint64_t copied_bytes;
};

void rd_copies_free(struct rd_copies *copies);

/* Whether the device has a fence for one more batch. */
bool rd_copies_can_add(const struct rd_copies *copies, const struct rd_device_queue *queue);
/* Returns the batch that the copy is in. */
uint64_t rd_copies_add(struct rd_copies *copies, struct rd_copy copy);
/* Issue what has been added, and its fence. */
void rd_copies_end_batch(struct rd_copies *copies);

enum rd_batch_state { RD_BATCH_UNDER_WAY, RD_BATCH_ARRIVED, RD_BATCH_LOST };
enum rd_batch_state rd_copies_poll(struct rd_copies *copies, struct rd_device_queue *queue, uint64_t batch);

#endif
