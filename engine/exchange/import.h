/* What all imports share: the run that they write, and their answer.
 *
 * From its first rank until rd_importer_close succeeds, the run reads as incomplete, even if the process is killed. */
#ifndef RD_IMPORT_H
#define RD_IMPORT_H

#include "exchange/import_walk.h"

#define RD_IMPORT_MAX_RANK UINT16_MAX

struct rd_importer {
    const char *path;
    struct rd_dumper *dumper;
    uint64_t records, files, ranks;
    uint64_t damaged, absent; /* The skips. What is absent was never written, and so is no damage. */
    json_t *problems;         /* Sentences on the first that are damaged, */
    json_t *absences;         /* and on the first that are absent. */
    struct rd_left_out left_out;
};

/* Check the arguments of a public call, and refuse a path that holds a run. */
int rd_import_check(const char *folder, const char *path, char **json, struct rd_error *err);

struct rd_importer rd_importer_make(const char *path);
/* Close any dumper, and begin a new attempt of a rank, with a dumper that stores every tensor. */
int rd_importer_begin_attempt(struct rd_importer *im, uint32_t rank, struct rd_error *err);
/* Record in the run that something could not be imported. */
void rd_importer_skip(struct rd_importer *im, int64_t step, bool is_absent, const char *reason);
/* Close any dumper. If `rc` is a failure, the run says that the import stopped, and `rc` is returned. */
int rd_importer_close(struct rd_importer *im, int rc, struct rd_error *err);
/* Fail because the folder has none of what was `sought`, and name something that it has. */
int rd_importer_fail_empty(const struct rd_importer *im, const char *folder, const char *sought, struct rd_error *err);
/* Give the answer and return its verdict, unless `rc` is a failure. It frees the importer, and the sentences `notes`.
 */
int rd_importer_finish(struct rd_importer *im, int rc, json_t *notes, char **json, struct rd_error *err);

#endif
