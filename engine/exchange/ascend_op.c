#include "exchange/ascend_op.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "stats/stats.h"

/* The messages of one tensor. Only the one for its side is used. */
struct messages {
    Rd__Input input;
    Rd__Output output;
    Rd__Scratch scratch;
    Rd__Shape shape, original;
    uint64_t original_dims[RD_MAX_DIMS];
};

static bool present(const struct rd_kept *k)
{
    return k && k->payload == RD_PAYLOAD_PRESENT;
}

/* A layout is the name of a format or its number. Without one, the format is ND. */
static int32_t parse_layout(const char *layout)
{
    if (!layout)
        return RD_ND;
    if (*layout >= '1' && *layout <= '9')
        return (int32_t)strtol(layout, NULL, 10);
    for (int32_t format = 0; format < RD_FORMAT_END; format++)
        if (rd_ascend_formats[format] && !strcmp(layout, rd_ascend_formats[format]))
            return format;
    return RD_ND;
}

/* An imported record's attributes may give its layout, and its logical shape. That shape goes to `m`, unless NULL. */
static int32_t format_of(const struct rd_kept *k, struct messages *m)
{
    json_t *attributes = k->attributes ? json_loads(k->attributes, 0, NULL) : NULL;
    json_t *original = json_object_get(attributes, "original_shape");
    int32_t format = parse_layout(rd_json_text(attributes, "layout"));
    if (m && json_is_array(original) && json_array_size(original) <= RD_MAX_DIMS) {
        m->original.dim = m->original_dims;
        m->original.n_dim = json_array_size(original);
        for (size_t i = 0; i < m->original.n_dim; i++)
            m->original_dims[i] = (uint64_t)json_integer_value(json_array_get(original, i));
    }
    json_decref(attributes);
    return format;
}

/* A tensor that is not there keeps its place, with no dtype and no bytes. */
static void describe(struct rd_export *e, const struct rd_kept *k, struct messages *m)
{
    *m = (struct messages){
        .input = RD__INPUT__INIT,
        .output = RD__OUTPUT__INIT,
        .scratch = RD__SCRATCH__INIT,
        .shape = RD__SHAPE__INIT,
    };
    if (!present(k))
        return;
    m->shape.n_dim = k->ndim;
    m->shape.dim = (uint64_t *)rd_kept_shape(e->batch, k);
    m->original = m->shape;
    m->input.dtype = m->output.dtype = rd_ascend_dtypes[k->dtype].code;
    m->input.format = m->output.format = format_of(k, m);
    m->input.shape = m->output.shape = &m->shape;
    m->input.original_shape = m->output.original_shape = &m->original;
    m->input.nbytes = m->output.nbytes = m->scratch.nbytes = k->nbytes;
}

static void *message_for(struct messages *m, int side)
{
    if (side == RD_INPUTS)
        return &m->input;
    if (side == RD_OUTPUTS)
        return &m->output;
    return &m->scratch;
}

/* `list` points to the messages of the inputs, then the outputs, then the workspaces. */
static bool pack_header(struct rd_ascend_op *op, void **list, FILE *out)
{
    Rd__Header h = RD__HEADER__INIT;
    h.version = "2.0";
    h.time_us = op->time_us;
    h.op_name = op->name;
    h.n_inputs = op->counts[RD_INPUTS];
    h.n_outputs = op->counts[RD_OUTPUTS];
    h.n_workspaces = op->counts[RD_WORKSPACES];
    h.inputs = (Rd__Input **)list;
    h.outputs = (Rd__Output **)list + h.n_inputs;
    h.workspaces = (Rd__Scratch **)list + h.n_inputs + h.n_outputs;
    uint64_t nbytes = rd__header__get_packed_size(&h);
    uint8_t *bytes = malloc(nbytes);
    if (!bytes)
        return false;
    fwrite(&nbytes, sizeof(nbytes), 1, out);
    fwrite(bytes, 1, rd__header__pack(&h, bytes), out);
    free(bytes);
    return true;
}

static bool write_header(struct rd_export *e, struct rd_ascend_op *op, FILE *out)
{
    size_t count = op->counts[RD_INPUTS] + op->counts[RD_OUTPUTS] + op->counts[RD_WORKSPACES];
    struct messages *messages = calloc(count, sizeof(*messages));
    void **list = calloc(count, sizeof(*list));
    bool written = false;
    if (messages && list) {
        size_t used = 0;
        for (int side = 0; side < RD_SIDE_END; side++) {
            for (size_t i = 0; i < op->counts[side]; i++, used++) {
                describe(e, op->records[side][i], &messages[used]);
                list[used] = message_for(&messages[used], side);
            }
        }
        written = pack_header(op, list, out);
    }
    free((void *)list);
    free(messages);
    return written;
}

