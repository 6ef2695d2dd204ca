"""Scores one planned job, on this host or shared among several."""

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import pyarrow as pa

from wamprobe_jax.core.hashing import plain
from wamprobe_jax.evaluation.collection import ContextTable, ModelScores
from wamprobe_jax.evaluation.evaluator import Evaluator
from wamprobe_jax.evaluation.jobs import Entrant, Job, simulators_of
from wamprobe_jax.evaluation.predict.outputs import Source
from wamprobe_jax.evaluation.predict.predictor import Deadline, Predictor
from wamprobe_jax.evaluation.shards import Shards
from wamprobe_jax.evaluation.stretches import share_of
from wamprobe_jax.evaluation.summary.benchmark import summarise
from wamprobe_jax.evaluation.tables import branch_rows, context_rows
from wamprobe_jax.evaluation.training import Training
from wamprobe_jax.evaluation.workspace import Workspace
from wamprobe_jax.runtime.config import RunConfig
from wamprobe_jax.runtime.hosts import Hosts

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
class Runner:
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
            self.deadline,
            functools.partial(self.space.save_chunk, job) if self.space.saves_truth else None,
            on_progress=lambda count: self._advance(info.name, count * self.hosts.count),
        )
        reports = self._evaluate(evaluator, self.space.shards(job, self.identity, table, scores))
        if not self.hosts.leads:
            return None
        if any(report["has_training"] for report in reports):
            training.load()
        self.space.finish_job(job, table, scores, list(training.suites.values()))
        table.variety.log_warnings()
        calls = zip(*(report["calls"] for report in reports), strict=True)
        return _Scored(
            *summarise(table, scores, config),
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
