"""Small training jobs for spikes.py: three architectures that learn made-up tasks, reinforcement learning and a GAN."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Watch = Callable[[nn.Module, Any], None]  # It attaches to a model, with its optimizers.
VOCABULARY = 64


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.qkv, self.out = nn.LayerNorm(32), nn.Linear(32, 96), nn.Linear(32, 32)
        self.norm2, self.up, self.down = nn.LayerNorm(32), nn.Linear(32, 64), nn.Linear(64, 32)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        x = x + self.out(functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.norm2(x))))


class Transformer(nn.Module):
    """Each token has three likely successors."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.blocks = nn.Embedding(VOCABULARY, 32), nn.Sequential(Block(), Block())
        self.norm, self.head = nn.LayerNorm(32), nn.Linear(32, VOCABULARY)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.norm(self.blocks(self.embed(ids)))).transpose(1, 2)

    def batch(self, rows: int) -> tuple[Tensor, Tensor]:
        ids = (torch.randint(48, (rows, 1)) + torch.randint(1, 4, (rows, 17)).cumsum(1)) % 48
        return ids[:, :-1], ids[:, 1:]


class Convolutional(nn.Module):
    """Each class is a pattern under much noise."""

    def __init__(self) -> None:
        super().__init__()
        self.patterns = torch.randn(10, 1, 8, 8)
        self.conv1, self.norm1 = nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8)
        self.conv2, self.norm2, self.head = nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.Linear(128, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.norm2(self.conv2(self.norm1(self.conv1(x)).relu())).relu().flatten(1))

    def batch(self, rows: int) -> tuple[Tensor, Tensor]:
        labels = torch.randint(10, (rows,))
        return self.patterns[labels] + 1.7 * torch.randn(rows, 1, 8, 8), labels


class Recurrent(nn.Module):
    """It learns the sum of a sequence."""

    def __init__(self) -> None:
        super().__init__()
        self.widen, self.gru = nn.Linear(2, 16), nn.GRU(16, 16, batch_first=True)
        self.hidden, self.head = nn.Linear(16, 16), nn.Linear(16, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.hidden(self.gru(self.widen(x))[0][:, -1]).relu())

    def batch(self, rows: int) -> tuple[Tensor, Tensor]:
        x = torch.randn(rows, 5, 2)
        return x, x[..., :1].sum(1) / 2 + 0.2 * torch.randn(rows, 1)


@dataclass
class Loop:
    """Supervised training. `meddle` is called with the loop before each forward pass, and may change anything in it."""

    architecture: Any
    rows: int = 32
    micro_batches: int = 1
    steps: int = 500
    rate: float = 3e-3
    schedule: Callable[[int], float] = lambda step: 1
    make_optimizer: Any = torch.optim.AdamW
    clip: float | None = None
    epoch: int = 0  # If this is not 0, each epoch ends with a batch of two rows.
    meddle: Callable[[Any], object] = lambda loop: None
    hooks: list[Any] = field(default_factory=list)  # They last for one pass.

    def __call__(self, watch: Watch) -> None:
        self.model = self.architecture()
        self.optimizer = self.make_optimizer(self.model.parameters(), self.rate)
        watch(self.model, self.optimizer)
        for step in range(self.steps):
            self.step = step
            self.optimizer.param_groups[0]["lr"] = self.rate * self.schedule(self.step)
            self.optimizer.zero_grad()
            for micro_batch in range(self.micro_batches):
                self.micro_batch = micro_batch
                self.forward_and_backward()
            if self.clip:
                nn.utils.clip_grad_norm_(self.model.parameters(), self.clip)
            self.optimizer.step()

    def forward_and_backward(self) -> None:
        is_last = self.epoch and self.step % self.epoch == self.epoch - 1
        self.x, self.y = self.model.batch(2 if is_last else self.rows)
        with torch.no_grad():
            self.meddle(self)
        measure = functional.mse_loss if self.y.is_floating_point() else functional.cross_entropy
        (measure(self.model(self.x), self.y) / self.micro_batches).backward()
        while self.hooks:
            self.hooks.pop().remove()


def perceptron(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 32), nn.Tanh(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, outputs))


