"""Contexts from a log: stored simulator states, or steps of logged episodes."""

import copy
import functools
import hashlib
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from wamprobe_jax.bridges.environments.description import field_name
from wamprobe_jax.bridges.environments.host.actions import Actions
from wamprobe_jax.bridges.environments.host.frames import SMALLEST_IMAGE, as_frame
from wamprobe_jax.bridges.environments.host.messages import Address, Origin
from wamprobe_jax.bridges.environments.logs import LoggedEpisode, read_episodes
from wamprobe_jax.core.errors import InputError

# Video compression moves a pixel by fewer levels.
_CHANGED_PIXEL = 48


class Seen(NamedTuple):
    """The last T observations on the way to a logged step."""

    parts: Mapping[str, np.ndarray]
    """[T, size] each."""
    spreads: Mapping[str, np.ndarray]
    frames: Mapping[str, np.ndarray]


def _states_of(episode: LoggedEpisode) -> Mapping[str, np.ndarray] | None:
    """An episode's simulator states.

    With neither states nor a seed, a plain observation may be the state, as CartPole's is.
    """
    if episode.states or episode.seed is not None or len(episode.observations or ()) != 1:
        return episode.states
    return episode.observations


def _is_image(rows: np.ndarray) -> bool:
    return 3 <= rows.ndim <= 5 and sorted(rows.shape[1:])[-2] >= SMALLEST_IMAGE


def _gap(key: str, rows: np.ndarray, seen: Seen) -> float | None:
    """How far logged rows lie from what was seen, in training spreads or as a share of pixels.

    None if the environment observes no such thing.
    """
    if _is_image(rows) and seen.frames:
        logged = np.stack([as_frame(row) for row in rows])
        alike = {
            name: images for name, images in seen.frames.items() if images.shape == logged.shape
        }
        frames = [alike[key]] if key in alike else alike.values()
        changes = ((abs(images.astype(int) - logged) > _CHANGED_PIXEL).any(-1) for images in frames)
        return min((changed.mean((1, 2)).max() for changed in changes), default=None)
    rows = rows.reshape(len(rows), -1)
    named = [name for name in seen.parts if field_name(name) == field_name(key)]
    alike_in_size = ([name] for name, values in seen.parts.items() if values.shape == rows.shape)
    gaps = []
    candidates = [named] if named else [list(seen.parts), *alike_in_size]
    for names in filter(None, candidates):
        observed = np.hstack([seen.parts[name] for name in names])
        if observed.shape == rows.shape:
            gaps.append((abs(observed - rows) / np.hstack([seen.spreads[n] for n in names])).max())
        elif (
            rows.shape[1] == 1
            and (np.sort(observed)[:, ::-1] == np.eye(1, observed.shape[1])).all()
        ):
            gaps.append(float((observed.argmax(1) != rows[:, 0]).any()))  # Ours is one-hot.
    return float(np.nan_to_num(min(gaps), nan=math.inf)) if gaps else None


