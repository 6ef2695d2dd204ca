"""Builds a model's requests, hides what it may not see, and checks what it returns."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from wamprobe_jax.core.blame import calling, model_code
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.layout import PARTS, Layout
from wamprobe_jax.core.model import (
    Memory,
    Model,
    Observation,
    Predictions,
    Proposal,
    Request,
    Scores,
    reads_ids,
)
from wamprobe_jax.core.shapes import fits, shape_text
from wamprobe_jax.core.suite import Array, Suite
from wamprobe_jax.evaluation.needs import ModelSetup
from wamprobe_jax.evaluation.predict.timeouts import within
from wamprobe_jax.placement import sliceable
from wamprobe_jax.programs import Program
from wamprobe_jax.runtime.precision import matmul_precision
from wamprobe_jax.simulation.contexts import as_text
from wamprobe_jax.simulation.pytrees import unlabelled


def _allowed(
    layout: Layout, inputs: tuple[str, ...], states: Array, visible: Array
) -> tuple[Array, Array]:
    """The states that a model's declared inputs let it see, and their mask.

    They are new arrays, so that a model which writes into them cannot change the suite.
    """
    if "state" not in inputs and "proprioception" not in inputs:
        return None, None
    columns = layout.column_mask(*PARTS["robot"]) | ("state" in inputs)
    visible = visible & columns[None, None]
    return states.__array_namespace__().where(visible, states, 0), visible


def _seen_steps(available: int, history: int | None) -> np.ndarray:
    """The steps of the suite's history that a model wants. Negative ones are padding."""
    return np.arange(available - (history or available), available)


@Program
def _shown(
    suite: Suite, draws: Array, *, inputs: tuple[str, ...], held: int, history: int | None
) -> tuple[Array, ...]:
    """The arrays of a request: states, visible, past actions, and actions with their order."""
    assert suite.actions is not None
    xp, wanted = suite.actions.__array_namespace__(), _seen_steps(held, history)
    seen, exists = np.maximum(wanted, 0), (wanted >= 0)[None, :, None]
    states = visible = None
    if suite.history is not None:
        shown = np.ones(suite.history.shape, bool) if suite.visible is None else suite.visible
        past_states = (suite.history[:, seen], shown[:, seen] & exists)
        states, visible = _allowed(suite.task.layout, inputs, *past_states)
    past = xp.zeros((len(suite), len(seen) - 1, suite.actions.shape[3]), suite.actions.dtype)
    if suite.past_actions is not None and held > 1:
        past = suite.past_actions[:, seen[:-1]] * exists[:, :-1]
    if draws is None:
        return states, visible, past, None, None
    order = xp.argsort(draws, axis=1, stable=True)
    return states, visible, past, _reordered(suite.actions, order, 1), order


def _observed(setup: ModelSetup, suite: Suite, draws: Array) -> tuple[Observation, Array, Array]:
    """What the model declares that it needs, and the actions in the order of [N, K] `draws`."""
    model, available = setup.capabilities, setup.info.history
    # Padding would enter a memory as if it had happened.
    history = min(model.history or available, available) if model.recurrent else model.history
    states, visible, past, actions, order = _shown.where_arrays_are(
        unlabelled(suite), draws, inputs=tuple(model.inputs), held=available, history=history
    )
    seen = np.maximum(_seen_steps(available, history), 0)
    cameras = setup.cameras if "pixels" in model.inputs else {}
    frames = {name: suite.history_frames(name, size)[:, seen] for name, size in cameras.items()}
    words = suite.contexts.instructions.copy() if "language" in model.inputs else None
    return Observation(states, visible, past, frames, words), actions, order


def refuse_non_numbers(array: Array, what: str, *, flags: bool = False) -> None:
    """Refuse an array that holds anything but real numbers.

    Casting would parse text and count booleans in silence. With `flags`, booleans pass.
    """
    kinds = [np.floating, np.integer, *([np.bool_] if flags else [])]
    is_time = getattr(array.dtype, "kind", None) == "m"  # NumPy counts durations as integers.
    if is_time or not any(jax.dtypes.issubdtype(array.dtype, kind) for kind in kinds):
        actual = "text" if getattr(array.dtype, "kind", "V") in "SUT" else array.dtype
        raise InputError(f"{what} must hold real numbers, not {actual}.")


