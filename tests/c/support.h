/* What the C tests share. Check runs each test in a process of its own, in a fresh working folder. */
#ifndef RD_TEST_SUPPORT_H
#define RD_TEST_SUPPORT_H

#include <check.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/dtype.h"
#include "base/json.h"
#include "base/os.h"
#include "ringdump/file.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#else
#define SANITIZED false
#endif

extern thread_local struct rd_error err;

/* Cases are the rows of a table, each with a `name`. A test gets its row with ROW(table), and a failure names it. */
extern const char *row_name;
#define add_table(tc, test, table) tcase_add_loop_test(tc, test, 0, rd_countof(table))
#define ROW(table) (row_name = (table)[_i].name, &(table)[_i])
/* Name a case that is no row of a table, such as a seed. Call it while the test has no other thread that asserts. */
[[gnu::format(printf, 1, 2)]] void name_case(const char *format, ...);

/* Unlike ck_assert, these cost nothing when they pass, and are safe on any thread. A failure prints the values. */
#define fail_test(format, ...) ck_abort_msg("%s%s" format, row_name, *row_name ? ": " : "", __VA_ARGS__)
#define COMPARE(type, format, actual, op, expected, text)                                \
    do {                                                                                 \
        type actual_ = (type)(actual);                                                   \
        type expected_ = (type)(expected);                                               \
        if (!(actual_ op expected_))                                                     \
            fail_test("%s, but %" format " against %" format, text, actual_, expected_); \
    } while (0)
