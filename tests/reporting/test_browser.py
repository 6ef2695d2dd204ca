"""Pages in Chromium. Those of `mpc` and the other studies are opened by the tests that run them."""

from pathlib import Path

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.reporting import files
from wamprobe_jax.reporting.charts.plots import Series, chart
from wamprobe_jax.reporting.document import Document, Figure, Gallery, Section
from wamprobe_jax.reporting.formats import html

pytestmark = pytest.mark.integration
LONG_NAMES = [
    "WWW-Large_MM@" * 9,
    "世界模型" * 12,
    "runs/2026/ablation of the wide decoder/step-120000",
]


def svg(inside, width=300):
    return (
        f'<svg class="picture" viewBox="0 0 {width} 99" width="300" font-size="12">{inside}</svg>'
    )


@pytest.mark.parametrize(
    ("body", "kinds"),
    [
        (svg('<text y="20">fine</text><text y="40" class="axis-title">x (m)</text>'), ""),
        ("<script>console.error('no')</script>", "console"),
        ("<script>missing()</script>", "console"),
        ('<link rel="stylesheet" href="beside.css">', "request"),
        ('<img src="data:image/png;base64,AAAA">', "image"),
        ('<p style="width: 600px">wide</p>', "overflow"),
        ('<p style="font-size: 9px">tiny</p>', "small"),
        (svg('<text y="20">shrunk</text>', 400), "small"),
        (svg('<text x="290" y="20">cut off</text>'), "clipped"),
        (svg('<text y="20">one</text><text x="9" y="25">two</text>'), "overlap"),
        (svg('<rect class="frame" width="9" height="9"/>'), "untitled"),
        (svg('<text y="20" class="axis-title">error</text>'), "unit"),
    ],
)
def test_each_check_catches_its_fault(page_faults, tmp_path, body, kinds):
    (tmp_path / "beside.css").touch()
    (tmp_path / "page.html").write_text(f'<!doctype html><link rel="icon" href="data:,">{body}')
    faults = page_faults(tmp_path / "page.html")
    assert {fault.partition(":")[0] for fault in faults} == set(kinds.split())


def test_a_run_with_failures(page_faults, stored_run):
    assert stored_run.failure_count
    assert page_faults(stored_run.folder / "report.html") == []


def test_a_run_of_many_models_and_tasks_with_long_names(page_faults, result, multiply, tmp_path):
    multiply([*LONG_NAMES, *(f"seed-{n}" for n in range(12))], LONG_NAMES)
    results, benchmarks = result.summary["results"], result.summary["benchmarks"]
    for name in (*LONG_NAMES, "a", "b"):
        results[name] = {"oracle": results["pointmass"]["oracle"]}
        benchmarks[name] = {**benchmarks["pointmass"], "tasks": {}}
    assert page_faults(files.write_reports(result, tmp_path, ["html"])[0]) == []


def test_a_run_of_pixels_latents_samples_and_own_actions(page_faults, tmp_path):
    models = ["pixel-noisy", "latent-action-agnostic", "wishful-policy", "pixel-wishful-policy"]
    metrics = "ade,feature_ade,cda,psnr,own_action_consistency,calibration_risk_area"
    sizes = {"contexts": 8, "branches": 3, "horizon": 4, "bootstrap": 200}
    wp.evaluate(models, "pointmass", metrics=metrics, **sizes, output=tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(part in page for part in ("<img", "latents of", "its own action", "Risk and"))
    assert page_faults(tmp_path / "report.html") == []


@pytest.mark.parametrize("scale", [1e-5, 1e7])
def test_scored_arrays(page_faults, tmp_path, scale):
    truth, noise = scale * np.random.default_rng(0).normal(size=(2, 6, 3, 4, 2))
    wp.score(predicted=truth + noise, truth=truth, name="mine", metrics="ade", output=tmp_path)
    assert page_faults(tmp_path / "report.html") == []


def test_a_comparison(page_faults, result, tmp_path):
    comparison = wp.compare(result, result, model_a="oracle", model_b="mine")
    assert page_faults(files.write_comparison(comparison, tmp_path)) == []


def test_a_rescoring(page_faults, cli):
    rows = (
        f"{m},{w},{n},{n * len(m + w) / 30}" for m in ("a", "bb") for w in "xy" for n in range(30)
    )
    Path("t.csv").write_text("\n".join(["model,wording,episode,error (cm)", *rows]))
    criteria = (f"{{name: {n}cm, value: error, within: {n} cm}}" for n in (1, 3))
    Path("c.yaml").write_text(f"criteria: [{', '.join(criteria)}]")
    factors = "--factor=wording", "--factor=criterion"
    assert cli("rescore", "t.csv", "--criteria=c.yaml", *factors, "--output=out")[0] == 0
    assert page_faults("out/rescore.html") == []


def test_the_noise_study(page_faults, tmp_path):
    options = {"benchmark": "pointmass", "metrics": ["ade", "cda"], "levels": [0.1, 0.2]}
    wp.study("noise", model="oracle", contexts=12, **options, output=tmp_path)
    assert page_faults(tmp_path / "report.html") == []


def test_charts_of_awkward_numbers_and_titles(page_faults, tmp_path):
    ranges = [
        (-1.234e-7, 3e-7),
        (1e6, 1e6 + 1),
        (-98765.0, -98764.9),
        (1e-3, 1e12),
        (0.9, 6),
        (2, 2),
    ]
    titles = ["x (m)", "own_action_consistency (pooled-change/1 features)", f"{LONG_NAMES[0]} (m)"]
    figures = [
        Figure("", [chart([Series(name, ends, ends)], x_title=title, y_title=title, log_x=log_x)])
        for ends in ranges
        for name, title in zip(LONG_NAMES, titles, strict=True)
        for log_x in (False, True)
    ]
    document = Document([Section("Figures", [Gallery(figures)])])
    (tmp_path / "page.html").write_text(html.render(document), encoding="utf-8")
    assert page_faults(tmp_path / "page.html") == []
