"""A trainer in the manner of TRL's with PEFT: its head is fused, and its reference is itself with the adapter off."""

import numpy as np
import pytest
from toy_engine import dump_rows, dumper

import ringdump

torch = pytest.importorskip("torch")
nn = torch.nn
BATCH, PROMPT, LENGTH, WIDTH, WORDS = 3, 4, 9, 48, 50


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.base, self.down, self.up = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 4), nn.Linear(4, WIDTH, False)
        nn.init.zeros_(self.up.weight)
        self._active_adapter, self._disable_adapters = ["default"], False

    def forward(self, x):
        return self.base(x) if self._disable_adapters else self.base(x) + self.up(self.down(x))


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix, self.last = nn.Embedding(WORDS, WIDTH), Adapted(), nn.Linear(WIDTH, WIDTH)
        self.head = nn.Parameter(torch.randn(WIDTH, WORDS))

    def forward(self, input_ids, temperature=1.0):
        scores = (self.last(self.mix(self.embed(input_ids))) @ self.head / temperature).log_softmax(-1)[:, :-1]
        return {"log_probs": scores.gather(2, input_ids[:, 1:, None])[..., 0], "entropy": -scores.mean(-1)}


class Wrapper(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Language()

    def forward(self, input_ids):
        return self.inner(input_ids)


def generate(d, model, ids, step, temperature):
    """An engine that has merged the adapter takes in one position a step."""
    hidden = {"embed": model.embed(ids)}
    hidden["mix"] = model.mix(hidden["embed"])
    hidden["last"] = model.last(hidden["mix"])
    scores = model(ids, temperature)["log_probs"]
    for end in range(PROMPT, LENGTH):
        d.step(step * LENGTH + end)
        positions = list(range(0 if end == PROMPT else end - 1, end))
        rows = [(step * BATCH + i, p, int(ids[i, p])) for i in range(BATCH) for p in positions]
        dump_rows(d, "engine", 0, rows, {"reloads": step})
        for name, x in hidden.items():
            d.dump(name, x[:, positions].flatten(0, 1), kind="output", model="engine")
        dump_rows(d, "engine", 2, [(step * BATCH + i, end, int(ids[i, end])) for i in range(BATCH)])
        d.dump("logprobs", scores[:, end - 1], model="engine", attributes={"role": "logprobs", "mode": "processed"})
        d.dump("heat", np.full(BATCH, temperature, "f4"), model="engine", attributes={"role": "temperature"})


def train(merges=True, temperature=1.0):
    torch.manual_seed(0)
    model, served = Wrapper(), Language()
    optimizer = torch.optim.SGD(model.inner.mix.up.parameters(), 0.01)
    vars(served.mix)["_disable_adapters"] = not merges
    with dumper("engine") as e, ringdump.attach(model, "trainer", optimizer=optimizer):
        for step in range(2):
            ids = torch.randint(WORDS, (BATCH, LENGTH))
            served.load_state_dict(model.inner.state_dict())
            with torch.no_grad():
                generate(e, served, ids, step, temperature)
                vars(model.inner.mix)["_disable_adapters"] = True
                model(ids)
                vars(model.inner.mix)["_disable_adapters"] = False
            model(ids)["log_probs"].sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    return ringdump.diff("trainer", "engine", match="values")


def test_a_reference_that_scores_first_is_left_out():
    answer = train()
    assert answer["verdict"] == "close", answer["summary"]
    assert (answer["logprobs"]["from"], answer["logprobs"]["count"]) == ("tensor", 2 * BATCH * (LENGTH - PROMPT))
    assert "Calls of A without the policy's adapters were left out: 2." in answer["summary"]


def test_an_engine_that_agrees_only_with_the_reference_is_found():
    answer = train(merges=False)
    assert (answer["first"]["name"], answer["first"]["step"]) == ("inner.mix", 1), answer["summary"]
    assert "adapters on" in " ".join(answer["hints"])


def test_another_temperature_is_found_with_no_logits():
    answer = train(temperature=0.7)
    assert (answer["verdict"], answer["first"]["difference"]["reason"]) == ("different", "logprobs")
    assert "temperature of 0.7" in " ".join(answer["hints"])


def test_a_call_of_the_wrapped_model_has_rows():
    model, ids = Wrapper(), torch.arange(6).view(2, 3)
    with ringdump.attach(model, "run"), torch.no_grad():
        model(ids)
        model.inner(ids + 1)
    tables = [ringdump.open("run").get("rows", kind="rows", call=call) for call in (0, 1)]
    assert [table[..., 2].tolist() for table in tables] == [ids.tolist(), (ids + 1).tolist()]
