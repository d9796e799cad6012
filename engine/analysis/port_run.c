#include "analysis/port_run.h"

#include <stdio.h>
#include <stdlib.h>

#include "stats/stats.h"

#define RECORDS_BYTES (128 * RD_MIB)
#define CACHE_BYTES (96 * RD_MIB)
#define MOST_ELEMENTS (1u << 30)
#define FEWEST_ELEMENTS 4
#define CHUNK_ELEMENTS 1024
#define FORWARD_KINDS (1u << RD_KIND_INPUT | 1u << RD_KIND_OUTPUT | 1u << RD_KIND_TENSOR)

/* A folder that was written again may still have later steps from the earlier attempt. */
static void narrow_filter(struct rd_port_run *run)
{
    struct rd_filter *filter = &run->batch->filter;
    const struct rd_run *stored = run->batch->run;
    const struct rd_rank *chosen = NULL;
    for (const struct rd_rank *rank = stored->ranks; rank < stored->ranks + stored->rank_count; rank++) {
        if (!rd_filter_wants_rank(filter, rank->number))
            continue;
        run->has_other_ranks |= chosen != NULL;
        chosen = chosen ? chosen : rank;
    }
    filter->kinds = filter->kinds & FORWARD_KINDS ? filter->kinds & FORWARD_KINDS : FORWARD_KINDS;
    if (!chosen)
        return;
    filter->flags |= RD_FILTER_RANK;
    filter->rank = chosen->number;
    for (size_t i = chosen->file_count; i-- > 0 && !(filter->flags & RD_FILTER_ATTEMPT);) {
        if (chosen->files[i].header.version && chosen->files[i].summary.last_step >= 0) {
            filter->flags |= RD_FILTER_ATTEMPT;
            filter->attempt = chosen->files[i].header.attempt;
        }
    }
}

/* A step has several passes if the model's first input comes again. */
static bool begins_pass(const struct rd_port_run *run, const struct rd_kept *record)
{
    if (!run->pass_count)
        return true;
    const struct rd_kept *first = &run->batch->records[run->passes[run->pass_count - 1].first];
    const struct rd_tap_entry *tap = rd_kept_tap(run->batch, first);
    bool is_input =
        rd_dtypes[first->dtype].family != RD_FAMILY_FLOAT || (tap->kind == RD_KIND_INPUT && tap->flags & RD_TAP_MODEL);
    bool follows_result = rd_dtypes[record[-1].dtype].family == RD_FAMILY_FLOAT;
    return record->step != first->step || (is_input && record->tap == first->tap && follows_result);
}

struct identity {
    char text[48];
};

static struct identity identity_of(const struct rd_port_tensor *tensor, uint32_t pass)
{
    struct identity identity;
    snprintf(identity.text, sizeof(identity.text), "%u %u %u", pass, tensor->record->key, tensor->occurrence);
    return identity;
}

static int split_passes(struct rd_port_run *run)
{
    const struct rd_batch *batch = run->batch;
    uint32_t *latest = calloc(batch->catalog.count + 1, sizeof(*latest)); /* By key: 1 + its last tensor. */
    int rc = latest ? 0 : -ENOMEM;
    for (uint32_t i = 0; i < batch->count && rc >= 0; i++) {
        const struct rd_kept *record = &batch->records[i];
        if (begins_pass(run, record)) {
            if (!rd_grow(&run->passes, &run->pass_capacity, run->pass_count + 1, sizeof(*run->passes))) {
                rc = -ENOMEM;
                break;
            }
            run->passes[run->pass_count++] = (struct rd_port_pass){.first = i};
        }
        struct rd_port_pass *pass = &run->passes[run->pass_count - 1];
        pass->end = i + 1;
        run->tensors[i] = (struct rd_port_tensor){
            .record = record,
            .pass = (uint32_t)run->pass_count - 1,
            .occurrence = latest[record->key] > pass->first ? run->tensors[latest[record->key] - 1].occurrence + 1 : 0,
            .original = i,
            .family = RD_NONE,
        };
        latest[record->key] = i + 1;
        rc = rd_table_add(&run->identities, identity_of(&run->tensors[i], run->tensors[i].pass).text);
    }
    free(latest);
    return rd_min(rc, 0);
}

/* A record with no payload may be the copy of one that has it, as a model's large output is. */
static int find_originals(struct rd_port_run *run, const struct rd_port_pass *pass)
{
    struct rd_table contents = {0};
    uint32_t *firsts = calloc(pass->end - pass->first, sizeof(*firsts)); /* By content: 1 + its first tensor. */
    int rc = firsts ? 0 : -ENOMEM;
    for (uint32_t i = pass->first; i < pass->end && rc >= 0; i++) {
        const struct rd_kept *record = &run->batch->records[i];
        if (!record->has_stats)
            continue;
        rc = rd_table_addf(&contents, "%" PRIx64 " %" PRIu64 " %u", record->stats.hash, record->nbytes, record->dtype);
        if (rc >= 0 && firsts[rc])
            run->tensors[i].original = firsts[rc] - 1;
        else if (rc >= 0 && record->payload == RD_PAYLOAD_PRESENT)
            firsts[rc] = i + 1;
    }
    rd_table_free(&contents);
    free(firsts);
    return rd_min(rc, 0);
}

int rd_port_key_of(struct rd_port_run *run, const struct rd_tap_entry *tap)
{
    return rd_table_addf(&run->keys, "%u %u %s", tap->kind, tap->index, tap->name);
}

