/* A dumper's life from open to close, and the GIL during its calls.
 *
 * A short call keeps the GIL, unless the engine finds that it must wait. A wait takes the GIL back every 50 ms to run
 * signal handlers, so that Ctrl-C works.
 *
 * Close refuses new calls, waits for the active ones, flushes, and seals. It can stop at any of these stages, and any
 * thread can take it up again. */
#include "core.h"

#include <time.h>
#include <unistd.h>

#define SIGNAL_PERIOD_MS 40
#define EXIT_TIMEOUT_MS 120000
#define EXIT_CALL_TIMEOUT_MS 1000
#define NO_DEADLINE (-1)

/* A call on this thread that is waiting for a signal handler to return. */
struct interruption {
    const struct dumper *dumper;
    const struct interruption *outer;
};

static thread_local PyThreadState *saved_thread; /* Not NULL while this thread's call runs without the GIL. */
static thread_local int64_t signals_checked_ms;
static thread_local const struct interruption *interruptions;

/* This list owns a reference to each. So what the engine has borrowed outlives even the modules' globals. */
static struct dumper *unclosed;
static atomic_bool python_has_ended;

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static int64_t time_left_ms(int64_t deadline_ms)
{
    if (deadline_ms == NO_DEADLINE)
        return -1;
    int64_t left_ms = deadline_ms - now_ms();
    return left_ms > 0 ? left_ms : 0;
}

static void release_gil(void)
{
    saved_thread = PyEval_SaveThread();
}

static void take_gil(void)
{
    if (!saved_thread)
        return;
    PyEval_RestoreThread(saved_thread);
    saved_thread = NULL;
}

void dumper_take_gil(void)
{
    take_gil();
}

void dumper_release_gil(void)
{
    release_gil();
}

bool dumper_enter(struct dumper *self, enum gil_policy policy)
{
    if (self->state == DUMPER_FORKED) {
        PyErr_SetString(PyExc_RuntimeError, "this dumper was opened before a fork: a child process, such as a "
                                            "DataLoader worker, must open its own");
        return false;
    }
    if (self->state != DUMPER_OPEN) {
        raise_closed();
        return false;
    }
    self->active_calls++;
    if (policy == RELEASE_GIL)
        release_gil();
    return true;
}

void dumper_leave(struct dumper *self, int rc)
{
    if (saved_thread) {
        /* LEFT: pairs with the acquire in wait_for_daemon_threads, so this call ends before the engine is freed. */
        atomic_fetch_add_explicit(&self->calls_awaiting_gil, 1, memory_order_release);
        take_gil();
        atomic_fetch_sub_explicit(&self->calls_awaiting_gil, 1, memory_order_relaxed); /* The GIL orders this. */
    }
    self->active_calls--;
    if (rc == -ESHUTDOWN && self->state == DUMPER_OPEN)
        self->state = DUMPER_CLOSING;
}

/* The engine calls this while it waits. It returns without the GIL, and with -1 if a signal handler has raised. */
static int run_signal_handlers(void *dumper)
{
    if (atomic_load_explicit(&python_has_ended, memory_order_relaxed)) /* The flag guards no data. */
        return 0;
    int64_t now = now_ms();
    if (saved_thread && now < signals_checked_ms + SIGNAL_PERIOD_MS)
        return 0;
    signals_checked_ms = now;

    take_gil();
    struct interruption interruption = {.dumper = dumper, .outer = interruptions};
    interruptions = &interruption;
    int rc = PyErr_CheckSignals();
    interruptions = interruption.outer;
    release_gil();
    return rc;
}

static bool interrupted_on_this_thread(const struct dumper *self)
{
    for (const struct interruption *call = interruptions; call; call = call->outer)
        if (call->dumper == self)
            return true;
    return false;
}

void dumper_keep_warning(const char *message, void *dumper)
{
    if (atomic_load_explicit(&python_has_ended, memory_order_relaxed)) /* The flag guards no data. */
        return;
    struct dumper *self = dumper;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *text = PyUnicode_DecodeFSDefault(message);
    if (!text || PyList_Append(self->warnings, text) < 0)
        PyErr_Clear(); /* The run has the warning too. */
    Py_XDECREF(text);
    PyGILState_Release(state);
}

bool dumper_open(struct dumper *self, const char *path, struct rd_config *config)
{
    struct rd_error err;
    release_gil();
    int rc = rd_open(&self->engine, path, config, &err);
    take_gil();
    if (rc < 0) {
        raise_error(&err);
        return false;
    }
    rd_on_wait(self->engine, run_signal_handlers, self, NULL);
    Py_INCREF((PyObject *)self);
    self->next_unclosed = unclosed;
    unclosed = self;
    return true;
}

static void end_life(struct dumper *self, enum dumper_state state)
{
    struct dumper **link = &unclosed;
    while (*link && *link != self)
        link = &(*link)->next_unclosed;
    if (!*link) /* A signal handler forked in the middle of close, and this is the child. */
        return;
    *link = self->next_unclosed;
    self->state = state;
    self->engine = NULL;
    Py_DECREF((PyObject *)self);
}

static bool wait_was_cut_short(int rc)
{
    return rc == -ETIMEDOUT || rc == -EINTR;
}

