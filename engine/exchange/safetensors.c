/* Export to safetensors: a file for each step of each rank. Its metadata has the records, under "records".
 * The header is written a record at a time, so it is never in memory. */
#include <stdlib.h>
#include <string.h>

#include "exchange/export.h"
#include "format/segment.h"

/* Wider elements go first, which aligns every tensor with no gap between them. */
#define WIDEST_BYTES 16
#define HEADER_BUDGET_BYTES (RD_HEADER_MAX_BYTES - RD_MIB) /* The rest is for the record that goes past it. */
#define NUMBER_BYTES 21
#define TENSOR_FIXED_BYTES (56 + 2 * NUMBER_BYTES)

static bool has_width(const struct rd_kept *k, uint32_t width)
{
    return k->payload == RD_PAYLOAD_PRESENT && rd_dtype_bytes(k->dtype) == width;
}

/* One file's share of the step. */
struct part {
    size_t first, end;
};

static void put_tensor(FILE *out, const struct rd_export *e, const struct rd_kept *k, const char *key, uint64_t at)
{
    bool as_bytes = k->dtype == RD_C128; /* safetensors lacks this dtype, so an element is stored as 16 bytes. */
    fprintf(out, ",%s:{\"dtype\":\"%s\",\"shape\":[", key, rd_dtype_name(as_bytes ? RD_U8 : k->dtype));
    for (uint32_t i = 0; i < k->ndim; i++)
        fprintf(out, "%s%" PRId64, i ? "," : "", rd_kept_shape(e->batch, k)[i]);
    if (as_bytes)
        fprintf(out, "%s16", k->ndim ? "," : "");
    fprintf(out, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", at, at + k->nbytes);
}

/* A text as a JSON string, or NULL for lack of memory. */
static char *quoted(const char *text)
{
    json_t *string = json_string(text);
    char *json = json_dumps(string, JSON_ENCODE_ANY);
    json_decref(string);
    return json;
}

/* Write the metadata, and end the part where the header would get too long. Returns false for lack of memory. */
static bool put_records(FILE *out, struct rd_export *e, struct part *part)
{
    char name[RD_EXPORT_NAME_BYTES];
    uint64_t bound = 0;
    rd_table_free(&e->names);
    fputs("{\"__metadata__\":{\"records\":\"[", out);
    for (part->end = part->first; part->end < e->count && bound < HEADER_BUDGET_BYTES; part->end++) {
        const struct rd_kept *k = e->step[part->end];
        rd_export_name(e, k, name);
        char *json = rd_export_json(e, k, "key", name);
        char *text = json ? quoted(json) : NULL;
        char *key = quoted(name);
        bool made = text && key;
        if (made) {
            fprintf(out, "%s%.*s", part->end > part->first ? "," : "", (int)strlen(text) - 2, text + 1);
            bound += strlen(text) + strlen(key) + TENSOR_FIXED_BYTES + (uint64_t)k->ndim * NUMBER_BYTES;
        }
        free(json);
        free(text);
        free(key);
        if (!made)
            return false;
    }
    fputs("]\"}", out);
    return true;
}

static bool put_tensors(FILE *out, struct rd_export *e, const struct part *part)
{
    uint64_t offsets[WIDEST_BYTES + 1] = {}; /* By width: where the next tensor goes. */
    for (size_t i = part->first; i < part->end; i++)
        for (uint32_t width = 1; width < rd_dtype_bytes(e->step[i]->dtype); width *= 2)
            offsets[width] += e->step[i]->payload == RD_PAYLOAD_PRESENT ? e->step[i]->nbytes : 0;
    char name[RD_EXPORT_NAME_BYTES];
    rd_table_free(&e->names); /* The same records get the same names again. */
    for (size_t i = part->first; i < part->end; i++) {
        const struct rd_kept *k = e->step[i];
        rd_export_name(e, k, name);
        if (k->payload != RD_PAYLOAD_PRESENT)
            continue;
        char *key = quoted(name);
        if (!key)
            return false;
        uint64_t *at = &offsets[rd_dtype_bytes(k->dtype)];
        put_tensor(out, e, k, key, *at);
        *at += k->nbytes;
        free(key);
    }
    return true;
}

static int fill(struct rd_export *e, FILE *out, void *arg, struct rd_error *err)
{
    struct part *part = arg;
    uint64_t header_bytes = 0;
    fwrite(&header_bytes, sizeof(header_bytes), 1, out); /* The length is filled in once it is known. */
    if (!put_records(out, e, part) || !put_tensors(out, e, part))
        return rd_fail_memory(err);
    fputc('}', out);
    uint64_t written = (uint64_t)ftello(out);
    uint64_t padded = rd_round_up(written, WIDEST_BYTES);
    fprintf(out, "%*s", (int)(padded - written), "");
    header_bytes = padded - sizeof(header_bytes);
    if (fseeko(out, 0, SEEK_SET) < 0 || fwrite(&header_bytes, sizeof(header_bytes), 1, out) != 1 ||
        fseeko(out, 0, SEEK_END) < 0)
        return rd_fail_errno(err, "write under %s", e->root);
    int rc = 0;
    for (uint32_t width = WIDEST_BYTES; width; width /= 2)
        for (size_t i = part->first; i < part->end && rc == 0; i++)
            if (has_width(e->step[i], width))
                rc = rd_export_payload(e, e->step[i], false, out, err);
    return rc;
}

static int write_step(struct rd_export *e, struct rd_error *err)
{
    int rc = 0;
    for (struct part part = {}; rc == 0 && part.end < e->count; part.first = part.end) {
        char name[2 * sizeof(struct rd_name)];
        if (part.first)
            e->part++;
        snprintf(name, sizeof(name), "%s.safetensors", rd_export_step_name(e).text);
        rc = rd_export_file(e, rd_file_name(RD_FILE_RANK, e->step[0]->rank).text, name, fill, &part, err);
    }
    for (size_t i = 0; i < e->count; i++)
        rd_export_count(e, e->step[i]->payload == RD_PAYLOAD_PRESENT);
    return rc;
}

const struct rd_export_format rd_safetensors_format = {.name = "safetensors", .write_step = write_step};
