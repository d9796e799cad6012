/* Dump a graph's inputs, and then each node from the scheduler's eval callback. The caller's thread does it all.
 * The program's own callback sees a node first. Graphs from several threads run one at a time.
 * A failure stops the dump, and never the computation. */
#include "pass.h"

#include <ctype.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../task.h"
#include "rows.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define ATTRIBUTES_BYTES 128

struct recording {
    const struct rd_ggml_pass *pass;
    const struct rd_ggml_library *ggml;
    bool marks_computed_nodes;
    /* The scheduler shows a node right after it has asked about it. These are the answers for that node. */
    struct rd_tap *tap;
    bool program_wants_node;
    const char *unrecorded_type; /* The narrowest that the nodes since the last record computed in, or NULL. */
};

struct element_type {
    const char *name;
    uint32_t dtype;
    size_t nbytes;
};

/* NULL for a type that is stored in quantised blocks. */
static const struct element_type *element_type_of(const struct recording *r, const struct ggml_tensor *tensor)
{
    static const struct element_type types[] = {
        {"f32", RD_F32, 4}, {"f16", RD_F16, 2}, {"bf16", RD_BF16, 2}, {"f64", RD_F64, 8},
        {"i8", RD_I8, 1},   {"i16", RD_I16, 2}, {"i32", RD_I32, 4},   {"i64", RD_I64, 8},
    };
    const char *name = r->ggml->type_name(tensor->type);
    for (size_t i = 0; i < COUNT(types); i++)
        if (strcmp(types[i].name, name) == 0)
            return &types[i];
    return NULL;
}

static bool has_op(const struct recording *r, const struct ggml_tensor *node, const char *op)
{
    return strcmp(r->ggml->op_desc(node), op) == 0;
}

/* A graph can hold branches that this pass does not take. Their memory holds leftovers. */
static bool is_computed(const struct recording *r, const struct ggml_tensor *node)
{
    return !r->marks_computed_nodes || (node->flags & RD_GGML_FLAG_COMPUTE);
}

static bool fills_cache(const struct recording *r, const struct ggml_tensor *node)
{
    return has_op(r, node, "SET_ROWS") && node->view_of && node->view_of->op == RD_GGML_OP_NONE;
}

static bool has_new_values(const struct recording *r, const struct ggml_tensor *node)
{
    static const char *const views[] = {"NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"};
    for (size_t i = 0; i < COUNT(views); i++)
        if (has_op(r, node, views[i]))
            return node->flags & RD_GGML_FLAG_OUTPUT;
    return !fills_cache(r, node); /* Those rows are dumped already, and its result is the whole cache. */
}

/* The scheduler replaces a source on another back end with a copy, which it names BACKEND#NAME#NUMBER. */
static const struct ggml_tensor *original_of(const struct recording *r, const struct ggml_tensor *source)
{
    const char *first = strchr(source->name, '#');
    const char *last = strrchr(source->name, '#');
    if (first == last || source->op != RD_GGML_OP_NONE)
        return source;
    char name[RD_GGML_NAME_BYTES];
    snprintf(name, sizeof(name), "%.*s", (int)(last - first - 1), first + 1);
    const struct ggml_tensor *original = r->ggml->graph_get_tensor(r->pass->graph, name);
    return original ? original : source;
}

/* The type's name for a source that is quantised or has 16 bits, or NULL if the node takes none. It is a weight, or
 * else something like a cache. */
static const char *narrow_source_type(const struct recording *r, const struct ggml_tensor *node, bool of_weight)
{
    for (int i = 0; i < RD_GGML_SOURCES; i++) {
        if (!node->sources[i])
            continue;
        const struct ggml_tensor *source = original_of(r, node->sources[i]);
        const struct element_type *type = element_type_of(r, source);
        bool is_narrow = !type || type->dtype == RD_F16 || type->dtype == RD_BF16;
        bool is_weight = source->buffer && r->ggml->backend_buffer_get_usage(source->buffer) == RD_GGML_USAGE_WEIGHTS;
        if (is_narrow && is_weight == of_weight)
            return r->ggml->type_name(source->type);
    }
    return NULL;
}

