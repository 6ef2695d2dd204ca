"""Every scorer plays the same episodes, in batches that the hosts share out."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.tree_util import Partial

from wamprobe_jax.control.config import REFERENCES, MpcConfig
from wamprobe_jax.control.contest import Contest
from wamprobe_jax.control.episodes import Player
from wamprobe_jax.control.model_scorers import model_scorer
from wamprobe_jax.control.records import Records, Score, kept
from wamprobe_jax.control.scorers import Scorer, reference
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.suite import Contexts
from wamprobe_jax.evaluation.execution import Progress
from wamprobe_jax.evaluation.jobs import Entrant, Job, refuse_repeats
from wamprobe_jax.placement import device_memory, devices, fetched, sliceable, whole_shares
from wamprobe_jax.runtime.hosts import Hosts
from wamprobe_jax.simulation.generated import context_keys
from wamprobe_jax.simulation.simulator import Starts

DEFAULT_STEPS = 30
# On a CPU a batch that fits the cache is the fastest.
_CPU_CANDIDATE_STEPS, _FRAME_BYTES = 2**16, 2**29
# On an accelerator, these leave room for a model's hidden layers.
_BYTES_PER_CANDIDATE_STEP, _FRAME_SHARE = 8192, 64


class _Group(NamedTuple):
    """The episodes of one task and split."""

    simulator: Any
    split: str
    episodes: int
    seed: int


class _Batch(NamedTuple):
    """The episodes `numbers` of a group. Those after the first `real` are spare."""

    part: int
    numbers: np.ndarray
    real: int


def _batch_size(config: MpcConfig, scorers: Sequence[Scorer], count: int, hosts: int | None) -> int:
    """Equal batches, so that the last needs no other program, and one at least for each host.

    With `hosts` None, the size depends on no device and no host.
    """
    steps = config.planner.candidates * config.planner.horizon
    most = config.run.batch_size
    if most is None:
        budget, frame_bytes = _CPU_CANDIDATE_STEPS, _FRAME_BYTES
        if hosts and (memory := device_memory()):
            spreads = all(isinstance(scorer.score, Partial) for scorer in scorers)
            budget = memory // _BYTES_PER_CANDIDATE_STEP * (len(devices()) if spreads else 1)
            frame_bytes = memory // _FRAME_SHARE
        frames = max(scorer.bytes_per_step * scorer.samples for scorer in scorers)
        most = min(budget // config.samples, frame_bytes // max(1, frames)) // steps
    most = max(1, min(most, *(scorer.batch_limit or most for scorer in scorers)))
    batches = -(-count // most)
    return -(-count // (batches + -batches % (hosts or 1)))


def _named(group: _Group, numbers: np.ndarray) -> tuple[np.ndarray, ...]:
    """The indices, ids and keys of these episodes."""
    indices = numbers * getattr(group.simulator, "contexts_per_episode", 1)
    return indices, *context_keys(group.simulator.task, group.split, indices, group.seed)


def _starts(config: MpcConfig, group: _Group, numbers: np.ndarray, steps: int) -> Any:
    """The starts and names of these episodes, which are those of the same contexts in `run`."""
    simulator, planner = group.simulator, config.planner
    indices, ids, keys = _named(group, numbers)
    recorded = 1 if hasattr(simulator, "expert_actions") else steps + planner.horizon
    starts: Starts = sliceable(simulator.starts(keys[:, :2], group.split, indices, recorded))
    words = np.full(len(ids), simulator.task.instruction)
    words = words if starts.instructions is None else starts.instructions
    phases = np.array(simulator.phases)[fetched(starts.phases)]
    return starts, Contexts(ids, ids, np.full(len(ids), group.split), phases, words)


def _is_reference(entrant: Entrant) -> bool:
    assert entrant.model is not None
    return entrant.name == entrant.model.config.source == "oracle"


@dataclasses.dataclass
class Runner:
    config: MpcConfig
    records: Records
    progress: Progress | None
    with_exploitability: bool
    total: int
    hosts: Hosts
    done: int = 0

    def _scorers(self, job: Job, simulator: Any) -> dict[str, Scorer]:
        config, scorers = self.config, {}
        benchmark: Any = job.benchmark
        for entrant in job.entrants:
            assert entrant.model is not None
            situation = entrant.plan.situations[simulator.task.name]
            samples = config.samples if situation.capabilities.stochastic else 1
            situation = dataclasses.replace(situation, samples=samples)
            options: Any = {"seed": config.run.seed, "compiled": config.compiled}
            scorers[entrant.name] = (
                reference("oracle", benchmark, simulator)
                if _is_reference(entrant)
                else model_scorer(entrant.model, situation, simulator, **options)
            )
        for name in _references(config, job):
            scorers[name] = scorers.get(name) or reference(name, benchmark, simulator)
        return scorers

    def _play(self, player: Player, count: int, place: tuple[str, str, int]) -> Score:
        played = player.play()
        is_measured = self.with_exploitability and player.scorer.in_returns
        gaps = player.exploitability() if is_measured else None
        score = Score.of(played, gaps, count, is_compiled=player.is_compiled)
        self.records.write(*place, score, kept(played.episodes, count))
        return score

    def _scores(self, contest: Contest, group: _Group, batch: _Batch) -> dict[str, Score]:
        """Every scorer on one batch, from its record where there is one."""
        config, name, scores, starts = self.config, contest.info.name, {}, None
        for scorer_name, scorer in contest.scorers.items():
            score = self.records.read(name, scorer_name, batch.part)
            if score is None:
                starts = starts or _starts(config, group, batch.numbers, contest.steps)
                inputs: Any = (*starts, contest.steps, config.run.seed, config.compiled)
                player = Player(group.simulator, config.planner, scorer, *inputs)
                score = self._play(player, batch.real, (name, scorer_name, batch.part))
            scores[scorer_name] = score
            self.done += batch.real
            if self.progress:
                self.progress(f"{name}: {scorer_name}", self.done, self.total)
        return scores

    def _batches(self, job: Job, group: _Group, scorers: list[Scorer], part: int) -> list[_Batch]:
        # The draws of a model with one seed for a batch would change with its batches.
        is_free = all(e.plan.situation.capabilities.seeding == "context" for e in job.entrants)
        size = _batch_size(
            self.config, scorers, group.episodes, self.hosts.count if is_free else None
        )
        if self.hosts.leads:
            names = [job.benchmark.info.name, group.simulator.task.name, group.split]
            size = self.records.batch_size(digest(names), size)
        size = padded = self.hosts.share(size)
        if is_free and all(whole_shares(size) <= (s.batch_limit or math.inf) for s in scorers):
            padded = whole_shares(size)
        batches = []
        for number, first in enumerate(range(0, group.episodes, size), part):
            count = min(size, group.episodes - first)
            # Spare episodes fill the last batch where a new size would cost a compilation.
            played = padded if getattr(group.simulator, "traceable", False) else count
            batches.append(_Batch(number, first + np.arange(played), count))
        return batches

    def contest(self, job: Job) -> Contest:
        """It holds scores only on the host that leads."""
        config, hosts, parts = self.config, self.hosts, 0
        benchmark: Any = job.benchmark
        limits = (getattr(own, "episode_steps", DEFAULT_STEPS) for own in benchmark.simulators)
        contest = Contest(benchmark.info, config.steps or max(limits))
        for simulator, split, episodes in benchmark.groups():
            group = _Group(simulator, split, episodes, benchmark.seed)
            contest.scorers = self._scorers(job, group.simulator)
            batches = self._batches(job, group, list(contest.scorers.values()), parts)
            parts += len(batches)
            mine = batches[hosts.index :: hosts.count]
            own = {batch.part: self._scores(contest, group, batch) for batch in mine}
            hosts.gather(None)
            for batch in batches if hosts.leads else ():
                ids = _named(group, batch.numbers[: batch.real])[1]
                contest.batches.append((group.simulator.task, group.split, ids))
                scores = own.get(batch.part) or self._scores(contest, group, batch)
                for name, score in scores.items():
                    contest.scores.setdefault(name, []).append(score)
        return contest


def _references(config: MpcConfig, job: Job) -> list[str]:
    can_fit = job.benchmark.info.has_training_split
    return [name for name in config.references if can_fit or name != "action-value"]


def scorer_names(config: MpcConfig, job: Job) -> list[str]:
    own = [entrant.name for entrant in job.entrants if not _is_reference(entrant)]
    refuse_repeats("scorer", [*own, *REFERENCES])
    return list(dict.fromkeys([*(e.name for e in job.entrants), *_references(config, job)]))
