/* ringdump/file.h */
#include <signal.h>
#include <sys/resource.h>

#include "support.h"

#define BUFFER(...) (&(struct rd_buffer){.size = sizeof(struct rd_buffer), __VA_ARGS__})

static void expect_file(const char *path, const void *expected, size_t nbytes)
{
    char *data;
    size_t size;
    struct stat status;
    ok(rd_read_file(AT_FDCWD, path, SIZE_MAX, &data, &size));
    expect_int(size, ==, nbytes);
    expect_same_bytes(data, expected, nbytes);
    expect_int(lstat(path, &status), ==, 0);
    expect_int(status.st_mode, ==, (S_IFREG | 0600));
    free(data);
}

START_TEST(a_file_is_exactly_the_bytes_given)
{
    static unsigned char data[41 * RD_MIB];
    const size_t sizes[] = {1, 4095, 4 * RD_MIB - 4096, 4 * RD_MIB, 33 * RD_MIB - 7, 3};
    struct rd_file *file;
    size_t at = 0;
    umask(0277);
    fill_pattern(data, sizeof(data), 1);
    ok(rd_file_open(&file, "all", &err));
    for (size_t i = 0; i < rd_countof(sizes); i++) {
        ok(rd_file_write("./one", BUFFER(.data = data, .nbytes = sizes[i]), &err));
        expect_file("one", data, sizes[i]);
        ok(rd_file_dump(file, BUFFER(.data = data, .offset_bytes = at, .nbytes = sizes[i]), &err));
        at += sizes[i];
    }
    expect_int(rd_file_close(&file, &err), ==, 0);
    expect_int(rd_file_close(&file, &err), ==, 0);
    fails(rd_file_dump(file, BUFFER(.data = data, .nbytes = 1), &err), EINVAL, "not open");
    expect_file("all", data, at);
    ok(rd_file_write_text("one", "", &err));
    expect_file("one", "", 0);
}

START_TEST(a_link_is_replaced_and_never_written_through)
{
    ok(rd_file_write_text("target", "precious", &err));
    expect_int(symlink("target", "soft"), ==, 0);
    expect_int(link("target", "hard"), ==, 0);
    expect_int(symlink("nowhere", "dangling"), ==, 0);
    const char *names[] = {"soft", "hard", "dangling"};
    for (size_t i = 0; i < rd_countof(names); i++) {
        ok(rd_file_write_text(names[i], "node { }", &err));
        expect_file(names[i], "node { }", 8);
    }
    expect_file("target", "precious", 8);
    expect_int(file_size("nowhere"), <, 0);
}

START_TEST(bad_input_is_named_and_the_old_file_stays)
{
    static char long_path[5000];
    ok(rd_file_write_text("old", "old", &err));
    expect_int(mkfifo("fifo", 0600), ==, 0);
    fails(rd_file_write(NULL, BUFFER(.data = "x", .nbytes = 1), &err), EINVAL, "path is NULL");
    fails(rd_file_write("old", BUFFER(.nbytes = 1), &err), EINVAL, "data is NULL");
    fails(rd_file_write("old", BUFFER(.data = "x"), &err), EINVAL, "nbytes is 0");
    fails(rd_file_write("old", BUFFER(.data = "x", .nbytes = 1, .device = RD_DEVICE_OPENCL), &err), EINVAL, "queue");
    fails(rd_file_write_text("old", NULL, &err), EINVAL, "text is NULL");
    fails(rd_file_write_text("no/folder", "x", &err), ENOENT, "the folder of no/folder");
    fails(rd_file_write_text(".", "x", &err), EISDIR, "not a regular file");
    fails(rd_file_write_text("fifo", "x", &err), EEXIST, "not a regular file");
    fails(rd_file_write_text("", "x", &err), EINVAL, "no file name");
    fails(rd_file_write_text(memset(long_path, 'a', 300), "x", &err), ENAMETOOLONG, "too long");
    fails(rd_file_write_text(memset(long_path, 'a', 4999), "x", &err), ENAMETOOLONG, "longer than 4095");
    expect_file("old", "old", 3);
}

static const struct oversize_case {
    const char *name;
    size_t nbytes;
} oversize_cases[] = {
    {.name = "2 MiB", .nbytes = 2 * RD_MIB},
    {.name = "9 MiB", .nbytes = 9 * RD_MIB},
};

START_TEST(a_file_that_does_not_fit_is_an_error_and_leaves_no_half)
{
    const struct oversize_case *row = ROW(oversize_cases);
    static unsigned char data[9 * RD_MIB];
    signal(SIGXFSZ, SIG_IGN);
    expect_int(setrlimit(RLIMIT_FSIZE, &(struct rlimit){.rlim_cur = RD_MIB, .rlim_max = RD_MIB}), ==, 0);
    fails(rd_file_write("x", BUFFER(.data = data, .nbytes = row->nbytes), &err), EFBIG, "too large");
    expect_int(file_size("x"), <, 0);
}

void file_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "file", NULL);
    tcase_add_test(tc, a_file_is_exactly_the_bytes_given);
    tcase_add_test(tc, a_link_is_replaced_and_never_written_through);
    tcase_add_test(tc, bad_input_is_named_and_the_old_file_stays);
    add_table(tc, a_file_that_does_not_fit_is_an_error_and_leaves_no_half, oversize_cases);
}
