"""Runs a process under a time limit, and leaves none of its descendants behind."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from wamprobe_jax.core.errors import require

psutil = require("psutil", extra="train")
_SECONDS_BETWEEN_LOOKS = 0.5


def _descendants(process: Any) -> list[Any]:
    with contextlib.suppress(psutil.Error):
        return process.children(recursive=True)
    return []


def _kill(leader: int, known: Iterable[Any]) -> None:
    """Kill a process group, and the `known` processes, which may leave it as torchrun's do."""
    for process in known:
        with contextlib.suppress(psutil.Error):
            process.kill()
    with contextlib.suppress(OSError):
        if os.name == "posix":
            os.killpg(leader, signal.SIGKILL)
        else:
            os.kill(leader, signal.SIGTERM)


def run_limited(
    command: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    log: Path,
    seconds: float,
    input_path: Path | None = None,
    output_path: Path | None = None,
) -> int | None:
    """Run a command, and return its exit status, or None if it ran out of time.

    All that it prints goes to `log`, unless there is an `output_path` for its standard output.
    """
    deadline, known = time.monotonic() + seconds, set()
    with (
        log.open("wb") as stream,
        # Without input it gets an open pipe, for `end_with_parent`.
        input_path.open("rb") if input_path else contextlib.nullcontext(subprocess.PIPE) as stdin,
        output_path.open("wb") if output_path else contextlib.nullcontext(stream) as stdout,
        subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=stdin,
            stdout=stdout,
            stderr=stream,
            start_new_session=True,
        ) as process,
    ):
        watched = psutil.Process(process.pid)
        try:
            while (left := deadline - time.monotonic()) > 0:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    return process.wait(min(left, _SECONDS_BETWEEN_LOOKS))
                # Once the process has ended, nothing tells whose its children were.
                known.update(_descendants(watched))
            return process.poll()
        finally:
            _kill(process.pid, known.union(_descendants(watched)))


def end_with_parent() -> None:
    """Make a process from `run_limited` end, with all descendants, if its parent is killed."""
    lifeline = os.dup(0)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)

    def watch() -> None:
        os.read(lifeline, 1)  # The parent never writes, so this returns when the pipe closes.
        _kill(os.getpid(), _descendants(psutil.Process()))

    threading.Thread(target=watch, daemon=True).start()
