/* What the adapter knows of ggml: the layout of a tensor, and a few functions. It is built against no ggml header, so
 * rd_ggml_check_layout compares this with the library that the program really has. */
#ifndef RD_GGML_LIBRARY_H
#define RD_GGML_LIBRARY_H

#include <stddef.h>
#include <stdint.h>

#include "ringdump/ggml.h"

#define RD_GGML_DIMS 4
#define RD_GGML_SOURCES 10
#define RD_GGML_NAME_BYTES 64

#define RD_GGML_OP_NONE 0
#define RD_GGML_USAGE_WEIGHTS 1
#define RD_GGML_STATUS_FAILED (-1)
#define RD_GGML_DEVICE_META 4 /* It spreads its tensors over other devices. Every lower type is a single device. */

#define RD_GGML_FLAG_INPUT 0x1u
#define RD_GGML_FLAG_OUTPUT 0x2u
#define RD_GGML_FLAG_COMPUTE 0x10u /* An older ggml never sets this, and computes every node. */

struct ggml_tensor {
    int type;
    void *buffer;
    int64_t sizes[RD_GGML_DIMS]; /* The fastest dimension comes first. */
    size_t stride_bytes[RD_GGML_DIMS];
    int op;
    int32_t op_parameters[16];
    uint32_t flags;
    struct ggml_tensor *sources[RD_GGML_SOURCES];
    struct ggml_tensor *view_of;
    size_t view_offset_bytes;
    void *data;
    char name[RD_GGML_NAME_BYTES];
    void *extra;
    char padding[8];
};

struct rd_ggml_context_options {
    size_t nbytes;
    void *memory;
    bool without_data;
};

/* X(result, name without "ggml_", parameters) */
#define RD_GGML_FUNCTIONS(X)                                                                          \
    X(void *, init, (struct rd_ggml_context_options))                                                 \
    X(void, free, (void *))                                                                           \
    X(size_t, tensor_overhead, (void))                                                                \
    X(struct ggml_tensor *, new_tensor_4d, (void *, int, int64_t, int64_t, int64_t, int64_t))         \
    X(struct ggml_tensor *, transpose, (void *, struct ggml_tensor *))                                \
    X(void, set_input, (struct ggml_tensor *))                                                        \
    X(void, set_output, (struct ggml_tensor *))                                                       \
    X(const char *, get_name, (const struct ggml_tensor *))                                           \
    X(void *, get_data, (const struct ggml_tensor *))                                                 \
    X(size_t, nbytes, (const struct ggml_tensor *))                                                   \
    X(const char *, type_name, (int))                                                                 \
    X(const char *, op_desc, (const struct ggml_tensor *))                                            \
    X(int, graph_n_nodes, (struct ggml_cgraph *))                                                     \
    X(struct ggml_tensor *, graph_node, (struct ggml_cgraph *, int))                                  \
    X(struct ggml_tensor *, graph_get_tensor, (struct ggml_cgraph *, const char *))                   \
    X(bool, backend_buffer_is_host, (void *))                                                         \
    X(int, backend_buffer_get_usage, (void *))                                                        \
    X(void *, backend_buffer_get_type, (void *))                                                      \
    X(void *, backend_buft_get_device, (void *))                                                      \
    X(int, backend_dev_type, (void *))                                                                \
    X(void, backend_tensor_get, (const struct ggml_tensor *, void *, size_t, size_t))                 \
    X(void, backend_sched_set_eval_callback, (struct ggml_backend_sched *, rd_ggml_callback, void *)) \
    X(int, backend_sched_graph_compute_async, (struct ggml_backend_sched *, struct ggml_cgraph *))

struct rd_ggml_library {
#define RD_GGML_MEMBER(result, name, parameters) result(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
    RD_GGML_FUNCTIONS(RD_GGML_MEMBER)
#undef RD_GGML_MEMBER
};

/* NULL if the library is as this header says. Otherwise a static text that says what differs. */
const char *rd_ggml_check_layout(const struct rd_ggml_library *ggml);

#endif
