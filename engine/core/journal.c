/* The index, as the writer keeps it. Entries gather in frames. A frame is appended only once the payload that it
 * names is written, so a live reader never meets a record ahead of its bytes. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/writer.h"

#define ROLL_BYTES (4 * RD_MIB) /* What a reader must load to find one step. */
#define COMMIT_FRAME_BYTES 48

struct checkpoint {
    struct rd_task task;
    int fds[RD_MAX_SEGMENTS], fd_count;
    struct rd_index_tail tail;
    enum rd_ending ending;
};

static int create_file(struct rd_writer *w, uint32_t number, struct rd_index_tail *tail, struct rd_error *err)
{
    struct rd_dumper *d = w->dumper;
    struct rd_name name = rd_file_name(RD_FILE_INDEX, number);
    struct rd_index_header header = d->identity;
    header.number = number;
    rd_index_header_finish(&header);
    *tail = (struct rd_index_tail){-1, number, sizeof(header), RD_EMPTY_SUMMARY};
    if (d->folder < 0)
        return 0;
    int rc = tail->fd = rd_folder_create(d->folder, name.text, d->file_mode);
    if (rc >= 0 && (rc = rd_write_all(tail->fd, &header, sizeof(header), 0)) < 0) {
        rd_fd_close(tail->fd);
        unlinkat(d->folder, name.text, 0);
    }
    if (rc < 0)
        tail->fd = -1;
    return rc < 0 ? rd_fail_os(err, rc, "create %s/%s", d->path, name.text) : 0;
}

int rd_journal_open(struct rd_writer *w, struct rd_error *err)
{
    struct rd_journal *j = &w->journal;
    j->file = w->dumper->identity.number;
    j->epoch = 1;
    j->step = -1;
    j->roll_bytes = rd_min(ROLL_BYTES, w->dumper->fixed.max_disk / 16);
    j->scrap = malloc(sizeof(*j->scrap));
    int rc = j->scrap ? create_file(w, j->file, &j->tail, err) : rd_fail_memory(err);
    /* So that even an attempt which loses power before its first flush is seen to have been cut short. */
    return rc == 0 && w->dumper->folder >= 0 && fsync(w->dumper->folder) < 0
               ? rd_fail_errno(err, "sync %s", w->dumper->path)
               : rc;
}

void rd_journal_free(struct rd_writer *w)
{
    struct rd_journal *j = &w->journal;
    rd_journal_discard(w);
    for (struct rd_frame *frame; (frame = j->spare); free(frame))
        j->spare = frame->next;
    free(j->scrap);
    rd_fd_close(j->tail.fd);
}

void rd_journal_cut(struct rd_writer *w)
{
    struct rd_journal *j = &w->journal;
    struct rd_frame *frame = j->open;
    j->open = NULL;
    if (!frame || frame == j->scrap)
        return;
    *(j->first ? &j->last->next : &j->first) = frame;
    j->last = frame;
    j->frames_closed++;
    j->planned_bytes += (uint64_t)(frame->end - frame->data) + COMMIT_FRAME_BYTES;
}

static struct rd_frame *next_frame(struct rd_writer *w)
{
    struct rd_journal *j = &w->journal;
    rd_journal_cut(w);
    if (j->planned_bytes + 2 * RD_FRAME_MAX_BYTES > j->roll_bytes && !w->broken) {
        j->planned_bytes = 0;
        j->file++;
        j->epoch++;
    }
    struct rd_frame *frame = j->spare;
    if (frame) {
        j->spare = frame->next;
    } else if (!(frame = malloc(sizeof(*frame)))) {
        rd_writer_fail(w, &(struct rd_error){-ENOMEM, "out of memory for the index"}, true);
        frame = j->scrap;
    }
    memset(frame, 0, offsetof(struct rd_frame, data));
    frame->end = frame->data + RD_FRAME_HEADER_BYTES;
    frame->opened_ns = w->now_ns;
    frame->file = j->file;
    return j->open = frame;
}

/* The open frame, with room for four entries and their texts. */
static inline struct rd_frame *frame_for(struct rd_writer *w, size_t text_bytes)
{
    struct rd_frame *frame = w->journal.open;
    size_t wanted = (size_t)4 * RD_ENTRY_FIXED_BYTES + text_bytes;
    return frame && wanted <= (size_t)(frame->data + sizeof(frame->data) - frame->end) ? frame : next_frame(w);
}

static void define_tap(struct rd_writer *w, struct rd_frame *frame, struct rd_tap *tap)
{
    if (tap->defined_in != w->journal.epoch) {
        tap->defined_in = w->journal.epoch;
        frame->end = rd_put_tap(frame->end, &tap->entry);
    }
}

