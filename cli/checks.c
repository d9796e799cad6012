/* The commands that check something: `verify`, `recover`, `doctor` and `check-config`. */
#include <errno.h>
#include <string.h>

#include "cli.h"

#define CANN_INVALID_CONFIG 100009 /* This is the code that CANN gives for an invalid config. */

static void describe_status(json_t *report)
{
    json_t *status = json_object_get(report, "status");
    print_gaps(stdout, &(struct rd_status){
                           .dropped = get_count(status, "dropped"),
                           .skipped = get_count(status, "skipped"),
                           .missing_ranks = (uint32_t)get_count(status, "missing_ranks"),
                           .live_ranks = (uint32_t)get_count(status, "live_ranks"),
                           .cut_attempts = (uint32_t)get_count(status, "cut_attempts"),
                           .damaged_files = (uint32_t)get_count(status, "damaged_files"),
                           .evicted_files = (uint32_t)get_count(status, "evicted_files"),
                       });
}

static void describe_verify(json_t *report)
{
    json_t *problems = json_object_get(report, "problems");
    json_t *payloads = json_object_get(report, "payloads");
    print_lines("", json_object_get(report, "summary"));
    print_lines("the writer said: ", json_object_get(report, "warnings"));
    print_lines("damage: ", problems);
    if (get_count(report, "problem_count") > json_array_size(problems))
        printf("damage: and %" PRIu64 " more\n", get_count(report, "problem_count") - json_array_size(problems));
    describe_status(report);
    if (get_count(payloads, "lost") && strcmp(get_text(report, "verdict"), "clean") != 0)
        printf("incomplete: payloads lost in a crash: %" PRIu64 "\n", get_count(payloads, "lost"));
    if (get_count(payloads, "evicted"))
        printf("incomplete: payloads evicted to keep within max_disk: %" PRIu64 "\n", get_count(payloads, "evicted"));
    printf("%s: checked %" PRIu64 " records and %s of payload; sealed segments: %" PRIu64 "\n",
           get_text(report, "verdict"), get_count(report, "records"), size_text(get_count(report, "bytes")).text,
           get_count(report, "segments"));
}

int cli_verify(struct arguments *args)
{
    char *json;
    struct rd_error err;
    int rc = rd_verify(args->operands[0], progress_begin("verifying"), &json, &err);
    return print_report(args, rc, json, &err, describe_verify);
}

static void describe_recover(json_t *report)
{
    json_t *ranks = json_object_get(report, "recovered");
    for (size_t i = 0; i < json_array_size(ranks); i++) {
        json_t *rank = json_array_get(ranks, i);
        printf("rank %" PRIu64 ": segments sealed: %" PRIu64 ", with %" PRIu64
               " records; unflushed payloads lost: %" PRIu64 "\n",
               get_count(rank, "rank"), get_count(rank, "segments"), get_count(rank, "records"),
               get_count(rank, "lost"));
    }
    if (!json_array_size(ranks))
        puts("nothing to recover");
    describe_status(report);
}

int cli_recover(struct arguments *args)
{
    char *json;
    struct rd_error err;
    int rc = rd_recover(args->operands[0], &json, &err);
    json_t *report = rc < 0 ? NULL : json_loads(json, 0, NULL);
    if (get_count(json_object_get(report, "status"), "damaged_files")) /* Recovery mends no damage. */
        rc = EXIT_FOUND;
    json_decref(report);
    return print_report(args, rc, json, &err, describe_recover);
}

static void describe_doctor(json_t *report)
{
    json_t *checks = json_object_get(report, "checks");
    for (size_t i = 0; i < json_array_size(checks); i++) {
        json_t *check = json_array_get(checks, i);
        const char *advice = get_text(check, "advice");
        print_line(stdout, "%-9s %-4s %s", get_text(check, "name"), advice ? "no" : "ok", get_text(check, "finding"));
        if (advice)
            print_line(stdout, "%15s%s", "", advice);
    }
    printf("I/O path: %s\n", get_text(report, "io_path"));
}

int cli_doctor(struct arguments *args)
{
    char *json;
    struct rd_error err;
    int rc = rd_doctor(args->operands[0], &json, &err);
    return print_report(args, rc, json, &err, describe_doctor);
}

static void describe_config(json_t *report)
{
    print_lines("", json_object_get(report, "description"));
    print_lines("warning: ", json_object_get(report, "warnings"));
}

static void print_invalid(const struct arguments *args, const char *problem)
{
    json_t *message = json_string(problem);
    if (!message) /* The problem may quote a path that is not UTF-8. */
        message = json_string("invalid");
    json_t *verdict = json_pack("{sb si so}", "valid", false, "code", CANN_INVALID_CONFIG, "error", message);
    if (args->json && json_dumpf(verdict, stdout, JSON_ENSURE_ASCII) == 0)
        putchar('\n');
    else
        print_line(stdout, "invalid: %s", problem);
    json_decref(verdict);
}

int cli_check_config(struct arguments *args)
{
    struct rd_config *config;
    struct rd_error err;
    char *json = NULL;
    int rc = rd_config_create(&config, &err);
    if (rc == 0)
        rc = rd_config_load(config, args->operands[0], &err);
    if (rc == 0)
        rc = rd_config_describe(config, &json, &err);
    rd_config_destroy(config);
    if (rc != -EINVAL)
        return print_report(args, rc, json, &err, describe_config);
    print_invalid(args, err.message);
    return EXIT_FOUND;
}
