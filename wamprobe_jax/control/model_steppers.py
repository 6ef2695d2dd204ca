"""Steps a policy's episode inside a world model: each prediction is the next observation."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.control.memory import episode_caller, is_recurrent, traced_inputs
from wamprobe_jax.control.policies import Form
from wamprobe_jax.control.policy_episodes import Step, StepInput
from wamprobe_jax.core.errors import InputError, UnsupportedCapabilityError, WamprobeError
from wamprobe_jax.core.layout import Layout
from wamprobe_jax.core.model import Memory, Transition
from wamprobe_jax.core.suite import Array, Resolution, Suite
from wamprobe_jax.evaluation.loading import LoadedModel
from wamprobe_jax.evaluation.needs import ModelSetup
from wamprobe_jax.evaluation.predict.model_calls import Caller
from wamprobe_jax.evaluation.predict.outputs import Outputs
from wamprobe_jax.evaluation.predict.predictor import call_limit
from wamprobe_jax.evaluation.readings import readout_of
from wamprobe_jax.evaluation.signals.futures import unit_range
from wamprobe_jax.evaluation.transition_rewards import transition_rewards
from wamprobe_jax.placement import is_traced
from wamprobe_jax.simulation.simulator import Starts

OUTPUTS = ("future", "rewards", "terminated")


@dataclasses.dataclass(frozen=True)
class PredictedFrames:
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
    """What is in sight, by the model's own prediction of flags such as `ball_hidden`."""
    xp, names = states.__array_namespace__(), {field.name for field in layout.fields}
    visible = xp.ones(states.shape, bool)
    for name in (name for name in names if f"{name}_hidden" in names):
        in_field = np.isin(range(layout.size), range(layout.size)[layout.columns(name)])
        visible &= ~(in_field[None] & (states[:, layout.columns(f"{name}_hidden")][:, :1] > 0.5))
    return visible


@dataclasses.dataclass(frozen=True, eq=False)
class ModelStepper:
    """Asks a model for one step from its own last steps, as the evaluator would ask it."""

    loaded: LoadedModel
    setup: ModelSetup
    seed: int

    @property
    def is_traced(self) -> bool:
        return False

    @property
    def history(self) -> int:
        return self.setup.info.history

    @property
    def cameras(self) -> Mapping[str, Resolution]:
        return self.setup.cameras if self.setup.future == "pixels" else {}

    @property
    def has_states(self) -> bool:
        return self.setup.states_from is not None

    @property
    def notes(self) -> tuple[str, ...]:
        setup, model = self.setup, self.setup.capabilities
        source = "its own predicted rewards" if model.gives_rewards else "the task's formula"
        source = "your reward function" if setup.readouts.reward else source
        notes = [f"Returns inside {model.name} are from {source}."]
        if "terminated" in setup.info.holds and not model.gives_termination:
            unless = ", unless that function ends them" if setup.readouts.reward else ""
            notes.append(f"It predicts no ends, so its episodes run to the time limit{unless}.")
        if model.privileged:
            notes.append("It is a baseline, which edits the simulator's response to the actions.")
        return (" ".join(notes),)

    def begin(self, starts: Starts, steps: int) -> Any:
        return None

    def step(self, carried: Any, turn: StepInput) -> tuple[Any, Step]:
        return carried, self.read(turn, self.ask(self.suite(turn), turn.seeds, turn.memory))

    def remember(self, carried: Any, turn: StepInput) -> Memory:
        if not is_recurrent(self.loaded):
            return ()
        return self.ask(self.suite(turn), turn.seeds, turn.memory, Caller.memory)

    def suite(self, turn: StepInput) -> Suite:
        """What a model may know at this turn, with the action as its one branch."""
        past, task, rows = turn.past, self.setup.task, len(turn.actions)
        seen = {"initial": past.states[:, -1], "history": past.states, "visible": past.visible}
        return Suite(
            task,
            turn.contexts,  # type: ignore[arg-type]
            valid=np.ones((rows, 1, 1), bool),
            actions=turn.actions[:, None, None],
            past_actions=past.actions,
            frame_rows=np.arange(rows),
            frames=PredictedFrames(past.frames),
            **(seen if task.layout.size else {}),
        )

    def ask(
        self,
        suite: Suite,
        seeds: Array,
        memory: Memory = (),
        question: Callable[..., Any] = Caller.futures,
    ) -> Any:
        """Call the model in batches that it takes. By default, for [N, 1, K, 1, ...] outputs."""
        model, declared = self.loaded.model, self.setup.capabilities
        most = call_limit(model, declared, len(suite))
        pieces = []
        for rows in (slice(first, first + most) for first in range(0, len(suite), most)):
            rows_memory = tuple(array[rows] for array in memory)
            caller = episode_caller(
                self.loaded, self.setup, suite.take(rows), self.seed, rows_memory
            )
            try:
                pieces.append(jax.device_get(question(caller, seeds=seeds[rows, None])))
            except WamprobeError:
                raise
            except Exception as error:
                raise InputError(
                    f"The model {declared.name!r} raised {type(error).__name__}: {error}"
                ) from error
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *pieces)

    def read(self, turn: StepInput, outputs: Outputs) -> Step:
        """The step that the outputs' last branch predicts. Settings stay as they began."""
        setup, layout, before = self.setup, self.setup.task.layout, turn.past.states
        predicted = {name: array[:, 0, -1, 0] for name, array in outputs.items()}
        future, rewards, ends = (
            predicted["future"],
            predicted.get("rewards"),
            predicted.get("terminated"),
        )
        states, frames, is_lost = future, {}, None
        if setup.future == "pixels":
            # As in a run, floats may overshoot the range a little, and no further.
            is_lost = ~(np.abs(future - 0.5) <= 1).all((1, 2, 3)) & (future.dtype != np.uint8)
            future, states = unit_range(np.nan_to_num(future)), before[:, -1]
            frames = dict.fromkeys(self.cameras, (255 * future).round().astype(np.uint8))
            if tracker := readout_of(setup, "tracker"):
                shape = (len(states), 1, 1, layout.size)
                states = np.asarray(tracker(future[:, None, None], states, shape=shape))[:, 0, 0]
        xp = jnp if is_traced(states) else np
        states = xp.where(layout.column_mask("setting")[None], before[:, -1], states)
        if reward := setup.readouts.reward:
            if reward.reads_transitions:
                given = transition_rewards(reward, self.suite(turn), states[:, None, None, None])
                rewards = given["reward/future"].reshape(-1)
                ends = given["ends/future"].reshape(-1) if "ends/future" in given else ends
            else:
                inputs = future[:, None, None], before[:, -1]
                rewards = reward(*inputs, shape=(len(states), 1, 1)).reshape(-1)
        return Step(states, _visible(layout, states), frames, rewards, ends, is_lost=is_lost)


