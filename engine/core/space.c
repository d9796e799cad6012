/* Disk space: what to leave free, and the quota. Preallocation counts, and so does a whole index file from its start.
 * An eviction is logged, and the log synced, before the file is unlinked. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "core/writer.h"

#define FOLDER_BYTES (64 * RD_KIB)

uint64_t rd_space_spare(struct rd_writer *w)
{
    struct statvfs disk;
    if (fstatvfs(w->dumper->folder, &disk) < 0 || !disk.f_blocks) /* ramfs and some others tell no size. */
        return UINT64_MAX;
    uint64_t kept = w->dumper->fixed.min_free, available = disk.f_bavail * disk.f_frsize;
    if (kept == RD_UNSET)
        kept = rd_min(rd_max(disk.f_blocks * disk.f_frsize / 50, 2 * RD_MIB), RD_GIB);
    return available - rd_min(available, kept);
}

int rd_space_explain(struct rd_writer *w, struct rd_error *err)
{
    return rd_fail(err, -ENOSPC,
                   "no space left on the disk that holds %s, but for min_free: free some, or set max_disk",
                   w->dumper->path);
}

static struct rd_shelf *shelf_of(struct rd_writer *w, enum rd_file_type type)
{
    return type == RD_FILE_INDEX ? &w->space.indexes : &w->space.segments;
}

void rd_space_shelve(struct rd_writer *w, enum rd_file_type type, uint32_t number, uint64_t nbytes)
{
    struct rd_shelf *shelf = shelf_of(w, type);
    if (w->dumper->fixed.max_disk == RD_UNSET)
        return;
    if (!rd_grow(&shelf->items, &shelf->capacity, shelf->count + 1, sizeof(*shelf->items))) {
        rd_dumper_fail(w->dumper, &(struct rd_error){-ENOMEM, "out of memory for the list of files"});
        return;
    }
    size_t at = shelf->count++;
    for (; at && shelf->items[at - 1].number > number; at--)
        shelf->items[at] = shelf->items[at - 1];
    shelf->items[at] = (struct rd_stored){number, rd_round_up(nbytes, RD_IO_ALIGN)};
    w->space.shelved_bytes += shelf->items[at].nbytes;
}

int rd_space_open(struct rd_writer *w, struct rd_error *err)
{
    struct rd_dumper *d = w->dumper;
    int rc = 0;
    for (enum rd_file_type type = 0; type <= RD_FILE_ATTACHMENT && d->fixed.max_disk != RD_UNSET && rc == 0; type++) {
        struct rd_numbers numbers;
        struct stat status;
        rc = rd_folder_list(d->folder, ".", type, &numbers);
        for (size_t i = 0; i < numbers.count; i++) {
            if (fstatat(d->folder, rd_file_name(type, numbers.items[i]).text, &status, 0) < 0)
                continue;
            if (type == RD_FILE_INDEX || type == RD_FILE_SEALED)
                rd_space_shelve(w, type, numbers.items[i], (uint64_t)status.st_size);
            else
                rd_relaxed_add(&d->attachment_bytes, rd_round_up((uint64_t)status.st_size, RD_IO_ALIGN));
        }
        free(numbers.items);
    }
    return rc < 0 ? rd_fail_os(err, rc, "list %s", d->path) : 0;
}

void rd_space_free(struct rd_writer *w)
{
    for (size_t i = 0; i < w->space.attachment_count; i++)
        free(w->space.attachments[i].owned);
    free(w->space.attachments);
    free(w->space.segments.items);
    free(w->space.indexes.items);
}

void rd_space_keep_attachment(struct rd_writer *w, struct rd_note *note)
{
    struct rd_space *s = &w->space;
    if (w->dumper->fixed.max_disk != RD_UNSET &&
        rd_grow(&s->attachments, &s->attachment_capacity, s->attachment_count + 1, sizeof(*note))) {
        s->attachments[s->attachment_count] = *note;
        s->attachments[s->attachment_count++].file = w->journal.file;
        note->owned = NULL;
    }
}

