"""Intervention groups as arrays, and the benchmarks that stream them.

Shapes: N contexts, K branches, H steps, T observed steps, D state width, A action width.
Arrays are NumPy or JAX arrays; text is always NumPy.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import UNLESS_EMPTY, context_seeds
from wamprobe_jax.core.rows import gather
from wamprobe_jax.core.task import Task

Array = Any
Resolution = tuple[int, int]

SPLITS = ("train", "test", "ood_object", "ood_layout", "ood_action_scale", "long_horizon")
# Suites hold a family as its index here, so new names go at the end.
FAMILIES = (
    "no_op",
    "expert",
    "reverse",
    "scaled",
    "orthogonal",
    "gripper_toggle",
    "directional",
    "perturbed",
    "random_valid",
    "other",
)
NOISY = "Its dynamics are noisy, so rank models by calibration_energy, which is a proper score."
"""A note that stays with a benchmark wherever it is stored."""
NO_OP, EXPERT, OTHER = map(FAMILIES.index, ("no_op", "expert", "other"))


@dataclass(frozen=True)
class Contexts:
    """[N] text for each context. Ids are unique within a benchmark.

    Contexts that share an episode are resampled together.
    """

    ids: np.ndarray
    episodes: np.ndarray
    splits: np.ndarray
    phases: np.ndarray
    instructions: np.ndarray

    def take(self, rows: slice | np.ndarray) -> "Contexts":
        """The labels of these contexts."""
        return Contexts(**{name: text[rows] for name, text in vars(self).items()})

    def seeds(self, seed: int, count: int, *, purpose: str) -> np.ndarray:
        """[N, count] uint32 seeds that follow from each id, the run's seed and the purpose."""
        return context_seeds(self.ids, seed, count, purpose=purpose)


class FrameSource(Protocol):
    """Renders or decodes uint8 RGB frames on demand, for the given rows of one chunk."""

    def history(self, rows: np.ndarray, camera: str, size: Resolution) -> Array:
        """[rows, T, height, width, 3]. The last frame shows the start."""
        ...

    def future(
        self, rows: np.ndarray, camera: str, size: Resolution, steps: Sequence[int]
    ) -> Array:
        """[rows, K, len(steps), height, width, 3]. Step 1 follows the first action."""
        ...


class Transitions(NamedTuple):
    """M single steps. `rewards` and `terminated` are None where the suite has none."""

    states: Array
    actions: Array
    next_states: Array
    rewards: Array | None
    terminated: Array | None


@dataclass(frozen=True)
class Suite:
    """Contexts of one task, each with branches that share its start and its noise.

    What the data does not hold is None. Entries that `valid` masks are finite and meaningless,
    and a branch's valid steps come first. It is a JAX pytree of its numeric arrays.
    """

    task: Task
    contexts: Contexts
    valid: Array
    """[N, K, H]: false past the end of a short branch, and throughout a missing one."""
    actions: Array | None = None
    """[N, K, H, A], as int32 where the action is discrete."""
    futures: Array | None = None
    """[N, K, H, D]: the true state after each action."""
    initial: Array | None = None
    """[N, D]: the true start, with nothing hidden."""
    history: Array | None = None
    """[N, T, D]: what was observed up to and including the start, zero where hidden."""
    visible: Array | None = None
    """[N, T, D]"""
    past_actions: Array | None = None
    """[N, T - 1, A]"""
    families: Array | None = None
    """[N, K] indices into FAMILIES."""
    returns: Array | None = None
    """[N, K]"""
    successes: Array | None = None
    """[N, K]"""
    unstable: Array | None = None
    """[N, K]: the simulation blew up. Such a branch is masked, and listed as a failure."""
    snapshots: np.ndarray | None = None
    """[N, bytes] uint8 that restore the simulator, when they were asked for."""
    frame_rows: np.ndarray | None = None
    """[N]: each context's row in `frames`."""
    frames: FrameSource | None = None
    rewards: Array | None = None
    """[N, K, H]: the simulator's own reward for each step, and 0 where it is not `valid`."""
    step_successes: Array | None = None
    """[N, K, H]: the simulator's own flag at each step. A branch succeeds if any of them does."""
    terminated: Array | None = None
    """[N, K, H]: the episode ended with this step, which is then the branch's last valid one."""
    origin: "Benchmark | None" = field(default=None, repr=False)
    """What `wp.suite` drew it from, which knows its name, its cameras and its training split."""
    values: Array | None = None
    """[N, K] in a decision suite: the reward of a branch's executed steps and what best follows."""

    def __len__(self) -> int:
        return len(self.valid)

    def arrays(self) -> dict[str, Array]:
        """The numeric arrays that are present, by name."""
        values = {f.name: getattr(self, f.name) for f in dataclasses.fields(self)}
        return {name: value for name, value in values.items() if hasattr(value, "shape")}

    def take(self, rows: slice | np.ndarray) -> "Suite":
        """The suite of these contexts. Rows may repeat."""
        arrays = {name: array[rows] for name, array in self.arrays().items()}
        return dataclasses.replace(self, contexts=self.contexts.take(rows), **arrays)

    def marks(self, family: int) -> Array:
        """[N, K]: the branches of this family that are present."""
        present = self.valid[:, :, 0]
        return present & (False if self.families is None else self.families == family)

    def reference_branch(self) -> Array:
        """[N]: the expert's branch, or else the one with the best return, or else the first."""
        xp = self.valid.__array_namespace__()
        worth = xp.zeros(self.valid.shape[:2]) if self.returns is None else self.returns
        worth = xp.where(self.marks(EXPERT), xp.inf, worth)
        return xp.where(self.valid[:, :, 0], worth, -xp.inf).argmax(1)

    def transitions(self) -> "Transitions":
        """Every valid step of every branch, as rows to train a model on."""
        if self.futures is None or self.initial is None or self.actions is None:
            raise InputError(f"The suite of {self.task.name} holds no states, or no actions.")
        valid, after = np.asarray(self.valid), np.asarray(self.futures)
        start = np.broadcast_to(self.initial[:, None, None], after[:, :, :1].shape)
        before = np.concatenate([start, after[:, :, :-1]], axis=2)
        arrays = (before, self.actions, after, self.rewards, self.terminated)
        return Transitions._make(x if x is None else np.asarray(x)[valid] for x in arrays)

    def history_frames(self, camera: str, size: Resolution) -> Array:
        """One camera's observed frames, as [N, T, height, width, 3] uint8."""
        assert self.frames is not None
        assert self.frame_rows is not None
        return self.frames.history(self.frame_rows, camera, size)

    def future_frames(self, camera: str, size: Resolution, steps: Sequence[int]) -> Array:
        """One camera's frames at these steps, as [N, K, len(steps), height, width, 3] uint8."""
        assert self.frames is not None
        assert self.frame_rows is not None
        return self.frames.future(self.frame_rows, camera, size, steps)


