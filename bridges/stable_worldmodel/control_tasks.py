"""The dm_control tasks that stable-worldmodel wraps, on which TD-MPC2 is trained."""

from typing import NamedTuple

from wamprobe_jax.core.errors import unknown_name


class Domain(NamedTuple):
    """A dm_control domain as upstream wraps it."""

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
TASKS = {
    f"{name}-{task}": (name, task) for name, domain in DOMAINS.items() for task in domain.tasks
}


def stem(domain: str) -> str:
    """How upstream's id of a domain, and the name of its class, begin."""
    return f"{domain.title().replace('_', '')}DMControl"


def exact_task(name: str) -> str:
    """The key of TASKS that `name` spells, with either `-` or `_`."""
    for known in TASKS:
        if known.replace("_", "-") == name.lower().replace("_", "-"):
            return known
    raise unknown_name("dm_control task of stable-worldmodel", name, TASKS)
