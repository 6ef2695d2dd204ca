"""stable-worldmodel's wrapper of a dm_control task, as its online trainer makes it."""

from typing import Any

import gymnasium

from wamprobe_jax.bridges.stable_worldmodel.control_tasks import DOMAINS, TASKS, stem
from wamprobe_jax.bridges.stable_worldmodel.upstream import upstream_environment


def make(name: str) -> gymnasium.Env[Any, Any]:
    """The task with this key of TASKS. It repeats each action, and flattens the observation."""
    domain, task = TASKS[name]
    extras = "stable-worldmodel,dm-control"
    module = upstream_environment(f"dmcontrol.{domain}", name=domain, extras=extras)
    wrapper = getattr(module, f"{stem(domain)}Wrapper")
    env = wrapper(**({"task": task} if len(DOMAINS[domain].tasks) > 1 else {}))
    env.render_mode, env.dt = "rgb_array", env.dmc_env.control_timestep() * env.action_repeat
    # It never truncates, and past its time limit dm_control would reset within a step.
    return gymnasium.wrappers.TimeLimit(env, int(env.dmc_env._step_limit / env.action_repeat))
