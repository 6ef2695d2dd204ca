"""A world model as a scorer: inside the compiled episode if it is pure JAX, else called in turn."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from wamprobe_jax.control.scorers import Decision, Scorer, returns_of
from wamprobe_jax.core.errors import InputError, UnsupportedCapabilityError, WamprobeError
from wamprobe_jax.core.model import Model, Observation, Request
from wamprobe_jax.core.suite import EXPERT, NO_OP, OTHER, Array, Suite
from wamprobe_jax.core.task import Task
from wamprobe_jax.evaluation.loading import LoadedModel
from wamprobe_jax.evaluation.needs import Situation
from wamprobe_jax.evaluation.predict.model_calls import Caller
from wamprobe_jax.evaluation.readings import readings
from wamprobe_jax.evaluation.scoring import candidate_scores
from wamprobe_jax.evaluation.signals import Scoring
from wamprobe_jax.models.stored_futures import EditedTruth
from wamprobe_jax.placement import sliceable
from wamprobe_jax.runtime.config import Precision
from wamprobe_jax.runtime.precision import matmul_precision
from wamprobe_jax.simulation.generated import RenderedFrames
from wamprobe_jax.simulation.pytrees import unlabelled

_KNOWN_BRANCHES = (NO_OP, EXPERT)


def _suite(simulator: Any, decision: Decision, actions: Array, *, simulated: bool) -> Suite:
    rolled = sliceable(simulator.rollout(decision.state, actions)) if simulated else None
    return Suite(
        simulator.task,
        decision.texts,
        valid=np.ones(actions.shape[:3], bool),
        actions=actions,
        futures=rolled and rolled.states,
        initial=decision.history[:, -1],
        history=decision.history,
        visible=decision.visible,
        past_actions=decision.past_actions,
        frame_rows=np.arange(len(actions)),
        frames=RenderedFrames(simulator, decision.poses, rolled and rolled.poses),
    )


def _revealed(simulator: Any, decision: Decision, actions: Array) -> Suite:
    """The true futures that a baseline edits, after those of the no-op and the expert."""
    xp, expert = actions.__array_namespace__(), decision.expert[:, None]
    hold = simulator.task.layout.no_op(decision.history[:, -1], xp)[:, None, None]
    branches = xp.concatenate([xp.broadcast_to(hold, expert.shape), expert, actions], axis=1)
    families = np.array([*_KNOWN_BRANCHES, *[OTHER] * actions.shape[1]], np.int8)
    suite = _suite(simulator, decision, branches, simulated=True)
    return dataclasses.replace(suite, families=np.tile(families, (len(actions), 1)))


def _mean_return(task: Task, decision: Decision, futures: Array) -> Array:
    """[N, K] from [N, S, K, H, D]."""
    count, samples, _, horizon, size = futures.shape
    flat, steps = futures.reshape(count, -1, horizon, size), tuple(range(1, horizon + 1))
    returns = returns_of(task, flat, decision.history[:, -1], steps)
    return returns.reshape(count, samples, -1).mean(1)


@functools.partial(jax.jit, static_argnames="task")
def _predicted_returns(predict: Partial, task: Task, decision: Decision, actions: Array) -> Array:
    seen = jax.numpy.where(decision.visible, decision.history, 0)
    futures = predict(seen, decision.visible, decision.past_actions, actions, decision.seeds)
    return _mean_return(task, decision, futures)


def _traced(
    predict: Partial, simulator: Any, decision: Decision, actions: Array, round_: Array
) -> Array:
    # With a simulator on the host, this much is still one program.
    arrays = decision._replace(state=None, texts=None)
    return _predicted_returns(predict, simulator.task, arrays, actions)


@dataclass(frozen=True)
class _AtPrecision:
    """Calls a model inside a traced episode, whose physics keep their own precision."""

    precision: Precision | None

    def __call__(self, predict: Partial, *inputs: Array) -> Array:
        with matmul_precision(self.precision):
            return predict(*inputs)


@dataclass(frozen=True, eq=False)
class _TracedBaseline:
    model: EditedTruth

    def __call__(self, simulator: Any, decision: Decision, actions: Array, round_: Array) -> Array:
        suite, unnamed = _revealed(simulator, decision, actions), np.zeros(0)
        inputs = (Observation(), suite.actions, actions.shape[2], decision.seeds)
        request = Request(suite.task, unnamed, unnamed, *inputs, privileged=suite)
        futures = self.model.predict_future(request).future[:, :, len(_KNOWN_BRANCHES) :]
        return _mean_return(simulator.task, decision, futures)


@dataclass(frozen=True, eq=False)
class _Called:
    """Asks and scores a model just as the evaluator does."""

    loaded: LoadedModel
    situation: Situation
    seed: int

    def _caller(self, suite: Suite) -> Caller:
        model, sampling = self.loaded.model, self.loaded.config.sampling
        return Caller.of(model, self.situation, suite, self.seed, sampling)

    def _goal(self, simulator: Any, decision: Decision, branches: int) -> Array:
        """Where the expert would get within the horizon, as frames or as the model's latents."""
        expert = _suite(simulator, decision, decision.expert[:, None], simulated=True)
        if self.situation.future == "latents":
            goal = self._caller(expert).true_latents()
        else:
            camera, size = next(iter(self.situation.cameras.items()))
            goal = expert.future_frames(camera, size, self.situation.steps)
        return goal.__array_namespace__().broadcast_to(goal, (len(goal), branches, *goal.shape[2:]))

    def _outputs(self, simulator: Any, decision: Decision, suite: Suite) -> dict[str, Array]:
        situation, caller = self.situation, self._caller(suite)
        if situation.scores_from == "model":
            return {"scores": caller.scores()}
        outputs = caller.futures()
        if situation.scores_from == "goal":
            outputs["true_future"] = self._goal(simulator, decision, suite.valid.shape[1])
            if situation.future == "pixels":
                camera, size = next(iter(situation.cameras.items()))
                outputs["last_frame"] = suite.history_frames(camera, size)[:, -1]
        return outputs

    def __call__(self, simulator: Any, decision: Decision, actions: Array, round_: Array) -> Array:
        if self.situation.capabilities.privileged:
            suite = _revealed(simulator, decision, actions)
        else:
            suite = _suite(simulator, decision, actions, simulated=False)
        try:
            outputs = self._outputs(simulator, decision, suite)
        except WamprobeError:
            raise
        except Exception as error:
            raise InputError(
                f"The model {self.loaded.capabilities.name!r} raised {type(error).__name__}: "
                f"{error}. With an output folder and a fingerprint, the same run resumes."
            ) from error
        scoring = Scoring.of(self.situation)
        outputs |= readings(self.situation, scoring, suite, outputs)
        scores = candidate_scores(unlabelled(suite), outputs, scoring=scoring)
        return sliceable(scores)[:, -actions.shape[1] :]


