/* Sealing what a crashed writer left.
 *
 * Segments are sealed first, from the records whose checksums pass; then the index files are ended, in order. Each
 * step can be done again, so a recovery that is itself cut short loses nothing. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "format/lock.h"
#include "format/recover.h"
#include "format/segment.h"

struct intact_record {
    struct rd_record_entry entry;
    int64_t shape[RD_MAX_DIMS];
    uint64_t file_offset, nbytes;
    uint32_t segment;
    char *stem;
};

struct lost_record {
    uint64_t seq;
    int64_t step;
};

struct recovery {
    struct rd_run *run;
    struct rd_rank *rank;
    int folder;
    struct rd_numbers partials;
    struct intact_record *intact;
    size_t intact_count, intact_capacity;
    struct lost_record *lost;
    size_t lost_count, lost_capacity;
    size_t sealed, ended;
};

static int classify_record(struct recovery *v, const struct rd_cursor *c)
{
    const struct rd_record *r = &c->record;
    if (r->payload == RD_PAYLOAD_LOST && !c->voided) {
        if (!rd_grow(&v->lost, &v->lost_capacity, v->lost_count + 1, sizeof(*v->lost)))
            return -ENOMEM;
        v->lost[v->lost_count++] = (struct lost_record){.seq = r->seq, .step = r->step};
    } else if (r->payload == RD_PAYLOAD_PRESENT && !c->payload.sealed) {
        if (!rd_grow(&v->intact, &v->intact_capacity, v->intact_count + 1, sizeof(*v->intact)))
            return -ENOMEM;
        struct intact_record *s = &v->intact[v->intact_count++];
        *s = (struct intact_record){
            .entry = {.seq = r->seq, .facts = {.step = r->step, .dtype = (uint8_t)r->dtype, .ndim = (uint8_t)r->ndim}},
            .file_offset = c->payload.extents[0].file_offset,
            .nbytes = r->nbytes,
            .segment = c->payload.extents[0].segment,
            .stem = rd_key_stem(r->name, r->kind),
        };
        memcpy(s->shape, r->shape, sizeof(s->shape));
        return s->stem ? 0 : -ENOMEM;
    }
    return 0;
}

/* A record may be in any earlier file that has its step, since the flight recorder writes payload late. */
static uint32_t first_file_needed(const struct rd_rank *rank, const struct rd_index_file *unfinished)
{
    int64_t step = INT64_MAX;
    for (const struct rd_index_file *file = unfinished; file < rank->files + rank->file_count; file++)
        step = rd_min(step, file->summary.first_step);
    const struct rd_index_file *file = rank->files;
    while (file < unfinished && (file->header.attempt != unfinished->header.attempt || file->summary.last_step < step))
        file++;
    return file->header.number;
}

/* Only the index files that are unended, or that name an unsealed segment, are read. */
static int scan_records(struct recovery *v, struct rd_error *err)
{
    const struct rd_index_file *file = v->rank->files, *end = file + v->rank->file_count;
    while (file < end && file->summary.ending &&
           (!v->partials.count || file->summary.last_segment < v->partials.items[0]))
        file++;
    if (file == end)
        return 0;
    struct rd_cursor *c;
    const struct rd_record *record;
    struct rd_filter all = {.size = sizeof(all), .flags = RD_FILTER_ALL_ATTEMPTS};
    int rc = rd_cursor_open(&c, v->run, &all, err);
    if (rc == 0)
        c->first_file = first_file_needed(v->rank, file);
    while (rc >= 0 && (rc = rd_cursor_next(c, &record, err)) > 0)
        rc = classify_record(v, c) < 0 ? rd_fail_memory(err) : 0;
    rd_cursor_close(c);
    return rc;
}

static int by_file_offset(const void *left, const void *right)
{
    const struct intact_record *a = left, *b = right;
    if (a->file_offset != b->file_offset)
        return a->file_offset > b->file_offset ? 1 : -1;
    return (a->nbytes > b->nbytes) - (a->nbytes < b->nbytes);
}

