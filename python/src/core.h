/* ringdump._core: lifetimes and exceptions over the public C API, on Python's stable ABI.
 * The GIL guards every field here that is not atomic. */
#ifndef RD_PYTHON_CORE_H
#define RD_PYTHON_CORE_H

#define Py_LIMITED_API 0x030a0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <errno.h>
#include <stdatomic.h>
#include <stddef.h>
#include <structmember.h>

#include "ringdump/reader.h"

/* Python 3.12's versions take no reference, which aborts older versions in the end. Use Py_NewRef. */
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED

/* A dumper only ever moves down this list. */
enum dumper_state {
    DUMPER_OPEN,
    DUMPER_CLOSING, /* New calls are refused. */
    DUMPER_FLUSHED, /* Every record is durable, and the counters are final. */
    DUMPER_CLOSED,
    DUMPER_FORKED, /* This is a forked child, and the engine belongs to the parent. */
};

struct dumper {
    PyObject ob_base;
    struct rd_dumper *engine;
    enum dumper_state state;
    int active_calls;           /* Calls that are inside the engine. Close waits for them. */
    bool close_active;          /* One of them is a close. */
    bool close_gave_up;         /* The last close timed out or was interrupted, and its caller was told. */
    bool step_used;             /* A step has begun or a dump was asked for, so the next step needs a new number. */
    unsigned long muted_thread; /* The one that is running a replay, which is no part of this run; or 0. */
    long long step;
    PyObject *warnings;            /* A list that Python empties. */
    PyObject *convert;             /* convert(tap, object, step, call, attributes) is the slow path. */
    PyObject *complain;            /* complain(tap, exception) takes what a hook must not raise. */
    PyObject *label_shard;         /* label_shard(dtensor, attributes) adds its place to the attributes. */
    atomic_int calls_awaiting_gil; /* Active calls that have left the engine. At exit they never get the GIL. */
    struct dumper *next_unclosed;
    struct sightings *sightings; /* See sightings.c. */
    struct rd_counters counters;
    struct rd_error flush_error; /* What the flush within close returned. */
};

PyObject *crc32c(PyObject *module, PyObject *source); /* feed.c */

extern PyType_Spec dumper_spec, tap_spec, ticket_spec, cursor_spec, graph_spec, label_spec, batch_spec, feed_spec;
extern PyType_Spec row_table_spec, epoch_spec;
extern PyTypeObject *dumper_type, *tap_type, *ticket_type, *label_type;

/* Raise the exception that suits an error, unless a signal handler has raised one. Returns NULL. */
PyObject *raise_error(const struct rd_error *err);
/* Raise the ValueError of a closed dumper. Returns NULL. */
PyObject *raise_closed(void);
/* None if `rc` is no error; otherwise raise_error(err). */
PyObject *none_or_error(int rc, const struct rd_error *err);
/* Python's str of a text that the library returned, which is freed. */
PyObject *take_text(char *text);
/* The last step of a type's tp_dealloc. */
void free_object(PyObject *self);

enum gil_policy {
    KEEP_GIL, /* Until the engine says that it must wait. */
    RELEASE_GIL,
};

/* Bracket a call into the engine. Enter raises and returns false unless the dumper is open.
 * Leave takes what the engine returned. */
bool dumper_enter(struct dumper *self, enum gil_policy policy);
void dumper_leave(struct dumper *self, int rc);
/* Bracket a callback from a call that was entered with RELEASE_GIL. */
void dumper_take_gil(void);
void dumper_release_gil(void);
/* Open the engine. From then until it is closed, the dumper keeps itself alive. Raises and returns false on failure. */
bool dumper_open(struct dumper *self, const char *path, struct rd_config *config);
PyObject *dumper_close(struct dumper *self, PyObject *args);
/* The callback for rd_config_on_warning. */
void dumper_keep_warning(const char *message, void *dumper);
PyObject *disown_dumpers(PyObject *module, PyObject *unused);
void close_dumpers_after_python(void);

static inline bool dumper_is_closing_or_closed(const struct dumper *self)
{
    return self->state != DUMPER_OPEN && self->state != DUMPER_FORKED;
}

static inline bool dumper_is_muted(const struct dumper *self)
{
    return self->muted_thread && self->muted_thread == PyThread_get_thread_ident();
}

/* Intern a set of attributes. The id is 0 if the dumper has closed. Raises and returns false on failure. */
bool dumper_get_attributes(struct dumper *self, const char *json, uint32_t *id);
/* Dumper.label(json, values) */
PyObject *label_get(struct dumper *owner, PyObject *args);
/* The id of a label, or of a number that Dumper.attributes gave. Raises and returns false for anything else. */
bool attributes_id(PyObject *attributes, uint32_t *id);

/* Dumper.tap(name, model, op type, kind, index, flags, attributes) */
PyObject *tap_get(struct dumper *owner, PyObject *args);

