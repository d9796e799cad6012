"""Seeded random programs, and two ways to run one: as written, and out of place as an oracle.

A program is a list of instructions over a growing list of tensors, all of shape (2, 2, 2) or views of such. An
instruction picks its operands by numbers modulo the list's length. A module's body is a program too.
"""

import random
from collections import Counter
from dataclasses import dataclass

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

MODULES = 4
SHAPE = (2, 2, 2)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, gradient):
        return -2 * gradient


class TripleInPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(3)

    @staticmethod
    def backward(ctx, gradient):
        return 3 * gradient


VIEWS = {
    "transpose": lambda x: x.transpose(0, -1),
    "alias": lambda x: x.view_as(x),
    "front": lambda x: x[:1],
    "back": lambda x: x[..., -1:],
    "chunk": lambda x: x.chunk(2, 1)[-1],
    "expand": lambda x: x.expand(SHAPE),
    "reverse": Reverse.apply,
}
# Each in place, then out of place.
WRITES = {
    "relu": (lambda x, y: x.relu_(), lambda x, y: x.relu()),
    "scale": (lambda x, y: x.mul_(1.5), lambda x, y: x * 1.5),
    "add": (lambda x, y: x.add_(y), lambda x, y: x + y),
    "copy": (lambda x, y: x.copy_(y), lambda x, y: x * 0 + y),
    "custom": (lambda x, y: TripleInPlace.apply(x), lambda x, y: x * 3),
}


def make_body(rng, length, depth=0, in_module=False):
    weights = {"view": 3, "write": 3, "linear": 4 if in_module else 1, "mix": 1, "side": 1}
    weights |= {"parameter": 0.4} if in_module else {"call": 7, "checkpoint": 1.5 if depth < 2 else 0}
    body = []
    for op in rng.choices(list(weights), list(weights.values()), k=length):
        detail = None
        if op in ("view", "write"):
            detail = rng.choice(list(VIEWS if op == "view" else WRITES))
        elif op == "call":
            detail = rng.randrange(MODULES)
        elif op == "checkpoint":
            detail = (rng.random() < 0.5, make_body(rng, rng.randint(1, 4), depth + 1))
        body.append((op, detail, rng.choice([-1, -1, -1, -2, rng.randrange(99)]), rng.randrange(99)))
    return body


@dataclass
class Program:
    seed: int
    main: list
    bodies: list
    passes: int  # More than one accumulates gradients.

    def inputs(self):
        generator = torch.Generator().manual_seed(self.seed)
        shape = (self.passes, *SHAPE)
        return [x.clone().requires_grad_() for x in torch.randn(shape, dtype=torch.float64, generator=generator)]


def make_program(seed):
    rng = random.Random(seed)
    bodies = [make_body(rng, rng.randint(0, 3), in_module=True) for _ in range(MODULES)]
    return Program(seed, make_body(rng, rng.randint(3, 8)), bodies, rng.choice([1, 1, 1, 2]))


def weighted_sum(x, salt):
    return (x * torch.arange(salt, salt + x.numel(), dtype=x.dtype).cos().view(x.shape)).sum()


class Machine:
    """What the two ways share. A subclass says what a value is, and how views, writes, calls and checkpoints work."""

    def run(self, body, x, module):
        """The last value, and the sum of the side losses."""
        values, side = [x], torch.zeros((), dtype=torch.float64)
        for op, detail, first, second in body:
            a, b = values[first % len(values)], values[second % len(values)]
            if op == "view":
                values.append(self.view(a, VIEWS[detail]))
            elif op == "write":
                other = self.read(b).mean() if detail in ("add", "copy") else None
                values.append(self.write(a, detail, other))
            elif op == "linear":
                values.append(self.linear(self.read(a).expand(SHAPE).clone(), module))
            elif op == "mix":
                values.append(self.fresh(self.read(a) * 0.7 + self.read(b)))
            elif op == "side":
                side = side + weighted_sum(self.read(a), second)
            elif op == "parameter":
                values.append(self.fresh(module.table))
            else:
                value, loss = self.call(detail, a) if op == "call" else self.checkpoint(*detail, a)
                values.append(value)
                side = side + loss
        return values[-1], side

    def loss(self, x):
        result, side = self.run(self.program.main, self.fresh(x * 1.25), self.model.layers[0])
        return weighted_sum(self.read(result), 0) + side


class Layer(nn.Linear):
    def __init__(self):
        super().__init__(2, 2, dtype=torch.float64)
        self.table = nn.Parameter(torch.randn(SHAPE, dtype=torch.float64))

    def forward(self, x):
        result, self.side = self.interpret(x)
        return result


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Layer() for _ in range(MODULES))

    def forward(self, machine, x):
        return machine.loss(x)


