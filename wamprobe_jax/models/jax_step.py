"""A user's JAX step function as a model."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.model import (
    Capabilities,
    Model,
    Predictions,
    Request,
    Transition,
    check_sampling,
    declare,
)
from wamprobe_jax.core.task import Task
from wamprobe_jax.programs import program_digest
from wamprobe_jax.simulation.rollout import as_key

_KEPT_PROGRAMS = 32
_PROGRAMS: dict[str, Callable[..., Any]] = {}
"""By their digest, with the last used last."""


def _shared_program(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """`jax.jit(function)` for arguments like these, but compiled once for all equal programs.

    So the next checkpoint compiles nothing, even where the function closes over its weights.
    """
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    jaxpr, constants = closed.jaxpr, jax.device_put(closed.consts)

    def roll_out(constants: list[Any], leaves: list[Any]) -> list[Any]:
        return jax.core.eval_jaxpr(jaxpr, constants, *leaves)

    program: Any = jax.jit(roll_out)
    if key := program_digest(program.trace(constants, jax.tree.leaves(arguments))):
        _PROGRAMS[key] = program = _PROGRAMS.pop(key, program)
        for oldest in list(_PROGRAMS)[:-_KEPT_PROGRAMS]:
            del _PROGRAMS[oldest]
    structure = jax.tree.structure(shapes)
    return lambda *given: jax.tree.unflatten(structure, program(constants, jax.tree.leaves(given)))


class JaxStepModel(Model):
    reads_ids = False

    def __init__(
        self, step: Callable[..., Any], params: Any, carry: Any, capabilities: Capabilities
    ) -> None:
        self._step, self._params, self._carry = step, params, carry
        self.capabilities = capabilities
        self._rolls: dict[Hashable, Callable[..., Any]] = {}

    def _scalar(self, what: str, value: Any) -> jax.Array | None:
        if value is not None and jnp.size(value) != 1:
            raise InputError(
                f"The step function of {self.capabilities.name!r} must return one number as its "
                f"{what}, but returned the shape {jnp.shape(value)}."
            )
        return None if value is None else jnp.asarray(value, np.float32).reshape(())

    def _advance(
        self, params: Any, state: jax.Array, action: jax.Array, carry: Any, key: jax.Array
    ) -> tuple[Transition, Any]:
        arguments = [
            *([] if self._params is None else [params]),
            state,
            action,
            *([] if self._carry is None else [carry]),
            *([key] if self.capabilities.stochastic else []),
        ]
        after = self._step(*arguments)
        if self._carry is not None:
            if not isinstance(after, tuple | list) or len(after) != 2:
                raise InputError("With a carry, the step function must return (state, carry).")
            after, carry = after
        after, reward, ends = after if isinstance(after, Transition) else Transition(after)
        shape = getattr(after, "shape", type(after).__name__)
        if shape != state.shape:
            hint = " For a reward too, return wp.Transition." if isinstance(after, tuple) else ""
            raise InputError(
                f"The step function of {self.capabilities.name!r} must return the next state, "
                f"of shape {state.shape}, but returned {shape}.{hint}"
            )
        scalars = self._scalar("reward", reward), self._scalar("terminated", ends)
        return Transition(after.astype(state.dtype), *scalars), carry

    def _sample(
        self, params: Any, history: jax.Array, past: jax.Array, actions: jax.Array, seed: jax.Array
    ) -> jax.Array | Transition:
        """[K, H, D] futures of one context. All branches share the sample's keys."""

        def key_at(time: jax.Array) -> jax.Array:
            return jax.random.fold_in(as_key(jnp.stack([seed, ~seed])), time)

        def observe(carry: Any, step: tuple[jax.Array, ...]) -> tuple[Any, None]:
            return self._advance(params, step[0], step[1], carry, key_at(step[2]))[1], None

        def imagine(now: tuple[jax.Array, Any], step: tuple[jax.Array, ...]) -> tuple[Any, Any]:
            after, carry = self._advance(params, now[0], step[0], now[1], key_at(step[1]))
            return (after.next_state, carry), after

        carry, times = self._carry, jnp.arange(len(past) + actions.shape[1])
        if carry is not None:
            carry, _ = jax.lax.scan(observe, carry, (history[:-1], past, times[: len(past)]))
        start, ahead = (history[-1], carry), times[len(past) :]
        rolled = jax.vmap(lambda own: jax.lax.scan(imagine, start, (own, ahead))[1])(actions)
        return rolled.next_state if rolled.reward is rolled.terminated is None else rolled

    def _batched(self) -> Callable[..., Any]:
        samples = jax.vmap(self._sample, in_axes=(None, None, None, None, 0))
        return jax.vmap(samples, in_axes=(None, 0, 0, 0, 0))

    def _traced_on(self, task: Task) -> Any:
        """Its program for one step of one context."""
        size, action = task.layout.size, task.layout.action
        arrays = [
            np.zeros((1, 2, size), np.float32),
            np.zeros((1, 1, action.size), action.dtype),
            np.zeros((1, 1, 1, action.size), action.dtype),
            np.zeros((1, 1), np.uint32),
        ]
        return jax.jit(self._batched()).trace(self._params, *arrays)

    def step_outputs(self, task: Task) -> tuple[str, ...]:
        """Which of rewards and ends the step function gives."""
        try:
            given = self._traced_on(task).out_info
        except Exception:  # Its manifest or its fingerprint will name the cause.
            return ()
        return given.outputs if isinstance(given, Transition) else ()

    def fingerprint(self, task: Task) -> str | None:
        """A hash of the traced program, its constants and the parameters.

        So any edit that could change an answer changes it, wherever the edit was made. None if
        the step calls back into Python, which a trace cannot see.
        """
        size, width = task.layout.size, task.layout.action.size
        try:
            return program_digest(self._traced_on(task), *jax.tree.leaves(self._params))
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The step function of {self.capabilities.name!r} cannot be traced with a state "
                f"of {size} and an action of {width} numbers, as {task.name} has. "
                "A function that uses PyTorch needs wp.from_torch. "
                f"{type(error).__name__}: {str(error).splitlines()[0] if str(error) else ''}"
            ) from error

    def predict_future(self, request: Request) -> Predictions:
        check_sampling(self.capabilities.name, request.options)
        seen = request.observation
        inputs = (self._params, seen.states, seen.past_actions, request.actions, request.seeds)
        types = tuple(map(jax.typeof, inputs[1:]))
        if types not in self._rolls:
            self._rolls[types] = _shared_program(self._batched(), *inputs)
        rolled = self._rolls[types](*inputs)
        future, rewards, ends = rolled if isinstance(rolled, Transition) else Transition(rolled)
        ids = request.context_ids, request.branch_ids
        return Predictions(*ids, future, rewards=rewards, terminated=ends)

    def traced(self, task: Task, options: Mapping[str, Any]) -> Partial:
        check_sampling(self.capabilities.name, options)
        batched = self._batched()

        def predict(params: Any, states: jax.Array, visible: jax.Array, *others: Any) -> Any:
            return batched(params, states, *others)

        return Partial(predict, self._params)

    def close(self) -> None:
        # The next evaluation traces again, and so sees what its fingerprint sees.
        self._rolls.clear()


def from_jax(
    step: Callable[..., Any],
    *,
    name: str | None = None,
    params: Any = None,
    carry: Any = None,
    key: bool = False,
    **capabilities: Any,
) -> Model:
    """Wrap `step(state[D], action[A]) -> next state[D]`, which is vmapped and scanned for you.

    It may return `Transition(next_state, reward, terminated)`. A discrete action is int32.
    Each option adds an argument: `step([params,] state, action[, carry][, key])`.

    Args:
        params: A pytree of arrays, passed first.
        carry: The first value of a recurrent state. `step` then returns `(state, carry)`, and is
            run over the observed history before it predicts.
        key: True for a stochastic model, which gets a new key at each step.
        capabilities: Further fields of `Capabilities`, such as `max_horizon`.

    >>> from_jax(lambda state, action: state, name="still").capabilities.future
    'states'
    """
    if not callable(step):
        raise InputError(f"from_jax needs a function, not {type(step).__name__}.")
    declared = {"stochastic": bool(key), "compiled": True, **capabilities}
    return JaxStepModel(step, params, carry, declare(step, name, declared))
