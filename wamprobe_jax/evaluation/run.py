"""A whole run: plan a job for each benchmark, score the jobs, and join them into a Result."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from wamprobe_jax.catalog.models import MODELS, PIXEL_BASELINES
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import digest, plain
from wamprobe_jax.core.suite import Benchmark
from wamprobe_jax.core.user_code import refuse_ambiguous_imports
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.execution import Progress, Runner, ScoredBenchmark
from wamprobe_jax.evaluation.jobs import Job, is_repeatable, plan_job, readouts_of, refuse_repeats
from wamprobe_jax.evaluation.loading import LoadedModel, load_model, load_readouts
from wamprobe_jax.evaluation.predict.predictor import Deadline
from wamprobe_jax.evaluation.saving import Saving, decide_saving, saving_in
from wamprobe_jax.evaluation.sizing import check_memory
from wamprobe_jax.evaluation.stopping import StopRule
from wamprobe_jax.evaluation.trained_on import colours_of
from wamprobe_jax.evaluation.workspace import Workspace, attempting_jobs
from wamprobe_jax.runtime.config import ModelConfig, RunConfig
from wamprobe_jax.runtime.hosts import ALONE, Hosts
from wamprobe_jax.runtime.lifecycle import RunSpec
from wamprobe_jax.runtime.result import RESULT_VERSION, Result, stacked
from wamprobe_jax.storage.saved_predictions import SCORING_SETTINGS
from wamprobe_jax.storage.summary_types import Summary


def run(
    config: RunConfig,
    *,
    models: Mapping[int, Any] | None = None,
    readouts: Mapping[str, Any] | None = None,
    needs_folder: bool | Path = False,
    progress: Progress | None = None,
    hosts: Hosts = ALONE,
) -> Result:
    """Evaluate the config's models on its benchmarks."""
    benchmarks = [load_benchmark(entry, cache=config.cache) for entry in config.benchmark]
    refuse_repeats("benchmark", [benchmark.info.name for benchmark in benchmarks])
    with loaded_models(config, models or {}, benchmarks) as loaded:
        readers = load_readouts(config, readouts or {})
        jobs = [
            plan_job(config, benchmark, loaded, readers)
            for benchmark in benchmarks_for(benchmarks, loaded)
        ]
        return run_jobs(config, jobs, needs_folder=needs_folder, progress=progress, hosts=hosts)


def run_jobs(
    config: RunConfig,
    jobs: Sequence[Job],
    *,
    needs_folder: bool | Path = False,
    progress: Progress | None = None,
    hosts: Hosts = ALONE,
) -> Result[Summary]:
    """Score planned jobs. Without `output` it writes nothing, unless it `needs_folder`."""
    _check_early_stops(config, jobs, hosts)
    saving = decide_saving(config, jobs, has_folder=bool(needs_folder or config.output))
    deadline, branches = Deadline(config.max_seconds), saving.branches
    for job in jobs:
        check_memory([evaluated.plan for evaluated in job.evaluated_models], with_branches=branches)
    settings = _scoring_settings(config, jobs)
    spec = _spec(config, jobs, settings)
    identity = digest([spec.identity, branches, saving.predictions])
    hosts.require_same(identity)

    with attempting_jobs(spec, config, jobs, needs_folder=needs_folder, hosts=hosts) as attempt:
        saving = Saving(*hosts.share(list(saving_in(attempt.folder, saving, config, jobs))))
        workspace = Workspace(config, jobs, saving, attempt.folder, hosts)
        workspace.drop_stale_files()
        total = sum(job.benchmark.info.contexts * len(job.evaluated_models) for job in jobs)
        runner = Runner(config, workspace, deadline, branches, progress, total, hosts, identity)
        scored: dict[str, ScoredBenchmark] = {}
        with contextlib.closing(workspace):
            for job in jobs:
                if not deadline.passed and (part := runner.score(job)):
                    scored[job.benchmark.info.name] = part
        workspace.trim_cache()
        hosts.leave_to_leader()

        result = _joined(scored, len(jobs), settings, workspace.notes())
        is_complete = not result.summary["partial"]
        if is_complete:
            workspace.write_manifest()
        models = {name: part.models for name, part in scored.items()}
        attempt.finish(result, resumed_contexts=runner.resumed, models=models)
        if is_complete:
            workspace.drop_shards()
    return result


