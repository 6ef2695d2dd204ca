"""A world model as a scorer: inside the compiled episode if it is pure JAX, else called in turn."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from wamprobe_jax.control.config import Planner
from wamprobe_jax.control.memory import episode_caller, is_pure, is_recurrent, traced_inputs
from wamprobe_jax.control.scorers import (
    Decision,
    Scorer,
    has_behaviour,
    has_episodes,
    held,
    true_returns,
)
from wamprobe_jax.core.blame import is_from_model
from wamprobe_jax.core.errors import InputError, UnsupportedCapabilityError, WamprobeError
from wamprobe_jax.core.model import Memory, Observation, Request, Transition
from wamprobe_jax.core.suite import EXPERT, NO_OP, OTHER, Array, Suite
from wamprobe_jax.core.task import Task
from wamprobe_jax.evaluation.loading import LoadedModel
from wamprobe_jax.evaluation.needs import ModelSetup, no_scores
from wamprobe_jax.evaluation.predict.model_calls import Caller, refuse_non_numbers
from wamprobe_jax.evaluation.predict.outputs import Outputs
from wamprobe_jax.evaluation.readings import readings
from wamprobe_jax.evaluation.scoring import candidate_scores
from wamprobe_jax.evaluation.signals import Scoring
from wamprobe_jax.evaluation.trained_on import elsewhere
from wamprobe_jax.models.stored_futures import EditedTruth
from wamprobe_jax.placement import fetched, sliceable, stays_on_device
from wamprobe_jax.planning.returns import within_episode
from wamprobe_jax.runtime.config import Precision
from wamprobe_jax.runtime.precision import matmul_precision
from wamprobe_jax.simulation.generated import RenderedFrames
from wamprobe_jax.simulation.objective import Objective
from wamprobe_jax.simulation.outcomes import EpisodeSteps
from wamprobe_jax.simulation.pytrees import unlabelled
from wamprobe_jax.simulation.simulator import Simulator

_KNOWN_BRANCHES = (NO_OP, EXPERT)
# So many candidates fill a CPU's matrix products without those of a second episode.
_CANDIDATES_ALONE = 128


def _candidates(task: Task, decision: Decision, actions: Array) -> Suite:
    """The candidates as a suite.

    It holds nothing of what is to come, so that only a model's own ends can stop its returns.
    """
    shape, has_ends = actions.shape[:3], decision.running is not None
    seen = {"initial": decision.history[:, -1], "history": decision.history}
    return Suite(
        task,
        decision.texts,
        valid=decision.in_time(shape),
        actions=actions,
        past_actions=decision.past_actions,
        terminated=np.zeros(shape, bool) if has_ends else None,
        **({**seen, "visible": decision.visible} if task.layout.size else {}),
    )


def candidate_suite(
    simulator: Simulator, decision: Decision, actions: Array, *, simulated: bool, drawn: bool = True
) -> Suite:
    """The candidates, with their true futures if `simulated`, and those frames if `drawn`."""
    suite = _candidates(simulator.task, decision, actions)
    truth: dict[str, Any] = {}
    poses = None
    if simulated:
        quickest = simulator if drawn else getattr(simulator, "without_frames", simulator)
        rolled = sliceable(quickest.rollout(decision.state, actions))
        states, poses = rolled.states, rolled.poses
        if has_episodes(simulator):
            episode, valid = sliceable(within_episode(EpisodeSteps.of(rolled), suite.valid))
            states, poses = held((states, poses), valid)
            xp = valid.__array_namespace__()
            rewards = xp.where(rolled.unstable[..., None], np.nan, episode.rewards)
            truth = {"valid": valid, "rewards": rewards, "terminated": episode.terminated}
            truth["returns"] = rewards.sum(2)
        truth["futures"] = states if simulator.task.layout.size else None
    frames = RenderedFrames(simulator, decision.poses, poses)
    return dataclasses.replace(suite, frame_rows=np.arange(len(actions)), frames=frames, **truth)


def _revealed(simulator: Simulator, decision: Decision, actions: Array, *, drawn: bool) -> Suite:
    """The true futures that a baseline edits, after those of the no-op and the expert."""
    xp, expert = actions.__array_namespace__(), decision.expert[:, None]
    hold = simulator.task.layout.no_op(decision.history[:, -1], xp)[:, None, None]
    branches = xp.concatenate([xp.broadcast_to(hold, expert.shape), expert, actions], axis=1)
    families = np.array([*_KNOWN_BRANCHES, *[OTHER] * actions.shape[1]], np.int8)
    suite = candidate_suite(simulator, decision, branches, simulated=True, drawn=drawn)
    return dataclasses.replace(suite, families=np.tile(families, (len(actions), 1)))


@jax.jit
def _if_sound(scores: Array, outputs: Outputs) -> Array:
    """NaN unless, up to a candidate's predicted end, all is finite and each chance is in [0, 1]."""
    steps = (outputs[name] for name in ("rewards", "reward/future", "future") if name in outputs)
    is_sound = functools.reduce(
        jnp.logical_and, (jnp.isfinite(x).all(tuple(range(4, x.ndim))) for x in steps)
    )
    if (ends := outputs.get("terminated", outputs.get("ends/future"))) is not None:
        is_over = jnp.cumsum(ends == 1, axis=3) > (ends == 1)
        is_sound = is_over | (is_sound & (ends >= 0) & (ends <= 1))
    return jnp.where(is_sound.all((1, 3)), scores, jnp.nan)


