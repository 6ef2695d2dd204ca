"""Branches of Gymnax games beside Gymnax's own vmapped steps, and the cost of whole suites.

    python benchmarks_perf/bench_jax_environments.py

Both sides take the same states, keys and actions, and return observations, rewards and ends.
Gymnax's side calls `step_env`, which is quicker than `step` because it never resets.
"""

import sys

import gymnax
import jax
import numpy as np
from timing import Ratio, hardware_line, print_ratios, print_table, time_once, time_rounds

from wamprobe_jax.bridges.environments.jax_adapters import from_jax_env
from wamprobe_jax.simulation.generated import GeneratedBenchmark

TARGETS = {"Breakout-MinAtar": 0.8, "SpaceInvaders-MinAtar": None}
CONTEXTS, BRANCHES, HORIZON = 2048, 8, 12


def vmapped_rollout(game, params):
    """[B] states, [B, H] keys and [B, H] actions to [B, H] steps."""

    def step(state, inputs):
        observation, state, reward, terminated, _ = game.step_env(
            inputs[0], state, inputs[1], params
        )
        return state, (observation, reward, terminated)

    return jax.jit(jax.vmap(lambda state, *inputs: jax.lax.scan(step, state, inputs)[1]))


def flat_inputs(moments, actions):
    """One environment for each branch, with the keys that our steps take."""
    times = moments.time[:, None] + np.arange(1, HORIZON + 1)
    keys = jax.vmap(jax.vmap(jax.random.fold_in, (None, 0)))(moments.key, times)
    state, keys = jax.tree.map(lambda x: np.repeat(x, BRANCHES, 0), (moments.state[0], keys))
    return jax.device_put((state, jax.random.wrap_key_data(keys), actions.reshape(-1, HORIZON)))


def measure(name):
    game, params = gymnax.make(name)
    env = from_jax_env(game, params=params)
    size = env.batch_size(BRANCHES, HORIZON)
    one, many = (GeneratedBenchmark(name, (env,), n, BRANCHES, HORIZON) for n in (size, CONTEXTS))
    cold, _ = time_once(lambda: list(one.chunks()))
    suite = next(one.chunks(snapshots=True))
    state = env.restore(suite.snapshots)
    inputs, theirs = flat_inputs(state.world, suite.actions), vmapped_rollout(game, params)
    state, actions = jax.device_put((state, suite.actions))

    def repeated(roll):
        def run():
            for _ in range(CONTEXTS // size):
                rolled = jax.block_until_ready(roll())
            return rolled

        return run

    ours, theirs, whole = time_rounds(
        {
            "ours": repeated(lambda: env.rollout(state, actions)),
            "theirs": repeated(lambda: theirs(*inputs)),
            "suite": lambda: sum(map(len, many.chunks())),
        }
    ).values()
    branches = (ours.result.states, ours.result.rewards, ours.result.terminated)
    for array, expected in zip(branches, theirs.result, strict=True):
        np.testing.assert_array_equal(array, expected.reshape(array.shape))
    steps = CONTEXTS * BRANCHES * HORIZON
    rates = (f"{steps / timing.seconds / 1e6:.2f} M steps/s" for timing in (theirs, ours, whole))
    row = (f"`{name}`", *rates, f"{CONTEXTS / whole.seconds:,.0f}", f"{cold:.1f} s")
    work = f"`{name}`, {steps:,} steps"
    return row, Ratio(work, "Gymnax, vmapped", ours.seconds, theirs.seconds, TARGETS[name])


def main() -> int:
    rows, ratios = zip(*map(measure, TARGETS), strict=True)
    print(hardware_line(("jax", "gymnax")), end="\n\n")
    header = ("Game", "Gymnax, vmapped", "Branches alone", "Whole suites, with starts")
    print_table((*header, "Contexts a second", "First chunk, with compilation"), rows)
    return 0 if print_ratios(ratios) else 1


if __name__ == "__main__":
    sys.exit(main())
