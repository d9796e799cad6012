"""Whatever is selected and runs leaves a record or a skip, and no hook breaks a job."""

import copy
import sys
import threading
import warnings

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.func import functional_call, grad, jacrev, jvp, vmap
from torch.jit._script import script
from torch.jit._trace import trace

import ringdump

SMALL = {"arena_size": "16MiB", "staging_size": "1MiB"}
tolerates_warnings = pytest.mark.filterwarnings("ignore::ringdump.DumpWarning")
X = torch.ones(3, 4)


@pytest.fixture(autouse=True)
def warnings_are_errors(request):
    if request.node.get_closest_marker("filterwarnings") is None:
        warnings.simplefilter("error", ringdump.DumpWarning)


def attach(model, **options):
    return ringdump.attach(model, "run", **SMALL, **options)


def records(**query):
    return ringdump.open("run").records(**query)


def names(**query):
    return sorted(record["name"] for record in records(**query))


def skipped():
    return {(e["name"], e["kind"]) for e in ringdump.open("run").events() if e["event"] == "skip"}


def layers():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), nn.Unflatten(-1, (2, 2)), nn.Linear(2, 1))


class Pair(nn.Module):
    def __init__(self, run):
        super().__init__()
        self.a, self.b, self.run = nn.Linear(4, 4), nn.Linear(4, 4), run

    def forward(self, x):
        return self.run(self, x)


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()


@pytest.fixture
def process_group(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [("input", True), ("output", True), ("input", True), ("output", False)]),
        ({"include": "Sequential"}, [("input", True), ("output", True)] * 2),
        ({"capture": "output"}, [("output", True), ("output", False)]),
        ({"include": "0"}, [("input", True), ("input", False)]),
    ],
)
def test_the_models_own_outputs_are_whole_up_to_a_mebibyte(options, expected):
    model = nn.Sequential(nn.ReLU())
    with attach(model, **options):
        model(torch.ones(2**18))
        model(torch.ones(2**18 + 1))
    found = records(name="Sequential")
    assert [(r["kind"], r["has_data"]) for r in found] == expected
    assert all(r["stats"]["max"] == 1 for r in found)


def test_a_model_that_raises_has_its_inputs_once():
    model = Pair(lambda m, x: x @ x)
    with attach(model, keep_last=0), pytest.raises(RuntimeError):
        model(X)
    assert [(r["name"], r["kind"], r["has_data"]) for r in records()] == [("Pair", "input", True)]


def test_a_parent_is_dumped_if_it_has_weights_of_its_own():
    model = nn.Sequential(*[Pair(lambda m, x: m.a(x)) for _ in range(3)])
    model[1].scale = nn.Parameter(torch.ones(1))
    model[2].scales = nn.ParameterList([torch.ones(1)])
    with attach(model, capture="output"):
        model(X)
    assert names() == ["0.a", "1", "1.a", "2", "2.a", "Sequential"]


def test_include_does_not_hide_an_explicit_dump_but_exclude_does():
    model = layers()
    with attach(model, include="0", exclude="secret", capture="output") as d:
        model(X)
        d.dump("loss", 1.0), d.dump("secret", 1.0), ringdump.tap("tapped", X), d.borrow("lent", X)
    assert names() == ["0", "lent", "loss", "tapped"]


@pytest.mark.parametrize("first_step", [0, 2])
def test_a_batch_that_is_dumped_before_its_forward_draws_a_warning(first_step):
    model = layers()
    with pytest.warns(ringdump.DumpWarning, match="'batch'.*step before") as caught, attach(model) as d:
        for step in range(4):
            batch = X * step
            if step >= first_step:
                d.dump("batch", batch)
            loss = model(batch).sum()
            d.dump("loss", loss.detach())
            loss.backward()
            d.dump("norm", model[0].weight.grad.norm())
    assert len(caught) == 1


