"""Which arguments of a model's call are its tokens, by Hugging Face's names for them. Dynamo traces `read`.

Where the arguments leave the sequences or the positions in doubt, there is no answer, and so there are no rows.
"""

import inspect
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ringdump._torch.tree import descendants, is_adapted

_CACHES = ("cache", "past_key_values", "cache_params")
_KNOWN = ("attention_mask", "position_ids", "cu_seq_lens_q", "labels", *_CACHES)
_INTEGERS = (torch.int64, torch.int32)


class Tokens(NamedTuple):
    given: Tensor  # The ids, [batch, length], or their embeddings, [batch, length, width].
    mask: Tensor | None
    position_ids: Tensor | None
    boundaries: Tensor | None  # Where each packed sequence begins in the flattened batch, and where the last ends.


def _are_ids(value: Any) -> bool:
    return type(value) is Tensor and value.dim() == 2 and value.dtype in _INTEGERS


class Interface:
    def __init__(self, positional: tuple[str, ...], declares_cache: bool) -> None:
        self.positional, self.declares_cache = positional, declares_cache

    def read(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Tokens, Any] | None:
        """The tokens and the cache."""
        named = {self.positional[i] if i < len(self.positional) else str(i): arg for i, arg in enumerate(args)} | kwargs
        given = self.tokens_among(named)
        others = [named.get("attention_mask"), named.get("position_ids"), named.get("cu_seq_lens_q")]
        if given is None or any([other is not None and type(other) is not Tensor for other in others]):
            return None
        caches = [named[name] for name in _CACHES if named.get(name) is not None]
        return Tokens(given, *others), caches[0] if caches else None

    def may_use_cache(self, kwargs: dict[str, Any]) -> bool:
        return self.declares_cache or not kwargs.keys().isdisjoint(_CACHES)

    def may_hide_earlier(self, tokens: Tokens) -> bool:
        """A model that is given one token, and declares no cache, may keep the earlier ones to itself."""
        return not self.declares_cache and tokens.given.shape[1] == 1

    def tokens_among(self, named: dict[str, Any]) -> Any:
        if named.get("input_ids") is not None:
            return named["input_ids"] if _are_ids(named["input_ids"]) else None
        embeddings: Any = named.get("inputs_embeds")
        return embeddings.detach() if type(embeddings) is Tensor and embeddings.dim() == 3 else None


class PlainInterface(Interface):
    """For a model that embeds its first argument. Any argument but targets, flags and texts may be an offset."""

    def tokens_among(self, named: dict[str, Any]) -> Any:
        first = self.positional[0] if self.positional else "0"
        ids: Any = named.get(first)
        if not _are_ids(ids):
            return super().tokens_among(named)
        for name, other in named.items():
            if not (other is None or isinstance(other, (bool, str)) or name in _KNOWN or _are_ids(other)):
                return None
        return ids


def _has_other_layout(module: nn.Module) -> bool:
    """Whether the length comes before the batch, or there is a second stream of tokens."""
    if isinstance(module, nn.RNNBase | nn.MultiheadAttention):
        return not module.batch_first
    return isinstance(module, nn.TransformerDecoderLayer)


def _signature_of(cls: type) -> list[inspect.Parameter]:
    forward = inspect.getattr_static(cls, "forward")
    return list(inspect.signature(forward).parameters.values())[1:] if inspect.isfunction(forward) else []


def interface_of(root: nn.Module) -> Interface | None:
    """None for a model that takes no tokens, or that has both an encoder's and a decoder's."""
    parameters, parts = _signature_of(type(root)), descendants(root)
    names = {parameter.name for parameter in parameters}
    positional = tuple(p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
    if "decoder_input_ids" in names:
        return None
    if "input_ids" in names or "inputs_embeds" in names:
        return Interface(positional, not names.isdisjoint(_CACHES))
    if not any(isinstance(part, nn.Embedding) for part in parts) or any(map(_has_other_layout, parts)):
        return None
    return PlainInterface(positional, not names.isdisjoint(_CACHES))


def inner_models(root: nn.Module) -> list[nn.Module]:
    """The outermost modules within it that declare `input_ids`, unless it does so itself.

    PEFT's wrapper does, but its `generate` calls only the model within.
    """
    parts = descendants(root)
    if any(map(is_adapted, parts)) and interface_of(root) is not None:
        parts = [part for part in parts if part is not root]
    declaring = {cls for cls in set(map(type, parts)) if any(p.name == "input_ids" for p in _signature_of(cls))}
    found: list[nn.Module] = []
    covered: set[int] = set()
    for module in parts:
        if type(module) in declaring and id(module) not in covered:
            found.append(module)
            covered.update(map(id, descendants(module)))
    return [module for module in found if module is not root]
