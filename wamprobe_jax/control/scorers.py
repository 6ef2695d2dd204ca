"""What a planner asks of a scorer, and the four references."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from wamprobe_jax.control.planners import round_words
from wamprobe_jax.core.suite import Array, concatenate
from wamprobe_jax.core.task import Task
from wamprobe_jax.features.probes import LinearProbe
from wamprobe_jax.simulation.draws import uniform
from wamprobe_jax.simulation.generated import GeneratedBenchmark
from wamprobe_jax.simulation.outcomes import outcomes

_VALUE_CONTEXTS, _VALUE_BATCHES = 1024, 8


class Decision(NamedTuple):
    """N episodes at the moment of choosing. A model is shown only what it may see of this."""

    state: Any
    history: Array
    """[N, T, D] with nothing hidden. The last step is the present."""
    visible: Array
    past_actions: Array
    poses: Array
    keys: Array
    """[N, 2]"""
    seeds: Array = None
    """[N, S] for the model."""
    expert: Array = None
    """[N, H, A]: what the behaviour policy would do."""
    texts: Any = None
    """The `Contexts`, which are absent inside a compiled episode."""


@dataclass(frozen=True)
class Scorer:
    """`score(simulator, decision, actions[N, K, H, A], round) -> [N, K]`, where higher is better.

    If `score` is a `Partial` it is pure JAX, and a whole episode can be compiled.
    """

    score: Callable[..., Array]
    scores_from: str
    in_returns: bool = False
    """Its scores are predictions of the task's return."""
    needs_expert: bool = False
    privileged: bool = False
    history: int | None = None
    steps: tuple[int, ...] | None = None
    """The steps that it predicts, if not all of them."""
    samples: int = 1
    bytes_per_step: int = 0
    """Of one predicted frame, where that is far more than a state."""
    batch_limit: int | None = None
    sampling: Mapping[str, Any] = field(default_factory=dict)


def returns_of(task: Task, futures: Array, now: Array, steps: tuple[int, ...]) -> Array:
    """[N, K] returns of [N, K, F, D] futures."""
    return outcomes(task, futures, now, np.ones(futures.shape[:3], bool), steps).returns


def true_returns(
    simulator: Any, decision: Decision, actions: Array, steps: tuple[int, ...] | None = None
) -> Array:
    """[N, K], judged at `steps` or at all of them. NaN where the simulation is unstable."""
    rolled = simulator.rollout(decision.state, actions)
    states = rolled.states if steps is None else rolled.states[:, :, np.array(steps) - 1]
    steps = steps or tuple(range(1, actions.shape[2] + 1))
    returns = returns_of(simulator.task, states, decision.history[:, -1], steps)
    return jnp.where(rolled.unstable, jnp.nan, returns)


def _oracle(simulator: Any, decision: Decision, actions: Array, round_: Array) -> Array:
    return true_returns(simulator, decision, actions)


@functools.partial(jax.jit, static_argnames="count")
def _uniform_scores(keys: jax.Array, round_: Array, count: int) -> jax.Array:
    rows = jnp.arange(count)
    return jax.vmap(lambda words: uniform(~words, rows, 1)[:, 0])(round_words(keys, round_))


def _random(simulator: Any, decision: Decision, actions: Array, round_: Array) -> Array:
    return _uniform_scores(decision.keys, round_, actions.shape[1])


def _behaviour(simulator: Any, decision: Decision, actions: Array, round_: Array) -> Array:
    usual = simulator.task.layout.action.usual_size[None, None, None]
    return -(((actions - decision.expert[:, None]) / usual) ** 2).mean((2, 3))


def _action_features(task: Task, actions: Array) -> Array:
    """[N, K, E]: each step's action and its square, and the products of the axes' means."""
    xp = actions.__array_namespace__()
    scaled = actions / task.layout.action.usual_size[None, None, None]
    mean = scaled.mean(2)
    parts = (scaled, scaled**2, mean[..., None] * mean[..., None, :])
    return xp.concatenate([part.reshape(*actions.shape[:2], -1) for part in parts], axis=2)


def _action_value(
    probe: LinearProbe, simulator: Any, decision: Decision, actions: Array, round_: Array
) -> Array:
    return probe(_action_features(simulator.task, actions))[..., 0]


def _fitted_value(benchmark: GeneratedBenchmark, simulator: Any) -> LinearProbe:
    """Ridge regression within contexts, since only differences between candidates matter."""
    batch = simulator.batch_size(benchmark.branches, benchmark.horizon)
    alone = dataclasses.replace(benchmark, simulators=(simulator,))
    data = concatenate(list(alone.training(min(_VALUE_CONTEXTS, _VALUE_BATCHES * batch)).chunks()))
    data = data.take(np.flatnonzero(data.valid.all((1, 2))))
    assert data.returns is not None
    inputs, targets = _action_features(simulator.task, data.actions), data.returns[..., None]
    rows = ((x - x.mean(1, keepdims=True)).reshape(-1, x.shape[2]) for x in (inputs, targets))
    return LinearProbe.fit(*rows)


def reference(name: str, benchmark: GeneratedBenchmark, simulator: Any) -> Scorer:
    if name == "random":
        return Scorer(Partial(_random), "chance")
    if name == "behaviour":
        source = "the expert's " + ("next" if hasattr(simulator, "expert_actions") else "recorded")
        return Scorer(Partial(_behaviour), f"{source} actions", needs_expert=True, privileged=True)
    if name == "action-value":
        return Scorer(Partial(_action_value, _fitted_value(benchmark, simulator)), "actions alone")
    return Scorer(Partial(_oracle), "the simulator", in_returns=True, privileged=True)
