/* `nan`, `check`, `repro`, `diff`, `report` and `import`. The library has each answer in sentences; this adds the
 * tables. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

#define MOST_ROWS 10
#define COUNT(object, key) textf("%" PRIu64, get_count(object, key)).text

static struct text real_text(json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_number(value) ? textf("%.4g", json_number_value(value)) : textf("-");
}

static const char *text_or_empty(json_t *object, const char *key)
{
    return get_text(object, key) ? get_text(object, key) : "";
}

/* A record's phase and model, under the headings of those names. */
#define PLACE_CELLS(row) text_or_empty(row, "phase"), text_or_empty(row, "model")

static void print_table(const char *title, json_t *rows, const char *const *headings,
                        void (*add)(struct table *table, json_t *row))
{
    struct table table = {.headings = headings};
    size_t count = json_array_size(rows);
    size_t shown = count < MOST_ROWS ? count : MOST_ROWS;
    if (count > 0)
        printf("\n%s:\n", title);
    for (size_t i = 0; i < shown; i++)
        add(&table, json_array_get(rows, i));
    table_flush(&table);
    if (count > shown)
        printf("and %zu more (--json lists all)\n", count - shown);
}

void describe_summary(json_t *answer)
{
    print_lines("damage: ", json_object_get(answer, "problems"));
    print_lines("", json_object_get(answer, "summary"));
}

static void add_good(struct table *table, json_t *row)
{
    json_t *stats = json_object_get(row, "stats");
    table_add(table, (const char *[]){COUNT(row, "step"), PLACE_CELLS(row), get_text(row, "name"),
                                      get_text(row, "kind"), real_text(stats, "min").text, real_text(stats, "max").text,
                                      real_text(stats, "l2").text});
}

static void add_rank(struct table *table, json_t *row)
{
    table_add(table, (const char *[]){COUNT(row, "rank"), COUNT(row, "step"), PLACE_CELLS(row), get_text(row, "name"),
                                      get_text(row, "kind")});
}

void describe_nan(json_t *answer)
{
    describe_summary(answer);
    print_table("The good records just before it", json_object_get(answer, "before"),
                (const char *[]){">step", "?phase", "?model", "name", "kind", ">min", ">max", ">l2", NULL}, add_good);
    if (json_array_size(json_object_get(answer, "ranks")) > 1)
        print_table("The first on each rank", json_object_get(answer, "ranks"),
                    (const char *[]){">rank", ">step", "?phase", "?model", "name", "kind", NULL}, add_rank);
}

int cli_nan(struct arguments *args)
{
    char *json;
    struct rd_error err;
    const char *run = args->operands[0];
    const struct rd_progress *progress = progress_begin("searching");
    int rc = args->strict ? rd_nan_strict(run, &args->filter, progress, &json, &err)
                          : rd_nan(run, &args->filter, progress, &json, &err);
    return print_report(args, rc, json, &err, describe_nan);
}

int cli_check(struct arguments *args)
{
    char *json;
    struct rd_error err;
    int rc = rd_check(args->operands[0], &args->filter, progress_begin("checking"), &json, &err);
    return print_report(args, rc, json, &err, describe_summary);
}

int cli_repro(struct arguments *args)
{
    char *json;
    struct rd_error err;
    int rc = rd_repro(args->operands[0], args->output, &args->filter, progress_begin("searching"), &json, &err);
    return print_report(args, rc, json, &err, describe_summary);
}

static void add_worst(struct table *table, json_t *row)
{
    json_t *difference = json_object_get(row, "difference");
    const char *reason = get_text(difference, "reason");
    table_add(table, (const char *[]){COUNT(row, "rank"), COUNT(row, "step"), PLACE_CELLS(row), get_text(row, "name"),
                                      get_text(row, "kind"), real_text(difference, "relative_l2").text,
                                      real_text(difference, "cosine").text, real_text(difference, "max_abs").text,
                                      reason ? reason : "-"});
}

