"""The chunks that one host scores, sized for its devices and laid out on them."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.core.suite import Benchmark, Suite, concatenate
from wamprobe_jax.evaluation.stretches import within
from wamprobe_jax.placement import array_module
from wamprobe_jax.simulation.generated import GeneratedBenchmark

_HOST_ARRAYS = ("snapshots", "frame_rows")


class Chunk(NamedTuple):
    number: int
    first: int
    """The position of its first context in the benchmark."""
    suite: Suite


def _numeric(suite: Suite) -> dict[str, Any]:
    return {name: array for name, array in suite.arrays().items() if name not in _HOST_ARRAYS}


def moved(suite: Suite, place: Callable[[dict[str, Any]], dict[str, Any]]) -> Suite:
    """The suite with `place`, such as `spread` or `gathered`, applied to its numbers."""
    return dataclasses.replace(suite, **place(_numeric(suite)))


def chunks_for(benchmark: Benchmark, share: Sequence[range], *, snapshots: bool) -> Iterator[Chunk]:
    """At least the chunks that hold `share`, each after the first chunk of its task.

    Models borrow actions and features from that one. No other is simulated.
    """
    if not isinstance(benchmark, GeneratedBenchmark):
        first = 0
        for number, suite in enumerate(benchmark.chunks(snapshots=snapshots) if share else ()):
            yield Chunk(number, first, suite)
            first += len(suite)
            if first >= share[-1].stop:
                return
        return
    batches = benchmark.batches()
    edges = [0, *itertools.accumulate(batch.size for batch in batches)]
    openers: dict[str, int] = {}
    needed: set[int] = set()
    for number, batch in enumerate(batches):
        opener = openers.setdefault(batch.simulator.task.name, number)
        if within(share, edges[number], edges[number + 1]):
            needed |= {opener, number}
    numbers = sorted(needed)
    suites = benchmark.generate([batches[number] for number in numbers], snapshots=snapshots)
    for number, suite in zip(numbers, suites, strict=True):
        yield Chunk(number, edges[number], suite)


def _on_device(chunks: Sequence[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    suites = [chunk.suite for chunk in chunks]
    names, xp = list(_numeric(suites[0])), array_module()
    # `concatenate` joins the text and the frames, and would bring the arrays to the host.
    hollow = [moved(s, lambda own: dict.fromkeys(own, np.zeros(0))) for s in suites]
    arrays = {name: xp.concatenate([getattr(s, name) for s in suites]) for name in names}
    return chunks[0]._replace(suite=moved(concatenate(hollow), lambda _: arrays))


def joined(chunks: Iterable[Chunk], most: Callable[[str], int]) -> Iterator[Chunk]:
    """Neighbouring chunks of one task as one, of up to `most(task)` contexts."""
    held: list[Chunk] = []
    for chunk in chunks:
        task, size = chunk.suite.task.name, len(chunk.suite)
        if held and not (
            held[-1].suite.task.name == task
            and held[-1].number + 1 == chunk.number
            and held[-1].suite.arrays().keys() == chunk.suite.arrays().keys()
            and chunk.first + size - held[0].first <= most(task)
        ):
            yield _on_device(held)
            held = []
        held.append(chunk)
        # Do not make the next chunk before its time, unless it could join these.
        if chunk.first + 2 * size - held[0].first > most(task):
            yield _on_device(held)
            held = []
    if held:
        yield _on_device(held)
