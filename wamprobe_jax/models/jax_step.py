"""A user's JAX step function as a model."""

import dataclasses
import functools
import inspect
import itertools
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr
from jax.tree_util import Partial

from wamprobe_jax.core.blame import is_from_model, model_code
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.model import (
    Capabilities,
    Memory,
    Model,
    Predictions,
    Request,
    Transition,
    check_sampling,
    declare,
)
from wamprobe_jax.core.output_keys import Key, OutputKeys, choosing_hint
from wamprobe_jax.core.task import Task
from wamprobe_jax.models.jax_modules import EvaluationCopies, split_params
from wamprobe_jax.programs import program_digest
from wamprobe_jax.simulation.rollout import as_key

_KEPT_PROGRAMS = 32
_PROGRAMS: dict[str, Callable[..., Any]] = {}
"""By their digest, with the last used last."""


def _shared_program(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """`jax.jit(function)` for arguments like these, but compiled once for all equal programs.

    So the next checkpoint compiles nothing, even where the function closes over its weights.
    """
    with model_code():
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    jaxpr, constants = closed.jaxpr, jax.device_put(closed.consts)

    # One flat list, since equal programs may hold a weight as a constant or as an argument.
    def roll_out(*leaves: Any) -> list[Any]:
        count = len(jaxpr.constvars)
        return jax.core.eval_jaxpr(jaxpr, leaves[:count], *leaves[count:])

    program: Any = jax.jit(roll_out)
    if key := program_digest(program.trace(*constants, *jax.tree.leaves(arguments))):
        _PROGRAMS[key] = program = _PROGRAMS.pop(key, program)
        for oldest in list(_PROGRAMS)[:-_KEPT_PROGRAMS]:
            del _PROGRAMS[oldest]
    structure = jax.tree.structure(shapes)
    return lambda *given: jax.tree.unflatten(
        structure, program(*constants, *jax.tree.leaves(given))
    )


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}


def _key_place(step: Callable[..., Any], position: int, *, is_asked_for: bool) -> str | None:
    """How a stochastic step takes its key: "by name", "by position", or not at all."""
    parameters = _parameters(step)
    if "key" in parameters and parameters["key"].kind == inspect.Parameter.KEYWORD_ONLY:
        return "by name"
    positional = [
        parameter for parameter in parameters.values() if parameter.kind <= parameter.VAR_POSITIONAL
    ]
    is_open = not positional or positional[-1].kind == inspect.Parameter.VAR_POSITIONAL
    return "by position" if is_asked_for or is_open or len(positional) > position else None


def _key_at(seed: jax.Array, time: jax.Array | int) -> jax.Array:
    """The key of one step of one sample."""
    return jax.random.fold_in(as_key(jnp.stack([seed, ~seed])), time)


def _drawn(sample: Callable[..., Any], key: jax.Array) -> Any:
    """Call a distribution's `sample` with a key.

    Distrax and TensorFlow Probability take a `seed`, and NumPyro takes a key first.
    """
    return sample(seed=key) if "seed" in _parameters(sample) else sample(key)


@dataclasses.dataclass(frozen=True)
class _Interchangeable:
    """A function that equals any other with its `key`, so that JAX compiles one for both."""

    key: Hashable
    function: Callable[..., Any] = dataclasses.field(compare=False)

    def __call__(self, weights: Any, states: jax.Array, visible: jax.Array, *others: Any) -> Any:
        return self.function(weights, states, *others)


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)


def _as_memory(carry: Any) -> Memory:
    """The carry as a flat tuple of arrays, with the data of each key in its place."""
    leaves = jax.tree.leaves(carry)
    return tuple(jax.random.key_data(leaf) if _is_key(leaf) else leaf for leaf in leaves)


def _as_carry(memory: Memory, like: Any) -> Any:
    """The inverse of `_as_memory`, for a carry shaped as `like`."""
    leaves, structure = jax.tree.flatten(like)
    restored = (
        jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf)) if _is_key(leaf) else array
        for array, leaf in zip(memory, leaves, strict=True)
    )
    return jax.tree.unflatten(structure, restored)


class _UserFunction(NamedTuple):
    function: Callable[..., Any]
    key_place: str | None


