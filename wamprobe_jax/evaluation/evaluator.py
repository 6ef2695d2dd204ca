"""The evaluator's loop: for each chunk of a benchmark, each model's outputs and their scores."""

import collections
import ctypes
import functools
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from wamprobe_jax.core.suite import Benchmark, Suite
from wamprobe_jax.evaluation import sizing
from wamprobe_jax.evaluation.collection import ContextTable, ModelScores
from wamprobe_jax.evaluation.predict.outputs import Answers, Source
from wamprobe_jax.evaluation.predict.predictor import Deadline, Predictor
from wamprobe_jax.evaluation.scorer import Batch, Scorer
from wamprobe_jax.evaluation.spans import within
from wamprobe_jax.evaluation.streaming import Chunk, chunks_for
from wamprobe_jax.evaluation.training import TrainingSplit
from wamprobe_jax.placement import sliceable, spread, whole_shares
from wamprobe_jax.simulation.pytrees import take_contexts

_CHUNKS_PER_TRIM, _QUICK_CHUNK_SECONDS = 8, 1
_MOST_PIECES = 32
Pending = Callable[[], range | None]
"""Waits for some work and records it. It gives the span of contexts that this completes."""


def _release_free_memory() -> None:
    """Hand free memory back, since glibc's heap fragments under XLA's aligned buffers."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


@dataclass
class Evaluator:
    """Scores models on one benchmark.

    Each model has its outputs in `sources` and its scores in `collected`, at the same position.
    `table` gathers what describes the contexts, whatever the model.
    """

    benchmark: Benchmark
    sources: Sequence[Source]
    training: TrainingSplit
    table: ContextTable
    collected: Sequence[ModelScores]
    batch_size: int | None
    deadline: Deadline
    save_chunk: Callable[[int, Suite], None] | None
    on_progress: Callable[[int], None]
    is_resumed_by_scores: bool = False
    """Whether a stopped run resumes from its shards. They hold whole spans, so those are short."""
    _longest: int = 0

    def run(self, share: Sequence[range]) -> Iterator[range]:
        """Score these contexts, and yield each span of them that every model has finished.

        Scoring runs behind the loop, on threads or on the devices. Up to `ahead` batches wait in
        `pending` to be collected, so that the next ones are simulated and predicted meanwhile.
        """
        plans = [source.plan for source in self.sources]
        are_compiled = all(plan.setup.capabilities.compiled for plan in plans)
        pending: collections.deque[Pending] = collections.deque()
        with sizing.overlap(plans) as (pool, ahead):
            # Simulate or read the true futures, one chunk at a time.
            for chunk, span in self._spans(share):
                began = time.monotonic()
                for model, batch in self._batches(chunk, span):
                    # Get this model's predictions, and start to score them.
                    scorer = self.scorers[model][chunk.suite.task.name]
                    pending.append(scorer.start(batch, self._answers(model, batch), pool))
                    self.on_progress(len(batch.wanted))
                    yield from _collect(pending, leave=ahead)
                pending.append(functools.partial(self._record, chunk, span))
                # Finished work must reach the shards before a long call, in which a run may die.
                is_quick = are_compiled and time.monotonic() - began < _QUICK_CHUNK_SECONDS
                yield from _collect(pending, leave=ahead if is_quick else 0)
                if self.deadline.passed:
                    break
            yield from _collect(pending, leave=0)
        _release_free_memory()

    @functools.cached_property
    def scorers(self) -> list[dict[str, Scorer]]:
        """The Scorer of each model, by task."""
        tasks = [task.name for task in self.benchmark.info.tasks]
        return [
            {task: Scorer(scores, task, self.training) for task in tasks}
            for scores in self.collected
        ]

    def _spans(self, share: Sequence[range]) -> Iterator[tuple[Chunk, range]]:
        """Each chunk of this share, with each span of it that is scored and recorded as one."""

        def most(task: str) -> int:
            # Saved chunks are numbered, so they keep one size whichever devices resume the run.
            if self.save_chunk:
                return 0
            setups = [source.plan.setups[task] for source in self.sources]
            return sizing.chunk_limit(setups, self.batch_size, sum(map(len, share)))

        executes = any(isinstance(s, Predictor) and s.plan.needs("executed") for s in self.sources)
        for chunk in chunks_for(self.benchmark, share, most, snapshots=executes):
            chunk, contexts = chunk._replace(suite=sliceable(chunk.suite)), chunk.contexts
            self._longest = max(self._longest, sizing.rounded(len(contexts)))
            self.table.variety.begin(chunk.suite.task, contexts.start)
            for source in self.sources:
                source.begin(chunk.suite, chunk.fixed)
            if self.save_chunk and within(share, contexts.start, contexts.start + 1):
                self.save_chunk(chunk.number, take_contexts(chunk.suite, np.arange(len(contexts))))
            step = self._span_length(chunk)
            for start in contexts[::step]:
                for span in within(share, start, min(start + step, contexts.stop)):
                    yield chunk, span

    def _span_length(self, chunk: Chunk) -> int:
        """The contexts in a span: a whole chunk, or a few batches of a slow model."""
        live = (source for source in self.sources if isinstance(source, Predictor))
        setups = (source.plan.setups[chunk.suite.task.name] for source in live)
        slow = [s for s in setups if s.future != "states" or not s.capabilities.compiled]
        if not (slow and self.is_resumed_by_scores):
            return len(chunk.contexts)
        size = min(sizing.batch_limit(setup, self.batch_size) for setup in slow)
        return size * math.ceil(len(chunk.contexts) / size / _MOST_PIECES)

    def _batches(self, chunk: Chunk, span: range) -> Iterator[tuple[int, Batch]]:
        """Each model's number with each of its batches. Models that take one size share them."""
        batch = functools.cache(functools.partial(_batch, chunk, span))
        offset = span.start - chunk.contexts.start
        for model, source in enumerate(self.sources):
            setup = source.plan.setups[chunk.suite.task.name]
            size = min(self._longest, sizing.batch_limit(setup, self.batch_size))
            # The last batch is padded to the size of the others, so nothing compiles again.
            padded = whole_shares(size) if setup.capabilities.seeding == "context" else size
            for start in range(offset - offset % size, offset + len(span), size):
                yield model, batch(start, size, padded)

    def _answers(self, model: int, batch: Batch) -> Answers:
        """A model's outputs for a batch. On the very first, it is also timed if a metric asks."""
        source = self.sources[model]
        if not isinstance(source, Predictor):
            return source.answers(batch.suite, batch.real)
        if batch.first + batch.wanted.start == 0 and source.plan.needs("live_model"):
            self.collected[model].efficiency = source.efficiency(batch.suite)
        return source.answers(batch.suite, batch.real, batch.wanted)

    def _record(self, chunk: Chunk, span: range) -> range:
        """Add a finished span's labels to the table."""
        first = chunk.contexts.start
        self.table.add(span.start, chunk.suite, slice(span.start - first, span.stop - first))
        if chunk.number % _CHUNKS_PER_TRIM == _CHUNKS_PER_TRIM - 1:
            _release_free_memory()
        return span


def _collect(pending: collections.deque[Pending], *, leave: int) -> Iterator[range]:
    """Wait for the oldest work until `leave` items are left, and yield the spans that it ends."""
    while len(pending) > leave:
        if span := pending.popleft()():
            yield span


def _batch(chunk: Chunk, span: range, start: int, size: int, padded: int) -> Batch:
    """`size` contexts from row `start` of the chunk, in `padded` rows."""
    suite, contexts = chunk.suite, chunk.contexts[start : start + size]
    if padded != len(suite) or contexts != chunk.contexts:
        suite = take_contexts(suite, start + np.minimum(np.arange(padded), len(contexts) - 1))
    first, stop = contexts.start, min(contexts.stop, span.stop)
    wanted = range(max(0, span.start - first), stop - first)
    return Batch(spread(suite), first, len(contexts), wanted)
