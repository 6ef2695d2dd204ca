"""Reads logged episodes and simulator states. docs/reference/datasets.md lists the layouts."""

import functools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wamprobe_jax.bridges.environments.log_columns import Names, Table, checked_names, tables
from wamprobe_jax.bridges.environments.log_files import open_log
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.rows import locate
from wamprobe_jax.storage.array_files import Piece

# Such a group is one episode, whatever its flags say: robomimic's `dones` mark every success.
_EPISODE_GROUP = r"(.*/)?(episode|ep|demo|traj|trajectory|rollout)[_-]?\d+"


@dataclass(frozen=True)
class LoggedEpisode:
    """One episode of a log.

    Action t was taken from row t of the observations and states, which have T or T + 1 rows.

    A stored state is an episode with one row and no actions.
    """

    actions: np.ndarray
    """[T, A]"""
    observations: Mapping[str, np.ndarray] | None = None
    """A plain observation has the key `observation`. A part is read when it is looked up."""
    states: Mapping[str, np.ndarray] | None = None
    """The simulator's own, such as `qpos` and `qvel`, or `state`."""
    seed: int | None = None
    """That of the reset which gave row 0."""


class _LazyRows(Mapping[str, np.ndarray]):
    """Some rows of each of several columns, which are read when they are looked up."""

    def __init__(self, rows: Mapping[str, tuple[Piece, Any]]) -> None:
        self._rows = rows

    def __getitem__(self, key: str) -> np.ndarray:
        column, rows = self._rows[key]
        return np.array(column[rows])

    def __contains__(self, key: object) -> bool:
        return key in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _whole(column: Piece) -> np.ndarray:
    return np.asarray(column[:] if column.shape else column[()])


