/* The names in a run. */
#ifndef RD_FOLDER_H
#define RD_FOLDER_H

#include "base/os.h"

#define RD_MAX_RANK 9999999
#define RD_LOCK_NAME "lock"

enum rd_file_type { RD_FILE_INDEX, RD_FILE_SEALED, RD_FILE_PARTIAL, RD_FILE_ATTACHMENT, RD_FILE_RANK };

struct rd_name {
    char text[48];
};

/* "000001.index" or "rank-00000"; and "rank-00000/000001.index". */
struct rd_name rd_file_name(enum rd_file_type type, uint32_t number);
struct rd_name rd_file_path(uint32_t rank, enum rd_file_type type, uint32_t number);

struct rd_numbers {
    uint32_t *items; /* Ascending; the caller frees it. */
    size_t count;
};

/* The highest, or 0. */
static inline uint32_t rd_numbers_last(const struct rd_numbers *numbers)
{
    return numbers->count ? numbers->items[numbers->count - 1] : 0;
}

/* The numbers of all files of a type in folder `name` under `parent`. */
int rd_folder_list(int parent, const char *name, enum rd_file_type type, struct rd_numbers *numbers);

/* Refuse a rank's folder if it is a link, or if one of the run's files in it is a link, a FIFO or a device. A run may
 * come from anyone, and must not lead a reader or a writer to anything outside it. */
int rd_folder_check_rank(const char *run_path, int run, uint32_t rank, struct rd_error *err);

/* The mode of the folders that hold files of this mode: whoever may read may also search. */
static inline mode_t rd_folder_mode(mode_t file_mode)
{
    return file_mode | (file_mode & 0444) >> 2;
}

/* Open a file of output for writing, with `flags` such as O_TRUNC, and give it exactly this mode. A terminal or a pipe
 * keeps its own. Returns a descriptor, or -1 with errno. */
int rd_open_output(const char *path, int flags, mode_t mode);

/* Create a file that must not exist, with exactly this mode. Returns a descriptor for rd_fd_close. */
int rd_folder_create(int folder, const char *name, mode_t mode);

#endif
