#include "store/index_writer.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_FILE_BYTES (4 * RD_MIB) /* This is what a reader must load to find one step. */
#define MAX_WAITING_FRAMES 48
#define COMMIT_FRAME_BYTES 48
/* A definition of attributes and its record take at least 16 bytes. */
#define MAX_ATTRIBUTE_IDS_IN_FILE (MAX_FILE_BYTES / 16)
#define ENTRIES_PER_ADDITION 4 /* A record may come with a step end, its tap and its attributes. */

static int append_writer(struct rd_index_tail *tail, struct rd_writer_entry writer)
{
    if (!writer.producer && !writer.launch)
        return 0;
    unsigned char frame[RD_FRAME_HEADER_BYTES + RD_ENTRY_FIXED_BYTES];
    unsigned char *end = rd_put_numbers(frame + RD_FRAME_HEADER_BYTES, RD_ENTRY_WRITER, writer.producer, writer.launch);
    return rd_index_append(tail, frame, end);
}

static int create_file(struct rd_index_writer *index, uint32_t number, struct rd_index_tail *tail, struct rd_error *err)
{
    const struct rd_rank_folder *folder = index->folder;
    struct rd_index_header header = folder->identity;
    header.number = number;
    rd_index_header_finish(&header);
    *tail = (struct rd_index_tail){.fd = -1, .number = number, .nbytes = sizeof(header), .summary = RD_EMPTY_SUMMARY};
    if (!rd_rank_folder_exists(folder))
        return 0;

    struct rd_name name = rd_file_name(RD_FILE_INDEX, number);
    int fd = rd_folder_create(folder->fd, name.text, folder->file_mode);
    if (fd < 0)
        return rd_fail_os(err, fd, "create %s/%s", folder->path, name.text);
    tail->fd = fd;
    int rc = rd_write_all(fd, &header, sizeof(header), 0);
    if (rc == 0)
        rc = append_writer(tail, folder->writer);
    if (rc < 0) {
        tail->fd = -1;
        rd_fd_close(fd);
        unlinkat(folder->fd, name.text, 0);
        return rd_fail_os(err, rc, "create %s/%s", folder->path, name.text);
    }
    return 0;
}

int rd_index_writer_open(struct rd_index_writer *index, const struct rd_rank_folder *folder, uint64_t max_disk,
                         struct rd_error *err)
{
    *index = (struct rd_index_writer){
        .folder = folder,
        .tail.fd = -1,
        .file_bytes = rd_min(MAX_FILE_BYTES, max_disk / 16),
        .closed = STAILQ_HEAD_INITIALIZER(index->closed),
        .spare = STAILQ_HEAD_INITIALIZER(index->spare),
        .scrap = malloc(sizeof(*index->scrap)),
        .file = folder->identity.number,
        .epoch = 1,
        .step = -1,
    };
    if (!index->scrap)
        return rd_fail_memory(err);
    int rc = create_file(index, index->file, &index->tail, err);
    if (rc < 0)
        return rc;
    /* Then even an attempt that loses power before its first flush is seen to have been cut short. */
    if (rd_rank_folder_exists(folder) && rd_sync_folder(folder->fd) < 0)
        return rd_fail_errno(err, "sync %s", folder->path);
    return 0;
}

void rd_index_writer_close(struct rd_index_writer *index)
{
    if (!index->folder)
        return;
    rd_index_writer_discard(index);
    while (!STAILQ_EMPTY(&index->spare)) {
        struct rd_frame *frame = STAILQ_FIRST(&index->spare);
        STAILQ_REMOVE_HEAD(&index->spare, link);
        free(frame);
    }
    free(index->scrap);
    free(index->tap_epochs);
    free(index->attributes);
    rd_fd_close(index->tail.fd);
}

void rd_index_writer_cut(struct rd_index_writer *index)
{
    struct rd_frame *frame = index->open;
    index->open = NULL;
    if (!frame || frame == index->scrap)
        return;
    STAILQ_INSERT_TAIL(&index->closed, frame, link);
    index->frames_closed++;
    index->planned_bytes += (uint64_t)(frame->end - frame->data) + COMMIT_FRAME_BYTES;
}

bool rd_index_writer_full(const struct rd_index_writer *index)
{
    return index->frames_closed - index->frames_gone >= MAX_WAITING_FRAMES;
}

static struct rd_frame *allocate_frame(struct rd_index_writer *index)
{
    struct rd_frame *frame = STAILQ_FIRST(&index->spare);
    if (frame) {
        STAILQ_REMOVE_HEAD(&index->spare, link);
        return frame;
    }
    frame = malloc(sizeof(*frame));
    if (frame)
        return frame;
    index->out_of_memory = true;
    return index->scrap;
}

