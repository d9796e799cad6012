#include "channel/exceptions.h"

#include <execinfo.h>

#define KEPT 512 /* The list keeps so many of the first exceptions, and so many of the latest. */

static _Atomic uint64_t count;
static _Atomic bool stacks_enabled;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct rd_listed_exception list[2 * KEPT];

static struct rd_listed_exception *place_of(uint64_t number)
{
    return &list[number < KEPT ? number : KEPT + number % KEPT];
}

void rd_stacks_enable(void)
{
    rd_placeholders_place();
    void *frame;
    backtrace(&frame, 1);
    rd_placeholders_remove();
    rd_relaxed_store(&stacks_enabled, true);
}

void rd_stack_take(struct rd_stack *stack)
{
    stack->frame_count = rd_relaxed_load(&stacks_enabled) ? backtrace(stack->frames, RD_STACK_FRAMES) : 0;
}

void rd_exceptions_add(const struct rd_device_exception *exception, bool handled)
{
    struct rd_listed_exception listed = {.exception = *exception, .handled = handled, .when_ns = rd_now_ns()};
    rd_stack_take(&listed.stack);
    pthread_mutex_lock(&lock);
    *place_of(rd_relaxed_load(&count)) = listed;
    rd_relaxed_add(&count, 1);
    pthread_mutex_unlock(&lock);
}

uint64_t rd_exceptions_count(void)
{
    return rd_relaxed_load(&count); /* The lock orders the entries themselves. */
}

int rd_exceptions_get(uint64_t number, struct rd_listed_exception *listed)
{
    pthread_mutex_lock(&lock);
    uint64_t total = rd_relaxed_load(&count);
    *listed = *place_of(number);
    pthread_mutex_unlock(&lock);
    if (number >= total)
        return 0;
    return number < KEPT || total - number <= KEPT ? 1 : -ENOENT;
}
