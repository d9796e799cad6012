"""The toy transformer as an inference engine and as its trainer, each with rows as docs/format.md describes them."""

import json
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from toy_port import VOCABULARY, forward, make_weights

import ringdump

WEIGHTS = make_weights(layers=3)


class Rollout(NamedTuple):
    id: str
    prompt: int  # So many of the tokens were given.
    tokens: tuple[int, ...]


def make_rollouts(seed, prompts=3, samples=2):
    random = np.random.default_rng(seed)
    system = random.integers(1, VOCABULARY, 3).tolist()
    rollouts = []
    for prompt in (system + random.integers(1, VOCABULARY, random.integers(2, 7)).tolist() for _ in range(prompts)):
        for _ in range(samples):
            tokens = prompt + random.integers(1, VOCABULARY, random.integers(6, 10)).tolist()
            rollouts.append(Rollout(f"r{seed}-{len(rollouts)}", len(prompt), tuple(tokens)))
    return rollouts


def trained(seed, part=""):
    random = np.random.default_rng(seed)
    return {name: x * random.normal(1, 0.1 * (part in name), x.shape).astype("f4") for name, x in WEIGHTS.items()}


def to_bf16(_, x):
    return ((x.astype("f4").view("u4") + 0x8000) & 0xFFFF0000).view("f4")


def run_model(tokens, weights=WEIGHTS, **options):
    return {name: x[0] for name, x in forward(weights, np.array([tokens]), **options).items() if name != "input_ids"}


def logprobs_of(logits, tokens, temperature=1.0):
    scaled = logits.astype("f8") / temperature
    return (scaled[np.arange(len(tokens)), tokens] - np.log(np.exp(scaled).sum(-1))).astype("f4")


def dumper(path, **options):
    return ringdump.Dumper(path, arena_size="8MiB", staging_size="1MiB", **options)


def dump_rows(d, model, index, rows, attributes=None):
    d.dump("rows", np.array(rows, "i8"), kind="rows", index=index, model=model, attributes=attributes)


def dump_ids(d, model, ids):
    d.dump("rows", np.frombuffer(json.dumps(ids).encode(), "u1"), kind="rows", index=3, model=model)


def fused(tensors):
    """By name and index. A layer gives its last result and the residual apart."""
    outputs = {}
    for name, x in tensors.items():
        layer, _, part = name.rpartition(".")
        if part in ("v", "up"):
            parts = "qkv" if part == "v" else ("gate", "up")
            outputs[f"{layer}.{'_'.join(parts)}", 0] = np.concatenate([tensors[f"{layer}.{p}"] for p in parts], -1)
        elif part == "out":
            outputs[name, 0], outputs[name, 1] = tensors[f"{layer}.down"], x - tensors[f"{layer}.down"]
        elif part not in ("q", "k", "gate", "active", "logits"):
            outputs[name, 0] = x
    return outputs


def schedule(rollouts, random, budget, cached, preempts):
    """Gives the rollouts and positions of each pass."""
    done = {i: cached * (i > 0) for i in range(len(rollouts))}
    preempted = set(done) if not preempts else set()
    while done:
        rows = []
        for i in random.permutation(list(done)).tolist():
            if i not in preempted and done[i] == rollouts[i].prompt + 2:
                preempted.add(i)
                rows += [(i, position) for position in range(done[i])]
            count = max(min(rollouts[i].prompt - done[i], budget - len(rows)), 1)
            rows += [(i, done[i] + more) for more in range(count)]
            done[i] += count
            if done[i] == len(rollouts[i].tokens) - 1:
                del done[i]
            if len(rows) >= budget:
                break
        yield rows


