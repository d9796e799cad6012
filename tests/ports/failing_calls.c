/* A preloaded library that fails one call which ringdump's libraries make: the one that FAILING_CALL numbers. */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>

static bool fails(const char *name, const void *caller)
{
    static atomic_int calls;
    Dl_info place;
    if (!dladdr(caller, &place))
        return false;
    const char *file = basename(place.dli_fname);
    if (strncmp(file, "ggml-", strlen("ggml-")) != 0 && !strstr(file, "jansson"))
        return false;
    if (calls++ != atoi(getenv("FAILING_CALL")))
        return false;
    fprintf(stderr, "planted a failure of %s in %s at %#tx\n", name, file, (char *)caller - (char *)place.dli_fbase);
    errno = ENOMEM;
    return true;
}

#define FAILING(type, name, failure, parameters, ...)         \
    type name parameters                                      \
    {                                                         \
        if (fails(#name, __builtin_return_address(0)))        \
            return failure;                                   \
        return ((type(*) parameters)NEXT(name))(__VA_ARGS__); \
    }

/* dlsym may allocate. */
void *__libc_malloc(size_t nbytes);
void *__libc_calloc(size_t count, size_t nbytes);
#define NEXT(name) __libc_##name
FAILING(void *, malloc, NULL, (size_t nbytes), nbytes)
FAILING(void *, calloc, NULL, (size_t count, size_t nbytes), count, nbytes)
#undef NEXT

#define NEXT(name) dlsym(RTLD_NEXT, #name)
FAILING(void *, reallocarray, NULL, (void *old, size_t count, size_t nbytes), old, count, nbytes)
FAILING(void *, aligned_alloc, NULL, (size_t alignment, size_t nbytes), alignment, nbytes)
FAILING(char *, strdup, NULL, (const char *text), text)
FAILING(int, vasprintf, -1, (char **text, const char *format, va_list values), text, format, values)
FAILING(void *, mmap, MAP_FAILED, (void *at, size_t nbytes, int access, int flags, int file, off_t offset), at, nbytes,
        access, flags, file, offset)
FAILING(void *, dlopen, NULL, (const char *path, int flags), path, flags)
FAILING(int, backtrace, 0, (void **frames, int count), frames, count)
FAILING(int, open, -1, (const char *path, int flags, mode_t mode), path, flags, mode)
FAILING(int, openat, -1, (int folder, const char *path, int flags, mode_t mode), folder, path, flags, mode)
FAILING(int, mkdir, -1, (const char *path, mode_t mode), path, mode)
FAILING(int, eventfd, -1, (unsigned count, int flags), count, flags)
FAILING(ssize_t, pwritev, -1, (int file, const struct iovec *parts, int count, off_t offset), file, parts, count,
        offset)
FAILING(int, fdatasync, -1, (int file), file)
FAILING(int, pthread_create, EAGAIN, (pthread_t * thread, const pthread_attr_t *how, void *(*run)(void *), void *arg),
        thread, how, run, arg)
