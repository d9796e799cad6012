/* Check ggml's layout, by having it make two tensors and looking for what we put into them. */
#include "library.h"

#include <string.h>

#define TYPE_F16 1
#define OBJECT_HEADER_BYTES 32 /* A context keeps this much before each tensor. */

static const char *find_missing_function(const struct rd_ggml_library *ggml)
{
#define REQUIRE(result, name, parameters) \
    if (!ggml->name)                      \
        return "it has no function ggml_" #name;
    RD_GGML_FUNCTIONS(REQUIRE)
#undef REQUIRE
    return NULL;
}

static const char *check_tensors(const struct rd_ggml_library *ggml, void *context)
{
    static const int64_t sizes[RD_GGML_DIMS] = {2, 3, 5, 7};
    static const size_t stride_bytes[RD_GGML_DIMS] = {2, 4, 12, 60};
    struct ggml_tensor *tensor = ggml->new_tensor_4d(context, TYPE_F16, sizes[0], sizes[1], sizes[2], sizes[3]);
    struct ggml_tensor *view = ggml->transpose(context, tensor);
    ggml->set_input(tensor);
    ggml->set_output(view);
    if (tensor->type != TYPE_F16 || tensor->buffer)
        return "a tensor's type or buffer is in another place";
    if (memcmp(tensor->sizes, sizes, sizeof(sizes)) != 0 ||
        memcmp(tensor->stride_bytes, stride_bytes, sizeof(stride_bytes)) != 0)
        return "a tensor's sizes or strides are in another place";
    if (tensor->op != RD_GGML_OP_NONE || view->op == RD_GGML_OP_NONE)
        return "a tensor's operator is in another place";
    if (tensor->flags != RD_GGML_FLAG_INPUT || view->flags != RD_GGML_FLAG_OUTPUT)
        return "a tensor's flags are in another place";
    if (view->sources[0] != tensor || view->view_of != tensor)
        return "a tensor's sources are in another place";
    if (tensor->data != ggml->get_data(tensor) || tensor->name != ggml->get_name(tensor))
        return "a tensor's data or name is in another place";
    return NULL;
}

const char *rd_ggml_check_layout(const struct rd_ggml_library *ggml)
{
    const char *difference = find_missing_function(ggml);
    if (difference)
        return difference;
    if (ggml->tensor_overhead() != OBJECT_HEADER_BYTES + sizeof(struct ggml_tensor))
        return "its tensors have another size";
    alignas(64) char memory[4096];
    void *context = ggml->init((struct rd_ggml_context_options){.nbytes = sizeof(memory), .memory = memory});
    if (!context)
        return "it gives no context to check its layout in";
    difference = check_tensors(ggml, context);
    ggml->free(context);
    return difference;
}
