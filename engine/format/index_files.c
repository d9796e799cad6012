/* A rank's index files: listing them, and loading one that may have been evicted or damaged since. */
#include <stdlib.h>

#include "format/lock.h"
#include "format/run.h"

/* Files end in order, so an unended one before an ended one was cut short later. */
static void find_damage(struct rd_rank *rank)
{
    bool later_ended = false;
    for (size_t i = rank->file_count; i--;) {
        struct rd_index_file *file = &rank->files[i];
        if (file->summary.ending != RD_UNENDED)
            later_ended = true;
        else if (later_ended && !rank->live)
            file->damaged = true;
        rank->evicted_segments = rd_max(rank->evicted_segments, file->summary.evicted_segments);
        rank->evicted_indexes = rd_max(rank->evicted_indexes, file->summary.evicted_indexes);
    }
    uint64_t expected = rank->evicted_indexes + 1;
    for (size_t i = 0; i < rank->file_count; i++) {
        uint64_t number = rank->files[i].header.number;
        if (number > expected)
            rank->missing_files += (uint32_t)(number - expected);
        expected = rd_max(expected, number + 1);
    }
    if (!rank->live && rank->file_count && rank->files[rank->file_count - 1].summary.ending == RD_ROLLED)
        rank->missing_files++;
}

int rd_rank_scan(struct rd_run *run, struct rd_rank *rank, bool locked_by_caller, struct rd_error *err)
{
    struct rd_name name = rd_file_name(RD_FILE_RANK, rank->number);
    struct rd_numbers numbers;
    rank->live = !locked_by_caller && rd_rank_has_writer(run->fd, rank->number);
    int rc = rd_folder_list(run->fd, name.text, RD_FILE_INDEX, &numbers);
    if (rc < 0)
        return rd_fail_os(err, rc, "list %s/%s", run->path, name.text);
    rank->files = calloc(numbers.count + 1, sizeof(*rank->files));
    rc = rank->files ? 0 : rd_fail_memory(err);
    for (size_t i = 0; i < numbers.count && rc == 0; i++) {
        rc = rd_index_peek(run, rank->number, numbers.items[i], &rank->files[rank->file_count], err);
        if (rc == 0)
            rank->file_count++;
        else if (rc == -ENOENT) /* The file was evicted just now, or else it will count as missing. */
            rc = 0;
    }
    free(numbers.items);
    if (rc < 0)
        return rc;
    if (!rank->live && !locked_by_caller) /* A writer may have started during the scan. */
        rank->live = rd_rank_has_writer(run->fd, rank->number);
    rd_rank_check_headers(rank);
    find_damage(rank);
    return 0;
}

size_t rd_run_find_rank(const struct rd_run *run, uint32_t number)
{
    size_t low = 0, high = run->rank_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (run->ranks[middle].number < number)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct rd_rank *rd_rank_numbered(const struct rd_run *run, uint32_t number)
{
    size_t at = rd_run_find_rank(run, number);
    return at < run->rank_count && run->ranks[at].number == number ? &run->ranks[at] : NULL;
}

void rd_run_mark_damaged(struct rd_run *run, struct rd_index_file *file)
{
    if (!file->damaged)
        run->status.damaged_files++;
    run->status.complete = 0;
    file->damaged = true;
}

bool rd_run_evicted(struct rd_run *run, struct rd_rank *rank, enum rd_file_type type, uint32_t number)
{
    const uint64_t *mark = type == RD_FILE_INDEX ? &rank->evicted_indexes : &rank->evicted_segments;
    /* A writer logs an eviction before it unlinks, so it may have done so since we looked. But where segments were
     * gone even then, looking again for each of them would take too long. */
    if (number > *mark && (rank->live || !rank->lacks_segment)) {
        struct rd_rank now = {.number = rank->number};
        if (rd_rank_scan(run, &now, true, NULL) == 0) {
            rank->evicted_indexes = rd_max(rank->evicted_indexes, now.evicted_indexes);
            rank->evicted_segments = rd_max(rank->evicted_segments, now.evicted_segments);
        }
        free(now.files);
    }
    return number <= *mark;
}

int rd_run_load(struct rd_run *run, struct rd_rank *rank, struct rd_index_file *file, struct rd_index *index,
                struct rd_error *err)
{
    if (!file->header.version)
        return 0;
    int rc = rd_index_load(run, rank->number, file->header.number, file->nbytes, index, err);
    if (rc == -ENOENT && rd_run_evicted(run, rank, RD_FILE_INDEX, file->header.number)) {
        run->status.evicted_files++;
        run->status.complete = 0;
        return 0;
    }
    if (rc == -ENOENT) {
        rd_run_mark_damaged(run, file);
        return 0;
    }
    if (rc < 0)
        return rc;
    if (index->file.damaged || index->file.nbytes < file->nbytes)
        rd_run_mark_damaged(run, file);
    return 1;
}
