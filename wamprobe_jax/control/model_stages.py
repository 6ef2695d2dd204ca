"""A world model as the stage of an episode: each prediction is the next step's observation."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.control.policies import Form
from wamprobe_jax.control.policy_episodes import Stage, Step, Turn
from wamprobe_jax.control.scorers import has_episodes
from wamprobe_jax.core.errors import InputError, UnsupportedCapabilityError, WamprobeError
from wamprobe_jax.core.layout import Layout
from wamprobe_jax.core.model import Observation, Request, Transition
from wamprobe_jax.core.suite import EXPERT, NO_OP, OTHER, Array, Resolution, Suite
from wamprobe_jax.evaluation.loading import LoadedModel
from wamprobe_jax.evaluation.needs import Situation
from wamprobe_jax.evaluation.predict.model_calls import Caller
from wamprobe_jax.evaluation.predict.outputs import Outputs
from wamprobe_jax.evaluation.predict.predictor import SHORT_CALL
from wamprobe_jax.evaluation.readings import readout_of
from wamprobe_jax.evaluation.signals.futures import unit_range
from wamprobe_jax.evaluation.transition_rewards import transition_rewards
from wamprobe_jax.models.stored_futures import EditedTruth
from wamprobe_jax.placement import is_traced
from wamprobe_jax.simulation.simulator import Starts

_OUTPUTS = ("future", "rewards", "terminated")


@dataclasses.dataclass(frozen=True)
class _Frames:
    """The frames that a model has predicted so far, and for a baseline the true next ones."""

    past: Mapping[str, Array]
    simulator: Any = None
    poses: Array = None

    def history(self, rows: np.ndarray, camera: str, size: Resolution) -> Array:
        return self.past[camera][rows]

    def future(
        self, rows: np.ndarray, camera: str, size: Resolution, steps: Sequence[int]
    ) -> Array:
        return self.simulator.render(np.asarray(self.poses)[rows], camera, size)


def _visible(layout: Layout, states: Array) -> Array:
    """A model says what is out of sight by its prediction of a flag such as `ball_hidden`."""
    xp, names = states.__array_namespace__(), {field.name for field in layout.fields}
    visible = xp.ones(states.shape, bool)
    for name in (name for name in names if f"{name}_hidden" in names):
        is_its = np.isin(range(layout.size), range(layout.size)[layout.columns(name)])
        visible &= ~(is_its[None] & (states[:, layout.columns(f"{name}_hidden")][:, :1] > 0.5))
    return visible


@dataclasses.dataclass(frozen=True, eq=False)
class _Modelled:
    """Asks a model for one step from its own last steps, as the evaluator would ask it."""

    loaded: LoadedModel
    situation: Situation
    seed: int
    is_traced = False

    @property
    def history(self) -> int:
        return self.situation.info.history

    @property
    def cameras(self) -> Mapping[str, Resolution]:
        return self.situation.cameras if self.situation.future == "pixels" else {}

    @property
    def has_states(self) -> bool:
        return self.situation.states_from is not None

    @property
    def notes(self) -> tuple[str, ...]:
        situation, model = self.situation, self.situation.capabilities
        source = "its own predicted rewards" if model.gives_rewards else "the task's formula"
        source = "your reward function" if situation.readouts.reward else source
        notes = [f"Returns inside {model.name} are from {source}."]
        if "terminated" in situation.info.holds and not model.gives_termination:
            unless = ", unless that function ends them" if situation.readouts.reward else ""
            notes.append(f"It predicts no ends, so its episodes run to the time limit{unless}.")
        if model.privileged:
            notes.append("It is a baseline, which edits the simulator's own next step.")
        return (" ".join(notes),)

    def begin(self, starts: Starts) -> Any:
        return None

    def step(self, carried: Any, turn: Turn) -> tuple[Any, Step]:
        return carried, self._read(turn, self._ask(self._suite(turn), turn.seeds))

    def _suite(self, turn: Turn) -> Suite:
        past, task, rows = turn.past, self.situation.task, len(turn.actions)
        seen = {"initial": past.states[:, -1], "history": past.states, "visible": past.visible}
        return Suite(
            task,
            turn.contexts,  # type: ignore[arg-type]
            valid=np.ones((rows, 1, 1), bool),
            actions=turn.actions[:, None, None],
            past_actions=past.actions,
            frame_rows=np.arange(rows),
            frames=_Frames(past.frames),
            **(seen if task.layout.size else {}),
        )

    def _ask(self, suite: Suite, seeds: Array) -> Outputs:
        """[N, 1, K, 1, ...] outputs, from calls of no more rows than the model takes."""
        model, declared = self.loaded.model, self.situation.capabilities
        most = declared.batch_limit or (SHORT_CALL if hasattr(model, "is_served") else len(suite))
        pieces = []
        for rows in (slice(first, first + most) for first in range(0, len(suite), most)):
            sampling = self.loaded.config.sampling
            caller = Caller.of(model, self.situation, suite.take(rows), self.seed, sampling)
            try:
                pieces.append(jax.device_get(caller.futures(seeds=seeds[rows, None])))
            except WamprobeError:
                raise
            except Exception as error:
                raise InputError(
                    f"The model {declared.name!r} raised {type(error).__name__}: {error}"
                ) from error
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *pieces)

    def _read(self, turn: Turn, outputs: Outputs) -> Step:
        """The step that the outputs' last branch predicts. Settings stay as they began."""
        situation, layout, before = self.situation, self.situation.task.layout, turn.past.states
        future, rewards, ends = (
            outputs[name][:, 0, -1, 0] if name in outputs else None for name in _OUTPUTS
        )
        states, frames, is_lost = future, {}, None
        if situation.future == "pixels":
            # As in a run, floats may overshoot the range a little, and no further.
            is_lost = ~(np.abs(future - 0.5) <= 1).all((1, 2, 3)) & (future.dtype != np.uint8)
            future, states = unit_range(np.nan_to_num(future)), before[:, -1]
            frames = dict.fromkeys(self.cameras, (255 * future).round().astype(np.uint8))
            if tracker := readout_of(situation, "tracker"):
                shape = (len(states), 1, 1, layout.size)
                states = np.asarray(tracker(future[:, None, None], states, shape=shape))[:, 0, 0]
        xp = jnp if is_traced(states) else np
        states = xp.where(layout.column_mask("setting")[None], before[:, -1], states)
        if reward := situation.readouts.reward:
            if reward.reads_transitions:
                given = transition_rewards(reward, self._suite(turn), states[:, None, None, None])
                rewards = given["reward/future"].reshape(-1)
                ends = given["ends/future"].reshape(-1) if "ends/future" in given else ends
            else:
                shape = (len(states), 1, 1)
                rewards = reward(future[:, None, None], before[:, -1], shape=shape).reshape(-1)
        return Step(states, _visible(layout, states), frames, rewards, ends, is_lost=is_lost)


