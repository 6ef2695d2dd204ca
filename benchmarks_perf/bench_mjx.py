"""Branch steps per second of `mjx-push` on both back ends, beside MuJoCo used directly.

    python benchmarks_perf/bench_mjx.py [--full]

A branch step is one control step of one branch: 20 physics steps. To finish in minutes on a CPU,
large batches run fewer steps and MJX, which compiles for each size, runs three sizes once each.
`--full` runs 12 steps and five sizes on both, for an accelerator.
"""

import argparse
import sys

import jax
import mujoco
import mujoco.rollout
import numpy as np
from timing import Ratio, hardware_line, print_ratios, print_table, time_once, time_rounds

from wamprobe_jax.mjx_branches.benchmarks import built_in
from wamprobe_jax.mjx_branches.models import INTEGRATION, state_columns
from wamprobe_jax.mjx_branches.scene import Scene, State
from wamprobe_jax.mjx_branches.simulator import MujocoSimulator
from wamprobe_jax.simulation.generated import GeneratedBenchmark

SIZES = (64, 256, 1024, 4096, 16_384)
BRANCHES, HORIZON = 8, 12
LOOP_CONTEXTS = 8
SPEED = 0.3
"""push.yaml turns an action into a control by this factor."""


def bare_rollout(scene: Scene, state: State, actions: np.ndarray, threads: int):
    """A call of `mujoco.rollout` alone, with its inputs, outputs and threads made beforehand."""
    model, (contexts, branches, horizon, _) = scene.model, actions.shape
    models = [scene.compiled.models[v] for v in np.repeat(state.variant, branches)]
    size = mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_FULLPHYSICS)
    first = np.repeat(state.physics[:, :size], branches, axis=0)
    controls = SPEED * actions.astype(np.float64).reshape(contexts * branches, horizon, -1)
    controls = np.repeat(controls, scene.substeps, axis=1)
    rows = np.empty((*controls.shape[:2], size))
    datas = [mujoco.MjData(model) for _ in range(threads)]
    pool = mujoco.rollout.Rollout(nthread=threads)

    def call() -> np.ndarray:
        pool.rollout(models, datas, first, controls, state=rows)
        return rows[:, scene.substeps - 1 :: scene.substeps]

    return call


def plain_loop(scene: Scene, state: State, actions: np.ndarray) -> np.ndarray:
    """Restore and step one branch at a time, as a script would."""
    data = mujoco.MjData(scene.model)
    positions = np.empty((*actions.shape[:3], scene.model.nq))
    for context, branch in np.ndindex(actions.shape[:2]):
        model = scene.compiled.models[state.variant[context]]
        mujoco.mj_setState(model, data, state.physics[context], INTEGRATION)
        for step, action in enumerate(actions[context, branch].astype(np.float64)):
            data.ctrl[:] = SPEED * action
            mujoco.mj_step(model, data, nstep=scene.substeps)
            positions[context, branch, step] = data.qpos
    return positions


def time_c(c: MujocoSimulator, state: State, actions: np.ndarray) -> tuple[Ratio, float]:
    """Ours beside the bare call, and the plain loop's rate. All three must agree exactly."""
    scene, few = c.scene, State(*(leaf[:LOOP_CONTEXTS] for leaf in state))
    calls = {
        "ours": lambda: c.rollout(state, actions).poses[..., : scene.model.nq],
        "bare": bare_rollout(scene, state, actions, c.engine.threads),
        "loop": lambda: plain_loop(scene, few, actions[:LOOP_CONTEXTS]),
    }
    rounds = 15 if len(actions) * BRANCHES < 1024 else 3
    ours, bare, loop = time_rounds(calls, rounds=rounds, settle=0.05).values()
    positions = bare.result[..., state_columns(scene.model, "qpos")].reshape(ours.result.shape)
    np.testing.assert_array_equal(ours.result, positions.astype(np.float32))
    np.testing.assert_array_equal(ours.result[:LOOP_CONTEXTS], loop.result.astype(np.float32))
    work = f"{len(actions) * BRANCHES:,} branches on C"
    ratio = Ratio(work, "bare mujoco.rollout", ours.seconds, bare.seconds, target=0.8)
    return ratio, loop.result[..., 0].size / loop.seconds


def time_mjx(
    mjx: MujocoSimulator, c: MujocoSimulator, state: State, actions: np.ndarray
) -> tuple[float, float]:
    """Seconds to compile and to run."""
    inputs = jax.device_put((mjx.restore(c.snapshot(state)), actions))
    compiling, program = time_once(lambda: jax.jit(mjx.rollout).lower(*inputs).compile())
    running, rolled = time_once(lambda: program(*inputs))
    # Contact amplifies float32 rounding in a few branches, so compare the typical one.
    few = State(*(leaf[:LOOP_CONTEXTS] for leaf in state))
    error = np.abs(rolled.states[:LOOP_CONTEXTS] - c.rollout(few, actions[:LOOP_CONTEXTS]).states)
    assert np.median(error.max((2, 3))) < 1e-4
    return compiling, running


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    full = parser.parse_args().full
    c, mjx = built_in("push", "c"), built_in("push", "mjx")
    suite = next(GeneratedBenchmark("push", (c,), 32, BRANCHES, HORIZON).chunks(snapshots=True))
    print(hardware_line(("jax", "mujoco", "mujoco-mjx")), end="\n\n")

    ratios, rows = [], []
    for size in SIZES:
        picked = suite.take(np.arange(size // BRANCHES) % len(suite))
        state = c.restore(picked.snapshots)
        steps = HORIZON if full else min(HORIZON, max(1, 4096 // size))
        ratio, loop_rate = time_c(c, state, picked.actions[:, :, :steps])
        ratios.append(ratio)
        rates = size * steps / ratio.ours, size * steps / ratio.theirs, loop_rate
        on_mjx = ("", "", "")
        if full or size in SIZES[::2]:
            mjx_steps = HORIZON if full else max(1, 256 // size)
            compiling, running = time_mjx(mjx, c, state, picked.actions[:, :, :mjx_steps])
            on_mjx = (str(mjx_steps), f"{size * mjx_steps / running:,.0f}", f"{compiling:.0f} s")
        rows.append((f"{size:,}", steps, *(f"{rate:,.0f}" for rate in rates), *on_mjx))
        print(*rows[-1], file=sys.stderr)

    print("Branch steps per second. The plain loop runs the first 64 branches.\n")
    header = ("Branches", "Steps", "C", "Bare mujoco.rollout", "Plain loop")
    print_table((*header, "MJX steps", "MJX", "MJX compile"), rows)
    return 0 if print_ratios(ratios) else 1


if __name__ == "__main__":
    sys.exit(main())
