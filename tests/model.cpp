// Model-checks ring.h and arena.h themselves with Relacy: as written, then with each pair of orders weakened.
#include <cstring>
#include <ostream>

#include <relacy/relacy.hpp>

static const char *weakened = "";

#define RD_MODEL_CHECK
typedef rl::atomic<uint64_t> rd_atomic_u64;
#define RD_ORDER(pair, order) (strcmp(#pair, weakened) ? rl::mo_##order : rl::mo_relaxed)
#define RD_RELAXED rl::mo_relaxed
#define rd_load(object, order) (*(object))($).load(order)
#define rd_store(object, value, order) (*(object))($).store(value, order)
#define rd_fetch_add(object, value, order) (*(object))($).fetch_add(value, order)
#define rd_cas(object, expected, value, success, failure) cas(object, expected, value, success, failure)
#define RD_OWN_LINE

static bool cas(rd_atomic_u64 *object, uint64_t *expected, uint64_t value, rl::memory_order success,
                rl::memory_order failure)
{
    return (*object)($).compare_exchange_weak(*expected, value, success, failure);
}

#include "arena.h"
#include "ring.h"

// Two producers push two messages each through two slots, across the wrap.
struct ring_model : rl::test_suite<ring_model, 3> {
    struct message {
        rd_slot slot;
        rl::var<unsigned> value;
    } slots[2];
    rd_ring ring;

    void before()
    {
        rd_ring_init(&ring, slots, sizeof(slots[0]), 2, UINT64_MAX - 1);
    }

    void thread(unsigned id)
    {
        unsigned next[2] = {0, 0};
        for (unsigned n = 0; n < (id < 2 ? 2 : 4); n++) {
            uint64_t position = 0;
            rd_slot *slot;
            while (!(slot = id < 2 ? rd_ring_claim(&ring, &position) : rd_ring_peek(&ring)))
                rl::yield(1, $);
            if (id < 2) {
                ((message *)slot)->value($) = 10 * id + n;
                rd_ring_publish(slot, position);
            } else {
                unsigned value = ((message *)slot)->value($);
                RL_ASSERT(value % 10 == next[value / 10]++);
                rd_ring_pop(&ring);
            }
        }
    }
};

// Three threads reserve, write and free one to three grains, in units of two. The last writes under a hold, after it
// has freed its lease. Any overlap is a data race.
struct arena_model : rl::test_suite<arena_model, 3> {
    rd_arena arena;
    rl::var<unsigned> grains[2 * RD_ARENA_UNITS];

    void before()
    {
        rd_arena_init(&arena, 2 * RD_ARENA_UNITS * RD_ARENA_GRAIN);
    }

    void thread(unsigned id)
    {
        for (unsigned n = 0; n < 3; n++) {
            rd_lease lease;
            RL_ASSERT(rd_arena_reserve(&arena, (1 + rl::rand(3)) * RD_ARENA_GRAIN, &lease));
            uint32_t end = lease.first_grain + lease.grains;
            uint32_t held = id == 2 ? rd_arena_units_of(&arena, lease.first_grain, end) : 0;
            rd_arena_hold(&arena, held);
            if (held)
                rd_arena_free(&arena, &lease);
            for (uint32_t grain = lease.first_grain; grain < end; grain++)
                grains[grain]($) = id;
            if (!held)
                rd_arena_free(&arena, &lease);
            rd_arena_let_go(&arena, held);
        }
    }

    void after()
    {
        RL_ASSERT(rd_arena_used_bytes(&arena) < 2 * RD_ARENA_GRAIN);
    }
};

template <typename model> static bool check(const char *name, const char *pair)
{
    std::ostream log(nullptr);
    rl::test_params params;
    params.iteration_count = 100000;
    params.output_stream = params.progress_stream = &log;
    weakened = pair;
    bool sound = rl::simulate<model>(params), expected = sound == !*pair;
    printf("%s, %s%s: %s%s\n", name, *pair ? pair : "as written", *pair ? " relaxed" : "",
           sound ? "no fault in 100,000 schedules" : rl::test_result_str(params.test_result),
           expected ? "" : " (FAILED)");
    return expected;
}

int main()
{
    int passed = 0;
    for (const char *pair : {"", "FILL", "FREE"})
        passed += check<ring_model>("ring", pair);
    for (const char *pair : {"", "OWED", "ROOM"})
        passed += check<arena_model>("arena", pair);
    printf("%d passed, %d failed\n", passed, 6 - passed);
    return passed != 6;
}
