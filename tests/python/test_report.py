"""The report, in headless Chromium."""

import itertools
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import silent_bugs
import torch
import toy_port
from conftest import cli, run_program, write_run

import ringdump

RED, PURPLE = [215, 25, 28], [106, 27, 154]
MARKS_Y, STRIP_Y, ROW = 26, 36, 15  # In pixels.


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """It fails the test on a script error, a dialog, or a request for anything but the report."""
    page, trouble = browser.new_page(viewport={"width": 1400, "height": 900}), []
    page.on("pageerror", trouble.append)
    page.on("dialog", trouble.append)
    page.on("request", lambda request: request.url.endswith("/report.html") or trouble.append(request.url))
    page.open = lambda: page.goto(Path("report.html").resolve().as_uri())
    yield page
    page.close()
    assert not trouble


def pixels(page, canvas, y):
    """One line of a canvas, without the labels."""
    script = """([id, y]) => {
        const c = document.getElementById(id);
        const left = ['map', 'overview', 'curves'].includes(id) ? mapLeft() : 0;
        return [...c.getContext('2d').getImageData(left, y, c.width - left, 1).data];
    }"""
    return np.array(page.evaluate(script, [canvas, y])).reshape(-1, 4)[:, :3]


def click(page, canvas, x, y):
    page.click(canvas, position={"x": page.evaluate("mapLeft()") + x, "y": y})


def open_report(page, *runs):
    answer = ringdump.report(*runs, output="report.html")
    page.open()
    return answer


def is_green(page):
    return page.evaluate("document.body.style.getPropertyValue('--tone')") == "#1a9641"


def points_of(page, kind, side=0):
    """A curve's points, by their first step."""
    script = "([kind, side]) => curves.find(curve => curve.kind === kind && curve.side === side).points"
    return {point["first"]: point for point in page.evaluate(script, [kind, side])}


def write_steps(path, steps, tensors_at, **options):
    """`tensors_at` gives the values of a step, by name."""
    with ringdump.Dumper(path, data="stats", **options) as d:
        for step in steps:
            d.step(step)
            for name, values in tensors_at(step).items():
                d.dump(name, np.asarray(values, dtype=np.float32))


def test_names_stay_text_and_a_click_gives_the_records(page):
    name = "</script><img src=x onerror=alert(1)><!-- @DATA@ @SCRIPTS@ é"
    with ringdump.Dumper("run", keep_last=0) as d:
        for step in (10, 20, 30):
            d.step(step)
            d.dump("plain", np.full(2, step))
            d.dump(name, np.array([np.nan if step == 30 else 1]))
    cli("report", "run", "-o", "report.html", status=1)
    page.open()
    assert name in page.inner_text("#verdict")
    assert page.inner_text("#tap") == f"{name} : tensor"
    assert "NaN or infinity" in page.inner_text("tr.chosen")
    assert "trigger" in page.inner_text("#events")
    assert pixels(page, "overview", MARKS_Y)[-1].tolist() == PURPLE
    click(page, "#map", 10, 5)
    assert page.inner_text("#tap") == "plain : tensor"
    assert [line.split()[:2] for line in page.inner_text("#records").splitlines()[1:]] == [
        ["10"] * 2,
        ["20"] * 2,
        ["30"] * 2,
    ]
    page.fill("#search", "PLA")
    assert page.inner_text("#extent") == "1 of 2 taps"
    page.fill("#search", "nothing")
    assert page.inner_text("#extent") == "0 of 2 taps"


