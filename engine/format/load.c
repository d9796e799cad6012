/* Loading one index file, and telling a crash tail from damage.
 *
 * A commit or an end entry is written only once all before it is durable. So a bad frame below the highest commit is
 * damage, and is passed over; one above it is the tail of a crash or of a live writer, and ends the file. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/json.h"
#include "format/run.h"

#define MAX_BAD_FRAMES 4096

static int take_header(struct rd_run *run, uint32_t rank, uint32_t number, const void *bytes, size_t nbytes,
                       struct rd_index_file *file, struct rd_error *err)
{
    *file = (struct rd_index_file){.summary = RD_EMPTY_SUMMARY};
    struct rd_index_header *header = &file->header;
    memcpy(header, bytes, rd_min(nbytes, sizeof(*header)));
    bool valid = rd_index_header_valid(header);
    if (valid && header->version != RD_FORMAT_VERSION)
        return rd_fail(err, -ENOTSUP, "%s/%s has format version %u: it needs a later ringdump than " RD_VERSION,
                       run->path, rd_file_path(rank, RD_FILE_INDEX, number).text, header->version);
    const char *foreign = NULL;
    if (valid && header->rank != rank)
        foreign = "it was written by another rank";
    else if (valid && header->number != number)
        foreign = "it was written under another name";
    if (!valid || foreign)
        *header = (struct rd_index_header){.number = number};
    if (foreign)
        rd_index_set_aside(file, foreign);
    return 0;
}

static void find_commits(struct rd_index *index, struct rd_entry entries)
{
    uint64_t frame_end = (uint64_t)(entries.end - index->bytes);
    struct rd_entry entry;
    if (!rd_get_entry(&entries, &entry)) /* A commit or an end entry has a frame of its own. */
        return;
    uint64_t committed = 0;
    if (entry.type == RD_ENTRY_END)
        committed = frame_end;
    else if (entry.type == RD_ENTRY_COMMIT)
        committed = rd_get_number(&entry, frame_end);
    index->committed_bytes = rd_max(index->committed_bytes, committed);
}

static int find_frames(struct rd_index *index, size_t nbytes)
{
    size_t capacity = 0, at = RD_INDEX_HEADER_BYTES;
    for (int bad = 0; at < nbytes && bad < MAX_BAD_FRAMES;) {
        struct rd_entry entries;
        if (rd_get_frame(index->bytes + at, nbytes - at, index->file.header.number, at, &entries)) {
            if (!rd_grow(&index->frames, &capacity, index->frame_count + 1, sizeof(entries)))
                return -ENOMEM;
            index->frames[index->frame_count++] = entries;
            find_commits(index, entries);
            at = (size_t)(entries.end - index->bytes);
        } else {
            const unsigned char *next = memmem(index->bytes + at + 1, nbytes - at - 1, RD_FRAME_MAGIC, 4);
            at = next ? (size_t)(next - index->bytes) : nbytes;
            bad++;
        }
    }
    return 0;
}

static void cut_tail(struct rd_index *index)
{
    struct rd_index_file *file = &index->file;
    file->damaged = file->foreign || (!file->header.version && index->committed_bytes);
    file->nbytes = RD_INDEX_HEADER_BYTES;
    if (!file->header.version) {
        index->frame_count = 0;
        return;
    }
    size_t kept = 0;
    for (; kept < index->frame_count; kept++) {
        bool after_gap = index->frames[kept].at != index->bytes + file->nbytes + RD_FRAME_HEADER_BYTES;
        if (after_gap) {
            if (file->nbytes >= index->committed_bytes)
                break;
            file->damaged = true;
        }
        file->nbytes = (uint64_t)(index->frames[kept].end - index->bytes);
    }
    index->frame_count = kept;
}

int rd_index_load(struct rd_run *run, uint32_t rank, uint32_t number, uint64_t limit_bytes, struct rd_index *index,
                  struct rd_error *err)
{
    *index = (struct rd_index){};
    struct rd_name path = rd_file_path(rank, RD_FILE_INDEX, number);
    char *bytes;
    size_t nbytes;
    int rc = rd_read_file_start(run->fd, path.text, RD_INDEX_MAX_BYTES, limit_bytes, &bytes, &nbytes);
    if (rc == -EFBIG) { /* No writer makes one so large. */
        index->file = (struct rd_index_file){.header.number = number, .summary = RD_EMPTY_SUMMARY, .damaged = true};
        return 0;
    }
    if (rc < 0)
        return rd_fail_os(err, rc, "read %s/%s", run->path, path.text);
    index->bytes = (unsigned char *)bytes;
    rc = take_header(run, rank, number, bytes, nbytes, &index->file, err);
    if (rc == 0 && find_frames(index, nbytes) < 0)
        rc = rd_fail_memory(err);
    if (rc < 0)
        rd_index_free(index);
    else
        cut_tail(index);
    return rc;
}

