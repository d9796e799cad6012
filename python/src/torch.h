/* The path of each record of an attached PyTorch model. Python decides what to watch, and takes every unusual case. */
#ifndef RD_PYTHON_TORCH_H
#define RD_PYTHON_TORCH_H

#include "core.h"

/* What _torch/compat tells us of PyTorch. Each is NULL until then. */
/* clang-format off */
#define TORCH_FACTS(X) \
    /* Types. The last is a tuple of the types of arguments that hold no tensor. */ \
    X(tensor_type) X(parameter_type) X(dtensor_type) X(hook_table_type) X(plain_types) \
    /* Functions of a tensor. */ \
    X(is_neg) X(is_conj) X(storage_offset) X(is_floating_point) X(is_complex) X(is_inference) X(memory_of) \
    /* Functions of the thread. */ \
    X(is_grad_enabled) X(is_forward_grad_enabled) X(is_in_inference_mode) X(is_in_transform) \
    /* Names of attributes and methods. */ \
    X(grad) X(grad_fn) X(requires_grad) X(output_nr) X(version) X(base) X(address) \
    X(backward_hooks) X(register_hook) X(register_hook_table) X(node_number) X(flatten) \
    /* A dict with the id of each plain tensor that has a place. */ \
    X(marks) \
    /* Those of a DTensor, and of its spec. */ \
    X(local_tensor) X(spec) X(mesh) X(placements) X(form)
/* clang-format on */

#define TORCH_MEMBER(name) PyObject *name;
extern struct torch_facts {
    TORCH_FACTS(TORCH_MEMBER)
} torch;

/* know_torch(**facts) */
PyObject *know_torch(PyObject *module, PyObject *args, PyObject *keywords);

static inline bool has_type(PyObject *object, PyObject *type)
{
    return (PyObject *)Py_TYPE(object) == type;
}

static inline bool is_given(PyObject *member)
{
    return member && member != Py_None;
}

/* These take over `result`, which may be NULL, and return -1 with an exception on failure. */
int take_truth(PyObject *result);
long long take_integer(PyObject *result);

static inline int ask(PyObject *function, PyObject *argument_or_null)
{
    return take_truth(PyObject_CallFunctionObjArgs(function, argument_or_null, NULL));
}

/* As describe_quickly, but a DTensor is described by its local shard. */
bool describe_local(PyObject *object, struct described *out);

/* What an attached model's records need to know of the pass that is running. Python opens and shuts it. */
enum gradients_go { GRADIENTS_TO_PYTHON, GRADIENTS_TO_TAP, GRADIENTS_TO_BATCH, GRADIENTS_WAIT };
struct gate {
    PyObject ob_base;
    unsigned long thread; /* The one whose forward needs no Python, or 0. */
    PyObject *trail;      /* That thread's. It is None at a step that is not selected. */
    int gradients_go;
    char follows_partial_sum;
    char gradient_came;      /* Each parameter's hook sets this. */
    char has_late_gradients; /* Some parameter's `end_pass` has work to do. */
};

/* One thread's records of one model in a step. */
struct trail {
    PyObject ob_base;
    long long step;
    PyObject *calls; /* A counter for each op. */
    PyObject *by_tensor, *by_node, *by_path;
    PyObject *work_out;
    long long first_node; /* It is -1 until a record has a node. */
    long long count;
    uint64_t path; /* A hash of the records so far. */
};

/* Where a tensor is in the autograd graph. Either is None if it has none. */
struct lineage {
    PyObject *node, *base;
};

bool lineage_get(PyObject *tensor, struct lineage *out);
void lineage_put(struct lineage *lineage);

/* The arguments of the module that made a tensor: the items of `tuple` from `first` on. `tuple` is None if unknown. */
struct arguments_of_module {
    PyObject *tuple;
    Py_ssize_t first;
};

/* Add a record to the trail, and return its attributes. */
PyObject *trail_describe(struct trail *self, PyObject *place, PyObject *call, PyObject *tensor,
                         const struct lineage *lineage, struct arguments_of_module arguments);

/* hook_result(tensor, hook) and content_hash(source) */
PyObject *hook_result(PyObject *module, PyObject *args);
PyObject *content_hash(PyObject *module, PyObject *source);

/* precision.c */
PyObject *rounding_of(PyObject *module, PyObject *name);
PyObject *grid_of(PyObject *module, PyObject *rows);

extern PyType_Spec gate_spec, port_spec, sum_spec, trail_spec;

#endif
