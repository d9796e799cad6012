/* The records that `stats --sort` holds until it has seen them all. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "fits.h"

#define MOST_SORTED 1000000

static const char *const column_names[SORT_END] = {
    [SORT_MIN] = "min", [SORT_MAX] = "max",         [SORT_MEAN] = "mean",       [SORT_L2] = "l2",
    [SORT_NAN] = "nan", [SORT_POS_INF] = "pos_inf", [SORT_NEG_INF] = "neg_inf", [SORT_ZEROS] = "zeros",
};

bool read_sort_column(const char *text, enum sort_column *column)
{
    for (*column = SORT_MIN; *column < SORT_END; (*column)++)
        if (strcmp(column_names[*column], text) == 0)
            return true;
    return false;
}

static double real_of(uint32_t dtype, union rd_number number)
{
    return strtod(number_text(dtype, number, 17).text, NULL);
}

/* The largest key comes first. A record without the statistic comes last. */
static double key_of(const struct rd_record *r, enum sort_column column)
{
    const struct rd_stats *s = r->stats;
    if (!s || !s->numeric)
        return -INFINITY;
    switch (column) {
    case SORT_MIN:
        return s->finite ? -real_of(r->dtype, s->min) : -INFINITY;
    case SORT_MAX:
        return s->finite ? real_of(r->dtype, s->max) : -INFINITY;
    case SORT_MEAN:
        return s->finite ? s->mean : -INFINITY;
    case SORT_NAN:
        return (double)s->nan;
    case SORT_POS_INF:
        return (double)s->pos_inf;
    case SORT_NEG_INF:
        return (double)s->neg_inf;
    case SORT_ZEROS:
        return (double)s->zeros;
    default:
        return s->l2;
    }
}

static int refuse(struct rd_error *err, int code, struct text message)
{
    snprintf(err->message, sizeof(err->message), "%s", message.text);
    return code;
}

/* A copy of the text that lasts as long as the sorter, or NULL for lack of memory. */
static const char *keep(struct sorter *sorter, const char *text)
{
    if (!json_object_get(sorter->texts, text))
        json_object_set_new_nocheck(sorter->texts, text, json_string_nocheck(text));
    return get_text(sorter->texts, text);
}

int sorter_add(struct sorter *sorter, enum sort_column column, const struct rd_record *record, const char *json,
               struct rd_error *err)
{
    if (sorter->count == MOST_SORTED)
        return refuse(err, -E2BIG, textf("--sort takes at most %d records: add a filter such as --step", MOST_SORTED));
    if (!sorter->texts) {
        sorter->texts = json_object();
        sorter->rows = calloc(MOST_SORTED, sizeof(*sorter->rows)); /* Only the pages in use cost memory. */
    }
    if (!sorter->rows)
        return refuse(err, -ENOMEM, textf("out of memory"));
    struct sorted_row *row = &sorter->rows[sorter->count];
    *row = (struct sorted_row){.key = key_of(record, column), .position = sorter->count++, .record = *record};
    if (record->stats)
        row->stats = *record->stats;
    row->record.model = keep(sorter, record->model);
    row->record.name = keep(sorter, record->name);
    row->record.op_type = keep(sorter, record->op_type);
    row->record.attributes = keep(sorter, record->attributes ? record->attributes : "{}");
    row->json = strdup(json ? json : "");
    row->record.histogram = NULL;
    struct fits fits;
    if (fits_of(record->histogram, &fits)) {
        row->fits = malloc(sizeof(fits));
        if (!row->fits)
            return refuse(err, -ENOMEM, textf("out of memory"));
        *row->fits = fits;
    }
    if (!row->record.model || !row->record.name || !row->record.op_type || !row->record.attributes || !row->json)
        return refuse(err, -ENOMEM, textf("out of memory"));
    return 0;
}

static int row_order(const void *left, const void *right)
{
    const struct sorted_row *a = left, *b = right;
    if (a->key != b->key)
        return a->key > b->key ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

void sorter_sort(struct sorter *sorter)
{
    if (sorter->count)
        qsort(sorter->rows, sorter->count, sizeof(*sorter->rows), row_order);
    for (size_t i = 0; i < sorter->count; i++)
        if (sorter->rows[i].record.stats)
            sorter->rows[i].record.stats = &sorter->rows[i].stats;
}

void sorter_free(struct sorter *sorter)
{
    for (size_t i = 0; i < sorter->count; i++) {
        free(sorter->rows[i].json);
        free(sorter->rows[i].fits);
    }
    free(sorter->rows);
    json_decref(sorter->texts);
}
