"""One model's outputs on one benchmark, addressed by context id.

A run's `predictions/` folder and the shared cache are both made of these. Each part is written
atomically under a name that follows from its ids, so runs can share a store with no lock.
"""

import contextlib
import functools
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from wamprobe_jax.core.errors import WamprobeError
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.rows import RowIndex, locate
from wamprobe_jax.storage.archives import DamagedFileError, read_archive, write_archive

log = logging.getLogger(__name__)
Arrays = dict[str, np.ndarray]


class PredictionStore:
    """With `repair`, a damaged part is reported and dropped, to be predicted again."""

    def __init__(self, folder: Path, key: str, *, repair: bool) -> None:
        self.folder, self._key, self._repair = folder, key, repair
        self.damaged: list[str] = []
        self._open: tuple[Path, Arrays] | None = None

    def _read(self, path: Path, only: tuple[str, ...] | None = None) -> Arrays | None:
        try:
            return read_archive(path, key=self._key, only=only)
        except DamagedFileError as error:
            if not self._repair:
                raise
            if str(path) not in self.damaged:
                log.warning("%s Its contexts will be predicted again.", error)
                self.damaged.append(str(path))
            with contextlib.suppress(OSError):
                path.unlink()
            return None

    @functools.cached_property
    def _index(self) -> tuple[list[Path], np.ndarray, RowIndex]:
        """The parts that can be read, the row that each begins at, and the rows of their ids."""
        ids = {
            path: arrays["context_ids"]
            for path in sorted(self.folder.glob("part-*.npz"))
            if (arrays := self._read(path, only=("context_ids",)))
        }
        starts = np.cumsum([0, *map(len, ids.values())])
        return list(ids), starts, RowIndex(np.concatenate([np.array([], str), *ids.values()]))

    def read(self, ids: np.ndarray) -> Iterator[tuple[np.ndarray, Arrays]]:
        """For each part that holds some of `ids`: their positions, and their outputs."""
        parts, starts, index = self._index
        found, rows = index.find(ids)
        owners, rows = locate(starts, rows)
        for owner in np.unique(owners):
            if self._open is None or self._open[0] != parts[owner]:
                arrays = self._read(parts[owner])
                if arrays is None:
                    continue
                del arrays["context_ids"]
                self._open = parts[owner], arrays
            own = owners == owner
            yield found[own], {name: array[rows[own]] for name, array in self._open[1].items()}

    def write(
        self, ids: np.ndarray, outputs: Mapping[str, Any], twin: Path | None = None
    ) -> Path | None:
        """Store outputs. `twin` is a file with the same content, to link to if that is possible."""
        path = self.folder / f"part-{digest(ids)[:24]}.npz"
        if twin is not None:
            with contextlib.suppress(OSError):
                self.folder.mkdir(parents=True, exist_ok=True)
                os.link(twin, path)
                return path
        write_archive(path, {"context_ids": ids, **outputs}, key=self._key)
        return path


class SharedCache(PredictionStore):
    """A store that a run can do without, so failing to write to it is only a warning."""

    _is_writable = True

    def write(
        self, ids: np.ndarray, outputs: Mapping[str, Any], twin: Path | None = None
    ) -> Path | None:
        try:
            return super().write(ids, outputs, twin) if self._is_writable else None
        except WamprobeError as error:
            log.warning("%s The run goes on without adding to the cache.", error)
            self._is_writable = False
            return None
