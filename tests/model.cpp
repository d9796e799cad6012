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

// Two producers reserve, write and free grains, while a third thread reclaims. Any overlap is a data race.
struct arena_model : rl::test_suite<arena_model, 3> {
    rd_arena arena;
    rd_atomic_u64 marks[8];
    rl::var<unsigned> grains[2];
    rl::atomic<int> finished;

    void before()
    {
        rd_arena_init(&arena, 2 * RD_ARENA_GRAIN, marks, 8, UINT32_MAX - 1);
        finished($).store(0, rl::mo_relaxed);
    }

    void thread(unsigned id)
    {
        for (unsigned n = 0; id < 2 && n < 3; n++) {
            rd_lease lease;
            while (!rd_arena_reserve(&arena, RD_ARENA_GRAIN, &lease))
                rl::yield(1, $);
            grains[lease.offset_bytes / RD_ARENA_GRAIN]($) = id;
            rd_arena_free(&arena, &lease);
        }
        if (id < 2)
            finished($).fetch_add(1, rl::mo_relaxed);
        for (; id == 2 && finished($).load(rl::mo_relaxed) < 2; rl::yield(1, $))
            rd_arena_reclaim(&arena);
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
    for (const char *pair : {"", "MARK", "ROOM"})
        passed += check<arena_model>("arena", pair);
    printf("%d passed, %d failed\n", passed, 6 - passed);
    return passed != 6;
}