class JaxStepModel(Model):
    """A user's step function, scanned over steps and mapped over branches. See `from_jax`."""

    reads_ids = False
    marks_model_code = True

    def __init__(
        self,
        step: _UserFunction,
        params: Any,
        carry: Any,
        capabilities: Capabilities,
        output: OutputKeys,
        observe: _UserFunction | None = None,
    ) -> None:
        self._step, self._observe, self._params, self._carry = step, observe, params, carry
        self.capabilities, self._output = capabilities, output
        self._has_generators = False
        self._rolls: dict[Hashable, Callable[..., Any]] = {}

    def _scalar(self, what: str, value: Any) -> jax.Array | None:
        if value is not None and jnp.size(value) != 1:
            raise InputError(
                f"The step function of {self.capabilities.name!r} must return one number as its "
                f"{what}, but returned the shape {jnp.shape(value)}."
            )
        return None if value is None else jnp.asarray(value, np.float32).reshape(())

    def _call(self, user: _UserFunction, params: Any, inputs: list[Any], key: jax.Array) -> Any:
        """Call the user's step or observe function, with copies of its modules."""
        # The function, its NNX generators and its distributions each get noise of their own.
        copies = EvaluationCopies(jax.random.fold_in(key, 2**31))
        arguments = [
            *([] if self._params is None else [copies.of_params(params)]),
            *inputs,
            *([key] if user.key_place == "by position" else []),
        ]
        named = {"key": key} if user.key_place == "by name" else {}
        answer = copies.of(user.function)(*arguments, **named)
        copies.refuse_lost_state(self.capabilities.name)
        self._has_generators |= copies.has_generators
        return answer

    def _corrected(self, params: Any, state: jax.Array, carry: Any, key: jax.Array) -> Any:
        """The carry once it has seen a true state."""
        if self._observe is None:
            return carry
        after = self._call(self._observe, params, [state, carry], jax.random.fold_in(key, 2**30))
        given, expected = jax.tree.map(jnp.shape, after), jax.tree.map(jnp.shape, carry)
        if given != expected:
            raise InputError(
                f"The observe function of {self.capabilities.name!r} must return the carry alone, "
                f"with the shapes {expected}, but returned {given}."
            )
        return after

    def _advance(
        self, params: Any, state: jax.Array, action: jax.Array, carry: Any, key: jax.Array
    ) -> tuple[Transition, Any]:
        """Take one step, check what it returns, and give its transition and the next carry."""
        draws = (jax.random.fold_in(key, 2**31 + number) for number in itertools.count(1))
        inputs = [state, action, *([] if self._carry is None else [carry])]
        after = self._call(self._step, params, inputs, key)
        if self._carry is not None:
            if not isinstance(after, tuple | list) or len(after) != 2:
                raise InputError("With a carry, the step function must return (state, carry).")
            after, carry = after
        after, reward, ends = self._output.pick(after, lambda sample: _drawn(sample, next(draws)))
        shape = after.shape if hasattr(after, "ndim") else type(after).__name__
        if shape != state.shape:
            hint = " For a reward too, return wp.Transition." if isinstance(after, tuple) else ""
            raise InputError(
                f"The step function of {self.capabilities.name!r} must return the next state, "
                f"of shape {state.shape}, but returned {shape}.{choosing_hint(after)}{hint}"
            )
        if not any(jnp.issubdtype(after.dtype, kind) for kind in (jnp.floating, jnp.integer)):
            raise InputError(
                f"The step function of {self.capabilities.name!r} must return real numbers, "
                f"not {after.dtype}."
            )
        scalars = self._scalar("reward", reward), self._scalar("terminated", ends)
        return Transition(after.astype(state.dtype), *scalars), carry

    def _filtered(
        self,
        model: tuple[Any, Any],
        history: jax.Array,
        past: jax.Array,
        seed: jax.Array,
        memory: Memory,
    ) -> Any:
        """The carry after one context's history. Any `memory` is that after its first step."""
        params, first = model
        if first is None:
            return None

        def see(carry: Any, step: tuple[jax.Array, ...]) -> tuple[Any, None]:
            before, action, state, time = step
            carry = self._advance(params, before, action, carry, _key_at(seed, time))[1]
            return self._corrected(params, state, carry, _key_at(seed, time + 1)), None

        if memory:
            start = _as_carry(memory, first)
        else:
            start = self._corrected(params, history[0], first, _key_at(seed, 0))
        steps = (history[:-1], past, history[1:], jnp.arange(len(past)))
        return jax.lax.scan(see, start, steps)[0]

    def _memory(self, *inputs: Any) -> Memory:
        return _as_memory(self._filtered(*inputs))

    def _sample(
        self,
        model: tuple[Any, Any],
        history: jax.Array,
        past: jax.Array,
        actions: jax.Array,
        seed: jax.Array,
        memory: Memory,
    ) -> jax.Array | Transition:
        """[K, H, D] futures of one context. All branches share the sample's keys and its filter."""

        def imagine(now: tuple[jax.Array, Any], step: tuple[jax.Array, ...]) -> tuple[Any, Any]:
            (state, carry), (action, time) = now, step
            after, carry = self._advance(model[0], state, action, carry, _key_at(seed, time))
            return (after.next_state, carry), after

        start = history[-1], self._filtered(model, history, past, seed, memory)
        ahead = jnp.arange(len(past) + actions.shape[1])[len(past) :]
        rolled = jax.vmap(lambda branch: jax.lax.scan(imagine, start, (branch, ahead))[1])(actions)
        return rolled.next_state if rolled.reward is None and rolled.terminated is None else rolled

    def _batched(self, work: Callable[..., Any]) -> tuple[Callable[..., Any], list[Any]]:
        """`work` on a batch, and its first argument: the arrays now in `params` and `carry`.

        Its last two arguments, the seeds and the memory, are [N, S, ...], and the rest [N, ...].
        """
        weights, join = split_params((self._params, self._carry))

        def sample(weights: list[Any], *inputs: Any) -> Any:
            def of_context(*arrays: Any) -> Any:
                return jax.vmap(functools.partial(work, join(weights), *arrays[:-2]))(*arrays[-2:])

            return jax.vmap(of_context)(*inputs)

        return sample, weights

    def _traced_on(self, task: Task) -> Any:
        """The model's traced program for one step of one context."""
        size, action = task.layout.size, task.layout.action
        arrays = [
            np.zeros((1, 2, size), np.float32),
            np.zeros((1, 1, action.size), action.dtype),
            np.zeros((1, 1, 1, action.size), action.dtype),
            np.zeros((1, 1), np.uint32),
        ]
        batched, weights = self._batched(self._sample)
        with model_code():
            return jax.jit(batched).trace(weights, *arrays, ())

    def _refuse_undeclared_noise(self, traced: Any) -> None:
        """Raise if a module samples although the model is not declared stochastic.

        An NNX module holds its own generators, so only its program shows that it samples.
        """
        if self._has_generators and not self.capabilities.stochastic:
            program = traced.jaxpr.jaxpr
            *_, reads_seeds = dce_jaxpr(program, [True] * len(program.outvars))[1]
            if reads_seeds:
                raise InputError(
                    f"The module of {self.capabilities.name!r} draws random numbers, even in "
                    "evaluation mode. Wrap it with wp.from_jax(module, stochastic=True)."
                )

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
            traced = self._traced_on(task)
        except Exception as error:
            if isinstance(error, InputError) or not is_from_model(error):
                raise
            raise InputError(
                f"The step function of {self.capabilities.name!r} cannot be traced with a state "
                f"of {size} and an action of {width} numbers, as {task.name} has. "
                "A function that uses PyTorch needs wp.from_torch. "
                f"{type(error).__name__}: {str(error).splitlines()[0] if str(error) else ''}"
            ) from error
        self._refuse_undeclared_noise(traced)
        return program_digest(traced, *split_params((self._params, self._carry))[0])

    def _run(self, work: Callable[..., Any], request: Request, *actions: Any) -> Any:
        """Run `work` on a request, with one compiled program for each shape of input."""
        check_sampling(self.capabilities.name, request.options)
        seen, (batched, weights) = request.observation, self._batched(work)
        inputs = (weights, seen.states, seen.past_actions, *actions, request.seeds, request.memory)
        kind = (work.__name__, *map(jax.typeof, jax.tree.leaves(inputs[1:])))
        if kind not in self._rolls:
            self._rolls[kind] = _shared_program(batched, *inputs)
        with model_code():
            return self._rolls[kind](*inputs)

    def remember(self, request: Request) -> Memory:
        """The carry's arrays after the request's history."""
        return self._run(self._memory, request)

    def predict_future(self, request: Request) -> Predictions:
        rolled = self._run(self._sample, request, request.actions)
        future, rewards, ends = rolled if isinstance(rolled, Transition) else Transition(rolled)
        ids = request.context_ids, request.branch_ids
        return Predictions(*ids, future, rewards=rewards, terminated=ends)

    def _pure(
        self, name: str, function: Callable[..., Any], weights: list[Any], task: Task
    ) -> Partial:
        """`function` as a pytree whose leaves are the weights.

        Checkpoints of one program differ only in its arguments, and so compile once.
        """
        traced = self._traced_on(task)
        key = name, program_digest(traced) or object(), jax.tree.structure(traced.out_info)
        return Partial(_Interchangeable(key, function), weights)

    def traced(self, task: Task, options: Mapping[str, Any]) -> Partial:
        """The model as a pure function, to call inside a compiled planner."""
        check_sampling(self.capabilities.name, options)
        batched, weights = self._batched(self._sample)

        def predict(
            weights: Any, states: Any, past: Any, actions: Any, seeds: Any, memory: Memory = ()
        ) -> Any:
            return batched(weights, states, past, actions, seeds, memory)

        return self._pure("predict", predict, weights, task)

    def traced_remember(self, task: Task, options: Mapping[str, Any]) -> Partial:
        """`remember` as a pure function, to call inside a compiled planner."""
        check_sampling(self.capabilities.name, options)
        return self._pure("remember", *self._batched(self._memory), task)

    def close(self) -> None:
        # The next evaluation traces again, and so sees what its fingerprint sees.
        self._rolls.clear()


