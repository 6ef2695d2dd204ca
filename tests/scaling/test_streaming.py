import dataclasses
import threading

import numpy as np

import wamprobe_jax as wp
from wamprobe_jax.evaluation import evaluator, sizing
from wamprobe_jax.evaluation.streaming import Chunk, joined


class NumberedFrames:
    def __init__(self, first):
        self.first = first

    def history(self, rows, camera, size):
        return self.first + rows

    def future(self, rows, camera, size, steps):
        return -(self.first + rows)


def chunk(number, first, size):
    ids = np.arange(first, first + size).astype(str)
    suite = wp.Suite(
        wp.suite("pointmass", contexts=1).task,
        wp.Contexts(ids, ids, ids, ids, ids),
        valid=np.ones((size, 2, 3), bool),
    )
    frames = {"frames": NumberedFrames(first), "frame_rows": np.arange(size)}
    return Chunk(number, first, dataclasses.replace(suite, **frames))


def test_chunks_joined_for_an_accelerator_keep_the_frames_of_each_context():
    [whole] = joined([chunk(0, 0, 3), chunk(1, 3, 3), chunk(2, 6, 2)], lambda task: 100)
    rows = np.array([7, 0, 4, 4, 2])
    batch = whole.suite.take(rows)
    np.testing.assert_array_equal(batch.contexts.ids, rows.astype(str))
    np.testing.assert_array_equal(batch.history_frames("top", (8, 8)), rows)
    np.testing.assert_array_equal(batch.future_frames("top", (8, 8), [1]), -rows)


def test_scoring_on_threads_changes_nothing_and_models_stay_on_the_callers(monkeypatch):
    threads, score_batch = {"model": set(), "scoring": set()}, evaluator.score_batch

    class Failing(wp.Model):
        capabilities = wp.Capabilities("failing", history=1)

        def predict_future(self, request):
            threads["model"].add(threading.current_thread())
            start = np.asarray(request.observation.states)[:, None]
            future = start + np.cumsum(np.asarray(request.actions)[..., :1], axis=2)
            future[start[:, 0, 0, 0] < 0.3] = np.nan
            return wp.Predictions(request.context_ids, request.branch_ids, future[:, None])

    def noted(*arguments, **options):
        threads["scoring"].add(threading.current_thread())
        return score_batch(*arguments, **options)

    def evaluate():
        options = {"contexts": 5000, "metrics": "ade,ads", "bootstrap": 50, "permutations": 50}
        return wp.evaluate([Failing(), "copy-last"], "pointmass", batch_size=1024, **options)

    alone = evaluate()
    monkeypatch.setattr(sizing, "LONG_RUN", 1)
    monkeypatch.setattr(sizing.os, "sched_getaffinity", lambda _: range(3), raising=False)
    monkeypatch.setattr(evaluator, "score_batch", noted)
    threaded = evaluate()
    assert len(threads["scoring"]) > 1
    assert threads["model"] == {threading.current_thread()}
    assert alone.failure_count > 0
    assert threaded.per_context.equals(alone.per_context)
    assert (threaded.summary, threaded.examples) == (alone.summary, alone.examples)
