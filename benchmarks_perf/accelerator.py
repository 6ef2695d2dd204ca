"""Checks an accelerator, times whole runs on it, and writes the figures as JSON.

    python benchmarks_perf/accelerator.py --output FILE.json [--small] [--only NAME] [--skip NAME]

It runs the checkout that it is in, which need not be installed. Each part has a process of its own,
so one crash loses no other part, and the whole ends within 10 minutes. The file is rewritten after
each. It exits with 1 if a part fails or cannot run. A missed aim is only recorded. `--small` uses
tiny sizes, to try the script on a CPU.
"""

import argparse
import functools
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from timing import hardware_line, time_once, time_rounds

CHECKOUT = Path(__file__).resolve().parents[1]
BRANCHES, HORIZON = 8, 12
ALL_SECONDS = 590
Record = dict[str, Any]


def evaluate(*arguments: Any, **options: Any) -> Any:
    """`wp.evaluate`, imported late so that the parent process leaves the device alone."""
    import wamprobe_jax as wp

    return wp.evaluate(*arguments, **options)


def point_mass_run(**options: Any) -> Any:
    """No model here draws noise from the actions' last bits, and no contact amplifies them."""
    import wamprobe_jax as wp

    def step(state: Any, action: Any) -> Any:
        return state.at[:2].add(0.06 * action)

    return evaluate([wp.from_jax(step), "wrong-direction"], "pointmass", **options)


def agreement(small: bool) -> Record:
    """A run on every device, beside the same run on the CPU."""
    import jax

    options = {"contexts": 32, "metrics": "ade,ads"} if small else {"contexts": 5000}
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        expected = point_mass_run(**options)
    found, shares = point_mass_run(**options), {}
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
        "share_of_contexts_that_agree": shares,
    }


def implicit_reads(call: Callable[[], Any]) -> int:
    """How often `call` reads from the device without `jax.device_get`, by JAX's transfer guard."""
    import jax

    # The guard writes to the process's own stderr. Its context manager would miss other threads.
    with tempfile.TemporaryFile() as log:
        stderr = os.dup(2)
        os.dup2(log.fileno(), 2)
        jax.config.update("jax_transfer_guard_device_to_host", "log")
        try:
            call()
        finally:
            jax.config.update("jax_transfer_guard_device_to_host", "allow")
            os.dup2(stderr, 2)
        log.seek(0)
        return log.read().count(b"device-to-host transfer")


def transfers(small: bool) -> Record:
    """No chunk hides a read from the device: a run of many makes no more than a run of few."""
    import jax

    os.environ["WAMPROBE_DEVICE_MEMORY"] = "1e9"  # So that these runs have several chunks.
    options = {"metrics": "ade"} if small else {}
    few, many = (
        implicit_reads(functools.partial(point_mass_run, contexts=contexts, **options))
        for contexts in ((32, 32) if small else (2**15, 2**17))
    )
    # A CPU has no transfers, so there the guard misses even this one.
    planted = implicit_reads(lambda: np.asarray(jax.numpy.arange(4.0)))
    is_guarded = planted > 0 or jax.default_backend() == "cpu"
    return {
        "passed": is_guarded and many <= few,
        "implicit_reads": {"short_run": few, "long_run": many, "planted": planted},
    }


def torch_device() -> str:
    """PyTorch's name for the device that JAX uses. The part ends if PyTorch cannot use it."""
    import jax
    import torch

    platform = jax.default_backend()
    if platform != "cpu" and not (platform == "gpu" and torch.cuda.is_available()):
        sys.exit(f"PyTorch cannot use this {platform}. Install a build that can, or add --skip.")
    return "cpu" if platform == "cpu" else "cuda"


def dlpack(small: bool) -> Record:
    """Both libraries see one buffer."""
    import jax

    from wamprobe_jax.bridges.pytorch import to_jax, to_torch

    torch_device()
    array = jax.numpy.arange(1024.0)
    with jax.transfer_guard_device_to_host("disallow"):
        tensor = to_torch(array, borrow=True)
        back = to_jax(tensor, borrow=True)
    is_shared = array.unsafe_buffer_pointer() == tensor.data_ptr() == back.unsafe_buffer_pointer()
    return {"passed": is_shared and bool((back == array).all()), "device": str(tensor.device)}


def baselines(contexts: int, aim_seconds: float | None, small: bool) -> Record:
    """One cold run of the six baselines, with its compilation and its summary."""
    contexts = 64 if small else contexts
    seconds, result = time_once(lambda: evaluate(benchmark="blockpush", contexts=contexts))
    models = result.summary["results"]["blockpush"]
    oracle, blind = (models[name]["metrics"]["ade"] for name in ("oracle", "action-agnostic"))
    is_whole = len(models) == 6 and oracle["n"] == contexts and result.failure_count == 0
    return {
        "passed": is_whole and oracle["mean"] == 0 < blind["ci"][0],
        "contexts": contexts,
        "seconds": seconds,
        "h100_aim_seconds": aim_seconds,
        "meets_aim": None if small or aim_seconds is None else seconds < aim_seconds,
    }


