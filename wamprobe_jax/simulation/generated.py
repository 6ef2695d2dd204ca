"""Benchmarks that simulators make on the fly, one chunk at a time."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wamprobe_jax.core import limits
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.hashing import context_seeds, digest, plain
from wamprobe_jax.core.suite import FAMILIES, Array, BenchmarkInfo, Contexts, Resolution, Suite
from wamprobe_jax.core.task import Task
from wamprobe_jax.placement import device_by_device, fetched, sliceable
from wamprobe_jax.simulation.families import branch_actions, family_schedule
from wamprobe_jax.simulation.outcomes import outcomes
from wamprobe_jax.simulation.simulator import Simulator

# Raise this with any change to how ids, keys or branches are drawn.
GENERATOR_VERSION = 1
DEFAULT_CONTEXTS, DEFAULT_BRANCHES, DEFAULT_HORIZON = 1000, 8, 12
_HOLDS = (
    "actions",
    "futures",
    "initial",
    "history",
    "families",
    "returns",
    "successes",
    "snapshots",
)


def _names(task: Task, split: str, numbers: np.ndarray) -> np.ndarray:
    return np.strings.add(f"{task.name}-{split}-", numbers.astype(f"U{len(str(numbers.max()))}"))


def context_keys(
    task: Task, split: str, indices: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The [N] ids of these contexts, and [N, 4] words: two for the start, two for the branches."""
    ids = _names(task, split, indices)
    return ids, context_seeds(ids, seed, 4, purpose="world")


@dataclass(frozen=True)
class RenderedFrames:
    """The frames of one chunk, drawn from its poses when they are asked for."""

    simulator: Simulator
    history_poses: Array
    future_poses: Array

    def history(self, rows: np.ndarray, camera: str, size: Resolution) -> Array:
        return sliceable(self.simulator.render(self.history_poses[rows], camera, size))

    def future(
        self, rows: np.ndarray, camera: str, size: Resolution, steps: Sequence[int]
    ) -> Array:
        poses = self.future_poses[rows][:, :, np.asarray(steps) - 1]
        return sliceable(self.simulator.render(poses, camera, size))


class PhysicsBatch(NamedTuple):
    """Contexts that are simulated together. The first `size` belong to the benchmark."""

    simulator: Simulator
    split: str
    indices: range
    size: int


