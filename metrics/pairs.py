"""The all-pairs metrics, in two steps.

`pair_sums` passes over the futures once, and what it finds of the truth serves every model.
`summarise_pairs` sees only [K, K] arrays, so one compiled program serves every layout.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.metrics.batching import kernel
from wamprobe_jax.metrics.geometry import (
    Rotations,
    difference,
    dot,
    features_first,
    inverse_length,
    norm,
    ratio,
    safe_sqrt,
    sums,
)


class Contrast(NamedTuple):
    """One context's all-pairs metrics. docs/metrics.md has a card for each."""

    ads: jax.Array
    ads_where_affected: jax.Array
    """`ads`, but NaN where the action does not change the true future."""
    ads_truth: jax.Array
    separation: jax.Array
    cda: jax.Array
    cda_small: jax.Array
    cda_large: jax.Array
    cda_positive: jax.Array
    cda_positive_small: jax.Array
    cda_positive_large: jax.Array
    shuffle_drop: jax.Array
    action_pattern: jax.Array
    """[K, K] standardised action distances. A NaN on the diagonal marks an absent branch."""
    future_pattern: jax.Array
    """The same for predicted futures, or NaN. Off the diagonal, their dot product is `ads`."""


def _between(a: jax.Array, b: jax.Array, rotations: Rotations = ()) -> jax.Array:
    """[D, K, K, H] differences `a[:, i] - b[:, j]`."""
    return difference(a[:, :, None], b[:, None], rotations)


@kernel(predicted="K H D", truth="K H D", where="K H")
def pair_sums(
    predicted: jax.Array,
    truth: jax.Array,
    *,
    where: jax.Array | None = None,
    rotations: Rotations = (),
) -> jax.Array:
    """[4, K, K] sums over the steps that two branches share.

    They are the squared predicted difference, its product with the true one, the error that
    swapping the two adds, and the count of steps. Give one array twice to describe it alone.
    """
    assert where is not None
    p, y = features_first(predicted, where), features_first(truth, where)
    p, y = jax.lax.optimization_barrier((p, y))
    said, shared = _between(p, p, rotations), where[:, None] & where[None]
    # The barrier keeps XLA from working this out again for each pair.
    own = jax.lax.optimization_barrier(norm(difference(p, y, rotations)))
    terms = {
        "squared": dot(said, said),
        "product": dot(said, _between(y, y, rotations)),
        # Each wrong assignment less the right one, step by step, so that masks cannot bias it.
        "added": norm(_between(p, y, rotations)) - own[None],
    }
    total = sums((2,), steps=shared, **{k: jnp.where(shared, t, 0) for k, t in terms.items()})
    return jnp.stack([total[name] for name in (*terms, "steps")])


@kernel(predicted="four K K", truth="four K K", actions="four K K")
def summarise_pairs(
    predicted: jax.Array, truth: jax.Array, actions: jax.Array, *, tolerance: float = 0.0
) -> Contrast:
    """The metrics, from the `pair_sums` of the prediction, of the truth and of the actions.

    Distances are root mean squares over steps, so that the length of a branch is no signal.
    """
    steps = truth[3]
    said2, product, added, true2, spread = (
        total / jnp.maximum(steps, 1)
        for total in (predicted[0], predicted[1], predicted[2], truth[0], truth[2])
    )
    moves = safe_sqrt(actions[0] / jnp.maximum(actions[3], 1))
    diagonal = np.eye(len(steps), dtype=bool)
    pairs = (steps > 0) & ~diagonal
    said, true = (jnp.where(s <= tolerance**2, 0, safe_sqrt(s)) for s in (said2, true2))
    differs = pairs & (true != 0)
    cosine = jnp.clip(ratio(product, said * true, otherwise=0.0), -1, 1)
    # The roots would round a perfect prediction's cosine to just under 1.
    cosine = jnp.where(differs, jnp.where((said2 == true2) & (product == true2), 1, cosine), 0)
    positive = jnp.where(differs, (jnp.sign(cosine) + 1) / 2, 0)
    distances = {"moves": moves, "said": said, "true": true}
    first = sums(
        (0, 1),
        pairs=pairs,
        differs=differs,
        cosine=cosine,
        positive=positive,
        added=jnp.where(pairs, added, 0),
        spread=spread,
        broken=~jnp.isfinite(said2 + true2 + moves),
        **distances,
    )
    mean = {name: ratio(first[name], first["pairs"], otherwise=0.0) for name in distances}
    centred = {name: jnp.where(pairs, distances[name] - mean[name], 0) for name in distances}
    small = centred["moves"] <= 1e-5 * mean["moves"]
    second = sums(
        (0, 1),
        ads=centred["moves"] * centred["said"],
        ads_truth=centred["true"] * centred["said"],
        small=differs & small,
        cosine_small=jnp.where(small, cosine, 0),
        positive_small=jnp.where(small, positive, 0),
        **{name: values**2 for name, values in centred.items()},
    )
    scale = {name: inverse_length(second[name], mean[name], first["pairs"]) for name in distances}
    large = first["differs"] - second["small"]

    def defined(value: jax.Array, posed: jax.Array = first["differs"]) -> jax.Array:
        return jnp.where((posed > 0) & (first["broken"] == 0), value, jnp.nan)

    def correlation(name: str, other: str) -> jax.Array:
        return defined(jnp.clip(second[name] * scale[other] * scale["said"], -1, 1), scale[other])

    # For equal futures the sum is 0 but for rounding, which a test would find significant.
    drop = jnp.where(first["said"] == 0, 0, ratio(first["added"], first["spread"]))
    return Contrast(
        ads=correlation("ads", "moves"),
        ads_where_affected=defined(correlation("ads", "moves")),
        ads_truth=correlation("ads_truth", "true"),
        separation=defined(ratio(first["said"], first["true"])),
        cda=defined(ratio(first["cosine"], first["differs"])),
        cda_small=defined(ratio(second["cosine_small"], second["small"])),
        cda_large=defined(ratio(first["cosine"] - second["cosine_small"], large)),
        cda_positive=defined(ratio(first["positive"], first["differs"])),
        cda_positive_small=defined(ratio(second["positive_small"], second["small"])),
        cda_positive_large=defined(ratio(first["positive"] - second["positive_small"], large)),
        shuffle_drop=defined(drop),
        action_pattern=jnp.where(
            diagonal & (steps == 0), jnp.nan, centred["moves"] * scale["moves"]
        ),
        future_pattern=defined(centred["said"] * scale["said"], scale["moves"]),
    )
