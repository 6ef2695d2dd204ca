"""Keeps the costly part of a decision suite on disk, for the runs that follow."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.core import caches, recheck
from wamprobe_jax.core.errors import InputError, WamprobeError
from wamprobe_jax.core.user_code import source_digest
from wamprobe_jax.decisions.episodes import Moments, Past, Picked
from wamprobe_jax.simulation.simulator import Simulator
from wamprobe_jax.storage.archives import DamagedFileError, read_archive, write_archive

log = logging.getLogger(__name__)


class Decisions(NamedTuple):
    """All that is costly to find for N contexts."""

    picked: Picked
    actions: np.ndarray
    values: np.ndarray


def _flat(decisions: Decisions) -> dict[str, np.ndarray]:
    picked, moments = decisions.picked, decisions.picked.moments
    parts = (decisions, picked, moments, moments.past)
    fields = (item for part in parts for item in part._asdict().items())
    return {name: value for name, value in fields if isinstance(value, np.ndarray)}


def _nested(arrays: dict[str, Any]) -> Decisions:
    for name, kind in (("past", Past), ("moments", Moments), ("picked", Picked)):
        arrays = {**arrays, name: kind._make(map(arrays.get, kind._fields))}
    return Decisions._make(map(arrays.get, Decisions._fields))


def code_of(simulator: Simulator) -> str | None:
    """What identifies its code beyond its recipe, or None if nothing vouches for it."""
    recipe, kind = simulator.recipe, type(simulator)
    # A world from a notebook has no source to hash.
    if not recipe.get("repeatable", True) or recipe.get("source", "") is None:
        return None
    return (
        kind.__qualname__ if kind.__module__.startswith("wamprobe_jax.") else source_digest([kind])
    )


@dataclass(frozen=True)
class CacheEntry:
    """The cached decisions of one block of contexts.

    No hash sees all that decides a world, so an entry also holds a `sketch` of it.

    That sums up what the live simulator makes of the entry's states and actions.
    """

    folder: Path
    key: str
    name: str
    sketch: Callable[[Decisions], np.ndarray]

    @property
    def path(self) -> Path:
        return self.folder / f"{self.key}.npz"

    def read(self) -> Decisions | None:
        """The decisions, or None if the entry is missing, damaged or stale."""
        if not self.path.exists():
            return None
        try:
            arrays = read_archive(self.path, key=self.key)
        except DamagedFileError as error:
            log.warning("%s The decision suite of %s is built again.", error, self.name)
            return None
        decisions = _nested(arrays)
        try:
            is_stale = recheck.sketches_differ(arrays["witness"], self.sketch(decisions))
        except InputError:  # Its snapshots no longer fit the world's state.
            is_stale = True
        if is_stale:
            log.warning(
                "%s has changed since its decision suite was cached. It is built again.", self.name
            )
            return None
        caches.mark_used(self.path)
        recheck.announce(
            f"Reused {len(decisions.values):,} cached decisions of {self.name}. Some branches "
            "were simulated again, and came out the same."
        )
        return decisions

    def write(self, decisions: Decisions) -> None:
        """Store the decisions. A failure is only a warning."""
        arrays = _flat(decisions) | {"witness": self.sketch(decisions)}
        try:
            write_archive(self.path, arrays, key=self.key)
        except WamprobeError as error:
            log.warning("%s The run goes on without caching its decision suite.", error)