@pytest.mark.filterwarnings("ignore::ringdump.DumpWarning")
def test_two_runs_show_the_error_and_a_skip_is_marked(page):
    class Sparse(torch.nn.Module):
        def forward(self, x):
            return x.to_sparse()

    for path, scale in [("a", 1), ("b", 1.5)]:
        model = torch.nn.Sequential(torch.nn.Identity(), Sparse())
        with ringdump.attach(model, path, include=["0", "1"], exclude="Sequential"):
            model(torch.ones(2))
            model(torch.ones(2) * scale)
    assert ringdump.report("a", "b", output="report.html")["verdict"] == "different"
    page.open()
    assert page.input_value("#statistic") == "relative error"
    assert page.inner_text("tr.chosen").split()[:2] == ["1", "0.5"]
    assert pixels(page, "map", 20)[0].tolist() == [74, 84, 99]
    assert "skip" in page.inner_text("#events")


def test_a_nan_of_the_second_run_is_on_the_page(page):
    write_run("a", [{"x": np.ones(2)}])
    write_run("b", [{"y": np.ones(2)}, {"y": np.full(2, np.nan)}])
    assert ringdump.report("a", "b", output="report.html", names={"x": "y"})["verdict"] == "nonfinite"
    page.open()
    assert page.inner_text("#verdict").startswith("B: ")
    assert "NaN or infinity in B" in page.inner_text("tr.chosen")
    assert page.inner_text("#command") == "ringdump show 'b' 'y' --kind tensor --step 1"


