"""The evaluator's loop: for each chunk of a benchmark, each model's outputs and their scores."""

import ctypes
import functools
import itertools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import Benchmark, Suite, concatenate
from wamprobe_jax.evaluation.collection import ContextTable, ModelScores
from wamprobe_jax.evaluation.examples import update_examples
from wamprobe_jax.evaluation.predict import efficiency
from wamprobe_jax.evaluation.predict.outputs import Source
from wamprobe_jax.evaluation.predict.predictor import Predictor
from wamprobe_jax.evaluation.scoring import BatchScores, score_batch
from wamprobe_jax.evaluation.signals import Batch
from wamprobe_jax.evaluation.signals.physics import probe_inputs
from wamprobe_jax.evaluation.sizing import batch_limit, chunk_limit, rounded, scoring_threads
from wamprobe_jax.evaluation.streaming import Chunk, chunks_for, joined, moved
from wamprobe_jax.evaluation.stretches import within
from wamprobe_jax.features.probes import LinearProbe, frame_actions
from wamprobe_jax.placement import (
    chosen_device,
    fetched,
    in_threads,
    spread,
    whole_shares,
)

_TRAINING_CONTEXTS = 512
_CHUNKS_PER_TRIM = 8


class Training:
    """A benchmark's training contexts, read when a probe first needs them."""

    def __init__(self, benchmark: Benchmark) -> None:
        self._benchmark = benchmark
        self.suites: dict[str, Suite] = {}
        self._probes: dict[tuple[str, tuple[int, ...]], LinearProbe] = {}
        self._loading = threading.Lock()

    def load(self) -> None:
        info = self._benchmark.info
        with self._loading:
            if self.suites:
                return
            training = self._benchmark.training(_TRAINING_CONTEXTS * len(info.tasks))
            chunks = [moved(chunk, fetched) for chunk in training.chunks()]
            for name in dict.fromkeys(chunk.task.name for chunk in chunks):
                self.suites[name] = concatenate([c for c in chunks if c.task.name == name])

    def suite(self, task: str) -> Suite:
        self.load()
        if task not in self.suites:
            name = self._benchmark.info.name
            raise InputError(f"The training split of {name} has no contexts of {task}.")
        return self.suites[task]

    def inverse_probe(self, task: str, steps: tuple[int, ...]) -> LinearProbe:
        if (task, steps) not in self._probes:
            suite = self.suite(task)
            shown = tuple(step for step in steps if step <= suite.valid.shape[2])
            layout, frames = suite.task.layout, np.array(shown) - 1
            inputs = probe_inputs(layout, np.asarray(suite.futures)[:, :, frames], suite.initial)
            actions = frame_actions(suite.actions / layout.action.usual_size, shown)
            valid = suite.valid[:, :, frames]
            self._probes[task, steps] = LinearProbe.fit(inputs[valid], actions[valid])
        return self._probes[task, steps]


