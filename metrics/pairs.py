"""Sums over the shared steps of every pair of branches."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.metrics.geometry import Rotations, difference, dot, ratio, safe_sqrt


def pair_means(term: Callable[..., Any], *trajectories: jax.Array, where: jax.Array) -> Any:
    """[K, K] means of `term` over the steps that two branches share, and whether there are any.

    `term` gets one [D, K] step of each [K, H, D] trajectory, and returns [K, K] arrays. The
    steps are scanned, so memory does not grow with the horizon.
    """
    # With one fused pass a step, the sums stay in cache: the fastest design tried on a CPU.
    steps = [jnp.where(where[..., None], t, 0).transpose(1, 2, 0) for t in trajectories]
    dtype = steps[0].dtype

    def terms(arrays: list[jax.Array], mask: jax.Array) -> Any:
        shared = mask[:, None] & mask[None]
        values = jax.tree.map(lambda value: jnp.where(shared, value, 0), term(*arrays))
        return values, shared.astype(dtype)

    shapes = jax.eval_shape(terms, [step[0] for step in steps], where[:, 0])
    (sums, count), _ = jax.lax.scan(
        lambda total, step: (jax.tree.map(jnp.add, total, terms(*step)), None),
        jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), shapes),
        (steps, where.T),
    )
    means = jax.tree.map(lambda total: ratio(total, count, otherwise=0.0), sums)
    return means, (count > 0) & ~np.eye(len(where), dtype=bool)


def between(a: jax.Array, b: jax.Array, rotations: Rotations = ()) -> jax.Array:
    """[D, K, K] differences `a[:, i] - b[:, j]`."""
    return difference(a[:, :, None], b[:, None], rotations)


class Distances(NamedTuple):
    """[K, K] root-mean-square distances, and which pairs count."""

    values: jax.Array
    pairs: jax.Array


def pair_distances(
    trajectories: jax.Array, where: jax.Array, rotations: Rotations = ()
) -> Distances:
    """Distances between flattened branches, per shared step, so that length itself is no signal."""

    def squared(step: jax.Array) -> jax.Array:
        apart = between(step, step, rotations)
        return dot(apart, apart)

    means, pairs = pair_means(squared, trajectories, where=where)
    return Distances(safe_sqrt(means), pairs)