static void *buffer_of(const struct ggml_tensor *tensor)
{
    return tensor->view_of ? tensor->view_of->buffer : tensor->buffer;
}

/* Such a tensor may be a partial sum on each device, and ggml has no way to ask. Reading one aborts the program. Even a
 * stop after one changes the results, because the devices add up no sum that ends a piece of the graph. */
static bool is_spread_over_devices(const struct recording *r, const struct ggml_tensor *tensor)
{
    void *buffer = buffer_of(tensor);
    void *device = buffer ? r->ggml->backend_buft_get_device(r->ggml->backend_buffer_get_type(buffer)) : NULL;
    return device && r->ggml->backend_dev_type(device) >= RD_GGML_DEVICE_META;
}

static void skip_spread_tensor(struct rd_tap *tap)
{
    static atomic_flag has_warned = ATOMIC_FLAG_INIT; /* It guards no other memory, so it is relaxed. */
    if (!atomic_flag_test_and_set_explicit(&has_warned, memory_order_relaxed))
        fprintf(stderr, "ringdump: the tensors that ggml spreads over devices are skipped: try --split-mode layer\n");
    rd_task_skip(tap, "ggml spreads the tensor over devices, as under --split-mode tensor");
}

/* NULL if the config leaves the tensor out, or if it is skipped. */
static struct rd_tap *tap_to_fill(const struct recording *r, const struct ggml_tensor *tensor, uint32_t kind)
{
    if (!rd_task_is_active())
        return NULL;
    struct rd_tap_info info = {.size = sizeof(info), .kind = kind, .name = *tensor->name ? tensor->name : "unnamed"};
    if (kind == RD_KIND_INPUT) {
        info.flags = RD_TAP_MODEL | RD_TAP_EXPLICIT;
    } else {
        info.flags = tensor->flags & RD_GGML_FLAG_OUTPUT ? RD_TAP_MODEL : 0;
        info.op_type = r->ggml->op_desc(tensor);
    }
    struct rd_tap *tap = rd_task_selected_tap(info);
    if (tap && is_spread_over_devices(r, tensor)) {
        skip_spread_tensor(tap);
        return NULL;
    }
    return tap;
}

static void dump_tensor(const struct recording *r, struct rd_tap *tap, const struct ggml_tensor *tensor,
                        const char *attributes)
{
    const struct element_type *type = element_type_of(r, tensor);
    if (!type) {
        rd_task_skip(tap, "the tensor is stored in ggml's quantised blocks");
        return;
    }
    int64_t shape[RD_GGML_DIMS], strides[RD_GGML_DIMS];
    for (int i = 0; i < RD_GGML_DIMS; i++) {
        if (tensor->stride_bytes[i] % type->nbytes != 0) {
            rd_task_skip(tap, "a stride of the tensor is not a whole number of elements");
            return;
        }
        shape[RD_GGML_DIMS - 1 - i] = tensor->sizes[i];
        strides[RD_GGML_DIMS - 1 - i] = (int64_t)(tensor->stride_bytes[i] / type->nbytes);
    }
    size_t nbytes = r->ggml->nbytes(tensor);
    void *buffer = buffer_of(tensor);
    void *copy = NULL;
    if (nbytes && buffer && !r->ggml->backend_buffer_is_host(buffer)) {
        copy = malloc(nbytes);
        if (!copy) {
            rd_task_skip(tap, "the host has no memory for a copy of the tensor");
            return;
        }
        r->ggml->backend_tensor_get(tensor, copy, 0, nbytes);
    }
    struct rd_tensor record = {.size = sizeof(record),
                               .data = copy ? copy : tensor->data,
                               .shape = shape,
                               .strides = strides,
                               .ndim = RD_GGML_DIMS,
                               .dtype = type->dtype};
    rd_task_dump(tap, record, attributes);
    free(copy);
}

