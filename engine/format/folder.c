#include "format/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct rd_name rd_file_name(enum rd_file_type type, uint32_t number)
{
    static const char *const endings[] = {"index", "safetensors", "partial", "attachment"};
    struct rd_name name;
    if (type == RD_FILE_RANK)
        snprintf(name.text, sizeof(name.text), "rank-%05u", number);
    else
        snprintf(name.text, sizeof(name.text), "%06u.%s", number, endings[type]);
    return name;
}

struct rd_name rd_file_path(uint32_t rank, enum rd_file_type type, uint32_t number)
{
    struct rd_name path;
    snprintf(path.text, sizeof(path.text), "%.15s/%.31s", rd_file_name(RD_FILE_RANK, rank).text,
             rd_file_name(type, number).text);
    return path;
}

static int by_value(const void *a, const void *b)
{
    return (*(const uint32_t *)a > *(const uint32_t *)b) - (*(const uint32_t *)a < *(const uint32_t *)b);
}

static uint32_t number_in(const char *name)
{
    return (uint32_t)strtoul(name + strcspn(name, "0123456789"), NULL, 10);
}

static int open_listing(int parent, const char *name, DIR **folder)
{
    int fd = rd_open_at(parent, name, O_RDONLY | O_DIRECTORY, 0);
    if (fd < 0)
        return rd_negative(-errno);
    *folder = fdopendir(fd);
    if (*folder)
        return 0;
    int failure = rd_negative(-errno);
    close(fd);
    return failure;
}

static int read_numbers(DIR *folder, enum rd_file_type type, struct rd_numbers *numbers)
{
    size_t capacity = 0;
    for (;;) {
        errno = 0;
        struct dirent *entry = readdir(folder);
        if (!entry)
            return -errno;
        uint32_t number = number_in(entry->d_name);
        if (strcmp(entry->d_name, rd_file_name(type, number).text) != 0)
            continue;
        if (!rd_grow(&numbers->items, &capacity, numbers->count + 1, sizeof(number)))
            return -ENOMEM;
        numbers->items[numbers->count++] = number;
    }
}

int rd_folder_list(int parent, const char *name, enum rd_file_type type, struct rd_numbers *numbers)
{
    *numbers = (struct rd_numbers){};
    DIR *folder;
    int rc = open_listing(parent, name, &folder);
    if (rc < 0)
        return rc;
    rc = read_numbers(folder, type, numbers);
    closedir(folder);
    if (rc < 0) {
        free(numbers->items);
        *numbers = (struct rd_numbers){};
    } else if (numbers->count) {
        qsort(numbers->items, numbers->count, sizeof(uint32_t), by_value);
    }
    return rc;
}

static bool is_file_of_run(const char *name)
{
    for (enum rd_file_type type = RD_FILE_INDEX; type < RD_FILE_RANK; type++)
        if (strcmp(name, rd_file_name(type, number_in(name)).text) == 0)
            return true;
    return strcmp(name, RD_LOCK_NAME) == 0;
}

/* `shown` is the name within the run. What is not there passes, since a writer may have removed it just now. */
static int check_entry(const char *run_path, int folder, const char *name, const char *shown, struct rd_error *err)
{
    struct stat status;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || S_ISREG(status.st_mode) || S_ISDIR(status.st_mode))
        return 0;
    if (S_ISLNK(status.st_mode))
        return rd_fail(err, -ELOOP,
                       "%s/%s is a symbolic link, and no link in a run is followed: if you trust it, copy the run with "
                       "`cp -rL`",
                       run_path, shown);
    return rd_fail(err, -EBADMSG, "%s/%s is a FIFO, a socket or a device, which no run has", run_path, shown);
}

int rd_folder_check_rank(const char *run_path, int run, uint32_t rank, struct rd_error *err)
{
    struct rd_name name = rd_file_name(RD_FILE_RANK, rank);
    int rc = check_entry(run_path, run, name.text, name.text, err);
    if (rc < 0)
        return rc;
    DIR *folder;
    rc = open_listing(run, name.text, &folder);
    if (rc < 0)
        return rd_fail_os(err, rc, "list %s/%s", run_path, name.text);
    while (rc == 0) {
        errno = 0;
        struct dirent *entry = readdir(folder);
        if (!entry) {
            rc = errno ? rd_fail_errno(err, "list %s/%s", run_path, name.text) : 0;
            break;
        }
        if (entry->d_type == DT_REG || !is_file_of_run(entry->d_name))
            continue;
        struct rd_name shown;
        snprintf(shown.text, sizeof(shown.text), "%.15s/%.31s", name.text, entry->d_name);
        rc = check_entry(run_path, dirfd(folder), entry->d_name, shown.text, err);
    }
    closedir(folder);
    return rc;
}

int rd_open_output(const char *path, int flags, mode_t mode)
{
    int fd = rd_open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | flags, mode);
    struct stat status;
    if (fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode))
        fchmod(fd, mode); /* Neither the umask nor an earlier file's mode counts. */
    return fd;
}

int rd_folder_create(int folder, const char *name, mode_t mode)
{
    int fd = rd_fd_keep(rd_open_at(folder, name, O_WRONLY | O_CREAT | O_EXCL, mode));
    if (fd >= 0)
        fchmod(fd, mode); /* The umask must not narrow the mode. */
    return fd;
}