/* Sets keep their ids from file to file, until the next file might run out. Then the ids begin again at 1. */
static void make_room_for_attribute_ids(struct rd_index_writer *index)
{
    if (index->last_attributes_id + MAX_ATTRIBUTE_IDS_IN_FILE <= RD_MAX_IDS)
        return;
    index->last_attributes_id = 0;
    for (size_t slot = 0; slot < index->attributes_capacity; slot++)
        index->attributes[slot].serial = 0;
}

static struct rd_frame *open_next_frame(struct rd_index_writer *index)
{
    rd_index_writer_cut(index);
    if (index->planned_bytes + 2 * RD_FRAME_MAX_BYTES > index->file_bytes && !index->stays_in_file) {
        index->planned_bytes = 0;
        index->file++;
        index->epoch++; /* Each file stands alone. */
        make_room_for_attribute_ids(index);
    }
    struct rd_frame *frame = allocate_frame(index);
    memset(frame, 0, offsetof(struct rd_frame, data));
    frame->end = frame->data + RD_FRAME_HEADER_BYTES;
    frame->file = index->file;
    index->open = frame;
    return frame;
}

/* Return the open frame, with room for one addition and its texts. */
static inline struct rd_frame *frame_with_room(struct rd_index_writer *index, size_t text_bytes)
{
    struct rd_frame *frame = index->open;
    size_t wanted = (size_t)ENTRIES_PER_ADDITION * RD_ENTRY_FIXED_BYTES + text_bytes;
    if (frame && wanted <= (size_t)(frame->data + sizeof(frame->data) - frame->end))
        return frame;
    return open_next_frame(index);
}

static bool is_defined(const struct rd_index_writer *index, const struct rd_tap_entry *tap)
{
    return tap->id < index->tap_capacity && index->tap_epochs[tap->id] == index->epoch;
}

/* The room that a tap's definition needs. A new frame is empty, so it has room even if it begins a new epoch. */
static size_t definition_bytes(const struct rd_index_writer *index, const struct rd_tap_entry *tap)
{
    if (is_defined(index, tap))
        return 0;
    return strlen(tap->model) + strlen(tap->op_type) + strlen(tap->name);
}

static void define_tap(struct rd_index_writer *index, struct rd_frame *frame, const struct rd_tap_entry *tap)
{
    if (is_defined(index, tap))
        return;
    frame->end = rd_put_tap(frame->end, tap);
    /* Without memory for the mark, the tap is only defined again. */
    if (rd_grow(&index->tap_epochs, &index->tap_capacity, (size_t)tap->id + 1, sizeof(*index->tap_epochs)))
        index->tap_epochs[tap->id] = index->epoch;
}

/* Returns the set's id in the frame's file. */
static uint32_t define_attributes(struct rd_index_writer *index, struct rd_frame *frame,
                                  const struct rd_attribute_set *set)
{
    struct rd_attributes_definition unkept = {}; /* Without memory to keep it, the set is only defined again. */
    bool has_place = set->slot < index->attributes_capacity ||
                     rd_grow(&index->attributes, &index->attributes_capacity, (size_t)set->slot + 1, sizeof(unkept));
    struct rd_attributes_definition *definition = has_place ? &index->attributes[set->slot] : &unkept;
    if (definition->serial != set->serial)
        *definition = (struct rd_attributes_definition){.serial = set->serial, .id = ++index->last_attributes_id};
    if (definition->epoch != index->epoch) {
        frame->end = rd_put_attributes(frame->end, definition->id, set->text);
        definition->epoch = index->epoch;
    }
    return definition->id;
}

void rd_index_writer_add_extent(struct rd_index_writer *index, const struct rd_extent *extent, uint64_t block_serial)
{
    struct rd_frame *frame = frame_with_room(index, 0);
    frame->end = rd_put_extent(frame->end, extent);
    frame->needs_serial = rd_max(frame->needs_serial, block_serial);
}

void rd_index_writer_add_record(struct rd_index_writer *index, const struct rd_tap_entry *tap,
                                const struct rd_attribute_set *attributes, struct rd_record_entry *record,
                                uint64_t payload_bytes)
{
    struct rd_record_fields *facts = &record->facts;
    struct rd_frame *frame =
        frame_with_room(index, definition_bytes(index, tap) + attributes->nbytes + record->histogram_bytes);
    if (facts->step > index->step) {
        if (index->step >= 0)
            frame->end = rd_put_numbers(frame->end, RD_ENTRY_STEP_END, (uint64_t)index->step, facts->time_ns);
        index->step = facts->step;
    }
    define_tap(index, frame, tap);
    facts->attributes = attributes->text ? define_attributes(index, frame, attributes) : 0;
    frame->end = rd_put_record(frame->end, record);
    frame->records++;
    frame->payload_bytes += payload_bytes;
}