class Engine:
    def __init__(self, d, keeps=lambda name: True, temperature=1.0, mode="raw", logits=False, attributes=None):
        self.d, self.keeps, self.temperature, self.mode, self.logits = d, keeps, temperature, mode, logits
        self.attributes, self.step, self.first = attributes, 0, 0

    def generate(self, rollouts, *, seed=0, budget=64, cached=0, preempts=False, reloads=0, **model):
        results = [run_model(rollout.tokens, **model) for rollout in rollouts]
        outputs = [fused(tensors) for tensors in results]
        for rows in schedule(rollouts, np.random.default_rng(seed), budget, cached, preempts):
            self.d.step(self.step)
            self.step += 1
            dump_ids(self.d, "engine", {self.first + i: rollouts[i].id for i, _ in rows})
            if hits := [(i, p) for i, start in rows if i and start == cached for p in range(cached)]:
                self.rows(1, rollouts, hits)
            self.rows(0, rollouts, rows, {"reloads": reloads})
            for name, index in outputs[0]:
                if self.keeps(name):
                    x = np.stack([outputs[i][name, index][p] for i, p in rows])
                    self.d.dump(name, x, kind="output", index=index, model="engine", attributes=self.attributes)
            if ends := [(i, p + 1) for i, p in dict(rows).items() if p + 1 >= rollouts[i].prompt]:
                self.rows(2, rollouts, ends)
                logits = np.stack([results[i]["logits"][p - 1] for i, p in ends])
                self.sample(logits, [rollouts[i].tokens[p] for i, p in ends])
        self.first += len(rollouts)

    def rows(self, index, rollouts, rows, attributes=None):
        dump_rows(self.d, "engine", index, [(self.first + i, p, rollouts[i].tokens[p]) for i, p in rows], attributes)

    def sample(self, logits, tokens):
        tensors = {"logits": logits} if self.logits else {}
        tensors["logprobs"] = logprobs_of(logits, tokens, self.temperature if self.mode == "processed" else 1)
        tensors["logprobs"] *= np.float32(1 + 2e-7)  # Two programs never round alike.
        tensors["temperature"] = np.full(len(tokens), self.temperature, "f4")
        for number, (role, x) in enumerate(tensors.items()):
            self.d.dump(f"s{number}", x, model="engine", attributes={"role": role, "mode": self.mode})


def cells_of(rollouts, padding):
    """A grid of pairs of a rollout and a position, which is -1 for padding."""
    if padding == "packed":
        return [[(i, p) for i, r in enumerate(rollouts) for p in range(len(r.tokens))]]
    longest, longest_prompt = max(len(r.tokens) for r in rollouts), max(r.prompt for r in rollouts)
    starts = [
        {"right": 0, "left": longest - len(r.tokens), "both": longest_prompt - r.prompt}[padding] for r in rollouts
    ]
    length = max(start + len(r.tokens) for start, r in zip(starts, rollouts, strict=True))
    return [
        [(i, c - start if 0 <= c - start < len(rollouts[i].tokens) else -1) for c in range(length)]
        for i, start in enumerate(starts)
    ]


def lay_out(layout, rollouts, cells, values):
    """`values` has a list for each rollout, with the log-probability of each token but the first."""
    completions = [x[r.prompt - 1 :] for x, r in zip(values, rollouts, strict=True)]
    if layout == "completions":
        return np.stack([np.pad(x, (0, max(map(len, completions)) - len(x))) for x in completions])
    if layout in ("flat", "followers"):
        return np.concatenate(completions if layout == "flat" else values)
    grid = np.array([[values[i][p - 1] if p > 0 else 0 for i, p in row] for row in cells], "f4")
    return grid[:, 1:] if layout == "grid" else np.roll(grid, -1, 1)


class Trainer:
    def __init__(self, d, keeps=lambda name: True, padding="right", layout="grid", attributes=None, role=None):
        self.d, self.keeps, self.padding, self.layout, self.attributes = d, keeps, padding, layout, attributes
        self.counts = defaultdict(int)
        self.role = role and {"role": role}

    def score(self, rollouts, *, step=0, name="policy", temperature=1.0, spoil=lambda x: x, last_logits=0, **model):
        """Gives the log-probabilities, and dumps them unless there is no layout."""
        self.d.step(step)
        first, cells = self.counts[name], cells_of(rollouts, self.padding)
        self.counts[name] += len(rollouts)
        dump_ids(self.d, name, {first + i: 100 + first + i for i in range(len(rollouts))})
        dump_rows(
            self.d, name, 0, [[(first + i, p, rollouts[i].tokens[p] * (p >= 0)) for i, p in row] for row in cells]
        )
        results = [run_model(rollout.tokens, **model) for rollout in rollouts]
        for tap in filter(self.keeps, results[0]):
            x = np.array([[results[i][tap][p] for i, p in row] for row in cells])
            attributes = {"role": "logits"} if tap == "logits" else {}
            x = x[:, -last_logits:] if tap == "logits" else x
            self.d.dump(tap, x, kind="output", model=name, attributes=attributes | (self.attributes or {}))
        values = [
            spoil(logprobs_of(tensors["logits"][:-1], r.tokens[1:], temperature))
            for tensors, r in zip(results, rollouts, strict=True)
        ]
        if self.layout:
            self.d.dump("scores", lay_out(self.layout, rollouts, cells, values), attributes=self.role)
        return values
