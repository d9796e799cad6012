"""Runs the actions of a saved step on a model."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ringdump._torch.compat import buffers_of, parameters_of, tree_map_only
from ringdump._torch.operators.places import NO_LINE, Line, Places
from ringdump._torch.operators.recorder import Operators
from ringdump._torch.operators.rules import tensors_in
from ringdump._torch.replay import allowed, settings, values
from ringdump._torch.replay.allowed import RefusedError
from ringdump._torch.replay.forest import Forest, root_of
from ringdump._torch.replay.storage import SavedStep, refusing
from ringdump._torch.replay.values import Json, printable
from ringdump._torch.tensors import flatten

_BACKWARD_OPTIONS = {"retain_graph", "create_graph", "inputs"}

Work = Callable[[], Any]  # What the step itself did. An exception from it is the step's own.


def check_model(saved: SavedStep, root: str, forest: Forest) -> None:
    """Whether the forest's model of this name fits the saved one. A tied weight is saved under its first name."""
    modules, names = saved.description["modules"].items(), saved.description["weights"]
    weights = {id(tensor): (name, tensor) for name, _, tensor in reversed([*forest.members(parameters_of)])}

    def described(kinds: Iterable[tuple[str, str]], shapes: Iterable[tuple[str, list[int]]]) -> Json:
        sorts = [*(("module", *item) for item in kinds), *(("weight", *item) for item in shapes)]
        return {
            f"{sort} {name.removeprefix(root).removeprefix('.')!r}": form
            for sort, name, form in sorts
            if root_of(name) == root
        }

    theirs = described(modules, ((name, saved.shape_of_weight(name)) for name in names))
    ours = described(forest.types.items(), ((name, list(tensor.shape)) for name, tensor in weights.values()))
    for key in theirs | ours:
        if theirs.get(key) != ours.get(key):
            what = "its class" if key == "module ''" else f"the {key}"
            raise ValueError(
                f"this is not the model that ran step {saved.step}: "
                f"{what} is {ours.get(key, 'missing')}, and was {printable(str(theirs.get(key, 'missing')))}"
            )