@dataclass(frozen=True)
class GeneratedBenchmark:
    """`contexts` contexts, shared evenly among the tasks and splits.

    A context follows from the seed and its id alone. The `long_horizon` split runs twice as many
    steps as `horizon`.
    """

    name: str
    simulators: tuple[Simulator, ...]
    contexts: int = DEFAULT_CONTEXTS
    branches: int = DEFAULT_BRANCHES
    horizon: int = DEFAULT_HORIZON
    splits: tuple[str, ...] = ("test",)
    seed: int = 0
    families: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        groups = len(self.simulators) * len(self.splits)
        if not groups:
            raise InputError(f"The benchmark {self.name!r} needs at least one task and one split.")
        limits.check_range("contexts", self.contexts, groups, limits.MAX_CONTEXTS)
        limits.check_range("branches", self.branches, 2, limits.MAX_BRANCHES)
        limits.check_range("horizon", self.horizon, 1, limits.MAX_HORIZON)
        limits.check_range("seed", self.seed, 0, limits.MAX_SEED)
        steps = self.branches * self.horizon
        limits.check_range("branches times horizon", steps, 2, limits.MAX_STEPS_PER_CONTEXT)
        for split in self.splits:
            if any(split not in simulator.splits for simulator in self.simulators):
                raise unknown_name("split", split, self.simulators[0].splits)
            if self.splits.count(split) > 1:
                raise InputError(f"The split {split!r} is named twice.")

    @functools.cached_property
    def info(self) -> BenchmarkInfo:
        tasks = tuple(simulator.task for simulator in self.simulators)
        recipe = {
            "generator": GENERATOR_VERSION,
            "simulators": [dict(simulator.recipe) for simulator in self.simulators],
            "tasks": [task.hash for task in tasks],
            "contexts": self.contexts,
            "branches": self.branches,
            "horizon": self.horizon,
            "splits": self.splits,
            "families": self.families,
            "seed": self.seed,
        }
        shared = set.intersection(*(set(self._schedule(s)) for s in self.simulators))
        return BenchmarkInfo(
            name=self.name,
            identity=digest(recipe),
            tasks=tasks,
            contexts=self.contexts,
            branches=self.branches,
            horizon=max(map(self._steps, self.splits)),
            history=max(simulator.history for simulator in self.simulators),
            holds=_HOLDS,
            families=tuple(name for name in FAMILIES if name in shared),
            splits=self.splits,
            cameras=dict(self.simulators[0].cameras),
            tracker=self.simulators[0].tracker,
            has_training_split="train" in self.simulators[0].splits,
            recipe=plain(recipe),
        )

    def training(self, contexts: int) -> "GeneratedBenchmark":
        horizon = self.info.horizon
        return dataclasses.replace(self, contexts=contexts, horizon=horizon, splits=("train",))

    def groups(self) -> list[tuple[Simulator, str, int]]:
        """Each simulator and split, with its share of the contexts."""
        pairs = [(simulator, split) for simulator in self.simulators for split in self.splits]
        share, extra = divmod(self.contexts, len(pairs))
        return [(*pair, share + (position < extra)) for position, pair in enumerate(pairs)]

    def batches(self) -> list[PhysicsBatch]:
        """One for each chunk. Their size is the simulator's own, whatever the devices."""
        batches = []
        for simulator, split, count in self.groups():
            size = simulator.batch_size(self.branches, self.info.horizon)
            batches += [
                PhysicsBatch(simulator, split, range(first, first + size), min(size, count - first))
                for first in range(0, count, size)
            ]
        return batches

    def chunks(self, *, snapshots: bool = False, skip: int = 0) -> Iterator[Suite]:
        """The first `skip` chunks are not simulated, so that a stopped build can resume."""
        return self.generate(self.batches()[skip:], snapshots=snapshots)

    def generate(self, batches: Sequence[PhysicsBatch], *, snapshots: bool) -> Iterator[Suite]:
        """Devices take whole batches in turn, since splitting one would change its last bits."""

        def chunk(batch: PhysicsBatch) -> Suite:
            indices = np.arange(batch.indices.start, batch.indices.stop)
            suite = self._generate(batch.simulator, batch.split, indices, snapshots)
            return suite if batch.size == len(indices) else suite.take(slice(batch.size))

        is_pure = all(getattr(simulator, "traceable", False) for simulator in self.simulators)
        return device_by_device(chunk, batches) if is_pure else (chunk(own) for own in batches)

    def _steps(self, split: str) -> int:
        return 2 * self.horizon if split == "long_horizon" else self.horizon

    def _schedule(self, simulator: Simulator) -> tuple[str, ...]:
        return family_schedule(simulator.task.layout.action, self.branches, self.families)

    def _generate(
        self, simulator: Simulator, split: str, indices: np.ndarray, snapshots: bool
    ) -> Suite:
        task, horizon, count = simulator.task, self.info.horizon, len(indices)
        ids, keys = context_keys(task, split, indices, self.seed)
        starts = sliceable(simulator.starts(keys[:, :2], split, indices, horizon))
        initial, spec = starts.history[:, -1], task.layout.action
        families = np.array([FAMILIES.index(name) for name in self._schedule(simulator)], np.int8)
        reach = np.float32(1 / spec.usual_range if split == "ood_action_scale" else 1)
        no_op = task.layout.no_op(initial, initial.__array_namespace__())
        actions = branch_actions(spec, keys[:, 2:], families, starts.expert_actions, no_op, reach)
        actions = sliceable(actions)
        futures, poses, unstable = sliceable(simulator.rollout(starts.state, actions))
        xp = futures.__array_namespace__()
        if xp is not np or unstable.any():
            futures = xp.where(unstable[:, :, None, None], initial[:, None, None], futures)
        valid = ~unstable[:, :, None] & (np.arange(horizon) < self._steps(split))[None, None]
        steps = tuple(range(1, horizon + 1))
        returns, successes = sliceable(outcomes(task, futures, initial, valid, steps))

        # Tasks with a shorter history repeat their oldest step, marked hidden.
        past = np.arange(simulator.history - self.info.history, simulator.history)
        seen = np.maximum(past, 0)
        visible = starts.visible[:, seen] & (past >= 0)[None, :, None]
        lead_in = xp.concatenate([no_op[:, None], starts.past_actions], axis=1)
        episodes, phases = map(np.asarray, fetched((starts.episodes, starts.phases)))
        instructions = starts.instructions
        return Suite(
            task=task,
            contexts=Contexts(
                ids=ids,
                episodes=_names(task, split, episodes),
                splits=np.full(count, split),
                phases=np.array(simulator.phases)[phases],
                instructions=(
                    np.broadcast_to(task.instruction, count)
                    if instructions is None
                    else instructions
                ),
            ),
            valid=valid,
            actions=actions,
            futures=futures,
            initial=initial,
            history=xp.where(visible, starts.history[:, seen], 0),
            visible=visible,
            past_actions=lead_in[:, seen[1:]],
            families=np.tile(families, (count, 1)),
            returns=returns,
            successes=successes,
            unstable=unstable,
            snapshots=simulator.snapshot(starts.state) if snapshots else None,
            frame_rows=np.arange(count),
            frames=RenderedFrames(simulator, starts.poses[:, seen], poses),
        )
