/* What the recorder keeps and saves, with no thread and no file. */
#include "recorder/recorder.h"
#include "support.h"

#define RECORD_BYTES 10000 /* Six of these fit in the pool. */

static struct rd_recorder recorder;
static uint64_t next_seq;

static void setup(void)
{
    rd_recorder_init(&recorder, 64 * RD_KIB);
}

static void teardown(void)
{
    rd_recorder_free(&recorder);
}

static struct rd_admission admission_of(uint32_t op_number, struct rd_launch launch, uint64_t nbytes)
{
    static const int64_t no_shape[1];
    return (struct rd_admission){
        .record =
            {.op_number = op_number, .op_call = launch.call, .lap = launch.lap, .seq = next_seq, .nbytes = nbytes},
        .record.facts.step = launch.step,
        .shape = no_shape,
    };
}

static void keep(uint32_t op_number, struct rd_launch launch, uint64_t nbytes)
{
    struct rd_admission admission = admission_of(op_number, launch, nbytes);
    struct rd_held *held;
    expect_int(rd_recorder_admit(&recorder, &admission, &held), ==, RD_ADMIT_DONE);
    rd_recorder_filled(&recorder, held, launch.step);
    next_seq++;
}

static void keep_steps(int64_t first, int64_t last, uint32_t lap)
{
    for (int64_t step = first; step <= last; step++)
        keep(1, (struct rd_launch){.step = step, .lap = lap}, RECORD_BYTES);
}

/* Finish every queued save, and list their seqs. */
static const char *saved_seqs(void)
{
    static char listing[256];
    *listing = 0;
    for (struct rd_held *held; (held = rd_recorder_next_save(&recorder)); rd_recorder_saved(&recorder, held))
        snprintf(strchr(listing, 0), 24, "%s%" PRIu64, *listing ? " " : "", held->record.seq);
    return listing;
}

START_TEST(a_request_saves_held_and_later_records_once)
{
    keep_steps(0, 3, 0);
    rd_recorder_save_steps(&recorder, (struct rd_step_request){.first_step = 2, .last_step = 3});
    keep_steps(3, 4, 0);
    expect_text(saved_seqs(), "2 3 4");
    rd_recorder_save_steps(&recorder, (struct rd_step_request){.first_step = 3, .last_step = 4});
    expect_text(saved_seqs(), "5");
    expect(!rd_recorder_take_missed_steps(&recorder, &(struct rd_missed_steps){}));
}

START_TEST(a_request_expires_with_its_lap)
{
    keep_steps(0, 1, 0);
    rd_recorder_save_steps(&recorder, (struct rd_step_request){.first_step = 0, .last_step = 1});
    rd_recorder_save_launch(&recorder, 1, (struct rd_launch){.step = 1});
    expect_text(saved_seqs(), "0 1");
    keep_steps(0, 1, 1);
    expect_text(saved_seqs(), "");
    expect(rd_recorder_covers(&recorder, 1, 0));
    expect(!rd_recorder_covers(&recorder, 1, 1));
}

START_TEST(a_launch_is_saved_without_its_neighbours)
{
    keep(1, (struct rd_launch){.call = 0}, 8);
    keep(1, (struct rd_launch){.call = 1}, 8);
    keep(2, (struct rd_launch){.call = 1}, 8);
    keep(1, (struct rd_launch){.call = 1}, 8);
    keep(1, (struct rd_launch){.call = 2}, 8);
    rd_recorder_save_launch(&recorder, 1, (struct rd_launch){.call = 1});
    keep(1, (struct rd_launch){.call = 1}, 8);
    keep(1, (struct rd_launch){.call = 1, .step = 1}, 8);
    expect_text(saved_seqs(), "1 3 5");
}

START_TEST(any_number_of_ops_can_wait_for_their_late_records)
{
    for (uint32_t op = 1; op <= 100; op++) {
        keep(op, (struct rd_launch){}, 8);
        rd_recorder_save_launch(&recorder, op, (struct rd_launch){});
    }
    for (uint32_t op = 1; op <= 100; op++)
        keep(op, (struct rd_launch){}, 8);
    expect_int(recorder.saves_queued, ==, 200);
}

START_TEST(the_oldest_go_and_a_request_for_them_is_told_so)
{
    keep_steps(0, 9, 0);
    rd_recorder_save_steps(&recorder, (struct rd_step_request){.first_step = 2, .last_step = 9});
    expect_text(saved_seqs(), "4 5 6 7 8 9");
    struct rd_missed_steps missed;
    expect(rd_recorder_take_missed_steps(&recorder, &missed));
    expect_int(missed.first_step, ==, 2);
    expect_int(missed.last_step, ==, 3);
    expect(!rd_recorder_take_missed_steps(&recorder, &missed));
}

static const struct full_case {
    const char *name;
    bool oldest_is_being_saved;
    bool unjudged_records;
    int64_t keep_last;
    uint64_t nbytes;
    enum rd_admit_result result;
} full_pools[] = {
    {.name = "a kept record makes way", .nbytes = RECORD_BYTES, .keep_last = 9, .result = RD_ADMIT_DONE},
    {.name = "one that is being saved does not",
     .oldest_is_being_saved = true,
     .nbytes = RECORD_BYTES,
     .result = RD_ADMIT_LATER},
    {.name = "a recent one stays while a trigger may come",
     .unjudged_records = true,
     .keep_last = 9,
     .nbytes = RECORD_BYTES,
     .result = RD_ADMIT_LATER},
    {.name = "an old one goes even then", .unjudged_records = true, .nbytes = RECORD_BYTES, .result = RD_ADMIT_DONE},
    {.name = "a record can exceed the pool", .nbytes = 64 * RD_KIB, .result = RD_ADMIT_TOO_LARGE},
};

START_TEST(a_full_pool_decides)
{
    const struct full_case *row = ROW(full_pools);
    keep_steps(0, 5, 0);
    if (row->oldest_is_being_saved)
        rd_recorder_save_steps(&recorder, (struct rd_step_request){});
    struct rd_admission admission = admission_of(1, (struct rd_launch){.step = 6}, row->nbytes);
    admission.keep_last = row->keep_last;
    admission.unjudged_records = row->unjudged_records;
    struct rd_held *held;
    expect_int(rd_recorder_admit(&recorder, &admission, &held), ==, row->result);
}

void unit_recorder_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "unit: recorder", NULL);
    tcase_add_checked_fixture(tc, setup, teardown);
    tcase_add_test(tc, a_request_saves_held_and_later_records_once);
    tcase_add_test(tc, a_request_expires_with_its_lap);
    tcase_add_test(tc, a_launch_is_saved_without_its_neighbours);
    tcase_add_test(tc, any_number_of_ops_can_wait_for_their_late_records);
    tcase_add_test(tc, the_oldest_go_and_a_request_for_them_is_told_so);
    add_table(tc, a_full_pool_decides, full_pools);
}
