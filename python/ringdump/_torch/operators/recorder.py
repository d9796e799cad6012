"""Records each operator's outputs, and those of its inputs that no earlier record of the step describes."""

import json
import math
import sys
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import Parameter

from ringdump import _core
from ringdump._guard import guard
from ringdump._torch import compat
from ringdump._torch.model import Backward, Call, Model, Observer, Update, Way
from ringdump._torch.operators import arguments, attention
from ringdump._torch.operators.mode import LastingMode
from ringdump._torch.operators.places import COMPILED, NO_LINE, OPTIMIZER, OUTSIDE, Line, Place, Places, is_ours
from ringdump._torch.operators.provenance import (
    MOST_LINKS,
    Links,
    Provenance,
    give_role,
    is_weight,
    role_of,
    storage_of,
)
from ringdump._torch.operators.rules import Rule, Sort, lanes_of, rule_of, tensors_in
from ringdump._torch.operators.side_effects import compilation_warning, warning_for
from ringdump._torch.tensors import flatten
from ringdump._tracker import CALL_BITS, TRAINING, Attributes, Tracker

_INPUT, _OUTPUT = _core.KINDS["input"], _core.KINDS["output"]
_CALL_SHIFT = 20  # A link has a tap's number below this bit, and the call above it.
_NOT_COMPILED = "the operators of compiled code are not recorded: run it eagerly to see them"
_COMPUTES, _ALIASES, _MAY_ALIAS = Sort.COMPUTES, Sort.ALIASES, Sort.MAY_ALIAS
_CALL_MASK = (1 << CALL_BITS) - 1
_SPARE_LABELS = 1000  # Beside those that one step needs, four times over.


class Mark:
    """Stands in for a rule where a tensor is no operator's output, but is one that the job acts on."""

    is_attention = is_blank = is_loss = False
    unread: frozenset[int | str] = frozenset()

    def __init__(self, name: str) -> None:
        self.op = self.name = name


_LOSS, _GRADIENT, _MODEL_OUTPUT, _EXCEPTION = map(Mark, ("loss", "gradient", "output", "exception"))
_WEIGHT, _STATE = Mark("weight"), Mark("state")
_NOWHERE = Place(NO_LINE, None, "forward")


class Site:
    """One operator at one place."""

    def __init__(self, rule: Rule | Mark, place: Place) -> None:
        self.rule, self.place = rule, place
        owner = place.module or (OPTIMIZER if place.phase == "optimizer" else OUTSIDE)
        self.name = "/".join(part for part in (owner, place.stage, rule.name) if part)
        self.is_forward = place.phase == "forward"
        self.is_outside_forward = self.is_forward and place.module is None
        self.is_accumulation = place.stage == "AccumulateGrad"
        self.description = {
            "op": rule.op,
            "file": place.line.file,
            "line": place.line.number,
            "source": place.line.source,
            "module": place.module,
            "phase": place.phase,
        }
        self.taps: dict[int, list[tuple[_core.Tap, int]]] = {_INPUT: [], _OUTPUT: []}  # Each with its number.


class Launch:
    """One call of an operator, from the records of its inputs until those of its outputs."""

    __slots__ = (
        "arguments", "call", "carries_state", "has_node", "is_literal", "is_random", "links", "site", "step", "written",
    )  # fmt: skip

    def __init__(self, site: Site, step: int, call: int, written: list[Tensor]) -> None:
        self.site, self.step, self.call, self.written = site, step, call, written
        self.links: Links | None = None  # It stays None if the operator is not selected.
        self.is_literal = self.is_random = self.has_node = self.carries_state = False
        self.arguments: str | None = None


