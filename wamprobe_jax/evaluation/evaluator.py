"""The evaluator's loop: for each chunk of a benchmark, each model's outputs and their scores."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import Benchmark, Suite, concatenate
from wamprobe_jax.evaluation import efficiency
from wamprobe_jax.evaluation.collection import ContextTable, ModelScores
from wamprobe_jax.evaluation.examples import update_examples
from wamprobe_jax.evaluation.needs import Situation
from wamprobe_jax.evaluation.outputs import Source
from wamprobe_jax.evaluation.plan import Plan
from wamprobe_jax.evaluation.predictor import Predictor
from wamprobe_jax.evaluation.scoring import BatchScores, score_batch
from wamprobe_jax.evaluation.signals import Batch
from wamprobe_jax.evaluation.signals.futures import MAX_PAIRED_BRANCHES
from wamprobe_jax.evaluation.signals.physics import probe_inputs
from wamprobe_jax.evaluation.streaming import Chunk, chunks_for, joined, moved
from wamprobe_jax.evaluation.stretches import within
from wamprobe_jax.features.probes import LinearProbe, frame_actions
from wamprobe_jax.simulation.placement import fetched, spread, stays_on_device, whole_shares
from wamprobe_jax.stats.devices import device_memory, devices

BATCH_BYTES = 2**29
# The rest of a device's memory is for the model, and for what the estimate misses.
_MEMORY_SHARE = 8
_MOST_ON_A_DEVICE, _MOST_ON_A_CPU, _LONG_RUN = 2**16, 2**12, 2**15
_TRAINING_CONTEXTS = 512
_LATENT_GUESS = 1024
# Working copies of a prediction that scoring holds at its peak.
_COPIES = 8
_CHUNKS_PER_TRIM = 8


class Training:
    """A benchmark's training contexts, read when a probe first needs them."""

    def __init__(self, benchmark: Benchmark) -> None:
        self._benchmark = benchmark
        self.suites: dict[str, Suite] = {}
        self._probes: dict[tuple[str, tuple[int, ...]], LinearProbe] = {}

    def load(self) -> None:
        info = self._benchmark.info
        if not self.suites:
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


def bytes_per_context(situation: Situation) -> int:
    """A rough measure of what scoring one context holds at once."""
    info, model = situation.info, situation.capabilities
    width = max(task.layout.size for task in info.tasks)
    if model.future == "pixels" or "pixels" in model.inputs:
        width += sum(3 * height * across for height, across in situation.cameras.values())
    if model.future == "latents":
        width += _LATENT_GUESS
    paired = min(info.branches, MAX_PAIRED_BRANCHES)
    pairs = paired**2 * (
        16 + (len(situation.steps) * min(width, _LATENT_GUESS) if width > 16 else 0)
    )
    return 4 * (_COPIES * situation.samples * info.branches * len(situation.steps) * width + pairs)


