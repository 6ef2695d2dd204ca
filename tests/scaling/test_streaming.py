import contextlib
import threading

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.evaluation import scoring, sizing
from wamprobe_jax.programs import Program

QUICK = {"bootstrap": 50, "permutations": 50}


class Noting(wp.Model):
    """A host model that stands still, and keeps its requests."""

    def __init__(self, **declared):
        self.capabilities, self.requests = wp.Capabilities("noting", **declared), []

    def predict_future(self, request):
        self.requests.append(request)
        start = np.asarray(request.observation.states)[:, None, None, -1:]
        shape = (*request.seeds.shape, *request.actions.shape[1:3], start.shape[-1])
        return wp.Predictions(
            request.context_ids, request.branch_ids, np.broadcast_to(start, shape)
        )


@pytest.mark.parametrize(
    ("declared", "options", "calls"),
    [
        ({}, {}, [1000]),
        ({"batch_limit": 600}, {}, [600, 400]),
        ({}, {"timeout": 60}, [128] * 7 + [104]),
        ({"seeding": "batch"}, {}, [128] * 7 + [104]),
    ],
)
def test_a_host_model_gets_a_whole_batch_unless_it_needs_short_calls(declared, options, calls):
    model = Noting(**declared)
    wp.evaluate(model, "pointmass", contexts=1000, metrics="ade", **QUICK, **options)
    assert [len(request.context_ids) for request in model.requests] == calls
    assert model.requests[-1].context_ids[-1] == "pointmass-test-999"


@pytest.mark.integration
def test_a_memory_budget_sizes_chunks_and_changes_no_score(monkeypatch, same_results):
    def evaluate(model):
        options = {"contexts": 5000, "branches": 4, "horizon": 3, "metrics": "ade,cda"}
        return wp.evaluate([model, "noisy-linear"], "pointmass", **options, **QUICK)

    usual, on_device = evaluate(Noting()), Noting()
    # A context of noisy-linear counts 4 * (8 * 3 * 4 * 3 * D + 256) bytes, which for any D from 3
    # to 6 is 4 to 8 KiB. An eighth of this memory then holds 4,096 and not 8,192.
    monkeypatch.setenv("WAMPROBE_DEVICE_MEMORY", str(2**28))
    same_results(evaluate(on_device), usual)
    assert [len(request.context_ids) for request in on_device.requests] == [4096, 904]


@pytest.mark.integration
def test_a_long_run_in_tiles_scores_as_a_brief_one(monkeypatch, same_results):
    def evaluate():
        options = {"contexts": 70, "metrics": "default,calibration_*", **QUICK}
        return wp.evaluate("noisy-linear", "blockpush", **options)

    brief = evaluate()
    monkeypatch.setattr(sizing, "_BRIEF_BYTES", 0)
    same_results(evaluate(), brief)


def test_scoring_on_threads_changes_nothing_and_models_stay_on_the_callers(monkeypatch):
    threads, call = {"model": set(), "scoring": set()}, Program.__call__

    class Failing(wp.Model):
        capabilities = wp.Capabilities("failing", history=1)

        def predict_future(self, request):
            threads["model"].add(threading.current_thread())
            start = np.asarray(request.observation.states)[:, None]
            future = start + np.cumsum(np.asarray(request.actions)[..., :1], axis=2)
            future[start[:, 0, 0, 0] < 0.3] = np.nan
            return wp.Predictions(request.context_ids, request.branch_ids, future[:, None])

    def noted(program, *arrays, **static):
        if program.function is scoring.score.function:
            threads["scoring"].add(threading.current_thread())
        return call(program, *arrays, **static)

    def evaluate():
        options = {"contexts": 5000, "metrics": "ade,ads", "bootstrap": 50, "permutations": 50}
        return wp.evaluate([Failing(), "copy-last"], "pointmass", batch_size=1024, **options)

    monkeypatch.setattr(Program, "__call__", noted)
    with monkeypatch.context() as patch:
        patch.setattr(sizing, "overlap", lambda plans: contextlib.nullcontext((None, 0)))
        alone = evaluate()
    assert threads["scoring"] == {threading.current_thread()}
    threaded = evaluate()
    assert len(threads["scoring"]) > 1
    assert threads["model"] == {threading.current_thread()}
    assert alone.failure_count > 0
    assert threaded.per_context.equals(alone.per_context)
    assert (threaded.summary, threaded.examples) == (alone.summary, alone.examples)
