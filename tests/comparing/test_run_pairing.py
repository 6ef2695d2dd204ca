"""What pairs with what: saved predictions, and datasets beside their generated benchmarks."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.datasets import write_dataset
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.saved.truth_hashes import truth_hashes
from wamprobe_jax.runtime.config import resolve
from wamprobe_jax.storage.user_arrays import in_memory

N = 12
TRUTH = np.random.default_rng(0).normal(size=(N, 3, 5, 1))
IDS = np.array([f"c{n}" for n in range(N)])
ERRORS = np.linspace(0.1, 1.2, N)


def save(path, scale, rows=slice(None), **changes):
    """Predictions whose `ade` in each context is `scale` times `ERRORS`."""
    predicted = TRUTH + scale * ERRORS[:, None, None, None]
    arrays = {"predicted": predicted, "truth": TRUTH, "context_ids": IDS, **changes}
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **{name: own[rows] for name, own in arrays.items() if own is not None})
    return path


def ade(a, b):
    (row,) = wp.compare(a, b, metrics="ade").comparisons
    return row


def test_folders_pair_whatever_their_order_shares_and_precision(tmp_path):
    save(tmp_path / "a.1/0.npz", 1, slice(5))
    save(tmp_path / "a.1/1.npz", 1, slice(5, None))
    save(tmp_path / "b/predictions/all.npz", 3, slice(None, None, -1), truth=np.float32(TRUTH))
    row = ade(tmp_path / "a.1", tmp_path / "b/predictions")
    assert (row["a"], row["b"], row["n"]) == ("a.1", "b", N)
    assert row["difference"] == pytest.approx(2 * ERRORS.mean(), rel=1e-5)
    # Pairing the wrong rows would keep the mean, and change the spread.
    assert row["effect_size"] == pytest.approx(ERRORS.mean() / ERRORS.std(ddof=1), rel=1e-4)


def test_an_offline_run_does_not_pair_with_a_closed_loop():
    samples = Path(__file__).parent.parent / "formats/v1"
    with pytest.raises(InputError, match="only one of them is a closed-loop run"):
        wp.compare(samples / "run", samples / "mpc")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"truth": TRUTH[::-1]}, "different values of truth"),
        ({"context_ids": None}, "context ids differ"),
        pytest.param({"rows": slice(8)}, "12 and 8 contexts", marks=pytest.mark.integration),
        ({"episodes": IDS}, "only one of them holds episodes"),
        ({"truth": None}, r"In .*b\.npz: .*lack truth.*run `score` first"),
    ],
)
def test_other_truth_is_refused_by_name(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        ade(save(tmp_path / "a.npz", 1), save(tmp_path / "b.npz", 1, **changes))


def test_large_values_are_hashed_with_the_digits_that_are_scored():
    a, b = (truth_hashes(in_memory({"truth": 1e9 + sign * TRUTH}), IDS) for sign in (1, -1))
    assert np.array_equal(np.float32(1e9 + TRUTH), np.float32(1e9 - TRUTH))
    assert a["truth"] != b["truth"]


@pytest.mark.integration
def test_files_of_seeds_are_not_silently_taken_for_more_contexts(tmp_path, caplog):
    save(tmp_path / "shares/0.npz", 1, slice(6), context_ids=None)
    save(tmp_path / "shares/1.npz", 1, slice(6, None), context_ids=None)
    wp.score(tmp_path / "shares", metrics="ade")
    assert "repeat one truth" not in caplog.text
    for seed in (2, 4):
        save(tmp_path / f"seeds/{seed}.npz", seed, context_ids=None)
    wp.score(tmp_path / "seeds", metrics="ade")
    assert "repeat one truth" in caplog.text


@pytest.mark.integration
def test_a_pattern_or_a_folder_of_folders_gives_seeds(tmp_path):
    base = save(tmp_path / "base.npz", 1)
    for seed in (2, 4):
        save(tmp_path / f"seeds/{seed}/all.npz", seed)
    for side in (tmp_path / "seeds", f"{tmp_path}/seeds/*/*.npz"):
        found = wp.compare(base, side, metrics="ade")
        assert found.document["test"] == "crossed bootstrap"
        assert found.comparisons[0]["difference"] == pytest.approx(2 * ERRORS.mean(), rel=1e-5)


@pytest.mark.integration
def test_a_runs_predictions_compare_as_the_run_does(tmp_path):
    for model in ("oracle", "copy-last"):
        wp.evaluate(model, "pointmass", contexts=N, metrics="ade", output=tmp_path / model)
        shutil.copytree(tmp_path / model / "predictions", tmp_path / "sent" / model)
    sent = ade(tmp_path / "sent/oracle", tmp_path / "sent/copy-last")
    assert sent == ade(tmp_path / "oracle", tmp_path / "copy-last")
    assert sent["difference"] > 0


def built(folder, **options):
    config = resolve(benchmark={"source": "pointmass", "name": "mine"}, **options).benchmark[0]
    write_dataset(load_benchmark(config), folder)
    return folder


def on(benchmark, **options):
    return wp.evaluate("noisy-linear", benchmark, metrics="ade", **options)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return built(tmp_path_factory.mktemp("data"), contexts=2 * N, split="train,test")


@pytest.mark.parametrize("contexts", [N, pytest.param(6, marks=pytest.mark.integration)])
def test_a_dataset_pairs_with_its_generated_benchmark(dataset, contexts):
    stored, generated = on(dataset, contexts=contexts), on("pointmass", contexts=contexts)
    for row in (ade(stored, generated), ade(generated, stored)):
        assert (row["n"], row["changed_most"]) == (contexts, [])
    assert "from a dataset" in wp.compare(stored, generated).document["notes"][-1]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("stored", "generated", "message"),
    [
        ({}, {"seed": 1}, "seed is 0 against 1"),
        ({}, {"contexts": 6}, "contexts is 12 against 6"),
        ({"branches": 4}, {"branches": 4}, "all their stored branches"),
        ({"horizon": 6}, {"horizon": 6}, "all their stored branches"),
    ],
)
def test_another_selection_does_not_pair(dataset, stored, generated, message):
    world = {"source": "pointmass", "name": "mine"}
    with pytest.raises(InputError, match=message):
        ade(on(dataset, **stored), on(world, **{"contexts": N, **generated}))
