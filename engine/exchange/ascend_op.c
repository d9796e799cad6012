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

/* ND, unless the attributes name a layout, as an import's do. Then `original` gets their logical shape, if any. */
static int32_t format_of(const struct rd_kept *k, struct messages *m)
{
    json_t *attributes = k->attributes ? json_loads(k->attributes, 0, NULL) : NULL,
           *original = json_object_get(attributes, "original_shape");
    const char *layout = rd_json_text(attributes, "layout");
    int32_t format = layout && *layout >= '1' && *layout <= '9' ? (int32_t)strtol(layout, NULL, 10) : RD_ND;
    for (int32_t i = 0; layout && i < RD_FORMAT_END; i++)
        format = rd_ascend_formats[i] && !strcmp(layout, rd_ascend_formats[i]) ? i : format;
    if (m && json_is_array(original) && json_array_size(original) <= RD_MAX_DIMS) {
        m->original.dim = m->original_dims;
        for (m->original.n_dim = 0; m->original.n_dim < json_array_size(original); m->original.n_dim++)
            m->original_dims[m->original.n_dim] =
                (uint64_t)json_integer_value(json_array_get(original, m->original.n_dim));
    }
    json_decref(attributes);
    return format;
}

/* A tensor that is not there keeps its place, with no dtype and no bytes. */
static void describe(struct rd_export *e, const struct rd_kept *k, struct messages *m)
{
    *m = (struct messages){RD__INPUT__INIT, RD__OUTPUT__INIT, RD__SCRATCH__INIT, RD__SHAPE__INIT};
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

static bool write_header(struct rd_export *e, struct rd_ascend_op *op, FILE *out)
{
    size_t count = op->counts[RD_INPUTS] + op->counts[RD_OUTPUTS] + op->counts[RD_WORKSPACES], used = 0;
    struct messages *messages = calloc(count, sizeof(*messages));
    void **lists = calloc(count, sizeof(*lists));
    uint8_t *bytes = NULL;
    if (messages && lists) {
        for (int side = 0; side < RD_SIDE_END; side++) {
            for (size_t i = 0; i < op->counts[side]; i++, used++) {
                struct messages *m = &messages[used];
                describe(e, op->records[side][i], m);
                lists[used] = side == RD_INPUTS    ? (void *)&m->input
                              : side == RD_OUTPUTS ? (void *)&m->output
                                                   : &m->scratch;
            }
        }
        Rd__Header h = RD__HEADER__INIT;
        h.version = "2.0";
        h.time_us = op->time_us;
        h.op_name = op->name;
        h.n_inputs = op->counts[RD_INPUTS];
        h.n_outputs = op->counts[RD_OUTPUTS];
        h.n_workspaces = op->counts[RD_WORKSPACES];
        h.inputs = (Rd__Input **)lists;
        h.outputs = (Rd__Output **)lists + h.n_inputs;
        h.workspaces = (Rd__Scratch **)lists + h.n_inputs + h.n_outputs;
        uint64_t nbytes = rd__header__get_packed_size(&h);
        if ((bytes = malloc(nbytes))) {
            fwrite(&nbytes, sizeof(nbytes), 1, out);
            fwrite(bytes, 1, rd__header__pack(&h, bytes), out);
        }
    }
    bool written = bytes;
    free(bytes);
    free((void *)lists);
    free(messages);
    return written;
}

int rd_ascend_fill_tensors(struct rd_export *e, FILE *out, void *arg, struct rd_error *err)
{
    struct rd_ascend_op *op = arg;
    int rc = write_header(e, op, out) ? 0 : rd_fail_memory(err);
    bool any = false;
    for (int side = 0; side < RD_SIDE_END; side++) {
        for (size_t i = 0; i < op->counts[side] && rc == 0; i++) {
            any |= present(op->records[side][i]);
            rc = present(op->records[side][i]) ? rd_export_payload(e, op->records[side][i], false, out, err) : 0;
        }
    }
    return rc || any ? rc : RD_EXPORT_NOTHING;
}

/* The first seven are in the order of dump_stats' names. */
enum column { MAX, MIN, AVG, NANS, NEG_INFS, POS_INFS, L2, COUNT, END };

static void print_cell(FILE *out, enum column column, const struct rd_kept *k)
{
    const struct rd_stats *s = &k->stats;
    const double reals[END] = {rd_number_real(k->dtype, s->max), rd_number_real(k->dtype, s->min),
                               s->mean, [L2] = s->l2};
    const uint64_t counts[END] = {
        [NANS] = s->nan, s->neg_inf, s->pos_inf, [COUNT] = k->nbytes * 8 / rd_dtypes[k->dtype].bits};
    if (column != COUNT && !s->numeric)
        fputs(",NA", out);
    else if (column <= AVG || column == L2)
        fprintf(out, ",%g", s->finite || column == L2 ? reals[column] : NAN);
    else
        fprintf(out, ",%" PRIu64, counts[column]);
}

static void print_row(struct rd_export *e, FILE *out, int side, size_t index, const struct rd_kept *k)
{
    int32_t format = format_of(k, NULL);
    const char *dtype = rd_ascend_dtypes[k->dtype].name,
               *layout = format >= 0 && format < RD_FORMAT_END ? rd_ascend_formats[format] : NULL;
    fprintf(out, "%s,%zu,%" PRIu64 ",%s,%s,%s", side == RD_INPUTS ? "Input" : "Output", index, k->nbytes,
            dtype ? dtype : "DT_UNDEFINED", layout ? layout : "RESERVED", k->ndim ? "" : "-");
    for (uint32_t i = 0; i < k->ndim; i++)
        fprintf(out, "%s%" PRId64, i ? "x" : "", rd_kept_shape(e->batch, k)[i]);
}

int rd_ascend_fill_statistics(struct rd_export *e, FILE *out, void *arg, struct rd_error *err)
{
    static const char *const headings[END] = {"Max Value",          "Min Value",          "Avg Value", "Nan Count",
                                              "Negative Inf Count", "Positive Inf Count", "l2norm",    "Count"};
    const struct rd_ascend_op *op = arg;
    enum column columns[END + 1] = {MAX, MIN, AVG, COUNT, NANS, NEG_INFS, POS_INFS, END}, *c = columns;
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
