"""Scores one planned job, on this host or shared among several."""

import collections
import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import jax
import pyarrow as pa

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import plain
from wamprobe_jax.core.recheck import announce
from wamprobe_jax.evaluation.collection import ContextTable, ModelScores
from wamprobe_jax.evaluation.evaluator import Evaluator
from wamprobe_jax.evaluation.examples import Example
from wamprobe_jax.evaluation.jobs import EvaluatedModel, Job, simulators_of
from wamprobe_jax.evaluation.looks import looks
from wamprobe_jax.evaluation.predict.outputs import RETRIED, Source
from wamprobe_jax.evaluation.predict.predictor import Deadline, Predictor
from wamprobe_jax.evaluation.predict.reuse import Reuse
from wamprobe_jax.evaluation.spans import share_of
from wamprobe_jax.evaluation.spot_checks import Sketches, why_stale
from wamprobe_jax.evaluation.stopping import StopRule, stopping_note
from wamprobe_jax.evaluation.summary.benchmark import BenchmarkSummary, summarise
from wamprobe_jax.evaluation.tables import branch_rows, context_rows, step_rows
from wamprobe_jax.evaluation.training import TrainingSplit
from wamprobe_jax.evaluation.workspace import Workspace
from wamprobe_jax.runtime.config import RunConfig
from wamprobe_jax.runtime.hosts import Hosts
from wamprobe_jax.storage.summary_types import BenchmarkRecord, ModelResult, Stopping

log = logging.getLogger(__name__)
Progress = Callable[[str, int, int], None]
"""Called with a benchmark's name, the work done on all benchmarks, and the total."""


class ScoredBenchmark(NamedTuple):
    """One benchmark's share of each part of the Result. Its dictionaries are by model."""

    benchmark: BenchmarkRecord
    results: dict[str, ModelResult]
    comparisons: list[dict[str, Any]]
    is_partial: bool
    examples: dict[str, dict[str, Example]]
    models: dict[str, dict[str, Any]]
    """What the run's metadata records of each."""
    per_context: list[pa.Table]
    per_branch: list[pa.Table]
    per_step: list[pa.Table]


class _CallCounts(TypedDict):
    """What one host's calls of a live model came to. Each entry adds up over hosts."""

    predicted: int
    reused: int
    rechecked: int
    out_of_memory_retries: int
    damaged: list[str]
    splits: int


class _HostReport(TypedDict):
    """What a host tells the leader once it has scored its share, as JSON data."""

    shards: list[tuple[int, int]]
    has_training: bool
    calls: list[_CallCounts | None]
    """For each model. None for saved predictions."""