def refuse_unable(situation: Situation) -> None:
    model, problem = situation.capabilities, None
    if not model.takes_actions:
        problem = "it takes no candidate actions, so it cannot tell them apart"
    elif situation.info.horizon % model.actions_per_frame:
        problem = (
            f"it gives a frame every {model.actions_per_frame} steps: make --horizon a multiple"
        )
    elif situation.scores_from is None:
        problem = "it gives no scores, and there is no reward to apply to its future"
    elif situation.scores_from == "states" and situation.states_from == "probe":
        problem = "reading states from its latents needs --tracker"
    if problem:
        raise UnsupportedCapabilityError(
            f"The model {model.name!r} cannot plan on {situation.info.name}: {problem}."
        )


def _pure(model: Model, situation: Situation, sampling: Any) -> Partial | None:
    declared = situation.capabilities
    is_judged_by_states = situation.future == situation.scores_from == "states"
    if not is_judged_by_states or declared.actions_per_frame > 1:
        return None
    if isinstance(model, EditedTruth):
        return Partial(_TracedBaseline(model))
    if hasattr(model, "traced") and declared.inputs == ("state",) and not declared.privileged:
        predict = model.traced(situation.task, sampling)
        return Partial(_traced, Partial(_AtPrecision(situation.matmul_precision), predict))
    return None


def model_scorer(
    loaded: LoadedModel, situation: Situation, simulator: Any, *, seed: int, compiled: bool
) -> Scorer:
    declared, sampling = situation.capabilities, loaded.config.sampling
    history = declared.history or simulator.history
    info = dataclasses.replace(situation.info, history=history)
    situation = dataclasses.replace(situation, info=info)
    pure = _pure(loaded.model, situation, sampling) if compiled else None
    frame = next(iter(situation.cameras.values())) if situation.future == "pixels" else (0, 0)
    # The goal is where the expert would get from the true state.
    needs_expert = declared.privileged or situation.scores_from == "goal"
    return Scorer(
        pure or _Called(loaded, situation, seed),
        scores_from=str(situation.scores_from),
        in_returns=situation.scores_from == "states",
        needs_expert=needs_expert,
        privileged=needs_expert,
        history=history,
        steps=situation.steps if declared.actions_per_frame > 1 else None,
        samples=situation.samples,
        bytes_per_step=12 * frame[0] * frame[1],
        batch_limit=declared.batch_limit,
        sampling=sampling,
    )