static void add_unmatched(struct table *table, json_t *row)
{
    table_add(table, (const char *[]){*get_text(row, "run") == 'a' ? "A" : "B", text_or_empty(row, "model"),
                                      get_text(row, "name"), get_text(row, "kind"), COUNT(row, "index"),
                                      COUNT(row, "count"), COUNT(row, "first_step"), COUNT(row, "last_step")});
}

static void add_pair(struct table *table, json_t *row)
{
    bool is_first = strcmp(get_text(row, "state"), "first") == 0;
    table_add(table,
              (const char *[]){get_text(row, "name"), get_text(json_object_get(row, "other"), "name"),
                               get_text(row, "layout"), real_text(row, "error").text, is_first ? "<- first" : ""});
}

static void describe_pairs(json_t *pairs)
{
    size_t first = 0;
    while (first < json_array_size(pairs) && strcmp(get_text(json_array_get(pairs, first), "state"), "first") != 0)
        first++;
    if (first == json_array_size(pairs))
        return;
    json_t *around = json_array();
    for (size_t i = first < MOST_ROWS / 2 ? 0 : first - MOST_ROWS / 2; i < first + MOST_ROWS / 2; i++)
        json_array_append(around, json_array_get(pairs, i));
    print_table("The pairs around it", around, (const char *[]){"a", "b", "layout", ">error", "", NULL}, add_pair);
    json_decref(around);
}

static void describe_diff(json_t *answer)
{
    describe_summary(answer);
    if (json_object_get(answer, "pairs")) {
        describe_pairs(json_object_get(answer, "pairs"));
        return;
    }
    print_table("The largest errors", json_object_get(answer, "worst"),
                (const char *[]){">rank", ">step", "?phase", "?model", "name", "kind", ">relative_l2", ">cosine",
                                 ">max_abs", "differs_in", NULL},
                add_worst);
    print_table(
        "Unmatched", json_object_get(answer, "unmatched"),
        (const char *[]){"only_in", "?model", "name", "kind", ">index", ">records", ">first_step", ">last_step", NULL},
        add_unmatched);
}

/* Read the file that --names gives, if any, into the diff options. On failure, print why and return false. */
static bool read_names_file(struct arguments *args)
{
    static char names[(4 << 20) + 2]; /* This is more than the library takes, so it refuses a file that was cut. */
    if (!args->names_file)
        return true;
    int error = 0;
    FILE *file = fopen(args->names_file, "re");
    if (file) {
        size_t nbytes = fread(names, 1, sizeof(names) - 1, file);
        names[nbytes] = 0;
        if (ferror(file))
            error = errno;
        fclose(file);
    } else {
        error = errno;
    }
    if (error) {
        print_error(textf("read %.300s: %s", args->names_file, strerror(error)).text);
        return false;
    }
    args->diff.names = names;
    return true;
}

int cli_diff(struct arguments *args)
{
    if (!read_names_file(args))
        return EXIT_TROUBLE;
    char *json;
    struct rd_error err;
    int rc = rd_diff(args->operands[0], args->operands[1], &args->filter, &args->diff, progress_begin("comparing"),
                     &json, &err);
    return print_report(args, rc, json, &err, describe_diff);
}

int cli_report(struct arguments *args)
{
    if (!read_names_file(args))
        return EXIT_TROUBLE;
    char *json;
    struct rd_error err;
    int rc = rd_report(args->operands[0], args->operands[1], args->output, &args->filter, &args->diff,
                       progress_begin("reading"), &json, &err);
    int status = print_report(args, rc, json, &err, describe_summary);
    if (status != EXIT_TROUBLE && !args->json)
        print_line(stdout, "Wrote %s.", args->output);
    return status;
}

int cli_import(struct arguments *args)
{
    char *json;
    struct rd_error err;
    int rc = rd_import_as(args->operands[0], args->format, args->output, progress_begin("importing"), &json, &err);
    return print_report(args, rc, json, &err, describe_summary);
}
