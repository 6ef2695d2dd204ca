"""Runs planned jobs, and gathers what they give into one Result."""

import functools
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import pyarrow as pa

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import digest, plain
from wamprobe_jax.evaluation import provenance
from wamprobe_jax.evaluation.collection import ContextTable, ModelScores
from wamprobe_jax.evaluation.comparisons import compare_models
from wamprobe_jax.evaluation.config import RunConfig
from wamprobe_jax.evaluation.estimates import Resampling, episode_clusters
from wamprobe_jax.evaluation.evaluator import Evaluator, Training
from wamprobe_jax.evaluation.hosts import ALONE, Hosts
from wamprobe_jax.evaluation.jobs import Entrant, Job, simulators_of
from wamprobe_jax.evaluation.outputs import Source
from wamprobe_jax.evaluation.predictor import Deadline, Predictor
from wamprobe_jax.evaluation.result import (
    RESULT_VERSION,
    Result,
    branch_rows,
    context_rows,
    stacked,
)
from wamprobe_jax.evaluation.shards import Shards
from wamprobe_jax.evaluation.sizing import check_memory
from wamprobe_jax.evaluation.stretches import share_of
from wamprobe_jax.evaluation.suite_statistics import action_nulls
from wamprobe_jax.evaluation.summary import describe_benchmark, summarise
from wamprobe_jax.evaluation.workspace import (
    MAX_SAVED_BRANCHES,
    Workspace,
    default_folder,
    is_small,
    keeps_predictions,
)
from wamprobe_jax.simulation.placement import on_device
from wamprobe_jax.stats.devices import chosen_device, devices
from wamprobe_jax.storage.saved_predictions import SCORING_SETTINGS

log = logging.getLogger(__name__)
Progress = Callable[[str, int, int], None]
"""Called with a benchmark's name, the work done on all benchmarks, and the total."""


class _Scored(NamedTuple):
    """One benchmark's share of each part of the Result."""

    benchmark: dict[str, Any]
    results: dict[str, Any]
    comparisons: list[dict[str, Any]]
    examples: dict[str, Any]
    models: dict[str, Any]
    per_context: list[pa.Table]
    per_branch: list[pa.Table]


