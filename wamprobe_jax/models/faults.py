"""Controls: the truth with one fault each, which one metric should catch and ADE cannot name."""

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.layout import PARTS
from wamprobe_jax.core.model import Model, Predictions, Request
from wamprobe_jax.core.task import Task
from wamprobe_jax.models.baselines import error_scales, scored_noise
from wamprobe_jax.models.stored_futures import EditedTruth, Truth
from wamprobe_jax.simulation import draws
from wamprobe_jax.simulation.settings import goals


def _columns(task: Task, part: str) -> np.ndarray:
    return task.layout.column_mask(*PARTS[part])[None, None]


def _scaled_effect(task: Task, truth: Truth, *, effect: float) -> jax.Array:
    still = truth.no_op[None]
    weakened = still + effect * (truth.futures - still)
    return jnp.where(_columns(task, "objects"), weakened, truth.futures)


def arm_only() -> Model:
    """The robot follows the action, and objects behave as under the no-op."""
    return EditedTruth("arm-only", _scaled_effect, {"effect": 0.0}, needs="no_op")


def passes_through(effect: float = 0.7) -> Model:
    """Objects get only the share `effect` of their true response to the robot."""
    return EditedTruth("passes-through", _scaled_effect, {"effect": effect}, needs="no_op contacts")


def _pulled(task: Task, truth: Truth, *, pull: float) -> jax.Array:
    futures = truth.futures
    for contact in task.contacts:
        arm, thing = (task.layout.columns(name) for name in (contact.effector, contact.object))
        travelled = truth.futures[..., arm] - truth.initial[None, None, arm]
        futures = futures.at[..., thing].add(pull * travelled)
    return futures


def moves_untouched(pull: float = 0.1) -> Model:
    """Objects also follow the share `pull` of the effector's motion, touched or not."""
    return EditedTruth("moves-untouched", _pulled, {"pull": pull}, needs="contacts")


def _drawn_to_goal(task: Task, truth: Truth, *, pull: float) -> jax.Array:
    layout, goal = task.layout, next(field for field in goals(task) if field.kind == "position")
    steps = np.arange(1, truth.futures.shape[1] + 1, dtype=np.float32)[None, :, None]
    fields = (*layout.scored("objects"), *layout.scored())
    moved = next((f for f in fields if f.kind == "position" and f.size >= goal.size), None)
    if moved is None:
        return truth.futures
    columns = layout.columns(moved.name).start + np.arange(goal.size)
    way = truth.initial[layout.columns(goal.name)] - truth.initial[columns]
    return truth.futures.at[..., columns].add(pull * steps * way[None, None])


def goal_seeking(pull: float = 0.01) -> Model:
    """Each step, the object (or else the robot) also goes the share `pull` of its way to goal."""
    return EditedTruth("goal-seeking", _drawn_to_goal, {"pull": pull}, needs="goal")


def _slipping(task: Task, truth: Truth, *, slip: float) -> jax.Array:
    def value(formula: str) -> jax.Array:
        return task.layout.evaluate(formula, truth.futures, jnp)

    futures = truth.futures
    for contact in task.contacts:
        if contact.grip is not None:
            held = value(contact.grip).astype(bool) & (value(contact.gap) <= contact.margin)
            vertical = task.layout.columns(contact.object).stop - 1
            futures = futures.at[..., vertical].add(-slip * jnp.cumsum(held, axis=1))
    return futures


def slipping_grasp(slip: float = 0.004) -> Model:
    """A held object sinks by `slip` at each step."""
    return EditedTruth("slipping-grasp", _slipping, {"slip": slip}, needs="grip")


def _jumping(task: Task, truth: Truth, *, jump: float) -> jax.Array:
    futures = truth.futures
    if futures.shape[1] <= 2:
        return futures
    for contact in task.contacts:
        futures = futures.at[:, 2, task.layout.columns(contact.object).start].add(jump)
    return futures


def teleporting(jump: float = 0.3) -> Model:
    """At step 3 alone, objects are `jump` away."""
    return EditedTruth("teleporting", _jumping, {"jump": jump}, needs="contacts")