def _release_free_memory() -> None:
    """glibc's heap fragments under XLA's aligned buffers, and would grow with every chunk."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


@dataclass
class Evaluator:
    """Scores contexts of one benchmark into `table` and `collected`, which follows `sources`."""

    benchmark: Benchmark
    sources: Sequence[Source]
    training: Training
    table: ContextTable
    collected: Sequence[ModelScores]
    batch_size: int | None
    on_chunk: Callable[[int, Suite], None]
    on_progress: Callable[[int], None]
    _longest: int = 0

    def _begun(self, share: Sequence[range]) -> Iterator[Chunk]:
        executes = any(isinstance(s, Predictor) and s.plan.needs("executed") for s in self.sources)
        for chunk in chunks_for(self.benchmark, share, snapshots=executes):
            self._longest = max(self._longest, rounded(len(chunk.suite)))
            for source in self.sources:
                source.begin(chunk.suite)
            if within(share, chunk.first, chunk.first + 1):
                self.on_chunk(chunk.number, chunk.suite)
            if within(share, chunk.first, chunk.first + len(chunk.suite)):
                yield chunk

    def run(self, share: Sequence[range]) -> Iterator[range]:
        """Score these contexts, and yield each stretch of them that every model has finished."""
        stretches = _scored_ahead(
            self._stretches(share), scoring_threads([s.plan for s in self.sources])
        )
        for count, (stretch, suite, answers) in enumerate(stretches, 1):
            for answer in answers:
                answer.collect()
                self.on_progress(len(answer.rows.wanted))
            self.table.add(stretch.start, suite)
            yield stretch
            if count % _CHUNKS_PER_TRIM == 0:
                _release_free_memory()
        _release_free_memory()

    def _stretches(self, share: Sequence[range]) -> Iterator["_Stretch"]:
        most = functools.cache(functools.partial(chunk_limit, self.sources, self.batch_size))
        for _, first, chunk in joined(self._begun(share), most):
            self._longest = max(self._longest, rounded(len(chunk)))
            for stretch in within(share, first, first + len(chunk)):
                own = range(stretch.start - first, stretch.stop - first)
                kept = chunk if len(own) == len(chunk) else chunk.take(slice(own.start, own.stop))
                yield _Stretch(stretch, kept, self._answers(first, chunk, own))

    def _answers(self, first: int, chunk: Suite, own: range) -> Iterator["_Answer"]:
        shared: dict[object, dict[object, object]] = {}
        for source, scores in zip(self.sources, self.collected, strict=True):
            situation = source.plan.situations[chunk.task.name]
            size = min(self._longest, batch_limit(situation, self.batch_size))
            # The last batch is padded to the size of the others, so nothing compiles again.
            padded = whole_shares(size) if situation.capabilities.seeding == "context" else size
            for start in range(own.start - own.start % size, own.stop, size):
                rows = np.arange(start, min(start + size, len(chunk)))
                suite = chunk
                if not len(rows) == padded == len(chunk):
                    suite = chunk.take(np.pad(rows, (0, padded - len(rows)), "edge"))
                wanted = range(max(0, own.start - start), min(len(rows), own.stop - start))
                batch = _Rows(moved(suite, spread), first + start, len(rows), wanted)
                truth = shared.setdefault((start, size, padded, situation.steps), {})
                yield self._ask(source, scores, batch, truth)

    def _ask(
        self, source: Source, collected: ModelScores, rows: "_Rows", truth: dict[object, object]
    ) -> "_Answer":
        suite, first, count, wanted = rows
        situation = source.plan.situations[suite.task.name]
        if isinstance(source, Predictor):
            if first + wanted.start == 0 and source.plan.needs("live_model"):
                collected.efficiency = source.timed(efficiency.measure, suite)
            outputs, done, failures = source.answers(suite, count, wanted)
        else:
            outputs, done, failures = source.answers(suite, count)
        outputs = {name: spread(array) for name, array in outputs.items()}
        probe = functools.partial(self.training.inverse_probe, suite.task.name, situation.steps)
        batch = Batch(situation, suite, outputs, failures, probe, truth)
        return _Answer(collected, rows, batch, done, self.table.with_branches)


class _Rows(NamedTuple):
    """A batch: row 0 is context `first`, `real` rows are no padding, and `wanted` are ours."""

    suite: Suite
    first: int
    real: int
    wanted: range


@dataclass
class _Answer:
    """One model's outputs for one batch."""

    collected: ModelScores
    rows: _Rows
    batch: Batch | None
    done: np.ndarray
    with_branches: bool
    scores: BatchScores | None = None

    def score(self) -> BatchScores:
        if self.scores is None:
            assert self.batch is not None
            metrics = self.collected.plan.by_task[self.rows.suite.task.name]
            self.scores = BatchScores()
            if self.batch.outputs:
                self.scores = score_batch(self.batch, metrics, with_branches=self.with_branches)
        return self.scores

    def collect(self) -> None:
        """Add the scores to the model's, and let go of the outputs before the next model runs."""
        scores, wanted, batch = self.score(), self.rows.wanted, self.batch
        assert batch is not None
        failures = {row: failure for row, failure in batch.failures.items() if row in wanted}
        self.done[list(failures)] = False
        kept = wanted.start + np.flatnonzero(self.done[wanted.start : wanted.stop])
        self.collected.add(self.rows.first, kept, failures, scores)
        update_examples(self.collected.examples, batch, scores, kept)
        self.batch = self.scores = None


class _Stretch(NamedTuple):
    contexts: range
    suite: Suite
    answers: Iterable[_Answer]
    """Each model is called when its turn comes."""


def _scored_ahead(stretches: Iterator[_Stretch], threads: int) -> Iterator[_Stretch]:
    """The same stretches, scored on other threads. Models are still called on this one."""
    # The first compiles the programs, which each thread would otherwise do for itself.
    yield from itertools.islice(stretches, None if threads == 1 else 1)

    def score(stretch: _Stretch) -> _Stretch:
        for answer in stretch.answers:
            answer.score()
            # Signals outweigh the outputs, and the few that an example needs are quick to redo.
            assert answer.batch is not None
            answer.batch.own.clear()
        return stretch

    asked = (stretch._replace(answers=list(stretch.answers)) for stretch in stretches)
    yield from in_threads(score, asked, [chosen_device()] * threads)
