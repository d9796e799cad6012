"""Every private name of PyTorch and of its trainers that ringdump uses, and every place that it patches.

ringdump supports torch 2.4 and later. A function that this torch lacks raises when it is called, and a patch when it is
made. The guard turns that into a skip, so only that one feature is lost.
"""

import functools
import importlib
import importlib.util
import inspect
import itertools
import re
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from operator import attrgetter, methodcaller
from types import CodeType, FrameType, ModuleType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from ringdump import _core, _guard
from ringdump._patch import Patch

T = TypeVar("T")
Wrap = Callable[[Any], Any]

VERSION = tuple(int(number) for number in torch.__version__.split(".")[:2])
COMPILES_OPS = VERSION >= (2, 11)  # Before this, torch cannot keep an op in a compiled graph for its effect alone.
RECOMPUTES_EFFECTS = VERSION < (2, 16)  # Before this, a compiled checkpoint may run such an op again.
# Without this, Dynamo makes a custom Function of a tensor's hook. No in-place op may then write to the tensor.
DYNAMO_KEEPS_HOOKS = importlib.util.find_spec("torch._higher_order_ops.register_hook") is not None


def _find(module: str, *names: str) -> Any:
    """The first of these attributes that the module has."""
    for name in names:
        try:
            return attrgetter(name)(importlib.import_module(module))
        except (ImportError, AttributeError):
            continue

    def missing(*args: object, **kwargs: object) -> None:
        raise NotImplementedError(f"torch {torch.__version__} has no {module}.{names[0]}")

    return missing


def _code(module: str, name: str) -> CodeType | None:
    return getattr(_find(module, name), "__code__", None)


def _patch(owner: object, name: str, wrap: Wrap) -> Patch:
    def wrap_if_present(original: Any) -> Any:
        if original is None:
            raise NotImplementedError(f"torch {torch.__version__} has no {name}")
        return wrap(original)

    return Patch(owner, name, wrap_if_present)


# Modules. Their own methods may be overridden or shadowed, so these tables are read instead.

children_of = attrgetter("_modules")
parameters_of = attrgetter("_parameters")
buffers_of = attrgetter("_buffers")
forward_hooks_of = attrgetter("_forward_hooks")
# In each group, the first table has the hooks. The others mark those that take keywords, or run after an exception.
PRE_HOOK_TABLES = ("_forward_pre_hooks", "_forward_pre_hooks_with_kwargs")
HOOK_TABLES = ("_forward_hooks", "_forward_hooks_with_kwargs", "_forward_hooks_always_called")
WRAPPED_CHILDREN = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
ScriptModule = torch.jit.ScriptModule
# The bases of torch's own modules of each sort.
Convolution = _find("torch.nn.modules.conv", "_ConvNd")
Dropout = _find("torch.nn.modules.dropout", "_DropoutNd")
Norm = _find("torch.nn.modules.batchnorm", "_NormBase")

_CALL = _code("torch.nn", "Module._call_impl")
_CALL_NAMES = ("_call_impl", "inner")


def add_hook(module: nn.Module, names: tuple[str, ...], hook: object, comes_first: bool = False) -> RemovableHandle:
    """Dynamo guards on a hook's id. With torch's own ids, which all differ, each block would be compiled anew."""
    hooks, *marks = (getattr(module, name) for name in names)
    handle = RemovableHandle(hooks, extra_dict=marks)
    handle.id = next(number for number in itertools.count(-1, -1) if number not in hooks)
    for table in marks:
        table[handle.id] = True
    hooks[handle.id] = hook
    hooks.move_to_end(handle.id, last=not comes_first)
    return handle


def is_module_call(code: CodeType) -> bool:
    """Whether this is the code that calls a module's hooks and its forward."""
    return _CALL is not None and code.co_name in _CALL_NAMES and code.co_filename == _CALL.co_filename


