/* Text for people: numbers, names that are safe for a terminal, errors and progress. */
#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

#include "cli.h"

struct text textf(const char *format, ...)
{
    struct text result;
    va_list args;
    va_start(args, format);
    vsnprintf(result.text, sizeof(result.text), format, args);
    va_end(args);
    return result;
}

struct text size_text(uint64_t nbytes)
{
    if (nbytes < 1024)
        return textf("%" PRIu64 " B", nbytes);
    const char *prefix = "KMGTPE";
    uint64_t unit = 1024;
    while (nbytes / unit >= 1024) {
        unit *= 1024;
        prefix++;
    }
    return textf("%.1f %ciB", (double)nbytes / (double)unit, *prefix);
}

const char *kind_text(const struct rd_record *record)
{
    const char *name = rd_kind_name(record->kind);
    return name ? name : "unknown";
}

struct text path_text(const struct rd_record *record)
{
    if (!record->attributes || !strstr(record->attributes, "\"path\""))
        return textf("%s", "");
    json_t *attributes = json_loads(record->attributes, 0, NULL);
    const char *path = get_text(attributes, "path");
    struct text text = textf("%s", path ? path : "");
    json_decref(attributes);
    return text;
}

struct text kind_and_path_text(const struct rd_record *record)
{
    struct text path = path_text(record);
    if (!path.text[strspn(path.text, "0123456789")])
        return textf("%s", kind_text(record));
    return textf("%s (%s)", kind_text(record), path.text);
}

struct text shape_text(const struct rd_record *r)
{
    struct text shape = textf("%s", "");
    for (uint32_t i = 0; i < r->ndim; i++)
        shape = textf("%s%s%" PRId64, shape.text, i ? ", " : "", r->shape[i]);
    return textf("[%s]", shape.text);
}

struct text number_text(uint32_t dtype, union rd_number number, int digits)
{
    char family = rd_dtype_name(dtype)[0];
    if (family == 'I')
        return textf("%" PRId64, number.i);
    if (family == 'U' || dtype == RD_BOOL)
        return textf("%" PRIu64, number.u);
    if (isnan(number.f)) /* printf would show the sign of a NaN. */
        return textf("nan");
    return textf("%.*g", digits, number.f);
}

size_t print_text(FILE *out, const char *text)
{
    size_t width = 0;
    while (text[width] >= ' ' && text[width] <= '~') /* Most text is plain ASCII, which needs no decoding. */
        width++;
    if (out)
        fwrite(text, 1, width, out);
    text += width;
    for (const char *end = text + strlen(text); text < end;) {
        wchar_t c = 0;
        int length = (int)mbrtowc(&c, text, (size_t)(end - text), &(mbstate_t){});
        /* These are Unicode's controls for the direction of text. */
        bool reorders = (c >= 0x202a && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
        if (length > 0 && iswprint((wint_t)c) && !reorders) {
            if (out)
                fwrite(text, 1, (size_t)length, out);
            width += (size_t)wcwidth(c);
            text += length;
        } else {
            if (out)
                fprintf(out, "\\x%02x", (unsigned char)*text);
            width += 4;
            text++;
        }
    }
    return width;
}

void print_line(FILE *out, const char *format, ...)
{
    char *line;
    va_list args;
    va_start(args, format);
    if (vasprintf(&line, format, args) >= 0) {
        print_text(out, line);
        free(line);
    }
    va_end(args);
    fputc('\n', out);
}

int print_error(const char *message)
{
    fflush(stdout);
    print_line(stderr, "ringdump: %s", message);
    return EXIT_TROUBLE;
}

bool print_failure(const char *doing, const char *what)
{
    print_error(textf("%s %.250s: %s", doing, what, strerror(errno)).text);
    return false;
}

void print_gaps(FILE *out, const struct rd_status *s)
{
    const struct {
        uint64_t count;
        const char *what;
    } gaps[] = {
        {.count = s->dropped, .what = "records dropped (`ringdump ls --events` says which, and why)"},
        {.count = s->skipped, .what = "records skipped (`ringdump ls --events` says which, and why)"},
        {.count = s->missing_ranks, .what = "ranks with no dump here (if that is meant, set the option `ranks`)"},
        {.count = s->live_ranks, .what = "ranks still being written"},
        {.count = s->cut_attempts,
         .what = "attempts cut short by a crash or a failure, so that their last records may be missing"},
        {.count = s->damaged_files,
         .what = "index files damaged or missing, or files that do not belong together (`ringdump verify` says which)"},
        {.count = s->evicted_files, .what = "index files evicted to keep within max_disk"},
    };
    fflush(stdout);
    for (size_t i = 0; i < sizeof(gaps) / sizeof(gaps[0]); i++)
        if (gaps[i].count)
            fprintf(out, "incomplete: %s: %" PRIu64 "\n", gaps[i].what, gaps[i].count);
}

void print_replaced_gaps(const struct rd_filter *filter, const struct rd_status *status)
{
    if (status->replaced_gaps && filter->flags & (RD_FILTER_ATTEMPT | RD_FILTER_ALL_ATTEMPTS))
        fprintf(stderr, "incomplete: earlier attempts that may lack records in the steps that were run again: %u\n",
                status->replaced_gaps);
}

static struct {
    const char *doing;
    time_t shown;
    bool visible;
} meter;

static int show_progress(uint64_t done, uint64_t total, void *arg)
{
    time_t now = time(NULL);
    if (now != meter.shown && total) {
        fprintf(stderr, "\r%s: %3d%%", meter.doing, (int)(100.0 * (double)done / (double)total));
        meter.shown = now;
        meter.visible = true;
    }
    return 0;
}

const struct rd_progress *progress_begin(const char *doing)
{
    static const struct rd_progress progress = {.report = show_progress};
    meter.doing = doing;
    meter.shown = time(NULL);
    return isatty(STDERR_FILENO) ? &progress : NULL;
}

void progress_end(void)
{
    if (meter.visible)
        fputs("\r\033[K", stderr);
    meter.visible = false;
}

int print_report(const struct arguments *args, int rc, char *json, const struct rd_error *err,
                 void (*describe)(json_t *report))
{
    progress_end();
    if (rc < 0)
        return print_error(err->message);
    json_t *parsed = args->json ? NULL : json_loads(json, 0, NULL);
    if (parsed)
        describe(parsed);
    else
        puts(json);
    json_decref(parsed);
    free(json);
    return rc;
}

void print_lines(const char *prefix, json_t *texts)
{
    for (size_t i = 0; i < json_array_size(texts); i++)
        print_line(stdout, "%s%s", prefix, json_string_value(json_array_get(texts, i)));
}
