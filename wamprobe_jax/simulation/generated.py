"""Benchmarks that simulators make on the fly, one chunk at a time."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.core import limits
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.hashing import digest, plain
from wamprobe_jax.core.suite import FAMILIES, NOISY, Array, BenchmarkInfo, Resolution, Suite
from wamprobe_jax.core.task import Task
from wamprobe_jax.placement import device_by_device, sliceable, spread, whole_shares
from wamprobe_jax.simulation.around import branch_function, rule_of, rule_schedule
from wamprobe_jax.simulation.branching import Branching, simulate, simulate_world
from wamprobe_jax.simulation.contexts import NumberedContexts, as_text, context_names, world_keys
from wamprobe_jax.simulation.families import families_version, family_schedule
from wamprobe_jax.simulation.pytrees import take, take_contexts
from wamprobe_jax.simulation.rollout import WorldSimulator, scenes_of
from wamprobe_jax.simulation.simulator import BranchRule, Simulator

# Raise this with any change to how ids, keys or branches are drawn.
GENERATOR_VERSION = 1
DEFAULT_CONTEXTS, DEFAULT_BRANCHES, DEFAULT_HORIZON = 1000, 8, 12


def context_keys(
    task: Task, split: str, indices: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The [N] ids of these contexts, and their `world_keys`."""
    return context_names(task, split, indices), world_keys(task, split, indices, seed)


