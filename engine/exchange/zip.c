/* An archive has each member behind a local header, then a directory of the members, and then an end record that says
 * where the directory is. A number that is too large for its field is all ones there, and is in a zip64 record. */
#include "exchange/zip.h"

#include <string.h>
#include <zlib.h>

#include "base/os.h"

#define CHUNK_BYTES (64 * RD_KIB)
#define MOST_DEFLATE_RATIO 1032 /* Two bits can stand for 258 bytes. */

enum { METHOD_STORED = 0, METHOD_DEFLATED = 8 };
enum { FLAG_ENCRYPTED = 1 };
enum { EXTRA_ZIP64 = 1 };

struct [[gnu::packed]] end_record {
    char magic[4];
    uint16_t disk, directory_disk, entries_on_disk, entries;
    uint32_t directory_bytes, directory_at;
    uint16_t comment_bytes;
};

/* In a zip64 archive, these come just before the end record. */
struct [[gnu::packed]] zip64_end_records {
    char magic[4];
    uint64_t record_bytes;
    uint16_t made_by, needed_version;
    uint32_t disk, directory_disk;
    uint64_t entries_on_disk, entries, directory_bytes, directory_at;
    char locator_magic[4];
    char locator[16];
};

struct [[gnu::packed]] directory_entry {
    char magic[4];
    uint16_t made_by, needed_version, flags, method, time, date;
    uint32_t crc, packed_bytes, nbytes;
    uint16_t name_bytes, extra_bytes, comment_bytes, disk, internal_attributes;
    uint32_t external_attributes, header_at;
};

struct [[gnu::packed]] local_header {
    char magic[4];
    uint16_t needed_version, flags, method, time, date;
    uint32_t crc, packed_bytes, nbytes;
    uint16_t name_bytes, extra_bytes;
};

static int read_at(int fd, void *data, size_t nbytes, uint64_t offset, struct rd_error *err)
{
    int rc = rd_read_all(fd, data, nbytes, offset);
    if (rc == -ENODATA)
        return rd_fail(err, -EINVAL, "it is cut short");
    return rc < 0 ? rd_fail_os(err, rc, "read it") : 0;
}

static int fail_directory(struct rd_error *err)
{
    return rd_fail(err, -EINVAL, "its zip directory is damaged");
}

/* Only a comment can follow the end record. */
static int find_end(int fd, uint64_t file_bytes, struct end_record *end, uint64_t *end_at, struct rd_error *err)
{
    char tail[sizeof(*end) + UINT16_MAX];
    size_t tail_bytes = rd_min(file_bytes, sizeof(tail));
    int rc = read_at(fd, tail, tail_bytes, file_bytes - tail_bytes, err);
    if (rc < 0)
        return rc;
    for (size_t from_end = sizeof(*end); from_end <= tail_bytes; from_end++) {
        memcpy(end, tail + tail_bytes - from_end, sizeof(*end));
        *end_at = file_bytes - from_end;
        if (memcmp(end->magic, "PK\5\6", 4) == 0)
            return 0;
    }
    return rd_fail(err, -EINVAL, "it is not a .npz file, or it is cut short");
}

int rd_zip_open(struct rd_zip *zip, int fd, uint64_t file_bytes, struct rd_error *err)
{
    struct end_record end;
    uint64_t end_at;
    int rc = find_end(fd, file_bytes, &end, &end_at, err);
    if (rc < 0)
        return rc;
    *zip = (struct rd_zip){
        .fd = fd, .directory_at = end.directory_at, .directory_end = end_at, .entries_left = end.entries};
    uint64_t directory_bytes = end.directory_bytes;

    struct zip64_end_records end64 = {};
    if (end_at >= sizeof(end64) && (rc = read_at(fd, &end64, sizeof(end64), end_at - sizeof(end64), err)) < 0)
        return rc;
    if (memcmp(end64.magic, "PK\6\6", 4) == 0 && memcmp(end64.locator_magic, "PK\6\7", 4) == 0) {
        zip->directory_at = end64.directory_at;
        zip->directory_end -= sizeof(end64);
        zip->entries_left = end64.entries;
        directory_bytes = end64.directory_bytes;
    }
    zip->next_at = zip->directory_at;
    if (zip->directory_at > zip->directory_end || directory_bytes != zip->directory_end - zip->directory_at)
        return fail_directory(err);
    return 0;
}