static int build_header(struct recovery *v, uint32_t number, struct rd_header *header)
{
    uint64_t payload_at = UINT64_MAX, bound = RD_HEADER_FIXED_BYTES;
    for (size_t i = 0; i < v->intact_count; i++) {
        struct intact_record *s = &v->intact[i];
        if (s->segment != number)
            continue;
        s->entry.shape = s->shape; /* The array has stopped moving by now. */
        payload_at = rd_min(payload_at, s->file_offset);
        bound += rd_header_entry_bound(strlen(s->stem), &s->entry, UINT64_MAX, true);
    }
    /* The first records may be lost, so this can be later than the writer's header ended. It keeps their alignment. */
    uint64_t capacity = rd_min(payload_at, 16 * RD_MIB) / 16 * 16;
    char *text = malloc(payload_at == UINT64_MAX ? bound : rd_max(bound, capacity));
    if (!text)
        return -ENOMEM;
    rd_header_begin(header, text, capacity);
    for (size_t i = 0; i < v->intact_count; i++) {
        const struct intact_record *s = &v->intact[i];
        if (s->segment != number)
            continue;
        if (s->file_offset < header->end_offset)
            return -EBADMSG;
        rd_header_add(header, s->stem, &s->entry, s->file_offset, s->nbytes);
    }
    return header->used < capacity ? 0 : -EBADMSG;
}

static int seal_partial(struct recovery *v, uint32_t number, struct rd_error *err)
{
    struct rd_name name = rd_file_name(RD_FILE_PARTIAL, number);
    struct rd_header header = {};
    int fd = rd_fd_keep(rd_open_at(v->folder, name.text, O_WRONLY | O_NOFOLLOW | O_NONBLOCK, 0));
    int rc = fd < 0 ? fd : build_header(v, number, &header);
    /* Sealing cuts off what no record names. Where the index is damaged, that could be someone's only copy. */
    bool leave = fd >= 0 && (rc == -EBADMSG || (rc == 0 && v->run->status.damaged_files));
    if (leave)
        rc = fdatasync(fd) < 0 ? -errno : 0;
    else if (rc == 0)
        rc = rd_segment_seal(v->folder, fd, number, &header);
    if (!leave)
        v->sealed++;
    free(header.text);
    rd_fd_close(fd);
    if (rc < 0)
        return rd_fail_os(err, rc, "seal %s/%s", v->run->path,
                          rd_file_path(v->rank->number, RD_FILE_PARTIAL, number).text);
    return 0;
}

static int append_voids(struct recovery *v, struct rd_index_tail *tail)
{
    unsigned char frame[4096];
    int rc = 0;
    for (size_t i = 0; i < v->lost_count && rc == 0;) {
        unsigned char *out = frame + RD_FRAME_HEADER_BYTES;
        for (; i < v->lost_count && out + 32 < frame + sizeof(frame); i++)
            out = rd_put_numbers(out, RD_ENTRY_VOID, v->lost[i].seq, (uint64_t)v->lost[i].step);
        rc = rd_index_append(tail, frame, out);
    }
    return rc;
}

/* `fresh` stands in for a header that never reached the disk. */
static int end_index(struct recovery *v, struct rd_index_file *file, struct rd_index_header *fresh,
                     struct rd_error *err)
{
    struct rd_name name = rd_file_name(RD_FILE_INDEX, file->header.number);
    struct rd_index_tail tail = {
        .fd = rd_fd_keep(rd_open_at(v->folder, name.text, O_WRONLY | O_NOFOLLOW | O_NONBLOCK, 0)),
        .number = file->header.number,
        .nbytes = file->nbytes,
        .summary = file->summary,
    };
    int rc = rd_min(tail.fd, 0);
    if (rc == 0 && ftruncate(tail.fd, (off_t)tail.nbytes) < 0)
        rc = -errno;
    if (rc == 0 && !file->header.version) {
        fresh->number = file->header.number;
        rd_index_header_finish(fresh);
        file->header = *fresh;
        rc = rd_write_all(tail.fd, fresh, sizeof(*fresh), 0);
    }
    if (rc == 0) {
        /* Lost records are voided in the first file, before any end entry vouches for their payload. */
        if (v->ended == 0)
            rc = append_voids(v, &tail);
        v->ended++;
    }
    if (rc == 0)
        rc = rd_index_end(&tail, RD_RECOVERED);
    rd_fd_close(tail.fd);
    if (rc < 0)
        return rd_fail_os(err, rc, "recover %s/%s", v->run->path,
                          rd_file_path(v->rank->number, RD_FILE_INDEX, tail.number).text);
    return 0;
}

static int end_indexes(struct recovery *v, struct rd_index_header *next, uint32_t *last_segment, struct rd_error *err)
{
    *next = (struct rd_index_header){.rank = v->rank->number, .number = 1};
    if (getrandom(next->run_id, sizeof(next->run_id), 0) < 0)
        return rd_fail_errno(err, "make a run id");
    size_t first = v->rank->file_count; /* Unended files before an ended one are damage, which is left as it is. */
    while (first && !v->rank->files[first - 1].summary.ending)
        first--;
    for (size_t i = 0; i < v->rank->file_count; i++) {
        struct rd_index_file *file = &v->rank->files[i];
        bool header_damaged = !file->header.version && file->damaged;
        if (i >= first && !header_damaged) {
            int rc = end_index(v, file, next, err);
            if (rc < 0)
                return rc;
        }
        if (file->header.version) {
            memcpy(next->run_id, file->header.run_id, sizeof(next->run_id));
            next->attempt = file->header.attempt + 1;
        }
        next->number = file->header.number + 1;
        *last_segment = (uint32_t)rd_max(*last_segment, file->summary.last_segment);
    }
    if (v->rank->unindexed_segment) /* The number of the lost index file stays free, so that the loss stays visible. */
        next->number++;
    return 0;
}

