/* From a struct rd_shard to the attribute `shard` of docs/format.md. Any thread. */
#include <inttypes.h>
#include <stdckdint.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/sized.h"
#include "dumper/dumper.h"

#define MAX_SPANS 1024 /* More would hardly fit into a set of attributes. */

static int check_spans(const struct rd_shard *shard, struct rd_error *err)
{
    if (shard->span_count > MAX_SPANS)
        return rd_fail(err, -EINVAL, "shard.span_count is %u, and the limit is %d", shard->span_count, MAX_SPANS);
    if (shard->span_count && !shard->spans)
        return rd_fail_null(err, "shard.spans");
    for (uint32_t i = 0; i < shard->span_count; i++) {
        const struct rd_shard_span *span = &shard->spans[i];
        if (span->dim < 0 || span->dim >= shard->ndim)
            return rd_fail(err, -EINVAL, "shard.spans[%u] is in dimension %" PRId64 " of %u", i, span->dim,
                           shard->ndim);
        if (span->start < 0 || span->length <= 0 || span->length > shard->shape[span->dim] - span->start)
            return rd_fail(err, -EINVAL, "shard.spans[%u] is empty, or lies outside the whole tensor", i);
        for (const struct rd_shard_span *other = shard->spans; other < span; other++) {
            bool is_apart = other->start >= span->start + span->length || span->start >= other->start + other->length;
            if (other->dim == span->dim && !is_apart)
                return rd_fail(err, -EINVAL, "shard.spans[%u] overlaps an earlier span", i);
        }
    }
    return 0;
}

static int check_position(const struct rd_shard *shard, struct rd_error *err)
{
    int64_t elements = 1;
    for (uint32_t d = 0; d < shard->ndim; d++) {
        if (shard->shape[d] < 0 || ckd_mul(&elements, elements, shard->shape[d]))
            return rd_fail(err, -EINVAL, "shard.shape[%u] is negative or too large", d);
        if (shard->offset && (shard->offset[d] < 0 || shard->offset[d] > shard->shape[d]))
            return rd_fail(err, -EINVAL, "shard.offset[%u] is %" PRId64 ", outside a dimension of %" PRId64, d,
                           shard->offset[d], shard->shape[d]);
    }
    if (!(shard->flags & RD_SHARD_FLAT))
        return shard->start ? rd_fail(err, -EINVAL, "shard.start needs RD_SHARD_FLAT") : check_spans(shard, err);
    if (shard->offset || shard->span_count)
        return rd_fail(err, -EINVAL, "a shard with RD_SHARD_FLAT has a start, and no offset or spans");
    if (shard->start < 0 || shard->start > elements)
        return rd_fail(err, -EINVAL, "shard.start is %" PRId64 ", outside %" PRId64 " elements", shard->start,
                       elements);
    return 0;
}

static int check_shard(const struct rd_shard *shard, struct rd_error *err)
{
    if (shard->flags & ~RD_SHARD_FLAT)
        return rd_fail(err, -EINVAL, "shard.flags has an unknown bit");
    if (shard->reserved)
        return rd_fail(err, -E2BIG, "shard.reserved is not 0");
    if (shard->ndim > RD_MAX_DIMS)
        return rd_fail(err, -EINVAL, "shard.ndim is %u, and the limit is %d", shard->ndim, RD_MAX_DIMS);
    if (shard->ndim && !shard->shape)
        return rd_fail_null(err, "shard.shape");
    if (shard->term && shard->term >= shard->term_count)
        return rd_fail(err, -EINVAL, "shard.term is %u, and must be below term_count, which is %u", shard->term,
                       shard->term_count);
    if (shard->divisor > 1 && !shard->term_count)
        return rd_fail(err, -EINVAL, "shard.divisor needs a term_count");
    return check_position(shard, err);
}

/* Each of these returns NULL if memory runs out. */

/* Takes over both. */
static json_t *appended(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *offset_in(const struct rd_shard *shard, uint32_t dim)
{
    json_t *spans = json_array();
    for (const struct rd_shard_span *span = shard->spans; span && span < shard->spans + shard->span_count; span++) {
        if (span->dim == dim)
            spans = appended(spans, json_pack("[II]", (json_int_t)span->start, (json_int_t)span->length));
    }
    if (!spans || json_array_size(spans))
        return spans;
    json_decref(spans);
    return json_integer(shard->offset ? shard->offset[dim] : 0);
}

static json_t *json_of(const struct rd_shard *shard)
{
    json_t *shape = json_array(), *offset = json_array(), *object = json_object();
    for (uint32_t d = 0; d < shard->ndim; d++) {
        shape = appended(shape, json_integer(shard->shape[d]));
        offset = appended(offset, offset_in(shard, d));
    }
    int failed = json_object_set_new(object, "shape", shape);
    if (shard->flags & RD_SHARD_FLAT)
        failed |= json_object_set_new(object, "start", json_integer(shard->start));
    else
        failed |= json_object_set(object, "offset", offset);
    json_decref(offset);
    if (shard->term_count)
        failed |= json_object_set_new(object, "term",
                                      json_pack("[II]", (json_int_t)shard->term, (json_int_t)shard->term_count));
    if (shard->divisor > 1)
        failed |= json_object_set_new(object, "divisor", json_integer(shard->divisor));
    if (!failed)
        return object;
    json_decref(object);
    return NULL;
}

int rd_attributes_for_shard(struct rd_dumper *dumper, const struct rd_shard *given, uint32_t *attributes,
                            struct rd_error *err)
{
    if (!attributes)
        return rd_fail_null(err, "attributes");
    *attributes = 0;
    struct rd_shard shard;
    int rc = rd_dumper_check(dumper, err);
    if (rc == 0)
        rc = rd_sized_read(&shard, given, "shard", err);
    if (rc == 0)
        rc = check_shard(&shard, err);
    if (rc < 0)
        return rc;

    json_t *all = json_loads(shard.other_attributes ? shard.other_attributes : "{}", 0, NULL);
    if (!json_is_object(all))
        rc = shard.other_attributes ? rd_fail(err, -EINVAL, "shard.other_attributes is not a JSON object")
                                    : rd_fail_memory(err);
    else if (json_object_set_new(all, "shard", json_of(&shard)) < 0)
        rc = rd_fail_memory(err);
    char *text = rc == 0 ? json_dumps(all, JSON_COMPACT) : NULL;
    json_decref(all);
    if (rc == 0)
        rc = text ? rd_attributes_get(dumper, text, attributes, err) : rd_fail_memory(err);
    free(text);
    return rc;
}