/* The zip64 field has only those of the three numbers that did not fit, in this order. */
static void widen_numbers(const char *extra, size_t extra_bytes, uint64_t *const numbers[3])
{
    struct {
        uint16_t id, nbytes;
    } field;
    for (size_t at = 0; at + sizeof(field) <= extra_bytes; at += sizeof(field) + field.nbytes) {
        memcpy(&field, extra + at, sizeof(field));
        if (field.id != EXTRA_ZIP64)
            continue;
        size_t number_at = at + sizeof(field);
        size_t end = rd_min(number_at + field.nbytes, extra_bytes);
        for (size_t i = 0; i < 3 && number_at + sizeof(uint64_t) <= end; i++) {
            if (*numbers[i] == UINT32_MAX) {
                memcpy(numbers[i], extra + number_at, sizeof(uint64_t));
                number_at += sizeof(uint64_t);
            }
        }
        return;
    }
}

/* No CRC covers a name, so its two copies must agree. */
static int find_data(const struct rd_zip *zip, const struct directory_entry *listed, uint64_t header_at,
                     struct rd_zip_entry *entry)
{
    struct rd_error *problem = &entry->problem;
    struct rd_zip_member *m = &entry->member;
    if (listed->flags & FLAG_ENCRYPTED)
        return rd_fail(problem, -EINVAL, "it is encrypted");
    if (listed->method != METHOD_STORED && listed->method != METHOD_DEFLATED)
        return rd_fail(problem, -EINVAL, "its compression, method %u, is not deflate", listed->method);
    if (header_at > zip->directory_at)
        return fail_directory(problem);
    struct local_header local;
    char name[RD_MAX_NAME_BYTES];
    int rc = read_at(zip->fd, &local, sizeof(local), header_at, problem);
    if (rc == 0)
        rc = read_at(zip->fd, name, listed->name_bytes, header_at + sizeof(local), problem);
    if (rc < 0)
        return rc;
    if (memcmp(local.magic, "PK\3\4", 4) != 0 || local.name_bytes != listed->name_bytes ||
        memcmp(name, entry->name, listed->name_bytes) != 0)
        return rd_fail(problem, -EINVAL, "its zip header does not agree with the directory");
    m->offset = header_at + sizeof(local) + local.name_bytes + local.extra_bytes;
    bool lies_within = m->offset <= zip->directory_at && m->packed_bytes <= zip->directory_at - m->offset;
    bool sizes_agree =
        m->is_deflated ? m->nbytes / MOST_DEFLATE_RATIO <= m->packed_bytes : m->nbytes == m->packed_bytes;
    return lies_within && sizes_agree ? 0 : fail_directory(problem);
}

