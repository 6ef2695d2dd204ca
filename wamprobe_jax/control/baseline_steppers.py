"""Steps a policy's episode inside a privileged baseline, which edits a simulator's true futures."""

import dataclasses
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.control.model_steppers import OUTPUTS, ModelStepper, PredictedFrames
from wamprobe_jax.control.policy_episodes import Step, StepInput
from wamprobe_jax.control.scorers import has_episodes, held
from wamprobe_jax.core.model import Observation, Request
from wamprobe_jax.core.suite import EXPERT, NO_OP, OTHER, Array
from wamprobe_jax.evaluation.predict.outputs import Outputs
from wamprobe_jax.models.stored_futures import EditedTruth
from wamprobe_jax.placement import is_traced
from wamprobe_jax.planning.returns import within_episode
from wamprobe_jax.simulation.outcomes import EpisodeSteps
from wamprobe_jax.simulation.simulator import Starts


class _TrueRollout(NamedTuple):
    """The simulator, as it follows the actions that a policy takes inside the baseline."""

    state: Any
    initial: Array
    truth: dict[str, Array]
    """[N, K, H, ...] arrays of a Suite. The last branch is the policy's, and grows step by step."""
    known_poses: Array | None
    """[N, K - 1, H, P] of the other branches, where frames are drawn."""
    has_ended: Array
    time: Array
    seeds: Array
    """Those of the first step, so that the baseline's noise follows one path."""


@dataclasses.dataclass(frozen=True, eq=False)
class BaselineStepper(ModelStepper):
    """Each step is what the baseline would predict in a run, for the actions taken so far."""

    simulator: Any

    @property
    def is_traced(self) -> bool:
        is_pure = isinstance(self.loaded.model, EditedTruth) and not self.setup.readouts.reward
        return is_pure and getattr(self.simulator, "traceable", False)

    def _known_branches(self, starts: Starts, steps: int) -> tuple[dict[str, Array], Array | None]:
        """The whole episodes of the no-op and of the expert, and their poses if it draws frames."""
        simulator, initial = self.simulator, np.asarray(starts.history)[:, -1]
        expert = hold = simulator.task.layout.no_op(initial, np)[:, None].repeat(steps, 1)
        if hasattr(simulator, "expert_actions"):
            expert = np.asarray(simulator.expert_actions(starts.state, steps))
        actions = np.stack([hold, expert], 1).astype(simulator.task.layout.action.dtype)
        quickest = simulator if self.cameras else getattr(simulator, "without_frames", simulator)
        rolled = jax.device_get(quickest.rollout(starts.state, actions))
        branches, states, poses = {"actions": actions}, rolled.states, rolled.poses
        if has_episodes(simulator):
            episode, valid = jax.device_get(within_episode(EpisodeSteps.of(rolled), np.True_))
            states, poses = held((states, poses), valid)
            branches |= {"rewards": episode.rewards, "terminated": episode.terminated}
        return branches | {"futures": states}, poses if self.cameras else None

    def begin(self, starts: Starts, steps: int) -> _TrueRollout:
        initial, spec = np.asarray(starts.history, np.float32)[:, -1], self.simulator.task.layout
        shape, poses = (len(initial), 1, steps), None
        truth = {
            "actions": np.zeros((*shape, spec.action.size), spec.action.dtype),
            "futures": np.broadcast_to(initial[:, None, None], (*shape, spec.size)),
        }
        if has_episodes(self.simulator):
            truth |= {"rewards": np.zeros(shape, np.float32), "terminated": np.zeros(shape, bool)}
        if {"no_op", "two_branches"} & set(self.setup.capabilities.needs.split()):
            others, poses = self._known_branches(starts, steps)
            truth = {k: np.concatenate([others[k], x], 1, dtype=x.dtype) for k, x in truth.items()}
        counters = np.zeros(len(initial), bool), np.int32(0), np.zeros(len(initial), np.uint32)
        return _TrueRollout(starts.state, initial, truth, poses, *counters)

    def _followed(self, rollout: _TrueRollout, turn: StepInput) -> tuple[_TrueRollout, Array]:
        """Add the policy's next true step, and give its [N, 1, P] pose. Ended episodes stay put."""
        moved, xp = self.simulator.advance(rollout.state, turn.actions[:, None]), _library(turn)
        new = {"actions": turn.actions[:, None], "futures": moved.states}
        has_ended = rollout.has_ended
        if has_episodes(self.simulator):
            new |= {"rewards": moved.rewards, "terminated": moved.terminated}
            for flags in (x for x in (moved.terminated, moved.truncated) if x is not None):
                has_ended = has_ended | (xp.asarray(flags)[:, 0] != 0)

        def written(name: str, array: Array) -> Array:
            _, branches, steps = array.shape[:3]
            # A state also fills the steps to come, where it stays if the episode ends.
            times = np.arange(steps) - rollout.time
            is_due = times >= 0 if name == "futures" else times == 0
            is_policys = (np.arange(branches) == branches - 1)[:, None] & is_due[None]
            mask = ~rollout.has_ended[:, None, None] & is_policys[None]
            mask = mask.reshape(*mask.shape, *[1] * (array.ndim - 3))
            return xp.where(mask, xp.asarray(new[name], array.dtype)[:, None], array)

        return rollout._replace(
            state=moved.state,
            truth={name: written(name, array) for name, array in rollout.truth.items()},
            has_ended=has_ended,
            seeds=xp.where(rollout.time == 0, turn.seeds, rollout.seeds),
        ), moved.poses

    def _edited(self, rollout: _TrueRollout, turn: StepInput, pose: Array) -> Outputs:
        """The baseline's [N, 1, K, 1, ...] outputs for the present step."""
        truth, time, model = rollout.truth, rollout.time, self.loaded.model
        rows, branches, steps = truth["actions"].shape[:3]
        families = np.tile(np.array([NO_OP, EXPERT, OTHER], np.int8)[-branches:], (rows, 1))
        suite = dataclasses.replace(self.suite(turn), families=families)
        if isinstance(model, EditedTruth):
            valid = np.ones((rows, branches, steps), bool)
            suite = dataclasses.replace(suite, valid=valid, initial=rollout.initial, **truth)
            inputs = (Observation(), suite.actions, steps, rollout.seeds[:, None])
            request = Request(suite.task, np.zeros(0), np.zeros(0), *inputs, privileged=suite)
            predicted, xp = vars(model.predict_future(request)), _library(turn)
            outputs = {name: predicted[name] for name in OUTPUTS if predicted[name] is not None}
            return {
                name: xp.asarray(x)[:, :, :, time][:, :, :, None] for name, x in outputs.items()
            }
        # Any other is shown one step, since all the frames so far would be too many.
        poses = np.asarray(pose)[:, None]
        if rollout.known_poses is not None:
            poses = np.concatenate([rollout.known_poses[:, :, time, None], poses], 1)
        suite = dataclasses.replace(
            suite,
            valid=np.ones((rows, branches, 1), bool),
            frames=PredictedFrames(turn.past.frames, self.simulator, poses),
            **{name: array[:, :, time, None] for name, array in truth.items()},
        )
        return self.ask(suite, turn.seeds)

    def step(self, carried: _TrueRollout, turn: StepInput) -> tuple[_TrueRollout, Step]:
        rollout, pose = self._followed(carried, turn)
        step = self.read(turn, self._edited(rollout, turn, pose))
        return rollout._replace(time=rollout.time + 1), step


def _library(turn: StepInput) -> ModuleType:
    return jnp if is_traced(turn) else np
