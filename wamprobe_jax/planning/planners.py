"""Random shooting, CEM and MPPI, for N episodes at once.

Plans are in units: 0 holds still, or half closes a gripper, and 1 is the planner's reach.
Candidates are independent draws from one distribution, so the first of several tied ones is a
uniformly random one.

A discrete axis has a unit for each choice: its probability less the uniform one. So a candidate
is one-hot, and the mean of several is the categorical distribution that fits them.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.layout import ActionSpec, Layout
from wamprobe_jax.core.suite import Array
from wamprobe_jax.placement import scan, sliceable
from wamprobe_jax.planning.settings import Planner
from wamprobe_jax.simulation.draws import normal, uniform

# Added to the elites' frequencies, so that a choice that none made has a finite logit.
_LEAST_FREQUENCY = 1e-6


class Search(NamedTuple):
    """The state of N searches. Arrays are [N, H, units], but for the [N] flags and counts."""

    mean: Array
    spread: Array
    chosen: Array
    is_blind: Array
    """No candidate has had a usable score."""
    nan_scores: Array


class Choice(NamedTuple):
    """What N searches decided."""

    actions: Array
    """[N, execute, A]"""
    mean: Array
    """Where the next search starts."""
    is_blind: Array
    nan_scores: Array


def round_words(keys: jax.Array, round_: Array) -> jax.Array:
    """[N, 2] keys for one round of draws. Rounds count on through an episode's decisions."""
    return keys + jnp.stack([0, round_]).astype(jnp.uint32)[None]