def test_new_modules_and_parameters_are_followed():
    model = nn.Sequential(nn.LazyLinear(4), nn.Linear(4, 4))
    with attach(model, capture="output,param,param_grad") as d:
        model(X).sum().backward()
        model[1] = nn.Linear(4, 4, bias=False)
        model.append(nn.ReLU())
        nn.utils.parametrizations.weight_norm(model[1])
        model[0].weight = nn.Parameter(torch.ones(4, 4))
        model[0].bias.grad = None
        torch.utils.swap_tensors(model[0].bias, nn.Parameter(torch.ones(4)))
        model(X).sum().backward()
    for kind in ("param", "param_grad"):
        assert names(step=0, kind=kind) == ["0.bias", "0.weight", "1.bias", "1.weight"]
        assert names(step=1, kind=kind) == sorted(name for name, _ in model.named_parameters())
    assert names(step=1, kind="output") == ["0", "1", "2", "Sequential"]
    assert d.summary().skipped == 0
    assert not any(module._forward_hooks for module in model.modules())


def test_a_model_that_is_never_called_as_a_whole_is_followed_too():
    model = nn.ModuleDict({"a": nn.Linear(4, 4), "b": nn.Linear(4, 4)})
    with attach(model, capture="output,param") as d:
        for step in range(3):
            d.step(step)
            model["b"](model["a"](X))
            model["b"] = nn.Linear(4, 4) if step == 0 else model["b"]
    for step in range(3):
        assert names(step=step) == ["a", "a.bias", "a.weight", "b", "b.bias", "b.weight"]


def grow(model, x):
    if not hasattr(model, "c"):
        model.c = nn.ReLU()
    return model.c(x)


@tolerates_warnings
@pytest.mark.parametrize(
    ("run", "call", "expected"),
    [
        (grow, lambda m: m(X), {"c"}),
        (lambda m, x: nn.functional.linear(m.a(x), m.b.weight), lambda m: m(X), set()),
        (lambda m, x: m.a(x), lambda m: m(X), set()),
        (lambda m, x: torch.distributions.Normal(m.a(x), 1), lambda m: m(X), {"Pair"}),
        (lambda m, x: m.a(x), lambda m: copy.deepcopy(m)(X), {"ringdump"}),
    ],
    ids=["made within", "functional", "idle", "opaque", "never seen"],
)
def test_only_a_module_that_ran_unseen_is_a_skip(run, call, expected):
    model, trace_function = Pair(run), sys.gettrace()
    with attach(model, capture="output"):
        call(model)
        assert sys.gettrace() is trace_function
    assert {name for name, _ in skipped()} == expected


@pytest.mark.parametrize("capture", ["output,grad_output", "input,output,grad_output"])
@pytest.mark.parametrize("how", ["forward", "by class", "bound earlier", "root"])
def test_a_direct_call_of_forward_is_recorded_at_whichever_step(how, capture):
    model = Pair(None)
    ways = {"forward": lambda x: model.b.forward(x), "by class": lambda x: nn.Linear.forward(model.b, x)}
    ways |= {"bound earlier": model.b.forward, "root": model.b}
    for path in ("plain", "run"):
        with ringdump.attach(model, path, capture=capture, **SMALL):
            for step in range(5):
                is_direct = path == "run" and step == 3
                second = ways[how] if is_direct else model.b
                model.run = lambda m, x, second=second: second(m.a(x))
                (model.forward if is_direct and how == "root" else model)(X).sum().backward()
    assert ringdump.diff("plain", "run", exact=True)["verdict"] == "identical"
    assert "_rd_original" not in nn.Linear.forward.__code__.co_varnames


@pytest.mark.parametrize("capture", [None, "input,output"])
@pytest.mark.parametrize("norm_first", [False, True])
def test_a_transformer_layer_keeps_its_fused_path_and_its_results(capture, norm_first):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True, norm_first=norm_first)
    model, x = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False), torch.randn(3, 5, 16)

    def both_modes():
        trained = model.train()(x).detach()
        with torch.no_grad():
            return trained, model.eval()(x)

    expected = both_modes()
    with attach(model, capture=capture) as d:
        torch.testing.assert_close(both_modes(), expected, rtol=0, atol=0)
    assert d.summary().skipped == 0
    assert "layers.1.linear2" in names(step=0, kind="output")
    assert "TransformerEncoder" in names(step=1, kind="output")


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_a_layer_with_helper_children_is_recorded():
    from torch.ao.quantization import quantize_dynamic

    model = quantize_dynamic(layers(), {nn.Linear})
    with attach(model, capture="output") as d:
        model(X)
    assert (names(), d.summary().skipped) == (["0", "1", "2", "Sequential"], 0)


