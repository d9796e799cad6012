/* Suggesting what was meant. */
#ifndef RD_TEXT_H
#define RD_TEXT_H

#include <stddef.h>

/* Edits between two texts, in any letter case. Only their first 256 bytes count. */
size_t rd_edit_distance(const char *a, const char *b);
/* The name with the least distance to `word`. `names` ends with NULL. */
const char *rd_nearest(const char *word, const char *const *names);

#endif
