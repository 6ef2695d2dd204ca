"""Chooses among the contexts of stored data, as a config asks."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.suite import EXPERT, FAMILIES, NO_OP
from wamprobe_jax.runtime.config import Selection


def chosen_splits(held: Sequence[str], selection: Selection, name: str) -> tuple[str, ...]:
    """The splits that are asked for, and otherwise all but `train`.

    >>> chosen_splits(["train", "test", "ood_object"], Selection(), "data")
    ('test', 'ood_object')
    """
    wanted = [split for split in selection.split or () if split != "all"]
    for split in wanted:
        if split not in held:
            raise unknown_name(f"split of {name}", split, held)
    if selection.split is None or "all" in selection.split:
        wanted += [split for split in held if split != "train"]
    if not wanted:
        raise InputError(f"{name} holds only training data. Add --split train to use it anyway.")
    return tuple(split for split in held if split in wanted)


def context_count(available: int, selection: Selection, name: str) -> int:
    """How many of the available contexts to take. Asking for more is an input error."""
    if selection.contexts is not None and selection.contexts > available:
        raise InputError(
            f"{name} has {available:,} contexts in the chosen splits, not {selection.contexts:,}. "
            "Ask for fewer, or use --max-contexts."
        )
    return min(available, selection.contexts or selection.max_contexts or available)


def ranks(groups: np.ndarray) -> np.ndarray:
    """Each item's position among the items of its group.

    >>> ranks(np.array([7, 3, 7, 7, 3])).tolist()
    [0, 0, 1, 2, 1]
    """
    order = np.argsort(groups, kind="stable")
    result = np.empty(len(groups), np.int64)
    result[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return result


def spread(tasks: np.ndarray, splits: np.ndarray, count: int) -> np.ndarray:
    """The positions of `count` contexts: the first of each task and split, shared evenly.

    This is the share that a generated suite of `count` contexts has.

    >>> spread(np.array([0, 0, 0, 1, 1, 1]), np.zeros(6, int), 3).tolist()
    [0, 1, 3]
    """
    groups = tasks * (splits.max() + 1) + splits
    leads_task = ranks(tasks) == 0
    return np.sort(np.lexsort((groups, ~leads_task, ranks(groups)))[:count])


def branch_slots(
    families: np.ndarray, selection: Selection, name: str
) -> tuple[np.ndarray, np.ndarray]:
    """[N, K] stored branches, wanted ones first, and whether each is wanted."""
    wanted = np.ones_like(families, bool)
    if selection.families is not None:
        held = [FAMILIES[index] for index in np.unique(families)]
        for family in selection.families:
            if family not in held:
                raise unknown_name(f"branch family of {name}", family, held)
        wanted = np.isin(families, [NO_OP, EXPERT, *map(FAMILIES.index, selection.families)])
    most = int(wanted.sum(1).max())
    if selection.branches is not None and selection.branches > most:
        kind = "" if selection.families is None else " of these families"
        noun = "branches" if most > 1 else "branch"
        raise InputError(f"{name} has {most} {noun}{kind}, not {selection.branches}.")
    slots = np.argsort(~wanted, axis=1, kind="stable")[:, : selection.branches or most]
    return slots, np.take_along_axis(wanted, slots, axis=1)


def runs(labels: np.ndarray, longest: int) -> Iterator[slice]:
    """Runs of equal labels, cut to a greatest length.

    >>> [(run.start, run.stop) for run in runs(np.array([4, 4, 4, 9]), 2)]
    [(0, 2), (2, 3), (3, 4)]
    """
    edges = [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1).tolist(), len(labels)]
    for start, stop in itertools.pairwise(edges):
        for first in range(start, stop, longest):
            yield slice(first, min(first + longest, stop))


def chunk_size(steps_per_context: int) -> int:
    """The most contexts to hold at once."""
    return max(1, min(4096, 2**19 // steps_per_context))
