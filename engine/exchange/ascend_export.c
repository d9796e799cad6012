/* Export to Ascend's tree: gathering a step's records into calls of ops, and naming their files.
 * An op's records share a file, so this format has no parts, and holds all the records of a step in memory. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "exchange/ascend_op.h"
#include "policy/acl.h"
#include "policy/values.h"
#include "stats/stats.h"

#define LONG_NAME_BYTES (3 * RD_MAX_NAME_BYTES)

/* An op's backward is an op of its own, whose inputs are the gradients of the outputs. */
static enum rd_ascend_side side_of(uint32_t kind)
{
    if (kind == RD_KIND_INPUT || kind == RD_KIND_GRAD_OUTPUT)
        return RD_INPUTS;
    return kind == RD_KIND_WORKSPACE ? RD_WORKSPACES : RD_OUTPUTS;
}

static char *put_name(char *out, const char *name)
{
    for (; *name; name++) {
        bool forbidden = (unsigned char)*name <= ' ' || strchr("./\\\x7f", *name);
        *out++ = (char)(forbidden ? '_' : *name);
    }
    *out = 0;
    return out;
}

/* If a name is too long for the folder, put a number in its place, and say so in the folder's mapping.csv. */
static int shorten(struct rd_export *e, const char *folder, char *name, size_t room, struct rd_error *err)
{
    if (strlen(name) <= room)
        return 0;
    char path[PATH_MAX + 2 * NAME_MAX], line[LONG_NAME_BYTES + 32];
    int start = snprintf(line, 32, "%" PRIu64 ",", rd_kernels()->checksum(name, strlen(name)));
    int length = start;
    for (const char *c = name; *c; c++) {
        bool splits_cell = *c == ',' || *c == '"';
        bool begins_formula = c == name && strchr("=+-@", *c);
        line[length++] = (char)(splits_cell || begins_formula ? '_' : *c);
    }
    line[length++] = '\n';
    snprintf(name, 32, "%.*s", start - 1, line);
    int at = snprintf(path, PATH_MAX, "%s/%s", e->root, folder);
    int rc = at < PATH_MAX ? rd_make_folders(path, rd_folder_mode(e->file_mode)) : -ENAMETOOLONG;
    if (rc < 0)
        return rd_fail_os(err, rc, "create the folder %s", path);
    snprintf(path + at, NAME_MAX, "/%s", name);
    if (access(path, F_OK) == 0)
        return 0;
    snprintf(path + at, NAME_MAX, "/mapping.csv");
    int fd = rd_open_output(path, O_APPEND | O_NOFOLLOW, e->file_mode);
    rc = fd < 0 ? -errno : rd_write_all(fd, line, (size_t)length, 0);
    rd_fd_close(fd);
    return rc < 0 ? rd_fail_os(err, rc, "write %s", path) : 0;
}

static int name_folder(struct rd_export *e, const struct rd_kept *k, char folder[2 * NAME_MAX], struct rd_error *err)
{
    char model[RD_MAX_NAME_BYTES + 1];
    const struct rd_tap_entry *tap = rd_kept_tap(e->batch, k);
    const struct rd_run *run = e->batch->reading.run;
    /* Only a path with a model in it has a step, so a plain tensor in a run of several steps gets a model's name. */
    bool needs_model = !*tap->model && !*tap->op_type && run->status.last_step > 0;
    put_name(model, needs_model ? "unnamed" : tap->model);
    uint32_t device = run->rank_count > 1 || k->rank ? k->rank : k->device_index;
    int length = snprintf(folder, 64, "%s/%u", e->start, device);
    int rc = shorten(e, folder, model, NAME_MAX, err);
    if (*model)
        snprintf(folder + length, NAME_MAX + 64, "/%.255s/0/%" PRId64, model, k->step);
    return rc;
}

static int write_op(struct rd_export *e, struct rd_ascend_op *op, const struct rd_kept *last, bool tensors,
                    bool statistics, struct rd_error *err)
{
    const struct rd_tap_entry *tap = rd_kept_tap(e->batch, last);
    bool backward = rd_kind_gradient(tap->kind);
    char folder[2 * NAME_MAX], name[LONG_NAME_BYTES];
    snprintf(op->name, sizeof(op->name), "%s%s", tap->name, backward ? "_grad" : "");
    /* Times rise strictly, so that names are unique and sort in execution order. */
    op->time_us = rd_max(last->time_ns / 1000, op->time_us + 1);
    char *end = put_name(name, *tap->op_type ? tap->op_type : "Tensor");
    end = stpcpy(end, backward ? "Grad." : ".");
    end = put_name(end, op->name);
    snprintf(end, 64, ".%u.%u.%" PRIu64, last->task_id, last->stream_id, op->time_us);
    int rc = name_folder(e, last, folder, err);
    if (rc == 0)
        rc = shorten(e, folder, name, NAME_MAX - (statistics ? 4 : 0), err);
    if (rc == 0 && tensors)
        rc = rd_export_file(e, folder, name, rd_ascend_fill_tensors, op, err);
    memcpy(strchr(name, 0), ".csv", 5);
    if (rc == 0 && statistics)
        rc = rd_export_file(e, folder, name, rd_ascend_fill_statistics, op, err);
    return rc;
}

