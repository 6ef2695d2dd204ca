"""`report` on several runs. They are copies of one, with other steps, names and scores."""

import copy
import csv
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from wamprobe_jax.reporting import files

FOLLOWS = {"code": "follows", "sentence": "follows the action", "test": ""}
IGNORES = {"code": "ignores", "sentence": "ignores the action", "test": ""}


def scored(model, cda):
    entry = {**model["metrics"]["cda"], "mean": cda, "ci": [cda - 0.05, cda + 0.1]}
    metrics = {**model["metrics"], "cda": entry}
    return {**model, "metrics": metrics, "verdict": FOLLOWS if cda > 0.5 else IGNORES}


@pytest.fixture
def save(cli, stored_run):
    def write(folder, cda=0.0, step=None, names=("mine",), change=lambda summary: None):
        result = copy.deepcopy(stored_run)
        models = result.summary["results"]["pointmass"]
        models |= dict.fromkeys(names, scored(models.pop("mine"), cda))
        result.metadata |= {} if step is None else {"step": step}
        del result.metadata["status"]
        change(result.summary)
        Path(folder).mkdir(parents=True, exist_ok=True)
        result.save(Path(folder))

    return write


def cda_rows(folder="runs"):
    with Path(folder, "metrics.csv").open(encoding="utf-8") as stream:
        return [row for row in csv.DictReader(stream) if row["metric"] == "cda"]


def cda_chart(page):
    svg = re.search(r"<svg xmlns[^>]*><title>cda \(no unit\) against step.*?</svg>", page)
    return ElementTree.fromstring(svg[0])


def read(path="runs/report.html"):
    return Path(path).read_text(encoding="utf-8")


def test_recorded_steps_order_the_points_and_each_has_its_verdict(save, cli):
    for folder, cda, step in (("a1", 0.8, 4000), ("a2", 0.0, 0), ("a3", 0.6, 1000)):
        save(f"runs/{folder}", cda, step)
    code, out, err = cli("report", "runs")
    assert (code, len(out.splitlines()), err) == (0, 4, "")
    assert [(row["step"], row["run"], row["mean"], row["verdict"]) for row in cda_rows()] == [
        ("0", "a2", "0.0", "ignores"),
        ("1000", "a3", "0.6", "follows"),
        ("4000", "a1", "0.8", "follows"),
    ]
    assert "Step 0: ignores the action." in read()
    assert "Steps 1,000 to 4,000: follows the action." in read()
    chart = cda_chart(read())
    x, y = np.float64(re.split("[ ,]", chart.find("{*}polyline").get("points"))).reshape(3, 2).T
    # Places are rounded to a tenth of a pixel.
    np.testing.assert_allclose((x - x[0]) / (x[2] - x[0]), [0, 0.25, 1], atol=0.01)
    np.testing.assert_allclose((y - y[0]) / (y[2] - y[0]), [0, 0.75, 1], atol=0.01)
    bars = re.findall(r" ([\d.]+)h6m-3 0V([\d.]+)", chart.find("{*}path[@opacity]").get("d"))
    ends = (np.float64(bars) - y[:, None]) * 0.8 / (y[2] - y[0])
    np.testing.assert_allclose(ends, [[-0.05, 0.1]] * 3, atol=0.01)


@pytest.mark.parametrize("given", [["runs"], ["runs/step*"], ["runs/step-2k", "runs/step-500"]])
def test_steps_come_from_the_folders(save, cli, given):
    save("runs/step-2k", names=["mlp-64", "mlp-128"])
    save("runs/step-500", names=["mlp-64", "mlp-128"])
    assert cli("report", *given)[0] == 0
    assert [row["step"] for row in cda_rows()] == ["500", "500", "2000", "2000"]
    assert {"mlp-64", "mlp-128"} < set(cda_chart(read()).itertext())


def test_steps_come_from_the_models_and_seeds_get_their_own_lines(save, cli):
    for seed in (0, 1):
        save(f"runs/seed{seed}", names=["ckpt-10", "ckpt-9"])
    assert cli("report", "runs")[0] == 0
    assert [row["step"] for row in cda_rows()] == ["9", "9", "10", "10"]
    assert {"ckpt-N in seed0", "ckpt-N in seed1"} < set(cda_chart(read()).itertext())


def test_one_run_of_several_checkpoints_plots_them(result, models):
    assert "against their step" not in files.render(result, "html")
    mine, result.comparisons["comparisons"] = models.pop("mine"), []
    models |= {"ckpt-20": scored(mine, 0.9), "ckpt-3": scored(mine, 0.0)}
    assert "ckpt-N" in cda_chart(files.render(result, "html")).itertext()
    text = files.render(result, "markdown")
    assert text.index("| 3 | ckpt-3 | ignores") < text.index("| 20 | ckpt-20 | follows")
    result.metadata["models"]["pointmass"]["ckpt-3"] = {"sampling": {"steps": 3}}
    assert "against their step" not in files.render(result, "html")


@pytest.mark.parametrize(
    "runs",
    [
        {"a": {}, "b": {}},
        {"1": {"names": ["m-5"]}, "2": {"names": ["m-7"]}},
        {"step-1": {"step": 5}, "step-2": {}},
    ],
)
def test_with_no_clear_step_it_says_how_to_give_one(save, cli, runs):
    for folder, options in runs.items():
        save(f"runs/{folder}", **options)
    code, _, err = cli("report", "runs")
    assert (code, "--step" in err, Path("runs/report.html").exists()) == (2, True, False)


def test_another_suite_is_marked_and_an_unfinished_run_is_left_out(save, cli):
    save("runs/a", step=1)
    save("runs/b", step=2, change=lambda own: own["benchmarks"]["pointmass"].update(horizon=5))
    save("runs/c", step=3, change=lambda own: own.update(partial=True))
    code, _, err = cli("report", "runs")
    assert code == 0
    for said in ("the horizon is 12 against 5", "Left out, as unfinished: c"):
        assert said in err
        assert said in read()
    assert [row["suite"] for row in cda_rows()] == ["1", "2"]
    assert cda_chart(read()).find("{*}polyline") is None


def test_it_follows_training_and_replaces_only_its_own_files(save, cli):
    save("runs/a", step=1)
    assert cli("report", "runs")[0] == 0
    save("runs/b", step=2)
    assert cli("report", *Path("runs").iterdir())[0] == 0
    assert len(cda_rows()) == 2
    Path("runs/report.md").write_text("my notes")
    assert "--overwrite" in cli("report", "runs")[2]
    assert "has no card" in cli("report", "runs", "--format", "card")[2]
    assert cli("report", "runs", "--output", "plot.html")[1] == "plot.html\n"


@pytest.mark.integration
def test_the_page_in_a_browser(save, cli, page_faults):
    for step in range(0, 2_000_001, 100_000):
        save(f"runs/{step}", step / 2.3e6, names=["online", "a long name for the moving average"])
    assert cli("report", "runs")[0] == 0
    assert page_faults("runs/report.html") == []
