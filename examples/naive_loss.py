"""A training script that knows nothing of ringdump, and whose loss overflows. docs/operators.md finds the line."""

import torch
from torch import nn


def cross_entropy(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    weights = logits.exp()
    probabilities = weights / weights.sum(dim=1, keepdim=True)
    return -probabilities[range(len(labels)), labels].log().mean()


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(4):
    inputs = torch.randn(4, 8) * 1000 ** (step == 3)  # The last batch was never normalised.
    loss = cross_entropy(model(inputs), (inputs[:, 0] > 0).long())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
