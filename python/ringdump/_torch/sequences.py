"""Recording the rows of each call of a model, from its arguments. The table is built on the tokens' own device."""

import threading
import weakref
from collections.abc import Callable

import torch
from torch import Tensor, nn

from ringdump._rows import IDS, PADDING, TAKEN_IN, UNKNOWN, SampleId
from ringdump._torch import caches, compat, token_arguments
from ringdump._torch.caches import Caches, Sequences
from ringdump._torch.interception import Args, Interception, Kwargs, Listener
from ringdump._torch.model import Call, Model, Observer
from ringdump._torch.rows import Selection
from ringdump._torch.token_arguments import Interface, Tokens
from ringdump._torch.tracing import graph_takes_ops, why_unseen
from ringdump._torch.tree import adapters_on, descendants, is_adapted

_KINDS_WITH_ROWS = {"input", "output", "grad_input", "grad_output"}


def _is_packed(tokens: Tokens) -> bool:
    """Whether it may be. With a mask, a model takes each row of the batch for one sequence."""
    batch, length = tokens.given.shape[:2]
    has_positions = tokens.position_ids is not None and tokens.position_ids.shape in ((batch, length), (1, length))
    return tokens.mask is None and length > 1 and (has_positions or tokens.boundaries is not None)


def _fill_packed(table: Tensor, tokens: Tokens, first: int) -> None:
    batch, length = table.shape[:2]
    places = torch.arange(batch * length, device=table.device).view(batch, length)
    begins = places % length == 0
    if tokens.boundaries is not None:
        boundaries = _beside(table, tokens.boundaries).long()
        begins.view(-1).index_fill_(0, boundaries % (batch * length), True)
    elif tokens.position_ids is not None:
        begins[:, 1:] = _beside(table, tokens.position_ids).diff() <= 0
    table[..., 0] = begins.flatten().cumsum(0).view(batch, length) + (first - 1)
    table[..., 1] = places - (places * begins).cummax(1).values


def _fill_padded(table: Tensor, sequences: Sequences) -> None:
    batch, length = table.shape[:2]
    past = sequences.length - length
    table[..., 0] = torch.arange(sequences.first, sequences.first + batch, device=table.device)[:, None]
    if sequences.mask is None:
        table[..., 1] = torch.arange(past, sequences.length, device=table.device)
        return
    is_real = _beside(table, sequences.mask)[:, : sequences.length] != 0
    if is_real.shape[1] < sequences.length:  # It is the mask of an earlier call.
        is_real = torch.cat([is_real, is_real.new_ones(batch, sequences.length - is_real.shape[1])], 1)
    table[..., 1] = (is_real.cumsum(1)[:, past:] - 1).masked_fill_(~is_real[:, past:], PADDING)


def _beside(table: Tensor, tensor: Tensor) -> Tensor:
    return tensor.to(table.device, non_blocking=not table.is_cpu)


def _table_of(tokens: Tokens, sequences: Sequences, is_packed: bool) -> Tensor:
    table = torch.empty((*tokens.given.shape[:2], 3), dtype=torch.int64, device=tokens.given.device)
    if is_packed:
        _fill_packed(table, tokens, sequences.first)
    else:
        _fill_padded(table, sequences)
    table[..., 2] = tokens.given if tokens.given.dim() == 2 else UNKNOWN
    return table


def _with_plain_mask(tokens: Tokens, cache: object) -> Tokens:
    """In a causal mask of [batch, 1, length, cells], the last token attends to every real one."""
    if tokens.mask is None or tokens.mask.dim() != 4 or not caches.is_static(cache):
        return tokens
    past = caches.length_of(cache)
    if past is None or (past and tokens.given.shape[1] > 1):  # The mask may be of a tree of guesses.
        return tokens
    with compat.unseen():
        last = tokens.mask[:, 0, -1]
        return tokens._replace(mask=last == 0 if last.is_floating_point() else last)


