/* The public structs that begin with their size. Any thread.
 *
 * A program may have been built against an earlier or a later release, so its struct may be shorter or longer than
 * ours. The engine therefore works on a copy, and never reads a caller's struct in place unless the sizes are equal. */
#ifndef RD_SIZED_H
#define RD_SIZED_H

#include "base/error.h"
#include "ringdump/file.h"
#include "ringdump/global.h"
#include "ringdump/reader.h"

/* Each struct's size in the release that introduced it. These numbers never change. */
// clang-format off
#define RD_FIRST_SIZE(object) _Generic(*(object), \
    struct rd_buffer: 48,                         \
    struct rd_counters: 104,                      \
    struct rd_device_exception: 24,               \
    struct rd_diff_options: 32,                   \
    struct rd_filter: 72,                         \
    struct rd_op_call: 40,                        \
    struct rd_op_info: 48,                        \
    struct rd_shard: 72,                          \
    struct rd_tap_info: 40,                       \
    struct rd_tensor: 88)
// clang-format on

/* Copy the caller's struct into ours. Members that the caller lacks become zero. `what` names it in an error. */
#define rd_sized_read(ours, callers, what, err) \
    rd_sized_read_bytes(ours, sizeof(*(ours)), callers, RD_FIRST_SIZE(ours), what, err)
/* Copy our struct into the caller's, as far as the caller's size allows. That size stays. */
#define rd_sized_write(callers, ours, what, err) \
    rd_sized_write_bytes(callers, RD_FIRST_SIZE(ours), ours, sizeof(*(ours)), what, err)

int rd_sized_read_bytes(void *ours, size_t our_size, const void *callers, size_t first_size, const char *what,
                        struct rd_error *err);
int rd_sized_write_bytes(void *callers, size_t first_size, const void *ours, size_t our_size, const char *what,
                         struct rd_error *err);

/* An element of a caller's array of tensors, whose stride is the caller's size. */
static inline const struct rd_tensor *rd_tensor_at(const struct rd_tensor *array, uint32_t index)
{
    return (const void *)((const char *)array + (size_t)index * array->size);
}

#endif
