"""What the plugin records, against what vLLM returned to its caller."""

import json
from collections import defaultdict

import numpy as np
import pytest

import ringdump

TOGETHER = (
    "tokens_with_and_without",
    "chosen_requests",
    "nan_in_one_token",
    "reloads",
    "edited_config",
    "adapter",
    "speculation",  # No engine can start in the same process after this one.
)
TAKEN_IN, CACHED, SAMPLED, IDS = range(4)


@pytest.fixture
def job(done):
    return done("jobs.py", TOGETHER)


def sequences_in(path, rank=0):
    """Each sequence's id, its tokens and its log-probabilities. What comes later replaces a rejected draft."""
    run = ringdump.open(path)
    assert run.status()["complete"]
    ids, tokens, logprobs, lengths, table = {}, defaultdict(dict), defaultdict(list), {}, []
    for record in run.records(name=["rows", "logprobs"], rank=rank):
        values = run.get(record)
        if record["name"] == "logprobs":
            for (sequence, position, _), value in zip(table, values.tolist(), strict=True):
                logprobs[sequence] += [value] if position >= 0 else []
        elif record["index"] == IDS:
            ids |= json.loads(values.tobytes())
        else:
            table = values.tolist()
            for sequence, position, token in table:
                tokens[sequence][position] = token
                if record["index"] == SAMPLED and position >= 0:
                    lengths[sequence] = position + 1
    return sorted((ids[str(s)], [tokens[s][at] for at in range(lengths[s])], logprobs[s]) for s in tokens)


def assert_has(path, rollouts, rank=0):
    found = sequences_in(path, rank)
    expected = sorted((id, prompt + response, logprobs) for id, prompt, response, logprobs in rollouts)
    assert [sequence[:2] for sequence in found] == [sequence[:2] for sequence in expected]
    for (*_, recorded), (*_, reported) in zip(found, expected, strict=True):
        assert reported is None or recorded == pytest.approx(reported, abs=1e-5)


def assert_close(trainer, engine):
    answer = ringdump.diff(trainer, engine, match="values")
    assert answer["verdict"] == "close", answer["summary"]


def test_tokens_and_logprobs_are_the_same_without_ringdump(job):
    rollouts = job("tokens_with_and_without")
    assert rollouts["asked"] == rollouts["without"]
    assert [rollout[:3] for rollout in rollouts["unasked"]] == [rollout[:3] for rollout in rollouts["without"]]


@pytest.mark.parametrize("run", ["asked", "unasked"])
def test_logprobs_are_those_that_vllm_reports(job, folder, run):
    assert_has(folder / "tokens_with_and_without" / run, job("tokens_with_and_without")["without"])


def test_the_samplers_tensors_have_roles(job, folder):
    job("tokens_with_and_without")
    run = ringdump.open(folder / "tokens_with_and_without/unasked")
    attributes = {record["name"]: record["attributes"] for record in run.records(kind="tensor")}
    assert attributes == {"logprobs": {"role": "logprobs", "mode": "raw"}, "temperature": {"role": "temperature"}}
    assert run.get("temperature", 0).tolist() == pytest.approx([0.9] * 4)
    assert run.steps == list(range(8))


def test_a_chosen_request_has_all_its_samples_and_no_other_has_rows(job, folder):
    result, path = job("chosen_requests"), folder / "chosen_requests/engine"
    chosen = {id for id, *_ in sequences_in(path)}
    assert 3 <= len(chosen) <= 10
    assert_has(path, [rollout for rollout in result["rollouts"] if rollout[0] in chosen])
    run = ringdump.open(path)
    assert len(run.steps) < result["steps"]
    for step in run.steps:
        tokens = run.get("rows", step, kind="rows")[:, 2]
        assert run.get("LlamaForCausalLM", step, kind="input").tolist() == tokens.tolist()
        assert len(run.get("model.layers.1.mlp.down_proj", step)) == len(tokens)
    assert_close(folder / "chosen_requests/trainer", path)


def test_nan_names_the_request_and_the_token(job, folder):
    planted = job("nan_in_one_token")
    answer = ringdump.nan(folder / "nan_in_one_token/engine")
    assert answer["first"]["name"] == "model.embed_tokens"
    assert {key: answer["token"][key] for key in ("id", "position", "token")} == {"id": "1"} | planted


def test_reloads_are_counted(job, folder):
    job("reloads")
    run = ringdump.open(folder / "reloads/engine")
    assert [r["attributes"]["reloads"] for r in run.records(kind="rows") if r["index"] == TAKEN_IN] == [0, 1, 2]
    assert sum("loads new weights" in event.get("message", "") for event in run.events()) == 2