@dataclass
class Runner:
    """Scores a run's jobs one after another, and counts the progress over all of them."""

    config: RunConfig
    workspace: Workspace
    deadline: Deadline
    with_branches: bool
    progress: Progress | None
    total: int
    hosts: Hosts
    identity: str
    done: int = 0
    resumed: int = 0

    def score(self, whole: Job) -> ScoredBenchmark | None:
        """Score every model on one benchmark, or on as much of it as `stop_when` needs.

        It gives None on a host that does not lead.
        """
        config, info, training = self.config, whole.benchmark.info, TrainingSplit(whole.benchmark)
        names = [evaluated.name for evaluated in whole.evaluated_models]
        log.info("Scoring %s on %s.", names, info.name)
        reuses = [self.workspace.reuse(whole, evaluated) for evaluated in whole.evaluated_models]
        rule = StopRule.of(config.stop_when, whole) if config.stop_when else None
        done_before = self.done
        # Each look finds the predictions of the one before in the stores.
        for job in looks(whole, config.seed) if rule else [whole]:
            evaluator, reports = self._collect(job, training, reuses, done_before)
            if not self.hosts.leads:
                return None
            summary = summarise(evaluator.table, evaluator.collected, config)
            results, contexts = summary.results, evaluator.table.size
            is_pending = any(model["pending"] for model in results.values())
            is_met = rule is not None and not is_pending and rule.is_met(results, contexts)
            is_hopeless = rule is not None and rule.is_hopeless(results, contexts)
            if is_met or is_hopeless or self.deadline.passed:
                break
        left = info.contexts - job.benchmark.info.contexts
        is_partial = is_pending or (left > 0 and not is_met)
        if rule and not is_partial:
            stopping = Stopping(
                rule=str(rule), reached=is_met, planned_contexts=info.contexts, saved_contexts=left
            )
            summary.benchmark["stopping"] = stopping
            summary.benchmark["notes"].append(stopping_note(stopping))
            self._advance(info.name, left * len(names))
        return self._finish(job, evaluator, reports, summary, is_partial=is_partial)

    def _finish(
        self,
        job: Job,
        evaluator: Evaluator,
        reports: Sequence[_HostReport],
        summary: BenchmarkSummary,
        *,
        is_partial: bool,
    ) -> ScoredBenchmark:
        """Save what a later `score` command needs, and lay the scores out as tables."""
        table, collected, training = evaluator.table, evaluator.collected, evaluator.training
        if any(report["has_training"] for report in reports):
            training.load()
        self.workspace.finish_job(job, table, collected, list(training.suites.values()))
        table.variety.log_warnings()
        models, examples = {}, {}
        for number, evaluated in enumerate(job.evaluated_models):
            calls = [counts for report in reports if (counts := report["calls"][number])]
            models[evaluated.name] = _model_record(evaluated, calls)
            examples[evaluated.name] = collected[number].examples
        _announce_reuse(job.benchmark.info.name, models)
        per_step = (step_rows(table, scores) for scores in collected)
        return ScoredBenchmark(
            *summary,
            is_partial=is_partial,
            examples=examples,
            models=models,
            per_context=[context_rows(table, scores) for scores in collected],
            per_branch=[branch_rows(table, scores) for scores in collected if self.with_branches],
            per_step=[rows for rows in per_step if rows is not None],
        )

    def _advance(self, name: str, count: int) -> None:
        self.done = min(self.total, self.done + count)
        if self.progress:
            self.progress(name, self.done, self.total)

    def _source(
        self, job: Job, evaluated: EvaluatedModel, training: TrainingSplit, reuse: Reuse | None
    ) -> Source:
        """Where a model's outputs come from: saved files, or the live model."""
        if evaluated.saved is not None:
            return evaluated.saved()
        assert evaluated.model is not None
        return Predictor(
            evaluated.model.model,
            evaluated.plan,
            self.config,
            sampling=evaluated.model.config.sampling,
            reuse=reuse,
            training=training.suite,
            simulators=simulators_of(job.benchmark),
            deadline=self.deadline,
        )

    def _evaluator(
        self, job: Job, training: TrainingSplit, reuses: Sequence[Reuse | None]
    ) -> Evaluator:
        """An Evaluator for this job that has scored nothing yet."""
        info, pairs = job.benchmark.info, zip(job.evaluated_models, reuses, strict=True)
        table = ContextTable(info, with_branches=self.with_branches)
        scores = [ModelScores(evaluated.plan, table) for evaluated in job.evaluated_models]
        is_resumed_by_scores = bool(self.workspace.folder) and self.workspace.resumes_scores
        if is_resumed_by_scores:
            for model_scores in scores:
                model_scores.spot_checks.watch(info.contexts)
        return Evaluator(
            job.benchmark,
            [self._source(job, evaluated, training, reuse) for evaluated, reuse in pairs],
            training,
            table,
            scores,
            self.config.batch_size,
            self.deadline,
            functools.partial(self.workspace.save_chunk, job)
            if self.workspace.saves_truth
            else None,
            on_progress=lambda count: self._advance(info.name, count * self.hosts.count),
            is_resumed_by_scores=is_resumed_by_scores,
        )

    def _why_stale(
        self, job: Job, training: TrainingSplit, shards: list[range], stored: list[Sketches]
    ) -> str | None:
        """Hold an earlier attempt's scores against the live simulator, models and readouts."""
        names = [evaluated.name for evaluated in job.evaluated_models]

        def rescore(share: Sequence[range]) -> dict[str, Sketches]:
            evaluator = self._evaluator(job, training, [None] * len(names))
            evaluator.on_progress = lambda count: None
            collections.deque(evaluator.run(share), maxlen=0)
            by_name = dict(zip(names, evaluator.collected, strict=True))
            for name, scores in by_name.items():
                unanswered = (x for x in scores.failures.values() if x.kind in RETRIED)
                if failure := next(unanswered, None):
                    raise InputError(
                        f"The stored scores cannot be checked, since {name} now fails where it had "
                        f"answered: {failure.message} They are kept. Run it again to resume, or "
                        "add --overwrite to start anew."
                    )
            return {name: scores.spot_checks.sketches for name, scores in by_name.items()}

        models = [evaluated.plan.setup.capabilities for evaluated in job.evaluated_models]
        is_whole = any(model.seeding == "batch" for model in models)
        by_name = dict(zip(names, stored, strict=True))
        return why_stale(shards, by_name, rescore, takes_whole_calls=is_whole)

    def _evaluate(self, job: Job, evaluator: Evaluator) -> list[_HostReport]:
        """Score this host's share. The leader then adds the others', and gets their reports."""
        hosts, info, sources = self.hosts, evaluator.benchmark.info, evaluator.sources
        shards = self.workspace.shards(job, self.identity, evaluator.table, evaluator.collected)
        check = functools.partial(self._why_stale, job, evaluator.training)
        done = (
            shards.resume(check) if shards and hosts.leads and self.workspace.resumes_scores else []
        )
        if done:
            announce(
                f"Resumed after {sum(map(len, done)):,} scored contexts of {info.name}. A few were "
                "scored again, and came out the same."
            )
        done = [range(*ends) for ends in hosts.share([(span.start, span.stop) for span in done])]
        self.resumed += sum(map(len, done))
        self._advance(info.name, sum(map(len, done)) * len(sources))
        share = share_of(done, info.contexts, hosts.index, hosts.count)
        log.info("Host %d of %d scores the contexts %s.", hosts.index, hosts.count, share)
        for span in evaluator.run(share):
            if shards:
                shards.scored(span)
        if shards and hosts.count > 1:
            shards.save()
        report = _HostReport(
            shards=[(span.start, span.stop) for span in shards.written] if shards else [],
            has_training=bool(evaluator.training.suites),
            calls=[_calls(source) for source in sources],
        )
        reports: list[_HostReport] = hosts.gather(report)
        for other in reports[1:]:
            for start, stop in other["shards"]:
                assert shards is not None
                shards.load(range(start, stop))
        return reports

    def _has_scored_stale(self, reuses: Sequence[Reuse]) -> bool:
        """Whether any host has scored predictions from a store that later proved stale."""
        findings = zip(*self.hosts.exchange([reuse.findings() for reuse in reuses]), strict=True)
        settled = [reuse.settle(by_host) for reuse, by_host in zip(reuses, findings, strict=True)]
        return any(settled)

    def _collect(
        self, job: Job, training: TrainingSplit, reuses: Sequence[Reuse | None], done: int
    ) -> tuple[Evaluator, list[_HostReport]]:
        """Score a job from its start, and again if stored predictions prove stale on the way."""
        while True:
            self.done = done
            for reuse in filter(None, reuses):
                reuse.restart()
            evaluator = self._evaluator(job, training, reuses)
            reports = self._evaluate(job, evaluator)
            if not self._has_scored_stale([reuse for reuse in reuses if reuse]):
                return evaluator, reports
            name = job.benchmark.info.name
            log.warning("%s is scored again, without the stale predictions.", name)


