#include "exchange/export.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/text.h"
#include "present/answers.h"
#include "stats/stats.h"

#define PART_BYTES (24 * RD_MIB) /* Of records in memory, without their payloads. */
#define MAX_LISTED 100

/* Records are counted only once their file is whole, and one file may hold all of the run. */
static int tell_progress(const struct rd_export *e, struct rd_error *err)
{
    return rd_progress_tell(e->sweep.progress, rd_max(e->records, e->payloads_copied), e->sweep.total, err);
}

static int fill_file(struct rd_export *e, const char *path, rd_export_fill fill, void *arg, struct rd_error *err)
{
    int fd = rd_open_output(path, O_EXCL, e->file_mode);
    if (fd < 0 && errno == EEXIST)
        return rd_fail(err, -EEXIST, "%s exists, and an export overwrites nothing", path);
    if (fd < 0)
        return rd_fail_errno(err, "create %s", path);
    FILE *out = fdopen(fd, "w");
    int rc = out ? fill(e, out, arg, err) : rd_fail_memory(err);
    if (rc == 0 && (fflush(out) != 0 || ferror(out)))
        rc = rd_fail_errno(err, "write %s", path);
    int closed = out ? fclose(out) : close(fd);
    if (closed != 0 && rc == 0)
        rc = rd_fail_errno(err, "write %s", path);
    if (rc)
        unlink(path);
    return rc;
}

int rd_export_file(struct rd_export *e, const char *folder, const char *name, rd_export_fill fill, void *arg,
                   struct rd_error *err)
{
    char path[PATH_MAX];
    if ((size_t)snprintf(path, sizeof(path), "%s/%s/%s", e->root, folder, name) >= sizeof(path))
        return rd_fail(err, -ENAMETOOLONG, "the path of %s under %s is too long", name, e->root);
    char *slash = strrchr(path, '/');
    *slash = 0;
    int rc = access(path, F_OK) == 0 ? 0 : rd_make_folders(path, rd_folder_mode(e->file_mode));
    if (rc < 0)
        return rd_fail_os(err, rc, "create the folder %s", path);
    *slash = '/';
    do
        rc = fill_file(e, path, fill, arg, err);
    while (rc == RD_EXPORT_AGAIN);
    if (rc < 0)
        return rc;
    if (rc == 0)
        e->files++;
    return tell_progress(e, err);
}

static void write_widened(uint32_t dtype, const unsigned char *bytes, uint64_t nbytes, FILE *out)
{
    double wide[1024];
    float narrow[rd_countof(wide)];
    size_t size = rd_dtype_bytes(dtype);
    while (nbytes) {
        size_t count = rd_min(nbytes / size, rd_countof(wide));
        rd_kernels()->widen(dtype, bytes, count, wide);
        for (size_t i = 0; i < count; i++)
            narrow[i] = (float)wide[i];
        fwrite(narrow, sizeof(float), count, out);
        bytes += count * size;
        nbytes -= count * size;
    }
}

int rd_export_payload(struct rd_export *e, struct rd_kept *k, bool widened, FILE *out, struct rd_error *err)
{
    const unsigned char *bytes;
    struct rd_error problem;
    for (uint64_t at = 0, nbytes; at < k->nbytes && !ferror(out); at += nbytes) {
        int rc = rd_kept_view(e->batch, k, at, &bytes, &nbytes, &problem);
        if (rc == -EBADMSG || rc == -ENOENT || rc == -EIO) {
            k->payload = RD_PAYLOAD_DAMAGED;
            if (json_array_size(e->problems) < MAX_LISTED)
                rd_say(e->problems, "%s", problem.message);
            return RD_EXPORT_AGAIN;
        }
        if (rc < 0)
            return rd_fail_with(err, &problem);
        if (widened)
            write_widened(k->dtype, bytes, nbytes, out);
        else
            fwrite(bytes, 1, nbytes, out);
    }
    e->payloads_copied++;
    return ferror(out) ? 0 : tell_progress(e, err); /* fill_file reports that error, and needs its errno. */
}

