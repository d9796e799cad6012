#include "lookup.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char marker; /* An address within this library. */

static bool is_ours(const void *address)
{
    Dl_info theirs, ours;
    return dladdr(address, &theirs) && dladdr(&marker, &ours) && theirs.dli_fbase == ours.dli_fbase;
}

static void *find_in_library(const char *name, const char *path)
{
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        return NULL;
    void *function = dlsym(library, name);
    dlclose(library);
    return function;
}

void *rd_find_function_beside(const char *name, const void *function)
{
    Dl_info place;
    return dladdr(function, &place) ? find_in_library(name, place.dli_fname) : NULL;
}

struct listing {
    size_t libraries_to_pass;
    char path[PATH_MAX];
};

static int take_path(struct dl_phdr_info *library, size_t size, void *arg)
{
    struct listing *listing = arg;
    if (listing->libraries_to_pass-- > 0)
        return 0;
    snprintf(listing->path, sizeof(listing->path), "%s", library->dlpi_name);
    return 1;
}

/* dlopen within dl_iterate_phdr could deadlock, so this takes one path at a time. */
static void *find_in_any_library(const char *name)
{
    for (size_t i = 0;; i++) {
        struct listing listing = {.libraries_to_pass = i};
        if (!dl_iterate_phdr(take_path, &listing))
            return NULL;
        void *function = find_in_library(name, listing.path);
        if (function && !is_ours(function))
            return function;
    }
}

void *rd_find_function(const char *name, const void *caller)
{
    void *function = dlsym(RTLD_NEXT, name);
    if (function)
        return function;
    /* RTLD_NEXT misses a library that was opened with RTLD_LOCAL, as Python opens them. */
    function = rd_find_function_beside(name, caller);
    if (function && !is_ours(function))
        return function;
    /* After a tail call, the return address is not the caller's. */
    return find_in_any_library(name);
}

void *rd_load_function(const char *name, const char *file_name)
{
    Dl_info place;
    char folder[PATH_MAX], path[2 * PATH_MAX];
    if (!dladdr(&marker, &place) || !realpath(place.dli_fname, folder))
        return NULL;
    *strrchr(folder, '/') = '\0';
    snprintf(path, sizeof(path), "%s/%s", folder, file_name);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    return library ? dlsym(library, name) : NULL;
}