def module_being_called(frame: FrameType | None) -> object:
    """The module of the nearest `__call__`, from this frame outwards. One that `is_redirected` is no such call."""
    while frame is not None and not is_module_call(frame.f_code):
        if frame.f_code.co_name == "wrapped_forward" and "original_module" in frame.f_code.co_freevars:
            return None
        frame = frame.f_back
    return None if frame is None else frame.f_locals.get("self")


def saves_state_of_its_own(module: nn.Module) -> bool:
    """Whether its part of a `state_dict` has more than parameters: a buffer, or packed weights."""
    buffers = buffers_of(module).items()
    if any(value is not None and name not in module._non_persistent_buffers_set for name, value in buffers):
        return True
    return type(module)._save_to_state_dict is not nn.Module._save_to_state_dict


def patch_replication(wrap: Wrap) -> Patch:
    """The method gives one replica of one module, for nn.DataParallel."""
    return _patch(nn.Module, "_replicate_for_data_parallel", wrap)


def patch_module_call(wrap: Wrap) -> Patch:
    return _patch(nn.Module, "__call__", wrap)


def patch_scripting(wrap: Wrap) -> Patch:
    """The function takes the module first."""
    return _patch(importlib.import_module("torch.jit._recursive"), "create_script_module", wrap)


# Tensors.

version_of = attrgetter("_version")
base_of = attrgetter("_base")
address_of = attrgetter("_cdata")
backward_hooks_of = attrgetter("_backward_hooks")
accumulation_hooks_of = attrgetter("_post_accumulate_grad_hooks")
is_view = methodcaller("_is_view")
is_zero_tensor = methodcaller("_is_zerotensor")
use_count_of = methodcaller("_use_count")
weak_reference_to = _find("torch._C", "_WeakTensorRef")  # It keeps the address from being reused.
is_transform_wrapper = _find("torch._C", "_functorch.is_functorch_wrapped_tensor")
is_batched = _find("torch._C", "_functorch.is_legacy_batchedtensor")  # As by `is_grads_batched`.
norms_of = _find("torch", "_foreach_norm")
tree_map_only = _find("torch.utils._pytree", "tree_map_only")
_FakeTensor = _find("torch._subclasses", "FakeTensor")


def local_part(tensor: Tensor) -> Tensor:
    """A DTensor's shard, or else the tensor itself."""
    return getattr(tensor, "_local_tensor", tensor)


def inner_tensors(tensor: Any) -> list[Tensor]:
    """Those that a tensor subclass wraps."""
    names = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else ()
    return [part for name in names if isinstance(part := getattr(tensor, name), Tensor)]


def is_quantised(module: nn.Module) -> bool:
    """Whether it is one of torch.ao's, which pack their weights or round their values."""
    packages = ("torch.ao.nn.quantized", "torch.ao.quantization.fake_quantize")
    homes = [cls.__module__ for cls in type(module).__mro__ if cls.__name__ != "FloatFunctional"]
    return any(home.startswith(packages) for home in homes)


_fp32_setting = _find("torch._C", "_get_fp32_precision_getter")


def fp32_settings(device: str, has_convolution: bool) -> list[str]:
    """Each is "tf32", "bf16" or another word. The older getters raise once a job has used the newer setters."""
    if device not in ("cpu", "cuda"):
        return []
    if VERSION >= (2, 9):
        backend = "mkldnn" if device == "cpu" else "cuda"
        return [_fp32_setting(backend, op) for op in (["matmul", "conv"] if has_convolution else ["matmul"])]
    if device == "cpu":
        return ["bf16"] if torch.get_float32_matmul_precision() == "medium" else []
    return (
        ["tf32"]
        if torch.backends.cuda.matmul.allow_tf32 or (has_convolution and torch.backends.cudnn.allow_tf32)
        else []
    )


def is_fake(tensor: Tensor) -> bool:
    return isinstance(tensor, _FakeTensor)


