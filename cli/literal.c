/* Values as Python spells them: numbers, quoted texts, ranges, and lists, tuples or sets of those. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"
#include "policy/values.h"

#define SPACES " \t\r\n"

static const char *after_spaces(const char *text)
{
    return text + strspn(text, SPACES);
}

json_t *literal_number(const char *text)
{
    char digits[128];
    size_t length = 0;
    text = after_spaces(text);
    for (const char *c = text; *c; c++) {
        if (length == sizeof(digits) - 1)
            return NULL;
        bool groups_digits = *c == '_' && c > text && isxdigit((unsigned char)c[-1]) && isxdigit((unsigned char)c[1]);
        if (!groups_digits)
            digits[length++] = *c;
    }
    digits[length] = '\0';
    bool is_octal = strncasecmp(digits, "0o", 2) == 0 && isdigit((unsigned char)digits[2]);
    char *end;
    long double number = is_octal ? (long double)strtoull(digits + 2, &end, 8) : strtold(digits, &end);
    if (end == digits || *after_spaces(end) || !isfinite(number))
        return NULL;
    if (number == floorl(number) && fabsl(number) < 0x1p63L)
        return json_integer((json_int_t)number);
    return json_real((double)number);
}

/* Each take_ function reads a value at *text, and moves past it. It returns NULL if there is no such value. */

static json_t *take_quoted(const char **text)
{
    const char *c = *text;
    char quote = *c++;
    char *content = malloc(strlen(c) + 1);
    if (!content)
        return NULL;
    size_t length = 0;
    for (; *c && *c != quote; c++) {
        if (*c == '\\' && c[1] && strchr("\\'\"", c[1]))
            c++;
        content[length++] = *c;
    }
    json_t *value = *c ? json_stringn(content, length) : NULL;
    free(content);
    *text = *c ? c + 1 : c;
    return value;
}

/* An item without quotes. A shell takes those of ['a','b'] away. */
static json_t *take_word(const char **text)
{
    const char *start = *text;
    size_t length = strcspn(start, ",[](){}'\"");
    *text += length;
    while (length && strchr(SPACES, start[length - 1]))
        length--;
    return length ? json_stringn(start, length) : NULL;
}

static json_t *take_items(const char **text, char closing, json_t *(*take_item)(const char **text))
{
    json_t *items = json_array();
    *text = after_spaces(*text + 1);
    while (**text != closing) {
        bool taken = json_array_append_new(items, take_item(text)) == 0;
        *text = after_spaces(*text);
        if (!taken || (**text != ',' && **text != closing)) {
            json_decref(items);
            return NULL;
        }
        if (**text == ',')
            *text = after_spaces(*text + 1);
    }
    ++*text;
    return items;
}

static json_t *take_whole_number(const char **text)
{
    json_t *word = take_word(text);
    json_t *number = word ? literal_number(json_string_value(word)) : NULL;
    json_decref(word);
    if (json_is_integer(number) && json_integer_value(number) >= 0)
        return number;
    json_decref(number);
    return NULL;
}

/* A range with too many items is cut to one more than an option takes, so that the option refuses it. */
static json_t *items_of_range(json_int_t start, json_int_t stop, json_int_t stride)
{
    json_t *items = json_array();
    if (start >= stop)
        return items;
    if (stride == 1) {
        json_array_append_new(items, json_sprintf("%lld-%lld", start, stop - 1));
        return items;
    }
    json_int_t count = rd_min((stop - start - 1) / stride + 1, RD_MAX_RANGES + 1);
    for (json_int_t i = 0; i < count; i++)
        json_array_append_new(items, json_integer(start + i * stride));
    return items;
}

static json_t *take_range(const char **text)
{
    *text += strlen("range");
    json_t *bounds = take_items(text, ')', take_whole_number);
    json_int_t start = 0, stop = 0, stride = 1;
    bool valid = json_unpack(bounds, "[I!]", &stop) == 0 || json_unpack(bounds, "[II!]", &start, &stop) == 0 ||
                 json_unpack(bounds, "[III!]", &start, &stop, &stride) == 0;
    json_decref(bounds);
    return valid && stride > 0 ? items_of_range(start, stop, stride) : NULL;
}

static json_t *take_text(const char **text)
{
    return **text == '\'' || **text == '"' ? take_quoted(text) : take_word(text);
}

static json_t *take_literal(const char **text)
{
    switch (**text) {
    case '\'':
    case '"':
        return take_quoted(text);
    case '[':
        return take_items(text, ']', take_text);
    case '(':
        return take_items(text, ')', take_text);
    case '{':
        return take_items(text, '}', take_text);
    default:
        return strncmp(*text, "range(", strlen("range(")) == 0 ? take_range(text) : NULL;
    }
}

json_t *literal_text_or_list(const char *text)
{
    json_t *value = json_loads(text, JSON_DECODE_ANY, NULL); /* JSON's texts have more escapes. */
    if (json_is_string(value) || json_is_array(value))
        return value;
    json_decref(value);
    text = after_spaces(text);
    value = take_literal(&text);
    if (!*after_spaces(text))
        return value;
    json_decref(value);
    return NULL;
}
