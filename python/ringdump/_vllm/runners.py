"""vLLM's two model runners, each told in the same terms: a batch, its forward's end, and what was sampled.

With asynchronous scheduling or speculation, only the device knows the tokens and the true lengths. They stay there.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from torch import Tensor
from vllm.forward_context import get_forward_context

from ringdump._vllm import patches


@dataclass
class Batch:
    """`ends` and each list have an item for each request, and may have more."""

    ids: Sequence[str]
    bounds: list[int]  # Request i has the rows from bounds[i] to bounds[i + 1].
    starts: list[int]  # The position of its first row. After a rejected draft, the true one may be lower.
    ends: Tensor  # The position after its last row.
    tokens: Tensor  # One for each row.
    size: int  # The model's rows, with the padding.
    replays_graph: bool
    discards: list[bool]  # True in the middle of a prompt, where vLLM throws the sample away.
    logit_bounds: list[int]  # As `bounds`, for the rows of the logits. There are several where drafts are checked.
    temperatures: list[float]
    earlier_tokens: Callable[[int, int, int], Tensor | list[int]]  # Of a request, from one position to another.


class Sampled(NamedTuple):
    tokens: Tensor  # [requests, most drafts + 1], with -1 from the first rejection on unless there are `counts`.
    counts: Tensor | None
    logprobs: Tensor | None  # What the engine reports. Column 0 is the sampled token's.


class Listener(Protocol):
    def forward_begins(self, describe: Callable[[], Batch]) -> None: ...
    def forward_ends(self) -> None: ...
    def sampled(self, sampled: Sampled) -> None: ...


def _reported(output: Any) -> Tensor | None:
    found = output.logprobs_tensors
    return found.logprobs if found is not None and found.logprob_token_ids.numel() else None


class _Older:
    def __init__(self, runner: Any, listener: Listener, guard: patches.Guard) -> None:
        self.runner, self.listener = runner, listener
        self.drafts: list[int] | None = None
        self.size = 0
        patches.after(runner, "_prepare_inputs", guard, self.prepared)
        patches.after(runner, "_preprocess", guard, self.padded)
        patches.before(runner, "_model_forward", guard, lambda *_: listener.forward_begins(self.batch))
        patches.after(runner, "_model_forward", guard, lambda *_: listener.forward_ends())
        patches.after(runner, "_sample", guard, self.sampled)

    def prepared(self, result: tuple[Any, ...], *arguments: object) -> None:
        self.drafts = None if result[1] is None else result[1].num_draft_tokens

    def padded(self, result: object, scheduled: object, size: int, *arguments: object) -> None:
        self.size = size

    def batch(self) -> Batch:
        runner, held = self.runner, self.runner.input_batch
        count = held.num_reqs
        return Batch(
            ids=held.req_ids,
            bounds=runner.query_start_loc.np[: count + 1].tolist(),
            starts=held.num_computed_tokens_cpu[:count].tolist(),
            ends=runner.seq_lens,
            tokens=runner.input_ids.gpu,
            size=self.size,
            replays_graph=get_forward_context().cudagraph_runtime_mode.name != "NONE",
            discards=runner.discard_request_mask.np[:count].tolist(),
            logit_bounds=[0, *itertools.accumulate(drafts + 1 for drafts in self.drafts or [0] * count)],
            temperatures=held.temperature_cpu[:count].tolist(),
            earlier_tokens=lambda request, start, end: held.token_ids_cpu[request, start:end].tolist(),
        )

    def sampled(self, output: Any, *arguments: object) -> None:
        self.listener.sampled(Sampled(output.sampled_token_ids, None, _reported(output)))


class _Newer:
    def __init__(self, runner: Any, listener: Listener, guard: patches.Guard) -> None:
        self.runner, self.listener = runner, listener
        self.replays_graph = False
        patches.after(runner, "prepare_inputs", guard, self.prepared)
        patches.after(runner.model_state, "prepare_inputs", guard, self.model_is_next)
        patches.after(runner, "execute_model", guard, lambda *_: listener.forward_ends())
        patches.after(runner, "sample", guard, self.sampled)

    def prepared(self, held: object, scheduled: object, requests: object, execution: Any, *arguments: object) -> None:
        self.replays_graph = execution.cg_mode.name != "NONE"

    def model_is_next(self, inputs: object, held: Any, *arguments: object) -> None:
        self.listener.forward_begins(lambda: self.batch(held))

    def batch(self, held: Any) -> Batch:
        slots, all_tokens = held.idx_mapping_np, self.runner.req_states.all_token_ids.gpu
        states = getattr(self.runner.sampler, "sampling_states", None)  # An earlier stage of a pipeline has none.
        return Batch(
            ids=held.req_ids,
            bounds=held.query_start_loc_np.tolist(),
            starts=held.num_computed_tokens_np.tolist(),
            ends=held.seq_lens,
            tokens=held.input_ids,
            size=held.num_tokens_after_padding,
            replays_graph=self.replays_graph,
            discards=(held.num_computed_prefill_tokens_np + held.num_scheduled_tokens < held.prefill_len_np).tolist(),
            logit_bounds=held.cu_num_logits_np.tolist(),
            temperatures=[] if states is None else states.temperature.np[slots].tolist(),
            earlier_tokens=lambda request, start, end: all_tokens[int(slots[request]), start:end],
        )

    def sampled(self, result: tuple[Any, Tensor, Tensor], *arguments: object) -> None:
        output, counts, _ = result
        self.listener.sampled(Sampled(output.sampled_token_ids, counts, _reported(output)))


def listen(worker: Any, listener: Listener, guard: patches.Guard) -> None:
    """The worker has loaded its model."""
    (_Newer if worker.use_v2_model_runner else _Older)(worker.model_runner, listener, guard)


def why_rows_are_unknown(worker: Any) -> str | None:
    parallel = worker.vllm_config.parallel_config
    if parallel.use_ubatching:
        return "it splits each batch into micro-batches"
    if parallel.prefill_context_parallel_size > 1:
        return "it splits each prompt between ranks"
    if getattr(worker.model_runner, "adaptive_verification", None) is not None:
        return "only its device knows how many drafts each request has"
    return None
