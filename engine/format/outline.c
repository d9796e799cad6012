/* For a reader that asks a run for one step after another: what it keeps, so that a question costs the same however
 * long the run is.
 *
 * An index file's *outline* has its definitions, and the steps of each frame. It is made when a cursor first needs the
 * file. From then on, cursors read only the frames of their steps, and check those afresh. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "format/run.h"

#define MOST_OUTLINE_BYTES (128 * RD_MIB)

struct frame {
    uint64_t offset, end;
    struct rd_step_range steps;
};

struct rd_outline {
    struct rd_index definitions; /* Its bytes are those entries alone. */
    size_t nbytes, capacity;
    struct frame *frames; /* NULL if the file has no outline. */
    size_t frame_count;
};

struct rd_outlines {
    struct rd_table keys;
    struct rd_outline *items;
    size_t capacity, nbytes;
};

struct key {
    struct rd_index_header header;
    uint64_t nbytes;
};

static void free_outline(struct rd_outline *o)
{
    rd_index_free(&o->definitions);
    free(o->frames);
    *o = (struct rd_outline){};
}

static bool note_frame(struct rd_outline *o, const struct rd_index *whole, struct rd_entry entries)
{
    struct frame frame = {.offset = (uint64_t)(entries.at - whole->bytes) - RD_FRAME_HEADER_BYTES,
                          .end = (uint64_t)(entries.end - whole->bytes),
                          .steps = {.first = INT64_MAX, .last = -1}};
    const unsigned char *start = entries.at;
    for (struct rd_entry e; rd_get_entry(&entries, &e); start = entries.at) {
        if (rd_entry_is_of_record(e.type)) {
            rd_get_number(&e, INT64_MAX);
            int64_t step = (int64_t)rd_get_number(&e, INT64_MAX);
            frame.steps.first = rd_min(frame.steps.first, step);
            frame.steps.last = rd_max(frame.steps.last, step);
        } else if (e.type == RD_ENTRY_TAP || e.type == RD_ENTRY_ATTRIBUTES || e.type & RD_ENTRY_MUST_UNDERSTAND) {
            size_t nbytes = (size_t)(entries.at - start);
            if (!rd_grow(&o->definitions.bytes, &o->capacity, o->nbytes + nbytes, 1))
                return false;
            memcpy(o->definitions.bytes + o->nbytes, start, nbytes);
            o->nbytes += nbytes;
        }
    }
    o->frames[o->frame_count++] = frame;
    return !entries.bad;
}

static bool fill_outline(struct rd_outline *o, const struct rd_index *whole)
{
    o->definitions = (struct rd_index){.file = whole->file, .committed_bytes = whole->committed_bytes};
    o->frames = calloc(whole->frame_count + 1, sizeof(*o->frames));
    bool ok = o->frames;
    for (size_t i = 0; ok && i < whole->frame_count; i++)
        ok = note_frame(o, whole, whole->frames[i]);
    if (!o->nbytes)
        return false;
    struct rd_entry entries = {.at = o->definitions.bytes, .end = o->definitions.bytes + o->nbytes};
    for (struct rd_entry e; ok && rd_get_entry(&entries, &e);)
        ok = rd_index_define(&o->definitions, e, NULL) == 0;
    return ok;
}

static size_t outline_bytes(const struct rd_outline *o)
{
    const struct rd_index *d = &o->definitions;
    return sizeof(*o) + sizeof(struct key) + o->capacity + o->frame_count * sizeof(*o->frames) +
           d->tap_capacity * sizeof(*d->taps) + d->tap_place_count * sizeof(*d->tap_places) +
           d->attribute_count * sizeof(*d->attributes);
}

static const struct rd_outline *get_outline(struct rd_run *run, struct rd_rank *rank, struct rd_index_file *file)
{
    struct rd_outlines *all = run->outlines;
    struct key key = {.header = file->header, .nbytes = file->nbytes};
    int number = rd_table_find_key(&all->keys, &key);
    if (number >= 0)
        return &all->items[number];
    if (all->nbytes > MOST_OUTLINE_BYTES ||
        !rd_grow(&all->items, &all->capacity, all->keys.count + 1, sizeof(*all->items)))
        return NULL;
    number = rd_table_add_key(&all->keys, &key, sizeof(key));
    if (number < 0)
        return NULL;
    struct rd_outline *o = &all->items[number];
    struct rd_index whole;
    if (rd_index_load(run, rank->number, file->header.number, file->nbytes, &whole, NULL) == 0) {
        if (whole.file.damaged || whole.file.nbytes != file->nbytes || !fill_outline(o, &whole))
            free_outline(o);
        rd_index_free(&whole);
    }
    all->nbytes += outline_bytes(o);
    return o;
}

static bool wants_frame(const struct rd_filter *filter, const struct frame *frame)
{
    return rd_filter_wants_steps(filter, frame->steps.first, frame->steps.last);
}

/* Read and check the wanted frames from `first` to `last`. */
static bool read_frames(int fd, const struct frame *first, const struct frame *last, const struct rd_filter *filter,
                        struct rd_index *index)
{
    index->start = first->offset;
    index->bytes = malloc(last->end - first->offset);
    index->frames = calloc((size_t)(last - first) + 1, sizeof(*index->frames));
    bool ok = index->bytes && index->frames;
    for (const struct frame *frame = first; ok && frame <= last; frame++) {
        unsigned char *at = index->bytes + (frame->offset - first->offset);
        size_t nbytes = frame->end - frame->offset;
        if (wants_frame(filter, frame))
            ok = rd_read_all(fd, at, nbytes, frame->offset) == 0 &&
                 rd_get_frame(at, nbytes, index->file.header.number, frame->offset,
                              &index->frames[index->frame_count++]);
    }
    return ok;
}

int rd_outline_load(struct rd_run *run, struct rd_rank *rank, struct rd_index_file *file,
                    const struct rd_filter *filter, struct rd_index *index)
{
    const struct rd_outline *o = run->outlines ? get_outline(run, rank, file) : NULL;
    if (!o || !o->frames)
        return 0;
    const struct frame *first = o->frames, *last = o->frames + o->frame_count - 1;
    while (first < last && !wants_frame(filter, first))
        first++;
    while (first < last && !wants_frame(filter, last))
        last--;
    *index = o->definitions;
    index->is_excerpt = true;
    index->bytes = NULL;
    int fd = rd_open_at(run->fd, rd_file_path(rank->number, RD_FILE_INDEX, file->header.number).text,
                        O_RDONLY | O_NONBLOCK, 0);
    bool ok = fd >= 0 && read_frames(fd, first, last, filter, index);
    if (fd >= 0)
        close(fd);
    if (!ok)
        rd_index_free(index);
    return ok;
}

void rd_outlines_keep(struct rd_run *run)
{
    if (run->outlines && run->outlines->nbytes <= MOST_OUTLINE_BYTES)
        return;
    rd_outlines_free(run->outlines);
    run->outlines = calloc(1, sizeof(*run->outlines));
}

void rd_outlines_free(struct rd_outlines *all)
{
    if (!all)
        return;
    for (size_t i = 0; i < all->keys.count; i++)
        free_outline(&all->items[i]);
    rd_table_free(&all->keys);
    free(all->items);
    free(all);
}
