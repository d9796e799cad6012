/* The I/O path and its fallbacks, each against a real refusal; and disks that fill, freeze or lose power.
 * A test mounts its own image, in a mount namespace of its own. */
#include <linux/filter.h>
#include <linux/fs.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "sink/sink.h"
#include "support.h"

static bool private_mounts(void)
{
    return unshare(CLONE_NEWNS) == 0 && system("mount --make-rprivate /") == 0;
}

/* Detaching a loop device that is mounted only marks it, so it goes when the test's namespace does. */
static void mount_image(int sector_bytes)
{
    char command[256];
    snprintf(command, sizeof(command),
             "mkdir -p run && loop=$(losetup -f --show -b %d image) && "
             "{ mount $loop run; status=$?; losetup -d $loop; exit $status; }",
             sector_bytes);
    expect_int(system(command), ==, 0);
}

/* XFS must be large, so ballast leaves it as little room as ext4 has. */
static const struct file_system {
    const char *name;
    const char *make_image;
    bool needs_ballast;
    uint64_t first_seed;
} file_systems[] = {
    {.name = "ext4", .make_image = "truncate -s 64M image && mkfs.ext4 -q -m 0 -b 4096 image", .first_seed = 0},
    {.name = "XFS",
     .make_image = "truncate -s 320M image && mkfs.xfs -q -s size=4096 image",
     .needs_ballast = true,
     .first_seed = 1},
};

static void make_disk(const struct file_system *fs, int sector_bytes)
{
    expect(private_mounts());
    expect_int(system(fs->make_image), ==, 0);
    mount_image(sector_bytes);
    if (fs->needs_ballast)
        expect_int(system("fallocate -l $(($(df --output=avail run | tail -n 1) - 56000))K run/ballast"), ==, 0);
}

/* The calls that stop a file system must never meet any but the test's own. */
static int open_own_disk(void)
{
    struct stat disk, image, backing;
    char path[128], *name;
    int fd = open("run", O_RDONLY | O_DIRECTORY);
    expect_int(fstat(fd, &disk), ==, 0);
    expect_int(stat("image", &image), ==, 0);
    expect_int(disk.st_dev, !=, image.st_dev);
    snprintf(path, sizeof(path), "/sys/dev/block/%u:%u/loop/backing_file", major(disk.st_dev), minor(disk.st_dev));
    FILE *file = fopen(path, "r");
    expect_pointer(file, !=, NULL);
    expect_int(fscanf(file, "%m[^\n]", &name), ==, 1);
    expect_int(stat(name, &backing), ==, 0);
    expect_int(backing.st_dev, ==, image.st_dev);
    expect_int(backing.st_ino, ==, image.st_ino);
    fclose(file);
    free(name);
    return fd;
}

static void expect_path(const char *words)
{
    struct rd_dumper *d = open_run("segment_size", "1MiB");
    uint64_t random = 1;
    for (uint32_t i = 0; i < 100; i++) {
        ok(dump_pattern(tap_of(d, "x"), next_random(&random) % (i % 10 ? 50000 : 500000), i));
        if (i % 17 == 0)
            ok(rd_flush(d, -1, &err));
    }
    expect_contains(counters_of(d).io_path, words);
    ok(rd_close(d, -1, &err));
    expect_int(check_patterns(), ==, 100);
    expect_verdict(RD_CLEAN);
    expect_sealed();
}

static void expect_path_for_devices(const char *name)
{
    struct rd_sink sink;
    void *staging = rd_pool_map(RD_MIB, false);
    rd_sink_open(&sink, RD_IO_ALL, staging, RD_MIB, -1);
    rd_sink_register(&sink);
    expect_text(rd_sink_path_name(sink.path), name);
    rd_sink_close(&sink);
    rd_pool_unmap(staging, RD_MIB);
}

START_TEST(the_fast_path_is_taken)
{
    expect_path_for_devices("io_uring, registered buffers, O_DIRECT");
    expect_path("io_uring, unregistered buffers, O_DIRECT"); /* Only a device's bytes need the staging pool. */
}

static void refuse_io_uring(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, SYS_io_uring_setup, 0, 2),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, SYS_io_uring_register, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    expect_int(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), ==, 0);
    expect_int(
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){.len = rd_countof(rules), .filter = rules}), ==,
        0);
}

static void lose_privilege(void)
{
    expect_int(chmod(".", 0777), ==, 0);
    expect_int(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){.rlim_cur = 64 * RD_KIB, .rlim_max = 64 * RD_KIB}), ==, 0);
    if (geteuid() == 0)
        expect_int(seteuid(65534), ==, 0);
}

