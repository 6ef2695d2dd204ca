"""Any model behind a declared action space."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from wamprobe_jax.core.action_space import RECORD, ActionSpace, Affine, declared_space
from wamprobe_jax.core.errors import InputError, UnsupportedCapabilityError
from wamprobe_jax.core.fingerprints import declared_fingerprint
from wamprobe_jax.core.hashing import digest, plain
from wamprobe_jax.core.layout import ActionSpec
from wamprobe_jax.core.model import Model, Observation, Predictions, Proposal, Request, Scores
from wamprobe_jax.core.task import Task


def _converted_rollout(
    rollout: Any, convert: Affine, states: Any, visible: Any, past: Any, actions: Any, *rest: Any
) -> Any:
    return rollout(states, visible, convert(past), convert(actions), *rest)


def _converted_filter(
    remember: Any, convert: Affine, states: Any, visible: Any, past: Any, *rest: Any
) -> Any:
    return remember(states, visible, convert(past), *rest)


class ConvertedModel(Model):
    """`model` gets actions in its own space, and its proposals come back in the task's."""

    def __init__(self, model: Model, space: ActionSpace) -> None:
        self.model, self.space, inner = model, space, model.capabilities
        if RECORD in inner.provenance.preprocessing:
            raise InputError(f"The model {inner.name!r} already declares its action space.")
        if inner.action_size not in (None, len(space.axes)):
            raise InputError(
                f"The model {inner.name!r} takes actions of {inner.action_size} numbers, "
                f"but the axes declared for it are {list(space.axes)}."
            )
        conversion = space.conversion
        keeps_size = not conversion or len(conversion.axes or space.axes) == len(space.axes)
        preprocessing = {**inner.provenance.preprocessing, RECORD: plain(space)}
        self.capabilities = dataclasses.replace(
            inner,
            action_size=len(space.axes) if keeps_size else None,
            action_space=None if conversion else inner.action_space,
            provenance=dataclasses.replace(inner.provenance, preprocessing=preprocessing),
        )
        # Callers look for the optional methods, so only the model's own may appear.
        for name in ("encode", "features", "traced", "step_outputs", "remember", "traced_remember"):
            if hasattr(model, name):
                setattr(self, name, getattr(self, f"_{name}"))

    def _converter(self, task: Task) -> Affine:
        if problem := self.space.mismatch(task.layout.action):
            raise UnsupportedCapabilityError(
                f"The model {self.capabilities.name!r} cannot run {task.name}: {problem}."
            )
        return self.space.converter(task.layout.action)

    def _converted(self, request: Request) -> Request:
        convert, seen = self._converter(request.task), request.observation
        if seen.past_actions is not None:
            seen = dataclasses.replace(seen, past_actions=convert(seen.past_actions))
        return dataclasses.replace(request, observation=seen, actions=convert(request.actions))

    def _own_task(self, task: Task) -> Task:
        """The task with the model's own action axes.

        The model may try itself on actions of the task's width, which must be its own.
        """
        size = len(self.space.axes)
        spec = ActionSpec("own", self.space.axes, (-1.0,) * size, (1.0,) * size)
        layout = dataclasses.replace(task.layout, action=spec)
        return dataclasses.replace(task, layout=layout, kinematics=None)

    def _traced_task(self, task: Task) -> Task:
        """The task itself, unless its actions have another width than the model's."""
        return task if task.layout.action.size == len(self.space.axes) else self._own_task(task)

    def _step_outputs(self, task: Task) -> tuple[str, ...]:
        model: Any = self.model
        return model.step_outputs(self._own_task(task))

    def fingerprint(self, task: Task) -> str | None:
        """A hash of the inner model and its action space. A task that it cannot run is refused."""
        self._converter(task)
        model: Any = self.model
        if hasattr(model, "fingerprint"):
            inner = model.fingerprint(self._own_task(task))
        else:
            inner = declared_fingerprint(model)
        return None if inner is None else digest([inner, self.space])

    def predict_future(self, request: Request) -> Predictions:
        return self.model.predict_future(self._converted(request))

    def score_actions(self, request: Request) -> Scores:
        return self.model.score_actions(self._converted(request))

    def predict_action(self, request: Request) -> Proposal:
        back = self._converter(request.task).inverse()
        if back is None:
            raise UnsupportedCapabilityError(
                f"The conversion of {self.capabilities.name!r} drops part of the task's action, "
                "so its proposals cannot be converted back."
            )
        proposal = self.model.predict_action(self._converted(request))
        return dataclasses.replace(proposal, actions=back(proposal.actions))

    def _encode(self, observation: Observation) -> Any:
        # With no task at hand they cannot be converted, and a true future comes with none.
        model: Any = self.model
        return model.encode(dataclasses.replace(observation, past_actions=None))

    def _features(self, request: Request) -> Any:
        model: Any = self.model
        return model.features(self._converted(request))

    def _traced(self, task: Task, options: Mapping[str, Any]) -> Any:
        model: Any = self.model
        convert = self._converter(task)
        rollout = model.traced(self._traced_task(task), options)
        # Its type is JAX's Partial, which this layer may not import.
        return type(rollout)(_converted_rollout, rollout, convert)

    def _remember(self, request: Request) -> Any:
        model: Any = self.model
        return model.remember(self._converted(request))

    def _traced_remember(self, task: Task, options: Mapping[str, Any]) -> Any:
        model: Any = self.model
        remember = model.traced_remember(self._traced_task(task), options)
        return type(remember)(_converted_filter, remember, self._converter(task))

    def close(self) -> None:
        getattr(self.model, "close", lambda: None)()


def with_actions(model: Model, actions: ActionSpace | Mapping[str, Any]) -> Model:
    """The model, with each task's actions converted to what `actions` describes, or refused.

    Candidate and past actions are converted on the way in, and proposed ones on the way out. The
    declaration is recorded in the model's provenance.

    >>> from wamprobe_jax.core.model import Capabilities
    >>> class Mine(Model):
    ...     capabilities = Capabilities("mine")
    >>> space = {"axes": ["x", "y"], "unit": "m", "frame": "world"}
    >>> with_actions(Mine(), space).capabilities.action_size
    2
    """
    if not hasattr(model, "capabilities"):
        raise InputError(f"with_actions needs a model, not {type(model).__name__}.")
    size = model.capabilities.action_size
    return ConvertedModel(model, declared_space(actions, "The action space", size))
