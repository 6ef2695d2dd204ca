"""What is kept of each batch of episodes, so that a stopped run resumes."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.control.episodes import Played
from wamprobe_jax.core.hashing import file_digest
from wamprobe_jax.core.layout import Field, Layout
from wamprobe_jax.evaluation.predict.efficiency import peak_memory
from wamprobe_jax.storage.archives import DamagedFileError, read_archive, write_archive
from wamprobe_jax.storage.episodes import EPISODES_FOLDER, Episodes, part_path, write_episodes

SHOWN_EPISODES = 3
_SCORES_FOLDER, _SIZES = "scores", "batch_sizes.npz"


def pictured_fields(layout: Layout) -> list[Field]:
    """The positions whose paths a report draws."""
    fields = [f for f in layout.fields if f.kind == "position" and f.size > 1]
    return [f for f in fields if f.role != "setting" or f.name == "goal"]


def _shown(episodes: Episodes) -> np.ndarray:
    """The `shown` of a `Score`."""
    if episodes.rewards is None or pictured_fields(episodes.task.layout):
        return episodes.states[:SHOWN_EPISODES].copy()
    return np.pad(episodes.rewards[:SHOWN_EPISODES].cumsum(1), [(0, 0), (1, 0)])[..., None]


class Score(NamedTuple):
    """One scorer on one batch. An unstable episode has NaN for its return and its success."""

    returns: np.ndarray
    successes: np.ndarray
    exploitability: np.ndarray
    """[N, candidate counts], with no columns where it was not measured."""
    nan_scores: np.ndarray
    blind_decisions: np.ndarray
    shown: np.ndarray
    """The first few episodes' states, or with rewards and no positions their return so far."""
    first_seconds: float
    steady_seconds: float
    batch_size: int
    peak_memory_bytes: int
    is_compiled: bool
    lengths: np.ndarray | None = None
    """Where episodes can end."""
    terminated: np.ndarray | None = None
    starts: np.ndarray | None = None
    """[N, P] sketches of the starts and of the episodes, for a resumed run to check."""
    sketch: np.ndarray | None = None

    @classmethod
    def of(
        cls, played: Played, gaps: np.ndarray | None, count: int, *, is_compiled: bool
    ) -> "Score":
        episodes = kept(played.episodes, count)
        returns, successes = (
            np.where(episodes.unstable, np.nan, np.nan if values is None else values)
            for values in (episodes.returns, episodes.successes)
        )
        return cls(
            returns,
            successes,
            np.zeros((count, 0)) if gaps is None else gaps[:count],
            played.nan_scores[:count],
            played.blind_decisions[:count],
            _shown(episodes),
            played.first_seconds,
            played.steady_seconds,
            len(played.episodes.ids),
            peak_memory()[0] or 0,
            is_compiled,
            episodes.lengths,
            episodes.terminated,
        )


def kept(episodes: Episodes, count: int) -> Episodes:
    """The first `count` episodes."""
    arrays: dict[str, Any] = {
        name: x[:count] for name, x in vars(episodes).items() if isinstance(x, np.ndarray)
    }
    return dataclasses.replace(episodes, **arrays)


def _remove_parts(paths: Iterable[Path]) -> None:
    """Remove the files that are numbered as parts. A user may keep a copy beside them."""
    for path in paths:
        if path.stem.removeprefix("part-").isdecimal():
            path.unlink()


@dataclasses.dataclass(frozen=True)
class Records:
    """Each scorer's stored batches in a run's folder. With no `folder`, nothing is kept."""

    folder: Path | None
    identity: str

    def _paths(self, benchmark: str, scorer: str, part: int) -> tuple[Path, Path]:
        assert self.folder is not None
        scores, episodes = (
            part_path(self.folder / name, benchmark, scorer, part)
            for name in (_SCORES_FOLDER, EPISODES_FOLDER)
        )
        return scores.with_suffix(".npz"), episodes

    def batch_sizes(self) -> dict[str, np.ndarray]:
        """The batch sizes of an earlier attempt, by group. Its parts mean nothing without them."""
        assert self.folder is not None
        try:
            return read_archive(self.folder / _SCORES_FOLDER / _SIZES, key=self.identity)
        except DamagedFileError:
            return {}

    def batch_size(self, group: str, proposed: int) -> int:
        """The first size that was proposed, so that other devices and hosts find the same parts."""
        if self.folder is None:
            return proposed
        sizes = self.batch_sizes()
        if group not in sizes:
            sizes[group] = np.array(proposed)
            write_archive(self.folder / _SCORES_FOLDER / _SIZES, sizes, key=self.identity)
        return int(sizes[group])

    def read(self, benchmark: str, scorer: str, part: int) -> Score | None:
        """A stored batch, or None if it must be played, or played again."""
        if self.folder is None:
            return None
        scores, episodes = self._paths(benchmark, scorer, part)
        try:
            arrays = read_archive(scores, key=f"{self.identity}/{benchmark}/{scorer}/{part}")
        except DamagedFileError:
            return None
        if not episodes.is_file() or file_digest(episodes) != arrays.pop("episodes"):
            return None
        return Score(**{name: x if x.ndim else x.item() for name, x in arrays.items()})

    def write(
        self, benchmark: str, scorer: str, part: int, score: Score, episodes: Episodes
    ) -> None:
        if self.folder is None:
            return
        place = self.folder / EPISODES_FOLDER
        path = write_episodes(
            place, benchmark=benchmark, model=scorer, part=part, episodes=episodes
        )
        arrays = {name: value for name, value in score._asdict().items() if value is not None}
        arrays["episodes"] = file_digest(path)
        key = f"{self.identity}/{benchmark}/{scorer}/{part}"
        write_archive(self._paths(benchmark, scorer, part)[0], arrays, key=key)

    def drop(self, benchmark: str, scorer: str) -> None:
        """Remove one scorer's parts."""
        for first in self._paths(benchmark, scorer, 0):
            _remove_parts(first.parent.glob(f"part-*{first.suffix}"))

    def clear(self) -> None:
        """Remove the parts of an earlier run, which `rescore` would otherwise count."""
        assert self.folder is not None
        for name, suffix in ((_SCORES_FOLDER, "npz"), (EPISODES_FOLDER, "parquet")):
            _remove_parts((self.folder / name).glob(f"*/*/part-*.{suffix}"))
        (self.folder / _SCORES_FOLDER / _SIZES).unlink(missing_ok=True)
