"""What the config of one of upstream's TD-MPC2 trainers says of the model and of its training."""

import dataclasses
from typing import NamedTuple

from wamprobe_jax.bridges.stable_worldmodel.checkpoint import Checkpoint
from wamprobe_jax.bridges.stable_worldmodel.control_tasks import DOMAINS, TASKS
from wamprobe_jax.bridges.stable_worldmodel.environment_names import (
    PUSHT,
    TWO_ROOM,
    environment_named,
)
from wamprobe_jax.core.errors import InputError

# Where each of upstream's vectors lies in an environment's state, if it is not all of it.
_COLUMNS: dict[str, dict[str, tuple[int, ...]]] = {
    PUSHT: {"proprio": (0, 1, 2, 3), "state": (4, 5, 6, 7, 8, 9, 10)},
    TWO_ROOM: {"proprio": (0, 1), "state": (0, 1)},
}


class Training(NamedTuple):
    """What a config says of the training. `checkpoint` has the model's own `cfg` as its config."""

    checkpoint: Checkpoint
    encoding: tuple[str, ...]
    is_online: bool
    """The online trainer feeds raw observations, where the offline one z-scores them."""
    goal_key: str | None
    """The input that has a goal appended. A config of the model alone does not say."""
    dataset_name: str


def read_training(checkpoint: Checkpoint) -> Training:
    """Read a trainer's whole config, its `model`, or that one's `cfg`."""
    whole = config = checkpoint.config
    for key in ("model", "cfg"):
        config = config[key] if isinstance(config.get(key), dict) else config
    checkpoint = dataclasses.replace(checkpoint, config=config)
    checkpoint.size("action_dim")
    encoding = config["wm"].get("encoding") if isinstance(config.get("wm"), dict) else None
    if not encoding or not isinstance(encoding, dict):
        raise InputError(f"{checkpoint.config_file} must name the model's inputs in wm.encoding.")
    goal_key = whole.get("goal_obs_key")
    if goal_key is not None and (goal_key == "pixels" or goal_key not in list(encoding)):
        raise InputError(
            f"{checkpoint.config_file} has goal_obs_key: {goal_key!r}, which is no vector among "
            f"its inputs {list(encoding)}."
        )
    is_online = "enc_lr_scale" in config and not whole.keys() & {"dataset_name", "trainer"}
    name = str(whole.get("dataset_name") or "")
    return Training(checkpoint, tuple(encoding), is_online, goal_key, name)


def _upstream_environment(trained_on: tuple[str, ...]) -> str:
    """The one environment of upstream's that the model was trained on, or else ""."""
    is_upstreams = len(trained_on) == 1 and trained_on[0].startswith(("swm:", "swm/"))
    return (environment_named(trained_on[0]) or "") if is_upstreams else ""


def control_rate(trained_on: tuple[str, ...]) -> float | None:
    """The control rate of the dm_control task that the model was trained on, if it was.

    Declaring it refuses `dmc:` tasks, which look alike but do not repeat their actions.
    """
    name = _upstream_environment(trained_on).removeprefix("swm:")
    return float(DOMAINS[TASKS[name][0]].control_rate) if name in TASKS else None


def usual_columns(trained_on: tuple[str, ...]) -> dict[str, tuple[int, ...]]:
    """By input, the columns of the environment's state that it was."""
    return _COLUMNS.get(_upstream_environment(trained_on), {})
