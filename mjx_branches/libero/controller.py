"""LIBERO's operational-space controller (Khatib, 1987) and gripper, as pure JAX functions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.spatial.transform import Rotation

STIFFNESS, NULL_SPACE_STIFFNESS = 150.0, 10.0
# The goal offsets that an action of 1 commands.
METRES, RADIANS = 0.05, 0.5
FINGER_STEP = 0.01


class Arm(NamedTuple):
    """The effector's pose, and the dynamics of the arm's J joints."""

    position: jax.Array
    rotation: jax.Array
    """[3, 3]"""
    jacobian: jax.Array
    """[6, J]: translation, then rotation."""
    mass: jax.Array
    """[J, J]"""
    bias: jax.Array
    """[J] gravity and Coriolis torques."""
    joints: jax.Array
    velocities: jax.Array


class Goal(NamedTuple):
    position: jax.Array
    rotation: jax.Array


def next_goal(arm: Arm, action: jax.Array, last_rotation: jax.Array) -> Goal:
    """The pose that a [7] action asks for, relative to the present one, in the world's axes.

    An action with no rotation keeps the last goal's, so that the hand does not drift.
    """
    action = jnp.clip(action, -1.0, 1.0)
    turned = Rotation.from_rotvec(RADIANS * action[3:6]).as_matrix() @ arm.rotation
    rotation = jnp.where((action[3:6] != 0).any(), turned, last_rotation)
    return Goal(arm.position + METRES * action[:3], rotation)


def _spring(stiffness: float, error: jax.Array, velocity: jax.Array) -> jax.Array:
    """A critically damped acceleration."""
    return stiffness * error - 2 * stiffness**0.5 * velocity


def torques(arm: Arm, goal: Goal, rest_joints: jax.Array) -> jax.Array:
    """[J] torques that pull the effector to the goal, and the spare motion to `rest_joints`.

    As in robosuite, translation and rotation each use their own effective inertia.
    """
    turn = 0.5 * jnp.cross(arm.rotation.T, goal.rotation.T).sum(0)
    error = jnp.concatenate([goal.position - arm.position, turn])
    wanted = _spring(STIFFNESS, error, arm.jacobian @ arm.velocities)
    response = jnp.linalg.solve(arm.mass, arm.jacobian.T)
    mobility = arm.jacobian @ response
    force = jnp.linalg.solve(mobility[:3, :3], wanted[:3])
    moment = jnp.linalg.solve(mobility[3:, 3:], wanted[3:])
    posture = arm.mass @ _spring(NULL_SPACE_STIFFNESS, rest_joints - arm.joints, arm.velocities)
    # The part of the posture's torques that would move the effector.
    disturbance = jnp.linalg.solve(mobility, response.T @ posture)
    return arm.jacobian.T @ (jnp.concatenate([force, moment]) - disturbance) + posture + arm.bias


def next_finger_command(command: jax.Array, action: jax.Array) -> jax.Array:
    """The [2] fingers' targets in [-1, 1], one substep on. Only the action's sign counts.

    >>> next_finger_command(jnp.array([1.0, -1.0]), jnp.array([0, 0, 0, 0, 0, 0, 0.3]))
    Array([ 0.99, -0.99], dtype=float32)
    """
    return jnp.clip(command + FINGER_STEP * jnp.sign(action[6]) * jnp.array([-1, 1]), -1.0, 1.0)
