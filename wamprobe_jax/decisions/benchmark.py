"""A decision suite as a benchmark: its recipe, and its contexts one chunk at a time."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from wamprobe_jax import __version__
from wamprobe_jax.core import caches, recheck
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import digest, numbered_seeds, plain
from wamprobe_jax.core.suite import Array, BenchmarkInfo, Suite
from wamprobe_jax.decisions import PROGRESS_PHASES, values
from wamprobe_jax.decisions.cache import CacheEntry, Decisions, code_of
from wamprobe_jax.decisions.episodes import episode_starts, padded, pick_moments
from wamprobe_jax.decisions.guides import Guide
from wamprobe_jax.placement import devices, fetched
from wamprobe_jax.programs import Program
from wamprobe_jax.simulation.around import branch_function, rule_schedule
from wamprobe_jax.simulation.branching import Branching, Simulated, rolled_out
from wamprobe_jax.simulation.contexts import NumberedContexts, id_prefix
from wamprobe_jax.simulation.generated import GeneratedBenchmark, PhysicsBatch, RenderedFrames
from wamprobe_jax.simulation.pytrees import take
from wamprobe_jax.simulation.simulator import BranchRule, Simulator, Starts

# Raise this with any change to how episodes are played, or candidates are drawn or valued.
VERSION = 1
DEFAULT_CONTEXTS, DEFAULT_BRANCHES, DEFAULT_HORIZON = 256, 16, 8
EPISODES, _ROUNDS = 32, np.array([0, 4, 2, 6, 1, 5, 3, 7]) / 8
BLOCK = EPISODES * len(_ROUNDS)
"""So many contexts share their episodes, and are decided together."""
_GOLDEN = (5**0.5 - 1) / 2


def places(contexts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The episode of each of [N] contexts, and the share of it that comes before the context.

    Contexts go round 32 episodes 8 times, and then round the next 32. Each round halves the gaps
    that are left, and each episode has another offset, so the first few lie all along the task too.

    >>> episodes, shares = places(np.array([0, 1, 32, 64, 256]))
    >>> episodes.tolist(), shares.round(2).tolist()
    ([0, 1, 0, 0, 32], [0.0, 0.62, 0.5, 0.25, 0.78])
    """
    episodes = contexts // BLOCK * EPISODES + contexts % EPISODES
    return episodes, (_ROUNDS[contexts % BLOCK // EPISODES] + episodes * _GOLDEN) % 1


@Program
def _branches(
    starts: Starts, actions: Array, branching: Branching, lost: Array, *, guide: Guide, history: int
) -> Simulated:
    simulated = rolled_out(guide.simulator, starts, actions, branching, history=history, lost=lost)
    return simulated._replace(state=None)


@dataclass(frozen=True)
class DecisionBenchmark(GeneratedBenchmark):
    """A benchmark of contexts along good episodes, with candidates around a good plan.

    Its suites also hold `values`. `continuation` names the Guide, or leaves that to the rule.
    """

    continuation: str | None = None
    cache: Path | None = None
    """The run's prediction cache, which says where its decisions are kept too."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("families", "spread"):
            if getattr(self, key) is not None:
                raise InputError(
                    f"A decision suite draws its own candidates, so it takes no {key}."
                )
        for simulator in self.simulators:
            task = simulator.task
            if task.reward is None and not getattr(simulator, "gives", ()):
                raise InputError(
                    f"A decision suite values each candidate by its reward, and {task.name} has "
                    "none. Give its task a reward, or return one from its step."
                )
            if branch_function(simulator):
                raise InputError(
                    f"A decision suite draws its own candidates, so {task.name} takes no "
                    "branch_actions."
                )
            if not hasattr(simulator, "advance"):
                raise InputError(
                    f"A decision suite plays whole episodes, and the simulator of {task.name} has "
                    "no `advance` to play them with."
                )
            # It refuses too few discrete choices for so many different candidates.
            rule_schedule(BranchRule(), task.layout.action, self.branches, self.horizon, None)
            self._guide(simulator, "test")

    @property
    def _longest(self) -> int:
        return max(map(self._steps, self.splits))

    def _guide(self, simulator: Simulator, split: str) -> Guide:
        return Guide.of(simulator, self.continuation, self._steps(split))

    @functools.cached_property
    def info(self) -> BenchmarkInfo:
        base = GeneratedBenchmark.info.func(self)  # type: ignore[attr-defined]
        guides = [self._guide(simulator, "test") for simulator in self.simulators]
        decisions = {
            "version": VERSION,
            "executed": guides[0].executed,
            "spreads": values.SPREADS,
            "guides": [guide.recipe for guide in guides],
        }
        recipe = plain({**base.recipe, "decisions": decisions})
        return dataclasses.replace(
            base,
            identity=digest(recipe),
            holds=(*base.holds, "values"),
            recipe=recipe,
            notes=(*(guide.note for guide in guides), *base.notes),
        )

    def with_cache(self, predictions: Path) -> "DecisionBenchmark":
        """The same benchmark, with its decisions kept beside this prediction cache."""
        return dataclasses.replace(self, cache=predictions)

    def training(self, contexts: int) -> GeneratedBenchmark:
        """The training split, with ordinary branches, since a probe needs no values."""
        fields = {
            field.name: getattr(self, field.name)
            for field in dataclasses.fields(GeneratedBenchmark)
        }
        return GeneratedBenchmark(**fields).training(contexts)

    def _schedule(self, simulator: Simulator) -> tuple[str, ...]:
        return ("perturbed",) * self.branches

    def _branching_recipe(self, simulator: Simulator) -> None:
        return None

    def batches(self, most: Callable[[str], int] | None = None) -> list[PhysicsBatch]:
        """The batch of physics behind each chunk. None spans two blocks."""
        batches = []
        for simulator, split, count in self.groups():
            size = simulator.batch_size(self.branches, self._longest)
            for first in range(0, count, BLOCK):
                block = range(count)[first : first + BLOCK]
                chunks = (block[start : start + size] for start in range(0, len(block), size))
                batches += [PhysicsBatch(simulator, split, chunk, len(chunk)) for chunk in chunks]
        return batches

    def generate(self, batches: Sequence[PhysicsBatch], *, snapshots: bool) -> Iterator[Suite]:
        """Each batch's suite. A block's decisions are found once, for all of its batches."""
        counts = {(simulator.task.name, split): count for simulator, split, count in self.groups()}

        def block_of(batch: PhysicsBatch) -> tuple[Simulator, str, range]:
            first = batch.indices.start // BLOCK * BLOCK
            contexts = range(counts[batch.simulator.task.name, batch.split])
            return batch.simulator, batch.split, contexts[first : first + BLOCK]

        for (simulator, split, block), chunks in itertools.groupby(batches, block_of):
            decisions = self._decisions(simulator, split, block)
            for batch in chunks:
                of_batch = take(decisions, np.array(batch.indices) - block.start)
                yield self._suite(batch, of_batch, snapshots=snapshots)

    def _decisions(self, simulator: Simulator, split: str, block: range) -> Decisions:
        """A block's decisions: from the cache, if there is one and the simulator can be hashed."""
        if self.cache is None or (code := code_of(simulator)) is None:
            return self._decide(simulator, split, np.array(block))
        # A search turns on the last bits, which a device or a release of JAX may change.
        software = [__version__, VERSION, jax.__version__, devices()[0].device_kind]
        world = [
            code,
            dict(simulator.recipe),
            simulator.task.hash,
            self._guide(simulator, split).recipe,
        ]
        sizes = [split, block.start, block.stop, self.branches, self.horizon, self.seed]
        entry = CacheEntry(
            caches.folders_with(self.cache)["decisions"],
            digest([software, world, sizes]),
            simulator.task.name,
            functools.partial(self._sketch, simulator, split, block),
        )
        if (decisions := entry.read()) is None:
            decisions = self._decide(simulator, split, np.array(block))
            entry.write(decisions)
            caches.trim(caches.folders_with(self.cache))
        return decisions

    def _sketch(
        self, simulator: Simulator, split: str, block: range, decisions: Decisions
    ) -> np.ndarray:
        """A sketch of the resets, and of the physics, rewards and policy in the first chunk."""
        guide, batch = self._guide(simulator, split), self._episodes_at_once(simulator)
        chunk = block[: simulator.batch_size(self.branches, self._longest)]
        of_chunk = take(decisions, np.arange(len(chunk)))
        suite = self._suite(
            PhysicsBatch(simulator, split, chunk, len(chunk)), of_chunk, snapshots=False
        )
        rows = padded(min(batch, len(chunk)), batch, simulator)
        starts = episode_starts(guide, split, places(block.start + rows)[0], self.seed)[0]
        seen = [starts.history, starts.poses, starts.expert_actions]
        if guide.reacts:
            state = simulator.restore(of_chunk.picked.moments.snapshots[rows])
            seen.append(guide.planned_by_policy(state, guide.horizon))
        parts = (recheck.numbers_of(suite), seen)
        return np.concatenate([recheck.sketch(fetched(arrays)).ravel() for arrays in parts])

    def _episodes_at_once(self, simulator: Simulator) -> int:
        return min(EPISODES, simulator.batch_size(self.branches, self._longest))

    def _decide(self, simulator: Simulator, split: str, contexts: np.ndarray) -> Decisions:
        """Play their episodes, draw candidates along them, and value those."""
        guide, prefix = self._guide(simulator, split), id_prefix(simulator.task, split)
        batch = self._episodes_at_once(simulator)
        picked = pick_moments(guide, split, self.seed, *places(contexts), batch=batch)
        words = numbered_seeds(prefix, contexts, self.seed, 4 + self.branches, purpose="decisions")
        orders = words[:, 4:].argsort(axis=1, kind="stable")
        reach = 1 / simulator.task.layout.action.usual_range if split == "ood_action_scale" else 1
        actions = values.candidates(guide, picked.moments, words[:, :2], orders, reach=reach)
        size = min(batch, values.contexts_per_call(guide, picked.moments, self.branches))
        by_call = []
        for first in range(0, len(contexts), size):
            count = min(size, len(contexts) - first)
            rows = first + padded(count, size, simulator)
            inputs = take((picked.moments, actions, words[:, 2:4]), rows)
            by_call.append(values.values(guide, *inputs)[:count])
        return Decisions(picked, actions, np.concatenate(by_call))

    def _suite(self, batch: PhysicsBatch, decisions: Decisions, *, snapshots: bool) -> Suite:
        """Roll out a batch's candidates, and make a Suite of them with their values."""
        simulator, task = batch.simulator, batch.simulator.task
        size = min(BLOCK, simulator.batch_size(self.branches, self._longest))
        rows = padded(batch.size, size, simulator)
        numbers, decisions = batch.indices.start + rows, take(decisions, rows)
        (moments, progress, instructions), episodes = decisions.picked, places(numbers)[0]
        phases = (progress * len(PROGRESS_PHASES)).astype(np.int32)
        starts = Starts(
            simulator.restore(moments.snapshots),
            **moments.past._asdict(),
            expert_actions=moments.plans,
            phases=phases,
            episodes=episodes,
        )
        families = np.full(self.branches, values.PERTURBED, np.int8)
        branching = Branching(families, np.float32(1), np.int32(self._steps(batch.split)))
        is_lost = ~np.isfinite(decisions.values)
        # Beside `long_horizon`, the other splits are padded with their last action.
        steps = np.minimum(np.arange(self._longest), branching.steps - 1)
        inputs = (starts, decisions.actions[:, :, steps], branching, is_lost)
        simulated = self._guide(simulator, batch.split).run(
            _branches, *inputs, history=self.info.history
        )
        contexts: Any = NumberedContexts(
            task, batch.split, tuple(PROGRESS_PHASES), numbers, episodes, phases, instructions
        )
        poses = (
            simulated.arrays["futures"]
            if simulated.future_poses is None
            else simulated.future_poses
        )
        return Suite(
            task,
            contexts,
            **simulated.arrays,
            values=np.where(is_lost, 0, decisions.values).astype(np.float32),
            snapshots=moments.snapshots if snapshots else None,
            frame_rows=np.arange(len(numbers)),
            frames=RenderedFrames(simulator, simulated.history_poses, poses),
        )
