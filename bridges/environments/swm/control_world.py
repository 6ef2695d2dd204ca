"""stable-worldmodel's wrapper of a dm_control task, as its online trainer makes it."""

from typing import Any

import gymnasium

from wamprobe_jax.bridges.stable_worldmodel.control_tasks import DOMAINS, TASKS, stem
from wamprobe_jax.bridges.stable_worldmodel.upstream import upstream
from wamprobe_jax.core.errors import MissingExtraError


def make(name: str) -> gymnasium.Env[Any, Any]:
    """The task with this key of TASKS. It repeats each action, and flattens the observation."""
    domain, task = TASKS[name]
    try:
        module = upstream(f"envs.dmcontrol.{domain}")
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"stable-worldmodel's {domain} needs the module {error.name}. "
            'In the wamprobe-jax checkout, run: pip install ".[stable-worldmodel,dm-control]"'
        ) from error
    wrapper = getattr(module, f"{stem(domain)}Wrapper")
    env = wrapper(**({"task": task} if len(DOMAINS[domain].tasks) > 1 else {}))
    env.render_mode, env.dt = "rgb_array", env.dmc_env.control_timestep() * env.action_repeat
    # It never truncates, and past its time limit dm_control would reset within a step.
    return gymnasium.wrappers.TimeLimit(env, int(env.dmc_env._step_limit / env.action_repeat))
