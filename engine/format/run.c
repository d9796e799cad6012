/* Opening a run: its ranks, the ends of their index files, and what those say about missing records. */
#include "format/run.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "stats/stats.h"

/* A number that changes with a file or a folder. It is 0 if there is none. */
static uint64_t stamp_of(int folder, const char *name)
{
    struct stat s;
    if (fstatat(folder, name, &s, 0) < 0)
        return 0;
    uint64_t facts[] = {
        s.st_dev, s.st_ino, s.st_nlink, (uint64_t)s.st_size, (uint64_t)s.st_ctim.tv_sec, (uint64_t)s.st_ctim.tv_nsec};
    return rd_kernels()->checksum(facts, sizeof(facts));
}

/* The stamp of a rank's last index file, or of one after it. */
static uint64_t stamp_of_index(const struct rd_run *run, const struct rd_rank *rank, uint32_t after)
{
    uint32_t last = rank->file_count ? rank->files[rank->file_count - 1].header.number : 0;
    return stamp_of(run->fd, rd_file_path(rank->number, RD_FILE_INDEX, last + after).text);
}

static int scan_rank(struct rd_run *run, struct rd_rank *rank, bool locked_by_caller, struct rd_error *err)
{
    int rc = rd_folder_check_rank(run->path, run->fd, rank->number, err);
    if (rc < 0)
        return rc;
    /* Segments are listed first, so that a writer that comes and goes during the scan has indexed all of them. */
    struct rd_name name = rd_file_name(RD_FILE_RANK, rank->number);
    struct rd_numbers partials = {};
    rank->folder_stamp = stamp_of(run->fd, name.text);
    rc = rd_folder_list(run->fd, name.text, RD_FILE_SEALED, &rank->segments);
    if (rc == 0)
        rc = rd_folder_list(run->fd, name.text, RD_FILE_PARTIAL, &partials);
    if (rc < 0)
        return rd_fail_os(err, rc, "list %s/%s", run->path, name.text);
    uint32_t last_sealed = rd_numbers_last(&rank->segments);
    uint32_t last_partial = rd_numbers_last(&partials);
    free(partials.items);
    rc = rd_rank_scan(run, rank, locked_by_caller, err);
    if (rc < 0)
        return rc;
    rank->file_stamp = stamp_of_index(run, rank, 0);
    if (rd_attempts_list(rank) < 0)
        return rd_fail_memory(err);
    /* A partial segment may have been made ahead of its use, so it counts only where no index is left at all. */
    rank->unindexed_segment =
        rd_rank_unindexed_segment(rank, rank->file_count ? last_sealed : rd_max(last_sealed, last_partial));
    return 0;
}

