#include "base/text.h"

#include <ctype.h>
#include <string.h>

#include "base/error.h"

#define MOST 256

size_t rd_edit_distance(const char *a, const char *b)
{
    size_t row[MOST + 1], length = rd_min(strlen(b), MOST);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (size_t i = 0; i < MOST && a[i]; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t changed = diagonal + (tolower((unsigned char)a[i]) != tolower((unsigned char)b[j - 1]));
            diagonal = row[j];
            row[j] = rd_min(changed, rd_min(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

const char *rd_nearest(const char *word, const char *const *names)
{
    const char *best = names[0];
    for (; *names; names++)
        if (rd_edit_distance(word, *names) < rd_edit_distance(word, best))
            best = *names;
    return best;
}
