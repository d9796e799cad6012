/* The simulated disk. It promises no more than POSIX: a sync of a file covers its bytes and size, a sync of the folder
 * covers names, and anything else may or may not have happened, each on its own, a sector at a time. */
#include "interpose.h"

#define MOST_OPS 8192
#define MOST_FILES 512
#define SECTOR_BYTES 512

struct log {
    struct disk_op ops[MOST_OPS];
    size_t count;
    int files;
    char names[MOST_FILES][32]; /* Now, by file. */
};

_Atomic bool disk_simulated;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct log now, saved;
static ino_t inodes[MOST_FILES];
static void *blobs[4 * MOST_OPS];
static size_t blob_count, saved_blobs;

static int file_of(int fd, const char *name)
{
    struct stat status = {};
    if (fd >= 0)
        expect_int(fstat(fd, &status), ==, 0);
    int file = S_ISDIR(status.st_mode) ? 0 : now.files;
    while (file && (fd < 0 ? strcmp(now.names[file], name) != 0 : inodes[file] != status.st_ino))
        file--;
    return file;
}

static void add(struct disk_op op, const void *data)
{
    expect_int(now.count, <, MOST_OPS);
    expect_int(blob_count, <, rd_countof(blobs));
    if (data) {
        op.data = malloc(op.nbytes + 1);
        memcpy(op.data, data, op.nbytes);
        blobs[blob_count++] = op.data;
    }
    now.ops[now.count++] = op;
}

static void note_inode(int file, int fd)
{
    struct stat status;
    expect_int(file, <, MOST_FILES);
    expect_int(fstat(fd, &status), ==, 0);
    inodes[file] = status.st_ino;
}

void disk_log(struct disk_op op, int fd, const void *data)
{
    pthread_mutex_lock(&lock);
    if (op.act == DISK_CREATE)
        note_inode(++now.files, fd);
    op.file = op.act == DISK_MARK ? 0 : file_of(fd, op.old_name);
    if (op.act <= DISK_UNLINK)
        memcpy(now.names[op.file], op.name, sizeof(op.name));
    add(op, data);
    pthread_mutex_unlock(&lock);
}

size_t disk_position(void)
{
    pthread_mutex_lock(&lock);
    size_t position = now.count;
    pthread_mutex_unlock(&lock);
    return position;
}

static void empty_folder(void)
{
    remove_tree("run");
    ok(rd_make_folders(DISK_FOLDER, 0700));
    memset(inodes, 0, sizeof(inodes));
}

void disk_save(void)
{
    saved = now;
    saved_blobs = blob_count;
}

void disk_restore(void)
{
    now = saved;
    while (blob_count > saved_blobs)
        free(blobs[--blob_count]);
}

void disk_reset(void)
{
    saved.count = saved_blobs = 0;
    saved.files = 0;
    disk_restore();
    disk_simulated = true;
    empty_folder();
    now.count = 0;
}

struct cut {
    size_t position;
    size_t synced[MOST_FILES]; /* Ops before this are durable. */
    uint64_t *random;
    uint64_t odds; /* Of 4, that anything else has happened. */
    bool tears;
};

static bool happened(const struct cut *c, size_t i, int file)
{
    return i < c->synced[file] || next_random(c->random) % 4 < c->odds;
}

static uint64_t rebuild(const struct cut *c, int file, unsigned char *bytes, uint64_t room)
{
    uint64_t size = 0;
    for (size_t i = 0; i < c->position; i++) {
        const struct disk_op *op = &now.ops[i];
        if (op->file != file || op->act < DISK_WRITE || op->act > DISK_TRUNCATE)
            continue;
        uint64_t end = op->offset + op->nbytes;
        bool kept = happened(c, i, file);
        if (op->act == DISK_TRUNCATE) {
            if (kept) {
                memset(bytes + end, 0, room - end);
                size = end;
            }
        } else if (end > size && (c->tears ? happened(c, i, file) : kept)) {
            size = end;
        }
        for (uint64_t at = op->offset, next; at < end; at = next) {
            next = rd_min(end, rd_round_up(at + 1, SECTOR_BYTES));
            if (c->tears ? happened(c, i, file) : kept)
                memcpy(bytes + at, (char *)op->data + (at - op->offset), next - at);
        }
    }
    return size;
}

uint64_t disk_cut(size_t position, bool power, uint64_t *random)
{
    static struct log after;
    struct cut c = {.position = position,
                    .random = random,
                    .odds = power ? next_random(random) % 5 : 4,
                    .tears = next_random(random) % 2};
    uint64_t mark = 0;
    uint64_t rooms[MOST_FILES] = {};
    for (const struct disk_op *op = now.ops; op < now.ops + position; op++) {
        if (op->act == DISK_MARK)
            mark = op->offset;
        else if (op->act == DISK_SYNC)
            c.synced[op->file] = rd_max(c.synced[op->file], op->offset);
        else
            rooms[op->file] = rd_max(rooms[op->file], op->offset + op->nbytes);
    }
    memset(now.names, 0, sizeof(now.names));
    for (size_t i = 0; i < position; i++)
        if (now.ops[i].act <= DISK_UNLINK && happened(&c, i, 0))
            memcpy(now.names[now.ops[i].file], now.ops[i].name, sizeof(now.names[0]));
    empty_folder();
    disk_simulated = false;
    after.count = 0;
    for (int file = 1; file <= now.files; file++) {
        if (!*now.names[file])
            continue;
        char path[64];
        unsigned char *bytes = blobs[blob_count++] = calloc(rooms[file] + 1, 1);
        uint64_t size = rebuild(&c, file, bytes, rooms[file]);
        if (strcmp(now.names[file], "lock") == 0) /* Its claim names this process, which the cut stands for killing. */
            size = 0;
        snprintf(path, sizeof(path), DISK_FOLDER "/%.31s", now.names[file]);
        int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
        ok(rd_write_all(fd, bytes, size, 0));
        note_inode(file, fd);
        close(fd);
        after.ops[after.count] = (struct disk_op){.act = DISK_CREATE, .file = file};
        memcpy(after.ops[after.count++].name, now.names[file], sizeof(now.names[0]));
        after.ops[after.count++] =
            (struct disk_op){.act = DISK_WRITE, .file = file, .offset = 0, .nbytes = size, .data = bytes};
        after.ops[after.count] = (struct disk_op){.act = DISK_SYNC, .file = file, .offset = after.count + 1};
        after.count++;
    }
    disk_simulated = true;
    now.count = power ? after.count : position;
    if (power) {
        memcpy(now.ops, after.ops, after.count * sizeof(*after.ops));
        add((struct disk_op){.act = DISK_SYNC, .offset = after.count}, NULL);
        add((struct disk_op){.act = DISK_MARK, .offset = mark}, NULL);
    }
    return mark;
}
