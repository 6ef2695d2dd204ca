"""The permutation null of action dependence, beside NumPy.

    python benchmarks_perf/bench_null.py

Each side starts from the futures and the actions, and gives the statistic and 2,000 null draws.
"""

import itertools
import sys

import jax
import numpy as np
from timing import Ratio, hardware_line, print_ratios, time_rounds

from wamprobe_jax import metrics

PERMUTATIONS, BLOCK = 2000, 250


def patterns(array):
    """[N, P] centred distances between pairs of branches, of length 1."""
    flat = array.reshape(*array.shape[:2], -1)
    first, second = np.triu_indices(flat.shape[1], 1)
    apart = flat[:, first] - flat[:, second]
    distances = np.sqrt(np.einsum("npd,npd->np", apart, apart))
    distances -= distances.mean(1, keepdims=True)
    return distances / np.linalg.norm(distances, axis=1, keepdims=True)


def moved_pairs(orders):
    """[..., P]: where each of [..., K] orders takes each pair."""
    size = orders.shape[-1]
    first, second = np.triu_indices(size, 1)
    pair = np.zeros((size, size), np.intp)
    pair[first, second] = pair[second, first] = np.arange(len(first))
    return pair[orders[..., first], orders[..., second]]


def gathered(predicted, actions):
    """Permute every context's branches afresh for each draw."""
    futures, moves, rng = patterns(predicted), patterns(actions), np.random.default_rng(0)
    orders = np.tile(np.arange(actions.shape[1]), (len(actions), 1))
    null = [
        np.vdot(futures, np.take_along_axis(moves, moved_pairs(rng.permuted(orders, axis=1)), 1))
        for _ in range(PERMUTATIONS)
    ]
    return np.vdot(futures, moves) / len(futures), np.array(null) / len(futures)


def tabulated(predicted, actions, *, by_matmul):
    """Work out all K! statistics of a block of contexts, and pick from them."""
    futures, moves, rng = patterns(predicted), patterns(actions), np.random.default_rng(0)
    pairs = moved_pairs(np.array(list(itertools.permutations(range(actions.shape[1])))))
    matches = np.eye(futures.shape[1], dtype=np.float32)[pairs].reshape(len(pairs), -1).T.copy()
    null, offsets = np.zeros(PERMUTATIONS), len(pairs) * np.arange(BLOCK, dtype=np.int32)[:, None]
    for f, a in zip(*(x.reshape(-1, BLOCK, x.shape[1]) for x in (futures, moves)), strict=True):
        if by_matmul:
            table = (f[:, :, None] * a[:, None]).reshape(BLOCK, -1) @ matches
        else:
            table = np.einsum("nop,np->no", a[:, pairs], f)
        picks = rng.integers(0, len(pairs), (BLOCK, PERMUTATIONS), np.int32)
        null += table.take(picks + offsets).sum(0)
    return np.vdot(futures, moves) / len(futures), null / len(futures)


def ratios(contexts, branches, peers):
    rng = np.random.default_rng(0)
    data = [rng.standard_normal((contexts, branches, 12, size), np.float32) for size in (4, 2)]
    calls = {name: lambda call=call: call(*data) for name, (call, _) in peers.items()}
    key = jax.random.key(0)
    calls["ours"] = lambda: metrics.action_dependence_null(key, *data, permutations=PERMUTATIONS)[
        :2
    ]
    times = time_rounds(calls, rounds=3)
    statistic, null = times["ours"].result
    for name in peers:
        np.testing.assert_allclose(times[name].result[0], statistic, atol=1e-5)
        # The ratio of two standard deviations of 2,000 draws has a standard error of 2.2%.
        np.testing.assert_allclose(times[name].result[1].std(), null.std(), rtol=0.1)
    work = f"Permutation null, {contexts:,} contexts of {branches} branches"
    return [
        Ratio(work, name, times["ours"].seconds, times[name].seconds, target)
        for name, (_, target) in peers.items()
    ]


def main():
    jax.devices()
    print(hardware_line(("jax", "numpy")), end="\n\n")
    peers = {
        "NumPy, gathered for each draw": (gathered, 6),
        "NumPy, all K! gathered once": (lambda *x: tabulated(*x, by_matmul=False), 6),
        "NumPy, all K! as one matmul": (lambda *x: tabulated(*x, by_matmul=True), 1),
    }
    rows = ratios(20_000, 6, peers)
    rows += ratios(4000, 8, {"NumPy, gathered for each draw": (gathered, None)})
    return 0 if print_ratios(rows) else 1


if __name__ == "__main__":
    sys.exit(main())