int rd_zip_next(struct rd_zip *zip, struct rd_zip_entry *entry, struct rd_error *err)
{
    if (!zip->entries_left)
        return zip->next_at == zip->directory_end ? 0 : fail_directory(err);
    struct directory_entry listed;
    int rc = read_at(zip->fd, &listed, sizeof(listed), zip->next_at, err);
    if (rc < 0)
        return rc;
    uint64_t name_at = zip->next_at + sizeof(listed);
    zip->next_at = name_at + listed.name_bytes + listed.extra_bytes + listed.comment_bytes;
    zip->entries_left--;
    if (memcmp(listed.magic, "PK\1\2", 4) != 0 || zip->next_at > zip->directory_end)
        return fail_directory(err);
    if (listed.name_bytes > RD_MAX_NAME_BYTES)
        return rd_fail(err, -EINVAL, "a name in it is over %d bytes", RD_MAX_NAME_BYTES);

    char extra[UINT16_MAX];
    rc = read_at(zip->fd, entry->name, listed.name_bytes, name_at, err);
    if (rc == 0)
        rc = read_at(zip->fd, extra, listed.extra_bytes, name_at + listed.name_bytes, err);
    if (rc < 0)
        return rc;
    entry->name[listed.name_bytes] = 0;
    entry->member = (struct rd_zip_member){
        .packed_bytes = listed.packed_bytes,
        .nbytes = listed.nbytes,
        .crc = listed.crc,
        .is_deflated = listed.method == METHOD_DEFLATED,
    };
    uint64_t header_at = listed.header_at;
    widen_numbers(extra, listed.extra_bytes,
                  (uint64_t *[]){&entry->member.nbytes, &entry->member.packed_bytes, &header_at});
    entry->problem.code = find_data(zip, &listed, header_at, entry);
    return 1;
}

struct stream {
    int fd;
    const struct rd_zip_member *member;
    uint64_t packed_done;
    uLong crc;
    z_stream inflater;
    unsigned char packed[CHUNK_BYTES];
};

static int read_packed(struct stream *s, void *data, size_t nbytes, struct rd_error *err)
{
    uint64_t offset = s->member->offset + s->packed_done;
    s->packed_done += nbytes;
    return read_at(s->fd, data, nbytes, offset, err);
}

static int inflate_chunk(struct stream *s, unsigned char *data, size_t nbytes, struct rd_error *err)
{
    z_stream *z = &s->inflater;
    z->next_out = data;
    z->avail_out = (uInt)nbytes;
    while (z->avail_out) {
        if (!z->avail_in) {
            z->next_in = s->packed;
            z->avail_in = (uInt)rd_min(s->member->packed_bytes - s->packed_done, sizeof(s->packed));
            int rc = read_packed(s, s->packed, z->avail_in, err);
            if (rc < 0)
                return rc;
        }
        int status = inflate(z, Z_NO_FLUSH);
        if (status == Z_MEM_ERROR)
            return rd_fail_memory(err);
        if (status != Z_OK && z->avail_out)
            return rd_fail(err, -EINVAL, "its compressed data is damaged");
    }
    return 0;
}

/* If `data` is NULL, the bytes only go into the CRC. */
static int read_on(struct stream *s, unsigned char *data, uint64_t nbytes, struct rd_error *err)
{
    unsigned char unwanted[CHUNK_BYTES];
    for (uint64_t done = 0; done < nbytes; done += CHUNK_BYTES) {
        unsigned char *chunk = data ? data + done : unwanted;
        size_t chunk_bytes = rd_min(nbytes - done, CHUNK_BYTES);
        int rc = s->member->is_deflated ? inflate_chunk(s, chunk, chunk_bytes, err)
                                        : read_packed(s, chunk, chunk_bytes, err);
        if (rc < 0)
            return rc;
        s->crc = crc32(s->crc, chunk, (uInt)chunk_bytes);
    }
    return 0;
}

int rd_zip_read(int fd, const struct rd_zip_member *member, void *data, uint64_t nbytes, uint64_t offset,
                struct rd_error *err)
{
    struct stream s = {.fd = fd, .member = member};
    if (inflateInit2(&s.inflater, -MAX_WBITS) != Z_OK) /* The sign says that the data has no zlib header. */
        return rd_fail_memory(err);
    int rc = read_on(&s, NULL, offset, err);
    if (rc == 0)
        rc = read_on(&s, data, nbytes, err);
    inflateEnd(&s.inflater);
    if (rc == 0 && offset + nbytes == member->nbytes && s.crc != member->crc)
        return rd_fail(err, -EINVAL, "its data does not match its CRC");
    return rc;
}
