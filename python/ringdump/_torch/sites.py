"""The records of a model's modules. Each module that can be called has a site, which listens to its calls."""

import threading
import weakref
from collections.abc import Callable
from operator import attrgetter

from torch import nn

from ringdump import _core
from ringdump._torch import compat, scenes
from ringdump._torch.flow import Flow
from ringdump._torch.gradients import Gradients
from ringdump._torch.interception import Args, Interception, Kwargs, Listener
from ringdump._torch.model import Backward, Call, Model, Observer, Way
from ringdump._torch.precision import Precisions
from ringdump._torch.sides import Shared, Side, as_one_value
from ringdump._torch.stages import Halves
from ringdump._torch.stored import Storer
from ringdump._torch.tracing import why_unseen
from ringdump._torch.tree import Op, descendants
from ringdump._tracker import TRAINING

_SCRIPTED = "a module inside TorchScript runs no hooks"
_CATCHES_EXCEPTIONS = _core.ARMED_EXCEPTION | _core.ARMED_RECORDER
_follow = weakref.ref.__call__


class Site(Listener):
    def __init__(self, shared: Shared, module: nn.Module, op: Op, watched: scenes.Watched) -> None:
        self.shared, self.tracker, self.op, self.watched = shared, shared.model.tracker, op, watched
        self.module = weakref.ref(module)
        self.kinds: set[str] = set()
        self.inputs: list[Side] = []
        self.outputs: list[Side] = []
        self.spare: list[Side] = []  # The config selects none of their taps.
        self.failure: Side | None = None
        self.watcher: Side | None = None
        self.scripted: list[Site] = []  # The sites inside this one, if it is TorchScript.

    def add_sides(self) -> None:
        """Add those that are still missing."""
        model, wishes = self.shared.model, self.shared.model.wishes
        kinds = wishes.kinds | model.root_kinds if self.op.flags & _core.TAP_MODEL else wishes.kinds
        missing = kinds - self.kinds
        new = [Side(self.shared, self.op, s, missing) for s in ("input", "output") if missing & {s, f"grad_{s}"}]
        spare, self.spare, self.kinds = self.spare + new, [], self.kinds | kinds
        for side in [*spare, *self.sides()] if self.op.flags & _core.TAP_MODEL else ():
            self.name_for_stage(side)
        for side in spare:
            if not wishes.everything and not side.is_enabled():
                self.spare.append(side)
            elif side.side == "input":
                self.inputs = [*self.inputs, side]
            else:
                self.outputs = [*self.outputs, side]
        if wishes.armed & _CATCHES_EXCEPTIONS and self.failure is None:
            self.failure = Side(self.shared, self.op, "input", {"input"})
        if wishes.armed & _core.ARMED_WATCHER and self.watcher is None:
            self.watcher = Side(self.shared, self.op, "output", {"output"})

    def name_for_stage(self, side: Side) -> None:
        if (stage := self.shared.model.stage) is not None:
            name = self.op.name if stage.has_models_own(side.side) else f"{self.op.name}.stage{stage.index}"
            facts = {"stage": {"index": stage.index, "ranks": list(stage.ranks)}}
            if facts != side.facts:
                side.rename(name, facts)

    def sides(self) -> list[Side]:
        return self.inputs + self.outputs

    def wants_hooks(self) -> bool:
        """They show the arguments as the caller wrote them, and the scenes look at every call."""
        return bool(self.inputs or self.failure or self.watcher or self.scripted)

    def make_port(self) -> _core.Port | None:
        is_simple = len(self.outputs) == 1 and not self.wants_hooks() and _core.has_exchange(nn.Parameter)
        return self.outputs[0].make_port() if is_simple else None

    def is_live(self) -> bool:
        return not self.tracker.paused and not compat.in_backward()  # A recomputation ends by raising.

    def before(self, module: nn.Module, args: Args, kwargs: Kwargs) -> None:
        for side in self.inputs:
            side.guard(side.run, as_one_value(args, kwargs), None)

    def after(self, module: nn.Module, args: Args, kwargs: Kwargs, output: object) -> None:
        for side in self.outputs:
            side.guard(side.run, output, (*args, *kwargs.values()))
        if (self.failure or self.watcher or self.scripted) and self.is_live():
            if self.failure is not None:
                self.tracker.place(self.failure)
            if self.watcher is not None and why_unseen() is None:
                scenes.look_again(self.watcher, self.watched, output)
            for site in self.scripted:
                self.tracker.skip([tap for side in site.sides() for tap in side.expected_taps()], _SCRIPTED)

    def failed(self, module: nn.Module, args: Args, kwargs: Kwargs, error: BaseException) -> None:
        if self.failure is not None and self.is_live():
            scenes.report_exception(self.failure, args, kwargs, error)

    def trace_before(self, args: Args, kwargs: Kwargs) -> None:
        for side in self.inputs:
            side.trace(as_one_value(args, kwargs))

    def trace_after(self, output: object) -> None:
        for side in self.outputs:
            side.trace(output)


def fused_modules(root: nn.Module) -> set[int]:
    """In inference, a TransformerEncoderLayer is one kernel with other results, unless a module in it has a hook."""
    layers = [module for module in descendants(root) if isinstance(module, nn.TransformerEncoderLayer)]
    return {id(module) for layer in layers for module in descendants(layer)}


