"""Runs in a process of its own with four virtual CPU devices, which test_devices.py starts.

There arrays stay on their devices between programs, as they do on an accelerator.
"""

import collections
import contextlib
import ctypes
import os
import re
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax import metrics, stats
from wamprobe_jax.control import episodes
from wamprobe_jax.evaluation import evaluator, scorer, sizing
from wamprobe_jax.runtime.result import Result
from wamprobe_jax.simulation import generated

ARRAY = type(jnp.zeros(1))
FOLDER = Path(os.environ.get("ONE_DEVICE_RESULTS", ""))
RUN = {"contexts": 3500, "branches": 4, "horizon": 3, "bootstrap": 200, "permutations": 99}
PLAN = {"episodes": 6, "steps": 4, "candidates": 8, "horizon": 3, "references": "oracle"}


def step(params, state, action):
    return state.at[:2].add(params * action)


def mine(params=np.float32(0.06), **declared):  # noqa: B008
    return wp.from_jax(step, params=params, name="mine", **declared)


def evaluate(**options):
    return wp.evaluate([mine(), "noisy-linear"], "pointmass", **RUN, **options)


def plan(model=None, **options):
    return wp.mpc(model or mine(), "pointmass", **PLAN, **options)


@contextlib.contextmanager
def no_implicit_reads():
    """Fail on any read of a device's array but `jax.device_get`, and count those and the waits.

    JAX's own guard lets every read pass on a CPU. NumPy reads there through the buffer protocol,
    which an accelerator's arrays refuse, so it is taken from the type. The rest use `_value`.
    """
    counts, local = collections.Counter(), threading.local()
    value, get, wait = ARRAY._value, jax.device_get, jax.block_until_ready

    def guarded(array):
        if not getattr(local, "is_explicit", False):
            raise pytest.fail.Exception("implicit device-to-host transfer")
        return value.fget(array)

    def explicit(tree):
        counts["reads"] += any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree))
        local.is_explicit = True
        try:
            return get(tree)
        finally:
            local.is_explicit = False

    def counted(tree):
        counts["waits"] += 1
        return wait(tree)

    tp_as_buffer = ctypes.c_void_p.from_address(id(ARRAY) + 20 * ctypes.sizeof(ctypes.c_void_p))
    protocol, tp_as_buffer.value = tp_as_buffer.value, None
    try:
        with pytest.MonkeyPatch.context() as patch, jax.transfer_guard_device_to_host("disallow"):
            patch.setattr(ARRAY, "_value", property(guarded))
            patch.setattr(jax, "device_get", explicit)
            patch.setattr(jax, "block_until_ready", counted)
            yield counts
    finally:
        tp_as_buffer.value = protocol


@pytest.fixture
def guarded(monkeypatch):
    """Guards every chunk from its physics to its scores, and gives the counts of each."""
    run, by_chunk = evaluator.Evaluator.run, []

    def run_guarded(self, share):
        with no_implicit_reads() as counts:
            for stretch in run(self, share):
                by_chunk.append(dict(counts))
                counts.clear()
                yield stretch

    monkeypatch.setattr(evaluator.Evaluator, "run", run_guarded)
    return by_chunk


def record(monkeypatch, owner, name, look):
    """`look(result)` for each call of a function."""
    function, seen = getattr(owner, name), []

    def spy(*args, **kwargs):
        seen.append(look(result := function(*args, **kwargs)))
        return result

    monkeypatch.setattr(owner, name, spy)
    return seen


def rows_by_device(array, axis=0):
    return [shard.data.shape[axis] for shard in array.addressable_shards]


def test_a_run_is_spread_and_never_read_implicitly(guarded, monkeypatch, same_results):
    physics = record(monkeypatch, generated, "simulate_world", lambda made: made.arrays["futures"])
    models = record(monkeypatch, type(mine()), "predict_future", lambda p: p.future)
    scores = record(monkeypatch, scorer.score, "hasty", lambda scores: scores.faults)
    same_results(evaluate(), Result.load(FOLDER / "run"))
    assert len(guarded) == 1
    for arrays in (physics, models, scores):
        assert {tuple(rows_by_device(array)) for array in arrays} == {(875,) * 4}


def test_one_accelerator_waits_once_a_model_and_sizes_chunks_by_memory(guarded, monkeypatch):
    monkeypatch.setattr(scorer, "update_examples", lambda *_: None)
    sizes = record(monkeypatch, scorer.score, "hasty", lambda scores: len(scores.faults))
    # A context of noisy-linear counts 4 * (8 * 3 * 4 * 3 * D + 256) bytes, which for any D from 3
    # to 6 is 4 to 8 KiB. An eighth of this memory then holds 1,024 and not 2,048.
    monkeypatch.setattr(sizing, "device_memory", lambda: 2**26)
    with jax.default_device(jax.devices()[0]):
        found = evaluate(metrics="ade,fde,spearman").per_context
    np.testing.assert_allclose(found["ade"], Result.load(FOLDER / "run").per_context["ade"], 1e-4)
    assert sizes == [1024] * 8
    # Each chunk's two scores, its true returns and its phases. Only first calls are awaited.
    assert sum(map(collections.Counter, guarded), collections.Counter()) == {
        "reads": 4 * 4,
        "waits": 2,
    }