def _late(task: Task, truth: Truth, *, lag: int) -> jax.Array:
    steps = np.arange(truth.futures.shape[1]) - lag
    late = truth.futures[:, np.maximum(steps, 0)]
    late = jnp.where((steps < 0)[None, :, None], truth.initial[None, None], late)
    return jnp.where(_columns(task, "robot"), late, truth.futures)


def lagging_arm(lag: int = 1) -> Model:
    """The robot moves `lag` steps late."""
    return EditedTruth("lagging-arm", _late, {"lag": lag})


def _shifted_by_horizon(task: Task, truth: Truth, *, shift: float) -> jax.Array:
    return truth.futures + shift * truth.futures.shape[1] * error_scales(task.layout)[None, None]


def horizon_dependent(shift: float = 0.0005) -> Model:
    """Every step is off by `shift` times the horizon that was asked for."""
    return EditedTruth("horizon-dependent", _shifted_by_horizon, {"shift": shift})


def _succeeding(task: Task, truth: Truth) -> jax.Array:
    assert task.success is not None
    _, horizon, size = truth.futures.shape
    met = task.layout.evaluate(task.success.condition, truth.futures, jnp).astype(bool)
    success = truth.futures.reshape(-1, size)[jnp.argmax(met)]
    ending = np.arange(horizon)[None] >= horizon - task.success.steps
    replaced = ending & ~met & met.any()
    return jnp.where(replaced[..., None], success[None, None], truth.futures)


def always_succeeds() -> Model:
    """Every branch ends in a successful state, in each context where some branch reaches one."""
    return EditedTruth("always-succeeds", _succeeding, needs="success")


def _random_effect(task: Task, truth: Truth, *, gain: float) -> jax.Array:
    key = jnp.stack([truth.context_seed, truth.context_seed])
    effect = draws.normal(key, jnp.arange(truth.actions.shape[-1]), task.layout.size)
    pushes = truth.actions / task.layout.action.usual_size[None, None]
    moved = jnp.matmul(jnp.cumsum(pushes, axis=1), effect, precision="highest")
    return truth.no_op[None] + gain * moved * error_scales(task.layout)[None, None]


def fake_dependence(gain: float = 0.01) -> Model:
    """The no-op future, plus a random linear effect of the action, new in each context."""
    return EditedTruth("fake-dependence", _random_effect, {"gain": gain}, needs="no_op")


def _error_size(truth: Truth) -> jax.Array:
    """A factor from 0.25 to 1.75 on the error, since some contexts are harder than others."""
    return 0.25 + 1.5 * truth.context_seed.astype(jnp.float32) / np.float32(2**32)


def _sampled(task: Task, truth: Truth, *, error: float, spread: float) -> jax.Array:
    miss, sample_noise = (
        scored_noise(task.layout, truth, shared=True),
        scored_noise(task.layout, truth),
    )
    return truth.futures + error * _error_size(truth) * (miss + spread * sample_noise)


def _variance(task: Task, truth: Truth, *, error: float, spread: float) -> jax.Array:
    """The variance of a sample's error, if the centre missed by no more than samples spread."""
    return 2 * (error * spread * _error_size(truth) * error_scales(task.layout)) ** 2


class _Sampler(EditedTruth):
    def __init__(self, name: str, error: float, spread: float) -> None:
        options = {"error": error, "spread": spread}
        super().__init__(name, _sampled, options, stochastic=True, gives_variance=True)
        self._variances = EditedTruth(name, _variance, options)

    def predict_future(self, request: Request) -> Predictions:
        future, variance = super().predict_future(request), self._variances.predict_future(request)
        return Predictions(
            request.context_ids, request.branch_ids, future.future, variance=variance.future
        )


def calibrated(error: float = 0.01) -> Model:
    """Samples spread around their centre exactly as far as the truth lies from it."""
    return _Sampler("calibrated", error, spread=1.0)


def overconfident(error: float = 0.01, spread: float = 0.1) -> Model:
    """The same centre, with the share `spread` of the right spread, and so a lower ADE."""
    return _Sampler("overconfident", error, spread)