@dataclass(frozen=True)
class RenderedFrames:
    """The frames of one chunk, drawn from its poses when they are asked for."""

    simulator: Simulator
    history_poses: Array
    future_poses: Array

    def history(self, rows: np.ndarray, camera: str, size: Resolution) -> Array:
        return sliceable(self.simulator.render(take(self.history_poses, rows), camera, size))

    def future(
        self, rows: np.ndarray, camera: str, size: Resolution, steps: Sequence[int]
    ) -> Array:
        poses = take(self.future_poses, rows)[:, :, np.asarray(steps) - 1]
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
    steps as `horizon`. With a `spread`, branches lie that far around the expert's actions.
    """

    name: str
    simulators: tuple[Simulator, ...]
    contexts: int = DEFAULT_CONTEXTS
    branches: int = DEFAULT_BRANCHES
    horizon: int = DEFAULT_HORIZON
    splits: tuple[str, ...] = ("test",)
    seed: int = 0
    families: tuple[str, ...] | None = None
    spread: float | None = None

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
        for action in (simulator.task.layout.action for simulator in self.simulators):
            if action.control == "absolute" and action.no_op == ():
                raise InputError(
                    f"The action {action.name!r} is absolute, so zeros would not hold it still. "
                    "Give no_op the present value of each axis, such as ('hand[0]', 'hand[1]'), "
                    "or None if no action holds still."
                )
        for split in self.splits:
            if any(split not in simulator.splits for simulator in self.simulators):
                raise unknown_name("split", split, self.simulators[0].splits)
            if self.splits.count(split) > 1:
                raise InputError(f"The split {split!r} is named twice.")
        for simulator, split, count in self.groups():
            most = stored_starts(simulator, split)
            if most and count > most:
                raise InputError(
                    f"{self.name} has {most:,} stored starts in its {split} split, and not "
                    f"{count:,}. Ask for fewer contexts, or give max_contexts."
                )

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
        # Suites that were released before these could differ keep their identity.
        branching = [self._branching_recipe(simulator) for simulator in self.simulators]
        if any(branching):
            recipe["branching"] = branching
        shared = set.intersection(*(set(self._schedule(s)) for s in self.simulators))
        return BenchmarkInfo(
            name=self.name,
            identity=digest(recipe),
            tasks=tasks,
            contexts=self.contexts,
            branches=self.branches,
            horizon=max(map(self._steps, self.splits)),
            history=max(simulator.history for simulator in self.simulators),
            holds=tuple(
                n
                for n in _holds(self.simulators[0])
                if all(n in _holds(s) for s in self.simulators)
            ),
            families=tuple(name for name in FAMILIES if name in shared),
            splits=self.splits,
            cameras=dict(self.simulators[0].cameras),
            tracker=self.simulators[0].tracker,
            has_training_split="train" in self.simulators[0].splits,
            recipe=plain(recipe),
            notes=tuple(
                dict.fromkeys(note for simulator in self.simulators for note in _notes(simulator))
            ),
        )

    def training(self, contexts: int) -> "GeneratedBenchmark":
        """The same benchmark's training split, with at most so many contexts."""
        horizon, contexts = self.info.horizon, most_contexts(self.simulators, ("train",), contexts)
        return dataclasses.replace(self, contexts=contexts, horizon=horizon, splits=("train",))

    def with_history(self, steps: int) -> "GeneratedBenchmark":
        """With so many real observed steps, where its simulators can give them."""
        longer = (
            s.with_history(steps) if hasattr(s, "with_history") else s for s in self.simulators
        )
        return dataclasses.replace(self, simulators=tuple(longer))

    def with_colours(self, colours: str) -> "GeneratedBenchmark":
        """With frames in these colours, where its simulators offer a choice."""
        drawn = (
            s.with_colours(colours) if hasattr(s, "with_colours") else s for s in self.simulators
        )
        return dataclasses.replace(self, simulators=tuple(drawn))

    def groups(self) -> list[tuple[Simulator, str, int]]:
        """Each simulator and split, with its share of the contexts."""
        pairs = [(simulator, split) for simulator in self.simulators for split in self.splits]
        share, extra = divmod(self.contexts, len(pairs))
        return [(*pair, share + (position < extra)) for position, pair in enumerate(pairs)]

    def batches(self, most: Callable[[str], int] | None = None) -> list[PhysicsBatch]:
        """The batch of physics behind each chunk, of the simulator's own size.

        Where the size cannot change a result, `most` may ask for more contexts of a task.
        """
        batches = []
        for simulator, split, count in self.groups():
            size = simulator.batch_size(self.branches, self.info.horizon)
            if most and _joins_batches(simulator):
                size = max(size, min(most(simulator.task.name), whole_shares(count)))
            batches += [
                PhysicsBatch(simulator, split, range(first, first + size), min(size, count - first))
                for first in range(0, count, size)
            ]
        return batches

    def chunks(self, *, snapshots: bool = False, skip: int = 0) -> Iterator[Suite]:
        """Simulate every context, one chunk at a time.

        The first `skip` chunks are not simulated, so that a stopped build can resume.
        """
        batches = self.batches()[skip:]
        for batch, suite in zip(batches, self.generate(batches, snapshots=snapshots), strict=True):
            if batch.size < len(suite):
                suite = take_contexts(suite, np.arange(batch.size))
            yield dataclasses.replace(sliceable(suite), contexts=as_text(suite.contexts))

    def generate(self, batches: Sequence[PhysicsBatch], *, snapshots: bool) -> Iterator[Suite]:
        """Each batch's suite, with NumberedContexts. Past its `size`, it repeats its last context.

        MJX gives devices whole batches in turn, since splitting one would change its last bits.
        """
        one = functools.partial(self._generate, snapshots=snapshots)
        in_turn = all(
            getattr(simulator, "traceable", False) and not _joins_batches(simulator)
            for simulator in self.simulators
        )
        return device_by_device(one, batches) if in_turn else map(one, batches)

    def _steps(self, split: str) -> int:
        return 2 * self.horizon if split == "long_horizon" else self.horizon

    def _rule(self, simulator: Simulator) -> BranchRule | None:
        return rule_of(simulator, self.spread)

    def _branching_recipe(self, simulator: Simulator) -> dict[str, Any] | None:
        if rule := self._rule(simulator):
            return {"spread": rule.spread}
        version = families_version(simulator.task.layout.action)
        return {"version": version} if version > 1 else None

    def _schedule(self, simulator: Simulator) -> tuple[str, ...]:
        """The family of each branch."""
        action = simulator.task.layout.action
        if rule := self._rule(simulator):
            return rule_schedule(rule, action, self.branches, self.horizon, self.families)
        return family_schedule(action, self.branches, self.families)

    def _generate(self, batch: PhysicsBatch, *, snapshots: bool) -> Suite:
        """Simulate one batch, and make a Suite of it."""
        simulator, split, task = batch.simulator, batch.split, batch.simulator.task
        usual_range, rule = task.layout.action.usual_range, self._rule(simulator)
        branching = Branching(
            families=np.array(
                [FAMILIES.index(name) for name in self._schedule(simulator)], np.int8
            ),
            reach=np.float32(1 / usual_range if split == "ood_action_scale" else 1),
            steps=np.int32(self._steps(split)),
            spread=None if rule is None else np.float32(rule.spread or 0),
        )
        sizes = {"horizon": self.info.horizon, "history": self.info.history}
        padded = np.minimum(np.arange(len(batch.indices)), batch.size - 1)
        is_short = getattr(simulator, "takes_any_batch", False)
        numbers = batch.indices.start + (np.arange(batch.size) if is_short else padded)
        keys = world_keys(task, split, numbers, self.seed)
        if is_one_program(simulator):
            # Only a batch that was joined for several devices is shared among them.
            if len(keys) > simulator.batch_size(self.branches, self.info.horizon):
                keys = spread(keys)
            world: Any = simulator.world if isinstance(simulator, WorldSimulator) else simulator
            simulated = simulate_world(
                keys, branching, world=world, scenes=scenes_of(split), **sizes
            )
            simulated = simulated._replace(episodes=numbers)
        else:
            simulated = simulate(simulator, keys, branching, split, numbers, **sizes)
        contexts: Any = NumberedContexts(
            task,
            split,
            simulator.phases,
            numbers,
            simulated.episodes,
            simulated.phases,
            simulated.instructions,
        )
        poses = (
            simulated.arrays["futures"]
            if simulated.future_poses is None
            else simulated.future_poses
        )
        suite = Suite(
            task,
            contexts,
            **simulated.arrays,
            snapshots=simulator.snapshot(simulated.state) if snapshots else None,
            frame_rows=np.arange(len(numbers)),
            frames=RenderedFrames(simulator, simulated.history_poses, poses),
        )
        return suite if len(numbers) == len(padded) else take_contexts(suite, padded)