static int unlink_victim(struct rd_dumper *d, struct rd_task *task, struct rd_error *err)
{
    struct rd_space *s = (struct rd_space *)task;
    struct rd_name name = rd_file_name(s->victim_type, s->victim.number);
    /* The folder's sync keeps the index file that has the log. A user may have removed the victim already. */
    if (fdatasync(s->index_fd) < 0 || fsync(d->folder) < 0 ||
        (unlinkat(d->folder, name.text, 0) < 0 && errno != ENOENT))
        return rd_fail_errno(err, "evict %s/%s", d->path, name.text);
    return 0;
}

static void evicted(struct rd_writer *w, struct rd_task *task, bool succeeded)
{
    w->space.evicting = false;
    w->space.shelved_bytes -= w->space.victim.nbytes;
}

/* What only the victim says must be said again: how far payload is evicted, and which attachments there are. */
static int carry_over(struct rd_writer *w, uint32_t victim, struct rd_error *err)
{
    struct rd_space *s = &w->space;
    for (size_t i = 0; i < s->attachment_count; i++) {
        if (s->attachments[i].file != victim)
            continue;
        s->attachments[i].file = w->journal.tail.number;
        int rc = rd_journal_write_event(w, &s->attachments[i].event, err);
        if (rc < 0)
            return rc;
    }
    return s->last_eviction.type && s->last_eviction_file <= victim ? rd_journal_write_event(w, &s->last_eviction, err)
                                                                    : 0;
}

static void evict(struct rd_writer *w, enum rd_file_type type)
{
    struct rd_space *s = &w->space;
    struct rd_shelf *shelf = shelf_of(w, type);
    s->victim = shelf->items[0];
    s->victim_type = type;
    memmove(shelf->items, shelf->items + 1, --shelf->count * sizeof(*shelf->items));
    int64_t step = rd_relaxed_load(&w->dumper->step);
    struct rd_event event = {
        .type = type == RD_FILE_INDEX ? RD_EVENT_INDEX_EVICTION : RD_EVENT_PAYLOAD_EVICTION,
        .time_ns = w->now_ns - w->dumper->start_ns,
        .first_step = step,
        .last_step = step,
        .count = 1,
        .file = s->victim.number,
        .nbytes = s->victim.nbytes,
        .text = "removed to keep within max_disk",
    };
    struct rd_error problem;
    if ((type == RD_FILE_INDEX && carry_over(w, s->victim.number, &problem) < 0) ||
        rd_journal_write_event(w, &event, &problem) < 0) {
        rd_writer_fail(w, &problem, true);
        return;
    }
    if (type != RD_FILE_INDEX) {
        s->last_eviction = event;
        s->last_eviction_file = w->journal.tail.number;
    }
    s->index_fd = w->journal.tail.fd;
    s->evicting = true;
    s->evict = (struct rd_task){.run = unlink_victim, .done = evicted};
    rd_keeper_post(&w->keeper, &s->evict);
}

int rd_space_make(struct rd_writer *w, uint64_t nbytes)
{
    struct rd_space *s = &w->space;
    uint64_t used = FOLDER_BYTES + s->shelved_bytes +
                    rd_max(rd_relaxed_load(&w->dumper->attachment_bytes),
                           rd_min(w->dumper->fixed.max_disk / RD_ATTACHMENT_SHARE, 16 * RD_MIB)) +
                    (uint64_t)(1 + w->journal.ending_files) * w->journal.roll_bytes;
    bool sealing = false;
    struct rd_segment *older =
        NULL; /* Segments go in the order of their numbers, so an unsealed one holds up the rest. */
    for (struct rd_segment *live = w->segments; live < w->segments + RD_MAX_SEGMENTS; live++) {
        if (live->state == RD_SEGMENT_FREE)
            continue;
        used += live->capacity_bytes;
        sealing |= live->state != RD_SEGMENT_OPEN;
        if (s->segments.count && live->number < s->segments.items[0].number)
            older = live;
    }
    if (used + nbytes <= w->dumper->fixed.max_disk || w->refusing)
        return 1;
    struct rd_spool *main = &w->spools[RD_SPOOL_MAIN];
    struct rd_work *placing = w->intake.ready.first;
    if (s->evicting)
        return 0;
    if (s->segments.count && !older)
        evict(w, RD_FILE_SEALED);
    else if (older && older == main->segment && !(placing && placing->begun))
        rd_spool_retire(w, main);
    else if (sealing)
        return 0;
    else if (s->indexes.count)
        evict(w, RD_FILE_INDEX);
    else if (!w->journal.ending_files)
        return -1;
    return 0;
}