class Player:
    def __init__(self, saved: SavedStep, forest: Forest, optimizers: list[Optimizer]) -> None:
        self.saved, self.given_optimizers = saved, optimizers
        self.modules = dict(forest.modules)
        self.parameters = {name: tensor for name, _, tensor in forest.members(parameters_of)}
        self.gpus = saved.devices.gpu_indices()
        self.results: dict[int, Tensor] = {}
        self.current_gpu: int | None = None
        self.kept: dict[int, Tensor] = {}
        self.notes: list[str] = []
        self.error: Exception | None = None

    @contextmanager
    def loaded(self) -> Iterator[None]:
        """Lend the model the saved state. It and the process get their own back afterwards."""
        description = self.saved.description
        with ExitStack() as undo:
            had_gpus = any("cuda" in action.get("random", ()) for action in description["actions"])
            if had_gpus and torch.cuda.is_available():
                torch.cuda.init()  # Until then, a GPU has no generator.
            undo.callback(settings.apply_random_states, settings.current_random_states())
            undo.callback(settings.apply_settings, settings.current_settings())
            undo.callback(torch.clear_autocast_cache)
            for module in self.modules.values():
                undo.callback(setattr, module, "training", module.training)
                undo.callback(_restore, buffers_of(module), buffers_of(module).copy())
            with refusing(self.saved.step):
                for name, number in description["buffers"].items():
                    owner, _, attribute = name.rpartition(".")
                    buffers_of(self.modules[owner])[attribute] = self.saved.tensor(number)
                for name in description["weights"]:
                    parameter = self.parameters[name]
                    undo.callback(_set_parameter, parameter, parameter.data, parameter.grad, parameter.requires_grad)
                    _set_parameter(parameter, self.saved.weight(name), None, name not in description["frozen"])
            yield

    def play(self, operators: Operators) -> None:
        methods: Json = {method.__name__: method for method in (self.call, self.operator, self.backward, self.update)}
        for action in self.saved.description["actions"]:
            if action["action"] == "update" and (reason := self.why_no_update(action)):
                self.notes.append(f"The replay stops before the optimizer, as {reason}.")
                return
            with refusing(self.saved.step), ExitStack() as undo:
                undo.callback(setattr, operators, "given_line", None)
                operators.stand_ins = {Places.calling_line(sys._getframe()): Line(*action["line"])}
                settings.apply_settings(settings.NO_AUTOCAST | action["settings"])
                if "random" in action:
                    settings.apply_random_states(action["random"], self.gpus)
                    self.current_gpu = self.gpus.get(action["random"].get("cuda", [None])[0])
                if self.current_gpu is not None:  # The job's code may name it as "cuda".
                    undo.enter_context(torch.cuda.device(self.current_gpu))
                arguments = self.decode(action["arguments"])
                work = methods[action["action"]](action, operators, undo, *arguments)
                try:
                    results = work()
                except Exception as error:
                    self.error = error
                    return
                if action["action"] == "operator":
                    allowed.check_results(results)
            if "first_result" in action:
                self.results.update(enumerate(tensors_in(results), action["first_result"]))

    def decode(self, value: Any) -> Any:
        return values.decode(value, self.tensor_of, self.saved.devices)

    def tensor_of(self, reference: Json) -> Tensor | None:
        if "param" in reference:
            return self.parameters[reference["param"]]
        if "grad" in reference:
            return self.parameters[reference["grad"]].grad
        if "result" in reference:
            if reference["result"] not in self.results:
                raise RefusedError("the model returned fewer tensors than it did in the run")
            result = self.results[reference["result"]]
            return result.requires_grad_() if reference.get("requires_grad") else result
        number = reference["kept"]
        if number not in self.kept:
            self.kept[number] = self.saved.tensor(number)
            if reference.get("requires_grad"):
                with torch.enable_grad():
                    self.kept[number] = self.kept[number].requires_grad_().clone()  # A leaf could not be written to.
        return self.kept[number]

    # The actions. Each checks and prepares what was saved, and returns the work. `undo` ends after that has run.

    def call(self, action: Json, operators: Operators, undo: ExitStack, args: Any, kwargs: Any) -> Work:
        evaluating = set(action["evaluating"])
        for name, module in self.modules.items():
            module.training = name not in evaluating
        module = self.modules[action["module"]]
        if action.get("widens_outputs"):
            undo.enter_context(module.register_forward_hook(partial(_widen, operators), prepend=True))
        for name, dtypes in self.saved.description.get("casts", {}).items():
            _cast_as_fsdp2_did(self.modules[name], dtypes, partial(_cast, operators, Line(*action["line"])), undo)
        torch.autocast_increment_nesting()  # Otherwise a block within the model would clear the cache of casts.
        undo.callback(torch.clear_autocast_cache)
        undo.callback(torch.autocast_decrement_nesting)
        return lambda: [tensor for _, tensor in flatten(module(*args, **kwargs))]

    def operator(self, action: Json, operators: Operators, undo: ExitStack, args: Any, kwargs: Any) -> Work:
        operator = allowed.operator_named(action["op"])
        allowed.check_arguments(operator, args, kwargs)
        operators.given_line = Line(*action["line"])
        return lambda: operator(*args, **kwargs)

    def backward(
        self, action: Json, operators: Operators, undo: ExitStack, roots: Any, seeds: Any, options: Json
    ) -> Work:
        if unknown := options.keys() - _BACKWARD_OPTIONS:
            raise RefusedError(f"a backward pass has no option {unknown.pop()!r}")
        for name in action["cleared"]:
            self.parameters[name].grad = None
        for name, number in action["gradients"].items():
            self.parameters[name].grad = self.saved.tensor(number)
        options["inputs"] = options["inputs"] or None
        if "output_gradients" in action:
            roots = [self.tensor_of({"result": result}) for result, _ in action["output_gradients"]]
            seeds = [self.saved.tensor(number) for _, number in action["output_gradients"]]
            for root, seed in zip(roots, seeds, strict=True):  # It includes what other outputs pass to this one.
                undo.enter_context(root.grad_fn.register_prehook(partial(_replace, root.output_nr, seed)))
        if not action["accumulate"]:
            return lambda: torch.autograd.grad(roots, grad_outputs=seeds, allow_unused=True, **options)
        return lambda: torch.autograd.backward(roots, seeds, **options) if roots else None

    def update(
        self, action: Json, operators: Operators, undo: ExitStack, groups: list[Json], scaling: Json, gradients: Json
    ) -> Work:
        for name, gradient in gradients.items():
            self.parameters[name].grad = gradient
        groups = [group | {"params": [self.parameters[name] for name in group["params"]]} for group in groups]
        states = {self.parameters[name]: state for name, state in self.decode(action["state"]).items()}
        optimizer = self.given_optimizer(action) or _torch_optimizer(action["optimizer"])(groups)
        for parameter in (parameter for group in groups if group.get("fused") for parameter in group["params"]):
            _check_fused_update(parameter, states.get(parameter, {}))
        undo.callback(_restore, vars(optimizer), vars(optimizer).copy())
        optimizer.param_groups = groups
        optimizer.state = defaultdict(dict, states)
        vars(optimizer).update({name: scaling[name] for name in ("grad_scale", "found_inf") if name in scaling})
        if action["is_torch"]:  # Another optimizer has lines of its own.
            operators.given_line = Line(*action["line"])
        return partial(optimizer.step)

    def given_optimizer(self, action: Json) -> Optimizer | None:
        return next((given for given in self.given_optimizers if type(given).__name__ == action["optimizer"]), None)

    def why_no_update(self, action: Json) -> str | None:
        if self.saved.description["is_reduced"]:
            return "that needs the gradients of the other ranks"
        if "state" not in action:
            return "its state was not saved"
        if action["optimizer"] == "LBFGS":
            return "LBFGS needs its closure"
        if not action["is_torch"] and self.given_optimizer(action) is None:
            return f"{printable(action['optimizer'])} is not in torch.optim: pass one as optimizer="
        return None


