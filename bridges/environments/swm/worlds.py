"""stable-worldmodel's environments as the workers step them.

Upstream ends an episode at a target that no frame shows, and replaces that target when it
evaluates. Here reaching it sets the flag `success`, which then stays set, and the episode goes on.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np

from wamprobe_jax.bridges.stable_worldmodel.upstream import upstream_environment

IMAGE_SIZE = 224


class _World(gymnasium.Env[Any, Any]):
    """Holds upstream's environment as `world`, and passes on its observations and frames."""

    render_mode = "rgb_array"
    module: ClassVar[str]
    entry: ClassVar[str]
    defaults: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, **keywords: Any) -> None:
        name = type(self).__name__
        module = upstream_environment(self.module, name=name, extras="swm-environments")
        self.world = getattr(module, self.entry)(**{**self.defaults, **keywords})
        self.has_succeeded = False
        self.reset(seed=0)  # The cube knows its spaces only once it is compiled.
        self.observation_space = self.world.observation_space
        self.action_space = self.world.action_space

    def _reset(self, seed: int | None) -> None:
        self.world.reset(seed=seed)

    def _get_obs(self) -> Any:
        return self.world._get_obs()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._reset(seed)
        self.has_succeeded = False
        return self._get_obs(), {}

    def _step(self, action: Any) -> tuple[float, bool]:
        """The reward, and whether the target is reached."""
        return self.world.step(action)[1:3]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward, is_reached = self._step(action)
        self.has_succeeded |= bool(is_reached)
        return self._get_obs(), float(reward), False, False, {"success": self.has_succeeded}

    def render(self) -> Any:
        return self.world.render()

    def close(self) -> None:
        self.world.close()


class TwoRoom(_World):
    module, entry, control_hz = "two_room.env", "TwoRoomEnv", 10

    def _reset(self, seed: int | None) -> None:
        import torch

        torch.set_num_threads(1)  # It steps and draws in PyTorch, and each core has a worker.
        super()._reset(seed)

    def _get_obs(self) -> np.ndarray:
        return self.world._get_obs().numpy()

    def _step(self, action: Any) -> tuple[float, bool]:
        # Its own reward is always 0, which would rank no branch above another.
        _, _, is_reached, _, info = self.world.step(action)
        return -info["distance_to_target"] / IMAGE_SIZE, is_reached

    def set_state(self, observation: np.ndarray) -> None:
        self.world._set_state(observation[:2])
        self.world._set_goal_state(observation[2:4])


class PushT(_World):
    module, entry, control_hz = "pusht.env", "PushT", 10

    def _get_obs(self) -> dict[str, np.ndarray]:
        state = self.world._get_obs()
        return {"proprio": state[[0, 1, 5, 6]], "state": state}

    def set_state(self, state: np.ndarray) -> None:
        """Set a logged state, without the step of physics that upstream's own setter takes."""
        agent, block, values = self.world.agent, self.world.block, state.tolist()
        agent.position, agent.velocity = values[:2], values[5:] or (0, 0)
        block.angle = values[4]  # First, since it turns about its centre of mass.
        block.position, block.velocity, block.angular_velocity = values[2:4], (0, 0), 0
        for body in (agent, block):
            self.world.space.reindex_shapes_for_body(body)


class Reacher(_World):
    module, entry, control_hz = "dmcontrol.reacher", "ReacherDMControlWrapper", 25

    def _get_obs(self) -> np.ndarray:
        inner = self.world.dmc_env
        return self.world._obs_to_array(inner.task.get_observation(inner.physics))

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Set a logged state. The target is not a joint, so it follows from the logged offset."""
        physics = self.world.dmc_env.physics
        self.world.set_state(state["qpos"], state["qvel"])
        finger = physics.named.data.geom_xpos["finger", :2]
        physics.named.model.geom_pos["target", :2] = finger + state["observation"][2:4]
        physics.forward()


def _unchanged(scene: Any) -> Any:
    return scene


class Cube(_World):
    module, entry, control_hz = "ogbench.cube_env", "CubeEnv", 20
    defaults: ClassVar[Mapping[str, Any]] = {
        "env_type": "single",
        "mode": "data_collection",
        "visualize_info": False,
        "terminate_at_goal": False,
        "height": IMAGE_SIZE,
        "width": IMAGE_SIZE,
    }

    def _reset(self, seed: int | None) -> None:
        """Reset with draws from our own generator, since upstream's reset drops the seed."""
        draws, cube = self.np_random, self.world.variation_space["cube"]
        names = ("start_position", "start_yaw", "goal_position", "goal_yaw")
        values = {f"cube.{name}": draws.uniform(cube[name].low, cube[name].high) for name in names}
        self.world.np_random = draws
        self.world.reset(options={"variation": (), "variation_values": values})
        # Upstream would compile the same scene again at every later reset, which takes seconds.
        self.world.modify_mjcf_model = _unchanged

    def _get_obs(self) -> np.ndarray:
        return self.world.compute_observation()

    def _step(self, action: Any) -> tuple[float, bool]:
        _, reward, _, _, info = self.world.step(action)
        return reward, info["success"]

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        self.world.set_state(state["qpos"], state["qvel"])