/* The back ends of GPUs multiply even f32 matrices in 16 bits, or in TF32. */
static const char *computed_type(const struct recording *r, const struct ggml_tensor *node)
{
    const char *narrow = narrow_source_type(r, node, false);
    bool is_product = has_op(r, node, "MUL_MAT") || has_op(r, node, "MUL_MAT_ID") || has_op(r, node, "FLASH_ATTN_EXT");
    bool is_on_device = buffer_of(node) && !r->ggml->backend_buffer_is_host(buffer_of(node));
    return !narrow && is_product && is_on_device ? "f16" : narrow;
}

/* The first digit in a type's name begins its number of bits. Either may be NULL. */
static const char *narrower(const char *a, const char *b)
{
    if (!a || !b)
        return a ? a : b;
    return strtol(a + strcspn(a, "0123456789"), NULL, 10) <= strtol(b + strcspn(b, "0123456789"), NULL, 10) ? a : b;
}

static void add_attribute(char attributes[ATTRIBUTES_BYTES], const char *key, const char *type)
{
    if (!type)
        return;
    char name[32] = "";
    for (size_t i = 0; type[i] && i + 1 < sizeof(name); i++)
        name[i] = (char)toupper((unsigned char)type[i]);
    size_t end = *attributes ? strlen(attributes) - 1 : 0;
    snprintf(attributes + end, ATTRIBUTES_BYTES - end, "%s\"%s\": \"%s\"}", end ? ", " : "{", key, name);
}

static void dump_node(struct recording *r, const struct ggml_tensor *node)
{
    char attributes[ATTRIBUTES_BYTES] = "";
    add_attribute(attributes, "weights", narrow_source_type(r, node, true));
    add_attribute(attributes, "precision", narrower(computed_type(r, node), r->unrecorded_type));
    r->unrecorded_type = NULL;
    dump_tensor(r, r->tap, node, *attributes ? attributes : NULL);
}

static bool on_node(struct ggml_tensor *node, bool ask, void *arg)
{
    struct recording *r = arg;
    const struct rd_ggml_pass *pass = r->pass;
    if (ask) {
        r->program_wants_node = pass->callback && pass->callback(node, true, pass->callback_arg);
        r->tap = is_computed(r, node) && has_new_values(r, node) ? tap_to_fill(r, node, RD_KIND_OUTPUT) : NULL;
        if (!r->tap && is_computed(r, node) && has_new_values(r, node))
            r->unrecorded_type =
                narrower(r->unrecorded_type, narrower(narrow_source_type(r, node, true), computed_type(r, node)));
        return r->tap || r->program_wants_node;
    }
    /* The program goes first. If it edits the tensor, the run holds what the next nodes will read. */
    bool goes_on = !r->program_wants_node || pass->callback(node, false, pass->callback_arg);
    if (r->tap)
        dump_node(r, node);
    return goes_on;
}

struct input_set {
    const struct ggml_tensor **tensors;
    size_t count;
};

static bool add_if_new(struct input_set *set, const struct ggml_tensor *tensor)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->tensors[i] == tensor)
            return false;
    set->tensors[set->count++] = tensor;
    return true;
}

static bool is_input(const struct ggml_tensor *tensor)
{
    return (tensor->flags & RD_GGML_FLAG_INPUT) && tensor->op == RD_GGML_OP_NONE && tensor->data;
}

static void dump_inputs_of(const struct recording *r, const struct ggml_tensor *node, struct input_set *dumped)
{
    for (int i = 0; i < RD_GGML_SOURCES; i++) {
        if (!node->sources[i])
            continue;
        const struct ggml_tensor *source = original_of(r, node->sources[i]);
        if (!is_input(source) || !add_if_new(dumped, source))
            continue;
        struct rd_tap *tap = tap_to_fill(r, source, RD_KIND_INPUT);
        bool holds_positions = i == 1 && has_op(r, node, "ROPE"); /* llama.cpp gives them no name. */
        if (tap)
            dump_tensor(r, tap, source, holds_positions ? "{\"path\": \"positions\"}" : NULL);
    }
}

