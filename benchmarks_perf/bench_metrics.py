"""The ranking kernels beside SciPy, and SSIM beside scikit-image and torchmetrics.

python benchmarks_perf/bench_metrics.py
"""

import sys

import jax
import numpy as np
import torch
from scipy import stats
from skimage.metrics import structural_similarity
from timing import Ratio, hardware_line, print_ratios, time_rounds
from torchmetrics.functional.image import structural_similarity_index_measure

from wamprobe_jax import metrics

RANDOM = np.random.default_rng(0)
CONTEXTS, LOOPED = 100_000, 2_000


def ratio(work, beside, ours, theirs, target=None):
    timings = time_rounds({"ours": ours, "theirs": theirs}, rounds=5)
    np.testing.assert_allclose(timings["ours"].result, timings["theirs"].result, atol=1e-5)
    return Ratio(work, beside, timings["ours"].seconds, timings["theirs"].seconds, target)


def ranking_ratios(name, one, vectorised, size):
    scores, returns = RANDOM.normal(size=(2, size, 8)).round(1).astype(np.float32)
    kernel, few = getattr(metrics, name), (scores[:LOOPED], returns[:LOOPED])
    return [
        ratio(
            f"`{name}`, {LOOPED:,} contexts of 8",
            "a SciPy loop",
            lambda: kernel(*few),
            lambda: [one(*context).statistic for context in zip(*few, strict=True)],
            100,
        ),
        ratio(
            f"`{name}`, {size:,} contexts of 8",
            "vectorised SciPy",
            lambda: kernel(scores, returns),
            lambda: vectorised(scores, returns, axis=1).statistic,
            5,
        ),
    ]


def spearman_by_ranks(scores, returns, axis):
    return stats.pearsonr(*(stats.rankdata(x, axis=axis) for x in (scores, returns)), axis=axis)


def ssim_ratios():
    truth, noise = RANDOM.random((2, 256, 64, 64, 3), np.float32)
    predicted = 0.7 * truth + 0.3 * noise
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": -1}
    tensors = [torch.from_numpy(x).permute(0, 3, 1, 2).contiguous() for x in (predicted, truth)]

    def by_scikit_image():
        pairs = zip(predicted, truth, strict=True)
        return [structural_similarity(*pair, data_range=1.0, **options) for pair in pairs]

    def by_torchmetrics():
        _, maps = structural_similarity_index_measure(
            *tensors, data_range=1.0, return_full_image=True
        )
        # Its own mean takes in the padded border, which the other two leave out.
        return maps[..., 5:-5, 5:-5].mean((1, 2, 3)).numpy()

    work = "`ssim`, 256 frames of 64 by 64"
    peers = ("scikit-image", by_scikit_image, 5), ("torchmetrics", by_torchmetrics, 1)
    return [
        ratio(work, name, lambda: metrics.ssim(predicted, truth, data_range=1.0), call, target)
        for name, call, target in peers
    ]


def main():
    jax.devices()
    print(hardware_line(("jax", "scipy", "scikit-image", "torchmetrics")), end="\n\n")
    ratios = [
        *ranking_ratios("spearman", stats.spearmanr, spearman_by_ranks, CONTEXTS),
        # SciPy's axis argument loops inside, so more contexts would only take longer.
        *ranking_ratios("kendall_tau", stats.kendalltau, stats.kendalltau, LOOPED),
        *ssim_ratios(),
    ]
    return 0 if print_ratios(ratios) else 1


if __name__ == "__main__":
    sys.exit(main())