class AsWritten(Machine):
    """Values are tensors."""

    def __init__(self, model, program):
        self.model, self.program = model, program

    def read(self, x):
        return x

    fresh = read

    def view(self, x, function):
        return function(x)

    def write(self, x, name, other):
        if isinstance(x, nn.Parameter) or isinstance(x._base, nn.Parameter):
            # Torch may refuse this too late. By then, torch 2.4 has given the parameter a history for good.
            raise RuntimeError("a parameter cannot be written in place")
        return WRITES[name][0](x, other)

    def linear(self, x, module):
        return nn.functional.linear(x, module.weight, module.bias)

    def call(self, number, x):
        layer = self.model.layers[number]
        layer.interpret = lambda x: self.run(self.program.bodies[number], x, layer)
        return layer(x), vars(layer).pop("side")

    def checkpoint(self, reentrant, body, x):
        def segment(x):
            version = x._version
            result, side = self.run(body, x, self.model.layers[0])
            if x._version != version:
                raise RuntimeError("a checkpoint cannot repeat a write to its argument")
            return result * 1, side

        return checkpoint(segment, x, use_reentrant=reentrant, preserve_rng_state=False)

    def step(self):
        """The results that attaching must not change."""
        self.model.zero_grad()
        results = []
        for x in self.program.inputs():
            loss = self.model(self, x)
            loss.backward()
            results += [loss.detach(), x.grad]
        return results + [parameter.grad for parameter in self.model.parameters()]


class Alias:
    """A tensor of the oracle: a whole memory, or a view of its parent. It is made anew after a write to that memory."""

    def __init__(self, tensor, parent=None, function=None):
        self.tensor, self.parent, self.function = tensor, parent, function
        self.root = parent.root if parent else self
        self.writes = self.root.writes if parent else 0

    def current(self):
        if self.writes != self.root.writes:
            self.parent = self.parent.remade()
            self.tensor, self.writes = self.function(self.parent.tensor).clone(), self.root.writes
        return self.tensor

    def remade(self):
        if self.parent is None:
            return self
        parent = self.parent.remade()
        return Alias(self.function(parent.tensor).clone(), parent, self.function)

    def replace(self, tensor):
        if self.parent is None:
            self.tensor, self.writes = tensor, self.writes + 1
            return
        old = self.parent.tensor
        places = self.function(torch.arange(old.numel()).view(old.shape))
        self.parent.replace(old.flatten().scatter(0, places.flatten(), tensor.flatten()).view(old.shape))


class Oracle(Machine):
    """No tensor is written or shares memory, nothing is checkpointed, and nothing is hooked."""

    def __init__(self, model, program):
        self.model, self.program = model, program
        self.calls, self.seen = Counter(), {}

    def read(self, alias):
        return alias.current()

    def fresh(self, tensor):
        return Alias(tensor)

    def view(self, alias, function):
        return Alias(function(alias.current()).clone(), alias, function)

    def write(self, alias, name, other):
        alias.replace(WRITES[name][1](alias.current(), other))
        return alias

    def linear(self, x, module):
        return Alias(x @ module.weight.T + module.bias)

    def call(self, number, alias):
        name, call = f"layers.{number}", self.calls[number]
        self.calls[number] += 1
        self.seen[name, "input", call] = alias.current()
        result, side = self.run(self.program.bodies[number], alias, self.model.layers[number])
        self.seen[name, "output", call] = result.current()
        return result, side

    def checkpoint(self, reentrant, body, alias):
        result, side = self.run(body, alias, self.model.layers[0])
        return Alias(result.current() * 1), side

    def step(self):
        """Each tensor by name, kind and call. A gradient that does not exist is None."""
        parameters = dict(self.model.named_parameters())
        truth = {(name, "param", 0): parameter for name, parameter in parameters.items()}
        for x in self.program.inputs():
            self.seen = {}
            loss = self.loss(x)
            wanted = {(name, f"grad_{side}", call): tensor for (name, side, call), tensor in self.seen.items()}
            wanted |= {(name, "param_grad", 0): parameter for name, parameter in parameters.items()}
            gradients = torch.autograd.grad(loss, list(wanted.values()), allow_unused=True)
            for key, gradient in zip(wanted, gradients, strict=True):
                parts = [part for part in (truth.get(key), gradient) if part is not None]
                truth[key] = sum(parts) if parts else None
            truth |= self.seen
        return truth
