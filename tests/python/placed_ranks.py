"""The ranks of test_places.py. Each scenario writes a run, and saves the whole tensors that its records should give."""

import contextlib
import os
import sys
import warnings

import torch
import torch._dynamo  # Once, before the ranks are forked.
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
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
BACKEND = "aot_eager"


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
        "fsdp": fully_shard(layer, mesh=square["dp"]).weight,
        "sum": DTensor.from_local(noise, square, [Partial(), Shard(0)]),
        "mean": DTensor.from_local(noise, line, [Partial("avg")]),
        "scalar": distribute_tensor(whole, square, [Shard(0), Shard(1)]).sum(),
    }
    pair = distribute_tensor(whole, DeviceMesh("cpu", [0, 1]), [Shard(0)])
    spans = distribute_tensor(whole.flatten(), line, [_StridedShard(0, split_factor=3)])
    unknown = {"max": DTensor.from_local(noise, line, [Partial("max")]), "norm": tensors["uneven"].norm()}
    with ringdump.Dumper("dtensors", **SMALL) as dumper:
        for name, tensor in (tensors | unknown | {"pair": pair, "pair.sum": pair.sum(), "spans": spans}).items():
            dumper.dump(name, tensor)
    wholes = {name: tensor.full_tensor().detach() for name, tensor in tensors.items()}
    wholes |= {"pair": whole, "pair.sum": whole.sum(), "spans": whole.flatten()}
    save("dtensors", {(name, "tensor"): x for name, x in wholes.items()})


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
        # Compiled code loses the gradient of an argument whose collective is still in flight. The copy waits for it.
        return self.head(self.block(self.embed(tokens).clone()))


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


def compiled(line, square):
    """As torchtitan: tensor parallelism, then a checkpoint, then the compiler, then FSDP2."""
    for name, is_local in [("compiled_local", True), ("compiled_distributed", False)]:
        results = []
        for is_dumped in (False, True):
            torch.compiler.reset()
            model = parallel_net(square["tp"], is_local)
            model.block = torch.compile(checkpoint_wrapper(model.block), backend=BACKEND, fullgraph=True)
            fully_shard(model.block, mesh=square["dp"]).set_force_sum_reduction_for_comms(True)
            with ringdump.attach(model, name, **ACTIVATIONS) if is_dumped else contextlib.nullcontext():
                (output := model(TOKENS)).square().sum().backward()
            results.append([output, *(parameter.grad.to_local() for parameter in model.parameters())])
        assert all(map(torch.equal, *results))
        save(name, wholes_of(Net(), TOKENS))

    # A block that has no hooks is compiled without our call around it, so its own output is taken outside the graph.
    model = parallel_net(line, False)
    model.block = torch.compile(model.block, backend=BACKEND, fullgraph=True)
    with ringdump.attach(model, "compiled_no_grad", **ACTIVATIONS), torch.no_grad():
        model(TOKENS)
    save("compiled_no_grad", {key: whole for key, whole in wholes_of(Net(), TOKENS).items() if key[1] == "output"})


def float8(line, square):
    """The inputs of the parallel layers are DTensors of float8 wrappers, and so are the weights under FSDP2."""
    from torchao.float8 import Float8LinearConfig, convert_to_float8_training
    from torchao.float8.float8_tensor_parallel import Float8ColwiseParallel, Float8RowwiseParallel

    def make(**options):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(16, 32), nn.Linear(32, 16, bias=False))  # With a bias, gloo gathers bytes.
        return convert_to_float8_training(model, config=Float8LinearConfig(emulate=True, **options))

    x = torch.randn(16, 16, generator=torch.Generator().manual_seed(0))
    for name in ("float8", "float8_compiled"):
        model = parallelize_module(make(), square["tp"], {"0": Float8ColwiseParallel(), "1": Float8RowwiseParallel()})
        run = model if name == "float8" else torch.compile(model, backend=BACKEND, fullgraph=True)
        with ringdump.attach(model, name, capture=["input", "output", "grad_output"], **SMALL):
            run(x).square().sum().backward()
        wholes = wholes_of(make(), x)
        save(name, wholes | {("0", "input"): x, ("1", "input"): wholes["0", "output"]})
    model = fully_shard(make(enable_fsdp_float8_all_gather=True), mesh=line)
    model.set_force_sum_reduction_for_comms(True)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with ringdump.attach(model, "float8_fsdp", capture=["output", "param", "param_grad"], **SMALL):
        model(x).sum().backward()
        optimizer.step()
    save("float8_fsdp", {(name, "param"): weight.detach() for name, weight in make().named_parameters()})


