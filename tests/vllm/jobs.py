"""The jobs of test_plugin.py. Each gets a folder, and returns what the test needs beside the runs."""

import json
import time
import warnings

import rl
import torch
from safetensors.torch import save_file
from vllm import SamplingParams
from vllm.lora.request import LoRARequest

ONE_LAYER = {"include": ["model.layers.1"]}


def tokens_with_and_without(folder):
    sampling = {"n": 2, "temperature": 0.9, "max_tokens": 8}
    results = {}
    for name, asks in [("without", {"logprobs": 0}), ("asked", {"logprobs": 0}), ("unasked", {})]:
        dump = {} if name == "asked" else ONE_LAYER
        with rl.engine(None if name == "without" else folder / name, dump, dtype="bfloat16") as llm:
            results[name] = rl.sample(llm, **sampling | asks)
    return results


def chosen_requests(folder):
    """Its ids look like those that vLLM gives to samples."""
    model = rl.tiny(folder / "model")
    with rl.engine(folder / "engine", {"one_request_in": 4}, model=model, max_num_seqs=3) as llm:
        for number in range(24):
            parameters = SamplingParams(n=1 + number % 2, max_tokens=2, ignore_eos=True)
            llm.llm_engine.add_request(f"{number}_a", {"prompt_token_ids": [100 + number] * 3}, parameters)
        outputs, steps = {}, 0
        while llm.llm_engine.has_unfinished_requests():
            steps += 1
            for request in llm.llm_engine.step():
                for output in request.outputs:
                    outputs[request.request_id, output.index] = [*request.prompt_token_ids, *output.token_ids]
    rollouts = [rl.Rollout(id, tokens[:3], tokens[3:], None) for (id, _), tokens in outputs.items()]
    rl.score_once(folder / "trainer", rl.load(model=model), rollouts)
    return {"rollouts": rollouts, "steps": steps}


def nan_in_one_token(folder):
    poisoned = rl.encode(" fox")[0]

    def plant(model):
        model.model.embed_tokens.weight.data[poisoned] = torch.nan

    with rl.engine(folder / "engine", model=rl.tiny(folder / "model")) as llm:
        llm.apply_model(plant)
        rl.sample(llm, max_tokens=1, temperature=0)
    return {"token": poisoned, "position": rl.encode(rl.PROMPTS[1]).index(poisoned)}


def reloads(folder):
    model = rl.tiny(folder / "model")
    weights = rl.weights_of(rl.load(model=model))
    with rl.engine(folder / "engine", {"include": ["logits"]}, model=model) as llm:
        rl.sample(llm, max_tokens=1)
        rl.send(llm, weights)
        rl.sample(llm, max_tokens=1)
        for name in [name for name in weights if "norm" in name]:
            llm.apply_model(lambda model, name=name: model.load_weights([(name, weights[name])]))
        rl.sample(llm, max_tokens=1)


def edited_config(folder):
    config = folder / "engine.json"
    with rl.engine(folder / "engine", ONE_LAYER | {"steps": "1-9"}, model=rl.tiny(folder / "model")) as llm:
        rollouts = rl.sample(llm, rl.PROMPTS[:1], max_tokens=2)
        config.write_text(json.dumps(json.loads(config.read_text()) | {"ringdump": {"include": ["model.norm"]}}))
        time.sleep(0.5)
        return rollouts + rl.sample(llm, rl.PROMPTS[:1], max_tokens=1)


def speculation(folder):
    drafts = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 2, "prompt_lookup_min": 1}
    with rl.engine(folder / "engine", ONE_LAYER, speculative_config=drafts) as llm:
        return rl.sample(llm, ["one two three, one two three, one", "The cat and the"], temperature=0, logprobs=0)


def adapter(folder):
    """The second prompt is sampled without it."""
    model = rl.tiny(folder / "model")
    learner = rl.load(model=model)
    attention = learner.model.layers[1].self_attn
    attention.o_proj = rl.Lora(attention.o_proj)
    weights = {f"base_model.model.{name}": x for name, x in rl.weights_of(learner).items() if "lora" in name}
    save_file(weights, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"r": 8, "lora_alpha": 4, "target_modules": ["o_proj"]}))
    with rl.engine(folder / "engine", model=model, enable_lora=True, dtype="bfloat16") as llm:
        rl.score_once(folder / "with", learner, rl.sample(llm, rl.PROMPTS[:1], LoRARequest("new", 1, str(folder))))
        rl.score_once(folder / "without", learner, rl.sample(llm, rl.PROMPTS[1:]))


def newer_runner(folder):
    """For interpreted.py."""
    model = rl.tiny(folder / "model")
    with rl.engine(folder / "engine", model=model, max_num_batched_tokens=24, max_num_seqs=2) as llm:
        assert llm.llm_engine.vllm_config.use_v2_model_runner
        rollouts = rl.sample(llm, [rl.LONG_PROMPT], max_tokens=2, temperature=0, logprobs=0)
        rollouts += rl.sample(llm, [rl.LONG_PROMPT + " Peru", rl.PROMPTS[0]], max_tokens=2, temperature=0)
    rl.score_once(folder / "trainer", rl.load(model=model), rollouts)
    return rollouts


def colocated(folder):
    """For `ringdump run`, with no word of ringdump's but the tap."""
    model = rl.tiny(folder / "model")
    learner = rl.load(model=model)
    optimizer = torch.optim.SGD(learner.parameters(), lr=1e-3)
    llm = rl.LLM(model, enforce_eager=True, dtype="float32", **rl.SMALL)
    for _ in range(2):
        (-rl.score(learner, rl.sample(llm))).backward()
        optimizer.step()
        optimizer.zero_grad()
        rl.send(llm, rl.weights_of(learner))


def pipeline(folder):
    model = rl.tiny(folder / "model")
    with rl.engine(folder / "engine", model=model, pipeline_parallel_size=2) as llm:
        llm.collective_rpc("execute_dummy_batch")  # A later stage needs one, and an eager CPU engine has no warm-up.
        rollouts = rl.sample(llm)
    rl.score_once(folder / "trainer", rl.load(model=model), rollouts)
    return rollouts


def unknown_version(folder):
    import vllm

    vllm.__version__ = "9.1.0"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with rl.engine(folder / "engine", model=rl.tiny(folder / "model")) as llm:
            rollouts = rl.sample(llm)
    return {"rollouts": rollouts, "said": [str(w.message) for w in caught if "ringdump" in str(w.message)]}


def served(folder):
    """It is here so that its requests come from within the namespace."""
    model = rl.tiny(folder / "model")
    server = ["vllm", "serve", model, "--host", "127.0.0.1", "--tensor-parallel-size", "2", "--enforce-eager"]
    server += ["--dtype", "float32", *(f"--{name.replace('_', '-')}={value}" for name, value in rl.SMALL.items())]
    rollouts = []
    with rl.serving(["ringdump", "run", "-o", folder / "engine", "--", *server], folder) as post:
        for name, prompt in zip(("first", "second"), rl.PROMPTS, strict=True):
            body = {"prompt": prompt, "max_tokens": 4, "ignore_eos": True, "return_token_ids": True, "n": 2}
            answer = post("/v1/completions", body, {"X-Request-Id": name})
            rollouts += [
                rl.Rollout(answer["id"], c["prompt_token_ids"], c["token_ids"], None) for c in answer["choices"]
            ]
    rl.score_once(folder / "trainer", rl.load(model=model), rollouts)
    return rollouts


if __name__ == "__main__":
    rl.main(globals())
