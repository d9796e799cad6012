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
    {"TiB", 1024 * RD_GIB}, {"GiB", RD_GIB}, {"MiB", RD_MIB}, {"KiB", RD_KIB}, {"B", 1}, {"TB", 1000000000000},
    {"GB", 1000000000},     {"MB", 1000000}, {"KB", 1000},    {"", 1},         {NULL},
};
static const struct unit time_units[] = {
    {"h", 3600 * RD_SECOND}, {"min", 60 * RD_SECOND}, {"s", RD_SECOND}, {"ms", RD_MS}, {"", RD_SECOND}, {NULL},
};
static const struct unit no_units[] = {{"", 1}, {NULL}};

static const struct unit *units_of(enum rd_option_type type)
{
    return type == RD_OPTION_SIZE ? size_units : type == RD_OPTION_DURATION ? time_units : no_units;
}

static bool same_word(const char *text, size_t length, const char *word)
{
    size_t lead = rd_min(strspn(text, SPACES), length);
    while (length > lead && strchr(SPACES, text[length - 1]))
        length--;
    return length - lead == strlen(word) && !strncasecmp(text + lead, word, length - lead);
}

/* Digits with an optional fraction, whatever the locale. Returns the rest of the text, or NULL. */
static const char *read_decimal(const char *text, long double *number)
{
    long double scale = 1;
    size_t whole = strspn(text, DIGITS), fraction = text[whole] == '.' ? strspn(text + whole + 1, DIGITS) : 0;
    const char *end = text + whole + (fraction ? fraction + 1 : 0);
    for (*number = 0; text < end; text++)
        *number = *text == '.' ? *number : *number * 10 + (*text - '0');
    for (size_t i = 0; i < fraction; i++)
        scale *= 10;
    *number /= scale;
    return whole + fraction && whole + fraction < 64 ? end : NULL;
}

int rd_value_amount(json_t *value, enum rd_option_type type, const char *place, uint64_t *amount, struct rd_error *err)
{
    long double number = json_is_integer(value) ? (long double)json_integer_value(value) : json_real_value(value);
    const char *text = json_string_value(value);
    const char *rest = text ? read_decimal(text + strspn(text, SPACES), &number) : json_is_number(value) ? "" : NULL;
    for (const struct unit *unit = units_of(type); rest && number >= 0 && unit->name; unit++) {
        if (!same_word(rest, strlen(rest), unit->name))
            continue;
        number *= unit->factor;
        *amount = number >= 0x1p63L ? RD_UNSET - 1 : (uint64_t)(number + 0.5L);
        if (unit->factor > 1 || number >= 0x1p63L || *amount == number)
            return 0;
    }
    return rd_fail(err, -EINVAL, "%s: must be %s", place,
                   type == RD_OPTION_SIZE       ? "a size, such as 4096, \"512MiB\" or \"2GB\""
                   : type == RD_OPTION_DURATION ? "a time, such as \"500ms\", \"30s\" or \"2min\""
                                                : "a whole number, 0 or more");
}

struct rd_amount_text rd_amount_text(enum rd_option_type type, uint64_t amount)
{
    struct rd_amount_text result;
    const struct unit *unit = units_of(type);
    while (unit[1].name && (!amount || amount % unit->factor))
        unit++;
    snprintf(result.text, sizeof(result.text), type == RD_OPTION_MODE ? "0%" PRIo64 "%s" : "%" PRIu64 "%s",
             amount / unit->factor, unit->name);
    return result;
}

int rd_value_real(json_t *value, double least, const char *place, double *real, struct rd_error *err)
{
    json_t *number = json_is_string(value)
                         ? json_loads(json_string_value(value), JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL)
                         : json_incref(value);
    *real = json_number_value(number);
    bool valid = json_is_number(number) && *real >= least;
    json_decref(number);
    return valid ? 0 : rd_fail(err, -EINVAL, "%s: must be a number, %g or more", place, least);
}

