"""What a GPU does otherwise, with stand-ins on the CPU: attention's side outputs, and autograd's own thread."""

import itertools
import runpy
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from conftest import cli
from torch import nn

import ringdump
from ringdump._torch import compat
from ringdump._torch.operators import attention

OPTIONS = {"operators": True, "data": "stats", "arena_size": "8MiB", "staging_size": "1MiB"}
EFFICIENT = "_scaled_dot_product_efficient_attention"
leftovers = itertools.count()


@pytest.fixture
def kernels():
    """Attention that is only a sum, with the side outputs of CUDA's efficient kernel."""

    def forward(q, k, v, bias, *rest, **keywords):
        sums = torch.full((*q.shape[:2], 32), torch.inf)
        sums[..., : q.shape[2]] = 0 if bias is None else bias.amax(-1)
        return q + k + v, sums, torch.tensor(next(leftovers)), torch.tensor(next(leftovers))

    def backward(gradient, q, k, v, bias, output, sums, *rest, **keywords):
        assert sums.shape[-1] == 32
        return gradient * 1e20, gradient.clone(), gradient.clone(), None

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(EFFICIENT, forward, "CPU")
        library.impl(f"{EFFICIENT}_backward", backward, "CPU")
        yield


class Attention(nn.Module):
    def __init__(self, bias=None, dropout=0.0):
        super().__init__()
        self.q, self.bias, self.dropout = nn.Parameter(torch.ones(1, 1, 5, 8)), bias, dropout

    def forward(self):
        return getattr(torch.ops.aten, EFFICIENT)(self.q, self.q * 2, self.q * 3, self.bias, True, self.dropout)[0]


def attend(path, factor=1e-10, model=None, **options):
    model = model or Attention()
    with ringdump.attach(model, path, **(OPTIONS | options)):
        (model() * factor).sum().backward()
    return path


def test_padding_is_no_infinity(kernels):
    assert ringdump.nan(attend("run"), strict=True)["verdict"] == "finite"


@pytest.mark.parametrize("data", ["stats", "tensor"])
@pytest.mark.parametrize("has_empty_row", [False, True])
def test_an_overflow_in_the_backward_is_its_own(kernels, data, has_empty_row):
    bias = torch.full((1, 1, 5, 5), -torch.inf).triu() if has_empty_row else None
    answer = ringdump.nan(attend("run", 1e30, Attention(bias), data=data))
    assert (answer["origin"]["op"], answer["certain"]) == (f"aten.{EFFICIENT}_backward.default", True)


def test_repro_gives_the_backward_its_padding(kernels, capsys):
    cli("repro", attend("run", 1e30, data="tensor"), "-o", "out")
    runpy.run_path("out/repro.py")
    assert "As it ran: 0 NaN and 40 infinities" in capsys.readouterr().out


def test_the_random_state_counts_only_with_dropout(kernels):
    same = ringdump.diff(attend("a"), attend("b"))
    assert (same["verdict"], same["notes"]) == ("identical", [])
    assert ringdump.diff("a", attend("doubled", 2e-10))["origin"]["op"] == "aten.mul.Tensor"
    for path, is_random in (("a", False), (attend("dropout", model=Attention(dropout=0.5)), True)):
        records = ringdump.open(path).records(name=f"Attention/{EFFICIENT}", kind="output")
        assert [record["attributes"].get("random", False) for record in records] == [is_random] * (2 + 2 * is_random)


def test_a_copy_of_what_was_not_written_is_no_origin(kernels):
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda copy: copy):
        attend("a"), attend("doubled", 2e-10), attend("overflowing", 1e30)
    assert ringdump.nan("a")["verdict"] == "finite"
    assert ringdump.diff("a", "doubled")["origin"]["op"] == "aten.mul.Tensor"
    assert ringdump.nan("overflowing")["origin"]["op"] == f"aten.{EFFICIENT}_backward.default"


