"""Bugs to plant in a trainer that is built and has yet to train. Each runs on every rank.

What `ringdump diff` must name was decided from the bug, and not from an answer: it is the first tensor of one process's
step that the bug makes wrong. The weights' gradients are all ready at one time, so any wrong one of them may be named.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from unittest import mock

import torch
import torch.distributed as dist
import torch.nn.functional as F
from layouts import HEALTHY, MICRO_BATCH, TOKENS, Layout
from torch.distributed.tensor import DTensor, Partial, Shard
from weights import load, seed_weight

STEPS = 2
# A rank's loss is that of its own rows. So a wrong loss may show only in the first gradient that comes from it.
LOSS = ["loss:loss", "output:grad_output", "Transformer:grad_output"]


@dataclass(frozen=True)
class Bug:
    layout: Layout
    plant: Callable
    first: list[str]  # Patterns of NAME:KIND.
    ranks: list[int] | None  # Those that hold the wrong part, if only some do.


BUGS = {}


def bug(layout, first, ranks=None, **changes):
    def add(plant):
        patterns = [first] if isinstance(first, str) else first
        name = "bug-" + plant.__name__.replace("_", "-")
        BUGS[name] = Bug(replace(HEALTHY[layout], steps=STEPS, **changes), plant, patterns, ranks)
        return plant

    return add


def module(trainer, name):
    return trainer.model_parts[0].get_submodule(name)


def reduce_buckets_with(trainer, reduce):
    def hook(state, bucket):
        reduce(bucket.buffer())
        done = torch.futures.Future()
        done.set_result(bucket.buffer())
        return done

    trainer.model_parts[0].register_comm_hook(None, hook)


# The data


@bug("ddp", "Transformer:input")
def sampler_ignores_the_rank(trainer):
    trainer.dataloader.rank = 0


@bug("fsdp", "Transformer:input", ranks=[1])
def data_seeded_by_rank(trainer):
    trainer.dataloader.seed = dist.get_rank()


# The weights


@bug("tp", "layers.1.feed_forward.w3:output", ranks=[1])
def every_rank_loads_the_first_slice(trainer):
    name = "layers.1.feed_forward.w3.weight"
    weight = trainer.weights()[name]
    weight.to_local().copy_(seed_weight(name, weight.shape).chunk(2)[0])


@bug("tp", "tok_embeddings:output")
def vocabulary_slice_is_off_by_one(trainer):
    if dist.get_rank() == 1:
        rows = trainer.weights()["tok_embeddings.weight"].to_local()
        rows.copy_(rows.roll(1, 0))


@bug("hsdp", "layers.2.attention.wv:output", ranks=[2, 3])
def replica_has_another_seed(trainer):
    name = "layers.2.attention.wv.weight"
    weight = trainer.weights()[name]
    load(weight, seed_weight(name, weight.shape, seed=dist.get_rank() // 2))


@bug("fsdp-tp", "layers.0.attention.wq:output")
def strided_shards_loaded_in_rank_order(trainer):
    name = "layers.0.attention.wq.weight"
    weight = trainer.weights()[name]
    weight.to_local().copy_(seed_weight(name, weight.shape).chunk(4)[dist.get_rank()])


# The forward pass


@bug("tp", "layers.1.attention.wo:output")
def forward_reduction_is_missing(trainer):
    def keep_own_term(layer, inputs, terms):
        own = terms.to_local().chunk(2, dim=1)[dist.get_rank()]
        return DTensor.from_local(own, terms.device_mesh, [Shard(1)])

    module(trainer, "layers.1.attention.wo").register_forward_hook(keep_own_term, prepend=True)


@bug("tp", "layers.2.feed_forward.w2:output")
def forward_reduction_is_doubled(trainer):
    def reduce_early(layer, inputs, terms):
        return DTensor.from_local(terms.full_tensor(), terms.device_mesh, [Partial()])

    module(trainer, "layers.2.feed_forward.w2").register_forward_hook(reduce_early, prepend=True)


@bug("tp-pp", "layers.3.attention.wo:output", ranks=[2, 3])
def forward_reduction_takes_the_maximum(trainer):
    def take_maximum(layer, inputs, terms):
        own = terms.to_local()
        largest = own.detach().clone()
        dist.all_reduce(largest, dist.ReduceOp.MAX, group=terms.device_mesh.get_group())
        part = (own + (largest - own.detach())).chunk(2, dim=1)[terms.device_mesh.get_local_rank()]
        return DTensor.from_local(part, terms.device_mesh, [Shard(1)])

    if trainer.pp_has_last_stage:
        module(trainer, "layers.3.attention.wo").register_forward_hook(take_maximum, prepend=True)


@bug("tp", "layers.1.feed_forward.w1:output")
def sequence_gathered_in_the_wrong_order(trainer):
    module(trainer, "layers.1.feed_forward").register_forward_pre_hook(lambda _, inputs: inputs[0].roll(TOKENS // 2, 1))


@bug("tp", "layers.2.attention.inner_attention:output", ranks=[1])
def causal_mask_is_lost(trainer):
    def unmask(layer, inputs, keywords):
        return inputs, keywords | {"is_causal": False}

    if dist.get_rank() == 1:
        module(trainer, "layers.2.attention.inner_attention").register_forward_pre_hook(unmask, with_kwargs=True)


@bug("fsdp-uneven", "layers.0.attention_norm:output", ranks=[2])
def one_rank_has_another_epsilon(trainer):
    if dist.get_rank() == 2:
        module(trainer, "layers.0.attention_norm").eps = 1e-4


@bug("pp", "layers.2.attention.inner_attention:output", ranks=[1])
def stage_lacks_its_rotary_table(trainer):
    if trainer.pp_has_last_stage:
        trainer.model_parts[0].freqs_cis.fill_(1)


@bug("pp", "layers.2.attention_norm:output", ranks=[1])
def stages_exchange_bf16(trainer):
    if trainer.pp_has_last_stage:
        module(trainer, "layers.2").register_forward_pre_hook(lambda _, args: (args[0].bfloat16().float(), *args[1:]))


@bug(
    "pp-interleaved",
    "layers.1.attention_norm:output",
    ranks=[0],
    stages=(("tok_embeddings", "layers.0"), ("layers.2",), ("layers.1",), ("layers.3", "norm", "output")),
)
def stages_in_the_wrong_order(trainer):
    """The layout has the bug."""


@bug("tp-compile", "layers.3.attention.wk:output", ranks=[0])
def compiled_block_has_swapped_columns(trainer):
    if dist.get_rank() == 0:
        weight = trainer.weights()["layers.3.attention.wk.weight"].to_local()
        weight.copy_(weight.flip(0))


# The loss


@bug("fsdp", LOSS, ranks=[1])
def one_rank_scales_its_loss(trainer):
    trainer.scale_loss(3 if dist.get_rank() == 1 else 1)


@bug("pp", LOSS, ranks=[1])
def labels_in_another_micro_batch_order(trainer):
    step = trainer.forward_backward_step
    trainer.forward_backward_step = lambda labels, **rest: step(labels=labels.roll(MICRO_BATCH, 0), **rest)


@bug("tp", LOSS)
def softmax_over_one_slice(trainer):
    def loss_fn(logits, labels):
        own = logits.to_local().flatten(0, 1)
        index = labels.flatten() - dist.get_rank() * own.shape[1]
        return F.cross_entropy(own, index.where((index >= 0) & (index < own.shape[1]), -100), reduction="sum")

    trainer.loss_fn = loss_fn


# The backward pass


@bug("tp", "layers.2.ffn_norm:grad_output")
def backward_reduction_is_missing(trainer):
    layer = module(trainer, "layers.2.feed_forward.w1")
    layer.forward = lambda x: DTensor.from_local(
        F.linear(x.to_local(), layer.weight.to_local()), x.device_mesh, [Shard(2)]
    )


@bug("tp", "layers.1.ffn_norm.weight:param_grad")
def norm_gradient_is_not_summed(trainer):
    norm = module(trainer, "layers.1.ffn_norm")
    norm.forward = lambda x: DTensor.from_local(
        F.rms_norm(x.to_local(), norm.normalized_shape, norm.weight.to_local(), norm.eps), x.device_mesh, x.placements
    )


@bug("pp", "layers.1.feed_forward.w2:grad_output", ranks=[0])
def stage_sends_gradient_rows_in_the_wrong_order(trainer):
    def on_input(layer, inputs):
        hidden = inputs[0].clone()
        if hidden.requires_grad:
            hidden.register_hook(lambda gradient: gradient.flip(0))
        return hidden, *inputs[1:]

    if trainer.pp_has_last_stage:
        module(trainer, "layers.2").register_forward_pre_hook(on_input)


# The gradients of the weights, and the update


@bug("ddp", "*:param_grad")
def gradients_are_not_reduced(trainer):
    reduce_buckets_with(trainer, lambda gradients: None)


@bug("ddp", "clip:clip")
def gradients_are_summed_and_not_averaged(trainer):
    reduce_buckets_with(trainer, dist.all_reduce)


@bug("fsdp", "layers.1.*:param_grad")
def one_block_divides_its_gradients(trainer):
    module(trainer, "layers.1").set_gradient_divide_factor(2.0)


@bug("ddp-accumulation", "*:param_grad")
def gradients_cleared_between_micro_batches(trainer):
    step = trainer.forward_backward_step

    def clear_and_step(**arguments):
        trainer.optimizers.zero_grad()
        return step(**arguments)

    trainer.forward_backward_step = clear_and_step


@bug("fsdp", ["*:param_grad", "grad_norm:grad_norm"])
def each_shard_is_clipped_by_its_own_norm(trainer):
    def clip(weights, limit, **rest):
        shards = [weight.grad.to_local() for weight in weights]
        norm = torch.nn.utils.get_total_norm(shards)
        for shard in shards:
            shard.mul_((limit / norm).clamp(max=1))
        return norm

    mock.patch("torchtitan.distributed.utils.clip_grad_norm_", torch.no_grad(clip)).start()


@bug("ddp", "rate:rate")
def rate_is_scaled_by_the_ranks(trainer):
    for optimizer in trainer.optimizers:
        optimizer.param_groups[0]["lr"] *= dist.get_world_size()


# These make a NaN, for test_failures.py.


def overflow_on_the_last_holder(trainer):
    """Of the ranks that run the layer, only the last overflows."""
    holders = [part for part in trainer.model_parts if "3" in part.layers]
    if holders and (trainer.parallel_dims.pp_enabled or dist.get_rank() == dist.get_world_size() - 1):
        holders[0].get_submodule("layers.3.feed_forward.w1").register_forward_hook(lambda _, inputs, output: output / 0)


def huge_rotary_table_on_the_last_rank(trainer):
    """The table is finite, and its product with the queries is not."""
    if dist.get_rank() == dist.get_world_size() - 1:
        trainer.model_parts[0].freqs_cis.fill_(3e38)