def test_thinning_hides_no_nan_and_no_spike(page):
    run_program("ringdump-bench", "index", "--out", "run", "--steps", 10000)
    cli("report", "run", "-o", "report.html", status=1)
    shutil.rmtree("run")
    assert Path("report.html").stat().st_size < 10e6
    page.open()
    assert page.inner_text("#extent").startswith("1000 of 1000 taps; a column has the extremes of 64 steps")
    assert "--step 7777" in page.inner_text("#command")
    strip = pixels(page, "overview", STRIP_Y)
    red = np.flatnonzero((strip == RED).all(axis=1))
    assert 0.76 < red[0] / len(strip) < red[-1] / len(strip) < 0.79
    click(page, "#overview", int(strip[: len(strip) // 2].sum(axis=1).argmin()) + 1, STRIP_Y)
    assert page.inner_text("#command").endswith("'layers.333' --kind output --step 3333")


@pytest.mark.parametrize(
    ("job", "options", "verdict", "headline"),
    [
        (silent_bugs.Job, {}, "finite", "No NaN"),
        (silent_bugs.UnitsDie, {}, "findings", "Parameters get no gradient, from step 4"),
        (silent_bugs.UnitsDie, {"trigger_above": 0.1, "keep_last": 0}, "findings", "A trigger fired at step 0"),
        (silent_bugs.Job, {"trigger_above": 0.1, "keep_last": 0}, "triggered", "A trigger fired at step 0"),
    ],
)
def test_the_page_leads_with_triggers_and_findings_and_is_green_only_without(
    page, monkeypatch, job, options, verdict, headline
):
    monkeypatch.setattr(silent_bugs, "OPTIONS", silent_bugs.OPTIONS | options)
    job().train("run", 8)
    answer = ringdump.report("run", output="report.html")
    page.open()
    is_healthy = verdict == "finite"
    assert answer["verdict"] == verdict
    assert page.inner_text("#verdict").startswith(headline)
    assert is_green(page) == is_healthy
    assert ("No silent training bug" in page.inner_text("#summary")) == (job is silent_bugs.Job)
    assert pixels(page, "overview", MARKS_Y).any() != is_healthy


def test_a_report_that_cannot_be_written():
    write_run("run", [{"x": np.ones(1)}])
    assert "No such file" in cli("report", "run", "-o", "none/report.html", status=2).stderr
    assert "No space" in cli("report", "run", "-o", "/dev/full", status=2).stderr


def test_a_port_has_its_error_by_depth_and_by_token_beside_an_infinity(page):
    weights = toy_port.make_weights()
    port = toy_port.forward(toy_port.quantise(weights))
    port["final"][0, 0, 0] = np.inf
    runs = toy_port.write("a", toy_port.forward(weights)), toy_port.write("b", toy_port.renamed(port))
    ringdump.report(*runs, match="values", output="report.html")
    page.open()
    assert page.inner_text("#pair") == "Error by token: final"
    assert "Error: infinite" in page.inner_text("#twin")
    assert (pixels(page, "depth", 8) == RED).all(axis=1).any()
    assert page.evaluate("10 ** scale.high") <= 1
    page.click("#depth", position={"x": 50, "y": 100})
    assert page.inner_text("#pair") == "Error by token: embed"
    assert (pixels(page, "tokens", 199) == [43, 108, 176]).all(axis=1).any()


@pytest.mark.parametrize(("width", "height"), [(1280, 720), (420, 800)])
def test_a_spike_opens_on_its_cause_which_differs_from_its_victims(page, width, height):
    def tensors_at(step):
        factors = {f"calm{i}": 1 for i in range(80)} | {"cause": 380, "victim": 12, "loss": 4}
        return {name: [factor if step == 77 else 1] for name, factor in factors.items()}

    write_steps("run", range(130), tensors_at, trigger_jump=2, trigger_names="loss")
    page.set_viewport_size({"width": width, "height": height})
    assert open_report(page, "run")["verdict"] == "findings"
    assert not is_green(page)
    assert page.inner_text("#verdict").startswith("There is a spike, from step 77")
    assert page.inner_text("#command") == "ringdump show 'run' 'cause' --kind tensor --step 77"
    assert page.evaluate("[79, 80, 81, 82].map(row => levelText(levelOf(row, 77)).slice(1))") == ["1", "380", "12", "4"]

    top = page.evaluate("$('scroller').scrollTop")
    x = int(page.evaluate("mapAxis().edge(77) - mapLeft()")) + 1
    calm, cause, victim = (pixels(page, "map", row * ROW + 7 - top)[x].sum() for row in (79, 80, 81))
    assert calm - victim > 150
    assert victim - cause > 150

    assert page.evaluate("mapAxis().ticks") in [list(range(0, 130, gap)) for gap in (10, 20, 50, 100)]
    assert page.evaluate("document.documentElement.scrollWidth") == width
    if width > 900:
        assert page.evaluate("document.documentElement.scrollHeight") == height
        legend, aside = (page.locator(part).bounding_box() for part in ("#legend", "aside"))
        assert legend["y"] + legend["height"] > height - 20
        assert aside["x"] + aside["width"] > width - 20


def test_slow_growth_is_marked_and_measured_from_before_it_began(page):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.LayerNorm(8), torch.nn.Linear(8, 1))
    optimizer, x = torch.optim.SGD(model.parameters(), 1e-4), torch.randn(16, 8)
    with ringdump.attach(model, "run", optimizer=optimizer, data="stats"):
        for step in range(160):
            model[0].weight.data *= 380 ** (1 / 120) if step >= 40 else 1
            optimizer.zero_grad()
            (model(x) - 1).square().mean().backward()
            optimizer.step()
    finding = open_report(page, "run")["check"]["findings"][0]
    assert page.inner_text("#tap") == "0.weight : updated_param"
    assert page.evaluate("marksInView().map(mark => mark.step)") == [finding["step"], finding["since"]]
    assert page.evaluate("[0, 159].map(column => 10 ** levelOf(view.row, column))") == pytest.approx([1, 380], rel=0.1)
    assert page.evaluate("view.shown[0] === view.row")
    x = int(page.evaluate(f"mapAxis().middle({finding['since']}) - mapLeft()"))
    assert pixels(page, "curves", 0)[x] == pytest.approx(PURPLE, abs=5)

    left = page.locator("#curves").bounding_box()
    for step, press in [(50, page.mouse.down), (99, page.mouse.up)]:
        page.mouse.move(left["x"] + page.evaluate(f"mapAxis().middle({step})"), left["y"] + 30)
        press()
    assert page.evaluate("view.steps") == {"first": 50, "end": 100}
    page.click("#unzoom")
    assert page.evaluate("view.steps") == {"first": 0, "end": 160}


def test_the_curves_have_the_jobs_own_numbers_before_clipping_and_without_the_loss_scale(page):
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 1)
    optimizer, scaler, losses, norms = torch.optim.SGD(model.parameters()), torch.amp.GradScaler("cpu"), [], []
    with ringdump.attach(model, "run", optimizer=optimizer, data="stats"):
        for step in range(6):
            optimizer.param_groups[0]["lr"] = 1e-3 * (step + 1)
            optimizer.zero_grad()
            for _ in range(2):
                loss = model(10 * torch.randn(3, 4)).square().mean()
                scaler.scale(loss * (1e34 if step == 5 else 1)).backward()
                losses.append(loss.item())
            scaler.unscale_(optimizer)
            norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1).item())
            scaler.step(optimizer)
            scaler.update()
    open_report(page, "run")
    loss, rate, norm = (list(points_of(page, kind).values()) for kind in ("loss", "rate", "grad_norm"))
    pairs = np.reshape(losses, (6, 2))[:5]
    assert [point["mean"] for point in loss[:5]] == pytest.approx(pairs.mean(axis=1), rel=1e-5)
    assert [point["greatest"] for point in loss[:5]] == pytest.approx(pairs.max(axis=1), rel=1e-5)
    assert [point["mean"] for point in rate[:5]] == pytest.approx([1e-3, 2e-3, 3e-3, 4e-3, 5e-3])
    assert [point["mean"] for point in norm[:5]] == pytest.approx(norms[:5], rel=1e-5)
    assert norm[5]["nonfinite"]
    assert page.evaluate("panels.map(panel => noteOn(panel, {}))") == ["mean of 2 passes", "", "unclipped"]
    assert "skipped by the loss scaler" in page.inner_text("#legend")
    assert "NaN" not in page.inner_text("#legend")


