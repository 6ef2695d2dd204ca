"""An environment's own rewards, ends and success flag, as fields that a criterion can read."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from wamprobe_jax.core.layout import Field
from wamprobe_jax.core.task import Criterion, Task
from wamprobe_jax.storage.episodes import OWN_FLAG, Part

_RETURN, _FLAGS = "episode_return", "success_flags"


class EpisodeField(NamedTuple):
    """A field that is derived from a stored column of episodes."""

    column: str
    derive: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    """From the stored column, each step's number from 1, and the [n, 1] lengths."""

    def values(self, group: Mapping[str, np.ndarray], steps: np.ndarray) -> np.ndarray:
        """[n, T], from stored columns and the [1, T] steps, which count from 0."""
        lengths = group["lengths"][:, None]
        derived = self.derive(group[self.column], steps + 1, lengths).astype(np.float32)
        return np.broadcast_to(derived, (len(lengths), steps.size))


_FIELDS = {
    "reward": EpisodeField("rewards", lambda rewards, *_: rewards),
    _RETURN: EpisodeField("rewards", lambda rewards, *_: rewards.cumsum(1, np.float64)),
    "step": EpisodeField("lengths", lambda _, step, lengths: step),
    "terminated": EpisodeField("terminated", lambda ends, step, at: ends[:, None] & (step == at)),
    "success": EpisodeField(_FLAGS, lambda flags, *_: flags),
}


def of(part: Part) -> dict[str, EpisodeField]:
    """The fields that a part holds, by name. One that the state has too takes a trailing `_`."""
    taken, fields = {field.name for field in part.header.task.layout.fields}, {}
    for name, derived in _FIELDS.items():
        while name in taken:
            name += "_"
        if derived.column in part.columns:
            fields[name] = derived
    return fields


def task_of(part: Part) -> Task:
    """Its task with these fields, and with the flag as its criterion if there is one."""
    task, added = part.header.task, of(part)
    fields = (Field(name, kind="scalar", unit="", scale=0.0) for name in added)
    layout = dataclasses.replace(task.layout, fields=(*task.layout.fields, *fields))
    flags = (Criterion(OWN_FLAG, name, "any") for name in added if added[name].column == _FLAGS)
    return dataclasses.replace(task, layout=layout, success=next(flags, task.success))


def spelt(formula: str) -> str:
    """A formula with `return` spelt `episode_return`.

    A formula is Python's syntax, in which `return` can be no name.

    >>> spelt("return > 2 * returned")
    'episode_return > 2 * returned'
    """
    return re.sub(r"\breturn\b", _RETURN, formula)