def _numbers(value: object, what: str, *, flags: bool = True) -> Array:
    """An array that a model returned, checked and safe to keep."""
    if not isinstance(value, np.ndarray | jax.Array):
        raise InputError(f"{what} must be a NumPy or JAX array, not {type(value).__name__}.")
    refuse_non_numbers(value, what, flags=flags)
    if isinstance(value, np.ndarray):
        # A model may reuse its own buffer for the next call.
        return value.copy()
    # A device reports the model's errors only when its answer is read.
    with model_code():
        return sliceable(value)


def _reordered(array: Array, order: Array, axis: int) -> Array:
    """Each context's branches, which are on `axis`, in its own order."""
    if isinstance(array, np.ndarray):
        return array[(*np.indices(array.shape[:axis])[..., None], order)]
    # Indexing by context number would make the devices exchange their contexts.
    order = order.reshape(*order.shape, *[1] * (array.ndim - order.ndim))
    return jax.numpy.take_along_axis(array, order, axis)


@Program
def _restored(array: Array, order: Array) -> Array:
    """[N, S, K, ...] in the suite's order of branches again."""
    return _reordered(array, order.__array_namespace__().argsort(order, axis=1)[:, None], 2)


def _positions(given: ArrayLike, requested: np.ndarray, what: str) -> np.ndarray | None:
    """Where each asked id is among the given ones. None if the order is already right."""
    given = np.asarray(given)
    if np.array_equal(given, requested):
        return None
    if given.shape != requested.shape or not np.array_equal(np.sort(given), np.sort(requested)):
        raise InputError(f"{what} are not those of the request.")
    return np.argsort(given, kind="stable")[np.argsort(np.argsort(requested, kind="stable"))]


