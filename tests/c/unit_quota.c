/* The quota's decisions, with no thread and no file. */
#include "store/quota.h"
#include "support.h"

#define LIMIT (8 * RD_MIB)
#define FIXED (RD_MIB + 64 * RD_KIB) /* The attachments' reserve, and the folder itself. */

static void add_file(struct rd_quota *quota, enum rd_file_type type, uint32_t number, uint64_t nbytes)
{
    expect(rd_quota_add(quota, (struct rd_sealed_file){.type = type, .number = number, .nbytes = nbytes}));
}

static const struct decision_case {
    const char *name;
    uint64_t limit;       /* Or 0 for LIMIT. */
    uint32_t segments[2]; /* The numbers of sealed files, of 1 MiB each. */
    uint32_t index;
    struct rd_unsealed_use use;
    uint64_t nbytes;
    enum rd_quota_action action;
    enum rd_file_type victim_type;
    uint32_t victim;
} decisions[] = {
    {.name = "it fits to the byte", .segments = {1}, .nbytes = LIMIT - FIXED - RD_MIB, .action = RD_QUOTA_FITS},
    {.name = "one byte more evicts",
     .segments = {1},
     .nbytes = LIMIT - FIXED - RD_MIB + 1,
     .action = RD_QUOTA_EVICT,
     .victim_type = RD_FILE_SEALED,
     .victim = 1},
    {.name = "the lowest number goes first, whenever it was sealed",
     .segments = {5, 4},
     .index = 1,
     .nbytes = LIMIT,
     .action = RD_QUOTA_EVICT,
     .victim_type = RD_FILE_SEALED,
     .victim = 4},
    {.name = "preallocation counts", .use = {.segment_bytes = 6 * RD_MIB}, .nbytes = RD_MIB, .action = RD_QUOTA_NEVER},
    {.name = "attachments count beyond their reserve of 16 MiB",
     .limit = 256 * RD_MIB,
     .use = {.attachment_bytes = 32 * RD_MIB},
     .nbytes = 230 * RD_MIB,
     .action = RD_QUOTA_NEVER},
    {.name = "attachments do not count beyond their share",
     .use = {.attachment_bytes = 2 * RD_MIB},
     .nbytes = 6 * RD_MIB,
     .action = RD_QUOTA_FITS},
    {.name = "an older open segment is ended first",
     .segments = {4},
     .use = {.oldest_segment = 3, .endable_segment = 3},
     .nbytes = LIMIT,
     .action = RD_QUOTA_END_SEGMENT},
    {.name = "an older segment that is being sealed is waited for",
     .segments = {4},
     .index = 1,
     .use = {.oldest_segment = 3, .sealing_segment = true},
     .nbytes = LIMIT,
     .action = RD_QUOTA_WAIT},
    {.name = "an index file goes only when no payload can",
     .index = 2,
     .nbytes = LIMIT,
     .action = RD_QUOTA_EVICT,
     .victim_type = RD_FILE_INDEX,
     .victim = 2},
    {.name = "an index file that is ending is waited for",
     .use = {.ending_index = true},
     .nbytes = LIMIT,
     .action = RD_QUOTA_WAIT},
};

START_TEST(the_quota_decides)
{
    const struct decision_case *row = ROW(decisions);
    struct rd_quota quota = {.limit_bytes = row->limit ? row->limit : LIMIT};
    for (size_t i = 0; i < rd_countof(row->segments) && row->segments[i]; i++)
        add_file(&quota, RD_FILE_SEALED, row->segments[i], RD_MIB);
    if (row->index)
        add_file(&quota, RD_FILE_INDEX, row->index, RD_MIB);
    struct rd_quota_decision decision = rd_quota_make_room(&quota, &row->use, row->nbytes);
    expect_int(decision.action, ==, row->action);
    expect_int(decision.victim.type, ==, row->victim_type);
    expect_int(decision.victim.number, ==, row->victim);
    rd_quota_free(&quota);
}

START_TEST(a_victim_counts_until_it_is_gone_and_only_one_goes_at_a_time)
{
    struct rd_quota quota = {.limit_bytes = LIMIT};
    struct rd_unsealed_use nothing = {};
    add_file(&quota, RD_FILE_SEALED, 1, 3 * RD_MIB);
    add_file(&quota, RD_FILE_SEALED, 2, 3 * RD_MIB);
    expect_int(rd_quota_make_room(&quota, &nothing, 2 * RD_MIB).action, ==, RD_QUOTA_EVICT);
    expect_int(rd_quota_make_room(&quota, &nothing, 2 * RD_MIB).action, ==, RD_QUOTA_WAIT);
    rd_quota_evicted(&quota);
    expect_int(rd_quota_make_room(&quota, &nothing, 2 * RD_MIB).action, ==, RD_QUOTA_FITS);
    rd_quota_free(&quota);
}

void unit_quota_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "unit: quota", NULL);
    add_table(tc, the_quota_decides, decisions);
    tcase_add_test(tc, a_victim_counts_until_it_is_gone_and_only_one_goes_at_a_time);
}
