"""The entry point. It imports nothing heavy, so `--help` and `list` answer at once."""

import contextlib
import logging
import sys
import traceback
import warnings
from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from wamprobe_jax import __version__
from wamprobe_jax.cli import (
    benchmark,
    cache,
    compare,
    doctor,
    listing,
    mpc,
    report,
    rescore,
    research,
    run,
    score,
    serve,
    stats,
    study,
    train,
)
from wamprobe_jax.cli.compile_cache import drop_unreadable_entries
from wamprobe_jax.cli.jax_settings import configure_jax
from wamprobe_jax.cli.process import leaving_stuck_calls, say
from wamprobe_jax.core import caches
from wamprobe_jax.core.blame import no_exit
from wamprobe_jax.core.errors import InputError, WamprobeError
from wamprobe_jax.core.printable import printable_lines


class _Commands(TyperGroup):
    def invoke(self, context: Any) -> Any:
        """Commands end with `typer.Exit`, so a `sys.exit` in one comes from the user's code."""
        with no_exit(InputError, "Your code"):
            return super().invoke(context)


app = typer.Typer(
    cls=_Commands,
    help="Does a robot world model's future follow the action that it was given?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(run.run)
app.command()(score.score)
app.command()(compare.compare)
app.command()(report.report)
app.command()(doctor.doctor)
app.command("list")(listing.list_names)
app.command()(listing.schema)
app.add_typer(benchmark.app, name="benchmark")
app.command()(train.train)
app.command()(serve.serve)
app.command()(mpc.mpc)
app.command()(study.study)
app.add_typer(research.app, name="research")
app.command()(rescore.rescore)
app.command()(stats.stats)
app.command()(cache.cache)


def _version(is_given: bool) -> None:
    if is_given:
        say(f"wamprobe-jax {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    traceback: Annotated[
        bool, typer.Option("--traceback", help="Show where an error arose.")
    ] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Both take effect elsewhere: `--version` in its callback, and `--traceback` in `main`."""


class _Warnings(logging.Handler):
    """Prints the package's warnings and notices on stderr."""

    def emit(self, record: logging.LogRecord) -> None:
        kind = "" if getattr(record, "is_notice", False) else "Warning: "
        say(kind + record.getMessage(), err=True)


@contextlib.contextmanager
def _within_cache_limit() -> Iterator[None]:
    """Refuse a bad limit before the work, and trim the caches after it."""
    caches.size_limit()
    try:
        yield
    finally:
        # A command that never loaded JAX has added nothing.
        if "jax" in sys.modules:
            caches.trim()


def invoke(arguments: list[str]) -> None:
    """Run a command. An error that is the user's to fix is one message and an exit code."""
    logger, handler = logging.getLogger("wamprobe_jax"), _Warnings(logging.WARNING)
    logger.addHandler(handler)
    try:
        with _within_cache_limit():
            app([word for word in arguments if word != "--traceback"], prog_name="wamprobe-jax")
    except (WamprobeError, OSError) as error:
        if "--traceback" in arguments:
            raise
        say(f"Error: {getattr(error, 'message', error)}", err=True)
        sys.exit(getattr(error, "exit_code", WamprobeError.exit_code))
    finally:
        logger.removeHandler(handler)


@contextlib.contextmanager
def _escaping_pythons_messages() -> Iterator[None]:
    """A traceback, or a library's warning, may quote a file's control characters too."""
    formatted = warnings.formatwarning
    warnings.formatwarning = lambda *parts, **named: printable_lines(formatted(*parts, **named))
    try:
        yield
    except Exception:
        say(traceback.format_exc().rstrip("\n"), err=True)
        sys.exit(1)


def main() -> None:
    """The command, as a process of its own."""
    configure_jax()
    drop_unreadable_entries()
    # Loading a checkpoint gives the root logger a handler, which would print the run's log too.
    logging.getLogger("wamprobe_jax").propagate = False
    with leaving_stuck_calls(), _escaping_pythons_messages():
        invoke(sys.argv[1:])