def test_a_healthy_warm_up_looks_calm(page):
    write_steps("run", range(50), lambda step: {"x": [1.25 ** min(step, 20)], "y": [2 if step == 49 else 1]})
    assert open_report(page, "run")["verdict"] == "finite"
    assert page.evaluate("Math.max(...columns.map((_, column) => 10 ** levelOf(0, column)))") == pytest.approx(1)
    assert page.evaluate("10 ** levelOf(1, 49)") == pytest.approx(2)
    page.select_option("#against", "early")
    assert page.evaluate("10 ** levelOf(0, 49)") > 20


def test_the_checks_are_counted_as_check_does_and_its_notes_are_no_rows(page):
    silent_bugs.Job().train("run", 8)
    check = open_report(page, "run")["check"]
    summary = page.text_content("#summary")
    assert check["summary"][0].removeprefix("No finding, from ") in summary
    assert "Could not check spike, replica_drift, same_batch" in summary
    assert any(record["index"] for record in ringdump.open("run").records(kind="update"))
    assert set(page.evaluate("rows.filter(row => row.kind === 'update').map(row => row.index)")) == {0}


def test_the_command_shows_the_one_record_of_the_cause(page):
    for rank in range(2):
        with ringdump.Dumper("run", rank=rank, world_size=2, data="stats") as d:
            for step, model, call, index in itertools.product(range(3), ("actor", "critic"), range(2), range(2)):
                d.step(step)
                is_bad = (rank, step, model, call, index) == (1, 2, "critic", 1, 0)
                d.dump("x", np.array([np.nan if is_bad else 1]), kind="output", model=model, index=index)
    open_report(page, "run")
    command = page.inner_text("#command")
    assert command == "ringdump show 'run' 'x' --model 'critic' --kind output --index 0 --step 2 --rank 1 --call 1"
    assert cli(*shlex.split(command)[1:]).stdout.count("hash") == 1
    page.click("#records tr:has-text('0') >> nth=0")
    assert page.inner_text("#command").endswith("--step 0")


