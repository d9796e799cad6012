/* The parts of the kernels that only the CUDA back end launches, run from their source on an OpenCL device. The double
 * runs no kernel, so nothing else would run them without a GPU. */
#include "device/plan.h"
#include "work.h"

#define DATA_BYTES (20 * RD_MIB)
#define RESULT_COUNT 1024
#define RESULTS_BYTES ((size_t)RESULT_COUNT * RD_RESULT_BYTES)

static struct gear g;
static unsigned char data[DATA_BYTES];
static alignas(16) unsigned char results_on_host[RESULTS_BYTES];
static void *program, *from, *results, *parts, *arrivals;

static void *zeroed_buffer(size_t nbytes)
{
    void *buffer = gear_alloc(&g, nbytes);
    fill(&g, g.stream, buffer, 0, (uint32_t)(nbytes / 4));
    return buffer;
}

static void set_up(void)
{
    expect(gear_open(&g, RD_DEVICE_OPENCL, &err));
    int32_t status;
    program = g.cl->CreateProgramWithSource(g.context, 1, (const char *[]){rd_kernels_opencl}, NULL, &status);
    expect_int(status, ==, 0);
    expect_int(g.cl->BuildProgram(program, 1, &g.device, "-DGROUP_THREADS=256", NULL, NULL), ==, 0);
    fill_pattern(data, sizeof(data), 9);
    from = gear_alloc(&g, sizeof(data));
    gear_upload(&g, from, 0, data, sizeof(data));
    results = zeroed_buffer(RESULTS_BYTES);
    parts = zeroed_buffer(RESULTS_BYTES);
    arrivals = zeroed_buffer(RESULT_COUNT * sizeof(uint32_t));
}

static void download(void *buffer, void *to, size_t nbytes)
{
    expect_int(g.cl->EnqueueReadBuffer(g.stream, buffer, 1, 0, nbytes, to, 0, NULL, NULL), ==, 0);
}

/* The kernel's arguments are some buffers, and then a plan. */
static void run(uint32_t number, size_t groups, void *const *buffers, uint32_t count, const void *plan, size_t nbytes)
{
    int32_t status;
    void *kernel = g.cl->CreateKernel(program, rd_kernel_names[number], &status);
    expect_int(status, ==, 0);
    for (uint32_t i = 0; i < count; i++)
        expect_int(g.cl->SetKernelArg(kernel, i, sizeof(void *), (const void *)&buffers[i]), ==, 0);
    expect_int(g.cl->SetKernelArg(kernel, count, nbytes, plan), ==, 0);
    size_t group = RD_GROUP_THREADS, threads = groups * group;
    fill(&g, g.stream, results, 0, RESULTS_BYTES / 4);
    expect_int(g.cl->EnqueueNDRangeKernel(g.stream, kernel, 1, NULL, &threads, &group, 0, NULL, NULL), ==, 0);
    download(results, results_on_host, RESULTS_BYTES);

    uint32_t counters[RESULT_COUNT];
    download(arrivals, counters, sizeof(counters));
    for (size_t i = 0; i < RESULT_COUNT; i++)
        expect_int(counters[i], ==, 0);
}

static struct rd_result *result_at(uint32_t number)
{
    return (struct rd_result *)(results_on_host + (size_t)number * RD_RESULT_BYTES);
}

static void expect_result(uint32_t number, uint32_t dtype, uint64_t from_bytes, uint64_t nbytes)
{
    expect_int(result_at(number)->done, ==, 1);
    struct rd_tally tally;
    struct rd_stats stats;
    rd_tally_begin(&tally, dtype);
    rd_tally_merge(&tally, &result_at(number)->partial);
    rd_tally_merged(&tally, nbytes);
    rd_tally_end(&tally, &stats);
    expect_stats(&(struct rd_record){.dtype = dtype, .nbytes = nbytes, .stats = &stats}, data + from_bytes);
}

