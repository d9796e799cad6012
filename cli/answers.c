/* `nan`, `diff`, `report`, `export` and `import`. The library has each answer in sentences; this adds the tables. */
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

static void print_table(const char *title, json_t *rows, const char *const *headings,
                        void (*add)(struct table *table, json_t *row))
{
    struct table table = {headings};
    if (json_array_size(rows))
        printf("\n%s:\n", title);
    for (size_t i = 0; i < json_array_size(rows) && i < MOST_ROWS; i++)
        add(&table, json_array_get(rows, i));
    table_flush(&table);
    if (json_array_size(rows) > MOST_ROWS)
        printf("and %zu more (--json lists all)\n", json_array_size(rows) - MOST_ROWS);
}

static void describe_summary(json_t *answer)
{
    print_lines("damage: ", json_object_get(answer, "problems"));
    print_lines("", json_object_get(answer, "summary"));
}

static void add_good(struct table *table, json_t *r)
{
    json_t *s = json_object_get(r, "stats");
    table_add(table, (const char *[]){COUNT(r, "step"), get_text(r, "name"), get_text(r, "kind"),
                                      real_text(s, "min").text, real_text(s, "max").text, real_text(s, "l2").text});
}

static void add_rank(struct table *table, json_t *r)
{
    table_add(table, (const char *[]){COUNT(r, "rank"), COUNT(r, "step"), get_text(r, "name"), get_text(r, "kind")});
}

static void describe_nan(json_t *answer)
{
    describe_summary(answer);
    print_table("The good records just before it", json_object_get(answer, "before"),
                (const char *[]){">step", "name", "kind", ">min", ">max", ">l2", NULL}, add_good);
    if (json_array_size(json_object_get(answer, "ranks")) > 1)
        print_table("The first on each rank", json_object_get(answer, "ranks"),
                    (const char *[]){">rank", ">step", "name", "kind", NULL}, add_rank);
}

int cli_nan(struct arguments *args)
{
    char *json;
    struct rd_error err;
    int rc = rd_nan(args->operands[0], &args->filter, progress_begin("searching"), &json, &err);
    return print_report(args, rc, json, &err, describe_nan);
}

static void add_worst(struct table *table, json_t *r)
{
    json_t *d = json_object_get(r, "difference");
    table_add(table,
              (const char *[]){COUNT(r, "rank"), COUNT(r, "step"), get_text(r, "name"), get_text(r, "kind"),
                               real_text(d, "relative_l2").text, real_text(d, "cosine").text,
                               real_text(d, "max_abs").text, get_text(d, "reason") ? get_text(d, "reason") : "-"});
}

static void add_unmatched(struct table *table, json_t *r)
{
    table_add(table,
              (const char *[]){*get_text(r, "run") == 'a' ? "A" : "B", get_text(r, "name"), get_text(r, "kind"),
                               COUNT(r, "index"), COUNT(r, "count"), COUNT(r, "first_step"), COUNT(r, "last_step")});
}

static void describe_diff(json_t *answer)
{
    describe_summary(answer);
    print_table(
        "The largest errors", json_object_get(answer, "worst"),
        (const char *[]){">rank", ">step", "name", "kind", ">relative_l2", ">cosine", ">max_abs", "differs_in", NULL},
        add_worst);
    print_table("Unmatched", json_object_get(answer, "unmatched"),
                (const char *[]){"only_in", "name", "kind", ">index", ">records", ">first_step", ">last_step", NULL},
                add_unmatched);
}

/* With an output, this is `report`. */
int cli_diff(struct arguments *args)
{
    static char names[(4 << 20) + 2]; /* More than the library takes. */
    FILE *file = args->names_file ? fopen(args->names_file, "re") : NULL;
    size_t nbytes = file ? fread(names, 1, sizeof(names) - 1, file) : 0;
    int problem = args->names_file && (!file || ferror(file)) ? errno : 0;
    if (file)
        fclose(file);
    if (problem)
        return print_error(textf("read %.300s: %s", args->names_file, strerror(problem)).text);
    names[nbytes] = 0;
    args->diff.names = args->names_file ? names : NULL;
    char *json, **runs = args->operands;
    struct rd_error err;
    int rc = args->output
                 ? rd_report(runs[0], runs[1], args->output, &args->filter, &args->diff, progress_begin("reading"),
                             &json, &err)
                 : rd_diff(runs[0], runs[1], &args->filter, &args->diff, progress_begin("comparing"), &json, &err);
    return print_report(args, rc, json, &err, args->output ? describe_summary : describe_diff);
}

int cli_report(struct arguments *args)
{
    int status = cli_diff(args);
    if (status != EXIT_TROUBLE && !args->json)
        print_line(stdout, "Wrote %s.", args->output);
    return status;
}

int cli_export(struct arguments *args)
{
    char *json;
    struct rd_error err;
    int rc = rd_export(args->operands[0], args->format, args->output, &args->filter, progress_begin("exporting"), &json,
                       &err);
    return print_report(args, rc, json, &err, describe_summary);
}

int cli_import(struct arguments *args)
{
    char *json;
    struct rd_error err;
    int rc = rd_import(args->operands[0], args->output, progress_begin("importing"), &json, &err);
    return print_report(args, rc, json, &err, describe_summary);
}
