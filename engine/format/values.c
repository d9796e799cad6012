/* The payload of a cursor's record, as bytes or as numbers. */
#include <string.h>

#include "base/text.h"
#include "format/run.h"

#define LONG_READ_BYTES (32 * RD_MIB)

static int check_readable(struct rd_cursor *c, const void *buffer, size_t count, struct rd_error *err)
{
    if (!c || (!buffer && count))
        return rd_fail_null(err, c ? "buffer" : "cursor");
    if (!c->at_record)
        return rd_fail(err, -EINVAL, "the cursor is not at a record");
    const struct rd_record *r = &c->record;
    if (r->payload == RD_PAYLOAD_PRESENT)
        return 0;
    return rd_fail(err, r->payload == RD_PAYLOAD_DAMAGED ? -EBADMSG : -ENODATA,
                   "%s at step %" PRId64 " has no payload: %s", rd_quote(r->name).text, r->step,
                   rd_payload_reasons[r->payload]);
}

/* Returns the number of the extent that holds this offset of the record. */
static size_t find_extent(const struct rd_payload_reader *p, uint64_t offset)
{
    size_t low = 0, high = p->extent_count;
    while (low + 1 < high) {
        size_t middle = (low + high) / 2;
        if (p->extents[middle].record_offset <= offset)
            low = middle;
        else
            high = middle;
    }
    return low;
}

/* Whether this extent continues a long read in order, which is worth reading ahead of. */
static bool continues_long_read(struct rd_payload_reader *p, const struct rd_extent *e)
{
    bool follows = e->file_offset >= p->run_end && e->file_offset - p->run_end <= e->nbytes;
    p->run_bytes = follows ? p->run_bytes + e->nbytes : 0;
    p->run_end = e->file_offset + e->nbytes;
    return p->run_bytes > LONG_READ_BYTES;
}

static int read_part(struct rd_payload_reader *p, const struct rd_extent *e, size_t skip, size_t take, void *to)
{
    const unsigned char *bytes;
    int rc;
    if (continues_long_read(p, e)) {
        rc = rd_payload_view(p, e, &bytes);
    } else if (take == e->nbytes) {
        return rd_payload_extent(p, e, to);
    } else {
        rc = rd_payload_extent(p, e, NULL);
        bytes = p->scratch;
    }
    if (rc == 0)
        memcpy(to, bytes + skip, take);
    return rc;
}

int rd_cursor_read(struct rd_cursor *c, uint64_t offset, void *buffer, size_t nbytes, struct rd_error *err)
{
    int rc = check_readable(c, buffer, nbytes, err);
    if (rc < 0)
        return rc;
    const struct rd_record *r = &c->record;
    struct rd_payload_reader *p = &c->payload;
    if (offset > r->nbytes || nbytes > r->nbytes - offset)
        return rd_fail(err, -ERANGE, "the read goes past the %" PRIu64 " bytes of %s", r->nbytes, r->name);
    unsigned char *out = buffer;
    for (size_t at = find_extent(p, offset); nbytes; at++) {
        const struct rd_extent *e = &p->extents[at];
        size_t skip = offset - e->record_offset;
        size_t take = rd_min(nbytes, e->nbytes - skip);
        rc = read_part(p, e, skip, take, out);
        if (rc < 0)
            return rd_payload_explain(p, e, r->name, rc, err);
        out += take;
        offset += take;
        nbytes -= take;
    }
    return 0;
}

int rd_cursor_values(struct rd_cursor *c, uint64_t first, union rd_number *values, size_t count, struct rd_error *err)
{
    int rc = check_readable(c, values, count, err);
    if (rc < 0)
        return rc;
    uint32_t dtype = c->record.dtype;
    if (rd_dtypes[dtype].family == RD_FAMILY_OPAQUE)
        return rd_fail(err, -ENOTSUP, "%s values are packed in a way that their producer defines",
                       rd_dtypes[dtype].name);
    uint64_t size = rd_dtype_bytes(dtype), elements = c->record.nbytes / size;
    if (first > elements || count > elements - first)
        return rd_fail(err, -ERANGE, "the read goes past the %" PRIu64 " elements of %s", elements, c->record.name);
    rc = rd_cursor_read(c, first * size, values, count * size, err);
    if (rc < 0)
        return rc;
    if (rd_dtypes[dtype].family == RD_FAMILY_COMPLEX) {
        dtype = dtype == RD_C64 ? RD_F32 : RD_F64;
        count *= 2;
        size /= 2;
    }
    /* The values are widened in place, so the last one goes first. */
    for (size_t i = count; i-- > 0;)
        values[i] = rd_dtype_widen(dtype, (unsigned char *)values + i * size);
    return 0;
}
