"""Scores, returns and successes of the branches."""

import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.suite import Array
from wamprobe_jax.evaluation.signals.episodes import has_episodes
from wamprobe_jax.evaluation.signals.futures import at_last_frame, at_reference
from wamprobe_jax.evaluation.signals.lookup import Signals, of_both, signal
from wamprobe_jax.simulation import outcomes as judging


def _judged(s: Signals, states: Array) -> judging.Outcomes:
    return judging.outcomes(s.suite.task, states, s.suite.initial, s["valid"], s.scoring.steps)


def _summed(s: Signals, rewards: Array) -> Array:
    """[N, K] predicted returns. Where episodes end, they stop where the model says that they do."""
    names = [name for name in ("terminated", "ends/future") if name in s.outputs]
    ends = s.output(names[0]) if names and has_episodes(s) else None
    if objective := s.scoring.objective:
        return objective.scores(rewards, ends, s["counted"], s.scoring.steps)
    if not has_episodes(s):
        return jnp.where(s["counted"], rewards, 0).sum(2)
    return judging.expected_returns(rewards, ends, s["counted"])


def _spans(s: Signals) -> np.ndarray:
    return np.diff(s.scoring.steps, prepend=0).astype(np.float32)[None, None]


def _by_reward(s: Signals, output: str) -> Array:
    return _summed(s, s.output(f"reward/{output}") * _spans(s))


def _by_states(s: Signals, states: Array, judged: judging.Outcomes) -> Array:
    if not has_episodes(s) and not s.scoring.objective:
        return judged.returns
    states = judging.with_true_settings(s.layout, states, s.suite.initial)
    return _summed(s, s.layout.evaluate(str(s.suite.task.reward), states, jnp) * _spans(s))


def _by_goal(s: Signals, features: Array, *, are_true: bool = False) -> Array:
    """[N, K]: minus the distance from each branch's end to that of the reference branch.

    In episodes every branch is read at the goal's frame, which tells nothing of its own end.
    """
    last = jnp.maximum(s["valid"].sum(2) - 1, 0)
    unit = s["latent_size"][:, 0] if s.scoring.future == "latents" else 1
    if has_episodes(s):
        shared = jnp.broadcast_to(at_reference(s, last), last.shape)
        last = jnp.minimum(shared, last) if are_true else shared
    reached = jnp.take_along_axis(features, last[:, :, None, None], axis=2)[:, :, 0]
    goal = at_reference(s, at_last_frame(s, s["truth"]))
    return -jnp.linalg.norm((reached - goal) / unit, axis=2)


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


def _scores_from(s: Signals, source: str | None) -> Array:
    """One sample's [N, K] scores of the branches, from a source of `ModelSetup.scores_from`."""
    match source:
        case "model":
            given = s.output("scores")
            return given if given.ndim == 2 else jnp.where(s["in_time"], given, 0).sum(2)
        case "reward":
            return _by_reward(s, "future")
        case "predicted_rewards":
            return _summed(s, s["predicted_rewards"])
        case "states":
            return _by_states(s, s["whole_states"], s["outcomes"])
    return s["sample_goal_scores"]


@signal("sample")
def sample_scores(s: Signals) -> Array:
    return _scores_from(s, s.scoring.scores_from)


@signal("truth")
def values(s: Signals) -> Array:
    return s.suite.values


@signal("model")
def predicted_returns(s: Signals) -> Array:
    """[N, K] predicted returns, averaged over samples.

    They are the `scores`, unless those have a scale of their own.
    """
    source = s.scoring.scores_from
    if source not in ("model", "goal"):
        return s["scores"]
    source = "predicted_rewards" if "rewards" in s.outputs else "states"
    return s.each_sample(lambda one: _scores_from(one, source)).mean(1)


@signal("model")
def shown_returns(s: Signals) -> Array:
    """[N, K] true returns at the model's own frames, so that skipping steps is no optimism."""
    if has_episodes(s):
        return s["true_rewards"].sum(2)
    if "rewards" in s.outputs and s.scoring.scores_from not in ("states", "reward"):
        return s["returns"]
    return s["true_outcomes"].returns


@signal("model")
def scores(s: Signals) -> Array:
    """[N, K]: how the model rates each branch, averaged over samples."""
    return s.each_sample(lambda one: one["sample_scores"]).mean(1)


@signal("model")
def goal_scores(s: Signals) -> Array:
    return s.each_sample(lambda one: one["sample_goal_scores"]).mean(1)


@signal("model")
def true_goal_scores(s: Signals) -> Array:
    return _by_goal(s, s["truth"], are_true=True)


@signal("model")
def true_scores(s: Signals) -> Array:
    """The readout behind `scores`, on the true frames."""
    if s.scoring.scores_from == "reward":
        return _by_reward(s, "true_future")
    if s.scoring.scores_from == "states":
        return _by_states(s, s["read_whole_states"], _judged(s, s["read_whole_states"]))
    return s["true_goal_scores"]


@signal("model")
def score_tolerance(s: Signals) -> float:
    """The gap within which scores are tied. Those on a scale of their own have none."""
    if s.scoring.scores_from == "goal":
        return s["tolerance"]
    return s["state_tolerance"] if s.scoring.scores_from in ("states", "predicted_rewards") else 0.0