/* How many of the numbers are at most `limit`. */
static size_t count_up_to(const struct rd_numbers *numbers, uint64_t limit)
{
    size_t low = 0, high = numbers->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (numbers->items[middle] <= limit)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Returns 1 if a record in the steps of this file has lost its segment. */
static int has_record_without_segment(struct rd_run *run, const struct rd_rank *rank, const struct rd_index_file *file,
                                      struct rd_error *err)
{
    struct rd_filter filter = {
        .size = sizeof(filter),
        .flags = RD_FILTER_RANK | RD_FILTER_ATTEMPT | RD_FILTER_STEPS,
        .rank = rank->number,
        .attempt = file->header.attempt,
        .first_step = file->summary.first_step,
        .last_step = file->summary.last_step,
    };
    struct rd_cursor *c;
    const struct rd_record *record;
    int rc = rd_cursor_open(&c, run, &filter, err);
    while (rc >= 0 && (rc = rd_cursor_next(c, &record, err)) > 0)
        if (record->payload == RD_PAYLOAD_DAMAGED && c->payload.segment && c->payload.fd == -ENOENT)
            break;
    rd_cursor_close(c);
    return rc;
}

/* Returns 1 if a segment with a record's payload is gone, and was not evicted. */
static int lacks_segment(struct rd_run *run, const struct rd_rank *rank, struct rd_error *err)
{
    uint64_t checked = rank->evicted_segments;
    for (const struct rd_index_file *file = rank->files; file < rank->files + rank->file_count; file++) {
        uint64_t last = file->summary.last_segment;
        if (last <= checked || file->summary.ending == RD_UNENDED)
            continue;
        size_t present = count_up_to(&rank->segments, last) - count_up_to(&rank->segments, checked);
        /* A gap in the numbers is no proof, since a writer removes a segment that ends up with no record. */
        int rc = present < last - checked ? has_record_without_segment(run, rank, file, err) : 0;
        if (rc)
            return rc;
        checked = last;
    }
    return 0;
}

static void count_rank(struct rd_status *status, const struct rd_rank *rank)
{
    if (rank->live)
        status->live_ranks++;
    else if (!rank->file_count)
        status->missing_ranks++;
    status->damaged_files += rank->missing_files;
    if (rank->unindexed_segment)
        status->damaged_files++;
    if (rank->lacks_segment)
        status->damaged_files++;
    status->evicted_files += (uint32_t)rank->evicted_indexes;
    for (size_t i = 0; i < rank->file_count; i++) {
        const struct rd_summary *s = &rank->files[i].summary;
        status->records += s->records;
        status->first_step = rd_min(status->first_step, s->first_step);
        status->last_step = rd_max(status->last_step, s->last_step);
        if (rank->files[i].damaged)
            status->damaged_files++;
    }
}

static void count_run(struct rd_run *run)
{
    struct rd_status *s = &run->status;
    *s = (struct rd_status){.first_step = INT64_MAX, .last_step = -1, .ranks = (uint32_t)run->rank_count};
    uint32_t world_size = 0;
    for (size_t r = 0; r < run->rank_count; r++) {
        count_rank(s, &run->ranks[r]);
        for (size_t i = 0; i < run->ranks[r].file_count; i++)
            world_size = rd_max(world_size, run->ranks[r].files[i].header.world_size);
    }
    s->missing_ranks += world_size;
    for (size_t r = 0; r < run->rank_count; r++)
        if (run->ranks[r].number < world_size)
            s->missing_ranks--;
}

static int count_attempt_gaps(struct rd_run *run, struct rd_rank *rank, struct rd_attempt *attempt,
                              const struct rd_filter *filter, struct rd_error *err)
{
    if (!rd_filter_wants_attempt(filter, attempt->number))
        return 0;
    struct rd_replaced_gaps replaced = {};
    int rc = rd_filter_names_attempts(filter) ? 0 : rd_attempts_find_replaced_gaps(run, rank, attempt, &replaced, err);
    struct rd_status *s = &run->status;
    s->dropped += attempt->dropped - rd_min(replaced.dropped, attempt->dropped);
    s->skipped += attempt->skipped - rd_min(replaced.skipped, attempt->skipped);
    s->cut_attempts += attempt->is_cut && !replaced.is_cut;
    s->replaced_gaps += replaced.is_cut || replaced.dropped || replaced.skipped;
    return rc;
}

/* Count the crashes, drops and skips of the steps that a filter's choice of attempts shows. */
static int count_gaps(struct rd_run *run, const struct rd_filter *filter, struct rd_error *err)
{
    int rc = 0;
    for (struct rd_rank *rank = run->ranks; rank < run->ranks + run->rank_count; rank++)
        for (size_t i = 0; i < rank->attempt_count && rc == 0; i++)
            rc = count_attempt_gaps(run, rank, &rank->attempts[i], filter, err);
    struct rd_status *s = &run->status;
    s->complete = !(s->dropped || s->skipped || s->missing_ranks || s->live_ranks || s->cut_attempts ||
                    s->damaged_files || s->evicted_files);
    return rc;
}

static void free_ranks(struct rd_rank *ranks, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free(ranks[i].files);
        free(ranks[i].attempts);
        free(ranks[i].segments.items);
    }
    free(ranks);
}

/* Carry over how much of each file the last scan saw. Both lists of files are in ascending order. */
static void keep_seen(struct rd_rank *now, const struct rd_run *before)
{
    size_t at = rd_run_find_rank(before, now->number);
    if (at >= before->rank_count || before->ranks[at].number != now->number)
        return;
    const struct rd_rank *old = &before->ranks[at];
    size_t j = 0;
    for (size_t i = 0; i < now->file_count; i++) {
        struct rd_index_file *file = &now->files[i];
        while (j < old->file_count && old->files[j].header.number < file->header.number)
            j++;
        if (j < old->file_count && old->files[j].header.number == file->header.number)
            file->seen_bytes = old->files[j].nbytes;
    }
}

