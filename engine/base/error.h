/* Filling a caller's rd_error, and checking what callers pass in. */
#ifndef RD_ERROR_H
#define RD_ERROR_H

#include <errno.h>
#include <inttypes.h>
#include <limits.h>

#include "ringdump/ringdump.h"

#define RD_MAX_NAME_BYTES 4096
#define RD_NOT_TEXT "\xff" /* No UTF-8 has this byte, so it can join names into a key. */

#define rd_min(a, b) ((a) < (b) ? (a) : (b))
#define rd_max(a, b) ((a) > (b) ? (a) : (b))
#define rd_countof(array) (sizeof(array) / sizeof((array)[0]))

[[gnu::cold, gnu::format(printf, 4, 5)]] void rd_error_set(struct rd_error *err, int code, bool explain,
                                                           const char *format, ...);

static inline int rd_negative(int code)
{
    return code < 0 ? code : -EIO;
}

/* Fill `err`, if any, and give `code`, which is evaluated twice. rd_fail_os appends the system's words for it.
 * Whatever could steer a terminal is escaped. */
#define rd_fail(err, code, ...) (rd_error_set(err, code, false, __VA_ARGS__), rd_negative(code))
#define rd_fail_os(err, code, ...) (rd_error_set(err, code, true, __VA_ARGS__), rd_negative(code))
#define rd_fail_errno(err, ...) rd_fail_os(err, -errno, __VA_ARGS__)
/* Use an rd_error as a buffer for any message, which is shortened in the same way, but not escaped. */
#define rd_format(text, ...) rd_error_set(text, 0, false, __VA_ARGS__)
#define rd_fail_memory(err) rd_fail(err, -ENOMEM, "out of memory")
#define rd_fail_null(err, what) rd_fail(err, -EINVAL, "%s is NULL", what)

/* Copy `from` to `err`, if any, and give its code. */
static inline int rd_fail_with(struct rd_error *err, const struct rd_error *from)
{
    if (err)
        *err = *from;
    return rd_negative(from->code);
}

/* Check that `text` is UTF-8 of at most `limit` bytes. */
int rd_check_text(const char *text, size_t limit, const char *what, struct rd_error *err);
/* If a text is not UTF-8, as one with a path in it need not be, question marks replace all but its ASCII. */
void rd_mend_text(char *text);
/* Cut a text to at most `limit` bytes, between characters, and mend it. */
void rd_cut_text(char *text, size_t limit);

/* Make room for `count` items in a malloc'ed array, growing it geometrically. `array` is the pointer's address. */
bool rd_grow(void *array, size_t *capacity, size_t count, size_t item_bytes);

#endif
