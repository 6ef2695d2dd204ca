import numpy as np
import pytest
from scipy import linalg
from scipy.spatial.distance import cosine
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from wamprobe_jax import metrics

RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.integers(0, 256, (20, 27, 3), np.uint8)
FRAMES = {
    "unrelated": (RANDOM.integers(0, 256, TRUTH.shape, np.uint8), TRUTH),
    "noisy": (np.uint8(np.clip(TRUTH + RANDOM.normal(0, 8, TRUTH.shape), 0, 255)), TRUTH),
    "bright and flat": tuple(RANDOM.integers(253, 256, (2, *TRUTH.shape), np.uint8)),
}


@pytest.mark.parametrize("case", FRAMES)
def test_psnr_and_ssim_equal_scikit_image_on_integer_frames(case):
    predicted, truth = FRAMES[case]
    expected = structural_similarity(
        predicted,
        truth,
        data_range=255,
        channel_axis=-1,
        gaussian_weights=True,
        use_sample_covariance=False,
    )
    assert metrics.ssim(predicted, truth, data_range=255) == pytest.approx(expected, abs=1e-5)
    expected = peak_signal_noise_ratio(truth, predicted, data_range=255)
    assert metrics.psnr(predicted, truth, data_range=255) == pytest.approx(expected, abs=1e-4)


def test_equal_frames_and_small_frames():
    assert metrics.psnr(TRUTH, TRUTH, data_range=255) == np.inf
    assert metrics.psnr(TRUTH, TRUTH, data_range=255, cap=100.0) == 100
    assert np.isnan(metrics.moving_region_error(TRUTH, TRUTH, TRUTH, data_range=255))
    with pytest.raises(ValueError, match="at least 11 by 11"):
        metrics.ssim(TRUTH[:8], TRUTH[:8], data_range=255)


def test_pooled_change_is_a_block_mean():
    frame, reference = FRAMES["unrelated"][0][:16, :24], TRUTH[:16, :24]
    blocks = ((frame.astype(float) - reference) / 255).reshape(4, 4, 4, 6, 3).mean((1, 3))
    found = metrics.pooled_change(frame, reference, data_range=255, grid=4)
    np.testing.assert_allclose(found, blocks.transpose(2, 0, 1).ravel(), atol=1e-6)


def test_learned_distances_equal_scipy():
    a, b = (
        RANDOM.normal(size=(50, 6)),
        0.3 + RANDOM.normal(size=(70, 6)) @ RANDOM.normal(size=(6, 6)),
    )
    ca, cb = np.cov(a.T), np.cov(b.T)
    expected = ((a.mean(0) - b.mean(0)) ** 2).sum() + np.trace(
        ca + cb - 2 * linalg.sqrtm(ca @ cb).real
    )
    assert metrics.frechet_distance(a, b) == pytest.approx(expected, rel=1e-4)
    assert metrics.frechet_distance(a[:4], a[:4]) == pytest.approx(0, abs=1e-4)
    assert metrics.perceptual_distance(a[0], b[0]) == pytest.approx(cosine(a[0], b[0]), abs=1e-6)