def from_jax(
    step: Callable[..., Any],
    *,
    name: str | None = None,
    params: Any = None,
    carry: Any = None,
    observe: Callable[..., Any] | None = None,
    key: bool = False,
    output: Key | Transition | None = None,
    **capabilities: Any,
) -> Model:
    """Wrap `step(state[D], action[A]) -> next state[D]`, which is vmapped and scanned for you.

    It may return `Transition(next_state, reward, terminated)`. A discrete action is int32.
    Each option adds an argument: `step([params,] state, action[, carry][, key])`.
    Equinox and Flax NNX modules, as `step` or in `params`, run as copies in evaluation mode.

    Args:
        params: A pytree, passed first. Its arrays are traced, and its functions and settings kept.
        carry: The first value of a recurrent state. `step` then returns `(state, carry)`, and is
            run over the observed history, once for all branches, before it predicts. In
            closed loop the carry lasts for the whole episode. With `recurrent=False` it begins
            anew at each call, over a window of `history` steps that is padded if need be.
        observe: `observe([params,] state, carry[, key]) -> carry` corrects the carry with each
            true state, as a posterior does. It never gets a predicted one.
        key: True for a stochastic model, which gets a new key at each step.
        output: The key, position or attribute of the next state in a dictionary, a tuple or a
            distribution, such as "next", 0, "mean" or "sample". A tuple of these is a path, and a
            `Transition` of them names a reward and an end too.
        capabilities: Further fields of `Capabilities`, such as `max_horizon`.

    >>> from_jax(lambda state, action: state, name="still").capabilities.future
    'states'
    """
    if not callable(step):
        raise InputError(f"from_jax needs a function, not {type(step).__name__}.")
    if observe is not None and (carry is None or not callable(observe)):
        raise InputError("observe must be a function, and needs the first value of its carry=.")
    keys, position = OutputKeys.of(output), 2 + (params is not None) + (carry is not None)
    declared = {"stochastic": bool(key) or keys.samples, "compiled": True}
    is_recurrent = carry is not None and capabilities.get("recurrent", True)
    declared |= {**capabilities, "recurrent": is_recurrent}
    manifest = keys.recorded_in(declare(step, name, declared))
    gets_key = manifest.stochastic and (key or "stochastic" in capabilities)
    place = _key_place(step, position, is_asked_for=bool(key)) if gets_key else None
    observer = None
    if observe is not None:
        observe_place = _key_place(observe, position - 1, is_asked_for=False) if gets_key else None
        observer = _UserFunction(observe, observe_place)
    return JaxStepModel(_UserFunction(step, place), params, carry, manifest, keys, observer)
