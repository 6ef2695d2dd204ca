"""Timing, memory and tables for the benchmarks.

Machines are noisy, so a speed is a ratio of medians whose rounds were interleaved in one run.
"""

import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple


class Timing(NamedTuple):
    """`seconds` is the warm median. `first` includes any compilation, and gave `result`."""

    seconds: float
    first: float
    result: Any


class ProcessCost(NamedTuple):
    seconds: float
    peak_bytes: int
    stdout: str


class Ratio(NamedTuple):
    """One row of a ratio table. `target` is the least acceptable `theirs / ours`."""

    work: str
    beside: str
    ours: float
    theirs: float
    target: float | None = None

    @property
    def speedup(self) -> float:
        return self.theirs / self.ours

    @property
    def met(self) -> bool:
        return self.target is None or self.speedup >= self.target


def time_once(call: Callable[[], Any]) -> tuple[float, Any]:
    """Seconds until `call`'s result is ready, and the result."""
    start = time.perf_counter()
    result = call()
    if jax := sys.modules.get("jax"):
        jax.block_until_ready(result)
    return time.perf_counter() - start, result


def time_rounds(
    calls: Mapping[str, Callable[[], Any]], *, rounds: int = 7, settle: float = 0.2
) -> dict[str, Timing]:
    """Call each once to warm it, then each in turn for `rounds` rounds.

    Each call follows a pause of `settle` seconds, because BLAS threads keep spinning after their
    work and would slow whichever side runs next.
    """
    first = {name: time_once(call) for name, call in calls.items()}
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(settle)
            samples[name].append(time_once(call)[0])
    return {name: Timing(statistics.median(samples[name]), *first[name]) for name in calls}


def measure_process(command: Sequence[str], *, env: Mapping[str, str] | None = None) -> ProcessCost:
    """Run `command` to its end, with `env` added, for its wall time and peak resident memory.

    On Linux a child's peak is at least its parent's size at the start, so call this before
    loading large arrays.
    """
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, env={**os.environ, **(env or {})})
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        unit = 1 if sys.platform == "darwin" else 1024
        return ProcessCost(seconds, usage.ru_maxrss * unit, output.read())


def hardware_line(packages: Iterable[str] = ("jax", "numpy", "scipy")) -> str:
    """The processor, the usable cores, JAX's devices if it is loaded, and package versions."""
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parts = [named[1] if named else platform.machine(), f"{cores} cores"]
    if jax := sys.modules.get("jax"):
        parts.append(f"JAX on {jax.device_count()} x {jax.devices()[0].device_kind}")
    parts.append(f"Python {platform.python_version()}")
    return ", ".join([*parts, *(f"{name} {metadata.version(name)}" for name in packages)])


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table."""
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |")
    print()


def verdict(target: str, is_met: bool) -> str:
    return f"{target}, {'met' if is_met else 'MISSED'}"


def print_ratios(ratios: Sequence[Ratio]) -> bool:
    """Print a Markdown table of ratios, and return whether every target was met."""

    def cells(row: Ratio) -> tuple[str, ...]:
        target = "" if row.target is None else verdict(f"{row.target:g}x", row.met)
        times = f"{row.ours:.3g} s", f"{row.theirs:.3g} s"
        return (
            row.work,
            row.beside,
            *times,
            f"{row.speedup:,.{1 if row.speedup >= 3 else 2}f}x",
            target,
        )

    print_table(("Work", "Beside", "Ours", "Theirs", "Ratio", "Target"), map(cells, ratios))
    return all(row.met for row in ratios)
