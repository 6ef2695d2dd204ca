"""Benchmarks by name. A factory gives a World or a Simulator, or a tuple with one for each task."""

from wamprobe_jax.core.registry import Entry, Registry

BENCHMARKS = Registry(
    "benchmark",
    "wamprobe_jax.benchmarks",
    [
        Entry(
            "pointmass",
            "wamprobe_jax.toysim.pointmass:PointMass",
            "A point moves to a goal.",
            default=True,
        ),
    ],
)
