"""A task of the DeepMind Control Suite as a Gymnasium environment."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from wamprobe_jax.core.errors import unknown_name


class ControlSuite(gymnasium.Env):
    """A dm_control task behind Gymnasium's interface.

    `reset(seed=s)` is `suite.load(..., task_kwargs={"random": s}).reset()`.
    """

    def __init__(self, domain: str, task: str, keywords: Mapping[str, Any], render: Any) -> None:
        from dm_control import suite
        from dm_control.rl.control import PhysicsError

        self._diverged = PhysicsError
        if domain not in suite.TASKS_BY_DOMAIN:
            raise unknown_name("dm_control domain", domain, suite.TASKS_BY_DOMAIN)
        if task not in suite.TASKS_BY_DOMAIN[domain]:
            raise unknown_name(f"task of {domain}", task, suite.TASKS_BY_DOMAIN[domain])
        keywords = {**keywords, "task_kwargs": {"random": 0, **keywords.get("task_kwargs", {})}}
        self._camera = keywords.pop("camera_id", 0)
        self._size = (render, render) if isinstance(render, int) else render
        self._env = env = suite.load(domain, task, **keywords)
        self.render_mode, self.dt = "rgb_array" if render else None, env.control_timestep()
        self._max_episode_steps = int(np.ceil(min(env._step_limit, 2**62)))
        action, observed = env.action_spec(), env.observation_spec()
        self.action_space = spaces.Box(action.minimum, action.maximum, action.shape, np.float64)
        self.observation_space = spaces.Dict(
            [
                (key, spaces.Box(-np.inf, np.inf, spec.shape, float))
                for key, spec in observed.items()
            ]
        )

    @property
    def model(self) -> Any:
        return self._env.physics.model

    @property
    def data(self) -> Any:
        return self._env.physics.data

    @property
    def _elapsed_steps(self) -> int:
        return self._env._step_count

    @_elapsed_steps.setter
    def _elapsed_steps(self, steps: int) -> None:
        self._env._step_count = steps

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._env.task.random.seed(seed)
        return self._env.reset().observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        try:
            step = self._env.step(action)
        except self._diverged:
            parts = self._env.observation_spec().items()
            return (
                {key: np.full(spec.shape, np.nan) for key, spec in parts},
                np.nan,
                True,
                False,
                {},
            )
        terminated = step.last() and step.discount == 0
        return step.observation, step.reward, terminated, step.last() and not terminated, {}

    def render(self) -> Any:
        return self._env.physics.render(*self._size, camera_id=self._camera)

    def set_state(self, qpos: np.ndarray, qvel: np.ndarray) -> None:
        self.data.qpos[:], self.data.qvel[:] = qpos, qvel
        self._env.physics.after_reset()

    def _get_obs(self) -> Any:
        return self._env.task.get_observation(self._env.physics)
