#include "model/lineage.h"

#include <stdio.h>
#include <stdlib.h>

#define SAMPLED_RECORDS 20000 /* A step of a large model has a few thousand. */

struct key {
    char text[2 * RD_MAX_NAME_BYTES + 16];
};

static struct key key_of(const struct rd_tap_entry *tap)
{
    struct key key;
    snprintf(key.text, sizeof(key.text), "%u %s" RD_NOT_TEXT "%s", tap->kind, tap->model, tap->name);
    return key;
}

static bool is_of_forward(uint32_t kind)
{
    return kind == RD_KIND_INPUT || kind == RD_KIND_OUTPUT || kind == RD_KIND_TENSOR;
}

static int raise_to(struct rd_table *table, uint8_t **precisions, size_t *capacity, const char *key,
                    enum rd_precision precision)
{
    int number = rd_table_add(table, key);
    if (number < 0 || !rd_grow((void *)precisions, capacity, (size_t)number + 1, 1))
        return -ENOMEM;
    (*precisions)[number] = (uint8_t)rd_coarser((*precisions)[number], precision);
    return number;
}

struct survey {
    struct rd_lineage *lineage;
    struct rd_reading reading;
    uint8_t *so_far; /* By model, in this step. */
    size_t capacity;
    int64_t step;
};

/* A single number is no source, and a buffer or an optimizer's state may be kept in any format. */
static int add_record(void *arg, struct rd_cursor *cursor, uint32_t tap)
{
    struct survey *s = arg;
    struct rd_lineage *l = s->lineage;
    const struct rd_record *r = &cursor->record;
    bool is_source = is_of_forward(r->kind) || rd_kind_of_parameter(r->kind) || rd_kind_gradient(r->kind);
    if (r->step != s->step && s->so_far)
        memset(s->so_far, 0, s->capacity);
    s->step = r->step;
    if (!is_source || r->nbytes <= rd_dtype_bytes(r->dtype))
        return s->reading.walked >= SAMPLED_RECORDS;
    enum rd_precision own = rd_computed_precision(r->dtype, rd_record_facts(&s->reading, r));
    int model = raise_to(&l->models, &l->of_models, &l->model_capacity, r->model, own);
    if (model < 0 || !rd_grow(&s->so_far, &s->capacity, (size_t)model + 1, 1))
        return -ENOMEM;
    if (*r->model)
        l->of_named_models = rd_coarser(l->of_named_models, own);
    if (is_of_forward(r->kind)) {
        s->so_far[model] = (uint8_t)rd_coarser(s->so_far[model], own);
        struct key key = key_of(&s->reading.catalog.taps[tap]);
        if (raise_to(&l->taps, &l->of_taps, &l->tap_capacity, key.text, s->so_far[model]) < 0)
            return -ENOMEM;
    }
    return s->reading.walked >= SAMPLED_RECORDS;
}

int rd_lineage_read(struct rd_lineage *lineage, struct rd_run *run, struct rd_error *err)
{
    struct survey s = {.lineage = lineage, .reading = {.run = run, .err = err}};
    int rc = rd_reading_walk(&s.reading, NULL, add_record, &s);
    s.reading.run = NULL;
    rd_reading_close(&s.reading);
    free(s.so_far);
    return rc;
}

enum rd_precision rd_lineage_of(const struct rd_lineage *l, const struct rd_tap_entry *tap)
{
    int number = is_of_forward(tap->kind) ? rd_table_find(&l->taps, key_of(tap).text) : -ENOENT;
    if (number >= 0)
        return l->of_taps[number];
    int model = rd_table_find(&l->models, tap->model);
    enum rd_precision own = model < 0 ? RD_PRECISION_EXACT : l->of_models[model];
    return rd_kind_scalar(tap->kind) ? rd_coarser(own, l->of_named_models) : own;
}

void rd_lineage_free(struct rd_lineage *l)
{
    rd_table_free(&l->taps);
    rd_table_free(&l->models);
    free(l->of_taps);
    free(l->of_models);
}