class Log:
    """The episodes of a log, and the order in which their steps become contexts."""

    def __init__(self, source: Any, columns: Any, actions: Actions) -> None:
        self.episodes, self._actions = read_episodes(source, columns), actions
        content, lengths, self.is_checked = hashlib.sha256(), [], True
        last_steps, self.has_states = [], True
        for number, episode in enumerate(self.episodes):
            states = _states_of(episode)
            if states is None and episode.seed is None:
                raise InputError(
                    f"Episode {number} of the log has neither simulator states nor a reset seed, "
                    "so it cannot be restored. Name their columns with columns=."
                )
            content.update(repr((episode.seed, episode.actions.shape)).encode())
            for array in (episode.actions, *(states or {}).values()):
                content.update(array.tobytes())
            lengths.append(len(episode.actions))
            # Not every log has a row for what its last action led to.
            last_steps.append(len(next(iter(states.values())) if states else episode.actions) - 1)
            self.has_states &= states is not None
            self.is_checked &= episode.observations is not None
        self.digest, self._lengths = content.hexdigest(), np.array(lengths)
        self._last_steps, self._ahead, self._seed = np.array(last_steps), 0, 0
        self.longest, self.has_actions = max(lengths), any(lengths)
        self._unobserved: set[str] = set()  # Such as a video, which is then not decoded again.
        self.episode = functools.lru_cache(maxsize=64)(self.episodes.__getitem__)

    def with_steps_ahead(self, steps: int, seed: int) -> Self:
        """This log with only the contexts that it follows for `steps` more, shuffled anew."""
        fewer = copy.copy(self)
        fewer._ahead, fewer._seed = steps, seed
        return fewer

    def _counts(self, history: int) -> np.ndarray:
        """For each episode, how many steps have a whole history behind them and an action ahead."""
        if not self.has_actions:
            return np.ones_like(self._lengths)
        steps = self._last_steps + 1 - self._ahead if self._ahead else self._lengths
        return np.maximum(steps - (history - 1), 0)

    def count(self, history: int) -> int:
        """How many contexts the log has. None is an input error."""
        if not (count := int(self._counts(history).sum())):
            if self._ahead:
                raise InputError(
                    f"No logged episode goes on for {self._ahead} steps after a start: the longest "
                    f"has {self._last_steps.max()}. Lower --goal-steps."
                )
            raise InputError(f"No logged episode lasts {history} steps. Lower history.")
        return count

    def steps(self, indices: np.ndarray, history: int) -> list[tuple[int, int]]:
        """The episode and step of each context. They are shuffled, and none comes twice."""
        counts, total = self._counts(history), self.count(history)
        if indices.max() >= total:
            raise InputError(f"The log has only {total:,} contexts.")
        places = _shuffled(total, self._seed)[indices] if self.has_actions else indices
        ends = np.cumsum(counts)
        numbers = np.searchsorted(ends, places, "right")
        first_step = history - 1 if self.has_actions else 0
        steps = first_step + places - (ends - counts)[numbers]
        return list(zip(numbers.tolist(), steps.tolist(), strict=True))

    def origin(self, number: int, step: int, seed: int) -> Origin:
        """The state that is stored for this step, on top of a reset with this seed."""
        states = _states_of(self.episode(number)) or {}
        return Origin(seed, number, step, {key: rows[step][None] for key, rows in states.items()})

    def actions(self, number: int) -> np.ndarray:
        return self._actions.from_native(
            self.episode(number).actions, f"Episode {number} of the log"
        )

    def ways_to(self, number: int, step: int, history: int, seed: int) -> list[Address]:
        """The addresses of a logged step, from a stored state or the seed.

        The shorter comes first.

        A setter may leave forces and the like stale, so one more step comes before the history.
        """
        episode, actions, first = self.episode(number), self.actions(number), max(0, step - history)
        ways = []
        if episode.seed is not None:
            seed = episode.seed
            ways.append(Address(Origin(seed, step=step), actions[:step]))
        if _states_of(episode):
            ways.append(Address(self.origin(number, first, seed), actions[first:step]))
        ways = ways[::-1] if first else ways
        if self._ahead and _states_of(episode):
            # On the way to a goal, the logged state itself comes first, and time starts anew.
            ways.insert(0, Address(self.origin(number, step, seed), actions[:0]))
            return [Address(o._replace(step=0) if o.state else o, a) for o, a, _ in ways]
        return ways

    def gap(self, number: int, steps: slice, seen: Seen) -> float:
        """How far what is `seen` lies from the observations that were logged at these steps."""
        logged = self.episode(number).observations or {}
        wanted = (key for key in logged if key not in self._unobserved)
        gaps = {key: _gap(key, np.asarray(logged[key])[steps], seen) for key in wanted}
        self._unobserved.update(key for key, gap in gaps.items() if gap is None)
        if logged and self._unobserved.issuperset(logged):
            shapes = {key: logged[key].shape[1:] for key in logged}
            observed = {
                key: array.shape[1:] for key, array in {**seen.parts, **seen.frames}.items()
            }
            raise InputError(
                f"The log observes {shapes}, and the environment {observed}, so a restore cannot "
                "be checked. Make the environment as it was logged, or name the logged "
                "observation with columns=."
            )
        return max((gap for gap in gaps.values() if gap is not None), default=0.0)


@functools.lru_cache(maxsize=2)
def _shuffled(count: int, seed: int) -> np.ndarray:
    # Its stream is frozen, unlike Generator's.
    return np.random.RandomState(seed % 2**32).permutation(count)