@dataclass(frozen=True)
class Caller:
    """Calls one model on one batch. Outputs come back checked, and in the suite's order."""

    model: Model
    setup: ModelSetup
    suite: Suite
    request: Request
    order: Array | None
    """[N, K]: the suite's branch at each position of the request."""
    timeout: float | None = None
    """Seconds for each call of the model. Our own work between calls does not count."""

    @classmethod
    def of(
        cls, model: Model, setup: ModelSetup, suite: Suite, seed: int, options: Mapping[str, Any]
    ) -> "Caller":
        """Build the request for a suite. Branches are shuffled, unless the model is privileged."""
        declared, contexts = setup.capabilities, suite.contexts
        _, branches, horizon = suite.valid.shape
        # Making text takes longer than a compiled model does, so ours are given row numbers.
        is_named = reads_ids(model)
        observation, actions, order, revealed = Observation(), suite.actions, None, None
        if not declared.privileged:
            draws = contexts.seeds(seed, branches, purpose="order")
            observation, actions, order = _observed(setup, suite, draws)
        elif is_named:
            observation = _observed(setup, suite, None)[0]
            revealed = dataclasses.replace(suite, contexts=as_text(contexts))
        else:
            revealed = suite
        request = Request(
            task=suite.task,
            context_ids=contexts.ids.copy() if is_named else np.arange(len(suite)),
            branch_ids=np.arange(branches),
            observation=observation,
            actions=actions,
            horizon=horizon,
            seeds=contexts.seeds(seed, setup.samples, purpose="model"),
            options=dict(options),
            privileged=revealed,
        )
        caller = cls(model, setup, suite, request, order)
        return caller if setup.capabilities.takes_actions else caller.without_candidates()

    def without_candidates(self, **changes: Any) -> "Caller":
        """The same call with one branch of zeros, as candidates would give the expert's away."""
        actions = self.request.actions
        blank = np.zeros((len(self.suite), 1, *actions.shape[2:]), actions.dtype)
        changes = {"actions": blank, "branch_ids": np.arange(1), **changes}
        request = dataclasses.replace(self.request, **changes)
        return dataclasses.replace(self, request=request, order=None)

    def _fresh(self, **changes: Any) -> Request:
        """The request with its own copy of every array that a model could write into."""

        def copied(value: Any) -> Any:
            return value.copy() if isinstance(value, np.ndarray) else value

        request = dataclasses.replace(self.request, **changes)
        if request.privileged is not None:
            return request
        seen = Observation(**jax.tree.map(copied, vars(request.observation)))
        arrays = {name: copied(value) for name, value in vars(request).items()}
        return Request(
            **{**arrays, "observation": seen, "memory": tuple(map(copied, request.memory))}
        )

    def _call(self, method: Callable[..., Any], argument: Request | Observation) -> Any:
        """Call a method of the model, at the run's precision and within its time limit."""

        def call() -> Any:
            with matmul_precision(self.setup.matmul_precision), calling(self.model):
                output = method(argument)
            if self.timeout is not None:
                with model_code():
                    jax.block_until_ready([output, getattr(output, "__dict__", None)])
            return output

        return within(self.timeout, call)

    def _name(self, what: str) -> str:
        return f"The {what} of {self.setup.capabilities.name!r}"

    def _arranged(
        self, output: Predictions | Scores, what: str, tail: tuple[int | None, ...], axes: str
    ) -> Array:
        """Check one array of an answer, and put its rows and branches in the suite's order."""
        flags, request = what not in ("future", "variance"), self.request
        array = _numbers(getattr(output, what), self._name(what), flags=flags)
        expected = (*request.seeds.shape, len(request.branch_ids), *tail)
        if not fits(array.shape, expected):
            raise InputError(
                f"{self._name(what)} must have the shape [contexts, samples, branches{axes}] = "
                f"{shape_text(expected)}, not {array.shape}."
            )
        rows = _positions(output.context_ids, request.context_ids, self._name("context ids"))
        places = _positions(output.branch_ids, request.branch_ids, self._name("branch ids"))
        array = array if rows is None else array[rows]
        array = array if places is None else array[:, :, places]
        if self.order is not None:
            array = _restored.where_arrays_are(array, self.order)
        keeps_type = array.dtype == np.uint8 and self.setup.future == "pixels"
        with np.errstate(over="ignore"):
            return array if keeps_type or array.dtype == np.float32 else array.astype(np.float32)

    def futures(self, **changes: Any) -> dict[str, Array]:
        """Predict the [N, S, K, F, ...] `future`, and any variance, rewards and ends."""
        request, model = self._fresh(**changes), self.setup.capabilities
        output = self._call(self.model.predict_future, request)
        if not isinstance(output, Predictions):
            raise InputError(f"{self._name('output')} must be Predictions, not {type(output)}.")
        steps = model.frame_steps(request.horizon)
        given = steps if output.steps is None else tuple(map(int, output.steps))
        if given not in (steps, (0, *steps)):
            raise InputError(
                f"{self._name('frames')} show the steps {given}, but its actions_per_frame of "
                f"{model.actions_per_frame} means {steps}, with or without step 0."
            )
        tail: tuple[int | None, ...] = (None,)
        axes = ", frames, latent"
        if model.future == "states":
            tail, axes = (self.suite.task.layout.size,), ", frames, state"
        elif model.future == "pixels":
            tail, axes = (*self.setup.predicted_camera[1], 3), ", frames, h, w, RGB"
        names = ("future", "variance") if model.gives_variance else ("future",)
        arrays = {what: self._arranged(output, what, (len(given), *tail), axes) for what in names}
        for what, flag in (("rewards", "gives_rewards"), ("terminated", "gives_termination")):
            is_declared = getattr(model, flag)
            if (getattr(output, what) is not None) != is_declared:
                raise InputError(
                    f"{self._name('Predictions')} must hold {what} if, and only if, its "
                    f"capabilities say {flag}=True."
                )
            if is_declared:
                arrays[what] = self._arranged(output, what, (len(given),), ", frames")
        return arrays if given == steps else {k: v[:, :, :, 1:] for k, v in arrays.items()}

    def scores(self) -> Array:
        """The model's [N, S, K] scores of the candidates.

        Those of `action-only` are [N, S, K, H], to be summed up to the time limit.
        """
        output = self._call(self.model.score_actions, self._fresh())
        if not isinstance(output, Scores):
            raise InputError(f"{self._name('scores')} must be Scores, not {type(output)}.")
        steps = (self.request.horizon,) if getattr(self.model, "scores_each_step", False) else ()
        return self._arranged(output, "scores", steps, "")

    def proposal(self) -> np.ndarray:
        """[N, S, 1, H, A]: the model's own actions."""
        request, name = self.without_candidates()._fresh(), self._name("proposed actions")
        output = self._call(self.model.predict_action, request)
        if not isinstance(output, Proposal):
            raise InputError(f"{name} must be a Proposal, not {type(output)}.")
        actions = np.asarray(_numbers(output.actions, name))
        expected = (*self.request.seeds.shape, *self.request.actions.shape[2:])
        if actions.shape != expected:
            raise InputError(
                f"{name} must have the shape [contexts, samples, horizon, action] = {expected}, "
                f"not {actions.shape}."
            )
        rows = _positions(output.context_ids, self.request.context_ids, self._name("context ids"))
        with np.errstate(over="ignore"):
            return (actions if rows is None else actions[rows]).astype(np.float32)[:, :, None]

    def own_future(self, actions: np.ndarray) -> Array:
        """Predict [N, S, 1, F, ...] under each sample's own [N, S, 1, H, A] actions and seed."""
        if not self.setup.capabilities.takes_actions:
            return self.futures()["future"]
        samples = (
            self.without_candidates(actions=actions[:, s], seeds=self.request.seeds[:, s : s + 1])
            for s in range(actions.shape[1])
        )
        return np.concatenate([sample.futures()["future"] for sample in samples], axis=1)

    def _method(self, name: str, because: str) -> Callable[..., Any]:
        if not hasattr(self.model, name):
            model = self.setup.capabilities.name
            raise InputError(f"The model {model!r} {because}, but has no method `{name}`.")
        return getattr(self.model, name)

    def features(self) -> Array:
        """The [N, ...] features that the model exposes."""
        exposed = self._call(self._method("features", "exposes features"), self._fresh())
        features = _numbers(exposed, self._name("features"))
        if features.shape[:1] != (len(self.suite),):
            raise InputError(f"{self._name('features')} need one row for each context.")
        return features

    def memory(self, **changes: Any) -> Memory:
        """A recurrent model's [N, S, ...] arrays once it has seen the request's history."""
        request = self.without_candidates(**changes)._fresh()
        given = self._call(self._method("remember", "is recurrent"), request)
        name, rows = self._name("memory"), request.seeds.shape
        if not isinstance(given, tuple) or any(np.shape(array)[:2] != rows for array in given):
            raise InputError(
                f"{name} must be a tuple of arrays, each of the shape [contexts, samples, ...] = "
                f"({rows[0]}, {rows[1]}, ...)."
            )
        return tuple(_numbers(array, name) for array in given)

    def true_latents(self) -> Array:
        """[N, K, F, L]: the model's own encoding of the true frames, one branch to a row."""
        suite, setup = self.suite, self.setup
        count, branches, _ = suite.valid.shape
        states, visible, inputs = None, None, setup.capabilities.inputs
        if suite.futures is not None:
            flat = suite.futures[:, :, setup.frame_indices]
            flat = flat.reshape(-1, *flat.shape[2:])
            states, visible = _allowed(suite.task.layout, inputs, flat, np.ones(flat.shape, bool))
        frames = {}
        for name, size in (setup.cameras if self.request.observation.frames else {}).items():
            shown = suite.future_frames(name, size, setup.steps)
            frames[name] = shown.reshape(-1, *shown.shape[2:]).copy()
        words = self.request.observation.instructions
        words = None if words is None else np.repeat(words, branches)
        encode = self._method("encode", "predicts latents")
        output = self._call(encode, Observation(states, visible, None, frames, words))
        latents = _numbers(output, self._name("encoding"), flags=False)
        expected = (count * branches, len(setup.steps))
        if latents.ndim != 3 or latents.shape[:2] != expected:
            raise InputError(
                f"{self._name('encoding')} must have the shape [rows, steps, latent] = "
                f"({expected[0]}, {expected[1]}, any), not {latents.shape}."
            )
        return latents.reshape(count, branches, *latents.shape[1:]).astype(np.float32)