static int recover(struct recovery *v, struct rd_index_header *next, uint32_t *last_segment, struct rd_error *err)
{
    *last_segment = rd_numbers_last(&v->rank->segments);
    int rc = rd_folder_list(v->folder, ".", RD_FILE_PARTIAL, &v->partials);
    if (rc < 0)
        return rd_fail_os(err, rc, "list %s/%s", v->run->path, rd_file_name(RD_FILE_RANK, v->rank->number).text);
    rc = scan_records(v, err);
    if (v->intact_count)
        qsort(v->intact, v->intact_count, sizeof(*v->intact), by_file_offset);
    for (size_t i = 0; i < v->partials.count && rc == 0; i++) {
        *last_segment = rd_max(*last_segment, v->partials.items[i]);
        rc = seal_partial(v, v->partials.items[i], err);
    }
    *last_segment = (uint32_t)rd_max(*last_segment, v->rank->evicted_segments);
    if (rc == 0 && v->rank->file_count && rd_sync_folder(v->folder) < 0)
        rc = rd_fail_errno(err, "sync %s", v->run->path);
    return rc < 0 ? rc : end_indexes(v, next, last_segment, err);
}

int rd_recover_rank(const char *path, uint32_t rank, int folder, json_t *report, struct rd_index_header *next,
                    uint32_t *last_segment, struct rd_error *err)
{
    struct recovery v = {.folder = folder};
    int rc = rd_run_open_rank(&v.run, path, rank, err);
    if (rc < 0)
        return rc;
    v.rank = &v.run->ranks[0];
    struct rd_write_signals signals;
    rd_write_signals_block(&signals);
    rc = recover(&v, next, last_segment, err);
    rd_write_signals_restore(&signals);
    if (report && (v.sealed || v.ended))
        json_array_append_new(report, json_pack("{sI sI sI sI sI}", "rank", (json_int_t)rank, "segments",
                                                (json_int_t)v.sealed, "index_files", (json_int_t)v.ended, "records",
                                                (json_int_t)v.intact_count, "lost", (json_int_t)v.lost_count));
    for (size_t i = 0; i < v.intact_count; i++)
        free(v.intact[i].stem);
    free(v.intact);
    free(v.lost);
    free(v.partials.items);
    rd_run_close(v.run);
    return rc;
}

static int lock_and_recover(struct rd_run *run, uint32_t rank, mode_t mode, json_t *report, struct rd_error *err)
{
    struct rd_name name = rd_file_name(RD_FILE_RANK, rank);
    struct rd_index_header next;
    uint32_t last_segment;
    int folder = rd_fd_keep(rd_open_at(run->fd, name.text, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0));
    struct rd_lock *lock = NULL;
    int rc = folder < 0 ? folder : rd_lock_take(&lock, folder, mode);
    if (rc == 0)
        rc = rd_recover_rank(run->path, rank, folder, report, &next, &last_segment, err);
    else if (rc == -EBUSY)
        rc = rd_fail(err, rc, "%s/%s has a live writer", run->path, name.text);
    else
        rc = rd_fail_os(err, rc, "lock %s/%s", run->path, name.text);
    rd_lock_release(lock);
    rd_fd_close(folder);
    return rc;
}

int rd_recover(const char *path, char **json, struct rd_error *err)
{
    if (!json)
        return rd_fail_null(err, "json");
    *json = NULL;
    struct rd_run *run;
    int rc = rd_run_open(&run, path, err);
    if (rc < 0)
        return rc;
    json_t *ranks = json_array();
    mode_t mode = rd_run_file_mode(run);
    for (size_t i = 0; i < run->rank_count && rc == 0; i++)
        rc = lock_and_recover(run, run->ranks[i].number, mode, ranks, err);
    if (rc == 0)
        rc = rd_run_refresh(run, err);
    if (rc == 0) {
        json_t *answer = json_pack("{sO so}", "recovered", ranks, "status", rd_status_json(&run->status));
        rc = rd_json_finish(answer, json, err);
    }
    json_decref(ranks);
    rd_run_close(run);
    return rc;
}
