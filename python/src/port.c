/* A port takes the output of one module: port(output, *arguments). If that is one plain tensor, in an ordinary forward,
 * it records the value and hooks the gradient with no Python. It raises only what is meant for the job. */
#include "torch.h"

struct port {
    PyObject ob_base;
    PyObject *gate;
    PyObject *counter;                  /* The op's key among the trail's calls. */
    PyObject *place;                    /* See _torch/flow.py. */
    PyObject *value_tap, *gradient_tap; /* Either may be None. */
    PyObject *make_hook;                /* make_hook(step, call) gives the hook that takes the gradient. */
    PyObject *unsettled;                /* While this has views, Python looks at each output for writes to them. */

    /* These are behind the guard. */
    PyObject *take_output;    /* take_output(output, *arguments) does all the work. */
    PyObject *watch_gradient; /* watch_gradient(step, call, (output, *arguments)) is for a view or a leaf. */
};

/* Tensor.register_hook for a tensor that is no leaf, without the handle, which is most of its cost. */
static bool add_hook(PyObject *tensor, PyObject *node, PyObject *hook)
{
    PyObject *table = PyObject_GetAttr(tensor, torch.backward_hooks);
    if (!table)
        return false;
    Py_DECREF(table);
    if (table != Py_None || !(has_type(tensor, torch.tensor_type) || has_type(tensor, torch.dtensor_type)))
        return take_truth(PyObject_CallMethodObjArgs(tensor, torch.register_hook, hook, NULL)) >= 0;

    table = PyObject_CallNoArgs(torch.hook_table_type);
    PyObject *key = table ? PyLong_FromLong(-1) : NULL; /* No handle has this id. */
    bool done = key && PyObject_SetItem(table, key, hook) == 0 &&
                PyObject_SetAttr(tensor, torch.backward_hooks, table) == 0 &&
                take_truth(PyObject_CallMethodObjArgs(node, torch.register_hook_table, tensor, NULL)) >= 0;
    Py_XDECREF(key);
    Py_XDECREF(table);
    return done;
}

PyObject *hook_result(PyObject *module, PyObject *args)
{
    PyObject *tensor, *hook;
    if (!PyArg_ParseTuple(args, "OO", &tensor, &hook))
        return NULL;
    PyObject *node = PyObject_GetAttr(tensor, torch.grad_fn);
    bool done = node && add_hook(tensor, node, hook);
    Py_XDECREF(node);
    return done ? Py_NewRef(Py_None) : NULL;
}

/* One output on its way. */
struct passage {
    struct trail *trail;
    PyObject *args, *output, *call;
    struct described described;
    struct lineage lineage;
};

static bool record_value(struct port *self, struct passage *p)
{
    struct arguments_of_module arguments = {.tuple = p->args, .first = 1};
    PyObject *attributes = trail_describe(p->trail, self->place, p->call, p->output, &p->lineage, arguments);
    bool done = attributes && take_truth(tap_submit(self->value_tap, p->output, &p->described, p->trail->step,
                                                    PyLong_AsLongLong(p->call), attributes, WAY_SHARED)) >= 0;
    Py_XDECREF(attributes);
    return done;
}

static bool watch_gradient(struct port *self, struct passage *p)
{
    bool is_plain = p->lineage.node != Py_None && p->lineage.base == Py_None && PyObject_Size(self->unsettled) == 0;
    if (is_plain) {
        PyObject *hook = PyObject_CallFunction(self->make_hook, "LO", p->trail->step, p->call);
        bool done = hook && add_hook(p->output, p->lineage.node, hook);
        Py_XDECREF(hook);
        return done;
    }
    Py_DECREF(p->lineage.base); /* _torch/view_gradients.py counts the references to a view's base. */
    p->lineage.base = Py_NewRef(Py_None);
    int has_gradient = take_truth(PyObject_GetAttr(p->output, torch.requires_grad));
    if (has_gradient <= 0)
        return has_gradient == 0;
    return take_truth(PyObject_CallFunction(self->watch_gradient, "LOO", p->trail->step, p->call, p->args)) >= 0;
}

static bool is_selected(PyObject *tap)
{
    return is_given(tap) && tap_is_selected(tap);
}

