"""Whole commands beside `wamprobe demo`, and how scoring grows with the data.

    pip install wamprobe==0.1.0 && python benchmarks_perf/bench_commands.py

The two tools have different push worlds, so their numbers cannot be equal. Here each must tell its
oracle from its blind baseline. tests/bridges compares them exactly on the peer's own suites.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import Ratio, hardware_line, measure_process, print_ratios, print_table, verdict

BIN = Path(sys.executable).parent
ROUNDS = 3
BASELINES = ("oracle", "noisy-linear", "copy-last", "wrong-direction", "action-agnostic")


def ours(scratch, *arguments, cache=None):
    """The cost and the summary of a command, with no stored programs unless a cache is named."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    command = [BIN / "wamprobe-jax", *arguments, "--output", folder / "out"]
    kept = Path(cache or folder)
    environment = {
        "WAMPROBE_CACHE": str(folder),
        "WAMPROBE_TRACES": str(kept / "traces"),
        "JAX_COMPILATION_CACHE_DIR": str(kept / "compiled"),
    }
    cost = measure_process(list(map(str, command)), env=environment)
    results = json.loads((folder / "out" / "summary.json").read_text())["results"]
    report_bytes = (folder / "out" / "report.html").stat().st_size
    shutil.rmtree(folder)
    return cost, results, report_bytes


def blockpush(scratch, contexts, *flags, cache=None, models=BASELINES):
    flags += (f"--contexts={contexts}", *(f"--model={name}" for name in models))
    cost, results, report_bytes = ours(scratch, "run", "--benchmark=blockpush", *flags, cache=cache)
    assert report_bytes < 5e6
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
    cost, results, _ = ours(scratch, "score", "--predictions", folder, "--name=shifted")
    assert abs(results["arrays"]["shifted"]["metrics"]["ade"]["mean"] - 0.5 * 32**0.5) < 1e-4
    return cost


def light_row(*words):
    command = [sys.executable, "-X", "importtime", "-m", "wamprobe_jax", *words]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    names = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "typer" in names
    cost = measure_process([str(BIN / "wamprobe-jax"), *words])
    return f"`{' '.join(words)}`", cost, ("no JAX import", "jax" not in names)


def main():
    # Without bytecode, both tools would compile their imports at every start.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print(hardware_line(("jax", "numpy", "wamprobe")), end="\n\n")
    light = [light_row("--help"), light_row("list", "metrics")]
    with tempfile.TemporaryDirectory() as scratch:
        blockpush(scratch, 8)
        # The peer runs before and after the long run, since a machine's speed drifts.
        before, kept = peer(scratch), Path(scratch, "kept")
        cold = [blockpush(scratch, 1000, cache=None if turn else kept) for turn in range(ROUNDS)]
        warm = [blockpush(scratch, 1000, cache=kept) for _ in range(ROUNDS)]
        large, after = blockpush(scratch, 1_000_000), peer(scratch)
        six = blockpush(scratch, 1_000_000, models=(*BASELINES, "random-scorer"))
        medium = blockpush(scratch, 100_000)
        every, default = blockpush(scratch, 1000, "--metrics=all"), ours(scratch, "run")[0]
        few, many = scoring_cost(scratch, 2), scoring_cost(scratch, 20)
    beside, theirs = "`wamprobe demo`, 1,000", median([before, after])
    met = print_ratios(
        [
            Ratio("`run`, 1,000 contexts, cold", beside, median(cold), theirs, 8),
            Ratio("`run`, 1,000 contexts, warm", beside, median(warm), theirs, 12),
            Ratio(
                "`run`, each 1,000 of a million, cold", beside, large.seconds / 1000, theirs, 500
            ),
        ]
    )
    scales = many.seconds <= 12 * few.seconds and many.peak_bytes < 1.5 * few.peak_bytes
    rows = [
        ("`run`, 1,000,000 contexts", large, ("3 GB", large.peak_bytes < 3e9)),
        ("The same with `random-scorer`", six, ("1.2 times", six.seconds <= 1.2 * large.seconds)),
        ("`run`, 100,000 contexts", medium, ("2 GB", medium.peak_bytes < 2e9)),
        ("`run`, 1,000 contexts, `--metrics all`", every, None),
        ("`run` with no arguments", default, ("60 s", default.seconds < 60)),
        ("`score`, 10,000 contexts in 0.25 GB", few, None),
        ("`score`, 100,000 contexts in 2.5 GB", many, ("linear time, level memory", scales)),
        *light,
    ]
    print_table(
        ("Command, cold", "Time", "Peak memory", "Target"),
        (
            (name, f"{seconds:.1f} s", f"{peak / 1e9:.2f} GB", verdict(*goal) if goal else "")
            for name, (seconds, peak, _), goal in rows
        ),
    )
    return 0 if met and all(goal[1] for *_, goal in rows if goal) else 1


if __name__ == "__main__":
    sys.exit(main())
