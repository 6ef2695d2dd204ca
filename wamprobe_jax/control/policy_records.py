"""Keeps the policies' values batch by batch, so that a stopped policy evaluation resumes."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wamprobe_jax.control.policy_episodes import Values
from wamprobe_jax.control.resuming import plays_otherwise
from wamprobe_jax.core import recheck
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.storage.archives import DamagedFileError, read_archive, write_archive

log = logging.getLogger(__name__)
Play = Callable[[str | None, Sequence[int]], Values]
"""Plays these episodes with the stepper of this name, where None is the simulator."""


@dataclass(frozen=True)
class ValueRecords:
    """The stored values of one task and split. With no `folder`, nothing is kept.

    `keys` identify the steppers, by name. One with no key is never kept.
    """

    folder: Path | None
    group: str
    keys: Mapping[str | None, str | None]

    def _place(self, name: str | None, batch: range) -> tuple[Path, str] | None:
        """The path and the key of a batch's file, or None if it is not kept."""
        if self.folder is None or self.keys[name] is None:
            return None
        key = digest([self.group, name, self.keys[name], batch.start, batch.stop])
        return self.folder / f"values-{key[:24]}.npz", key

    def write(self, name: str | None, batch: range, values: Values) -> None:
        if place := self._place(name, batch):
            arrays = {
                field: array for field, array in values._asdict().items() if array is not None
            }
            write_archive(place[0], arrays, key=place[1])

    def _read(self, name: str | None, batch: range) -> Values | None:
        if not (place := self._place(name, batch)):
            return None
        try:
            arrays = read_archive(place[0], key=place[1])
        except DamagedFileError:
            return None
        return Values(arrays["returns"], arrays.get("successes"))

    def checked(
        self, batches: Sequence[range], play: Play
    ) -> dict[tuple[str | None, range], Values]:
        """The stored batches of each stepper that still plays as it did. The rest are dropped."""

        def sketch(name: str | None, episodes: Sequence[int] | np.ndarray) -> np.ndarray:
            return recheck.sketch(play(name, episodes))  # type: ignore[arg-type]

        kept: dict[tuple[str | None, range], Values] = {}
        have_policies_changed = False
        for name in self.keys:
            stored = {batch: values for batch in batches if (values := self._read(name, batch))}
            if not stored:
                continue
            sketches = {batch: recheck.sketch(values) for batch, values in stored.items()}
            live, shown = functools.partial(sketch, name), name or "the simulator"
            if have_policies_changed or plays_otherwise(sketches, live, live):
                log.warning("The stored episodes in %s are stale, and are dropped.", shown)
                # The simulator comes first, and what differs there differs for every model.
                have_policies_changed |= name is None
                for path, _ in filter(None, (self._place(name, batch) for batch in stored)):
                    path.unlink()
                continue
            kept |= {(name, batch): values for batch, values in stored.items()}
            recheck.announce(
                f"Reused {sum(map(len, stored)):,} stored episodes in {shown}. Some were played "
                "again, and came out the same."
            )
        return kept
