/* Export to NumPy: a folder for each step, with a file for each record, and records.jsonl to say which is which. */
#include <string.h>

#include "exchange/export.h"

#define MAX_STEM_BYTES 200
#define PREFIX_BYTES 10

static bool is_safe_in_path(unsigned char c, bool first)
{
    if (c >= 0x80) /* The byte is part of a UTF-8 character. */
        return true;
    if (c <= ' ' || c == 0x7f || strchr("/\\%~:*?\"<>|", c))
        return false;
    return !first || (c != '.' && c != '-');
}

/* Bytes that are not safe in a path are spelled as in a URL. A long name is cut between characters, and then ends in
 * the seq. */
static void name_file(struct rd_export *e, const struct rd_kept *k, char file[NAME_MAX + 1])
{
    char name[RD_EXPORT_NAME_BYTES];
    rd_export_name(e, k, name);
    const char *c = name;
    int length = 0;
    for (; *c && (length < MAX_STEM_BYTES || (*c & 0xc0) == 0x80); c++) {
        bool plain = is_safe_in_path((unsigned char)*c, length == 0);
        length += snprintf(file + length, 4, plain ? "%c" : "%%%02X", *c);
    }
    snprintf(file + length, 32, *c ? "~%" PRIu64 ".npy" : ".npy", k->seq);
}

static char type_letter(uint32_t dtype)
{
    if (dtype == RD_BOOL)
        return 'b';
    switch (rd_dtypes[dtype].family) {
    case RD_FAMILY_SIGNED:
        return 'i';
    case RD_FAMILY_FLOAT:
        return 'f';
    case RD_FAMILY_COMPLEX:
        return 'c';
    default:
        return 'u';
    }
}

/* NumPy has no bf16 or fp8, so they become f32, which holds each value exactly. F4 and F6 stay packed bytes. */
static int fill_array(struct rd_export *e, FILE *out, void *record, struct rd_error *err)
{
    struct rd_kept *k = record;
    if (k->payload != RD_PAYLOAD_PRESENT)
        return RD_EXPORT_NOTHING;
    uint32_t family = rd_dtypes[k->dtype].family;
    uint32_t size = rd_dtype_bytes(k->dtype);
    bool widened = family == RD_FAMILY_FLOAT && (size == 1 || k->dtype == RD_BF16);
    char text[640];
    int length = snprintf(text, sizeof(text), "{'descr': '<%c%u', 'fortran_order': False, 'shape': (",
                          type_letter(k->dtype), widened ? 4 : size);
    if (family == RD_FAMILY_OPAQUE) {
        length += snprintf(text + length, 24, "%" PRIu64 ", ", k->nbytes);
    } else {
        for (uint32_t i = 0; i < k->ndim; i++)
            length += snprintf(text + length, 24, "%" PRId64 ", ", rd_kept_shape(e->batch, k)[i]);
    }
    /* The header ends in ")}", spaces and a newline, so that the data begins at a multiple of 64 bytes. */
    int header_bytes = (int)rd_round_up((uint64_t)length + PREFIX_BYTES + 3, 64) - PREFIX_BYTES;
    fprintf(out, "\x93NUMPY%c%c", 1, 0); /* The format's version is 1.0. */
    fprintf(out, "%c%c", header_bytes & 0xff, header_bytes >> 8);
    fprintf(out, "%s%-*s\n", text, header_bytes - length - 1, ")}");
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
        rd_export_count(e, k->payload == RD_PAYLOAD_PRESENT);
        char *json = rd_export_json(e, k, "file", file);
        if (json)
            fprintf(out, "%s\n", json);
        else if (rc == 0)
            rc = rd_fail_memory(err);
        free(json);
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

const struct rd_export_format rd_npy_format = {.name = "npy", .write_step = write_step};