@pytest.mark.parametrize(("uses", "ending"), [(1, "--step 60 --call 1"), (2, "--step 60")])
def test_a_spikes_micro_batch_is_a_call_only_of_a_tap_that_runs_once_in_each(page, uses, ending):
    class Gain(torch.nn.Module):
        factor = 1

        def forward(self, x):
            return x * self.factor

    gain = Gain()
    model = torch.nn.Sequential(*[gain] * uses)
    with ringdump.attach(model, "run", capture=["input", "output", "loss"], data="stats") as d:
        for step, micro_batch in itertools.product(range(70), range(2)):
            d.step(step)
            gain.factor = 300 if (step, micro_batch) == (60, 1) else 1
            model(torch.ones(4, requires_grad=True)).sum().backward()
    open_report(page, "run")
    assert page.inner_text("#tap") == "0 : output"
    assert page.inner_text("#command").endswith(ending)


def test_like_findings_name_their_models_and_open_on_their_tensors(page):
    models = {name: type(name, (torch.nn.Linear,), {})(4, 1) for name in ("actor", "critic")}
    optimizer = torch.optim.SGD([weight for model in models.values() for weight in model.parameters()])
    with ringdump.attach(list(models.values()), "run", optimizer=optimizer, data="stats"):
        for _ in range(12):
            sum(model(torch.randn(3, 4)).square().mean() for model in models.values()).backward()
            optimizer.step()
    open_report(page, "run")
    for name in models:
        page.click(f"#causes button:has-text('never cleared in {name}')")
        assert page.inner_text("#tap").startswith(f"{name} / ")
    finding = {
        "check": "underflow",
        "names": ["weight"],
        "model": "critic",
        "step": 3,
        "kind": "param_grad",
        "index": 0,
    }
    page.evaluate("finding => goTo(causeOfFinding(finding, 0))", finding)
    assert page.inner_text("#tap") == "critic / weight : param_grad"


def test_a_long_curve_keeps_one_ranks_spike_and_two_runs_show_both(page):
    steps = range(1000, 31000, 10)
    for rank in range(2):
        spike = 12340 if rank else None
        write_steps("a", steps, lambda step, at=spike: {"loss": 50 if step == at else 1}, rank=rank, world_size=2)
    write_steps("b", steps[:10], lambda step: {"loss": 2})
    open_report(page, "a", "b")
    points = points_of(page, "loss")
    assert 1024 <= len(points) <= 2048
    assert [(p["first"], p["last"], p["mean"], p["greatest"]) for p in points.values() if p["greatest"] > 1] == [
        (12340, 12350, 13.25, 50)
    ]
    assert [point["mean"] for point in points_of(page, "loss", side=1).values()] == [2] * 10
    x = int(page.evaluate("mapAxis().middle(12345) - mapLeft()"))
    near_the_top = pixels(page, "curves", 30)
    assert abs(int((near_the_top[:, 2] - near_the_top[:, 0]).argmax()) - x) <= 1


def test_a_histogram_has_the_shares_of_its_step_over_all_ranks(page):
    def tensors_at(step, rank):
        return {"x": ([1, 1, 2.0**-12, 1], [1, 1, 1, 1024])[rank] if step == 40 else [1] * 4}

    for rank in range(2):
        write_steps("run", range(50), lambda step, r=rank: tensors_at(step, r), rank=rank, world_size=2, histogram=True)
    open_report(page, "run")
    assert page.inner_text("#histogram-title") == "Magnitudes at step 40"
    assert [line.split("\t") for line in page.inner_text("#fits").splitlines()[1:]] == [
        ["f16", "0", "0", "2^5", "0"],
        ["e4m3", "13%", "13%", "2^-2", "13%"],
        ["e5m2", "0", "0", "2^5", "0"],
    ]
    assert page.evaluate("rows[0].histograms.map(histogram => histogram.step)") == [0, 40, 49]
    assert (pixels(page, "histogram", 61) == [43, 108, 176]).all(axis=1).any()