def renew_accumulation_hooks(tensor: Tensor) -> None:
    """After `swap_tensors`, autograd calls only a table that is assigned afresh."""
    tensor._post_accumulate_grad_hooks = OrderedDict(accumulation_hooks_of(tensor) or {})


def dtensor_package() -> ModuleType | None:
    """The package that has DTensor, if the program has imported it."""
    return sys.modules.get("torch.distributed.tensor" if VERSION >= (2, 5) else "torch.distributed._tensor")


def pytree_node(value: object) -> Any:
    return _find("torch.utils._pytree", "SUPPORTED_NODES").get(type(value))


# Autograd.

backward_id = _find("torch._C", "_current_graph_task_id")  # -1 outside a backward pass.
current_node = _find("torch._C", "_current_autograd_node")
next_node_number = _find("torch._C", "_autograd._get_sequence_nr")
number_of_node = methodcaller("_sequence_nr")
at_end_of_backward = _find("torch.autograd", "Variable._execution_engine.queue_callback")
set_grad_enabled = _find("torch._C", "_set_grad_enabled")
SEED_GRADIENT_CODE = _code("torch.autograd", "_make_grads")
_is_forward_grad_enabled = _find("torch._C", "_is_fwd_grad_enabled")
_creation_of = _find("torch._C", "_autograd._get_creation_meta")


def in_backward() -> bool:
    return bool(backward_id() != -1)


def in_custom_function() -> bool:
    """In the forward of a custom Function, forward-mode autograd is off too, unlike under no_grad."""
    return not _is_forward_grad_enabled() and not torch.is_inference_mode_enabled()


def is_compiled_node(node: object) -> bool:
    return type(node).__name__ == "CompiledFunctionBackward"


_VIEW_NODES = re.compile(
    r"(Alias|AsStrided|Conj|Diagonal|Expand|NegView|Permute|ReshapeAlias|Select|Slice|(Unsafe)?Split(WithSizes)?|Squeeze"
    r"|T|Transpose|Unbind|Unfold|Unsqueeze|(Unsafe)?View|ViewAsComplex|ViewAsReal"
    r"|_FromTorchTensor|_ToTorchTensor|Redistribute)Backward\d*"
)


@functools.lru_cache(maxsize=1024)
def _is_view_node(name: str) -> bool:
    return _VIEW_NODES.fullmatch(name) is not None


def makes_view(node: object) -> bool:
    """Whether its results may share the memory of its first input."""
    return _is_view_node(type(node).__name__)


def makes_cast(node: object) -> bool:
    return type(node).__name__ == "ToCopyBackward0"


def is_custom_node(node: object) -> bool:
    return isinstance(node, torch.autograd.function.BackwardCFunction)


def leaf_of(node: Any) -> Tensor | None:
    """The tensor whose `.grad` this node adds to, if it is such a node."""
    return node.variable if type(node).__name__ == "AccumulateGrad" else None


# For each sort of product, what it saves of the factor that each of its edges leads to.
_FACTORS = {
    "MmBackward0": {0: "_raw_saved_self", 1: "_raw_saved_mat2"},
    "AddmmBackward0": {1: "_raw_saved_mat1", 2: "_raw_saved_mat2"},
    "ConvolutionBackward0": {1: "_raw_saved_weight"},
}


def saves_factors(node: Any) -> bool:
    """Whether it is a product of torch's, or a custom Function, which may be one."""
    return type(node).__name__ in _FACTORS or (is_custom_node(node) and not is_compiled_node(node))


def saved_factors(node: Any, edge: int) -> list[Tensor]:
    """The tensors that may be that factor. A packed one is left out, since unpacking it would run the job's code."""
    names = _FACTORS.get(type(node).__name__)
    try:
        saved = node._raw_saved_tensors if names is None else [getattr(node, names[edge])] if edge in names else []
        return [x.data for x in saved if x.unpack_hook is None and x.data is not None]
    except (AttributeError, RuntimeError):  # This torch does not show them, or an earlier pass has freed them.
        return []


