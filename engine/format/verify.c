/* Checking every checksum of a run: index frames, payload, segment headers and attachments. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "format/segment.h"
#include "format/verify.h"

#define MAX_LISTED 100

struct check {
    struct rd_run *run;
    const struct rd_progress *progress;
    json_t *problems;
    uint64_t problem_count, records, bytes, segments;
    uint64_t payloads[RD_PAYLOAD_DAMAGED + 1];
    bool shows_lost; /* A lost payload is in a step that no later attempt has replaced. */
};

static void add_problem(const char *message, void *arg)
{
    struct check *check = arg;
    if (check->problem_count++ < MAX_LISTED)
        json_array_append_new(check->problems, json_string(message));
}

static void add_file_problem(struct check *check, struct rd_name path, const char *trouble)
{
    struct rd_error problem;
    rd_error_set(&problem, -EBADMSG, false, "%s: %s", path.text, trouble);
    add_problem(problem.message, check);
}

static int check_record(struct check *check, struct rd_cursor *c, struct rd_error *err)
{
    const struct rd_record *r = &c->record;
    struct rd_payload_reader *p = &c->payload;
    struct rd_error problem;
    uint32_t state = r->payload;
    int rc = 0;
    if (state == RD_PAYLOAD_DAMAGED) /* An empty read fails with the reason. */
        rc = rd_cursor_read(c, 0, NULL, 0, &problem);
    size_t extents = state == RD_PAYLOAD_PRESENT ? p->extent_count : 0;
    for (size_t i = 0; i < extents && rc == 0; i++) {
        const unsigned char *bytes;
        rc = rd_payload_view(p, &p->extents[i], &bytes);
        if (rc < 0)
            rc = rd_payload_explain(p, &p->extents[i], r->name, rc, &problem);
        check->bytes += p->extents[i].nbytes;
    }
    if (rc < 0 && rc != -EBADMSG && rc != -EIO)
        return rd_fail_with(err, &problem);
    if (rc < 0)
        add_problem(problem.message, check);
    check->payloads[rc < 0 ? RD_PAYLOAD_DAMAGED : state]++;
    return rd_progress_tell(check->progress, check->records++, check->run->status.records, err);
}

static int check_records(struct check *check, struct rd_error *err)
{
    struct rd_cursor *c;
    const struct rd_record *record;
    struct rd_filter all = {.size = sizeof(all), .flags = RD_FILTER_ALL_ATTEMPTS};
    int rc = rd_cursor_open(&c, check->run, &all, err);
    while (rc >= 0 && (rc = rd_cursor_next(c, &record, err)) > 0)
        rc = check_record(check, c, err);
    rd_cursor_close(c);
    return rc;
}

static int find_shown_loss(struct check *check, struct rd_error *err)
{
    struct rd_cursor *c;
    const struct rd_record *record;
    int rc = rd_cursor_open(&c, check->run, NULL, err);
    while (rc >= 0 && !check->shows_lost && (rc = rd_cursor_next(c, &record, err)) > 0)
        check->shows_lost = record->payload == RD_PAYLOAD_LOST;
    rd_cursor_close(c);
    return rd_min(rc, 0);
}

static int check_segments(struct check *check, const struct rd_rank *rank, struct rd_error *err)
{
    struct rd_run *run = check->run;
    struct rd_numbers numbers;
    struct rd_name path = rd_file_name(RD_FILE_RANK, rank->number);
    int rc = rd_folder_list(run->fd, path.text, RD_FILE_SEALED, &numbers);
    for (size_t i = 0; i < numbers.count && rc == 0; i++) {
        path = rd_file_path(rank->number, RD_FILE_SEALED, numbers.items[i]);
        int fd = rd_open_at(run->fd, path.text, O_RDONLY | O_NONBLOCK, 0);
        if (fd >= 0) {
            rc = rd_segment_check(fd);
            close(fd);
        } else if (errno != ENOENT) { /* A live writer may have evicted the segment since the listing. */
            rc = -errno;
        }
        if (rc == -EBADMSG) {
            add_file_problem(check, path, "its header or its size is wrong");
            rc = 0;
        }
        check->segments++;
    }
    free(numbers.items);
    return rc < 0 ? rd_fail_os(err, rc, "read %s/%s", run->path, path.text) : 0;
}