def _notes(simulator: Simulator) -> list[str]:
    noise = [NOISY] if getattr(simulator, "is_noisy", False) else []
    return [*getattr(simulator, "notes", ()), *noise]


def _holds(simulator: Simulator) -> tuple[str, ...]:
    """The names of the arrays in a simulator's suites."""
    task, gives = simulator.task, getattr(simulator, "gives", ())
    held = {
        "actions": True,
        **dict.fromkeys(("futures", "initial", "history"), task.layout.size > 0),
        "families": True,
        "returns": task.reward is not None or bool(gives),
        "successes": task.success is not None or "successes" in gives,
        "snapshots": True,
        **dict.fromkeys(("rewards", "terminated"), bool(gives)),
        "step_successes": "successes" in gives,
    }
    return tuple(name for name, is_held in held.items() if is_held)


def stored_starts(simulator: Simulator, split: str) -> int | None:
    """How many contexts the simulator has in this split, or None if they never run out."""
    return simulator.max_contexts(split) if hasattr(simulator, "max_contexts") else None


def most_contexts(simulators: Sequence[Simulator], splits: Sequence[str], wanted: int) -> int:
    """`wanted`, or as many as can be shared evenly where starts are stored."""
    counts = [stored_starts(simulator, split) for simulator in simulators for split in splits]
    return min([wanted, *(count * len(counts) for count in counts if count)])


def in_whole_frames(steps: int, simulators: Sequence[Simulator]) -> int:
    """`steps`, rounded up to the frame skip at which models are trained in these simulators."""
    skip = math.lcm(*(getattr(simulator, "frame_skip", 1) for simulator in simulators))
    return math.ceil(steps / skip) * skip


def is_one_program(simulator: Simulator) -> bool:
    """Whether it goes from keys to a suite in one compiled program.

    A user's branch function runs on the host, between the starts and the rollout.
    """
    is_traced = type(simulator) is WorldSimulator or getattr(simulator, "is_one_program", False)
    return is_traced and not branch_function(simulator)


def _joins_batches(simulator: Simulator) -> bool:
    """Whether a batch may have any size. A long episode would magnify a change in the last bit."""
    return isinstance(simulator, WorldSimulator) and is_one_program(simulator)
