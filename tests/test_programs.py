"""Programs: one trace for each static argument, kept between processes, and never a stale one."""

import dataclasses

import jax
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax import programs
from wamprobe_jax.evaluation.scoring import candidate_scores
from wamprobe_jax.evaluation.signals import Scoring
from wamprobe_jax.programs import Program
from wamprobe_jax.simulation.pytrees import unlabelled
from wamprobe_jax.toysim import pointmass

SCORES = np.arange(8, dtype=np.float32).reshape(2, 2, 2)
MEANS = [[1, 2], [5, 6]]


@pytest.fixture
def traces(tmp_path, monkeypatch):
    monkeypatch.setenv("WAMPROBE_TRACES", str(tmp_path))
    return tmp_path


@pytest.fixture
def as_a_new_process(monkeypatch):
    """Runs a stage with nothing remembered, and says whether that traced it."""
    suite, export = unlabelled(wp.suite("pointmass", contexts=2, branches=2)), jax.export.export

    def run(samples=2):
        traced = []
        monkeypatch.setattr(
            jax.export, "export", lambda *a, **k: traced.append(1) or export(*a, **k)
        )
        scoring = Scoring((1,), "none", samples, scores_from="model")
        found = Program(candidate_scores.function)(suite, {"scores": SCORES}, scoring=scoring)
        return np.asarray(found).tolist(), bool(traced)

    return run


def test_a_stored_trace_serves_only_the_same_static_arguments(as_a_new_process, traces):
    assert as_a_new_process() == (MEANS, True)
    assert as_a_new_process() == (MEANS, False)
    assert as_a_new_process(samples=1) == ([[0, 1], [4, 5]], True)


def test_an_edit_of_the_source_retires_every_trace(as_a_new_process, traces, monkeypatch):
    as_a_new_process()
    monkeypatch.setattr(programs, "_source_digest", lambda: "edited")
    assert as_a_new_process() == (MEANS, True)


def test_a_damaged_trace_is_made_again(as_a_new_process, traces):
    as_a_new_process()
    (path,) = traces.iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert as_a_new_process() == (MEANS, True)
    assert as_a_new_process() == (MEANS, False)


def test_code_from_outside_the_package_is_never_stored(traces):
    def scaled(x, *, by):
        return x * by

    assert Program(scaled)(np.float32(2), by=3) == 6
    assert not list(traces.iterdir())


def test_a_task_with_a_users_code_is_never_stored(traces):
    class Mine(wp.Criterion):
        pass

    suite = unlabelled(wp.suite("pointmass", contexts=2, branches=2))
    task = dataclasses.replace(suite.task, success=Mine("mine", suite.task.success.condition))
    stored, scoring = set(traces.iterdir()), Scoring((1,), "none", 2, scores_from="model")
    inputs = dataclasses.replace(suite, task=task), {"scores": SCORES}
    assert (
        np.asarray(Program(candidate_scores.function)(*inputs, scoring=scoring)).tolist() == MEANS
    )
    assert set(traces.iterdir()) == stored


def test_a_patched_world_shares_no_trace_with_the_real_one(traces, monkeypatch):
    real = programs._trace_path([pointmass.PointMass()], [])
    monkeypatch.setattr(pointmass, "A_CONSTANT", 2, raising=False)
    assert real != programs._trace_path([pointmass.PointMass()], []) is not None
    monkeypatch.setattr(pointmass.PointMass, "step", lambda self, state, action, noise: state)
    assert programs._trace_path([pointmass.PointMass()], []) is None


def test_a_program_is_traced_once_and_can_be_traced_into():
    calls = []

    @Program
    def doubled(x):
        calls.append(x)
        return 2 * x

    assert [doubled(np.float32(n)) for n in range(3)] == [0, 2, 4]
    assert len(calls) == 1
    assert jax.grad(doubled)(1.0) == 2
    assert type(doubled.where_arrays_are(np.ones(2))) is np.ndarray