def _scores(suite: Suite, outputs: Outputs, *, scoring: Scoring) -> Array:
    """[N, K]: how the model rates each candidate, as the evaluator would rank them."""
    scores = candidate_scores(unlabelled(suite), outputs, scoring=scoring)
    if suite.terminated is None or scoring.scores_from in ("model", "goal"):
        return scores
    # The evaluator skips such steps, since it fails the context. Here they could win.
    return _if_sound(scores, outputs)


def _outputs(future: Array, rewards: Array = None, terminated: Array = None) -> Outputs:
    """A traced model's arrays, by name and in float32."""
    refuse_non_numbers(future, "A traced model's future")
    named = {"future": future, "rewards": rewards, "terminated": terminated}
    return {name: array.astype(np.float32) for name, array in named.items() if array is not None}


def _from_memory(decision: Decision) -> Decision:
    """Cut the history to the present if there is a memory, which stands for the rest."""
    return decision.last(1) if decision.memory else decision


@functools.partial(jax.jit, static_argnames=("scoring", "task", "in_turn"))
def _predicted_returns(
    predict: Partial,
    scoring: Scoring,
    task: Task,
    decision: Decision,
    actions: Array,
    in_turn: bool,
) -> Array:
    """The [N, K] returns that a traced model predicts for the candidates.

    Episodes that are taken `in_turn` cost nothing unless they are running.
    """

    def returns(decision: Decision, actions: Array) -> Array:
        memory = [decision.memory] if decision.memory else []
        past = traced_inputs(decision.history, decision.visible, decision.past_actions)
        predicted = predict(*past, actions, decision.seeds, *memory)
        outputs = _outputs(*predicted) if isinstance(predicted, Transition) else _outputs(predicted)
        return _scores(_candidates(task, decision, actions), outputs, scoring=scoring)

    def if_running(episode: tuple[Decision, Array]) -> Array:
        alone = jax.tree.map(lambda x: x[None], episode)
        void = np.zeros(len(episode[1]), np.float32)
        return jax.lax.cond(episode[0].running, lambda: returns(*alone)[0], lambda: void)

    return jax.lax.map(if_running, (decision, actions)) if in_turn else returns(decision, actions)


@dataclass(frozen=True)
class _Traced:
    """Scores candidates with a model in pure JAX."""

    scoring: Scoring

    def __call__(
        self,
        predict: Partial,
        simulator: Simulator,
        decision: Decision,
        actions: Array,
        round_: Array,
    ) -> Array:
        # With a simulator on the host, this much is still one program.
        arrays = _from_memory(decision)._replace(state=None, texts=None)
        is_wide = actions.shape[1] >= _CANDIDATES_ALONE and not stays_on_device()
        in_turn = is_wide and decision.running is not None
        return _predicted_returns(predict, self.scoring, simulator.task, arrays, actions, in_turn)


@jax.jit
def _remembered(remember: Partial, decision: Decision) -> Memory:
    past = traced_inputs(decision.history, decision.visible, decision.past_actions)
    return remember(*past, decision.seeds, decision.memory)


def _traced_memory(remember: Partial, simulator: Simulator, decision: Decision) -> Memory:
    return _remembered(remember, decision._replace(state=None, texts=None))


