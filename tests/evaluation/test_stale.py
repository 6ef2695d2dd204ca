"""Whatever changes behind a fingerprint's back, no old answer is served."""

import dataclasses
import shutil
import subprocess
import sys

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.core import caches, recheck
from wamprobe_jax.simulation.generated import GeneratedBenchmark
from wamprobe_jax.storage.archives import read_archive, write_archive

HASHED = {"provenance": wp.Provenance(checkpoint_hash="never changes")}
ENDS = 9
"""The contexts, of 32, that start furthest along one of the 5 coordinates. One does so twice."""
SAME_SCORES = {"rtol": 1e-6, "atol": 1e-7}


def record(result):
    return result.metadata["models"]["pointmass"]["mine"]


def ade(result):
    return result.per_context["ade"].to_numpy()


def shifted(request, future):
    return future + 0.01


def random_change(rng, starts):
    """One to the future: large or small, at any steps, in any coordinate, for some contexts."""
    size, column = rng.choice([-1, 1]) * 10 ** rng.uniform(-4, 0), rng.integers(2)
    first_step, branch = rng.choice([0, rng.integers(12), 11]), rng.choice([None, 3])
    axis, sign = rng.integers(5), rng.choice([-1, 1])
    # From every context down to the single one that lies furthest out.
    threshold = np.sort(sign * starts[:, axis])[rng.choice([0, rng.integers(32), 31])]

    def alter(request, future):
        is_changed = sign * request.observation.states[:, -1, axis] >= threshold
        branches = slice(None) if branch is None else branch
        future[is_changed, :, branches, first_step:, column] += size
        return future

    return alter


def drawn(request, future):
    return future + 0.01 * (request.seeds / 2**32)[:, :, None, None, None]


def drawn_by_batch(request, future):
    return future + 0.01 * np.random.default_rng(request.seeds[0]).random(future.shape)


