/* The environment of a job that `run` or `replay` launches. It sets up an adapter for each runtime.
 *
 * Every adapter learns its task from these variables:
 *   RINGDUMP_RUN_PATH     the run's absolute path
 *   RINGDUMP_RUN_OPTIONS  a JSON object of the checked settings, which can be the keywords of `attach`. A switch is
 *                         true or false, a list is an array, and a number with no unit is a number
 *   RINGDUMP_RUN_OPENED   a folder in which each process claims its part of the job, by creating the empty file
 *                         FOLDER.RANK with O_EXCL. It tries "run" for the run itself, and then its subfolders
 *                         "process-2", "process-3" and so on. The engine takes this path for the launch's identity.
 *                         In Python, the link .FOLDER keeps a trainer's ranks and each vLLM engine's apart
 *   RINGDUMP_RUN_REPLAY   only under `replay`: a JSON object of `step`, `rank` and `output`, each of which may be null,
 *                         and `answer`. The adapter renames a file to that path, with the answer or {"error": TEXT}
 *
 * On failure, each function here prints why and returns false. */
#ifndef RD_CLI_ENVIRONMENT_H
#define RD_CLI_ENVIRONMENT_H

#include <jansson.h>
#include <limits.h>

#define OPENED_FOLDER "opened"

bool join(char path[PATH_MAX], const char *folder, const char *name);
/* The command may change its working folder. */
bool make_absolute(char absolute[PATH_MAX], const char *path);
/* The folder in which a job's temporary one is made. */
bool find_temporary(char absolute[PATH_MAX]);
/* Whether a run can be written at this absolute path. */
bool check_output(const char *path);

/* These run in the keeper. `scratch` is the job's temporary folder, and `replay` may be NULL. */
bool describe_task(const char *scratch, const char *run, json_t *settings, json_t *replay);
bool prepare_python(const char *scratch);
bool prepare_ggml(const char *scratch);

/* Returns NULL, or why no ggml program can be dumped. That is no error, since the command may not be one. */
const char *find_ggml_obstacle(const char *scratch, char library[PATH_MAX]);

#endif
