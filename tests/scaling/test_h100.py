"""XLA's GPU compiler, wherever WAMPROBE_H100_PYTHON names the environment of `.ci/h100-env`."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif("WAMPROBE_H100_PYTHON" not in os.environ, reason="needs .ci/h100-env"),
]

CHECKOUT = Path(__file__).parents[2]
KNOWN_WORK = """
import json, jax, numpy as np
from bench_h100 import Recording, intercepted
from wamprobe_jax.programs import Program

def costs(work):
    recording = Recording()
    with intercepted(recording.record):
        work(jax.device_put(np.ones(4096, np.float32)))
    stages = sum(times for call, times in recording.scoring.items() if call.is_stage)
    return {**recording.total(recording.scoring)._asdict(), "stages": stages}

def loop(trips):
    return jax.jit(lambda x: jax.lax.fori_loop(0, trips, lambda _, y: jax.lax.sin(y), x))

sine = Program(lambda x: jax.lax.sin(x))
print(json.dumps({
    "repeated": costs(lambda x: sine(sine(sine(x)))),
    "lone_operations": costs(lambda x: sine(x) * x + x),
    "short_loop": costs(loop(100)),
    "long_loop": costs(loop(300)),
    "open_loop": costs(lambda x: jax.lax.while_loop(lambda y: y[0] < 9, lambda y: y + y, x)),
}))
"""


def printed_by(*arguments):
    done = subprocess.run(
        [os.environ["WAMPROBE_H100_PYTHON"], *arguments],
        cwd=CHECKOUT / "benchmarks_perf",
        env={**os.environ, "JAX_PLATFORMS": "cpu", "PYTHONPATH": str(CHECKOUT)},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return done.stdout


def test_the_counts_of_known_work():
    costs = json.loads(printed_by("-c", KNOWN_WORK))
    assert costs["repeated"]["launches"] == 3
    assert costs["repeated"]["written_bytes"] == 3 * 4096 * 4
    assert costs["repeated"]["memory_bytes"] == 2 * 4096 * 4
    assert (costs["lone_operations"]["launches"], costs["lone_operations"]["stages"]) == (3, 1)
    # Each trip takes the sine, and adds 1 to its counter.
    assert costs["long_loop"]["launches"] - costs["short_loop"]["launches"] == 2 * 200
    assert (costs["long_loop"]["open_loops"], costs["open_loop"]["open_loops"]) == (0, 1)


def test_every_program_of_a_run_compiles_for_an_h100():
    tables = printed_by("bench_h100.py", "--small")
    chunk, summary, whole = (
        int(re.search(rf"\| {row} \| [\d,]+ \| ([\d,]+) \|", tables)[1].replace(",", ""))
        for row in ("Each chunk, of 1", "The summary", "The whole run")
    )
    # The 12 steps of a rollout follow one another.
    assert chunk > 12
    assert summary > 0
    assert whole == chunk + summary


def test_the_kernels_that_multiply_frames_by_matrices_compile():
    """Whether the compiler finds a tiling depends on the shape, so there are several."""
    script = """
import functools, h100, jax
from wamprobe_jax import metrics
for shape in ((2048, 64, 64, 3), (100, 84, 84, 1), (64, 64, 3)):
    frames = jax.core.ShapedArray(shape, "float32")
    for kernel in (metrics.ssim, metrics.pooled_change):
        print(h100.cost_of(functools.partial(kernel, data_range=1.0), frames, frames).launches)
"""
    launches = list(map(int, printed_by("-c", script).split()))
    # Each of the two axes is a product of its own.
    assert len(launches) == 6
    assert min(launches) >= 2


def test_a_million_values_are_bootstrapped_in_few_launches_and_a_quarter_of_the_card():
    script = """
import os, bench_h100, h100
os.environ["WAMPROBE_DEVICE_MEMORY"] = str(h100.JAX_MEMORY)
cost = bench_h100.bootstrap_cost(1_000_000, 10_000)
print(cost.launches, cost.memory_bytes / h100.MEMORY, cost.open_loops)
"""
    launches, share, open_loops = map(float, printed_by("-c", script).split())
    assert 0 < launches <= 2000
    assert share <= 0.25
    assert open_loops == 0