class _Episodes:
    """The episodes of one table: `lengths` rows from each of its `starts`, or a stack's rows."""

    def __init__(self, table: Table, *, is_one_episode: bool) -> None:
        self.table = table
        self.observed, self.states = table.observations(), table.states()
        self.is_previous = bool(table.find("previous_actions"))
        role = "previous_actions" if self.is_previous else "actions"
        self.actions = (
            table.find(role) if role in table.names else [*filter(None, [table.one(role)])]
        )
        self.seen = [*self.states.values(), *self.observed.values()]
        self.columns = {name: table.numbers(name) for name in (*self.actions, *self.seen)}
        self.is_stack = False
        if self.actions:
            self._find_episodes(is_one_episode)
        else:
            self._find_states()
        self._check_shapes()

    def _find_states(self) -> None:
        """Take each row of a table without actions as one stored state."""
        table = self.table
        others = [name for name in table.columns if name not in (*self.seen, *table.find("seed"))]
        if not self.seen or (others and "actions" not in table.names):
            raise table.error(
                f"no actions are among its columns ({', '.join(table.columns):.500}). Name them, "
                "as in columns={'actions': 'ctrl'}. For stored states alone, give "
                "columns={'actions': None, 'state': 'your column'}."
            )
        if all(len(column.shape) <= 1 for column in self.columns.values()):  # A single state.
            self.columns = {name: _whole(column)[None] for name, column in self.columns.items()}
        self.rows = sum(self.columns[self.seen[0]].shape[:1])
        self.starts, self.lengths = np.arange(self.rows), np.ones(self.rows, int)

    def _find_episodes(self, is_one_episode: bool) -> None:
        shape = self.columns[self.actions[0]].shape or (0,)
        self.rows, self.is_stack = shape[0], not is_one_episode and self._looks_stacked(shape)
        if self.is_stack:
            self.starts, self.lengths = np.zeros(self.rows, int), self._stacked_lengths(shape[1])
        elif is_one_episode or not self.rows:
            self.starts, self.lengths = np.zeros(1, int), np.array([self.rows])
        else:
            self.starts, self.lengths = self._spans()

    def _marks(self, role: str) -> dict[str, np.ndarray]:
        return {name: _whole(self.table.numbers(name)) for name in self.table.find(role)}

    def _mark(self, role: str) -> np.ndarray | None:
        name = self.table.one(role)
        return None if name is None else _whole(self.table.numbers(name))

    def _looks_stacked(self, shape: tuple[int, ...]) -> bool:
        """Whether the table is [episodes, steps, ...], and not flat.

        [episodes, T] discrete actions have the axes of flat ones, so other columns must tell.
        """
        if len(shape) < 2:
            return False
        table = self.table
        flags = [
            table.columns[n].shape for r in ("ends", "rewards", "valid") for n in table.find(r)
        ]
        if along := [flag for flag in flags if flag[:1] == shape[:1]]:
            return along[0][1:2] == shape[1:2] and (shape[1] > 1 or len(shape) > 2)
        if len(shape) > 2:
            return True
        if seen := [self.columns[name].shape for name in self.seen]:
            fits = all(len(sizes) > 1 and sizes[1] - shape[1] in (0, 1) for sizes in seen)
            return fits and any(len(sizes) > 2 for sizes in seen)
        seeds = table.one("seed")
        return bool(seeds) and 1 < shape[0] == len(np.unique(_whole(table.columns[seeds or ""])))

    def _stacked_lengths(self, width: int) -> np.ndarray:
        """The length of each episode of a stack, up to its first end.

        What follows a row's first end is padding, or an episode of an unknown seed.
        """
        lengths = np.full(self.rows, width)
        for role in ("ends", "valid"):
            for name, marks in self._marks(role).items():
                if marks.shape[:2] != (self.rows, width) or marks.size != self.rows * width:
                    raise self.table.error(f"{name} is {marks.shape}, not {(self.rows, width)}.")
                stops = marks.reshape(self.rows, width).astype(bool) == (role == "ends")
                marked = np.where(stops.any(1), stops.argmax(1) + (role == "ends"), width)
                lengths = np.minimum(lengths, marked)
        given = self._mark("lengths")
        if given is None:
            return lengths
        if given.size != self.rows or not 0 <= given.min() <= given.max() <= width:
            raise self.table.error(f"its lengths must be {self.rows:,} numbers up to {width:,}.")
        return given.ravel().astype(int)

    def _is_flags(self, marks: np.ndarray) -> bool:
        return marks.size == self.rows and bool(np.isin(marks, (0, 1)).all())

    def _spans(self) -> tuple[np.ndarray, np.ndarray]:
        """The first row and the length of each episode of a flat table."""
        table, lengths, starts = self.table, self._mark("lengths"), self._mark("starts")
        if lengths is None:
            starts = np.union1d([0], self._first_rows(starts))
            starts = starts[starts < self.rows]
            return starts, np.diff(starts, append=self.rows)
        lengths = lengths.ravel().astype(int)
        if starts is None or self._is_flags(starts):
            starts = np.cumsum(lengths) - lengths
        starts = starts.ravel().astype(int)
        fits = len(starts) == len(lengths) > 0 and min(starts.min(), lengths.min()) >= 0
        if not fits or (starts + lengths).max() != self.rows:
            raise table.error(
                f"{table.one('lengths')} counts {lengths.sum():,} steps in {len(lengths):,} "
                f"episodes, which do not fit its {self.rows:,} actions."
            )
        return starts, lengths

    def _first_rows(self, starts: np.ndarray | None) -> np.ndarray:
        """The rows of a flat table at which an episode begins, by whatever marks it has."""
        table = self.table
        if name := table.one("episodes"):
            labels = _whole(table.columns[name]).ravel()
            if labels.size == self.rows:
                firsts = np.flatnonzero(labels[1:] != labels[:-1]) + 1
                if len(firsts) >= len(np.unique(labels)):
                    raise table.error(f"the rows of an episode are apart. Sort them by {name}.")
                return firsts
        boundaries = [np.zeros(0, int)]
        first = {} if starts is None else {str(table.one("starts")): starts}
        for lag, columns in enumerate((first, self._marks("ends"))):
            for name, marks in columns.items():
                marks = marks.ravel()
                if self._is_flags(marks):
                    boundaries.append(np.flatnonzero(marks) + lag)
                elif (marks[1:] > marks[:-1]).all() and np.isin(marks, range(self.rows + 1)).all():
                    boundaries.append(marks.astype(int))
                else:
                    raise table.error(
                        f"{name} must be a flag for each of its {self.rows:,} actions, or rising "
                        f"row numbers. Its shape is {columns[name].shape}."
                    )
        return np.concatenate([*boundaries, *self._jumps()])

    def _jumps(self) -> Iterator[np.ndarray]:
        """Rows that do not follow from the one before: many logs leave time limits unmarked."""
        table, now = self.table, self.observed.get("observation")
        for name in table.find("next_observations") if now else ():
            before, after = self.columns[now or ""], table.columns[name]
            if before.shape == after.shape and len(after.shape) == 2 and after.dtype.kind in "iuf":
                follows = np.isclose(_whole(after)[:-1], _whole(before)[1:], equal_nan=True)
                yield np.flatnonzero(~follows.all(1)) + 1
        if self._seeds is not None and len(self._seeds) == self.rows:
            yield np.flatnonzero(self._seeds[1:] != self._seeds[:-1]) + 1

    def _check_shapes(self) -> None:
        """Raise unless every column has a row for each action, or one more in each episode."""
        first = next(iter(self.columns))
        shape = self.columns[first].shape
        for name, column in self.columns.items():
            extra = bool(self.actions) and name in self.seen and not self.is_previous
            fits: list[tuple[int, ...]] = [(self.rows,), (self.rows + extra * len(self.starts),)]
            if self.is_stack:
                fits = [shape[:2], (self.rows, shape[1] + extra)]
            if column.shape[: len(fits[0])] not in fits:
                raise self.table.error(
                    f"{name} is {column.shape}, which does not fit {first}, {shape}, in "
                    f"{len(self.starts):,} episodes. An episode has a row for each action, and may "
                    "have one more. A stack is [episodes, steps, ...], with the episodes first."
                )
        if self._seeds is not None and len(self._seeds) not in (1, len(self.starts), self.rows):
            raise self.table.error(
                f"it has {len(self._seeds):,} seeds for {len(self.starts):,} episodes."
            )

    @functools.cached_property
    def _seeds(self) -> np.ndarray | None:
        name = self.table.one("seed")
        if name is None:
            return None
        seeds = _whole(self.table.columns[name])
        if self.is_stack and seeds.shape[:1] == (self.rows,) and seeds.size > self.rows:
            by_step = seeds.reshape(self.rows, -1)
            if by_step.shape[1] >= self.columns[self.actions[0]].shape[1]:
                return by_step[:, 0]
        return seeds.ravel()

    def _seed(self, number: int) -> int | None:
        """The seed of an episode's reset, if the log has it."""
        seeds, steps = self._seeds, self.table.one("steps")
        if seeds is None or (len(seeds) == 1 and number):
            return None
        if steps and np.ravel(self.table.columns[steps][self._rows(number, 0, 1)])[0] != 0:
            return None  # The log begins after the reset.
        seed = seeds[number if len(seeds) in (1, len(self.starts)) else self.starts[number]]
        # Minari writes a missing seed as the text "None", and others as -1 or NaN.
        text = (seed.decode() if isinstance(seed, bytes) else str(seed)).removesuffix(".0")
        return int(text) if text.isdecimal() else None

    def _rows(self, number: int, shift: int, count: int) -> Any:
        """The index of `count` rows of an episode, from `shift` rows after its start."""
        first = int(self.starts[number]) + shift
        return (
            (number, slice(first, first + count)) if self.is_stack else slice(first, first + count)
        )

    def _actions(self, number: int) -> np.ndarray:
        """An episode's [T, A] actions, without the rows that stand for no action."""
        table, count = self.table, int(self.lengths[number])
        if not self.actions:
            return np.zeros((0, 0), np.float32)
        parts = [np.asarray(self.columns[n][self._rows(number, 0, count)]) for n in self.actions]
        actions = np.hstack([part.reshape(count, math.prod(part.shape[1:])) for part in parts])
        is_blank = np.isnan(actions).all(1)
        if count > 1 and self._could_be_previous(actions):
            raise table.error(
                f"an episode's first action is all zeros, as where a row holds the action that led "
                f"to it. If so, give columns={{'previous_actions': {self.actions[0]!r}}}, and if "
                f"not, columns={{'actions': {self.actions[0]!r}}}."
            )
        if self.is_previous or is_blank[:1].any():
            actions, is_blank = actions[1:], is_blank[1:]
        elif {"ep_len", "ep_offset"} <= table.columns.keys():
            # stable-worldmodel fills an episode's last row with its first action.
            actions, is_blank = actions[:-1], is_blank[:-1]
        actions = actions[: np.flatnonzero(~is_blank).max(initial=-1) + 1]
        if not np.isfinite(actions).all():
            step = np.isfinite(actions).all(1).argmin()
            raise table.error(f"the action at step {step} of episode {number} is not finite.")
        return actions

    def _could_be_previous(self, actions: np.ndarray) -> bool:
        """Whether each row may hold the action that led to it.

        Logs of dm_env's time steps, as Dreamer and DrQ save them, begin with a dummy action.
        """
        table = self.table
        is_named = self.is_previous or "actions" in table.names
        has_time_steps = not table.columns.keys().isdisjoint(("discount", "is_first", "step_type"))
        return (
            has_time_steps and not is_named and not actions[0].any() and actions.dtype.kind == "f"
        )

    def read(self, number: int) -> LoggedEpisode:
        actions, axis = self._actions(number), int(self.is_stack)

        def rows(name: str) -> tuple[Piece, Any]:
            column, first = self.columns[name], next(iter(self.columns.values()))
            has_last = column.shape[axis] > first.shape[axis]
            count = min(int(self.lengths[number]) + has_last, len(actions) + 1)
            return column, self._rows(number, number * (has_last and not self.is_stack), count)

        observed, states = (
            _LazyRows({key: rows(name) for key, name in parts.items()})
            for parts in (self.observed, self.states)
        )
        return LoggedEpisode(actions, observed or None, dict(states) or None, self._seed(number))


