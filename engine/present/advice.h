/* What to do next, in the terms of the program that made the run. */
#ifndef RD_ADVICE_H
#define RD_ADVICE_H

#include "base/json.h"
#include "model/reading.h"

struct rd_advice {
    char text[200];
};

/* A clause such as "capture the kinds input and grad_input". `second` may be NULL. */
struct rd_advice rd_advise_kinds(enum rd_producer producer, const char *first, const char *second);

/* Why a check was not made, in a run that has no weights, or no updates. These are static. */
const char *rd_advise_weights(enum rd_producer producer);
const char *rd_advise_updates(enum rd_producer producer);
const char *rd_advise_scaler(enum rd_producer producer);

/* Add a sentence if the run has a step saved for a replay. `found` is the record that the answer names, or NULL. */
void rd_say_saved_step(json_t *sentences, struct rd_reading *reading, const struct rd_copy *found);

#endif