static bool peek_end(int fd, struct rd_index_file *file)
{
    struct stat status;
    unsigned char last[RD_END_FRAME_BYTES];
    struct rd_entry entries;
    if (fstat(fd, &status) < 0 || (uint64_t)status.st_size < RD_INDEX_HEADER_BYTES + sizeof(last))
        return false;
    file->nbytes = (uint64_t)status.st_size;
    uint64_t at = file->nbytes - sizeof(last);
    if (rd_read_all(fd, last, sizeof(last), at) == 0 &&
        rd_get_frame(last, sizeof(last), file->header.number, at, &entries))
        rd_summary_add(&file->summary, entries);
    return file->summary.ending != RD_UNENDED;
}

/* Returns false if the file lacks a valid header or an end entry, and so must be read whole. */
static bool peek_ended(struct rd_run *run, uint32_t rank, uint32_t number, struct rd_index_file *file)
{
    int fd = rd_open_at(run->fd, rd_file_path(rank, RD_FILE_INDEX, number).text, O_RDONLY | O_NONBLOCK, 0);
    if (fd < 0)
        return false;
    unsigned char header[RD_INDEX_HEADER_BYTES];
    int rc = rd_read_all(fd, header, sizeof(header), 0);
    if (rc == 0)
        rc = take_header(run, rank, number, header, sizeof(header), file, NULL);
    bool ended = rc == 0 && file->header.version && peek_end(fd, file);
    close(fd);
    return ended;
}

int rd_index_peek(struct rd_run *run, uint32_t rank, uint32_t number, struct rd_index_file *file, struct rd_error *err)
{
    if (peek_ended(run, rank, number, file))
        return 0;
    struct rd_index index;
    int rc = rd_index_load(run, rank, number, UINT64_MAX, &index, err);
    if (rc < 0)
        return rc;
    *file = index.file;
    for (size_t i = 0; i < index.frame_count; i++)
        rd_summary_add(&file->summary, index.frames[i]);
    rd_index_free(&index);
    return 0;
}

static bool is_object(const char *json)
{
    json_t *parsed = json_loads(json, 0, NULL);
    bool object = json_is_object(parsed);
    json_decref(parsed);
    return object;
}

int rd_index_define(struct rd_index *index, struct rd_entry entry, struct rd_error *err)
{
    struct rd_tap_entry tap;
    const char *json;
    uint32_t id;
    if (entry.type & RD_ENTRY_MUST_UNDERSTAND)
        return rd_fail(err, -ENOTSUP, "%s has an entry of type %u: it needs a later ringdump than " RD_VERSION,
                       rd_file_name(RD_FILE_INDEX, index->file.header.number).text, entry.type);
    if (entry.type == RD_ENTRY_TAP && rd_get_tap(entry, &tap)) {
        if (!rd_grow(&index->taps, &index->tap_capacity, index->tap_count + 1, sizeof(tap)) ||
            !rd_grow(&index->tap_places, &index->tap_place_count, tap.id + 1, sizeof(*index->tap_places)))
            return rd_fail_memory(err);
        index->taps[index->tap_count++] = tap;
        index->tap_places[tap.id] = (uint32_t)index->tap_count;
    } else if (entry.type == RD_ENTRY_ATTRIBUTES && rd_get_attributes(entry, &id, &json) && is_object(json)) {
        if (!rd_grow(&index->attributes, &index->attribute_count, id + 1, sizeof(json)))
            return rd_fail_memory(err);
        index->attributes[id] = json;
    }
    return 0;
}

struct rd_writer_entry rd_rank_writer(struct rd_run *run, const struct rd_rank *rank)
{
    struct rd_writer_entry writer = {};
    size_t count = rank->file_count;
    while (count && !rank->files[count - 1].header.version)
        count--;
    struct rd_index index;
    uint64_t nbytes = RD_INDEX_HEADER_BYTES + RD_FRAME_HEADER_BYTES + RD_ENTRY_FIXED_BYTES;
    if (!count || rd_index_load(run, rank->number, rank->files[count - 1].header.number, nbytes, &index, NULL) < 0)
        return writer;
    struct rd_entry entry;
    if (index.frame_count && rd_get_entry(&index.frames[0], &entry) && entry.type == RD_ENTRY_WRITER) {
        writer.producer = (uint32_t)rd_get_number(&entry, RD_PRODUCER_END - 1);
        writer.launch = rd_get_number(&entry, UINT64_MAX);
    }
    rd_index_free(&index);
    return writer;
}

void rd_index_free(struct rd_index *index)
{
    free(index->bytes);
    free(index->frames);
    if (!index->is_excerpt) {
        free(index->taps);
        free(index->tap_places);
        free((void *)index->attributes);
    }
    *index = (struct rd_index){};
}
