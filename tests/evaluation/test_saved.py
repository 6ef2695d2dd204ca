"""Scoring saved predictions."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax import metrics

RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.normal(size=(12, 4, 5, 3))
ARRAYS = {
    "predicted": TRUTH + RANDOM.normal(size=TRUTH.shape),
    "truth": TRUTH,
    "initial": RANDOM.normal(size=(12, 3)),
    "actions": RANDOM.normal(size=(12, 4, 5, 2)),
    "returns": RANDOM.normal(size=(12, 4)),
    "scores": RANDOM.normal(size=(12, 4)),
}
FRAMES = RANDOM.integers(0, 256, (3, 3, 2, 12, 14, 3), np.uint8)


def only(result):
    return next(iter(next(iter(result.summary["results"].values())).values()))


@pytest.fixture(scope="module")
def plain():
    return only(wp.score(**ARRAYS))


def test_arrays_score_as_the_kernels_do(plain):
    predicted, actions = ARRAYS["predicted"], ARRAYS["actions"]
    expected = {
        "ade": np.linalg.norm(predicted - TRUTH, axis=-1).mean(),
        "ads": metrics.action_dependence(predicted, actions).mean(),
        "cda": metrics.direction_cosine(predicted, TRUTH).mean(),
        "spearman": metrics.spearman(ARRAYS["scores"], ARRAYS["returns"]).mean(),
    }
    expected = {name: float(value) for name, value in expected.items()}
    assert {name: plain["metrics"][name]["mean"] for name in expected} == pytest.approx(
        expected, abs=1e-5
    )


def test_metrics_whose_inputs_are_missing_are_skipped_by_name():
    found = only(wp.score(predicted=TRUTH, truth=TRUTH, metrics="ade,ads,spearman,noop_error"))
    assert found["skipped"] == {
        "ads": "the data has no actions",
        "noop_error": "the data has no no_op branch",
        "spearman": "the data has no returns",
    }


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_files_and_shards_score_like_arrays(plain, tmp_path, save):
    save(tmp_path / "whole.npz", **{name: np.asfortranarray(a) for name, a in ARRAYS.items()})
    (tmp_path / "shards").mkdir()
    for name, rows in (("a", slice(5)), ("b", slice(5, None))):
        save(tmp_path / "shards" / name, **{key: a[rows] for key, a in ARRAYS.items()})
    whole, shards = wp.score(tmp_path / "whole.npz"), wp.score(tmp_path / "shards")
    assert only(whole) == only(shards) == plain
    assert whole.summary["benchmarks"] == shards.summary["benchmarks"]


def test_rows_are_matched_by_id(plain):
    ids, order = np.array(list("abcdefghijkl")), RANDOM.permutation(12)
    shuffled = {name: ARRAYS[name][order] for name in ("predicted", "scores")}
    assert only(wp.score(**ARRAYS | shuffled, context_ids=ids[order], truth_ids=ids)) == plain
    fewer = {name: array[1:] for name, array in shuffled.items()}
    failures = only(wp.score(**ARRAYS | fewer, context_ids=ids[order][1:], truth_ids=ids))[
        "failures"
    ]
    assert [(f["context_id"], f["kind"]) for f in failures] == [(ids[order[0]], "missing")]


def test_samples_masks_and_large_offsets():
    samples = (
        1e7 + TRUTH[:, None] + np.array([0.25, 0.5, 0.75])[None, :, None, None, None] * [1, 0, 0]
    )
    valid = np.ones(TRUTH.shape[:3], bool)
    valid[:, 1, 3:] = valid[0, 2] = False
    truth, samples = (
        np.where(valid[..., None], 1e7 + TRUTH, np.nan),
        np.where(valid[:, None, ..., None], samples, np.nan),
    )
    found = only(
        wp.score(predicted=samples, truth=truth, valid=valid, metrics="ade,best_of_samples")
    )
    assert found["metrics"]["ade"]["seeds"]["means"] == pytest.approx([0.25, 0.5, 0.75], abs=1e-5)
    assert found["metrics"]["best_of_samples"]["mean"] == pytest.approx(0.25, abs=1e-5)


def test_padding_and_offsets_change_nothing(plain):
    valid = np.ones(TRUTH.shape[:3], bool)
    valid[:, 0] = False
    found = [
        only(
            wp.score(
                **{k: np.where(valid[..., None], ARRAYS[k], pad) for k in ("predicted", "truth")},
                valid=valid,
                metrics="ade",
            )
        )
        for pad in (0, 1e9)
    ]
    assert found[0] == found[1]
    far = {name: 1e7 + ARRAYS[name] for name in ("scores", "returns")}
    for name, entry in only(wp.score(**ARRAYS | far, metrics="spearman,top1_regret"))[
        "metrics"
    ].items():
        assert entry["mean"] == pytest.approx(plain["metrics"][name]["mean"], abs=1e-5)
    valid = np.broadcast_to([True, False], FRAMES.shape[:3])
    padded = [np.where(valid[..., None, None, None], FRAMES / 255, pad) for pad in (0, -1, 255)]
    found = [
        only(wp.score(predicted=f[::-1], truth=f, valid=valid, metrics="psnr")) for f in padded
    ]
    assert found[0] == found[1] == found[2]


def test_episodes_are_resampled_whole():
    predicted = TRUTH + np.repeat([0.1, 0.2, 0.7], 4)[:, None, None, None]
    widths = [
        np.ptp(
            only(wp.score(predicted=predicted, truth=TRUTH, metrics="ade", episodes=episodes))[
                "metrics"
            ]["ade"]["ci"]
        )
        for episodes in (None, np.repeat([0, 1, 2], 4))
    ]
    assert widths[1] > 2 * widths[0]


def test_pixels_on_any_shared_scale_and_latents():
    options = {"metrics": "psnr,cda,ade"}
    found = [
        only(wp.score(predicted=scale(FRAMES[::-1]), truth=scale(FRAMES), **options))["metrics"][
            "psnr"
        ]["mean"]
        for scale in (np.asarray, np.float32, lambda x: x / 255, lambda x: x / 127.5 - 1)
    ]
    expected = np.minimum(metrics.psnr(FRAMES[::-1], FRAMES, data_range=255), 100).mean()
    assert found == pytest.approx([expected] * 4, rel=1e-5)
    latents = only(wp.score(**ARRAYS, future="latents", metrics="feature_ade,ade,goal_spearman"))
    assert latents["metrics"]["feature_ade"]["unit"] == "latents of model"
    assert list(latents["skipped"]) == ["ade"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"predicted": TRUTH.swapaxes(1, 2)}, "K and H axes look swapped"),
        ({"predicted": TRUTH[..., :2]}, r"\[N, K, H, D\] = \(12, 4, 5, 3\), not \(12, 4, 5, 2\)"),
        ({"returns": ARRAYS["returns"].T}, "returns must be.*N and K axes look swapped"),
        ({"truth": None}, "lack truth"),
        ({"truth": TRUTH * np.nan}, "truth is not finite in context 0"),
        ({"truth": TRUTH[:0]}, "empty"),
        ({"context_ids": np.zeros(12, int)}, r"repeats \['0'\]"),
        ({"valid": np.broadcast_to(np.arange(5) != 2, (12, 4, 5))}, "has a gap"),
        ({"contexts": 5}, "select from a --benchmark"),
    ],
)
def test_wrong_arrays_are_named(changes, message):
    with pytest.raises(wp.InputError, match=message):
        wp.score(**ARRAYS | changes)


def test_wrong_frames_are_named():
    with pytest.raises(wp.InputError, match=r"predicted in \[0, 1\] and truth in \[0, 255\]"):
        wp.score(predicted=FRAMES / 255, truth=FRAMES)
    with pytest.raises(wp.InputError, match="channels look to come first"):
        wp.score(predicted=np.moveaxis(FRAMES, -1, -3), truth=FRAMES)


def test_swapped_axes_of_equal_size_get_a_warning(caplog):
    wp.score(predicted=TRUTH[:, :, :4].swapaxes(1, 2), truth=TRUTH[:, :, :4], metrics="ade")
    assert "K and H axes swapped" in caplog.text


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_bad_files_are_refused_and_never_run(tmp_path):
    trap = Trap(tmp_path / "sprung")
    np.savez(tmp_path / "objects.npz", predicted=np.array([trap]), truth=TRUTH)
    (tmp_path / "pickle.npz").write_bytes(pickle.dumps(trap))
    np.savez(tmp_path / "misnamed.npz", predictions=TRUTH, truth=TRUTH)
    np.savez(tmp_path / "whole.npz", **ARRAYS)
    content = (tmp_path / "whole.npz").read_bytes()
    (tmp_path / "cut.npz").write_bytes(content[:5000])
    (tmp_path / "flipped.npz").write_bytes(content[:5000] + b"\xff\x00" + content[5002:])
    messages = {
        "objects": "pickled",
        "pickle": "is a pickle",
        "misnamed": "Did you mean 'predicted'",
        "cut": "cut",
        "flipped": "CRC",
        "absent": "no predictions",
    }
    for name, message in messages.items():
        with pytest.raises(wp.InputError, match=message):
            wp.score(tmp_path / f"{name}.npz")
    assert not trap.path.exists()


def test_an_outside_model_is_scored_against_the_benchmark(on_pointmass):
    suite, rows, places = (
        wp.suite("pointmass", contexts=32),
        RANDOM.permutation(32),
        np.roll(np.arange(8), 3),
    )
    saved = {
        "predicted": np.broadcast_to(suite.history[rows, -1][:, None, None], suite.futures.shape),
        "actions": suite.actions[rows][:, places],
        "context_ids": suite.contexts.ids[rows],
        "branch_ids": places,
    }
    options = {"benchmark": "pointmass", "contexts": 32, "metrics": "ade,top1_regret"}
    assert (
        only(wp.score(**saved, **options))["metrics"]
        == on_pointmass("copy-last", metrics=options["metrics"])[1]["metrics"]
    )
    sparse = saved | {
        "predicted": suite.futures[rows][:, places][:, :, 3::4],
        "steps": np.array([4, 8, 12]),
    }
    assert only(wp.score(**sparse, **options))["metrics"]["ade"]["mean"] == 0
    with pytest.raises(wp.InputError, match="not the benchmark's"):
        wp.score(**saved, **options, seed=1)


def test_a_run_scores_again_to_the_same_numbers_with_no_model_or_simulator(tmp_path):
    options = {"contexts": 32, "metrics": "ade,ads,spearman,afcc,prefix_consistency", "seed": 3}
    result = wp.evaluate(
        ["noisy-linear", "random-scorer"], "pointmass", output=tmp_path / "run", **options
    )
    script = """
import sys
for name in ("wamprobe_jax.toysim", "wamprobe_jax.models.baselines", "torch", "mujoco"):
    sys.modules[name] = None
import wamprobe_jax as wp
wp.score("run/predictions", output="again")
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    again = wp.Result.load(tmp_path / "again")
    assert (again.summary, again.comparisons) == (result.summary, result.comparisons)
    assert list(only(wp.score(tmp_path / "run", metrics="fde"))["metrics"]) == ["fde"]
