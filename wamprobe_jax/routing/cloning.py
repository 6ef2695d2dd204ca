"""A small policy for a manipulation problem, cloned from its expert as the camera shows it.

It stands in for a pretrained end-to-end policy. It reacts to every frame, and has no memory.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.model import Capabilities, Model, Proposal, Request
from wamprobe_jax.models.learned.layers import Mlp
from wamprobe_jax.routing.manipulation import offsets
from wamprobe_jax.routing.skills import Manipulation
from wamprobe_jax.routing.states import observed
from wamprobe_jax.simulation.contexts import world_keys
from wamprobe_jax.training.loop import Progress, fit

__all__ = ["cloned_policy"]

WIDTH, DEPTH = 64, 3
LOOKS = 4
"""Each demonstration is seen with so many draws of the camera's errors."""


def cloning_loss(outputs: jax.Array, actions: jax.Array) -> jax.Array:
    """Huber's loss on the motion, and cross-entropy on the last axis, which is 1 to close."""
    motion = optax.huber_loss(outputs[:, :-1], actions[:, :-1], delta=0.1).mean()
    return 10 * motion + optax.sigmoid_binary_cross_entropy(outputs[:, -1], actions[:, -1]).mean()


def _network(task: Manipulation) -> Mlp:
    return Mlp(WIDTH, DEPTH, task.problem.layout.action.size)


@functools.partial(jax.jit, static_argnames="task")
def _inputs(task: Manipulation, observations: jax.Array) -> jax.Array:
    """Offsets, both coarse and fine, and the state of the hand, all of about unit size."""
    layout = task.problem.layout

    def one(observation: jax.Array) -> jax.Array:
        seen = task.problem.named(observation, jnp.zeros(task.problem.notes_size))[0]
        ways = offsets(task.item, task.target, task.grasp, seen).ravel()
        hand = [40 * seen["fingers"], layout.no_op(observation, jnp)[-1:]]
        turn = [10 * seen["effector_rotation"][2:]] if task.arm.turn else []
        return jnp.concatenate([10 * ways, jnp.tanh(60 * ways), *hand, *turn])

    return jax.vmap(one)(observations)


@functools.partial(jax.jit, static_argnames="task")
def _actions(task: Manipulation, params: Any, observations: jax.Array) -> jax.Array:
    spec = task.problem.layout.action
    outputs = jnp.asarray(_network(task).apply(params, _inputs(task, observations)))
    grip = jnp.where(outputs[:, -1] > 0, spec.high[-1], spec.low[-1])
    return jnp.column_stack([outputs[:, :-1], grip])


class _Cloned(Model):
    def __init__(self, task: Manipulation, params: Any) -> None:
        self._act = functools.partial(_actions, task, params)
        self.capabilities = Capabilities(
            "cloned-policy",
            future="none",
            history=1,
            takes_actions=False,
            proposes_actions=True,
            max_horizon=1,
            action_space=task.problem.layout.action.name,
            state_size=task.problem.layout.size,
            compiled=True,
        )

    def predict_action(self, request: Request) -> Proposal:
        actions = np.asarray(self._act(np.asarray(request.observation.states)[:, -1]))
        samples = np.repeat(actions[:, None, None], request.seeds.shape[1], 1)
        return Proposal(request.context_ids, samples)


def cloned_policy(
    task: Manipulation,
    *,
    demonstrations: int = 64,
    steps: int = 3000,
    seed: int = 0,
    progress: Progress | None = None,
) -> Model:
    """Train a model that proposes actions, on training scenes that serve nothing else."""
    if task.demonstrate is None:
        raise InputError(f"{task.name} has no expert to clone. Give the end-to-end family a model.")
    problem, shown = task.problem, task.demonstrate(task.problem, demonstrations)
    episodes, times = np.nonzero(np.tile(shown.valid, (LOOKS, 1)))
    keys = world_keys(problem.simulator.task, "cloning", np.arange(LOOKS * demonstrations), seed)
    truth, actions = (array[episodes % demonstrations, times] for array in shown[:2])
    seen = observed(problem, truth, np.ones(truth.shape, bool), keys[episodes, :2], times)
    actions[:, -1] = actions[:, -1] > problem.layout.action.centre[-1]
    network, inputs = _network(task), np.asarray(_inputs(task, seen))

    def loss(params: Any, batch: tuple[jax.Array, jax.Array], key: jax.Array) -> jax.Array:
        return cloning_loss(jnp.asarray(network.apply(params, batch[0])), batch[1])

    params = jax.jit(network.init)(jax.random.key(seed), inputs[0])
    fitted = fit(loss, params, (inputs, actions), steps=steps, seed=seed, progress=progress)
    return _Cloned(task, jax.device_put(fitted.params))
