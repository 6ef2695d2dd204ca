"""From a config to its plans, or to its Result."""

import contextlib
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wamprobe_jax.catalog.models import MODELS
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import digest, plain
from wamprobe_jax.core.user_code import refuse_ambiguous_imports
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.execution import Progress, Runner
from wamprobe_jax.evaluation.jobs import Job, plan_job, refuse_repeats
from wamprobe_jax.evaluation.loading import LoadedModel, load_model, load_readouts
from wamprobe_jax.evaluation.predict.predictor import Deadline
from wamprobe_jax.evaluation.sizing import check_memory
from wamprobe_jax.evaluation.workspace import (
    MAX_SAVED_BRANCHES,
    Workspace,
    default_folder,
    is_small,
    keeps_predictions,
)
from wamprobe_jax.runtime import provenance
from wamprobe_jax.runtime.config import ModelConfig, RunConfig
from wamprobe_jax.runtime.hosts import ALONE, Hosts
from wamprobe_jax.runtime.result import RESULT_VERSION, Result, stacked
from wamprobe_jax.storage.saved_predictions import SCORING_SETTINGS

log = logging.getLogger(__name__)


@contextlib.contextmanager
def loaded_models(config: RunConfig, given: Mapping[int, Any]) -> Iterator[list[LoadedModel]]:
    """The config's models, or the six baselines. `given` holds objects, by their position."""
    configs = config.model or [ModelConfig(source=entry.name) for entry in MODELS if entry.default]
    refuse_ambiguous_imports(entry.source for entry in configs)
    with contextlib.ExitStack() as stack:
        models = []
        for position, entry in enumerate(configs):
            models.append(load_model(entry, given.get(position)))
            stack.callback(getattr(models[-1].model, "close", lambda: None))
        refuse_repeats("model", [model.capabilities.name for model in models])
        yield models


def run(
    config: RunConfig,
    *,
    models: Mapping[int, Any] | None = None,
    readouts: Mapping[str, Any] | None = None,
    needs_folder: bool = False,
    progress: Progress | None = None,
    hosts: Hosts = ALONE,
) -> Result:
    """Evaluate the config's models on its benchmarks."""
    benchmarks = [load_benchmark(entry) for entry in config.benchmark]
    refuse_repeats("benchmark", [benchmark.info.name for benchmark in benchmarks])
    with loaded_models(config, models or {}) as loaded:
        readers = load_readouts(config, readouts or {})
        jobs = [plan_job(config, benchmark, loaded, readers) for benchmark in benchmarks]
        return run_jobs(config, jobs, needs_folder=needs_folder, progress=progress, hosts=hosts)


def _metadata(config: RunConfig, jobs: Sequence[Job], settings: dict[str, Any]) -> dict[str, Any]:
    suites = {job.benchmark.info.name: job.benchmark.info.identity for job in jobs}
    models = [[(entrant.name, entrant.key) for entrant in job.entrants] for job in jobs]
    return {
        "identity": digest([settings, suites, models]),
        **provenance.at_start(),
        "seed": config.seed,
        "benchmarks": suites,
    }


def _notes(
    config: RunConfig, jobs: Sequence[Job], space: Workspace, *, branches: bool
) -> list[str]:
    notes, size = [], f"Past {MAX_SAVED_BRANCHES:,} contexts times branches,"
    if not branches and config.save_branches is None:
        notes.append(f"{size} per-branch rows are written only with --save-branches.")
    if not space.keeps and config.save_predictions is None and jobs[0].entrants[0].model:
        notes.append(f"{size} predictions are saved only with --save-predictions.")
    unknown = dict.fromkeys(e.name for job in jobs for e in job.entrants if e.model and not e.key)
    notes += [
        f"{name} cannot be fingerprinted, so it is never cached or resumed." for name in unknown
    ]
    return notes


def run_jobs(
    config: RunConfig,
    jobs: Sequence[Job],
    *,
    needs_folder: bool = False,
    progress: Progress | None = None,
    hosts: Hosts = ALONE,
) -> Result:
    """With no `output`, nothing is written, unless `needs_folder` asks for a default one."""
    if config.max_seconds and hosts.count > 1:
        raise InputError(
            "--max-seconds is for one host. Use the scheduler's time limit: a killed run resumes."
        )
    started, deadline = time.monotonic(), Deadline(config.max_seconds)
    branches = all(map(is_small, jobs)) if config.save_branches is None else config.save_branches
    for job in jobs:
        check_memory([entrant.plan for entrant in job.entrants], with_branches=branches)
    readouts = jobs[0].entrants[0].plan.situation.readouts.identities()
    settings = plain({**config.model_dump(include=SCORING_SETTINGS), "readouts": readouts})
    metadata = _metadata(config, jobs, settings)
    folder = config.output or (default_folder(jobs, metadata["identity"]) if needs_folder else None)
    agreed = digest([metadata["identity"], branches, keeps_predictions(config, jobs)])
    folder = folder if hosts.leads else hosts.invitation(agreed)
    space = Workspace(config, jobs, folder, hosts)
    total = sum(job.benchmark.info.contexts * len(job.entrants) for job in jobs)
    runner = Runner(config, space, deadline, branches, progress, total, hosts, agreed)

    with space.opened(metadata):
        hosts.invite(agreed, folder)
        scored = {
            job.benchmark.info.name: own
            for job in jobs
            if not deadline.passed and (own := runner.score(job))
        }
        hosts.leave_to_leader()
        metadata |= {"hosts": hosts.count, "resumed_contexts": runner.resumed}

        def by_benchmark(part: str) -> dict[str, Any]:
            return {name: getattr(own, part) for name, own in scored.items()}

        def joined(part: str) -> list[Any]:
            return [item for items in by_benchmark(part).values() for item in items]

        pending = (model["pending"] for own in scored.values() for model in own.results.values())
        partial, versioned = (
            len(scored) < len(jobs) or any(pending),
            {"schema_version": RESULT_VERSION},
        )
        seconds = round(time.monotonic() - started, 3)
        result = Result(
            summary={
                **versioned,
                "partial": partial,
                "notes": _notes(config, jobs, space, branches=branches) if folder else [],
                "settings": settings,
                "benchmarks": by_benchmark("benchmark"),
                "results": by_benchmark("results"),
            },
            comparisons={**versioned, "comparisons": joined("comparisons")},
            examples={**versioned, "examples": by_benchmark("examples")},
            per_context=stacked(joined("per_context")),
            per_branch=stacked(joined("per_branch")) if branches else None,
            metadata=plain({**metadata, "models": by_benchmark("models"), "seconds": seconds}),
            folder=folder,
        )
        if not partial:
            space.write_manifest()
        if folder is not None:
            result.save(folder)
            if not partial:
                space.drop_shards()
            log.info("Finished in %.1f s.", seconds)
    return result
