/* Dump a tensor at each of three steps, then read one back. It builds as C or as C++:
 *     cc minimal.c $(pkg-config --cflags --libs ringdump) -o minimal && ./minimal my-run */
#include <ringdump/reader.h>
#include <ringdump/ringdump.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct rd_error err;

static int check(int rc)
{
    if (rc < 0) {
        fprintf(stderr, "%s\n", err.message);
        exit(1);
    }
    return rc;
}

static void write_run(const char *path)
{
    struct rd_dumper *dumper;
    check(rd_open(&dumper, path, NULL, &err));

    struct rd_tap_info info;
    memset(&info, 0, sizeof(info));
    info.size = sizeof(info);
    info.name = "hidden";
    struct rd_tap *tap;
    check(rd_tap_get(dumper, &info, &tap, &err));

    float values[2][3] = {{0, 1, 2}, {3, 4, 5}};
    const int64_t shape[] = {2, 3};
    struct rd_tensor tensor;
    memset(&tensor, 0, sizeof(tensor));
    tensor.size = sizeof(tensor);
    tensor.data = values; /* On a GPU, also set .device, .device_index and .stream. */
    tensor.shape = shape;
    tensor.ndim = 2;
    tensor.dtype = RD_F32;

    for (int step = 0; step < 3; step++) {
        check(rd_step(dumper, step, &err));
        check(rd_dump(tap, &tensor, &err));
        values[0][0] += 10; /* The dump is a snapshot, so the memory is ours again. */
    }
    check(rd_close(dumper, -1, &err));
}

static void read_run(const char *path)
{
    struct rd_run *run;
    struct rd_cursor *cursor;
    const struct rd_record *record;
    check(rd_run_open(&run, path, &err));
    check(rd_cursor_open(&cursor, run, NULL, &err));
    while (check(rd_cursor_next(cursor, &record, &err))) {
        float first;
        check(rd_cursor_read(cursor, 0, &first, sizeof(first), &err));
        printf("step %d: %s begins with %g\n", (int)record->step, record->name, first);
    }
    rd_cursor_close(cursor);
    rd_run_close(run);
}

int main(int argc, char **argv)
{
    const char *path = argc > 1 ? argv[1] : "my-run";
    write_run(path);
    read_run(path);
    return 0;
}
