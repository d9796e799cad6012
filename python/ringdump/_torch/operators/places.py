"""Where an operator is: its line of source, its module and its phase.

The stack gives the place of a forward operator. A backward one has the place of the forward operator that made its
autograd node, which nodes.py finds.
"""

import enum
import linecache
import os
import sys
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from ringdump._torch import compat
from ringdump._torch.forwards import is_watching_code
from ringdump._torch.model import Backward, Model
from ringdump._torch.operators.nodes import Nodes
from ringdump._torch.tree import own_parameters

OUTSIDE, OPTIMIZER = "outside", "optimizer"
_MOST_SOURCE_CHARACTERS = 300
_MOST_CODES = 50_000  # A job may make new functions at every step.

_TORCH = os.path.dirname(torch.__file__) + os.sep
_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_COMPILERS = (f"{_TORCH}_inductor{os.sep}", f"{_TORCH}_functorch{os.sep}_aot_autograd{os.sep}")
_STANDARD_WRAPPERS = {sys.modules[name].__file__ for name in ("contextlib", "functools", "copy")}
_current_node = compat.current_node


class Line(NamedTuple):
    file: str
    number: int
    source: str


NO_LINE = Line("", 0, "")


class Place(NamedTuple):
    line: Line
    module: str | None
    phase: str
    stage: str = ""  # The autograd node that runs the operator, or "recomputed".


COMPILED = Place(NO_LINE, None, "forward", "compiled")


class Role(enum.Enum):
    """What a frame of this code says about the operators beneath it."""

    NOTHING = enum.auto()
    OURS = enum.auto()
    USER = enum.auto()
    MODULE = enum.auto()
    FORWARD = enum.auto()  # It shows a module that was run with no `__call__`.
    ENGINE = enum.auto()
    CHECKPOINT = enum.auto()
    OPTIMIZER = enum.auto()
    CLOSURE = enum.auto()
    COMPILER = enum.auto()


_NOTHING, _OUR_CODE, _USER, _MODULE, _ENGINE = Role.NOTHING, Role.OURS, Role.USER, Role.MODULE, Role.ENGINE
_TORCH_ROLES = {
    (f"nn{os.sep}modules{os.sep}module.py", "_wrapped_call_impl"): Role.MODULE,
    (f"autograd{os.sep}graph.py", "_engine_run_backward"): Role.ENGINE,
    (f"utils{os.sep}checkpoint.py", "recompute_fn"): Role.CHECKPOINT,
    (f"utils{os.sep}checkpoint.py", "backward"): Role.CHECKPOINT,
    (f"optim{os.sep}optimizer.py", "wrapper"): Role.OPTIMIZER,
}
_roles: dict[int, Role] = {}  # By the id of the code, since hashing code is slow.
_known_code: list[CodeType] = []  # This keeps those ids from being reused.
_lines: dict[tuple[int, int], Line] = {}


def _learn_role(code: CodeType) -> Role:
    if len(_known_code) == _MOST_CODES:
        for table in (_roles, _lines, _known_code):
            table.clear()
    file = code.co_filename
    if is_watching_code(code):
        role = Role.FORWARD
    elif file.startswith(_COMPILERS):
        role = Role.COMPILER
    elif file.startswith(_TORCH):
        role = _TORCH_ROLES.get((file.removeprefix(_TORCH), code.co_name), Role.NOTHING)
    elif file.startswith(_OURS):
        role = Role.OURS
    elif file in _STANDARD_WRAPPERS or file.startswith("<eval_with_key>"):
        role = Role.NOTHING
    else:
        role = Role.CLOSURE if "closure" in code.co_name else Role.USER
    _known_code.append(code)
    _roles[id(code)] = role
    return role


