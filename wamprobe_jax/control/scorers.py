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

from wamprobe_jax.control.config import Planner
from wamprobe_jax.core.model import Memory
from wamprobe_jax.core.suite import Array, concatenate
from wamprobe_jax.core.task import Task
from wamprobe_jax.features.probes import LinearProbe
from wamprobe_jax.placement import is_traced
from wamprobe_jax.planning.planners import round_words
from wamprobe_jax.planning.returns import rolled_returns
from wamprobe_jax.simulation.draws import uniform
from wamprobe_jax.simulation.generated import GeneratedBenchmark
from wamprobe_jax.simulation.objective import Objective
from wamprobe_jax.simulation.simulator import Simulator

_VALUE_CONTEXTS, _VALUE_BATCHES = 1024, 8
# Each of an environment's contexts is reached by playing an episode up to it.
_EPISODE_CONTEXTS = 128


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
    running: Array = None
    """[N]: the episodes that have not ended. None where no episode can end."""
    steps_left: Array = None
    """[N] until the time limit, where episodes can end."""
    memory: Memory = ()
    """A recurrent model's, once it has seen the present step."""

    def last(self, steps: int) -> "Decision":
        """With only so many steps of its history."""
        first = self.history.shape[1] - steps
        names = ("history", "visible", "past_actions", "poses")
        return self._replace(**{name: getattr(self, name)[:, first:] for name in names})

    def in_time(self, shape: tuple[int, ...]) -> Array:
        """Which of the [N, K, H] steps of candidates count. Every scorer knows the time limit."""
        if self.steps_left is None:
            return np.ones(shape, bool)
        is_allowed = self.steps_left[:, None, None] > np.arange(shape[2])[None, None]
        return is_allowed.__array_namespace__().broadcast_to(is_allowed, shape)


@dataclass(frozen=True)
class Scorer:
    """Rates a planner's candidates.

    `score(simulator, decision, actions[N, K, H, A], round) -> [N, K]`, where higher is better.

    If `score` is a `Partial` it is pure JAX, and a whole episode can be compiled.
    """

    score: Callable[..., Array]
    scores_from: str
    in_returns: bool = False
    """Its scores are predictions of the task's return."""
    needs_expert: bool = False
    privileged: bool = False
    ignores_ends: bool = False
    """It sums rewards as if no episode could end."""
    history: int | None = None
    steps: tuple[int, ...] | None = None
    """The steps that it predicts, if not all of them."""
    samples: int = 1
    bytes_per_step: int = 0
    """Of one predicted frame, where that is far more than a state."""
    batch_limit: int | None = None
    sampling: Mapping[str, Any] = field(default_factory=dict)
    remember: Callable[..., Memory] | None = None
    """`(simulator, decision)` gives a recurrent model's memory after the decision's history. It
    goes on from the decision's `memory`, which must then be that of the history's first step."""
    elsewhere: str | None = None
    """What its verdict says if the model was trained on another environment."""


def has_episodes(simulator: Simulator) -> bool:
    """Whether it has its own rewards, and ends its own episodes."""
    return bool(getattr(simulator, "gives", ()))


def has_behaviour(simulator: Simulator) -> bool:
    """Whether its `expert_actions` are an expert's or a policy's, and not random."""
    return getattr(simulator, "has_behaviour", True)


def held(arrays: Any, valid: Array) -> Any:
    """[..., H, ...] arrays in which the last of the [..., H] `valid` steps fills the rest."""
    xp, axis = jnp if is_traced((arrays, valid)) else valid.__array_namespace__(), valid.ndim - 1
    steps = xp.maximum(xp.cumsum(valid, axis=axis) - 1, 0)

    def filled(array: Array) -> Array:
        if xp is np:  # Whole rows at a time, which for frames is many times faster.
            return array[(*np.indices(steps.shape, sparse=True)[:-1], steps)]
        indices = steps.reshape(*steps.shape, *[1] * (array.ndim - steps.ndim))
        return xp.take_along_axis(array, indices, axis)

    return jax.tree.map(filled, arrays)


def true_returns(
    simulator: Simulator,
    decision: Decision,
    actions: Array,
    steps: tuple[int, ...] | None = None,
    objective: Objective | None = None,
) -> Array:
    """The candidates' [N, K] returns in the simulator, judged at `steps` or at all of them.

    They are NaN where the simulation is unstable.
    """
    allowed = decision.in_time(actions.shape[:3])
    now = decision.history[:, -1]
    return rolled_returns(
        simulator, decision.state, now, actions, allowed=allowed, steps=steps, objective=objective
    )


