"""The plugin that vLLM loads in each of its processes. It does nothing unless under `ringdump run` or a config.

It is written against the releases in `_KNOWN`, and leaves any other alone.
"""

import functools
import os
from typing import Any

from ringdump._guard import describe, guard
from ringdump._warnings import warn

_KNOWN = ("0.32",)
_HAS_SPOKEN = "RINGDUMP_VLLM_DECLINED"  # The processes that vLLM starts inherit this, and do not repeat the warning.


@functools.cache
def load() -> None:
    if _is_asked_for():
        guard(_failed, _start)


def _is_asked_for() -> bool:
    is_named = "RINGDUMP_RUN_PATH" in os.environ or bool(os.environ.get("RINGDUMP_CONFIG"))
    return is_named and "RINGDUMP_RUN_REPLAY" not in os.environ


def _decline(reason: str) -> None:
    if os.environ.get(_HAS_SPOKEN) != reason:
        os.environ[_HAS_SPOKEN] = reason
        warn(f"vLLM goes on, but ringdump does not follow its requests: {reason}")


def _failed(error: Exception) -> None:
    _decline(describe(error))


def _start() -> None:
    import vllm

    from ringdump._vllm import patches, requests

    if "RINGDUMP_RUN_PATH" in os.environ:  # Even if the plugin declines, `ringdump run` attaches to the model.
        patches.shun_compile_cache()
    if ".".join(vllm.__version__.split(".")[:2]) not in _KNOWN:
        _decline(f"it knows version {' and '.join(_KNOWN)}, and this is {vllm.__version__}")
        return

    from vllm.v1.engine.parallel_sampling import ParentRequest
    from vllm.v1.worker.worker_base import WorkerWrapperBase

    ours = functools.partial(guard, _failed)
    patches.after(ParentRequest, "_get_child_sampling_params", ours, requests.mark_as_sample)
    patches.after(WorkerWrapperBase, "init_device", ours, _follow)
    patches.allow_time_to_seal()


def _follow(result: None, wrapper: Any) -> None:
    if _is_asked_for():
        from ringdump._vllm.worker import Follower

        Follower(wrapper.worker, _failed)