@dataclass(frozen=True)
class _AtPrecision:
    """Calls a model inside a traced episode, whose physics keep their own precision."""

    precision: Precision | None

    def __call__(self, predict: Partial, *inputs: Array) -> Array:
        with matmul_precision(self.precision):
            return predict(*inputs)


@dataclass(frozen=True, eq=False)
class _TracedBaseline:
    """Scores candidates with a baseline that edits the true futures, in pure JAX."""

    model: EditedTruth
    scoring: Scoring

    def __call__(
        self, simulator: Simulator, decision: Decision, actions: Array, round_: Array
    ) -> Array:
        suite, unnamed = _revealed(simulator, decision, actions, drawn=False), np.zeros(0)
        inputs = (Observation(), suite.actions, actions.shape[2], decision.seeds)
        request = Request(suite.task, unnamed, unnamed, *inputs, privileged=suite)
        predicted = self.model.predict_future(request)
        outputs = _outputs(predicted.future, predicted.rewards, predicted.terminated)
        outputs = {name: array[:, :, len(_KNOWN_BRANCHES) :] for name, array in outputs.items()}
        unseen = _candidates(suite.task, decision, actions)
        return _scores(unseen, outputs, scoring=self.scoring)


@dataclass(frozen=True, eq=False)
class HostScorer:
    """Scores candidates by calling a model from the host, just as the evaluator does."""

    loaded: LoadedModel
    setup: ModelSetup
    seed: int
    scoring: Scoring

    def _caller(self, suite: Suite, memory: Memory = ()) -> Caller:
        return episode_caller(self.loaded, self.setup, suite, self.seed, memory)

    @contextlib.contextmanager
    def _naming_the_model(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, WamprobeError) or not is_from_model(error):
                raise
            raise InputError(
                f"The model {self.loaded.capabilities.name!r} raised {type(error).__name__}: "
                f"{error}. With an output folder and a fingerprint, the same run resumes."
            ) from error

    def remember(self, simulator: Simulator, decision: Decision) -> Memory:
        spec = simulator.task.layout.action
        blank = np.zeros((len(decision.keys), 1, self.setup.info.horizon, spec.size), spec.dtype)
        suite = candidate_suite(simulator, decision, blank, simulated=False)
        with self._naming_the_model():
            return self._caller(suite, decision.memory).memory(seeds=decision.seeds)

    def _goal(self, simulator: Simulator, decision: Decision, suite: Suite) -> Array:
        """Where the expert would get within the horizon, as frames or as the model's latents.

        With no expert it is where the best candidate would, as in a run.
        """
        if has_behaviour(simulator):
            actions = decision.expert
        else:
            returns, actions = suite.returns, np.asarray(suite.actions)
            returns = true_returns(simulator, decision, actions) if returns is None else returns
            best = np.nan_to_num(fetched(returns), nan=-np.inf).argmax(1)
            actions = actions[np.arange(len(best)), best]
        branches = suite.valid.shape[1]
        expert = candidate_suite(simulator, decision, actions[:, None], simulated=True)
        if self.setup.future == "latents":
            goal = self._caller(expert).true_latents()
        else:
            camera, size = next(iter(self.setup.cameras.items()))
            goal = expert.future_frames(camera, size, self.setup.steps)
        return goal.__array_namespace__().broadcast_to(goal, (len(goal), branches, *goal.shape[2:]))

    def _outputs(self, simulator: Simulator, decision: Decision, suite: Suite) -> dict[str, Array]:
        setup, caller = self.setup, self._caller(suite, decision.memory)
        if setup.scores_from == "model":
            return {"scores": caller.scores()}
        outputs = caller.futures()
        if setup.scores_from == "goal":
            outputs["true_future"] = self._goal(simulator, decision, suite)
            if setup.future == "pixels":
                camera, size = next(iter(setup.cameras.items()))
                outputs["last_frame"] = suite.history_frames(camera, size)[:, -1]
        return outputs

    def _rated(
        self, simulator: Simulator, decision: Decision, suite: Suite, outputs: Outputs
    ) -> Array:
        """[N, K] scores from the model's outputs."""
        outputs = outputs | readings(self.setup, self.scoring, suite, outputs)
        unseen = _candidates(suite.task, decision, suite.actions)
        return sliceable(_scores(unseen, outputs, scoring=self.scoring))

    def __call__(
        self, simulator: Simulator, decision: Decision, actions: Array, round_: Array
    ) -> Array:
        decision = _from_memory(decision)
        if self.setup.capabilities.privileged:
            drawn = not isinstance(self.loaded.model, EditedTruth)
            suite = _revealed(simulator, decision, actions, drawn=drawn)
        else:
            suite = candidate_suite(simulator, decision, actions, simulated=False)
        with self._naming_the_model():
            outputs = self._outputs(simulator, decision, suite)
        return self._rated(simulator, decision, suite, outputs)[:, -actions.shape[1] :]