void rd_journal_extent(struct rd_writer *w, const struct rd_extent *extent, uint64_t serial)
{
    struct rd_frame *frame = frame_for(w, 0);
    frame->end = rd_put_extent(frame->end, extent);
    frame->needs_serial = rd_max(frame->needs_serial, serial);
}

void rd_journal_record(struct rd_writer *w, struct rd_tap *tap, const struct rd_record_entry *record, uint64_t nbytes)
{
    struct rd_journal *j = &w->journal;
    uint32_t id = record->facts.attributes;
    struct rd_frame *frame = frame_for(w, tap->text_bytes + (id ? RD_MAX_ATTRIBUTES_BYTES : 0));
    if (record->facts.step > j->step) {
        if (j->step >= 0)
            frame->end = rd_put_numbers(frame->end, RD_ENTRY_STEP_END, (uint64_t)j->step, record->facts.time_ns);
        j->step = record->facts.step;
    }
    define_tap(w, frame, tap);
    if (id) {
        pthread_mutex_lock(&w->dumper->registry_lock);
        struct rd_attributes *attributes = &w->dumper->attributes[id];
        if (attributes->defined_in != j->epoch)
            frame->end = rd_put_attributes(frame->end, id, attributes->json);
        attributes->defined_in = j->epoch;
        pthread_mutex_unlock(&w->dumper->registry_lock);
    }
    frame->end = rd_put_record(frame->end, record);
    frame->records++;
    frame->bytes += nbytes;
}

void rd_journal_note(struct rd_writer *w, struct rd_note *note)
{
    const struct rd_event *event = &note->event;
    struct rd_frame *frame = frame_for(w, (note->tap ? note->tap->text_bytes : 0) + strlen(event->text) +
                                              (event->detail ? strlen(event->detail) : 0));
    if (note->tap)
        define_tap(w, frame, note->tap);
    frame->end = rd_put_event(frame->end, event);
    if (event->type == RD_EVENT_ATTACHMENT && note->owned)
        rd_space_keep_attachment(w, note);
}

static void recycle_first(struct rd_journal *j)
{
    struct rd_frame *frame = j->first;
    j->first = frame->next;
    frame->next = j->spare;
    j->spare = frame;
    j->frames_gone++;
}

/* The frames that wait may name bytes that never reached the file. One drop event takes their place. */
void rd_journal_discard(struct rd_writer *w)
{
    struct rd_journal *j = &w->journal;
    struct rd_summary lost = RD_EMPTY_SUMMARY;
    for (rd_journal_cut(w); j->first; recycle_first(j))
        rd_summary_add(&lost, (struct rd_entry){.at = j->first->data + RD_FRAME_HEADER_BYTES, .end = j->first->end});
    j->file = j->tail.number;
    j->epoch++;
    rd_relaxed_add(&w->dumper->ledger.dropped, lost.records);
    uint64_t count = lost.records + lost.dropped + lost.skipped;
    if (count && !w->broken)
        rd_ledger_post(w->dumper, NULL,
                       (struct rd_event){RD_EVENT_DROP, .first_step = lost.first_step, .last_step = lost.last_step,
                                         .count = count, .text = "a write failed"});
}

static int append(struct rd_writer *w, unsigned char *frame, const unsigned char *end, struct rd_error *err)
{
    struct rd_index_tail *tail = &w->journal.tail;
    int rc = w->dumper->folder < 0 ? 0 : rd_index_append(tail, frame, end);
    return rc < 0 ? rd_fail_os(err, rc, "write %s/%s", w->dumper->path, rd_file_name(RD_FILE_INDEX, tail->number).text)
                  : 0;
}

int rd_journal_write_event(struct rd_writer *w, const struct rd_event *event, struct rd_error *err)
{
    unsigned char frame[RD_FRAME_HEADER_BYTES + RD_ENTRY_FIXED_BYTES + 2 * RD_MAX_NAME_BYTES];
    unsigned char *end = rd_put_event(frame + RD_FRAME_HEADER_BYTES, event);
    w->journal.planned_bytes += (uint64_t)(end - frame);
    return append(w, frame, end, err);
}

