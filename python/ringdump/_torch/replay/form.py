"""The form of a saved step's JSON. A run can come from anyone, so this is checked before any of it is used."""

from typing import Any, NamedTuple

from ringdump._torch.replay.allowed import RefusedError


class Maybe(NamedTuple):
    """The form of a key that may be absent."""

    form: Any


# A form is a type, [the form of each item], (the form of each position), {str: the form of each value}, or
# {key: the form of its value}.
_ANY_ACTION = {"line": (str, int, str), "settings": dict, "random": Maybe(dict), "first_result": Maybe(int)}
_ACTIONS: dict[str, dict[str, Any]] = {
    "call": {"module": str, "evaluating": [str], "arguments": (dict, dict)},
    "operator": {"op": str, "arguments": (dict, dict)},
    "backward": {
        "accumulate": bool,
        "cleared": [str],
        "gradients": {str: int},
        "output_gradients": Maybe([(int, int)]),
        "arguments": (list, list, dict),
    },
    "update": {"optimizer": str, "is_torch": bool, "state": Maybe(dict), "arguments": (list, dict, dict)},
}
_STEP = {
    "pieces": int,
    "model_name": str,
    "other_models": Maybe([str]),
    "modules": {str: str},
    "weights": {str: int},
    "updated_weights": Maybe({str: int}),
    "buffers": {str: int},
    "frozen": [str],
    "is_reduced": bool,
    "has_bad_weights": Maybe(bool),
    "is_compiled": Maybe(bool),
    "gpu_names": Maybe({str: str}),
    "shards": Maybe({str: {"shape": [int], "offset": [int], "ranks": [int], "dtype": str}}),
    "casts": Maybe({str: {str: str}}),
    "notes": [str],
    "actions": [{"action": str}],
    "tensors": [{"dtype": str, "shape": [int], "strides": [int], "device": str, "offset": int}],
}


def _check(value: Any, form: Any, where: str) -> None:
    kind: Any = form if isinstance(form, type) else dict if isinstance(form, dict) else list
    has_kind = type(value) is kind
    if not has_kind or (isinstance(form, tuple) and len(value) != len(form)):
        raise RefusedError(f"{where} is missing or has the wrong form")
    if isinstance(form, list | tuple):
        for position, item in enumerate(value):
            _check(item, form[0 if isinstance(form, list) else position], f"{where}[{position}]")
    elif isinstance(form, dict):
        for key, inner in (dict.fromkeys(value, form[str]) if str in form else form).items():
            if not isinstance(inner, Maybe):
                _check(value.get(key), inner, f"{where}[{key!r}]")
            elif key in value:
                _check(value[key], inner.form, f"{where}[{key!r}]")


def _check_names(names: Any, known: Any, what: str) -> None:
    for name in names:
        if name not in known:
            raise RefusedError(f"it names the {what} {name!r}, which it does not have")


def check_description(step: Any) -> None:
    _check(step, _STEP, "step")
    numbers = range(len(step["tensors"]))
    for key in ("weights", "updated_weights", "buffers"):
        _check_names(step.get(key, {}).values(), numbers, "tensor")
    _check_names(step.get("updated_weights", {}), step["weights"], "weight")
    _check_names(step.get("shards", {}), step["weights"], "weight")
    _check_names(step.get("casts", {}), step["modules"], "module")
    _check_names([name.rpartition(".")[0] for name in step["buffers"]], step["modules"], "module")
    for position, action in enumerate(step["actions"]):
        _check_names([action["action"]], _ACTIONS, "action")
        _check(action, _ANY_ACTION | _ACTIONS[action["action"]], f"step['actions'][{position}]")
        if action["action"] == "call":
            _check_names([action["module"]], step["modules"], "module")
        elif action["action"] == "backward":
            _check_names([*action["cleared"], *action["gradients"]], step["weights"], "weight")
