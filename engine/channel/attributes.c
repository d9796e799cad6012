#include "channel/attributes.h"

#include <stdlib.h>
#include <string.h>

#define LAST_ID (INT32_MAX / RD_ATTRIBUTE_SLOTS * RD_ATTRIBUTE_SLOTS)

struct rd_attribute_table *rd_attribute_table_new(void)
{
    struct rd_attribute_table *table = calloc(1, sizeof(*table));
    if (!table)
        return NULL;
    pthread_mutex_init(&table->lock, NULL);
    table->owners = 1;
    table->fork_count = rd_relaxed_load(&rd_fork_count);
    TAILQ_INIT(&table->released);
    return table;
}

struct rd_attribute_table *rd_attribute_table_share(struct rd_attribute_table *table)
{
    pthread_mutex_lock(&table->lock);
    table->owners++;
    pthread_mutex_unlock(&table->lock);
    return table;
}

/* A child may destroy a graph, and there the lock may be held by a thread that is gone. */
static bool is_inherited(const struct rd_attribute_table *table)
{
    return table->fork_count != rd_relaxed_load(&rd_fork_count);
}

void rd_attribute_table_leave(struct rd_attribute_table *table)
{
    if (!table || is_inherited(table))
        return;
    pthread_mutex_lock(&table->lock);
    bool was_last = --table->owners == 0;
    pthread_mutex_unlock(&table->lock);
    if (!was_last)
        return;
    for (uint32_t number = 0; number < table->slot_count; number++)
        free((void *)rd_attribute_table_slot(table, number)->set.text);
    for (size_t page = 0; page < rd_countof(table->pages); page++)
        free(table->pages[page]);
    json_decref(table->slots_by_text);
    free(table);
}

static int check_object(const char *json, struct rd_error *err)
{
    json_error_t problem;
    json_t *parsed = json_loads(json, 0, &problem);
    bool is_object = json_is_object(parsed);
    json_decref(parsed);
    return is_object ? 0 : rd_fail(err, -EINVAL, "the attributes are not a JSON object: %s", problem.text);
}

static struct rd_attribute_slot *reusable_slot(struct rd_attribute_table *table)
{
    struct rd_attribute_slot *oldest = TAILQ_FIRST(&table->released);
    uint64_t finished_position = atomic_load_explicit(&table->finished_position, memory_order_acquire); /* FINISHED */
    return oldest && oldest->position <= finished_position ? oldest : NULL;
}

/* Put a text in the oldest released slot, or else in a new one that counts as released. Returns the slot's number. */
static int add_set(struct rd_attribute_table *table, const char *json, struct rd_error *err)
{
    int rc = check_object(json, err);
    if (rc < 0)
        return rc;
    struct rd_attribute_slot *reused = reusable_slot(table);
    uint32_t number = reused ? reused->set.slot : table->slot_count;
    if (number == RD_ATTRIBUTE_SLOTS)
        return rd_fail(err, -EMFILE, "a dumper has at most %u sets of attributes at once: release those that are done",
                       RD_ATTRIBUTE_SLOTS);

    struct rd_attribute_slot **page = &table->pages[number / RD_ATTRIBUTE_PAGE];
    if (!*page)
        *page = calloc(RD_ATTRIBUTE_PAGE, sizeof(**page));
    if (!table->slots_by_text)
        table->slots_by_text = json_object();
    char *copy = strdup(json);
    if (!*page || !copy || json_object_set_new(table->slots_by_text, json, json_integer(number)) < 0) {
        free(copy);
        return rd_fail_memory(err);
    }

    struct rd_attribute_slot *slot = rd_attribute_table_slot(table, number);
    if (reused) {
        json_object_del(table->slots_by_text, slot->set.text);
        free((void *)slot->set.text);
        slot->id = (slot->id - 1 + RD_ATTRIBUTE_SLOTS) % LAST_ID + 1;
    } else {
        slot->id = ++table->slot_count;
        TAILQ_INSERT_TAIL(&table->released, slot, link);
    }
    slot->set = (struct rd_attribute_set){
        .text = copy,
        .serial = ++table->last_serial,
        .slot = number,
        .nbytes = (uint32_t)strlen(copy) + 1,
    };
    return (int)number;
}

static int add_user(struct rd_attribute_table *table, uint32_t number)
{
    struct rd_attribute_slot *slot = rd_attribute_table_slot(table, number);
    if (slot->users++ == 0) {
        TAILQ_REMOVE(&table->released, slot, link);
        atomic_store_explicit(&table->ids_in_use[number], slot->id, memory_order_release); /* TEXT */
    }
    return (int)slot->id;
}

static void remove_user(struct rd_attribute_table *table, uint32_t number, uint64_t position)
{
    struct rd_attribute_slot *slot = rd_attribute_table_slot(table, number);
    slot->position = rd_max(slot->position, position);
    if (--slot->users == 0) {
        rd_relaxed_store(&table->ids_in_use[number], 0); /* It only refuses callers that are at fault already. */
        TAILQ_INSERT_TAIL(&table->released, slot, link);
    }
}

int rd_attribute_table_intern(struct rd_attribute_table *table, const char *json, struct rd_error *err)
{
    pthread_mutex_lock(&table->lock);
    json_t *known = json_object_get(table->slots_by_text, json);
    int rc = known ? (int)json_integer_value(known) : add_set(table, json, err);
    if (rc >= 0)
        rc = add_user(table, (uint32_t)rc);
    pthread_mutex_unlock(&table->lock);
    return rc;
}

int rd_attribute_table_retain(struct rd_attribute_table *table, uint32_t id, struct rd_error *err)
{
    if (!id)
        return 0;
    pthread_mutex_lock(&table->lock);
    int rc = rd_attribute_table_check(table, id, err);
    if (rc == 0)
        add_user(table, rd_attribute_slot_number(id));
    pthread_mutex_unlock(&table->lock);
    return rc;
}

int rd_attribute_table_release(struct rd_attribute_table *table, uint32_t id, uint64_t position)
{
    if (!id || is_inherited(table))
        return 0;
    pthread_mutex_lock(&table->lock);
    int rc = rd_attribute_table_check(table, id, NULL);
    if (rc == 0)
        remove_user(table, rd_attribute_slot_number(id), position);
    pthread_mutex_unlock(&table->lock);
    return rc;
}
