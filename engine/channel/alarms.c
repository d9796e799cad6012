#include "channel/alarms.h"

#include <stdlib.h>

struct rd_alarm *rd_alarm_new(enum rd_alarm_type type, struct rd_tap *tap, int64_t step, const char *cause)
{
    struct rd_alarm *alarm = calloc(1, sizeof(*alarm));
    if (!alarm)
        return NULL;
    alarm->type = type;
    alarm->when_ns = rd_now_ns();
    alarm->tap = tap;
    alarm->step = step;
    rd_format(&alarm->cause, "%s", cause);
    return alarm;
}

void rd_alarm_free(struct rd_alarm *alarm)
{
    if (alarm)
        free(alarm->stack_text);
    free(alarm);
}

void rd_alarm_list_free(struct rd_message *first)
{
    while (first) {
        struct rd_message *next = first->next;
        rd_alarm_free((struct rd_alarm *)first);
        first = next;
    }
}

bool rd_alarms_count_trigger(struct rd_alarms *alarms, uint64_t max_triggers)
{
    uint64_t fired = rd_relaxed_load(&alarms->triggers_fired);
    while (fired - rd_min(fired, rd_relaxed_load(&alarms->spare_triggers)) < max_triggers) {
        if (atomic_compare_exchange_weak_explicit(&alarms->triggers_fired, &fired, fired + 1, memory_order_relaxed,
                                                  memory_order_relaxed))
            return true;
    }
    return false;
}

const char *rd_signal_name(int number)
{
    static const char *const names[] = {
        [SIGUSR1] = "SIGUSR1", [SIGUSR2] = "SIGUSR2", [SIGSEGV] = "SIGSEGV",
        [SIGBUS] = "SIGBUS",   [SIGABRT] = "SIGABRT", [SIGTERM] = "SIGTERM",
    };
    return names[number];
}

void rd_signal_slot_fill(struct rd_signal_slot *slot, int number, int64_t step)
{
    if (rd_relaxed_load(&slot->number))
        return;
    rd_relaxed_store(&slot->step, step);
    rd_relaxed_store(&slot->when_ns, rd_now_ns());
    atomic_store_explicit(&slot->number, number, memory_order_release); /* SIGNAL: pairs with rd_signal_slot_take. */
}

int rd_signal_slot_take(struct rd_signal_slot *slot, int64_t *step, uint64_t *when_ns)
{
    int number = atomic_load_explicit(&slot->number, memory_order_acquire); /* SIGNAL */
    if (!number)
        return 0;
    *step = rd_relaxed_load(&slot->step);
    *when_ns = rd_relaxed_load(&slot->when_ns);
    rd_relaxed_store(&slot->number, 0);
    return number;
}
