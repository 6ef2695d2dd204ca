"""Runs jobs, and gathers what they give into one Result."""

import contextlib
import datetime
import functools
import itertools
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from wamprobe_jax.catalog.models import MODELS
from wamprobe_jax.core.errors import UnsupportedCapabilityError
from wamprobe_jax.core.hashing import digest, plain
from wamprobe_jax.evaluation import provenance
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.comparisons import compare_models
from wamprobe_jax.evaluation.config import ModelConfig, RunConfig
from wamprobe_jax.evaluation.estimates import Resampling, episode_clusters
from wamprobe_jax.evaluation.evaluator import Training, check_memory, evaluate_benchmark
from wamprobe_jax.evaluation.jobs import Entrant, Job, plan_job, plan_model, refuse_repeats
from wamprobe_jax.evaluation.loading import LoadedModel, load_model, load_readouts
from wamprobe_jax.evaluation.outputs import Source
from wamprobe_jax.evaluation.plan import Plan
from wamprobe_jax.evaluation.predictor import Deadline, Predictor
from wamprobe_jax.evaluation.result import (
    RESULT_VERSION,
    Result,
    branch_rows,
    context_rows,
    stacked,
)
from wamprobe_jax.evaluation.summary import describe_benchmark, summarise
from wamprobe_jax.evaluation.workspace import (
    MAX_SAVED_BRANCHES,
    Workspace,
    default_folder,
    is_small,
)
from wamprobe_jax.storage.saved_predictions import SCORING_SETTINGS

log = logging.getLogger(__name__)
Progress = Callable[[str, int, int], None]
"""Called with a benchmark's name, the work done on all benchmarks, and the total."""


@contextlib.contextmanager
def loaded_models(config: RunConfig, given: Mapping[int, Any]) -> Iterator[list[LoadedModel]]:
    """The config's models, or the six baselines. `given` holds objects, by their position."""
    configs = config.model or [ModelConfig(source=entry.name) for entry in MODELS if entry.default]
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
) -> Result:
    """Evaluate the config's models on its benchmarks."""
    benchmarks = [load_benchmark(entry) for entry in config.benchmark]
    refuse_repeats("benchmark", [benchmark.info.name for benchmark in benchmarks])
    with loaded_models(config, models or {}) as loaded:
        readers = load_readouts(config, readouts or {})
        jobs = [plan_job(config, benchmark, loaded, readers) for benchmark in benchmarks]
        return run_jobs(config, jobs, needs_folder=needs_folder, progress=progress)


def plans(config: RunConfig) -> Iterator[tuple[str, str, Plan | UnsupportedCapabilityError]]:
    """For each benchmark and model: their names, and what `run` would do. No model is called."""
    benchmarks = [load_benchmark(entry) for entry in config.benchmark]
    with loaded_models(config, {}) as loaded:
        readouts = load_readouts(config, {})
        for benchmark, model in itertools.product(benchmarks, loaded):
            names = benchmark.info.name, model.capabilities.name
            try:
                yield *names, plan_model(config, benchmark, model, readouts)
            except UnsupportedCapabilityError as error:
                yield *names, error


def _settings(config: RunConfig, jobs: Sequence[Job]) -> dict[str, Any]:
    readouts = jobs[0].entrants[0].plan.situation.readouts.identities()
    return plain({**config.model_dump(include=SCORING_SETTINGS), "readouts": readouts})


def _model_record(entrant: Entrant, source: Source, backend: str) -> dict[str, Any]:
    capabilities = entrant.plan.situation.capabilities
    record = {
        **plain(capabilities.provenance),
        "fingerprint": entrant.fingerprint,
        "description": capabilities.description,
        "stochastic": capabilities.stochastic,
    }
    if isinstance(source, Predictor) and entrant.model is not None:
        rebatched = capabilities.seeding == "batch" and bool(source.halvings or source.failures)
        record |= {
            "sampling": entrant.model.config.sampling,
            # Kernels on an accelerator may add in any order.
            "deterministic": backend == "cpu" and not rebatched,
            "predicted": source.predicted,
            "reused": source.reused,
            "out_of_memory_retries": source.halvings,
            "damaged": [path for store in source.stores for path in store.damaged],
        }
    return record


def _source(
    config: RunConfig,
    job: Job,
    entrant: Entrant,
    space: Workspace,
    training: Training,
    end: Deadline,
) -> Source:
    if entrant.saved is not None:
        return entrant.saved()
    assert entrant.model is not None
    return Predictor(
        entrant.model.model,
        entrant.plan,
        config,
        sampling=entrant.model.config.sampling,
        stores=space.stores(job, entrant),
        training=training.suite,
        deadline=end,
    )