@dataclass(frozen=True)
class BenchmarkInfo:
    """What a benchmark holds, known before any of it is generated or read.

    Every chunk is padded to `branches`, `horizon` and `history`. `holds` names the Suite arrays
    that are present. `identity` hashes a generated suite's recipe, or a stored one's bytes and
    the selection from it. `tracker` is the import path of `f(task) -> tracker`, if any. `notes`
    are sentences that its results carry.
    """

    name: str
    identity: str
    tasks: tuple[Task, ...]
    contexts: int
    branches: int
    horizon: int
    history: int
    holds: tuple[str, ...]
    families: tuple[str, ...] = ()
    splits: tuple[str, ...] = ()
    cameras: Mapping[str, Resolution] = field(default_factory=dict)
    tracker: str | None = None
    has_training_split: bool = False
    recipe: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = field(default=(), metadata=UNLESS_EMPTY)

    @property
    def is_noisy(self) -> bool:
        """Whether one state and action can have several futures."""
        return NOISY in self.notes


def repeats(recipe: Mapping[str, Any]) -> bool:
    """Whether a benchmark with this recipe gives the same suite every time. Stored data does."""
    return all(simulator.get("repeatable", True) for simulator in recipe.get("simulators", ()))


class Benchmark(Protocol):
    """A stream of suites."""

    @property
    def info(self) -> BenchmarkInfo: ...

    def chunks(self, *, snapshots: bool = False) -> Iterator[Suite]:
        """Every context once, in a fixed order, in chunks of one task and of bounded size."""
        ...

    def training(self, contexts: int) -> "Benchmark":
        """At most this many contexts of the training split, to fit probes on."""
        ...


def concatenate(suites: Sequence[Suite]) -> Suite:
    """One suite of NumPy arrays from chunks of the same task."""
    names = [name for name in suites[0].arrays() if name != "frame_rows"]
    arrays: dict[str, Array] = {
        name: np.concatenate([getattr(suite, name) for suite in suites]) for name in names
    }
    texts = {
        name: np.concatenate([getattr(suite.contexts, name) for suite in suites])
        for name in (label.name for label in dataclasses.fields(Contexts))
    }
    joined = dataclasses.replace(suites[0], contexts=Contexts(**texts), **arrays)
    if joined.frames is None:
        return joined
    return dataclasses.replace(
        joined, frames=_JoinedFrames(suites), frame_rows=np.arange(len(joined))
    )


class _JoinedFrames:
    """The FrameSource of suites that were concatenated."""

    def __init__(self, suites: Sequence[Suite]) -> None:
        self._pieces: list[tuple[Any, Any]] = [(s.frames, s.frame_rows) for s in suites]
        self._starts = np.cumsum([0, *map(len, suites)])

    @property
    def history_poses(self) -> np.ndarray:
        """The observed poses of all pieces. Only frames that are rendered have them."""
        return np.concatenate(
            [np.asarray(frames.history_poses)[rows] for frames, rows in self._pieces]
        )

    def history(self, rows: np.ndarray, camera: str, size: Resolution) -> Array:
        return self._gather(
            rows, lambda frames, piece_rows: frames.history(piece_rows, camera, size)
        )

    def future(
        self, rows: np.ndarray, camera: str, size: Resolution, steps: Sequence[int]
    ) -> Array:
        return self._gather(
            rows, lambda frames, piece_rows: frames.future(piece_rows, camera, size, steps)
        )

    def _gather(self, rows: np.ndarray, read: Callable[[FrameSource, np.ndarray], Array]) -> Array:
        def from_piece(piece: int, piece_rows: np.ndarray) -> Array:
            frames, frame_rows = self._pieces[piece]
            return read(frames, frame_rows[piece_rows])

        return gather(self._starts, rows, from_piece)
