/* The report's file: page.html, with its style, its scripts and its data inside. */
#ifndef RD_REPORT_PAGE_H
#define RD_REPORT_PAGE_H

#include <sys/types.h>

#include "base/json.h"

/* An earlier page may be replaced, but a mistyped path must not overwrite a script or a run's own file. */
int rd_page_check_path(const char *path, struct rd_error *err);
int rd_page_write(const char *path, mode_t mode, json_t *data, struct rd_error *err);

#endif
