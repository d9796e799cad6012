#include "base/json.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void rd_say(json_t *sentences, const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    if (length < 0)
        return;
    rd_mend_text(text);
    json_array_append_new(sentences, json_string(text));
    free(text);
}

json_t *rd_json_parse(const char *text, size_t nbytes, json_error_t *syntax)
{
    size_t mark = nbytes >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0;
    return json_loadb(text + mark, nbytes - mark, JSON_REJECT_DUPLICATES, syntax);
}

int64_t rd_saved_step_of(json_t *event)
{
    static const char prefix[] = "replay/";
    const char *type = rd_json_text(event, "event"), *name = rd_json_text(event, "name");
    if (!type || strcmp(type, "attachment") != 0 || !name || strncmp(name, prefix, strlen(prefix)) != 0)
        return -1;
    const char *digits = name + strlen(prefix);
    return *digits && !digits[strspn(digits, "0123456789")] ? strtoll(digits, NULL, 10) : -1;
}