#define expect_int(actual, op, expected) COMPARE(int64_t, PRId64, actual, op, expected, #actual " " #op " " #expected)
#define expect_real(actual, op, expected) COMPARE(double, ".17g", actual, op, expected, #actual " " #op " " #expected)
#define expect_pointer(actual, op, expected) \
    COMPARE(const void *, "p", actual, op, expected, #actual " " #op " " #expected)
#define expect_text(actual, expected) check_text(actual, expected, true, #actual, __FILE__, __LINE__)
#define expect_contains(actual, words) check_text(actual, words, false, #actual, __FILE__, __LINE__)
#define expect_same_bytes(actual, expected, nbytes) \
    check_same_bytes(actual, expected, nbytes, #actual, __FILE__, __LINE__)
/* For one fact that is true or false in itself. */
#define expect(...) ((__VA_ARGS__) ? (void)0 : fail_test("%s is false", #__VA_ARGS__))
#define ok(call) ((call) >= 0 ? (void)0 : fail_test("%s: %s", #call, err.message))
#define fails(call, code, words) expect_failure(call, -(code), words, __FILE__, __LINE__)
void expect_failure(int rc, int code, const char *words, const char *file, int line);
void check_text(const char *actual, const char *expected, bool whole, const char *source, const char *file, int line);
void check_same_bytes(const void *actual, const void *expected, size_t nbytes, const char *source, const char *file,
                      int line);

/* Add a case, or report it as skipped if `lack` says what is missing. */
TCase *add_case(Suite *suite, const char *name, const char *lack);
void attribute_tests(Suite *suite);
void ring_tests(Suite *suite);
void conformance_tests(Suite *suite);
void accelerator_tests(Suite *suite, TCase *tc, uint32_t type);
void driver_tests(Suite *suite, TCase *tc, uint32_t type);
void launch_tests(Suite *suite, TCase *tc);
void cuda_kernel_tests(TCase *tc);
void device_digest_tests(TCase *tc, uint32_t type);
void device_histogram_tests(TCase *tc, uint32_t type);
void histogram_tests(Suite *suite);
void digest_thread_tests(Suite *suite);
void unit_slowdown_tests(Suite *suite);
void dumper_tests(Suite *suite);
void reader_tests(Suite *suite);
void data_set_tests(Suite *suite);
void timeline_tests(Suite *suite);
void rig_tests(Suite *suite);
void file_tests(Suite *suite);
void config_tests(Suite *suite);
void select_tests(Suite *suite);
void loan_tests(Suite *suite);
void list_tests(Suite *suite);
void global_tests(Suite *suite);
void quota_tests(Suite *suite);
void recorder_tests(Suite *suite);
void scene_tests(Suite *suite);
void signal_tests(Suite *suite);
void fault_tests(Suite *suite);
void file_system_tests(Suite *suite);
void damage_tests(Suite *suite);
void unit_quota_tests(Suite *suite);
void unit_store_tests(Suite *suite);
void unit_recorder_tests(Suite *suite);
void unit_trigger_tests(Suite *suite);
void unit_move_tests(Suite *suite);
void unit_model_tests(Suite *suite);
void unit_answer_tests(Suite *suite);
void unit_digest_tests(Suite *suite);
void identity_tests(Suite *suite);
void race_tests(Suite *suite);
void closing_tests(Suite *suite);
void period_tests(Suite *suite);
void host_tests(Suite *suite);
void option_pair_tests(Suite *suite);

/* Open "run" with small pools, and with these pairs of option and value. */
#define open_run(...) \
    open_with((const char *[32]){"arena_size", "1MiB", "staging_size", "512KiB", "ring_slots", "256", __VA_ARGS__})
struct rd_dumper *open_with(const char *const *options);
/* Static to the thread: the text with each ' turned into ". */
const char *requote(const char *json);
/* A new config, which is there even if the JSON is refused. */
int parse_config(struct rd_config **config, const char *json);
/* Open "run" with small pools, and with these members of a `dump` object. */
struct rd_dumper *open_scene(const char *members);
struct rd_tap *tap_of(struct rd_dumper *d, const char *name);
struct rd_counters counters_of(struct rd_dumper *d);

/* Stop the writer within its loop, until release_writer. It has then taken in all that came before. This adds no
 * record. */
void hold_writer(struct rd_dumper *d);
void release_writer(void);

uint64_t next_random(uint64_t *state);
void fill_pattern(void *data, size_t nbytes, uint64_t seed);
/* Dump a U8 tensor of the pattern of this seed, which its task_id keeps for the check. */
int dump_pattern(struct rd_tap *tap, size_t nbytes, uint32_t seed);
/* Check every payload of "run" that is present against its pattern. Returns how many there are. */
size_t check_patterns(void);

struct reading {
    struct rd_run *run;
    struct rd_cursor *cursor;
    const struct rd_record *record;
};
struct reading read_run(const struct rd_filter *filter);
/* Closes the reading at its end. */
bool read_next(struct reading *r);
void read_close(struct reading *r);
/* The current record holds exactly these bytes, and its statistics are theirs. */
void expect_payload(struct reading *r, const void *data, size_t nbytes);
void expect_stats(const struct rd_record *record, const void *data);
/* Its elements lie `stride` elements apart. */
void expect_histogram(const struct rd_record *record, const void *data, size_t stride);
size_t count_records(const struct rd_filter *filter);
#define FILTER(...) (&(struct rd_filter){.size = sizeof(struct rd_filter), __VA_ARGS__})
struct rd_status run_status(void);
/* The events of this type, as a JSON array; and the sum of their counts. */
json_t *run_events(const char *type);
uint64_t count_events(const char *type, const char *words);

/* The records as "0: a b~ 1: c<": each step, and its names. < is an input, w a workspace, and ~ has no payload. */
void expect_listing(const char *expected);
/* The listing's < or w, or an empty text. */
const char *mark_of_kind(uint32_t kind);
void expect_verdict(int verdict);
/* Every sealed segment obeys the safetensors rules, and none is left partial. */
void expect_sealed(void);
void recover(void);

bool long_tests(void);
long resident_kib(void);
void remove_tree(const char *path);
void write_file(const char *path, const char *text);
void flip_byte(const char *path, off_t offset);
off_t file_size(const char *path);
/* Run a function in a child process, and return its wait status. */
int in_child(void (*run)(void *arg), void *arg);

#endif
