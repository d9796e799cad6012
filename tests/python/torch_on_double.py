"""Makes torch's tensors on the CPU look to ringdump as if they were on the CUDA double. Import it before any dump.

It needs the double on the library path, and DOUBLE_SHARES_MEMORY.
"""

import ctypes
from contextlib import nullcontext
from ctypes import byref, c_char_p, c_int, c_int32, c_uint32, c_uint64, c_void_p, py_object
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

DEVICE_BIT = 1 << 60
DL_CUDA = 2

driver = ctypes.CDLL("libcuda.so.1")
driver.double_count.restype = c_uint64
context, stream = c_void_p(), c_void_p()


def cu(name, *args):
    function = c_void_p()
    assert not driver.cuGetProcAddress(f"cu{name}".encode(), byref(function), 11040, c_uint64(0))
    assert not ctypes.CFUNCTYPE(c_int)(function.value)(*args)


def count(name):
    return driver.double_count(name.encode())


class DlTensorStart(ctypes.Structure):
    _fields_ = (("data", c_uint64), ("device_type", c_int32))


View = ctypes.PYFUNCTYPE(c_int, c_void_p, ctypes.POINTER(DlTensorStart))
CurrentStream = ctypes.PYFUNCTYPE(c_int, c_int32, c_int32, ctypes.POINTER(c_void_p))


class Exchange(ctypes.Structure):
    _fields_ = (("version", c_uint32 * 2), ("unused", c_void_p * 4), ("view", View), ("current_stream", CurrentStream))


def view_as_cuda(tensor, out):
    status = torchs_exchange.view(tensor, out)
    out[0].data |= DEVICE_BIT
    out[0].device_type = DL_CUDA
    return status


def current_stream(device_type, index, out):
    out[0] = stream.value
    return 0


class Graph(TorchDispatchMode):
    """It runs its ops again into the tensors of its capture, and then the kernels that the double has captured."""

    def __init__(self, **options):
        super().__init__()
        self.ops, self.handle = [], c_void_p()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        self.ops.append((op, args, kwargs or {}, result))
        return result

    def capture_begin(self):
        cu("StreamBeginCapture", stream, 0)

    def capture_end(self):
        cu("StreamEndCapture", stream, byref(self.handle))

    def replay(self):
        with torch.no_grad():
            for op, args, kwargs, result in self.ops:
                for old, new in zip(tree_leaves(result), tree_leaves(op(*args, **kwargs)), strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.data.copy_(new)
        cu("GraphLaunch", self.handle, stream)


class Capturing:
    def __init__(self, graph, **options):
        self.graph = graph

    def __enter__(self):
        self.graph.capture_begin()
        self.graph.__enter__()

    def __exit__(self, *exception):
        self.graph.__exit__(*exception)
        self.graph.capture_end()


cu("DevicePrimaryCtxRetain", byref(context), 0)
cu("CtxSetCurrent", context)
cu("StreamCreate", byref(stream), 1)

CAPSULE_NAME = b"dlpack_exchange_api"
open_capsule = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
torchs_exchange = Exchange.from_address(open_capsule(torch.Tensor.__dlpack_c_exchange_api__, CAPSULE_NAME))
exchange = Exchange(torchs_exchange.version, torchs_exchange.unused, View(view_as_cuda), CurrentStream(current_stream))
torch.Tensor.__dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(exchange), CAPSULE_NAME, None)

torch.Tensor.is_cpu = False
torch.cuda.CUDAGraph, torch.cuda.graph = Graph, Capturing
torch.cuda.current_device = lambda: 0
torch.cuda.current_stream = lambda device=None: SimpleNamespace(cuda_stream=stream.value)
torch.cuda.synchronize = torch.cuda.graphs.graph_pool_handle = lambda: None
torch.cuda.Stream, torch.cuda.stream = SimpleNamespace, nullcontext