class Operators(Observer):
    def __init__(self, tracker: Tracker) -> None:
        self.tracker, self.model_name = tracker, ""
        self.guard = partial(guard, self.failed)
        self.models: list[Model] = []
        self.mode = LastingMode(self.run)
        self.places = Places()
        self.provenances = [Provenance() for _ in _core.PHASES]  # A link holds only within a phase.
        self.provenance = self.provenances[TRAINING]
        self.sites: dict[tuple[Rule | Mark, Place], Site] = {}
        self.tap_numbers: dict[tuple[str, int, int], int] = {}
        self.tap_keys: list[tuple[str, str, int]] = []
        self.labels: dict[tuple[Any, ...], Attributes] = {}  # An argument, such as a step size, may change every time.
        self.launches = 0  # In this step.
        self.last_launches = 0  # In the last step that had an update, up to that.
        self.missed_step = self.failed_step = self.started_step = -1
        self.is_on = False
        self.matrix_shapes: set[torch.Size] = set()  # Of the weights.
        self.python_number: tuple[int, str, int] | None = None  # The step, text and link of the last bad `.item()`.

        # For a replay.
        self.records_every_input = False  # Then a write that bypasses the dispatcher is not blamed on its reader.
        self.stored_name: str | None = None  # The operators of this name are stored whole.
        self.stand_ins: dict[Line, Line] = {}  # The job's line, for the one that began the replay.
        self.given_line: Line | None = None  # The line of the operators that ringdump itself is calling.

    # The job's events.

    def model_changed(self, model: Model) -> None:
        self.model_name = self.model_name or model.name
        self.models = self.models if model in self.models else [*self.models, model]
        self.places.name_modules(self.models)

    def model_gone(self, model: Model) -> None:
        self.models = [other for other in self.models if other is not model]
        self.places.name_modules(self.models)

    def call_begins(self, call: Call) -> None:
        self.provenance = self.provenances[call.phase]
        if not call.is_whole_step and (
            call.phase != TRAINING or self.last_launches
        ):  # A step may go on for good, as with a long evaluation.
            self.trim_labels(self.last_launches)
        if call.way is Way.COMPILED:
            self.miss_compiled()
        elif call.way is not Way.UNSEEN:
            self.start()

    def step_began(self) -> None:
        self.start()

    def start(self) -> None:
        """The mode is on only at the steps that are selected."""
        if not self.tracker.own_tap.selected():
            self.stop()
            return
        self.places.nodes.start(self.started_step != self.tracker.step)
        self.started_step = self.tracker.step
        self.follow_state()
        if warning := compilation_warning():
            self.tracker.warn_once(warning)
        self.mode.start()
        self.is_on = True

    def follow_state(self) -> None:
        """No operator shows that a weight or a buffer was given another tensor, so that gets a mark."""
        for mark, table_of in ((_WEIGHT, compat.parameters_of), (_STATE, compat.buffers_of)):
            for _, _, tensor in (member for model in self.models for member in model.tree.members(table_of)):
                if role_of(tensor) is not None:
                    continue
                if self.is_on and self.provenance.contents_of(tensor) is not None:
                    self.mark(mark, _NOWHERE, tensor)
                give_role(tensor, mark.name)
                if mark is _WEIGHT and tensor.ndim > 1:
                    self.matrix_shapes.add(tensor.shape)

    def call_ends(self, call: Call, output: object) -> None:
        if self.is_on and call.way is Way.EAGER:
            place = self.places.find(sys._getframe())
            for _, tensor in flatten(output):
                if type(tensor) is Tensor and tensor.is_floating_point():
                    self.mark(_MODEL_OUTPUT, place, tensor)

    def backward_begins(self, backward: Backward) -> None:
        self.provenance = self.provenances[TRAINING]
        if self.is_on:
            self.places.begin_backward(backward, sys._getframe())

    def backward_ends(self, backward: Backward) -> None:
        self.places.nodes.end_backward(backward)

    def update_begins(self, update: Update) -> None:
        self.provenance = self.provenances[TRAINING]

    def update_ends(self, update: Update) -> None:
        self.last_launches = self.launches

    def step_rests(self) -> None:
        self.step_ends()
        self.stop()

    def step_ends(self) -> None:
        self.provenance, self.tracker.thread.phase = self.provenances[TRAINING], TRAINING
        if self.is_on:
            self.follow_state()
        if self.launches:
            self.trim_labels(self.launches)
        self.launches = 0

    def trim_labels(self, needed: int) -> None:
        if len(self.labels) > 4 * needed + _SPARE_LABELS:
            self.labels.clear()

    def job_failed(self) -> None:
        """A NaN that the job has only tested may be the cause."""
        if self.is_on:
            self.mark(_EXCEPTION, _NOWHERE, torch.zeros((), device="cpu"))

    def stop(self) -> None:
        self.is_on = False
        self.mode.stop()

    def close(self) -> None:
        self.is_on = False
        self.mode.remove()

    # The dispatch mode's handler.

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            caller = sys._getframe(2)
        except ValueError:  # This is an autograd thread.
            caller = None
        finish = self.guard(self.prepare, func, caller, args, kwargs)
        try:
            result = func(*args, **kwargs)
        except RuntimeError:  # Some operators refuse a NaN, as `multinomial` does.
            self.guard(self.job_failed)
            raise
        if finish is not None:
            self.guard(*finish, args, kwargs, result)
        elif type(result) is float and not math.isfinite(result):
            self.guard(self.note_number, args[0], result)
        return result

    def prepare(
        self, func: Any, caller: FrameType | None, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, ...] | None:
        """Returns what to call once the operator has run, with its first arguments."""
        rule = rule_of(func)
        if rule.sort is _ALIASES and not self.places.nodes.has_new() and rule.name != "detach":
            return None
        if self.given_line is None and is_ours(caller):
            return None
        place = self.places.find(caller)
        if self.given_line is not None:
            place = place._replace(line=self.given_line)
        elif self.stand_ins and place.line in self.stand_ins:
            place = place._replace(line=self.stand_ins[place.line])
        has_node = self.places.nodes.own_new(place)
        if rule.sort is not _COMPUTES or place is COMPILED:
            return self.after_other, rule, place
        if rule.copied is not None and self.provenance.is_unwritten(args[rule.copied]):
            return self.after_unwritten_copy, place
        if rule.name == "ones_like" and caller is not None and caller.f_code is compat.SEED_GRADIENT_CODE:
            self.provenance, self.tracker.thread.phase = self.provenances[TRAINING], TRAINING
            return self.after_seed, rule, place, self.before(rule, place, has_node, args, kwargs)
        return self.after, rule, self.before(rule, place, has_node, args, kwargs)

    def after_seed(
        self, rule: Rule, place: Place, launches: list[Launch], args: Any, kwargs: dict[str, Any], result: Any
    ) -> None:
        self.after(rule, launches, args, kwargs, result)
        self.mark(_LOSS, place, args[0])

    def failed(self, error: Exception) -> None:
        """One skip in a step is enough, since the next operator may well fail in the same way."""
        if self.failed_step != self.tracker.step:
            self.failed_step = self.tracker.step
            self.tracker.failed(error)

    def miss(self, reason: str) -> None:
        if self.missed_step != self.tracker.step:
            self.missed_step = self.tracker.step
            self.tracker.skip(
                [self.tracker.core.tap("operators", self.model_name, "", _OUTPUT, 0, _core.TAP_ALWAYS, 0)], reason
            )

    def miss_compiled(self) -> None:
        self.miss(_NOT_COMPILED)

    def note_number(self, tensor: Tensor, number: float) -> None:
        """A NaN or an infinity leaves as a Python number. An operator that is given it has read the tensor."""
        step, contents = self.tracker.step, self.provenance.contents_of(tensor)
        links = () if contents is None or contents.step != step else contents.links_to(tensor, step)
        self.python_number = (step, str(number), links[-1]) if links and links[-1] >= 0 else None

    def links_to_number(self, numbers: list[float], step: int) -> list[int]:
        if self.python_number is None:
            return []
        number_step, text, link = self.python_number
        if step - number_step not in (0, 1) or text not in map(str, numbers):
            return []
        return [link if step == number_step else ~link]

    def before(
        self, rule: Rule, place: Place, has_node: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[Launch]:
        if rule.has_lanes:
            return [self.begin_lane(rule, place, has_node, *lane) for lane in lanes_of(args, kwargs)]
        return [self.begin_lane(rule, place, has_node, args, kwargs)]

    def begin_lane(
        self, rule: Rule, place: Place, has_node: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Launch:
        written = rule.written_tensors(args, kwargs) if rule.written or rule.is_batch_norm else []
        if has_node and written and compat.is_view(written[0]):
            self.places.nodes.own_next(place)
        if place.module is None and place.phase == "forward" and not has_node and self.is_update(args, written):
            place = place._replace(phase="optimizer")
        elif place.phase == "optimizer" and has_node:  # This is the optimizer's closure.
            place = place._replace(phase="forward")
        carries_state = False
        for tensor in (written or tensors_in(args)) if place.module is None and not has_node else ():
            if self.is_carried_state(tensor, place) and (written or tensor.shape in self.matrix_shapes):
                give_role(tensor, "state")
                carries_state = not written
        parts = _written_parts(rule, args, kwargs) if rule.is_attention else None
        launch = self.begin(self.site_of(rule, place), args, kwargs, written, parts)
        launch.has_node, launch.carries_state = has_node, carries_state
        return launch

    def is_carried_state(self, tensor: Tensor, place: Place) -> bool:
        """An optimizer's state or an average of the weights, from an earlier step. A running metric is neither."""
        if place.phase != "optimizer" and not isinstance(tensor, Parameter) and tensor.shape not in self.matrix_shapes:
            return False
        contents = self.provenance.contents_of(tensor)
        return contents is not None and contents.step != self.tracker.step and role_of(tensor) is None

    def is_update(self, args: tuple[Any, ...], written: list[Tensor]) -> bool:
        """Clipping, unscaling and an update by hand are outside an optimizer's `step`, but are a part of its work."""
        for tensor in tensors_in(args):
            contents = self.provenance.contents_of(tensor)
            if contents is not None and contents.follows_gradients and contents.step == self.tracker.step:
                return True
        return any(map(is_weight, written))

    def after(
        self, rule: Rule, launches: list[Launch], args: tuple[Any, ...], kwargs: dict[str, Any], result: Any
    ) -> None:
        if rule.has_lanes:
            for lane, launch in enumerate(launches):
                self.finish(launch, launch.written or [result[lane]])
            return
        launch = launches[0]
        if rule.non_blocking is not None and rule.is_unfinished_copy(args, kwargs, result):
            self.provenance.wrote_unseen(result, launch.step, launch.site, launch.links or ())
            return
        if rule.is_attention and isinstance(result, tuple):
            self.after_attention(rule, launch, rule.named_arguments(args, kwargs), result)
            return
        outputs = [result] if type(result) is Tensor else list(tensors_in(result))
        if launch.written:
            outputs += [tensor for tensor in launch.written if not any(tensor is output for output in outputs)]
        self.finish(launch, outputs)

    def after_attention(self, rule: Rule, launch: Launch, given: dict[str, Any], results: tuple[Any, ...]) -> None:
        named = [pair for pair in zip(rule.result_names, results, strict=True) if isinstance(pair[1], Tensor)]
        has_literal = launch.is_literal
        for index, (name, tensor) in enumerate(named):
            part = attention.written_part(rule.name, name, tensor, given)
            if part is not tensor:
                self.provenance.left_unwritten(tensor, launch.step, self.allocation_at(launch.site.place))
            if part is not None:
                launch.is_literal = has_literal or name in attention.LOG_SUM_EXP
                self.finish(launch, [part], first_index=index)

    def after_unwritten_copy(self, place: Place, args: Any, kwargs: dict[str, Any], result: Tensor) -> None:
        """A job may move what autograd has saved, as to the host."""
        self.provenance.left_unwritten(result, self.tracker.step, self.allocation_at(place))

    def allocation_at(self, place: Place) -> Site:
        return self.site_of(rule_of(torch.ops.aten.empty.memory_format), place)

    def after_other(self, rule: Rule, place: Place, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        step = self.tracker.step
        if place is COMPILED:
            self.miss_compiled()
            for tensor in [*rule.written_tensors(args, kwargs), *tensors_in(result)] if rule.sort is _COMPUTES else ():
                self.provenance.wrote(tensor, step, None, False, False)
        elif rule.sort is _ALIASES:
            if place.stage == "AccumulateGrad":  # It takes a first gradient as it is.
                self.mark(_GRADIENT, place, args[0])
        elif rule.sort is _MAY_ALIAS:
            inputs = [storage_of(tensor) for tensor in tensors_in(args)]
            outputs = [tensor for tensor in tensors_in(result) if not any(storage_of(tensor) is s for s in inputs)]
            if outputs:
                self.finish(self.begin(self.site_of(rule, place), args, kwargs, []), outputs)
        elif rule.sort is Sort.ALLOCATES:
            self.provenance.wrote_unseen(result, step, self.site_of(rule, place))
        else:
            self.after_collective(self.site_of(rule, place), list(tensors_in(args)), list(tensors_in(result)))

    def after_collective(self, site: Site, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        """Its schema does not say which arguments it writes, so each is recorded again when it is next read."""
        step = self.tracker.step
        known = [(contents, tensor) for tensor in inputs if (contents := self.provenance.contents_of(tensor))]
        sources = [link for contents, tensor in known for link in contents.links_to(tensor, step)]
        is_in_place = len(inputs) == 1 and all(storage_of(tensor) is storage_of(inputs[0]) for tensor in outputs)
        for tensor in inputs + outputs:
            self.provenance.wrote_unseen(tensor, step, site, () if is_in_place else tuple(sources[:MOST_LINKS]))

    def mark(self, mark: Mark, place: Place, tensor: Tensor) -> None:
        self.finish(self.begin(self.site_of(mark, place), (tensor,), {}, []), [tensor], mark.name)

    # Records.

    def site_of(self, rule: Rule | Mark, place: Place) -> Site:
        site = self.sites.get((rule, place))
        if site is None:
            site = self.sites[rule, place] = Site(rule, place)
            self.tap_of(site, _OUTPUT, 0)
            if site.taps[_OUTPUT][0][0].enabled() and (warning := warning_for(rule.name, place.stage)):
                self.tracker.warn_once(warning)
        return site

    def tap_of(self, site: Site, kind: int, index: int) -> tuple[_core.Tap, int]:
        taps = site.taps[kind]
        while len(taps) <= index:
            flags = _core.TAP_OPERATOR | (_core.TAP_ALWAYS if site.name == self.stored_name else 0)
            tap = self.tracker.core.tap(site.name, self.model_name, site.rule.name, kind, len(taps), flags, 0)
            number = self.tap_numbers.setdefault((site.name, kind, len(taps)), len(self.tap_keys))
            if number == len(self.tap_keys):
                self.tap_keys.append((site.name, "input" if kind == _INPUT else "output", len(taps)))
            taps.append((tap, number))
        return taps[index]

    def begin(
        self,
        site: Site,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        written: list[Tensor],
        parts: dict[int, Tensor | None] | None = None,
    ) -> Launch:
        """`parts` has what to record in place of each tensor that is read, by its id."""
        step, call = self.tracker.place(site.name)
        self.launches += 1
        launch = Launch(site, step, call, written)
        first_tap = site.taps[_OUTPUT][0][0]
        if not first_tap.selected():
            return launch

        inputs: list[Tensor] = []
        bad_numbers: list[float] = []
        unread = site.rule.unread
        for key, value in (*enumerate(args), *kwargs.items()) if kwargs or unread else enumerate(args):
            if isinstance(value, Tensor):
                if key not in unread:
                    inputs.append(value)
            elif type(value) is float:
                if not math.isfinite(value):
                    bad_numbers.append(value)
            elif type(value) is list and value and type(value[0]) is not int and key not in unread:
                inputs += tensors_in(value)

        if parts:
            inputs = [part for tensor in inputs if (part := parts[id(tensor)]) is not None]
        launch.is_random = isinstance(site.rule, Rule) and site.rule.draws_numbers(args, kwargs)

        stores = first_tap.stores()
        if stores:
            launch.arguments = _arguments_text(args, kwargs, inputs, parts or {})
        is_crowded = len(inputs) > MOST_LINKS  # Its own records of its inputs then stand in for the links.
        always = stores or is_crowded or self.records_every_input
        links = [self.link_input(launch, index, tensor, always) for index, tensor in enumerate(inputs)]
        if bad_numbers:
            launch.is_literal = True
            links += self.links_to_number(bad_numbers, step)
        launch.links = () if is_crowded else tuple(links)
        return launch

    def link_input(self, launch: Launch, index: int, tensor: Tensor, always: bool) -> int:
        """The link to a record that has just these values. One is made if there is none, or if `always` is set."""
        step = launch.step
        storage = storage_of(tensor)
        contents = getattr(storage, self.provenance.key, None)
        is_whole = storage is not None and tensor.nbytes == storage.nbytes()
        is_current = contents is not None and contents.step == step
        if is_current and is_whole and contents.dtype is tensor.dtype and not always:  # type: ignore[union-attr]
            return contents.link  # type: ignore[no-any-return, union-attr]

        links = () if contents is None else contents.links_to(tensor, step)
        writer = None if contents is None or step > contents.step + 1 else contents.unseen_writer
        tap, number = self.tap_of(launch.site, _INPUT, index)
        attributes = self.labels.get((launch.site, links, writer))
        if attributes is None:
            extra = {} if writer is None else {"unseen_writer": writer.description}
            attributes = self.labels[launch.site, links, writer] = self.intern(launch.site, links, extra)
        tap.hook(step, launch.call, _real(tensor), attributes)
        link = (launch.call & _CALL_MASK) << _CALL_SHIFT | number
        if is_whole and tap.selected():
            self.provenance.wrote(
                tensor, step, link, bool(contents and is_current and contents.follows_gradients), True
            )
        return link

    def finish(self, launch: Launch, outputs: list[Tensor], reaches: str | None = None, first_index: int = 0) -> None:
        site, step, links = launch.site, launch.step, launch.links
        is_mark = isinstance(site.rule, Mark)
        if site.is_accumulation:
            reaches = "gradient"
        for index, tensor in enumerate(outputs, first_index):
            link = None
            if links is not None:
                role = reaches or (role_of(tensor) if launch.written else None)
                if launch.carries_state and tensor.shape in self.matrix_shapes:
                    role = "state"
                may_be_loss = site.is_outside_forward and (launch.has_node or site.rule.is_loss) and not tensor.ndim
                key = (site, links, role, launch.is_literal, launch.is_random, may_be_loss, launch.arguments)
                attributes = self.labels.get(key)
                if attributes is None:
                    extra = _extra_attributes(launch, role, may_be_loss)
                    attributes = self.labels[key] = self.intern(site, links, extra)
                tap, number = self.tap_of(site, _OUTPUT, index)
                tap.hook(step, launch.call, _real(tensor), attributes)
                link = (launch.call & _CALL_MASK) << _CALL_SHIFT | number
            if not is_mark:
                self.provenance.wrote(tensor, step, link, not site.is_forward, not site.rule.is_blank)

    def intern(self, site: Site, links: Links, extra: dict[str, Any]) -> Attributes:
        inputs = []
        for link in links:
            number = link if link >= 0 else ~link
            key = [*self.tap_keys[number % (1 << _CALL_SHIFT)], number >> _CALL_SHIFT]
            inputs.append(key if link >= 0 else [*key, -1])
        return self.tracker.attributes({"operator": site.description, "inputs": inputs, **extra})


def _real(tensor: Tensor) -> Tensor:
    """A complex tensor has no statistics, so it is recorded as pairs of reals."""
    if not tensor.is_complex() or tensor.layout != torch.strided:
        return tensor
    with compat.without_dispatch():
        return torch.view_as_real(tensor.detach().resolve_conj())


def _written_parts(rule: Rule, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[int, Tensor | None]:
    given = rule.named_arguments(args, kwargs)
    tensors = {name: value for name, value in given.items() if isinstance(value, Tensor)}
    return {id(tensor): attention.written_part(rule.name, name, tensor, given) for name, tensor in tensors.items()}


def _extra_attributes(launch: Launch, reaches: str | None, may_be_loss: bool) -> dict[str, Any]:
    extra = {
        "reaches": reaches,
        "may_be_loss": may_be_loss,
        "literal": launch.is_literal,
        "random": launch.is_random,
        "absorbs_masks": launch.site.rule.is_attention,
        "arguments": launch.arguments and json.loads(launch.arguments),
    }
    return {key: value for key, value in extra.items() if value}


def _arguments_text(
    args: tuple[Any, ...], kwargs: dict[str, Any], inputs: list[Tensor], parts: dict[int, Tensor | None]
) -> str:
    def encode_tensor(tensor: Tensor) -> dict[str, Any]:
        part = parts.get(id(tensor), tensor)
        index = next((index for index, candidate in enumerate(inputs) if candidate is part), None)
        if index is None:
            return {"blank": list(tensor.shape), "dtype": str(tensor.dtype).removeprefix("torch.")}
        if inputs[index] is not tensor:
            return {"input": index, "padded_to": tensor.shape[-1]}
        return {"input": index, "pairs": True} if tensor.is_complex() else {"input": index}

    keywords = {key: arguments.encode(value, encode_tensor) for key, value in kwargs.items()}
    return json.dumps({"args": arguments.encode(args, encode_tensor), "kwargs": keywords})
