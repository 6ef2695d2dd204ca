"""What the commands have in common: messages, progress, hosts, and the ending."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import typer

from wamprobe_jax.core import exit_codes
from wamprobe_jax.core.blame import MODEL_THREAD
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.printable import printable, printable_lines

if TYPE_CHECKING:
    from wamprobe_jax.runtime.result import Result

_SECONDS_BETWEEN_LINES = 10


def say(text: object, *, err: bool = False) -> None:
    """Print a message. Control characters in it are spelt out, apart from line breaks."""
    print(printable_lines(text), file=sys.stderr if err else sys.stdout, flush=True)


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """A bar on stderr. Where that is no terminal, a line now and then."""
    reported = time.monotonic()

    def log(name: str, done: int, total: int) -> None:
        nonlocal reported
        if (now := time.monotonic()) - reported > _SECONDS_BETWEEN_LINES:
            reported = now
            say(f"{done / total:.0%} done ({name})", err=True)

    if not sys.stderr.isatty():
        yield log
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Loading", total=None)

        def draw(name: str, done: int, total: int) -> None:
            bar.update(task, description=printable(name), completed=done, total=total)

        yield draw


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
        try:
            result = work(hosts=hosts, progress=progress)
        except (ValueError, RuntimeError) as error:
            if hosts.count == 1 or "addressable" not in str(error):
                raise
            raise InputError(
                f"An array lies on another host's device: {str(error)[:200]} On several hosts, "
                "place a model with jax.local_devices(), and not jax.devices()."
            ) from error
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
    if result.failure_count:
        raise typer.Exit(exit_codes.FAILED_CONTEXTS)


@contextlib.contextmanager
def leaving_stuck_calls() -> Iterator[None]:
    """Exit at once if a call that timed out is still running: it would abort Python's shutdown."""
    try:
        yield
    except SystemExit as stop:
        if any(thread.name == MODEL_THREAD for thread in threading.enumerate()):
            sys.stdout.flush()
            os._exit(stop.code if isinstance(stop.code, int) else exit_codes.FAULT)
        raise