int rd_port_run_load(struct rd_port_run *run, struct rd_sweep *sweep, struct rd_batch *batch, struct rd_error *err)
{
    run->batch = batch;
    TAILQ_INIT(&run->cache);
    narrow_filter(run);
    int phase = rd_run_main_phase(batch->run, &batch->filter, err);
    if (phase < 0)
        return phase;
    batch->hidden_phases = ~(UINT64_C(1) << phase);
    int rc = rd_batch_load(sweep, batch, batch->filter.first_step, batch->filter.last_step, RECORDS_BYTES, err);
    if (rc > 0)
        return rd_fail(err, -E2BIG, "%s has over %zu records, which is too many for this diff: choose some steps",
                       batch->run->path, batch->count);
    if (rc < 0)
        return rc;
    run->tensors = calloc(batch->count + 1, sizeof(*run->tensors));
    rc = run->tensors ? split_passes(run) : -ENOMEM;
    for (size_t i = 0; i < run->pass_count && rc == 0; i++)
        rc = find_originals(run, &run->passes[i]);
    return rc < 0 ? rd_fail_memory(err) : 0;
}

static void evict_oldest(struct rd_port_run *run)
{
    struct rd_port_tensor *tensor = TAILQ_FIRST(&run->cache);
    TAILQ_REMOVE(&run->cache, tensor, cached);
    run->cached_bytes -= rd_kept_elements(tensor->record) * sizeof(float);
    free(tensor->values);
    tensor->values = NULL;
}

void rd_port_run_free(struct rd_port_run *run)
{
    while (!TAILQ_EMPTY(&run->cache))
        evict_oldest(run);
    free(run->tensors);
    free(run->passes);
    free(run->member_tensors);
    rd_table_free(&run->keys);
    rd_table_free(&run->identities);
    rd_table_free(&run->members);
}

uint32_t rd_port_same_in(const struct rd_port_run *run, uint32_t tensor, uint32_t pass)
{
    int found = rd_table_find(&run->identities, identity_of(&run->tensors[tensor], pass).text);
    return found < 0 ? RD_NONE : (uint32_t)found;
}

bool rd_port_is_readable(const struct rd_port_tensor *tensor)
{
    const struct rd_kept *record = tensor->record;
    return record->payload == RD_PAYLOAD_PRESENT && rd_dtype_numeric(record->dtype) && record->nbytes > 0 &&
           rd_kept_elements(record) <= MOST_ELEMENTS;
}

bool rd_port_is_distinctive(const struct rd_port_tensor *tensor)
{
    const struct rd_kept *record = tensor->record;
    if (!rd_port_is_float(tensor) || rd_kept_elements(record) < FEWEST_ELEMENTS)
        return false;
    const struct rd_stats *stats = &record->stats;
    if (!record->has_stats || !stats->numeric || stats->nan || stats->pos_inf)
        return true;
    bool is_mask = stats->min.f < RD_PORT_MASKED && stats->max.f == 0;
    return stats->min.f < stats->max.f && !is_mask;
}

/* Fill whichever of the two arrays is given. Returns 1 for a damaged payload. */
static int read_values(struct rd_port_run *run, const struct rd_kept *record, float *floats, int64_t *integers,
                       struct rd_error *err)
{
    uint32_t size = rd_dtype_bytes(record->dtype);
    double wide[CHUNK_ELEMENTS];
    for (uint64_t done = 0; done * size < record->nbytes;) {
        const unsigned char *bytes;
        uint64_t nbytes;
        struct rd_error problem;
        int rc = rd_kept_view(run->batch, record, done * size, &bytes, &nbytes, &problem);
        if (rc == -EBADMSG || rc == -ENOENT) {
            run->has_damage = true;
            return 1;
        }
        if (rc < 0)
            return rd_fail_with(err, &problem);
        size_t count = rd_min(rd_min(nbytes, record->nbytes - done * size) / size, CHUNK_ELEMENTS);
        rd_kernels()->widen(record->dtype, bytes, count, wide);
        for (size_t i = 0; floats && i < count; i++)
            floats[done + i] = (float)wide[i];
        for (size_t i = 0; integers && i < count; i++)
            integers[done + i] = wide[i] > -0x1p62 && wide[i] < 0x1p62 && wide[i] == (double)(int64_t)wide[i]
                                     ? (int64_t)wide[i]
                                     : INT64_MIN;
        done += count;
    }
    return 0;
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
        float *fresh = malloc(nbytes);
        int rc = fresh ? read_values(run, tensor->record, fresh, NULL, err) : rd_fail_memory(err);
        if (rc != 0) {
            free(fresh);
            return rd_min(rc, 0);
        }
        tensor->values = fresh;
        run->cached_bytes += nbytes;
    }
    TAILQ_INSERT_TAIL(&run->cache, tensor, cached);
    *values = tensor->values;
    return 0;
}

int rd_port_integers(struct rd_port_run *run, uint32_t tensor, int64_t **values, struct rd_error *err)
{
    const struct rd_kept *record = run->tensors[tensor].record;
    *values = calloc(rd_kept_elements(record), sizeof(**values));
    int rc = *values ? read_values(run, record, NULL, *values, err) : rd_fail_memory(err);
    if (rc != 0) {
        free(*values);
        *values = NULL;
    }
    return rd_min(rc, 0);
}
