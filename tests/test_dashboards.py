"""The real dashboards, with no setting changed, in headless Chromium: `make browser-test`.

With LRLOG_SCREENSHOTS set to a folder, the screenshots are kept there.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import mlflow
import numpy as np
import pytest
import torch
from playwright.sync_api import expect, sync_playwright
from torch.utils.tensorboard import SummaryWriter

import lrlog
from support import ROOT, pairs, run, sweeps
from support.servers import Server, mlflow_server, request

pytestmark = pytest.mark.browser

KEY = "lrlog/learning_rate"  # In a place that the script logs to as well.


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    """The demo's runs, and one that crashed at update 300 and resumed from 200 at a lower rate."""
    folder = tmp_path_factory.mktemp("dashboards")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run(sys.executable, ROOT / "examples" / "demo.py")
    folder /= "demo_output"
    for span, rate in ((range(300), 0.35), (range(200, 450), 0.2)):
        with SummaryWriter(folder / "tensorboard/resumed") as writer:
            for step in span:
                writer.add_scalar("loss", 1 / (step + 1), step)
        sink = lrlog.TensorBoardSink(folder / "tensorboard/resumed", update_freq="batch")
        with lrlog.Recorder(sink, journal=False) as log:
            for step in span:
                log.record(step, rate)
    return folder


@pytest.fixture
def page():
    chromium = (
        os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    )
    assert chromium, "install Chromium, or give its path in CHROMIUM"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium,
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"],
        )
        expect.set_options(timeout=60_000)
        yield browser.new_page(viewport={"width": 1280, "height": 720})
        browser.close()


def screenshot(page, name, part=None):
    page.wait_for_timeout(2000)  # the curves are drawn in an animation
    folder = os.environ.get("LRLOG_SCREENSHOTS")
    (part or page).screenshot(path=(ROOT / folder if folder else Path()) / name)


@pytest.mark.parametrize("loader", ["--load_fast=true", "--load_fast=false"])
def test_tensorboard_shows_the_drops_and_one_curve_for_a_resumed_run(output, page, loader):
    with Server("tensorboard.main", f"--logdir={output}/tensorboard", loader) as server:

        def served(run_name, tag):
            path = f"/data/plugin/scalars/scalars?run={run_name}&tag={tag}"
            return [
                (step, value) for _, step, value in json.loads(request(server.port, "GET", path)[1])
            ]

        page.wait_for_timeout(3000)
        page.goto(f"{server.url}/?tagFilter=learning_rate#timeseries")
        card = page.locator("scalar-card").first
        for text in ("learning_rate", "pytorch", "keras", "resumed", "449"):
            expect(card).to_contain_text(text)

        assert served("pytorch", "learning_rate") == pairs(
            lrlog.read(output / "tensorboard/pytorch")
        )
        expected = [(step, pytest.approx(0.35 if step < 200 else 0.2)) for step in range(450)]
        assert served("resumed", "learning_rate") == expected
        assert {step for step, _ in served("resumed", "loss")} == set(range(450))


def test_mlflow_shows_the_drops(output, page):
    with mlflow_server(output / "mlflow.db") as server:
        (run,) = mlflow.MlflowClient(server.url).search_runs(["0"], "run_name = 'pytorch'")
        page.goto(f"{server.url}/#/experiments/0/runs/{run.info.run_id}/model-metrics")
        page.get_by_placeholder("Search metric charts").fill(KEY)
        card = page.get_by_test_id("experiment-view-compare-runs-card")
        expect(card).to_have_count(1)
        card.get_by_role("button").nth(-2).click()
        line = page.get_by_role("dialog").locator(".scatterlayer .js-line").first
        expect(line).to_be_attached()
        screenshot(page, "mlflow.png")
        x, y = corners(line)

    # Both drops fall within one update's width.
    assert np.diff(x)[np.diff(y) > 0] == pytest.approx([(x[-1] - x[0]) / 449] * 2, abs=0.05)


