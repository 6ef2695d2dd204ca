"""The dm_control tasks that stable-worldmodel wraps, on which TD-MPC2 is trained."""

import re
from typing import NamedTuple

from wamprobe_jax.core.errors import unknown_name


class Domain(NamedTuple):
    control_rate: float
    """In Hz, with each action repeated twice."""
    tasks: tuple[str, ...]
    """The first is the default. Upstream's wrapper takes a `task` only if there are several."""


DOMAINS = {
    "acrobot": Domain(50, ("swingup_sparse",)),
    "ball_in_cup": Domain(25, ("catch",)),
    "cartpole": Domain(50, ("swingup_sparse",)),
    "cheetah": Domain(
        50,
        (
            *("run", "run-backward", "run-front", "run-back", "stand-front", "stand-back"),
            *("jump", "lie-down", "legs-up", "flip", "flip-backward"),
        ),
    ),
    "finger": Domain(25, ("turn_hard", "turn_easy", "spin")),
    "hopper": Domain(25, ("hop", "stand", "hop-backward", "flip", "flip-backward")),
    "humanoid": Domain(20, ("walk", "stand", "run")),
    "manipulator": Domain(50, ("bring_ball",)),
    "pendulum": Domain(25, ("swingup",)),
    "quadruped": Domain(25, ("walk", "run")),
    "reacher": Domain(25, ("hard", "easy", "qpos_match")),
    "walker": Domain(
        20, ("walk", "stand", "run", "walk-backward", "arabesque", "lie_down", "legs_up", "flip")
    ),
}
TASKS = {f"{name}-{task}": (name, task) for name, own in DOMAINS.items() for task in own.tasks}


def stem(domain: str) -> str:
    """How upstream's id of a domain, and the name of its class, begin."""
    return f"{domain.title().replace('_', '')}DMControl"


def _words(text: str) -> str:
    return f" {' '.join(re.findall('[a-z]+', text.lower()))} "


def exact_task(name: str) -> str:
    """The key of TASKS that `name` spells, with either `-` or `_`."""
    for known in TASKS:
        if known.replace("_", "-") == name.lower().replace("_", "-"):
            return known
    raise unknown_name("dm_control task of stable-worldmodel", name, TASKS)


def task_in(text: str) -> str | None:
    """The key of TASKS that the name of a dataset or of a run's folder holds.

    >>> task_in("dmc/cheetah_run-backward_expert"), task_in("walker"), task_in("tdmpc2_output")
    ('cheetah-run-backward', None, None)

    Upstream's trainer calls its cartpole `balance`, but swings it up with a sparse reward.

    >>> task_in("cartpole_balance")
    'cartpole-swingup_sparse'
    """
    found = [
        name
        for name, (domain, _) in TASKS.items()
        if _words(name if len(DOMAINS[domain].tasks) > 1 else domain) in _words(text)
    ]
    return max(found, key=len, default=None)
