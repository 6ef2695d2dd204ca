"""Every scorer plays the same episodes, in batches that the hosts share out."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.control.config import REFERENCES, MpcConfig
from wamprobe_jax.control.contest import Contest
from wamprobe_jax.control.episodes import Player
from wamprobe_jax.control.goal_scorers import goal_oracle, towards_goals
from wamprobe_jax.control.model_scorers import model_scorer
from wamprobe_jax.control.records import Records, Score, kept
from wamprobe_jax.control.resuming import ScoreTally, episode_sketch, plays_otherwise, start_sketch
from wamprobe_jax.control.scorers import Scorer, reference, why_left_out
from wamprobe_jax.control.sizes import batch_size, time_limit
from wamprobe_jax.control.starts import episode_keys, episode_starts
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.recheck import announce, sketches_differ
from wamprobe_jax.core.suite import BenchmarkInfo, Contexts
from wamprobe_jax.evaluation.execution import Progress
from wamprobe_jax.evaluation.jobs import EvaluatedModel, Job, refuse_repeats
from wamprobe_jax.evaluation.loading import LoadedModel
from wamprobe_jax.placement import whole_shares
from wamprobe_jax.runtime.hosts import Hosts
from wamprobe_jax.simulation.simulator import Simulator, Starts
from wamprobe_jax.storage.episodes import Episodes

log = logging.getLogger(__name__)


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

    @property
    def episodes(self) -> range:
        return range(self.numbers[0], self.numbers[0] + self.real)


class _GroupPlan(NamedTuple):
    """A group with its scorers and its batches."""

    group: _Group
    scorers: dict[str, Scorer]
    batches: list[_Batch]
    starts: dict[range, np.ndarray]
    """Sketches of the batches' starts, as far as a resumed run has needed them."""


def _takes_any_batch(job: Job) -> bool:
    """False if a model has one seed for a batch, so that its draws change with its batches."""
    return all(
        evaluated.plan.setup.capabilities.seeding == "context" for evaluated in job.evaluated_models
    )


def _named(group: _Group, numbers: np.ndarray) -> tuple[np.ndarray, ...]:
    """The indices, ids and keys of these episodes."""
    return episode_keys(group.simulator, group.split, numbers, group.seed)


def _starts(
    config: MpcConfig, group: _Group, numbers: np.ndarray, steps: int
) -> tuple[Starts, Contexts]:
    """The starts and names of these episodes, with the expert's actions if only they have them."""
    simulator = group.simulator
    recorded = 1 if hasattr(simulator, "expert_actions") else steps + config.planner.horizon
    return episode_starts(simulator, group.split, numbers, group.seed, recorded=recorded)


def is_reference(evaluated: EvaluatedModel) -> bool:
    """Whether it is the oracle, which plans as the reference of that name does."""
    assert evaluated.model is not None
    return _is_oracle(evaluated.model)


def _is_oracle(loaded: LoadedModel) -> bool:
    return loaded.capabilities.name == loaded.config.source == "oracle"


def as_planners(models: Sequence[LoadedModel], info: BenchmarkInfo) -> list[LoadedModel]:
    """The oracle plans by the simulator's returns, so it needs no states where there are none."""

    def by_returns(loaded: LoadedModel) -> LoadedModel:
        capabilities = dataclasses.replace(
            loaded.capabilities, future="none", inputs=(), scores_actions=True
        )
        return dataclasses.replace(loaded, capabilities=capabilities)

    has_states = "futures" in info.holds
    return [
        by_returns(model) if _is_oracle(model) and not has_states else model for model in models
    ]


