/* The store on a real folder, with no thread. The test is the writer, the clock and the sync thread. */
#include "interpose.h"
#include "policy/config.h"
#include "stats/stats.h"
#include "store/store.h"

static const struct rd_tap_entry tap = {.id = 1, .model = "", .op_type = "", .name = "x"};
static const char key_stem[] = "/x:tensor";

static struct rd_config *config;
static struct rd_rank_folder folder;
static struct rd_attachments attachments;
static struct rd_store store;
static unsigned char *staging;
static uint64_t now_ns = RD_SECOND;

static void open_store(const char *option, const char *value)
{
    ok(parse_config(&config, "{'ringdump': {'io': 'pwrite', 'staging_size': '256KiB', 'segment_size': '256KiB'}}"));
    if (option)
        ok(rd_config_set(config, option, value, &err));
    ok(rd_rank_folder_open(&folder, "run", &config->settings, &err));
    ok(rd_attachments_open(&attachments, &folder, config->settings.max_disk, &err));
    staging = rd_pool_map(256 * RD_KIB, false);
    struct rd_store_setup setup = {
        .folder = &folder,
        .attachments = &attachments,
        .settings = &config->settings,
        .staging = staging,
        .wake_fd = -1,
    };
    ok(rd_store_open(&store, &setup, &err));
}

static bool sync_waits(void)
{
    return rd_relaxed_load(&store.sync.run) < store.sync.queued;
}

static void poll_store(void)
{
    while (rd_store_poll(&store, now_ns))
        continue;
}

static void poll_and_sync(void)
{
    for (poll_store(); sync_waits(); poll_store())
        rd_sync_queue_run_next(&store.sync);
}

static void close_store(void)
{
    rd_store_end_spool(&store, RD_SPOOL_MAIN);
    poll_and_sync();
    expect(rd_store_all_sealed(&store));
    rd_store_cut_index(&store);
    poll_and_sync();
    rd_store_checkpoint(&store, RD_CLOSED);
    poll_and_sync();
    rd_store_close(&store);
    rd_attachments_close(&attachments);
    rd_rank_folder_close(&folder);
    rd_pool_unmap(staging, 256 * RD_KIB);
    rd_config_destroy(config);
}

/* Returns where the payload begins in its file. */
static uint64_t fill_rooms(const struct rd_record_entry *record, const unsigned char *data, struct rd_room *room)
{
    uint64_t nbytes = (uint64_t)record->shape[0], file_offset = 0;
    for (uint64_t at = 0; at < nbytes; at += room->nbytes) {
        struct rd_room_wish wish = {.nbytes = nbytes - at, .alignment = 1};
        while (!rd_store_take_room(&store, RD_SPOOL_MAIN, &wish, nbytes - at, room))
            poll_store();
        memcpy(rd_room_bytes(room), data + at, room->nbytes);
        if (at == 0)
            file_offset = rd_room_file_offset(room);
        struct rd_extent extent = {
            .seq = record->seq,
            .step = record->facts.step,
            .file_offset = rd_room_file_offset(room),
            .record_offset = at,
            .nbytes = room->nbytes,
            .checksum = rd_kernels()->checksum(data + at, room->nbytes),
        };
        rd_store_add_extent(&store, room, &extent);
        rd_room_filled(room);
    }
    return file_offset;
}

/* Store a record of the pattern of `step`, unless the store says otherwise. */
static enum rd_begin_result put(uint32_t step, int64_t nbytes)
{
    static unsigned char data[3 * RD_MIB];
    struct rd_record_entry record = {
        .seq = step,
        .tap = tap.id,
        .facts = {.step = step, .task_id = step, .dtype = RD_U8, .ndim = 1, .bits = RD_HAS_PAYLOAD},
        .shape = &nbytes,
    };
    struct rd_payload_wish payload = {
        .record = &record, .key_stem_bytes = strlen(key_stem), .nbytes = (uint64_t)nbytes};
    enum rd_begin_result result = rd_store_begin_payload(&store, RD_SPOOL_MAIN, &payload);
    if (result != RD_BEGIN_DONE)
        return result;
    fill_pattern(data, (size_t)nbytes, step);
    struct rd_room room = {};
    uint64_t file_offset = fill_rooms(&record, data, &room);
    rd_store_add_tensor(room.segment, key_stem, &record, file_offset, (uint64_t)nbytes);
    rd_index_writer_add_record(&store.index, &tap, &(struct rd_attribute_set){}, &record, (uint64_t)nbytes);
    return result;
}

