"""What the commands that compute have in common: JAX's settings, progress, and the ending."""

import atexit
import contextlib
import ctypes
import gc
import importlib.metadata
import importlib.util
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from wamprobe_jax.core import exit_codes
from wamprobe_jax.core.errors import WamprobeError

if TYPE_CHECKING:
    from wamprobe_jax.evaluation.result import Result

_SECONDS_BETWEEN_LINES = 10
# M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD.
_MALLOC_OPTIONS = {-1: 2**28, -2: 2**26, -3: 2**25}


def cache_home() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "wamprobe-jax"
    return Path(os.environ.get("WAMPROBE_CACHE") or usual)


def configure_jax() -> None:
    """Settings for the command's own process. The library changes none, and the user's win."""
    if "jax" in sys.modules:
        return
    # Small runs spend most of their time compiling.
    with contextlib.suppress(OSError):
        (folder := cache_home() / "compiled").mkdir(parents=True, exist_ok=True)
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    _favour_compile_time()
    _reuse_memory()
    # Importing and tracing make millions of lasting objects, which the collector would search over
    # and over, and once more at the exit.
    gc.set_threshold(20_000, 20, 100)
    atexit.register(gc.freeze)
    # Otherwise JAX takes most of a GPU at once, and starves a PyTorch model.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _favour_compile_time() -> None:
    """On a CPU. These change the last bits of results, so every command and size gets the same."""
    if any(map(importlib.util.find_spec, ("jax_plugins", "libtpu"))):
        return
    flags = ["--xla_backend_optimization_level=1"]
    # Later releases abort on this flag.
    if importlib.metadata.version("jaxlib").startswith("0.10."):
        flags.append("--xla_cpu_use_fusion_emitters=false")
    os.environ.setdefault("XLA_FLAGS", " ".join(flags))


def _reuse_memory() -> None:
    """glibc would hand each chunk's arrays back to the system, and fault them in again."""
    if sys.platform == "linux" and (tune := getattr(ctypes.CDLL(None), "mallopt", None)):
        for option, size in _MALLOC_OPTIONS.items():
            tune(option, size)


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """A bar on stderr. Where that is no terminal, a line now and then."""
    from rich import progress
    from rich.console import Console

    console, reported = Console(stderr=True), time.monotonic()
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    hidden = not console.is_terminal
    with progress.Progress(*columns, console=console, transient=True, disable=hidden) as bar:
        task = bar.add_task("Loading", total=None)

        def update(name: str, done: int, total: int) -> None:
            nonlocal reported
            bar.update(task, description=name, completed=done, total=total)
            now = time.monotonic()
            if hidden and now - reported > _SECONDS_BETWEEN_LINES:
                reported = now
                print(f"{done / total:.0%} done ({name})", file=sys.stderr)

        yield update


def _end_at_once(reason: str) -> None:
    """Every file is written atomically, so there is nothing to put in order first."""
    print(f"Error: {reason}", file=sys.stderr, flush=True)
    os._exit(WamprobeError.exit_code)


def on_every_host(output: Path | None, work: Callable[..., "Result"]) -> "Result":
    """`work(hosts=, progress=)` here and on the other hosts, if any. Only the leader returns."""
    from wamprobe_jax.evaluation import cluster
    from wamprobe_jax.evaluation.hosts import together

    timeout = cluster.seconds_from("WAMPROBE_HOST_TIMEOUT", cluster.HOST_TIMEOUT, least=1)
    hosts = cluster.meet(output)
    with contextlib.ExitStack() as stack:
        if hosts.count > 1:
            stack.enter_context(together(hosts, timeout, _end_at_once))
        progress = stack.enter_context(progress_bar()) if hosts.leads else None
        result = work(hosts=hosts, progress=progress)
    if not hosts.leads:
        raise typer.Exit
    return result


def finish(result: "Result") -> None:
    """Write the report, print the tables, and exit with 4 if any context failed."""
    from wamprobe_jax.reporting.page import write_report
    from wamprobe_jax.reporting.terminal import print_result

    assert result.folder is not None
    write_report(result, result.folder / "report.html")
    print_result(result)
    records = (
        record for models in result.metadata["models"].values() for record in models.values()
    )
    if reused := sum(record.get("reused", 0) for record in records):
        print(f"Reused {reused:,} stored predictions.", file=sys.stderr)
    if resumed := result.metadata.get("resumed_contexts"):
        print(f"Resumed after {resumed:,} scored contexts.", file=sys.stderr)
    if result.failure_count:
        raise typer.Exit(exit_codes.FAILED_CONTEXTS)


@contextlib.contextmanager
def leaving_stuck_calls() -> Iterator[None]:
    """Exit at once if a call that timed out is still running: it would abort Python's shutdown."""
    try:
        yield
    except SystemExit as stop:
        if stop.code == exit_codes.FAILED_CONTEXTS:
            from wamprobe_jax.evaluation.predictor import MODEL_THREAD

            if any(thread.name == MODEL_THREAD for thread in threading.enumerate()):
                sys.stdout.flush()
                os._exit(exit_codes.FAILED_CONTEXTS)
        raise