@tolerates_warnings
@pytest.mark.parametrize("whole", [False, True])
def test_the_inside_of_torchscript_is_a_skip(whole):
    inner = script(layers())
    model = inner if whole else nn.Sequential(inner)
    with attach(model):
        model(X).sum().backward()
    prefix = "" if whole else "0."
    assert {name for name, _ in skipped()} == {prefix + name for name in "012"}
    assert len(records(kind="param_grad")) == 4


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("how", ["wrapper", "in place", "function"])
def test_code_that_was_compiled_earlier_is_recorded(how):
    model = Pair(lambda m, x: m.b(m.a(x)))
    model.b, call = layers(), model
    if how == "wrapper":
        model.b = torch.compile(Pair(lambda m, x: m.a(x)), backend="eager")
    elif how == "in place":
        model.b = Pair(lambda m, x: m.a(x))
        model.b.compile(backend="eager")
    else:
        call = torch.compile(lambda x: model(x), backend="eager")
    call(X)
    with attach(model):
        call(X).sum().backward()
    assert ("a" if how == "function" else "b.a") in names(kind="grad_output")
    assert not skipped()


def clip_and_step(parameter):
    parameter.grad.clamp_(max=2)
    torch.optim.SGD([parameter], 0.1).step()
    parameter.grad = None


def update_by_hand(parameter):
    parameter.data.sub_(parameter.grad)
    parameter.grad.zero_()


def only_clip(parameter):
    parameter.grad.clamp_(max=2)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize(("hook", "expected"), [(clip_and_step, 2), (update_by_hand, 3), (only_clip, 2)])
def test_param_grad_is_what_the_optimizer_gets(hook, expected, early, grouped, request):
    if grouped:
        request.getfixturevalue("process_group")
    model = nn.Linear(4, 1)
    if early:
        model.bias.register_post_accumulate_grad_hook(hook)
    with attach(model):
        if not early:
            model.bias.register_post_accumulate_grad_hook(hook)
        model(X).sum().backward()
    assert len(records(name="bias")) == 1
    assert ringdump.open("run").get("bias", kind="param_grad").tolist() == [expected]


@pytest.mark.usefixtures("process_group")
def test_a_process_group_that_the_model_does_not_use_loses_no_gradient():
    model = nn.ModuleDict({"a": nn.Linear(4, 1)})
    with attach(model):
        model["a"](X).sum().backward()
    assert names(kind="param_grad") == ["a.bias", "a.weight"]


def labels():
    return [record.get("attributes") or {} for record in records(name="bias")]


@pytest.mark.parametrize("to_none", [False, True])
def test_a_sum_of_several_passes_says_how_many(to_none):
    model = nn.Linear(4, 1)
    with attach(model) as d:
        for _ in range(2):
            d.step()
            model.zero_grad(to_none)
            for _ in range(3):
                model(X).sum().backward()
    assert labels() == [{}, {"accumulated": 2}, {"accumulated": 3}] * 2


@pytest.mark.usefixtures("process_group")
def test_a_sum_that_is_not_reduced_yet_is_labelled():
    model = nn.Linear(4, 1)
    with attach(model) as d:
        wrapper = nn.parallel.DistributedDataParallel(model)
        for _ in range(2):
            d.step()
            model.zero_grad()
            with wrapper.no_sync():
                wrapper(X).sum().backward()
            wrapper(X).sum().backward()
    assert labels() == [{"partial": "not reduced between ranks yet"}, {"accumulated": 2}] * 2


def weights_of(model):
    return {name: value.detach() for name, value in model.named_parameters()}


def with_fake_tensors(model):
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        return torch.tensor(model(torch.ones(3, 4)).shape).shape


def exported(model, strict):
    program = torch.export.export(model, (X,), strict=strict)
    assert "ringdump" not in str(program.graph)
    return program.module()(X)