def _batch_limit(situation: Situation, asked: int | None) -> int:
    # The draws of a model with one seed for a batch would change with its batches.
    is_free = situation.capabilities.seeding == "context"
    if asked and is_free:
        return asked
    memory = device_memory() if is_free else None
    budget = BATCH_BYTES if memory is None else memory // _MEMORY_SHARE
    fits = 1 << (max(1, budget // bytes_per_context(situation)).bit_length() - 1)
    return fits if memory is None else min(fits, _MOST_ON_A_DEVICE) * len(devices())


def _chunk_limit(sources: Sequence[Source], asked: int | None, task: str) -> int:
    """Contexts to join into one chunk. An accelerator wants more than a batch of physics."""
    situations = [source.plan.situations[task] for source in sources]
    if any(s.capabilities.seeding == "batch" for s in situations):
        return 0
    limit = min(_batch_limit(situation, asked) for situation in situations)
    if stays_on_device():
        return limit
    # A long run on a CPU wants fewer calls. Short ones keep one shape, and share its programs.
    return min(limit, _MOST_ON_A_CPU) if situations[0].info.contexts >= _LONG_RUN else 0


def _rounded(size: int) -> int:
    """A size just under a power of two becomes it, and so shares the simulator's programs."""
    power = 1 << (size - 1).bit_length()
    return power if size > 0.9 * power else size


def check_memory(plans: Sequence[Plan], *, with_branches: bool) -> None:
    """Refuse at once a run whose tables could never fit."""
    if not hasattr(os, "sysconf"):
        return
    info, have = plans[0].situation.info, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    values = sum(len(plan.metrics) + 10 * info.branches * with_branches for plan in plans)
    need = info.contexts * (8 * values + 150) + max(bytes_per_context(p.situation) for p in plans)
    if need > have:
        raise InputError(
            f"Scoring {info.contexts:,} contexts of {info.name} needs about {need / 1e9:,.0f} GB, "
            f"and this machine has {have / 1e9:,.0f}. Use fewer contexts, models or metrics."
        )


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
            self._longest = max(self._longest, _rounded(len(chunk.suite)))
            for source in self.sources:
                source.begin(chunk.suite)
            if within(share, chunk.first, chunk.first + 1):
                self.on_chunk(chunk.number, chunk.suite)
            if within(share, chunk.first, chunk.first + len(chunk.suite)):
                yield chunk

    def run(self, share: Sequence[range]) -> Iterator[range]:
        """Score these contexts, and yield each stretch of them that every model has finished."""
        most = functools.cache(functools.partial(_chunk_limit, self.sources, self.batch_size))
        for count, (_, first, chunk) in enumerate(joined(self._begun(share), most), 1):
            self._longest = max(self._longest, _rounded(len(chunk)))
            for stretch in within(share, first, first + len(chunk)):
                own = range(stretch.start - first, stretch.stop - first)
                self._score_chunk(first, chunk, own)
                is_whole = len(own) == len(chunk)
                kept = chunk if is_whole else chunk.take(slice(own.start, own.stop))
                self.table.add(stretch.start, kept)
                yield stretch
            if count % _CHUNKS_PER_TRIM == 0:
                _release_free_memory()

    def _score_chunk(self, first: int, chunk: Suite, own: range) -> None:
        shared: dict[object, dict[object, object]] = {}
        for source, scores in zip(self.sources, self.collected, strict=True):
            situation = source.plan.situations[chunk.task.name]
            size = min(self._longest, _batch_limit(situation, self.batch_size))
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
                self._score(source, scores, batch, truth)
                self.on_progress(len(wanted))

    def _score(
        self, source: Source, collected: ModelScores, rows: "_Rows", truth: dict[object, object]
    ) -> None:
        suite, first, count, wanted = rows
        task = suite.task.name
        situation, metrics = source.plan.situations[task], source.plan.by_task[task]
        if isinstance(source, Predictor):
            if first + wanted.start == 0 and source.plan.needs("live_model"):
                collected.efficiency = source.timed(efficiency.measure, suite)
            outputs, done, failures = source.answers(suite, count, wanted)
        else:
            outputs, done, failures = source.answers(suite, count)
        outputs = {name: spread(array) for name, array in outputs.items()}
        probe = functools.partial(self.training.inverse_probe, task, situation.steps)
        batch, scores = Batch(situation, suite, outputs, failures, probe, truth), BatchScores()
        if outputs:
            scores = score_batch(batch, metrics, with_branches=self.table.with_branches)
        failures = {row: failure for row, failure in failures.items() if row in wanted}
        done[list(failures)] = False
        kept = wanted.start + np.flatnonzero(done[wanted.start : wanted.stop])
        collected.add(first, kept, failures, scores)
        update_examples(collected.examples, batch, scores, kept)


class _Rows(NamedTuple):
    """A batch: row 0 is context `first`, `real` rows are no padding, and `wanted` are ours."""

    suite: Suite
    first: int
    real: int
    wanted: range
