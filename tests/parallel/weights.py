"""The seed checkpoint. Without one, each layout draws other initial weights."""

import zlib

import torch
from torch.distributed.tensor import DTensor, distribute_tensor


def seed_weight(name, shape, seed=0):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode()) + seed))
    return 1 + values / 10 if len(shape) == 1 else values / shape[-1] ** 0.5


@torch.no_grad()
def load(weight, whole):
    if isinstance(weight, DTensor):
        whole = distribute_tensor(whole, weight.device_mesh, weight.placements, src_data_rank=None)
    weight.copy_(whole)
