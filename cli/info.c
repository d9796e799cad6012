/* `info`. */
#include <time.h>

#include "cli.h"

#define MOST_LISTED 6
#define NS_PER_SECOND 1000000000

static struct text range_text(json_t *range)
{
    json_int_t first = json_integer_value(json_array_get(range, 0));
    json_int_t last = json_integer_value(json_array_get(range, 1));
    return first == last ? textf("%lld", first) : textf("%lld-%lld", first, last);
}

/* The items are texts or ranges of steps. */
static void print_list(const char *label, json_t *items)
{
    size_t count = json_array_size(items);
    if (!count)
        return;
    printf("%-8s", label);
    for (size_t i = 0; i < count && i < MOST_LISTED; i++) {
        json_t *item = json_array_get(items, i);
        fputs(i ? ", " : "", stdout);
        print_text(stdout, json_is_string(item) ? json_string_value(item) : range_text(item).text);
    }
    if (count > MOST_LISTED)
        printf(", and %zu more", count - MOST_LISTED);
    putchar('\n');
}

static void print_times(json_t *answer)
{
    uint64_t first_ns = get_count(answer, "first_time_ns");
    time_t first_s = (time_t)(first_ns / NS_PER_SECOND);
    char date[64];
    struct tm parts;
    if (!first_ns || !localtime_r(&first_s, &parts) || !strftime(date, sizeof(date), "%F %T %Z", &parts))
        return;
    printf("time    %s, for %.1f s\n", date, (double)(get_count(answer, "last_time_ns") - first_ns) / NS_PER_SECOND);
}

static void print_events(json_t *events)
{
    const char *type;
    json_t *count;
    const char *before = "events  ";
    json_object_foreach (events, type, count) {
        print_text(stdout, textf("%s%s %lld", before, type, json_integer_value(count)).text);
        before = ", ";
    }
    if (json_object_size(events))
        puts(" (see `ringdump ls --events`)");
}

static void print_kinds(json_t *kinds)
{
    struct table table = {.headings = (const char *[]){"kind", ">records", ">size", ">with data", ">not finite", NULL}};
    const char *kind;
    json_t *totals;
    json_object_foreach (kinds, kind, totals) {
        table_add(&table, (const char *[]){kind, textf("%" PRIu64, get_count(totals, "records")).text,
                                           size_text(get_count(totals, "nbytes")).text,
                                           textf("%" PRIu64, get_count(totals, "with_data")).text,
                                           textf("%" PRIu64, get_count(totals, "nonfinite")).text});
    }
    if (json_object_size(kinds))
        putchar('\n');
    table_flush(&table);
}

static void describe_info(json_t *answer)
{
    print_lines("", json_object_get(answer, "summary"));
    putchar('\n');
    print_list("models", json_object_get(answer, "models"));
    print_list("names", json_object_get(answer, "names"));
    print_list("steps", json_object_get(answer, "steps"));
    print_times(answer);
    print_events(json_object_get(answer, "events"));
    printf("state   %s\n", get_text(answer, "verdict"));
    print_kinds(json_object_get(answer, "kinds"));
}

int cli_info(struct arguments *args)
{
    char *json;
    struct rd_error err;
    int rc = rd_info(args->operands[0], &args->filter, progress_begin("reading"), &json, &err);
    return print_report(args, rc, json, &err, describe_info);
}
