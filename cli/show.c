/* `show`. Where a name has several records in the step, such as an output and its gradient, it prints each. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

struct values {
    union rd_number *numbers;
    size_t count; /* A complex element counts twice. */
    bool complex, cut;
};

static int read_values(struct rd_cursor *cursor, const struct rd_record *r, size_t most, struct values *v,
                       struct rd_error *err)
{
    size_t elements = 1;
    for (uint32_t i = 0; i < r->ndim; i++)
        elements *= (size_t)r->shape[i];
    *v = (struct values){.complex = r->dtype == RD_C64 || r->dtype == RD_C128, .cut = elements > most};
    elements = v->cut ? most : elements;
    v->numbers = calloc(2 * elements + 1, sizeof(*v->numbers));
    int rc = rd_cursor_values(cursor, 0, v->numbers, elements, err);
    v->count = rc < 0 ? 0 : elements * (v->complex ? 2 : 1);
    return rc;
}

static void print_json(const char *record, const struct rd_record *r, const struct values *v, bool readable)
{
    printf("%.*s, \"values\": %s", (int)strlen(record) - 1, record, readable ? "[" : "null");
    for (size_t i = 0; i < v->count; i++) {
        struct text number = number_text(r->dtype, v->numbers[i], 17);
        const char *quote = strchr(number.text, 'n') ? "\"" : ""; /* JSON has no nan or inf. */
        printf("%s%s%s%s", i ? ", " : "", quote, number.text, quote);
    }
    puts(readable ? "]}" : "}");
}

static void print_heading(const struct rd_record *r)
{
    print_line(stdout, "%s%s%s  %s %u, call %u%s", r->model, *r->model ? " / " : "", r->name,
               rd_kind_name(r->kind) ? rd_kind_name(r->kind) : "unknown", r->index, r->call,
               r->flags & RD_TENSOR_RECOMPUTED ? ", recomputed" : "");
    printf("  step %" PRId64 ", rank %u, attempt %u, seq %" PRIu64 "\n", r->step, r->rank, r->attempt, r->seq);
    printf("  %s %s, %s\n", rd_dtype_name(r->dtype), shape_text(r).text, size_text(r->nbytes).text);
    if (r->attributes)
        print_line(stdout, "  %s", r->attributes);
    const struct rd_stats *s = r->stats;
    if (s && s->numeric && s->finite)
        printf("  min %s, max %s, mean %.7g, l2 %.7g\n", number_text(r->dtype, s->min, 7).text,
               number_text(r->dtype, s->max, 7).text, s->mean, s->l2);
    if (s && s->numeric)
        printf("  nan %" PRIu64 ", +inf %" PRIu64 ", -inf %" PRIu64 ", zeros %" PRIu64 "\n", s->nan, s->pos_inf,
               s->neg_inf, s->zeros);
    if (s)
        printf("  hash %016" PRIx64 "\n", s->hash);
}

static void print_values(const struct rd_record *r, const struct values *v)
{
    size_t step = v->complex ? 2 : 1,
           row = r->ndim > 1 && r->shape[r->ndim - 1] < 8 ? (size_t)r->shape[r->ndim - 1] : 8;
    for (size_t i = 0; i < v->count; i += step) {
        struct text number = v->complex ? textf("%.6g%+.6gi", v->numbers[i].f, v->numbers[i + 1].f)
                                        : number_text(r->dtype, v->numbers[i], 7);
        printf(" %13s%s", number.text, (i / step + 1) % row && i + step < v->count ? "" : "\n");
    }
    if (v->cut)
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
    if (rc == 0 || rc == -ENODATA || rc == -ENOTSUP) {
        if (rc < 0)
            print_line(args->json ? stderr : stdout, "  %s", err.message);
        return EXIT_CLEAN;
    }
    print_error(err.message);
    return rc == -EBADMSG ? EXIT_FOUND : EXIT_TROUBLE;
}

/* With `last_step`, only find the last step that has a match. Returns the worst exit status, or -1 for no match. */
static int walk(const struct arguments *args, struct rd_run *run, int64_t *last_step)
{
    struct rd_cursor *cursor;
    const struct rd_record *r;
    struct rd_error err;
    int worst = -1, rc = rd_cursor_open(&cursor, run, &args->filter, &err);
    while (rc >= 0 && (rc = rd_cursor_next(cursor, &r, &err)) > 0) {
        if ((args->index >= 0 && args->index != r->index) || (args->call >= 0 && args->call != r->call))
            continue;
        if (last_step && r->step > *last_step)
            *last_step = r->step;
        int status = last_step ? EXIT_CLEAN : show(args, cursor, r);
        worst = status > worst ? status : worst;
    }
    rd_cursor_close(cursor);
    return rc < 0 ? print_error(err.message) : worst;
}

int cli_show(struct arguments *args)
{
    struct rd_run *run;
    struct rd_error err;
    struct rd_filter *filter = &args->filter;
    if (rd_run_open(&run, args->operands[0], &err) < 0)
        return print_error(err.message);
    filter->name = args->operands[1];
    int status = EXIT_CLEAN;
    if (!(filter->flags & RD_FILTER_STEPS)) {
        status = walk(args, run, &filter->last_step);
        filter->first_step = filter->last_step;
    }
    struct rd_filter asked = *filter;
    filter->flags |= RD_FILTER_STEPS;
    if (status == EXIT_CLEAN)
        status = walk(args, run, NULL);
    if (status < 0) {
        rd_run_explain(run, &asked, &err);
        print_error(err.message);
        print_gaps(stderr, rd_run_status(run));
        status = rd_run_status(run)->complete ? EXIT_TROUBLE : EXIT_INCOMPLETE;
    }
    rd_run_close(run);
    return status;
}
