#include "answers/port/run.h"

#include <stdlib.h>

#include "model/masks.h"
#include "stats/stats.h"

#define CACHE_BYTES (96 * RD_MIB)
#define FEWEST_ELEMENTS 4
#define CHUNK_ELEMENTS 1024

struct identity {
    uint32_t pass, key, occurrence, is_sum;
};

static struct identity identity_in(const struct rd_port_tensor *tensor, uint32_t pass)
{
    return (struct identity){.pass = pass,
                             .key = tensor->record->key,
                             .occurrence = tensor->occurrence,
                             .is_sum = tensor->addend != RD_NONE};
}

int rd_port_identify(struct rd_port_run *run)
{
    const struct rd_port_tensor *tensor = &run->tensors[run->tensor_count - 1];
    struct identity identity = identity_in(tensor, tensor->pass);
    return rd_table_add_key(&run->identities, &identity, sizeof(identity)) < 0 ? -ENOMEM : 0;
}

uint32_t rd_port_same_in(const struct rd_port_run *run, uint32_t number, uint32_t pass)
{
    struct identity identity = identity_in(&run->tensors[number], pass);
    int found = rd_table_find_key(&run->identities, &identity);
    return found < 0 ? RD_NONE : (uint32_t)found;
}

bool rd_port_is_readable(const struct rd_port_tensor *tensor)
{
    const struct rd_kept *record = tensor->record;
    return record->payload == RD_PAYLOAD_PRESENT && rd_dtype_numeric(record->dtype) && record->nbytes > 0 &&
           rd_kept_elements(record) <= RD_MOST_VIEWED_ELEMENTS;
}

bool rd_port_is_distinctive(const struct rd_port_tensor *tensor)
{
    const struct rd_kept *record = tensor->record;
    if (!rd_port_is_float(tensor) || tensor->is_score || rd_kept_elements(record) < FEWEST_ELEMENTS)
        return false;
    const struct rd_stats *stats = &record->stats;
    if (!record->has_stats || !stats->numeric || stats->nan || stats->pos_inf)
        return true;
    return stats->min.f < stats->max.f && !rd_is_additive_mask(record->dtype, stats);
}

bool rd_port_has_one_value_each(const struct rd_port_run *run, uint32_t number)
{
    const struct rd_port_tensor *tensor = &run->tensors[number];
    struct rd_grid grid = run->passes[tensor->pass].grid;
    const struct rd_tap_entry *tap = rd_port_tap(run, number);
    bool is_of_job = tap->kind == RD_KIND_TENSOR || (tap->kind == RD_KIND_OUTPUT && tap->flags & RD_TAP_MODEL);
    return is_of_job && rd_port_is_float(tensor) &&
           rd_kept_elements(tensor->record) <= (uint64_t)grid.batch_size * grid.length;
}

bool rd_port_is_candidate(const struct rd_port_run *run, uint32_t number)
{
    const struct rd_port_tensor *tensor = &run->tensors[number];
    return tensor->original == number && rd_port_is_readable(tensor) && rd_port_is_distinctive(tensor);
}

uint32_t rd_port_main_output(const struct rd_port_run *run, const struct rd_port_pass *pass)
{
    uint32_t found = RD_NONE;
    for (uint32_t i = pass->first; i < pass->end; i++) {
        const struct rd_tap_entry *tap = rd_port_tap(run, i);
        if (!(tap->flags & RD_TAP_MODEL) || tap->kind != RD_KIND_OUTPUT || !rd_port_is_float(&run->tensors[i]))
            continue;
        if (found == RD_NONE || run->tensors[i].record->nbytes > run->tensors[found].record->nbytes)
            found = i;
    }
    return found == RD_NONE ? RD_NONE : run->tensors[found].original;
}

static void evict_oldest(struct rd_port_run *run)
{
    struct rd_port_tensor *tensor = TAILQ_FIRST(&run->cache);
    TAILQ_REMOVE(&run->cache, tensor, cached);
    run->cached_bytes -= rd_kept_elements(tensor->record) * sizeof(float);
    free(tensor->values);
    tensor->values = NULL;
}

