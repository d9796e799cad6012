/* Alarms: triggers, exceptions and signals on their way to the writer. Any thread.
 * The writer closes the mailbox once a closing dumper has drained, and a later alarm is refused. */
#ifndef RD_CHANNEL_ALARMS_H
#define RD_CHANNEL_ALARMS_H

#include "channel/exceptions.h"
#include "channel/mailbox.h"
#include "channel/tap.h"

enum rd_alarm_type {
    RD_ALARM_TRIGGER, /* From rd_trigger. */
    RD_ALARM_OP,      /* The op of `tap` has failed. */
    RD_ALARM_TASK,    /* The op with the stream and task of `exception` has failed. */
    RD_ALARM_DEVICE,  /* The record of `tap`, `step` and `call` was lost to an error on its device. */
};

struct rd_alarm {
    struct rd_message message;
    enum rd_alarm_type type;
    uint64_t when_ns; /* On the monotonic clock. */
    struct rd_tap *tap;
    int64_t step;
    uint32_t call, phase;
    struct rd_device_exception exception;
    struct rd_stack stack;
    char *stack_text; /* The caller's own account of its stack, or NULL. */
    struct rd_error cause;
    uint64_t position; /* The writer's: how far the ring was filled when it took this alarm. */
};

/* A signal handler can allocate nothing, so it fills one of these. A signal that comes before the writer has taken the
 * last one is merged with it. */
struct rd_signal_slot {
    _Atomic int number; /* 0 if the slot is empty. */
    _Atomic int64_t step;
    _Atomic uint64_t when_ns;
};

struct rd_alarms {
    struct rd_mailbox mailbox;
    struct rd_signal_slot trigger_signal;
    struct rd_signal_slot fatal_signal;
    _Atomic uint64_t triggers_fired;
    _Atomic uint64_t spare_triggers; /* Of those, the ones that max_triggers does not count. */
    _Atomic bool device_failed;
};

/* Returns NULL if there is no memory. */
struct rd_alarm *rd_alarm_new(enum rd_alarm_type type, struct rd_tap *tap, int64_t step, const char *cause);
void rd_alarm_free(struct rd_alarm *alarm);
/* Free an alarm and all that follow it. */
void rd_alarm_list_free(struct rd_message *first);

/* Count one more trigger, unless `max_triggers` have fired. */
bool rd_alarms_count_trigger(struct rd_alarms *alarms, uint64_t max_triggers);

/* "SIGTERM" and so on, for the signals that a dumper can listen for. */
const char *rd_signal_name(int number);
/* This is async-signal-safe. */
void rd_signal_slot_fill(struct rd_signal_slot *slot, int number, int64_t step);
/* Empty the slot. Returns the signal's number, or 0. */
int rd_signal_slot_take(struct rd_signal_slot *slot, int64_t *step, uint64_t *when_ns);

#endif
