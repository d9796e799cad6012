"""One worker of vLLM: its run, its attached model, and when that is dumped.

The tracker is paused except during the forward of a step that has a chosen request, and while a CUDA graph is captured.
So profiling and warm-up leave no record. The hooks stay until shutdown, since vLLM runs compiled code with no guards.
"""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from vllm import envs
from vllm.distributed import get_pp_group
from vllm.lora.layers.base_linear import BaseLinearLayerWithLoRA

from ringdump import _core, _launched
from ringdump._dumper import Dumper
from ringdump._options import process_group_options
from ringdump._torch import compat, graphed, places, tree
from ringdump._torch.job import Job
from ringdump._torch.model import Stage, Way, Wishes
from ringdump._torch.opening import kinds_in, storing_of
from ringdump._vllm import layers, patches, runners
from ringdump._vllm.requests import Requests
from ringdump._vllm.steps import SamplerTaps, Step

_KINDS_OF_INFERENCE = {"input", "output", "param", "buffer"}
_REPORTED_MODES = {"raw_logprobs": "raw", "processed_logprobs": "processed"}
_SELECTED_LATE = "the config selected a module after vLLM had compiled the model"
_WARM_UPS = ("determine_available_memory", "compile_or_warm_up_model")
_RUNS_MODULES = ("load_model", "execute_model", "sample_tokens", "execute_dummy_batch")
_RELOADS = ("reload_weights", "update_weights", "finish_weight_update")
_CLOSE_SECONDS = 120.0

places.other_layers.append(layers.output_of)
tree.leaf_types.append(BaseLinearLayerWithLoRA)


class Follower:
    """It waits for the worker's model, and keeps that from `ringdump run`'s search for models."""

    def __init__(self, worker: Any, failed: Callable[[Exception], None]) -> None:
        self.worker = worker
        self.launch = _launched.watch_models() if "RINGDUMP_RUN_PATH" in os.environ else None
        patches.after(worker, "load_model", partial(compat.guard, failed), self.model_is_loaded)
        if self.launch is not None:
            for name in (*_WARM_UPS, *_RUNS_MODULES, *_RELOADS):
                patches.within(worker, name, self.launch.looking_away)

    def place(self) -> tuple[str, dict[str, int]]:
        """A name that only the ranks of this engine share, and this one's place among them."""
        parallel = self.worker.vllm_config.parallel_config
        owner = hashlib.sha256(self.worker.distributed_init_method.encode()).hexdigest()
        if parallel.distributed_executor_backend == "external_launcher":
            return owner, process_group_options(None, {}) or {"rank": 0, "world_size": 1}
        return owner, {"rank": self.worker.rank % parallel.world_size, "world_size": parallel.world_size}

    def model_is_loaded(self, *arguments: object) -> None:
        root, (owner, place) = self.worker.get_model(), self.place()
        path = None
        options: dict[str, Any] = {"producer": "attach"}
        if self.launch is not None:
            self.launch.leave_alone(root)
            path, options = self.launch.claim_folder(place["rank"], owner), dict(self.launch.options)
        capture, name = options.pop("capture", None), options.pop("model_name", None)
        kinds = {"output"} if capture is None else kinds_in(capture) & _KINDS_OF_INFERENCE
        wishes = Wishes(
            kinds=kinds,
            root_kinds={"input"} if capture is None else set(),
            operators=bool(options.pop("operators", False)),
            counts_updates=False,
            asked_for_updates=False,
            everything=False,
            storing=storing_of(options.pop("padding", True), options.pop("dtype", None), None, []),
        )
        if "ranks" in options:
            del place["world_size"]
        options = place | options
        dumper = Dumper(path, **options)
        try:
            patches.shun_compile_cache()
            Engine(self.worker, root, name, dumper, wishes)
        except BaseException:
            dumper._tracker.miss("the plugin for vLLM could not start")
            dumper.close()
            raise


