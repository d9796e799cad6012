"""The time that vLLM takes to generate, while one layer's output is stored for every token.

    make bench-vllm
    python bench/rollouts.py [--dir DIR] [--lens FOLDER] [--rounds N] [--requests N] [--only NAME...]

Each variant has a process and an engine of its own, and they take turns in rotated order. All are eager, as vllm-lens
demands. ringdump's time includes a durable flush. The extractor's files are complete but not synced, and vllm-lens only
returns its tensors. "bare again" shows the noise. It exits with 1 if ringdump adds 3% or more, or over half of what the
better of the other two adds.
"""

import argparse
import fcntl
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "vllm"))
import isolated

LAYER = 15
PROMPT_TOKENS, NEW_TOKENS = 64, 32
SETTINGS = {
    "ringdump": [],
    "ringdump, no logprobs": ["--set", "exclude=logprobs"],
    "ringdump, 1 in 100": ["--set", "one_request_in=100"],
}
RIVALS = ["extractor", "vllm-lens"]
VARIANTS = ["bare", "bare again", *SETTINGS, *RIVALS]
MOST_ADDED = 0.03


def arguments_of(variant: str, folder: str) -> tuple[dict, dict | None]:
    """Those of the engine, and of each request."""
    if variant == "vllm-lens":
        return {}, {"output_residual_stream": [LAYER]}
    if variant != "extractor":
        return {}, None
    draft = {"hf_config": {"eagle_aux_hidden_state_layer_ids": [LAYER + 1]}}
    engine = {
        "speculative_config": {
            "method": "extract_hidden_states",
            "num_speculative_tokens": 1,
            "draft_model_config": draft,
        },
        "kv_transfer_config": {
            "kv_connector": "ExampleHiddenStatesConnector",
            "kv_role": "kv_producer",
            "kv_connector_extra_config": {"shared_storage_path": folder},
        },
    }
    return engine, {"kv_transfer_params": {"include_output_tokens": True}}


def fit_extractor_to_cpu() -> None:
    """Its last copy asks for pinned memory and a CUDA event. On a CPU that copy is over when it returns."""
    import torch

    empty_like = torch.empty_like
    torch.empty_like = lambda *args, pin_memory=False, **kwargs: empty_like(*args, **kwargs)
    torch.cuda.Event.query = lambda event: True


def finish(variant: str, outputs: list) -> None:
    """Wait until all is stored, and make sure that every token is."""
    from safetensors import safe_open

    from ringdump import _open_dumpers

    if variant in SETTINGS:
        (dumper,) = _open_dumpers.all_open()
        dumper.flush()
        assert not dumper.summary().skipped and not dumper.summary().dropped
    for output in outputs if variant in RIVALS else ():
        if variant == "vllm-lens":
            rows = output.activations["residual_stream"].shape[1]
        else:
            path = output.kv_transfer_params["hidden_states_path"]
            with open(f"{path}.lock") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH)
            rows = safe_open(path, "pt").get_slice("hidden_states").get_shape()[0]
        assert rows == PROMPT_TOKENS + NEW_TOKENS - 1, rows


def serve(variant: str, folder: str, requests: int, answers: int) -> None:
    """Generate once for each line of the input, and answer with the seconds."""
    import numpy as np
    from vllm import LLM, SamplingParams

    engine, extra = arguments_of(variant, folder)
    sizes = {"max_model_len": 256, "kv_cache_memory_bytes": 1 << 29}
    llm = LLM(isolated.MODEL, dtype="bfloat16", enforce_eager=True, enable_prefix_caching=False, **sizes, **engine)
    if variant == "extractor":
        fit_extractor_to_cpu()
    for line in sys.stdin:
        prompts = np.random.default_rng(int(line)).integers(100, 40_000, (requests, PROMPT_TOKENS)).tolist()
        parameters = [
            SamplingParams(max_tokens=NEW_TOKENS, ignore_eos=True, extra_args=extra and dict(extra)) for _ in prompts
        ]
        began = time.perf_counter()
        outputs = llm.generate([{"prompt_token_ids": prompt} for prompt in prompts], parameters, use_tqdm=False)
        core = llm.llm_engine.engine_core.engine_core
        while core.scheduler.has_requests():  # The extractor saves a request in the step after its last.
            core.step()
        finish(variant, outputs)
        os.write(answers, f"{time.perf_counter() - began}\n".encode())


class Variant:
    def __init__(self, name: str, folder: Path, options: argparse.Namespace) -> None:
        self.name, self.log, self.seconds = name, folder / f"{name}.log", []
        reading, writing = os.pipe()
        words = [sys.executable, __file__, "--serve", name, folder / name, options.requests, writing]
        if name in SETTINGS:
            words = [
                "ringdump",
                "run",
                "-o",
                folder / name,
                "--set",
                f"include=model.layers.{LAYER}",
                *SETTINGS[name],
                "--",
                *words,
            ]
        variables = isolated.IN_PROCESS | isolated.NO_COMPILER | {"OMP_NUM_THREADS": str(options.threads)}
        if name == "vllm-lens":
            variables["PYTHONPATH"] = os.pathsep.join([options.lens, *filter(None, [os.environ.get("PYTHONPATH")])])
        with self.log.open("w") as log:
            streams = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
            self.process = isolated.start(words, variables, pass_fds=[writing], bufsize=0, **streams)
        os.close(writing)
        self.answers = os.fdopen(reading)

    def run(self, seed: int) -> float | None:
        if self.process.poll() is None:
            self.process.stdin.write(f"{seed}\n".encode())
        line = self.answers.readline()
        return float(line) if line else None


def measure(variants: list[Variant], rounds: int) -> dict[str, float]:
    for variant in variants.copy():
        if variant.run(0) is None:
            print(f"{variant.name} does not run here:", *variant.log.read_text().splitlines()[-12:], sep="\n    ")
            variants.remove(variant)
    for number in range(rounds):
        turn = number % len(variants)
        for variant in variants[turn:] + variants[:turn]:
            variant.seconds.append(variant.run(number + 1))
    added = {}
    print(f"{'variant':24}{'seconds':>8}{'added':>8}  its quartiles")
    for variant in variants:
        ratios = [own / bare - 1 for own, bare in zip(variant.seconds, variants[0].seconds, strict=True)]
        low, added[variant.name], high = statistics.quantiles(ratios)
        seconds = statistics.median(variant.seconds)
        print(f"{variant.name:24}{seconds:8.3f}{added[variant.name]:8.1%}  {low:.1%} to {high:.1%}")
    return added


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--dir")
    parser.add_argument("--lens", help="a folder in which vllm-lens is installed")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--requests", type=int, default=16)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=VARIANTS)
    options = parser.parse_args()
    if (reason := isolated.why_impossible()) is not None:
        sys.exit(f"vLLM cannot be kept off the network: {reason}")
    isolated.download()
    names = [name for name in dict.fromkeys(["bare", *options.only]) if name != "vllm-lens" or options.lens]
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        variants = [Variant(name, Path(folder), options) for name in names]
        try:
            added = measure(variants.copy(), options.rounds)
        finally:
            for variant in variants:
                variant.process.communicate()
    limits = [MOST_ADDED, *(added[name] / 2 for name in RIVALS if name in added)]
    return int("ringdump" not in added or added["ringdump"] >= min(limits))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(sys.argv[2], sys.argv[3], int(sys.argv[4]), int(sys.argv[5]))
    else:
        sys.exit(main())