def how_view_was_made(view: Tensor) -> str:
    """Such as "DEFAULT" or "NO_GRAD_MODE"."""
    return str(_creation_of(view).name)


def patch_backward(wrap: Wrap) -> Patch:
    """The function takes the roots, their gradients, three options and the keyword `accumulate_grad`."""
    return _patch(torch.autograd, "_engine_run_backward", wrap)


# Optimizers and loss scalers.

# A subclass that is defined later, with a `scale` of its own, is first met as it makes its scale.
SCALER_BEGINS = "_lazy_init_scale_growth_tracker"
_STEP = getattr(Optimizer.profile_hook_step(len), "__code__", None)


def patches_of_clipping(wrap: Wrap) -> list[Patch]:
    """The function takes the parameters, `max_norm` and `total_norm`, and gets its factor from `torch.clamp`.

    Before 2.6, torch has none that all its clipping goes through.
    """
    places = (nn.utils.clip_grad, "_clip_grads_with_norm_"), (nn.utils, "clip_grads_with_norm_")
    return [_patch(owner, name, wrap) for owner, name in places if hasattr(owner, name)]


def has_step_pre_hooks(optimizer: Optimizer) -> bool:
    return bool(optimizer._optimizer_step_pre_hooks)


def optimizer_steps_running(frame: FrameType | None) -> int:
    count = 0
    while frame is not None:
        count += frame.f_code is _STEP
        frame = frame.f_back
    return count


def overflows_found(scaler: Any) -> dict[int, list[Tensor]]:
    """By the id of each optimizer of this step, a flag for each device."""
    return {key: list(state["found_inf_per_device"].values()) for key, state in scaler._per_optimizer_states.items()}


def patch_optimizer_init(wrap: Wrap) -> Patch:
    return _patch(Optimizer, "__init__", wrap)


# Dispatch modes and transforms.

TorchDispatchMode = _find("torch.utils._python_dispatch", "TorchDispatchMode")
OpOverload = _find("torch._ops", "OpOverload")
without_modes = _find("torch.utils._python_dispatch", "_disable_current_modes")
without_dispatch = _find("torch._C", "_DisableTorchDispatch")
mode_count = _find("torch._C", "_len_torch_dispatch_stack")
mode_at = _find("torch._C", "_get_dispatch_stack_at")
push_mode = _find("torch._C", "_push_on_torch_dispatch_stack")
pop_mode = _find("torch._C", "_pop_torch_dispatch_stack")
has_kernel_for = _find("torch._C", "_dispatch_has_kernel_for_dispatch_key")
in_transform = _find("torch._C", "_are_functorch_transforms_active")
in_jit_trace = _find("torch._C", "_is_tracing")
in_symbolic_trace = _find("torch.fx._symbolic_trace", "is_fx_symbolic_tracing", "is_fx_tracing")
_own_mode = _find("torch._C", "_get_dispatch_mode")
_OWN_MODES = getattr(_find("torch._C", "_TorchDispatchModeKey"), "__members__", {})


def own_modes() -> list[str]:
    """Which of torch's own modes are on, such as "FAKE" and "PROXY"."""
    return [name for name, key in _OWN_MODES.items() if _own_mode(key) is not None]


def schema_of(operator: Any) -> Any:
    """A higher-order operator, such as `cond`, has none."""
    return getattr(operator, "_schema", None)


@contextmanager
def unseen() -> Iterator[None]:
    """For tensor work of our own. Neither autograd nor any dispatch mode sees it."""
    with torch.no_grad(), without_dispatch():
        yield


# Wrappers for several processes.


def is_flat_parameter(value: object) -> bool:
    return bool(getattr(value, "_is_flat_param", False))


def is_in_fsdp1(value: object) -> bool:
    return isinstance(value, Tensor) and (hasattr(value, "_fsdp_flattened") or is_flat_parameter(value._base))


def is_managed_by_fsdp(module: nn.Module) -> bool:
    return bool(vars(module).get("_is_fsdp_managed_module"))


