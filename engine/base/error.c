#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

const char *rd_version(void)
{
    return RD_VERSION;
}

#define WHOLE_BYTES (4 * RD_MAX_NAME_BYTES)
#define KEPT_BYTES 1024 /* A message shows less than this much of either end. */

/* Escapes can make a text four times as long, so the middle of a long one goes first. */
static void escape_in_place(char *text, size_t size)
{
    char ends[2 * KEPT_BYTES + 1];
    size_t length = strlen(text);
    size_t head = rd_min(length, KEPT_BYTES);
    size_t tail = rd_min(length - head, KEPT_BYTES);
    memcpy(ends, text, head);
    memcpy(ends + head, text + length - tail, tail + 1);
    rd_escape(text, size, ends);
}

void rd_error_set(struct rd_error *err, int code, bool explain, const char *format, ...)
{
    if (!err)
        return;
    int saved = errno;
    char whole[WHOLE_BYTES], reason[128];
    va_list args;
    va_start(args, format);
    vsnprintf(whole, sizeof(whole) - sizeof(reason), format, args);
    va_end(args);
    if (code) /* A plain message may be stored as an event, and is escaped when that is shown. */
        escape_in_place(whole, sizeof(whole) - sizeof(reason));
    size_t length = strlen(whole);
    if (explain)
        length += (size_t)snprintf(whole + length, sizeof(reason), ": %s", strerror_r(-code, reason, sizeof(reason)));

    /* A long path or name gives up its middle, between characters: the cause comes last. */
    size_t half = sizeof(err->message) / 2 - 4;
    if (length >= sizeof(err->message)) {
        size_t head = half, tail = length - half;
        while (head && (whole[head] & 0xc0) == 0x80)
            head--;
        while ((whole[tail] & 0xc0) == 0x80)
            tail++;
        memset(whole + head, '.', 3);
        memmove(whole + head + 3, whole + tail, length - tail + 1);
        length = strlen(whole);
    }
    memcpy(err->message, whole, length + 1);
    err->code = code;
    errno = saved;
}

/* Jansson's check allocates, and a lack of memory must not pass for a damaged entry. */
static bool is_utf8(const char *text)
{
    uint32_t code;
    for (size_t length; *text; text += length) {
        length = *text & 0x80 ? rd_decode_character(text, &code) : 1;
        if (!length)
            return false;
    }
    return true;
}

void rd_mend_text(char *text)
{
    bool valid = is_utf8(text);
    for (; *text && !valid; text++)
        *text = (char)(*text & 0x80 ? '?' : *text);
}

void rd_cut_text(char *text, size_t limit)
{
    size_t length = strnlen(text, limit);
    while (length && (text[length] & 0xc0) == 0x80)
        length--;
    text[length] = 0;
    rd_mend_text(text);
}

int rd_check_text(const char *text, size_t limit, const char *what, struct rd_error *err)
{
    if (!text)
        return rd_fail_null(err, what);
    if (strnlen(text, limit + 1) > limit)
        return rd_fail(err, -ENAMETOOLONG, "%s is longer than %zu bytes", what, limit);
    return is_utf8(text) ? 0 : rd_fail(err, -EILSEQ, "%s is not valid UTF-8", what);
}

bool rd_grow(void *array, size_t *capacity, size_t count, size_t item_bytes)
{
    if (count <= *capacity)
        return true;
    size_t wanted = rd_max(count, 2 * *capacity + 8);
    void *items;
    memcpy(&items, array, sizeof(items));
    items = reallocarray(items, wanted, item_bytes);
    if (!items)
        return false;
    memset((char *)items + *capacity * item_bytes, 0, (wanted - *capacity) * item_bytes);
    memcpy(array, &items, sizeof(items));
    *capacity = wanted;
    return true;
}
