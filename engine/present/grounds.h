/* What either diff has set aside, and what the values of a difference suggest, as JSON and in words. */
#ifndef RD_PRESENT_GROUNDS_H
#define RD_PRESENT_GROUNDS_H

#include "answers/question.h"
#include "answers/verdict.h"
#include "present/words.h"

/* The arrays `notes` and `uncompared`. */
json_t *rd_list_notes(const struct rd_ledger *ledger);
json_t *rd_list_uncompared(const struct rd_ledger *ledger);

/* What the runs have, so that only a flag that can help is suggested. */
struct rd_means {
    const struct rd_catalog *catalog; /* For the labels. */
    bool both_have_sums;
    bool are_f32;           /* Both runs are, or finer. */
    bool noise_cannot_help; /* A noise run was given, or the errors are too large for one. */
};

/* Each ground that keeps the runs from being cleared names what would settle it. */
void rd_say_uncompared(json_t *sentences, const struct rd_ledger *ledger, struct rd_means means);
void rd_say_notes(json_t *sentences, const struct rd_ledger *ledger, const struct rd_catalog *catalog);

void rd_say_hint(json_t *sentences, enum rd_hint hint, const struct rd_distance *distance, const struct rd_form *form);
/* Each of these two says nothing of NaN, or of a precision that is EXACT. */
void rd_say_common_factor(json_t *sentences, double factor);
void rd_say_precisions(json_t *sentences, enum rd_precision stated, enum rd_precision shown);
/* For a jump with no form, between runs that seem to be in f32. */
void rd_say_may_be_rounding(json_t *sentences, double error);

#endif
