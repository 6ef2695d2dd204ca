"""Scorers that plan towards a goal from data: by states, or by the goal's frame or latent."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.control.goals import Goals, GoalSimulator
from wamprobe_jax.control.model_scorers import HostScorer, candidate_suite
from wamprobe_jax.control.running import RunningState
from wamprobe_jax.control.scorers import Decision, Scorer
from wamprobe_jax.core.suite import Array, Suite
from wamprobe_jax.evaluation.predict.outputs import Outputs
from wamprobe_jax.placement import sliceable
from wamprobe_jax.planning.returns import within_episode
from wamprobe_jax.simulation.generated import RenderedFrames
from wamprobe_jax.simulation.outcomes import EpisodeSteps


def _goals(decision: Decision) -> Goals:
    state = decision.state
    return state.filled(state.state.goals) if isinstance(state, RunningState) else state.goals


def _repeated(array: Array, *sizes: int) -> Array:
    """[N, *sizes, E] from [N, E]."""
    wide = array.reshape(len(array), *[1] * len(sizes), -1)
    return array.__array_namespace__().broadcast_to(wide, (len(array), *sizes, wide.shape[-1]))


@jax.jit
def _nearness(gaps: Array, counted: Array) -> jax.Array:
    """Minus the least of [..., F] gaps, since passing the goal at any step is a success."""
    return -jnp.where(counted, gaps, jnp.inf).min(-1)


def _oracle(simulator: GoalSimulator, decision: Decision, actions: Array, round_: Array) -> Array:
    rolled = simulator.without_frames.rollout(decision.state, actions)
    valid = within_episode(EpisodeSteps.of(rolled), decision.in_time(actions.shape[:3]))[1]
    scores = _nearness(simulator.gaps(rolled.states, _goals(decision).states), valid)
    return np.where(rolled.unstable, np.nan, scores)


def goal_oracle() -> Scorer:
    """The simulator as a scorer, by how near each candidate comes to the goal.

    The reward of 1 at the goal would not lead a search there.
    """
    return Scorer(_oracle, "the simulator", privileged=True)


@dataclasses.dataclass(frozen=True, eq=False)
class _ToGoal(HostScorer):
    """A model that scores candidates by how near its predictions come to the goal."""

    def _goal(self, simulator: Any, decision: Decision, suite: Suite) -> Array:
        """The goal's frame, or the model's encoding of it, for every branch and frame."""
        setup, goals = self.setup, _goals(decision)
        step, (count, branches, _) = setup.steps[0], suite.valid.shape
        assert suite.actions is not None
        shown = candidate_suite(simulator, decision, suite.actions[:, :1, :step], simulated=False)
        frames = RenderedFrames(simulator, decision.poses, _repeated(goals.poses, 1, step))
        shown = dataclasses.replace(shown, futures=_repeated(goals.states, 1, step), frames=frames)
        if setup.future == "latents":
            once = dataclasses.replace(self, setup=dataclasses.replace(setup, steps=(step,)))
            goal = once._caller(shown).true_latents()
        else:
            goal = shown.future_frames(*next(iter(setup.cameras.items())), (step,))
        shape = (count, branches, len(setup.steps), *goal.shape[3:])
        return goal.__array_namespace__().broadcast_to(goal, shape)

    def _outputs(self, simulator: Any, decision: Decision, suite: Suite) -> dict[str, Array]:
        if self.setup.future == "states":
            return self._caller(suite, decision.memory).futures()
        return super()._outputs(simulator, decision, suite)

    def _rated(self, simulator: Any, decision: Decision, suite: Suite, outputs: Outputs) -> Array:
        if self.setup.future != "states":
            return super()._rated(simulator, decision, suite, outputs)
        steps = np.array(self.setup.steps)
        counted = steps[None] <= np.maximum(decision.steps_left, steps[0])[:, None]
        gaps = simulator.gaps(outputs["future"], _goals(decision).states)
        return sliceable(_nearness(gaps, counted[:, None, None])).mean(1)


def towards_goals(scorer: Scorer) -> Scorer:
    """Make a model's `HostScorer` ignore every reward and head for the goal."""
    called: Any = scorer.score
    is_baseline = called.setup.capabilities.privileged
    return dataclasses.replace(
        scorer,
        score=_ToGoal(**vars(called)),
        scores_from="goal",
        in_returns=False,
        needs_expert=is_baseline,
        privileged=is_baseline,
        ignores_ends=False,
    )
