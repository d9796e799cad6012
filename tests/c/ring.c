/* The ring and the arena under real threads, across the wrap of the ring's counters. TSan watches the plain accesses.
 */
#include "ring.h"

#include <sched.h>

#include "arena.h"
#include "support.h"

#define PRODUCERS 4
#define EACH 20000
#define ARENA_BYTES (3 * RD_ARENA_UNITS * RD_ARENA_GRAIN)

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
        expect_int(rd_lease_offset(&lease) + nbytes, <=, ARENA_BYTES);
        memset(bytes + rd_lease_offset(&lease), (int)(producer + number), nbytes);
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
    rd_ring_init(&ring, slots, sizeof(slots[0]), rd_countof(slots), UINT64_MAX - 1000);
    rd_arena_init(&arena, ARENA_BYTES);
    pthread_t threads[PRODUCERS];
    for (uintptr_t i = 0; i < PRODUCERS; i++)
        pthread_create(&threads[i], NULL, produce, (void *)i);
    uint32_t next[PRODUCERS] = {};
    for (int taken = 0; taken < PRODUCERS * EACH;) {
        struct message *m = (struct message *)rd_ring_peek(&ring);
        if (!m) {
            sched_yield();
            continue;
        }
        expect_int(m->number, ==, next[m->producer]);
        next[m->producer]++;
        for (uint32_t i = 0; i < m->nbytes; i++)
            expect_int(bytes[rd_lease_offset(&m->lease) + i], ==, (unsigned char)(m->producer + m->number));
        rd_arena_free(&arena, &m->lease);
        rd_ring_pop(&ring);
        taken++;
    }
    for (int i = 0; i < PRODUCERS; i++)
        pthread_join(threads[i], NULL);
    expect_pointer(rd_ring_peek(&ring), ==, NULL);
    expect_int(ring.tail, >=, 0); /* It has wrapped. */
    expect_int(ring.tail, <, PRODUCERS * EACH);
    expect_int(rd_arena_used_bytes(&arena), <, ARENA_BYTES / RD_ARENA_UNITS);
}

START_TEST(an_arena_whose_user_keeps_up_stays_in_its_lowest_units)
{
    uint64_t random = 1;
    rd_arena_init(&arena, RD_ARENA_UNITS * RD_MIB);
    for (int i = 0; i < 10000; i++) {
        struct rd_lease lease;
        uint64_t nbytes = 1 + next_random(&random) % (RD_MIB / 2);
        expect(rd_arena_reserve(&arena, nbytes, &lease));
        expect_int(rd_lease_offset(&lease) + nbytes, <=, 2 * RD_MIB);
        rd_arena_free(&arena, &lease);
    }
}

START_TEST(a_burst_can_fill_the_whole_arena_and_a_hold_keeps_its_unit)
{
    struct rd_lease leases[RD_ARENA_UNITS * 2 / 3], more;
    rd_arena_init(&arena, RD_ARENA_UNITS * RD_MIB);
    for (size_t i = 0; i < rd_countof(leases); i++)
        expect(rd_arena_reserve(&arena, 3 * RD_MIB / 2, &leases[i]));
    expect(!rd_arena_reserve(&arena, RD_MIB, &more));
    rd_arena_hold(&arena, 1);
    rd_arena_free(&arena, &leases[0]);
    expect(!rd_arena_reserve(&arena, RD_MIB, &more));
    rd_arena_let_go(&arena, 1);
    expect(rd_arena_reserve(&arena, RD_MIB, &more));
    expect_int(rd_lease_offset(&more), ==, 0);
}

START_TEST(the_place_within_a_page_does_not_depend_on_when_leases_are_freed)
{
    static struct rd_arena late;
    struct rd_lease waiting[4] = {};
    uint64_t random = 2;
    rd_arena_init(&arena, RD_ARENA_UNITS * RD_MIB);
    rd_arena_init(&late, RD_ARENA_UNITS * RD_MIB);
    for (int i = 0; i < 10000; i++) {
        struct rd_lease lease, *other = &waiting[i % 4];
        uint64_t nbytes = 1 + next_random(&random) % (3 * RD_MIB / 2);
        rd_arena_free(&late, other);
        expect(rd_arena_reserve(&late, nbytes, other));
        expect(rd_arena_reserve(&arena, nbytes, &lease));
        rd_arena_free(&arena, &lease);
        expect_int(rd_lease_offset(&lease) % 4096, ==, rd_lease_offset(other) % 4096);
        expect(nbytes < RD_ARENA_ALIGNED_BYTES || rd_lease_offset(&lease) % 4096 == 0);
    }
}

void ring_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "ring", NULL);
    tcase_add_test(tc, every_message_arrives_once_in_order_and_whole);
    tcase_add_test(tc, an_arena_whose_user_keeps_up_stays_in_its_lowest_units);
    tcase_add_test(tc, a_burst_can_fill_the_whole_arena_and_a_hold_keeps_its_unit);
    tcase_add_test(tc, the_place_within_a_page_does_not_depend_on_when_leases_are_freed);
}