def test_logits_are_stored_if_they_are_named(job, folder):
    job("reloads")
    run = ringdump.open(folder / "reloads/engine")
    logits, tokens = run.get("logits", 0), run.get("rows", 0, kind="rows", index=SAMPLED)[:, 2]
    expected = logits[[0, 1], tokens] - np.log(np.exp(logits).sum(-1))
    assert run.get("logprobs", 0) == pytest.approx(expected, abs=1e-4)


def test_steps_that_are_left_out_and_an_edited_config(job, folder):
    rollouts, path = job("edited_config"), folder / "edited_config/engine"
    assert_has(path, rollouts)
    outputs = ringdump.open(path).records(kind="output")
    assert {(record["step"], record["name"]) for record in outputs} == {(1, "model.layers.1"), (2, "model.norm")}


def test_speculative_decoding(job, folder):
    rollouts, path = job("speculation"), folder / "speculation/engine"
    for (_, tokens, logprobs), (_, prompt, response, reported) in zip(sequences_in(path), rollouts, strict=True):
        assert tokens[: len(prompt + response)] == prompt + response
        assert logprobs[: len(reported)] == pytest.approx(reported, abs=1e-5)
    run = ringdump.open(path)
    assert any((run.get(r)[:, 1] < 0).any() for r in run.records(kind="rows") if r["index"] == SAMPLED)


def test_layers_with_adapters_are_recorded(job, folder):
    job("adapter")
    assert_close(folder / "adapter/with", folder / "adapter/engine")
    answer = ringdump.diff(folder / "adapter/without", folder / "adapter/engine", match="values")
    assert answer["first"]["name"].startswith("model.layers.1."), answer["summary"]
    assert "model.layers.1.self_attn.o_proj" in ringdump.open(folder / "adapter/engine").names


def test_the_newer_runner(done, folder):
    rollouts, pair = done("interpreted.py", ("newer_runner",))("newer_runner"), folder / "newer_runner"
    assert_has(pair / "engine", rollouts)
    assert any(record["index"] == CACHED for record in ringdump.open(pair / "engine").records(kind="rows"))
    assert_close(pair / "trainer", pair / "engine")


def test_a_server_with_two_ranks_is_sealed_at_sigterm(done, folder):
    rollouts, pair = done("jobs.py", ("pipeline", "served"), has_workers=True)("served"), folder / "served"
    for rank in (0, 1):
        assert_has(pair / "engine", [(f"{id}-0", *rest) for id, *rest in rollouts], rank)
    whole = ringdump.open(pair / "engine").get("model.layers.0.self_attn.qkv_proj", 0)
    trainer = ringdump.open(pair / "trainer")
    expected = np.concatenate([trainer.get(f"model.layers.0.self_attn.{x}_proj")[0, 0] for x in "qkv"])
    assert whole[0] == pytest.approx(expected, abs=1e-4)
    assert_close(pair / "trainer", pair / "engine")


def test_a_pipeline(done, folder):
    rollouts, pair = done("jobs.py", ("pipeline", "served"), has_workers=True)("pipeline"), folder / "pipeline"
    assert_has(pair / "engine", rollouts, rank=1)
    assert ringdump.nan(pair / "engine")["verdict"] == "finite"
    answer = ringdump.diff(pair / "trainer", pair / "engine", match="values")
    assert answer["verdict"] != "different", answer["summary"]


def test_a_trainer_and_an_engine_in_one_process(done, folder):
    run = folder / "both"
    settings = ("--set", "kinds=input,output,rows,tensor", "--set", "padding=false", "--set", "dtype=f16")
    launcher = ("ringdump", "run", "-o", run, *settings, "--")
    done("jobs.py", ("colocated",), launcher)("colocated")
    assert len(sequences_in(run)) == 4
    assert {record["dtype"] for record in ringdump.open(run).records(name="model.norm")} == {"F16"}
    assert ringdump.open(run / "process-2").steps == [0, 1]
    assert_close(run / "process-2", run)


def test_an_unknown_version_is_named_once_and_goes_on(done, folder):
    result = done("jobs.py", ("unknown_version",))("unknown_version")
    assert len(result["rollouts"]) == 2
    assert len(result["said"]) == 1
    assert "this is 9.1.0" in result["said"][0]
    assert not (folder / "unknown_version/engine").exists()
