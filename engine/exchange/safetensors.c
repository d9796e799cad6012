/* Export to safetensors: a file for each step of each rank. Its metadata has the records, under "records". */
#include <stdlib.h>
#include <string.h>

#include "exchange/export.h"
#include "format/segment.h"

/* Wider elements go first, which aligns every tensor with no gap between them. */
#define WIDEST_BYTES 16

static bool has_width(const struct rd_kept *k, uint32_t width)
{
    return k->payload == RD_PAYLOAD_PRESENT && rd_dtype_bytes(k->dtype) == width;
}

/* Returns 0, or -1 for lack of memory, as Jansson does. */
static int add_tensor(json_t *header, const struct rd_kept *k, json_t *record, json_int_t at)
{
    json_t *shape = json_copy(json_object_get(record, "shape"));
    uint32_t dtype = k->dtype;
    int failed = 0;
    if (dtype == RD_C128) { /* safetensors lacks this dtype, so an element is stored as 16 bytes. */
        dtype = RD_U8;
        failed = json_array_append_new(shape, json_integer(16));
    }
    json_t *tensor = json_pack("{ss so s[II]}", "dtype", rd_dtype_name(dtype), "shape", shape, "data_offsets", at,
                               at + (json_int_t)k->nbytes);
    failed |= json_object_set_new(header, rd_json_text(record, "key"), tensor);
    return failed;
}

static char *make_header(struct rd_export *e)
{
    json_t *header = json_object(), *records = json_array();
    char name[RD_EXPORT_NAME_BYTES];
    int failed = 0;
    json_object_clear(e->names);
    for (size_t i = 0; i < e->count; i++) {
        rd_export_name(e, e->step[i], name);
        failed |= json_array_append_new(records, rd_export_object(e, e->step[i], "key", name));
    }
    json_int_t at = 0;
    for (uint32_t width = WIDEST_BYTES; width; width /= 2) {
        for (size_t i = 0; i < e->count; i++) {
            if (!has_width(e->step[i], width))
                continue;
            failed |= add_tensor(header, e->step[i], json_array_get(records, i), at);
            at += (json_int_t)e->step[i]->nbytes;
        }
    }
    char *text = json_dumps(records, JSON_COMPACT);
    failed |= json_object_set_new(header, "__metadata__", json_pack("{ss}", "records", text));
    free(text);
    text = failed ? NULL : json_dumps(header, JSON_COMPACT);
    json_decref(records);
    json_decref(header);
    return text;
}

static int fill(struct rd_export *e, FILE *out, void *unused, struct rd_error *err)
{
    char *header = make_header(e);
    if (!header)
        return rd_fail_memory(err);
    uint64_t nbytes = rd_round_up(strlen(header) + 8, 16) - 8;
    if (nbytes > RD_HEADER_MAX_BYTES) {
        free(header);
        return rd_fail(err, -EFBIG, "step %" PRId64 " has more records than a safetensors file can list: export fewer",
                       e->step[0]->step);
    }
    fwrite(&nbytes, sizeof(nbytes), 1, out);
    fprintf(out, "%-*s", (int)nbytes, header);
    free(header);
    int rc = 0;
    for (uint32_t width = WIDEST_BYTES; width; width /= 2)
        for (size_t i = 0; i < e->count && rc == 0; i++)
            if (has_width(e->step[i], width))
                rc = rd_export_payload(e, e->step[i], false, out, err);
    return rc;
}

static int write_step(struct rd_export *e, struct rd_error *err)
{
    char name[2 * sizeof(struct rd_name)];
    snprintf(name, sizeof(name), "%s.safetensors", rd_export_step_name(e).text);
    int rc = rd_export_file(e, rd_file_name(RD_FILE_RANK, e->step[0]->rank).text, name, fill, NULL, err);
    for (size_t i = 0; i < e->count; i++)
        rd_export_count(e, e->step[i]->payload == RD_PAYLOAD_PRESENT);
    return rc;
}

const struct rd_export_format rd_safetensors_format = {.name = "safetensors", .write_step = write_step};
