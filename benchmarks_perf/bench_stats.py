"""Resampling beside SciPy and NumPy, and its memory on a million values.

    python benchmarks_perf/bench_stats.py [--rounds N] [--skip-large]

Exits with 1 if a target is missed. The sides draw different random numbers, so their answers must
agree within Monte Carlo error.
"""

import argparse
import json
import os
import sys

# These pin OpenBLAS to a slower kernel on some machines. They are read when NumPy is imported.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import jax.numpy as jnp
import numpy as np
import scipy.stats
from timing import Ratio, hardware_line, measure_process, print_ratios, print_table, time_rounds

from wamprobe_jax import stats

ROWS, COLUMNS, RESAMPLES = 5000, 32, 2000
TAILS = (0.025, 0.975)
MEMORY_LIMIT = 2e9

LARGE_JOB = """
import json, sys, numpy as np
from wamprobe_jax import stats
values = np.random.default_rng(0).lognormal(size=1_000_000).astype(np.float32)
result = stats.bootstrap(0, values, resamples=10_000, chunk_size=json.loads(sys.argv[1]))
print(json.dumps([float(result.low), float(result.high)]))
"""


def numpy_bootstrap(values, chunk):
    """Resample counts times values, `chunk` resamples at a time."""
    rng, offsets = np.random.default_rng(0), ROWS * np.arange(chunk)[:, None]
    means = []
    for _ in range(RESAMPLES // chunk):
        cells = rng.integers(0, ROWS, (chunk, ROWS)) + offsets
        counts = np.bincount(cells.ravel(), minlength=chunk * ROWS).reshape(chunk, ROWS)
        means.append(counts.astype(np.float32) @ values / ROWS)
    return np.quantile(np.concatenate(means), TAILS, axis=0)


def scipy_bootstrap(values, batch):
    return scipy.stats.bootstrap(
        (values,), np.mean, n_resamples=RESAMPLES, method="percentile", batch=batch, rng=0
    ).confidence_interval


def our_bootstrap(values, resamples=RESAMPLES):
    return stats.bootstrap(0, values, resamples=resamples, method="percentile")[1:3]


def bootstrap_ratios(rounds):
    values = np.random.default_rng(0).normal(size=(ROWS, COLUMNS)).astype(np.float32)
    peers = {
        "SciPy": (lambda: scipy_bootstrap(values, None), 25),
        "SciPy, in batches of 100": (lambda: scipy_bootstrap(values, 100), 25),
        "NumPy matmul": (lambda: numpy_bootstrap(values, RESAMPLES), 2.5),
        "NumPy matmul, in cache-sized chunks": (lambda: numpy_bootstrap(values, 25), 1),
    }
    counts, device_values = jnp.ones((RESAMPLES, ROWS)), jnp.asarray(values)
    times = time_rounds(
        {
            "ours": lambda: our_bootstrap(values),
            **{name: call for name, (call, _) in peers.items()},
            "limit": lambda: jnp.matmul(counts, device_values, precision="highest"),
        },
        rounds=rounds,
    )
    # A 2.5% quantile of 2,000 draws has a standard error of 0.06 of the mean's. Allow five of a
    # difference of two.
    tolerance = 5 * np.sqrt(2) * 0.06 / np.sqrt(ROWS)
    for name in peers:
        np.testing.assert_allclose(times[name].result, times["ours"].result, atol=tolerance)

    work, ours = f"Percentile bootstrap, {ROWS:,} by {COLUMNS}", times["ours"].seconds
    limit = times["limit"].seconds
    print(
        f"The bootstrap's first call takes {times['ours'].first:.1f} s with compilation. Its limit "
        f"is the matrix product alone, {1000 * limit:.1f} ms: it runs at {limit / ours:.0%} "
        "of that speed.\n"
    )
    return [Ratio(work, name, ours, times[name].seconds, goal) for name, (_, goal) in peers.items()]


def numpy_sign_flip(differences):
    rng = np.random.default_rng(0)
    bits = np.unpackbits(rng.integers(0, 256, (RESAMPLES, ROWS // 8), np.uint8), axis=1)
    observed = differences.sum(0)
    null = observed - 2 * (bits.astype(np.float32) @ differences)
    return (1 + (np.abs(null) >= np.abs(observed)).sum(0)) / (RESAMPLES + 1)


def scipy_sign_flip(differences):
    # With one sample SciPy flips signs, which is quicker than swapping two samples.
    return scipy.stats.permutation_test(
        (differences,), np.mean, permutation_type="samples", n_resamples=RESAMPLES, batch=100, rng=0
    ).pvalue


def mean_gap(x, y):
    return jnp.mean(y - x, axis=0)


def permutation_ratios(rounds, columns):
    a, b = np.random.default_rng(1).normal(size=(2, ROWS, columns)).astype(np.float32)
    ours = {
        "`sign_flip_test`": lambda: stats.sign_flip_test(0, b - a),
        "`paired_test`, with its interval": lambda: stats.paired_test(0, a, b),
        "`permutation_test`": lambda: stats.permutation_test(0, mean_gap, a, b),
    }
    peers = {"SciPy": lambda: scipy_sign_flip(b - a), "NumPy": lambda: numpy_sign_flip(b - a)}
    times = time_rounds({**ours, **peers}, rounds=rounds)
    for timing in times.values():
        # A doubled tail of 2,000 draws has a standard error of at most 0.022.
        p_value = getattr(timing.result, "p_value", timing.result)
        np.testing.assert_allclose(p_value, times["SciPy"].result, atol=4 * np.sqrt(2) * 0.022)

    def ratio(name, peer, target=None):
        work = f"Paired {name}, {ROWS:,} by {columns}"
        return Ratio(work, peer, times[name].seconds, times[peer].seconds, target)

    test, *others = ours
    return [ratio(test, "SciPy", 20), ratio(test, "NumPy"), *(ratio(x, "SciPy") for x in others)]


def large_job_fits():
    chunks = (None, 100)
    costs = [measure_process([sys.executable, "-c", LARGE_JOB, json.dumps(c)]) for c in chunks]
    first, second = (json.loads(cost.stdout) for cost in costs)
    np.testing.assert_allclose(first, second, rtol=1e-6)
    print_table(
        ("1,000,000 values, 10,000 resamples", "Process", "Peak memory"),
        [
            (f"`chunk_size={chunk}`", f"{seconds:.0f} s", f"{peak / 1e9:.2f} GB")
            for chunk, (seconds, peak, _) in zip(chunks, costs, strict=True)
        ],
    )
    return all(cost.peak_bytes < MEMORY_LIMIT for cost in costs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--skip-large", action="store_true", help="leave out the million values")
    options = parser.parse_args()
    print(hardware_line(), end="\n\n")
    fits = options.skip_large or large_job_fits()
    ratios = bootstrap_ratios(options.rounds)
    for columns in (1, COLUMNS):
        ratios += permutation_ratios(options.rounds, columns)
    return 0 if print_ratios(ratios) and fits else 1


if __name__ == "__main__":
    sys.exit(main())
