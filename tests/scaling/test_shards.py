"""Shares of a run, on hosts that are threads of this process."""

import concurrent.futures
import contextlib
import functools
import json
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wamprobe_jax as wp
from wamprobe_jax.evaluation.run import run
from wamprobe_jax.evaluation.spans import merged, share_of
from wamprobe_jax.runtime.config import resolve, split_objects
from wamprobe_jax.runtime.hosts import Hosts, ShareDone
from wamprobe_jax.runtime.result import Result

# Two splits make two chunks, of 16 contexts each.
SMALL = {"contexts": 32, "split": ["test", "ood_action_scale"], "metrics": "ade,ads,cda"}


class Drifting(wp.Model):
    """Moves a little along its actions, with noise from its seeds, or from its batch's first."""

    def __init__(self, stops_at=None, fails_at=None, drifts_from=None, **declared):
        provenance = wp.Provenance(checkpoint_hash="1")
        declared = {"stochastic": True, "provenance": provenance, **declared}
        self.capabilities = wp.Capabilities("drifting", **declared)
        self.stops_at, self.fails_at, self.seen = stops_at, fails_at, []
        self.drifts_from = drifts_from

    def predict_future(self, request):
        if self.stops_at in request.context_ids:
            raise KeyboardInterrupt
        if self.fails_at in request.context_ids:
            raise RuntimeError("out of order")
        self.seen += request.context_ids.tolist()
        noise = request.seeds / 2**32
        if self.capabilities.seeding == "batch":
            noise = np.random.default_rng(request.seeds[0]).random(noise.shape)
        start = request.observation.states[:, -1, None, None, None]
        future = start + 0.01 * noise[:, :, None, None, None] * np.ones((8, 12, 1))
        future[..., :2] += 0.02 * request.actions.cumsum(2)[:, None]
        if self.drifts_from is not None:  # A small change at the last step, which no hash shows.
            names = np.array([int(own.rpartition("-")[2]) for own in request.context_ids])
            future[names >= self.drifts_from, :, :, -1, 0] += 1e-3
        return wp.Predictions(request.context_ids, request.branch_ids, future)


def on_hosts(models, folder, **options):
    """Each host's Result or None."""
    # One works at a time: `numpy.load` is not safe in threads before Python 3.11.8.
    turn, barrier = threading.Lock(), threading.Barrier(len(models), timeout=300)
    messages = [None] * len(models)

    def exchange(host, value):
        messages[host] = json.dumps(value)
        turn.release()
        try:
            barrier.wait()
            values = list(map(json.loads, messages))
            barrier.wait()
        finally:
            turn.acquire()
        return values

    def work(host):
        hosts = Hosts(host, len(models), functools.partial(exchange, host))
        config = resolve(
            model=split_objects(models[host])[0], benchmark="pointmass", output=folder, **options
        )
        with turn, contextlib.suppress(ShareDone):
            return run(config, models={0: models[host]}, hosts=hosts)

    with concurrent.futures.ThreadPoolExecutor(len(models)) as pool:
        return list(pool.map(work, range(len(models))))


@pytest.fixture(scope="module")
def alone():
    return wp.evaluate(Drifting(), "pointmass", **SMALL)


@given(st.lists(st.booleans(), min_size=1, max_size=40), st.integers(1, 9))
def test_shares_are_even_and_hold_what_is_left_once(is_done, hosts):
    done = merged([range(row, row + 1) for row in np.flatnonzero(is_done)])
    shares = [share_of(done, len(is_done), host, hosts) for host in range(hosts)]
    rows = [[row for stretch in share for row in stretch] for share in shares]
    assert [row for own in rows for row in own] == [r for r, d in enumerate(is_done) if not d]
    assert np.ptp([len(own) for own in rows]) <= 1


def test_three_hosts_split_the_calls_and_save_what_one_would(alone, same_results, tmp_path):
    models = [Drifting() for _ in range(3)]
    result, *others = on_hosts(models, tmp_path, **SMALL)
    assert others == [None, None]
    assert [len(model.seen) for model in models] == [11, 11, 10]
    assert result.metadata["models"]["pointmass"]["drifting"]["predicted"] == 32
    same_results(Result.load(tmp_path), alone)
    worst = (r.examples["examples"]["pointmass"]["drifting"]["worst"] for r in (result, alone))
    assert next(worst) == next(worst)
    same_results(wp.score(tmp_path / "predictions"), alone)
    assert not (tmp_path / "shards").exists()