class TracedModelStepper(ModelStepper):
    """A model in pure JAX. It carries its functions, whose leaves are its weights."""

    @property
    def is_traced(self) -> bool:
        return True

    def begin(self, starts: Starts, steps: int) -> Any:
        model: Any = self.loaded.model
        inputs = self.setup.task, self.loaded.config.sampling
        remember = model.traced_remember(*inputs) if is_recurrent(self.loaded) else None
        return model.traced(*inputs), remember

    def remember(self, carried: Any, turn: StepInput) -> Memory:
        if not is_traced(turn):
            return super().remember(carried, turn)
        past = traced_inputs(turn.past.states, turn.past.visible, turn.past.actions)
        return carried[1](*past, turn.seeds[:, None], turn.memory)

    def step(self, carried: Any, turn: StepInput) -> tuple[Any, Step]:
        if not is_traced(turn):  # A policy is on the host.
            return super().step(carried, turn)
        past = traced_inputs(turn.past.states, turn.past.visible, turn.past.actions)
        inputs = (*past, turn.actions[:, None, None], turn.seeds[:, None])
        given = carried[0](*inputs, *([turn.memory] if turn.memory else []))
        arrays = zip(OUTPUTS, given if isinstance(given, Transition) else [given], strict=False)
        return carried, self.read(turn, {name: x for name, x in arrays if x is not None})


def _why_unable(setup: ModelSetup, form: Form) -> str | None:
    model, is_pixels = setup.capabilities, setup.future == "pixels"
    predicted_camera = next(iter(setup.cameras), None) if is_pixels else None
    seen = (*(setup.cameras if "pixels" in model.inputs else ()), *form.cameras)
    lacking = [name for name in seen if name != predicted_camera]
    reads_states = form.has_states or not {"state", "proprioception"}.isdisjoint(model.inputs)
    reward = setup.readouts.reward
    reads_states |= reward is not None and reward.reads_transitions
    has_rewards = reward or model.gives_rewards or (setup.states_from and setup.task.reward)
    problems = {
        "it predicts no future": model.future == "none",
        "it predicts only latents, which no policy can observe": model.future == "latents",
        "it takes no actions": not model.takes_actions,
        f"it gives a frame every {model.actions_per_frame} steps, and a policy needs each one": (
            model.actions_per_frame > 1
        ),
        f"the next step needs the frames of {lacking[:1]}, which it does not predict": lacking,
        "the next step needs states, and it predicts frames. Give --tracker, or --camera for "
        "policies that take frames": reads_states and not setup.states_from,
        "it predicts no rewards, and the task has no formula for them that it can use. Return "
        "wp.Transition(next_state, reward=...), or give --reward": not has_rewards,
    }
    return next((why for why, applies in problems.items() if applies), None)


def refuse_unable(setup: ModelSetup, form: Form) -> None:
    """Refuse a model in which policies of this form cannot act."""
    if problem := _why_unable(setup, form):
        raise UnsupportedCapabilityError(
            f"Policies cannot act inside the model {setup.capabilities.name!r} on "
            f"{setup.info.name}: {problem}."
        )
