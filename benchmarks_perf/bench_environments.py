"""Hopper's branches on host workers, beside a plain loop of `set_state` and `step`.

python benchmarks_perf/bench_environments.py
"""

import argparse
import sys

import gymnasium
import numpy as np
from timing import Ratio, hardware_line, print_ratios, time_once, time_rounds

import wamprobe_jax as wp
from wamprobe_jax.simulation.contexts import world_keys

NAME, BRANCHES, TARGET = "Hopper-v5", 8, 1.5


def plain_starts(env, ways):
    """`qpos` and `qvel` after each reset seed and its actions."""
    starts = []
    for seed, actions, _ in ways:
        env.reset(seed=seed)
        for action in actions:
            env.step(action)
        starts.append((env.data.qpos.copy(), env.data.qvel.copy()))
    return starts


def plain_branches(env, starts, actions):
    """It has no wrappers, checks nothing, and stops where an episode ends, as ours does."""
    states = np.zeros((*actions.shape[:3], *env.observation_space.shape), np.float32)
    rewards = np.zeros(actions.shape[:3])
    for n, k in np.ndindex(actions.shape[:2]):
        env.set_state(*starts[n])
        for step, action in enumerate(actions[n, k]):
            states[n, k, step], rewards[n, k, step], terminated, _, _ = env.step(action)
            if terminated:
                break
    return states, rewards


def plain_episodes(env, count):
    """What choosing starts takes in a plain loop: whole episodes, with each state kept."""
    for seed in range(count):
        env.reset(seed=seed)
        states, terminated = [], False
        while not terminated:
            states.append((env.data.qpos.copy(), env.data.qvel.copy()))
            terminated = env.step(env.np_random.uniform(-1, 1, 3))[2]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contexts", type=int, default=256)
    parser.add_argument("--horizon", type=int, default=25)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print(hardware_line(("jax", "gymnasium", "mujoco")), end="\n\n")
    making, env = time_once(lambda: wp.from_gymnasium(NAME))
    theirs, numbers = gymnasium.make(NAME).unwrapped, np.arange(options.contexts)
    sizes = {"contexts": options.contexts, "branches": BRANCHES, "horizon": options.horizon}
    suite = wp.suite(env, **sizes)
    ways = [env.lead_up(name) for name in suite.contexts.ids]
    starts = plain_starts(theirs, ways)
    keys = world_keys(env.task, "test", numbers, 0)[:, :2]
    state = env.starts(keys, "test", numbers, options.horizon).state
    calls = {
        "ours": lambda: env.rollout(state, suite.actions),
        "plain": lambda: plain_branches(theirs, starts, suite.actions),
        "suite": lambda: wp.suite(env, **sizes),
        "episodes": lambda: plain_episodes(theirs, options.contexts),
    }
    ours, plain, whole, episodes = time_rounds(calls, rounds=options.rounds).values()
    # `set_state` leaves the solver's warm start as it was, which moves the last digits.
    valid, (states, rewards) = suite.valid, plain.result
    np.testing.assert_allclose(ours.result.states[valid], states[valid], atol=1e-5)
    np.testing.assert_allclose(ours.result.rewards, rewards, atol=1e-5)
    np.testing.assert_array_equal(ours.result.states[valid], whole.result.futures[valid])
    branches = f"{options.contexts * BRANCHES:,} Hopper branches of {options.horizon} steps"
    beside = "a loop of set_state and step"
    both = plain.seconds + episodes.seconds
    is_met = print_ratios(
        [
            Ratio(branches, beside, ours.seconds, plain.seconds, TARGET),
            Ratio("wp.suite: those, and their episodes", "the same loop", whole.seconds, both),
        ]
    )
    print(f"Starting the workers and testing the restore took {making:.2g} s, once.")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