START_TEST(without_io_uring_it_is_pwrite)
{
    refuse_io_uring();
    expect_path("pwrite, O_DIRECT");
}

START_TEST(with_little_memlock_buffers_are_unregistered)
{
    lose_privilege();
    expect_path_for_devices("io_uring, unregistered buffers, O_DIRECT");
    expect_path("io_uring, unregistered buffers, O_DIRECT");
    expect_int(seteuid(getuid()), ==, 0);
}

START_TEST(a_plain_user_with_neither_memlock_nor_io_uring)
{
    make_disk(ROW(file_systems), 512);
    expect_int(chmod("run", 0777), ==, 0);
    refuse_io_uring();
    lose_privilege();
    expect_path("pwrite, O_DIRECT");
    expect_int(seteuid(getuid()), ==, 0);
}

START_TEST(without_o_direct_writes_are_buffered)
{
    expect(private_mounts());
    expect_int(system("mkdir run && mount -t ramfs none run"), ==, 0);
    expect_path(", buffered");
}

START_TEST(sectors_of_4_kib_stay_direct)
{
    make_disk(ROW(file_systems), 4096);
    expect_path("O_DIRECT");
}

/* Dump until it fails, and check that all that was flushed is there and that the run owns up to the rest. */
static void expect_failure_of(struct rd_dumper *d, size_t nbytes, int code, const char *words)
{
    uint32_t flushed = 0;
    int rc = 0;
    for (uint32_t i = 1; rc == 0; i++) {
        rc = dump_pattern(tap_of(d, "x"), nbytes, i);
        if (rc != 0 || i % 8 != 0)
            continue;
        rc = rd_flush(d, -1, &err);
        if (rc == 0)
            flushed = i;
    }
    fails(rc, code, words);
    fails(rd_close(d, -1, &err), code, words);
    expect_int(flushed, >, 0);
    expect_int(check_patterns(), >=, flushed);
    expect_verdict(RD_INCOMPLETE);
}

START_TEST(a_full_disk_is_named_and_some_room_is_left)
{
    make_disk(ROW(file_systems), 512);
    expect_failure_of(open_run(), 100000, ENOSPC, "no space left");
    expect_sealed();
    expect_int(count_events("error", "no space left"), ==, 1);
    expect_int(system("head -c 1M /dev/zero > run/other"), ==, 0);
}

START_TEST(a_disk_that_fills_to_its_last_block_loses_nothing_flushed)
{
    make_disk(ROW(file_systems), 512);
    struct rd_dumper *d = open_run("min_free", "0");
    for (uint32_t i = 0; i < 8; i++)
        ok(dump_pattern(tap_of(d, "x"), 100, 0));
    ok(rd_flush(d, -1, &err));
    expect_int(system("cat /dev/zero > run/other 2> /dev/null"), !=, 0);
    expect_failure_of(d, 100, ENOSPC, "o space left");
    expect_int(unlink("run/other"), ==, 0);
    size_t before = check_patterns();
    recover();
    expect_sealed();
    expect_int(check_patterns(), ==, before);
}

static const struct size_limit {
    const char *name;
    rlim_t nbytes;
} size_limits[] = {
    {.name = "an aligned limit", .nbytes = 3 * RD_MIB},
    {.name = "an unaligned limit", .nbytes = 3 * RD_MIB + 1},
};

/* The limit comes after the preallocation, so a write meets it: short if it is aligned, EINVAL if not. */
START_TEST(a_file_size_limit_is_named)
{
    const struct size_limit *row = ROW(size_limits);
    struct rd_dumper *d = open_run("segment_size", "8MiB");
    ok(dump_pattern(tap_of(d, "x"), 1, 0));
    ok(rd_flush(d, -1, &err));
    expect_int(setrlimit(RLIMIT_FSIZE, &(struct rlimit){.rlim_cur = row->nbytes, .rlim_max = RLIM_INFINITY}), ==, 0);
    expect_failure_of(d, 100000, EFBIG, "File too large");
    size_t before = check_patterns();
    recover();
    expect_sealed();
    expect_int(check_patterns(), ==, before);
    expect_int(count_events("error", "File too large"), ==, 1);
    expect_int(before, <=, 1 + row->nbytes / 100000);
    expect_verdict(RD_INCOMPLETE);
}

static int give_up(void *calls)
{
    return ++*(int *)calls > 2;
}

