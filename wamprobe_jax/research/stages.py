"""Starts the worker for one stage of a try, and reads how that ended."""

import math
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Literal

import wamprobe_jax
from wamprobe_jax.core.printable import printable_lines
from wamprobe_jax.runtime.processes import run_limited
from wamprobe_jax.storage.atomic import write_text
from wamprobe_jax.storage.documents import parse_json

MAX_LOG_BYTES, MAX_MESSAGE = 1_000_000, 1000
_PACKAGE = Path(wamprobe_jax.__file__).absolute().parent


class StageError(Exception):
    """The user's code raised, or its process died."""


class OverrunError(StageError):
    """The user's code was stopped at its time limit."""


def _without_paths(text: str, folder: Path) -> str:
    """The text with this machine's folders taken out of its paths, so that a task can be shared."""
    names = {Path.home(): "~", Path(sys.base_prefix): "PYTHON", Path(sys.prefix): "PYTHON"}
    names |= {_PACKAGE: _PACKAGE.name, folder.resolve(): "."}
    for path in sorted(names, key=lambda prefix: len(str(prefix)), reverse=True):
        text = text.replace(f"{path}{os.sep}", f"{names[path]}{os.sep}")
    return text


def tidy_message(text: str, folder: Path) -> str:
    """Shorten an error's text for the record, and take this machine's paths out of it."""
    return printable_lines(_without_paths(text, folder)[:MAX_MESSAGE])


def tidy_log(log: Path, folder: Path) -> None:
    """Keep the end of a log, without this machine's paths."""
    if log.is_file():
        with log.open("rb") as stream:
            cut = stream.seek(max(0, log.stat().st_size - MAX_LOG_BYTES))
            text = stream.read().decode(errors="replace")
        note = f"[The first {cut:,} bytes were dropped.]\n" if cut else ""
        write_text(log, note + _without_paths(text, folder))


def run_stage(
    stage: Literal["train", "validate", "final"],
    folder: Path,
    number: int,
    *,
    cwd: Path,
    log: Path,
    seconds: float = math.inf,
) -> object:
    """Run a stage in a worker, and return its result as plain data. `cwd` holds the try.

    Raises:
        StageError: With the cause, if it gives no result.
    """
    # The worker must import this very package, wherever the command found it.
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    paths = [_PACKAGE.parent, *(Path(path).absolute() for path in inherited if path)]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths))}
    with tempfile.TemporaryDirectory(prefix="wamprobe-research-") as scratch:
        answer = Path(scratch, "answer.json")
        arguments = [stage, folder.resolve(), number, time.time() + seconds, answer]
        python = [sys.executable, "-P", "-B", "-u", "-m", "wamprobe_jax.research.worker"]
        try:
            status = run_limited(
                [*python, *map(str, arguments)], cwd=cwd, env=env, log=log, seconds=seconds
            )
        finally:
            tidy_log(log, folder)
        outcome = parse_json(answer) if answer.exists() else {}
    if "error" in outcome:
        raise StageError(tidy_message(outcome["error"], folder))
    if status is None:
        what = "training" if stage == "train" else "scoring"
        raise OverrunError(f"The {what} was stopped at its limit of {seconds:g} s.")
    if status or "result" not in outcome:
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        hint = " Memory may have run out." if status == -9 else ""
        raise StageError(f"Its process {how} before it had finished.{hint}")
    return outcome["result"]
