/* Users' text in messages: escaping it, quoting it, and suggesting what was meant. Any thread. */
#ifndef RD_TEXT_H
#define RD_TEXT_H

#include <stddef.h>
#include <stdint.h>

/* The length of the UTF-8 character that `text` begins with, or 0 if it is malformed. *code gets its code point. */
size_t rd_decode_character(const char *text, uint32_t *code);

/* Copy a text, with \xNN for each byte that is not UTF-8 or that could steer a terminal. Escaping twice changes
 * nothing more. Text that does not fit into `size` bytes is left out. Returns the length of the copy. */
size_t rd_escape(char *out, size_t size, const char *text);

struct rd_quoted {
    char text[4200]; /* A longer word ends in "...", inside its quotes. */
};
/* A name or a path as one word, both for a reader and for a shell. A plain word gets no quotes. */
struct rd_quoted rd_quote(const char *text);
/* The same for a path in a command, where a leading '-' would make it a flag. */
struct rd_quoted rd_quote_operand(const char *path);

#define RD_MOST_TYPOS 2

/* How many changed, added, missing or swapped letters turn one text into the other, in any letter case.
 * Only their first 256 bytes count. */
size_t rd_edit_distance(const char *a, const char *b);
/* That distance, or SIZE_MAX if it is too great for one word to be a slip for the other. */
size_t rd_count_typos(const char *typed, const char *meant);
/* The name with the least distance to `word`. `names` ends with NULL. */
const char *rd_nearest(const char *word, const char *const *names);

#endif
