"""Finds each episode's rows in the data files.

Merged and converted datasets often name the wrong file in `meta/episodes`. LeRobot does not mind,
since it reads every data file, so the files' own `episode_index` decides here too.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from wamprobe_jax.bridges.lerobot.tables import Kind, Rows, is_downloaded, values
from wamprobe_jax.core.errors import InputError


def data_rows(
    folder: Path, listed: Sequence[Path], frames: int, kind_of: Callable[[str], Kind]
) -> Rows:
    """The `listed` files as one table. If they have too few rows, the other data files join."""
    present = [path for path in listed if is_downloaded(path)]
    rows = Rows(*present, kind_of=kind_of)
    if len(rows) < frames:
        others = filter(is_downloaded, folder.glob("data/*/[!.]*.parquet"))
        rows = Rows(*sorted({*present, *others}), kind_of=kind_of)
    if len(rows) < frames and len(present) < len(listed):
        return Rows(*listed, kind_of=kind_of)  # It raises, and names the file that is lacking.
    return rows


def _runs(data: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The episode and the first row of each run of rows that have one `episode_index`."""
    episodes, firsts = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    done, last = 0, np.nan
    for piece in filter(len, data.pieces("episode_index")):
        labels = values(piece, empty=-1)
        if len(labels) != len(piece):
            raise InputError(f"{data.paths[0]}: episode_index must be one number in each frame.")
        starts = np.flatnonzero(np.diff(labels, prepend=last) != 0)
        episodes.append(labels[starts])
        firsts.append(done + starts)
        done, last = done + len(labels), labels[-1]
    return np.concatenate(episodes), np.concatenate(firsts)


def first_rows(folder: Path, data: Rows, numbers: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """[episodes]: where each begins in `data`, which must hold it once and whole."""
    stored, firsts = _runs(data)
    sizes, order = np.diff(firsts, append=len(data)), np.argsort(stored, kind="stable")
    wanted = np.flatnonzero(lengths)
    low = np.searchsorted(stored[order], numbers[wanted], "left")
    high = np.searchsorted(stored[order], numbers[wanted], "right")
    if (is_twice := high - low > 1).any():
        first = is_twice.argmax()
        files = data.files(firsts[order[low[first] : high[first]]])
        raise InputError(
            f"Episode {numbers[wanted[first]]} is stored twice, or its rows lie apart, in "
            f"{' and '.join(map(str, files[:2]))}."
        )
    stored_lengths = np.where(high > low, np.append(sizes[order], 0)[low], 0)
    if (is_wrong := stored_lengths != lengths[wanted]).any():
        first = is_wrong.argmax()
        raise InputError(
            f"{folder}: episode {numbers[wanted[first]]} has {lengths[wanted[first]]} frames by "
            f"meta/episodes, but {stored_lengths[first]} in the data files."
        )
    if len(np.unique(low)) < len(low):
        raise InputError(f"{folder}/meta/episodes lists an episode_index twice.")
    result = np.zeros(len(lengths), np.int64)
    result[wanted] = firsts[order[low]]
    return result