@pytest.mark.parametrize("read", [np.asarray, lambda x: float(x.sum()), lambda x: x.tolist()])
def test_the_guard_fails_on_a_planted_transfer(guarded, monkeypatch, read):
    record(monkeypatch, generated, "simulate_world", lambda made: read(made.arrays["futures"]))
    with pytest.raises(pytest.fail.Exception, match="implicit"):
        wp.evaluate(mine(), "pointmass", **{**RUN, "contexts": 8})


def test_a_model_tied_to_one_device_or_in_small_batches_still_runs(caplog):
    options = {**RUN, "contexts": 30, "metrics": "ade"}
    tied = mine(jax.device_put(np.float32(0.06), jax.devices()[2]))
    expected = Result.load(FOLDER / "run").per_context["ade"][:30]
    for model in (tied, mine(batch_limit=12), mine(compiled=False)):
        found = wp.evaluate(model, "pointmass", **options).per_context["ade"]
        np.testing.assert_allclose(found, expected, atol=1e-6)
    assert caplog.text.count("tied to one device") == 1


def test_episodes_are_spread(monkeypatch, same_results):
    played = record(monkeypatch, episodes.Player, "_record", lambda result: result[0][0])
    tied = mine(jax.device_put(np.float32(0.06), jax.devices()[2]))
    same_results(plan(tied), Result.load(FOLDER / "mpc"))
    assert [rows_by_device(states, axis=1) for states in played] == [[2] * 4] * 3


VALUES = np.random.default_rng(0).normal(size=(40, 4, 3, 2)).astype(np.float32)
X, KEY = VALUES[:, 0, 0], np.array([1, 2], np.uint32)
STATISTICS = {
    "bootstrap": lambda x: stats.bootstrap(0, x, resamples=399)[:3],
    "sign flips": lambda x: stats.sign_flip_test(0, x, resamples=399),
    "permutations": lambda x: stats.permutation_test(0, jnp.vdot, x, X[::-1], resamples=399),
    "ads null": lambda x: metrics.action_dependence_null(
        KEY, VALUES + x[:, None, None], VALUES, permutations=400
    ),
}


@pytest.mark.parametrize("name", STATISTICS)
def test_each_device_draws_a_quarter_of_the_resamples(name):
    with jax.default_device(jax.devices()[0]):
        alone = STATISTICS[name](X)
    programs = {id(program) for program in jax.devices()[0].client.live_executables()}
    spread = STATISTICS[name](X)
    for ours, theirs in zip(*map(jax.tree.leaves, (spread, alone)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    (text,) = (
        program.hlo_modules()[0].to_string()
        for program in jax.devices()[0].client.live_executables()
        if id(program) not in programs and len(program.local_devices()) == 4
    )
    # The partitioned program is what one device runs. It makes 100 of the 400 resamples' random
    # words, or 104 once aligned, and only their results are exchanged.
    lengths = {int(n) for shape in re.findall(r"u32\[([\d,]+)\]", text) for n in shape.split(",")}
    assert lengths & {100, 104}
    assert 400 not in lengths
    assert len(re.findall(r" all-(?:gather|reduce|to-all)\(", text)) == 1


@pytest.mark.parametrize(
    "statistic",
    [
        lambda: stats.bootstrap(0, X, strata=np.arange(40) % 2, resamples=99).low,
        lambda: stats.bootstrap(0, np.resize(X, 2**16), resamples=99).low,
        lambda: stats.welch_permutation_test(0, X[:20], X[20:], resamples=99),
        lambda: (
            stats.stratified_bootstrap(
                0,
                stats.probability_of_improvement,
                *X.reshape(2, 10, 4),
                resamples=99,
                replicates=True,
            ).replicates
        ),
    ],
    ids=["strata", "many rows", "two samples", "runs by tasks"],
)
def test_every_way_of_drawing_is_shared_among_devices(statistic):
    with jax.default_device(jax.devices()[0]):
        alone = statistic()
    np.testing.assert_allclose(statistic(), alone, atol=1e-5)


def test_statistics_stay_where_a_caller_puts_them():
    test, third = STATISTICS["sign flips"], jax.devices()[3]
    placed, expected = jax.device_put(X, third), test(X)
    for found in (
        test(placed),
        jax.jit(test)(placed),
        jax.jit(lambda x: test(X) + 0 * x[0])(placed),
    ):
        assert found.devices() == {third}
        np.testing.assert_allclose(found, expected, atol=1e-6)
    np.testing.assert_allclose(jax.vmap(test, 1)(X), expected, atol=1e-6)
