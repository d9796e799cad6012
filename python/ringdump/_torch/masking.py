"""Evidence that a tensor's -inf, if it has any, came from masking. It is read from the autograd graph, or from code."""

import functools
import inspect
from types import CodeType
from typing import Any

from torch import nn

from ringdump._torch.forwards import original_code

_FILLS = (
    "MaskedFill",
    "MaskedScatter",
    "Where",
    "IndexFill",
    "IndexPut",
    "Scatter",
    "Fill",
    "torch::autograd::CopySlices",
)
_LOGS = ("LogBackward", "Log2", "Log10", "Log1p", "Logit", "Xlogy", "SpecialXlog")
# These make no -inf of finite values, and keep the -inf that they are given.
_CARRIERS = (
    *("View", "UnsafeView", "Reshape", "Alias", "AsStrided", "Expand", "Squeeze", "Unsqueeze", "Select", "Slice"),
    *("Transpose", "TBackward", "Permute", "Clone", "ToCopy", "LogSoftmax", "NativeDropout", "Triu", "Tril"),
)
_ARITHMETIC = ("AddBackward", "SubBackward", "MulBackward", "DivBackward")
_LOG_FUNCTIONS = {"log", "log_", "log2", "log10", "log1p", "logit", "xlogy"}
_MASKED_FILLS = {"masked_fill", "masked_fill_"}
_FILL_FUNCTIONS = {
    *_MASKED_FILLS,
    *("index_fill", "index_fill_", "fill_", "scatter", "scatter_"),
    *("where", "full", "full_like", "new_full", "triu"),
}
_MOST_NODES = 12

CARRYING_MODULES = (nn.Identity, nn.Dropout, nn.LogSoftmax, nn.Flatten, nn.Unflatten)


def graph_shows_masking(node: Any, has_weights: bool = False) -> bool | None:
    """Look back from a tensor's node. True for a fill, False for a log, and None for anything else.

    The graph does not keep a constant that was added. So that counts as a fill, unless it may be a frozen weight.
    """
    filled = added = False
    for _ in range(_MOST_NODES):
        name = node.name()
        inputs = [source for source, _ in node.next_functions if source is not None]
        if name.startswith(_LOGS):
            return False
        if name.startswith(_ARITHMETIC) and len(inputs) == 1:
            added |= name.startswith(("Add", "Sub"))
        elif name.startswith(_FILLS):
            filled = True
        elif not name.startswith(_CARRIERS):
            break
        if not inputs:
            break
        node = inputs[0]
    return filled or (added and not has_weights) or None


def code_masks(module: nn.Module) -> bool:
    """Whether the module's forward masks, or a function or method that it names fills with -inf."""
    forward = inspect.unwrap(module.forward)
    code = getattr(forward, "__code__", None)
    if code is None:
        return False
    code = original_code(code)
    known = getattr(forward, "__globals__", {})
    named = [known.get(name) or getattr(type(module), name, None) for name in code.co_names]
    helpers = [original_code(helper.__code__) for helper in named if inspect.isfunction(helper)]
    return function_masks(code) or any(map(_fills_with_infinity, helpers))


@functools.lru_cache(maxsize=1024)
def function_masks(code: CodeType) -> bool:
    """It fills with an infinity. Or else it takes no log, and has an infinity or a masked fill."""
    has_either = _has_infinity(code) or not _MASKED_FILLS.isdisjoint(code.co_names)
    return _fills_with_infinity(code) or (has_either and _LOG_FUNCTIONS.isdisjoint(code.co_names))


def _has_infinity(code: CodeType) -> bool:
    return "inf" in code.co_names or "-inf" in code.co_consts or "inf" in code.co_consts


def _fills_with_infinity(code: CodeType) -> bool:
    return _has_infinity(code) and not _FILL_FUNCTIONS.isdisjoint(code.co_names)


def was_masked(tensor: Any, caller: CodeType | None) -> bool:
    """For a tensor that is dumped by name. `caller` is the code of the forward that taps it."""
    node = getattr(tensor, "grad_fn", None)
    return caller is not None and function_masks(caller) if node is None else bool(graph_shows_masking(node))
