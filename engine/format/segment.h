/* A segment's safetensors header: building it, sealing the file with it, and checking it. */
#ifndef RD_SEGMENT_H
#define RD_SEGMENT_H

#include "format/index.h"

#define RD_HEADER_MAX_BYTES 100000000 /* The safetensors library reads no more. */
#define RD_HEADER_FIXED_BYTES 128

/* A header in the making. The payload begins at `capacity`. */
struct rd_header {
    char *text;
    uint64_t capacity;
    uint64_t used;
    uint64_t end_offset; /* In the file, of the last tensor so far. */
};

/* The part of a record's key that comes from its tap, as in a JSON string: /name:kind. The caller frees it. */
char *rd_key_stem(const char *name, uint32_t kind);

/* The most that a record's entry takes in a file of this size, with a filler before it if `after_gap`. The filler that
 * stands in for a lost record takes no more. */
uint64_t rd_header_entry_bound(size_t stem_bytes, const struct rd_record_entry *record, uint64_t file_bytes,
                               bool after_gap);

bool rd_header_empty(const struct rd_header *header);
void rd_header_begin(struct rd_header *header, char *text, uint64_t capacity);
/* Add a tensor that lies at or after the last. A filler tensor takes any gap. */
void rd_header_add(struct rd_header *header, const char *stem, const struct rd_record_entry *record,
                   uint64_t file_offset, uint64_t nbytes);

/* Write the header, cut the file to size, sync it and give it its sealed name. The folder is left to sync.
 * A segment without a tensor is removed instead. */
int rd_segment_seal(int folder, int fd, uint32_t number, struct rd_header *header);
/* Check a sealed segment's header and size. -EBADMSG if either is wrong. */
int rd_segment_check(int fd);

#endif