/* Raises and returns false at the deadline, or if a signal handler raises. */
static bool wait_for_active_calls(struct dumper *self, int64_t deadline_ms)
{
    static const struct rd_error timed_out = {
        .code = -ETIMEDOUT,
        .message = "another thread's call on the dumper has not returned in time: close it again",
    };
    while (self->active_calls > 0 && self->state < DUMPER_CLOSED) {
        if (time_left_ms(deadline_ms) == 0) {
            raise_error(&timed_out);
            return false;
        }
        release_gil();
        usleep(1000);
        take_gil();
        if (PyErr_CheckSignals() < 0)
            return false;
    }
    return true;
}

/* Close flushes first in order to read the final counters, which rd_close frees. */
static int flush_for_close(struct dumper *self, int64_t deadline_ms, struct rd_error *err)
{
    if (self->state != DUMPER_CLOSING)
        return 0;
    release_gil();
    int rc = rd_flush(self->engine, time_left_ms(deadline_ms), err);
    take_gil();
    if (wait_was_cut_short(rc))
        return rc;
    if (rc == -EDOM) /* The engine reports a NaN only once. It repeats any other failure in rd_close. */
        self->flush_error = *err;
    rd_counters_get(self->engine, &self->counters, NULL);
    if (self->state == DUMPER_CLOSING)
        self->state = DUMPER_FLUSHED;
    return 0;
}

static PyObject *flush_and_seal(struct dumper *self, int64_t deadline_ms)
{
    struct rd_error err;
    self->active_calls++;
    self->close_active = true;
    int rc = flush_for_close(self, deadline_ms, &err);
    if (rc == 0) {
        struct rd_dumper *engine = self->engine;
        release_gil();
        rc = rd_close(engine, time_left_ms(deadline_ms), &err);
        take_gil();
    }
    self->close_active = false;
    self->active_calls--;

    self->close_gave_up = wait_was_cut_short(rc);
    if (!self->close_gave_up)
        end_life(self, DUMPER_CLOSED);
    if (rc < 0)
        return raise_error(&err);
    if (self->flush_error.code < 0)
        return raise_error(&self->flush_error);
    return Py_NewRef(Py_True);
}

/* For a close that cannot wait for the active calls, and so must not free the engine. */
static PyObject *flush_without_sealing(struct dumper *self, int64_t deadline_ms)
{
    struct rd_error err;
    if (flush_for_close(self, deadline_ms, &err) < 0)
        return raise_error(&err);
    return Py_NewRef(Py_False);
}

/* close(timeout in ms) returns whether it was this call that sealed the run. */
PyObject *dumper_close(struct dumper *self, PyObject *args)
{
    long long timeout_ms;
    if (!PyArg_ParseTuple(args, "L", &timeout_ms))
        return NULL;
    int64_t deadline_ms = timeout_ms < 0 ? NO_DEADLINE : now_ms() + timeout_ms;

    if (interrupted_on_this_thread(self)) {
        if (self->close_active) /* That close will seal the run once the handler has returned. */
            return flush_without_sealing(self, deadline_ms);
        return PyErr_Format(PyExc_RuntimeError, "a signal handler cannot close a dumper that it has interrupted: "
                                                "flush it, or raise an exception");
    }
    if (self->state == DUMPER_OPEN)
        self->state = DUMPER_CLOSING;
    if (self->active_calls > 0 && !Py_IsInitialized()) /* Python is ending, so no daemon thread will return. */
        return flush_without_sealing(self, deadline_ms);
    if (!wait_for_active_calls(self, deadline_ms)) {
        self->close_gave_up = true;
        return NULL;
    }
    if (self->state >= DUMPER_CLOSED)
        return Py_NewRef(Py_False);
    return flush_and_seal(self, deadline_ms);
}

/* Python calls this in a forked child. */
PyObject *disown_dumpers(PyObject *module, PyObject *unused)
{
    while (unclosed)
        end_life(unclosed, DUMPER_FORKED);
    return Py_NewRef(Py_None);
}

/* Whether every call has left the engine. One never will, if Python stopped its thread in the middle of a wait. */
static bool wait_for_daemon_threads(struct dumper *self)
{
    int64_t deadline_ms = now_ms() + EXIT_CALL_TIMEOUT_MS;
    /* LEFT: pairs with the release in dumper_leave. */
    while (atomic_load_explicit(&self->calls_awaiting_gil, memory_order_acquire) < self->active_calls) {
        if (time_left_ms(deadline_ms) == 0)
            return false;
        usleep(1000);
    }
    return true;
}

/* Our atexit handler misses a dumper that a later handler, a __del__ or a daemon thread opens. This runs after them
 * all, when no Python API may be called. */
void close_dumpers_after_python(void)
{
    atomic_store_explicit(&python_has_ended, true, memory_order_relaxed); /* The flag guards no data. */
    for (struct dumper *self = unclosed; self; self = self->next_unclosed) {
        if (self->close_gave_up)
            continue;
        if (wait_for_daemon_threads(self))
            rd_close(self->engine, EXIT_TIMEOUT_MS, NULL);
        else if (self->state < DUMPER_FLUSHED) /* A daemon thread may still be inside the engine, so do not free it. */
            rd_flush(self->engine, EXIT_TIMEOUT_MS, NULL);
    }
}