/* A tensor, with room for its shape and strides. */
struct described {
    struct rd_tensor tensor;
    int64_t shape[RD_MAX_DIMS];
    int64_t strides[RD_MAX_DIMS];
};
/* True if `object` is of a trusted type, and its memory is its value; false if Python must look at it first. */
bool describe_quickly(PyObject *object, struct described *out);
/* From an object with the C exchange API, a DLPack capsule, or (address, dtype, shape, strides). */
bool describe(PyObject *source, struct described *out);
/* Let `describe_quickly` take torch's plain tensors, if their type has the C exchange API. */
void trust_exchange_of(PyObject *tensor_type);
/* These tell Python beforehand what `describe_quickly` and `describe` would say. The second raises, or returns None. */
PyObject *is_ready(PyObject *module, PyObject *object);
PyObject *check_source(PyObject *module, PyObject *source);
PyObject *has_exchange(PyObject *module, PyObject *type);

/* How a tensor on a GPU may be read. */
enum way {
    WAY_ALONE,
    WAY_IN_BATCH, /* With others, if this thread has a batch open. */
    WAY_SHARED,   /* Not at all, if another tap has just seen it. Only for eager code, where torch counts writes. */
};

/* A dump whose tensor is complete, but for the pointers to its shape and strides. */
struct dump {
    PyObject *tap, *object, *label;
    struct rd_tap *engine_tap;
    struct described described;
};

/* batch.c: this thread's open batch for the dumper, or NULL. Adding returns false with an exception for the job. */
struct batch *batch_of(const struct dumper *owner);
bool batch_add(struct batch *batch, const struct dump *dump);

/* sightings.c: dump with the result of an earlier tap if there is one. Returns what the engine did, or -ESHUTDOWN with
 * an exception. */
int dump_sighted(struct dumper *owner, struct rd_tap *tap, PyObject *object, const struct rd_tensor *tensor,
                 struct rd_error *err);
void forget_sightings(struct dumper *owner);

/* For the other types here. A call has its phase above its 32 bits. A negative step means the current step and phase,
 * and the next call. Attributes other than 0 replace the tap's own. */
bool tap_is_selected(PyObject *tap);
bool tap_stores_values(PyObject *tap);
long long tap_current_step(PyObject *tap);
/* Dump an object that is described already. Returns True, False for a drop, or NULL with an exception. */
PyObject *tap_submit(PyObject *tap, PyObject *object, struct described *described, long long step, long long call,
                     PyObject *attributes, enum way way);
/* Turn the current exception into a skip. Returns false, with the exception set, if it is meant for the job. */
bool tap_complain(PyObject *tap);
/* Dump any object, and complain of a failure. */
bool tap_record(PyObject *tap, PyObject *object, long long step, long long call, PyObject *attributes, enum way way);

#define WITHOUT_GIL(statement)                      \
    do {                                            \
        PyThreadState *state = PyEval_SaveThread(); \
        statement;                                  \
        PyEval_RestoreThread(state);                \
    } while (0)

struct signal_check {
    PyThreadState *thread;
    time_t checked_s;
};

/* A progress callback that runs signal handlers once a second. Its argument is a struct signal_check. */
int check_signals(uint64_t done, uint64_t total, void *arg);

/* Run a statement without the GIL. It can pass on `progress`, by which Ctrl-C stops it. */
#define INTERRUPTIBLY(progress, statement)                                                    \
    do {                                                                                      \
        struct signal_check check = {.thread = PyEval_SaveThread(), .checked_s = time(NULL)}; \
        const struct rd_progress(progress) = {.report = check_signals, .arg = &check};        \
        statement;                                                                            \
        PyEval_RestoreThread(check.thread);                                                   \
    } while (0)

struct query {
    const char *path;
    struct rd_filter filter;
};

#define QUERY_CAPSULE "ringdump.query" /* The command passes its own query to Python in one of these. */

/* A converter for "O&". The query points into the tuple, or into what the capsule's query does. */
int parse_query(PyObject *tuple, void *out);
PyObject *answer(PyObject *module, PyObject *args);
/* main(list of bytes, export) */
PyObject *run_command(PyObject *module, PyObject *args);

/* An entry of a PyMethodDef table, whatever the type of the function's `self`. */
#define METHOD(name, function, flags) \
    {.ml_name = (name), .ml_meth = (PyCFunction)(void (*)(void))(function), .ml_flags = (flags)}

/* For a type that is only a table of members. See members.c. */
int members_init(PyObject *self, PyObject *args, PyObject *keywords);
int members_traverse(PyObject *self, visitproc visit, void *arg);
int members_clear(PyObject *self);
void members_free(PyObject *self);

/* clang-format off */
#define MEMBER(owner, member, member_type) {.name = #member, .type = (member_type), .offset = offsetof(owner, member)}
#define MEMBER_SLOTS(table)                                \
    {.slot = Py_tp_members, .pfunc = (table)},             \
    {.slot = Py_tp_init, .pfunc = members_init},           \
    {.slot = Py_tp_traverse, .pfunc = members_traverse},   \
    {.slot = Py_tp_clear, .pfunc = members_clear},         \
    {.slot = Py_tp_dealloc, .pfunc = members_free}
/* clang-format on */

#endif