static int scan(struct rd_run *run, const uint32_t *only, struct rd_error *err)
{
    struct rd_numbers numbers = {};
    run->folder_stamp = stamp_of(run->fd, ".");
    int rc = only ? 0 : rd_folder_list(run->fd, ".", RD_FILE_RANK, &numbers);
    if (rc < 0)
        return rd_fail_os(err, rc, "list %s", run->path);
    size_t count = only ? 1 : numbers.count;
    if (!count)
        return rd_fail(err, -ENOENT, "%s is not a run: a run is the folder that holds rank-00000 and the like",
                       run->path);
    struct rd_rank *ranks = calloc(count, sizeof(*ranks));
    if (!ranks) {
        free(numbers.items);
        return rd_fail_memory(err);
    }
    for (size_t i = 0; i < count && rc == 0; i++) {
        ranks[i].number = only ? *only : numbers.items[i];
        rc = scan_rank(run, &ranks[i], only, err);
        keep_seen(&ranks[i], run);
    }
    free(numbers.items);
    if (rc < 0) {
        free_ranks(ranks, count);
        return rc;
    }
    free_ranks(run->ranks, run->rank_count);
    run->ranks = ranks;
    run->rank_count = count;
    for (size_t i = 0; i < count && !only && rc >= 0; i++) {
        rc = lacks_segment(run, &ranks[i], err);
        ranks[i].lacks_segment = rc > 0;
    }
    count_run(run);
    return rc < 0 ? rc : count_gaps(run, &run->counted, err);
}

static int open_run(struct rd_run **out, const char *path, const uint32_t *only, const struct rd_filter *filter,
                    struct rd_error *err)
{
    if (!out || !path)
        return rd_fail_null(err, out ? "path" : "run");
    *out = NULL;
    struct rd_run *run = calloc(1, sizeof(*run));
    if (!run)
        return rd_fail_memory(err);
    run->counted = filter ? rd_filter_attempts_of(filter) : (struct rd_filter){.size = sizeof(run->counted)};
    run->fd = rd_open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, 0);
    int rc = run->fd < 0 ? rd_fail_errno(err, "open the run %s", path) : 0;
    if (rc == 0) {
        run->path = strdup(path);
        rc = run->path ? scan(run, only, err) : rd_fail_memory(err);
    }
    if (rc < 0)
        rd_run_close(run);
    else
        *out = run;
    return rc;
}

int rd_run_open(struct rd_run **run, const char *path, struct rd_error *err)
{
    return open_run(run, path, NULL, NULL, err);
}

int rd_run_open_for(struct rd_run **run, const char *path, const struct rd_filter *filter, struct rd_error *err)
{
    return open_run(run, path, NULL, filter, err);
}

int rd_run_open_rank(struct rd_run **run, const char *path, uint32_t rank, struct rd_error *err)
{
    return open_run(run, path, &rank, &(struct rd_filter){.flags = RD_FILTER_ALL_ATTEMPTS}, err);
}

int rd_run_refresh(struct rd_run *run, struct rd_error *err)
{
    return run ? scan(run, NULL, err) : rd_fail_null(err, "run");
}

/* A folder's time may be too coarse to show a new attempt, so this looks for that attempt's file too. */
static bool has_changed(const struct rd_run *run)
{
    for (const struct rd_rank *rank = run->ranks; rank < run->ranks + run->rank_count; rank++)
        if (rank->live || stamp_of_index(run, rank, 0) != rank->file_stamp || stamp_of_index(run, rank, 1) ||
            stamp_of(run->fd, rd_file_name(RD_FILE_RANK, rank->number).text) != rank->folder_stamp)
            return true;
    return stamp_of(AT_FDCWD, run->path) != run->folder_stamp;
}

int rd_run_renew(struct rd_run **run, struct rd_error *err)
{
    if (has_changed(*run)) {
        struct rd_run *new;
        int rc = open_run(&new, (*run)->path, NULL, &(*run)->counted, err);
        if (rc < 0)
            return rc;
        new->outlines = (*run)->outlines;
        (*run)->outlines = NULL;
        rd_run_close(*run);
        *run = new;
    }
    rd_outlines_keep(*run);
    return 0;
}

void rd_run_close(struct rd_run *run)
{
    if (!run)
        return;
    if (run->fd >= 0)
        close(run->fd);
    free_ranks(run->ranks, run->rank_count);
    rd_outlines_free(run->outlines);
    free(run->path);
    free(run);
}

const struct rd_status *rd_run_status(const struct rd_run *run)
{
    return run ? &run->status : NULL;
}

uint32_t rd_run_file_mode(const struct rd_run *run)
{
    mode_t mode = 0777;
    bool has_file = false;
    for (size_t r = 0; run && r < run->rank_count; r++) {
        const struct rd_rank *rank = &run->ranks[r];
        for (size_t i = 0; i < rank->file_count; i++) {
            struct rd_name path = rd_file_path(rank->number, RD_FILE_INDEX, rank->files[i].header.number);
            struct stat status;
            if (fstatat(run->fd, path.text, &status, AT_SYMLINK_NOFOLLOW) < 0)
                continue;
            has_file = true;
            mode &= status.st_mode;
            if (status.st_uid != geteuid()) /* Someone else must not open our files, such as a script, to everyone. */
                mode &= ~(mode_t)S_IWOTH;
        }
    }
    return has_file ? mode | 0600 : 0600;
}
