"""A pool of worker processes, each with a LIBERO scene of its own."""

import contextlib
import dataclasses
import os
import queue
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import wamprobe_jax
from wamprobe_jax.bridges.libero.environment import INSTALL_COMMAND, find_assets, find_python
from wamprobe_jax.bridges.libero.tasks import SceneSpec
from wamprobe_jax.bridges.remote import wire
from wamprobe_jax.core import limits
from wamprobe_jax.core.errors import InputError, WamprobeError

MAX_PROCESSES = 256
# Loads this package alone. Adding its parent to the path would bring our NumPy and MuJoCo too.
_LAUNCH = """
import importlib.util, sys
spec = importlib.util.spec_from_file_location("wamprobe_jax", sys.argv[1])
sys.modules["wamprobe_jax"] = package = importlib.util.module_from_spec(spec)
spec.loader.exec_module(package)
from wamprobe_jax.bridges.libero.worker import main
main(*sys.argv[2:])
"""


class _Worker:
    """One process, started on first use and again after it has died."""

    def __init__(self, command: list[str]) -> None:
        self._command = command
        self._process: subprocess.Popen[bytes] | None = None

    def _start(self) -> "subprocess.Popen[bytes]":
        # A folder of its own takes MuJoCo's log, and keeps the user's ~/.libero untouched.
        self._folder = tempfile.TemporaryDirectory(prefix="wamprobe-libero-")
        self._log = Path(self._folder.name, "worker.log")
        variables = {
            **({"MUJOCO_GL": "osmesa"} if sys.platform == "linux" else {}),
            **os.environ,
            **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
            "LIBERO_CONFIG_PATH": self._folder.name,
        }
        with self._log.open("wb") as log:
            try:
                return subprocess.Popen(
                    self._command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    cwd=self._folder.name,
                    env=variables,
                )
            except OSError as error:
                raise InputError(f"Cannot start {self._command[0]}: {error.strerror}.") from error

    def call(self, request: Mapping[str, Any]) -> Any:
        process = self._process = self._process or self._start()
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            wire.send(process.stdin, request)
            reply = wire.receive(process.stdout)
        except (EOFError, OSError, ValueError, MemoryError, OverflowError):
            raise self._death(process) from None
        if "error" in reply:
            raise (InputError if reply["bad_input"] else WamprobeError)(reply["error"])
        return reply["result"]

    def _death(self, process: "subprocess.Popen[bytes]") -> WamprobeError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(timeout=2)
        last_lines = "\n".join(self._log.read_text(errors="replace").splitlines()[-8:])
        self.stop()
        remedy = (
            "If memory ran out, lower the option processes."
            if process.returncode < 0
            else f"To set its environment up, run: {INSTALL_COMMAND}"
        )
        return WamprobeError(
            f"The LIBERO worker ({self._command[0]}) ended with status {process.returncode}. "
            f"{remedy}\nIts last output:\n{last_lines or '(none)'}"
        )

    def interrupt(self) -> None:
        if process := self._process:
            process.kill()

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()
            self._folder.cleanup()


def _stop(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.stop()


class Workers:
    """Runs the operations of `worker.py`. Its processes end with `close`, or with this object."""

    def __init__(
        self,
        python_path: str | Path | None = None,
        assets_path: str | Path | None = None,
        processes: int = 1,
    ) -> None:
        limits.check_range("processes", processes, 1, MAX_PROCESSES)
        command = [str(find_python(python_path)), "-E", "-c", _LAUNCH, wamprobe_jax.__file__]
        if assets := find_assets(assets_path):
            command.append(str(assets))
        self._workers = [_Worker(command) for _ in range(processes)]
        weakref.finalize(self, _stop, self._workers)

    def __len__(self) -> int:
        return len(self._workers)

    def call(self, scene: SceneSpec, operation: str, **arguments: Any) -> Any:
        return self.map(scene, operation, [arguments])[0]

    def map(
        self, scene: SceneSpec, operation: str, calls: Iterable[Mapping[str, Any]]
    ) -> list[Any]:
        """The result of each set of arguments, in order."""
        request = {"scene": dataclasses.asdict(scene), "operation": operation}
        # Last in, first out, so that small jobs start no more processes than they need.
        idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
        for worker in reversed(self._workers):
            idle.put(worker)

        def run(arguments: Mapping[str, Any]) -> Any:
            worker = idle.get()
            try:
                return worker.call({**request, "arguments": arguments})
            finally:
                idle.put(worker)

        threads = ThreadPoolExecutor(len(self))
        try:
            return list(threads.map(run, calls))
        except KeyboardInterrupt:
            threads.shutdown(wait=False, cancel_futures=True)
            for worker in self._workers:
                worker.interrupt()
            raise
        finally:
            threads.shutdown(cancel_futures=True)

    def close(self) -> None:
        _stop(self._workers)
