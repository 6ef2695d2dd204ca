"""Every accelerator check and benchmark, as JSON.

    python benchmarks_perf/accelerator.py --output FILE.json [--small] [--only NAME]...

Each part runs in a process of its own with a time limit, so the whole ends within 10 minutes and
one crash loses no other part. The file is rewritten after each. It exits with 1 if a check fails. A
missed aim is only recorded. `--small` uses tiny sizes, to try the script on a CPU.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from timing import hardware_line, time_rounds

BRANCHES, HORIZON = 8, 12
CUDA_TESTS = Path(__file__).parent.parent / "tests" / "bridges" / "pytorch"
Record = dict[str, Any]


def against(aim: float, rate: float, small: bool) -> Record:
    return {"h100_aim": aim, "meets_aim": None if small else rate >= aim}


def agreement(small: bool) -> Record:
    """A run on every device, under JAX's transfer guard, beside the same run on the CPU."""
    import jax

    import wamprobe_jax as wp
    from wamprobe_jax.evaluation.evaluator import Evaluator

    # No model here draws noise from the actions' last bits, and no contact amplifies them.
    def step(state: jax.Array, action: jax.Array) -> jax.Array:
        return state.at[:2].add(0.06 * action)

    def evaluate() -> Any:
        options = {"contexts": 32, "metrics": "ade,ads"} if small else {"contexts": 5000}
        return wp.evaluate([wp.from_jax(step), "wrong-direction"], "pointmass", **options)

    def guarded(self: Evaluator, share: Any) -> Any:
        with jax.transfer_guard_device_to_host("disallow"):
            yield from run(self, share)

    with jax.default_device(jax.devices("cpu")[0]):
        expected = evaluate()
    run, Evaluator.run = Evaluator.run, guarded
    found, shares = evaluate(), {}
    for name in expected.summary["results"]["pointmass"]["step"]["metrics"]:
        if name in expected.per_context.column_names:
            ours, theirs = (result.per_context[name].to_numpy() for result in (found, expected))
            shares[name] = float(np.isclose(ours, theirs, 1e-3, 1e-4, equal_nan=True).mean())
    ends = [
        [own["metrics"]["ade"]["ci"] for own in result.summary["results"]["pointmass"].values()]
        for result in (found, expected)
    ]
    # Rounding can turn a near tie between two branches, which moves a rank in that context.
    agrees = min(shares.values()) >= 0.995 and np.allclose(*ends, rtol=1e-3)
    return {
        "passed": bool(agrees) and found.failure_count == 0,
        "transfer_guard_can_fail": jax.default_backend() != "cpu",
        "share_of_contexts_that_agree": shares,
    }


def dlpack(small: bool) -> Record:
    """Both libraries see one buffer, and on CUDA the bridge's own device tests pass."""
    import jax
    import torch

    from wamprobe_jax.bridges.pytorch import to_jax, to_torch

    platform = jax.default_backend()
    if platform != "cpu" and not (platform == "gpu" and torch.cuda.is_available()):
        return {"skipped": f"PyTorch cannot use this {platform}"}
    array = jax.numpy.arange(1024.0)
    with jax.transfer_guard_device_to_host("disallow"):
        tensor = to_torch(array, borrow=True)
        back = to_jax(tensor, borrow=True)
    is_shared = array.unsafe_buffer_pointer() == tensor.data_ptr() == back.unsafe_buffer_pointer()
    record = {"passed": is_shared and bool((back == array).all()), "device": str(tensor.device)}
    if platform == "gpu":
        command = [sys.executable, "-m", "pytest", "-q", "-m", "", "-k", "cuda", str(CUDA_TESTS)]
        tests = subprocess.run(command, capture_output=True, text=True, check=False)
        record["passed"] &= tests.returncode == 0
        record["cuda_tests"] = (tests.stdout + tests.stderr)[-1000:]
    return record


def rollout_rate(simulator: Any, state: Any, actions: np.ndarray) -> tuple[Record, np.ndarray]:
    """Branch steps per second on one device, and the first contexts' states."""
    import jax

    inputs, program = jax.device_put((state, actions)), jax.jit(simulator.rollout)
    timing = time_rounds({"": lambda: program(*inputs).states}, rounds=3, settle=0)[""]
    record = {
        "branches": len(actions) * BRANCHES,
        "steps": actions.shape[2],
        "first_call_seconds": timing.first,
        "branch_steps_per_second": actions[..., 0].size / timing.seconds,
    }
    return record, np.asarray(timing.result[:32])


def rollouts(ours: Any, reference: Any, sizes: list[int], steps: int) -> Record:
    """`ours` at each number of contexts, on branches that `reference` made on the CPU."""
    import jax

    from wamprobe_jax.simulation.generated import GeneratedBenchmark

    with jax.default_device(jax.devices("cpu")[0]):
        benchmark = GeneratedBenchmark("reference", (reference,), 32, BRANCHES, steps)
        suite = next(benchmark.chunks(snapshots=True))
    snapshots, actions, futures = map(np.asarray, (suite.snapshots, suite.actions, suite.futures))
    records = []
    for size in sizes:
        rows = np.arange(size) % len(suite)
        record, states = rollout_rate(ours, ours.restore(snapshots[rows]), actions[rows])
        # Contact amplifies float32 rounding in a few branches, so compare the typical one.
        errors = np.abs(states - futures[rows[: len(states)]]).max((2, 3))
        records.append({**record, "median_error": float(np.median(errors))})
    return {
        "passed": all(record["median_error"] < 1e-4 for record in records),
        "sizes": records,
        "branch_steps_per_second": max(own["branch_steps_per_second"] for own in records),
    }