def _line_of(frame: FrameType) -> Line:
    code = frame.f_code
    line = _lines.get((id(code), frame.f_lasti))
    if line is None:
        number = frame.f_lineno or 0
        source = linecache.getline(code.co_filename, number, frame.f_globals).strip()[:_MOST_SOURCE_CHARACTERS]
        file = os.path.abspath(code.co_filename) if os.path.exists(code.co_filename) else code.co_filename
        line = _lines[id(code), frame.f_lasti] = Line(file, number, source)
    return line


def is_ours(frame: FrameType | None) -> bool:
    return frame is not None and (_roles.get(id(frame.f_code)) or _learn_role(frame.f_code)) is _OUR_CODE


class Places:
    def __init__(self) -> None:
        self.module_names: dict[int, str] = {}
        self.owner_names: dict[int, str] = {}  # By the id of a parameter.
        self.nodes: Nodes[Place] = Nodes()
        self.backward_line = NO_LINE  # The one that began the last backward pass.

    def name_modules(self, models: list[Model]) -> None:
        """The records all have the first model's name, so the modules of any other have that model's name in front."""
        self.module_names, self.owner_names = {}, {}
        for model in reversed(models):
            for name, module in reversed(model.tree.modules):
                if model.name == models[0].name:  # The stages of a pipeline share it.
                    name = name or model.tree.types[""]
                else:
                    name = f"{model.name}.{name}" if name else model.name
                self.module_names[id(module)] = name
                self.owner_names |= {id(parameter): name for _, parameter in own_parameters(module)}

    def begin_backward(self, backward: Backward, frame: FrameType) -> None:
        self.backward_line = self.calling_line(frame)
        self.nodes.begin_backward(backward)

    def find(self, frame: FrameType | None) -> Place:
        """The place of the operator that `frame` has called. It is None on an autograd thread."""
        node = _current_node()
        line = module = None
        is_recomputed = False
        while frame is not None:
            role = _roles.get(id(frame.f_code)) or _learn_role(frame.f_code)
            if role is _NOTHING or role is _OUR_CODE:
                pass
            elif role is _USER:
                line = line or _line_of(frame)
            elif role is _MODULE:
                module = module or self.module_names.get(id(frame.f_locals.get("self")))
            elif role is Role.FORWARD:
                if not module and (caller := frame.f_back) is not None and not compat.is_module_call(caller.f_code):
                    module = self.module_names.get(id(frame.f_locals.get(frame.f_code.co_varnames[0])))
            elif role is _ENGINE:
                break
            elif role is Role.COMPILER:
                return COMPILED
            elif role is Role.CHECKPOINT:
                is_recomputed = True
            elif role is Role.CLOSURE:  # An optimizer may call the forward pass.
                return Place(line or _line_of(frame), module, "forward")
            elif module is None and node is None:
                return Place(line or self.calling_line(frame), None, "optimizer")
            if line and module:
                break
            frame = frame.f_back

        if node is None and (module or (frame is None and not compat.in_backward())):
            return Place(line or NO_LINE, module, "forward")
        if module and line:
            return Place(line, module, "forward", "recomputed")
        forward = self.place_of_node(node, frame)
        if is_recomputed or module:
            return Place(line or forward.line, module or forward.module, "forward", "recomputed")
        stage = "backward" if node is None else node.name().rpartition("::")[2]
        return Place(line or forward.line, forward.module, "backward", stage)

    def place_of_node(self, node: Any, engine_frame: FrameType | None) -> Place:
        """An autograd thread has no frame of the engine, unless it has begun a pass of its own."""
        place = None if node is None else self.nodes.place_of(node, engine_frame is not None)
        if place is not None:
            return place
        owner = self.owner_names.get(id(getattr(node, "variable", None)))
        line = self.calling_line(engine_frame)
        return Place(self.backward_line if line is NO_LINE else line, owner, "backward")

    @staticmethod
    def calling_line(frame: FrameType | None) -> Line:
        while frame is not None:
            if (_roles.get(id(frame.f_code)) or _learn_role(frame.f_code)) in (Role.USER, Role.CLOSURE):
                return _line_of(frame)
            frame = frame.f_back
        return NO_LINE
