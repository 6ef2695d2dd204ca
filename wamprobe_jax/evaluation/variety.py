"""Warns of a benchmark that asks less than it seems to: repeated branches, starts or returns.

`run` and `benchmark validate` both use it. It looks at the first contexts of each task, on the
host, so it compiles nothing and its cost does not grow with the benchmark.
"""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wamprobe_jax.core.suite import Array, BenchmarkInfo, Suite
from wamprobe_jax.core.task import Task

log = logging.getLogger(__name__)
CHECKED_CONTEXTS = 1000
"""Of each task."""
_MOST_REPEATS, _MOST_TIES = 0.1, 0.5
_NAMED_TASKS = 3


class Arrays(NamedTuple):
    """The arrays that are checked. The caller fetches them, with whatever else it needs."""

    valid: Array
    actions: Array | None
    returns: Array | None
    initial: Array | None
    poses: Array | None
    """[frame rows, T, ...]. They tell apart starts that differ only in their frames."""


class ContextTraits(NamedTuple):
    """What the warnings need to know of one context."""

    task: str
    start: str
    """A hash, or empty where the data does not hold the start."""
    branches: int
    repeats: int
    """Branches with the valid steps and the actions of an earlier one."""
    cut_short: int
    """Those of the repeats that would have parted after their last valid step."""
    is_tied: bool


def are_alike(values: np.ndarray, valid: np.ndarray, tolerance: float) -> np.ndarray:
    """[N]: whether no two valid branches of [N, K, ...] values differ anywhere."""
    values = values.astype(np.result_type(values, np.float32), copy=False)
    highest = values.max(1, where=valid, initial=-np.inf)
    lowest = values.min(1, where=valid, initial=np.inf)
    return (highest <= lowest + tolerance).reshape(len(values), -1).all(1)


