#include "policy/values.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SPACES " \t\r\n"
#define DIGITS "0123456789"

struct unit {
    const char *name;
    uint64_t factor;
};

/* A bare K, M, G or T is left out: it means 1000 to some tools and 1024 to others. */
static const struct unit size_units[] = {
    {.name = "TiB", .factor = 1024 * RD_GIB},
    {.name = "GiB", .factor = RD_GIB},
    {.name = "MiB", .factor = RD_MIB},
    {.name = "KiB", .factor = RD_KIB},
    {.name = "B", .factor = 1},
    {.name = "TB", .factor = 1000000000000},
    {.name = "GB", .factor = 1000000000},
    {.name = "MB", .factor = 1000000},
    {.name = "KB", .factor = 1000},
    {.name = "", .factor = 1},
    {.name = NULL},
};
static const struct unit time_units[] = {
    {.name = "h", .factor = 3600 * RD_SECOND}, {.name = "min", .factor = 60 * RD_SECOND},
    {.name = "s", .factor = RD_SECOND},        {.name = "ms", .factor = RD_MS},
    {.name = "", .factor = RD_SECOND},         {.name = NULL},
};
static const struct unit no_units[] = {{.name = "", .factor = 1}, {.name = NULL}};

static const struct unit *units_of(enum rd_option_type type)
{
    if (type == RD_OPTION_SIZE)
        return size_units;
    if (type == RD_OPTION_DURATION)
        return time_units;
    return no_units;
}

static bool same_word(const char *text, size_t length, const char *word)
{
    size_t lead = rd_min(strspn(text, SPACES), length);
    while (length > lead && strchr(SPACES, text[length - 1]))
        length--;
    return length - lead == strlen(word) && !strncasecmp(text + lead, word, length - lead);
}

/* Read digits with an optional fraction, whatever the locale. Returns the rest of the text, or NULL. */
static const char *read_decimal(const char *text, long double *number)
{
    long double scale = 1;
    size_t digits = 0;
    *number = 0;
    for (; isdigit((unsigned char)*text); text++) {
        *number = *number * 10 + (*text - '0');
        digits++;
    }
    if (text[0] == '.' && isdigit((unsigned char)text[1])) {
        for (text++; isdigit((unsigned char)*text); text++) {
            *number = *number * 10 + (*text - '0');
            scale *= 10;
            digits++;
        }
    }
    if (digits == 0 || digits >= 64)
        return NULL;
    *number /= scale;
    return text;
}

/* Read the number at the start of a value. Returns the text after it, or NULL if there is no number. */
static const char *read_number(json_t *value, long double *number)
{
    const char *text = json_string_value(value);
    if (text)
        return read_decimal(text + strspn(text, SPACES), number);
    if (json_is_integer(value))
        *number = (long double)json_integer_value(value);
    else if (json_is_real(value))
        *number = json_real_value(value);
    else
        return NULL;
    return "";
}

static int fail_amount(enum rd_option_type type, const char *place, struct rd_error *err)
{
    if (type == RD_OPTION_SIZE)
        return rd_fail(err, -EINVAL, "%s: must be a size, such as 4096, \"512MiB\" or \"2GB\"", place);
    if (type == RD_OPTION_DURATION)
        return rd_fail(err, -EINVAL, "%s: must be a time, such as \"500ms\", \"30s\" or \"2min\"", place);
    return rd_fail(err, -EINVAL, "%s: must be a whole number, 0 or more", place);
}

int rd_value_amount(json_t *value, enum rd_option_type type, const char *place, uint64_t *amount, struct rd_error *err)
{
    long double number;
    const char *suffix = read_number(value, &number);
    if (!suffix || number < 0)
        return fail_amount(type, place, err);
    const struct unit *unit = units_of(type);
    while (unit->name && !same_word(suffix, strlen(suffix), unit->name))
        unit++;
    if (!unit->name)
        return fail_amount(type, place, err);
    number *= unit->factor;
    if (number >= 0x1p63L) {
        *amount = RD_UNSET - 1; /* This is above every limit, so the caller refuses it. */
        return 0;
    }
    *amount = (uint64_t)(number + 0.5L);
    if (unit->factor == 1 && *amount != number) /* A byte or a count has no fraction. */
        return fail_amount(type, place, err);
    return 0;
}

