"""The records that say which token each row is, and storing only some rows."""

import contextlib
import json
import sys

import numpy as np
import pytest
import torch
from conftest import cli
from torch import nn

import ringdump
from ringdump._rows import table_of
from ringdump._torch.opening import open_attached
from ringdump._torch.rows import NO_ROWS, Selection

pytestmark = pytest.mark.filterwarnings("error::ringdump.DumpWarning")


def stored(name, path="run", index=None, **filters):
    run = ringdump.open(path)
    return [run.get(record) for record in run.records(name=name, **filters) if index in (None, record["index"])]


def tables(path="run", index=0):
    return [table.tolist() for table in stored("rows", path, index=index)]


def ids(path="run"):
    return [json.loads(bytes(text)) for text in stored("rows", path, index=3)]


def tiny():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(20, 4), nn.Linear(4, 4), nn.Tanh())


def test_rows_by_hand():
    with ringdump.Dumper("run") as d:
        d.rows([[4], [2]], [[-1, 0], [0, 1]], [[0, 7], [8, 9]], ids=["two", 4])
        d.rows([4, 2], [1, 2], sampled=True)
        assert d.step() == 1
        with pytest.raises(ValueError, match="1 ids for 2 sequences"):
            d.rows([0, 1], 0, ids=["a"])
        with pytest.raises(ValueError, match=r"sequences \[2\], positions \[3\]"):
            d.rows([0, 1], [0, 1, 2])
        with pytest.raises(ValueError, match="no model is attached"):
            d.samples(["a"])
        with pytest.raises(TypeError, match="positions has integers"):
            d.rows(0, [0.5])
        for unreadable in (2**63, "a\0", "\ud800", "é" * 2049):
            with pytest.raises(ValueError, match=r"64-bit|UTF-8"):
                d.rows(0, 0, ids=[unreadable])
    assert tables() == [[[[4, -1, 0], [4, 0, 7]], [[2, 0, 8], [2, 1, 9]]]]
    assert tables(index=2) == [[[4, 1, -1], [2, 2, -1]]]
    assert ids() == [{"2": "two", "4": 4}]


@pytest.mark.parametrize("compiled", [False, True])
def test_an_adapter_selects_rows(compiled):
    model, tokens = tiny(), torch.arange(6).reshape(2, 3)
    d, _, attached = open_attached(model, "run", include="1")
    attached.rows.is_stated = True
    call = torch.compile(model, backend="aot_eager", fullgraph=True) if compiled else model
    with d:
        for selection in (None, Selection((2, 3), torch.tensor([4, 1])), NO_ROWS, Selection((2, 3), slice(1, 3))):
            d.step()
            attached.rows.select(selection)
            output = call(tokens)
            attached.rows.select(None)  # The gradient has the rows of its forward.
            output.sum().backward()
        attached.rows.taken_in(table_of(5, [2]), ids={5: "five"}, cached=table_of(5, [0, 1]), reloads=3)
    for kind in ("output", "grad_output"):
        whole, picked, sliced = stored("1", kind=kind)
        assert np.array_equal(picked, whole.reshape(6, 4)[[4, 1]])
        assert np.array_equal(sliced, whole.reshape(6, 4)[1:3])
    records = ringdump.open("run").records(name="1", kind="output")
    assert [record["attributes"].get("stored") for record in records] == [None, {"rows": True}, {"rows": True}]
    rows = ringdump.open("run").records(kind="rows")
    assert [record["index"] for record in rows] == [3, 1, 0]
    assert rows[-1]["attributes"] == {"reloads": 3}


@pytest.fixture(scope="module")
def llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=20, pad_token_id=0, eos_token_id=None, **sizes)).eval()


PROMPTS, MASK = torch.tensor([[0, 5, 6], [7, 8, 9]]), torch.tensor([[0, 1, 1], [1, 1, 1]])
PADDED = [[[0, -1, 0], [0, 0, 5], [0, 1, 6]], [[1, 0, 7], [1, 1, 8], [1, 2, 9]]]


