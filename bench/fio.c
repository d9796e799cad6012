/* fio, the yardstick of the disk: io_uring, O_DIRECT and registered buffers, with the final sync counted. */
#include <jansson.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench.h"

double run_fio(const struct bench *b, const char *path, struct fio job)
{
    char file[4200], report[4200];
    snprintf(file, sizeof(file), "--filename=%s", path);
    snprintf(report, sizeof(report), "%s", scratch_path(b, "fio.json"));
    const char *direction = job.reads ? "read" : "write";
    const char *argv[] = {"fio",
                          "--name=peer",
                          file,
                          fmt("--size=%" PRIu64, b->run_bytes),
                          fmt("--rw=%s", direction),
                          fmt("--bs=%" PRIu64, job.block_bytes),
                          fmt("--iodepth=%d", job.depth),
                          "--ioengine=io_uring",
                          "--direct=1",
                          "--fixedbufs",
                          "--end_fsync=1",
                          "--output-format=json",
                          fmt("--output=%s", report),
                          NULL};
    char *environment[] = {job.huge_pages ? "GLIBC_TUNABLES=glibc.malloc.hugetlb=1" : NULL, NULL};
    pid_t child;
    int status;
    if (posix_spawnp(&child, "fio", NULL, NULL, (char **)argv, environment) || waitpid(child, &status, 0) < 0 || status)
        die("fio did not run: `make deps` installs it, and it needs io_uring and 128 MiB of memlock");
    json_t *result = json_load_file(report, 0, NULL);
    json_t *first = json_array_get(json_object_get(result, "jobs"), 0);
    double speed = json_number_value(json_object_get(json_object_get(first, direction), "bw_bytes"));
    json_decref(result);
    return speed;
}

struct fio best_fio(const struct bench *b)
{
    static const struct fio jobs[] = {
        {.block_bytes = 1 * RD_MIB, .depth = 8, .huge_pages = true},
        {.block_bytes = 1 * RD_MIB, .depth = 32, .huge_pages = true},
        {.block_bytes = 2 * RD_MIB, .depth = 16, .huge_pages = true},
        {.block_bytes = 4 * RD_MIB, .depth = 4, .huge_pages = true},
        {.block_bytes = 4 * RD_MIB, .depth = 8, .huge_pages = true},
        {.block_bytes = 4 * RD_MIB, .depth = 32, .huge_pages = true},
        {.block_bytes = 16 * RD_MIB, .depth = 4, .huge_pages = true},
        {.block_bytes = 16 * RD_MIB, .depth = 8, .huge_pages = true},
    };
    double speeds[rd_countof(jobs)][3];
    size_t best = 0;
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < rd_countof(jobs); i++) {
            const char *path = scratch_path(b, "data");
            sync();
            speeds[i][round] = run_fio(b, path, jobs[i]);
        }
    }
    for (size_t i = 0; i < rd_countof(jobs); i++)
        if (median(speeds[i], 3) > median(speeds[best], 3))
            best = i;
    return jobs[best];
}
