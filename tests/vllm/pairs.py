"""Makes pairs of runs, FOLDER/NAME/trainer and FOLDER/NAME/engine. Usage: pairs.py FOLDER NAME...

test_pairs.py says what `diff` must find in each.
"""

import functools
import re

import rl
import torch

BF16 = {"dtype": "bfloat16"}
FEW_LAYERS = {"num_hidden_layers": 2}


def layer_of(name):
    found = re.search(r"layers\.(\d+)\.", name)
    return int(found[1]) if found else -1


@functools.cache
def plain_rollouts(folder):
    with rl.engine(folder / "plain-engine") as llm:
        return rl.sample(llm)


def trainers_fault(pair, model, change=lambda rollout: rollout, **arguments):
    """These share one run of the engine."""
    rollouts = plain_rollouts(pair.parent)
    (pair / "engine").symlink_to("../plain-engine")
    rl.score_once(pair / "trainer", model, list(map(change, rollouts)), **arguments)


def sync_fault(pair, change):
    """`change` gets a weight's name, the trained weights and the old ones, and gives what is sent."""
    model = rl.load()
    old = rl.weights_of(model)
    new = rl.weights_of(rl.train(model))
    with rl.engine(pair / "engine") as llm:
        rl.send(llm, {name: change(name, new, old) for name in new})
        rollouts = rl.sample(llm)
    rl.score_once(pair / "trainer", model, rollouts)


def sync_misses(pair, is_missed):
    sync_fault(pair, lambda name, new, old: (old if is_missed(name) else new)[name])


def run(pair, learner, plant=None, prompts=rl.PROMPTS, sampling=None, scoring=None, **arguments):
    with rl.engine(pair / "engine", **arguments) as llm:
        if plant is not None:
            llm.apply_model(plant)
        rollouts = rl.sample(llm, prompts, **sampling or {})
    rl.score_once(pair / "trainer", learner, rollouts, **scoring or {})


# Healthy pairs.


def f32(pair):
    trainers_fault(pair, rl.load())


def left_padded(pair):
    trainers_fault(pair, rl.load(), padding="left")


def bf16(pair):
    run(pair, rl.load(torch.bfloat16), **BF16)


def bf16_engine_f32_trainer(pair):
    processed = {"sampling": {"temperature": 0.7, "logprobs": 0}, "scoring": {"temperature": 0.7}}
    run(pair, rl.load(), logprobs_mode="processed_logprobs", **processed, **BF16)


def chunked_samples(pair):
    run(pair, rl.load(), sampling={"n": 2}, max_num_batched_tokens=8)


def prefix_cached(pair):
    with rl.engine(pair / "engine", **BF16) as llm:
        rollouts = [rl.sample(llm, [rl.LONG_PROMPT + end], max_tokens=3)[0] for end in (" France is", " Peru is")]
    rl.score_once(pair / "trainer", rl.load(torch.bfloat16), rollouts[::-1])


def preempted(pair):
    """Each request needs a second block of the cache, and there is one for only one of them."""
    prompts = [{"prompt_token_ids": rl.encode(rl.LONG_PROMPT)[start : start + 30]} for start in (0, 1)]
    run(pair, rl.load(), prompts=prompts, num_gpu_blocks_override=4, max_model_len=64, enable_prefix_caching=False)


def iterations(pair):
    model = rl.load()
    model.lm_head.requires_grad_(False)  # The CPU build would keep its packed copy of this tied weight at a reload.
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    with rl.engine(pair / "engine") as llm, rl.trainer(model, pair / "trainer", optimizer=optimizer):
        for _ in range(3):
            (-rl.score(model, rl.sample(llm, rl.PROMPTS[:1], max_tokens=3, n=2))).backward()
            optimizer.step()
            optimizer.zero_grad()
            rl.send(llm, rl.weights_of(model))


