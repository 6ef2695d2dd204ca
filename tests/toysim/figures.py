"""Prints the toys' tables of docs/evidence/simulators.md: `python tests/toysim/figures.py`."""

import numpy as np
from scipy.ndimage import gaussian_filter

from wamprobe_jax.catalog.benchmarks import BENCHMARKS
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.core.suite import EXPERT
from wamprobe_jax.simulation.generated import GeneratedBenchmark
from wamprobe_jax.simulation.rollout import WorldSimulator
from wamprobe_jax.toysim.scenarios import all_scenarios

TRACKED_CONTEXTS = 50


def generate(world, **options):
    return next(GeneratedBenchmark(world.task.name, (WorldSimulator(world),), **options).chunks())


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def share(marks):
    return f"{marks.mean():.1%}"


def mixed(marks):
    return share(marks.any(1) & ~marks.all(1))


def variety(world, suite):
    task, touching = world.task, "no contact"
    for contact in task.contacts:
        gaps = task.layout.evaluate(contact.gap, suite.futures, np)
        touching = mixed((gaps <= contact.margin).any(-1))
    row(
        f"`{task.name}`",
        ", ".join(f"{phase} {share(suite.contexts.phases == phase)}" for phase in world.phases),
        share(np.ptp(suite.returns, axis=1) > task.tolerance),
        touching,
        share(suite.successes[:, EXPERT]),
        share(generate(world, branches=2, horizon=40).successes[:, EXPERT]),
    )


def tracker_error(world, suite):
    layout, tracker = world.task.layout, import_object(world.tracker)(world.task)
    clean = suite.future_frames("front", (64, 64), range(1, 13))
    blurred = gaussian_filter(clean.astype(np.float32), 1, axes=(3, 4))
    noisy = clean + 5 * np.random.default_rng(0).standard_normal(clean.shape, np.float32)
    errors = [
        np.asarray(tracker(frames.clip(0, 255).round().astype(np.uint8), suite.initial))
        - suite.futures
        for frames in (clean, blurred, noisy)
    ]
    for field in layout.scored():
        columns = layout.columns(field.name)
        sizes = (1e3 * field.weight * np.linalg.norm(e[..., columns], axis=-1) for e in errors)
        cells = (" / ".join(f"{q:.1f}" for q in np.quantile(s, [0.5, 0.95, 1])) for s in sizes)
        row(f"`{world.task.name}`", f"`{field.name}`", *cells)


def main():
    worlds = [import_object(entry.factory)() for entry in BENCHMARKS if entry.default]
    suites = {world: generate(world) for world in worlds}
    row("World", "Phases", "Returns differ", "Touching and not", "Expert, 12", "Expert, 40")
    for world, suite in suites.items():
        variety(world, suite)
    row("Rule", "Branches with the event", "Contexts with both outcomes")
    for world in all_scenarios():
        successes = generate(world).successes
        row(f"`{world.task.name}`", share(successes), mixed(successes))
    row("World", "Field", "Clean", "Blurred", "Noisy")
    for world, suite in suites.items():
        tracker_error(world, suite.take(slice(TRACKED_CONTEXTS)))


if __name__ == "__main__":
    main()
