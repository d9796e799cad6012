/* The ring and the arena under real threads, across the wrap of their counters. TSan watches the plain accesses. */
#include "ring.h"

#include <sched.h>

#include "arena.h"
#include "support.h"

#define PRODUCERS 4
#define EACH 20000
#define ARENA_BYTES (37 * RD_ARENA_GRAIN)

struct message {
    struct rd_slot slot;
    uint32_t producer, number, nbytes;
    struct rd_lease lease;
};

static struct rd_ring ring;
static struct rd_arena arena;
static unsigned char bytes[ARENA_BYTES];

static void *produce(void *arg)
{
    uint32_t producer = (uint32_t)(uintptr_t)arg;
    uint64_t random = producer;
    uint64_t position;
    for (uint32_t number = 0; number < EACH;) {
        struct rd_lease lease;
        uint32_t nbytes = (uint32_t)(next_random(&random) % (ARENA_BYTES / 3));
        while (!rd_arena_reserve(&arena, nbytes, &lease))
            sched_yield();
        expect_int(lease.offset_bytes + nbytes, <=, ARENA_BYTES);
        memset(bytes + lease.offset_bytes, (int)(producer + number), nbytes);
        struct message *m = (struct message *)rd_ring_claim(&ring, &position);
        if (!m) { /* As a drop does. */
            rd_arena_free(&arena, &lease);
            sched_yield();
            continue;
        }
        m->producer = producer;
        m->number = number++;
        m->nbytes = nbytes;
        m->lease = lease;
        rd_ring_publish(&m->slot, position);
    }
    return NULL;
}

START_TEST(every_message_arrives_once_in_order_and_whole)
{
    static struct message slots[4];
    static rd_atomic_u64 marks[8];
    rd_ring_init(&ring, slots, sizeof(slots[0]), rd_countof(slots), UINT64_MAX - 1000);
    rd_arena_init(&arena, ARENA_BYTES, marks, rd_countof(marks), UINT32_MAX - 1000);
    pthread_t threads[PRODUCERS];
    for (uintptr_t i = 0; i < PRODUCERS; i++)
        pthread_create(&threads[i], NULL, produce, (void *)i);
    uint32_t next[PRODUCERS] = {0};
    for (int taken = 0; taken < PRODUCERS * EACH; rd_arena_reclaim(&arena)) {
        struct message *m = (struct message *)rd_ring_peek(&ring);
        if (!m) {
            sched_yield();
            continue;
        }
        expect_int(m->number, ==, next[m->producer]);
        next[m->producer]++;
        for (uint32_t i = 0; i < m->nbytes; i++)
            expect_int(bytes[m->lease.offset_bytes + i], ==, (unsigned char)(m->producer + m->number));
        rd_arena_free(&arena, &m->lease);
        rd_ring_pop(&ring);
        taken++;
    }
    for (int i = 0; i < PRODUCERS; i++)
        pthread_join(threads[i], NULL);
    rd_arena_reclaim(&arena);
    expect_pointer(rd_ring_peek(&ring), ==, NULL);
    expect_int(ring.tail, >=, 0); /* It has wrapped. */
    expect_int(ring.tail, <, PRODUCERS * EACH);
    expect_int(rd_arena_used_bytes(&arena), ==, 0);
}

START_TEST(room_comes_back_only_in_order)
{
    rd_atomic_u64 marks[4];
    struct rd_lease first, second, third;
    rd_arena_init(&arena, 256, marks, 4, 0);
    expect(rd_arena_reserve(&arena, 128, &first));
    expect(rd_arena_reserve(&arena, 65, &second));
    expect_int(second.offset_bytes, ==, 128);
    expect(!rd_arena_reserve(&arena, 1, &third));
    rd_arena_free(&arena, &second);
    expect(!rd_arena_reclaim(&arena));
    expect(!rd_arena_reserve(&arena, 1, &third));
    rd_arena_free(&arena, &first);
    expect(rd_arena_reclaim(&arena));
    expect_int(rd_arena_used_bytes(&arena), ==, 0);
    for (int i = 0; i < 4; i++)
        expect(rd_arena_reserve(&arena, 0, &third));
    expect(!rd_arena_reserve(&arena, 0, &third));
}

void ring_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "ring", NULL);
    tcase_add_test(tc, every_message_arrives_once_in_order_and_whole);
    tcase_add_test(tc, room_comes_back_only_in_order);
}