def refuse_unable(setup: ModelSetup, objective: Objective | None, *, has_goals: bool) -> None:
    """Raise UnsupportedCapabilityError if the model cannot score a planner's candidates."""
    model, problem = setup.capabilities, None
    if not model.takes_actions:
        problem = "it takes no candidate actions, so it cannot tell them apart"
    elif setup.info.horizon % model.actions_per_frame:
        problem = (
            f"it gives a frame every {model.actions_per_frame} steps: make --horizon a multiple"
        )
    elif has_goals:
        problem = "it predicts no future to compare with a goal" if model.future == "none" else None
        if objective:
            problem = "discount, reward_scale and end_penalty need rewards, and goals have none"
    elif setup.scores_from is None:
        problem = no_scores(setup)
    elif setup.scores_from == "states" and setup.states_from == "probe":
        problem = "reading states from its latents needs --tracker"
    elif objective and setup.scores_from in ("model", "goal"):
        problem = "discount, reward_scale and end_penalty need rewards, and it has only scores"
    if problem:
        raise UnsupportedCapabilityError(
            f"The model {model.name!r} cannot plan on {setup.info.name}: {problem}."
        )


def _functions(
    loaded: LoadedModel, setup: ModelSetup, scoring: Scoring, seed: int, compiled: bool
) -> tuple[Callable[..., Array], Callable[..., Memory] | None]:
    """A scorer's `score` and `remember`, in pure JAX where that can be."""
    model: Any = loaded.model
    declared, recurs = setup.capabilities, is_recurrent(loaded)
    is_judged_by_itself = setup.scores_from in ("states", "predicted_rewards")
    has_each_state = setup.future == "states" and declared.actions_per_frame == 1
    if compiled and is_judged_by_itself and has_each_state:
        if isinstance(model, EditedTruth):
            return Partial(_TracedBaseline(model, scoring)), None
        if is_pure(loaded) and declared.inputs == ("state",) and not declared.privileged:

            def traced(method: Any) -> Partial:
                function = method(setup.task, loaded.config.sampling)
                return Partial(_AtPrecision(setup.matmul_precision), function)

            remember = Partial(_traced_memory, traced(model.traced_remember)) if recurs else None
            return Partial(_Traced(scoring), traced(model.traced)), remember
    called = HostScorer(loaded, setup, seed, scoring)
    return called, called.remember if recurs else None


def model_scorer(
    loaded: LoadedModel,
    setup: ModelSetup,
    simulator: Simulator,
    planner: Planner,
    *,
    seed: int,
    compiled: bool,
) -> Scorer:
    """A model as a planner's scorer on one task."""
    declared, sampling = setup.capabilities, loaded.config.sampling
    history = declared.history or simulator.history
    info = dataclasses.replace(setup.info, history=history)
    setup = dataclasses.replace(setup, info=info)
    scoring = Scoring.of(setup)._replace(objective=planner.objective)
    score, remember = _functions(loaded, setup, scoring, seed, compiled)
    frame = next(iter(setup.cameras.values())) if setup.future == "pixels" else (0, 0)
    # The goal is where the expert would get from the true state.
    source, reward = setup.scores_from, setup.readouts.reward
    is_privileged = declared.privileged or source == "goal"
    by_transitions = source == "reward" and reward is not None and reward.reads_transitions
    return Scorer(
        score,
        remember=remember,
        scores_from=str(source),
        in_returns=source in ("states", "predicted_rewards") or by_transitions,
        needs_expert=declared.privileged or (is_privileged and has_behaviour(simulator)),
        privileged=is_privileged,
        ignores_ends=has_episodes(simulator)
        and source in ("states", "predicted_rewards")
        and not declared.gives_termination,
        history=history,
        steps=setup.steps if declared.actions_per_frame > 1 else None,
        samples=setup.samples,
        bytes_per_step=12 * frame[0] * frame[1],
        batch_limit=declared.batch_limit,
        sampling=sampling,
        elsewhere=elsewhere(declared, info),
    )