active_ddp = _find("torch.nn.parallel", "DistributedDataParallel._get_active_ddp_module")


def precision_of_accelerate(module: nn.Module) -> str | None:
    """Such as "bf16", if accelerate has put autocast inside the module's `forward`."""
    state = sys.modules.get("accelerate.state")
    if state is None or "_original_forward" not in vars(module):
        return None
    return str(state.AcceleratorState._shared_state.get("_mixed_precision"))


def is_redirected(module: nn.Module) -> bool:
    """Under DDP, Lightning runs `training_step` by calling the module with another `forward`."""
    return getattr(vars(module).get("forward"), "__qualname__", "").startswith("_ForwardRedirection.")


def iteration_of_lightning(trainer: Any) -> int:
    """`global_step` counts the updates of all optimizers. This is the step that the loggers show."""
    return int(trainer.fit_loop.epoch_loop._batches_that_stepped)


# The compiler.

_frames = _find("torch._C", "_dynamo.eval_frame")
_set_frame_callback = _find("torch._C", "_dynamo.eval_frame.set_eval_frame")


def run_eagerly(code: CodeType, callees_too: bool = True) -> None:
    """Dynamo is never to compile a frame of this code. It still traces the code where compiled code calls it."""
    if hasattr(_frames, "set_code_exec_strategy"):
        actions = _frames._FrameAction
        strategy = _frames._FrameExecStrategy(actions.SKIP, actions.SKIP if callees_too else actions.DEFAULT)
        _frames.set_code_exec_strategy(code, strategy)
    else:
        _frames.skip_code(code)


def entry(function: T) -> T:
    """For a function that the job's code calls, and that goes on to the guard."""
    run_eagerly(function.__code__, callees_too=False)  # type: ignore[attr-defined]
    return function


def _without_type_checks(work: Callable[..., T], /, *arguments: Any) -> T:
    with getattr(sys.modules["spmd_types"], "no_typecheck", nullcontext)():
        return work(*arguments)


@entry
def guard(failed: Callable[[Exception], object], work: Callable[..., T], /, *arguments: Any) -> T | None:
    """The guard, with Dynamo turned off behind it. An eager part of a compiled function may be the caller.

    The type checker of spmd_types is off too. It raises at any operation on a tensor without a type, such as our own.
    """
    callback = _set_frame_callback(None)
    try:
        if "spmd_types" in sys.modules:
            return _guard.guard(failed, _without_type_checks, work, *arguments)
        return _guard.guard(failed, work, *arguments)
    finally:
        _set_frame_callback(callback)


def constant(function: T) -> T:
    """Dynamo runs this function as it traces, and takes the result for a constant. Saying so imports nothing."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def _traced_graph() -> Any:
    return torch._dynamo.symbolic_convert.InstructionTranslator.current_tx().output


def traced_callers() -> Iterator[CodeType]:
    """The functions that Dynamo is inside, from the innermost on."""
    function = _traced_graph().current_tx
    while function is not None:
        yield function.f_code
        function = getattr(function, "parent", None)


def traced_subgraphs() -> Iterator[str]:
    """The higher-order operators that Dynamo is inside."""
    tracer = _traced_graph().current_tracer
    while tracer.parent is not None:
        yield getattr(tracer.source_target, "__name__", tracer.source_target)
        tracer = tracer.parent


@constant
def graph_may_break_for(optimizer_type: type) -> bool:
    """For code that Dynamo traces. With `fullgraph`, a break is an error.

    After a break, Dynamo meets `step` as a frame of its own, and leaves that uncompiled unless it names torch.
    """
    steps = [inspect.unwrap(vars(cls)["step"]) for cls in optimizer_type.__mro__ if "step" in vars(cls)]
    if not any("torch" in getattr(getattr(step, "__code__", None), "co_names", ()) for step in steps):
        return False
    function = _traced_graph().root_tx
    forbids = getattr(torch._dynamo.utils, "_get_error_on_graph_break", bool)
    return not (function.one_graph or forbids())


def outside_graph(function: T) -> T:
    """Dynamo breaks its graph to call the result. Saying so imports nothing."""
    return torch._disable_dynamo(function)  # type: ignore[no-any-return]


def origin_of_traced(name: str) -> str:
    """Where a local tensor of the function that is being traced comes from."""
    graph = _traced_graph()
    variable = graph.current_tx.symbolic_locals[name]
    proxy = variable.as_proxy()
    if proxy.tracer is not graph.current_tracer:
        return "outer graph"
    if variable.source is not None:
        return "input"
    return "view" if proxy.node.meta["example_value"]._is_view() else "result"


@constant
def is_exporting() -> bool:
    """For code that Dynamo traces. This runs for real, since some versions trace torch's own answer as True."""
    if hasattr(torch.compiler, "is_exporting"):
        return bool(torch.compiler.is_exporting())
    return bool(torch._dynamo.symbolic_convert.InstructionTranslator.current_tx().export)