def test_a_model_with_one_seed_a_batch_keeps_its_batches_and_failures_arrive(
    same_results, tmp_path
):
    def model():
        return Drifting(seeding="batch", batch_limit=5, fails_at="pointmass-ood_action_scale-15")

    result = on_hosts([model() for _ in range(3)], tmp_path, **SMALL)[0]
    assert result.failure_count == 1
    same_results(result, wp.evaluate(model(), "pointmass", **SMALL))
    same_results(wp.score(tmp_path / "predictions"), result)


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    """Stops a run that saves no predictions in its second chunk, and gives its options."""
    monkeypatch.setenv("WAMPROBE_SHARD_SECONDS", "0")
    options = {**SMALL, "save_predictions": False}

    def stop(**more):
        model = Drifting(stops_at="pointmass-ood_action_scale-3", **more)
        with pytest.raises(KeyboardInterrupt):
            wp.evaluate(model, "pointmass", output=tmp_path, **options)
        return options

    return stop


def test_scores_resume_on_other_hosts_without_predictions(stopped, alone, same_results, tmp_path):
    models = [Drifting(), Drifting()]
    result = on_hosts(models, tmp_path, **stopped())[0]
    # The leader first scores 8 of the 16 stored contexts again.
    assert [len(model.seen) for model in models] == [8 + 8, 8]
    assert result.metadata["resumed_contexts"] == 16
    assert not (tmp_path / "predictions").exists()
    same_results(result, alone)


@pytest.mark.parametrize("cause", ["damage", "failure", "overwrite"])
def test_a_shard_that_cannot_be_trusted_is_scored_again(
    cause, stopped, alone, same_results, tmp_path, caplog
):
    options = stopped(fails_at="pointmass-test-2" if cause == "failure" else None)
    (shard,) = tmp_path.glob("shards/*/*.npz")
    if cause == "damage":
        shard.write_bytes(shard.read_bytes()[:-200])
    options = {**options, "output": tmp_path, "overwrite": cause == "overwrite"}
    same_results(wp.evaluate(model := Drifting(), "pointmass", **options), alone)
    assert len(model.seen) == 32
    assert ("scored again" in caplog.text) == (cause == "damage")


def test_shards_of_a_model_that_has_since_changed_are_dropped(
    stopped, same_results, tmp_path, caplog
):
    result = on_hosts([Drifting(drifts_from=12) for _ in range(2)], tmp_path, **stopped())[0]
    assert (result.metadata["resumed_contexts"], "are stale" in caplog.text) == (0, True)
    same_results(result, wp.evaluate(Drifting(drifts_from=12), "pointmass", **SMALL))


def test_shards_that_cannot_be_checked_are_kept(stopped, tmp_path, caplog):
    options = {**stopped(), "output": tmp_path}
    with pytest.raises(wp.InputError, match=r"cannot be checked.*out of order"):
        wp.evaluate(Drifting(fails_at="pointmass-test-0"), "pointmass", **options)
    assert wp.evaluate(Drifting(), "pointmass", **options).metadata["resumed_contexts"] == 16
    assert "Resumed after 16 scored contexts" in caplog.text


def test_what_one_host_finds_stale_no_other_reuses(same_results, tmp_path):
    options = {**SMALL, "split": "test"}
    on_hosts([Drifting(), Drifting()], tmp_path, **options)
    result = on_hosts([Drifting(drifts_from=16) for _ in range(2)], tmp_path, **options)[0]
    assert result.metadata["models"]["pointmass"]["drifting"]["reused"] == 0
    same_results(result, wp.evaluate(Drifting(drifts_from=16), "pointmass", **options))
    same_results(wp.score(tmp_path / "predictions"), result)


def test_a_host_that_does_not_share_the_folder_is_refused(tmp_path):
    follower = Hosts(1, 2, lambda own: [str(tmp_path / "elsewhere"), own])
    with pytest.raises(wp.InputError, match="Hosts must share the output folder"):
        follower.share_folder(tmp_path)


def test_hosts_and_a_resumed_run_warn_as_one_host_would(stopped, tmp_path, monkeypatch):
    monkeypatch.setattr("wamprobe_jax.evaluation.variety.CHECKED_CONTEXTS", 27)
    monkeypatch.setattr("wamprobe_jax.evaluation.variety._MOST_REPEATS", -1)
    resumed = on_hosts([Drifting(), Drifting()], tmp_path, **stopped())[0]
    whole = wp.evaluate(Drifting(), "pointmass", **SMALL)
    notes, expected = (own.summary["benchmarks"]["pointmass"]["notes"] for own in (resumed, whole))
    assert notes == expected
    assert "in the first 27 contexts of pointmass: 0 of 216" in notes[0]


def test_a_run_that_saves_no_predictions_resumes_within_its_first_chunk(
    alone, same_results, monkeypatch, tmp_path
):
    monkeypatch.setenv("WAMPROBE_SHARD_SECONDS", "0")
    options = {**SMALL, "output": tmp_path, "save_predictions": False, "batch_size": 4}
    ids = alone.per_context["context_id"].to_pylist()
    with pytest.raises(KeyboardInterrupt):
        wp.evaluate(Drifting(stops_at=ids[9]), "pointmass", **options)
    result = wp.evaluate(Drifting(), "pointmass", **options)
    assert result.metadata["resumed_contexts"] == 8
    same_results(result, alone)
