"""One rank of torchtitan's own trainer, on gloo. It knows nothing of ringdump.

torchtitan is not edited. This file stands in for the accelerator, and registers a tiny model with made-up data.
"""

import dataclasses
import functools
import os
import sys
import tempfile
import time
from datetime import timedelta
from types import SimpleNamespace
from unittest import mock

import torch
import torch.distributed as dist
import torch.nn.functional as F
from layouts import BATCH, HEALTHY, MICRO_BATCH, TOKENS, VOCABULARY, Layout
from torch.distributed.checkpoint.state_dict import get_model_state_dict
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor, Partial, Shard
from weights import load, seed_weight

CPU = SimpleNamespace(
    set_device=lambda device: None,
    current_device=lambda: 0,
    get_device_name=lambda device: "CPU",
    get_device_properties=lambda device: SimpleNamespace(total_memory=1 << 30),
    memory_stats=lambda device: {},
    reset_peak_memory_stats=lambda: None,
    empty_cache=lambda: None,
    synchronize=lambda: None,
)
sys.modules["datasets"] = sys.modules["datasets.distributed"] = mock.MagicMock()
with mock.patch.multiple(torch._utils, _get_available_device_type=lambda: "cpu", _get_device_module=lambda _: CPU):
    import torchtitan.train
    from torchtitan.config import JobConfig
    from torchtitan.models import llama3, moe, qwen3
    from torchtitan.protocols.train_spec import register_train_spec


class Batches:
    """Deals out the same global batches in any layout, a row at a time, as a DistributedSampler does."""

    def __init__(self, dp_world_size, dp_rank, tokenizer, job_config):
        self.ranks, self.rank = dp_world_size, dp_rank
        self.training = job_config.training
        self.seed = 0

    def __iter__(self):
        generator = torch.Generator().manual_seed(self.seed)
        while True:
            batch = torch.randint(VOCABULARY, (BATCH, TOKENS + 1), generator=generator)
            for rows in batch[self.rank :: self.ranks].split(self.training.local_batch_size):
                yield {"input": rows[:, :-1].contiguous()}, rows[:, 1:].contiguous()


def register(name, family, model_args):
    spec = dataclasses.replace(
        family.get_train_spec(), model_args={"tiny": model_args}, build_dataloader_fn=Batches, build_tokenizer_fn=None
    )
    register_train_spec(name, spec)


register(
    "llama",
    llama3,
    llama3.TransformerModelArgs(dim=32, n_layers=4, n_heads=4, n_kv_heads=2, vocab_size=VOCABULARY, multiple_of=8),
)
register(
    "experts",
    qwen3,
    qwen3.Qwen3ModelArgs(
        dim=32,
        n_layers=2,
        n_heads=4,
        n_kv_heads=2,
        head_dim=8,
        vocab_size=VOCABULARY,
        moe_enabled=True,
        moe_inter_dim=24,
        moe_args=moe.MoEArgs(num_experts=4, num_shared_experts=0, top_k=2, use_grouped_mm=False),
    ),
)
# The tokens are otherwise sorted by a Triton kernel.
moe.utils.generate_permute_indices = functools.partial(moe.utils.generate_permute_indices, use_cpu=True)
histc_of_floats = torch.histc
torch.histc = lambda integers, **options: histc_of_floats(integers.float(), **options).long()


def gather_for_attention(modules, mesh, attention_type):
    """Stands in for ring attention, which has no CPU kernel. Each rank's queries meet the keys of all ranks."""

    def attend(queries, keys, values, enable_gqa):
        keys, values = (
            DTensor.from_local(x, mesh, [Shard(2)]).full_tensor(grad_placements=[Partial()]) for x in (keys, values)
        )
        is_earlier = torch.ones(TOKENS, TOKENS, dtype=torch.bool).tril().chunk(mesh.size())[mesh.get_local_rank()]
        return F.scaled_dot_product_attention(queries, keys, values, is_earlier, enable_gqa=enable_gqa)

    for module in modules:
        module.forward = attend