static void dump_inputs(const struct recording *r, int node_count)
{
    struct input_set dumped = {.tensors = (const struct ggml_tensor **)calloc(
                                   (size_t)node_count + 1, sizeof(((struct ggml_tensor *)NULL)->sources))};
    if (!dumped.tensors) {
        rd_task_stop(strerror(ENOMEM));
        return;
    }
    for (int i = 0; i < node_count; i++) {
        const struct ggml_tensor *node = r->ggml->graph_node(r->pass->graph, i);
        if (is_computed(r, node))
            dump_inputs_of(r, node, &dumped);
    }
    free((void *)dumped.tensors);
}

/* The input that a source is, or was cast from, if that is on the host. */
static const struct ggml_tensor *input_behind(const struct recording *r, const struct ggml_tensor *source)
{
    source = source ? original_of(r, source) : NULL;
    if (source && has_op(r, source, "CPY"))
        source = original_of(r, source->sources[0]);
    bool is_readable = source && is_input(source) && source->buffer && r->ggml->backend_buffer_is_host(source->buffer);
    return is_readable ? source : NULL;
}

/* The nodes up to the first attention show the batch. */
static struct rd_ggml_batch find_batch(const struct recording *r, int node_count)
{
    struct rd_ggml_batch batch = {};
    for (int i = 0; i < node_count && !batch.mask; i++) {
        const struct ggml_tensor *node = r->ggml->graph_node(r->pass->graph, i);
        if (!is_computed(r, node))
            continue;
        const struct ggml_tensor *second = input_behind(r, node->sources[1]);
        if (has_op(r, node, "GET_ROWS") && second && strcmp(second->name, "inp_tokens") == 0) {
            batch.tokens = second;
        } else if (fills_cache(r, node) && !batch.cache) {
            batch.cache = node->view_of;
            batch.cells = second;
        } else if (has_op(r, node, "SOFT_MAX")) {
            batch.mask = second;
        } else if (has_op(r, node, "FLASH_ATTN_EXT")) {
            batch.mask = input_behind(r, node->sources[3]);
        }
    }
    return batch;
}

static int compute_and_dump(const struct rd_ggml_pass *pass)
{
    const struct rd_ggml_library *ggml = pass->ggml;
    struct recording recording = {.pass = pass, .ggml = ggml};
    int node_count = ggml->graph_n_nodes(pass->graph);
    for (int i = 0; i < node_count; i++)
        if (ggml->graph_node(pass->graph, i)->flags & RD_GGML_FLAG_COMPUTE)
            recording.marks_computed_nodes = true;
    struct rd_ggml_batch batch = find_batch(&recording, node_count);
    rd_ggml_dump_rows(ggml, &batch);
    dump_inputs(&recording, node_count);
    ggml->backend_sched_set_eval_callback(pass->scheduler, on_node, &recording);
    int status = ggml->backend_sched_graph_compute_async(pass->scheduler, pass->graph);
    ggml->backend_sched_set_eval_callback(pass->scheduler, pass->callback, pass->callback_arg);
    return status;
}

static void refuse_unknown_layout(const struct rd_ggml_library *ggml)
{
    const char *difference = rd_ggml_check_layout(ggml);
    if (difference) {
        char reason[256];
        snprintf(reason, sizeof(reason), "ringdump %s does not know this version of ggml: %s", rd_version(),
                 difference);
        rd_task_stop(reason);
    }
}

static void end_step(const bool *began)
{
    if (*began)
        rd_task_end_step();
}

int rd_ggml_dump_pass(const struct rd_ggml_pass *pass)
{
    if (rd_task_is_active() && pass->callback_is_lost)
        rd_task_stop("there was no memory to note its eval callback");
    /* A process can hold several copies of ggml, so each pass is checked. That takes microseconds. */
    if (rd_task_is_active())
        refuse_unknown_layout(pass->ggml);
    /* The step also ends if a back end or the program's callback throws a C++ exception. */
    [[gnu::cleanup(end_step)]] const bool began = rd_task_begin_step();
    if (began)
        return compute_and_dump(pass);
    return pass->ggml->backend_sched_graph_compute_async(pass->scheduler, pass->graph);
}
