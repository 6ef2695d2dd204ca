"""Runs a block on the processes of a cluster, through `jax.distributed` and `multihost_utils`."""

import contextlib
import ctypes
import itertools
import json
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, PartitionSpec

from wamprobe_jax.core.errors import InputError, WamprobeError
from wamprobe_jax.core.printable import printable_lines
from wamprobe_jax.private_jax import Coordinator
from wamprobe_jax.runtime.hosts import ALONE, Hosts, ShareDone

MEETING_SECONDS, _WATCH_SECONDS = 300, 0.5
_OUTCOME, _FINISHED = "wamprobe/outcome", "finished"
_RESUME = "Run the command again to resume, with any number of hosts."
_LEADER_LOST = f"Host 0 was lost, unless XLA gives another reason above. {_RESUME}"


def _end_at_once(reason: str) -> None:
    """End from any thread, since the main one may be deep in a model's call. Writes are atomic."""
    print(f"Error: {printable_lines(reason)}", file=sys.stderr, flush=True)
    os._exit(WamprobeError.exit_code)


@contextlib.contextmanager
def _ending_an_abort(reason: str) -> Iterator[None]:
    """Give our exit code where XLA aborts: when host 0 is lost, and when a host never comes.

    No setting prevents that, and a handler from Python's `signal` would run too late.
    """
    handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda _: _end_at_once(reason))
    before = signal.getsignal(signal.SIGABRT) or signal.SIG_DFL
    ctypes.CDLL(None if os.name == "posix" else "ucrtbase").signal(signal.SIGABRT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGABRT, before)


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Send this process's output to stderr inside the block.

    Gloo, JAX's transport between CPUs, announces each connection where the results go.
    """
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


class _Cluster:
    """Hosts that have met. They talk through one CPU device each, whatever they compute on."""

    def __init__(self, timeout: float) -> None:
        self._timeout, self._rounds = timeout, itertools.count()
        self._coordinator, self._has_failed = Coordinator(), False
        index, count = jax.process_index("cpu"), jax.process_count("cpu")
        self._devices = [jax.local_devices(host, "cpu")[0] for host in range(count)]
        self.hosts = Hosts(index, count, self._exchange, timeout)

    def _rows(self, row: np.ndarray) -> np.ndarray:
        """[hosts, size] from each host's [size]."""
        mesh, split = Mesh(np.array(self._devices), ("hosts",)), PartitionSpec("hosts")
        rows = multihost_utils.host_local_array_to_global_array(row[None], mesh, split)
        return multihost_utils.process_allgather(rows, tiled=True)

    def _exchange(self, value: Any) -> list[Any]:
        text = json.dumps(value).encode()
        try:
            # A collective gives up on a slow host, which is not a lost one.
            self._coordinator.wait_for_all(f"wamprobe/{next(self._rounds)}")
            longest = int(self._rows(np.array([len(text)], np.int32)).max())
            # Each new size is compiled, so there are few.
            rows = self._rows(np.frombuffer(text.ljust(2 ** longest.bit_length()), np.uint8))
        except (RuntimeError, ValueError) as error:
            # If a host is gone, the watcher names it meanwhile and ends this process.
            time.sleep(self._timeout + 3)
            raise WamprobeError(f"The hosts cannot reach one another: {error}") from error
        return [json.loads(row.tobytes()) for row in rows]

    def _missing_hosts(self) -> set[int]:
        """Wait for the watcher of every live host, and give the hosts that are gone."""
        try:
            with multihost_utils.live_devices(self._devices) as live:
                missing = set(self._devices) - set(live)
        except multihost_utils.ProcessFailureError as failure:
            missing = failure.failed_devices
        return {device.process_index for device in missing}

    def _watch(self) -> None:
        """Wait for the run's outcome, disconnect, and end the process if another host failed."""
        try:
            while (outcome := self._coordinator.read(_OUTCOME)) is None:
                if lost := self._missing_hosts():
                    reason = f"Host {min(lost)} was lost: it gave no sign for {self._timeout:g} s."
                    self._coordinator.post(_OUTCOME, f"{reason} {_RESUME}")
                else:
                    time.sleep(_WATCH_SECONDS)
            # The coordinator is part of host 0, which therefore leaves last.
            while self.hosts.leads and len(self._missing_hosts()) < self.hosts.count - 1:
                pass
            jax.distributed.shutdown()
        except RuntimeError:
            outcome = _LEADER_LOST
        if outcome != _FINISHED and not self._has_failed:
            _end_at_once(outcome)

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Run a block while a thread watches for failed and lost hosts.

        A scheduler may end a job at its first exit, so the block lasts until host 0 is done.
        """
        watcher = threading.Thread(target=self._watch, name="wamprobe-watcher", daemon=True)
        watcher.start()
        try:
            with _stdout_to_stderr(), contextlib.suppress(ShareDone):
                yield
            if self.hosts.leads:
                self._coordinator.post(_OUTCOME, _FINISHED)
        except BaseException as error:
            self._has_failed, cause = True, str(error) or type(error).__name__
            self._coordinator.post(_OUTCOME, f"Host {self.hosts.index} stopped: {cause}")
            raise
        finally:
            watcher.join()


@contextlib.contextmanager
def together(arguments: dict[str, Any], timeout: float) -> Iterator[Hosts]:
    """Meet the other hosts and run the block on each. If one fails or is lost, all exit with 2.

    `arguments` go to `jax.distributed.initialize`, so JAX must not have computed anything yet.
    """
    # It would swallow the SIGTERM with which a scheduler ends a job.
    jax.config.update("jax_enable_preemption_service", False)
    # Otherwise XLA aborts every host as soon as one is lost, before they can say which.
    jax.config.update("jax_enable_recoverability", True)
    if (platforms := jax.config.values["jax_platforms"]) and "cpu" not in platforms:
        jax.config.update("jax_platforms", f"{platforms},cpu")
    try:
        with _ending_an_abort(f"The hosts could not meet. Start all within {MEETING_SECONDS} s."):
            jax.distributed.initialize(
                **arguments,
                initialization_timeout=MEETING_SECONDS,
                heartbeat_timeout_seconds=math.ceil(timeout),
            )
        cluster = _Cluster(timeout)
    except (ValueError, RuntimeError) as error:
        if arguments or not isinstance(error, ValueError):
            raise InputError(f"The hosts could not meet: {error}") from error
        cluster = None  # TPUs that are part of no pod
    with contextlib.ExitStack() as stack:
        if cluster is not None:
            if not cluster.hosts.leads:
                stack.enter_context(_ending_an_abort(_LEADER_LOST))
            stack.enter_context(cluster.watched())
        yield cluster.hosts if cluster else ALONE
