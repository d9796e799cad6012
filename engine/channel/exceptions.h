/* The process's list of device exceptions. Any thread. Adding allocates nothing, and each writer polls the count. */
#ifndef RD_CHANNEL_EXCEPTIONS_H
#define RD_CHANNEL_EXCEPTIONS_H

#include "base/os.h"
#include "ringdump/global.h"

#define RD_STACK_FRAMES 48

struct rd_stack {
    int frame_count;
    void *frames[RD_STACK_FRAMES];
};

struct rd_listed_exception {
    struct rd_device_exception exception;
    bool handled; /* The dumper that met it has acted on it, so no writer need do so. */
    uint64_t when_ns;
    struct rd_stack stack;
};

void rd_exceptions_add(const struct rd_device_exception *exception, bool handled);
uint64_t rd_exceptions_count(void);
/* Returns 1, or 0 past the last, or -ENOENT for one that is no longer kept. */
int rd_exceptions_get(uint64_t number, struct rd_listed_exception *listed);

/* From now on, take call stacks. The first call loads the unwinder from its file. */
void rd_stacks_enable(void);
/* The stack is empty unless stacks are enabled. */
void rd_stack_take(struct rd_stack *stack);

#endif