void rd_export_name(struct rd_export *e, const struct rd_kept *k, char name[RD_EXPORT_NAME_BYTES])
{
    const struct rd_tap_entry *tap = rd_kept_tap(e->batch, k);
    const char *kind = tap->kind == RD_KIND_TENSOR ? "" : rd_kind_text(tap->kind);
    const char *model = rd_table_find(&e->batch->reading.catalog.models, tap->model) > 0 ? tap->model : "";
    const char *phase = k->phase == e->main_phase ? "" : rd_phase_name(k->phase);
    /* "%.0u" prints nothing for 0. */
    int length = snprintf(name, RD_EXPORT_NAME_BYTES, "%s%s%s%s%s%s%.0u%s%s%s%.0u", model, *model ? "." : "", tap->name,
                          *kind ? "." : "", kind, tap->index ? "." : "", tap->index, *phase ? "." : "", phase,
                          k->call ? ".call" : "", k->call);
    for (uint64_t seq = k->seq; rd_table_find(&e->names, name) >= 0 || !strcmp(name, "__metadata__"); seq++)
        snprintf(name + length, 32, ".seq%" PRIu64, seq);
    e->lacks_memory |= rd_table_add(&e->names, name) < 0;
}

/* Otherwise a step has one name, though what a resumed job dumped before its first step may lie beside older records.
 */
static bool keeps_attempts_apart(const struct rd_export *e)
{
    return (e->batch->reading.filter.flags & (RD_FILTER_ALL_ATTEMPTS | RD_FILTER_ATTEMPT)) == RD_FILTER_ALL_ATTEMPTS;
}

struct rd_name rd_export_step_name(const struct rd_export *e)
{
    struct rd_name name;
    bool several = keeps_attempts_apart(e);
    int length = snprintf(name.text, sizeof(name.text), several ? "step-%06" PRId64 ".attempt-%u" : "step-%06" PRId64,
                          e->step[0]->step, e->step[0]->attempt);
    if (e->part)
        snprintf(name.text + length, sizeof(name.text) - (size_t)length, ".part-%u", e->part);
    return name;
}

char *rd_export_json(struct rd_export *e, const struct rd_kept *k, const char *key, const char *value)
{
    struct rd_copy *copy = rd_copy_of_kept(e->batch, k);
    uint32_t flags = rd_kept_tap(e->batch, k)->flags;
    json_t *members = json_pack("{ss* so*}", key, k->payload == RD_PAYLOAD_PRESENT ? value : NULL, "tap_flags",
                                flags ? json_integer(flags) : NULL);
    char *json = copy && members ? rd_record_text_with(&copy->record, members) : NULL;
    json_decref(members);
    free(copy);
    return json;
}

static int by_step(const void *left, const void *right)
{
    const struct rd_kept *a = left, *b = right;
    if (a->step != b->step)
        return a->step < b->step ? -1 : 1;
    if (a->attempt != b->attempt)
        return a->attempt < b->attempt ? -1 : 1;
    return (a->seq > b->seq) - (a->seq < b->seq);
}

/* Fill e->step with the records from `first` on that go into the same file or folder. */
static void select_step(struct rd_export *e, size_t first)
{
    struct rd_kept *records = e->batch->records;
    e->count = 0;
    for (size_t i = first; i < e->batch->count; i++) {
        bool is_other_attempt = records[i].attempt != records[first].attempt;
        if (records[i].step != records[first].step || (is_other_attempt && keeps_attempts_apart(e)))
            break;
        e->step[e->count++] = &records[i];
    }
}

/* Remember the step's attempt if it has a shard. Returns false for lack of memory. */
static bool note_shards(struct rd_export *e)
{
    for (size_t i = 0; i < e->count; i++) {
        const struct rd_kept *k = e->step[i];
        if (!rd_kept_facts(e->batch, k)->place)
            continue;
        if (!rd_grow(&e->shards, &e->shard_capacity, e->shard_count + 1, sizeof(*e->shards)))
            return false;
        e->shards[e->shard_count++] = (struct rd_step_attempt){.step = k->step, .attempt = k->attempt};
        break;
    }
    return true;
}