int rd_value_mode(json_t *value, const char *place, uint64_t *mode, struct rd_error *err)
{
    const char *text = json_string_value(value);
    char *end = NULL;
    if (text && isdigit((unsigned char)*text))
        *mode = strtoul(text, &end, 8);
    /* JSON has no octal, so 640 is a slip, while 416 is what a program's 0640 becomes. They cannot be confused, as
     * 600 and up is out of range. */
    if (json_is_integer(value) && json_integer_value(value) <= 0777)
        *mode = (uint64_t)json_integer_value(value);
    else if (!end || *end)
        return rd_fail(err, -EINVAL, "%s: must be octal digits in quotes, such as \"0640\"", place);
    return 0;
}

int rd_value_switch(json_t *value, const char *place, uint64_t *on, struct rd_error *err)
{
    static const char *const words[] = {"false", "true", "off", "on", NULL};
    *on = json_is_true(value);
    if (!json_is_boolean(value) && rd_value_choice(value, words, place, on, NULL) < 0)
        return rd_fail(err, -EINVAL, "%s: must be true or false", place);
    *on %= 2;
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

int rd_value_choices(json_t *value, const char *const *choices, const char *place, uint64_t *bits, struct rd_error *err)
{
    uint64_t index = 0;
    int rc = 0;
    *bits = 0;
    for (size_t i = 0; i < json_array_size(value) && rc == 0; i++) {
        char item[96];
        snprintf(item, sizeof(item), "%s[%zu]", place, i);
        rc = rd_value_choice(json_array_get(value, i), choices, item, &index, err);
        *bits |= (uint64_t)1 << index;
    }
    for (const char *text = json_string_value(value); text && rc == 0;) {
        size_t length = strcspn(text, ",");
        rc = choose(text, length, choices, place, &index, err);
        *bits |= (uint64_t)1 << index;
        text = text[length] ? text + length + 1 : NULL;
    }
    return *bits ? rc : rd_fail(err, -EINVAL, "%s: must be a list that is not empty", place);
}

int rd_value_patterns(json_t *value, const char *place, json_t **patterns, struct rd_error *err)
{
    if (!json_is_array(value) && !json_is_string(value))
        return rd_fail(err, -EINVAL, "%s: must be a pattern or a list of patterns", place);
    *patterns = json_is_array(value) ? json_incref(value) : json_pack("[O]", value);
    for (size_t i = 0; i < json_array_size(*patterns); i++) {
        json_t *pattern = json_array_get(*patterns, i);
        if (!json_is_string(pattern) || json_string_length(pattern) > RD_MAX_NAME_BYTES)
            return rd_fail(err, -EINVAL, "%s[%zu]: must be a string of at most %d bytes", place, i, RD_MAX_NAME_BYTES);
    }
    return *patterns ? 0 : rd_fail_memory(err);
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
    for (const char *item = text, *end;; item = end + 1) {
        struct rd_range range = {0};
        end = read_bound(item, &range.first);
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
    }
}

int rd_value_ranges(json_t *value, const char *place, struct rd_ranges *ranges, struct rd_error *err)
{
    *ranges = (struct rd_ranges){.items = calloc(RD_MAX_RANGES, sizeof(struct rd_range))};
    if (!ranges->items)
        return rd_fail_memory(err);
    if (!json_is_array(value))
        return add_ranges(value, place, ranges, err);
    int rc = json_array_size(value) ? 0 : rd_fail(err, -EINVAL, "%s: must be a list that is not empty", place);
    for (size_t i = 0; i < json_array_size(value) && rc == 0; i++)
        rc = add_ranges(json_array_get(value, i), place, ranges, err);
    return rc;
}

bool rd_ranges_hold(const struct rd_ranges *ranges, int64_t value)
{
    for (size_t i = 0; i < ranges->count; i++)
        if (value >= ranges->items[i].first && value <= ranges->items[i].last)
            return true;
    return !ranges->count;
}

void rd_warn_unknown(json_t *warnings, const char *place, const char *key, const char *nearest)
{
    rd_say(warnings, "%s%s%s: unknown key, ignored; the nearest known one is %s", place, *place ? "." : "", key,
           nearest);
}
