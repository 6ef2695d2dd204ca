"""Rollouts of `blockpush` beside the same physics in NumPy, and the cost of whole suites.

    python benchmarks_perf/bench_rollout.py

Every side takes [N, K, H, A] actions and returns [N, K, H, D] states, one default chunk at a time.
"""

import sys

import jax
import numpy as np
from timing import Ratio, hardware_line, print_ratios, print_table, time_once, time_rounds

from wamprobe_jax.simulation.generated import GeneratedBenchmark
from wamprobe_jax.simulation.rollout import WorldSimulator
from wamprobe_jax.toysim.base import GAIN
from wamprobe_jax.toysim.blockpush import BlockPush
from wamprobe_jax.toysim.renderer import EFFECTOR_RADIUS

CHUNKS = 20
CHUNK = 1024


def step_rows(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """One step of [B, D] states, as NumPy is usually written."""
    effector, block = states[:, 0:2], states[:, 2:4]
    reach, friction = states[:, 6:7] + EFFECTOR_RADIUS, states[:, 7:8]
    moved = np.clip(effector + GAIN * np.clip(actions, -1, 1), 0, 1)
    normal = (block - effector) / np.linalg.norm(block - effector, axis=1, keepdims=True)
    tangent = np.stack([-normal[:, 1], normal[:, 0]], axis=1)
    depth = reach - np.linalg.norm(block - moved, axis=1, keepdims=True)
    sideways = ((moved - effector) * tangent).sum(axis=1, keepdims=True)
    drag = np.clip(sideways, -friction * depth, friction * depth)
    away = block - moved + normal * depth + tangent * drag
    touching = moved + away * (reach / np.linalg.norm(away, axis=1, keepdims=True))
    return np.concatenate([moved, np.where(depth > 0, touching, block), states[:, 4:]], axis=1)


def rollout_rows(initial: np.ndarray, actions: np.ndarray) -> np.ndarray:
    contexts, branches, horizon, _ = actions.shape
    states = np.repeat(initial, branches, axis=0)
    futures = np.empty((len(states), horizon, states.shape[1]), np.float32)
    for step in range(horizon):
        futures[:, step] = states = step_rows(states, actions[:, :, step].reshape(-1, 2))
    return futures.reshape(contexts, branches, horizon, -1)


def rollout_columns(initial: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """NumPy's best layout: one contiguous array for each coordinate, with the batch last."""
    contexts, branches, horizon, _ = actions.shape
    start = np.repeat(initial.T, branches, axis=1)
    x, y, block_x, block_y, _, _, radius, friction = start
    reach = radius + EFFECTOR_RADIUS
    moves = GAIN * np.clip(actions.reshape(-1, horizon, 2).transpose(1, 2, 0).copy(), -1, 1)
    futures = np.empty((horizon, *start.shape), np.float32)
    futures[:, 4:] = start[4:]
    for step, (move_x, move_y) in enumerate(moves):
        new_x, new_y = np.clip(x + move_x, 0, 1), np.clip(y + move_y, 0, 1)
        normal_x, normal_y = block_x - x, block_y - y
        shrink = 1 / np.sqrt(normal_x * normal_x + normal_y * normal_y)
        normal_x *= shrink
        normal_y *= shrink
        away_x, away_y = block_x - new_x, block_y - new_y
        depth = reach - np.sqrt(away_x * away_x + away_y * away_y)
        limit = friction * depth
        sideways = (new_y - y) * normal_x - (new_x - x) * normal_y
        drag = np.minimum(np.maximum(sideways, -limit), limit)
        away_x += normal_x * depth - normal_y * drag
        away_y += normal_y * depth + normal_x * drag
        stretch, touches = reach / np.sqrt(away_x * away_x + away_y * away_y), depth > 0
        block_x = np.where(touches, new_x + away_x * stretch, block_x)
        block_y = np.where(touches, new_y + away_y * stretch, block_y)
        x, y = new_x, new_y
        for column, values in enumerate((x, y, block_x, block_y)):
            futures[step, column] = values
    return futures.transpose(2, 0, 1).copy().reshape(contexts, branches, horizon, -1)


def main() -> int:
    simulator = WorldSimulator(BlockPush())
    jax.devices()
    one, many = (GeneratedBenchmark("blockpush", (simulator,), n * CHUNK) for n in (1, CHUNKS))
    cold, _ = time_once(lambda: list(one.chunks()))
    suite = next(one.chunks(snapshots=True))
    state, initial, actions = simulator.restore(suite.snapshots), suite.initial, suite.actions

    def repeated(roll):
        def run():
            for _ in range(CHUNKS):
                futures = np.asarray(roll())
            return futures

        return run

    # No rollout can be quicker than writing its answer.
    fill = jax.jit(lambda start: jax.numpy.broadcast_to(start[:, None, None], suite.futures.shape))
    timings = time_rounds(
        {
            "ours": repeated(lambda: simulator.rollout(state, actions).states),
            "NumPy, [N, D] states": repeated(lambda: rollout_rows(initial, actions)),
            "NumPy, best layout": repeated(lambda: rollout_columns(initial, actions)),
            "limit": repeated(lambda: fill(initial)),
            "suite": lambda: sum(map(len, many.chunks())),
        }
    )
    ours, whole, limit = map(timings.pop, ("ours", "suite", "limit"))
    for theirs in timings.values():
        # Pushing a disc is unstable, so float32 rounding grows over the steps.
        np.testing.assert_allclose(ours.result, theirs.result, atol=1e-4)

    print(hardware_line(("jax", "numpy")), end="\n\n")
    steps = CHUNKS * suite.valid.size
    print_table(
        (
            "First chunk, with compilation",
            "Whole suites, warm",
            "Rollout alone",
            "Its limit: only writing the states",
        ),
        [
            (
                f"{cold:.2f} s",
                f"{whole.result / whole.seconds:,.0f} contexts/s",
                f"{steps / ours.seconds / 1e6:.1f} M steps/s",
                f"{steps / limit.seconds / 1e6:.0f} M steps/s, of which it reaches "
                f"{limit.seconds / ours.seconds:.0%}",
            )
        ],
    )
    ratios = [
        Ratio(f"`blockpush`, {steps:,} steps", name, ours.seconds, theirs.seconds, target)
        for (name, theirs), target in zip(timings.items(), (10, 2), strict=True)
    ]
    return 0 if print_ratios(ratios) else 1


if __name__ == "__main__":
    sys.exit(main())