void rd_port_drop_values(struct rd_port_run *run)
{
    while (!TAILQ_EMPTY(&run->cache))
        evict_oldest(run);
}

void rd_port_run_free(struct rd_port_run *run)
{
    rd_port_drop_values(run);
    free(run->tensors);
    free(run->passes);
    free(run->member_tensors);
    rd_table_free(&run->identities);
    rd_table_free(&run->members);
}

/* Damage is no error here. */
static int explain(struct rd_port_run *run, int rc, const struct rd_error *problem, struct rd_error *err)
{
    if (rc != -EBADMSG && rc != -ENOENT)
        return rd_fail_with(err, problem);
    run->has_damage = true;
    return 0;
}

static int read_values(struct rd_port_run *run, const struct rd_port_tensor *tensor, float *values,
                       struct rd_error *err)
{
    uint64_t count = rd_kept_elements(tensor->record);
    int rc = rd_kept_floats(run->batch, tensor->record, values, count, err);
    if (rc < 0 || tensor->addend == RD_NONE)
        return rc;
    float *addend = malloc(count * sizeof(float));
    if (!addend)
        return rd_fail_memory(err);
    rc = rd_kept_floats(run->batch, run->tensors[tensor->addend].record, addend, count, err);
    for (uint64_t i = 0; i < count && rc == 0; i++)
        values[i] += addend[i];
    free(addend);
    return rc;
}

int rd_port_values(struct rd_port_run *run, uint32_t number, const float **values, struct rd_error *err)
{
    struct rd_port_tensor *tensor = &run->tensors[run->tensors[number].original];
    uint64_t nbytes = rd_kept_elements(tensor->record) * sizeof(float);
    *values = NULL;
    if (tensor->values) {
        TAILQ_REMOVE(&run->cache, tensor, cached);
    } else {
        while (!TAILQ_EMPTY(&run->cache) && run->cached_bytes + nbytes > CACHE_BYTES)
            evict_oldest(run);
        struct rd_error problem;
        float *fresh = malloc(nbytes);
        int rc = fresh ? read_values(run, tensor, fresh, &problem) : rd_fail_memory(&problem);
        if (rc < 0) {
            free(fresh);
            return explain(run, rc, &problem, err);
        }
        tensor->values = fresh;
        run->cached_bytes += nbytes;
    }
    TAILQ_INSERT_TAIL(&run->cache, tensor, cached);
    *values = tensor->values;
    return 0;
}

int rd_port_widen(struct rd_port_run *run, const struct rd_kept *record, uint64_t first, double *values,
                  uint64_t *count, struct rd_error *err)
{
    uint32_t size = rd_dtype_bytes(record->dtype);
    const unsigned char *bytes;
    uint64_t nbytes = 0;
    struct rd_error problem;
    int rc = rd_kept_view(run->batch, record, first * size, &bytes, &nbytes, &problem);
    *count = rc < 0 ? 0 : rd_min(*count, nbytes / size);
    if (rc < 0)
        return explain(run, rc, &problem, err);
    rd_kernels()->widen(record->dtype, bytes, *count, values);
    return 0;
}

int rd_port_integers(struct rd_port_run *run, const struct rd_kept *record, int64_t **values, struct rd_error *err)
{
    *values = calloc(rd_kept_elements(record), sizeof(**values));
    if (!*values)
        return rd_fail_memory(err);
    double wide[CHUNK_ELEMENTS];
    for (uint64_t done = 0, count; done < rd_kept_elements(record); done += count) {
        count = rd_min(rd_kept_elements(record) - done, CHUNK_ELEMENTS);
        int rc = rd_port_widen(run, record, done, wide, &count, err);
        if (rc < 0 || !count) {
            free(*values);
            *values = NULL;
            return rc;
        }
        for (size_t i = 0; i < count; i++) {
            bool is_whole = wide[i] > -0x1p62 && wide[i] < 0x1p62 && wide[i] == (double)(int64_t)wide[i];
            (*values)[done + i] = is_whole ? (int64_t)wide[i] : INT64_MIN;
        }
    }
    return 0;
}
