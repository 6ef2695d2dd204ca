"""The evaluator's loop: for each chunk of a benchmark, each model's outputs and their scores."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Sequence

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import Benchmark, Suite, concatenate
from wamprobe_jax.evaluation import efficiency
from wamprobe_jax.evaluation.collection import ContextTable, ModelScores
from wamprobe_jax.evaluation.examples import update_examples
from wamprobe_jax.evaluation.needs import Situation
from wamprobe_jax.evaluation.outputs import Source
from wamprobe_jax.evaluation.plan import Plan
from wamprobe_jax.evaluation.predictor import Deadline, Predictor
from wamprobe_jax.evaluation.scoring import BatchScores, score_batch
from wamprobe_jax.evaluation.signals import Batch
from wamprobe_jax.evaluation.signals.futures import MAX_PAIRED_BRANCHES
from wamprobe_jax.evaluation.signals.physics import probe_inputs
from wamprobe_jax.features.probes import LinearProbe, frame_actions

BATCH_BYTES = 2**29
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

    def suite(self, task: str) -> Suite:
        info = self._benchmark.info
        if not self.suites:
            chunks = list(self._benchmark.training(_TRAINING_CONTEXTS * len(info.tasks)).chunks())
            for name in dict.fromkeys(chunk.task.name for chunk in chunks):
                self.suites[name] = concatenate([c for c in chunks if c.task.name == name])
        if task not in self.suites:
            raise InputError(f"The training split of {info.name} has no contexts of {task}.")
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
    if asked and situation.capabilities.seeding == "context":
        return asked
    fits = max(1, BATCH_BYTES // bytes_per_context(situation))
    return 1 << (fits.bit_length() - 1)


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


def evaluate_benchmark(
    benchmark: Benchmark,
    sources: Sequence[Source],
    training: Training,
    *,
    batch_size: int | None,
    with_branches: bool,
    deadline: Deadline,
    on_chunk: Callable[[int, Suite], None],
    on_progress: Callable[[int], None],
) -> tuple[ContextTable, list[ModelScores]]:
    table = ContextTable(benchmark.info, with_branches=with_branches)
    collected = [ModelScores(source.plan, table) for source in sources]
    longest = 0
    executes = any(isinstance(s, Predictor) and s.plan.needs("executed") for s in sources)
    for number, chunk in enumerate(benchmark.chunks(snapshots=executes)):
        first, longest = table.size, max(longest, _rounded(len(chunk)))
        table.add(chunk)
        on_chunk(number, chunk)
        shared: dict[object, dict[object, object]] = {}
        for source, scores in zip(sources, collected, strict=True):
            source.begin(chunk)
            situation = source.plan.situations[chunk.task.name]
            # The last batch is padded to the size of the others, so nothing compiles again.
            size = min(longest, _batch_limit(situation, batch_size))
            for start in range(0, len(chunk), size):
                rows = np.arange(start, min(start + size, len(chunk)))
                padded = np.pad(rows, (0, size - len(rows)), "edge")
                suite = chunk if len(rows) == size == len(chunk) else chunk.take(padded)
                truth = shared.setdefault((start, size, situation.steps), {})
                _score(source, scores, suite, first + start, len(rows), truth, training, table)
                on_progress(len(rows))
        if (number + 1) % _CHUNKS_PER_TRIM == 0:
            _release_free_memory()
        if deadline.passed:
            break
    return table, collected


def _score(
    source: Source,
    collected: ModelScores,
    suite: Suite,
    first: int,
    count: int,
    truth: dict[object, object],
    training: Training,
    table: ContextTable,
) -> None:
    task = suite.task.name
    situation, metrics = source.plan.situations[task], source.plan.by_task[task]
    if isinstance(source, Predictor) and first == 0 and source.plan.needs("live_model"):
        collected.efficiency = source.timed(efficiency.measure, suite)
    outputs, done, failures = source.answers(suite, count)
    probe = functools.partial(training.inverse_probe, task, situation.steps)
    batch, scores = Batch(situation, suite, outputs, failures, probe, truth), BatchScores()
    if outputs:
        scores = score_batch(batch, metrics, with_branches=table.with_branches)
    failures = {row: failure for row, failure in failures.items() if row < count}
    done[list(failures)] = False
    kept = np.flatnonzero(done[:count])
    collected.add(first, kept, failures, scores)
    update_examples(collected.examples, batch, scores, kept)