def push(state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """A pole on a point: the state is its angle and its speed. Returns the next states, and which poles have fallen."""
    speed = state[:, 1] + 0.3 * state[:, 0].sin() + 0.2 * (action - 0.5)
    state = torch.stack([state[:, 0] + 0.1 * speed, speed], 1)
    fell = state[:, 0].abs() > 0.3
    return torch.where(fell[:, None], 0.05 * torch.randn_like(state), state), fell


def reinforce(watch: Watch) -> None:
    policy = perceptron(2, 2)
    optimizer = torch.optim.Adam(policy.parameters(), 2e-3)
    watch(policy, optimizer)
    for _ in range(500):
        state, states, actions = 0.05 * torch.randn(1, 2), [], []
        for _ in range(30):
            with torch.no_grad():
                action = torch.multinomial(policy(state).softmax(1), 1)[:, 0]
            states, actions = [*states, state], [*actions, action]
            state, fell = push(state, action)
            if fell:
                break
        returns = torch.arange(len(states), 0, -1.0)
        surprise = functional.cross_entropy(policy(torch.cat(states)), torch.cat(actions), reduction="none")
        optimizer.zero_grad()
        (surprise * (returns - returns.mean())).sum().backward()
        optimizer.step()


def ppo(watch: Watch) -> None:
    agent = perceptron(2, 3)  # Two logits and a value.
    optimizer = torch.optim.Adam(agent.parameters(), 2e-3)
    watch(agent, optimizer)
    state = 0.05 * torch.randn(16, 2)
    for _ in range(16):
        rollout = []
        with torch.no_grad():
            for _ in range(32):
                out = agent(state)
                action = torch.multinomial(out[:, :2].softmax(1), 1)[:, 0]
                after, fell = push(state, action)
                rollout.append((state, action, functional.cross_entropy(out[:, :2], action, reduction="none"), fell))
                state = after
            returns = [agent(state)[:, 2]]
        for *_, fell in reversed(rollout):
            returns.append(1 + 0.95 * returns[-1] * ~fell)
        states, actions, old, _ = map(torch.cat, zip(*rollout, strict=True))
        targets = torch.cat(returns[:0:-1])
        for rows in torch.cat([torch.randperm(512) for _ in range(4)]).split(64):
            out = agent(states[rows])
            ratio = (old[rows] - functional.cross_entropy(out[:, :2], actions[rows], reduction="none")).exp()
            gain = (targets[rows] - out[:, 2]).detach()
            gain = (gain - gain.mean()) / gain.std()
            loss = -torch.minimum(ratio * gain, ratio.clamp(0.8, 1.2) * gain).mean()
            optimizer.zero_grad()
            (loss + 0.5 * functional.mse_loss(out[:, 2], targets[rows])).backward()
            nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
            optimizer.step()


def dqn(watch: Watch) -> None:
    values = perceptron(2, 2)
    optimizer, target = torch.optim.Adam(values.parameters(), 1e-3), copy.deepcopy(values)
    watch(values, optimizer)
    state, memory = 0.05 * torch.randn(8, 2), torch.empty(0, 6)
    for step in range(600):
        with torch.no_grad():
            action = torch.where(torch.rand(8) < 0.2, torch.randint(2, (8,)), values(state).argmax(1))
            after, fell = push(state, action)
            memory, state = torch.cat([memory, torch.column_stack([state, after, action, fell])]), after
            rows = memory[torch.randint(len(memory), (64,))]
            goal = 1 + 0.95 * target(rows[:, 2:4]).amax(1) * (1 - rows[:, 5])
        optimizer.zero_grad()
        functional.mse_loss(values(rows[:, :2]).gather(1, rows[:, 4:5].long())[:, 0], goal).backward()
        optimizer.step()
        if step % 100 == 99:
            target.load_state_dict(values.state_dict())


def gan(watch: Watch, is_wasserstein: bool = False) -> None:
    maker, critic = perceptron(4, 2), perceptron(2, 1)
    optimizers = [torch.optim.Adam(model.parameters(), 1e-3, (0.5, 0.999)) for model in (critic, maker)]
    both = nn.ModuleDict({"maker": maker, "critic": critic})
    watch(both, optimizers)
    penalty = torch.mean if is_wasserstein else lambda x: functional.softplus(x).mean()
    for _ in range(500):
        angles = torch.randint(8, (64, 1)) * math.pi / 4
        real, fake = torch.cat([angles.cos(), angles.sin()], 1) + 0.05 * torch.randn(64, 2), maker(torch.randn(64, 4))
        optimizers[0].zero_grad()
        (penalty(-critic(real)) + penalty(critic(fake.detach()))).backward()
        optimizers[0].step()
        for weight in critic.parameters() if is_wasserstein else ():
            weight.data.clamp_(-0.2, 0.2)
        optimizers[1].zero_grad()
        penalty(-critic(fake)).backward()
        optimizers[1].step()
