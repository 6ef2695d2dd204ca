"""Steps a second of each arcade game, with pong and breakout beside Gymnax's.

    python benchmarks_perf/bench_arcade.py [GAME ...]

Both sides run one vmapped scan from new games under random actions. Gymnax's calls `step_env`,
which never resets, with keys that were split beforehand. Its observations are grids, and wider than
our tables, so both sides are also timed with the rules alone: rewards and ends, and no observation.
"""

import sys

import gymnax
import jax
import numpy as np
from timing import Ratio, hardware_line, print_ratios, print_table, time_rounds

from wamprobe_jax.catalog.benchmarks import ARCADE_GAMES
from wamprobe_jax.toysim.arcade.games import load_game

PEERS = {"pong": "Pong-misc", "breakout": "Breakout-MinAtar"}
BATCH, HORIZON, REPEATS = 1024, 32, 4
STEPS = BATCH * HORIZON * REPEATS
FORMS = {"with observations": slice(None), "rules alone": slice(1, None)}


def scanned(step, states, inputs, kept):
    """A call that takes `STEPS` steps, and stores the `kept` of (observation, reward, end)."""

    def advance(state, action):
        state, *outputs = step(state, action)
        return state, outputs[kept]

    roll = jax.jit(lambda *arrays: jax.lax.scan(jax.vmap(advance), *arrays)[1])

    def run():
        for _ in range(REPEATS):
            jax.block_until_ready(roll(states, inputs))

    return run


def ours(name):
    game = load_game(name)

    def step(state, action):
        state, reward, terminated = game.step(state, action)
        return state, game.observe(state), reward, terminated

    states = jax.jit(jax.vmap(game.first_moment))(jax.random.split(jax.random.key(0), BATCH))
    actions = np.random.default_rng(0).integers(len(game.buttons), size=(HORIZON, BATCH, 1))
    return step, states, jax.device_put(actions)


def theirs(name):
    game, params = gymnax.make(name)

    def step(state, inputs):
        observation, state, reward, terminated, _ = game.step_env(
            inputs[0], state, inputs[1], params
        )
        return state, observation, reward, terminated

    keys = jax.random.split(jax.random.key(0), (HORIZON, BATCH))
    states = jax.jit(jax.vmap(lambda key: game.reset_env(key, params)[1]))(keys[0])
    actions = np.random.default_rng(0).integers(game.num_actions, size=(HORIZON, BATCH))
    return step, states, (keys, jax.device_put(actions))


def measure(name):
    sides = {"ours": ours(name)} | ({"theirs": theirs(PEERS[name])} if name in PEERS else {})
    calls = {
        (who, form): scanned(*side, kept)
        for who, side in sides.items()
        for form, kept in FORMS.items()
    }
    times = {
        key: timing.seconds for key, timing in time_rounds(calls, rounds=5, settle=0.02).items()
    }
    rates = (f"{STEPS / times['ours', form] / 1e6:.1f} M" for form in FORMS)
    ratios = [
        Ratio(
            f"`arcade-{name}`, {form}",
            f"Gymnax's `{PEERS[name]}`",
            times["ours", form],
            times["theirs", form],
            1,
        )
        for form in FORMS
        if name in PEERS
    ]
    return (f"`arcade-{name}`", load_game(name).task.layout.size, *rates), ratios


def main() -> int:
    rows, ratios = zip(*map(measure, sys.argv[1:] or ARCADE_GAMES), strict=True)
    print(hardware_line(("jax", "gymnax")), end="\n\n")
    print_table(
        ("Game", "Numbers in a state", *(f"Steps a second, {form}" for form in FORMS)), rows
    )
    return 0 if print_ratios([ratio for of_game in ratios for ratio in of_game]) else 1


if __name__ == "__main__":
    sys.exit(main())
