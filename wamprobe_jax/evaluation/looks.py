"""The growing samples of a benchmark that a run looks at, when it may stop early."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from wamprobe_jax.core.suite import Benchmark, Suite, concatenate
from wamprobe_jax.evaluation.jobs import Job, simulators_of
from wamprobe_jax.simulation.generated import GeneratedBenchmark

_FIRST_LOOK, _LEAST_PER_GROUP = 32, 4


def look_sizes(contexts: int, groups: int = 1) -> list[int]:
    """Sizes that grow by about half, give every group an equal share, and end with `contexts`.

    >>> look_sizes(200), look_sizes(200, groups=10)
    ([32, 48, 64, 96, 128, 192, 200], [40, 60, 80, 120, 160, 200])
    """
    first = max(_LEAST_PER_GROUP, math.ceil(_FIRST_LOOK / groups))
    shares = (first * halves * 2**step // 2 for step in itertools.count() for halves in (2, 3))
    sizes = itertools.takewhile(lambda size: size < contexts, (groups * share for share in shares))
    return [*sizes, contexts]


class _Sample:
    """Some contexts of a benchmark. It keeps the whole one's identity, as a partial run does."""

    def __init__(
        self, whole: Benchmark, contexts: int, chunks: Callable[..., Iterator[Suite]]
    ) -> None:
        self.info = dataclasses.replace(whole.info, contexts=contexts)
        self.chunks, self.training = chunks, whole.training
        self.simulators = tuple(simulators_of(whole).values())


def _chosen(chunks: Iterable[Suite], is_chosen: np.ndarray) -> Iterator[Suite]:
    """The chosen contexts, joined again into chunks of one task and of about the usual size."""
    first, pieces = 0, list[Suite]()
    for chunk in chunks:
        rows = np.flatnonzero(is_chosen[first : first + len(chunk)])
        first += len(chunk)
        if not len(rows):
            continue
        if pieces and (pieces[0].task != chunk.task or sum(map(len, pieces)) >= len(chunk)):
            yield concatenate(pieces)
            pieces = []
        pieces.append(chunk.take(rows))
    yield concatenate(pieces)


def _random_episodes(whole: Benchmark, seed: int) -> Iterator[_Sample]:
    """Whole episodes in a random order, since the order of stored data may follow anything."""
    labels = np.concatenate([chunk.contexts.episodes for chunk in whole.chunks()])
    _, episodes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(counts))
    for size in look_sizes(len(counts)):
        is_chosen = np.isin(episodes, order[:size])

        def chunks(
            *, snapshots: bool = False, is_chosen: np.ndarray = is_chosen
        ) -> Iterator[Suite]:
            return _chosen(whole.chunks(snapshots=snapshots), is_chosen)

        yield _Sample(whole, int(is_chosen.sum()), chunks)


def _first_contexts(whole: GeneratedBenchmark) -> Iterator[_Sample]:
    """The first of each task and split, which are independent draws. No later one is simulated."""
    for size in look_sizes(whole.contexts, len(whole.groups())):
        yield _Sample(whole, size, dataclasses.replace(whole, contexts=size).chunks)


def looks(job: Job, seed: int) -> Iterator[Job]:
    """The job on ever larger samples. Each holds the one before, and the last holds everything."""
    whole = job.benchmark
    # A decision suite is a GeneratedBenchmark too, but all its contexts change with their number.
    if type(whole) is GeneratedBenchmark:
        samples = _first_contexts(whole)
    else:
        samples = _random_episodes(whole, seed)
    for sample in samples:
        evaluated_models = (
            dataclasses.replace(evaluated, plan=evaluated.plan.with_setups(info=sample.info))
            for evaluated in job.evaluated_models
        )
        yield Job(sample, tuple(evaluated_models))
