#include "format/segment.h"

#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "format/folder.h"
#include "stats/stats.h"

#define BEFORE_CHECKSUM "{\"__metadata__\":{\"ringdump_xxh3\":\""
#define BEFORE_SIZE "\",\"ringdump_size\":\""
#define HEX_BYTES 16
#define CHECKSUM_AT (8 + sizeof(BEFORE_CHECKSUM) - 1)
#define CHECKED_AT (CHECKSUM_AT + HEX_BYTES)
#define SIZE_AT (CHECKED_AT + sizeof(BEFORE_SIZE) - 1)
#define ENTRIES_AT (SIZE_AT + HEX_BYTES + 2)

/* In standard C the compiler inlines memcpy, but not mempcpy. */
#define put(out, literal) ((char *)memcpy(out, literal, sizeof(literal) - 1) + sizeof(literal) - 1)

/* printf would take a third of the writer's time on small records. This writes two digits at a time, from the end. */
static char *put_decimal(char *out, uint64_t value)
{
    static const char pairs[] = "00010203040506070809101112131415161718192021222324252627282930313233343536373839"
                                "40414243444546474849505152535455565758596061626364656667686970717273747576777879"
                                "8081828384858687888990919293949596979899";
    char *end = out + 1;
    for (uint64_t limit = 10; value >= limit && end < out + 20; limit *= 10)
        end++;
    char *at = end;
    for (; value >= 10; value /= 100) {
        at -= 2;
        memcpy(at, pairs + value % 100 * 2, 2);
    }
    if (at > out)
        *out = (char)('0' + value);
    return end;
}

static void put_hex(char *out, uint64_t value)
{
    char digits[HEX_BYTES + 1];
    snprintf(digits, sizeof(digits), "%016" PRIx64, value);
    memcpy(out, digits, HEX_BYTES);
}

char *rd_key_stem(const char *name, uint32_t kind)
{
    json_t *stem = json_sprintf("/%s:%s", name, rd_kind_text(kind));
    char *quoted = json_dumps(stem, JSON_ENCODE_ANY);
    json_decref(stem);
    char *bare = quoted ? strndup(quoted + 1, strlen(quoted) - 2) : NULL;
    free(quoted);
    return bare;
}

void rd_header_begin(struct rd_header *header, char *text, uint64_t capacity)
{
    *header = (struct rd_header){.text = text, .capacity = capacity, .used = ENTRIES_AT, .end_offset = capacity};
}

/* An upper bound on a value's decimal digits. 1234 / 4096 is just above log10(2). */
static uint64_t max_digits(uint64_t value)
{
    return (uint64_t)(64 - __builtin_clzll(value | 1)) * 1234 / 4096 + 1;
}

uint64_t rd_header_entry_bound(size_t stem_bytes, const struct rd_record_entry *record, uint64_t file_bytes,
                               bool after_gap)
{
    uint64_t common = 52 + max_digits(record->seq) + 2 * max_digits(file_bytes);
    uint64_t bound = common + 12 + stem_bytes + max_digits((uint64_t)record->facts.step);
    for (uint32_t i = 0; i < record->facts.ndim; i++)
        bound += 1 + max_digits((uint64_t)record->shape[i]);
    return bound + (after_gap ? common + max_digits(file_bytes) : 0);
}

bool rd_header_empty(const struct rd_header *header)
{
    return header->used == ENTRIES_AT;
}

static char *put_tensor(struct rd_header *header, char *out, uint32_t dtype, const int64_t *shape, uint32_t ndim,
                        uint64_t nbytes)
{
    bool as_bytes = dtype == RD_C128; /* safetensors lacks this dtype, so an element is stored as 16 bytes. */
    out = put(out, "\":{\"dtype\":\"");
    out = stpcpy(out, rd_dtypes[as_bytes ? RD_U8 : dtype].name);
    out = put(out, "\",\"shape\":[");
    for (uint32_t i = 0; i < ndim; i++) {
        out = put_decimal(out, (uint64_t)shape[i]);
        out = put(out, ",");
    }
    if (as_bytes)
        out = put(out, "16");
    else if (ndim)
        out--; /* Take back the last comma. */
    out = put(out, "],\"data_offsets\":[");
    out = put_decimal(out, header->end_offset - header->capacity);
    header->end_offset += nbytes;
    out = put(out, ",");
    out = put_decimal(out, header->end_offset - header->capacity);
    return put(out, "]}");
}

