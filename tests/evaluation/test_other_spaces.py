"""Models that predict pixels or latents."""

import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio

import wamprobe_jax as wp
from wamprobe_jax.toysim.tracker import make_tracker

SMALL = {"contexts": 8, "branches": 4, "horizon": 4, "bootstrap": 200, "permutations": 200}


def means(result, model):
    found = result.summary["results"]["blockpush"][model]["metrics"]
    return {name: entry["mean"] for name, entry in found.items()}


def thumbnail(frames):
    return np.asarray(frames)[:, ::8, ::8].reshape(len(frames), -1)


@pytest.fixture(scope="module")
def pixels(tmp_path_factory):
    models = ["pixel-oracle", "pixel-noisy", "pixel-action-agnostic", "pixel-copy-last"]
    folder = tmp_path_factory.mktemp("pixels")
    return wp.evaluate(models, "blockpush", extractor=thumbnail, output=folder, **SMALL)


def test_good_looking_frames_can_ignore_the_action(pixels):
    still, noisy = means(pixels, "pixel-copy-last"), means(pixels, "pixel-noisy")
    assert still["ssim"] > noisy["ssim"]
    assert (still["cda"], still["spearman"]) == (0, 0)
    assert noisy["cda"] > 0.9
    assert still["moving_region_error"] > 5 * noisy["moving_region_error"]
    assert not {"ssim", "psnr"} & {row["metric"] for row in pixels.comparisons["comparisons"]}


def test_the_tracker_reports_its_own_error(pixels):
    oracle = means(pixels, "pixel-oracle")
    assert 0 < oracle["ade"] < 0.002
    # XLA fuses the two sums with different neighbours, which can change a last bit.
    assert oracle["readout_error"] == pytest.approx(oracle["ade"], rel=1e-6)
    assert oracle["feature_ade"] == 0
    assert oracle["goal_spearman"] == oracle["goal_spearman_ceiling"] > 0.3
    assert oracle["spearman"] == oracle["spearman_ceiling"] > 0.9
    assert len(pixels.examples["examples"]["blockpush"]["pixel-oracle"]["worst"]["strips"]) == 3


def test_psnr_is_the_mean_over_frames_of_scikit_image(pixels):
    suite = wp.suite("blockpush", contexts=8, branches=4, horizon=4)
    truth, last = (
        suite.future_frames("front", (64, 64), range(1, 5)),
        suite.history_frames("front", (64, 64))[:, -1],
    )
    with np.errstate(divide="ignore"):
        values = [
            min(100, peak_signal_noise_ratio(truth[i], last[i[0]])) for i in np.ndindex(8, 4, 4)
        ]
    assert means(pixels, "pixel-copy-last")["psnr"] == pytest.approx(np.mean(values), rel=1e-4)


def test_learned_distances_record_their_extractor(pixels):
    found = pixels.summary["results"]["blockpush"]["pixel-copy-last"]["metrics"]
    for name in ("perceptual_distance", "frechet_distance"):
        assert found[name]["unit"].startswith("thumbnail@")
        assert means(pixels, "pixel-oracle")[name] == pytest.approx(0, abs=1e-4)
        assert found[name]["mean"] > 1e-4


def test_saved_pixel_predictions_score_the_same(pixels):
    assert (
        wp.score(pixels.folder, extractor=thumbnail).summary["results"] == pixels.summary["results"]
    )


def test_users_own_readouts_are_used():
    task = wp.suite("blockpush", contexts=1).task
    track = make_tracker(task)

    def shifted(frames, initial):
        return track(frames, initial) + 0.5

    def backwards(frames, initial):
        return -task.layout.evaluate(task.reward, np.asarray(track(frames, initial)), np)

    options = {"metrics": "readout_error,spearman,feature_ade", **SMALL}
    result = wp.evaluate(
        "pixel-oracle",
        "blockpush",
        tracker=shifted,
        reward=backwards,
        features=thumbnail,
        **options,
    )
    assert means(result, "pixel-oracle")["readout_error"] == pytest.approx(1, abs=0.005)
    assert means(result, "pixel-oracle")["spearman"] < -0.9
    assert set(result.summary["settings"]["readouts"]) == {"tracker", "reward", "features"}
    with pytest.raises(wp.InputError, match="must return the shape"):
        wp.evaluate("pixel-oracle", "blockpush", tracker=lambda frames, initial: initial, **options)


def test_frames_on_the_wrong_scale_are_named():
    class Bright(wp.Model):
        capabilities = wp.Capabilities("bright", future="pixels", inputs=("pixels",))

        def predict_future(self, request):
            last = request.observation.frames["front"][:, -1].astype(np.float32)
            future = np.broadcast_to(last[:, None, None, None], (len(last), 1, 4, 4, 64, 64, 3))
            return wp.Predictions(request.context_ids, request.branch_ids, future)

    found = wp.evaluate(Bright(), "blockpush", metrics="psnr", **SMALL).summary["results"][
        "blockpush"
    ]["bright"]
    assert [failure["kind"] for failure in found["failures"]] == ["pixel_range"] * 8


def test_latents_are_judged_in_their_own_space_and_through_a_probe(tmp_path):
    result = wp.evaluate(
        ["latent-oracle", "latent-action-agnostic"], "blockpush", output=tmp_path, **SMALL
    )
    oracle, blind = means(result, "latent-oracle"), means(result, "latent-action-agnostic")
    assert (oracle["cda"], oracle["feature_ade"]) == pytest.approx((1, 0), abs=1e-4)
    assert oracle["spearman"] == oracle["goal_spearman"] > 0.5
    assert oracle["ade"] == pytest.approx(oracle["readout_error"], rel=0.01)
    assert oracle["ade"] < 0.005 < blind["ade"]
    assert (blind["cda"], blind["spearman"]) == (0, 0)
    compared = {row["metric"] for row in result.comparisons["comparisons"]}
    assert "ade" in compared
    assert "feature_ade" not in compared
    assert wp.score(tmp_path).summary["results"] == result.summary["results"]


@pytest.mark.integration
def test_dinov2_distance_on_the_real_weights():
    pytest.importorskip("transformers")
    options = {"contexts": 2, "branches": 2, "horizon": 2, "metrics": "dinov2_distance"}
    result = wp.evaluate(["pixel-oracle", "pixel-action-agnostic"], "blockpush", **options)
    assert means(result, "pixel-oracle")["dinov2_distance"] < 1e-6
    entry = result.summary["results"]["blockpush"]["pixel-action-agnostic"]["metrics"][
        "dinov2_distance"
    ]
    assert entry["mean"] > 1e-3
    assert entry["unit"].startswith("facebook/dinov2-small@")


def test_a_readout_that_no_metric_needs_is_not_called():
    def refuse(*inputs):
        raise AssertionError

    options = {"contexts": 3, "branches": 2, "horizon": 2, "save_branches": False}
    readouts = {"tracker": refuse, "features": refuse, "reward": refuse}
    result = wp.evaluate("pixel-oracle", "pointmass", metrics="psnr", **readouts, **options)
    assert result.scalars() == {"pointmass/pixel-oracle/psnr": 100}
