"""One model's outputs on one benchmark, addressed by context id.

A run's `predictions/` folder and the shared cache are both made of these. Each part is written
atomically under a name that follows from its ids and its writer, so runs can share a store with
no lock.
"""

import contextlib
import functools
import logging
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wamprobe_jax.core import caches
from wamprobe_jax.core.errors import WamprobeError
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.rows import RowIndex, locate
from wamprobe_jax.storage.archives import DamagedFileError, read_archive, write_archive

log = logging.getLogger(__name__)
Arrays = dict[str, np.ndarray]
WRITER_LENGTH = 8
_INPUTS = "input_sketch"
_PART = r"part-[0-9a-f]{24}(-[0-9a-f]+)?\.npz"


class StoredRows(NamedTuple):
    """Some contexts of one part."""

    rows: np.ndarray
    """Their positions among the ids that were asked for."""
    outputs: Arrays
    inputs: np.ndarray | None
    """A sketch of what the model was given. The first release stored none."""
    writer: str
    """Hex digits that name the attempt in which the model gave these outputs."""

    def where(self, kept: np.ndarray) -> "StoredRows":
        """The rows that `kept` marks."""
        if kept.all():
            return self
        outputs = {name: array[kept] for name, array in self.outputs.items()}
        inputs = None if self.inputs is None else self.inputs[kept]
        return StoredRows(self.rows[kept], outputs, inputs, self.writer)


def _writer(path: Path) -> str:
    """The attempt that wrote a part.

    A part of the first release names no writer, and so counts as one of its own.
    """
    return path.stem[-WRITER_LENGTH:]


class PredictionStore:
    """A folder of one model's outputs, in parts.

    With `repair`, a damaged part is reported and dropped, to be predicted again.

    `manifest` is a file that calls the store whole, and so goes before any stale part does.
    """

    def __init__(
        self, folder: Path, key: str, *, repair: bool, manifest: Path | None = None
    ) -> None:
        self.folder, self._key, self._repair, self._manifest = folder, key, repair, manifest
        self.damaged: list[str] = []
        self._open: tuple[Path, Arrays] | None = None

    def _read(self, path: Path, only: tuple[str, ...] | None = None) -> Arrays | None:
        try:
            return read_archive(path, key=self._key, only=only)
        except DamagedFileError as error:
            if not self._repair:
                raise
            # One that is gone was pruned or dropped by another process.
            if path.exists() and str(path) not in self.damaged:
                log.warning("%s Its contexts will be predicted again.", error)
                self.damaged.append(str(path))
            with contextlib.suppress(OSError):
                path.unlink()
            return None

    def _paths(self) -> list[Path]:
        """Our parts, and no copy that a user keeps beside them."""
        return sorted(path for path in self.folder.glob("part-*") if re.fullmatch(_PART, path.name))

    @functools.cached_property
    def _index(self) -> tuple[list[Path], np.ndarray, RowIndex]:
        """The parts that can be read, the row that each begins at, and the rows of their ids."""
        parts = [
            (path, arrays["context_ids"])
            for path in self._paths()
            if (arrays := self._read(path, only=("context_ids",)))
        ]
        # A call that was made again whole supersedes the pieces into which a failure had split it.
        ids = dict(sorted(parts, key=lambda part: -len(part[1])))
        starts = np.cumsum([0, *map(len, ids.values())])
        return list(ids), starts, RowIndex(np.concatenate([np.array([], str), *ids.values()]))

    def example(self, name: str) -> np.ndarray | None:
        """This output of some stored contexts, or None if the store is empty."""
        parts = (self._read(path, only=(name,)) for path in self._paths())
        return next((arrays[name] for arrays in parts if arrays), None)

    def refresh(self) -> None:
        """Let later reads see the parts that have been added or removed."""
        vars(self).pop("_index", None)

    def parts(self, ids: np.ndarray) -> Iterator[StoredRows]:
        """What each part holds of `ids`."""
        paths, starts, index = self._index
        positions, rows = index.find(ids)
        owners, rows = locate(starts, rows)
        for owner in np.unique(owners):
            if self._open is None or self._open[0] != paths[owner]:
                arrays = self._read(paths[owner])
                if arrays is None:
                    continue
                del arrays["context_ids"]
                self._open = paths[owner], arrays
            in_part = owners == owner
            outputs = {name: array[rows[in_part]] for name, array in self._open[1].items()}
            inputs = outputs.pop(_INPUTS, None)
            yield StoredRows(positions[in_part], outputs, inputs, _writer(paths[owner]))

    def read(self, ids: np.ndarray) -> Iterator[tuple[np.ndarray, Arrays]]:
        """For each part that holds some of `ids`: their positions, and their outputs."""
        return ((part.rows, part.outputs) for part in self.parts(ids))

    def write(self, ids: np.ndarray, part: StoredRows, twin: Path | None = None) -> Path | None:
        """Store outputs. `twin` is a file with the same content, to link to if that is possible."""
        path = self.folder / f"part-{digest(ids)[:24]}-{part.writer}.npz"
        if twin is not None:
            with contextlib.suppress(OSError):
                self.folder.mkdir(parents=True, exist_ok=True)
                os.link(twin, path)
                return path
        arrays = {"context_ids": ids, **part.outputs, _INPUTS: part.inputs}
        write_archive(path, arrays, key=self._key)
        return path

    def drop(self, is_stale: Callable[[str], bool]) -> None:
        """Remove the parts of the writers that are stale."""
        stale = [path for path in self._paths() if is_stale(_writer(path))]
        if stale and self._manifest is not None:
            self._manifest.unlink(missing_ok=True)
        for path in stale:
            path.unlink(missing_ok=True)
        self.refresh()


class SharedCache(PredictionStore):
    """A store that a run can do without, so failing to change it is only a warning."""

    _is_writable = True
    _written_bytes = 0

    def _read(self, path: Path, only: tuple[str, ...] | None = None) -> Arrays | None:
        caches.mark_used(path)
        return super()._read(path, only)

    def write(self, ids: np.ndarray, part: StoredRows, twin: Path | None = None) -> Path | None:
        # An entry that outgrows the whole cache would only be removed when the run ends.
        if not self._is_writable or self._written_bytes >= caches.size_limit():
            return None
        try:
            path = super().write(ids, part, twin)
        except WamprobeError as error:
            log.warning("%s The run goes on without adding to the cache.", error)
            self._is_writable = False
            return None
        with contextlib.suppress(OSError):
            self._written_bytes += path.stat().st_size if path else 0
        return path

    def drop(self, is_stale: Callable[[str], bool]) -> None:
        try:
            super().drop(is_stale)
        except OSError as error:
            log.warning(
                "Cannot change %s: %s. The run passes it over.", self.folder, error.strerror
            )