def places(path="run"):
    return [[[row[:2] for row in rows] for rows in table] for table in tables(path)]


def test_padded_and_packed_batches(llama):
    packed = torch.tensor([[3, 4, 5, 6]])
    with ringdump.attach(llama, "run", include="lm_head", kinds="output") as d, torch.no_grad():
        d.samples(["a", 7])
        llama(PROMPTS, MASK, position_ids=torch.zeros_like(PROMPTS))
        llama(inputs_embeds=torch.ones(1, 2, 8), attention_mask=torch.tensor([[True, False]]))
        d.samples(torch.tensor([10, 11]))
        llama(packed, position_ids=torch.tensor([[5, 7, 9, 0]]), use_cache=False)
        llama(packed, cu_seq_lens_q=torch.tensor([0, 2, 4], dtype=torch.int32))
        llama(packed, torch.zeros(1, 1, 4, 4))  # This mask does not say what is padding.
    assert tables() == [
        PADDED,
        [[[2, 0, -1], [2, -1, -1]]],
        [[[3, 0, 3], [3, 1, 4], [3, 2, 5], [4, 0, 6]]],
        [[[7, 0, 3], [7, 1, 4], [8, 0, 5], [8, 1, 6]]],
    ]
    assert ids() == [{"0": "a", "1": 7}, {"3": 10, "4": 11}]


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generate_keeps_the_sequences_through_unselected_steps(llama, cache):
    with ringdump.attach(llama, "run", include="lm_head", steps="2|5") as d:
        d.samples(["a", "b"])
        made = llama.generate(
            PROMPTS, attention_mask=MASK, max_new_tokens=3, do_sample=False, cache_implementation=cache
        )
        llama.generate(PROMPTS[1:], max_new_tokens=3, do_sample=False, cache_implementation=cache)
    assert tables()[0] == [[[0, 3, made[0, 4]]], [[1, 4, made[1, 4]]]]
    assert places()[1] == [[[2, 4]]]
    assert ids() == [{"0": "a", "1": "b"}]


def test_a_model_that_is_called_without_the_attached_one(llama):
    holder = nn.ModuleDict({"policy": llama})
    with ringdump.attach(holder, "run", include="*.lm_head", padding=False) as d, torch.no_grad():
        for _ in range(2):
            d.step()
            llama(PROMPTS, attention_mask=MASK)
    assert [[row[1:] for row in table] for table in tables()] == [[[0, 5], [1, 6], [0, 7], [1, 8], [2, 9]]] * 2
    assert [logits.shape for logits in stored("policy.lm_head")] == [(5, 20)] * 2
    assert "_rd_slot" not in vars(llama)


def test_a_model_that_is_given_its_tokens_in_a_dict(llama):
    class Encoder(nn.ModuleDict):
        def forward(self, features):
            return self["body"](**features).logits.mean(1)

    model = Encoder({"body": llama})
    with ringdump.attach(model, "run", include="*.lm_head", padding=False) as d, torch.no_grad():
        for names in ("ab", "cd"):
            d.samples(list(names))
            model({"input_ids": PROMPTS, "attention_mask": MASK})
    origin = ringdump.open("run").rows("body.lm_head").origin(slice(None))
    assert origin["token"].tolist() == [5, 6, 7, 8, 9] * 2
    assert "".join(origin["sample"]) == "aabbbccddd"


def test_a_text_among_the_arguments_is_no_offset():
    class Lens(Masked):
        def forward(self, idx, return_type, attention_mask):
            return self.body(idx)

    model = Lens()
    with ringdump.attach(model, "run"):
        model(PROMPTS, "logits", MASK)
    assert tables() == [PADDED]