class _Log(Sequence[LoggedEpisode]):
    """The episodes of several tables as one sequence."""

    def __init__(self, parts: Sequence[_Episodes]) -> None:
        self._parts = parts
        self._numbers = [np.flatnonzero(part.lengths) for part in parts]
        self._starts = np.cumsum([0, *map(len, self._numbers)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[number] for number in chosen]
        (part,), (within,) = locate(self._starts, np.array([chosen]))
        return self._parts[part].read(int(self._numbers[part][within]))


def read_episodes(source: Any, columns: Names | None = None) -> Sequence[LoggedEpisode]:
    """The episodes of a log. Each is read when it is indexed, and nothing is unpickled.

    Args:
        source: An `.npz`, `.npy` or HDF5 file, a folder or a list of them, or a LeRobot folder. Or
            in memory a mapping of arrays, a list of those, or an array of states.
        columns: From our names, such as `actions` or `qpos`, to those in the log.

    >>> log = read_episodes({"action": [0, 1, 1], "obs": np.eye(3), "done": [False, True, True]})
    >>> [episode.actions.tolist() for episode in log]
    [[[0], [1]], [[1]]]
    """
    if isinstance(source, _Log):
        return source
    names = checked_names(columns)
    log = _Log(
        [
            _Episodes(table, is_one_episode=bool(re.fullmatch(_EPISODE_GROUP, group.lower())))
            for place, arrays in open_log(source).items()
            for group, table in tables(place, arrays, names)
        ]
    )
    if not log:
        raise InputError("The log holds no steps and no states.")
    return log
