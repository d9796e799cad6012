/* ringdump._core: lifetimes and exceptions over the public C API, on Python's stable ABI. */
#ifndef RD_PYTHON_CORE_H
#define RD_PYTHON_CORE_H

#define Py_LIMITED_API 0x030a0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "ringdump/reader.h"

struct dumper {
    PyObject_HEAD struct rd_dumper *dumper; /* NULL once it is closed. */
    PyObject *warnings;                     /* A list that Python empties. */
    PyObject *convert;                      /* (tap, object, step, call): dumps what the fast path cannot. */
    PyObject *complain;                     /* (tap, exception): takes what a hook must not raise. */
    int users;                              /* Calls that have let go of the GIL. Close waits for them. */
    bool closing, flushed, forked, touched;
    struct rd_counters last;
};

struct tap {
    PyObject_HEAD struct dumper *owner;
    struct rd_tap *tap;
    uint32_t attributes;
    bool fired;
};

struct ticket {
    PyObject_HEAD _Atomic bool
        done; /* Set by the writer, which takes no Python lock. Python keeps the ticket alive until then. */
};

extern PyType_Spec dumper_spec, tap_spec, ticket_spec, cursor_spec, graph_spec;
extern PyTypeObject *dumper_type, *tap_type, *ticket_type;

/* Raise the exception that suits an error, unless a signal handler has raised one. Returns NULL. */
PyObject *raise_error(const struct rd_error *err);
/* Python's str of a text that the library returned, which is freed. */
PyObject *take_text(char *text);
void free_object(PyObject *self);

/* Bracket a call on a dumper. It keeps the GIL unless `long_call`, or until the library says that it must wait. */
bool dumper_enter(struct dumper *self, bool long_call);
void dumper_leave(struct dumper *self);
int dumper_interrupted(void *arg);

/* A tensor in the making, with room for its shape and strides. */
struct described {
    struct rd_tensor tensor;
    int64_t shape[RD_MAX_DIMS], strides[RD_MAX_DIMS];
};
/* 1 if `object` is of a trusted type, and its memory is its value; 0 if Python must look at it first. */
int describe_quickly(PyObject *object, struct described *out);
/* From an object with the C exchange API, a DLPack capsule, or (address, dtype, shape, strides). */
bool describe(PyObject *source, struct described *out);
/* Give a contiguous tensor this shape. False, without an exception, if it is not contiguous. */
bool reshape(struct described *d, PyObject *shape);
PyObject *trust_types(PyObject *module, PyObject *args);
PyObject *has_exchange(PyObject *module, PyObject *type);

struct query {
    const char *path;
    struct rd_filter filter;
};

/* A converter for "O&". The query points into the tuple. */
int parse_query(PyObject *tuple, void *out);
PyObject *answer(PyObject *module, PyObject *args);

#define FUNCTION(function) ((PyCFunction)(void (*)(void))(function))

#endif