static int by_step_and_attempt(const void *left, const void *right)
{
    const struct rd_step_attempt *a = left, *b = right;
    if (a->step != b->step)
        return a->step < b->step ? -1 : 1;
    return (a->attempt > b->attempt) - (a->attempt < b->attempt);
}

/* The first step whose shards come from different attempts, or -1. With all attempts, the file names say which. */
static int64_t first_mixed_step(const struct rd_export *e)
{
    if (!e->shard_count || e->batch->reading.filter.flags & RD_FILTER_ALL_ATTEMPTS)
        return -1;
    qsort(e->shards, e->shard_count, sizeof(*e->shards), by_step_and_attempt);
    for (size_t i = 1; i < e->shard_count; i++)
        if (e->shards[i].step == e->shards[i - 1].step && e->shards[i].attempt != e->shards[i - 1].attempt)
            return e->shards[i].step;
    return -1;
}

static int write_batch(struct rd_sweep *sweep, struct rd_error *err)
{
    struct rd_export *e = (struct rd_export *)sweep;
    struct rd_batch *b = e->batch;
    if (!rd_grow(&e->step, &e->capacity, b->count, sizeof(*e->step)))
        return rd_fail_memory(err);
    if (b->count)
        qsort(b->records, b->count, sizeof(*b->records), by_step);
    int rc = 0;
    for (size_t first = 0; first < b->count && rc == 0; first += e->count) {
        select_step(e, first);
        const struct rd_kept *k = e->step[0];
        bool continues = k->step == e->last_step && k->rank == e->last_rank;
        if (!continues)
            e->part = 0;
        else if (first == 0)
            e->part++;
        e->last_step = k->step;
        e->last_rank = k->rank;
        rd_table_free(&e->names);
        rc = note_shards(e) ? e->format->write_step(e, err) : rd_fail_memory(err);
        if (rc == 0 && e->lacks_memory)
            rc = rd_fail_memory(err);
        for (size_t i = 0; i < e->count; i++)
            if (e->step[i]->payload == RD_PAYLOAD_DAMAGED)
                e->damaged++;
    }
    return rc;
}

static int write_in_parts(struct rd_sweep *sweep, int64_t step, struct rd_error *err)
{
    struct rd_batch *batch = sweep->batches;
    struct rd_batch_reader reader;
    int rc = rd_batch_open(&reader, batch, step, step, err);
    for (bool has_more = true; has_more && rc == 0;) {
        int read = rd_batch_read(sweep, &reader, PART_BYTES, err);
        has_more = read > 0;
        rc = read < 0 ? read : write_batch(sweep, err);
        sweep->done += batch->count;
    }
    rd_cursor_close(reader.cursor);
    return rc;
}

static int sync_root(const struct rd_export *e, struct rd_error *err)
{
    int root = rd_open_at(AT_FDCWD, e->root, O_RDONLY | O_DIRECTORY, 0);
    if (root < 0)
        return 0;
    int rc = syncfs(root) < 0 ? rd_fail_errno(err, "sync %s", e->root) : 0;
    rd_fd_close(root);
    return rc;
}

static int sweep_ranks(struct rd_export *e, struct rd_error *err)
{
    struct rd_filter *filter = &e->batch->reading.filter;
    if (filter->flags & RD_FILTER_RANK)
        return rd_sweep_run(&e->sweep, err);
    filter->flags |= RD_FILTER_RANK;
    int rc = 0;
    for (size_t i = 0; i < e->batch->reading.run->rank_count && rc == 0; i++) {
        filter->rank = e->batch->reading.run->ranks[i].number;
        rc = rd_sweep_run(&e->sweep, err);
    }
    return rc;
}

static int write_run(struct rd_export *e, struct rd_error *err)
{
    int phase = rd_run_main_phase(e->batch->reading.run, &e->batch->reading.filter, err);
    if (phase < 0)
        return phase;
    e->main_phase = (uint32_t)phase;
    e->file_mode = rd_run_file_mode(e->batch->reading.run);
    int rc = e->format->begin ? e->format->begin(e, err) : 0;
    if (rc == 0)
        rc = sweep_ranks(e, err);
    if (rc == 0 && e->files)
        rc = sync_root(e, err);
    if (rc == 0 && !e->sweep.done)
        return rd_fail(err, -ENOENT, "no record of %s matches%s", rd_quote(e->batch->reading.run->path).text,
                       e->batch->reading.run->status.damaged_files ? ", but the run is damaged (see `ringdump verify`)"
                                                                   : "");
    return rc;
}