static void clear_op(struct rd_ascend_op *op)
{
    for (int side = 0; side < RD_SIDE_END; side++) {
        memset((void *)op->records[side], 0, op->counts[side] * sizeof(struct rd_kept *));
        op->counts[side] = 0;
    }
}

/* Write the chain of records that ends at `at`. A record whose side and index are taken begins the next file. */
static int write_chain(struct rd_export *e, struct rd_ascend_op *op, uint32_t at, struct rd_error *err)
{
    int rc = 0;
    while (at != RD_NONE && rc == 0) {
        const struct rd_kept *last = e->step[at];
        bool tensors = false, statistics = false;
        for (; at != RD_NONE; at = e->step[at]->next) {
            struct rd_kept *k = e->step[at];
            const struct rd_tap_entry *tap = rd_kept_tap(e->batch, k);
            enum rd_ascend_side side = side_of(tap->kind);
            if (tap->index >= RD_ASCEND_MAX_TENSORS)
                continue;
            if (op->records[side][tap->index])
                break;
            op->records[side][tap->index] = k;
            op->counts[side] = rd_max(op->counts[side], tap->index + 1);
            if (k->payload == RD_PAYLOAD_PRESENT)
                tensors = true;
            else if (k->has_stats && side != RD_WORKSPACES)
                statistics = true;
        }
        if (tensors || statistics)
            rc = write_op(e, op, last, tensors, statistics, err);
        clear_op(op);
    }
    return rc;
}

/* Chain the records of each call. A record's `next` becomes the one before it in its call, and its `key` says whether
 * it is that call's last. Returns false for lack of memory. */
static bool chain_calls(struct rd_export *e)
{
    uint32_t *lasts = calloc(e->count, sizeof(*lasts)); /* By call: 1 + its last record so far, or 0. */
    if (!lasts)
        return false;
    for (uint32_t i = 0; i < e->count; i++) {
        struct rd_kept *k = e->step[i];
        const struct rd_tap_entry *tap = rd_kept_tap(e->batch, k);
        int call = rd_table_addf(&e->names, "%s" RD_NOT_TEXT "%s" RD_NOT_TEXT "%s" RD_NOT_TEXT "%d %u %u", tap->model,
                                 tap->op_type, tap->name, rd_kind_gradient(tap->kind), k->phase, k->call);
        if (call < 0) {
            free(lasts);
            return false;
        }
        k->key = true;
        k->next = RD_NONE;
        if (lasts[call]) {
            k->next = lasts[call] - 1;
            e->step[k->next]->key = false;
        }
        lasts[call] = i + 1;
    }
    free(lasts);
    return true;
}

static bool was_written(const struct rd_export *e, const struct rd_kept *k)
{
    const struct rd_tap_entry *tap = rd_kept_tap(e->batch, k);
    bool in_csv = k->payload == RD_PAYLOAD_STATS_ONLY && k->has_stats && tap->kind != RD_KIND_WORKSPACE;
    return tap->index < RD_ASCEND_MAX_TENSORS && (in_csv || k->payload == RD_PAYLOAD_PRESENT);
}

static int write_step(struct rd_export *e, struct rd_error *err)
{
    struct rd_ascend_op *op = calloc(1, sizeof(*op));
    int rc = op && chain_calls(e) ? 0 : rd_fail_memory(err);
    for (uint32_t i = 0; i < e->count && rc == 0; i++)
        if (e->step[i]->key)
            rc = write_chain(e, op, i, err);
    for (uint32_t i = 0; i < e->count; i++)
        rd_export_count(e, was_written(e, e->step[i]));
    free(op);
    return rc;
}

static int read_chosen_stats(json_t *event, void *arg)
{
    if (strcmp(rd_json_text(event, "event"), "note") != 0 || strcmp(rd_json_text(event, "message"), "dump_stats") != 0)
        return 0;
    json_t *list = json_loads(rd_json_text(event, "detail"), JSON_DECODE_ANY, NULL);
    uint64_t bits;
    if (list && rd_value_choices(list, rd_acl_stat_names, "", &bits, NULL) == 0)
        ((struct rd_export *)arg)->chosen_stats = (uint32_t)bits;
    json_decref(list);
    return 0;
}

static int begin(struct rd_export *e, struct rd_error *err)
{
    struct rd_cursor *c;
    const struct rd_record *first = NULL;
    struct rd_filter all = {.size = sizeof(all), .flags = RD_FILTER_ALL_ATTEMPTS};
    int rc = rd_cursor_open(&c, e->batch->reading.run, &all, err);
    if (rc == 0)
        rc = rd_cursor_next(c, &first, err);
    time_t start = first ? (time_t)(first->time_ns / RD_SECOND) : 0;
    struct tm parts;
    strftime(e->start, sizeof(e->start), "%Y%m%d%H%M%S", localtime_r(&start, &parts));
    rd_cursor_close(c);
    return rc < 0 ? rc : rd_run_event_objects(e->batch->reading.run, &all, read_chosen_stats, e, err);
}

const struct rd_export_format rd_ascend_format = {.name = "ascend", .begin = begin, .write_step = write_step};