class _Traced(_Modelled):
    """A model in pure JAX. What it carries is its function, whose leaves are its weights."""

    is_traced = True

    def begin(self, starts: Starts) -> Any:
        model: Any = self.loaded.model
        return model.traced(self.situation.task, self.loaded.config.sampling)

    def step(self, carried: Any, turn: Turn) -> tuple[Any, Step]:
        if not is_traced(turn):  # A policy is on the host.
            return super().step(carried, turn)
        past = turn.past
        seen = (jnp.where(past.visible, past.states, 0), past.visible, past.actions)
        given = carried(*seen, turn.actions[:, None, None], turn.seeds[:, None])
        arrays = zip(_OUTPUTS, given if isinstance(given, Transition) else [given], strict=False)
        return carried, self._read(turn, {name: x for name, x in arrays if x is not None})


@dataclasses.dataclass(frozen=True, eq=False)
class _Baseline(_Modelled):
    """A privileged model edits the truth, so a simulator follows the actions that are taken.

    The changes in state that it predicts for each step add up, as a real model's errors would.
    """

    simulator: Any

    @functools.cached_property
    def is_traced(self) -> bool:  # type: ignore[override]
        is_pure = isinstance(self.loaded.model, EditedTruth) and not self.situation.readouts.reward
        return is_pure and getattr(self.simulator, "traceable", False)

    def begin(self, starts: Starts) -> Any:
        return starts.state, jax.device_get(starts.history)[:, -1].astype(np.float32)

    def _revealed(self, state: Any, start: Array, turn: Turn) -> Suite:
        """One true step under the no-op, the expert's action, and the policy's."""
        simulator, xp = self.simulator, jnp if is_traced(turn) else np
        expert = hold = simulator.task.layout.no_op(start, xp)
        if hasattr(simulator, "expert_actions"):
            expert = xp.asarray(simulator.expert_actions(state, 1))[:, 0]
        actions = xp.stack([hold, expert, turn.actions], axis=1).astype(turn.actions.dtype)
        rolled = simulator.rollout(state, actions[:, :, None])
        truth = {"futures": rolled.states, "initial": start} if start.shape[1] else {}
        if has_episodes(simulator):
            truth |= {"rewards": rolled.rewards, "terminated": rolled.terminated}
        return dataclasses.replace(
            self._suite(turn),
            valid=np.ones((len(start), 3, 1), bool),
            actions=actions[:, :, None],
            families=np.tile(np.array([NO_OP, EXPERT, OTHER], np.int8), (len(start), 1)),
            frames=_Frames(turn.past.frames, simulator, rolled.poses),
            **jax.tree.map(xp.asarray, truth),
        )

    def step(self, carried: Any, turn: Turn) -> tuple[Any, Step]:
        (state, start), xp = carried, jnp if is_traced(turn) else np
        suite = self._revealed(state, start, turn)
        if is_traced(turn):
            inputs = (Observation(), suite.actions, 1, turn.seeds[:, None])
            request = Request(suite.task, np.zeros(0), np.zeros(0), *inputs, privileged=suite)
            given = vars(self.loaded.model.predict_future(request))
            outputs = {name: given[name] for name in _OUTPUTS if given[name] is not None}
        else:
            outputs = self._ask(suite, turn.seeds)
        if self.situation.future == "states":
            change = outputs["future"] - start[:, None, None, None]
            outputs["future"] = turn.past.states[:, -1, None, None, None] + change
        moved = self.simulator.advance(state, turn.actions[:, None])
        after = xp.asarray(moved.states)[:, 0].astype(np.float32)
        return (moved.state, after), self._read(turn, outputs)


