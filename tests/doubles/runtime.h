/* What the doubles of the CUDA and Ascend runtimes share. They let a back end's logic run without its hardware, and
 * prove nothing about that. Each stream is a thread, device pointers cannot be dereferenced, and any misuse that a
 * double can see aborts. DOUBLE_MEMORY_MIB limits the size of one allocation.
 *
 * With DOUBLE_SHARES_MEMORY set, any host address with DEVICE_BIT is device memory, and work is done as it is queued.
 * That lets a framework's tensors on the CPU stand for tensors on a GPU. */
#ifndef RD_DOUBLE_RUNTIME_H
#define RD_DOUBLE_RUNTIME_H

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/os.h"
#include "device/device.h"

#define EXPORT __attribute__((visibility("default")))
#define DEVICES 2
#define DEVICE_BIT ((uint64_t)1 << 60)

struct context {
    _Atomic int retained;
    _Atomic int error; /* It sticks: later work is not run, and later calls return it. */
};
extern struct context contexts[DEVICES];
extern thread_local struct context *current;

struct task {
    void (*run)(struct task *task);
    char *to;
    const char *from;
    uint64_t count, value;
    void (*function)(void *);
    struct rd_outputs outputs;
    struct rd_plan plan;
    const void *argument; /* A kernel's batch or words. */
    const bool *held;     /* Whether its kernel is still loaded. */
    struct task *next;
};

struct stream {
    struct context *context;
    pthread_t thread;
    struct task *first, *last;
    uint64_t queued, done, sound; /* The last counts the tasks that came before any error. */
    struct graph *capture;
    struct stream *next;
};

struct graph {
    struct task *tasks;
    size_t count, capacity;
};

/* The current context's error. There must be such a context. */
int enter(void);

bool shares_memory(void);
/* The bytes of all devices' allocations. */
extern _Atomic uint64_t allocated_bytes;

/* Memory of the current context, or host memory that is pinned. */
bool within(const void *start, size_t nbytes, bool pinned);
/* The allocation that holds an address. Its `owner` is NULL if it is pinned. */
struct range {
    char *start;
    size_t nbytes;
    struct context *owner;
    struct range *next;
};
bool find_range(const void *address, struct range *range);
char *reach(uint64_t address, size_t nbytes);
uint64_t device_alloc(size_t nbytes);
void device_free(uint64_t address);
void add_range(void *start, size_t nbytes, bool pinned);
void remove_range(void *start);

struct stream *stream_create(void);
bool stream_is_idle(struct stream *stream);
int stream_sync(struct stream *stream);
int enqueue(struct stream *stream, struct task task);
void run_copy(struct task *task);
void run_fill(struct task *task);
void run_slow_fill(struct task *task);
void run_function(struct task *task);
void run_fault(struct task *task); /* Its `value` is the error. */

struct event {
    struct context *context;
    struct stream *stream;
    uint64_t after;
    bool is_timed;
    uint64_t fired_ns; /* Only an event that is timed gets this. */
};
struct event *event_create(void);
int event_record(struct event *event, struct stream *stream);
/* 0 with *fired, or the error. */
int event_query(struct event *event, int *fired);

#endif