START_TEST(a_frozen_disk_costs_one_timeout_and_then_only_drops)
{
    make_disk(ROW(file_systems), 512);
    struct rd_dumper *d = open_run("block_timeout", "400ms");
    struct rd_tap *tap = tap_of(d, "x");
    int disk = open_own_disk();
    int alive[2];
    int calls = 0;
    ok(dump_pattern(tap, 100000, 0));
    ok(rd_flush(d, -1, &err));
    expect_int(pipe(alive), ==, 0);
    if (!fork()) { /* It thaws the disk when the pipe closes, even if the test dies. */
        setsid();
        close(alive[1]);
        _exit(read(alive[0], &(char){}, 1) < 0 || ioctl(disk, FITHAW, 0) < 0);
    }
    expect_int(ioctl(disk, FIFREEZE, 0), ==, 0);
    uint64_t dropped = 0;
    uint64_t sent = 1;
    for (; dropped < 1; sent++)
        dropped += dump_pattern(tap, 100000, 0) == -EAGAIN;
    uint64_t blocked_ns = counters_of(d).blocked_ns;
    for (; dropped < 50; sent++, dropped++)
        fails(dump_pattern(tap, 100000, 0), EAGAIN, "block_timeout");
    expect_int(blocked_ns, >=, 400 * RD_MS);
    expect_int(counters_of(d).blocked_ns, ==, blocked_ns);
    fails(rd_flush(d, 10, &err), ETIMEDOUT, "timed out");
    ok(rd_on_wait(d, give_up, &calls, &err));
    fails(rd_flush(d, -1, &err), EINTR, "interrupted");
    ok(rd_on_wait(d, NULL, NULL, &err));
    close(alive[1]);
    ok(rd_close(d, -1, &err));
    expect_int(check_patterns(), ==, sent - dropped);
    expect_int(count_events("drop", "block_timeout"), ==, dropped);
}

/* The loop index is a seed. The file systems take turns. */
START_TEST(what_was_flushed_survives_a_power_cut)
{
    uint32_t seed = (uint32_t)_i;
    const struct file_system *fs = &file_systems[seed % rd_countof(file_systems)];
    name_case("%s, seed %u", fs->name, seed);
    make_disk(fs, 512);
    struct rd_dumper *d = open_run("segment_size", "1MiB");
    uint32_t flushed = 40 + 13 * seed;
    for (uint32_t i = 1; i <= flushed + 30; i++) {
        ok(dump_pattern(tap_of(d, "x"), 30011, i));
        if (i == flushed)
            ok(rd_flush(d, -1, &err));
    }
    int disk = open_own_disk();
    expect_int(ioctl(disk, _IOR('X', 125, uint32_t), &(uint32_t){2}), ==, 0); /* Shut down, without flushing the log. */
    close(disk);
    expect_int(rd_close(d, -1, &err), <, 0);
    expect_int(system("umount run"), ==, 0);
    mount_image(512);
    for (int pass = 0; pass < 2; pass++) {
        expect_int(check_patterns(), >=, flushed);
        expect_int(count_records(FILTER(.flags = RD_FILTER_SEQ, .seq = flushed - 1)), ==, 1);
        expect_verdict(RD_INCOMPLETE);
        recover();
        expect_sealed();
    }
}

static void dump_until_killed(_Atomic uint64_t *flushed, uint64_t random)
{
    struct rd_dumper *d = open_run("segment_size", "4MiB");
    for (uint32_t i = 1; i < 500; i++) {
        ok(dump_pattern(tap_of(d, "x"), next_random(&random) % (i % 7 ? 3000 : 400000), i));
        if (next_random(&random) % 40 == 0 && rd_flush(d, -1, &err) == 0)
            *flushed = i;
    }
    pause();
}

static void kill_twice(uint64_t random)
{
    _Atomic uint64_t *flushed = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (uint32_t attempt = 0; attempt < 2; attempt++) { /* The second start recovers the first. */
        *flushed = 0;
        pid_t child = fork();
        if (!child)
            dump_until_killed(flushed, random);
        while (!*flushed)
            rd_sleep_ns(RD_MS);
        rd_sleep_ns(next_random(&random) % (20 * RD_MS));
        expect_int(kill(child, SIGKILL), ==, 0);
        expect_int(waitpid(child, NULL, 0), ==, child);
        uint64_t whole = 0;
        for (struct reading r = read_run(FILTER(.flags = RD_FILTER_ATTEMPT, .attempt = attempt)); read_next(&r);)
            whole += r.record->task_id <= *flushed && r.record->payload == RD_PAYLOAD_PRESENT;
        expect_int(whole, ==, *flushed);
        expect_verdict(RD_INCOMPLETE);
    }
    size_t before = check_patterns();
    recover();
    expect_sealed();
    expect_int(check_patterns(), ==, before);
    expect_int(run_status().cut_attempts + run_status().replaced_gaps, ==, 2);
    expect_verdict(RD_INCOMPLETE);
}

