"""The baselines, whose scores say how to read everyone else's."""

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.entities import has_player
from wamprobe_jax.core.hashing import digest, numbered_seeds
from wamprobe_jax.core.layout import Layout
from wamprobe_jax.core.model import Capabilities, Model, Provenance, Request, Scores
from wamprobe_jax.core.suite import Array
from wamprobe_jax.core.task import Task
from wamprobe_jax.models.stored_futures import EditedTruth, TrueSteps, Truth


def error_scales(layout: Layout) -> np.ndarray:
    """[D] changes that each add one unit of distance, and 0 for columns that are not scored."""
    # A small change in a quaternion's component turns it by twice as much.
    scales = [
        (0.5 if field.kind == "quaternion" else 1) / weight if weight else 0
        for field in layout.fields
        for weight in field.weights
    ]
    return np.array(scales, np.float32)


def scored_noise(layout: Layout, truth: Truth, *, shared: bool = False) -> jax.Array:
    """[K, H, D] noise of one unit of distance in each scored column."""
    scales = error_scales(layout)
    draws = truth.noise(int(np.count_nonzero(scales)), shared=shared)
    return draws[..., np.maximum(np.cumsum(scales > 0) - 1, 0)] * scales[None, None]


def unchanged(task: Task, truth: Truth) -> jax.Array:
    """The edit that keeps the true futures."""
    return truth.futures


def expert_future(task: Task, truth: Truth) -> jax.Array:
    """The edit that gives every branch the expert's future."""
    return truth.expert


def process_noise(task: Task, truth: Truth, *, noise: float | None) -> jax.Array:
    """The edit that adds a random walk. `noisy_linear` gives the defaults of `noise`."""
    if noise is None and has_player(task.layout):
        # A game has many entities, and the action moves few, so more would drown its effect.
        noise = 0.002
    elif noise is None:
        motion, usual = task.kinematics, task.layout.action.usual_size
        noise = 0.01 if motion is None else 0.2 * motion.gain * float(usual[motion.axes[0]])
    return truth.futures + noise * jnp.cumsum(scored_noise(task.layout, truth), axis=1)


def _start(task: Task, truth: Truth) -> jax.Array:
    return truth.initial


def _mirrored(task: Task, truth: Truth) -> jax.Array:
    """The edit that reverses each action's effect, about the no-op's future."""
    still = truth.no_op[None]
    mirrored = still + (still - truth.futures)
    for field in task.layout.fields:
        if field.kind == "quaternion":
            # The opposite turn from the no-op's orientation.
            columns = task.layout.columns(field.name)
            base, turned = still[..., columns], truth.futures[..., columns]
            opposite = 2 * (base * turned).sum(-1, keepdims=True) * base - turned
            mirrored = mirrored.at[..., columns].set(opposite)
    return mirrored


def _true_steps(truth: Truth, steps: TrueSteps) -> tuple[Array, Array]:
    return steps.rewards, steps.terminated


def _noisy_steps(truth: Truth, steps: TrueSteps, *, noise: float | None) -> tuple[Array, Array]:
    drift = (0.01 if noise is None else noise) * jnp.cumsum(truth.noise(1)[..., 0], axis=1)
    return steps.rewards * (1 + drift), steps.terminated


def _expert_steps(truth: Truth, steps: TrueSteps) -> tuple[Array, Array]:
    return steps.rewards[steps.expert][None], steps.terminated[steps.expert][None]


def _no_steps(truth: Truth, steps: TrueSteps) -> tuple[Array, Array]:
    return 0.0, 0.0


def _mirrored_steps(truth: Truth, steps: TrueSteps) -> tuple[Array, Array]:
    return 2 * steps.rewards[steps.no_op][None] - steps.rewards, 0.0


def oracle() -> Model:
    """Predicts the true futures, rewards and ends."""
    return EditedTruth("oracle", unchanged, steps_edit=_true_steps)


def noisy_linear(noise: float | None = None) -> Model:
    """Predicts the truth plus a random walk.

    `noise` is the standard deviation added to each scored coordinate at each step.

    By default it is a fifth of the effector's usual step, or 0.01 where a task has no kinematics.
    In a game it is 0.002, about half a pixel. Rewards drift by the same share of their size.
    """
    return EditedTruth(
        "noisy-linear", process_noise, {"noise": noise}, steps_edit=_noisy_steps, stochastic=True
    )


def action_agnostic() -> Model:
    """Predicts the expert's future, whatever the action."""
    return EditedTruth(
        "action-agnostic", expert_future, steps_edit=_expert_steps, needs="two_branches"
    )


def copy_last() -> Model:
    """Predicts that nothing changes."""
    return EditedTruth("copy-last", _start, steps_edit=_no_steps)


def wrong_direction() -> Model:
    """Predicts the opposite of each action's true effect."""
    return EditedTruth("wrong-direction", _mirrored, steps_edit=_mirrored_steps, needs="no_op")


class ActionOnly(Model):
    """Scores from the actions alone, which a reward with a control cost may favour."""

    reads_ids, scores_each_step = False, True
    capabilities = Capabilities(
        "action-only",
        future="none",
        inputs=(),
        scores_actions=True,
        compiled=True,
        provenance=Provenance(checkpoint_hash=digest("action-only")),
    )

    def score_actions(self, request: Request) -> Scores:
        costs = request.task.layout.action.cost(request.actions)
        return Scores(request.context_ids, request.branch_ids, -costs[:, None])


class RandomScorer(Model):
    """Scores that know nothing: chance for every ranking metric."""

    reads_ids = False
    capabilities = Capabilities(
        "random-scorer",
        future="none",
        inputs=(),
        scores_actions=True,
        stochastic=True,
        compiled=True,
        provenance=Provenance(checkpoint_hash=digest("random-scorer")),
    )

    def score_actions(self, request: Request) -> Scores:
        branches = len(request.branch_ids)
        words = numbered_seeds("", request.seeds.ravel(), 0, branches, purpose="scores")
        scores = (words / 2**32).astype(np.float32).reshape(*request.seeds.shape, -1)
        return Scores(request.context_ids, request.branch_ids, scores)
