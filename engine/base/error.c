#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *rd_version(void)
{
    return RD_VERSION;
}

void rd_error_set(struct rd_error *err, int code, bool explain, const char *format, ...)
{
    if (!err)
        return;
    int saved = errno;
    char whole[4 * RD_MAX_NAME_BYTES], reason[128];
    va_list args;
    va_start(args, format);
    vsnprintf(whole, sizeof(whole) - sizeof(reason), format, args);
    va_end(args);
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
static bool is_utf8(const unsigned char *at)
{
    static const uint32_t least[] = {0x80, 0x800, 0x10000};
    for (uint32_t code; (code = *at++);) {
        if (code < 0x80)
            continue;
        if (code < 0xc0 || code >= 0xf8)
            return false;
        int more = code < 0xe0 ? 1 : code < 0xf0 ? 2 : 3;
        code &= 0x3fu >> more;
        for (int i = 0; i < more; i++, code = code << 6 | (*at++ & 0x3fu))
            if ((*at & 0xc0) != 0x80)
                return false;
        if (code < least[more - 1] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000))
            return false;
    }
    return true;
}

void rd_mend_text(char *text)
{
    bool valid = is_utf8((const unsigned char *)text);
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
    return is_utf8((const unsigned char *)text) ? 0 : rd_fail(err, -EILSEQ, "%s is not valid UTF-8", what);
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
