"""Aligning the tokens of two runs, for a diff by values and for one by names."""

import numpy as np
import pytest
from toy_port import TOKENS, forward, in_steps, make_weights, renamed, write

import ringdump

WEIGHTS = make_weights()
FULL = forward(WEIGHTS)
SEQUENCES = [[5, 9, 33, 71, 8, 2], [17, 4, 90]]


@pytest.fixture(params=["values", "names"])
def diff(request):
    def compare(a, b, **filters):
        if request.param == "names":
            return ringdump.diff(write("a", a), write("b", b), align="tokens", **filters)
        b = renamed(b) if isinstance(b, dict) else list(map(renamed, b))
        return ringdump.diff(write("a", a), write("b", b), match="values", **filters)

    return compare


def padded(side, length=6, keeps=("input_ids", "attention_mask"), **options):
    tokens = np.array([np.pad(ids, (length - len(ids), 0)[:: 1 if side == "left" else -1]) for ids in SEQUENCES])
    tensors = forward(WEIGHTS, tokens, (tokens != 0).astype(np.int64), **options)
    return {name: x for name, x in tensors.items() if x.dtype == np.float32 or name in keeps}


def without_ids(passes):
    return [{name: x for name, x in tensors.items() if name != "input_ids"} for tensors in passes]


SAME_TOKENS = {
    "left and right": (padded("right"), padded("left", 8)),
    "one mask": (padded("left"), padded("left", keeps=["input_ids"])),
    "another order": (padded("right"), {name: x[::-1] for name, x in padded("left").items()}),
    "no ids": (padded("right", keeps=["attention_mask"]), padded("left", keeps=["attention_mask"])),
    "one by one": (padded("left"), [forward(WEIGHTS, np.array([ids])) for ids in SEQUENCES]),
    "decoding": (FULL, in_steps(FULL, [6, 7, 8, 9, 10])),
    "decoding in A": (in_steps(FULL, [6, 7, 8, 9, 10]), FULL),
    "token by token": (FULL, in_steps(FULL, list(range(1, 11)))),
    "chunks": (in_steps(FULL, [4, 8, 10]), in_steps(FULL, [5, 10])),
    "decoding without ids": (FULL, without_ids(in_steps(FULL, [8, 9, 10]))),
    "the last token is not taken in": (FULL, in_steps(FULL, [7, 8, 9])),
    "no cache": ([forward(WEIGHTS, TOKENS[:, :end]) for end in (8, 9, 10)], in_steps(FULL, [8, 9, 10])),
    "a batch that decodes": (padded("right"), in_steps(padded("left"), [4, 5, 6])),
    "a batch whose last tokens are not taken in": (padded("right"), in_steps(padded("left"), [4, 5])),
}
UNSTATED_PADDING = {
    "one mask": (padded("right"), padded("left", keeps=["input_ids"])),
    "no mask": (padded("right", keeps=["input_ids"]), padded("left", keeps=["input_ids"])),
    "a fixed length": (FULL, forward(WEIGHTS, np.pad(TOKENS, ((0, 0), (0, 6))))),
}


@pytest.mark.parametrize("name", SAME_TOKENS)
def test_the_same_tokens_are_close_however_they_are_fed(diff, name):
    answer = diff(*SAME_TOKENS[name])
    assert (answer["verdict"], answer["coverage"]) == ("close", 1), answer["summary"]
    assert max(pair["error"] for pair in answer["pairs"]) < 1e-5


@pytest.mark.parametrize("name", UNSTATED_PADDING)
def test_padding_that_no_record_shows_is_neither_cleared_nor_blamed(diff, name):
    answer = diff(*UNSTATED_PADDING[name])
    assert answer["verdict"] == "incomplete"
    assert "Dump its attention mask too" in " ".join(answer["summary"])


def test_a_mistake_is_found_beside_padding(diff):
    answer = diff(padded("right"), padded("left", base=1e5))
    assert answer["first"]["name"] == "layers.0.o"
    assert answer["tokens"] == {"aligned": 9, "ids_checked": True, "padding_a": 3, "padding_b": 3, "in_bin": 1}


def test_a_mistake_in_decoding_alone_is_found_at_its_step(diff):
    late = forward(WEIGHTS, edit=lambda name, x: x * (1 + (np.arange(10) == 9))[:, None] if name.endswith("2.o") else x)
    answer = diff(FULL, in_steps(late, [8, 9, 10]))
    assert (answer["first"]["name"], answer["first"]["other"]["step"]) == ("layers.2.o", 2)
    errors = next(pair["token_errors"] for pair in answer["pairs"] if pair["state"] == "first")
    assert errors == pytest.approx([0] * 9 + [1], abs=1e-5)


OTHER_TOKENS = {
    "one token": (np.where(TOKENS == 3, 4, TOKENS), 3, "has 3, and"),
    "a start token": (np.insert(TOKENS, 0, 1, axis=1), 0, "B seems to have one more token"),
    "a doubled start token": (np.insert(TOKENS, 0, 7, axis=1), 1, "B seems to have one more token"),
    "an end token": (np.insert(TOKENS, 10, 2, axis=1), 10, "A ends at position 10"),
}


@pytest.mark.parametrize("name", OTHER_TOKENS)
def test_different_tokens_are_the_answer(diff, name):
    tokens, position, words = OTHER_TOKENS[name]
    answer = diff(FULL, forward(WEIGHTS, tokens))
    assert (answer["verdict"], answer["first"]["name"]) == ("different", "input_ids")
    assert (answer["first"]["difference"]["reason"], answer["first"]["difference"]["position"]) == ("tokens", position)
    assert words in " ".join(answer["summary"])


def test_different_masks_are_the_answer(diff):
    a = padded("right")
    answer = diff(a, a | {"attention_mask": np.ones_like(a["attention_mask"])})
    assert answer["summary"][0].startswith("The masks differ")


def test_only_the_last_chunk_of_a_prompt_needs_outputs(diff):
    chunks = in_steps(FULL, [8, 10])
    chunks[0]["logits"], chunks[1]["logits"] = FULL["logits"][0, :0], FULL["logits"][0, -1:]
    assert diff(FULL, chunks)["verdict"] == "close"


def test_a_mistake_comes_before_the_generated_tokens_that_it_changes(diff):
    other = np.where(TOKENS == 41, 42, TOKENS)
    answer = diff(in_steps(FULL, [8, 9, 10]), in_steps(forward(WEIGHTS, other, epsilon=1e-6), [8, 9, 10]))
    assert answer["first"]["name"] == "layers.0.norm_a"
    assert "The generated tokens differ at position 9" in " ".join(answer["summary"])


def test_further_passes_are_not_compared_unless_they_are_left_out(diff):
    runs = forward(WEIGHTS, TOKENS[:, :7]), in_steps(FULL, [7, 8, 9])
    assert diff(*runs)["verdict"] == "incomplete"
    assert diff(*runs, step=0)["verdict"] == "close"
