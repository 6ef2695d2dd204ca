import functools

import pytest

from wamprobe_jax.catalog.benchmarks import BENCHMARKS
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.simulation.generated import GeneratedBenchmark
from wamprobe_jax.simulation.rollout import WorldSimulator


@pytest.fixture(scope="session")
def toy():
    """`toy(name)` gives a registered world and its default suite, generated once."""

    @functools.cache
    def generate(name):
        world = import_object(BENCHMARKS[name].factory)()
        return world, next(GeneratedBenchmark(name, (WorldSimulator(world),)).chunks())

    return generate
