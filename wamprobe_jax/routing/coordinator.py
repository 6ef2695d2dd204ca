"""A Q network over families, trained on stored calls with undiscounted Bellman targets."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.models.learned.layers import Mlp
from wamprobe_jax.routing.batches import in_batches, take
from wamprobe_jax.routing.episodes import Choice, Edges
from wamprobe_jax.training.loop import Progress, fit

__all__ = ["train"]

WIDTH, DEPTH, BATCH_SIZE = 48, 2, 128
LEARNING_RATE, WEIGHT_DECAY = 3e-3, 0.1
TARGET_RATE = 0.05
"""The share of the way to the trained network that the target network moves in each step."""


@functools.partial(jax.jit, static_argnames="families")
def _values(params: Any, inputs: jax.Array, families: int) -> jax.Array:
    return jnp.asarray(Mlp(WIDTH, DEPTH, families).apply(params, inputs))


@functools.partial(jax.jit, static_argnames=("inputs", "families"))
def _first_weights(seed: np.ndarray, inputs: int, families: int) -> Any:
    return Mlp(WIDTH, DEPTH, families).init(jax.random.key(seed), jnp.zeros(inputs))


@dataclass(frozen=True, eq=False)
class Coordinator:
    """A router: it calls the allowed family with the highest value."""

    params: Any
    centre: np.ndarray
    scale: np.ndarray
    families: int

    def standardised(self, features: np.ndarray) -> np.ndarray:
        return (features - self.centre) / self.scale

    def values(self, features: np.ndarray) -> np.ndarray:
        """`[N, F]` reward still to come, from `[N, C]` features."""
        inputs = self.standardised(features)
        return in_batches(lambda batch, _: _values(self.params, batch, self.families), inputs)

    def __call__(self, choice: Choice) -> np.ndarray:
        return np.where(choice.allowed, self.values(choice.features), -np.inf).argmax(1)


def untrained(edges: Edges, seed: int = 0) -> Coordinator:
    """The network from which `train` starts."""
    if not len(edges.family):
        raise InputError("There are no calls to train on.")
    features, families = edges.features, edges.next_allowed.shape[1]
    params = _first_weights(np.array(seed, np.uint32), features.shape[1], families)
    centre, spread = features.mean(0, np.float64), features.std(0, np.float64)
    scale = np.where(spread > 1e-6, spread, 1)
    return Coordinator(params, centre.astype(np.float32), scale.astype(np.float32), families)


class Batch(NamedTuple):
    inputs: Any
    family: Any
    reward: Any
    next_inputs: Any
    next_allowed: Any


def bellman_loss(params: Any, target: Any, batch: Batch) -> jax.Array:
    """Smooth-L1 from Q to the reward plus the target network's best allowed next value."""
    families = batch.next_allowed.shape[1]
    ahead = _values(target, batch.next_inputs, families)
    best = jnp.max(ahead, 1, where=batch.next_allowed, initial=-jnp.inf)
    goal = batch.reward + jnp.where(batch.next_allowed.any(1), best, 0)
    chosen = jax.nn.one_hot(batch.family, families)
    return optax.huber_loss((_values(params, batch.inputs, families) * chosen).sum(1), goal).mean()


def _packed(start: Coordinator, edges: Edges) -> np.ndarray:
    """One array, so that a batch is one gather."""
    inputs = map(start.standardised, (edges.features, edges.next_features))
    columns = [edges.family, edges.reward, *inputs, edges.next_allowed]
    return np.column_stack(columns).astype(np.float32)


def train(
    collections: Sequence[Edges],
    *,
    steps: int = 1500,
    seed: int = 0,
    progress: Progress | None = None,
) -> list[Coordinator]:
    """One coordinator for each collection of calls, all from the same first weights.

    They share one compiled loop and nothing else: none affects another's result.
    """
    starts = [untrained(edges, seed) for edges in collections]
    size = len(starts[0].centre)

    def one_loss(params: Any, target: Any, rows: jax.Array) -> jax.Array:
        inputs, ahead, allowed = jnp.split(rows[:, 2:], [size, 2 * size], axis=1)
        batch = Batch(inputs, rows[:, 0].astype(jnp.int32), rows[:, 1], ahead, allowed > 0)
        return bellman_loss(params, target, batch)

    def loss(params: Any, batches: list[jax.Array], key: jax.Array, target: Any) -> jax.Array:
        return jax.vmap(one_loss)(params, target, jnp.stack(batches)).sum()

    params = jax.tree.map(lambda *leaves: np.stack(leaves), *(start.params for start in starts))
    # No clipping by the global norm, which would tie the networks together.
    schedule = optax.cosine_decay_schedule(LEARNING_RATE, max(steps, 1), 0.02)
    fitted = fit(
        loss,
        params,
        [_packed(*pair) for pair in zip(starts, collections, strict=True)],
        steps=steps,
        batch_size=BATCH_SIZE,
        optimizer=optax.adamw(schedule, b2=0.99, weight_decay=WEIGHT_DECAY),
        seed=seed,
        extra=params,
        update_extra=lambda target, now: optax.incremental_update(now, target, TARGET_RATE),
        progress=progress,
    )
    return [replace(start, params=take(fitted.params, n)) for n, start in enumerate(starts)]
