"""Max-T of 70 by 31,000 values with 5,000 sign flips, beside MNE.

    python benchmarks_perf/bench_max_t.py

Each side starts from the same float64 NumPy array, and gives every column's t and adjusted p.
MNE needs about 5 GB.
"""

import sys

import numpy as np
from timing import (
    Ratio,
    hardware_line,
    measure_process,
    print_ratios,
    print_table,
    time_rounds,
    verdict,
)

ROWS, COLUMNS, FLIPS = 70, 31_000, 5000


def differences():
    values = np.random.default_rng(0).normal(size=(ROWS, COLUMNS))
    values[:, :1000] += np.linspace(0, 1, 1000)
    return values


def ours(values, **options):
    from wamprobe_jax import stats

    return stats.max_t(0, values, resamples=FLIPS, **options)


def theirs(values):
    from mne.stats import permutation_t_test

    return permutation_t_test(values, FLIPS, rng=0, verbose=False)[:2]


def main():
    peak = measure_process([sys.executable, __file__, "once"]).peak_bytes
    values = differences()
    calls = {
        "ours": lambda: ours(values),
        "step-down": lambda: ours(values, step_down=True),
        "MNE": lambda: theirs(values),
    }
    times = time_rounds(calls, rounds=3)
    (t, p), (their_t, their_p) = times["ours"].result, times["MNE"].result
    np.testing.assert_allclose(t, their_t, rtol=1e-4, atol=1e-5)
    # The sides draw different flips. Two such nulls differ by this much once in 1,000 times.
    np.testing.assert_allclose(p, their_p, atol=1.95 * np.sqrt(2 / FLIPS))
    assert np.all(times["step-down"].result.p_value <= p)

    print(hardware_line(("jax", "numpy", "mne")), end="\n\n")
    work, peer = f"{ROWS} by {COLUMNS:,}, {FLIPS:,} flips", times["MNE"].seconds
    is_fast = print_ratios(
        [
            Ratio(
                f"`max_t`, {work}", "MNE's `permutation_t_test`", times["ours"].seconds, peer, 50
            ),
            Ratio(
                "The same with `step_down`", "MNE, which has none", times["step-down"].seconds, peer
            ),
        ]
    )
    first = f"{times['ours'].first:.1f} s"
    print_table(
        ("First call, with compilation", "Peak memory of the process", "Target"),
        [(first, f"{peak / 1e9:.2f} GB", verdict("1 GB", peak < 1e9))],
    )
    return 0 if is_fast and peak < 1e9 else 1


if __name__ == "__main__":
    if sys.argv[1:] == ["once"]:
        ours(differences()).p_value.block_until_ready()
    else:
        sys.exit(main())