def _count_earlier(tokens: Tokens, cache: object) -> int | None:
    """How many tokens of each row came before this call, with padding. None if that is in doubt."""
    batch, length = tokens.given.shape[:2]
    if tokens.mask is not None and tokens.mask.shape[:-1] != (batch,):
        return None
    width = None if tokens.mask is None else tokens.mask.shape[1]
    if cache is None:
        return 0 if width in (None, length) else None
    if not caches.is_cache(cache):
        return None
    past = caches.length_of(cache)
    if width is None:
        return past
    past = max(width - length, 0) if past is None else past
    return past if width >= past + length else None


class _ThreadState(threading.local):
    uncached: Sequences | None = None  # Those of the running call, if the model may make a cache for them.
    lacks_tokens = False  # The attached model is running, and its arguments showed none.


class _InnerModel(Listener):
    """One that is called without the attached model, as by a `training_step`, or by one that shows no tokens."""

    def __init__(self, watcher: "SequenceWatcher", module: nn.Module, interface: Interface) -> None:
        self.watcher, self.interface = watcher, interface
        self.interception = Interception(module, self, watcher.model.guard)

    def before(self, module: nn.Module, args: Args, kwargs: Kwargs) -> None:
        if why_unseen() is not None or compat.in_backward():
            return
        # One that takes no mask may be only the embedding, which knows nothing of its caller's padding or cache.
        speaks_for_caller = self.watcher.thread.lacks_tokens and "attention_mask" in self.interface.positional
        if speaks_for_caller or self.watcher.runs_alone(self):
            self.watcher.select_all()
            self.watcher.read(self.interface, args, kwargs, self.watcher.tracker.own_tap.selected())

    def after(self, module: nn.Module, args: Args, kwargs: Kwargs, output: object) -> None:
        self.watcher.note_cache_in(output)

    def failed(self, module: nn.Module, args: Args, kwargs: Kwargs, error: BaseException) -> None:
        self.watcher.note_cache_in(None)


