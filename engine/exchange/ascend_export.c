/* Export to Ascend's tree: gathering a step's records into calls of ops, and naming their files. */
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
    return kind == RD_KIND_INPUT || kind == RD_KIND_GRAD_OUTPUT ? RD_INPUTS
           : kind == RD_KIND_WORKSPACE                          ? RD_WORKSPACES
                                                                : RD_OUTPUTS;
}

static char *put_name(char *out, const char *name)
{
    for (; *name; name++)
        *out++ = (char)((unsigned char)*name <= ' ' || strchr("./\\\x7f", *name) ? '_' : *name);
    *out = 0;
    return out;
}

/* If a name is too long for the folder, put a number in its place, and say so in the folder's mapping.csv. */
static int shorten(struct rd_export *e, const char *folder, char *name, size_t room, struct rd_error *err)
{
    if (strlen(name) <= room)
        return 0;
    char path[PATH_MAX + 2 * NAME_MAX], line[LONG_NAME_BYTES + 32];
    int start = snprintf(line, 32, "%" PRIu64 ",", rd_kernels()->checksum(name, strlen(name))), length = start;
    for (const char *c = name; *c; c++) /* The name stays one cell, and no formula. */
        line[length++] = (char)(strchr(c == name ? ",\"=+-@" : ",\"", *c) ? '_' : *c);
    line[length++] = '\n';
    snprintf(name, 32, "%.*s", start - 1, line);
    int at = snprintf(path, PATH_MAX, "%s/%s", e->root, folder);
    int rc = at < PATH_MAX ? rd_make_folders(path, 0700) : -ENAMETOOLONG;
    if (rc < 0)
        return rd_fail_os(err, rc, "create the folder %s", path);
    snprintf(path + at, NAME_MAX, "/%s", name);
    if (access(path, F_OK) == 0)
        return 0;
    snprintf(path + at, NAME_MAX, "/mapping.csv");
    int fd = rd_open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW, 0600);
    rc = fd < 0 ? -errno : rd_write_all(fd, line, (size_t)length, 0);
    rd_fd_close(fd);
    return rc < 0 ? rd_fail_os(err, rc, "write %s", path) : 0;
}

static int name_folder(struct rd_export *e, const struct rd_kept *k, char folder[2 * NAME_MAX], struct rd_error *err)
{
    char model[RD_MAX_NAME_BYTES + 1];
    const struct rd_tap_entry *tap = rd_kept_tap(e->batch, k);
    bool needs_one = !*tap->model && !*tap->op_type && e->batch->run->status.last_step > 0; /* To keep its step. */
    put_name(model, needs_one ? "unnamed" : tap->model);
    int length =
        snprintf(folder, 64, "%s/%u", e->start, e->batch->run->rank_count > 1 || k->rank ? k->rank : k->device_index);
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
    op->time_us = rd_max(last->time_ns / 1000, op->time_us + 1); /* So names are unique, and sort in execution order. */
    char *end = stpcpy(put_name(name, *tap->op_type ? tap->op_type : "Tensor"), backward ? "Grad." : ".");
    snprintf(put_name(end, op->name), 64, ".%u.%u.%" PRIu64, last->task_id, last->stream_id, op->time_us);
    int rc = name_folder(e, last, folder, err);
    if (rc == 0)
        rc = shorten(e, folder, name, NAME_MAX - (statistics ? 4 : 0), err);
    if (rc == 0 && tensors)
        rc = rd_export_file(e, folder, name, rd_ascend_fill_tensors, op, err);
    memcpy(strchr(name, 0), ".csv", 5);
    return rc == 0 && statistics ? rd_export_file(e, folder, name, rd_ascend_fill_statistics, op, err) : rc;
}

/* Take the chain of records that ends with this one. Any whose place is taken begins the next file. */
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
            bool fits = tap->index < RD_ASCEND_MOST_TENSORS, present = k->payload == RD_PAYLOAD_PRESENT;
            if (fits && op->records[side][tap->index])
                break;

            if (fits) {
                op->records[side][tap->index] = k;
                op->counts[side] = rd_max(op->counts[side], tap->index + 1);
                tensors |= present;
                statistics |= !present && k->has_stats && side != RD_WORKSPACES;
            }
        }
        rc = tensors || statistics ? write_op(e, op, last, tensors, statistics, err) : 0;
        for (int side = 0; side < RD_SIDE_END; op->counts[side++] = 0)
            memset((void *)op->records[side], 0, op->counts[side] * sizeof(struct rd_kept *));
    }
    return rc;
}

/* Each record's `next` becomes the one before it in its call, and its `key` whether it is that call's last. */
static int write_step(struct rd_export *e, struct rd_error *err)
{
    struct rd_ascend_op *op = calloc(1, sizeof(*op));
    uint32_t *lasts = calloc(e->count, sizeof(*lasts));
    int rc = op && lasts ? 0 : -ENOMEM;
    for (uint32_t i = 0; i < e->count && rc >= 0; i++) {
        struct rd_kept *k = e->step[i];
        const struct rd_tap_entry *tap = rd_kept_tap(e->batch, k);
        rc = rd_number_key(e->names, "%s" RD_NOT_TEXT "%s" RD_NOT_TEXT "%s" RD_NOT_TEXT "%d %u", tap->model,
                           tap->op_type, tap->name, rd_kind_gradient(tap->kind), k->call);
        if (rc < 0)
            break;
        k->key = true;
        k->next = lasts[rc] - 1;
        if (lasts[rc])
            e->step[k->next]->key = false;
        lasts[rc] = i + 1;
    }
    rc = rc < 0 ? rd_fail_memory(err) : 0;
    for (uint32_t i = 0; i < e->count && rc == 0; i++)
        rc = e->step[i]->key ? write_chain(e, op, i, err) : 0;
    for (uint32_t i = 0; i < e->count; i++) {
        const struct rd_kept *k = e->step[i];
        const struct rd_tap_entry *tap = rd_kept_tap(e->batch, k);
        bool in_csv = k->payload == RD_PAYLOAD_STATS_ONLY && k->has_stats && tap->kind != RD_KIND_WORKSPACE;
        ++*(tap->index < RD_ASCEND_MOST_TENSORS && (in_csv || k->payload == RD_PAYLOAD_PRESENT) ? &e->records
                                                                                                : &e->left_out);
    }
    free(lasts);
    free(op);
    return rc;
}

static int note_stats(json_t *event, void *arg)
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
    int rc =
        rd_cursor_open(&c, e->batch->run, &(struct rd_filter){sizeof(struct rd_filter), RD_FILTER_ALL_ATTEMPTS}, err);
    if (rc == 0)
        rc = rd_cursor_next(c, &first, err);
    time_t start = first ? (time_t)(first->time_ns / RD_SECOND) : 0;
    struct tm parts;
    strftime(e->start, sizeof(e->start), "%Y%m%d%H%M%S", localtime_r(&start, &parts));
    rd_cursor_close(c);
    return rc < 0 ? rc : rd_run_event_objects(e->batch->run, NULL, note_stats, e, err);
}

const struct rd_export_format rd_ascend_format = {"ascend", begin, write_step};