def _check_early_stops(config: RunConfig, jobs: Sequence[Job], hosts: Hosts) -> None:
    """Refuse a time limit or a stopping rule that cannot be followed, before a folder is made."""
    if config.max_seconds and hosts.count > 1:
        raise InputError(
            "--max-seconds is for one host. Use the scheduler's time limit: a killed run resumes."
        )
    if config.stop_when:
        if hosts.count > 1:
            raise InputError("--stop-when is for one host.")
        for job in jobs:
            StopRule.of(config.stop_when, job)


def _scoring_settings(config: RunConfig, jobs: Sequence[Job]) -> dict[str, Any]:
    """The settings that decide a summary, as it records them."""
    settings = plain({**config.model_dump(include=SCORING_SETTINGS), "readouts": readouts_of(jobs)})
    if config.stop_when:
        settings["stop_when"] = list(config.stop_when)
    return settings


def benchmarks_for(benchmarks: Sequence[Benchmark], models: Sequence[LoadedModel]) -> list[Any]:
    """The benchmarks as the models ask for them, where they can be.

    They have as many real observed steps as any model declares, and the colours of those that
    name some, if they agree.
    """
    wanted = {colours_of(model.capabilities) for model in models} - {None}
    if len(wanted) == 1:
        benchmarks = [
            b.with_colours(*wanted) if hasattr(b, "with_colours") else b for b in benchmarks
        ]
    steps = max(model.capabilities.history or 1 for model in models)
    return [b.with_history(steps) if hasattr(b, "with_history") else b for b in benchmarks]


def _baselines(benchmarks: Sequence[Benchmark]) -> list[str]:
    """The names of the models that run when none is given."""
    infos = [benchmark.info for benchmark in benchmarks]
    names = [entry.name for entry in MODELS if entry.default]
    if infos and all(info.cameras and "futures" not in info.holds for info in infos):
        names = list(PIXEL_BASELINES)
    return [*names, "action-only"] if any("rewards" in info.holds for info in infos) else names


@contextlib.contextmanager
def loaded_models(
    config: RunConfig, given: Mapping[int, Any], benchmarks: Sequence[Benchmark] = ()
) -> Iterator[list[LoadedModel]]:
    """The config's models, or the benchmarks' baselines. `given` holds objects, by position."""
    configs = config.model or [ModelConfig(source=name) for name in _baselines(benchmarks)]
    refuse_ambiguous_imports(entry.source for entry in configs)
    with contextlib.ExitStack() as stack:
        models = []
        for position, entry in enumerate(configs):
            if config.matmul_precision and entry.source.startswith(("http://", "https://")):
                raise InputError(
                    "matmul_precision cannot reach a served model. Set it in the model's own code."
                )
            models.append(load_model(entry, given.get(position)))
            stack.callback(getattr(models[-1].model, "close", lambda: None))
        refuse_repeats("model", [model.capabilities.name for model in models])
        yield models


def _spec(config: RunConfig, jobs: Sequence[Job], settings: dict[str, Any]) -> RunSpec:
    """What identifies this run, and what its folder records of it."""
    suites = {job.benchmark.info.name: job.benchmark.info.identity for job in jobs}
    models = [
        [(evaluated.name, evaluated.key) for evaluated in job.evaluated_models] for job in jobs
    ]
    step = {} if config.step is None else {"step": config.step}
    return RunSpec(
        identity=digest([settings, suites, models]),
        config=config.model_dump(exclude={"output", "overwrite"}, exclude_none=True),
        metadata={"seed": config.seed, "benchmarks": suites, **step},
        repeatable=is_repeatable(jobs),
        matmul_precision=config.matmul_precision,
    )


def _joined(
    scored: Mapping[str, ScoredBenchmark], planned: int, settings: dict[str, Any], notes: list[str]
) -> Result[Summary]:
    """One Result from what `Runner.score` gave for each benchmark, of `planned` in all."""
    parts, version = scored.values(), {"schema_version": RESULT_VERSION}
    per_branch = [table for part in parts for table in part.per_branch]
    per_step = [table for part in parts for table in part.per_step]
    return Result(
        summary={
            "schema_version": RESULT_VERSION,
            "partial": len(scored) < planned or any(part.is_partial for part in parts),
            "notes": notes,
            "settings": settings,
            "benchmarks": {name: part.benchmark for name, part in scored.items()},
            "results": {name: part.results for name, part in scored.items()},
        },
        comparisons={**version, "comparisons": [row for part in parts for row in part.comparisons]},
        examples={**version, "examples": {name: part.examples for name, part in scored.items()}},
        per_context=stacked([table for part in parts for table in part.per_context]),
        per_branch=stacked(per_branch) if per_branch else None,
        per_step=stacked(per_step) if per_step else None,
    )