void rd_index_writer_count_late_payload(struct rd_index_writer *index, uint64_t payload_bytes)
{
    frame_with_room(index, 0)->payload_bytes += payload_bytes;
}

void rd_index_writer_add_event(struct rd_index_writer *index, const struct rd_tap_entry *tap,
                               const struct rd_event *event)
{
    size_t text_bytes = strlen(event->text);
    if (event->detail)
        text_bytes += strlen(event->detail);
    if (tap)
        text_bytes += definition_bytes(index, tap);
    struct rd_frame *frame = frame_with_room(index, text_bytes);
    if (tap)
        define_tap(index, frame, tap);
    frame->end = rd_put_event(frame->end, event);
}

static void recycle_oldest(struct rd_index_writer *index)
{
    struct rd_frame *frame = STAILQ_FIRST(&index->closed);
    STAILQ_REMOVE_HEAD(&index->closed, link);
    STAILQ_INSERT_HEAD(&index->spare, frame, link);
    index->frames_gone++;
}

struct rd_summary rd_index_writer_discard(struct rd_index_writer *index)
{
    struct rd_summary discarded = RD_EMPTY_SUMMARY;
    rd_index_writer_cut(index);
    while (!STAILQ_EMPTY(&index->closed)) {
        const struct rd_frame *frame = STAILQ_FIRST(&index->closed);
        rd_summary_add(&discarded, (struct rd_entry){.at = frame->data + RD_FRAME_HEADER_BYTES, .end = frame->end});
        recycle_oldest(index);
    }
    index->file = index->tail.number;
    index->stays_in_file = true;
    index->epoch++; /* The frames may have held definitions. */
    index->out_of_memory = false;
    return discarded;
}

static int append_frame(struct rd_index_writer *index, unsigned char *frame, const unsigned char *end,
                        struct rd_error *err)
{
    if (!rd_rank_folder_exists(index->folder))
        return 0;
    int rc = rd_index_append(&index->tail, frame, end);
    if (rc < 0)
        return rd_fail_os(err, rc, "write %s/%s", index->folder->path,
                          rd_file_name(RD_FILE_INDEX, index->tail.number).text);
    return 0;
}

enum rd_index_step rd_index_writer_next(const struct rd_index_writer *index, uint64_t written_serial)
{
    const struct rd_frame *frame = STAILQ_FIRST(&index->closed);
    if (!frame || frame->needs_serial > written_serial)
        return RD_INDEX_WAITS;
    return frame->file == index->tail.number ? RD_INDEX_APPENDS : RD_INDEX_NEEDS_FILE;
}

int rd_index_writer_append(struct rd_index_writer *index, struct rd_error *err)
{
    struct rd_frame *frame = STAILQ_FIRST(&index->closed);
    int rc = append_frame(index, frame->data, frame->end, err);
    if (rc < 0)
        return rc;
    rd_relaxed_add(&index->records_written, frame->records);
    rd_relaxed_add(&index->payload_bytes_written, frame->payload_bytes);
    recycle_oldest(index);
    return 0;
}

int rd_index_writer_create_next(struct rd_index_writer *index, struct rd_index_tail *next, struct rd_error *err)
{
    return create_file(index, STAILQ_FIRST(&index->closed)->file, next, err);
}

int rd_index_writer_append_event(struct rd_index_writer *index, const struct rd_event *event, struct rd_error *err)
{
    unsigned char frame[RD_FRAME_HEADER_BYTES + RD_ENTRY_FIXED_BYTES + 2 * RD_MAX_NAME_BYTES];
    unsigned char *end = rd_put_event(frame + RD_FRAME_HEADER_BYTES, event);
    index->planned_bytes += (uint64_t)(end - frame);
    return append_frame(index, frame, end, err);
}

int rd_index_writer_append_commit(struct rd_index_writer *index, uint64_t nbytes, uint64_t time_ns,
                                  struct rd_error *err)
{
    unsigned char frame[COMMIT_FRAME_BYTES];
    unsigned char *end = rd_put_numbers(frame + RD_FRAME_HEADER_BYTES, RD_ENTRY_COMMIT, nbytes, time_ns);
    bool all_synced = index->synced_bytes == index->tail.nbytes;
    int rc = append_frame(index, frame, end, err);
    if (all_synced) /* A commit alone is no reason for another checkpoint. */
        index->synced_bytes = index->tail.nbytes;
    return rc;
}