def test_an_embedding_does_not_speak_for_the_model_around_it():
    class Lookup(nn.Module):
        def forward(self, input_ids):
            return input_ids[..., None].float()

    class Bridge(nn.Sequential):
        def forward(self, features):
            return self[0](features["ids"]) * features["mask"][..., None]

    model = Bridge(Lookup())
    with ringdump.attach(model, "run"):
        model({"ids": PROMPTS, "mask": MASK})
    assert ringdump.open("run").names == ["Bridge", "0"]


def test_a_cache_that_the_model_made(llama):
    with ringdump.attach(llama, "run", include="lm_head"), torch.no_grad():
        cache = llama(PROMPTS, MASK, use_cache=True, return_dict=False)[1]
        llama(PROMPTS[:, 2:], None, None, cache)
    assert places()[1] == [[[0, 2]], [[1, 3]]]


@pytest.mark.parametrize(("options", "positions"), [({"num_beams": 2}, [3]), ({"use_cache": False}, [0, 1, 2, 3])])
def test_sequences_that_cannot_be_followed_are_new(llama, options, positions):
    from transformers import Cache

    reorder = Cache.reorder_cache
    with ringdump.attach(llama, "run", include="lm_head"):
        llama.generate(PROMPTS[1:], max_new_tokens=2, do_sample=False, **options)
    first, second = (np.array(table) for table in tables())
    assert second[..., 0].min() > first[..., 0].max()
    assert second[0, :, 1].tolist() == positions
    assert Cache.reorder_cache is reorder


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = tiny()

    def forward(self, idx, targets=None, attention_mask=None, start=None):
        return self.body(idx)


def test_a_plain_model_compiles_once():
    graphs, model = [], Masked()

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    def compiled(*args, **kwargs):
        return model(*args, **kwargs)

    with ringdump.attach(model, "run", every=2):
        for _ in range(3):
            compiled(PROMPTS, PROMPTS, attention_mask=MASK)
    assert len(graphs) == 1
    assert tables() == [PADDED, np.add(PADDED, [4, 0, 0]).tolist()]
    assert ringdump.open("run").records()[0]["kind"] == "rows"


def test_rows_wait_in_the_flight_recorder():
    model = tiny()
    with ringdump.attach(model, "run", keep_last=0) as d:
        model(PROMPTS)
        model(PROMPTS)
        d.trigger()
    run = ringdump.open("run")
    assert run.get("rows", step=1)[..., 2].tolist() == PROMPTS.tolist()
    with pytest.raises(KeyError, match="statistics"):
        run.get("rows", step=0)


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ({}, {"start": 3}),
        ({"data": "stats"}, {}),
        ({"exclude": "rows"}, {}),
        ({"capture": "param"}, {}),
        ({"kinds": "param_grad"}, {}),
    ],
)
def test_no_rows(options, arguments):
    model = Masked()
    with ringdump.attach(model, "run", **options):
        model(PROMPTS, **arguments).sum().backward()
    assert "rows" not in ringdump.open("run").names


def test_mistakes_with_ids_and_patterns_are_reported():
    model = Masked()
    with pytest.warns(ringdump.DumpWarning) as caught, ringdump.attach(model, "run", include=["body.1", "*ws"]) as d:
        with pytest.raises(TypeError, match="a text or an integer"):
            d.samples([0.5])
        d.samples(["only one"])
        model(PROMPTS)
    said = "\n".join(str(warning.message) for warning in caught)
    assert "given 1 ids, and the model's next call has 2 sequences" in said
    assert '"*ws" matched nothing' in said
    assert (len(tables()), ids()) == (1, [])


def attributes(name, **filters):
    return [record["attributes"].get("stored") for record in ringdump.open("run").records(name=name, **filters)]


def top_two(output):
    output.mul_(2)
    return output.topk(2)