def run_jobs(
    config: RunConfig,
    jobs: Sequence[Job],
    *,
    needs_folder: bool = False,
    progress: Progress | None = None,
) -> Result:
    """With no `output`, nothing is written, unless `needs_folder` asks for a default one."""
    started, deadline = time.monotonic(), Deadline(config.max_seconds)
    branches = all(map(is_small, jobs)) if config.save_branches is None else config.save_branches
    for job in jobs:
        check_memory([entrant.plan for entrant in job.entrants], with_branches=branches)
    settings = _settings(config, jobs)
    work = [
        [
            job.benchmark.info.name,
            job.benchmark.info.identity,
            [(e.name, e.key) for e in job.entrants],
        ]
        for job in jobs
    ]
    metadata: dict[str, Any] = {
        "identity": digest([settings, work]),
        "started": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        **provenance.software(),
        "seed": config.seed,
        "benchmarks": {job.benchmark.info.name: job.benchmark.info.identity for job in jobs},
        "models": {},
    }
    folder = config.output or (default_folder(jobs, metadata["identity"]) if needs_folder else None)
    space = Workspace(config, jobs, folder)
    summary: dict[str, Any] = {"settings": settings, "benchmarks": {}, "results": {}}
    comparisons, examples, per_context, per_branch = [], {}, [], []
    done, total = 0, sum(job.benchmark.info.contexts * len(job.entrants) for job in jobs)

    def advance(name: str, count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress(name, done, total)

    with space.opened(metadata):
        for job in jobs:
            if deadline.passed:
                break
            info, training = job.benchmark.info, Training(job.benchmark)
            log.info("Scoring %s on %s.", [entrant.name for entrant in job.entrants], info.name)
            advance(info.name, 0)
            sources = [_source(config, job, e, space, training, deadline) for e in job.entrants]
            table, scores = evaluate_benchmark(
                job.benchmark,
                sources,
                training,
                batch_size=config.batch_size,
                with_branches=branches,
                deadline=deadline,
                on_chunk=functools.partial(space.save_chunk, job),
                on_progress=functools.partial(advance, info.name),
            )
            space.finish_job(job, sources, list(training.suites.values()))
            clusters = episode_clusters(table.contexts()["episode"])
            resampling = Resampling(
                config.seed, config.bootstrap, config.confidence, config.interval, clusters
            )
            described = describe_benchmark(info, table, clustered=clusters is not None)
            summary["benchmarks"][info.name] = described
            summary["results"][info.name] = summarise(
                table, scores, resampling, config.permutations
            )
            compared = compare_models(scores, table.size, resampling, config.primary)
            comparisons += [{"benchmark": info.name, **row} for row in compared]
            examples[info.name] = {
                e.name: s.examples for e, s in zip(job.entrants, scores, strict=True)
            }
            per_context += [context_rows(table, own) for own in scores]
            per_branch += [branch_rows(table, own) for own in scores if branches]
            metadata["models"][info.name] = {
                entrant.name: _model_record(entrant, source, metadata["backend"])
                for entrant, source in zip(job.entrants, sources, strict=True)
            }

        by_model = [model for models in summary["results"].values() for model in models.values()]
        partial = len(summary["results"]) < len(jobs) or any(model["pending"] for model in by_model)
        notes = _notes(config, jobs, space, branches=branches) if folder else []
        versioned = {"schema_version": RESULT_VERSION}
        metadata["seconds"] = round(time.monotonic() - started, 3)
        result = Result(
            summary={**versioned, "partial": partial, "notes": notes, **summary},
            comparisons={**versioned, "comparisons": plain(comparisons)},
            examples={**versioned, "examples": examples},
            per_context=stacked(per_context),
            per_branch=stacked(per_branch) if branches else None,
            metadata=plain(metadata),
            folder=folder,
        )
        space.write_manifest(complete=not partial)
        if folder is not None:
            result.save(folder)
            log.info("Finished in %.1f s.", metadata["seconds"])
    return result


def _notes(
    config: RunConfig, jobs: Sequence[Job], space: Workspace, *, branches: bool
) -> list[str]:
    notes, size = [], f"Past {MAX_SAVED_BRANCHES:,} contexts times branches,"
    if not branches and config.save_branches is None:
        notes.append(f"{size} per-branch rows are written only with --save-branches.")
    if not space.keeps and config.save_predictions is None and jobs[0].entrants[0].model:
        notes.append(f"{size} predictions are saved and resumed only with --save-predictions.")
    unknown = dict.fromkeys(e.name for job in jobs for e in job.entrants if e.model and not e.key)
    notes += [
        f"{name} cannot be fingerprinted, so it is never cached or resumed." for name in unknown
    ]
    return notes
