"""A privileged baseline as the stage of an episode. It edits the truth, so it needs a simulator."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.control.model_stages import OUTPUTS, ModelStage, PredictedFrames
from wamprobe_jax.control.policy_episodes import Step, Turn
from wamprobe_jax.control.scorers import has_episodes, held
from wamprobe_jax.core.model import Observation, Request
from wamprobe_jax.core.suite import EXPERT, NO_OP, OTHER, Array
from wamprobe_jax.evaluation.predict.outputs import Outputs
from wamprobe_jax.models.stored_futures import EditedTruth
from wamprobe_jax.placement import is_traced
from wamprobe_jax.planning.returns import within_episode
from wamprobe_jax.simulation.outcomes import EpisodeSteps
from wamprobe_jax.simulation.simulator import Starts


class _Shadow(NamedTuple):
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
class BaselineStage(ModelStage):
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
        known, states, poses = {"actions": actions}, rolled.states, rolled.poses
        if has_episodes(simulator):
            episode, valid = jax.device_get(within_episode(EpisodeSteps.of(rolled), np.True_))
            states, poses = held((states, poses), valid)
            known |= {"rewards": episode.rewards, "terminated": episode.terminated}
        return known | {"futures": states}, poses if self.cameras else None

    def begin(self, starts: Starts, steps: int) -> _Shadow:
        initial, spec = np.asarray(starts.history, np.float32)[:, -1], self.simulator.task.layout
        shape, poses = (len(initial), 1, steps), None
        truth = {
            "actions": np.zeros((*shape, spec.action.size), spec.action.dtype),
            "futures": np.broadcast_to(initial[:, None, None], (*shape, spec.size)),
        }
        if has_episodes(self.simulator):
            truth |= {"rewards": np.zeros(shape, np.float32), "terminated": np.zeros(shape, bool)}
        if {"no_op", "two_branches"} & set(self.setup.capabilities.needs.split()):
            known, poses = self._known_branches(starts, steps)
            truth = {k: np.concatenate([known[k], x], 1, dtype=x.dtype) for k, x in truth.items()}
        counters = np.zeros(len(initial), bool), np.int32(0), np.zeros(len(initial), np.uint32)
        return _Shadow(starts.state, initial, truth, poses, *counters)

    def _followed(self, shadow: _Shadow, turn: Turn) -> tuple[_Shadow, Array]:
        """With the policy's next true step, and its [N, 1, P] pose. An ended episode stays put."""
        moved, xp = self.simulator.advance(shadow.state, turn.actions[:, None]), _library(turn)
        new = {"actions": turn.actions[:, None], "futures": moved.states}
        has_ended = shadow.has_ended
        if has_episodes(self.simulator):
            new |= {"rewards": moved.rewards, "terminated": moved.terminated}
            for flags in (x for x in (moved.terminated, moved.truncated) if x is not None):
                has_ended = has_ended | (xp.asarray(flags)[:, 0] != 0)

        def written(name: str, array: Array) -> Array:
            _, branches, steps = array.shape[:3]
            # A state also fills the steps to come, where it stays if the episode ends.
            times = np.arange(steps) - shadow.time
            is_due = times >= 0 if name == "futures" else times == 0
            is_own = (np.arange(branches) == branches - 1)[:, None] & is_due[None]
            mask = ~shadow.has_ended[:, None, None] & is_own[None]
            mask = mask.reshape(*mask.shape, *[1] * (array.ndim - 3))
            return xp.where(mask, xp.asarray(new[name], array.dtype)[:, None], array)

        return shadow._replace(
            state=moved.state,
            truth={name: written(name, array) for name, array in shadow.truth.items()},
            has_ended=has_ended,
            seeds=xp.where(shadow.time == 0, turn.seeds, shadow.seeds),
        ), moved.poses

    def _edited(self, shadow: _Shadow, turn: Turn, pose: Array) -> Outputs:
        """Its [N, 1, K, 1, ...] outputs for the present step."""
        truth, time, model = shadow.truth, shadow.time, self.loaded.model
        rows, branches, steps = truth["actions"].shape[:3]
        families = np.tile(np.array([NO_OP, EXPERT, OTHER], np.int8)[-branches:], (rows, 1))
        suite = dataclasses.replace(self.suite(turn), families=families)
        if isinstance(model, EditedTruth):
            valid = np.ones((rows, branches, steps), bool)
            suite = dataclasses.replace(suite, valid=valid, initial=shadow.initial, **truth)
            inputs = (Observation(), suite.actions, steps, shadow.seeds[:, None])
            request = Request(suite.task, np.zeros(0), np.zeros(0), *inputs, privileged=suite)
            given, xp = vars(model.predict_future(request)), _library(turn)
            found = {name: given[name] for name in OUTPUTS if given[name] is not None}
            return {name: xp.asarray(x)[:, :, :, time][:, :, :, None] for name, x in found.items()}
        # Any other is shown one step, since all the frames so far would be too many.
        poses = np.asarray(pose)[:, None]
        if shadow.known_poses is not None:
            poses = np.concatenate([shadow.known_poses[:, :, time, None], poses], 1)
        suite = dataclasses.replace(
            suite,
            valid=np.ones((rows, branches, 1), bool),
            frames=PredictedFrames(turn.past.frames, self.simulator, poses),
            **{name: array[:, :, time, None] for name, array in truth.items()},
        )
        return self.ask(suite, turn.seeds)

    def step(self, carried: _Shadow, turn: Turn) -> tuple[_Shadow, Step]:
        shadow, pose = self._followed(carried, turn)
        step = self.read(turn, self._edited(shadow, turn, pose))
        return shadow._replace(time=shadow.time + 1), step


def _library(turn: Turn) -> Any:
    return jnp if is_traced(turn) else np
