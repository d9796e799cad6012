#include "model/reading.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"

#define RECORDS_PER_REPORT 4096

int rd_reading_open(struct rd_reading *reading, const char *path, const struct rd_filter *filter,
                    const struct rd_progress *progress, struct rd_error *err)
{
    *reading = (struct rd_reading){.progress = progress, .err = err};
    int rc = rd_filter_copy(&reading->filter, filter, err);
    return rc < 0 ? rc : rd_run_open_for(&reading->run, path, &reading->filter, err);
}

void rd_reading_close(struct rd_reading *reading)
{
    rd_fact_table_free(&reading->facts);
    rd_catalog_free(&reading->catalog);
    rd_filter_free(&reading->filter);
    rd_run_close(reading->run);
}

int rd_reading_walk(struct rd_reading *reading, const struct rd_filter *filter, rd_record_visitor *visit, void *arg)
{
    struct rd_cursor *cursor = NULL;
    const struct rd_record *record;
    int rc = rd_cursor_open(&cursor, reading->run, filter, reading->err);
    while (rc == 0 && (rc = rd_cursor_next(cursor, &record, reading->err)) > 0) {
        int tap = rd_catalog_tap(&reading->catalog, cursor);
        rc = tap < 0 ? tap : visit(arg, cursor, (uint32_t)tap);
        if (rc < 0 || reading->facts.lacks_memory) {
            rc = rd_fail_memory(reading->err);
        } else if (rc == 0 && ++reading->walked % RECORDS_PER_REPORT == 0) {
            rd_fact_table_trim(&reading->facts);
            rc = rd_progress_tell(reading->progress, reading->walked, reading->run->status.records, reading->err);
        }
    }
    rd_cursor_close(cursor);
    return rd_min(rc, 0);
}

bool rd_is_part(const struct rd_record *r, const struct rd_shard_place *place)
{
    if (!place || place->form != RD_PLACE_SPANS || place->ndim != r->ndim)
        return place != NULL;
    for (uint32_t d = 0; d < r->ndim; d++)
        if (place->axes[d].size != r->shape[d])
            return true;
    return place->term_count > 1;
}

static int read_modules(struct rd_run *run, void **text, size_t *nbytes)
{
    struct rd_filter rank = {.size = sizeof(rank), .flags = RD_FILTER_RANK, .rank = run->ranks[0].number};
    return rd_run_attachment(run, &rank, "modules", text, nbytes, NULL);
}

enum rd_producer rd_producer_of(struct rd_run *run)
{
    enum rd_producer producer = rd_rank_writer(run, &run->ranks[0]).producer;
    if (producer != RD_PRODUCER_C && producer != RD_PRODUCER_PYTHON)
        return producer;
    /* `attach` stores its modules, and did so before any producer was stated. */
    void *text = NULL;
    size_t nbytes;
    int rc = read_modules(run, &text, &nbytes);
    free(text);
    return rc == -ENOENT ? producer : RD_PRODUCER_ATTACH;
}

size_t rd_module_count(struct rd_run *run)
{
    void *text = NULL;
    size_t nbytes;
    json_t *modules = read_modules(run, &text, &nbytes) < 0 ? NULL : json_loadb(text, nbytes, 0, NULL);
    size_t count = json_is_array(modules) ? json_array_size(modules) : SIZE_MAX;
    json_decref(modules);
    free(text);
    return count;
}

struct rd_copy *rd_copy_of(const struct rd_record *record, uint32_t segment, bool sealed)
{
    const char *const texts[] = {record->model, record->op_type, record->name, record->attributes};
    size_t nbytes = sizeof(struct rd_copy);
    for (size_t i = 0; i < rd_countof(texts) && texts[i]; i++)
        nbytes += strlen(texts[i]) + 1;
    struct rd_copy *copy = malloc(nbytes);
    if (!copy)
        return NULL;
    *copy = (struct rd_copy){.record = *record, .segment = segment, .sealed = sealed};
    copy->record.histogram = NULL;
    if (record->stats) {
        copy->stats = *record->stats;
        copy->record.stats = &copy->stats;
    }
    const char **own[] = {&copy->record.model, &copy->record.op_type, &copy->record.name, &copy->record.attributes};
    char *end = copy->texts;
    for (size_t i = 0; i < rd_countof(texts) && texts[i]; i++) {
        *own[i] = end;
        end = stpcpy(end, texts[i]) + 1;
    }
    return copy;
}

struct rd_copy *rd_copy_of_cursor(const struct rd_cursor *c)
{
    return rd_copy_of(&c->record, c->payload.extent_count ? c->payload.extents[0].segment : 0, c->payload.sealed);
}

struct rd_filter rd_filter_around(struct rd_address address)
{
    return (struct rd_filter){
        .size = sizeof(struct rd_filter),
        .flags = RD_FILTER_STEPS | RD_FILTER_RANK | RD_FILTER_ATTEMPT,
        .first_step = address.step,
        .last_step = address.step,
        .rank = address.rank,
        .attempt = address.attempt,
    };
}

int rd_reading_seek(struct rd_reading *reading, struct rd_address address, struct rd_cursor **cursor)
{
    struct rd_filter filter = rd_filter_around(address);
    filter.flags |= RD_FILTER_SEQ;
    filter.seq = address.seq;
    const struct rd_record *record;
    int rc = rd_cursor_open(cursor, reading->run, &filter, reading->err);
    if (rc == 0)
        rc = rd_cursor_next(*cursor, &record, reading->err);
    if (rc == 0)
        return rd_fail(reading->err, -ESTALE, "a record of step %" PRId64 " was evicted during the search",
                       address.step);
    return rd_min(rc, 0);
}
