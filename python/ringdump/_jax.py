"""`ringdump.tap` under JAX's transforms.

A traced tap is a primitive of ours, which becomes a callback only once the transforms are done. JAX's own callback
would run once for each row under vmap, and again when a checkpoint is recomputed.

Three repeats cannot be seen, and become further calls: a custom_vjp whose backward calls a tapped function, a
while_loop in the function that jax.linearize returns, and a checkpoint under jax_remat3. JAX traces a custom rule late,
so under grad of vmap, a tap in one records even within a branch that some rows do not take.

Within shard_map or pmap, JAX does not know how the devices' blocks fit together, so they are stacked. A value that is
the same on every device keeps its shape, except under pmap or check_vma=False, where JAX does not track that. If only
some devices reach a tap, the record's `shard` says which, or the tap is a skip.
"""

import dataclasses
import functools
import os
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive, primitives
from jax.interpreters import ad, batching, mlir

from ringdump import _jax_arrivals, _open_dumpers
from ringdump._guard import describe, guard
from ringdump._jax_arrivals import MeshAxis, Site, lose, lose_unknown_taps

_tap = Primitive("ringdump_tap")
_tap.multiple_results = True


def _run(site: Site, /, *operands: Any) -> None:
    if not site.is_repeat:
        guard(functools.partial(lose, site.name), _jax_arrivals.arrive, site, *operands)


def _stage_callback(site: Site, *operands: Any) -> None:
    if not site.is_repeat:
        jax.debug.callback(functools.partial(_run, site), *operands, ordered=site.is_ordered)


def _stage_skip_callback(site: Site, error: Exception) -> None:
    _stage_callback(Site(site.name, site.is_ordered, site.effects, skip_reason=f"a tap failed: {describe(error)}"))


def _as_callback(*operands: Any, site: Site) -> list[Any]:
    guard(functools.partial(_stage_skip_callback, site), _stage_callback, site, *operands)
    return []


def _run_now(*operands: Any, site: Site) -> list[Any]:
    guard(lose_unknown_taps, _run, site, *operands)
    return []


def _bind_batch(operands: Any, dims: Any, site: Site) -> None:
    whole = [x if dim is None else jax.numpy.moveaxis(x, dim, 0) for x, dim in zip(operands, dims, strict=True)]
    _tap.bind(*whole, site=site)


def _batch(axis: Any, operands: Any, dims: Any, *, site: Site) -> tuple[list[Any], list[Any]]:
    guard(functools.partial(_fail, site.name), _bind_batch, operands, dims, site)
    return [], []


def _transpose(cotangents: Any, *operands: Any, site: Site) -> list[None]:
    never = dataclasses.replace(site, axes=(), is_traced=False, skip_reason="JAX transposed what this tap is in")
    _tap.bind(site=never)
    return [None] * len(operands)


_tap.def_impl(_run_now)
_tap.def_effectful_abstract_eval(lambda *operands, site: ([], site.effects))
mlir.register_lowering(_tap, mlir.lower_fun(_as_callback), cacheable=False)  # On a TPU, each callback has its own id.
batching.fancy_primitive_batchers[_tap] = _batch
ad.primitive_jvps[_tap] = lambda primals, tangents, **params: (_tap.bind(*primals, **params), [])
ad.primitive_transposes[_tap] = _transpose


def _is_compiling() -> bool:
    """Inside jit or scan, even an operation on a constant is traced."""
    return isinstance(primitives.stop_gradient_p.bind(np.False_), jax.core.Tracer)


@functools.cache
def _wait_from_now_on() -> None:
    """Waiting would start JAX's back end, so a program that has only imported JAX must not do it."""
    _open_dumpers.tap_waiters.append(functools.partial(guard, lose_unknown_taps, _jax_arrivals.wait, os.getpid()))


@functools.cache
def _effects_of_a_callback(is_ordered: bool) -> frozenset[Any]:
    return frozenset(jax.make_jaxpr(lambda: jax.debug.callback(bool, ordered=is_ordered))().effects)


def _varies_along(value: Any, axis: Any) -> bool:
    along_axis = jax.typeof(jax.lax.axis_index(axis)).manual_axis_type
    if not along_axis.varying:  # JAX is not keeping track, as under pmap or check_vma=False.
        return True
    own = jax.typeof(value).manual_axis_type
    return axis in own.varying or axis in own.unreduced


def _stage(name: str, value: Any, skip_reason: str | None = None) -> None:
    _wait_from_now_on()
    is_ordered = jax.device_count() == 1  # JAX refuses an ordered callback in a computation on several devices.
    is_traced = isinstance(value, jax.core.Tracer)
    if is_traced and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    operands = [value] if is_traced else []
    mesh = jax.sharding.get_abstract_mesh()
    axes = tuple(
        MeshAxis(axis if isinstance(axis, str) else "", mesh.shape[axis], is_traced and _varies_along(value, axis))
        for axis in mesh.manual_axes
    )
    if axes:
        operands.append(jax.numpy.stack([jax.lax.axis_index(axis) for axis in mesh.manual_axes]))
    constant = None if is_traced else value.copy() if isinstance(value, np.ndarray) else value
    site = Site(
        name, is_ordered, _effects_of_a_callback(is_ordered), axes, is_traced, constant, skip_reason=skip_reason
    )
    _tap.bind(*operands, site=site)


def _fail(name: str, error: Exception) -> None:
    """A compiled function runs many times, and the tap is missing from each."""
    guard(functools.partial(lose, name), _stage, name, None, f"a tap failed: {describe(error)}")


def _stage_or_dump(name: str, value: Any) -> None:
    _open_dumpers.wait_for_taps()  # A tap that runs at once must come after those of earlier calls.
    if isinstance(value, jax.core.Tracer) or _is_compiling():
        from ringdump import _jax_control_flow

        _jax_control_flow.install()
        _stage(name, value)
    else:
        _open_dumpers.dump_now(name, value)


def tap(name: str, value: Any) -> None:
    guard(functools.partial(_fail, name), _stage_or_dump, name, value)