class SequenceWatcher(Observer):
    def __init__(self, model: Model, runs_alone: Callable[[object], bool]) -> None:
        """`runs_alone(part)` says whether a part runs outside the model's own call, and gives it its step if so."""
        self.runs_alone = runs_alone
        self.inner: dict[int, _InnerModel] = {}  # By the id of the module.
        self.model, self.tracker, self.rows = model, model.tracker, model.rows
        self.interface: Interface | None = None
        self.adapted: weakref.ref[nn.Module] | None = None  # The first layer that has adapters.
        self.caches = Caches()
        self.thread = _ThreadState()
        self.lock = threading.Lock()
        self.next_number = 0

    def model_changed(self, model: Model) -> None:
        has_rows = not _KINDS_WITH_ROWS.isdisjoint(model.wishes.kinds | model.root_kinds)
        root = model.tree.root
        if not has_rows or root is None:
            return
        self.interface = token_arguments.interface_of(root)
        self.adapted = next(map(weakref.ref, filter(is_adapted, descendants(root))), None)
        old, self.inner = self.inner, {}
        for module in token_arguments.inner_models(root):
            if id(module) in old and old[id(module)].interception.module() is module:
                self.inner[id(module)] = old.pop(id(module))
            elif (interface := token_arguments.interface_of(module)) is not None:
                self.inner[id(module)] = _InnerModel(self, module, interface)
                self.inner[id(module)].interception.update(wants_hooks=False)
        for inner in [*old.values(), *(self.inner.values() if model.is_gone else ())]:
            inner.interception.remove()

    def read_own(self, args: Args, kwargs: Kwargs, is_selected: bool) -> None:
        """Read the attached model's call. If that shows no tokens, the calls of the models within it are read."""
        if self.inner and (self.interface is None or self.interface.read(args, kwargs) is None):
            self.thread.lacks_tokens = True
        elif self.interface is not None:
            self.read(self.interface, args, kwargs, is_selected)

    def read(self, interface: Interface, args: Args, kwargs: Kwargs, is_selected: bool) -> None:
        """A call that is not selected matters only if a later one may go on with its sequences."""
        matters = is_selected or interface.may_use_cache(kwargs) or self.tracker.thread.sample_ids is not None
        if matters and not self.rows.is_stated and (found := interface.read(args, kwargs)) is not None:
            self.take(interface, *found, is_selected)

    def trace(self, root_id: Tensor, args: Args, kwargs: Kwargs) -> None:
        """Dynamo traces this. An op cannot be told which cache it is."""
        found = None if self.interface is None or self.rows.is_stated else self.interface.read(args, kwargs)
        if found is not None and found[1] is None and graph_takes_ops():
            torch.ops.ringdump.tokens(root_id, *found[0])

    def take(self, interface: Interface, tokens: Tokens, cache: object, is_selected: bool) -> None:
        batch, length = tokens.given.shape[:2]
        if self.tracker.graph_capture is not None or not batch * length:  # Nothing would number a replay's sequences.
            return
        if cache is None and interface.may_hide_earlier(tokens):
            return
        tokens = _with_plain_mask(tokens, cache)
        if (past := _count_earlier(tokens, cache)) is None:
            return
        is_packed = not past and _is_packed(tokens)
        sequences = self.caches.find(cache, batch, past) if past else None
        if sequences is None:
            sequences = Sequences(self.reserve(batch * length if is_packed else batch), batch, past, None)
        sequences.length = past + length
        sequences.mask = sequences.mask if tokens.mask is None else tokens.mask
        table = None
        if is_selected and (self.rows.taps[TAKEN_IN].stores() or not self.model.wishes.storing.padding):
            with compat.unseen():
                table = _table_of(tokens, sequences, is_packed)
        ids, self.tracker.thread.sample_ids = self.tracker.thread.sample_ids, None
        if ids is not None:
            self.name(sequences, ids, table if is_packed else None, is_packed)
        if cache is None:
            self.thread.uncached = sequences
        else:
            self.caches.note(cache, sequences)
        if table is not None:
            self.write(table, sequences)

    def reserve(self, count: int) -> int:
        with self.lock:
            self.next_number += count
            return self.next_number - count

    def name(self, sequences: Sequences, ids: list[SampleId], packed_table: Tensor | None, is_packed: bool) -> None:
        if packed_table is not None:
            with compat.unseen():
                count = int(packed_table[-1, -1, 0]) + 1 - sequences.first
        else:
            count = len(ids) if is_packed else sequences.batch
        if count == len(ids):
            sequences.ids = ids
        else:
            error = ValueError(f"samples() was given {len(ids)} ids, and the model's next call has {count} sequences")
            self.tracker.complain(self.rows.taps[IDS], error)

    def write(self, table: Tensor, sequences: Sequences) -> None:
        if not self.model.wishes.storing.padding:
            with compat.unseen():
                index = slice(None) if sequences.mask is None else (table[..., 1] >= 0).flatten().nonzero()[:, 0]
                selection = Selection(table.shape[:2], index)
                table = selection.rows_of(table, 2)
            self.rows.select(selection)
        if len(table) and self.rows.taps[TAKEN_IN].stores():
            ids = dict(enumerate(sequences.ids or (), sequences.first))
            layer = None if self.adapted is None else self.adapted()
            self.rows.taken_in(table, ids=ids, adapters=None if layer is None else adapters_on(layer))

    def select_all(self) -> None:
        if not self.model.wishes.storing.padding and not self.rows.is_stated:
            self.rows.select(None)

    def note_cache_in(self, output: object) -> None:
        sequences, self.thread.uncached = self.thread.uncached, None
        if sequences is not None and (cache := caches.cache_in(output)) is not None:
            self.caches.note(cache, sequences)

    def call_ends(self, call: Call, output: object) -> None:
        self.thread.lacks_tokens = False
        if self.rows.is_stated:
            return
        self.note_cache_in(output)
        if self.tracker.thread.sample_ids is not None:
            self.tracker.thread.sample_ids = None
            error = ValueError("the ids from samples() are left out, since the model's arguments show no sequences")
            self.tracker.complain(self.rows.taps[IDS], error)
        if not self.model.wishes.storing.padding and call.is_selected and self.rows.thread.selection is None:
            self.tracker.warn_once("all rows of a call are stored, since the model's arguments show no padding")
        self.select_all()

    def step_ends(self) -> None:
        self.select_all()

    def model_gone(self, model: Model) -> None:
        self.caches.remove()
        for inner in self.inner.values():
            inner.interception.remove()