struct rd_amount_text rd_amount_text(enum rd_option_type type, uint64_t amount)
{
    struct rd_amount_text result;
    if (type == RD_OPTION_MODE) {
        snprintf(result.text, sizeof(result.text), "0%" PRIo64, amount);
        return result;
    }
    /* Take the first unit that divides the amount, or else the last, which has no name. */
    const struct unit *unit = units_of(type);
    while (unit[1].name && (amount == 0 || amount % unit->factor != 0))
        unit++;
    snprintf(result.text, sizeof(result.text), "%" PRIu64 "%s", amount / unit->factor, unit->name);
    return result;
}

int rd_value_real(json_t *value, double least, const char *place, double *real, struct rd_error *err)
{
    json_t *number;
    if (json_is_string(value))
        number = json_loads(json_string_value(value), JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
    else
        number = json_incref(value);
    *real = json_number_value(number);
    bool valid = json_is_number(number) && *real >= least;
    json_decref(number);
    if (!valid)
        return rd_fail(err, -EINVAL, "%s: must be a number, %g or more", place, least);
    return 0;
}

int rd_value_mode(json_t *value, const char *place, uint64_t *mode, struct rd_error *err)
{
    /* JSON has no octal, so 640 is a slip, while 416 is what a program's 0640 becomes. They cannot be confused, as
     * 600 and up is out of range. */
    if (json_is_integer(value) && json_integer_value(value) <= 0777) {
        *mode = (uint64_t)json_integer_value(value);
        return 0;
    }
    const char *text = json_string_value(value);
    if (!text || !*text || text[strspn(text, "01234567")])
        return rd_fail(err, -EINVAL, "%s: must be octal digits in quotes, such as \"0640\"", place);
    *mode = strtoul(text, NULL, 8);
    return 0;
}

static bool is_word(json_t *value, const char *word)
{
    return json_is_string(value) && same_word(json_string_value(value), json_string_length(value), word);
}

int rd_value_switch(json_t *value, const char *place, uint64_t *on, struct rd_error *err)
{
    if (json_is_true(value) || is_word(value, "true") || is_word(value, "on"))
        *on = 1;
    else if (json_is_false(value) || is_word(value, "false") || is_word(value, "off"))
        *on = 0;
    else
        return rd_fail(err, -EINVAL, "%s: must be true or false", place);
    return 0;
}

static int choose(const char *text, size_t length, const char *const *choices, const char *place, uint64_t *index,
                  struct rd_error *err)
{
    char list[512] = "";
    for (size_t i = 0; choices[i]; i++) {
        if (text && same_word(text, length, choices[i])) {
            *index = i;
            return 0;
        }
        snprintf(list + strlen(list), sizeof(list) - strlen(list), "%s\"%s\"", i ? ", " : "", choices[i]);
    }
    if (!text)
        return rd_fail(err, -EINVAL, "%s: must be a string, one of %s", place, list);
    return rd_fail(err, -EINVAL, "%s: \"%.*s\" is not one of %s", place, (int)length, text, list);
}

int rd_value_choice(json_t *value, const char *const *choices, const char *place, uint64_t *index, struct rd_error *err)
{
    return choose(json_string_value(value), json_string_length(value), choices, place, index, err);
}

static int choose_between_commas(const char *text, const char *const *choices, const char *place, uint64_t *bits,
                                 struct rd_error *err)
{
    for (;;) {
        size_t length = strcspn(text, ",");
        uint64_t index;
        int rc = choose(text, length, choices, place, &index, err);
        if (rc < 0)
            return rc;
        *bits |= (uint64_t)1 << index;
        if (!text[length])
            return 0;
        text += length + 1;
    }
}

int rd_value_choices(json_t *value, const char *const *choices, const char *place, uint64_t *bits, struct rd_error *err)
{
    *bits = 0;
    if (json_is_string(value))
        return choose_between_commas(json_string_value(value), choices, place, bits, err);
    if (json_array_size(value) == 0)
        return rd_fail(err, -EINVAL, "%s: must be a list that is not empty", place);
    for (size_t i = 0; i < json_array_size(value); i++) {
        char item[96];
        snprintf(item, sizeof(item), "%s[%zu]", place, i);
        uint64_t index;
        int rc = rd_value_choice(json_array_get(value, i), choices, item, &index, err);
        if (rc < 0)
            return rc;
        *bits |= (uint64_t)1 << index;
    }
    return 0;
}

int rd_value_patterns(json_t *value, const char *place, json_t **patterns, struct rd_error *err)
{
    if (!json_is_array(value) && !json_is_string(value))
        return rd_fail(err, -EINVAL, "%s: must be a pattern or a list of patterns", place);
    *patterns = json_is_array(value) ? json_incref(value) : json_pack("[O]", value);
    if (!*patterns)
        return rd_fail_memory(err);
    for (size_t i = 0; i < json_array_size(*patterns); i++) {
        json_t *pattern = json_array_get(*patterns, i);
        if (!json_is_string(pattern) || json_string_length(pattern) > RD_MAX_NAME_BYTES)
            return rd_fail(err, -EINVAL, "%s[%zu]: must be a string of at most %d bytes", place, i, RD_MAX_NAME_BYTES);
    }
    return 0;
}

static const char *read_bound(const char *text, int64_t *bound)
{
    text += strspn(text, SPACES);
    size_t digits = strspn(text, DIGITS);
    if (!digits || digits > 18)
        return NULL;
    *bound = strtoll(text, NULL, 10);
    return text + digits + strspn(text + digits, SPACES);
}

static int add_ranges(json_t *value, const char *place, struct rd_ranges *ranges, struct rd_error *err)
{
    char number[32];
    snprintf(number, sizeof(number), "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    const char *text = json_is_integer(value) ? number : json_string_value(value);
    if (!text)
        return rd_fail(err, -EINVAL, "%s: must be a whole number, or a string such as \"0|5-10\"", place);
    const char *item = text;
    for (;;) {
        struct rd_range range = {};
        const char *end = read_bound(item, &range.first);
        range.last = range.first;
        if (end && *end == '-')
            end = read_bound(end + 1, &range.last);
        int length = (int)strcspn(item, "|");
        if (end != item + length)
            return rd_fail(err, -EINVAL, "%s: the item \"%.*s\" is not N or N-M (join items with |, as in \"0|5-10\")",
                           place, length, item);
        if (range.first > range.last)
            return rd_fail(err, -EINVAL, "%s: the range \"%.*s\" runs backwards", place, length, item);
        struct rd_range *before = ranges->count ? &ranges->items[ranges->count - 1] : NULL;
        if (before && before->last + 1 == range.first)
            before->last = range.last;
        else if (ranges->count == RD_MAX_RANGES)
            return rd_fail(err, -EINVAL, "%s: has more than %d items", place, RD_MAX_RANGES);
        else
            ranges->items[ranges->count++] = range;
        if (!*end)
            return 0;
        item = end + 1;
    }
}

int rd_value_ranges(json_t *value, const char *place, struct rd_ranges *ranges, struct rd_error *err)
{
    *ranges = (struct rd_ranges){.items = calloc(RD_MAX_RANGES, sizeof(struct rd_range))};
    if (!ranges->items)
        return rd_fail_memory(err);
    if (!json_is_array(value))
        return add_ranges(value, place, ranges, err);
    if (json_array_size(value) == 0)
        return rd_fail(err, -EINVAL, "%s: must be a list that is not empty", place);
    int rc = 0;
    for (size_t i = 0; i < json_array_size(value) && rc == 0; i++)
        rc = add_ranges(json_array_get(value, i), place, ranges, err);
    return rc;
}

bool rd_ranges_hold(const struct rd_ranges *ranges, int64_t value)
{
    for (size_t i = 0; i < ranges->count; i++)
        if (value >= ranges->items[i].first && value <= ranges->items[i].last)
            return true;
    return ranges->count == 0;
}

void rd_warn_unknown(json_t *warnings, const char *place, const char *key, const char *nearest)
{
    rd_say(warnings, "%s%s%s: unknown key, ignored; the nearest known one is %s", place, *place ? "." : "", key,
           nearest);
}
