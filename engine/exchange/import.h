/* What all imports share. */
#ifndef RD_IMPORT_H
#define RD_IMPORT_H

#include "base/json.h"

#define RD_IMPORT_MOST_LISTED 100

/* Check the arguments of a public call, and refuse a path that holds a run. */
int rd_import_check(const char *folder, const char *path, char **json, struct rd_error *err);
/* Begin a new attempt of a rank, with a dumper that stores every tensor. */
int rd_import_open(struct rd_dumper **dumper, const char *path, uint32_t rank, struct rd_error *err);
/* Close any dumper. If `rc` is a failure, the run says that the import stopped, and `rc` is returned. */
int rd_import_close(struct rd_dumper *dumper, int rc, struct rd_error *err);
/* Make the answer, and return its verdict. `absent` counts what had no payload. It takes over `summary`. */
int rd_import_conclude(json_t **answer, uint64_t records, uint64_t files, uint64_t damaged, uint64_t absent,
                       json_t *problems, json_t *summary);

#endif