@pytest.mark.parametrize(
    ("operator", "name", "dtype", "given", "shape"),
    [
        ("_efficient_attention_forward", "logsumexp", torch.float32, {"query": torch.ones(1, 7, 2, 8)}, (1, 2, 7)),
        ("_efficient_attention_forward", "logsumexp", torch.float32, {"cu_seqlens_q": torch.ones(3)}, None),
        ("_flash_attention_forward", "softmax_logsumexp", torch.float32, {}, (1, 2, 32)),
        ("_flash_attention_forward", "rng_state", torch.uint64, {"dropout_p": 0.0}, None),
        ("_flash_attention_forward", "rng_state", torch.uint64, {"dropout_p": 0.1}, (1, 2, 32)),
        ("_flash_attention_forward", "unused", torch.uint64, {"dropout_p": 0.1}, None),
        ("_scaled_dot_product_flash_attention_backward", "philox_offset", torch.uint64, {"dropout_p": 0.1}, None),
    ],
)
def test_the_other_kernels(operator, name, dtype, given, shape):
    assert attention.is_fused(compat.schema_of(getattr(torch.ops.aten, operator).default))
    part = attention.written_part(operator, name, torch.empty(1, 2, 32, dtype=dtype), given)
    assert (None if part is None else part.shape) == shape


@pytest.mark.parametrize("is_read", [False, True])
def test_any_workspace_is_the_origin_only_if_nothing_else_explains_its_reader(is_read):
    def run(path, factor):
        model = nn.Identity()
        with ringdump.attach(model, path, **OPTIONS):
            result, workspace = torch.ops.kernel_test.make(model(torch.ones(3)))
            model(torch.ops.kernel_test.use(result * factor, workspace))
        return path

    with torch.library._scoped_library("kernel_test", "DEF") as library:
        library.define("make(Tensor x) -> (Tensor, Tensor)")
        library.define("use(Tensor x, Tensor workspace) -> Tensor")
        library.impl("make", lambda x: (x + 1, torch.full((3,), next(leftovers))), "CPU")
        library.impl("use", lambda x, workspace: x + workspace * is_read, "CPU")
        origin = ringdump.diff(run("a", 2), run("b", 2 if is_read else 3), exact=True)["origin"]
    assert origin["op"] == ("kernel_test.make.default" if is_read else "aten.mul.Tensor")


# Autograd's thread.


class EngineOnThread:
    def __init__(self, pool):
        self.pool, self.engine = pool, torch.autograd.Variable._execution_engine
        self.queue_callback = self.engine.queue_callback

    def run_backward(self, *args, **kwargs):
        modes = [compat.mode_at(i) for i in range(compat.mode_count())]

        def run():
            for mode in modes:
                compat.push_mode(mode)
            try:
                return self.engine.run_backward(*args, **kwargs)
            finally:
                for _ in modes:
                    compat.pop_mode(None)

        return self.pool.submit(run).result()


def penalty_by_grad(model, x):
    return torch.autograd.grad(model(x).sum(), x, create_graph=True)[0]


def penalty_by_backward(model, x):
    model(x).sum().backward(create_graph=True)
    return x.grad


def third_derivative(model, x):
    return torch.autograd.grad(penalty_by_grad(model, x).square().sum(), x, create_graph=True)[0]


@pytest.mark.filterwarnings("ignore:Using backward")
@pytest.mark.parametrize("penalty", [penalty_by_grad, penalty_by_backward, third_derivative])
def test_nodes_that_autograds_thread_made_have_their_modules(monkeypatch, penalty):
    def backward_names(path):
        model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Sigmoid(), nn.Linear(4, 1))
        with ringdump.attach(model, path, **OPTIONS):
            for _ in range(2):
                model.zero_grad()
                penalty(model, torch.ones(2, 4, requires_grad=True)).square().sum().backward()
        names = (record["name"] for record in ringdump.open(path).records(kind="output"))
        # The order of the nodes decides which of them adds up two gradients.
        return Counter(name for name in names if "Backward" in name and not name.endswith(("/add", "/add_")))

    wanted = backward_names("one thread")
    with ThreadPoolExecutor(1) as model_thread, ThreadPoolExecutor(1) as autograd_thread:  # Both count from 0.
        monkeypatch.setattr(torch.autograd.Variable, "_execution_engine", EngineOnThread(autograd_thread))
        assert model_thread.submit(backward_names, "two threads").result() == wanted
    assert "1/TanhBackwardBackward0/mul" in wanted
