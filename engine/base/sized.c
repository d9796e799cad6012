#include "base/sized.h"

#include <string.h>

#define MAX_SIZE 4096 /* A larger one is surely a struct that was never initialised. */

/* Returns the caller's size. */
static int check_size(const void *callers, size_t first_size, const char *what, struct rd_error *err)
{
    if (!callers)
        return rd_fail_null(err, what);
    uint32_t size = *(const uint32_t *)callers;
    if (size < first_size || size > MAX_SIZE)
        return rd_fail(err, -EINVAL, "%s.size is %u: set it to the size of the struct", what, size);
    return (int)size;
}

int rd_sized_read_bytes(void *ours, size_t our_size, const void *callers, size_t first_size, const char *what,
                        struct rd_error *err)
{
    int size = check_size(callers, first_size, what, err);
    if (size < 0)
        return size;
    for (size_t i = our_size; i < (size_t)size; i++)
        if (((const unsigned char *)callers)[i])
            return rd_fail(err, -E2BIG, "%s sets a field that ringdump " RD_VERSION " does not know", what);
    size_t shared = rd_min(our_size, (size_t)size);
    memcpy(ours, callers, shared);
    memset((char *)ours + shared, 0, our_size - shared);
    *(uint32_t *)ours = (uint32_t)our_size;
    return 0;
}

int rd_sized_write_bytes(void *callers, size_t first_size, const void *ours, size_t our_size, const char *what,
                         struct rd_error *err)
{
    int size = check_size(callers, first_size, what, err);
    if (size < 0)
        return size;
    memset(callers, 0, (size_t)size);
    memcpy(callers, ours, rd_min(our_size, (size_t)size));
    *(uint32_t *)callers = (uint32_t)size;
    return 0;
}