def compile_was_called() -> bool:
    frames = sys.modules.get("torch._dynamo.eval_frame")
    return frames is not None and any(frames.cached_backends.values())


def forget_compiled_code() -> None:
    """Code that has run compiled may ignore new hooks. After this, it is compiled again when it is next called."""
    if "torch._dynamo" in sys.modules and torch._dynamo.utils.orig_code_map.values:
        torch._dynamo.reset_code_caches()


def give_effect(library: torch.library.Library, op: str) -> None:
    """The op keeps its place in a compiled graph, though nothing uses its result."""
    library._register_effectful_op(op, _find("torch._library.effects", "EffectType.ORDERED"))


@contextmanager
def outside_cuda_graphs(ops: list[str]) -> Iterator[None]:
    """Some versions of Inductor overlook the tag of an op that has an effect, so its config must name the op."""
    config = importlib.import_module("torch._inductor.config")
    # In later versions a setting holds only for its thread. The others begin with the default.
    places = [(config, "custom_should_partition_ops"), (config._config["custom_should_partition_ops"], "default")]
    for owner, name in places:
        setattr(owner, name, [*getattr(owner, name), *ops])
    try:
        yield
    finally:
        for owner, name in places:
            setattr(owner, name, list((Counter(getattr(owner, name)) - Counter(ops)).elements()))


def patch_saving_of_effects(wrap: Wrap) -> Patch:
    """The function takes the joint graph of a forward and its backward."""
    return _patch(importlib.import_module("torch._functorch.partitioners"), "force_save_effectful_ops", wrap)


def tell_extension(memory_of: Callable[[Tensor], object]) -> None:
    _core.know_torch(
        tensor_type=Tensor,
        parameter_type=nn.Parameter,
        hook_table_type=OrderedDict,
        plain_types=(bool, int, float, str, torch.dtype, torch.device, torch.Size),
        is_neg=Tensor.is_neg,
        is_conj=Tensor.is_conj,
        storage_offset=Tensor.storage_offset,
        is_floating_point=Tensor.is_floating_point,
        is_complex=Tensor.is_complex,
        is_inference=Tensor.is_inference,
        memory_of=memory_of,
        is_grad_enabled=torch.is_grad_enabled,
        is_forward_grad_enabled=_is_forward_grad_enabled,
        is_in_inference_mode=torch.is_inference_mode_enabled,
        is_in_transform=in_transform,
        grad="grad",
        grad_fn="grad_fn",
        requires_grad="requires_grad",
        output_nr="output_nr",
        version="_version",
        base="_base",
        address="_cdata",
        backward_hooks="_backward_hooks",
        register_hook="register_hook",
        register_hook_table="_register_hook_dict",
        node_number="_sequence_nr",
        flatten="__tensor_flatten__",
        local_tensor="_local_tensor",
        spec="_spec",
        mesh="mesh",
        placements="placements",
        form="tensor_meta",
    )
