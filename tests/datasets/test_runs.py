"""Datasets through the evaluator."""

import dataclasses

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.checks.validation import validate_benchmark
from wamprobe_jax.datasets import write_dataset
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.runtime.config import BenchmarkConfig

SEPARATION = "separation of the oracle from an action-agnostic model"


def numbers(result):
    ((name, models),) = result.summary["results"].items()
    kept = ("metrics", "by_split", "by_phase", "action_null", "skipped")
    return name, {model: [found[key] for key in kept] for model, found in models.items()}


def test_a_run_on_an_export_gives_the_generated_runs_numbers(tmp_path):
    write_dataset(load_benchmark(BenchmarkConfig(source="pointmass", contexts=9)), tmp_path)
    options = {"metrics": "ade,top1_regret", "bootstrap": 50}
    generated = wp.evaluate("noisy-linear", "pointmass", contexts=9, **options)
    stored = wp.evaluate("noisy-linear", tmp_path, **options)
    assert numbers(stored) == numbers(generated)
    assert stored.per_branch.equals(generated.per_branch)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("frames", "models"),
    [("none", None), ("images", "pixel-action-agnostic"), ("video", "pixel-action-agnostic")],
)
def test_every_default_metric_of_every_split_is_reproduced(tmp_path, frames, models):
    selection = {"contexts": 10, "split": "all", "horizon": 4, "seed": 3}
    source = load_benchmark(BenchmarkConfig(source="blockpush", **selection))
    write_dataset(source, tmp_path, frames=frames)
    generated = wp.evaluate(models, "blockpush", **selection)
    assert numbers(wp.evaluate(models, tmp_path, seed=3)) == numbers(generated)


def test_a_sound_dataset_has_no_faults(written):
    findings = validate_benchmark(written["video"])
    assert findings.faults == []
    # One in each of the six suites.
    assert findings.notes == ["The simulation went unstable in 6 of the branches."]
    assert {"frames", SEPARATION} < set(findings.passed)


def test_a_task_whose_branches_are_alike_is_a_fault(ragged, tmp_path):
    def edit(suite):
        alike = np.repeat(suite.futures[:, :1], 4, axis=1)
        return dataclasses.replace(suite, futures=alike) if suite.task.name == "slide" else suite

    write_dataset(ragged(edit), tmp_path)
    (fault,) = validate_benchmark(tmp_path).faults
    assert fault.startswith("The task 'slide' cannot tell the oracle from an action-agnostic")


@pytest.mark.integration
def test_a_dataset_of_frames_alone_is_separated_on_them(ragged, tmp_path):
    gone = dict.fromkeys(("futures", "initial", "history", "visible", "returns", "successes"))
    source = ragged(lambda suite: dataclasses.replace(suite, **gone), holds=("actions", "families"))
    write_dataset(source, tmp_path, frames="images")
    findings = validate_benchmark(tmp_path)
    assert findings.faults == []
    assert SEPARATION in findings.passed
