"""The chunks of a benchmark that one host scores."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from wamprobe_jax.core.suite import Benchmark, Suite
from wamprobe_jax.evaluation.spans import within
from wamprobe_jax.simulation.generated import GeneratedBenchmark


class Chunk(NamedTuple):
    """Contexts of one task that are simulated or read together."""

    number: int
    contexts: range
    """Their positions in the benchmark."""
    suite: Suite
    """It may run on past `contexts`, with repeats of the last."""
    fixed: int
    """How many of its first contexts it has on any device. Only those may lend to others."""


def chunks_for(
    benchmark: Benchmark, share: Sequence[range], most: Callable[[str], int], *, snapshots: bool
) -> Iterator[Chunk]:
    """At least the chunks that hold `share`, each after the first chunk of its task.

    Models borrow actions and features from that one. No other is simulated. `most` gives the
    contexts of a task that one chunk should hold, where the benchmark leaves that open.
    """
    first = 0
    if not isinstance(benchmark, GeneratedBenchmark):
        for number, suite in enumerate(benchmark.chunks(snapshots=snapshots) if share else ()):
            yield Chunk(number, range(first, first + len(suite)), suite, len(suite))
            first += len(suite)
            if first >= share[-1].stop:
                return
        return
    batches, places = benchmark.batches(most), list[range]()
    openers: dict[str, int] = {}
    needed: set[int] = set()
    for number, batch in enumerate(batches):
        opener = openers.setdefault(batch.simulator.task.name, number)
        places.append(range(first, first + batch.size))
        if within(share, first, first + batch.size):
            needed |= {opener, number}
        first += batch.size
    numbers = sorted(needed)
    suites = benchmark.generate([batches[number] for number in numbers], snapshots=snapshots)
    for number, suite in zip(numbers, suites, strict=True):
        simulator_size = batches[number].simulator.batch_size(
            benchmark.branches, benchmark.info.horizon
        )
        yield Chunk(number, places[number], suite, min(simulator_size, batches[number].size))
