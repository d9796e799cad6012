"""Seeing every run of a module's `forward`, however it is reached, and with no hook.

Hooks miss `module.forward(x)` and a method that was bound earlier, they are slow, and they turn off the fused path of
TransformerEncoderLayer. Replacing the attribute `forward` would miss the bound method too, and a shallow copy of the
module would then run the original. So the function keeps its identity, and gets other code for a while. That code has
the function's own signature, closure, file and line, and runs the original code as an inner function. For a module that
has no slot it does nothing more, so copies, pickles and other instances of the class are not affected.
"""

import ast
import inspect
import itertools
import threading
from types import CodeType, FunctionType
from typing import cast
from weakref import WeakKeyDictionary

from ringdump._torch import compat

SLOT = "_rd_slot"  # The module's attribute. See `Slot` in interception.py.

_ORIGINAL = "_rd_original"
_SOURCE = """
def _rd_maker({cells}):
    def _rd_forward({parameters}):
        def _rd_original():
            return [{cells}]

        _rd_slot = getattr({module}, "_rd_slot", None)
        if _rd_slot is None or _rd_slot.key != {key}{or_traced}:
            return _rd_original({arguments})
        if _rd_slot.is_compiling():
            _rd_slot.trace_before({positional}, {keywords})
            _rd_output = _rd_original({arguments})
            _rd_slot.trace_after(_rd_output)
            return _rd_output
        _rd_port = _rd_slot.port
        if _rd_port is not None:
            _rd_output = _rd_original({arguments})
            _rd_port(_rd_output, {values})
            return _rd_output
        _rd_call = _rd_slot.before({module}, {positional}, {keywords})
        try:
            _rd_output = _rd_original({arguments})
        except BaseException as _rd_error:
            _rd_slot.failed(_rd_call, _rd_error)
            raise
        _rd_slot.after(_rd_call, _rd_output)
        return _rd_output
"""
_LAZY_FLAGS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def can_be_watched(function: object) -> bool:
    if not isinstance(function, FunctionType):
        return False
    code = function.__code__
    return not code.co_flags & _LAZY_FLAGS and bool(code.co_argcount or code.co_flags & inspect.CO_VARARGS)


def _source_for(code: CodeType, key: int) -> str:
    names = iter(code.co_varnames)
    positional = [*itertools.islice(names, code.co_argcount)]
    keywords = [*itertools.islice(names, code.co_kwonlyargcount)]
    rest = [next(names)] if code.co_flags & inspect.CO_VARARGS else []
    more = [next(names)] if code.co_flags & inspect.CO_VARKEYWORDS else []
    starred, double_starred = [f"*{name}" for name in rest], [f"**{name}" for name in more]

    parameters = positional.copy()
    if code.co_posonlyargcount:
        parameters.insert(code.co_posonlyargcount, "/")
    parameters += [*(starred or (["*"] if keywords else [])), *keywords, *double_starred]
    # A decorator's function may take the module as the first of its *args.
    after_module = [*positional[1:], *starred] if positional else [f"*{rest[0]}[1:]"]
    return _SOURCE.format(
        key=key,
        cells=", ".join(code.co_freevars),
        parameters=", ".join(parameters),
        arguments=", ".join([*positional, *keywords, *rest, *more]),
        # torch.fx runs a copy of the code in which these are plain parameters, and passes proxies for them.
        or_traced="".join(f" or {name}.__class__ is not ().__class__" for name in rest)
        + "".join(f" or {name}.__class__ is not {{}}.__class__" for name in more),
        module=positional[0]
        if positional
        else f"({rest[0]}[0] if {rest[0]}.__class__ is ().__class__ and {rest[0]} else None)",
        positional="(" + "".join(f"{name}, " for name in after_module) + ")",
        keywords="{" + ", ".join([*(f"{name!r}: {name}" for name in keywords), *double_starred]) + "}",
        values=", ".join([*after_module, *keywords, *(f"*{name}.values()" for name in more)]),
    )


def _inner_code(code: CodeType) -> CodeType:
    return next(constant for constant in code.co_consts if isinstance(constant, CodeType))


def _all_by_position(code: CodeType) -> CodeType:
    starred = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    count = code.co_argcount + code.co_kwonlyargcount + starred.bit_count()
    return code.replace(co_flags=code.co_flags & ~starred, co_argcount=count, co_kwonlyargcount=0)


def _watching_code(original: CodeType, key: int) -> CodeType:
    module = ast.parse(_source_for(original, key))
    for node in ast.walk(module):  # So a traceback, and whatever reads a function's source, finds the original's.
        vars(node).update(lineno=original.co_firstlineno, end_lineno=original.co_firstlineno)
        vars(node).update(col_offset=0, end_col_offset=0)
    code = _inner_code(_inner_code(compile(module, original.co_filename, "exec", dont_inherit=True)))
    if code.co_freevars != original.co_freevars:
        raise ValueError(f"{original.co_name} has a closure that was not made by the compiler")
    inner = _all_by_position(original)
    constants = (*(inner if isinstance(constant, CodeType) else constant for constant in code.co_consts), original)
    names = {name: getattr(original, name) for name in ("co_name", "co_qualname") if hasattr(original, name)}
    code = code.replace(co_consts=constants, **names)
    compat.run_eagerly(code, callees_too=False)
    return code


def is_watching_code(code: CodeType) -> bool:
    return _ORIGINAL in code.co_varnames


def original_code(code: CodeType) -> CodeType:
    return cast(CodeType, code.co_consts[-1]) if is_watching_code(code) else code


class Watch:
    """The other code of one function. It is in place while anyone holds the watch."""

    def __init__(self, original: CodeType) -> None:
        self.key = next(_keys)
        self.original, self.code = original, _watching_code(original, self.key)
        self.holders = 0


_keys = itertools.count(1)
_watches: WeakKeyDictionary[FunctionType, Watch] = WeakKeyDictionary()
_lock = threading.RLock()


def hold(function: FunctionType) -> Watch:
    with _lock:
        watch, original = _watches.get(function), original_code(function.__code__)
        if watch is None or watch.original is not original:  # A notebook may have reloaded the function.
            watch = _watches[function] = Watch(original)
        watch.holders += 1
        function.__code__ = watch.code
        return watch


def release(function: FunctionType | None, watch: Watch) -> None:
    with _lock:
        watch.holders -= 1
        if not watch.holders and function is not None and function.__code__ is watch.code:
            function.__code__ = watch.original
