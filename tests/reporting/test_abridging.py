"""Pages of results far larger than any that a test could compute."""

import base64
import itertools
import re

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.evaluation.summary.results import MAX_LISTED_FAILURES
from wamprobe_jax.reporting import abridging, files
from wamprobe_jax.reporting.charts.branches import episode_pictures
from wamprobe_jax.reporting.content.comparison import report as comparison_report
from wamprobe_jax.reporting.document import Document, Section, Table
from wamprobe_jax.reporting.formats import html

LIMIT, MILLION = 5_000_000, 1_000_000


def left_out(page):
    assert len(page.encode()) < LIMIT
    said = re.search(r"leaves out some of the result \((.*?)\)", page)
    counts = re.findall(r"(\w[a-z ]*): ([\d,]*\d)", said[1]) if said else []
    return {what: int(count.replace(",", "")) for what, count in counts}


def with_noisy_frames(result):
    """Six frames of 96 by 96 that do not compress."""
    png = base64.b64encode(np.random.default_rng(0).bytes(6 * 96 * 96 * 3)).decode()
    for own in result.examples["examples"]["pointmass"].values():
        for example in own.values():
            example["strips"] = [{"steps": [1, 2], "truth": png, "predicted": png}] * 3


def test_a_million_contexts_that_all_fail_leave_the_page_as_small(result, models):
    usual = len(files.render(result, "html"))
    result.summary["benchmarks"]["pointmass"]["contexts"] = MILLION
    # A page that read the rows of contexts or branches would now raise.
    result.per_context = result.per_branch = None
    failure = {"context_id": "pointmass-test-999999", "kind": "exception", "message": "x" * 500}
    for model in models.values():
        model |= {"failures": [failure] * MAX_LISTED_FAILURES, "failure_count": MILLION}
        model["curves"]["error"] |= {"steps": [*range(4096)], "mean": np.sin(range(4096)).tolist()}
    page = files.render(result, "html")
    assert left_out(page) == {}
    assert "and 999,995 more" in page
    assert len(page) < usual + 30_000


def test_settings_that_list_every_context_are_cut(result):
    result.summary["benchmarks"]["pointmass"]["recipe"] = {"ids": ["context"] * MILLION}
    assert len(files.render(result, "html")) < 200_000


def test_every_model_keeps_a_film_strip_before_any_has_two(result):
    with_noisy_frames(result)
    page = files.render(result, "html")
    # A strip is 442,368 bytes, so 6 of the 18 fit in 3 MB.
    assert left_out(page) == {"film strips": 12}
    assert [own.count("<img") for own in page.split("<figure>")[1:7]] == [2] * 6


def test_the_users_model_and_the_findings_outlast_everything_else(result, monkeypatch):
    monkeypatch.setattr(abridging, "MAX_PAGE_BYTES", 1)
    page = files.render(result, "html")
    assert left_out(page)["models"] == 2
    assert "3 models on 1 benchmark" in page
    assert '<th scope="row">mine' in page
    assert "Depending on the action is not enough" in page


def test_a_long_episode_is_drawn_by_few_points_to_its_very_end():
    fields = [{"name": "hand", "role": "robot", "unit": "m"}]

    def points(path):
        [picture] = episode_pictures(fields, {"a": {"return": 1, "success": 1, "paths": [path]}})
        return re.search('points="(.*?)"', picture)[1].split()

    path = np.linspace([0, 0], [1, 2], 100_000).tolist()
    drawn = points(path)
    assert len(drawn) <= 201
    assert [drawn[0], drawn[-1]] == points([path[0], path[-1]])


@pytest.mark.integration
def test_a_run_of_many_models_tasks_and_pictures_fits(result, models, multiply):
    multiply([f"model-{n}" for n in range(97)], [f"task-{n}" for n in range(4999)])
    with_noisy_frames(result)
    row = result.comparisons["comparisons"][0] | {"exploratory": True}
    pairs = itertools.combinations(models, 2)
    result.comparisons["comparisons"] += [row | {"a": a, "b": b} for a, b in pairs]
    page = files.render(result, "html")
    assert set(left_out(page)) == {"tasks", "comparisons", "film strips"}
    assert "over the 5000 tasks" in page
    assert "Primary comparisons" in page


@pytest.mark.integration
def test_a_run_of_many_benchmarks_fits(result):
    for part in (result.summary["results"], result.summary["benchmarks"]):
        part |= {f"world-{n}": part["pointmass"] for n in range(511)}
    page = files.render(result, "html")
    assert page.count('<h2 id="benchmark-') + left_out(page)["benchmarks"] == 512


@pytest.mark.integration
def test_a_comparison_of_many_pairs_fits(result):
    comparison = wp.compare(result, result, model_a="oracle", model_b="mine")
    comparison.document["pairs"] *= 5000
    page = html.render(comparison_report(comparison.document))
    assert page.count("Suite identity") + left_out(page)["pairs"] == 5000


@pytest.mark.integration
def test_a_document_of_many_long_tables_fits():
    table = Table("By task", ["task", "success"], [["task", "0.5 [0.4, 0.6]"]] * 10_000)
    page = html.render(Document([Section("Tasks", [table] * 1000)]))
    shown = page.count("<h4>By task")
    assert shown + left_out(page)["tables"] == 1000
    assert f"And {10_000 - page.count('<td>task') // shown:,} more rows" in page