@pytest.mark.parametrize("compiled", [False, True])
def test_storing_less(compiled):
    model = Masked()
    call = torch.compile(lambda *args, **kwargs: model(*args, **kwargs), backend="aot_eager", disable=not compiled)
    with ringdump.attach(model, "run", padding=False, dtype="bf16", transform={"*.1": top_two}):
        output = call(PROMPTS, attention_mask=MASK)
        output.sum().backward()
    real = MASK.bool()
    hidden = model.body[:2](PROMPTS)
    assert torch.equal(output, hidden.tanh())
    assert tables() == [PADDED[0][1:] + PADDED[1]]
    run, expected = ringdump.open("run"), (2 * hidden[real]).topk(2)
    assert torch.equal(run.get("body.2", framework="torch"), output[real].bfloat16())
    assert torch.equal(run.get("body.1", framework="torch"), expected.values.bfloat16())
    assert torch.equal(run.get("body.1", index=1, framework="torch"), expected.indices)
    assert attributes("body.1", kind="output") == [
        {"function": "top_two", "rows": True, "from": "F32"},
        {"function": "top_two", "rows": True},
    ]
    assert run.get("body.1", kind="grad_output").shape == (5, 4)
    assert run.get("body.1.weight", kind="param_grad").dtype == np.float32


@pytest.mark.parametrize(("dtype", "overflows"), [(torch.float16, True), (torch.bfloat16, False)])
def test_narrowing_makes_no_infinity(dtype, overflows):
    model, least = nn.Identity(), torch.finfo(torch.float32).min
    loss = pytest.warns(ringdump.DumpWarning) if overflows else contextlib.nullcontext()
    with loss, ringdump.attach(model, "run", dtype=dtype, capture="output"):
        model(torch.tensor([1, least, torch.inf, torch.nan]))
    run = ringdump.open("run")
    expected = [1, torch.finfo(dtype).min, np.inf, np.nan]
    np.testing.assert_array_equal(run.get("Identity").astype(np.float32), expected)
    skips = [event["message"] for event in run.events() if event["event"] == "skip"]
    assert skips == ["values beyond the range of F16 were stored as its largest, at step 0"] * overflows


def test_a_transform_may_call_the_model_and_may_fail():
    model = tiny()
    transform = {"0": lambda output: model[1](output), "2": lambda output: 1 / 0}
    with pytest.warns(ringdump.DumpWarning), ringdump.attach(model, "run", transform=transform), torch.no_grad():
        model(PROMPTS)
    (lens,), (own,) = stored("0"), stored("1")
    assert np.array_equal(lens, own)
    (skip,) = [event for event in ringdump.open("run").events() if event["event"] == "skip"]
    assert (skip["name"], skip["message"]) == (
        "2",
        "the transform <lambda> failed: ZeroDivisionError: division by zero",
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "int8"}, "dtype is bf16, f16 or f32"),
        ({"padding": "no"}, "padding is True or False"),
        ({"transform": len}, "transform is a dict"),
        ({"transform": {"head": len}}, "'head', which matches no module"),
        ({"padding": False, "replay": True}, "compare whole tensors"),
    ],
)
def test_bad_ways_to_store(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ringdump.attach(tiny(), "run", **options)


def test_the_launcher_stores_less():
    script = "import torch; torch.nn.Embedding(3, 2)(torch.tensor([[0, 1]]))"
    cli("run", "-o", "run", "--set", "padding=False", "--set", "dtype=BF16", "--", sys.executable, "-c", script)
    assert attributes("Embedding", kind="output") == [{"rows": True, "from": "F32"}]
    assert "bf16" in cli("run", "-o", "other", "--set", "dtype=int8", "--", "true", status=2).stderr


def test_selected_rows_keep_their_place_among_the_features():
    class Half(Masked):
        def forward(self, idx, attention_mask):
            return ringdump.place(self.body(idx), (2, 3, 8), offset=(0, 0, 4))

    model = Half()
    with ringdump.attach(model, "run", padding=False):
        model(PROMPTS, MASK)
    (record,) = ringdump.open("run").records(name="Half", kind="output")
    assert record["attributes"]["shard"] == {"shape": [5, 8], "offset": [0, 4]}
