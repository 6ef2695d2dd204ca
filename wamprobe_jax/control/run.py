"""From a closed-loop config to its Result."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wamprobe_jax.control.config import MpcConfig, Planner
from wamprobe_jax.control.goals import GoalSimulator
from wamprobe_jax.control.model_scorers import refuse_unable
from wamprobe_jax.control.records import Records
from wamprobe_jax.control.runner import Runner, as_planners, is_reference, scorer_names
from wamprobe_jax.control.scorers import has_episodes
from wamprobe_jax.control.sizes import with_defaults
from wamprobe_jax.control.summary import summarise
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import digest, plain
from wamprobe_jax.core.task import Task
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.execution import Progress
from wamprobe_jax.evaluation.jobs import Job, plan_job, readouts_of, refuse_repeats, scores_repeat
from wamprobe_jax.evaluation.loading import load_readouts
from wamprobe_jax.evaluation.run import benchmarks_for, loaded_models
from wamprobe_jax.evaluation.workspace import attempting_jobs
from wamprobe_jax.runtime.config import BenchmarkConfig
from wamprobe_jax.runtime.hosts import ALONE, Hosts
from wamprobe_jax.runtime.lifecycle import RunSpec
from wamprobe_jax.runtime.result import Result
from wamprobe_jax.simulation.generated import GeneratedBenchmark, most_contexts
from wamprobe_jax.storage.metadata_types import RunMetadata
from wamprobe_jax.storage.mpc_types import MpcSummary

_OFFLINE_SPLITS = ("long_horizon", "ood_action_scale")


def load_environment(config: BenchmarkConfig, mpc: MpcConfig | None = None) -> GeneratedBenchmark:
    """The benchmark that a config names, if episodes can be played in it, with `mpc`'s goals."""
    # Unsized, or stored data would be refused for its size rather than for what it is.
    benchmark = load_benchmark(config.model_copy(update={"contexts": None, "horizon": None}))
    if not isinstance(benchmark, GeneratedBenchmark):
        hint = " For LIBERO, use --env libero." if "libero" in config.source else ""
        raise InputError(f"{config.source} is stored data, and control needs a simulator.{hint}")
    for simulator in benchmark.simulators:
        if not hasattr(simulator, "advance"):
            raise InputError(f"The simulator of {simulator.task.name} has no method `advance`.")
        if simulator.task.reward is None and not has_episodes(simulator):
            raise InputError(f"The task {simulator.task.name} has no reward to plan for.")
    splits = tuple(split for split in benchmark.splits if split not in _OFFLINE_SPLITS)
    if not splits:
        raise InputError(
            "long_horizon and ood_action_scale change only the offline branches. In closed loop, "
            "raise --steps, --horizon or the planner's `reach`."
        )
    simulators = tuple(
        getattr(simulator, "in_closed_loop", simulator) for simulator in benchmark.simulators
    )
    if mpc and mpc.goals and mpc.steps:
        sizes = mpc.goals.steps, mpc.steps, mpc.goals.tolerance, benchmark.seed
        simulators = tuple(GoalSimulator(simulator, *sizes) for simulator in benchmark.simulators)
        count = most_contexts(simulators, splits, benchmark.contexts)
        return dataclasses.replace(benchmark, simulators=simulators, splits=splits, contexts=count)
    return dataclasses.replace(benchmark, simulators=simulators, splits=splits)


def _check_idling(planner: Planner, task: Task) -> None:
    """Raise InputError if the planner's `idle_when` cannot be used on the task."""
    if planner.idle_when is None:
        return
    try:
        task.layout.evaluate(planner.idle_when, np.ones((1, task.layout.size)), np)
    except InputError as error:
        raise InputError(
            f"The planner's idle_when does not fit {task.name}. {error} An environment's option "
            "`fields` names its columns."
        ) from None
    if task.layout.action.no_op is None:
        raise InputError(f"The planner's idle_when needs a no-op. Give {task.name} its `no_op`.")


