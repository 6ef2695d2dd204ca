"""What ten times the contexts, branches, horizon or resamples costs, and how kernels grow.

python benchmarks_perf/bench_growth.py
"""

import sys

import jax
import numpy as np
from timing import hardware_line, print_table, time_once, time_rounds, verdict

import wamprobe_jax as wp

BASE = {"contexts": 1024, "branches": 8, "horizon": 12, "bootstrap": 2000}
# Every pair of branches is compared, so ten times the branches is a hundred times the pairs.
NEEDED = {"contexts": 10, "branches": 100, "horizon": 10, "bootstrap": 10}
NOISE = 1.2
CANDIDATES = 4096
FEW, MANY = 200, 100_000


def evaluate(**changes):
    options = BASE | changes
    result = wp.evaluate(["oracle", "copy-last"], "blockpush", **options)
    ade = result.summary["results"]["blockpush"]["oracle"]["metrics"]["ade"]
    assert (ade["n"], ade["mean"]) == (options["contexts"], 0)


def growth_rows():
    calls = {name: lambda name=name: evaluate(**{name: 10 * BASE[name]}) for name in BASE}
    times = time_rounds({"base": evaluate, **calls}, rounds=1)
    for name, most in NEEDED.items():
        growth = times[name].seconds / times["base"].seconds
        work = f"`evaluate`, `{name}` from {BASE[name]:,} to {10 * BASE[name]:,}"
        cells = work, f"{times[name].seconds:.1f} s, or {growth:.1f} times as long"
        yield cells, f"{most} times", growth <= NOISE * most


def ranking_row():
    scores = np.zeros((64, CANDIDATES), np.float32)
    compiled = jax.jit(wp.metrics.ranking).lower(scores, scores).compile()
    held = compiled.memory_analysis().temp_size_in_bytes / len(scores)
    cells = f"`ranking` of {CANDIDATES:,} candidates", f"{held / 1e6:.2f} MB for each context"
    return cells, f"under K by K bytes, {CANDIDATES**2 / 1e6:.0f} MB", held < CANDIDATES**2


def compiled_for(contexts, kernel, *widths):
    """The seconds to compile a kernel for 8 branches of 12 steps, and the program."""
    arrays = [jax.ShapeDtypeStruct((contexts, 8, 12, width), np.float32) for width in widths]
    return time_once(jax.jit(kernel).lower(*arrays).compile)


def all_pairs_rows():
    few, many = (compiled_for(count, wp.metrics.contrast, 4, 4, 2)[0] for count in (FEW, MANY))
    work = f"Compiling `contrast`, from {FEW:,} contexts to {MANY:,}"
    yield (work, f"{many:.1f} s, or {many / few:.1f} times as long"), "2 times", many <= 2 * few
    _, compiled = compiled_for(MANY, wp.metrics.action_dependence, 4, 2)
    held = compiled.memory_analysis().temp_size_in_bytes / MANY
    cells = "`action_dependence` of 8 branches", f"{held / 1e3:.1f} KB for each context"
    pairs = 28 * 12 * 4 * 4
    yield cells, f"under a future for each pair, {pairs / 1e3:.1f} KB", held < pairs


def main():
    jax.devices()
    print(hardware_line(("jax",)), end="\n\n")
    rows = [*growth_rows(), ranking_row(), *all_pairs_rows()]
    print_table(("Work", "Cost", "Target"), ((*cells, verdict(*goal)) for cells, *goal in rows))
    return 0 if all(is_met for *_, is_met in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
