"""Fine-tuning with a silent bug: the loss falls, but the new head never learns. `ringdump check` finds it."""

from collections import OrderedDict

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(OrderedDict(body=nn.Linear(8, 32), relu=nn.ReLU(), head=nn.Linear(32, 10)))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
model.head = nn.Linear(32, 2)

for _ in range(20):
    x = torch.randn(16, 8)
    nn.functional.cross_entropy(model(x), (x[:, 0] > 0).long()).backward()
    optimizer.step()
    optimizer.zero_grad()