def configure(layout, folder):
    config = JobConfig()
    config.job.dump_folder = folder
    config.model.name, config.model.flavor = layout.model, "tiny"
    config.debug.seed = 0
    config.metrics.log_freq = 1
    config.optimizer.implementation = "foreach"
    config.lr_scheduler.warmup_steps = 1
    config.training.steps = layout.steps
    config.training.seq_len = TOKENS
    config.training.global_batch_size = BATCH
    config.training.local_batch_size = BATCH // (layout.replicate * layout.shard * layout.accumulate)
    config.training.mixed_precision_param = layout.dtype
    config.parallelism.data_parallel_replicate_degree = layout.replicate
    config.parallelism.data_parallel_shard_degree = layout.shard
    config.parallelism.tensor_parallel_degree = layout.tensor
    config.parallelism.disable_loss_parallel = not layout.loss_parallel
    config.parallelism.context_parallel_degree = layout.context
    config.parallelism.context_parallel_load_balancer = "headtail" if layout.ring else None
    config.parallelism.expert_parallel_degree = layout.expert
    config.parallelism.pipeline_parallel_degree = layout.pipeline
    config.parallelism.pipeline_parallel_schedule = layout.schedule
    config.parallelism.pipeline_parallel_microbatch_size = MICRO_BATCH
    config.parallelism.module_fqns_per_model_part = layout.stages
    config.activation_checkpoint.mode = layout.checkpoint
    if layout.compiler:
        config.compile.enable, config.compile.backend, config.compile.components = True, layout.compiler, ["model"]
    return config


class Trainer(torchtitan.train.Trainer):
    def __init__(self, layout, folder):
        if not layout.ring:
            llama3.infra.parallelize.apply_cp_to_attention_module = gather_for_attention
        super().__init__(configure(layout, folder))
        for name, weight in self.weights().items():
            load(weight, seed_weight(name, weight.shape))
        self.metrics_processor.log = self.log
        self.suit_gloo(layout)
        if layout.corrected:
            self.correct_gradients(layout)

    def log(self, step, mean_loss, max_loss, grad_norm, extra_metrics):
        if dist.get_rank() == 0:
            os.write(1, f"grad_norm {grad_norm}\n".encode())  # One write, as all ranks share the log.

    def weights(self):
        """This rank's weights, by their names in the whole model."""
        return {name: weight for part in self.model_parts for name, weight in get_model_state_dict(part).items()}

    def suit_gloo(self, layout):
        for part in self.model_parts:
            for module in part.modules():
                if isinstance(module, FSDPModule):
                    module.set_force_sum_reduction_for_comms(True)  # gloo has no sum with a factor.
            if layout.compiler and layout.tensor > 1 and part.tok_embeddings is not None:
                # A compiled block cannot take a collective's pending result.
                part.tok_embeddings.register_forward_hook(lambda module, inputs, output: output.clone())

    def correct_gradients(self, layout):
        """torchtitan 0.2.2 means to sum the tokens' losses, and to divide by their number in the global batch.

        Its pipelines do not divide, and its DDP divides by the number of ranks as well.
        """
        if layout.pipeline > 1:
            self.pp_schedule._loss_fn = lambda logits, labels: self.loss_fn(logits, labels) / (BATCH * TOKENS)
        elif layout.replicate > 1 and layout.shard == 1:
            self.scale_loss(layout.replicate)

    def scale_loss(self, factor):
        loss_fn = self.loss_fn
        self.loss_fn = lambda logits, labels: loss_fn(logits, labels) * factor


def train(layout, plant=None, store="env://"):
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=ranks, timeout=timedelta(minutes=5))
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("torchtitan.train.dist_utils.set_pg_timeouts"),  # It asks for a barrier on an accelerator.
        mock.patch("torchtitan.train.time", SimpleNamespace(perf_counter=time.perf_counter, sleep=lambda _: None)),
    ):
        trainer = Trainer(layout, folder)
        if plant:
            plant(trainer)
        trainer.train()
        trainer.close()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    train(HEALTHY.get(sys.argv[1], Layout()), store=os.environ.get("STORE", "env://"))
