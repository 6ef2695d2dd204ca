"""Whole commands beside `wamprobe demo`, and how scoring grows with the data.

    pip install wamprobe==0.1.0 && python benchmarks_perf/bench_commands.py

The two tools have different push worlds, so their numbers cannot be equal. Here each must tell its
oracle from its blind baseline. tests/bridges compares them exactly on the peer's own suites.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import Ratio, hardware_line, measure_process, print_ratios, print_table

BIN = Path(sys.executable).parent
ROUNDS = 3


def ours(scratch, *arguments, cache=None):
    """The cost and the summary of a command, with an empty compile cache unless one is named."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    command = [BIN / "wamprobe-jax", *arguments, "--output", folder / "out"]
    compiled = str(cache or folder / "compiled")
    environment = {"WAMPROBE_CACHE": str(folder), "JAX_COMPILATION_CACHE_DIR": compiled}
    cost = measure_process(list(map(str, command)), env=environment)
    return cost, json.loads((folder / "out" / "summary.json").read_text())["results"]


def blockpush(scratch, contexts, *flags, cache=None):
    cost, results = ours(
        scratch, "run", "--benchmark=blockpush", f"--contexts={contexts}", *flags, cache=cache
    )
    oracle, blind = (
        results["blockpush"][name]["metrics"] for name in ("oracle", "action-agnostic")
    )
    assert oracle["ade"]["n"] == contexts
    assert (
        oracle["ade"]["mean"] == oracle["top1_regret"]["mean"] == 0 < blind["top1_regret"]["mean"]
    )
    return cost


def peer(scratch):
    command = [BIN / "wamprobe", "demo", "--benchmark=blockpush", "--contexts=1000"]
    cost = measure_process([*map(str, command), f"--output={scratch}/peer"])
    results = json.loads(Path(scratch, "peer", "summary.json").read_text())["results"]
    regrets = [result["metrics"]["top1_regret"] for result in results]
    assert min(regrets) == 0 < max(regrets)
    return cost


def median(costs):
    return statistics.median(cost.seconds for cost in costs)


def scoring_cost(scratch, shards):
    """Score `shards` files of 5,000 contexts and 123 MB each, whose ADE is known."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    for shard in range(shards):
        truth = np.random.default_rng(shard).random((5000, 8, 12, 32), np.float32)
        np.savez(folder / f"{shard:03}.npz", predicted=truth + np.float32(0.5), truth=truth)
    cost, results = ours(scratch, "score", "--predictions", folder, "--name=shifted")
    assert abs(results["arrays"]["shifted"]["metrics"]["ade"]["mean"] - 0.5 * 32**0.5) < 1e-4
    return cost


def main():
    print(hardware_line(), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:
        theirs, kept = peer(scratch), Path(scratch, "kept")
        cold = [blockpush(scratch, 1000, cache=None if turn else kept) for turn in range(ROUNDS)]
        warm = [blockpush(scratch, 1000, cache=kept) for _ in range(ROUNDS)]
        large, default = blockpush(scratch, 100_000), ours(scratch, "run")[0]
        every = blockpush(scratch, 1000, "--metrics=all")
        few, many = scoring_cost(scratch, 2), scoring_cost(scratch, 20)
    beside = "wamprobe demo, 1,000"
    met = print_ratios(
        [
            Ratio("blockpush, 1,000, cold", beside, median(cold), theirs.seconds, 5),
            Ratio("blockpush, 1,000, warm", beside, median(warm), theirs.seconds),
            Ratio("blockpush, 100,000, cold", beside, large.seconds, theirs.seconds, 1),
        ]
    )
    costs = {
        "run": default,
        "run, blockpush, 100,000": large,
        "run, blockpush, 1,000, --metrics all": every,
        "score, 10,000 contexts in 0.25 GB": few,
        "score, 100,000 contexts in 2.5 GB": many,
    }
    rows = [
        (name, f"{c.seconds:.1f} s", f"{c.peak_bytes / 1e9:.2f} GB") for name, c in costs.items()
    ]
    print_table(("Command, cold", "Time", "Peak memory"), rows)
    scales = many.seconds <= 12 * few.seconds and many.peak_bytes < 1.5 * few.peak_bytes
    return 0 if met and scales and default.seconds < 60 and large.peak_bytes < 2e9 else 1


if __name__ == "__main__":
    sys.exit(main())