def mujoco_run(backend: str, small: bool) -> Record:
    """A cold and a warm run of `mjx-push`, whose first contexts are checked against C MuJoCo."""
    contexts, horizon = (4, 1) if small else (2**14, HORIZON)
    run = functools.partial(evaluate, "copy-last", "mjx-push", horizon=horizon, metrics="ade")
    calls = {backend: lambda: run(backend=backend, contexts=contexts)}
    timing = time_rounds(calls, rounds=1, settle=0)[backend]
    # The error of `copy-last` is how far the true futures move.
    expected = run(backend="c", contexts=min(contexts, 32)).per_context["ade"].to_numpy()
    found = timing.result.per_context["ade"].to_numpy()[: len(expected)]
    # Contact amplifies float32 rounding in a few contexts, so compare the typical one.
    error, rate = np.median(abs(found - expected)), contexts * BRANCHES * horizon / timing.seconds
    return {
        "passed": bool(error < 1e-4),
        "median_error": float(error),
        "contexts": contexts,
        "cold_seconds": timing.first,
        "warm_seconds": timing.seconds,
        "branch_steps_per_second": rate,
        "h100_aim": 1e6,
        "meets_aim": None if small else rate >= 1e6,
    }


def our_bootstrap(values: np.ndarray, resamples: int) -> Callable[[], Any]:
    """A call that gives the percentile interval, on one device."""
    import jax

    from wamprobe_jax import stats

    placed = jax.device_put(values, jax.local_devices()[0])
    return lambda: stats.bootstrap(0, placed, resamples=resamples, method="percentile")[1:3]


def torch_bootstrap(values: np.ndarray, resamples: int) -> Callable[[], Any]:
    """A call that gives the percentile interval, by gathering blocks of resamples."""
    import torch

    device = torch_device()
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


def resampling(prepare: Callable[..., Any], aim_seconds: float | None, small: bool) -> Record:
    """A percentile bootstrap of normal values, against the interval that theory gives."""
    count, resamples = (2000, 2000) if small else (10**6, 10**4)
    values = np.random.default_rng(0).normal(size=count).astype(np.float32)
    timing = time_rounds({"": prepare(values, resamples)}, rounds=3, settle=0)[""]
    # A 2.5% quantile of 2,000 resamples varies by 0.06 standard errors.
    error = values.std() / count**0.5
    normal = values.mean() + np.array([-1.96, 1.96]) * error
    return {
        "passed": bool(np.abs(np.asarray(timing.result) - normal).max() < 0.3 * error),
        "values": count,
        "resamples": resamples,
        "seconds": timing.seconds,
        "first_call_seconds": timing.first,
        "h100_aim_seconds": aim_seconds,
        "meets_aim": None if small or aim_seconds is None else timing.seconds < aim_seconds,
    }


class Part(NamedTuple):
    run: Callable[[bool], Record]
    most_seconds: float
    package: str = "jax"


# The slow ones come last, since all share `ALL_SECONDS`.
PARTS = {
    "agreement": Part(agreement, 140),
    "transfers": Part(transfers, 90),
    "dlpack": Part(dlpack, 60, "torch"),
    "resampling": Part(functools.partial(resampling, our_bootstrap, 1.0), 60),
    "resampling-torch": Part(functools.partial(resampling, torch_bootstrap, None), 60, "torch"),
    "million": Part(functools.partial(baselines, 10**6, None), 120),
    "ten-million": Part(functools.partial(baselines, 10**7, 60.0), 300),
    "mjx": Part(functools.partial(mujoco_run, "mjx"), 300, "mujoco"),
    "warp": Part(functools.partial(mujoco_run, "warp"), 300, "warp"),
}


def in_own_process(name: str, small: bool, seconds_left: float) -> Record:
    part = PARTS[name]
    if importlib.util.find_spec(part.package) is None:
        return {"passed": False, "error": f"Install {part.package}, or add --skip {name}."}
    limit, started = None if small else min(part.most_seconds, seconds_left), time.monotonic()
    command = [sys.executable, __file__, "--part", name, *(["--small"] if small else [])]
    # Otherwise JAX takes most of the card, and leaves PyTorch and Warp none.
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ}
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=limit, check=True
        )
    except subprocess.TimeoutExpired:
        problem = f"It did not finish in {limit:.0f} s, of its {part.most_seconds} s when alone."
        return {"passed": False, "error": problem}
    except subprocess.CalledProcessError as error:
        return {"passed": False, "error": error.stderr[-3000:] or str(error)}
    return {**json.loads(done.stdout.splitlines()[-1]), "part_seconds": time.monotonic() - started}


def run_part(name: str, small: bool) -> None:
    import jax

    if jax.default_backend() == "cpu" and not small:
        sys.exit("JAX is on the CPU. `wamprobe-jax doctor` may say why, or add --small.")
    sys.path.insert(0, str(CHECKOUT))
    record = PARTS[name].run(small)
    print(json.dumps({**record, "hardware": hardware_line(("jax", "jaxlib"))}))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--only", action="append", choices=PARTS)
    parser.add_argument("--skip", action="append", choices=PARTS, default=[])
    parser.add_argument("--part", choices=PARTS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.part:
        run_part(options.part, options.small)
        return 0
    names = [name for name in options.only or PARTS if name not in options.skip]
    if options.output is None or not names:
        parser.error("--output and at least one part are needed")
    parts: dict[str, Record] = {}
    deadline = time.monotonic() + ALL_SECONDS
    for name in names:
        own = parts[name] = in_own_process(name, options.small, max(0, deadline - time.monotonic()))
        document = {"schema_version": 2, "small": options.small, "parts": parts}
        options.output.write_text(json.dumps(document, indent=1) + "\n")
        outcome = "passed" if own["passed"] else f"FAILED {own.get('error', own)}"
        print(f"{name}: {outcome}", flush=True)
    return 0 if all(own["passed"] for own in parts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