class Engine:
    def __init__(self, worker: Any, root: nn.Module, name: str | None, dumper: Dumper, wishes: Wishes) -> None:
        self.dumper, self.tracker = dumper, dumper._tracker
        config = worker.vllm_config
        job = Job(self.tracker, None, wishes, [], None)
        self.model, self.guard = job.attach(root, name), job.guard
        self.model.rows.is_stated = True
        self.attachment = job.attachments[0]
        self.attachment.has_run = True  # A server that got no chosen request has missed nothing.
        self.attachment.become(_stage_of(worker), Way.COMPILED)
        self.attachment.follow_changes()
        self.tracker.infers_steps = False
        self.tracker.pause()

        self.is_compiled = (
            config.compilation_config.mode != 0 or config.compilation_config.cudagraph_mode.name != "NONE"
        )
        self.unhooked = self.find_unhooked()
        self.obstacle = runners.why_rows_are_unknown(worker)
        mode = None if config.speculative_config else _REPORTED_MODES.get(config.model_config.logprobs_mode)
        self.taps = SamplerTaps(self.model, mode)
        is_randomised = not envs.VLLM_DISABLE_REQUEST_ID_RANDOMIZATION
        self.requests = Requests(self.tracker.own_tap.one_request_in(), is_randomised)
        self.number = -1  # Of the step.
        self.step: Step | None = None
        self.is_warming_up = self.is_scheduled = self.is_reloading = False
        self.reloads = 0
        self.listen(worker, root)

    def listen(self, worker: Any, root: nn.Module) -> None:
        runners.listen(worker, self, self.guard)
        patches.before(worker, "execute_model", self.guard, self.scheduled)
        patches.within(worker, "execute_model", self.executing)
        for name in _WARM_UPS:
            patches.within(worker, name, self.warming_up)
        patches.before(worker, "shutdown", self.guard, self.close)
        for name in _RELOADS:
            patches.before(worker, name, self.guard, self.reloading)
        if hasattr(type(root), "load_weights"):
            patches.before(root, "load_weights", self.guard, self.reloading)
        if hasattr(type(root), "compute_logits"):
            patches.after(root, "compute_logits", self.guard, self.logits_are_made)

    # Modules that the config did not select at first have no hooks, and cost nothing.

    def find_unhooked(self) -> list[_core.Tap]:
        sides = [side for site in self.attachment.sites.sites.values() for side in site.spare]
        return [side.value_tap for side in sides if side.value_tap is not None]

    def follow_config(self) -> None:
        if not any(map(_core.Tap.enabled, self.unhooked)):
            return
        if self.is_compiled:
            self.tracker.skip(self.unhooked, _SELECTED_LATE)
        else:
            self.attachment.is_current = False
            self.attachment.follow_changes()
            self.unhooked = self.find_unhooked()

    # The worker's life.

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """The newer runner warms up with requests of its own. CUDA graphs get their dumps as they are captured."""
        self.is_warming_up = True
        try:
            with graphed.resumed_in_captures(self.tracker):
                yield
        finally:
            self.is_warming_up = False

    def reloading(self, *arguments: object) -> None:
        """All that is loaded between two steps is one reload. A trainer may send one weight at a time."""
        if not self.is_reloading:
            self.is_reloading = True
            self.reloads += 1
            self.tracker.own_tap.note(f"vLLM loads new weights before step {self.number + 1}: reload {self.reloads}")

    def close(self) -> None:
        self.dumper.close(_CLOSE_SECONDS)

    # One step.

    def scheduled(self, scheduled: Any) -> None:
        if self.is_warming_up:
            return
        self.step = None
        self.requests.follow(scheduled)
        if scheduled.total_num_scheduled_tokens:
            self.number += 1
            self.is_reloading = False
            self.is_scheduled = not self.requests.chosen.keys().isdisjoint(scheduled.num_scheduled_tokens)

    @contextmanager
    def executing(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.is_scheduled = False
            self.guard(self.forward_ends)

    def forward_begins(self, describe: Callable[[], runners.Batch]) -> None:
        is_due, self.is_scheduled = self.is_scheduled, False
        if not is_due or not self.tracker.core.is_open():
            return
        self.tracker.begin(self.number)
        if not self.tracker.own_tap.selected():
            return
        if self.obstacle is not None:
            self.tracker.miss(f"nothing of vLLM is dumped, because {self.obstacle}")
            return
        batch, known = describe(), self.requests.chosen
        chosen = {place: known[internal] for place, internal in enumerate(batch.ids) if internal in known}
        # Looking for new modules would be a third of our work, so it is done only between requests.
        self.model.tree.is_settled = any(request.listed for request in chosen.values())
        self.follow_config()
        step = Step(self.model, self.taps, batch, chosen)
        step.begin(self.reloads)
        self.step = step
        self.tracker.resume()

    def forward_ends(self) -> None:
        if not self.tracker.paused:
            self.tracker.pause()

    def logits_are_made(self, logits: torch.Tensor | None, *arguments: object) -> None:
        if self.step is not None:
            self.step.keep_logits(logits)

    def sampled(self, sampled: runners.Sampled) -> None:
        step, self.step = self.step, None
        if step is not None:
            step.end(sampled)


def _stage_of(worker: Any) -> Stage | None:
    group, world_size = get_pp_group(), worker.vllm_config.parallel_config.world_size
    ranks = tuple(rank % world_size for rank in group.ranks)
    return Stage(group.rank_in_group, ranks, id(group)) if len(ranks) > 1 else None
