"""What acts in a JAX environment's episodes: random draws, or the user's policy as it is now."""

import inspect
import uuid
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from wamprobe_jax.bridges.environments.jax_world import EnvironmentWorld, Moment, fold_in, traced
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.layout import ActionSpec
from wamprobe_jax.programs import program_digest
from wamprobe_jax.simulation.draws import uniform
from wamprobe_jax.simulation.rollout import as_key


def takes_key(policy: Callable[..., Any]) -> bool:
    """Whether it has a second argument, which is required or is named as a key."""
    try:
        parameters = list(inspect.signature(policy).parameters.values())
    except (TypeError, ValueError):
        return False
    return any(
        second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
        and (second.default is second.empty or second.name in ("key", "rng"))
        for second in parameters[1:2]
    )


def as_action(spec: ActionSpec, answer: Any) -> jax.Array:
    """A JAX policy's answer as an [A] action, cut to its bounds."""
    # Brax's policies return (action, extras).
    is_pair = isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], dict)
    action = jnp.asarray(answer[0] if is_pair else answer)
    if action.size != spec.size or (spec.choices and jnp.issubdtype(action.dtype, jnp.floating)):
        wanted = "integer" if spec.choices else "number"
        raise InputError(
            f"The policy must return one action of {spec.name}, which is {spec.size} {wanted}"
            f"{'s' if spec.size > 1 else ''}, not {action.dtype} {list(action.shape)}."
            + (" Take the argmax of logits, or sample from them." if spec.choices else "")
        )
    action = action.reshape(-1).astype(spec.dtype)
    return action if spec.choices else action.clip(*np.array([spec.low, spec.high], np.float32))


class Behaviour:
    """A policy with a copy of its present weights, or random actions where there is none.

    A compiled program holds the weights that it was traced with. So programs are kept under the
    `digest`, which changes with the weights and with the code, wherever the policy keeps them.
    """

    def __init__(self, world: EnvironmentWorld, policy: Callable[..., Any] | None) -> None:
        self._spec, self.digest = world.action, "random"
        self._policy: Callable[..., Any] | None = None
        self.calls_python = False
        if policy is None:
            return
        if not callable(policy):
            raise InputError(f"policy must be a function, not {type(policy).__name__}.")

        # JAX keeps traces by function, and this one is new each time.
        def act(observation: Any, words: jax.Array) -> jax.Array:
            key = [as_key(words)] if takes_key(policy) else []
            return as_action(world.action, policy(observation, *key))

        inputs = (world.observation_shapes, np.zeros(2, np.uint32))
        trace = traced("The policy", lambda: jax.jit(act).trace(*inputs))
        # A call back to Python may read anything, so it never equals an earlier one.
        program = program_digest(trace)
        self.digest, self.calls_python = program or uuid.uuid4().hex, program is None
        # A training loop may overwrite its arrays, or donate them.
        weights = [
            weight.copy() if hasattr(weight, "copy") else weight for weight in trace.jaxpr.consts
        ]
        self._policy = jaxpr_as_fun(ClosedJaxpr(trace.jaxpr.jaxpr, weights))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Behaviour) and other.digest == self.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    @property
    def reads_observations(self) -> bool:
        return self._policy is not None

    def __call__(self, now: Moment) -> jax.Array:
        """The [A] action. Its draws follow from the episode and the time, apart from the step's."""
        spec, words = self._spec, ~now.key
        if self._policy is not None:
            return self._policy(*jax.tree.leaves(now.observation), fold_in(words, now.time))[0]
        draws = uniform(words, now.time[None], spec.size)[0]
        low, high = np.array([spec.low, spec.high], np.float32)
        if spec.choices:
            return jnp.minimum(draws * (high + 1), high).astype(np.int32)
        return low + (high - low) * draws
