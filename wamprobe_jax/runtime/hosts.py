"""Processes that share one run, and pass small messages through a folder that they all see.

Host 0 leads: it claims the run's folder, and writes the summary. Each host keeps rewriting one file
as its heartbeat. The leader watches every other host's, and they watch the leader's.
"""

import contextlib
import itertools
import json
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from wamprobe_jax.core.errors import InputError, WamprobeError
from wamprobe_jax.storage.atomic import write_json

_POLL_SECONDS = 0.1
_RESUME = "Run the command again to resume, with any number of hosts."
_APART = "Hosts must share one output folder. For separate runs, set WAMPROBE_HOSTS=1."


class _ShareDone(BaseException):
    """Ends a follower's part, from wherever only the leader can go on."""


class Hosts:
    """This process's place among them. Every host must make the same calls in the same order."""

    def __init__(self, index: int = 0, count: int = 1, folder: Path = Path()) -> None:
        self.index, self.count, self.folder = index, count, folder
        self._rounds = itertools.count()

    @property
    def leads(self) -> bool:
        return self.index == 0

    def write(self, name: str, value: Any) -> None:
        write_json(self.folder / f"{name}-{self.index}.json", {"value": value}, indent=None)

    def read(self, name: str, host: int) -> dict[str, Any] | None:
        try:
            return json.loads((self.folder / f"{name}-{host}.json").read_text(encoding="utf-8"))
        except (OSError, ValueError):
            return None

    def wait(self, name: str, host: int) -> Any:
        """It has no time limit, since a slow host is not a lost one. The heartbeat tells those."""
        while (message := self.read(name, host)) is None:
            time.sleep(_POLL_SECONDS)
        return message["value"]

    def share(self, value: Any) -> Any:
        """The leader's plain data, on every host."""
        if self.count == 1:
            return value
        name = f"round{next(self._rounds)}"
        if not self.leads:
            return self.wait(name, 0)
        self.write(name, value)
        return value

    def gather(self, value: Any) -> list[Any]:
        """On the leader, every host's plain data. The others get their own, and do not wait."""
        if self.count == 1:
            return [value]
        name = f"round{next(self._rounds)}"
        if self.leads:
            return [value, *(self.wait(name, host) for host in range(1, self.count))]
        self.write(name, value)
        return [value]

    def require_same(self, identity: str) -> None:
        """Refuse a host whose settings hash to another `identity` than the leader's."""
        if self.share(identity) != identity:
            raise InputError(
                f"Host {self.index} has other settings, models or data than host 0. Give every "
                "host the same command, files and release. For separate runs, set WAMPROBE_HOSTS=1."
            )

    def share_folder(self, folder: Path | None) -> Path | None:
        """The leader's folder, on every host."""
        name = self.share(folder and str(folder))
        return None if name is None else Path(name)

    def leave_to_leader(self) -> None:
        """On a follower, skip the rest of the `together` block."""
        if not self.leads:
            raise _ShareDone


ALONE = Hosts()


def _watch(hosts: Hosts, timeout: float, stop: threading.Event) -> str | None:
    """Beat until `stop`, or say why the run cannot go on. No two hosts' clocks are compared."""
    others = range(1, hosts.count) if hosts.leads else [0]
    heard = dict.fromkeys(others, (-1, time.monotonic()))
    for beat in itertools.count():
        hosts.write("beat", beat)
        for host, (last, since) in heard.items():
            if failure := hosts.read("failure", host):
                return str(failure["value"])
            message = hosts.read("beat", host)
            if message and message["value"] != last:
                heard[host] = message["value"], time.monotonic()
            elif time.monotonic() - since > timeout:
                if last < 0:
                    return f"Host {host} never wrote to {hosts.folder}. {_APART}"
                return f"Host {host} was lost: it gave no sign for {timeout:g} s. {_RESUME}"
        if stop.wait(min(1.0, timeout / 10)):
            break
    return None


def _tell_of_failure(hosts: Hosts, message: str) -> None:
    with contextlib.suppress(WamprobeError):
        hosts.write("failure", message)


@contextlib.contextmanager
def together(hosts: Hosts, timeout: float, end: Callable[[str], None]) -> Iterator[None]:
    """Run a block on every host. If one fails or is lost, the others call `end` with the reason.

    `end` is called from another thread, because the main one may be deep in a model's call. It
    must end the process.
    """
    stop = threading.Event()

    def watch() -> None:
        try:
            reason = _watch(hosts, timeout, stop)
        except WamprobeError as error:
            reason = f"Host {hosts.index} stopped: {error}"
        if reason and not stop.is_set():
            _tell_of_failure(hosts, reason)
            end(reason)

    watcher = threading.Thread(target=watch, name="wamprobe-heartbeat", daemon=True)
    watcher.start()
    try:
        with contextlib.suppress(_ShareDone):
            yield
        # A scheduler may end a job at its first exit, so followers stay until the leader is done.
        hosts.share(None)
        if hosts.leads:
            hosts.gather(None)
    except BaseException as error:
        stop.set()
        _tell_of_failure(hosts, f"Host {hosts.index} stopped: {str(error) or type(error).__name__}")
        raise
    finally:
        stop.set()
        watcher.join()
    if not hosts.leads:
        hosts.gather(None)
        return
    shutil.rmtree(hosts.folder, ignore_errors=True)
    with contextlib.suppress(OSError):
        hosts.folder.parent.rmdir()
