"""Branches of an exported scene under the JAX controller, on MJX or on C MuJoCo."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from wamprobe_jax.core.suite import Array
from wamprobe_jax.mjx_branches.libero import controller
from wamprobe_jax.mjx_branches.libero.exported import (
    ARM,
    EFFECTOR_SITE,
    SUBSTEPS,
    ExportedScene,
    State,
    Trajectory,
    check_actions,
)
from wamprobe_jax.mjx_branches.world import mjx, mjx_settings
from wamprobe_jax.placement import devices

__all__ = ["CEngine", "MjxEngine"]

# MJX works on a fixed number of the nearest shape pairs and the deepest contacts.
_BUDGETS = {"max_geom_pairs": 256, "max_contact_points": 128}


def _arm(data: Any, site: int, jacobian: Array, mass: Array) -> controller.Arm:
    return controller.Arm(
        position=data.site_xpos[site],
        rotation=data.site_xmat[site].reshape(3, 3),
        jacobian=jacobian[:, :ARM],
        mass=mass[:ARM, :ARM],
        bias=data.qfrc_bias[:ARM],
        joints=data.qpos[:ARM],
        velocities=data.qvel[:ARM],
    )


@jax.jit
def _controls(
    arm: controller.Arm, goal: controller.Goal, rest: Array, fingers: Array, limits: Array
) -> jax.Array:
    """The actuators' controls, within their [9, 2] limits."""
    low, high = limits.T
    targets = low[ARM:] + (high - low)[ARM:] * (fingers + 1) / 2
    return jnp.clip(jnp.concatenate([controller.torques(arm, goal, rest), targets]), low, high)


def simplified(xml: str, *, gripper_meshes: bool) -> mujoco.MjModel:
    """The scene without the shapes that are too costly for MJX: cylinders and the arm's meshes."""
    spec = mujoco.MjSpec.from_string(xml)
    for geom in spec.geoms:
        is_kept = gripper_meshes and geom.name.startswith("gripper0_")
        if (
            geom.type in (mujoco.mjtGeom.mjGEOM_CYLINDER, mujoco.mjtGeom.mjGEOM_MESH)
            and not is_kept
        ):
            spec.delete(geom)
    for name, size in _BUDGETS.items():
        spec.add_numeric(name=name, data=[size], size=1)
    return spec.compile()


class MjxEngine:
    """An exported scene on MJX. It compiles once for a shape of actions, whatever the state.

    LIBERO moves fixtures between episodes, so use the states of the exported episode. Without
    `gripper_meshes` only the finger pads collide, which compiles far sooner.
    """

    def __init__(self, scene: ExportedScene, *, gripper_meshes: bool = False) -> None:
        self.model = simplified(scene.xml, gripper_meshes=gripper_meshes)
        self._site = self.model.site(EFFECTOR_SITE).id
        self._model = mjx.put_model(self.model, devices()[0], impl="jax")
        self._blank = mjx.make_data(self.model, devices()[0], impl="jax")
        self._branches = jax.jit(jax.vmap(self._branch, (None, 0)), compiler_options=_options())

    def rollout(self, state: State, actions: Array) -> Trajectory:
        """Run [K, H, 7] actions from one state."""
        check_actions(actions)
        with mjx_settings():
            return self._branches(jax.tree.map(jnp.asarray, state), jnp.asarray(actions, float))

    def _substep(
        self, state: State, goal: controller.Goal, action: jax.Array, is_first: jax.Array
    ) -> tuple[State, controller.Goal]:
        """`mjx.step` in its stages, with the controller between them, so each compiles once."""
        model = self._model
        data = self._blank.replace(
            qpos=state.qpos, qvel=state.qvel, qacc_warmstart=state.qacc_warmstart
        )
        data = mjx.fwd_velocity(model, mjx.fwd_position(model, data))
        body = self.model.site_bodyid[self._site]
        jacobian = jnp.hstack(mjx.jac(model, data, data.site_xpos[self._site], body)).T
        arm = _arm(data, self._site, jacobian, mjx.full_m(model, data))

        commanded = controller.next_goal(arm, action, goal.rotation)
        goal = jax.tree.map(lambda new, old: jnp.where(is_first, new, old), commanded, goal)
        fingers = controller.next_finger_command(state.finger_command, action)
        controls = _controls(arm, goal, state.rest_joints, fingers, model.actuator_ctrlrange)

        data = mjx.fwd_acceleration(model, mjx.fwd_actuation(model, data.replace(ctrl=controls)))
        data = mjx.euler(model, mjx.solve(model, data))
        qpos = jnp.where((abs(data.qacc) <= mujoco.mjMAXVAL).all(), data.qpos, jnp.nan)
        return State(qpos, data.qvel, data.qacc, goal.rotation, state.rest_joints, fingers), goal

    def _step(self, start: State, action: jax.Array) -> tuple[State, Trajectory]:
        end, _ = jax.lax.fori_loop(
            0,
            SUBSTEPS,
            lambda index, carry: self._substep(carry[0], carry[1], action, index == 0),
            (start, controller.Goal(jnp.zeros(3), start.goal_rotation)),
        )
        data = mjx.kinematics(self._model, self._blank.replace(qpos=end.qpos))
        return end, Trajectory(data.site_xpos[self._site], data.xpos, end.qpos)

    def _branch(self, state: State, actions: jax.Array) -> Trajectory:
        return jax.lax.scan(self._step, state, actions)[1]