static struct rd_plan plan_of(enum rd_work work, uint64_t nbytes)
{
    struct rd_plan plan = {.nbytes = nbytes, .groups = rd_groups_for(work, nbytes), .dtype = RD_F32};
    rd_plan_reading(&plan, &(struct rd_view){.nbytes = nbytes, .element_bytes = 4}, 0);
    return plan;
}

/* There are more groups than one group has threads. */
START_TEST(the_last_group_to_arrive_gives_the_same_result_each_time)
{
    set_up();
    struct rd_plan plan = plan_of(RD_WORK_SUM, DATA_BYTES);
    void *buffers[] = {from, NULL, results, parts, arrivals, NULL};
    struct rd_partial first;
    for (int i = 0; i < 3; i++) {
        run(rd_kernel_for(RD_WORK_SUM, RD_F32), plan.groups, buffers, rd_countof(buffers), &plan, sizeof(plan));
        if (i == 0)
            first = result_at(0)->partial;
        expect_same_bytes(&result_at(0)->partial, &first, sizeof(first));
    }
    expect_result(0, RD_F32, 0, DATA_BYTES);
}

START_TEST(a_switch_turns_a_sum_and_a_copy_off)
{
    set_up();
    void *graph_switch = zeroed_buffer(8), *to = zeroed_buffer(RD_MIB);
    struct rd_plan plan = plan_of(RD_WORK_SUM, RD_MIB);
    void *buffers[] = {from, to, results, parts, arrivals, graph_switch};
    for (uint32_t is_on = 0; is_on < 2; is_on++) {
        fill(&g, g.stream, graph_switch, is_on ? RD_SWITCH_AS_CAPTURED : RD_SWITCH_OFF, 1);
        run(rd_kernel_for(RD_WORK_SUM, RD_F32), plan.groups, buffers, rd_countof(buffers), &plan, sizeof(plan));
        expect_int(result_at(0)->done, ==, is_on);
        run(RD_KERNEL_PACK, plan.groups, buffers, rd_countof(buffers), &plan, sizeof(plan));
        expect_int(result_at(0)->done, ==, 1);
        static unsigned char copy[RD_MIB], zeros[RD_MIB];
        download(to, copy, sizeof(copy));
        expect_same_bytes(copy, is_on ? data : zeros, sizeof(copy));
    }
}

static uint32_t number_groups(struct rd_batch_plan *batch, enum rd_work work)
{
    uint32_t groups = 0;
    for (struct rd_batch_item *item = batch->items; item < batch->items + batch->count; item++) {
        item->first_group = groups;
        item->groups = rd_groups_in_batch(work, item->nbytes);
        groups += item->groups;
    }
    return groups;
}

START_TEST(the_batch_kernel_sums_each_item)
{
    static const uint32_t dtypes[] = {RD_F32, RD_BF16, RD_F16};
    set_up();
    struct rd_batch_plan batch = {.count = RD_BATCH_ITEMS};
    for (uint32_t i = 0; i < RD_BATCH_ITEMS; i++) {
        uint32_t dtype = dtypes[i % rd_countof(dtypes)];
        uint64_t element_bytes = rd_dtype_bytes(dtype);
        batch.items[i] = (struct rd_batch_item){
            .from_bytes = i % 2 ? i * element_bytes : 16 * (uint64_t)i,
            .nbytes = (i % 17 ? 1 + i * i : 600001) * element_bytes,
            .result = 8 * i,
            .dtype = dtype,
        };
    }
    void *buffers[] = {from, results, parts, arrivals};
    run(RD_KERNEL_SUM_BATCH, number_groups(&batch, RD_WORK_SUM), buffers, rd_countof(buffers), &batch, sizeof(batch));
    for (const struct rd_batch_item *item = batch.items; item < batch.items + batch.count; item++)
        expect_result(item->result, item->dtype, item->from_bytes, item->nbytes);
}

