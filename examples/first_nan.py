"""Train a tiny classifier whose loss becomes NaN. docs/tutorial.md finds the cause. Needs torch."""

import argparse
from collections import OrderedDict

import torch
from torch import nn

import ringdump


class Normalize(nn.Module):
    """Scale each row to length 1. A row shorter than `epsilon` is divided by `epsilon` instead."""

    def __init__(self, epsilon: float) -> None:
        super().__init__()
        self.epsilon = epsilon

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x / x.norm(dim=1, keepdim=True).clamp(min=self.epsilon)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", help="the folder to dump into")
parser.add_argument("--epsilon", type=float, default=0.0, help="the smallest length that a row is divided by")
arguments = parser.parse_args()

torch.manual_seed(11)
model = nn.Sequential(
    OrderedDict(hidden=nn.Linear(8, 4), relu=nn.ReLU(), norm=Normalize(arguments.epsilon), head=nn.Linear(4, 2))
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

with ringdump.attach(model, arguments.run):
    for step in range(5):
        inputs = 2 * torch.rand(4, 8) - 1
        labels = (inputs[:, 0] > 0).long()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.3f}")