/* Returns false if the exception is for the job. Any other becomes a skip of the tap that it has cost a record. */
static bool pass(struct port *self, struct passage *p, bool grad_enabled)
{
    PyObject *counter = PyObject_GetItem(p->trail->calls, self->counter);
    p->call = counter ? PyIter_Next(counter) : NULL;
    Py_XDECREF(counter);
    if (!p->call || !lineage_get(p->output, &p->lineage)) {
        Py_XDECREF(p->call);
        return tap_complain(is_given(self->value_tap) ? self->value_tap : self->gradient_tap);
    }
    bool goes_on = true;
    if (is_selected(self->value_tap) && !record_value(self, p))
        goes_on = tap_complain(self->value_tap);
    if (goes_on && grad_enabled && is_selected(self->gradient_tap) && !watch_gradient(self, p))
        goes_on = tap_complain(self->gradient_tap);
    lineage_put(&p->lineage);
    Py_DECREF(p->call);
    return goes_on;
}

static bool may_be_in_custom_function(void)
{
    int is_forward_grad_enabled = ask(torch.is_forward_grad_enabled, NULL);
    return is_forward_grad_enabled < 0 || (!is_forward_grad_enabled && ask(torch.is_in_inference_mode, NULL) <= 0);
}

/* A parameter may have its place in an attribute. */
static bool may_have_place(PyObject *tensor)
{
    if (has_type(tensor, torch.parameter_type))
        return true;
    if (PyDict_Size(torch.marks) == 0)
        return false;
    PyObject *key = PyLong_FromVoidPtr(tensor);
    bool is_marked = !key || PyDict_GetItem(torch.marks, key);
    Py_XDECREF(key);
    return is_marked;
}

static PyObject *port_call(struct port *self, PyObject *args, PyObject *keywords)
{
    const struct gate *gate = (const struct gate *)self->gate;
    if (gate->thread != PyThread_get_thread_ident())
        return PyObject_CallObject(self->take_output, args);
    if (!is_given(gate->trail))
        return Py_NewRef(Py_None);

    struct passage p;
    p.args = args;
    p.output = PyTuple_GetItem(args, 0);
    if (!p.output)
        return NULL;
    bool is_ordinary =
        ask(torch.is_in_transform, NULL) == 0 && !may_have_place(p.output) && describe_local(p.output, &p.described);
    int grad_enabled = is_ordinary ? ask(torch.is_grad_enabled, NULL) : -1;
    /* A reentrant checkpoint will run this again, and Python keeps track of that. */
    if (grad_enabled < 0 || (!grad_enabled && may_be_in_custom_function()) || !is_given(gate->trail)) {
        PyErr_Clear();
        return PyObject_CallObject(self->take_output, args);
    }
    p.trail = (struct trail *)Py_NewRef(gate->trail); /* Another thread may shut the gate while we copy. */
    bool goes_on = pass(self, &p, grad_enabled);
    Py_DECREF((PyObject *)p.trail);
    return goes_on ? Py_NewRef(Py_None) : NULL;
}

static PyMemberDef port_members[] = {
    MEMBER(struct port, gate, T_OBJECT),           MEMBER(struct port, counter, T_OBJECT),
    MEMBER(struct port, place, T_OBJECT),          MEMBER(struct port, value_tap, T_OBJECT),
    MEMBER(struct port, gradient_tap, T_OBJECT),   MEMBER(struct port, make_hook, T_OBJECT),
    MEMBER(struct port, unsettled, T_OBJECT),      MEMBER(struct port, take_output, T_OBJECT),
    MEMBER(struct port, watch_gradient, T_OBJECT), {0},
};

static PyType_Slot port_slots[] = {MEMBER_SLOTS(port_members), {.slot = Py_tp_call, .pfunc = port_call}, {0}};

PyType_Spec port_spec = {
    .name = "ringdump._core.Port",
    .basicsize = sizeof(struct port),
    .flags = Py_TPFLAGS_HAVE_GC,
    .slots = port_slots,
};

static PyMemberDef gate_members[] = {
    MEMBER(struct gate, thread, T_ULONG),
    MEMBER(struct gate, trail, T_OBJECT),
    MEMBER(struct gate, gradients_go, T_INT),
    MEMBER(struct gate, follows_partial_sum, T_BOOL),
    MEMBER(struct gate, gradient_came, T_BOOL),
    MEMBER(struct gate, has_late_gradients, T_BOOL),
    {0},
};

static PyType_Slot gate_slots[] = {MEMBER_SLOTS(gate_members), {0}};

PyType_Spec gate_spec = {
    .name = "ringdump._core.Gate",
    .basicsize = sizeof(struct gate),
    .flags = Py_TPFLAGS_HAVE_GC,
    .slots = gate_slots,
};
