"""Scores, returns and successes of the branches."""

import numpy as np

from wamprobe_jax.core.suite import Array
from wamprobe_jax.evaluation.signals.futures import at_last_frame, read
from wamprobe_jax.evaluation.signals.lookup import Signals, of_both, signal
from wamprobe_jax.placement import sliceable
from wamprobe_jax.simulation import outcomes as judging


def _judged(s: Signals, states: Array) -> judging.Outcomes:
    return judging.outcomes(s.suite.task, states, s.suite.initial, s["valid"], s.situation.steps)


def _by_reward(s: Signals, futures: Array) -> Array:
    assert s.situation.readouts.reward is not None
    spans = np.diff(s.situation.steps, prepend=0).astype(np.float32)[None, None]
    rewards = read(s, s.situation.readouts.reward, futures, ())
    return s.xp.where(s["valid"], rewards * spans, 0).sum(2)


def _by_goal(s: Signals, features: Array) -> Array:
    goals = at_last_frame(s, s["truth"])[np.arange(len(s.suite)), s.suite.reference_branch()]
    return -s.xp.linalg.norm(at_last_frame(s, features) - goals[:, None], axis=2)


@of_both
def outcomes(s: Signals, prefix: str) -> judging.Outcomes:
    return _judged(s, s[f"{prefix}whole_states"])


@signal("truth")
def returns(s: Signals) -> Array:
    return s.suite.returns


@signal("truth")
def successes(s: Signals) -> Array:
    return s["true_outcomes"].successes if s.suite.successes is None else s.suite.successes


@signal("sample")
def predicted_successes(s: Signals) -> Array:
    return s["outcomes"].successes


@signal("sample")
def sample_goal_scores(s: Signals) -> Array:
    return _by_goal(s, s["predicted"])


@signal("sample")
def sample_scores(s: Signals) -> Array:
    match s.situation.scores_from:
        case "model":
            return s.output("scores")
        case "reward":
            return _by_reward(s, s.output("future"))
        case "states":
            return s["outcomes"].returns
    return s["sample_goal_scores"]


@signal("model")
def scores(s: Signals) -> Array:
    """[N, K], averaged over samples."""
    return s.each_sample("sample_scores").mean(1)


@signal("model")
def goal_scores(s: Signals) -> Array:
    return s.each_sample("sample_goal_scores").mean(1)


@signal("model")
def true_goal_scores(s: Signals) -> Array:
    return _by_goal(s, s["truth"])


@signal("model")
def true_scores(s: Signals) -> Array:
    """The readout behind `scores`, on the true frames."""
    if s.situation.scores_from == "reward":
        return _by_reward(s, s.batch.outputs["true_future"])
    if s.situation.scores_from == "states":
        return sliceable(_judged(s, s["read_whole_states"]).returns)
    return s["true_goal_scores"]


@signal("model")
def score_tolerance(s: Signals) -> float:
    """Scores on a scale of their own are compared exactly."""
    if s.situation.scores_from == "goal":
        return s["tolerance"]
    return s["state_tolerance"] if s.situation.scores_from == "states" else 0.0