def test_tensorboard_shows_the_plan_beside_half_a_run_and_the_loss_in_that_run(page):
    torch.manual_seed(0)
    model, schedule = torch.nn.Linear(4, 1), lrlog.schedules.Cosine(0.01).with_warmup("5%")
    optimizer, options = torch.optim.SGD(model.parameters()), {"total_steps": 2000, "plan": True}
    with (
        SummaryWriter("runs/train") as writer,
        lrlog.attach(optimizer, writer, schedule=schedule, **options),
    ):
        for step in range(1000):
            optimizer.zero_grad()
            (loss := model(torch.randn(8, 4)).square().mean()).backward()
            optimizer.step()
            writer.add_scalar("loss", loss.item(), step)

    with Server("tensorboard.main", "--logdir=runs") as server:
        page.wait_for_timeout(3000)
        tags = json.loads(request(server.port, "GET", "/data/plugin/scalars/tags")[1])
        assert {name: set(own) for name, own in tags.items()} == {
            "train": {"loss", KEY},
            "train/plan": {KEY},
        }
        page.set_viewport_size({"width": 1280, "height": 680})
        page.goto(f"{server.url}/?tagFilter=l#timeseries")
        expect(page.locator("scalar-card", has_text="loss")).to_contain_text("train")
        card = page.locator("scalar-card", has_text="learning_rate")
        for text in ("train/plan", "999", "1,999"):
            expect(card).to_contain_text(text)
        card.get_by_label("Toggle full size mode").click()
        screenshot(page, "plan.png", card)


@pytest.fixture(scope="module", params=sweeps.TRAINERS)
def sweep(request, tmp_path_factory):
    """The folder of three trials, and the name of their loss."""
    folder = tmp_path_factory.mktemp("sweep")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{folder}/mlflow.db")
        mlflow.set_tracking_uri(uri)
        train, loss = sweeps.TRAINERS[request.param]
        for rate in sweeps.RATES:
            train(f"lr={rate}", rate)
    return folder, loss


def corners(line):
    """Of an SVG path of straight lines. On the screen y grows downwards."""
    return np.array([xy.split(",") for xy in line.get_attribute("d")[1:].split("L")], float).T


def share_of_a_staircase(x, y):
    """Of the updates, those at which a line from the first to the last is within 1% of the peak."""
    true = sweeps.factor(np.arange(sweeps.UPDATES))
    drawn = np.interp(np.linspace(x[0], x[-1], sweeps.UPDATES), x, y)
    heights = true[-1] + (1 - true[-1]) * (y[-1] - drawn) / (y[-1] - y[0])
    return np.mean(np.abs(heights - true) <= 0.01)


def test_tensorboard_gives_each_trial_one_colour_and_draws_its_drops(sweep, page):
    def colours(card):
        rows = card.locator("tb-data-table-content-row")
        expect(rows).to_have_count(3)
        circles = [row.locator(".row-circle span").get_attribute("style") for row in rows.all()]
        return dict(zip((it.split()[0] for it in rows.all_inner_texts()), circles, strict=True))

    folder, loss = sweep
    with Server("tensorboard.main", f"--logdir={folder}/runs") as server:
        page.wait_for_timeout(3000)
        page.set_viewport_size({"width": 1500, "height": 680})
        page.goto(f"{server.url}/?tagFilter=^({KEY}|{loss})$#timeseries")
        rate, theirs = (page.locator("scalar-card", has_text=it) for it in ("learning_rate", loss))
        assert colours(rate) == colours(theirs) and len(set(colours(rate).values())) == 3
        screenshot(page, "sweep.png") if loss == "loss" else page.wait_for_timeout(2000)
        served = json.loads(request(server.port, "GET", "/data/plugin/scalars/tags")[1])
        assert [{KEY, loss} <= set(tags) for tags in served.values()] == [True] * 3
        # The smoothed curves are the ones in full colour.
        page.goto(f"{server.url}/?forceSVG=true&tagFilter=^{KEY}$#timeseries")  # to measure
        expect(smoothed := rate.locator("line-chart svg path[style*='opacity: 1']")).to_have_count(
            3
        )
        lines = smoothed.all()
        assert [share_of_a_staircase(*corners(line)) > 0.89 for line in lines] == [True] * 3


def test_mlflow_has_each_trials_drops_in_the_run_of_its_loss(sweep, page):
    with mlflow_server(sweep[0] / "mlflow.db") as server:
        client = mlflow.MlflowClient(server.url)
        runs = client.search_runs([it.experiment_id for it in client.search_experiments()])
        assert [any("loss" in key for key in run.data.metrics) for run in runs] == [True] * 3
        for trial in runs:
            info = trial.info
            page.goto(
                f"{server.url}/#/experiments/{info.experiment_id}/runs/{info.run_id}/model-metrics"
            )
            key = min(
                (key for key in trial.data.metrics if key.endswith("learning_rate")),
                key=lambda it: "lrlog" not in it,
            )
            page.get_by_placeholder("Search metric charts").fill(key)
            card = page.get_by_test_id("experiment-view-compare-runs-card")
            expect(card).to_have_count(1)
            expect(line := card.locator(".scatterlayer .js-line").first).to_be_attached()
            page.wait_for_timeout(1000)
            assert share_of_a_staircase(*corners(line)) > 0.89
