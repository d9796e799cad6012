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

static int read_numbers(DIR *folder, enum rd_file_type type, struct rd_numbers *numbers)
{
    size_t capacity = 0;
    for (;;) {
        errno = 0;
        struct dirent *entry = readdir(folder);
        if (!entry)
            return -errno;
        const char *digits = entry->d_name + strcspn(entry->d_name, "0123456789");
        uint32_t number = (uint32_t)strtoul(digits, NULL, 10);
        if (strcmp(entry->d_name, rd_file_name(type, number).text) != 0)
            continue;
        if (!rd_grow(&numbers->items, &capacity, numbers->count + 1, sizeof(number)))
            return -ENOMEM;
        numbers->items[numbers->count++] = number;
    }
}

int rd_folder_list(int parent, const char *name, enum rd_file_type type, struct rd_numbers *numbers)
{
    *numbers = (struct rd_numbers){0};
    int fd = rd_open_at(parent, name, O_RDONLY | O_DIRECTORY, 0);
    if (fd < 0)
        return rd_negative(-errno);
    DIR *folder = fdopendir(fd);
    if (!folder) {
        int failure = rd_negative(-errno);
        close(fd);
        return failure;
    }
    int rc = read_numbers(folder, type, numbers);
    closedir(folder);
    if (rc < 0) {
        free(numbers->items);
        *numbers = (struct rd_numbers){0};
    } else if (numbers->count) {
        qsort(numbers->items, numbers->count, sizeof(uint32_t), by_value);
    }
    return rc;
}

int rd_folder_create(int folder, const char *name, mode_t mode)
{
    int fd = rd_fd_keep(rd_open_at(folder, name, O_WRONLY | O_CREAT | O_EXCL, mode));
    if (fd >= 0)
        fchmod(fd, mode); /* The umask must not narrow the mode. */
    return fd;
}