class Sites(Observer):
    """The model's own site is not intercepted here, since its attachment listens to it."""

    def __init__(self, model: Model, part_runs: Callable[[Side], bool], watched: scenes.Watched) -> None:
        self.model, self.tracker, self.watched = model, model.tracker, watched
        self.halves = Halves(model)
        flow = Flow(model.tracker, Precisions(self.unrecorded_modules))
        self.shared = Shared(model, flow, Gradients(model.guard, self.halves.hook_of), Storer(model), part_runs)
        self.sites: dict[int, Site] = {}  # By the id of the module.
        self.root: Site | None = None
        self.interceptions: dict[Site, Interception] = {}
        self.new_sides: list[Side] = []  # Those that the last change of the model brought.
        self.fused: set[int] = set()
        self.references: list[weakref.ref[nn.Module]] = []
        self.surroundings: list[object] = []
        self.step_has_ended = False
        self.rounds = 0  # The model's calls in this step.

    def model_changed(self, model: Model) -> None:
        if (root := model.tree.root) is None:
            return
        old, sites, self.new_sides = self.sites, {}, []
        self.shared.flow.precisions.forget()
        for module, op in model.tree.ops():
            site = old.get(id(module))
            is_new = site is None or site.module() is not module or site.op != op
            if site is None or is_new:
                site = Site(self.shared, module, op, self.watched)
                self.shared.flow.by_path.clear()  # It knows places by their addresses.
            site.add_sides()
            sites[id(module)] = site
            self.new_sides += site.sides() if is_new else []
        if model.stage is not None:  # Its own sides may have new names.
            self.shared.flow.by_path.clear()
        self.sites, self.root, self.fused = sites, sites.get(id(root)), fused_modules(root)
        for site in sites.values():
            if isinstance(module := site.module(), compat.ScriptModule):
                site.scripted = [sites[id(inner)] for inner in descendants(module)[1:] if id(inner) in sites]
        self.intercept()

    def unrecorded_modules(self) -> list[nn.Module]:
        sites = [site for site in self.sites.values() if not any(side.is_enabled() for side in site.outputs)]
        return [module for site in sites if (module := site.module()) is not None]

    def intercept(self) -> None:
        wanted = {
            site for site in self.sites.values() if site is not self.root and (site.outputs or site.wants_hooks())
        }
        for site in self.interceptions.keys() - wanted:
            self.interceptions.pop(site).remove()
        for site in filter(wanted.__contains__, self.sites.values()):
            if (module := site.module()) is None:
                continue
            if site not in self.interceptions:
                self.interceptions[site] = Interception(module, site, self.model.guard)
            self.interceptions[site].update(site.wants_hooks(), id(module) not in self.fused, site.make_port())
        modules = [site.module() for site in self.interceptions]
        self.references = [weakref.ref(m) for m in modules if m is not None and not isinstance(m, compat.ScriptModule)]
        self.surroundings = self.look_around()
        if self.model.is_gone:
            self.model_gone(self.model)

    def look_around(self) -> list[object]:
        """What changes if the job gives a module a hook or another forward. It has no Python loop."""
        modules = list(map(_follow, self.references))
        try:
            codes = map(attrgetter("forward.__code__"), set(map(type, modules)))
            own_forwards = map(dict.get, map(vars, modules), ["forward"] * len(modules))
            return [*map(len, map(compat.forward_hooks_of, modules)), *map(id, own_forwards), set(map(id, codes))]
        except (AttributeError, TypeError):  # A module has died, or a class's forward is no function.
            return [object()]

    def call_begins(self, call: Call) -> None:
        if self.step_has_ended:  # Only now, since a backward pass may come a step late.
            self.step_has_ended = False
            self.shared.gradients.unhook_leaves()
        if call.is_selected and call.way is not Way.UNSEEN and self.look_around() != self.surroundings:
            self.intercept()
        self.shared.flow.end_long_trail()
        self.rounds += 1
        self.count_replicas(call.replicas)
        if call.way is Way.EAGER:
            self.open_gate(call.is_selected)

    def open_gate(self, is_selected: bool) -> None:
        """The ports store all rows or none. For some rows, they leave the work to Python."""
        gate, selection = self.model.gate, self.model.rows.thread.selection
        gate.trail = self.shared.flow.trail() if is_selected and selection is None else None
        gate.thread = 0 if is_selected and selection is not None and selection.count else threading.get_ident()

    def replica_begins(self, count: int) -> None:
        """A record's flow counts calls from its own, so it depends on the replicas and on the earlier rounds."""
        trail = self.shared.flow.trail()
        trail.path ^= hash((count, self.rounds)) % (1 << 63)

    def count_replicas(self, count: int) -> None:
        for side in self.root.inputs if self.root is not None else ():
            if side.facts.get("replicas", 1) != count:
                facts = {name: value for name, value in side.facts.items() if name != "replicas"}
                side.facts = facts | ({"replicas": count} if count > 1 else {})
                side.labels.clear()

    def call_ends(self, call: Call, output: object) -> None:
        self.shut_gate()
        if call.phase == TRAINING:
            self.shared.flow.let_tensors_go()
        else:  # Each evaluation's call takes the path of the first.
            self.shared.flow.end_trail()

    def shut_gate(self) -> None:
        self.model.gate.thread = 0
        self.model.gate.trail = None
        self.tracker.core.forget_sightings()

    def backward_begins(self, backward: Backward) -> None:
        self.shut_gate()
        self.shared.flow.let_tensors_go()

    def backward_ends(self, backward: Backward) -> None:
        self.tracker.core.forget_sightings()

    def step_ends(self) -> None:
        self.shut_gate()
        self.shared.flow.end_trail()
        self.step_has_ended, self.rounds = True, 0
        self.watched.clear()

    def model_gone(self, model: Model) -> None:
        self.step_ends()
        self.shared.gradients.unhook_leaves()
        for interception in list(self.interceptions.values()):
            interception.remove()

    def sides(self) -> list[Side]:
        return [side for site in list(self.sites.values()) for side in site.sides()]
