/* Which number in a tensor's name counts its layer. It is the one by which the most tensors of one width differ. If a
 * name comes again and again, as in a scan, its occurrence serves as that number. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/port_run.h"

#define MOST_NUMBERS 8
#define MOST_DIGITS 9
#define DIGITS "0123456789"

struct reading {
    uint32_t family;
    int64_t layer;
};

struct census {
    struct rd_table keys;
    struct candidate {
        uint32_t members;
        int64_t width; /* It is -1 if the members have several. Then the number only counts tensors. */
    } * candidates;
    size_t capacity;
};

/* List each way to read the tensor's name as a family and a layer. Returns their number, or -ENOMEM. */
static int read_name(struct census *census, const struct rd_port_run *run, uint32_t number, struct reading *readings)
{
    const struct rd_tap_entry *tap = rd_port_tap(run, number);
    uint32_t occurrence = run->tensors[number].occurrence;
    int key = rd_table_addf(&census->keys, "%u %u * %s", tap->kind, tap->index, tap->name);
    int count = 0;
    readings[count++] = (struct reading){.family = (uint32_t)key, .layer = occurrence};
    const char *digits = strpbrk(tap->name, DIGITS);
    for (; digits && key >= 0 && count <= MOST_NUMBERS; digits = strpbrk(digits + strspn(digits, DIGITS), DIGITS)) {
        size_t length = strspn(digits, DIGITS);
        if (length > MOST_DIGITS)
            continue;
        key = rd_table_addf(&census->keys, "%u %u %u %.*s*%s", tap->kind, tap->index, occurrence,
                            (int)(digits - tap->name), tap->name, digits + length);
        readings[count++] = (struct reading){.family = (uint32_t)key, .layer = strtol(digits, NULL, 10)};
    }
    if (key < 0 || !rd_grow(&census->candidates, &census->capacity, census->keys.count, sizeof(*census->candidates)))
        return -ENOMEM;
    return count;
}

static int count_tensor(struct census *census, const struct rd_port_run *run, uint32_t number)
{
    const struct rd_kept *record = run->tensors[number].record;
    int64_t width = record->ndim ? rd_kept_shape(run->batch, record)[record->ndim - 1] : 1;
    struct reading readings[MOST_NUMBERS + 1];
    int count = read_name(census, run, number, readings);
    for (int i = 0; i < count; i++) {
        struct candidate *candidate = &census->candidates[readings[i].family];
        candidate->width = candidate->members++ == 0 || candidate->width == width ? width : -1;
    }
    return rd_min(count, 0);
}

static int place_tensor(struct census *census, struct rd_port_run *run, uint32_t number)
{
    struct rd_port_tensor *tensor = &run->tensors[number];
    struct reading readings[MOST_NUMBERS + 1];
    int count = read_name(census, run, number, readings);
    uint32_t most = 1;
    for (int i = 0; i < count; i++) {
        const struct candidate *candidate = &census->candidates[readings[i].family];
        if (candidate->members > most && candidate->width >= 0) {
            most = candidate->members;
            tensor->family = readings[i].family;
            tensor->layer = readings[i].layer;
        }
    }
    if (count < 0 || tensor->family == RD_NONE)
        return rd_min(count, 0);
    int member = rd_table_addf(&run->members, "%u %" PRId64, tensor->family, tensor->layer);
    if (member >= 0)
        run->member_tensors[member] = number;
    return rd_min(member, 0);
}

int rd_port_find_families(struct rd_port_run *run, uint32_t number)
{
    const struct rd_port_pass *pass = &run->passes[number];
    struct census census = {0};
    run->member_tensors = calloc(pass->end - pass->first, sizeof(*run->member_tensors));
    int rc = run->member_tensors ? 0 : -ENOMEM;
    for (uint32_t i = pass->first; i < pass->end && rc == 0; i++)
        rc = rd_port_is_float(&run->tensors[i]) ? count_tensor(&census, run, i) : 0;
    for (uint32_t i = pass->first; i < pass->end && rc == 0; i++)
        rc = rd_port_is_float(&run->tensors[i]) ? place_tensor(&census, run, i) : 0;
    run->family_count = census.keys.count;
    rd_table_free(&census.keys);
    free(census.candidates);
    return rc;
}

uint32_t rd_port_member(const struct rd_port_run *run, uint32_t family, int64_t layer)
{
    char key[48];
    snprintf(key, sizeof(key), "%u %" PRId64, family, layer);
    int member = rd_table_find(&run->members, key);
    return member < 0 ? RD_NONE : run->member_tensors[member];
}
