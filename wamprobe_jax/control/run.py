"""From a closed-loop config to its Result: every scorer plays the same episodes."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jax.tree_util import Partial

from wamprobe_jax.control.config import REFERENCES, MpcConfig
from wamprobe_jax.control.contest import Contest
from wamprobe_jax.control.episodes import Player
from wamprobe_jax.control.model_scorers import model_scorer, refuse_unable
from wamprobe_jax.control.records import Records, Score, kept
from wamprobe_jax.control.scorers import Scorer, reference
from wamprobe_jax.control.summary import summarise
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import digest, plain
from wamprobe_jax.core.suite import Contexts
from wamprobe_jax.evaluation import provenance
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.execution import Progress
from wamprobe_jax.evaluation.hosts import ALONE, Hosts
from wamprobe_jax.evaluation.jobs import Entrant, Job, plan_job, refuse_repeats
from wamprobe_jax.evaluation.loading import load_readouts
from wamprobe_jax.evaluation.result import Result
from wamprobe_jax.evaluation.run import loaded_models
from wamprobe_jax.evaluation.workspace import default_folder, is_repeatable, write_settings
from wamprobe_jax.simulation.generated import GeneratedBenchmark, context_keys
from wamprobe_jax.simulation.placement import fetched, sliceable, whole_shares
from wamprobe_jax.simulation.simulator import Starts
from wamprobe_jax.stats.devices import device_memory, devices
from wamprobe_jax.storage import run_folder

DEFAULT_STEPS = 30
# On a CPU a batch that fits the cache is the fastest.
_CPU_CANDIDATE_STEPS, _FRAME_BYTES = 2**16, 2**29
# On an accelerator, these leave room for a model's hidden layers.
_BYTES_PER_CANDIDATE_STEP, _FRAME_SHARE = 8192, 64
_OFFLINE_SPLITS = ("long_horizon", "ood_action_scale")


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


def _environment(config: Any) -> GeneratedBenchmark:
    benchmark = load_benchmark(config)
    if not isinstance(benchmark, GeneratedBenchmark):
        hint = " For LIBERO, use --env libero." if "libero" in config.source else ""
        raise InputError(f"{config.source} is stored data, and a robot needs a simulator.{hint}")
    for simulator in benchmark.simulators:
        if not hasattr(simulator, "advance"):
            raise InputError(f"The simulator of {simulator.task.name} has no method `advance`.")
        if simulator.task.reward is None:
            raise InputError(f"The task {simulator.task.name} has no reward to plan for.")
    splits = tuple(split for split in benchmark.splits if split not in _OFFLINE_SPLITS)
    if not splits:
        raise InputError(
            "long_horizon and ood_action_scale change only the offline branches. In closed loop, "
            "raise --steps, --horizon or the planner's `reach`."
        )
    return dataclasses.replace(benchmark, splits=splits)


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
class _Runner:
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


def _names(config: MpcConfig, job: Job) -> list[str]:
    own = [entrant.name for entrant in job.entrants if not _is_reference(entrant)]
    refuse_repeats("scorer", [*own, *REFERENCES])
    return list(dict.fromkeys([*(e.name for e in job.entrants), *_references(config, job)]))


@contextlib.contextmanager
def _claimed(
    config: MpcConfig,
    jobs: Sequence[Job],
    folder: Path | None,
    metadata: dict[str, Any],
    hosts: Hosts,
) -> Iterator[Records]:
    if folder is None or not hosts.leads:
        yield Records(folder, metadata["identity"])
        return
    repeatable, overwrite = is_repeatable(jobs), config.run.overwrite
    with run_folder.claim(folder, metadata, repeatable=repeatable, overwrite=overwrite):
        records = Records(folder, metadata["identity"])
        if overwrite or not repeatable or not records.batch_sizes():
            records.clear()
        shown = config.model_dump(exclude={"run"}) | metadata["run"]
        write_settings(folder, shown, jobs)
        hosts.invite(metadata["identity"], folder)
        yield records


def run_mpc(
    config: MpcConfig,
    *,
    models: Mapping[int, Any] | None = None,
    readouts: Mapping[str, Any] | None = None,
    needs_folder: bool = False,
    progress: Progress | None = None,
    with_exploitability: bool = True,
    hosts: Hosts = ALONE,
) -> Result:
    """Play the episodes. A model that cannot plan is refused before any of them."""
    started, run = time.monotonic(), config.run
    benchmarks = [_environment(entry) for entry in run.benchmark]
    refuse_repeats("environment", [benchmark.info.name for benchmark in benchmarks])
    with loaded_models(run, models or {}) as loaded:
        readers = load_readouts(run, readouts or {})
        jobs = [plan_job(run, benchmark, loaded, readers) for benchmark in benchmarks]
        for entrant in (entrant for job in jobs for entrant in job.entrants):
            for situation in entrant.plan.situations.values():
                refuse_unable(situation)
        total = sum(config.episodes * len(_names(config, job)) for job in jobs)
        shared = run.model_dump(include={"seed", "bootstrap", "confidence", "interval", "ranking"})
        own = config.model_dump(exclude={"run"})
        settings = plain({**own, **shared, "readouts": readers.identities()})
        keys = [
            [job.benchmark.info.identity, [(e.name, e.key) for e in job.entrants]] for job in jobs
        ]
        metadata = {
            "identity": digest(["mpc", settings, run.batch_size, keys]),
            **provenance.at_start(),
            "hosts": hosts.count,
            "seed": run.seed,
            "run": plain(
                {**shared, **run.model_dump(include={"model", "benchmark"}, exclude_none=True)}
            ),
            "models": {e.name: {"fingerprint": e.fingerprint} for e in jobs[0].entrants},
        }
        folder = run.output
        if folder is None and needs_folder:
            folder = default_folder(jobs, metadata["identity"])
        folder = folder if hosts.leads else hosts.invitation(metadata["identity"])
        with _claimed(config, jobs, folder, metadata, hosts) as records:
            runner = _Runner(config, records, progress, with_exploitability, total, hosts)
            contests = [runner.contest(job) for job in jobs]
            hosts.leave_to_leader()
            result = summarise(config, settings, contests)
            seconds = round(time.monotonic() - started, 3)
            result.metadata, result.folder = plain({**metadata, "seconds": seconds}), folder
            if folder is not None:
                result.save(folder)
    return result