static int make_answer(const struct rd_export *e, json_t **answer)
{
    json_t *summary = json_array();
    rd_say(summary, "Wrote %" PRIu64 " records to %s; files: %" PRIu64 ".", e->records, e->root, e->files);
    if (e->left_out)
        rd_say(summary,
               "%" PRIu64
               " records were left out, for lack of a payload that this format can hold (see `ringdump ls`).",
               e->left_out);
    if (e->damaged)
        rd_say(summary, "%" PRIu64 " payloads are damaged (see `ringdump verify`).", e->damaged);
    int64_t mixed_step = first_mixed_step(e);
    if (mixed_step >= 0)
        rd_say(summary,
               "The shards of step %" PRId64
               " come from different attempts, so they make no whole tensor (see --attempt).",
               mixed_step);
    rd_say_gaps(summary, e->batch->reading.run);
    rd_job_say_other_parts(summary, e->batch->reading.run->path);
    static const char *const verdicts[] = {
        [RD_CLEAN] = "clean", [RD_FOUND] = "damaged", [RD_INCOMPLETE] = "incomplete"};
    int verdict = RD_CLEAN;
    if (e->damaged)
        verdict = RD_FOUND;
    else if (e->left_out || mixed_step >= 0 || !e->batch->reading.run->status.complete)
        verdict = RD_INCOMPLETE;
    *answer = json_pack("{ss sI sI sI sI sO so so}", "verdict", verdicts[verdict], "records", (json_int_t)e->records,
                        "files", (json_int_t)e->files, "left_out", (json_int_t)e->left_out, "problem_count",
                        (json_int_t)e->damaged, "problems", e->problems, "summary", summary, "status",
                        rd_status_json(&e->batch->reading.run->status));
    return verdict;
}

static int choose_format(struct rd_export *e, const char *name, struct rd_error *err)
{
    static const struct rd_export_format *const formats[] = {&rd_npy_format, &rd_safetensors_format, &rd_ascend_format};
    for (size_t i = 0; i < rd_countof(formats); i++) {
        if (!strcasecmp(name, formats[i]->name)) {
            e->format = formats[i];
            return 0;
        }
    }
    return rd_fail(
        err, -EINVAL,
        "the format must be npy, safetensors or ascend, or in Python parquet, tensorboard or wandb, not \"%s\"", name);
}

int rd_export(const char *path, const char *format, const char *folder, const struct rd_filter *filter,
              const struct rd_progress *progress, char **json, struct rd_error *err)
{
    if (!format)
        return rd_fail_null(err, "format");
    if (!folder)
        return rd_fail_null(err, "folder");
    if (!json)
        return rd_fail_null(err, "json");
    struct rd_export e = {
        .sweep = {.visit = write_batch, .progress = progress},
        .root = folder,
        .last_step = -1,
        .problems = json_array(),
    };
    e.batch = e.sweep.batches;
    int rc = choose_format(&e, format, err);
    if (e.format != &rd_ascend_format) /* There, an op's records go into one file, so a step must be seen whole. */
        e.sweep.visit_large = write_in_parts;
    if (rc == 0 && !*folder)
        rc = rd_fail(err, -EINVAL, "the folder's path is empty");
    if (rc == 0)
        rc = rd_sweep_open(&e.sweep, path, filter, err);
    json_t *answer = NULL;
    struct rd_write_signals signals;
    rd_write_signals_block(&signals);
    if (rc == 0)
        rc = write_run(&e, err);
    if (rc == 0)
        rc = make_answer(&e, &answer);
    rd_write_signals_restore(&signals);
    rd_sweep_free(&e.sweep);
    rd_table_free(&e.names);
    json_decref(e.problems);
    free((void *)e.step);
    free(e.shards);
    return rd_answer_finish(rc, answer, json, err);
}
