/* Config values, in the forms that people type them. `place` names the value in error messages. */
#ifndef RD_VALUES_H
#define RD_VALUES_H

#include "base/json.h"
#include "base/os.h"
#include "base/text.h"

#define RD_UNSET UINT64_MAX
#define RD_MAX_RANGES 1024

struct rd_range {
    int64_t first, last;
};

struct rd_ranges { /* An empty set of ranges holds every value. */
    struct rd_range *items;
    size_t count;
};

enum rd_option_type {
    RD_OPTION_SIZE,
    RD_OPTION_COUNT,
    RD_OPTION_DURATION,
    RD_OPTION_MODE,
    RD_OPTION_REAL,
    RD_OPTION_SWITCH,
    RD_OPTION_CHOICE,
    RD_OPTION_CHOICES,
    RD_OPTION_PATTERNS,
    RD_OPTION_RANGES,
};

/* A size ("1.5GiB", "200 GB", 4096), a duration ("500ms", 30) or a count. */
int rd_value_amount(json_t *value, enum rd_option_type type, const char *place, uint64_t *amount, struct rd_error *err);
int rd_value_real(json_t *value, double least, const char *place, double *real, struct rd_error *err);
int rd_value_mode(json_t *value, const char *place, uint64_t *mode, struct rd_error *err);
int rd_value_switch(json_t *value, const char *place, uint64_t *on, struct rd_error *err);
/* Choices match in any letter case, and with spaces around them. */
int rd_value_choice(json_t *value, const char *const *choices, const char *place, uint64_t *index,
                    struct rd_error *err);
/* An array, or a text with commas, as a bit for each choice. */
int rd_value_choices(json_t *value, const char *const *choices, const char *place, uint64_t *bits,
                     struct rd_error *err);
/* A text or an array of texts, as a new array. */
int rd_value_patterns(json_t *value, const char *place, json_t **patterns, struct rd_error *err);
/* "0|5-10", a number, or an array of those. The caller frees the items, even after a failure. */
int rd_value_ranges(json_t *value, const char *place, struct rd_ranges *ranges, struct rd_error *err);
bool rd_ranges_hold(const struct rd_ranges *ranges, int64_t value);

struct rd_amount_text {
    char text[32];
};
struct rd_amount_text rd_amount_text(enum rd_option_type type, uint64_t amount);

void rd_warn_unknown(json_t *warnings, const char *place, const char *key, const char *nearest);

#endif
