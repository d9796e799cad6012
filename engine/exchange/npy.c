/* Export to NumPy: a folder for each step, with a file for each record, and records.jsonl to say which is which. */
#include <string.h>

#include "exchange/export.h"

#define MOST_STEM_BYTES 200
#define PREFIX_BYTES 10

/* Bytes that are not plainly harmless in a path are spelled as in a URL. A name that is cut ends in the seq. */
static void name_file(struct rd_export *e, const struct rd_kept *k, char file[NAME_MAX + 1])
{
    char name[RD_EXPORT_NAME_BYTES];
    rd_export_name(e, k, name);
    const char *c = name;
    int length = 0;
    for (; *c && (length < MOST_STEM_BYTES || (*c & 0xc0) == 0x80); c++) {
        bool plain =
            *c & 0x80 || (*c > ' ' && *c < 0x7f && !strchr("/\\%~:*?\"<>|", *c) && (length || !strchr(".-", *c)));
        length += snprintf(file + length, 4, plain ? "%c" : "%%%02X", *c);
    }
    snprintf(file + length, 32, *c ? "~%" PRIu64 ".npy" : ".npy", k->seq);
}

/* NumPy has no bf16 or fp8, so they become f32, which holds each value exactly. F4 and F6 stay packed bytes. */
static int fill_array(struct rd_export *e, FILE *out, void *record, struct rd_error *err)
{
    struct rd_kept *k = record;
    if (k->payload != RD_PAYLOAD_PRESENT)
        return RD_EXPORT_NOTHING;
    uint32_t family = rd_dtypes[k->dtype].family, size = rd_dtype_bytes(k->dtype);
    bool widened = family == RD_FAMILY_FLOAT && (size == 1 || k->dtype == RD_BF16), packed = family == RD_FAMILY_OPAQUE;
    char text[640];
    int length = snprintf(text, sizeof(text), "{'descr': '<%c%u', 'fortran_order': False, 'shape': (",
                          k->dtype == RD_BOOL ? 'b' : "uuifc"[family], widened ? 4 : size);
    for (uint32_t i = 0; i < (packed ? 1 : k->ndim); i++)
        length +=
            snprintf(text + length, 24, "%" PRId64 ", ", packed ? (int64_t)k->nbytes : rd_kept_shape(e->batch, k)[i]);
    int header_bytes = (int)rd_round_up((uint64_t)length + PREFIX_BYTES + 3, 64) - PREFIX_BYTES;
    fprintf(out, "\x93NUMPY\1%c%c%c%s%-*s\n", 0, header_bytes & 0xff, header_bytes >> 8, text,
            header_bytes - length - 1, ")}");
    return rd_export_payload(e, k, widened, out, err);
}

static int fill_list(struct rd_export *e, FILE *out, void *folder, struct rd_error *err)
{
    int rc = 0;
    for (size_t i = 0; i < e->count && rc == 0; i++) {
        struct rd_kept *k = e->step[i];
        char file[NAME_MAX + 1];
        name_file(e, k, file);
        if (k->payload == RD_PAYLOAD_PRESENT)
            rc = rd_export_file(e, folder, file, fill_array, k, err);
        ++*(k->payload == RD_PAYLOAD_PRESENT ? &e->records : &e->left_out);
        json_t *object = rd_export_object(e, k, "file", file);
        if (rc == 0 && !object)
            rc = rd_fail_memory(err);
        json_dumpf(object, out, RD_JSON_FLAGS);
        fputc('\n', out);
        json_decref(object);
    }
    return rc;
}

static int write_step(struct rd_export *e, struct rd_error *err)
{
    char folder[2 * sizeof(struct rd_name)];
    snprintf(folder, sizeof(folder), "%s/%s", rd_file_name(RD_FILE_RANK, e->step[0]->rank).text,
             rd_export_step_name(e).text);
    return rd_export_file(e, folder, "records.jsonl", fill_list, folder, err);
}

const struct rd_export_format rd_npy_format = {"npy", NULL, write_step};
