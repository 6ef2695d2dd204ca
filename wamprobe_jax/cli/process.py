"""What the commands that compute have in common: progress, hosts, and the ending."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import typer

from wamprobe_jax.core import exit_codes

if TYPE_CHECKING:
    from wamprobe_jax.runtime.result import Result

_SECONDS_BETWEEN_LINES = 10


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


def on_every_host(work: Callable[..., "Result"]) -> "Result":
    """`work(hosts=, progress=)` here and on the other hosts, if any. Only the leader returns."""
    from wamprobe_jax.runtime import launch
    from wamprobe_jax.runtime.hosts import ALONE

    timeout = launch.seconds_from("WAMPROBE_HOST_TIMEOUT", launch.HOST_TIMEOUT, least=1)
    with contextlib.ExitStack() as stack:
        hosts = ALONE
        if (arguments := launch.prepare(os.environ)) is not None:
            from wamprobe_jax.runtime.cluster import together

            hosts = stack.enter_context(together(arguments, timeout))
        progress = stack.enter_context(progress_bar()) if hosts.leads else None
        result = work(hosts=hosts, progress=progress)
    if not hosts.leads:
        raise typer.Exit
    return result


def finish(result: "Result") -> None:
    """Write the report, print the tables, and exit with 4 if any context failed."""
    from wamprobe_jax.reporting.display import print_result
    from wamprobe_jax.reporting.files import write_reports

    assert result.folder is not None
    write_reports(result, result.folder, ["html"])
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
            from wamprobe_jax.evaluation.predict.predictor import MODEL_THREAD

            if any(thread.name == MODEL_THREAD for thread in threading.enumerate()):
                sys.stdout.flush()
                os._exit(exit_codes.FAILED_CONTEXTS)
        raise