def toy(small: bool) -> Record:
    from wamprobe_jax.simulation.rollout import WorldSimulator
    from wamprobe_jax.toysim.blockpush import BlockPush

    simulator = WorldSimulator(BlockPush())
    sizes = [simulator.batch_size(BRANCHES, HORIZON), *([] if small else [2**15, 2**19])]
    record = rollouts(simulator, simulator, sizes, HORIZON)
    return record | against(1e10, record["branch_steps_per_second"], small)


def mjx(small: bool) -> Record:
    from wamprobe_jax.mjx_branches.benchmarks import built_in

    ours = built_in("push", "mjx")
    sizes = [2] if small else [ours.batch_size(BRANCHES, HORIZON), 2**13]
    record = rollouts(ours, built_in("push", "c"), sizes, 1 if small else HORIZON)
    return record | against(1e6, record["branch_steps_per_second"], small)


def torch_bootstrap(values: np.ndarray, resamples: int, device: str) -> Any:
    """A call that gives the percentile interval, by gathering blocks of resamples."""
    import torch

    data, block = torch.from_numpy(values).to(device), max(1, 2**27 // len(values))
    levels = torch.tensor([0.025, 0.975], device=device)

    def call() -> np.ndarray:
        means = []
        for first in range(0, resamples, block):
            shape = (min(block, resamples - first), len(data))
            drawn = torch.randint(len(data), shape, device=device, dtype=torch.int32)
            means.append(data[drawn].mean(1))
        return torch.quantile(torch.cat(means), levels).cpu().numpy()

    torch.manual_seed(0)
    return call


def resampling(small: bool) -> Record:
    """The percentile bootstrap on one device, beside PyTorch on the same."""
    import jax

    from wamprobe_jax import stats

    count, resamples = (2000, 2000) if small else (10**6, 10**4)
    values = np.random.default_rng(0).normal(size=count).astype(np.float32)
    placed = jax.device_put(values, jax.local_devices()[0])
    options = {"resamples": resamples, "method": "percentile"}
    calls = {"ours": lambda: stats.bootstrap(0, placed, **options)[1:3]}
    if importlib.util.find_spec("torch"):
        import torch

        if jax.default_backend() == "cpu" or torch.cuda.is_available():
            device = "cpu" if jax.default_backend() == "cpu" else "cuda"
            calls["torch"] = torch_bootstrap(values, resamples, device)
    timings = time_rounds(calls, rounds=3, settle=0)
    # The draws differ. A 2.5% quantile of 2,000 resamples varies by 0.06 standard errors.
    error = values.std() / count**0.5
    normal = values.mean() + np.array([-1.96, 1.96]) * error
    gaps = [np.abs(np.asarray(own.result) - normal).max() / error for own in timings.values()]
    return {
        "passed": bool(max(gaps) < 0.3),
        "values": count,
        "resamples": resamples,
        "seconds": timings["ours"].seconds,
        "first_call_seconds": timings["ours"].first,
        "torch_seconds": timings["torch"].seconds if "torch" in timings else None,
        "h100_aim_seconds": 1.0,
        "meets_aim": None if small else timings["ours"].seconds < 1.0,
    }


# Each part, the package that it needs, and its share of the 10 minutes in seconds.
PARTS = {
    "agreement": (agreement, "jax", 140),
    "dlpack": (dlpack, "torch", 80),
    "toy": (toy, "jax", 60),
    "mjx": (mjx, "mujoco", 210),
    "resampling": (resampling, "jax", 90),
}


def in_own_process(name: str, small: bool) -> Record:
    _, package, seconds = PARTS[name]
    if importlib.util.find_spec(package) is None:
        return {"skipped": f"{package} is not installed"}
    command = [sys.executable, __file__, "--part", name, *["--small"] * small]
    # Otherwise JAX takes most of the card, and leaves PyTorch none.
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ}
    limit, started = 10 * seconds if small else seconds, time.monotonic()
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=limit, check=True
        )
    except subprocess.TimeoutExpired:
        return {"passed": False, "error": f"It did not finish in {limit} s."}
    except subprocess.CalledProcessError as error:
        return {"passed": False, "error": error.stderr[-3000:]}
    return {**json.loads(done.stdout.splitlines()[-1]), "part_seconds": time.monotonic() - started}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--only", action="append", choices=PARTS)
    parser.add_argument("--part", choices=PARTS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.part:
        import jax

        if jax.default_backend() == "cpu" and not options.small:
            sys.exit("JAX is on the CPU. `wamprobe-jax doctor` may say why, or add --small.")
        record = PARTS[options.part][0](options.small)
        print(json.dumps({**record, "hardware": hardware_line(("jax", "jaxlib"))}))
        return 0
    if options.output is None:
        parser.error("--output is needed")
    parts: dict[str, Record] = {}
    for name in options.only or PARTS:
        own = parts[name] = in_own_process(name, options.small)
        document = {"schema_version": 1, "small": options.small, "parts": parts}
        options.output.write_text(json.dumps(document, indent=1) + "\n")
        outcome = "passed" if own.get("passed") else f"FAILED {own.get('error', '')}"
        print(f"{name}: {own.get('skipped') or outcome}", flush=True)
    return 0 if all(own.get("passed", True) for own in parts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
