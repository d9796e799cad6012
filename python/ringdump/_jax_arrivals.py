"""Record the values that JAX's callbacks bring, and wait for those that are under way.

JAX runs a callback later, on a thread of its own. So the callback looks for the current dumper each time, and a dumper
waits for the callbacks before it begins a step, flushes or closes.
"""

import os
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from ringdump import _blocks, _core, _open_dumpers
from ringdump._guard import describe

_CURRENT_STEP = -1


@dataclass(frozen=True)
class MeshAxis:
    """An axis of devices that shard_map or pmap runs a function on."""

    name: str
    size: int
    varies: bool  # The value may differ along it.


@dataclass(frozen=True, eq=False)
class Site:
    """One tap in a traced function. Its operands are the value, if that is traced, and then the device's position."""

    name: str
    is_ordered: bool
    effects: frozenset[Any]
    axes: tuple[MeshAxis, ...] = ()
    is_traced: bool = False
    constant: Any = None
    is_hoisted: bool = False
    is_repeat: bool = False
    skip_reason: str | None = None


_Call = dict[tuple[int, ...], Any]  # The value of each device that has arrived, by its position in the mesh.
_open_calls: dict[Site, list[_Call]] = {}  # The oldest is first.
_open_calls_lock = threading.RLock()


def skip(name: str, reason: str) -> None:
    if (tracker := _open_dumpers.current()) is not None:
        tracker.was_tapped = True
        tracker.skip([tracker.explicit_tap(name)], reason)


def lose(name: str, error: Exception) -> None:
    skip(name, f"a tap failed: {describe(error)}")


def lose_unknown_taps(error: Exception) -> None:
    if (tracker := _open_dumpers.current()) is not None:
        tap = tracker.core.tap("JAX's taps", "", "", _core.KINDS["tensor"], 0, _core.TAP_ALWAYS, 0)
        tracker.skip([tap], f"taps may be missing or out of place: {describe(error)}")


def arrive(site: Site, *operands: Any) -> None:
    value = operands[0] if site.is_traced else site.constant
    if not site.axes:
        _record(site, value, {})
        return
    position = tuple(np.asarray(operands[-1]).tolist())
    with _open_calls_lock:
        calls = _open_calls.setdefault(site, [])
        call = next((call for call in calls if position not in call), None)
        if call is None:
            calls.append(call := {})
        call[position] = value
        if len(call) == np.prod([axis.size for axis in site.axes]):
            _finish_oldest(site)


def _finish_oldest(site: Site) -> None:
    call = _open_calls[site].pop(0)
    if not _open_calls[site]:
        del _open_calls[site]
    varying = [number for number, axis in enumerate(site.axes) if axis.varies]
    if not varying or site.skip_reason:
        _record(site, next(iter(call.values())), {})
        return
    # Only a function's results say how their blocks fit together. So each axis of devices gets a dimension of its own.
    blocks = {}
    for position, value in call.items():
        offset = tuple(position[number] for number in varying) + (0,) * value.ndim
        blocks[offset] = np.expand_dims(np.asarray(value), tuple(range(len(varying))))
    try:
        array, shard = _blocks.join(blocks, [*(site.axes[number].size for number in varying), *value.shape])
    except ValueError:
        skip(site.name, "only some scattered devices ran this tap")
        return
    _record(site, array, {"shard": shard, "mesh_axes": [site.axes[number].name for number in varying]})


def _record(site: Site, value: Any, attributes: dict[str, Any]) -> None:
    tracker = _open_dumpers.current()
    if tracker is None:
        return
    if site.skip_reason:
        skip(site.name, site.skip_reason)
        return
    if not site.is_ordered:
        tracker.warn_once("JAX has several devices, so the taps of one compiled call may be recorded out of order")
    if site.is_hoisted:
        attributes["hoisted"] = True
    tracker.was_tapped = True
    tracker.explicit_tap(site.name).hook(_CURRENT_STEP, 0, value, tracker.attributes(attributes) if attributes else 0)


def wait(process: int, of_all_threads: bool) -> None:
    if os.getpid() != process:  # A forked child has none of JAX's threads.
        return
    try:
        jax.effects_barrier()
    except jax.errors.JaxRuntimeError as error:
        # JAX would raise this again at every later barrier. It also raises it where the results are used.
        jax._src.dispatch.runtime_tokens.clear()
        if (tracker := _open_dumpers.current()) is not None:
            tracker.miss(f"a JAX computation failed, so its taps may be missing: {error}")
    with _open_calls_lock:
        unfinished = [(site, call) for site, calls in _open_calls.items() for call in calls]
    # The barrier knows only this thread's work. That of other threads shows in the arrays that it has yet to fill.
    for array in jax.live_arrays() if of_all_threads or unfinished else ():
        with suppress(RuntimeError):  # The array was donated meanwhile, or its computation failed.
            array.block_until_ready()
    # The devices that are still missing belong to other processes, or took another branch.
    with _open_calls_lock:
        for site, call in unfinished:
            if site in _open_calls and _open_calls[site][0] is call:
                _finish_oldest(site)