START_TEST(the_relay_copies_each_run_of_results_and_no_more)
{
    set_up();
    const size_t size = RD_RESULT_BYTES;
    struct rd_batch_plan batch = {
        .count = 2,
        .items = {{.nbytes = 37 * size}, {.from_bytes = 50 * size, .nbytes = size, .result = 50}},
    };
    void *buffers[] = {from, results, parts, arrivals};
    run(RD_KERNEL_RELAY, number_groups(&batch, RD_WORK_RELAY), buffers, rd_countof(buffers), &batch, sizeof(batch));
    for (uint32_t i = 0; i < 100; i++) {
        bool is_sent = i < 37 || i == 50;
        expect_int(result_at(i)->done, ==, is_sent);
        if (is_sent)
            expect_same_bytes(result_at(i), data + i * size, sizeof(struct rd_partial));
    }
}

static void expect_counts(uint32_t number, uint32_t dtype, uint64_t from_bytes, uint64_t nbytes)
{
    struct rd_histogram histogram = {.end = RD_HISTOGRAM_BINS};
    memcpy(histogram.counts, result_at(number + 1), sizeof(histogram.counts));
    expect_histogram(&(struct rd_record){.dtype = dtype, .nbytes = nbytes, .histogram = &histogram}, data + from_bytes,
                     1);
}

/* The second launch would count double if the first had left its sums. */
START_TEST(the_last_group_to_arrive_gives_the_histogram_and_clears_the_sums)
{
    set_up();
    struct rd_plan plan = plan_of(RD_WORK_SUM, RD_MIB);
    plan.to_bytes = rd_counts_offset(0);
    void *buffers[] = {from, NULL, results, parts, arrivals, NULL};
    for (int i = 0; i < 2; i++) {
        run(RD_KERNEL_HISTOGRAM, plan.groups, buffers, rd_countof(buffers), &plan, sizeof(plan));
        expect_counts(0, RD_F32, 0, RD_MIB);
    }
}

START_TEST(a_batch_counts_each_item_and_the_relay_copies_their_counts)
{
    set_up();
    struct rd_batch_plan batch = {
        .count = 3,
        .items = {{.from_bytes = 2, .nbytes = 1002, .result = 0, .dtype = RD_BF16},
                  {.from_bytes = 16, .nbytes = 1200004, .result = 19, .dtype = RD_F32},
                  {.from_bytes = 6, .nbytes = 600002, .result = 50, .dtype = RD_F16}},
    };
    void *buffers[] = {from, results, parts, arrivals};
    run(RD_KERNEL_HISTOGRAM_BATCH, number_groups(&batch, RD_WORK_SUM), buffers, rd_countof(buffers), &batch,
        sizeof(batch));
    for (const struct rd_batch_item *item = batch.items; item < batch.items + batch.count; item++)
        expect_counts(item->result, item->dtype, item->from_bytes, item->nbytes);

    for (uint32_t i = 0; i < batch.count; i++)
        batch.items[i] =
            (struct rd_batch_item){.from_bytes = i * 8 * RD_KIB, .nbytes = RD_RESULT_BYTES, .result = 20 * i};
    run(RD_KERNEL_HISTOGRAM_RELAY, number_groups(&batch, RD_WORK_RELAY), buffers, rd_countof(buffers), &batch,
        sizeof(batch));
    for (const struct rd_batch_item *item = batch.items; item < batch.items + batch.count; item++)
        expect_same_bytes(result_at(item->result + 1), data + item->from_bytes + RD_RESULT_BYTES,
                          RD_HISTOGRAM_BINS * sizeof(uint64_t));
}

void cuda_kernel_tests(TCase *tc)
{
    tcase_add_test(tc, the_last_group_to_arrive_gives_the_same_result_each_time);
    tcase_add_test(tc, a_switch_turns_a_sum_and_a_copy_off);
    tcase_add_test(tc, the_batch_kernel_sums_each_item);
    tcase_add_test(tc, the_last_group_to_arrive_gives_the_histogram_and_clears_the_sums);
    tcase_add_test(tc, a_batch_counts_each_item_and_the_relay_copies_their_counts);
    tcase_add_test(tc, the_relay_copies_each_run_of_results_and_no_more);
}
