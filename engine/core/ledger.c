/* The ledger: drops, skips and other events, from any thread, until the writer takes them. */
#include <stdlib.h>
#include <string.h>

#include "core/dumper.h"

/* Past this many notes, a tap's losses share one whatever their step, so a stalled disk cannot grow the ledger. */
#define EXACT_NOTES 4096

static struct rd_note *add(struct rd_dumper *d, struct rd_tap *tap, struct rd_event event, bool copy)
{
    struct rd_ledger *ledger = &d->ledger;
    struct rd_note note = {.event = event, .tap = tap};
    note.event.tap = tap ? tap->entry.id : 0;
    note.event.time_ns = rd_now_ns() - d->start_ns;
    if (copy) {
        const char *detail = event.detail ? event.detail : "";
        size_t text_bytes = strlen(event.text) + 1;
        if ((note.owned = malloc(text_bytes + strlen(detail) + 1))) {
            note.event.text = memcpy(note.owned, event.text, text_bytes);
            note.event.detail = memcpy(note.owned + text_bytes, detail, strlen(detail) + 1);
        }
    }
    if ((copy && !note.owned) || !rd_grow(&ledger->notes, &ledger->capacity, ledger->count + 1, sizeof(note))) {
        free(note.owned);
        rd_dumper_fail(d, &(struct rd_error){-ENOMEM, "out of memory while recording an event"});
        return NULL;
    }
    ledger->notes[ledger->count] = note;
    rd_relaxed_store(&ledger->pending, true);
    return &ledger->notes[ledger->count++];
}

void rd_ledger_loss(struct rd_dumper *d, struct rd_tap *tap, enum rd_event_type type, int64_t step, const char *cause)
{
    struct rd_ledger *ledger = &d->ledger;
    bool skip = type == RD_EVENT_SKIP;
    rd_relaxed_add(skip ? &ledger->skipped : &ledger->dropped, 1);
    pthread_mutex_lock(&ledger->lock);
    struct rd_note *last = tap->last_loss[skip] < ledger->count ? &ledger->notes[tap->last_loss[skip]] : NULL;
    if (last && last->tap == tap && last->event.type == type &&
        (ledger->count > EXACT_NOTES || (last->event.last_step == step && !strcmp(last->event.text, cause)))) {
        last->event.count++;
        last->event.first_step = rd_min(last->event.first_step, step);
        last->event.last_step = rd_max(last->event.last_step, step);
    } else {
        tap->last_loss[skip] = ledger->count;
        add(d, tap, (struct rd_event){type, .first_step = step, .last_step = step, .count = 1, .text = cause}, skip);
    }
    pthread_mutex_unlock(&ledger->lock);
}

void rd_ledger_post(struct rd_dumper *d, struct rd_tap *tap, struct rd_event event)
{
    pthread_mutex_lock(&d->ledger.lock);
    add(d, tap, event, true);
    pthread_mutex_unlock(&d->ledger.lock);
}

static void make_text(char *text, size_t limit)
{
    size_t length = strnlen(text, limit);
    while (length && (text[length] & 0xc0) == 0x80)
        length--;
    text[length] = 0;
    rd_mend_text(text);
}

void rd_ledger_tell(struct rd_dumper *d, enum rd_event_type type, struct rd_tap *tap, int64_t step, const char *message,
                    char *detail)
{
    struct rd_error shortened;
    rd_error_set(&shortened, 0, false, "%s", message);
    make_text(shortened.message, sizeof(shortened.message) - 1);
    if (detail)
        make_text(detail, RD_MAX_ATTRIBUTES_BYTES);
    rd_ledger_post(d, tap,
                   (struct rd_event){type, .first_step = step, .last_step = step, .count = 1, .text = shortened.message,
                                     .detail = detail});
}

void rd_ledger_say(struct rd_dumper *d, enum rd_event_type type, const char *message)
{
    rd_ledger_tell(d, type, NULL, rd_relaxed_load(&d->step), message, NULL);
}

void rd_ledger_drain(struct rd_dumper *d, void (*take)(struct rd_writer *w, struct rd_note *note))
{
    struct rd_ledger *ledger = &d->ledger;
    pthread_mutex_lock(&ledger->lock);
    struct rd_note *notes = ledger->notes;
    size_t count = ledger->count;
    ledger->notes = NULL;
    ledger->count = ledger->capacity = 0;
    rd_relaxed_store(&ledger->pending, false);
    pthread_mutex_unlock(&ledger->lock);
    for (size_t i = 0; i < count; i++) {
        if (take)
            take(d->writer, &notes[i]);
        free(notes[i].owned);
    }
    free(notes);
}
