"""What must hold on every supported torch. `make test-versions` runs this on the older ones too."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import ringdump
from ringdump._torch import ops  # noqa: F401  This defines the ops.
from ringdump._torch.compat import COMPILES_OPS

needs_ops = pytest.mark.skipif(not COMPILES_OPS, reason="this torch is too old to dump compiled code")


def train(path, wrap):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 1))
    with ringdump.attach(model, path, arena_size="4MiB") as d:
        wrapped = wrap(model)
        for _ in range(2):
            wrapped(torch.ones(3, 2)).sum().backward()
    return d.summary()


def compile_afresh(model):
    torch.compiler.reset()
    return torch.compile(model, backend="aot_eager")


@needs_ops
def test_compiled_code_gives_the_records_of_eager_code():
    train("eager", lambda model: model)
    assert train("compiled", compile_afresh).skipped == 0
    assert ringdump.diff("eager", "compiled")["verdict"] in ("identical", "close")


@torch.library.custom_op("versions_test::ordinary", mutates_args=())
def ordinary(x: torch.Tensor) -> torch.Tensor:
    """An op that belongs in a CUDA graph. Inductor would ask the driver about a GPU for one of torch's own."""
    return x.clone()


ordinary.register_fake(lambda x: torch.empty_like(x))


def every_op(x, hook_id):
    ours = torch.ops.ringdump
    ours.enter(hook_id, True)
    y = ordinary(x)
    ticket = ours.place(hook_id, True)
    ours.values([y], ticket, "", "", [])
    ours.gradient(y, ticket, 0, "", [])
    ours.lost(y, ticket, 0)
    ours.tokens(hook_id, y, None, None, None)
    ours.leave(hook_id)
    ours.updated(hook_id, 0)
    ours.named(y, "y", "", [])
    return (ordinary(y),)


class Partitioned(BaseException):
    """Ends a compilation before it needs a GPU. Inductor would wrap an ordinary exception."""


@needs_ops
@pytest.mark.parametrize("thread", ["same", "other"])
def test_inductor_leaves_our_ops_out_of_its_cuda_graphs(monkeypatch, thread):
    """This is Inductor's own partitioner, on fake CUDA tensors. No graph is captured."""
    from torch._inductor.compile_fx import compile_fx
    from torch._inductor.scheduler import BaseScheduling, Scheduler
    from torch.fx.experimental.proxy_tensor import make_fx

    inside, outside = set(), set()

    def note_partitions(scheduler):
        for nodes, signature in zip(*scheduler.graph_partition(), strict=True):
            names = {str(getattr(node.node, "op_overload", None)) for node in nodes}
            (outside if signature.skip_cudagraph else inside).update(names)
        raise Partitioned

    def compile_for_cuda():
        with torch._subclasses.FakeTensorMode():
            inputs = [torch.empty(8, 8, device="cuda:0"), torch.empty(3, dtype=torch.int64)]
            graph = make_fx(every_op)(*inputs)
        options = {"triton.cudagraphs": True, "fx_graph_cache": False, "compile_threads": 1, "pattern_matcher": False}
        with torch.no_grad(), pytest.raises(Partitioned):
            compile_fx(graph, inputs, config_patches=options)

    monkeypatch.setattr(Scheduler, "codegen", note_partitions)
    monkeypatch.setattr(Scheduler, "create_backend", lambda scheduler, device: BaseScheduling(scheduler))
    with ringdump.Dumper("run", arena_size="4MiB"), ThreadPoolExecutor() as pool:
        compile_for_cuda() if thread == "same" else pool.submit(compile_for_cuda).result()
    assert inside - {"None"} == {"versions_test.ordinary.default"}
    defined = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("ringdump::")]
    assert outside - {"None"} == {name.replace("::", ".") + ".default" for name in defined}


@pytest.mark.skipif(COMPILES_OPS, reason="this torch can dump compiled code")
def test_compiled_code_on_an_old_torch_runs_and_is_recorded_as_skips():
    with pytest.warns(UserWarning) as warnings:
        assert train("compiled", compile_afresh).skipped > 0
    assert "before torch 2.11" in str(warnings[0].message)
    assert ringdump.nan("compiled")["verdict"] == "incomplete"


def test_a_dumper_imports_the_compiler_only_when_a_tap_is_compiled():
    program = """
import sys, torch, ringdump
with ringdump.Dumper("run") as d:
    d.dump("x", torch.ones(2))
    assert "torch._dynamo" not in sys.modules
    torch.compile(lambda x: ringdump.tap("y", x + 1) * 2, backend="aot_eager")(torch.ones(2))
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    run = ringdump.open("run")
    assert run.get("y").tolist() == [2, 2] if COMPILES_OPS else not run.status()["complete"]