class MegatronNet(nn.Module):
    def __init__(self, group, sequence_parallel):
        from megatron.core import ModelParallelConfig, tensor_parallel

        super().__init__()
        torch.manual_seed(0)
        config = ModelParallelConfig(
            tensor_model_parallel_size=group.size(), sequence_parallel=sequence_parallel, use_cpu_initialization=True
        )
        common = {"config": config, "init_method": nn.init.normal_, "tp_group": group}
        self.embed = tensor_parallel.VocabParallelEmbedding(8, 4, reduce_scatter_embeddings=sequence_parallel, **common)
        self.up = tensor_parallel.ColumnParallelLinear(4, 16, stride=2, **common)
        self.down = tensor_parallel.RowParallelLinear(
            8, 4, bias=False, input_is_parallel=True, skip_bias_add=False, **common
        )
        self.head = tensor_parallel.ColumnParallelLinear(4, 8, gather_output=True, **common)

    def forward(self, tokens):
        x = self.embed(tokens)
        gate, value = self.up(x if self.embed.reduce_scatter_embeddings else x.transpose(0, 1))[0].chunk(2, -1)
        return self.head(self.down(gate.tanh() * value)[0])[0] / 8


def megatron(line, square):
    vars(torch.jit).setdefault("script", lambda function: function)  # Megatron names it, and later torches lack it.
    from megatron.core import parallel_state

    torch.cuda.current_device = lambda: "cpu"  # Megatron makes its buffers there.
    parallel_state.initialize_model_parallel(tensor_model_parallel_size=line.size())
    alone = dist.new_subgroups(1)[0]
    for name, sequence_parallel in [("megatron", False), ("megatron_sequence", True)]:
        model, one = MegatronNet(line.get_group(), sequence_parallel), MegatronNet(alone, False)
        with ringdump.attach(model, name, capture=["output", "grad_output", "param", "param_grad"], **SMALL):
            model(TOKENS).square().sum().backward()
        wholes = wholes_of(one, TOKENS)
        for kind in ("output", "grad_output") if sequence_parallel else ():
            wholes["embed", kind] = wholes["embed", kind].transpose(0, 1)
        for its_name, weight in one.named_parameters():
            wholes |= {(its_name, "param"): weight.detach(), (its_name, "param_grad"): weight.grad}
        save(name, wholes)


def norms(line, square):
    """One weight is cut in four, one in two, and one not at all."""
    torch.manual_seed(0)
    places = [Shard(0), Shard(1)], [Replicate(), Shard(0)], [Replicate(), Replicate()]
    model = nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in places))
    for layer, place in zip(model, places, strict=True):
        layer.weight = nn.Parameter(distribute_tensor(layer.weight.detach(), square, place))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, foreach=False)
    with ringdump.attach(model, "norms", optimizer=optimizer, capture="grad_norm", data="stats", **SMALL):
        for layer, place in zip(model, places, strict=True):
            layer.weight.grad = distribute_tensor(torch.randn(4, 4), square, place)
        optimizer.step()
    save("norms", torch.stack([layer.weight.grad.full_tensor() for layer in model]).norm())


def be_rank(rank, size, scenarios):
    warnings.simplefilter("error", ringdump.DumpWarning)
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size))
    dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store-{size}", rank=rank, world_size=size)
    line = dist.init_device_mesh("cpu", (size,))
    square = dist.init_device_mesh("cpu", (size // 2, 2), mesh_dim_names=("dp", "tp"))
    to_local = DTensor.to_local
    for scenario in scenarios:
        globals()[scenario](line, square)
    assert DTensor.to_local is to_local
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    # Compiling and the optional packages cost each rank seconds, so those scenarios have only two.
    for job in [(4, ["dtensors", "layers", "terms", "norms"]), (2, ["compiled", *sys.argv[1:]])]:
        torch.multiprocessing.start_processes(be_rank, job, nprocs=job[0], start_method="fork")