void rd_header_add(struct rd_header *header, const char *stem, const struct rd_record_entry *record,
                   uint64_t file_offset, uint64_t nbytes)
{
    char *out = header->text + header->used;
    if (file_offset > header->end_offset) {
        int64_t gap = (int64_t)(file_offset - header->end_offset);
        out = put(out, ",\"#");
        out = put_decimal(out, record->seq);
        out = put_tensor(header, out, RD_U8, &gap, 1, (uint64_t)gap);
    }
    out = put(out, ",\"");
    out = put_decimal(out, (uint64_t)record->facts.step);
    out = stpcpy(out, stem);
    out = put(out, "#");
    out = put_decimal(out, record->seq);
    out = put_tensor(header, out, record->facts.dtype, record->shape, record->facts.ndim, nbytes);
    header->used = (uint64_t)(out - header->text);
}

/* Write the length, checksum and file size into the first ENTRIES_AT bytes of `front`. `text` is the header. */
static void put_metadata(char *front, char *text, uint64_t header_bytes, uint64_t file_bytes)
{
    uint64_t json_bytes = header_bytes - 8;
    char *out = mempcpy(front, &json_bytes, 8);
    out = put(out, BEFORE_CHECKSUM);
    out += HEX_BYTES; /* The checksum covers what follows it, so it is filled in last. */
    out = put(out, BEFORE_SIZE);
    put_hex(out, file_bytes);
    (void)put(out + HEX_BYTES, "\"}");
    put_hex(front + CHECKSUM_AT, rd_kernels()->checksum(text + CHECKED_AT, header_bytes - CHECKED_AT));
}

int rd_segment_seal(int folder, int fd, uint32_t number, struct rd_header *header)
{
    struct rd_name partial = rd_file_name(RD_FILE_PARTIAL, number);
    if (rd_header_empty(header))
        return unlinkat(folder, partial.text, 0) < 0 ? -errno : 0;
    header->text[header->used] = '}';
    memset(header->text + header->used + 1, ' ', header->capacity - header->used - 1);
    put_metadata(header->text, header->text, header->capacity, header->end_offset);
    int rc = rd_write_all(fd, header->text, header->capacity, 0);
    if (rc == -EINVAL && fcntl(fd, F_SETFL, 0) == 0) /* O_DIRECT was refused at this, the file's first write. */
        rc = rd_write_all(fd, header->text, header->capacity, 0);
    if (rc < 0)
        return rc;
    if (ftruncate(fd, (off_t)header->end_offset) < 0 || fdatasync(fd) < 0 ||
        renameat(folder, partial.text, folder, rd_file_name(RD_FILE_SEALED, number).text) < 0)
        return -errno;
    return 0;
}

int rd_segment_check(int fd)
{
    struct stat status;
    uint64_t json_bytes;
    if (fstat(fd, &status) < 0)
        return -errno;
    int rc = rd_read_all(fd, &json_bytes, sizeof(json_bytes), 0);
    if (rc < 0)
        return rc == -ENODATA ? -EBADMSG : rc;
    if (json_bytes < ENTRIES_AT || json_bytes > rd_min(RD_HEADER_MAX_BYTES, (uint64_t)status.st_size - 8))
        return -EBADMSG;
    char *text = malloc(json_bytes + 8), front[ENTRIES_AT];
    rc = text ? rd_read_all(fd, text, json_bytes + 8, 0) : -ENOMEM;
    if (rc == 0) {
        put_metadata(front, text, json_bytes + 8, (uint64_t)status.st_size);
        rc = memcmp(front, text, sizeof(front)) != 0 ? -EBADMSG : 0;
    }
    free(text);
    return rc;
}
