/* Reading the members of a zip archive, which is what a .npz file is. Nothing in it is trusted.
 *
 * Open the archive, and call rd_zip_next until it gives 0. A member can be read then or later, through any descriptor
 * of the file. The messages leave the path out. */
#ifndef RD_EXCHANGE_ZIP_H
#define RD_EXCHANGE_ZIP_H

#include "base/error.h"

struct rd_zip_member {
    uint64_t offset, packed_bytes; /* Of its data in the archive. */
    uint64_t nbytes;
    uint32_t crc;
    bool is_deflated;
};

struct rd_zip {
    int fd;
    uint64_t directory_at, directory_end;
    uint64_t next_at; /* The entry of the directory that is read next. */
    uint64_t entries_left;
};

struct rd_zip_entry {
    char name[RD_MAX_NAME_BYTES + 1];
    struct rd_zip_member member;
    struct rd_error problem; /* Its code is 0 if the member can be read. */
};

int rd_zip_open(struct rd_zip *zip, int fd, uint64_t file_bytes, struct rd_error *err);
/* Returns 1 for an entry, and 0 after the last. After a failure, the remaining entries cannot be found. */
int rd_zip_next(struct rd_zip *zip, struct rd_zip_entry *entry, struct rd_error *err);
/* Read `nbytes` from `offset` in the unpacked member. A read that reaches the member's end checks its CRC. */
int rd_zip_read(int fd, const struct rd_zip_member *member, void *data, uint64_t nbytes, uint64_t offset,
                struct rd_error *err);

#endif
