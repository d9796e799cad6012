/* The data flow among the records of a step. _torch/flow.py explains it, and works out each new description.
 *
 * This follows the step's path, and finds the description that an earlier step had at the same point of that path. */
#include "torch.h"

/* A record is a tuple with these items, as `Record` in flow.py has them. */
enum { RECORD_PLACE, RECORD_CALL, RECORD_MASKED, RECORD_TENSOR, RECORD_VERSION, RECORD_NUMBER };

#define OUTPUT_BITS 16 /* A key of `by_node` has a node's number above these bits, and an output's number in them. */

static void follow(struct trail *self, uint64_t word)
{
    self->path = (self->path ^ word) * 0x9e3779b97f4a7c15u;
    self->path ^= self->path >> 29;
}

static void follow_record(struct trail *self, PyObject *record)
{
    follow(self, PyLong_AsUnsignedLongLong(PyTuple_GetItem(record, RECORD_NUMBER)));
}

/* The tensor's latest record, if it has been changed so many times since, or else None. The reference is borrowed. */
static PyObject *record_of(struct trail *self, PyObject *tensor, long long changes)
{
    PyObject *key = PyLong_FromVoidPtr(tensor);
    if (!key)
        return NULL;
    PyObject *record = PyDict_GetItem(self->by_tensor, key);
    Py_DECREF(key);
    if (!record)
        return Py_None;
    PyObject *referent = PyObject_CallNoArgs(PyTuple_GetItem(record, RECORD_TENSOR));
    Py_XDECREF(referent);
    long long version = PyLong_AsLongLong(PyTuple_GetItem(record, RECORD_VERSION));
    if (referent != tensor || version < 0)
        return PyErr_Occurred() ? NULL : Py_None;
    long long now = take_integer(PyObject_GetAttr(tensor, torch.version));
    return now < 0 ? NULL : now == version + changes ? record : Py_None;
}

/* Add an argument's record to the list. Returns 0 if it may hold floats that have none. */
static int add_input(struct trail *self, PyObject *records, PyObject *argument, PyObject *output)
{
    if (argument == Py_None)
        return 1;
    if (!PyObject_TypeCheck(argument, (PyTypeObject *)torch.tensor_type))
        return PyObject_IsInstance(argument, torch.plain_types);
    PyObject *record = record_of(self, argument, argument == output ? 1 : 0);
    if (record != Py_None)
        return record && PyList_Append(records, record) == 0 ? 1 : -1;
    int has_floats = ask(torch.is_floating_point, argument);
    if (has_floats == 0)
        has_floats = ask(torch.is_complex, argument);
    return has_floats < 0 ? -1 : !has_floats;
}

/* A list of the records of a module's floating-point arguments, or None unless they all have one. */
static PyObject *recorded_inputs(struct trail *self, struct arguments_of_module arguments, PyObject *output)
{
    if (arguments.tuple == Py_None)
        return Py_NewRef(Py_None);
    PyObject *records = PyList_New(0);
    int rc = records ? 1 : -1;
    for (Py_ssize_t i = arguments.first; rc > 0 && i < PyTuple_Size(arguments.tuple); i++)
        rc = add_input(self, records, PyTuple_GetItem(arguments.tuple, i), output);
    if (rc > 0)
        return records;
    Py_XDECREF(records);
    return rc < 0 ? NULL : Py_NewRef(Py_None);
}

/* Returns -1 with an exception on failure. */
static long long edge_key(PyObject *tensor, long long node_number)
{
    long long output = node_number < 0 ? -1 : take_integer(PyObject_GetAttr(tensor, torch.output_nr));
    return output < 0 ? -1 : node_number << OUTPUT_BITS | output;
}

static long long number_of(PyObject *node)
{
    return take_integer(PyObject_CallMethodObjArgs(node, torch.node_number, NULL));
}

/* Takes over `key`, which may be NULL. */
static bool put(PyObject *table, PyObject *key, PyObject *value, bool replaces)
{
    bool done = key && ((!replaces && PyDict_GetItem(table, key)) || PyDict_SetItem(table, key, value) == 0);
    Py_XDECREF(key);
    return done;
}

/* After an in-place op on a view, the graph leads to the base instead. */
static bool note_base(struct trail *self, PyObject *tensor, PyObject *base, PyObject *record)
{
    PyObject *node = PyObject_GetAttr(base, torch.grad_fn);
    if (is_given(node) && take_integer(PyObject_CallMethod(base, "numel", NULL)) ==
                              take_integer(PyObject_CallMethod(tensor, "numel", NULL))) {
        long long key = edge_key(base, number_of(node));
        if (key >= 0)
            put(self->by_node, PyLong_FromLongLong(key), record, false);
    }
    Py_XDECREF(node);
    return !PyErr_Occurred();
}

/* Inference mode counts no changes, and then the version is -1. */
static PyObject *version_of(PyObject *tensor, const struct lineage *lineage)
{
    int is_inference = lineage->node == Py_None ? ask(torch.is_inference, tensor) : 0;
    if (is_inference < 0)
        return NULL;
    return is_inference ? PyLong_FromLong(-1) : PyObject_GetAttr(tensor, torch.version);
}

