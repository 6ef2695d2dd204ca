"""Scores, returns and successes of the branches."""

import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.suite import Array
from wamprobe_jax.evaluation.signals.futures import at_last_frame, at_reference
from wamprobe_jax.evaluation.signals.lookup import Signals, of_both, signal
from wamprobe_jax.simulation import outcomes as judging


def _judged(s: Signals, states: Array) -> judging.Outcomes:
    return judging.outcomes(s.suite.task, states, s.suite.initial, s["valid"], s.scoring.steps)


def _by_reward(s: Signals, output: str) -> Array:
    spans = np.diff(s.scoring.steps, prepend=0).astype(np.float32)[None, None]
    return jnp.where(s["valid"], s.output(f"reward/{output}") * spans, 0).sum(2)


def _by_goal(s: Signals, features: Array) -> Array:
    goals = at_reference(s, at_last_frame(s, s["truth"]))
    return -jnp.linalg.norm(at_last_frame(s, features) - goals, axis=2)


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
    match s.scoring.scores_from:
        case "model":
            return s.output("scores")
        case "reward":
            return _by_reward(s, "future")
        case "states":
            return s["outcomes"].returns
    return s["sample_goal_scores"]


@signal("model")
def scores(s: Signals) -> Array:
    """[N, K], averaged over samples."""
    return s.each_sample(lambda one: one["sample_scores"]).mean(1)


@signal("model")
def goal_scores(s: Signals) -> Array:
    return s.each_sample(lambda one: one["sample_goal_scores"]).mean(1)


@signal("model")
def true_goal_scores(s: Signals) -> Array:
    return _by_goal(s, s["truth"])


@signal("model")
def true_scores(s: Signals) -> Array:
    """The readout behind `scores`, on the true frames."""
    if s.scoring.scores_from == "reward":
        return _by_reward(s, "true_future")
    if s.scoring.scores_from == "states":
        return _judged(s, s["read_whole_states"]).returns
    return s["true_goal_scores"]


@signal("model")
def score_tolerance(s: Signals) -> float:
    """Scores on a scale of their own are compared exactly."""
    if s.scoring.scores_from == "goal":
        return s["tolerance"]
    return s["state_tolerance"] if s.scoring.scores_from == "states" else 0.0
