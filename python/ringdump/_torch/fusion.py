"""In inference, nn.TransformerEncoderLayer runs as one fused kernel, unless any module in it has a hook."""

import torch
from torch import nn

UNFUSED = (
    "hooks turn off the fused inference path of nn.TransformerEncoderLayer, so the results differ from a run without "
    "ringdump: in rounding, and in the NaN of a sequence that is all padding. "
    "Call torch.backends.mha.set_fastpath_enabled(False) to get the same results with and without it."
)


def unfused_layers(root: nn.Module) -> list[nn.Module]:
    layers = [module for module in root.modules() if isinstance(module, nn.TransformerEncoderLayer)]
    return [
        layer
        for layer in layers
        if any(module is root or module._forward_hooks or module._forward_pre_hooks for module in layer.modules())
    ]


def would_fuse(layers: list[nn.Module]) -> bool:
    if not torch.backends.mha.get_fastpath_enabled():
        return False
    return any(not layer.training and layer.self_attn.batch_first and not _needs_gradients(layer) for layer in layers)


def _needs_gradients(layer: nn.Module) -> bool:
    return torch.is_grad_enabled() and any(parameter.requires_grad for parameter in layer.parameters())