def _interpolation(planner: Planner) -> np.ndarray:
    """[H, knots] weights that join draws with straight lines, and keep each step's variance 1."""
    knots = min(planner.knots, planner.horizon)
    places = np.linspace(0, knots - 1, planner.horizon)[:, None]
    weights = np.maximum(1 - np.abs(places - np.arange(knots)[None]), 0)
    return (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype(np.float32)


def _by_axis(spec: ActionSpec, units: jax.Array) -> list[jax.Array]:
    """[..., choices] for each discrete axis."""
    return jnp.split(units, np.cumsum(spec.choices)[:-1], axis=-1)


def _unit_sizes(planner: Planner, layout: Layout, now: jax.Array) -> tuple[jax.Array, np.ndarray]:
    """The [N, A] actions that a continuous axis has at 0, and the [A] sizes of one unit."""
    spec = layout.action
    is_motion = np.isin(np.arange(spec.size), spec.motion_axes)
    low, high = np.array([spec.low, spec.high], np.float32)
    centre = jnp.where(is_motion[None], layout.no_op(now, jnp), (low + high)[None] / 2)
    size = np.where(is_motion, planner.reach, 1).astype(np.float32) * spec.usual_size
    return centre, size * (spec.span / spec.half_range)


def _actions(planner: Planner, layout: Layout, now: jax.Array, units: jax.Array) -> jax.Array:
    """[N, K, H, A] actions from their units and the [N, D] present states."""
    spec = layout.action
    if spec.choices:
        return jnp.stack([of_axis.argmax(-1) for of_axis in _by_axis(spec, units)], -1).astype(
            np.int32
        )
    low, high = np.array([spec.low, spec.high], np.float32)
    centre, size = _unit_sizes(planner, layout, now)
    low, high, size = (row[None, None, None] for row in (low, high, size))
    return jnp.clip(centre[:, None, None] + size * units, low, high)


@functools.partial(jax.jit, static_argnames=("planner", "layout"))
def as_units(planner: Planner, layout: Layout, now: jax.Array, plans: jax.Array) -> jax.Array:
    """[N, H, A] actions in units, from which a search can start."""
    if choices := layout.action.choices:
        one_hot = functools.partial(jax.nn.one_hot, dtype=np.float32)
        units = [one_hot(plans[..., axis], n) - 1 / n for axis, n in enumerate(choices)]
        return jnp.concatenate(units, axis=-1)
    centre, size = _unit_sizes(planner, layout, now)
    return (plans - centre[:, None]) / size[None, None]


def _noise(planner: Planner, size: int, words: jax.Array, count: int) -> jax.Array:
    """[N, count, H, size] standard normal draws that change smoothly over the steps."""
    weights, rows = _interpolation(planner), jnp.arange(count)
    draws = jax.vmap(lambda key: normal(key, rows, weights.shape[1] * size))(words)
    # One product for all axes, which also keeps XLA from repeating the cipher at every step.
    spreading = np.kron(weights.T, np.eye(size, dtype=np.float32))
    return jnp.matmul(draws, spreading, precision="highest").reshape(*draws.shape[:2], -1, size)


@functools.partial(jax.jit, static_argnames=("planner", "layout"))
def perturbed(
    planner: Planner, layout: Layout, now: Array, plans: Array, keys: Array, spreads: Array
) -> jax.Array:
    """[N, K, H, A] continuous actions around [N, H, A] plans, one for each of [K] spreads.

    They stay within the planner's reach, or within the plan's own where that is greater.
    """
    mean = as_units(planner, layout, now, plans)[:, None]
    noise = _noise(planner, layout.action.size, keys, len(spreads))
    units = mean + spreads[None, :, None, None] * noise
    return _actions(planner, layout, now, units.clip(jnp.minimum(mean, -1), jnp.maximum(mean, 1)))


def _categorical(planner: Planner, spec: ActionSpec, search: Search, words: jax.Array) -> jax.Array:
    """[N, K, H, units]. A choice follows the mean, or with the chance `spread` is uniform.

    The last candidate is the plan so far, since one changed choice can undo all that follow it.
    """
    knots, rows = min(planner.knots, planner.horizon), jnp.arange(planner.candidates)
    draws = jax.vmap(lambda key: uniform(key, rows, knots * spec.size))(words)
    # Without the barrier XLA repeats the cipher for every choice.
    draws = jax.lax.optimization_barrier(draws).reshape(len(words), len(rows), knots, spec.size)
    draws = draws[:, :, np.arange(planner.horizon) * knots // planner.horizon]
    leanings = jnp.stack([(1 - jnp.minimum(search.spread, 1)) * search.mean, search.chosen], 1)
    is_kept, units = (np.arange(len(rows)) == max(1, len(rows) - 1))[None, :, None, None], []
    for axis, (count, leaning) in enumerate(
        zip(spec.choices, _by_axis(spec, leanings), strict=True)
    ):
        bounds = jnp.cumsum(leaning + 1 / count, axis=-1)[..., :-1]
        bounds = jnp.where(is_kept, bounds[:, 1:], bounds[:, :1])
        chosen = (draws[..., axis, None] > bounds).sum(-1)
        units.append(jax.nn.one_hot(chosen, count, dtype=np.float32) - 1 / count)
    return jnp.concatenate(units, axis=-1)


@functools.partial(jax.jit, static_argnames=("planner", "layout"))
def propose(
    planner: Planner, layout: Layout, search: Search, now: jax.Array, keys: jax.Array, round_: Array
) -> tuple[jax.Array, jax.Array]:
    """[N, K, H, A] candidates, in units and as actions. More candidates extend the list."""
    if layout.action.choices:
        units = _categorical(planner, layout.action, search, round_words(keys, round_))
        return units, _actions(planner, layout, now, units)
    noise = _noise(planner, layout.action.size, round_words(keys, round_), planner.candidates)
    units = jnp.clip(search.mean[:, None] + search.spread[:, None] * noise, -1, 1)
    return units, _actions(planner, layout, now, units)


def _weights(planner: Planner, scores: jax.Array, usable: jax.Array) -> jax.Array:
    """The [N, K] weights of the candidates in the next mean. They sum to 1 if any is usable."""
    if planner.kind == "mppi":
        # Measured against the scores' own spread, one temperature suits any scorer.
        scale = planner.temperature * jnp.std(scores, axis=1, keepdims=True, where=usable)
        weights = jnp.exp((scores - scores.max(1, keepdims=True)) / jnp.maximum(scale, 1e-30))
    else:
        elites = jax.lax.top_k(scores, max(1, round(planner.elite_share * planner.candidates)))[1]
        weights = jnp.put_along_axis(jnp.zeros_like(scores), elites, 1, axis=1, inplace=False)
    weights = jnp.where(usable, weights, 0)
    return weights / jnp.maximum(weights.sum(1, keepdims=True), 1e-30)


@functools.partial(jax.jit, static_argnames=("planner", "is_discrete"))
def refit(
    planner: Planner,
    search: Search,
    units: jax.Array,
    scores: jax.Array,
    tolerance: float,
    is_discrete: bool = False,
) -> Search:
    """Learn from [N, K] scores. One that is NaN or infinite gets no weight, and is counted."""
    finite = jnp.isfinite(scores)
    is_empty = ~finite.any(1)
    # With nothing to go on, all are tied. Holding still would earn a gain by giving up.
    is_blind = search.is_blind & is_empty
    usable, scores = finite | is_blind[:, None], jnp.where(is_blind[:, None], 0, scores)
    best, worst = (
        reduce(scores, axis=1, keepdims=True, where=usable, initial=start)
        for reduce, start in ((jnp.max, -jnp.inf), (jnp.min, jnp.inf))
    )
    # Were ties averaged, a scorer that tells nothing apart would be calmer than a random one,
    # and might gain by that alone.
    in_order = np.linspace(1, 0, planner.candidates, dtype=np.float32)[None]
    scores = jnp.where(usable, jnp.where(best - worst <= tolerance, in_order, scores), -jnp.inf)

    spread = search.spread
    chosen = jnp.take_along_axis(units, scores.argmax(1)[:, None, None, None], axis=1)[:, 0]
    if planner.kind == "shooting":
        mean = chosen
    else:
        average = functools.partial(
            jnp.einsum, "nk,nkha->nha", _weights(planner, scores, usable), precision="highest"
        )
        mean = average(units)
        if planner.kind == "mppi":
            # The best candidate settles a tied vote, which would otherwise go to the first choice.
            chosen = mean + 1e-4 * chosen if is_discrete else mean
        elif is_discrete:  # The elites' frequencies hold their own spread.
            spread = jnp.full_like(spread, planner.least_spread)
        else:
            variance = average((units - mean[:, None]) ** 2)
            spread = jnp.maximum(jnp.sqrt(variance), planner.least_spread)
    keep = (is_empty & ~is_blind)[:, None, None]
    return Search(
        mean=jnp.where(keep, search.mean, mean),
        spread=jnp.where(keep, search.spread, spread),
        chosen=jnp.where(keep, search.chosen, chosen),
        is_blind=is_blind,
        nan_scores=search.nan_scores + (~finite).sum(1, jnp.int32),
    )


@functools.partial(jax.jit, static_argnames=("planner", "layout"))
def smoothed(planner: Planner, layout: Layout, before: Search, fitted: Search) -> Search:
    """Move the share `smoothing` of the way to the new fit: in logits, or in mean and spread."""
    share, spec = planner.smoothing, layout.action
    assert share is not None
    if not spec.choices:
        mean = share * fitted.mean + (1 - share) * before.mean
        return fitted._replace(
            mean=mean, spread=share * fitted.spread + (1 - share) * before.spread
        )
    drawn_from, units = (1 - jnp.minimum(before.spread, 1)) * before.mean, []
    for count, old, new in zip(
        spec.choices, _by_axis(spec, drawn_from), _by_axis(spec, fitted.mean), strict=True
    ):
        old_logits = jnp.log(jnp.maximum(old + 1 / count, _LEAST_FREQUENCY))
        new_logits = jnp.log(jnp.maximum(new + 1 / count, 0) + _LEAST_FREQUENCY)
        units.append(jax.nn.softmax(share * new_logits + (1 - share) * old_logits) - 1 / count)
    return fitted._replace(mean=jnp.concatenate(units, axis=-1))


@functools.partial(jax.jit, static_argnames=("planner", "layout"))
def is_idle(planner: Planner, layout: Layout, now: jax.Array) -> jax.Array:
    """[N]: whether the planner's `idle_when` holds in these [N, D] states."""
    return layout.evaluate(str(planner.idle_when), now, jnp).astype(bool)


@functools.partial(jax.jit, static_argnames="layout")
def idling(layout: Layout, choice: Choice, now: jax.Array, idles: jax.Array) -> Choice:
    """The no-op in place of the choice of each episode that `idles`, whose search is void."""
    hold = layout.no_op(now, jnp).astype(choice.actions.dtype)[:, None]
    return Choice(
        jnp.where(idles[:, None, None], hold, choice.actions),
        jnp.where(idles[:, None, None], 0, choice.mean),
        choice.is_blind & ~idles,
        jnp.where(idles, 0, choice.nan_scores),
    )


@functools.partial(jax.jit, static_argnames=("planner", "layout"))
def _conclude(planner: Planner, layout: Layout, search: Search, now: jax.Array) -> Choice:
    """The actions to execute, and the mean from which the next search starts."""
    actions = _actions(planner, layout, now, search.chosen[:, None, : planner.execute])[:, 0]
    ahead = np.minimum(np.arange(planner.horizon) + planner.execute, planner.horizon - 1)
    mean = search.mean[:, ahead]
    if layout.action.choices:  # The steps that come into view are uniform.
        mean = jnp.pad(search.chosen[:, planner.execute :], [(0, 0), (0, planner.execute), (0, 0)])
    mean = mean if planner.warm_start else jnp.zeros_like(mean)
    return Choice(actions, mean, search.is_blind, search.nan_scores)


def first_mean(planner: Planner, layout: Layout, count: int) -> np.ndarray:
    """Where the first search of each of `count` episodes starts: at rest, or uniform."""
    units = sum(layout.action.choices) or layout.action.size
    return np.zeros((count, planner.horizon, units), np.float32)


def first_search(planner: Planner, mean: Array) -> Search:
    """A search that starts at `mean`, with the planner's spread and no scores yet."""
    spread, count = np.full(mean.shape, planner.spread, np.float32), len(mean)
    return Search(mean, spread, mean, np.ones(count, bool), np.zeros(count, np.int32))


def plan(
    planner: Planner,
    layout: Layout,
    score: Callable[[Array, Array], Array],
    *,
    now: Array,
    mean: Array,
    keys: Array,
    decision: Array,
    tolerance: float = 0.0,
) -> Choice:
    """One decision, with one call of `score(actions[N, K, H, A], round) -> [N, K]` a round.

    If all scores of an episode lie within `tolerance`, or none is usable, they are tied.
    Inside a trace this is one scan, and elsewhere `score` may leave JAX.
    """

    def improve(search: Search, round_: Array) -> tuple[Search, None]:
        units, actions = propose(planner, layout, search, now, keys, round_)
        scores = score(sliceable(actions), round_)
        fitted = refit(planner, search, units, scores, tolerance, bool(layout.action.choices))
        return smoothed(planner, layout, search, fitted) if planner.smoothing else fitted, None

    rounds = decision * planner.iterations + np.arange(planner.iterations, dtype=np.int32)
    search, _ = scan(improve, first_search(planner, mean), rounds)
    return sliceable(_conclude(planner, layout, search, now))