def _why_unable(situation: Situation, form: Form) -> str | None:
    model, is_pixels = situation.capabilities, situation.future == "pixels"
    own = next(iter(situation.cameras), None) if is_pixels else None
    seen = (*(situation.cameras if "pixels" in model.inputs else ()), *form.cameras)
    lacking = [name for name in seen if name != own]
    reads_states = form.has_states or not {"state", "proprioception"}.isdisjoint(model.inputs)
    reward = situation.readouts.reward
    reads_states |= reward is not None and reward.reads_transitions
    has_rewards = reward or model.gives_rewards or (situation.states_from and situation.task.reward)
    problems = {
        "it predicts no future": model.future == "none",
        "it predicts only latents, which no policy can observe": model.future == "latents",
        "it takes no actions": not model.takes_actions,
        f"it gives a frame every {model.actions_per_frame} steps, and a policy needs each one": (
            model.actions_per_frame > 1
        ),
        f"the next step needs the frames of {lacking[:1]}, which it does not predict": lacking,
        "the next step needs states, and it predicts frames. Give --tracker, or --camera for "
        "policies that take frames": reads_states and not situation.states_from,
        "it predicts no rewards, and the task has no formula for them that it can use. Return "
        "wp.Transition(next_state, reward=...), or give --reward": not has_rewards,
    }
    return next((why for why, is_found in problems.items() if is_found), None)


def model_stage(loaded: LoadedModel, situation: Situation, form: Form, *, seed: int) -> Stage:
    """The model as a Stage for policies of this form. One that cannot be that is refused."""
    simulator, model = form.simulator, loaded.model
    declared = situation.capabilities
    info = dataclasses.replace(situation.info, history=declared.history or simulator.history)
    situation = dataclasses.replace(situation, info=info, samples=1)
    if problem := _why_unable(situation, form):
        raise UnsupportedCapabilityError(
            f"Policies cannot act inside the model {declared.name!r} on {info.name}: {problem}."
        )
    if declared.privileged:
        return _Baseline(loaded, situation, seed, simulator)
    is_pure = hasattr(model, "traced") and declared.inputs == ("state",)
    is_pure = is_pure and declared.future == "states" and not situation.readouts.reward
    return (_Traced if is_pure else _Modelled)(loaded, situation, seed)
