"""The hooks that only the flight recorder and the scenes need. They stay out of compiled code."""

import json
import sys
import traceback
from typing import Any

import torch
from torch.compiler import is_compiling

from ringdump import _core
from ringdump._dumper import c_text, exception_text
from ringdump._sources import source_of
from ringdump._torch.hooks import ModuleHook, arguments_of
from ringdump._torch.ops import in_backward_id
from ringdump._torch.tensors import flatten
from ringdump._torch.tracing import why_unseen

_SMALL_TENSOR_BYTES = 2**20  # See RD_TAP_MODEL.


class FailureHook(ModuleHook):
    """Runs after a forward even if it raised. The innermost module is the one that failed."""

    def __call__(self, module: torch.nn.Module, args: tuple[Any, ...], kwargs: Any, *output: Any) -> None:
        if is_compiling() or self.tracker.paused or in_backward_id() != -1:  # A recomputation ends by raising.
            return
        step, call = self.tracker.place(self)
        error = sys.exc_info()[1]
        if error is None or error.__traceback__ is None or error.__traceback__.tb_frame is not sys._getframe(1):
            return
        if not self.tracker.is_news(error):
            return
        core, op = self.tracker.core, (self.name, self.attachment.model_name, self.op_type)
        for index, (path, tensor) in enumerate(flatten(arguments_of(args, kwargs if output else {}))):
            tap = self.taps_at(index, path)[0]
            if tap is None or not tap.selected() or not self.was_captured_whole(tensor):
                attributes = core.attributes(json.dumps({"path": path[:1000]})) if path else 0
                core.tap(*op, _core.KINDS["input"], index, 0, attributes).hook(step, call, tensor)
        stack = traceback.format_stack(sys._getframe(2), 30) + traceback.format_tb(error.__traceback__, -30)
        core.tap(*op, _core.KINDS["input"], 0, 0, 0).exception(exception_text(error), c_text("".join(stack)))

    def was_captured_whole(self, tensor: torch.Tensor) -> bool:
        """Whether the hook of the inputs has stored this one. Of the model's own, it stores only small ones whole."""
        if not self.flags & _core.TAP_MODEL:
            return "input" in self.attachment.capture
        is_whole = not self.flags & _core.TAP_PARENT or tensor.numel() * tensor.element_size() <= _SMALL_TENSOR_BYTES
        return is_whole and "input" in self.attachment.capture | self.attachment.root_kinds


class WatchHook(ModuleHook):
    """Dumps every watched tensor again. They are looked at afresh each time, since their storage may have gone."""

    def __call__(self, module: torch.nn.Module, args: object, kwargs: object, output: Any = None) -> None:
        """Torch passes one argument fewer to a hook that another thread has just removed."""
        if is_compiling() or self.tracker.paused or in_backward_id() != -1:
            return
        if why_unseen() is not None:
            return
        watched = self.attachment.watched
        for tap, tensor in watched.items() if self.value_tap and self.value_tap.enabled() else ():
            try:
                source = source_of(tensor)
                tap.put(source.memory, -1, 0, 0, source.stream, self.value_tap)
            except (TypeError, ValueError, OSError) as error:
                self.tracker.complain(tap, error)
        for index, (path, tensor) in enumerate(flatten(output)):
            own = self.taps_at(index, path)[0]
            if own is not None and own.selected():
                watched[own] = tensor.detach()
