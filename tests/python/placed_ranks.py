"""One rank of test_places.py. Each scenario writes a run, and saves the whole tensors that its records should give."""

import os
import sys
import warnings

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DeviceMesh, DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleOutput,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)
from torch.distributed.tensor.placement_types import _StridedShard

import ringdump

SMALL = {"arena_size": "1MiB", "staging_size": "1MiB", "segment_size": "1MiB"}
ACTIVATIONS = {"capture": ["output", "grad_output"], "include": "*", **SMALL}


def save(name, wholes):
    if dist.get_rank() == 0:
        torch.save(wholes, f"{name}.pt")


def dtensors(line, square):
    rank, whole = dist.get_rank(), torch.arange(9.0 * 8).reshape(9, 8)
    noise = torch.randn(3, 2, generator=torch.Generator().manual_seed(rank))
    layer = parallelize_module(nn.Linear(4, 12, bias=False), square["tp"], ColwiseParallel())
    tensors = {
        "uneven": distribute_tensor(whole, line, [Shard(0)]),
        "both": distribute_tensor(whole, square, [Shard(1), Shard(0)]),
        "twice": distribute_tensor(whole, square, [Shard(0), Shard(0)]),
        "replica": distribute_tensor(whole, square, [Replicate(), Shard(1)]),
        "strided": distribute_tensor(whole, square, [_StridedShard(1, split_factor=2), Shard(1)]),
        "spans": distribute_tensor(whole.reshape(3, 4, 6), line, [Shard(1)]).flatten(0, 1),
        "fsdp": fully_shard(layer, mesh=square["dp"]).weight,
        "sum": DTensor.from_local(noise, square, [Partial(), Shard(0)]),
        "mean": DTensor.from_local(noise, line, [Partial("avg")]),
        "scalar": distribute_tensor(whole, square, [Shard(0), Shard(1)]).sum(),
    }
    pair = distribute_tensor(whole, DeviceMesh("cpu", [0, 1]), [Shard(0)])
    unknown = {"max": DTensor.from_local(noise, line, [Partial("max")]), "norm": tensors["uneven"].norm()}
    with ringdump.Dumper("dtensors", **SMALL) as dumper:
        for name, tensor in (tensors | unknown | {"pair": pair, "pair.sum": pair.sum()}).items():
            dumper.dump(name, tensor)
    wholes = {name: tensor.full_tensor().detach() for name, tensor in tensors.items()}
    save("dtensors", {(name, "tensor"): x for name, x in (wholes | {"pair": whole, "pair.sum": whole.sum()}).items()})


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(4), nn.Linear(4, 8), nn.Linear(8, 4)

    def forward(self, x):
        return self.down(self.up(self.norm(x)).tanh())


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.block, self.head = nn.Embedding(7, 4), Block(), nn.Linear(4, 5)

    def forward(self, tokens):
        return self.head(self.block(self.embed(tokens)))


TOKENS = torch.arange(16).reshape(2, 8) % 7


def wholes_of(model, *inputs):
    """The outputs of one process, and their gradients."""
    found = {}

    def keep(name, output):
        output = output[0] if isinstance(output, tuple) else output
        found[name, "output"] = output.detach()
        output.register_hook(lambda gradient: found.update({(name, "grad_output"): gradient}))

    for name, module in list(model.named_modules())[1:]:
        module.register_forward_hook(lambda module, _, output, name=name: keep(name, output))
    model(*inputs).square().sum().backward()
    return found


def parallel_net(mesh, is_local):
    plan = {
        "embed": RowwiseParallel(input_layouts=Replicate(), output_layouts=Shard(1), use_local_output=is_local),
        "block.norm": SequenceParallel(use_local_output=is_local),
        "block.up": ColwiseParallel(input_layouts=Shard(1), use_local_output=is_local),
        "block.down": RowwiseParallel(output_layouts=Shard(1), use_local_output=is_local),
        "head": ColwiseParallel(input_layouts=Shard(1)),  # Five columns on four ranks.
    }
    return parallelize_module(Net(), mesh, plan)


def layers(line, square):
    wholes = wholes_of(Net(), TOKENS)
    for name, is_local in [("local", True), ("distributed", False)]:
        model = parallel_net(line, is_local)
        with ringdump.attach(model, name, **ACTIVATIONS):
            model(TOKENS).square().sum().backward()
        save(name, wholes)
    for name, mode in [("no_grad", torch.no_grad), ("frozen", torch.enable_grad)]:
        model = parallel_net(line, True).requires_grad_(False)
        with ringdump.attach(model, name, **ACTIVATIONS), mode():
            model(TOKENS)
        save(name, {key: whole for key, whole in wholes.items() if key[1] == "output"})


class Reduced(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.up, self.down = nn.Linear(4, 8), nn.Linear(8, 4, bias=False)

    def forward(self, x):
        y = self.down(self.up(x))
        if isinstance(self.up.weight, DTensor) and not torch.is_grad_enabled():
            dist.all_reduce(y)
        return y


def terms(line, square):
    x = torch.ones(2, 4)
    plan = {"0.up": ColwiseParallel(), "0.down": RowwiseParallel(output_layouts=Partial())}
    model = parallelize_module(nn.Sequential(Reduced()), line, plan)
    with ringdump.attach(model, "reduced_in_place", **ACTIVATIONS), torch.no_grad():
        model(x)
    parallelize_module(
        model[0], line, PrepareModuleOutput(output_layouts=Partial(), desired_output_layouts=Replicate())
    )
    with ringdump.attach(model, "terms", **ACTIVATIONS):
        model(x).square().sum().backward()
    save("terms", wholes_of(nn.Sequential(Reduced()), x))


def main():
    warnings.simplefilter("error", ringdump.DumpWarning)
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=size)
    line = dist.init_device_mesh("cpu", (size,))
    square = dist.init_device_mesh("cpu", (size // 2, 2), mesh_dim_names=("dp", "tp"))
    to_local = DTensor.to_local
    for scenario in sys.argv[1:]:
        globals()[scenario](line, square)
    assert DTensor.to_local is to_local
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