def _sized(benchmark: GeneratedBenchmark, config: MpcConfig) -> GeneratedBenchmark:
    """The benchmark with a context for each episode, and branches as long as a candidate.

    The reference `action-value` learns from those branches.
    """
    horizon, branches = config.planner.horizon, benchmark.branches
    for choices in (simulator.task.layout.action.choices for simulator in benchmark.simulators):
        branches = min(branches, math.prod(choices) ** min(horizon, 64)) if choices else branches
    return dataclasses.replace(
        benchmark, contexts=config.episodes, horizon=horizon, branches=branches
    )


def _spec(config: MpcConfig, jobs: Sequence[Job]) -> tuple[RunSpec, dict[str, Any]]:
    """What is to be run, and the settings that its summary shows."""
    run, mpc = config.run, config.model_dump(exclude={"run"} if config.goals else {"run", "goals"})
    shared = run.model_dump(include={"seed", "bootstrap", "confidence", "interval", "ranking"})
    settings = plain({**mpc, **shared, "readouts": readouts_of(jobs)})
    inputs = run.model_dump(include={"model", "benchmark", "matmul_precision"}, exclude_none=True)
    keys = [
        [job.benchmark.info.identity, [(e.name, e.key) for e in job.evaluated_models]]
        for job in jobs
    ]
    models = {
        evaluated.name: {"fingerprint": evaluated.fingerprint}
        for evaluated in jobs[0].evaluated_models
    }
    metadata: RunMetadata = {"seed": run.seed, "run": shared | inputs, "models": models}
    spec = RunSpec(
        identity=digest(["mpc", settings, run.batch_size, keys]),
        config=mpc | shared | inputs,
        metadata=metadata,
        repeatable=scores_repeat(jobs),
        matmul_precision=run.matmul_precision,
    )
    return spec, settings


def run_mpc(
    config: MpcConfig,
    *,
    models: Mapping[int, Any] | None = None,
    readouts: Mapping[str, Any] | None = None,
    needs_folder: bool | Path = False,
    progress: Progress | None = None,
    with_exploitability: bool = True,
    hosts: Hosts = ALONE,
) -> Result[MpcSummary]:
    """Play the episodes. A model that cannot plan is refused before any of them."""
    benchmarks = [load_environment(entry, config) for entry in config.run.benchmark]
    config = with_defaults(config, benchmarks)
    for task in (task for benchmark in benchmarks for task in benchmark.info.tasks):
        _check_idling(config.planner, task)
    run, benchmarks = config.run, [_sized(benchmark, config) for benchmark in benchmarks]
    refuse_repeats("environment", [benchmark.info.name for benchmark in benchmarks])
    with loaded_models(run, models or {}) as loaded:
        readers = load_readouts(run, readouts or {})
        # Nothing comes before a reset, so there the models' history cannot change a start.
        benchmarks = [
            benchmark if all(hasattr(s, "episode_starts") for s in benchmark.simulators) else longer
            for benchmark, longer in zip(
                benchmarks, benchmarks_for(benchmarks, loaded), strict=True
            )
        ]
        jobs = [
            plan_job(run, benchmark, as_planners(loaded, benchmark.info), readers)
            for benchmark in benchmarks
        ]
        for evaluated in (evaluated for job in jobs for evaluated in job.evaluated_models):
            for setup in evaluated.plan.setups.values():
                objective = None if is_reference(evaluated) else config.planner.objective
                refuse_unable(setup, objective, has_goals=config.goals is not None)
        total = sum(config.episodes * len(scorer_names(config, job)) for job in jobs)
        spec, settings = _spec(config, jobs)
        hosts.require_same(spec.identity)
        with attempting_jobs(spec, run, jobs, needs_folder=needs_folder, hosts=hosts) as attempt:
            records = Records(attempt.folder, spec.identity)
            # The other hosts write nothing before the leader has told them the batches' size.
            if attempt.folder and hosts.leads:
                resumes = spec.repeatable and not run.overwrite and records.batch_sizes()
                if not resumes:
                    records.clear()
            runner = Runner(config, records, progress, with_exploitability, total, hosts)
            contests = [runner.contest(job) for job in jobs]
            hosts.leave_to_leader()
            result = summarise(config, settings, contests)
            attempt.finish(result, resumed_episodes=runner.resumed)
    return result
