"""The labels of generated contexts, kept as numbers until something asks for their text."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from wamprobe_jax.core.hashing import numbered_seeds
from wamprobe_jax.core.suite import Array, Contexts
from wamprobe_jax.core.task import Task
from wamprobe_jax.placement import fetched


def id_prefix(task: Task, split: str) -> str:
    """What comes before the number in a context's id."""
    return f"{task.name}-{split}-"


def context_names(task: Task, split: str, numbers: np.ndarray) -> np.ndarray:
    """[N] ids such as `blockpush-test-7`."""
    return np.strings.add(id_prefix(task, split), numbers.astype(f"U{len(str(numbers.max()))}"))


def world_keys(task: Task, split: str, numbers: np.ndarray, seed: int) -> np.ndarray:
    """[N, 4] random words of these contexts: two for the start, and two for the branches."""
    return numbered_seeds(id_prefix(task, split), numbers, seed, 4, purpose="world")


@dataclass(frozen=True, eq=False)
class NumberedContexts:
    """Stands in for `Contexts` inside a run. Making text would take longer than the physics."""

    task: Task
    split: str
    phase_names: tuple[str, ...]
    numbers: np.ndarray
    episode_numbers: np.ndarray
    phase_numbers: Array
    own_instructions: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def prefix(self) -> str:
        """What comes before the number in each id."""
        return id_prefix(self.task, self.split)

    @functools.cached_property
    def ids(self) -> np.ndarray:
        return context_names(self.task, self.split, self.numbers)

    @property
    def episodes(self) -> np.ndarray:
        return context_names(self.task, self.split, np.asarray(fetched(self.episode_numbers)))

    @property
    def splits(self) -> np.ndarray:
        return np.full(len(self), self.split)

    @property
    def phases(self) -> np.ndarray:
        return np.array(self.phase_names)[fetched(self.phase_numbers)]

    @property
    def instructions(self) -> np.ndarray:
        if self.own_instructions is None:
            return np.broadcast_to(self.task.instruction, len(self))
        return self.own_instructions

    def take(self, rows: slice | np.ndarray) -> "NumberedContexts":
        names = ("numbers", "episode_numbers", "phase_numbers", "own_instructions")
        arrays = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        return dataclasses.replace(self, **{k: v[rows] for k, v in fetched(arrays).items()})

    def seeds(self, seed: int, count: int, *, purpose: str) -> np.ndarray:
        return numbered_seeds(self.prefix, self.numbers, seed, count, purpose=purpose)


def as_text(contexts: Contexts | NumberedContexts) -> Contexts:
    """Either kind of labels as plain arrays of text."""
    return Contexts(*(getattr(contexts, field.name) for field in dataclasses.fields(Contexts)))
