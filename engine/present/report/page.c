#include "present/report/page.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os.h"
#include "format/folder.h"

#define DATA_FLAGS (RD_JSON_FLAGS | JSON_COMPACT | JSON_REAL_PRECISION(7))

static const char html[] = {
#embed "page.html" suffix(, )
    0};
static const char style[] = {
#embed "page.css" suffix(, )
    0};
/* They share one scope, in this order. */
static const unsigned char scripts[] = {
#embed "data.js" suffix(, )
#embed "drawing.js" suffix(, )
#embed "causes.js" suffix(, )
#embed "scale.js" suffix(, )
#embed "curves.js" suffix(, )
#embed "map.js" suffix(, )
#embed "tap.js" suffix(, )
#embed "histogram.js" suffix(, )
#embed "port.js" suffix(, )
#embed "main.js" suffix(, )
    0};

int rd_page_check_path(const char *path, struct rd_error *err)
{
    char start[sizeof("<!DOCTYPE html>") - 1];
    struct stat status;
    int fd = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? rd_open_at(AT_FDCWD, path, O_RDONLY, 0) : -1;
    ssize_t got = fd < 0 ? 0 : pread(fd, start, sizeof(start), 0);
    rd_fd_close(fd);
    if (got > 0 && strncasecmp(start, html, (size_t)got) != 0)
        return rd_fail(err, -EEXIST, "%s exists, and is no HTML page: it was left as it is", path);
    return 0;
}

/* With no "<" in it, no name can end the script element that holds the data. */
static int put_json(const char *text, size_t nbytes, void *out)
{
    const char *end = text + nbytes;
    for (const char *angle; (angle = memchr(text, '<', (size_t)(end - text))); text = angle + 1)
        fprintf(out, "%.*s\\u003c", (int)(angle - text), text);
    fwrite(text, 1, (size_t)(end - text), out);
    return ferror(out) ? -1 : 0;
}

/* Write the text that comes before a mark, and return what follows it. */
static const char *put_up_to(const char *text, const char *mark, FILE *out)
{
    const char *found = strstr(text, mark);
    fwrite(text, 1, (size_t)(found - text), out);
    return found + strlen(mark);
}

static bool put_page(json_t *data, FILE *out)
{
    const char *rest = put_up_to(html, "@STYLE@", out);
    fputs(style, out);
    rest = put_up_to(rest, "@DATA@", out);
    if (json_dump_callback(data, put_json, out, DATA_FLAGS) != 0)
        return false;
    rest = put_up_to(rest, "@SCRIPTS@", out);
    fputs((const char *)scripts, out);
    return fputs(rest, out) >= 0 && !ferror(out);
}

int rd_page_write(const char *path, mode_t mode, json_t *data, struct rd_error *err)
{
    struct rd_write_signals signals;
    rd_write_signals_block(&signals);
    int fd = rd_open_output(path, O_TRUNC, mode);
    FILE *out = fd < 0 ? NULL : fdopen(fd, "w");
    bool is_written = out && put_page(data, out);
    int rc = out && fclose(out) == 0 && is_written ? 0 : rd_fail_errno(err, "write %s", path);
    if (!out)
        rd_fd_close(fd);
    rd_write_signals_restore(&signals);
    return rc;
}
