#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#define MOST 256
#define ESCAPE_BYTES 4 /* No character is longer than the escape of one byte. */
#define PLAIN_MARKS "_-+./:,@%"

size_t rd_decode_character(const char *text, uint32_t *code)
{
    static const uint32_t least[] = {0x80, 0x800, 0x10000};
    const unsigned char *at = (const unsigned char *)text;
    *code = *at;
    if (*at < 0x80)
        return 1;
    if (*at < 0xc0 || *at >= 0xf8)
        return 0;
    size_t more = *at < 0xe0 ? 1 : *at < 0xf0 ? 2 : 3;
    *code &= 0x3fu >> more;
    for (size_t i = 1; i <= more; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (at[i] & 0x3fu);
    }
    bool surrogate = *code >= 0xd800 && *code < 0xe000;
    return *code < least[more - 1] || *code > 0x10ffff || surrogate ? 0 : more + 1;
}

/* The length of the character that `text` begins with, or 0 if its first byte must be escaped. */
static size_t printable_bytes(const char *text)
{
    uint32_t code;
    size_t length = rd_decode_character(text, &code);
    bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    bool breaks_or_reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return control || breaks_or_reorders ? 0 : length;
}

/* Copy or escape one character, and move past it. Returns the end of what it wrote. */
static char *put_character(char *out, const char **text)
{
    size_t length = printable_bytes(*text);
    if (!length)
        return out + snprintf(out, ESCAPE_BYTES + 1, "\\x%02x", (unsigned char)*(*text)++);
    out = mempcpy(out, *text, length);
    *text += length;
    return out;
}

size_t rd_escape(char *out, size_t size, const char *text)
{
    char *at = out;
    while (*text && (size_t)(at - out) + ESCAPE_BYTES < size)
        at = put_character(at, &text);
    *at = 0;
    return (size_t)(at - out);
}

enum quoting { QUOTE_NONE, QUOTE_SINGLE, QUOTE_WITH_ESCAPES };

static enum quoting quoting_for(const char *text)
{
    enum quoting quoting = *text ? QUOTE_NONE : QUOTE_SINGLE;
    for (size_t length; *text; text += length) {
        length = printable_bytes(text);
        if (!length)
            return QUOTE_WITH_ESCAPES;
        if (length > 1 || !(isalnum((unsigned char)*text) || strchr(PLAIN_MARKS, *text)))
            quoting = QUOTE_SINGLE;
    }
    return quoting;
}

static struct rd_quoted quote(const char *prefix, const char *text)
{
    static const char *const openings[] = {[QUOTE_NONE] = "", [QUOTE_SINGLE] = "'", [QUOTE_WITH_ESCAPES] = "$'"};
    struct rd_quoted word;
    const char *limit = word.text + sizeof(word.text) - ESCAPE_BYTES - sizeof("...'");
    enum quoting quoting = quoting_for(text);
    char *out = stpcpy(stpcpy(word.text, prefix), openings[quoting]);
    while (*text && out < limit) {
        if (quoting == QUOTE_SINGLE && *text == '\'') {
            out = stpcpy(out, "'\\''");
            text++;
            continue;
        }
        if (quoting == QUOTE_WITH_ESCAPES && (*text == '\'' || *text == '\\'))
            *out++ = '\\';
        out = put_character(out, &text);
    }
    out = stpcpy(out, *text ? "..." : "");
    stpcpy(out, quoting == QUOTE_NONE ? "" : "'");
    return word;
}

struct rd_quoted rd_quote(const char *text)
{
    return quote("", text);
}

struct rd_quoted rd_quote_operand(const char *path)
{
    return quote(*path == '-' ? "./" : "", path);
}

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

size_t rd_edit_distance(const char *a, const char *b)
{
    size_t a_length = strnlen(a, MOST), b_length = strnlen(b, MOST);
    size_t rows[3][MOST + 1]; /* Row i has the distances from i letters of `a` to each beginning of `b`. */
    for (size_t j = 0; j <= b_length; j++)
        rows[0][j] = j;
    for (size_t i = 1; i <= a_length; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i - 1) % 3];
        row[0] = i;
        for (size_t j = 1; j <= b_length; j++) {
            size_t changed = above[j - 1] + !same_letter(a[i - 1], b[j - 1]);
            row[j] = MIN(changed, MIN(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1]))
                row[j] = MIN(row[j], rows[(i - 2) % 3][j - 2] + 1);
        }
    }
    return rows[a_length % 3][b_length];
}

size_t rd_count_typos(const char *typed, const char *meant)
{
    size_t typos = rd_edit_distance(typed, meant);
    return typos <= RD_MOST_TYPOS && typos < strlen(typed) ? typos : SIZE_MAX;
}

const char *rd_nearest(const char *word, const char *const *names)
{
    const char *best = names[0];
    for (; *names; names++)
        if (rd_edit_distance(word, *names) < rd_edit_distance(word, best))
            best = *names;
    return best;
}
