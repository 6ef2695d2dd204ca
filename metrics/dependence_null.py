"""The permutation null of action dependence: one test for a whole suite."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from wamprobe_jax.metrics.causal import dependence_patterns
from wamprobe_jax.metrics.geometry import Rotations
from wamprobe_jax.placement import over_devices, shared_range
from wamprobe_jax.stats.blocks import Budget, budgeted
from wamprobe_jax.stats.draws import below, key_words, random_words, stored, threefry2x32

_TIE = 1e-5
_PAIRS_PER_BLOCK, _PICKS_PER_BLOCK = 2**18, 2**18
_MOST_TABULATED = 6


class DependenceTest(NamedTuple):
    """The mean action dependence, its [permutations] null, and where it stands in that null."""

    statistic: jax.Array
    null: jax.Array
    effect: jax.Array
    """Standard deviations of the null above its mean. 0 when the null does not vary."""
    p_value: jax.Array
    """One-sided: `(b + 1) / (B + 1)`, where b permutations reach the statistic."""


def action_dependence_null(
    key: jax.Array,
    predicted: jax.Array,
    actions: jax.Array,
    *,
    permutations: int = 2000,
    where: jax.Array | None = None,
    tolerance: float = 0.0,
    rotations: Rotations = (),
) -> DependenceTest:
    """Test the mean `action_dependence` of [N, K, H, D] futures and [N, K, H, A] actions.

    Actions are permuted within each context, independently. Contexts whose value is NaN are left
    out, and if all are, so is the result.

    >>> actions = jax.random.normal(jax.random.key(0), (20, 4, 3, 2))
    >>> test = action_dependence_null(jax.random.key(1), actions, actions, permutations=99)
    >>> round(float(test.p_value), 4)
    0.01
    """
    if np.ndim(predicted) != 4:
        raise ValueError(f"predicted must be [N, K, H, D], not {np.shape(predicted)}.")
    if permutations < 1:
        raise ValueError(f"permutations must be at least 1, not {permutations}.")
    patterns = dependence_patterns(
        predicted, actions, where=where, tolerance=tolerance, rotations=rotations
    )
    return _compiled_test(key, *patterns, permutations=permutations)


def pattern_test(
    key: jax.Array | np.ndarray, actions: Any, futures: Any, *, permutations: int
) -> DependenceTest:
    """The test from the [N, K, K] patterns of `Contrast`.

    `futures` may be [M, N, K, K] for M models, which then share the work of permuting. For NumPy
    arrays only the permuting is compiled, since the rest takes longer to compile than to run.
    """
    xp: Any = np if isinstance(actions, np.ndarray) else jnp
    count, size, _ = actions.shape
    first, second = np.triu_indices(size, 1)
    # With the present branches first, a permutation of them leaves the last ones in place.
    absent = xp.isnan(xp.diagonal(actions, axis1=1, axis2=2))
    order, rows = xp.argsort(absent, axis=1, stable=True), np.arange(count, dtype=np.int32)[:, None]
    actions = actions[rows[..., None], order[:, :, None], order[:, None]]
    futures = futures[..., rows, order[:, first], order[:, second]]
    defined = ~xp.isnan(futures).any(-1)
    weights = 2 / xp.maximum(defined.sum(-1, futures.dtype), 1)
    futures = xp.where(defined[..., None], futures, 0) * weights[..., None, None]
    null = xp.asarray(_null(key, actions, futures, ~absent[rows, order], permutations=permutations))
    observed = (futures * actions[:, first, second]).sum(-1).sum(-1)
    observed = xp.where(defined.any(-1), observed, np.nan)
    spread = null.std(-1)
    effect = (observed - null.mean(-1)) / xp.maximum(spread, _TIE)
    reached = (null >= observed[..., None] - _TIE).sum(-1, null.dtype)
    return DependenceTest(
        statistic=observed,
        null=null,
        effect=xp.where(spread < _TIE, 0, effect),
        p_value=xp.where(defined.any(-1), (reached + 1) / (permutations + 1), np.nan),
    )


_compiled_test = over_devices(jax.jit(pattern_test, static_argnames="permutations"))


@budgeted
def _null(
    key: jax.Array,
    actions: jax.Array,
    futures: jax.Array,
    present: jax.Array,
    *,
    permutations: int,
    budget: Budget,
) -> jax.Array:
    """[..., permutations] statistics of [..., N, P] futures, one for each pair of branches."""
    draw = _from_tables if 2 <= present.shape[1] <= _MOST_TABULATED else _by_ranking
    draw_range = functools.partial(draw, budget, key, actions, futures, present)
    return jnp.moveaxis(shared_range(draw_range, permutations), 0, -1)


def _by_ranking(
    budget: Budget,
    key: jax.Array,
    actions: jax.Array,
    futures: jax.Array,
    present: jax.Array,
    start: jax.Array,
    length: int,
) -> jax.Array:
    """[length, ...] statistics, each from the ranks of fresh random numbers in every context."""
    count, size = present.shape
    first, second = np.triu_indices(size, 1)
    contexts, models = lax.iota(jnp.int32, count), math.prod(futures.shape[:-2])
    by_pair = futures.reshape(models, count, len(first)).T.reshape(len(first) * count, models)
    actions, present = actions.ravel(), present.T

    def permuted(numbers: jax.Array) -> jax.Array:
        bits = random_words(key, numbers, size * count).reshape(-1, size, count)
        # The low bits hold the position, which breaks ties and keeps absent branches in place.
        spare = size.bit_length()
        draws = jnp.where(present[None], bits >> 1, np.uint32(2**31)) >> spare << spare
        draws = stored(draws | np.arange(size, dtype=np.uint32)[None, :, None])
        ranks = stored((draws[:, None] < draws[:, :, None]).sum(2, jnp.int32))
        cells = stored((contexts[None, None] * size + ranks[:, first]) * size + ranks[:, second])
        moved = actions.at[cells].get(mode="promise_in_bounds", wrap_negative_indices=False)
        moved = stored(moved.reshape(len(numbers), len(by_pair)))
        return jnp.matmul(moved, by_pair, precision="highest")

    fits = max(budget.elements, _PAIRS_PER_BLOCK) // (count * max(1, len(first)))
    block = min(length, max(1, fits))
    numbers = start + jnp.arange(math.ceil(length / block) * block, dtype=jnp.int32)
    return lax.map(permuted, numbers.reshape(-1, block)).reshape(-1, *futures.shape[:-2])[:length]


def _matches(size: int) -> np.ndarray:
    """[P, P, K!]: whether a permutation takes the one pair of branches to the other.

    For every m, the first m! permutations are those of the first m branches.
    """
    orders = size - 1 - np.array(list(itertools.permutations(range(size))))[:, ::-1]
    first, second = np.triu_indices(size, 1)
    pair = np.zeros((size, size), int)
    pair[first, second] = pair[second, first] = np.arange(len(first))
    return np.eye(len(first))[pair[orders[:, first], orders[:, second]]].transpose(1, 2, 0)


def _from_tables(
    budget: Budget,
    key: jax.Array,
    actions: jax.Array,
    futures: jax.Array,
    present: jax.Array,
    start: jax.Array,
    length: int,
) -> jax.Array:
    """[length, ...] statistics, each picked from every context's table of all K! of them.

    The tables are one matrix product.
    """
    count, size = present.shape
    matches = jnp.asarray(_matches(size), futures.dtype)
    factorials = jnp.array([math.factorial(m) for m in range(size + 1)], jnp.uint32)
    fits = max(budget.elements, _PICKS_PER_BLOCK) // max(length, matches.shape[2])
    block_count = math.ceil(count / max(1, fits))
    block = math.ceil(count / block_count)

    def in_blocks(array: jax.Array) -> jax.Array:
        padded = jnp.pad(array, [(0, -count % block)] + [(0, 0)] * (array.ndim - 1))
        return padded.reshape(-1, block, *array.shape[1:])

    def add(total: jax.Array, block_inputs: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        action_pairs, future_pairs, contexts, choices = block_inputs
        products = future_pairs[..., None] * action_pairs[:, None, None]
        table = jnp.tensordot(products, matches, 2, precision="highest").swapaxes(1, 2)
        numbers = (start + lax.iota(jnp.int32, length)).astype(jnp.uint32)
        row, column = jnp.broadcast_arrays(contexts[:, None], numbers[None])
        words = threefry2x32(key_words(key), row, column)[0]
        cells = below(words, choices[:, None], math.factorial(size)).astype(jnp.int32)
        cells += lax.iota(jnp.int32, block)[:, None] * table.shape[1]
        table = table.reshape(-1, table.shape[2])
        picked = table.at[stored(cells)].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return total + picked.sum(0), None

    by_model = futures.reshape(-1, *futures.shape[-2:]).swapaxes(0, 1)
    pairs, contexts = actions[:, *np.triu_indices(size, 1)], lax.iota(jnp.uint32, count)
    parts = tuple(map(in_blocks, (pairs, by_model, contexts, factorials[present.sum(1)])))
    total = lax.scan(add, jnp.zeros((length, by_model.shape[1]), futures.dtype), parts)[0]
    return total.reshape(length, *futures.shape[:-2])