START_TEST(what_was_flushed_survives_kill_9)
{
    const struct file_system *fs = ROW(file_systems);
    make_disk(fs, 512);
    uint64_t rounds = SANITIZED ? 1 : 5;
    if (long_tests())
        rounds = 250;
    for (uint64_t round = 0; round < rounds; round++) {
        uint64_t seed = fs->first_seed + round * rd_countof(file_systems);
        name_case("%s, seed %" PRIu64, fs->name, seed);
        kill_twice(seed);
        remove_tree("run/rank-00000");
    }
}

static void *dump_many(void *tap)
{
    for (uint32_t i = 0; i < 2000; i++) {
        ok(dump_pattern(tap, 10000, i));
        rd_sleep_ns(RD_MS / 10);
    }
    return NULL;
}

static void be_refused(void *tap)
{
    struct rd_tensor t = {.size = sizeof(t), .data = "", .dtype = RD_U8};
    expect_int(rd_dump(tap, &t, NULL), ==, -ECHILD);
}

START_TEST(forks_while_dumping_harm_nothing)
{
    make_disk(ROW(file_systems), 512);
    struct rd_dumper *d = open_run("segment_size", "1MiB");
    pthread_t thread;
    pthread_create(&thread, NULL, dump_many, tap_of(d, "x"));
    for (int i = 0; i < (SANITIZED ? 10 : 200); i++)
        expect_int(in_child(be_refused, tap_of(d, "x")), ==, 0);
    pthread_join(thread, NULL);
    ok(rd_close(d, -1, &err));
    expect_int(check_patterns(), ==, 2000);
    expect_verdict(RD_CLEAN);
}

START_TEST(a_folder_that_is_deleted_mid_run_is_an_error_and_frees_its_space)
{
    make_disk(ROW(file_systems), 512);
    struct rd_dumper *d = open_run("segment_size", "1MiB");
    int rc = 0;
    for (uint32_t i = 0; rc == 0; i++) {
        rc = dump_pattern(tap_of(d, "x"), 100000, i);
        while (i == 50 && file_size("run/rank-00000") >= 0)
            remove_tree("run/rank-00000");
    }
    fails(rc, ENOENT, "rank-00000");
    fails(rd_close(d, -1, &err), ENOENT, "rank-00000");
    expect_int(system("umount run"), ==, 0);
}

static void probe_mounts(void *arg)
{
    _exit(!private_mounts() ||
          system("losetup -f > /dev/null && grep -q xfs /proc/filesystems && which mkfs.ext4 mkfs.xfs > /dev/null") !=
              0);
}

static const char *lack_of_fast_path(void)
{
    char path[4200];
    snprintf(path, sizeof(path), "%s", getenv("TMPDIR") ? getenv("TMPDIR") : "/var/tmp");
    int fd = open(path, O_TMPFILE | O_WRONLY | O_DIRECT, 0600);
    long ring = syscall(SYS_io_uring_setup, 1, (char[256]){});
    close(fd);
    close((int)ring);
    if (fd < 0)
        return "no O_DIRECT in the temporary folder";
    return ring < 0 ? "no io_uring" : NULL;
}

void rig_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "fallbacks", lack_of_fast_path());
    if (tc) {
        tcase_add_test(tc, the_fast_path_is_taken);
        tcase_add_test(tc, without_io_uring_it_is_pwrite);
        tcase_add_test(tc, with_little_memlock_buffers_are_unregistered);
        add_table(tc, a_file_size_limit_is_named, size_limits);
    }
    if ((tc = add_case(suite, "disks",
                       in_child(probe_mounts, NULL) ? "it needs root, loop devices, ext4 and XFS" : NULL))) {
        tcase_add_test(tc, without_o_direct_writes_are_buffered);
        add_table(tc, sectors_of_4_kib_stay_direct, file_systems);
        add_table(tc, a_full_disk_is_named_and_some_room_is_left, file_systems);
        add_table(tc, a_disk_that_fills_to_its_last_block_loses_nothing_flushed, file_systems);
        add_table(tc, a_frozen_disk_costs_one_timeout_and_then_only_drops, file_systems);
        tcase_add_loop_test(tc, what_was_flushed_survives_a_power_cut, 0, long_tests() ? 20 : 4);
        add_table(tc, a_plain_user_with_neither_memlock_nor_io_uring, file_systems);
        add_table(tc, what_was_flushed_survives_kill_9, file_systems);
        add_table(tc, forks_while_dumping_harm_nothing, file_systems);
        add_table(tc, a_folder_that_is_deleted_mid_run_is_an_error_and_frees_its_space, file_systems);
    }
}
