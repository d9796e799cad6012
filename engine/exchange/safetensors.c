/* Export to safetensors: a file for each step of each rank. Its metadata has the records, under "records". */
#include <stdlib.h>
#include <string.h>

#include "exchange/export.h"
#include "format/segment.h"

/* Wider elements go first, which aligns every tensor with no gap between them. */
#define EACH_PAYLOAD(e, i)                          \
    for (uint32_t width = 16; width; width /= 2)    \
        for (size_t i = 0; (i) < (e)->count; (i)++) \
            if ((e)->step[i]->payload == RD_PAYLOAD_PRESENT && rd_dtype_bytes((e)->step[i]->dtype) == width)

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
    EACH_PAYLOAD(e, i)
    {
        const struct rd_kept *k = e->step[i];
        json_t *record = json_array_get(records, i), *shape = json_copy(json_object_get(record, "shape"));
        if (k->dtype == RD_C128) /* As in a segment. */
            failed |= json_array_append_new(shape, json_integer(16));
        failed |= json_object_set_new(header, rd_json_text(record, "key"),
                                      json_pack("{ss so s[II]}", "dtype",
                                                rd_dtype_name(k->dtype == RD_C128 ? RD_U8 : k->dtype), "shape", shape,
                                                "data_offsets", at, at + (json_int_t)k->nbytes));
        at += (json_int_t)k->nbytes;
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
    int rc =
        nbytes <= RD_HEADER_MAX_BYTES
            ? 0
            : rd_fail(err, -EFBIG, "step %" PRId64 " has more records than a safetensors file can list: export fewer",
                      e->step[0]->step);
    if (rc == 0) {
        fwrite(&nbytes, sizeof(nbytes), 1, out);
        fprintf(out, "%-*s", (int)nbytes, header);
    }
    free(header);
    EACH_PAYLOAD(e, i)
    rc = rc ? rc : rd_export_payload(e, e->step[i], false, out, err);
    return rc;
}

static int write_step(struct rd_export *e, struct rd_error *err)
{
    char name[2 * sizeof(struct rd_name)];
    snprintf(name, sizeof(name), "%s.safetensors", rd_export_step_name(e).text);
    int rc = rd_export_file(e, rd_file_name(RD_FILE_RANK, e->step[0]->rank).text, name, fill, NULL, err);
    for (size_t i = 0; i < e->count; i++)
        ++*(e->step[i]->payload == RD_PAYLOAD_PRESENT ? &e->records : &e->left_out);
    return rc;
}

const struct rd_export_format rd_safetensors_format = {"safetensors", NULL, write_step};