static int check_indexes(struct check *check, struct rd_rank *rank, struct rd_error *err)
{
    if (rank->missing_files)
        add_file_problem(check, rd_file_name(RD_FILE_RANK, rank->number), "an index file is missing");
    if (rank->unindexed_segment)
        add_file_problem(check, rd_file_path(rank->number, RD_FILE_SEALED, rank->unindexed_segment),
                         "no index file names it, so its index file is missing, or it is from another run");
    for (struct rd_index_file *file = rank->files; file < rank->files + rank->file_count; file++) {
        struct rd_index index;
        bool unread = file->summary.first_step > file->summary.last_step; /* The cursor had no need of it. */
        int rc = unread ? rd_run_load(check->run, rank, file, &index, err) : 0;
        if (rc < 0)
            return rc;
        if (rc > 0)
            rd_index_free(&index);
        if (file->damaged)
            add_file_problem(check, rd_file_path(rank->number, RD_FILE_INDEX, file->header.number),
                             file->foreign ? file->foreign : "a part of it is damaged, so records may be missing");
    }
    return 0;
}

static int keep_warning(json_t *event, void *warnings)
{
    const char *type = json_string_value(json_object_get(event, "event"));
    if (type && (!strcmp(type, "warning") || !strcmp(type, "error")) && json_array_size(warnings) < MAX_LISTED)
        json_array_append(warnings, json_object_get(event, "message"));
    return 0;
}

static int check_run(struct check *check, json_t *warnings, struct rd_error *err)
{
    struct rd_run *run = check->run;
    int rc = check_records(check, err);
    if (rc == 0 && check->payloads[RD_PAYLOAD_LOST] && run->status.complete)
        rc = find_shown_loss(check, err);
    for (size_t i = 0; i < run->rank_count && rc == 0; i++) {
        rc = check_segments(check, &run->ranks[i], err);
        if (rc == 0)
            rc = check_indexes(check, &run->ranks[i], err);
    }
    if (rc == 0)
        rc = rd_run_check_attachments(run, add_problem, check, err);
    if (rc == 0)
        rc = rd_run_event_objects(run, NULL, keep_warning, warnings, err);
    return rc;
}

static int verdict_of(const struct check *check)
{
    if (check->problem_count)
        return RD_FOUND;
    if (!check->run->status.complete || check->shows_lost || check->payloads[RD_PAYLOAD_EVICTED])
        return RD_INCOMPLETE;
    return RD_CLEAN;
}

static json_t *report_of(const struct check *check, json_t *warnings)
{
    static const char *const verdicts[] = {
        [RD_CLEAN] = "clean", [RD_FOUND] = "damaged", [RD_INCOMPLETE] = "incomplete"};
    json_t *payloads = json_object();
    for (uint32_t state = 0; state < rd_countof(check->payloads); state++)
        json_object_set_new(payloads, rd_payload_name(state), json_integer((json_int_t)check->payloads[state]));
    return json_pack("{ss sI sI sI so sI sO sO so}", "verdict", verdicts[verdict_of(check)], "records",
                     (json_int_t)check->records, "bytes", (json_int_t)check->bytes, "segments",
                     (json_int_t)check->segments, "payloads", payloads, "problem_count",
                     (json_int_t)check->problem_count, "problems", check->problems, "warnings", warnings, "status",
                     rd_status_json(&check->run->status));
}

int rd_verify_run(const char *path, const struct rd_progress *progress, json_t **answer, struct rd_error *err)
{
    struct check check = {.progress = progress};
    int rc = rd_run_open(&check.run, path, err);
    if (rc < 0)
        return rc;
    check.problems = json_array();
    json_t *warnings = json_array();
    rc = check_run(&check, warnings, err);
    if (rc >= 0) {
        *answer = report_of(&check, warnings);
        rc = *answer ? verdict_of(&check) : rd_fail_memory(err);
    }
    json_decref(warnings);
    json_decref(check.problems);
    rd_run_close(check.run);
    return rc;
}
