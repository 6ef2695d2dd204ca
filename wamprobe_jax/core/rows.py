"""Finding rows by id, and reading them from the pieces that hold them."""

from collections.abc import Callable
from typing import Any

import numpy as np


class RowIndex:
    """Finds rows by id. An id that repeats is found at its first row."""

    def __init__(self, ids: np.ndarray) -> None:
        self._ids, self._rows = np.unique(ids, return_index=True)

    def find(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The positions of those `ids` that are there, and their rows."""
        places = np.searchsorted(self._ids, ids)
        present = np.flatnonzero(places < len(self._ids))
        present = present[self._ids[places[present]] == ids[present]]
        return present, self._rows[places[present]]


def locate(starts: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For pieces that begin at `starts`: the piece of each row, and its row in that piece."""
    pieces = np.searchsorted(starts, rows, side="right") - 1
    return pieces, rows - starts[pieces]


def gather(
    starts: np.ndarray, rows: np.ndarray, read: Callable[[int, np.ndarray], Any]
) -> np.ndarray:
    """These rows, in their order, from one call of `read(piece, its rows)` for each piece."""
    pieces, within = locate(starts, rows)
    parts = [read(piece, within[pieces == piece]) for piece in np.unique(pieces)]
    if len(parts) == 1:
        return np.asarray(parts[0])
    return np.concatenate(parts)[np.argsort(np.argsort(pieces, kind="stable"))]
