/* A run step by step within a budget of memory, and how far a live job has come. */
#include "model/timeline.h"
#include "model/frontier.h"
#include "support.h"

#define TENSORS 5
#define STEPS 40

static void dump_number(struct rd_dumper *d, const char *name, double value)
{
    struct rd_tensor tensor = {.size = sizeof(tensor), .data = &value, .dtype = RD_F64};
    ok(rd_dump(tap_of(d, name), &tensor, &err));
}

struct seen {
    int64_t steps;
    uint32_t tensors; /* A bit for each, in this step. */
};

static int see_tensor(void *arg, const struct rd_tap_entry *tap, uint32_t phase, const struct rd_combined *combined)
{
    struct seen *seen = arg;
    uint32_t number = (uint32_t)(tap->name[0] - 'a');
    expect_int(seen->tensors >> number & 1, ==, 0);
    seen->tensors |= 1U << number;
    expect_real(combined->stats.min.f, ==, 10 * seen->steps + number);
    expect_real(combined->stats.max.f, ==, 10 * seen->steps + number + 1000);
    expect_int(combined->stats.finite, ==, 2);
    return 0;
}

static int see_step(void *arg, const struct rd_step_facts *step)
{
    struct seen *seen = arg;
    expect_int(step->step, ==, seen->steps * seen->steps);
    expect_int(step->ranks, ==, 2);
    expect_int(seen->tensors, ==, (1U << TENSORS) - 1);
    *seen = (struct seen){.steps = seen->steps + 1};
    return 0;
}

static const struct {
    const char *name;
    size_t pieces;
} budgets[] = {
    {.name = "every step", .pieces = 10000},
    {.name = "a few steps", .pieces = 35},
    {.name = "a part of a step", .pieces = 4},
};

START_TEST(each_tensor_comes_once_a_step_whatever_the_budget)
{
    size_t pieces = ROW(budgets)->pieces;
    for (int rank = 0; rank < 2; rank++) {
        struct rd_dumper *d = open_run("rank", rank ? "1" : "0", "data", "stats");
        for (int64_t i = 0; i < STEPS; i++) {
            ok(rd_step(d, i * i, &err));
            for (int number = 0; number < TENSORS; number++)
                dump_number(d, (char[]){(char)('a' + number), 0}, (double)(10 * i) + number + 1000 * rank);
        }
        ok(rd_close(d, -1, &err));
    }
    struct rd_timeline timeline;
    struct seen seen = {};
    struct rd_timeline_visitor visitor = {.tensor = see_tensor, .step_ends = see_step, .arg = &seen};
    ok(rd_timeline_open(&timeline, "run", NULL, &err));
    timeline.budget_bytes = pieces * sizeof(struct rd_piece);
    ok(rd_timeline_read(&timeline, (struct rd_step_range){.last = INT64_MAX}, &visitor));
    expect_int(seen.steps, ==, STEPS);
    expect_int(timeline.piece_capacity, <=, 2 * pieces + 8);
    rd_timeline_close(&timeline);
}
END_TEST

static void dump_steps(struct rd_dumper *d, int64_t first, int64_t last)
{
    for (int64_t step = first; step <= last; step++) {
        ok(rd_step(d, step, &err));
        dump_number(d, "a", 0);
        dump_number(d, "b", 0);
    }
    ok(rd_flush(d, -1, &err));
}

/* A new step waits for one more look, so this looks twice. */
static int64_t end_step_at(struct rd_frontier *frontier, struct rd_run *run, uint64_t seconds)
{
    for (int look = 0; look < 2; look++) {
        if (frontier->begun_ns)
            ok(rd_run_refresh(run, &err));
        ok(rd_frontier_look(frontier, run, FILTER(), seconds * RD_SECOND, &err));
    }
    return frontier->end_step;
}

START_TEST(a_rank_is_waited_for_only_while_it_moves)
{
    struct rd_dumper *fast = open_run("rank", "0", "world_size", "3");
    struct rd_dumper *slow = open_run("rank", "1", "world_size", "3");
    dump_steps(fast, 0, 9);
    dump_steps(slow, 0, 2);
    struct rd_frontier frontier = {};
    struct rd_run *run;
    ok(rd_run_open(&run, "run", &err));
    expect_int(end_step_at(&frontier, run, 100), ==, 0); /* The third rank may yet come. */
    dump_steps(slow, 3, 4);
    expect_int(end_step_at(&frontier, run, 140), ==, 4);
    expect_int(end_step_at(&frontier, run, 142), ==, 5); /* Step 4 ended as step 3 did. */
    ok(rd_step(slow, 5, &err));
    dump_number(slow, "a", 0);
    ok(rd_flush(slow, -1, &err));
    expect_int(end_step_at(&frontier, run, 160), ==, 5);
    expect_int(end_step_at(&frontier, run, 185), ==, 5);
    expect_int(end_step_at(&frontier, run, 195), ==, 10);

    dump_number(slow, "b", 0);
    ok(rd_flush(slow, -1, &err));
    ok(rd_run_refresh(run, &err));
    ok(rd_frontier_look(&frontier, run, FILTER(), 200 * RD_SECOND, &err));
    expect_int(frontier.first_new_step, ==, 5);
    expect_int(frontier.end_step, ==, 5);
    ok(rd_close(slow, -1, &err));
    expect_int(end_step_at(&frontier, run, 201), ==, 10);
    ok(rd_close(fast, -1, &err));
    rd_frontier_free(&frontier);
    rd_run_close(run);
}
END_TEST

void timeline_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "timeline", NULL);
    add_table(tc, each_tensor_comes_once_a_step_whatever_the_budget, budgets);
    tcase_add_test(tc, a_rank_is_waited_for_only_while_it_moves);
}