static bool note_record(struct trail *self, PyObject *record, PyObject *tensor, const struct lineage *lineage,
                        long long node_number)
{
    if (!put(self->by_tensor, PyLong_FromVoidPtr(tensor), record, true))
        return false;
    if (lineage->node == Py_None)
        return true;
    long long key = edge_key(tensor, node_number);
    if (key < 0 || !put(self->by_node, PyLong_FromLongLong(key), record, true))
        return false;
    return lineage->base == Py_None || note_base(self, tensor, lineage->base, record);
}

/* A description is a pair: the attributes, and whether the tensor was masked. */
static PyObject *find_description(struct trail *self, PyObject *place, PyObject *call, PyObject *tensor, PyObject *same,
                                  PyObject *inputs)
{
    follow(self, (uintptr_t)place);
    if (same != Py_None)
        follow_record(self, same);
    follow(self, inputs == Py_None ? UINT64_MAX - (same != Py_None) : (uint64_t)PyList_Size(inputs));
    for (Py_ssize_t i = 0; inputs != Py_None && i < PyList_Size(inputs); i++)
        follow_record(self, PyList_GetItem(inputs, i));

    PyObject *key = PyLong_FromUnsignedLongLong(self->path);
    if (!key)
        return NULL;
    PyObject *description = Py_XNewRef(PyDict_GetItem(self->by_path, key));
    if (!description)
        description = PyObject_CallFunctionObjArgs(self->work_out, self, key, place, call, tensor, same, inputs, NULL);
    Py_DECREF(key);
    return description;
}

static PyObject *describe_floats(struct trail *self, PyObject *place, PyObject *call, PyObject *tensor,
                                 const struct lineage *lineage, struct arguments_of_module arguments)
{
    long long node_number = lineage->node == Py_None ? 0 : number_of(lineage->node);
    if (node_number < 0)
        return NULL;
    if (lineage->node != Py_None) {
        if (self->first_node < 0)
            self->first_node = node_number;
        follow(self, (uintptr_t)Py_TYPE(lineage->node));
        follow(self, (uint64_t)(node_number - self->first_node));
    }

    PyObject *same = Py_XNewRef(record_of(self, tensor, 0));
    if (!same)
        return NULL;
    PyObject *inputs = same == Py_None ? recorded_inputs(self, arguments, tensor) : Py_NewRef(Py_None);
    PyObject *description = inputs ? find_description(self, place, call, tensor, same, inputs) : NULL;
    Py_DECREF(same);
    Py_XDECREF(inputs);
    if (!description)
        return NULL;
    if (description == Py_None) { /* Python has failed to work it out, and has recorded that. */
        Py_DECREF(description);
        return PyLong_FromLong(0);
    }

    PyObject *attributes = NULL;
    PyObject *version = version_of(tensor, lineage);
    PyObject *record = version ? Py_BuildValue("OOONNL", place, call, PyTuple_GetItem(description, 1),
                                               PyWeakref_NewRef(tensor, NULL), version, self->count++)
                               : NULL;
    if (record && note_record(self, record, tensor, lineage, node_number))
        attributes = Py_XNewRef(PyTuple_GetItem(description, 0));
    Py_XDECREF(record);
    Py_DECREF(description);
    return attributes;
}

PyObject *trail_describe(struct trail *self, PyObject *place, PyObject *call, PyObject *tensor,
                         const struct lineage *lineage, struct arguments_of_module arguments)
{
    /* A wrapper such as a DTensor has its own node in the graph. Another subclass may refuse any question. */
    bool is_followed =
        has_type(tensor, torch.tensor_type) || PyObject_HasAttr((PyObject *)Py_TYPE(tensor), torch.flatten);
    int has_flow = is_followed ? ask(torch.is_floating_point, tensor) : 0;
    if (has_flow > 0)
        return describe_floats(self, place, call, tensor, lineage, arguments);
    return has_flow < 0 ? NULL : PyLong_FromLong(0);
}

/* describe(place, call, tensor, arguments or None) */
static PyObject *describe_for_python(struct trail *self, PyObject *args)
{
    PyObject *place, *call, *tensor;
    struct arguments_of_module arguments = {};
    struct lineage lineage;
    if (!PyArg_ParseTuple(args, "OOOO", &place, &call, &tensor, &arguments.tuple) || !lineage_get(tensor, &lineage))
        return NULL;
    PyObject *attributes = trail_describe(self, place, call, tensor, &lineage, arguments);
    lineage_put(&lineage);
    return attributes;
}

static PyMethodDef methods[] = {
    METHOD("describe", describe_for_python, METH_VARARGS),
    {0},
};

static PyMemberDef members[] = {
    MEMBER(struct trail, step, T_LONGLONG),   MEMBER(struct trail, first_node, T_LONGLONG),
    MEMBER(struct trail, path, T_LONGLONG),   MEMBER(struct trail, count, T_LONGLONG),
    MEMBER(struct trail, calls, T_OBJECT),    MEMBER(struct trail, by_tensor, T_OBJECT),
    MEMBER(struct trail, by_node, T_OBJECT),  MEMBER(struct trail, by_path, T_OBJECT),
    MEMBER(struct trail, work_out, T_OBJECT), {0},
};

static PyType_Slot slots[] = {MEMBER_SLOTS(members), {.slot = Py_tp_methods, .pfunc = methods}, {0}};

PyType_Spec trail_spec = {
    .name = "ringdump._core.Trail",
    .basicsize = sizeof(struct trail),
    .flags = Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