@dataclasses.dataclass
class Runner:
    """Plays a run's episodes, reusing those that an earlier attempt stored."""

    config: MpcConfig
    records: Records
    progress: Progress | None
    with_exploitability: bool
    total: int
    hosts: Hosts
    done: int = 0
    resumed: int = 0

    def _scorers(self, job: Job, simulator: Simulator) -> dict[str, Scorer]:
        """The models' scorers on one task, and then the references'."""
        config, scorers = self.config, {}
        benchmark: Any = job.benchmark

        def named(name: str) -> Scorer:
            if config.goals and name == "oracle":
                return goal_oracle()
            return reference(name, benchmark, simulator, config.planner)

        for evaluated in job.evaluated_models:
            if is_reference(evaluated):
                scorers[evaluated.name] = named("oracle")
                continue
            assert evaluated.model is not None
            setup = evaluated.plan.setups[simulator.task.name]
            samples = config.samples if setup.capabilities.stochastic else 1
            setup = dataclasses.replace(setup, samples=samples)
            compiled = config.compiled and not config.goals
            scorer = model_scorer(
                evaluated.model,
                setup,
                simulator,
                config.planner,
                seed=config.run.seed,
                compiled=compiled,
            )
            scorers[evaluated.name] = towards_goals(scorer) if config.goals else scorer
        for name in _references(config, job):
            scorers[name] = scorers.get(name) or named(name)
        return scorers

    def _play(
        self, group: _Group, scorer: Scorer, starts: tuple[Starts, Contexts], steps: int, count: int
    ) -> tuple[Score, Episodes]:
        """Play one scorer from `_starts`, and keep the first `count` episodes."""
        config, tally = self.config, ScoreTally(scorer)
        player = Player(
            group.simulator,
            config.planner,
            tally.scorer,
            *starts,
            steps,
            config.run.seed,
            config.compiled,
        )
        played = player.play()
        is_measured = self.with_exploitability and scorer.in_returns
        gaps = player.exploitability() if is_measured else None
        score = Score.of(played, gaps, count, is_compiled=player.is_compiled)._replace(
            starts=start_sketch(starts[0])[:count],
            sketch=episode_sketch(played.episodes, gaps, tally)[:count],
        )
        return score, kept(played.episodes, count)

    def _scores(self, contest: Contest, group: _Group, batch: _Batch) -> dict[str, Score]:
        """Every scorer on one batch, from its record where there is one."""
        config, name, scores, starts = self.config, contest.info.name, {}, None
        for scorer_name, scorer in contest.scorers.items():
            score = self.records.read(name, scorer_name, batch.part)
            if score is None:
                starts = starts or _starts(config, group, batch.numbers, contest.steps)
                score, episodes = self._play(group, scorer, starts, contest.steps, batch.real)
                self.records.write(name, scorer_name, batch.part, score, episodes)
            scores[scorer_name] = score
            self.done += batch.real
            if self.progress:
                self.progress(f"{name}: {scorer_name}", self.done, self.total)
        return scores

    def _why_stale(
        self, job: Job, contest: Contest, plan: _GroupPlan, name: str, stored: dict[range, Score]
    ) -> str | None:
        """Why a scorer's stored batches do not match the simulator, model and reward, or None."""
        group, scorer, steps = plan.group, plan.scorers[name], contest.steps
        batches = {batch.episodes: batch for batch in plan.batches}

        def play(numbers: np.ndarray, count: int | None = None) -> Any:
            starts = _starts(self.config, group, numbers, steps)
            return self._play(group, scorer, starts, steps, count or len(numbers))[0].sketch

        sketches = {
            episodes: score.sketch for episodes, score in stored.items() if score.sketch is not None
        }
        if len(sketches) < len(stored):
            return "an earlier release stored nothing to check them by"
        for episodes, score in stored.items():
            if episodes not in plan.starts:
                starts = _starts(self.config, group, batches[episodes].numbers, steps)[0]
                plan.starts[episodes] = start_sketch(starts)[: len(episodes)]
            if sketches_differ(score.starts, plan.starts[episodes]):
                return "they began at other starts"
        # A compiled batch is quicker to play again than one of another size is to compile.
        is_whole = not _takes_any_batch(job) or any(score.is_compiled for score in stored.values())
        if plays_otherwise(
            sketches,
            None if is_whole else play,
            lambda episodes: play(batches[episodes].numbers, len(episodes)),
        ):
            return "played again, they come out otherwise"
        return None

    def _recheck(self, job: Job, contest: Contest, plans: Sequence[_GroupPlan]) -> None:
        """Drop every stored episode of a scorer that now plays otherwise, and announce the rest."""
        place = contest.info.name
        resumed: dict[str, int] = {}
        for name in scorer_names(self.config, job):
            for plan in plans:
                read = (
                    (batch, self.records.read(place, name, batch.part)) for batch in plan.batches
                )
                if not (stored := {batch.episodes: score for batch, score in read if score}):
                    continue
                if reason := self._why_stale(job, contest, plan, name, stored):
                    message = "The stored episodes of %s on %s are stale: %s. They are dropped."
                    log.warning(message, name, place, reason)
                    self.records.drop(place, name)
                    resumed.pop(name, None)
                    break
                resumed[name] = resumed.get(name, 0) + sum(map(len, stored))
        if resumed:
            self.resumed += sum(resumed.values())
            announce(
                f"Reused {sum(resumed.values()):,} stored episodes of {', '.join(resumed)} on "
                f"{place}. Some were played again, and came out the same."
            )

    def _batches(
        self, job: Job, group: _Group, scorers: list[Scorer], steps: int, part: int
    ) -> list[_Batch]:
        """Divide a group's episodes into batches, numbered from `part` on."""
        is_free = _takes_any_batch(job)
        hosts = self.hosts.count if is_free else None
        size = batch_size(self.config, group.simulator, scorers, group.episodes, steps, hosts)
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
        """Play every scorer on one environment. Only the host that leads gets the scores."""
        config, hosts, parts = self.config, self.hosts, 0
        benchmark: Any = job.benchmark
        steps, left_out = time_limit(config, benchmark), _left_out(config, job)
        has_flag = any(
            "successes" in getattr(simulator, "gives", ()) for simulator in benchmark.simulators
        )
        contest = Contest(benchmark.info, steps, left_out, has_flag)
        plans = []
        for simulator, split, episodes in benchmark.groups():
            group = _Group(simulator, split, episodes, benchmark.seed)
            scorers = self._scorers(job, group.simulator)
            batches = self._batches(job, group, list(scorers.values()), steps, parts)
            parts += len(batches)
            plans.append(_GroupPlan(group, scorers, batches, {}))
        if hosts.leads:
            self._recheck(job, contest, plans)
        hosts.share(None)
        for group, scorers, batches, _ in plans:
            contest.scorers = scorers
            mine = batches[hosts.index :: hosts.count]
            played = {batch.part: self._scores(contest, group, batch) for batch in mine}
            hosts.gather(None)
            for batch in batches if hosts.leads else ():
                indices, ids, keys = _named(group, batch.numbers[: batch.real])
                if config.goals:
                    contest.goal_criterion = group.simulator.criterion
                    contest.floors.append(group.simulator.floors(keys[:, :2], group.split, indices))
                contest.batches.append((group.simulator.task, group.split, ids))
                scores = played.get(batch.part) or self._scores(contest, group, batch)
                for name, score in scores.items():
                    contest.scores.setdefault(name, []).append(score)
        return contest


def _left_out(config: MpcConfig, job: Job) -> dict[str, str]:
    benchmark: Any = job.benchmark
    return {name: why for name in config.references if (why := why_left_out(name, benchmark))}


def _references(config: MpcConfig, job: Job) -> list[str]:
    return [name for name in config.references if name not in _left_out(config, job)]


def scorer_names(config: MpcConfig, job: Job) -> list[str]:
    """The names of the models and references that play. Raises InputError if two share one."""
    models = [evaluated.name for evaluated in job.evaluated_models if not is_reference(evaluated)]
    refuse_repeats("scorer", [*models, *REFERENCES])
    return list(dict.fromkeys([*(e.name for e in job.evaluated_models), *_references(config, job)]))
