"""A WAMProbe adapter as a model."""

import importlib
from typing import Any

import numpy as np

from wamprobe_jax.bridges.wamprobe import worlds
from wamprobe_jax.core.errors import InputError, MissingExtraError, UnsupportedCapabilityError
from wamprobe_jax.core.model import Capabilities, Model, Predictions, Request, check_sampling


def is_wamprobe_adapter(candidate: Any) -> bool:
    """Whether this is an instance whose `capabilities` are WAMProbe's.

    >>> is_wamprobe_adapter(object())
    False
    """
    return hasattr(getattr(candidate, "capabilities", None), "future_representation")


def _decimals(array: Any) -> list[Any]:
    """The shortest decimals that give these floats, so that a float32 0.06 arrives as 0.06."""
    return np.asarray(array).astype(str).astype(np.float64).tolist()


class WamprobeModel(Model):
    """A WAMProbe adapter as a model. It is called once for each context, sample and branch."""

    def __init__(self, adapter: Any, capabilities: Capabilities, seed: int | None) -> None:
        self._adapter, self.capabilities, self._seed = adapter, capabilities, seed
        try:
            self._api = importlib.import_module("wamprobe.api")
        except ModuleNotFoundError as error:
            message = "A WAMProbe adapter needs its types. Run: pip install wamprobe==0.1.0"
            raise MissingExtraError(message) from error

    def predict_future(self, request: Request) -> Predictions:
        check_sampling(self.capabilities.name, request.options)
        world, actions = worlds.WORLDS.get(request.task.name), np.asarray(request.actions)
        if world is None or (actions != actions[:, :, :1]).any():
            raise UnsupportedCapabilityError(
                f"The WAMProbe adapter {self.capabilities.name!r} takes one action for a whole "
                "branch, so it runs only on the files of `wamprobe dataset-export`."
            )
        assert request.observation.states is not None
        starts = np.asarray(request.observation.states)[:, -1]
        shape = (*request.seeds.shape, actions.shape[1], request.horizon, starts.shape[1])
        future = np.empty(shape, starts.dtype)
        future[...] = starts[:, None, None, None]
        future[..., worlds.STEP] += np.arange(1, request.horizon + 1)
        for row, name in enumerate(request.context_ids.tolist()):
            context = self._context(world, name, _decimals(starts[row]))
            for branch, numbers in enumerate(_decimals(actions[row, :, 0])):
                action = self._action(world, numbers)
                for sample, drawn in enumerate(request.seeds[row].tolist()):
                    seed = drawn if self._seed is None else self._seed
                    states = self._states(world, context, action, request.horizon, seed)
                    future[row, sample, branch, :, : worlds.GOAL.start] = states
        return Predictions(request.context_ids, request.branch_ids, future)

    def close(self) -> None:
        self._adapter.close()

    def _context(self, world: worlds.World, name: str, state: list[float]) -> Any:
        api = self._api
        effector, goal = api.Vec2(*state[worlds.EFFECTOR]), api.Vec2(*state[worlds.GOAL])
        if not world.has_gripper:
            return api.Context2D(name, effector, goal)
        flags = (state[flag] > 0.5 for flag in (worlds.CLOSED, worlds.ATTACHED, worlds.TOUCHING))
        start = api.ManipulationState(effector, api.Vec2(*state[worlds.OBJECT]), *flags)
        return api.ManipulationContext(name, start, goal)

    def _action(self, world: worlds.World, numbers: list[float]) -> Any:
        """WAMProbe's action for these numbers.

        Its name follows from them, as models never see one.
        """
        signs = tuple(int(np.sign(number)) for number in numbers)
        name, delta = world.action_names.get(signs, str(numbers)), self._api.Vec2(*numbers[:2])
        if world.has_gripper:
            return self._api.ManipulationAction(name, delta, numbers[2] > 0.5)
        return self._api.Action2D(name, delta)

    def _states(
        self, world: worlds.World, context: Any, action: Any, horizon: int, seed: int
    ) -> list[Any]:
        answer = self._adapter.predict_future(context, action, horizon=horizon, seed=seed)
        expected = (context.context_id, action.name, horizon)
        given = (answer.context_id, answer.action_name, len(answer.states))
        if given != expected:
            raise InputError(
                f"{self.capabilities.name!r} was asked for the context, action and horizon "
                f"{expected}, and answered for {given}."
            )
        return [state.vector() if world.has_gripper else state.to_list() for state in answer.states]


def from_wamprobe(adapter: Any, *, name: str | None = None, seed: int | None = None) -> Model:
    """A model from a `WAMAdapter` or a `ManipulationAdapter`, to run on WAMProbe's exports.

    It is named after its `model_id`. Each context and sample gets its own seed, unless `seed`
    gives every call the same one, as WAMProbe does.
    """
    if not is_wamprobe_adapter(adapter):
        raise InputError(f"{adapter!r} is not an instance with WAMProbe's `capabilities`.")
    declared = adapter.capabilities
    if declared.future_representation != "states" or not hasattr(adapter, "predict_future"):
        raise UnsupportedCapabilityError(
            f"The WAMProbe adapter {declared.model_id!r} does not predict states, which are all "
            "that WAMProbe's `predict_future` can return. Write it as a wamprobe-jax Model."
        )
    capabilities = Capabilities(
        name or declared.model_id,
        history=1,
        stochastic=bool(declared.stochastic) and seed is None,
        action_space=worlds.ACTION_SPACE,
        description="A WAMProbe adapter.",
    )
    return WamprobeModel(adapter, capabilities, seed)
