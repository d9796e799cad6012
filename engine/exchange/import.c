#include "exchange/import.h"

#include <fcntl.h>
#include <stdlib.h>

#include "analysis/answers.h"
#include "dumper/dumper.h"

int rd_import_check(const char *folder, const char *path, char **json, struct rd_error *err)
{
    if (!json)
        return rd_fail_null(err, "json");
    *json = NULL;
    if (!folder || !path)
        return rd_fail_null(err, folder ? "path" : "folder");
    struct rd_numbers ranks = {0};
    rd_folder_list(AT_FDCWD, path, RD_FILE_RANK, &ranks);
    free(ranks.items);
    return ranks.count ? rd_fail(err, -EEXIST, "%s holds a run already: import into a new folder", path) : 0;
}

int rd_import_open(struct rd_dumper **dumper, const char *path, uint32_t rank, struct rd_error *err)
{
    struct rd_config *config;
    char text[200];
    int nbytes = snprintf(text, sizeof(text),
                          "{\"ringdump\": {\"rank\": %u, \"include\": \"*\", \"data\": \"tensor\", "
                          "\"arena_size\": \"64MiB\", \"block_timeout\": 86400}}",
                          rank);
    int rc = rd_config_create(&config, err);
    if (rc == 0 && (rc = rd_config_parse(config, text, (size_t)nbytes, err)) == 0) {
        config->has_environment = true; /* RINGDUMP_CONFIG is for jobs. */
        rc = rd_open(dumper, path, config, err);
    }
    rd_config_destroy(config);
    return rc;
}

int rd_import_close(struct rd_dumper *dumper, int rc, struct rd_error *err)
{
    if (rc < 0 && dumper)
        rd_channel_post_message(&dumper->channel, RD_EVENT_ERROR, "the import stopped here");
    int closed = rd_close(dumper, -1, rc < 0 ? NULL : err);
    return rc < 0 ? rc : closed;
}

int rd_import_conclude(json_t **answer, uint64_t records, uint64_t files, uint64_t damaged, uint64_t absent,
                       json_t *problems, json_t *summary)
{
    static const char *const verdicts[] = {
        [RD_CLEAN] = "clean", [RD_FOUND] = "damaged", [RD_INCOMPLETE] = "incomplete"};
    int verdict = RD_CLEAN;
    if (damaged)
        verdict = RD_FOUND;
    else if (absent)
        verdict = RD_INCOMPLETE;
    *answer =
        json_pack("{ss sI sI sI sO so}", "verdict", verdicts[verdict], "records", (json_int_t)records, "files",
                  (json_int_t)files, "problem_count", (json_int_t)damaged, "problems", problems, "summary", summary);
    return verdict;
}
