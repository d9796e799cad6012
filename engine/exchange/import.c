#include "exchange/import.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "dumper/dumper.h"
#include "present/answers.h"

#define MOST_LISTED 100
#define MOST_ABSENCES_LISTED 10
#define FOLDER_MODE 0700 /* As a dumper makes them under the default file_mode. */

int rd_import_check(const char *folder, const char *path, char **json, struct rd_error *err)
{
    if (!json)
        return rd_fail_null(err, "json");
    *json = NULL;
    if (!folder || !path)
        return rd_fail_null(err, folder ? "path" : "folder");
    struct rd_numbers ranks = {};
    rd_folder_list(AT_FDCWD, path, RD_FILE_RANK, &ranks);
    free(ranks.items);
    return ranks.count ? rd_fail(err, -EEXIST, "%s holds a run already: import into a new folder", path) : 0;
}

struct rd_importer rd_importer_make(const char *path)
{
    return (struct rd_importer){
        .path = path, .problems = json_array(), .absences = json_array(), .left_out = rd_left_out_make()};
}

static int open_dumper(struct rd_dumper **dumper, const char *path, uint32_t rank, struct rd_error *err)
{
    struct rd_config *config;
    char text[200];
    int nbytes = snprintf(text, sizeof(text),
                          "{\"ringdump\": {\"rank\": %u, \"include\": \"*\", \"data\": \"tensor\", "
                          "\"arena_size\": \"64MiB\", \"block_timeout\": 86400, \"producer\": \"import\"}}",
                          rank);
    int rc = rd_config_create(&config, err);
    if (rc == 0 && (rc = rd_config_parse(config, text, (size_t)nbytes, err)) == 0) {
        config->has_environment = true; /* RINGDUMP_CONFIG is for jobs. */
        rc = rd_open(dumper, path, config, err);
    }
    rd_config_destroy(config);
    return rc;
}

static int make_rank_path(char path[PATH_MAX], const char *run, uint32_t rank, struct rd_error *err)
{
    if (!*run)
        return rd_fail(err, -EINVAL, "the run's path is empty");
    int length = snprintf(path, PATH_MAX, "%s/%s", run, rd_file_name(RD_FILE_RANK, rank).text);
    return length < PATH_MAX ? 0 : rd_fail(err, -ENAMETOOLONG, "the run's path is too long");
}

/* A run is incomplete while a dumper is open or was cut short, and while the folder of a rank is empty. So an empty
 * folder bridges the time between two dumpers. It is the next rank's own, unless that rank has an attempt already. Then
 * it is of a rank that no import has, and is removed again. */
int rd_importer_begin_attempt(struct rd_importer *im, uint32_t rank, struct rd_error *err)
{
    char bridge[PATH_MAX];
    int rc = make_rank_path(bridge, im->path, rank, err);
    bool is_new_rank = rc == 0 && access(bridge, F_OK) < 0;
    if (rc == 0 && !is_new_rank)
        rc = make_rank_path(bridge, im->path, RD_IMPORT_MAX_RANK + 1, err);
    if (rc < 0)
        return rc;
    if ((rc = rd_make_folders(bridge, FOLDER_MODE)) < 0)
        return rd_fail_os(err, rc, "create the folder %s", bridge);
    rc = rd_close(im->dumper, -1, err);
    im->dumper = NULL;
    if (rc == 0)
        rc = open_dumper(&im->dumper, im->path, rank, err);
    if (rc < 0)
        return rc;
    if (is_new_rank) {
        im->ranks++;
        return 0;
    }
    rc = rd_flush(im->dumper, -1, err); /* The new attempt must be on disk before the bridge goes. */
    if (rc == 0 && rmdir(bridge) < 0)
        return rd_fail_errno(err, "remove %s", bridge);
    return rc;
}

void rd_importer_skip(struct rd_importer *im, int64_t step, bool is_absent, const char *reason)
{
    rd_channel_post_text(&im->dumper->channel, RD_EVENT_SKIP, NULL, step, reason, NULL);
    if (is_absent && im->absent++ < MOST_ABSENCES_LISTED)
        rd_say(im->absences, "Skipped %s.", reason);
    if (!is_absent && im->damaged++ < MOST_LISTED)
        rd_say(im->problems, "%s", reason);
}

int rd_importer_close(struct rd_importer *im, int rc, struct rd_error *err)
{
    if (rc < 0 && im->dumper)
        rd_channel_post_message(&im->dumper->channel, RD_EVENT_ERROR, "the import stopped here");
    int closed = rd_close(im->dumper, -1, rc < 0 ? NULL : err);
    im->dumper = NULL;
    return rc < 0 ? rc : closed;
}

int rd_importer_fail_empty(const struct rd_importer *im, const char *folder, const char *sought, struct rd_error *err)
{
    const char *example = json_string_value(json_array_get(im->left_out.paths, 0));
    if (!example)
        return rd_fail(err, -ENOENT, "%s holds no %s", folder, sought);
    return rd_fail(err, -ENOENT, "%s holds no %s, only others such as %s", folder, sought, example);
}

static void say_left_out(json_t *summary, const struct rd_left_out *left_out)
{
    size_t count = json_array_size(left_out->paths);
    for (size_t i = 0; i < rd_min(count, MOST_LISTED); i++)
        rd_say(summary, "Left out: %s", json_string_value(json_array_get(left_out->paths, i)));
    if (count > MOST_LISTED)
        rd_say(summary, "Left out: %zu more (--json lists all)", count - MOST_LISTED);
    size_t mac_count = json_array_size(left_out->mac_paths);
    if (mac_count)
        rd_say(summary, "Left out: %zu that macOS added, such as %s", mac_count,
               json_string_value(json_array_get(left_out->mac_paths, 0)));
}

static int conclude(struct rd_importer *im, json_t *notes, json_t **answer)
{
    static const char *const verdicts[] = {
        [RD_CLEAN] = "clean", [RD_FOUND] = "damaged", [RD_INCOMPLETE] = "incomplete"};
    int verdict = RD_CLEAN;
    if (im->damaged)
        verdict = RD_FOUND;
    else if (im->absent)
        verdict = RD_INCOMPLETE;
    json_t *summary = json_array();
    rd_say(summary, "Imported %" PRIu64 " tensors into %s; files: %" PRIu64 "; ranks: %" PRIu64 ".", im->records,
           im->path, im->files, im->ranks);
    json_array_extend(summary, notes);
    json_array_extend(summary, im->absences);
    say_left_out(summary, &im->left_out);
    json_array_extend(im->left_out.paths, im->left_out.mac_paths);
    *answer = json_pack("{ss sI sI sI sO sO so}", "verdict", verdicts[verdict], "records", (json_int_t)im->records,
                        "files", (json_int_t)im->files, "problem_count", (json_int_t)im->damaged, "problems",
                        im->problems, "left_out", im->left_out.paths, "summary", summary);
    return verdict;
}

int rd_importer_finish(struct rd_importer *im, int rc, json_t *notes, char **json, struct rd_error *err)
{
    json_t *answer = NULL;
    if (rc == 0)
        rc = conclude(im, notes, &answer);
    json_decref(notes);
    json_decref(im->problems);
    json_decref(im->absences);
    rd_left_out_free(&im->left_out);
    return rd_answer_finish(rc, answer, json, err);
}
