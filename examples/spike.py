"""Training on files in their order. The loss leaps where the second file begins, and `ringdump check` says so."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 2))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

for step in range(100):
    x = torch.randn(256, 8)
    labels = (x[:, 0] + 0.5 * torch.randn(256) > 0).long()
    if step >= 80:
        labels = 1 - labels  # The second file numbers its classes the other way.
    nn.functional.cross_entropy(model(x), labels).backward()
    optimizer.step()
    optimizer.zero_grad()
