"""Run by test_frameworks.py on the CUDA double, with a stand-in for torch.cuda.CUDAGraph over its driver calls."""

import ctypes
import sys
import time
import weakref
from ctypes import byref, c_size_t, c_uint64, c_void_p
from types import SimpleNamespace

import numpy as np
import torch

import ringdump
from ringdump._torch import graphed, graphs

driver = ctypes.CDLL("libcuda.so.1")
context, stream, source, result = (c_void_p() for _ in range(4))


def cu(name, *args):
    function = c_void_p()
    assert not driver.cuGetProcAddress(f"cu{name}".encode(), byref(function), 11040, c_uint64(0))
    assert not ctypes.CFUNCTYPE(ctypes.c_int)(function.value)(*args)


class Graph:
    def capture_begin(self):
        cu("StreamBeginCapture", stream, 0)

    def capture_end(self):
        self.handle = c_void_p()
        cu("StreamEndCapture", stream, byref(self.handle))

    def begin_capture_to_if_node(self):
        pass

    def replay(self):
        cu("GraphLaunch", self.handle, stream)


class OnDouble:
    __cuda_array_interface__ = property(lambda self: {"stream": stream.value})

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        capsule = np.zeros(4, "u4").__dlpack__()
        get = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
        (c_uint64 * 2).from_address(get(capsule, b"dltensor"))[:] = [result.value, 2]
        return capsule


class Model(torch.nn.Module):
    def forward(self):
        cu("MemcpyAsync", result, source, c_size_t(16), stream)
        ringdump.tap("x", OnDouble())


cu("DevicePrimaryCtxRetain", byref(context), 0)
cu("CtxSetCurrent", context)
cu("StreamCreate", byref(stream), 1)
for memory in (source, result):
    cu("MemAlloc", byref(memory), c_size_t(16))
torch.cuda.current_device = lambda: 0
torch.cuda.current_stream = lambda device: SimpleNamespace(cuda_stream=stream.value)
for patch in graphs.patches_of(Graph):
    patch.__enter__()

model, graph = Model(), Graph()
with ringdump.attach(model, "run", arena_size="1MiB", steps="1-9"):
    graph.capture_begin()
    model()
    graph.capture_end()
    for value in range(3):
        cu("MemsetD32Async", source, 10 + value, c_size_t(4), stream)
        graph.replay()
graph.replay()
with ringdump.attach(model, "later", arena_size="1MiB"):
    graph.replay()
del graph

with ringdump.Dumper("by-hand", arena_size="1MiB") as d:
    graph, unrelated = Graph(), Graph()
    graph.capture_begin()
    d.dump("x", OnDouble())
    graph.capture_end()
    for _ in range(2):
        d.step()
        graph.replay()
    unrelated.capture_begin()
    unrelated.capture_end()
    d.reconfigure()
    d.step()
    unrelated.replay()

with ringdump.attach(model, "engine", arena_size="1MiB") as d:  # As the plugin for vLLM does it.
    d._tracker.pause()
    with graphed.resumed_in_captures(d._tracker):
        graph.capture_begin()
        model()
        graph.capture_end()
        graph.replay()
    for step in range(3):
        d.step(step)
        (d._tracker.resume if step == 1 else d._tracker.pause)()
        cu("MemsetD32Async", source, 20 + step, c_size_t(4), stream)
        graph.replay()

with ringdump.attach(model, "branches", arena_size="1MiB"):
    graph.capture_begin()
    graph.begin_capture_to_if_node()
    graph.capture_end()
    graph.replay()


class JaxArray(OnDouble):
    """It has no stream to offer, and counts the exports that would stop JAX from donating it."""

    __cuda_array_interface__ = {}  # noqa: RUF012
    dtype, sharding = "uint32", SimpleNamespace(device_set={0})
    exports = 0
    copies = weakref.WeakSet()  # noqa: RUF012

    def __dlpack__(self, stream):
        self.exports += 1
        return super().__dlpack__(stream)

    def copy(self):
        copy = JaxArray()
        self.copies.add(copy)
        return copy


no_keys = SimpleNamespace(prng_key=None, issubdtype=lambda *dtypes: False)
sys.modules["jax"] = SimpleNamespace(Array=JaxArray, core=SimpleNamespace(Tracer=Graph), dtypes=no_keys)
with ringdump.Dumper("jax", arena_size="1MiB") as d:
    array = JaxArray()
    d.dump("x", array)
    assert array.exports == 0
    (first_copy,) = map(weakref.ref, JaxArray.copies)
    while first_copy() is not None:  # A later dump lets it go, with no step or flush.
        time.sleep(0.01)
        d.dump("x", array)
assert not JaxArray.copies
