"""A pool of worker processes, which start on first use and end with the pool."""

import contextlib
import os
import queue
import signal
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

import wamprobe_jax
from wamprobe_jax.bridges.remote import wire
from wamprobe_jax.core import errors, limits
from wamprobe_jax.core.errors import InputError, WamprobeError

MAX_PROCESSES = 256
Request = Mapping[str, Any]
# Loads single packages of ours. Adding their folder to the path would bring our NumPy and MuJoCo.
_LAUNCH = """
import importlib, importlib.util, sys
def load(name, file):
    spec = importlib.util.spec_from_file_location(name, file)
    sys.modules[name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
importlib.util.find_spec("msgpack") or load("msgpack", sys.argv[2])
load("wamprobe_jax", sys.argv[1])
importlib.import_module(sys.argv[3]).main(*sys.argv[4:])
"""
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class WorkerExitError(WamprobeError):
    """A worker's process ended before it replied."""

    status: int | None = None


class Launch(NamedTuple):
    """How to start a worker. `module` has a function `main(*arguments)` that serves requests."""

    name: str
    python: str | Path
    module: str
    remedy: str
    """What to do if it exits."""
    arguments: Sequence[str] = ()
    variables: Mapping[str, str] = {}
    """Defaults for its environment."""
    greeting: Request | None = None
    """The first request to each process."""
    folder_variable: str | None = None
    """With one, it works in a temporary folder, which this variable names."""


class _Worker:
    """One process, started on first use and again after it has died."""

    def __init__(self, launch: Launch) -> None:
        self._launch, self._caller_folder = launch, Path.cwd()
        self._process: subprocess.Popen[bytes] | None = None

    def _start(self) -> "subprocess.Popen[bytes]":
        launch, self._folder = self._launch, tempfile.TemporaryDirectory(prefix="wamprobe-worker-")
        self._log = Path(self._folder.name, "worker.log")
        # PYTHONPATH and its like are for this Python. A fixed hash seed keeps sets in one order.
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith("PYTHON")
        }
        variables = {**launch.variables, **inherited, **_ONE_THREAD, "PYTHONHASHSEED": "0"}
        if launch.folder_variable:
            variables[launch.folder_variable] = self._folder.name
        packages = (wamprobe_jax.__file__, msgpack.__file__)
        with self._log.open("wb") as log:
            try:
                return subprocess.Popen(
                    [launch.python, "-c", _LAUNCH, *packages, launch.module, *launch.arguments],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    cwd=self._folder.name if launch.folder_variable else self._caller_folder,
                    env=variables,
                    start_new_session=True,  # So that `interrupt` reaches its children.
                )
            except OSError as error:
                raise InputError(f"Cannot start {launch.python}: {error.strerror}.") from error

    def ensure_started(self) -> None:
        if self._process is None:
            self._process = self._start()
            if self._launch.greeting:
                self.call(self._launch.greeting)

    def call(self, request: Request, answer: Callable[[Any], Any] | None = None) -> Any:
        self.ensure_started()
        reply = self._exchange(request)
        while "question" in reply:
            assert answer is not None
            reply = self._exchange(answer(reply["question"]))
        if "error" in reply:
            raise getattr(errors, reply["kind"], WamprobeError)(reply["error"])
        return reply["result"]

    def _exchange(self, message: Any) -> Any:
        process = self._process
        assert process is not None
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            wire.send(process.stdin, message)
            return wire.receive(process.stdout)
        except (EOFError, OSError, ValueError, MemoryError, OverflowError):
            raise self._death(process) from None

    def _death(self, process: "subprocess.Popen[bytes]") -> WamprobeError:
        """The error for a process that has ended, with its last output."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(timeout=2)
        last_lines = "\n".join(self._log.read_text(errors="replace").splitlines()[-8:])
        self.stop()
        launch, status = self._launch, process.returncode
        remedy = "If memory ran out, lower the option processes." if status == -9 else launch.remedy
        error = WorkerExitError(
            f"The {launch.name} worker ({launch.python}) ended with status {status}. "
            f"{remedy}\nIts last output:\n{last_lines or '(none)'}"
        )
        error.status = status
        return error

    def interrupt(self) -> None:
        """Kill the process and its children, from any thread."""
        if process := self._process:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()

    def stop(self) -> None:
        if process := self._process:
            with contextlib.suppress(BrokenPipeError), process:
                self.interrupt()
            self._process = None
            self._folder.cleanup()


def _stop(workers: list[_Worker], owner: int) -> None:
    for worker in workers if os.getpid() == owner else ():  # A fork must leave them alone.
        worker.stop()


class Pool:
    """Its processes end with `close`, with this object, or with any failed call."""

    def __init__(self, launch: Launch, processes: int) -> None:
        limits.check_range("processes", processes, 1, MAX_PROCESSES)
        self._workers, self._lock = [_Worker(launch) for _ in range(processes)], threading.Lock()
        weakref.finalize(self, _stop, self._workers, os.getpid())

    def __len__(self) -> int:
        return len(self._workers)

    def share(self, requests: Iterable[Request]) -> list[Any]:
        """The result of each request, in order, from whichever worker is free."""
        # Last in, first out, so that small jobs start no more processes than they need.
        idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
        for worker in reversed(self._workers):
            idle.put(worker)

        def run(request: Request) -> Any:
            worker = idle.get()
            try:
                return worker.call(request)
            finally:
                idle.put(worker)

        return self._map(run, requests)

    def assign(
        self, requests: Mapping[int, Request], answer: Callable[[Any], Any] | None = None
    ) -> list[Any]:
        """The same, from the worker that each key numbers. `answer` replies to `Pipes.ask`."""
        return self._map(lambda own: self._workers[own].call(requests[own], answer), requests)

    def within(self, request: Request, seconds: float) -> Any:
        """The first worker's result. Past the limit, it is killed and TimeoutError is raised.

        The time that it takes to start does not count.
        """
        worker, has_expired = self._workers[0], threading.Event()

        def expire() -> None:
            has_expired.set()
            worker.interrupt()

        with self._lock:
            timer = threading.Timer(seconds, expire)
            try:
                worker.ensure_started()
            except WorkerExitError as error:  # No request is to blame for that.
                raise WamprobeError(str(error)) from None
            except BaseException:  # Else the greeting's reply would pass for the next one.
                worker.stop()
                raise
            timer.start()
            try:
                return worker.call(request)
            except BaseException:
                worker.stop()
                raise
            finally:
                timer.cancel()
                timer.join()
                if has_expired.is_set():
                    worker.stop()
                    raise TimeoutError from None

    def _map(self, run: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        with self._lock, ThreadPoolExecutor(len(self)) as threads:
            try:
                calls = [threads.submit(run, item) for item in items]
                for call in as_completed(calls):
                    call.result()
                return [call.result() for call in calls]
            except BaseException:
                threads.shutdown(wait=False, cancel_futures=True)
                for worker in self._workers:
                    worker.interrupt()
                threads.shutdown()
                self.close()
                raise

    def close(self) -> None:
        _stop(self._workers, os.getpid())