def nested(model, layout):
    return model[0](torch.nested.nested_tensor([X, X[:2]], layout=layout, requires_grad=True)).unbind()


def branch(model):
    return torch.cond(X.sum() > 0, lambda x: model(x), lambda x: model(x) * 2, (X,))


class Subclass(torch.Tensor):
    pass


# Each job, and whether it computes values that no hook can see.
JOBS = {
    "vmap": (lambda m: vmap(m)(X), True),
    "grad": (lambda m: grad(lambda w: functional_call(m, w, (X,)).sum())(weights_of(m)), True),
    "jacrev": (lambda m: jacrev(m)(X), True),
    "jvp": (lambda m: jvp(m, (X,), (X,)), True),
    "compiled vmap": (lambda m: torch.compile(vmap(m), backend="aot_eager", fullgraph=True)(X), True),
    "functional_call": (lambda m: functional_call(m, weights_of(m), (X,)), False),
    "jagged": (lambda m: nested(m, torch.jagged), True),
    "nested": (lambda m: nested(m, torch.strided), True),
    "subclass": (lambda m: m(X.as_subclass(Subclass)).as_subclass(torch.Tensor), False),
    "cond": (branch, True),
    "export": (lambda m: exported(m, False), False),
    "strict export": (lambda m: exported(m, True), False),
    "trace": (lambda m: trace(m, X)(X), True),
    "script": (lambda m: script(m)(X), False),
    "script of a copy": (lambda m: script(copy.deepcopy(m))(X), False),
    "fx": (lambda m: torch.fx.symbolic_trace(m)(X).shape, None),
    "make_fx": (lambda m: torch.fx.experimental.proxy_tensor.make_fx(m)(X)(X), True),
    "fake": (with_fake_tensors, False),
    "meta": (
        lambda m: functional_call(m, {k: v.to("meta") for k, v in weights_of(m).items()}, X.to("meta")).shape,
        False,
    ),
}


@tolerates_warnings
@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("name", JOBS)
def test_a_hook_never_breaks_a_job(name):
    job, is_unseen = JOBS[name]
    expected, model = job(layers()), layers()
    torch.compiler.reset()
    with attach(model, capture="input,output,grad_input,grad_output,param,param_grad") as d:
        model(X)
        torch.testing.assert_close(job(model), expected, rtol=0, atol=0)
    if is_unseen is not None:
        assert (d.summary().skipped > 0) == is_unseen


def test_each_threads_call_is_a_step_of_its_own():
    barrier = threading.Barrier(3)

    def meet(model, x):
        y = model.a(x)
        barrier.wait(30)
        return model.b(y)

    model = Pair(meet)
    with attach(model, capture="input,output", every=2):
        threads = [threading.Thread(target=model, args=(X * number,)) for number in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    run = ringdump.open("run")
    for step in (0, 2):
        assert names(step=step) == ["Pair", "Pair", "a", "a", "b", "b"]
        assert (run.get("a", step, kind="output") == run.get("b", step, kind="input")).all()


@pytest.mark.parametrize("family", ["Llama", "T5", "Mixtral"])
def test_a_transformers_model_gives_no_skip_and_no_warning(family):
    import transformers

    tokens = torch.tensor([[1, 2, 3]])
    if family == "T5":
        config = transformers.T5Config(vocab_size=9, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
        config.decoder_start_token_id = 0
        model = transformers.T5ForConditionalGeneration(config)
    else:
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 9}
        config = getattr(transformers, f"{family}Config")(num_attention_heads=2, num_key_value_heads=2, **sizes)
        model = getattr(transformers, f"{family}ForCausalLM")(config)
    with attach(model) as d:
        for _ in range(2):
            loss = model(input_ids=tokens, labels=tokens).loss
            loss.backward()
        model.generate(tokens, max_new_tokens=2)
    root = {r["attributes"]["path"]: r for r in records(name=type(model).__name__, step=1, kind=["input", "output"])}
    assert {"input_ids", "labels", "loss", "logits"} <= set(root)
    assert ringdump.open("run").get(type(model).__name__, 1, kind="output", index=0) == loss.item()
    assert d.summary().skipped == 0
