/* Find the functions that the preloaded library hides. Any thread. */
#ifndef RD_GGML_LOOKUP_H
#define RD_GGML_LOOKUP_H

/* The definition of `name` that code at the address `caller` would use if nothing were preloaded, or NULL. */
void *rd_find_function(const char *name, const void *caller);

/* The definition of `name` in the library that holds `function`, or in one that it needs. NULL if there is none. */
void *rd_find_function_beside(const char *name, const void *function);

/* Load the file `file_name` from the preloaded library's own folder, and find `name` in it. On NULL, see dlerror. */
void *rd_load_function(const char *name, const char *file_name);

#endif
