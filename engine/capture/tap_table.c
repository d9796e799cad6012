#include "capture/tap_table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "format/segment.h"

void rd_tap_table_free(struct rd_tap_table *table)
{
    for (size_t i = 0; i < table->tap_count; i++) {
        free(table->taps[i]->key_stem);
        free(table->taps[i]);
    }
    for (size_t i = 0; i < table->op_count; i++)
        free(table->ops[i]);
    free((void *)table->taps);
    free((void *)table->ops);
    json_decref(table->numbers);
}

/* These two return 0 for a key that is not there, and for a lack of memory. */

static uint32_t look_up(const struct rd_tap_table *table, const char *key)
{
    return (uint32_t)json_integer_value(json_object_get(table->numbers, key));
}

static uint32_t look_up_or_add(struct rd_tap_table *table, const char *key, uint32_t number)
{
    uint32_t known = look_up(table, key);
    if (known)
        return known;
    if (!table->numbers)
        table->numbers = json_object();
    return json_object_set_new_nocheck(table->numbers, key, json_integer(number)) == 0 ? number : 0;
}

/* A tap's key grows in three stages, and each stage is a key too: of the op, of the identity, and of the tap itself. */
struct tap_key {
    char text[3 * RD_MAX_NAME_BYTES + 64];
    size_t op_bytes;
    size_t identity_bytes;
};

static void make_key(struct tap_key *key, const struct rd_tap_entry *entry)
{
    char *end = key->text;
    end += sprintf(end, "%s" RD_NOT_TEXT "%s", entry->name, entry->model);
    key->op_bytes = (size_t)(end - key->text);
    end += sprintf(end, RD_NOT_TEXT "%u %u", entry->kind, entry->index);
    key->identity_bytes = (size_t)(end - key->text);
    sprintf(end, RD_NOT_TEXT "%u %s", entry->flags, entry->op_type);
}

static uint32_t number_of_stage(struct rd_tap_table *table, struct tap_key *key, size_t nbytes, uint32_t id)
{
    char cut = key->text[nbytes];
    key->text[nbytes] = 0;
    uint32_t number = look_up_or_add(table, key->text, id);
    key->text[nbytes] = cut;
    return number;
}

/* The texts follow the tap in its allocation. */
static struct rd_tap *new_tap(const struct rd_tap_entry *entry)
{
    size_t text_bytes = strlen(entry->name) + strlen(entry->model) + strlen(entry->op_type) + 3;
    struct rd_tap *tap = aligned_alloc(alignof(struct rd_tap), rd_round_up(sizeof(*tap) + text_bytes, 64));
    char *key_stem = rd_key_stem(entry->name, entry->kind);
    if (!tap || !key_stem) {
        free(tap);
        free(key_stem);
        return NULL;
    }
    *tap = (struct rd_tap){.entry = *entry, .key_stem = key_stem, .key_stem_bytes = (uint32_t)strlen(key_stem)};
    char *name = (char *)(tap + 1);
    char *model = stpcpy(name, entry->name) + 1;
    char *op_type = stpcpy(model, entry->model) + 1;
    stpcpy(op_type, entry->op_type);
    tap->entry.name = name;
    tap->entry.model = model;
    tap->entry.op_type = op_type;
    return tap;
}

static struct rd_tap *add_tap(struct rd_tap_table *table, const struct rd_tap_entry *entry, struct tap_key *key)
{
    struct rd_tap *tap = new_tap(entry);
    if (!tap)
        return NULL;
    /* A number is never offered twice, so a failure half way cannot make two keys share one. */
    tap->op_number = number_of_stage(table, key, key->op_bytes, ++table->op_numbers);
    tap->identity_number = number_of_stage(table, key, key->identity_bytes, ++table->identity_numbers);
    if (!tap->op_number || !tap->identity_number ||
        !rd_grow(&table->taps, &table->tap_capacity, table->tap_count + 1, sizeof(tap)) ||
        !look_up_or_add(table, key->text, entry->id)) {
        free(tap->key_stem);
        free(tap);
        return NULL;
    }
    table->taps[table->tap_count++] = tap;
    return tap;
}

int rd_tap_table_intern(struct rd_tap_table *table, const struct rd_tap_info *info, struct rd_tap **tap,
                        struct rd_error *err)
{
    struct rd_tap_entry entry = {
        .id = (uint32_t)table->tap_count + 1,
        .kind = info->kind,
        .index = info->index,
        .flags = info->flags,
        .model = info->model ? info->model : "",
        .op_type = info->op_type ? info->op_type : "",
        .name = info->name,
    };
    struct tap_key key;
    make_key(&key, &entry);
    uint32_t id = look_up(table, key.text);
    if (id) {
        *tap = table->taps[id - 1];
        return 0;
    }
    if (table->tap_count == RD_MAX_IDS)
        return rd_fail(err, -EMFILE, "a dumper has at most %u taps: keep the step out of the names", RD_MAX_IDS);
    *tap = add_tap(table, &entry, &key);
    return *tap ? 1 : rd_fail_memory(err);
}

struct rd_op *rd_tap_table_intern_op(struct rd_tap_table *table, struct rd_op *op)
{
    /* Its first tap and its counts identify an op. A tap's key always has RD_NOT_TEXT in it, so this is none. */
    char key[48];
    snprintf(key, sizeof(key), "%u %u %u %u", op->taps[0]->entry.id, op->counts[RD_OP_INPUTS],
             op->counts[RD_OP_OUTPUTS], op->counts[RD_OP_WORKSPACES]);
    if (!rd_grow(&table->ops, &table->op_capacity, table->op_count + 1, sizeof(op)))
        return NULL;
    uint32_t number = look_up_or_add(table, key, (uint32_t)table->op_count + 1);
    if (number > table->op_count)
        table->ops[table->op_count++] = op;
    return number ? table->ops[number - 1] : NULL;
}
