"""How far an exported scene strays from LIBERO, in free space and in contact.

Replays the shipped data's branches from their snapshots. Needs LIBERO's environment for
the export, and the mjx extra.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from timing import hardware_line, print_table, time_once

from wamprobe_jax.bridges.libero.simulator import simulators
from wamprobe_jax.core.suite import concatenate
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.mjx_branches.libero import engines, exported
from wamprobe_jax.runtime.config import resolve

ENGINES = {
    "c": engines.CEngine,
    "mjx": engines.MjxEngine,
    "mjx-meshes": lambda scene: engines.MjxEngine(scene, gripper_meshes=True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    # These two have no fixtures, so one compiled scene serves every episode.
    parser.add_argument(
        "--task", default="soup-in-basket", choices=["soup-in-basket", "two-in-basket"]
    )
    parser.add_argument("--contexts", type=int, default=8)
    parser.add_argument("--engines", nargs="+", default=["c", "mjx"], choices=ENGINES)
    options = parser.parse_args()

    chunks = load_benchmark(resolve(benchmark="libero-cf-mini").benchmark[0]).chunks(snapshots=True)
    suite = concatenate([chunk for chunk in chunks if chunk.task.name == options.task])
    suite = suite.take(slice(options.contexts))
    (simulator,) = simulators(tasks=options.task, processes=1)
    scenes = []
    with tempfile.TemporaryDirectory() as folder:
        for snapshot in simulator.restore(suite.snapshots):
            simulator.export(snapshot, Path(folder, "scene.npz"))
            scenes.append(exported.load(Path(folder, "scene.npz")))
    simulator.workers.close()

    # One branch a call, so that one compiled program serves any number of contexts.
    columns, truth = suite.task.layout.columns, np.concatenate(suite.futures)
    branches = np.concatenate(suite.actions)[:, None]
    scenes = [scene for scene in scenes for _ in range(suite.actions.shape[1])]
    in_contact = truth[..., columns("touching")].any((1, 2))
    rows = []
    for name in options.engines:
        engine, errors, seconds = ENGINES[name](scenes[0]), [], []
        bodies = {
            field: engine.model.body(f"{body}_main").id for field, body in simulator.scene.objects
        }
        for scene, actions, future in zip(scenes, branches, truth, strict=True):
            elapsed, run = time_once(lambda: engine.rollout(scene.state, actions))  # noqa: B023
            paths = {"effector": run.effector[0]} | {
                k: run.bodies[0, :, i] for k, i in bodies.items()
            }
            effector, *objects = (
                np.linalg.norm(path - future[:, columns(field)], axis=-1).max()
                for field, path in paths.items()
            )
            errors.append((effector, np.max(objects)))
            seconds.append(elapsed)
        for label, chosen in (("free space", ~in_contact), ("contact", in_contact)):
            millimetres = 1000 * np.array(errors)[chosen]
            cells = [
                " / ".join(f"{q:.2g}" for q in np.quantile(part, [0.5, 0.9, 1]))
                for part in millimetres.T
            ]
            times = f"{seconds[0]:.1f}", f"{np.median(seconds[1:]):.2f}"
            rows.append((name, label, chosen.sum(), *cells, *times))

    print(hardware_line(("jax", "mujoco")), end="\n\n")
    print("Largest error along each 16-step branch, in mm: median / 90% / worst.\n")
    header = ("Engine", "Motion", "Branches", "Effector", "Objects", "First (s)", "Later (s)")
    print_table(header, rows)


if __name__ == "__main__":
    main()
