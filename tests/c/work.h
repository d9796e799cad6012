/* Work that a caller queues on a device's stream. On the host each is done at once. */
#ifndef RD_TEST_WORK_H
#define RD_TEST_WORK_H

#include "gear.h"
#include "support.h"

/* Why the tests cannot use a device, or NULL. */
const char *lack_of_device(uint32_t type);

/* The test gets the device's type as its loop index. A failure names the device, since the case is named after it. */
#define add_device_test(tc, test, type) tcase_add_loop_test(tc, test, (int)(type), (int)(type) + 1)

bool has_second_device(uint32_t type);
/* Only where its runtime is loaded. */
bool is_double(uint32_t type);
/* Why the tests that count or fail the driver's calls cannot run, or NULL. */
const char *lack_of_cuda_double(void);
/* One of the counts that tests/doubles/cuda.c keeps. */
uint64_t double_count(const char *name);

/* A kernel that spins for a tenth of a second or so, and then fills `count` words. */
void slow_fill(struct gear *g, void *stream, void *memory, uint32_t value, uint32_t count);
void fill(struct gear *g, void *stream, void *memory, uint32_t value, uint32_t count);

/* Not for OpenCL: a kernel whose error sticks. */
void fault(struct gear *g, void *stream);
/* Wait for a stream, and say whether it has met such an error. */
bool ends_in_fault(struct gear *g, void *stream);

/* Capture a CUDA stream, in the mode that other threads can ruin. The end gives a graph to launch. */
void capture_begin(struct gear *g, void *stream);
void *capture_end(struct gear *g, void *stream);
void launch_graph(struct gear *g, void *graph, void *stream);

/* Holds up all that is queued after it, until it is opened. */
struct gate {
    void *event;
    _Atomic bool open;
};
void gate_close(struct gear *g, void *stream, struct gate *gate);
/* OpenCL only: fail all that waits at it. */
void gate_fail(struct gear *g, struct gate *gate);
void gate_open(struct gear *g, struct gate *gate);

#endif
