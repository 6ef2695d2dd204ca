"""A decision suite as a benchmark: its recipe, and its contexts one chunk at a time."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import digest, numbered_seeds, plain
from wamprobe_jax.core.suite import Array, BenchmarkInfo, Suite
from wamprobe_jax.decisions import values
from wamprobe_jax.decisions.episodes import Picked, padded, pick_moments
from wamprobe_jax.decisions.guides import Guide
from wamprobe_jax.programs import Program
from wamprobe_jax.simulation.around import rule_schedule
from wamprobe_jax.simulation.branching import Branching, Simulated, rolled_out
from wamprobe_jax.simulation.contexts import NumberedContexts
from wamprobe_jax.simulation.generated import GeneratedBenchmark, PhysicsBatch, RenderedFrames
from wamprobe_jax.simulation.pytrees import take
from wamprobe_jax.simulation.simulator import BranchRule, Simulator, Starts

# Raise this with any change to how episodes are played, or candidates are drawn or valued.
VERSION = 1
DEFAULT_CONTEXTS, DEFAULT_BRANCHES, DEFAULT_HORIZON = 256, 16, 8
EPISODES, _ROUNDS = 32, np.array([0, 4, 2, 6, 1, 5, 3, 7]) / 8
BLOCK = EPISODES * len(_ROUNDS)
"""So many contexts share their episodes, and are decided together."""
STAGES = ("progress 0-25%", "progress 25-50%", "progress 50-75%", "progress 75-100%")
"""The phases of a decision suite: how much of its episode lies before a context."""
_GOLDEN = (5**0.5 - 1) / 2


class Decisions(NamedTuple):
    """All that is costly to find for N contexts."""

    picked: Picked
    actions: np.ndarray
    values: np.ndarray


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
    made = rolled_out(guide.simulator, starts, actions, branching, history=history, lost=lost)
    return made._replace(state=None)


@dataclass(frozen=True)
class DecisionBenchmark(GeneratedBenchmark):
    """Its suites also hold `values`. `continuation` names the Guide, or leaves that to the rule."""

    continuation: str | None = None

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
            if not hasattr(simulator, "advance"):
                raise InputError(
                    f"A decision suite plays whole episodes, and the simulator of {task.name} has "
                    "no `advance` to play them with."
                )
            # It refuses too few discrete choices for so many different candidates.
            rule_schedule(BranchRule(), task.layout.action, self.branches, self._longest, None)
            self._guide(simulator)

    @property
    def _longest(self) -> int:
        return max(map(self._steps, self.splits))

    def _guide(self, simulator: Simulator) -> Guide:
        return Guide.of(simulator, self.continuation, self._longest)

    @functools.cached_property
    def info(self) -> BenchmarkInfo:
        usual = GeneratedBenchmark.info.func(self)  # type: ignore[attr-defined]
        guides = [self._guide(simulator) for simulator in self.simulators]
        decisions = {
            "version": VERSION,
            "executed": guides[0].executed,
            "spreads": values.SPREADS,
            "guides": [guide.recipe for guide in guides],
        }
        recipe = plain({**usual.recipe, "decisions": decisions})
        return dataclasses.replace(
            usual,
            identity=digest(recipe),
            holds=(*usual.holds, "values"),
            recipe=recipe,
            notes=(*(guide.note for guide in guides), *usual.notes),
        )

    def training(self, contexts: int) -> GeneratedBenchmark:
        """Ordinary branches, since a probe needs no values."""
        usual = {
            own.name: getattr(self, own.name) for own in dataclasses.fields(GeneratedBenchmark)
        }
        return GeneratedBenchmark(**usual).training(contexts)

    def _schedule(self, simulator: Simulator) -> tuple[str, ...]:
        return ("perturbed",) * self.branches

    def _branching_recipe(self, simulator: Simulator) -> None:
        return None

    def batches(self, most: Callable[[str], int] | None = None) -> list[PhysicsBatch]:
        """No chunk spans two blocks."""
        batches = []
        for simulator, split, count in self.groups():
            size = simulator.batch_size(self.branches, self._longest)
            for first in range(0, count, BLOCK):
                block = range(count)[first : first + BLOCK]
                chunks = (block[start : start + size] for start in range(0, len(block), size))
                batches += [PhysicsBatch(simulator, split, own, len(own)) for own in chunks]
        return batches

    def generate(self, batches: Sequence[PhysicsBatch], *, snapshots: bool) -> Iterator[Suite]:
        counts = {(own.task.name, split): count for own, split, count in self.groups()}

        def block_of(batch: PhysicsBatch) -> tuple[Simulator, str, range]:
            first = batch.indices.start // BLOCK * BLOCK
            contexts = range(counts[batch.simulator.task.name, batch.split])
            return batch.simulator, batch.split, contexts[first : first + BLOCK]

        for (simulator, split, block), chunks in itertools.groupby(batches, block_of):
            decisions = self._decide(simulator, split, np.array(block))
            for batch in chunks:
                own = take(decisions, np.array(batch.indices) - block.start)
                yield self._suite(batch, own, snapshots=snapshots)

    def _decide(self, simulator: Simulator, split: str, contexts: np.ndarray) -> Decisions:
        """Play their episodes, draw candidates along them, and value those."""
        guide, prefix = self._guide(simulator), f"{simulator.task.name}-{split}-"
        batch = min(EPISODES, simulator.batch_size(self.branches, self._longest))
        picked = pick_moments(guide, split, self.seed, *places(contexts), batch=batch)
        words = numbered_seeds(prefix, contexts, self.seed, 4 + self.branches, purpose="decisions")
        orders = words[:, 4:].argsort(axis=1, kind="stable")
        actions = values.candidates(guide, picked.moments, words[:, :2], orders)
        size = min(batch, values.contexts_per_call(guide, picked.moments, self.branches))
        found = []
        for first in range(0, len(contexts), size):
            count = min(size, len(contexts) - first)
            rows = first + padded(count, size, simulator)
            inputs = take((picked.moments, actions, words[:, 2:4]), rows)
            found.append(values.values(guide, *inputs)[:count])
        return Decisions(picked, actions, np.concatenate(found))

    def _suite(self, batch: PhysicsBatch, decisions: Decisions, *, snapshots: bool) -> Suite:
        simulator, task, numbers = batch.simulator, batch.simulator.task, np.array(batch.indices)
        (moments, progress, instructions), episodes = decisions.picked, places(numbers)[0]
        stages = (progress * len(STAGES)).astype(np.int32)
        starts = Starts(
            simulator.restore(moments.snapshots),
            **moments.past._asdict(),
            expert_actions=moments.plans,
            phases=stages,
            episodes=episodes,
        )
        families = np.full(self.branches, values.PERTURBED, np.int8)
        branching = Branching(families, np.float32(1), np.int32(self._steps(batch.split)))
        is_lost = ~np.isfinite(decisions.values)
        inputs = (starts, decisions.actions, branching, is_lost)
        made = self._guide(simulator).run(_branches, *inputs, history=self.info.history)
        contexts: Any = NumberedContexts(
            task, batch.split, STAGES, numbers, episodes, stages, instructions
        )
        poses = made.arrays["futures"] if made.future_poses is None else made.future_poses
        return Suite(
            task,
            contexts,
            **made.arrays,
            values=np.where(is_lost, 0, decisions.values).astype(np.float32),
            snapshots=moments.snapshots if snapshots else None,
            frame_rows=np.arange(len(numbers)),
            frames=RenderedFrames(simulator, made.history_poses, poses),
        )
