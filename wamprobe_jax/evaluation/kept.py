"""A Suite in memory as a benchmark, so that each new checkpoint is scored without simulating."""

import dataclasses
import hashlib
from collections.abc import Iterator

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.suite import FAMILIES, Benchmark, BenchmarkInfo, Suite, concatenate
from wamprobe_jax.datasets.selection import context_count
from wamprobe_jax.runtime.config import Selection
from wamprobe_jax.simulation.rollout import STEPS_PER_BATCH


class Origin:
    """The benchmark that a Suite came from. It simulates its training split only once."""

    def __init__(self, benchmark: Benchmark) -> None:
        self._benchmark, self.info = benchmark, benchmark.info
        self.simulators = getattr(benchmark, "simulators", ())
        self._training: dict[int, Benchmark] = {}

    def chunks(self, *, snapshots: bool = False) -> Iterator[Suite]:
        return self._benchmark.chunks(snapshots=snapshots)

    def training(self, contexts: int) -> Benchmark:
        if contexts not in self._training:
            source = self._benchmark.training(contexts)
            self._training[contexts] = KeptSuite(source.info, tuple(source.chunks()))
        return self._training[contexts]


def _identity(suite: Suite) -> str:
    """A hash of the arrays themselves, since a Suite may have been edited since it was made."""
    content, arrays = hashlib.sha256(), suite.arrays()
    for array in (*arrays.values(), *vars(suite.contexts).values()):
        content.update(np.ascontiguousarray(array).tobytes())
    shapes = {name: array.shape for name, array in arrays.items()}
    frames_of = suite.origin and suite.origin.info.identity
    return digest([content.hexdigest(), shapes, suite.task.hash, frames_of])


def _info(suite: Suite, name: str | None) -> BenchmarkInfo:
    """Describe a Suite from its arrays. What they do not show is taken from its origin."""
    (count, branches, horizon), task = suite.valid.shape, suite.task
    families = (family for index, family in enumerate(FAMILIES) if suite.marks(index).any(1).all())
    shown = BenchmarkInfo(
        name=name or (suite.origin.info.name if suite.origin else task.name),
        identity=_identity(suite),
        tasks=(task,),
        contexts=count,
        branches=branches,
        horizon=horizon,
        history=1 if suite.past_actions is None else suite.past_actions.shape[1] + 1,
        holds=tuple(suite.arrays()),
        families=tuple(families),
        splits=tuple(dict.fromkeys(suite.contexts.splits.tolist())),
    )
    if suite.history is not None:
        shown = dataclasses.replace(shown, history=suite.history.shape[1])
    if suite.origin is None:
        return shown
    origin = suite.origin.info
    return dataclasses.replace(
        shown,
        cameras=origin.cameras if suite.frames else {},
        tracker=origin.tracker,
        has_training_split=origin.has_training_split,
        recipe={"kept_from": dict(origin.recipe)},
        notes=origin.notes,
    )


@dataclasses.dataclass(frozen=True)
class KeptSuite:
    """A benchmark whose chunks are already in memory."""

    info: BenchmarkInfo
    pieces: tuple[Suite, ...]
    origin: Benchmark | None = None

    @classmethod
    def of(cls, suite: Suite, selection: Selection, name: str | None) -> "KeptSuite":
        """A Suite as a benchmark, cut to as many contexts as the selection asks for."""
        if not len(suite):
            raise InputError("The suite has no contexts.")
        suite = concatenate([suite.take(slice(context_count(len(suite), selection, "The suite")))])
        if len(np.unique(suite.contexts.ids)) < len(suite):
            raise InputError("Two contexts of the suite have one id, and would be counted twice.")
        info = _info(suite, name)
        size = min(1024, max(1, STEPS_PER_BATCH // (info.branches * info.horizon)))
        pieces = (suite.take(slice(first, first + size)) for first in range(0, len(suite), size))
        return cls(info, tuple(pieces), suite.origin)

    def with_history(self, steps: int) -> "KeptSuite":
        """The benchmark itself, or an error if a model needs more observed steps than it has.

        An environment's history is never padding, and a kept one cannot be made longer.
        """
        if steps > self.info.history and "terminated" in self.info.holds:
            raise InputError(
                f"A model needs a history of {steps} steps, and the suite of {self.info.name} has "
                f"{self.info.history}. Make it from an environment with history={steps}."
            )
        return self

    def chunks(self, *, snapshots: bool = False) -> Iterator[Suite]:
        return (dataclasses.replace(piece, origin=None) for piece in self.pieces)

    def training(self, contexts: int) -> Benchmark:
        if self.origin is None:
            raise InputError(f"The suite of {self.info.name} comes with no training split.")
        return self.origin.training(contexts * len(self.origin.info.tasks))
