#include "tools/trial.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/os.h"
#include "ringdump/reader.h"

#define RECORD_BYTES 20000

static void keep_warning(const char *message, void *warnings)
{
    rd_say(warnings, "%s", message);
}

static int open_dumper(struct rd_dumper **dumper, const char *path, json_t *warnings, struct rd_error *err)
{
    static const char options[] =
        "{\"ringdump\": {\"rank\": 0, \"arena_size\": \"1MiB\", \"staging_size\": \"512KiB\", "
        "\"ring_slots\": 16, \"segment_size\": \"1MiB\"}}";
    struct rd_config *config;
    int rc = rd_config_create(&config, err);
    if (rc < 0)
        return rc;
    rc = rd_config_parse(config, options, sizeof(options) - 1, err);
    if (rc == 0)
        rc = rd_config_on_warning(config, keep_warning, warnings, err);
    if (rc == 0)
        rc = rd_open(dumper, path, config, err);
    rd_config_destroy(config);
    return rc;
}

static int dump_record(struct rd_dumper *dumper, struct rd_error *err)
{
    unsigned char data[RECORD_BYTES];
    for (size_t i = 0; i < sizeof(data); i++)
        data[i] = (unsigned char)(i % 251);
    int64_t length = RECORD_BYTES;
    struct rd_tensor tensor = {.size = sizeof(tensor), .data = data, .shape = &length, .ndim = 1, .dtype = RD_U8};
    struct rd_tap_info info = {.size = sizeof(info), .name = "trial", .flags = RD_TAP_EXPLICIT};
    struct rd_tap *tap;
    int rc = rd_tap_get(dumper, &info, &tap, err);
    return rc < 0 ? rc : rd_dump(tap, &tensor, err);
}

static int write_run(const char *path, json_t *warnings, struct rd_error *err)
{
    struct rd_dumper *dumper = NULL;
    int rc = open_dumper(&dumper, path, warnings, err);
    if (rc < 0)
        return rc;
    rc = dump_record(dumper, err);
    int closed = rd_close(dumper, -1, rc < 0 ? NULL : err);
    return rc < 0 ? rc : closed;
}

/* The verdict would not serve, since a launcher's WORLD_SIZE makes a run of one rank incomplete. */
static int verify_run(const char *path, struct rd_error *err)
{
    char *json;
    int rc = rd_verify(path, NULL, &json, err);
    if (rc < 0)
        return rc;
    json_t *report = json_loads(json, 0, NULL);
    free(json);
    if (!report)
        return rd_fail_memory(err);
    const char *problem = json_string_value(json_array_get(json_object_get(report, "problems"), 0));
    bool stored = json_integer_value(json_object_get(report, "bytes")) == RECORD_BYTES;
    bool sealed = json_integer_value(json_object_get(report, "segments")) == 1;
    if (problem)
        rc = rd_fail(err, -EBADMSG, "the run came back damaged: %s", problem);
    else if (stored && sealed)
        rc = 0;
    else if (getenv("RINGDUMP_CONFIG"))
        rc = rd_fail(err, -ENODATA, "no record was stored; RINGDUMP_CONFIG may have left it out, so try without that");
    else
        rc = rd_fail(err, -ENODATA, "the record did not come back in a sealed segment");
    json_decref(report);
    return rc;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    return remove(path);
}

int rd_trial_run(const char *folder, json_t *warnings, struct rd_error *err)
{
    char *path;
    if (asprintf(&path, "%s/.ringdump-doctor-XXXXXX", folder) < 0)
        return rd_fail_memory(err);
    if (!mkdtemp(path)) {
        int rc = rd_fail_errno(err, "create a folder in %s", folder);
        free(path);
        return rc;
    }
    int rc = write_run(path, warnings, err);
    if (rc == 0)
        rc = verify_run(path, err);
    rd_placeholders_place();
    if (nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS) != 0 && rc == 0)
        rc = rd_fail_errno(err, "remove %s", path);
    rd_placeholders_remove();
    free(path);
    return rc;
}
