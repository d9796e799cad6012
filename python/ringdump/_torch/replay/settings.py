"""What a computation depends on besides its tensors: the random states and the numeric settings."""

import os
import random
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from ringdump._torch import compat
from ringdump._torch.replay.allowed import RefusedError, torch_constant
from ringdump._torch.replay.values import Json, constant_name

Setting = tuple[Callable[[], Any], Callable[[Any], object]]

_MOST_THREADS = 1024


def _attribute(owner: Any, name: str) -> Setting:
    return partial(getattr, owner, name), partial(setattr, owner, name)


def _dtype(get: Callable[[], torch.dtype], put: Callable[[torch.dtype], object]) -> Setting:
    return lambda: constant_name(get()), lambda name: put(torch_constant(name))


def _set_threads(count: int) -> None:
    if count > max(_MOST_THREADS, os.cpu_count() or 0):
        raise RefusedError(f"it asks for {count} threads")
    torch.set_num_threads(count)


def _all_settings() -> dict[str, Setting]:
    backends: Any = torch.backends
    cuda = backends.cuda
    settings: dict[str, Setting] = {
        "grad": (torch.is_grad_enabled, compat.set_grad_enabled),
        "threads": (torch.get_num_threads, _set_threads),
        "default_dtype": _dtype(torch.get_default_dtype, torch.set_default_dtype),
        "deterministic": (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
        "matmul_precision": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
        "autocast_cache": (torch.is_autocast_cache_enabled, torch.set_autocast_cache_enabled),
        "mkldnn": _attribute(backends.mkldnn, "enabled"),
    }
    for name in ("enabled", "allow_tf32", "benchmark", "deterministic"):
        settings[f"cudnn.{name}"] = _attribute(backends.cudnn, name)
    for name in ("allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction"):
        settings[name] = _attribute(cuda.matmul, name)
    for name in ("flash", "mem_efficient", "math", "cudnn"):
        settings[f"attention.{name}"] = getattr(cuda, f"{name}_sdp_enabled"), getattr(cuda, f"enable_{name}_sdp")
    for device in ("cpu", "cuda"):
        is_on, turn = partial(torch.is_autocast_enabled, device), partial(torch.set_autocast_enabled, device)
        get, put = partial(torch.get_autocast_dtype, device), partial(torch.set_autocast_dtype, device)
        settings[f"autocast.{device}"] = is_on, turn
        settings[f"autocast_dtype.{device}"] = _dtype(get, put)
    if hasattr(backends, "fp32_precision"):  # These come after the older switches, which also set them.
        owners = {"cuda": cuda.matmul, "cudnn": backends.cudnn.conv, "mkldnn": backends.mkldnn.matmul}
        settings |= {f"fp32_precision.{name}": _attribute(owner, "fp32_precision") for name, owner in owners.items()}
    return settings


_SETTINGS = _all_settings()
NO_AUTOCAST = {"autocast.cpu": False, "autocast.cuda": False}


def current_settings() -> Json:
    values = {}
    for name, (get, _) in _SETTINGS.items():
        try:
            values[name] = get()
        except RuntimeError:  # Torch refuses to read an older switch of TF32 once a newer one is set.
            continue
    return values


def apply_settings(values: Json) -> None:
    for name, (get, put) in _SETTINGS.items():
        now = None
        with suppress(RuntimeError):
            now = get()
        if name in values and values[name] != now:
            put(values[name])


def current_random_states() -> Json:
    """This is not JSON yet, since that takes longer. See `random_states_as_json`."""
    states: Json = {"torch": torch.get_rng_state(), "python": random.getstate(), "numpy": np.random.get_state(False)}
    if torch.cuda.is_initialized():
        current, states["gpus"] = torch.cuda.current_device(), torch.cuda.get_rng_state_all()
        states["cuda"] = [current, states["gpus"][current]]  # Earlier releases save and read only this.
    return states


def random_states_as_json(array: Any) -> Any:
    """The `default` of `json.dumps`."""
    return array.tolist()


def apply_random_states(states: Json, gpus: dict[int, int] | None = None) -> None:
    """`gpus` has the index of the GPU here that stands for each of the job's. Any other stands for itself."""
    torch.set_rng_state(torch.as_tensor(states["torch"], dtype=torch.uint8, device="cpu"))
    version, words, gaussian = states["python"]
    random.setstate((version, tuple(words), gaussian))
    inner = states["numpy"]["state"]
    if "pos" in inner and not 0 <= inner["pos"] <= len(inner["key"]) == 624:  # NumPy trusts these.
        raise RefusedError("its random state of NumPy is not valid")
    np.random.set_state(states["numpy"])
    if "cuda" in states and torch.cuda.is_initialized():
        _apply_gpu_states(states, gpus or {})


def _apply_gpu_states(states: Json, gpus: dict[int, int]) -> None:
    current, state_of_current = states["cuda"]
    saved = {current: state_of_current} | dict(enumerate(states.get("gpus", ())))
    here = {index: state for index, state in saved.items() if 0 <= index < torch.cuda.device_count()}
    here |= {ours: saved[theirs] for theirs, ours in gpus.items() if theirs in saved}
    for index, state in here.items():
        torch.cuda.set_rng_state(torch.as_tensor(state, dtype=torch.uint8, device="cpu"), index)