def _torch_optimizer(name: str) -> Any:
    found = vars(torch.optim).get(name)
    if not isinstance(found, type) or not issubclass(found, Optimizer):
        raise RefusedError(f"this torch.optim has no optimizer {name!r}")
    return found


def _check_fused_update(parameter: Tensor, state: Json) -> None:
    tensors = [parameter, parameter.grad, *(value for key, value in state.items() if key != "step")]
    allowed.check_fused_update(list(tensors_in(tensors)))


def _restore(changed: dict[str, Any], original: dict[str, Any]) -> None:
    changed.clear()
    changed.update(original)


def _set_parameter(parameter: Tensor, data: Tensor, gradient: Tensor | None, requires_grad: bool) -> None:
    parameter.grad = None
    parameter.requires_grad = False
    parameter.data = data
    parameter.requires_grad = requires_grad
    parameter.grad = gradient


def _replace(position: int, gradient: Tensor, gradients: tuple[Any, ...]) -> tuple[Any, ...]:
    return (*gradients[:position], gradient, *gradients[position + 1 :])


def _cast(operators: Operators, line: Line, dtype: torch.dtype, tensors: Any) -> Any:
    operators.given_line = line
    cast = tree_map_only(Tensor, lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor, tensors)
    operators.given_line = None
    return cast


def _cast_as_fsdp2_did(module: nn.Module, dtypes: Json, cast: Callable[..., Any], undo: ExitStack) -> None:
    if "input" in dtypes:
        cast_inputs = partial(cast, allowed.torch_constant(dtypes["input"]))
        hook = module.register_forward_pre_hook(lambda _, *inputs: cast_inputs(inputs), prepend=True, with_kwargs=True)
        undo.enter_context(hook)
    if "output" in dtypes:
        cast_output = partial(cast, allowed.torch_constant(dtypes["output"]))
        undo.enter_context(module.register_forward_hook(lambda _, inputs, output: cast_output(output), prepend=True))


def _widen(operators: Operators, module: nn.Module, args: object, output: Any) -> Any:
    """Accelerate does this to the outputs of a model in mixed precision."""
    halves = (torch.float16, torch.bfloat16)
    operators.given_line = NO_LINE  # Without a line, an operator that ringdump calls has no record.
    widened = tree_map_only(Tensor, lambda tensor: tensor.float() if tensor.dtype in halves else tensor, output)
    operators.given_line = None
    return widened