def _options() -> dict[str, Any]:
    """The compiler option that JAX 0.10 needs for the Panda on a CPU, and later ones refuse."""
    is_affected = devices()[0].platform == "cpu" and jax.__version_info__ < (0, 11)
    return {"xla_cpu_use_fusion_emitters": False} if is_affected else {}


class CEngine:
    """The whole scene in float64, one substep at a time: a reference, and not built for speed."""

    def __init__(self, scene: ExportedScene) -> None:
        self.model = scene.model
        self._site = self.model.site(EFFECTOR_SITE).id

    def rollout(self, state: State, actions: Array) -> Trajectory:
        """Run [K, H, 7] actions from one state."""
        check_actions(actions)
        actions = np.asarray(actions, np.float64)
        with jax.enable_x64():
            steps = itertools.chain.from_iterable(self._branch(state, branch) for branch in actions)
            parts = map(np.array, zip(*steps, strict=True))
        return Trajectory(*(part.reshape(actions.shape[:2] + part.shape[1:]) for part in parts))

    def _arm(self, data: mujoco.MjData) -> controller.Arm:
        model = self.model
        mujoco.mj_step1(model, data)
        jacobian, mass = np.zeros((6, model.nv)), np.zeros((ARM, model.nv))
        mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], self._site)
        for row, unit in zip(mass, np.eye(model.nv), strict=False):
            mujoco.mj_mulM(model, data, row, unit)
        return jax.tree.map(np.array, _arm(data, self._site, jacobian, mass))

    def _branch(self, state: State, actions: np.ndarray) -> list[Trajectory]:
        model, data = self.model, mujoco.MjData(self.model)
        data.qpos, data.qvel, data.qacc_warmstart = state.qpos, state.qvel, state.qacc_warmstart
        rotation, fingers, steps = state.goal_rotation, state.finger_command, []
        for action in actions:
            goal = jax.jit(controller.next_goal)(self._arm(data), action, rotation)
            rotation = goal.rotation
            for _ in range(SUBSTEPS):
                fingers = jax.jit(controller.next_finger_command)(fingers, action)
                arm, limits = self._arm(data), model.actuator_ctrlrange
                data.ctrl = _controls(arm, goal, state.rest_joints, fingers, limits)
                mujoco.mj_step2(model, data)
            mujoco.mj_kinematics(model, data)
            # MuJoCo starts an unstable simulation afresh, and counts a warning.
            spoilt = np.nan if data.warning[mujoco.mjtWarning.mjWARN_BADQACC].number else 0.0
            parts = (data.site_xpos[self._site], data.xpos, data.qpos)
            steps.append(Trajectory(*(part + spoilt for part in parts)))
        return steps