def _calls(source: Source) -> _CallCounts | None:
    if not isinstance(source, Predictor):
        return None
    reuse = source.reuse
    return {
        "predicted": source.predicted + (reuse.read_back if reuse else 0),
        "reused": reuse.reused if reuse else 0,
        "rechecked": reuse.rechecked if reuse else 0,
        "out_of_memory_retries": source.halvings,
        "damaged": [path for store in (reuse.stores if reuse else ()) for path in store.damaged],
        "splits": source.splits,
    }


def _announce_reuse(benchmark: str, models: dict[str, dict[str, Any]]) -> None:
    reusing = {name: record for name, record in models.items() if record.get("reused")}
    if not reusing:
        return
    reused = sum(record["reused"] for record in reusing.values())
    rechecked = sum(record["rechecked"] for record in reusing.values())
    why_all = " A small run is checked whole." if rechecked >= reused else ""
    announce(
        f"Reused {reused:,} stored predictions of {', '.join(reusing)} on {benchmark}. "
        f"{rechecked:,} were predicted again, and came out the same.{why_all}"
    )


def _model_record(evaluated: EvaluatedModel, calls: Sequence[_CallCounts]) -> dict[str, Any]:
    """What the run's metadata says of one model, with its calls summed over the hosts."""
    capabilities = evaluated.plan.setup.capabilities
    record = {
        **plain(capabilities.provenance),
        "fingerprint": evaluated.fingerprint,
        "description": capabilities.description,
        "stochastic": capabilities.stochastic,
    }
    if evaluated.model is not None and calls:
        was_split = any(host["splits"] for host in calls)
        rebatched = capabilities.seeding == "batch" and was_split
        record |= {
            "sampling": evaluated.model.config.sampling,
            # Kernels on an accelerator may add in any order.
            "deterministic": jax.default_backend() == "cpu" and not rebatched,
            "predicted": sum(host["predicted"] for host in calls),
            "reused": sum(host["reused"] for host in calls),
            "rechecked": sum(host["rechecked"] for host in calls),
            "out_of_memory_retries": sum(host["out_of_memory_retries"] for host in calls),
            "damaged": [path for host in calls for path in host["damaged"]],
        }
    return record
