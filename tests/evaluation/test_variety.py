"""The warnings of repeated branches, repeated starts and constant returns."""

import dataclasses
import logging

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.checks.validation import validate_benchmark
from wamprobe_jax.core.suite import BenchmarkInfo, Contexts
from wamprobe_jax.evaluation import variety
from wamprobe_jax.simulation.generated import RenderedFrames

LAYOUT = wp.Layout((wp.Field("x"),), wp.ActionSpec("a", ("x",), (-99.0,), (99.0,)))
SMALL = {"contexts": 40, "branches": 4, "horizon": 3}


def varied(count=10, task="t"):
    """Every start, action and return differs."""
    numbers = np.arange(count * 12, dtype=np.float32).reshape(count, 4, 3, 1)
    arrays = {
        "actions": numbers,
        "initial": numbers[:, 0, 0].copy(),
        "returns": numbers.sum((2, 3)),
    }
    contexts = Contexts(*[np.arange(count).astype(str)] * 5)
    return wp.Suite(wp.Task(task, LAYOUT), contexts, np.ones((count, 4, 3), bool), **arrays)


def warnings(*chunks, cameras=()):
    count, first = sum(map(len, chunks)), 0
    found = variety.Variety(BenchmarkInfo("b", "", (), count, 4, 3, 1, (), cameras=cameras))
    for chunk in chunks:
        found.begin(chunk.task, first)
        found.add(chunk, first, slice(None), found.arrays(chunk, first))
        first += len(chunk)
    return list(found.warnings())


def test_branches_repeat_over_their_valid_steps_alone():
    suite = varied()
    assert warnings(suite) == []
    suite.actions[:, 1, :2] = suite.actions[:, 0, :2]
    suite.valid[:, 0, 2] = False
    assert warnings(suite) == []
    suite.valid[:5, 1, 2] = False
    (said,) = warnings(suite)
    assert "in the 10 contexts of t: 5 of 40 have the same actions" in said
    assert "Most end before their actions part" in said


def test_minus_zero_is_zero_and_missing_branches_repeat_nothing():
    suite = varied()
    suite.valid[:, 2:] = False
    assert warnings(suite) == []
    suite.actions[:, 0], suite.actions[:, 1] = 0.0, -0.0
    (said,) = warnings(suite)
    assert "10 of 20 have" in said
    assert "a wider spread" in said


def test_starts_repeat_unless_their_frames_differ():
    suite = varied()
    suite.initial[:] = np.arange(10)[:, None] % 2
    assert "Repeated starts in the 10 contexts of t: only 2 are distinct" in warnings(suite)[0]
    frames = RenderedFrames(None, np.arange(10).reshape(10, 1, 1) % 3, None)
    seen = dataclasses.replace(suite, frames=frames, frame_rows=np.arange(10))
    assert "only 6 are distinct" in warnings(seen, cameras={"front": (8, 8)})[0]
    unseen = dataclasses.replace(seen, initial=None)
    assert "only 3 are distinct" in warnings(unseen, cameras={"front": (8, 8)})[0]


def test_returns_are_constant_when_most_contexts_tie():
    suite = varied()
    suite.returns[:5] = 1
    assert warnings(suite) == []
    suite.returns[5], suite.returns[5, 0], suite.valid[5, 0] = 2, 7, False
    assert "in 6 of them every branch has the same return" in warnings(suite)[0]


@pytest.mark.parametrize("size", [1, 4, 10])
def test_the_first_contexts_of_each_task_are_checked_in_chunks_of_any_size(monkeypatch, size):
    monkeypatch.setattr(variety, "CHECKED_CONTEXTS", 6)
    sound, stuck = varied(), varied(task="stuck")
    sound.initial[6:] = stuck.initial[:] = 0
    chunks = [own.take(slice(n, n + size)) for own in (sound, stuck) for n in range(0, 10, size)]
    (said,) = warnings(*chunks)
    assert "in the first 6 contexts of stuck: only 1 is distinct" in said


def test_a_run_logs_and_records_what_validate_says(episodic, caplog, tmp_path):
    def stuck(rng, observation, actions, branches):
        return np.zeros((branches, *actions.shape))

    class Stuck(episodic.Walk):
        def starts(self, keys, split, indices, horizon):
            return super().starts(
                np.uint32(indices[:, None] % [2, 1] << 31), split, indices, horizon
            )

    with caplog.at_level(logging.WARNING):
        checked = validate_benchmark(Stuck(branch_actions=stuck), **SMALL)
    assert caplog.messages == []
    counts = ["120 of 160 have", "only 2 are distinct", "in 40 of them"]
    assert all(count in said for count, said in zip(counts, checked.warnings, strict=True))
    options = {**SMALL, "metrics": "ade", "output": tmp_path, "batch_size": 7}
    result = wp.evaluate("oracle", Stuck(branch_actions=stuck), **options)
    assert [m for m in caplog.messages if m in checked.warnings] == checked.warnings
    notes = result.summary["benchmarks"]["walk"]["notes"]
    assert notes[:3] == [f"Warning: {said}" for said in checked.warnings]
    for file in ("report.html", "logs/run.log"):
        assert checked.warnings[1] in (tmp_path / file).read_text(encoding="utf-8")
