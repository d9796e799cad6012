/* The time of one push, beside Concurrency Kit's MPSC ring with the same slots. A consumer drains each.
 * A push that finds the ring full is not counted. Each timing includes one reading of the clock. */
#include <ck_ring.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "ring.h"

#define SLOTS 16384
#define SAMPLES 200000
#define MOST_NS (RD_SECOND / 4) /* ck_ring can crawl when a producer is descheduled mid-push. */

struct item { /* What a snapshot's job fills. */
    uint64_t words[16];
};
CK_RING_PROTOTYPE(item, item)

struct race {
    struct rd_ring ours;
    alignas(128) struct ck_ring theirs;
    alignas(128) struct item *slots;
    bool peer;
    size_t each;
    _Atomic bool over;
};

struct producer {
    pthread_t thread;
    struct race *race;
    double *samples;
    size_t count;
};

static bool push(struct race *r, struct item *item)
{
    if (r->peer)
        return ck_ring_enqueue_mpsc_item(&r->theirs, r->slots, item);
    uint64_t position;
    struct rd_slot *slot = rd_ring_claim(&r->ours, &position);
    if (!slot)
        return false;
    memcpy(slot + 1, item, sizeof(*item) - sizeof(*slot));
    rd_ring_publish(slot, position);
    return true;
}

static bool pop(struct race *r, struct item *item)
{
    if (r->peer)
        return ck_ring_dequeue_mpsc_item(&r->theirs, r->slots, item);
    struct rd_slot *slot = rd_ring_peek(&r->ours);
    if (!slot)
        return false;
    memcpy(item, slot + 1, sizeof(*item) - sizeof(*slot));
    rd_ring_pop(&r->ours);
    return true;
}

static void *produce(void *arg)
{
    struct producer *p = arg;
    struct item item = {{0}};
    size_t count = 0;
    uint64_t deadline = rd_now_ns() + MOST_NS;
    while (count < p->race->each) {
        uint64_t start = rd_now_ns();
        if (start >= deadline)
            break;
        item.words[0] = count;
        if (push(p->race, &item))
            p->samples[count++] = (double)(rd_now_ns() - start);
        else
            sched_yield();
    }
    p->count = count;
    return NULL;
}

/* Like the writer, it sleeps when it has caught up. */
static void *consume(void *arg)
{
    struct race *r = arg;
    struct item item;
    while (!rd_relaxed_load(&r->over)) {
        while (pop(r, &item))
            __asm__ volatile("" : : "r"(&item) : "memory");
        rd_sleep_ns(RD_MS / 20);
    }
    return NULL;
}

static void race(bool peer, size_t count, struct item *slots, double *samples, double *p50, double *p999)
{
    struct race r = {.slots = slots, .peer = peer, .each = SAMPLES / count};
    struct producer producers[8];
    pthread_t consumer;
    rd_ring_init(&r.ours, slots, sizeof(*slots), SLOTS, 0);
    ck_ring_init(&r.theirs, SLOTS);
    pthread_create(&consumer, NULL, consume, &r);
    for (size_t i = 0; i < count; i++) {
        producers[i] = (struct producer){.race = &r, .samples = samples + i * r.each};
        pthread_create(&producers[i].thread, NULL, produce, &producers[i]);
    }
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        pthread_join(producers[i].thread, NULL);
        memmove(samples + total, producers[i].samples, producers[i].count * sizeof(*samples));
        total += producers[i].count;
    }
    rd_relaxed_store(&r.over, true);
    pthread_join(consumer, NULL);
    *p50 = quantile(samples, total, 0.5);
    *p999 = quantile(samples, total, 0.999);
}

void bench_ring(const struct bench *b)
{
    struct item *slots = rd_pool_map(SLOTS * sizeof(*slots), true);
    double *samples = rd_pool_map(SAMPLES * sizeof(*samples), true);
    size_t rounds = (size_t)b->rounds;
    static const size_t producer_counts[] = {1, 2, 8};
    for (size_t i = 0; i < rd_countof(producer_counts); i++) {
        size_t count = producer_counts[i];
        double times[2][2][MAX_ROUNDS]; /* By quantile, then ours or the peer's. */
        for (size_t run = 0; run < 2 * rounds; run++) {
            bool peer = (run + run / 2) % 2;
            race(peer, count, slots, samples, &times[0][peer][run / 2], &times[1][peer][run / 2]);
        }
        for (int q = 0; q < 2; q++) {
            double ratio = median_ratio(times[q][0], times[q][1], rounds);
            print_result(fmt("ring push, %zu producer%s, %s", count, count > 1 ? "s" : "", q ? "p99.9" : "p50"),
                         fmt("%.0f ns", median(times[q][0], rounds)),
                         fmt("%.0f ns ck_ring", median(times[q][1], rounds)), fmt("%.2f", ratio), "at most 1",
                         ratio <= 1);
        }
    }
    rd_pool_unmap(slots, SLOTS * sizeof(*slots));
    rd_pool_unmap(samples, SAMPLES * sizeof(*samples));
}