def compiled(pair):
    """Sampling is greedy, since vLLM would compile its sampler too."""
    rl.save(rl.load(**FEW_LAYERS), pair / "model")
    return {"enforce_eager": False, "model": str(pair / "model"), "sampling": {"temperature": 0}}


def compiled_f32(pair):
    run(pair, rl.load(**FEW_LAYERS), **compiled(pair))


def compiled_bf16(pair):
    """The same engine has run before without ringdump, and has left its graph in vLLM's cache."""
    arguments = compiled(pair)
    with rl.engine(None, enforce_eager=False, model=arguments["model"], **BF16):
        pass
    run(pair, rl.load(torch.bfloat16, **FEW_LAYERS), **arguments, **BF16)


# Faults in the weights.


def never_synced(pair):
    trainers_fault(pair, rl.train(rl.load()))


def last_bucket_lost(pair):
    sync_misses(pair, lambda name: layer_of(name) >= 20)


def norms_not_synced(pair):
    sync_misses(pair, lambda name: "layernorm" in name)


def one_weight_missed(pair):
    sync_misses(pair, lambda name: "layers.11.mlp.down_proj" in name)


def final_norm_stale(pair):
    trainers_fault(pair, rl.train(rl.load(), lambda name: name == "model.norm.weight"))


def head_untied(pair):
    model = rl.load()
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach().clone())
    trainers_fault(pair, rl.train(model, lambda name: "lm_head" in name))


def keys_and_values_swapped(pair):
    names = [f"model.layers.7.self_attn.{part}_proj.weight" for part in "kv"]
    swapped = dict(zip(names, names[::-1], strict=True))
    sync_fault(pair, lambda name, new, old: new[swapped.get(name, name)])


def lora_dropped(pair):
    model = rl.load()
    for layer in model.model.layers[12:]:
        layer.self_attn.v_proj = rl.Lora(layer.self_attn.v_proj)
    trainers_fault(pair, model)


def stale_prefix_cache(pair):
    model = rl.load()
    with rl.engine(pair / "engine") as llm, rl.trainer(model, pair / "trainer") as dumper, torch.no_grad():
        for end in (" France is", " Peru is"):
            dumper.step()
            rl.score(model, rl.sample(llm, [rl.LONG_PROMPT + end], max_tokens=3))
            rl.send(llm, rl.weights_of(rl.train(model, lambda name: layer_of(name) >= 15)), resets_cache=False)


# Faults in the model's code or config.


def rope_theta(pair):
    trainers_fault(pair, rl.load(rope_parameters={"rope_type": "default", "rope_theta": 10000.0}))


def rope_interleaved(pair):
    def plant(model):
        model.model.layers[0].self_attn.rotary_emb.is_neox_style = False  # All layers share it.

    run(pair, rl.load(), plant)


def attention_scale(pair):
    def plant(model):
        model.model.layers[9].self_attn.attn.impl.scale *= 2**0.5

    run(pair, rl.load(), plant)


def norm_epsilon(pair):
    trainers_fault(pair, rl.load(rms_norm_eps=1e-6))


def dropout_left_on(pair):
    trainers_fault(pair, rl.load(attention_dropout=0.1).train())


# Faults in the batch, and in the log-probabilities.


def positions_count_padding(pair):
    trainers_fault(pair, rl.load(), padding="middle", without=["position_ids"])


def mask_forgotten(pair):
    trainers_fault(pair, rl.load(), padding="left", without=["attention_mask", "position_ids"])


def first_token_added(pair):
    trainers_fault(pair, rl.load(), lambda rollout: rollout._replace(prompt=[1, *rollout.prompt]))


def temperature_ignored(pair):
    run(pair, rl.load(), sampling={"temperature": 0.7, "logprobs": 0}, logprobs_mode="processed_logprobs")


def temperature_only_in_trainer(pair):
    trainers_fault(pair, rl.load(), temperature=0.7)


def logprobs_shifted(pair):
    trainers_fault(pair, rl.load(), shift=0)


if __name__ == "__main__":
    rl.main(globals())
