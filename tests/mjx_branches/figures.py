"""Prints MuJoCo's tables of docs/evidence/simulators.md, for the back ends named: [mjx] [warp].

With `gymnasium` as its first argument, it checks Gymnasium's scenes against C MuJoCo instead.
"""

import importlib.util
import itertools
import sys
from pathlib import Path

import mujoco
import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import EXPERT, concatenate
from wamprobe_jax.mjx_branches.benchmarks import built_in, mjcf
from wamprobe_jax.simulation.generated import GeneratedBenchmark

CONTEXTS = 256
# A control step can cross several centimetres, so a smaller gap may hide a touch between steps.
CLEAR = 0.02


def generate(simulator, split="test"):
    benchmark = GeneratedBenchmark("scene", (simulator,), CONTEXTS, splits=(split,))
    return concatenate(list(benchmark.chunks(snapshots=True)))


def gaps(suite):
    """[N, K, 1 + H] clearances between robot and block, from the start on."""
    start = np.broadcast_to(suite.initial[:, None, None], suite.futures[:, :, :1].shape)
    states = np.concatenate([start, suite.futures], axis=2)
    return suite.task.layout.evaluate(suite.task.contacts[0].gap, states, np)


def replay(simulator, suite, branches=np.s_[:]):
    """A suite's branches on another simulator, from the same snapshots, at its batch size."""
    size = simulator.batch_size(*suite.actions.shape[1:3])
    parts = (suite.take(slice(first, first + size)) for first in range(0, len(suite), size))
    rolled = [
        simulator.rollout(simulator.restore(p.snapshots), p.actions[:, branches]) for p in parts
    ]
    return np.concatenate([part.states for part in rolled])


def position_errors(suite, states):
    """Each branch's worst distance in metres, for those in free space and for the others."""
    layout, difference = suite.task.layout, states - suite.futures
    distances = [
        np.linalg.norm(difference[..., layout.columns(field.name)], axis=-1).max(2)
        for field in layout.scored()
        if field.kind == "position"
    ]
    worst, free = np.max(distances, axis=0), (gaps(suite) > CLEAR).all(2)
    return worst[free], worst[~free]


def gymnasium_scene(path, backend):
    """One of Gymnasium's MJCF files, with an axis for each motor and 10 timesteps a step."""
    model = mujoco.MjModel.from_xml_path(str(path))
    axes = {f"a{n}": {"range": own.tolist()} for n, own in enumerate(model.actuator_ctrlrange)}
    return mjcf(
        backend,
        scene_path=path,
        control_rate=0.1 / model.opt.timestep,
        fields={"last": {"body": model.nbody - 1}},
        action={"axes": axes, "actuators": dict(enumerate(axes))},
    )


def check_gymnasium(backend="mjx"):
    """Whether each of Gymnasium's MJCF files passes the check against C MuJoCo."""
    folder = Path(importlib.util.find_spec("gymnasium").origin).parent / "envs/mujoco/assets"
    for path in sorted(folder.glob("*.xml")):
        try:
            row(path.name, "passes", *gymnasium_scene(path, backend).engine.check())
        except InputError as error:
            row(path.name, "refused", error)


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def main():
    simulators = {name: built_in(name, "c") for name in ("push", "grasp")}
    row("Scene", "Split", "Expert succeeds", "Ranking defined", "Some branches touch, some do not")
    suites = {}
    for name, simulator in simulators.items():
        for split in simulator.splits[1:]:
            suites[name, split] = suite = generate(simulator, split)
            touch = ((gaps(suite)[..., 1:] <= suite.task.contacts[0].margin) & suite.valid).any(2)
            ranked = np.ptp(suite.returns, axis=1) > suite.task.tolerance
            shares = suite.successes[:, EXPERT], ranked, touch.any(1) & ~touch.all(1)
            row(f"`mjx-{name}`", f"`{split}`", *(f"{share.mean():.0%}" for share in shares))
            assert not suite.unstable.any()

    row("Back end", "Scene", "Branches", "Count", "Median", "90%", "99%", "Worst")
    for backend, name in itertools.product(sys.argv[1:] or ("mjx", "warp"), simulators):
        suite = suites[name, "test"]
        errors = position_errors(suite, replay(built_in(name, backend), suite))
        for kind, values in zip(("free space", "contact"), errors, strict=True):
            quantiles = np.quantile(values, [0.5, 0.9, 0.99, 1])
            row(
                f"`{backend}`", f"`mjx-{name}`", kind, len(values), *(f"{q:.1e}" for q in quantiles)
            )
    for name in simulators:
        print(name, *np.unique(suites[name, "test"].contexts.phases, return_counts=True))


if __name__ == "__main__":
    if sys.argv[1:2] == ["gymnasium"]:
        check_gymnasium(*sys.argv[2:])
    else:
        main()