int rd_ascend_fill_tensors(struct rd_export *e, FILE *out, void *arg, struct rd_error *err)
{
    struct rd_ascend_op *op = arg;
    if (!write_header(e, op, out))
        return rd_fail_memory(err);
    bool any = false;
    for (int side = 0; side < RD_SIDE_END; side++) {
        for (size_t i = 0; i < op->counts[side]; i++) {
            if (!present(op->records[side][i]))
                continue;
            any = true;
            int rc = rd_export_payload(e, op->records[side][i], false, out, err);
            if (rc)
                return rc;
        }
    }
    return any ? 0 : RD_EXPORT_NOTHING;
}

/* The first seven are in the order of dump_stats' names. */
enum column { MAX, MIN, AVG, NANS, NEG_INFS, POS_INFS, L2, COUNT, END };

static void print_cell(FILE *out, enum column column, const struct rd_kept *k)
{
    const struct rd_stats *s = &k->stats;
    if (column != COUNT && !s->numeric) {
        fputs(",NA", out);
        return;
    }
    switch (column) {
    case MAX:
        fprintf(out, ",%g", s->finite ? rd_number_real(k->dtype, s->max) : NAN);
        break;
    case MIN:
        fprintf(out, ",%g", s->finite ? rd_number_real(k->dtype, s->min) : NAN);
        break;
    case AVG:
        fprintf(out, ",%g", s->finite ? s->mean : NAN);
        break;
    case NANS:
        fprintf(out, ",%" PRIu64, s->nan);
        break;
    case NEG_INFS:
        fprintf(out, ",%" PRIu64, s->neg_inf);
        break;
    case POS_INFS:
        fprintf(out, ",%" PRIu64, s->pos_inf);
        break;
    case L2:
        fprintf(out, ",%g", s->l2);
        break;
    default:
        fprintf(out, ",%" PRIu64, k->nbytes * 8 / rd_dtypes[k->dtype].bits);
    }
}

static void print_row(struct rd_export *e, FILE *out, int side, size_t index, const struct rd_kept *k)
{
    const char *dtype = rd_ascend_dtypes[k->dtype].name;
    const char *layout = rd_ascend_format_name(format_of(k, NULL));
    fprintf(out, "%s,%zu,%" PRIu64 ",%s,%s,%s", side == RD_INPUTS ? "Input" : "Output", index, k->nbytes,
            dtype ? dtype : "DT_UNDEFINED", layout ? layout : "RESERVED", k->ndim ? "" : "-");
    for (uint32_t i = 0; i < k->ndim; i++)
        fprintf(out, "%s%" PRId64, i ? "x" : "", rd_kept_shape(e->batch, k)[i]);
}

int rd_ascend_fill_statistics(struct rd_export *e, FILE *out, void *arg, struct rd_error *err)
{
    static const char *const headings[END] = {
        [MAX] = "Max Value",
        [MIN] = "Min Value",
        [AVG] = "Avg Value",
        [NANS] = "Nan Count",
        [NEG_INFS] = "Negative Inf Count",
        [POS_INFS] = "Positive Inf Count",
        [L2] = "l2norm",
        [COUNT] = "Count",
    };
    const struct rd_ascend_op *op = arg;
    enum column columns[END + 1] = {MAX, MIN, AVG, COUNT, NANS, NEG_INFS, POS_INFS, END};
    enum column *c = columns;
    if (e->chosen_stats) {
        *c++ = COUNT;
        for (enum column one = MAX; one <= L2; one++)
            if (e->chosen_stats >> one & 1)
                *c++ = one;
        *c = END;
    }
    fputs("Input/Output,Index,Data Size,Data Type,Format,Shape", out);
    for (c = columns; *c != END; c++)
        fprintf(out, ",%s", headings[*c]);
    for (int side = 0; side < RD_WORKSPACES; side++) {
        for (size_t i = 0; i < op->counts[side]; i++) {
            const struct rd_kept *k = op->records[side][i];
            if (!k || !k->has_stats)
                continue;
            fputc('\n', out);
            print_row(e, out, side, i, k);
            for (c = columns; *c != END; c++)
                print_cell(out, *c, k);
        }
    }
    fputc('\n', out);
    return 0;
}
