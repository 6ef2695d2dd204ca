"""Repeats the four-scene pilot that WAMProbe published, as a check on an installation."""

import itertools
from typing import NamedTuple

import numpy as np

from wamprobe_jax.bridges.libero.processes import Workers
from wamprobe_jax.bridges.libero.tasks import TASKS, SceneSpec


class Figures(NamedTuple):
    """Metres: the mean distance between final effector positions, and the no-op's drift."""

    separation: float
    drift: float


class Pilot(NamedTuple):
    scene: SceneSpec
    seed: int
    published: Figures


TOLERANCE = 1e-6
_LONG = "LIVING_ROOM_SCENE2_put_both_the_alphabet_soup_and_the_tomato_sauce_in_the_basket"
# Task 0 of each suite. The figures are from github.com/myheart521/WAMProbe, commit d595a30.
PILOTS = (
    Pilot(TASKS["bowl-on-plate"].scene, 42, Figures(0.0395948672, 2.4671e-5)),
    Pilot(TASKS["soup-in-basket"].scene, 43, Figures(0.0395780989, 7.6231e-5)),
    Pilot(
        SceneSpec("libero_goal", "open_the_middle_drawer_of_the_cabinet"),
        44,
        Figures(0.0395915193, 3.4030e-5),
    ),
    Pilot(SceneSpec("libero_10", _LONG), 45, Figures(0.0396258596, 6.0539e-5)),
)


def repeat(workers: Workers, pilot: Pilot) -> Figures:
    """Settle for 30 steps, then run 8 steps of no-op, +X, -X and closing the gripper."""
    snapshot = workers.call(pilot.scene, "start", seed=pilot.seed, initial_state=0, settle=30)
    actions = np.zeros((4, 8, 7))
    actions[:, :, 0] = [[0.0], [0.5], [-0.5], [0.0]]
    actions[:, :, 6] = [[-1.0], [-1.0], [-1.0], [1.0]]
    calls = ({"snapshot": snapshot, "actions": branch} for branch in actions)
    paths = [run["libero_effector"] for run in workers.map(pilot.scene, "rollout", calls)]
    apart = [np.linalg.norm(a[-1] - b[-1]) for a, b in itertools.combinations(paths, 2)]
    return Figures(float(np.mean(apart)), float(np.linalg.norm(paths[0][-1] - paths[0][0])))
