#include "channel/attributes.h"

#include <stdlib.h>
#include <string.h>

void rd_attribute_table_init(struct rd_attribute_table *table)
{
    *table = (struct rd_attribute_table){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void rd_attribute_table_free(struct rd_attribute_table *table)
{
    for (size_t page = 0; page < rd_countof(table->pages) && table->pages[page]; page++) {
        for (size_t i = 0; i < RD_ATTRIBUTE_PAGE; i++)
            free(table->pages[page][i]);
        free((void *)table->pages[page]);
    }
    json_decref(table->ids);
}

static int check_object(const char *json, struct rd_error *err)
{
    json_error_t problem;
    json_t *parsed = json_loads(json, 0, &problem);
    bool is_object = json_is_object(parsed);
    json_decref(parsed);
    return is_object ? 0 : rd_fail(err, -EINVAL, "the attributes are not a JSON object: %s", problem.text);
}

static int add_set(struct rd_attribute_table *table, const char *json, struct rd_error *err)
{
    int rc = check_object(json, err);
    if (rc < 0)
        return rc;
    uint32_t id = rd_relaxed_load(&table->count) + 1;
    if (id > RD_MAX_IDS)
        return rd_fail(err, -EMFILE, "a dumper has at most %u different sets of attributes", RD_MAX_IDS);

    char ***page = &table->pages[id / RD_ATTRIBUTE_PAGE];
    if (!*page)
        *page = calloc(RD_ATTRIBUTE_PAGE, sizeof(char *));
    if (!table->ids)
        table->ids = json_object();
    char *copy = strdup(json);
    if (!*page || !copy || json_object_set_new(table->ids, json, json_integer(id)) < 0) {
        free(copy);
        return rd_fail_memory(err);
    }
    (*page)[id % RD_ATTRIBUTE_PAGE] = copy;
    atomic_store_explicit(&table->count, id, memory_order_release); /* TEXT */
    return (int)id;
}

int rd_attribute_table_intern(struct rd_attribute_table *table, const char *json, struct rd_error *err)
{
    pthread_mutex_lock(&table->lock);
    int id = (int)json_integer_value(json_object_get(table->ids, json));
    if (!id)
        id = add_set(table, json, err);
    pthread_mutex_unlock(&table->lock);
    return id;
}