@dataclass(frozen=True)
class _Oracle:
    objective: Objective | None

    def __call__(
        self, simulator: Simulator, decision: Decision, actions: Array, round_: Array
    ) -> Array:
        return true_returns(simulator, decision, actions, objective=self.objective)


@functools.partial(jax.jit, static_argnames="count")
def _uniform_scores(keys: jax.Array, round_: Array, count: int) -> jax.Array:
    rows = jnp.arange(count)
    return jax.vmap(lambda words: uniform(~words, rows, 1)[:, 0])(round_words(keys, round_))


def _random(simulator: Simulator, decision: Decision, actions: Array, round_: Array) -> Array:
    return _uniform_scores(decision.keys, round_, actions.shape[1])


@dataclass(frozen=True)
class _Behaviour:
    """Closeness to the expert over the first `steps` steps."""

    steps: int

    def __call__(
        self, simulator: Simulator, decision: Decision, actions: Array, round_: Array
    ) -> Array:
        spec = simulator.task.layout.action
        gaps = (actions - decision.expert[:, None])[:, :, : self.steps]
        if spec.choices:
            return -(gaps != 0).mean((2, 3), dtype=np.float32)
        return -((gaps / spec.usual_size[None, None, None]) ** 2).mean((2, 3))


def _action_features(task: Task, actions: Array) -> Array:
    """[N, K, E]: each step's action and its square, and the products of the axes' means.

    A discrete action has whether each choice is made at each step.
    """
    xp, spec = actions.__array_namespace__(), task.layout.action
    if spec.choices:
        return spec.features(actions).reshape(*actions.shape[:2], -1)
    # Far from zero, an action and its square could not be told apart.
    origin = np.clip(0, spec.low, spec.high).astype(np.float32)
    scaled = (actions - origin[None, None, None]) / spec.usual_size[None, None, None]
    mean = scaled.mean(2)
    parts = (scaled, scaled**2, mean[..., None] * mean[..., None, :])
    return xp.concatenate([part.reshape(*actions.shape[:2], -1) for part in parts], axis=2)


def _action_value(
    probe: LinearProbe, simulator: Simulator, decision: Decision, actions: Array, round_: Array
) -> Array:
    return probe(_action_features(simulator.task, actions))[..., 0]


def _fitted_value(benchmark: GeneratedBenchmark, simulator: Simulator) -> LinearProbe:
    """Fit the reference `action-value`, which predicts a return from the actions alone.

    It is a ridge regression within contexts, since only differences between candidates matter.
    """
    batch = simulator.batch_size(benchmark.branches, benchmark.horizon)
    alone = dataclasses.replace(benchmark, simulators=(simulator,))
    count = (
        _EPISODE_CONTEXTS
        if has_episodes(simulator)
        else min(_VALUE_CONTEXTS, _VALUE_BATCHES * batch)
    )
    data = concatenate(list(alone.training(count).chunks()))
    data = data.take(np.flatnonzero(data.valid[:, :, 0].all(1)))
    assert data.returns is not None
    inputs, targets = _action_features(simulator.task, data.actions), data.returns[..., None]
    rows = ((x - x.mean(1, keepdims=True)).reshape(-1, x.shape[2]) for x in (inputs, targets))
    return LinearProbe.fit(*rows)


def why_left_out(name: str, benchmark: GeneratedBenchmark) -> str | None:
    """Why this reference cannot play, or None if it can."""
    if name == "action-value" and any(
        hasattr(simulator, "floors") for simulator in benchmark.simulators
    ):
        return "each episode has a goal of its own"
    if name == "action-value" and not benchmark.info.has_training_split:
        return "there is no training split to learn from"
    if name == "behaviour" and not all(map(has_behaviour, benchmark.simulators)):
        return "it would only be random without --policy"
    return None


def reference(
    name: str, benchmark: GeneratedBenchmark, simulator: Simulator, planner: Planner
) -> Scorer:
    """The reference scorer of this name: random, behaviour, action-value or oracle."""
    if name == "random":
        return Scorer(Partial(_random), "chance")
    if name == "behaviour":
        source = "the expert's " + ("next" if hasattr(simulator, "expert_actions") else "recorded")
        # Over an environment's long horizon, the few steps that are executed would hardly count.
        score = _Behaviour(planner.execute if has_episodes(simulator) else planner.horizon)
        return Scorer(Partial(score), f"{source} actions", needs_expert=True, privileged=True)
    if name == "action-value":
        return Scorer(Partial(_action_value, _fitted_value(benchmark, simulator)), "actions alone")
    oracle = Partial(_Oracle(planner.objective))
    return Scorer(oracle, "the simulator", in_returns=True, privileged=True)
