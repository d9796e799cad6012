/* Dump raw buffers to named files, outside any run. The conventions of ringdump.h apply.
 *
 * A file holds exactly the bytes given, and has mode 0600. Its folder must exist. An old file or symbolic link of that
 * name is unlinked first, never written through. Calls block; the data is the caller's again when they return. */
#ifndef RINGDUMP_FILE_H
#define RINGDUMP_FILE_H

#include "ringdump.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Contiguous memory; the fields mean what they do in struct rd_tensor. Host memory that is NULL or of length 0 gives
 * -EINVAL. Device memory of length 0 succeeds, and writes nothing: not even a file. */
struct rd_buffer {
    uint32_t size;
    uint32_t flags; /* None yet. */
    const void *data;
    uint64_t offset_bytes;
    uint64_t nbytes;
    uint32_t device;
    uint32_t device_index;
    void *stream;
};

/* Write one buffer, or one text such as a protobuf message's text form. On 0 the file is durable. */
RD_API int rd_file_write(const char *path, const struct rd_buffer *buffer, struct rd_error *err);
RD_API int rd_file_write_text(const char *path, const char *text, struct rd_error *err);

/* Append many buffers to one file, from one thread at a time. A failed write sticks, and close returns it too. */
struct rd_file;
RD_API int rd_file_open(struct rd_file **file, const char *path, struct rd_error *err);
RD_API int rd_file_dump(struct rd_file *file, const struct rd_buffer *buffer, struct rd_error *err);
/* Make the file whole and durable, and set *file to NULL, so that a second close is harmless. */
RD_API int rd_file_close(struct rd_file **file, struct rd_error *err);

#ifdef __cplusplus
}
#endif
#endif
