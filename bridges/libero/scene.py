"""One live LIBERO scene, with exact snapshots. It runs only in LIBERO's environment."""

import functools
import gc
import hashlib
import re
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from wamprobe_jax.bridges.libero.tasks import SceneSpec
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import file_digest

PACKAGES = ("hf-libero", "robosuite", "mujoco", "numpy")
_EFFECTOR_SENSOR = "robot0_eef_pos"


class Scene:
    """A LIBERO problem's environment.

    States come from the joint positions at the end of a step, so frames agree with them.
    """

    def __init__(self, spec: SceneSpec) -> None:
        import libero.libero
        import mujoco
        from libero.libero.envs.env_wrapper import ControlEnv

        self.spec, self._mujoco = spec, mujoco
        root = Path(libero.libero.__file__).parent
        self._problem_file = root / "bddl_files" / spec.suite / f"{spec.problem}.bddl"
        self._starts_file = root / "init_files" / spec.suite / f"{spec.problem}.pruned_init"
        if not self._problem_file.is_file():
            raise InputError(f"LIBERO has no problem {spec.problem!r} in {spec.suite!r}.")
        self.env = ControlEnv(
            str(self._problem_file),
            use_camera_obs=False,
            has_offscreen_renderer=False,
            hard_reset=False,
            ignore_done=True,
        ).env
        for name in self.env.observation_names:
            self.env.modify_observable(name, "enabled", name == _EFFECTOR_SENSOR)
        self.model, self.data = self.env.sim.model._model, self.env.sim.data._data
        self.robot = self.env.robots[0]
        self._fixtures = [self.env.obj_body_id[name] for name in self.env.fixtures_dict]
        self._grip_command = -1.0

        bodies = self.model.geom_bodyid
        roots = self.model.body_rootid[bodies]
        objects = [self.env.obj_body_id[name] for _, name in spec.objects]
        hinged = [self.model.joint(name).bodyid[0] for _, name in spec.hinges]
        self._is_robot = roots == self.model.body(self.robot.robot_model.eef_name).rootid[0]
        self._is_object = np.isin(roots, objects) | np.isin(bodies, hinged)

    def describe(self) -> dict[str, Any]:
        """What decides this scene's results. The scene's hash covers its meshes and textures."""
        xml = re.sub(
            r'file="([^"]+)"', lambda file: file_digest(Path(file[1])), self.env.model.get_xml()
        )
        return {
            "versions": {name: metadata.version(name) for name in PACKAGES},
            "scene_sha256": hashlib.sha256(xml.encode()).hexdigest(),
            "problem_sha256": file_digest(self._problem_file),
            "initial_states_sha256": file_digest(self._starts_file),
        }

    @functools.cached_property
    def _initial_states(self) -> np.ndarray:
        import torch

        # LIBERO's own loader unpickles without limits. This one can only build a float array.
        rebuild = (np.zeros(0).__reduce__()[0], "numpy.core.multiarray._reconstruct")
        allowed = [rebuild, np.ndarray, np.dtype, np.dtypes.Float64DType]
        with torch.serialization.safe_globals(allowed):
            return torch.load(self._starts_file, weights_only=True)

    def reset(self, seed: int, initial_state: int | None) -> None:
        """Draw a placement with LIBERO's sampler, then take one of its fixed states if asked."""
        from robosuite.utils.errors import RandomizationError

        np.random.seed(seed)  # noqa: NPY002 - LIBERO's samplers draw from the global generator
        # LIBERO's own wrapper retries after any exception, and so can hang.
        for attempts_left in reversed(range(100)):
            try:
                self.env.reset()
                break
            except RandomizationError:
                if not attempts_left:
                    raise
        if initial_state is not None:
            self.env.sim.set_state_from_flattened(self._initial_states[initial_state])
        self.robot.gripper.current_action = np.zeros(2)
        self._grip_command = -1.0
        self.env.sim.forward()

    def step(self, action: np.ndarray) -> None:
        self.env.step(np.array(action, np.float64))
        # robosuite reads only the sign, and leaves the fingers' target alone at zero.
        self._grip_command = float(np.sign(action[-1])) or self._grip_command
        self._locate_bodies()

    def _locate_bodies(self) -> None:
        """Update positions and contacts, which MuJoCo's step leaves as they were before it."""
        self._mujoco.mj_kinematics(self.model, self.data)
        self._mujoco.mj_collision(self.model, self.data)

    @property
    def unstable(self) -> bool:
        """Whether MuJoCo met a huge or non-finite value since the last restore."""
        kinds = self._mujoco.mjtWarning
        bad = (kinds.mjWARN_BADQPOS, kinds.mjWARN_BADQVEL, kinds.mjWARN_BADQACC)
        return any(self.data.warning[kind].number for kind in bad)

    def observe(self) -> dict[str, np.ndarray]:
        """The layout's fields, and `libero_effector`: LIBERO's own, slightly earlier, reading."""
        data, spec, robot = self.data, self.spec, self.robot
        first, second = data.contact.geom1, data.contact.geom2
        touches = self._is_robot[first] & self._is_object[second]
        touches |= self._is_robot[second] & self._is_object[first]
        fields = {
            "effector": data.site_xpos[robot.eef_site_id],
            "effector_rotation": data.body(robot.robot_model.eef_name).xquat,
            "fingers": data.qpos[robot._ref_gripper_joint_pos_indexes],
            "joints": data.qpos[robot._ref_joint_pos_indexes],
            "grip_command": [self._grip_command],
            "touching": [touches.any()],
            "libero_success": [self.env._check_success()],
            "libero_effector": self.env._observables[_EFFECTOR_SENSOR].obs,
        }
        for field, name in (*spec.objects, *spec.fixtures, *spec.others):
            fields[field] = data.xpos[self.env.obj_body_id[name]]
        for field, name in spec.objects:
            fields[f"{field}_rotation"] = data.xquat[self.env.obj_body_id[name]]
        for field, name in spec.hinges:
            fields[field] = data.joint(name).qpos
        return {field: np.array(value, np.float64) for field, value in fields.items()}

    def _placement(self) -> list[np.ndarray]:
        """The fixtures' poses.

        LIBERO edits them in the model, so they are not in MuJoCo's state.
        """
        poses = (self.model.body_pos, self.model.body_quat)
        return [array[body] for body in self._fixtures for array in poses]

    def _controls(self) -> list[np.ndarray]:
        """What the controllers carry from one step to the next."""
        arm, gripper = self.robot.controller, self.robot.gripper
        return [arm.goal_ori, arm.initial_joint, gripper.current_action]

    def _physics(self) -> np.ndarray:
        kind = self._mujoco.mjtState.mjSTATE_INTEGRATION
        state = np.empty(self._mujoco.mj_stateSize(self.model, kind))
        self._mujoco.mj_getState(self.model, self.data, state, kind)
        return state

    def snapshot(self) -> np.ndarray:
        """All that the next steps depend on, as float64. Stepping draws no random numbers."""
        scalars = [self.env.timestep, self.env.cur_time, self._grip_command]
        return _joined([self._physics(), *self._placement(), *self._controls(), scalars])

    def restore(self, snapshot: np.ndarray) -> None:
        """Return exactly to a `snapshot`."""
        arm, physics, scalars = self.robot.controller, self._physics(), np.empty(3)
        # New arrays, since robosuite's may be float32 or shared.
        arm.goal_ori, arm.initial_joint = np.empty((3, 3)), np.empty(7)
        self.robot.gripper.current_action = np.empty(2)
        _fill([physics, *self._placement(), *self._controls(), scalars], snapshot)
        timestep, self.env.cur_time, self._grip_command = scalars.tolist()
        self.env.timestep, arm.new_update = int(timestep), True
        self._mujoco.mj_resetData(self.model, self.data)
        kind = self._mujoco.mjtState.mjSTATE_INTEGRATION
        self._mujoco.mj_setState(self.model, self.data, physics, kind)
        self._locate_bodies()
        self.env._observables[_EFFECTOR_SENSOR].reset()
        self.env._update_observables(force=True)

    def pose(self) -> np.ndarray:
        """All that a frame depends on."""
        return _joined([self.data.qpos, *self._placement()])

    @functools.cached_property
    def _renderer(self) -> Any:
        from robosuite.utils.binding_utils import MjRenderContextOffscreen

        if self.spec.colours == "linear":  # Before the renderer uploads the textures.
            self.model.tex_colorspace[:] = self._mujoco.mjtColorSpace.mjCOLORSPACE_LINEAR
        renderer = MjRenderContextOffscreen(self.env.sim, device_id=-1)
        renderer.vopt.geomgroup[:2] = 0, 1  # visual meshes, not collision shapes
        return renderer

    def render(self, pose: np.ndarray, camera: str, size: tuple[int, int]) -> np.ndarray:
        """[height, width, 3] uint8, upright."""
        self._renderer.gl_ctx.make_current()
        _fill([self.data.qpos, *self._placement()], pose)
        self._mujoco.mj_fwdPosition(self.model, self.data)
        self.env._post_process()  # lights the burner
        return self.env.sim.render(width=size[1], height=size[0], camera_name=camera)[::-1]

    def export(self) -> dict[str, Any]:
        from wamprobe_jax.bridges.libero.scene_export import export

        return export(self.env)

    def close(self) -> None:
        """Free the OpenGL context now: its destructor acts on whichever context is current."""
        self.env.close()
        vars(self).clear()
        gc.collect()


def _joined(parts: list[Any]) -> np.ndarray:
    return np.concatenate([np.ravel(part) for part in parts], dtype=np.float64)


def _fill(parts: list[np.ndarray], values: np.ndarray) -> None:
    """Write flat `values` into these arrays, in order."""
    ends = np.cumsum([part.size for part in parts])
    if values.shape != (ends[-1],):
        raise InputError(
            f"This scene's snapshot or pose has {ends[-1]} numbers, not {values.size}. "
            "It was taken from another task, or with other versions."
        )
    for part, piece in zip(parts, np.split(values, ends[:-1]), strict=True):
        part[...] = piece.reshape(part.shape)