KINDS = {
    "plain": (lambda request, future: future, {}),
    "small calls": (lambda request, future: future, {"batch_limit": 3}),
    "stochastic": (drawn, {"stochastic": True}),
    "one seed a batch": (drawn_by_batch, {"stochastic": True, "seeding": "batch"}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_that_changes_in_random_ways_never_gets_an_old_answer(
    kind, integrator, on_pointmass, tmp_path, caplog
):
    (base, declared), rng = KINDS[kind], np.random.default_rng(list(KINDS).index(kind))
    starts = np.asarray(wp.suite("pointmass", contexts=32).initial)

    def scored(change, **options):
        model = integrator(lambda r, future: change(r, base(r, future)), **HASHED, **declared)
        return on_pointmass(model, metrics="ade", bootstrap=8, **options)[0]

    stored, places = tmp_path / "stored", {"cache": "cache", "output": "run"}
    old = scored(lambda r, future: future, **{k: stored / name for k, name in places.items()})
    for trial in range(9):
        own = shutil.copytree(stored, tmp_path / str(trial))
        used = [["cache"], ["output"], ["cache", "output"]][trial % 3]
        change, options = random_change(rng, starts), {key: own / places[key] for key in used}
        caplog.clear()
        result, fresh = scored(change, **options), scored(change)
        assert not np.array_equal(ade(fresh), ade(old))
        np.testing.assert_array_equal(ade(result), ade(fresh))
        assert (record(result)["reused"], "are stale" in caplog.text) == (0, True)
    # What replaced the stale entries is reused in its turn.
    again = scored(change, **options, batch_size=7)
    np.testing.assert_allclose(ade(again), ade(fresh), **SAME_SCORES)
    assert record(again)["reused"] == 32


@pytest.fixture
def scored(integrator, on_pointmass):
    def evaluate(alter=None, declared=(), **options):
        model = integrator(alter, **HASHED, **dict(declared))
        return on_pointmass(model, metrics="ade", bootstrap=8, **options)[0]

    return evaluate


def test_reuse_is_announced_and_costs_a_few_contexts(scored, tmp_path, caplog):
    scored(cache=tmp_path)
    assert not caplog.text
    found = record(scored(cache=tmp_path))
    assert (found["reused"], found["rechecked"], found["predicted"]) == (32, ENDS, 0)
    assert f"Reused 32 stored predictions of mine on pointmass. {ENDS} were" in caplog.text


def test_a_change_in_a_late_batch_undoes_the_reuse_of_the_earlier_ones(scored, tmp_path):
    sizes = {"batch_size": 8, "cache": tmp_path / "cache", "output": tmp_path / "run"}
    scored(**sizes)
    asked = []
    scored(lambda request, future: asked.extend(request.context_ids) or future, **sizes)
    unchecked = next(own for n in range(8) if (own := f"pointmass-test-{n}") not in asked)

    def alter(request, future):
        is_late = [int(own.rpartition("-")[2]) >= 24 for own in request.context_ids]
        future[is_late | (request.context_ids == unchecked)] += 0.01
        return future

    result = scored(alter, **sizes)
    np.testing.assert_allclose(ade(result), ade(scored(alter)), **SAME_SCORES)
    np.testing.assert_allclose(ade(wp.score(tmp_path / "run")), ade(result), **SAME_SCORES)
    assert (record(result)["reused"], record(result)["predicted"]) == (0, 32)


def test_a_stale_cache_does_not_cost_a_run_its_own_predictions(scored, tmp_path):
    scored(declared={"batch_limit": 8}, output=tmp_path / "run", max_seconds=1e-6)
    scored(shifted, {"batch_limit": 8}, cache=tmp_path / "cache")
    result = scored(None, {"batch_limit": 8}, output=tmp_path / "run", cache=tmp_path / "cache")
    assert (record(result)["reused"], record(result)["predicted"]) == (8, 24)
    assert ade(result).max() < 1e-6


def test_one_stale_part_among_good_ones_is_found(scored, tmp_path):
    """As when two runs of a sweep, with one fingerprint, write to a cache at the same time."""
    for alter, name in ((None, "mine"), (shifted, "theirs")):
        scored(alter, {"batch_limit": 1}, cache=tmp_path / name)
    mine, theirs = (sorted((tmp_path / name).glob("*/*.npz"))[5] for name in ("mine", "theirs"))
    mine.unlink()
    shutil.copy(theirs, mine.parent)
    assert ade(scored(None, {"batch_limit": 1}, cache=tmp_path / "mine")).max() < 1e-6


def test_other_inputs_for_a_single_context_drop_the_predictions(scored, tmp_path, monkeypatch):
    scored(lambda request, future: 0 * future, cache=tmp_path)
    generate = GeneratedBenchmark._generate

    def with_another_policy(*arguments, **options):
        suite = generate(*arguments, **options)
        actions = np.array(suite.actions)
        actions[13, 1, -1] += 0.01
        return dataclasses.replace(suite, actions=actions)

    monkeypatch.setattr(GeneratedBenchmark, "_generate", with_another_policy)
    assert record(scored(lambda request, future: 0 * future, cache=tmp_path))["reused"] == 0


@pytest.mark.parametrize(("change", "reused"), [(0, 32), (1e-4, 0)])
def test_the_rounding_of_a_smaller_batch_neither_drops_an_entry_nor_hides_a_change(
    scored, tmp_path, change, reused
):
    def of_low_precision(request, future, change=0):
        return future + 1e-4 * len(request.context_ids) + change

    scored(of_low_precision, cache=tmp_path)
    result = scored(lambda *inputs: of_low_precision(*inputs, change), cache=tmp_path)
    assert record(result)["reused"] == reused


def test_the_last_bits_of_another_device_keep_an_entry(scored, tmp_path):
    scored(cache=tmp_path)
    result = scored(lambda request, future: np.nextafter(future, 2), cache=tmp_path)
    assert (record(result)["reused"], record(result)["rechecked"]) == (32, ENDS)


def test_a_model_that_now_fails_gets_no_old_answer_and_loses_none(scored, tmp_path):
    scored(output=tmp_path)
    assert scored(lambda request, future: 1 / 0, output=tmp_path).failure_count == 32
    assert wp.score(tmp_path).failure_count == 32
    assert record(scored(output=tmp_path))["reused"] == 32


@pytest.mark.parametrize(("alter", "reused"), [(None, 32), (shifted, 0)])
def test_parts_of_the_first_release_are_checked_too(scored, tmp_path, alter, reused):
    scored(cache=tmp_path)
    (path,) = tmp_path.glob("*/*.npz")
    arrays = read_archive(path, key=path.parent.name)
    del arrays["input_sketch"]
    write_archive(path.with_stem(path.stem[:-9]), arrays, key=path.parent.name)
    path.unlink()
    assert record(scored(alter, cache=tmp_path))["reused"] == reused


def test_a_cache_named_in_python_stays_within_the_limit(scored, tmp_path, monkeypatch):
    scored(cache=tmp_path)
    (first,) = caches.entries({"predictions": tmp_path})
    monkeypatch.setenv("WAMPROBE_CACHE_BYTES", str(1.5 * first.size))
    scored(cache=tmp_path, seed=1)
    (left,) = caches.entries({"predictions": tmp_path})
    assert left.path != first.path


@pytest.mark.parametrize(
    ("stored", "live", "differs"),
    [
        ([[1000.0, 0.001], [1000.5, 0.002]], [[1000.0, 0.001], [1000.5, 0.00201]], True),
        ([[1000.0], [1000.5]], [[1000.01], [1000.5]], True),
        ([[1.0, 1e-9], [2.0, 2e-9]], [[1.0, 3e-9], [2.0, 0.0]], False),
        ([[1.0, np.nan]], [[1.0000001, np.nan]], False),
        ([[1.0, np.nan]], [[1.0, 2.0]], True),
        ([[1.0, 2.0]], [[1.0, np.inf]], True),
        ([[1.0, 2.0]], [[1.0, 2.0, 3.0]], True),
    ],
)
def test_units_and_offsets_hide_no_change(stored, live, differs):
    assert recheck.gap({"x": np.float32(stored)}, {"x": np.float32(live)}).differs == differs


@pytest.mark.parametrize(("pixels", "levels", "differs"), [(1, 1, 0), (1, 2, 1), (500, 1, 1)])
def test_frames_may_differ_only_by_the_rounding_of_a_rare_pixel(pixels, levels, differs):
    stored = np.full((1, 10_000), 100, np.uint8)
    live = stored - np.uint8(levels) * (np.arange(10_000) < pixels)[None]
    assert recheck.gap({"x": stored}, {"x": live}).differs == differs


def test_a_sketch_passes_over_last_bits_and_notices_any_one_entry():
    rng = np.random.default_rng(0)
    stored = rng.normal(size=(200, 8, 12, 4)).astype(np.float32)
    rounded = np.nextafter(stored, rng.choice(np.float32([-9, 9]), stored.shape))
    changed = stored.reshape(200, -1).copy()
    changed[np.arange(200), rng.integers(changed.shape[1], size=200)] += 2e-3
    sketches = (recheck.sketch([own])[:, None] for own in (stored, rounded, changed))
    for old, same, other in zip(*sketches, strict=True):
        assert not recheck.sketches_differ(old, same)
        assert recheck.sketches_differ(old, other)


@pytest.mark.integration
def test_a_python_program_with_an_output_folder_is_told_of_reuse():
    program = (
        "import tempfile, wamprobe_jax as wp\n"
        "with tempfile.TemporaryDirectory() as folder:\n"
        "  for _ in 'ab':\n"
        "    wp.evaluate('copy-last', 'pointmass', contexts=32, metrics='ade', output=folder)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("Reused 32 stored predictions")) == (0, 1)
