"""`ringdump.tap` under JAX's transforms.

A traced tap becomes an ordered callback, which looks for the current dumper each time it runs. JAX runs it later, on
a thread of its own, so a dumper waits for those callbacks before it begins a step, flushes or closes.
"""

import functools
import os
from contextlib import suppress
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from ringdump import _model, _open_dumpers

# This is the identity, except that vmap takes its result as one value, with the batch first. A callback on a batched
# value would run once for each of its rows.
_whole_batch = Primitive("ringdump_whole_batch")
_whole_batch.def_impl(lambda value: value)
_whole_batch.def_abstract_eval(lambda value: value)
mlir.register_lowering(_whole_batch, lambda context, value: [value])


def _leave_vmap(values: Any, axes: Any) -> tuple[Any, None]:
    return _whole_batch.bind(jax.numpy.moveaxis(values[0], axes[0], 0)), None


batching.primitive_batchers[_whole_batch] = _leave_vmap


def _is_compiling() -> bool:
    """Inside jit or scan, even an operation on a constant is traced."""
    return isinstance(_whole_batch.bind(np.False_), jax.core.Tracer)


def _arrive(name: str, is_ordered: bool, value: Any) -> None:
    if not is_ordered and (tracker := _open_dumpers.current()) is not None:
        tracker.warn_once("JAX has several devices, so the taps of one compiled call may be recorded out of order")
    _model.dump_now(name, value)


def _wait(process: int, of_all_threads: bool) -> None:
    if os.getpid() != process:  # A forked child has none of JAX's threads.
        return
    try:
        jax.effects_barrier()
    except jax.errors.JaxRuntimeError as error:
        # JAX would raise this again at every later barrier. It also raises it where the results are used.
        jax._src.dispatch.runtime_tokens.clear()
        if (tracker := _open_dumpers.current()) is not None:
            tracker.miss(f"a JAX computation failed, so its taps may be missing: {error}")
    # The barrier knows only this thread's work. That of other threads shows in the arrays that it has yet to fill.
    for array in jax.live_arrays() if of_all_threads else ():
        with suppress(RuntimeError):  # The array was donated meanwhile, or its computation failed.
            array.block_until_ready()


@functools.cache
def _wait_from_now_on() -> None:
    """Waiting would start JAX's back end, so a program that has only imported JAX must not do it."""
    _open_dumpers.tap_waiters.append(functools.partial(_wait, os.getpid()))


def tap(name: str, value: Any) -> None:
    _open_dumpers.wait_for_taps()  # A tap that runs at once must come after those of earlier calls.
    is_traced = isinstance(value, jax.core.Tracer)
    if not is_traced and not _is_compiling():
        _model.dump_now(name, value)
        return
    _wait_from_now_on()
    is_ordered = jax.device_count() == 1  # JAX refuses an ordered callback in a computation on several devices.
    arrive = functools.partial(_arrive, name, is_ordered)
    if is_traced:
        jax.debug.callback(arrive, _whole_batch.bind(jax.lax.stop_gradient(value)), ordered=is_ordered)
    else:
        constant = value.copy() if isinstance(value, np.ndarray) else value
        jax.debug.callback(lambda: arrive(constant), ordered=is_ordered)
