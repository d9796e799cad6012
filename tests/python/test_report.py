"""The report, in headless Chromium."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import silent_bugs
import torch
import toy_port
from conftest import cli, run_program, write_run

import ringdump

RED = [215, 25, 28]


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
    script = """([id, y]) => {
        const c = document.getElementById(id);
        return [...c.getContext('2d').getImageData(300, y, c.width - 300, 1).data];
    }"""
    return np.array(page.evaluate(script, [canvas, y])).reshape(-1, 4)[:, :3]


def test_names_stay_text_and_a_click_gives_the_records(page):
    name = "</script><img src=x onerror=alert(1)><!-- @DATA@ é"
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
    assert pixels(page, "overview", 28)[-1].tolist() == [106, 27, 154]
    page.click("#map", position={"x": 310, "y": 5})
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
    assert pixels(page, "map", 20)[0].tolist() == [34, 34, 34]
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
    assert page.inner_text("#extent").startswith("1000 of 1000 taps; a column has the extremes of 56 steps")
    assert "--step 7777" in page.inner_text("#command")
    strip = pixels(page, "overview", 40)
    red = np.flatnonzero((strip == RED).all(axis=1))
    assert 0.76 < red[0] / len(strip) < red[-1] / len(strip) < 0.79
    spike = int(np.where((strip == RED).all(axis=1), 999, strip.sum(axis=1)).argmin())
    page.click("#overview", position={"x": 301 + spike, "y": 40})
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
    assert (page.evaluate("document.body.style.getPropertyValue('--tone')") == "#1a9641") == is_healthy
    assert ("No silent training bug" in page.inner_text("#summary")) == (job is silent_bugs.Job)
    assert pixels(page, "overview", 28).any() != is_healthy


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
    assert page.evaluate("10 ** high") < 1
    page.click("#depth", position={"x": 50, "y": 100})
    assert page.inner_text("#pair") == "Error by token: embed"
    assert (pixels(page, "tokens", 199) == [43, 108, 176]).all(axis=1).any()