static int sync_files(struct rd_dumper *d, struct rd_task *task, struct rd_error *err)
{
    struct checkpoint *c = (struct checkpoint *)task;
    struct stat status;
    if (d->folder < 0)
        return 0;
    int rc = 0;
    for (int i = 0; i < c->fd_count && rc == 0; i++)
        rc = fdatasync(c->fds[i]) < 0 ? -errno : 0;
    if (rc == 0 && fsync(d->folder) < 0)
        rc = -errno;
    if (rc == 0)
        rc = c->ending ? rd_index_end(&c->tail, c->ending) : fdatasync(c->tail.fd) < 0 ? -errno : 0;
    if (rc < 0)
        return rd_fail_os(err, rc, "sync %s", d->path);
    if (fstat(c->tail.fd, &status) == 0 && !status.st_nlink)
        return rd_fail(err, -ENOENT, "%s was deleted while it was being written", d->path);
    if (c->ending)
        posix_fadvise(c->tail.fd, 0, 0, POSIX_FADV_DONTNEED);
    return 0;
}

static void synced(struct rd_writer *w, struct rd_task *task, bool succeeded)
{
    struct checkpoint *c = (struct checkpoint *)task;
    struct rd_journal *j = &w->journal;
    j->checkpoints--;
    if (c->ending) {
        j->ending_files--;
        rd_fd_close(c->tail.fd);
        rd_space_shelve(w, RD_FILE_INDEX, c->tail.number, c->tail.nbytes);
    } else if (succeeded && c->tail.number == j->tail.number && j->tail.fd >= 0) {
        unsigned char frame[COMMIT_FRAME_BYTES];
        struct rd_error problem;
        bool quiet = j->checked_bytes == j->tail.nbytes;
        if (append(w, frame,
                   rd_put_numbers(frame + RD_FRAME_HEADER_BYTES, RD_ENTRY_COMMIT, c->tail.nbytes,
                                  w->now_ns - w->dumper->start_ns),
                   &problem) < 0)
            rd_writer_fail(w, &problem, true);
        if (quiet)
            j->checked_bytes = j->tail.nbytes;
    }
    free(c);
}

void rd_journal_checkpoint(struct rd_writer *w, enum rd_ending ending)
{
    struct rd_journal *j = &w->journal;
    if (!ending && j->checked_bytes == j->tail.nbytes)
        return;
    struct checkpoint *c = calloc(1, sizeof(*c));
    if (!c) {
        rd_writer_fail(w, &(struct rd_error){-ENOMEM, "out of memory for a sync"}, true);
        if (ending)
            rd_fd_close(j->tail.fd);
    } else {
        *c = (struct checkpoint){.task = {.run = sync_files, .done = synced}, .tail = j->tail, .ending = ending};
        for (const struct rd_segment *s = w->segments; s < w->segments + RD_MAX_SEGMENTS; s++)
            if (s->state == RD_SEGMENT_OPEN || s->state == RD_SEGMENT_RETIRED) /* The others are ahead of us. */
                c->fds[c->fd_count++] = s->fd;
        if (rd_relaxed_load(&w->dumper->failed) &&
            !c->tail.summary.errors) /* There may have been no room for the event. */
            c->tail.summary.errors = 1;
        j->checked_bytes = j->tail.nbytes;
        j->checkpoints++;
        j->ending_files += ending != RD_UNENDED;
        rd_keeper_post(&w->keeper, &c->task);
    }
    if (ending)
        j->tail.fd = -1;
}

/* The next file exists before the last one says that it rolled, so that a missing one always means damage. */
static int roll(struct rd_writer *w, struct rd_error *err)
{
    struct rd_journal *j = &w->journal;
    struct rd_index_tail next;
    if (j->ending_files >= 8 || !rd_space_make(w, j->roll_bytes))
        return 0;
    if (rd_space_spare(w) == 0 && !w->refusing) {
        rd_space_explain(w, err);
        rd_writer_fail(w, err, false);
    }
    int rc = create_file(w, j->first->file, &next, err);
    if (rc < 0)
        return rc;
    rd_journal_checkpoint(w, RD_ROLLED);
    j->tail = next;
    j->checked_bytes = 0;
    return 1;
}

bool rd_journal_write(struct rd_writer *w)
{
    struct rd_journal *j = &w->journal;
    uint64_t before = j->frames_gone, written = j->first ? rd_blocks_written(w) : 0;
    struct rd_error problem;
    for (struct rd_frame *frame; (frame = j->first) && frame->needs_serial <= written;) {
        bool rolls = frame->file != j->tail.number;
        int rc = rolls ? roll(w, &problem) : append(w, frame->data, frame->end, &problem);
        if (rc < 0) {
            rd_writer_fail(w, &problem, true);
        } else if (!rolls) {
            rd_relaxed_add(&w->records, frame->records);
            rd_relaxed_add(&w->bytes, frame->bytes);
            recycle_first(j);
        } else if (rc == 0) {
            break;
        }
    }
    return j->frames_gone != before;
}
