"""`diff` on runs that have operators."""

import pytest
import torch

import ringdump


def keep(x):
    return x


def train(path, middle=keep, after=keep, seed=0, shift=0.0, autocast=False, **options):
    """`middle` runs between the model and the loss, and `after` gets the model at the end of each step."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batches = torch.randn(2, 6, 8) + shift
    torch.manual_seed(seed)
    with ringdump.attach(model, path, **{"operators": True, **options}) as dump:
        for step in range(2):
            dump.step(step)
            with torch.autocast("cpu", enabled=autocast):
                output = model(batches[step])
            (middle(output.float()) * 3).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            with torch.no_grad():
                after(model)


def compare(a, b, exact=True):
    train("a", **a)
    train("b", **b)
    return ringdump.diff("a", "b", exact=exact)


def notes(answer):
    return {note["note"] for note in answer["notes"]}


def test_equal_runs_have_no_origin():
    answer = compare({}, {})
    assert (answer["verdict"], answer["origin"], answer["notes"]) == ("identical", None, [])


@pytest.mark.parametrize("exact", [True, False])
def test_insertions_that_change_nothing_are_only_noted(exact):
    def log(x):
        torch.nn.functional.mse_loss(x.detach() * 7, x.detach()).mean()
        return x.clone()

    answer = compare({}, {"middle": log, "after": lambda model: model[0].weight.norm()}, exact)
    assert (answer["verdict"], notes(answer)) == ("identical", {"inserted_operators"})


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("length", [0, 300])
def test_the_origin_has_equal_inputs_and_unequal_outputs(exact, length):
    def scale(x, factor, logs):
        for i in range(length):
            x = x + 0.01
            if logs and i % 7 == 0:
                x.detach() + 5
        x = x / factor
        for _ in range(length):
            x = x + 0.01
        return x

    answer = compare({"middle": lambda x: scale(x, 2, False)}, {"middle": lambda x: scale(x, 4, True)}, exact)
    origin = answer["origin"]
    assert (origin["cause"], origin["source"], origin["phase"]) == ("operator", "x = x / factor", "forward")
    assert answer["first"]["name"] == origin["name"] == origin["other"]["name"] == "outside/div"
    assert f"{__file__}:{origin['line']}" in " ".join(answer["summary"])


def test_a_random_operator_is_called_so():
    noisy = {"middle": lambda x: x + torch.randn_like(x)}
    origin = compare(noisy, {**noisy, "seed": 1})["origin"]
    assert (origin["cause"], origin["name"]) == ("random", "outside/randn_like")


def test_other_data_is_not_blamed_on_the_operator():
    origin = compare({}, {"shift": 1.0})["origin"]
    assert (origin["cause"], origin["name"], origin["input"]) == ("input", "0/addmm", 1)


def test_an_insertion_that_changes_the_values_is_the_origin():
    origin = compare({}, {"middle": lambda x: x.clone().sin().clone()})["origin"]
    assert (origin["cause"], origin["run"], origin["name"]) == ("inserted", "b", "outside/sin")


def test_an_insertion_is_found_from_the_next_step():
    origin = compare({"after": lambda model: model[2].weight.clamp_(-0.1, 0.1)}, {})["origin"]
    assert (origin["cause"], origin["run"], origin["op"], origin["step"]) == ("inserted", "a", "aten.clamp_.default", 0)


def test_a_replacement_names_both_operators():
    origin = compare({"middle": torch.sin}, {"middle": torch.cos})["origin"]
    assert (origin["cause"], origin["name"], origin["other"]["name"]) == ("replaced", "outside/sin", "outside/cos")


@pytest.mark.parametrize("exact", [True, False])
def test_a_replacement_that_nothing_reads_is_not_cleared(exact):
    answer = compare({"after": lambda m: m[0].bias.argmax()}, {"after": lambda m: m[0].bias.argmin()}, exact)
    assert answer["verdict"] == "incomplete"


@pytest.mark.parametrize(("rows", "verdict"), [(1, "identical"), (2, "different")])
def test_uninitialised_memory_counts_only_if_it_is_used(rows, verdict):
    def through_buffer(garbage):
        def middle(x):
            buffer = torch.empty(2, 4)
            buffer.numpy()[:] = garbage
            buffer.index_fill_(0, torch.tensor([0]), 1.0)
            return x + buffer[:rows].sum()

        return {"middle": middle}

    assert compare(through_buffer(1), through_buffer(2))["verdict"] == verdict


def test_a_workspace_that_changes_nothing_is_noted():
    library = torch.library.Library("diff_test", "DEF")
    library.define("work(Tensor x) -> (Tensor, Tensor)")
    garbage = iter(range(4))
    library.impl("work", lambda x: (x + 1, torch.full((3,), next(garbage))), "CPU")
    run = {"middle": lambda x: x + torch.ops.diff_test.work(x.detach())[0]}
    answer = compare(run, run)
    assert (answer["verdict"], notes(answer)) == ("identical", {"unused_outputs"})


def test_autocast_stays_close():
    answer = compare({}, {"autocast": True}, exact=False)
    assert (answer["verdict"], answer["origin"]) == ("close", None)
    assert "unjudged_operators" in notes(answer)


def test_a_run_without_operators_is_judged_by_what_both_have():
    answer = compare({}, {"operators": False})
    assert (answer["verdict"], notes(answer)) == ("identical", {"operators_of_one_run"})


def test_a_path_that_the_mode_changes_gets_one_warning():
    model = torch.nn.Linear(64, 64)
    x = torch.rand(64, generator=torch.Generator().manual_seed(0)).add(0.5).requires_grad_()

    def gradient():
        model(x)
        return torch.autograd.grad(x.prod(), x)[0]

    plain = gradient()
    with pytest.warns(ringdump.DumpWarning) as caught, ringdump.attach(model, "a", operators=True):
        recorded = gradient()
    assert sum("the gradient of prod" in str(warning.message) for warning in caught) == 1
    assert not torch.equal(plain, recorded)
    assert torch.allclose(plain, recorded)


def test_a_counter_that_is_off_by_one_is_not_taken_for_an_insertion():
    def count(first):
        def after(model):
            total = torch.zeros(1)
            for increment in [first, *[1] * 9]:
                total = total + increment

        return {"after": after}

    origin = compare(count(1), count(2))["origin"]
    assert (origin["cause"], origin["source"]) == ("operator", "total = total + increment")
