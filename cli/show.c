/* `show`. Where a name has several records in the step, such as an output and its gradient, it prints each. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "fits.h"

#define VALUES_PER_LINE 8
#define NO_MATCH (-1)

struct values {
    union rd_number *numbers;
    size_t count; /* A complex element counts twice. */
    bool complex, cut;
};

static int read_values(struct rd_cursor *cursor, const struct rd_record *r, size_t most, struct values *values,
                       struct rd_error *err)
{
    size_t elements = 1;
    for (uint32_t i = 0; i < r->ndim; i++)
        elements *= (size_t)r->shape[i];
    *values = (struct values){.complex = r->dtype == RD_C64 || r->dtype == RD_C128, .cut = elements > most};
    if (values->cut)
        elements = most;
    values->numbers = calloc(2 * elements + 1, sizeof(*values->numbers));
    int rc = rd_cursor_values(cursor, 0, values->numbers, elements, err);
    if (rc >= 0)
        values->count = values->complex ? 2 * elements : elements;
    return rc;
}

static void print_json(const char *record, const struct rd_record *r, const struct values *values, bool readable)
{
    /* The values take the place of the record's closing brace. */
    printf("%.*s, \"values\": %s", (int)strlen(record) - 1, record, readable ? "[" : "null");
    for (size_t i = 0; i < values->count; i++) {
        struct text number = number_text(r->dtype, values->numbers[i], 17);
        const char *quote = strchr(number.text, 'n') ? "\"" : ""; /* JSON has no nan or inf. */
        printf("%s%s%s%s", i ? ", " : "", quote, number.text, quote);
    }
    puts(readable ? "]}" : "}");
}

/* The attribute `flow` is for `nan`, and means little to a person. --json has it. */
static void print_attributes(const char *text)
{
    json_t *attributes = json_loads(text, 0, NULL);
    json_object_del(attributes, "flow");
    char *rest = json_dumps(attributes, 0);
    if (!attributes || json_object_size(attributes))
        print_line(stdout, "  %s", rest ? rest : text);
    free(rest);
    json_decref(attributes);
}

static void print_heading(const struct rd_record *r)
{
    print_line(stdout, "%s%s%s  %s %u, call %u%s", r->model, *r->model ? " / " : "", r->name, kind_text(r), r->index,
               r->call, r->flags & RD_TENSOR_RECOMPUTED ? ", recomputed" : "");
    printf("  step %" PRId64 "%s%s, rank %u, attempt %u, seq %" PRIu64 "\n", r->step, r->phase ? ", " : "",
           r->phase ? rd_phase_name(r->phase) : "", r->rank, r->attempt, r->seq);
    printf("  %s %s, %s\n", rd_dtype_name(r->dtype), shape_text(r).text, size_text(r->nbytes).text);
    if (r->attributes)
        print_attributes(r->attributes);
    const struct rd_stats *s = r->stats;
    if (s && s->numeric && s->finite)
        printf("  min %s, max %s, mean %.7g, l2 %.7g\n", number_text(r->dtype, s->min, 7).text,
               number_text(r->dtype, s->max, 7).text, s->mean, s->l2);
    if (s && s->numeric)
        printf("  nan %" PRIu64 ", +inf %" PRIu64 ", -inf %" PRIu64 ", zeros %" PRIu64 "\n", s->nan, s->pos_inf,
               s->neg_inf, s->zeros);
    if (s)
        printf("  hash %016" PRIx64 "\n", s->hash);
    print_histogram(r->histogram);
}

static void print_values(const struct rd_record *r, const struct values *values)
{
    size_t per_line = VALUES_PER_LINE;
    if (r->ndim > 1 && r->shape[r->ndim - 1] < VALUES_PER_LINE)
        per_line = (size_t)r->shape[r->ndim - 1];
    size_t elements = values->complex ? values->count / 2 : values->count;
    for (size_t i = 0; i < elements; i++) {
        if (values->complex)
            printf(" %13s", textf("%.6g%+.6gi", values->numbers[2 * i].f, values->numbers[2 * i + 1].f).text);
        else
            printf(" %13s", number_text(r->dtype, values->numbers[i], 7).text);
        if ((i + 1) % per_line == 0 || i + 1 == elements)
            putchar('\n');
    }
    if (values->cut)
        puts("  ... (--values N prints more)");
}

static int show(const struct arguments *args, struct rd_cursor *cursor, const struct rd_record *r)
{
    struct rd_error err;
    struct values values;
    char *json = NULL;
    if (args->json && rd_cursor_json(cursor, &json, &err) < 0)
        return print_error(err.message);
    int rc = read_values(cursor, r, (size_t)args->values, &values, &err);
    if (json) {
        print_json(json, r, &values, rc == 0);
    } else {
        print_heading(r);
        if (rc == 0)
            print_values(r, &values);
    }
    free(json);
    free(values.numbers);
    if (rc == 0)
        return EXIT_CLEAN;
    if (rc == -ENODATA || rc == -ENOTSUP) {
        print_line(args->json ? stderr : stdout, "  %s", err.message);
        return EXIT_CLEAN;
    }
    print_error(err.message);
    return rc == -EBADMSG ? EXIT_FOUND : EXIT_TROUBLE;
}

/* Show each record that matches. Returns the worst exit status, or NO_MATCH. */
static int show_all(const struct arguments *args, struct rd_run *run, bool with_updates)
{
    struct rd_cursor *cursor;
    const struct rd_record *r;
    struct rd_error err;
    int worst = NO_MATCH;
    int rc = rd_cursor_open(&cursor, run, &args->filter, &err);
    while (rc >= 0 && (rc = rd_cursor_next(cursor, &r, &err)) > 0) {
        bool is_update = r->kind == RD_KIND_UPDATED_PARAM || r->kind == RD_KIND_UPDATE;
        int status = with_updates || !is_update ? show(args, cursor, r) : NO_MATCH;
        if (status > worst)
            worst = status;
    }
    rd_cursor_close(cursor);
    if (rc < 0)
        return print_error(err.message);
    return worst;
}

int cli_show(struct arguments *args)
{
    struct rd_run *run;
    struct rd_error err;
    if (rd_run_open(&run, args->operands[0], &err) < 0)
        return print_error(err.message);
    int status = show_all(args, run, args->filter.kinds != 0);
    if (status == NO_MATCH && !args->filter.kinds) /* A frozen parameter has no other records. */
        status = show_all(args, run, true);
    if (status == NO_MATCH) {
        if (args->lists.last_step) /* Every step was searched. */
            args->filter.flags &= ~RD_FILTER_STEPS;
        rd_run_explain(run, &args->filter, &err);
        print_error(err.message);
        status = rd_run_status(run)->complete ? EXIT_TROUBLE : EXIT_INCOMPLETE;
    }
    print_gaps(stderr, rd_run_status(run));
    print_replaced_gaps(&args->filter, rd_run_status(run));
    if (status == EXIT_CLEAN && rd_run_status(run)->damaged_files)
        status = EXIT_FOUND;
    rd_run_close(run);
    return status;
}