@dataclass
class _Runner:
    config: RunConfig
    space: Workspace
    deadline: Deadline
    with_branches: bool
    progress: Progress | None
    total: int
    hosts: Hosts
    identity: str
    done: int = 0
    resumed: int = 0

    def _advance(self, name: str, count: int) -> None:
        self.done = min(self.total, self.done + count)
        if self.progress:
            self.progress(name, self.done, self.total)

    def _source(self, job: Job, entrant: Entrant, training: Training) -> Source:
        if entrant.saved is not None:
            return entrant.saved()
        assert entrant.model is not None
        return Predictor(
            entrant.model.model,
            entrant.plan,
            self.config,
            sampling=entrant.model.config.sampling,
            stores=self.space.stores(job, entrant),
            training=training.suite,
            simulators=simulators_of(job.benchmark),
            deadline=self.deadline,
        )

    def _evaluate(self, evaluator: Evaluator, shards: Shards | None) -> list[dict[str, Any]]:
        """Score this host's share. The leader then adds the others', and gets their reports."""
        hosts, info, sources = self.hosts, evaluator.benchmark.info, evaluator.sources
        done = shards.resume() if shards and hosts.leads and self.space.resumes_scores else []
        done = [range(*ends) for ends in hosts.share([(own.start, own.stop) for own in done])]
        self.resumed += sum(map(len, done))
        self._advance(info.name, sum(map(len, done)) * len(sources))
        share = share_of(done, info.contexts, hosts.index, hosts.count)
        log.info("Host %d of %d scores the contexts %s.", hosts.index, hosts.count, share)
        for stretch in evaluator.run(share):
            if shards:
                shards.scored(stretch)
            if self.deadline.passed:
                break
        if shards and hosts.count > 1:
            shards.save()
        reports = hosts.gather(
            {
                "shards": [(own.start, own.stop) for own in shards.written] if shards else [],
                "has_training": bool(evaluator.training.suites),
                "calls": [_calls(source) for source in sources],
            }
        )
        for ends in (ends for report in reports[1:] for ends in report["shards"]):
            assert shards is not None
            shards.load(range(*ends))
        return reports

    def score(self, job: Job) -> _Scored | None:
        """None on a host that does not lead."""
        config, info, training = self.config, job.benchmark.info, Training(job.benchmark)
        names = [entrant.name for entrant in job.entrants]
        log.info("Scoring %s on %s.", names, info.name)
        table = ContextTable(info, with_branches=self.with_branches)
        scores = [ModelScores(entrant.plan, table) for entrant in job.entrants]
        evaluator = Evaluator(
            job.benchmark,
            [self._source(job, entrant, training) for entrant in job.entrants],
            training,
            table,
            scores,
            config.batch_size,
            on_chunk=functools.partial(self.space.save_chunk, job),
            on_progress=lambda count: self._advance(info.name, count * self.hosts.count),
        )
        reports = self._evaluate(evaluator, self.space.shards(job, self.identity, table, scores))
        if not self.hosts.leads:
            return None
        if any(report["has_training"] for report in reports):
            training.load()
        self.space.finish_job(job, table, scores, list(training.suites.values()))
        calls = zip(*(report["calls"] for report in reports), strict=True)
        clusters = episode_clusters(table.contexts()["episode"])
        resampling = Resampling(
            config.seed, config.bootstrap, config.confidence, config.interval, clusters
        )
        # Neither fills the cores by itself, and in a small run both are mostly compilation.
        with ThreadPoolExecutor(1) as pool:
            inputs: Any = (scores, table.null_sampled, config.seed, config.permutations)
            nulls = pool.submit(on_device, chosen_device(), action_nulls, *inputs)
            if len(devices()) > 1:
                # Two programs that each span the devices could wait for each other for ever.
                nulls.result()
            compared = compare_models(scores, table.size, resampling, config.primary)
            results = summarise(table, scores, resampling, nulls.result)
        return _Scored(
            benchmark=describe_benchmark(info, table, clustered=clusters is not None),
            results=results,
            comparisons=plain([{"benchmark": info.name, **row} for row in compared]),
            examples=dict(zip(names, (own.examples for own in scores), strict=True)),
            models=dict(zip(names, map(_model_record, job.entrants, calls), strict=True)),
            per_context=[context_rows(table, own) for own in scores],
            per_branch=[branch_rows(table, own) for own in scores if self.with_branches],
        )


def _calls(source: Source) -> dict[str, Any]:
    """What one host's calls of a live model came to. Each entry adds up over hosts."""
    if not isinstance(source, Predictor):
        return {}
    return {
        "predicted": source.predicted,
        "reused": source.reused,
        "out_of_memory_retries": source.halvings,
        "damaged": [path for store in source.stores for path in store.damaged],
        "failed": len(source.failures),
    }


def _model_record(entrant: Entrant, calls: Sequence[dict[str, Any]]) -> dict[str, Any]:
    capabilities = entrant.plan.situation.capabilities
    record = {
        **plain(capabilities.provenance),
        "fingerprint": entrant.fingerprint,
        "description": capabilities.description,
        "stochastic": capabilities.stochastic,
    }
    if entrant.model is not None and calls[0]:
        total = {key: sum((own[key] for own in calls[1:]), calls[0][key]) for key in calls[0]}
        was_split = bool(total.pop("failed") or total["out_of_memory_retries"])
        rebatched = capabilities.seeding == "batch" and was_split
        record |= {
            "sampling": entrant.model.config.sampling,
            # Kernels on an accelerator may add in any order.
            "deterministic": jax.default_backend() == "cpu" and not rebatched,
            **total,
        }
    return record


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
    runner = _Runner(config, space, deadline, branches, progress, total, hosts, agreed)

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
