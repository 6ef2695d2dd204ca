"""A process's place among those that share a run. Host 0 leads: it claims the run's folder."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.storage.run_folder import METADATA

_APART = "For separate runs, set WAMPROBE_HOSTS=1."


class ShareDone(BaseException):
    """Ends a follower's part, from wherever only the leader can go on."""


@dataclass(frozen=True)
class Hosts:
    """This process among the run's hosts. Every host must make the same calls in the same order."""

    index: int = 0
    count: int = 1
    exchange: Callable[[Any], list[Any]] = lambda value: [value]
    """Takes this host's plain data, waits for the others, and gives every host's."""
    timeout: float = 0

    @property
    def leads(self) -> bool:
        return self.index == 0

    def share(self, value: object) -> Any:
        """The leader's plain data, on every host."""
        return self.exchange(value if self.leads else None)[0]

    def gather(self, value: object) -> list[Any]:
        """On the leader, every host's plain data. The others get their own."""
        values = self.exchange(value)
        return values if self.leads else [value]

    def require_same(self, identity: str) -> None:
        """Refuse a host whose settings hash to another `identity` than the leader's."""
        if self.share(identity) != identity:
            raise InputError(
                f"Host {self.index} has other settings, models or data than host 0. Give every "
                f"host the same command, files and release. {_APART}"
            )

    def share_folder(self, folder: Path | None) -> Path | None:
        """The folder that the leader has claimed, once this host can see it."""
        name = self.share(folder and str(folder))
        if name is None:
            return None
        # A network file system may take a while to show another machine's file.
        deadline = time.monotonic() + self.timeout
        while not Path(name, METADATA).exists():
            if time.monotonic() > deadline:
                raise InputError(f"Hosts must share the output folder {name}. {_APART}")
            time.sleep(0.1)
        return Path(name)

    def leave_to_leader(self) -> None:
        """On a follower, skip the rest of the `together` block."""
        if not self.leads:
            raise ShareDone


ALONE = Hosts()