START_TEST(a_record_is_written_when_it_has_lingered_and_not_before)
{
    open_store(NULL, NULL);
    expect_int(put(0, 100), ==, RD_BEGIN_DONE);
    poll_store();
    expect_int(rd_store_deadline_ns(&store), ==, now_ns + RD_LINGER_NS);
    now_ns += RD_LINGER_NS - 1;
    poll_store();
    expect_int(count_records(NULL), ==, 0);
    now_ns += 1;
    poll_store();
    expect_int(check_patterns(), ==, 1);
    expect_int(rd_store_deadline_ns(&store), ==, RD_NEVER);

    expect_int(put(1, 5000), ==, RD_BEGIN_DONE); /* It shares a sector with the first. */
    close_store();
    expect_int(check_patterns(), ==, 2);
    expect_sealed();
}

START_TEST(a_frame_waits_for_the_block_that_it_names)
{
    open_store(NULL, NULL);
    expect_int(put(0, 100), ==, RD_BEGIN_DONE);
    uint64_t mark = rd_store_cut_index(&store);
    poll_store();
    expect(!rd_store_index_is_written(&store, mark));
    rd_store_cut_blocks(&store);
    expect(!rd_store_accepts(&store));
    poll_store();
    expect(rd_store_index_is_written(&store, mark));

    mark = rd_store_checkpoint(&store, RD_UNENDED);
    poll_store();
    expect(!rd_store_is_synced(&store, mark));
    poll_and_sync();
    expect(rd_store_is_synced(&store, mark));
    close_store();
    expect_verdict(RD_CLEAN);
}

START_TEST(a_stalled_sync_holds_up_only_the_fifth_segment)
{
    open_store(NULL, NULL);
    for (uint32_t step = 0; step < RD_MAX_SEGMENTS; step++)
        expect_int(put(step, 200000), ==, RD_BEGIN_DONE);
    expect_int(put(4, 200000), ==, RD_BEGIN_LATER);
    poll_and_sync();
    expect_int(put(4, 200000), ==, RD_BEGIN_DONE);
    close_store();
    expect_int(check_patterns(), ==, 5);
    expect_sealed();
}

START_TEST(an_eviction_is_logged_before_its_file_goes)
{
    open_store("max_disk", "4MiB");
    uint32_t step = 0;
    for (; put(step, 200000) == RD_BEGIN_DONE; step++)
        poll_and_sync();
    expect_int(step, >, 10);
    expect_int(count_events("eviction", "max_disk"), ==, 1);
    expect_int(file_size("run/rank-00000/000001.safetensors"), >, 0);
    poll_and_sync();
    expect_int(file_size("run/rank-00000/000001.safetensors"), ==, -1);
    expect_int(put(step, 3 * RD_MIB), ==, RD_BEGIN_TOO_LARGE);
    close_store();
    expect_int(check_patterns(), ==, step - 1);
}

START_TEST(a_full_disk_refuses_new_records)
{
    open_store("min_free", "1000000TiB");
    expect_int(put(0, 100), ==, RD_BEGIN_REFUSED);
    expect_int(store.health, ==, RD_STORE_REFUSING);
    expect_int(store.failure.code, ==, -ENOSPC);
    close_store();
    expect_verdict(RD_INCOMPLETE);
}

START_TEST(a_lost_write_turns_the_waiting_records_into_a_drop)
{
    open_store(NULL, NULL);
    expect_int(put(0, 100), ==, RD_BEGIN_DONE);
    expect_int(put(1, 100), ==, RD_BEGIN_DONE);
    fault_arm(FAULT_WRITE, 0, false);
    rd_store_cut_blocks(&store);
    poll_store();
    expect(fault_disarm());
    expect_int(store.health, ==, RD_STORE_BROKEN);
    expect_contains(store.failure.message, "000001.partial");
    expect_int(put(2, 100), ==, RD_BEGIN_REFUSED);
    close_store();
    expect_int(count_records(NULL), ==, 0);
    expect_int(count_events("drop", "a write failed"), ==, 2);
}

void unit_store_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "unit: store", NULL);
    tcase_add_test(tc, a_record_is_written_when_it_has_lingered_and_not_before);
    tcase_add_test(tc, a_frame_waits_for_the_block_that_it_names);
    tcase_add_test(tc, a_stalled_sync_holds_up_only_the_fifth_segment);
    tcase_add_test(tc, an_eviction_is_logged_before_its_file_goes);
    tcase_add_test(tc, a_full_disk_refuses_new_records);
    tcase_add_test(tc, a_lost_write_turns_the_waiting_records_into_a_drop);
}