def _repeats(actions: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """[N]: how many branches equal an earlier one, over their [N, K, H] `counted` steps.

    >>> actions = np.array([[0, 1], [0, 1], [0, 0], [0, 1]])[None, :, :, None]
    >>> _repeats(actions, np.array([[[1, 1], [1, 1], [1, 1], [1, 0]]], bool))
    array([1])
    """
    # Adding 0 turns -0.0 into 0.0, so that equal numbers have equal bytes.
    rows = np.where(counted[..., None], actions + 0, np.nan).reshape(*actions.shape[:2], -1)
    as_bytes = np.ascontiguousarray(rows).view(f"S{rows.itemsize * rows.shape[2]}")[..., 0]
    ordered = np.sort(as_bytes, axis=1)
    missing = (~counted.any(2)).sum(1)
    return (ordered[:, 1:] == ordered[:, :-1]).sum(1) - np.maximum(missing - 1, 0)


def _traits(task: Task, arrays: Arrays) -> Iterable[ContextTraits]:
    valid, actions, returns, initial, poses = arrays
    present, count = valid[:, :, 0], len(valid)
    repeats = alike = np.zeros(count, int)
    if actions is not None and actions.size:
        repeats = _repeats(actions, valid)
        whole = np.broadcast_to(present[..., None], valid.shape)
        alike = repeats if valid.all() else _repeats(actions, whole)
    tied = np.zeros(count, bool)
    if returns is not None and valid.shape[1] > 1:
        tied = are_alike(returns, present, task.tolerance)
    parts = [array + 0 for array in (initial, poses) if array is not None]
    starts = [
        hashlib.sha256(b"".join(row.tobytes() for row in rows)).hexdigest()[:16]
        for rows in zip(*parts, strict=True)
    ]
    columns = (present.sum(1), repeats, np.maximum(repeats - alike, 0), tied)
    rows = zip(starts or [""] * count, *(column.tolist() for column in columns), strict=True)
    return (ContextTraits(task.name, *row) for row in rows)


def _repeated_starts(traits: Sequence[ContextTraits]) -> int:
    starts = [(context.task, context.start) for context in traits if context.start]
    return len(starts) - len(set(starts))


def _branch_warning(traits: Sequence[ContextTraits]) -> str | None:
    branches, repeats = (
        sum(context.branches for context in traits),
        sum(context.repeats for context in traits),
    )
    if repeats <= _MOST_REPEATS * branches:
        return None
    remedy = "Use fewer branches, a longer horizon, a wider spread or other families"
    if 2 * sum(context.cut_short for context in traits) > repeats:
        remedy = (
            "Most end before their actions part. Use fewer branches, or a policy whose episodes "
            "last longer"
        )
    return (
        f"Repeated branches in {{}}: {repeats:,} of {branches:,} have the same actions as another "
        f"branch of their context, and test nothing new. {remedy}."
    )


def _start_warning(traits: Sequence[ContextTraits]) -> str | None:
    if (repeats := _repeated_starts(traits)) <= _MOST_REPEATS * len(traits):
        return None
    distinct = len(traits) - repeats
    return (
        f"Repeated starts in {{}}: only {distinct:,} {'is' if distinct == 1 else 'are'} distinct, "
        "so the intervals speak for few states. Vary the reset, take starts from a policy that "
        "gets further, or use fewer contexts."
    )


def _return_warning(traits: Sequence[ContextTraits]) -> str | None:
    if (tied := sum(context.is_tied for context in traits)) <= _MOST_TIES * len(traits):
        return None
    return (
        f"Constant returns in {{}}: in {tied:,} of them every branch has the same return, so none "
        "can be ranked. Use a longer horizon, a wider spread, or starts nearer to a reward."
    )


_CHECKS: tuple[Callable[[Sequence[ContextTraits]], str | None], ...] = (
    _branch_warning,
    _start_warning,
    _return_warning,
)


class Variety:
    """The traits of the contexts that are checked, by their position in the benchmark."""

    def __init__(self, info: BenchmarkInfo) -> None:
        self._info, self._firsts = info, dict[str, int]()
        self.traits: dict[int, ContextTraits] = {}

    def begin(self, task: Task, first: int) -> None:
        """Note where a chunk begins. A task's first chunk must come before its others."""
        self._firsts.setdefault(task.name, first)

    def _left(self, task: Task, first: int) -> int:
        return self._firsts[task.name] + CHECKED_CONTEXTS - first

    def arrays(self, suite: Suite, first: int) -> Arrays | None:
        """What `add` needs of a chunk, or None if no context from `first` on is checked."""
        if self._left(suite.task, first) <= 0:
            return None
        poses = getattr(suite.frames, "history_poses", None) if self._info.cameras else None
        return Arrays(suite.valid, suite.actions, suite.returns, suite.initial, poses)

    def add(self, suite: Suite, first: int, rows: slice, arrays: Arrays | None) -> None:
        """Check these rows, as the contexts from `first` on. `arrays` are now on the host."""
        if arrays is None:
            return
        chosen = np.arange(len(suite))[rows][: self._left(suite.task, first)]
        of_rows: list[Array] = [None if array is None else array[chosen] for array in arrays[:-1]]
        poses = None
        if arrays.poses is not None and suite.frame_rows is not None:
            poses = arrays.poses[suite.frame_rows[chosen], -1]
        self.traits.update(enumerate(_traits(suite.task, Arrays._make([*of_rows, poses])), first))

    def log_warnings(self) -> None:
        for warning in self.warnings():
            log.warning("%s", warning)

    def warnings(self) -> Iterator[str]:
        """A sentence for each weakness, over the tasks that have it."""
        by_task = defaultdict(list)
        for _, traits in sorted(self.traits.items()):
            by_task[traits.task].append(traits)
        is_whole = len(self.traits) == self._info.contexts
        for check in _CHECKS:
            tasks = [name for name, of_task in by_task.items() if check(of_task)]
            affected = [traits for name in tasks for traits in by_task[name]]
            if tasks and (text := check(affected)):
                names = ", ".join(tasks[:_NAMED_TASKS])
                if len(tasks) > _NAMED_TASKS:
                    names += f" and {len(tasks) - _NAMED_TASKS:,} more"
                contexts = f"{len(affected):,} contexts" if len(affected) > 1 else "context"
                yield text.format(f"the {'' if is_whole else 'first '}{contexts} of {names}")
