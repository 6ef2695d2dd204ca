"""Between a layout's states and the well-scaled numbers that a network reads and writes.

Methods take one state of D columns. P of those move: all but the settings, or in a game those
that `game_scales.py` finds.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.entities import entity_table
from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.core.suite import Array

Scales = dict[str, Array]
"""What is measured on the training data and then fixed. `scales.py` names the entries."""
_LARGEST_FEATURE = 8.0
_SMOOTHING = 0.05


class Belief(NamedTuple):
    """What the steps so far say of each column."""

    state: jax.Array
    """Its last seen value."""
    velocity: jax.Array
    """Its change per step between its last two sightings."""
    age: jax.Array
    """The steps since it was seen."""


class Branch(NamedTuple):
    """One true trajectory to learn from: T observed steps, then H more."""

    beliefs: Belief
    """[T + H, D]"""
    actions: jax.Array
    """[T - 1 + H, A]"""
    valid: jax.Array
    """[H]"""

    def transitions(self) -> tuple[Belief, jax.Array, Belief]:
        """The belief before each of the H actions, the action, and the belief after it."""
        horizon = len(self.valid)
        before = at(self.beliefs, slice(-horizon - 1, -1))
        return before, self.actions[-horizon:], at(self.beliefs, slice(-horizon, None))


def at(beliefs: Belief, index: int | slice | np.ndarray) -> Belief:
    """The beliefs at some steps."""
    return Belief(*(part[index] for part in beliefs))


def is_flag(field: Field) -> bool:
    return field.kind in ("flag", "alive")


def slots_of(moving: np.ndarray, size: int) -> np.ndarray:
    """[D]: each column's place among the P moving ones, or P."""
    slots = np.full(size, len(moving), np.int32)
    slots[moving] = np.arange(len(moving))
    return slots


def one_hot_actions(spec: ActionSpec, actions: Array) -> Array:
    """[..., A] actions with a column for each choice, if they are discrete."""
    return spec.features(actions) if spec.choices else actions


@dataclass(frozen=True)
class Coder:
    """Converts one layout's states to a network's inputs, and its outputs back to states."""

    layout: Layout
    scales: Scales

    @property
    def is_of_game(self) -> bool:
        return "moving" in self.scales

    @property
    def moving(self) -> Array:
        """[P] column numbers."""
        if self.is_of_game:
            return self.scales["moving"]
        return np.flatnonzero(~self.layout.column_mask("setting"))

    @property
    def quaternions(self) -> list[slice]:
        fields = self.layout.fields
        return [self.layout.columns(f.name) for f in fields if f.kind == "quaternion"]

    def _aligned(self, state: jax.Array, other: jax.Array) -> jax.Array:
        """The state with each quaternion signed as in `other`, since q and -q are one rotation."""
        for columns in self.quaternions:
            sign = jnp.where((state[columns] * other[columns]).sum() < 0, -1.0, 1.0)
            state = state.at[columns].set(sign * state[columns])
        return state

    def track(self, states: jax.Array, visible: jax.Array) -> Belief:
        """The belief at each of [T, D] observed steps. Hidden values are never read."""

        def observe(carry: tuple[Belief, jax.Array], step: tuple[jax.Array, jax.Array]) -> tuple:
            (last, was_seen), (state, is_seen) = carry, step
            state = self._aligned(jnp.where(is_seen, state, last.state), last.state)
            velocity = (state - last.state) / (last.age + 1)
            velocity = jnp.where(is_seen & was_seen, velocity, last.velocity)
            belief = Belief(state, velocity, jnp.where(is_seen, 0.0, last.age + 1))
            return (belief, was_seen | is_seen), belief

        zeros = jnp.zeros(self.layout.size, jnp.float32)
        first = Belief(self.scales["usual_state"], zeros, zeros), zeros > 0
        return jax.lax.scan(observe, first, (states.astype(jnp.float32), visible))[1]

    def raw_features(self, belief: Belief) -> jax.Array:
        """The state, P velocities, each moving field's age, and where objects are from the hand."""
        layout = self.layout
        if self.is_of_game:
            return self._game_features(belief)
        firsts = [layout.columns(f.name).start for f in layout.fields if f.role != "setting"]
        parts = [belief.state, belief.velocity[self.moving], belief.age[np.array(firsts)]]
        places = [field for field in layout.fields if field.kind == "position"]
        for hand in (field for field in places if field.role == "effector"):
            for thing in (f for f in places if f.role == "object" and f.size == hand.size):
                there, here = (belief.state[layout.columns(f.name)] for f in (thing, hand))
                offset = there - here
                parts += [offset, jnp.sqrt(jnp.square(offset).sum(keepdims=True) + 1e-12)]
        return jnp.concatenate(parts)

    def _game_features(self, belief: Belief) -> jax.Array:
        """The state, with its own velocities, one age, and each entity's offset from any player."""
        table = entity_table(self.layout)
        is_player = np.array([field.role == "player" for field in table.fields])
        positions = belief.state[table.columns.positions]
        offsets = positions[None, ~is_player] - positions[is_player, None]
        parts = belief.state, belief.age[:1], offsets.ravel()
        return jnp.concatenate(parts)

    def features(self, belief: Belief) -> jax.Array:
        """The raw features, standardised and clipped."""
        scaled = (self.raw_features(belief) - self.scales["centre"]) / self.scales["spread"]
        return jnp.clip(scaled, -_LARGEST_FEATURE, _LARGEST_FEATURE)

    def scaled_actions(self, actions: jax.Array) -> jax.Array:
        """[..., A] actions as a network sees them: all zero, if they are hidden."""
        actions = one_hot_actions(self.layout.action, actions)
        names = ("action_centre", "action_gain")
        centre, gain = (jnp.broadcast_to(self.scales[name], actions.shape) for name in names)
        return (actions - centre) * gain

    @property
    def action_width(self) -> int:
        return len(self.scales["action_centre"])

    def inputs(self, belief: Belief, action: jax.Array) -> jax.Array:
        """What a network reads at one step: the belief's features and the scaled action."""
        return jnp.concatenate([self.features(belief), self.scaled_actions(action)])

    @property
    def input_size(self) -> int:
        return len(self.scales["centre"]) + self.action_width

    def difference(self, state: jax.Array, other: jax.Array) -> jax.Array:
        """[P] from a state to the other, in units of each field's usual step."""
        return (other - state)[self.moving] / self.scales["step"]

    def _drifted(self, state: jax.Array) -> jax.Array:
        """Where a change is measured from: in a game, one step on at each entity's velocity."""
        if not self.is_of_game:
            return state
        return state + self.scales["drift_gain"] * state[self.scales["drift_source"]]

    def change(self, before: Belief, after: Belief) -> jax.Array:
        """[P]: what a network is to predict of a step."""
        return self.difference(self._drifted(before.state), after.state)

    def advance(self, belief: Belief, change: jax.Array) -> Belief:
        """The belief after a predicted [P] change."""
        state = self.shifted(self._drifted(belief.state), change)
        return Belief(state, (state - belief.state) / (belief.age + 1), jnp.zeros_like(state))

    def shifted(self, state: jax.Array, difference: jax.Array) -> jax.Array:
        """The state plus a [P] difference, with unit quaternions and within the limits."""
        slots = self.scales["slots"] if self.is_of_game else slots_of(self.moving, self.layout.size)
        state = state + jnp.append(difference * self.scales["step"], 0.0)[slots]
        for field in self.layout.fields:
            if field.kind == "quaternion" and field.role != "setting":
                turn = state[columns := self.layout.columns(field.name)]
                state = state.at[columns].set(turn * jax.lax.rsqrt(jnp.square(turn).sum() + 1e-12))
        # The gradient passes through the clip, or a column at its limit could never leave it.
        held = jax.lax.stop_gradient(state)
        return jnp.clip(held, self.scales["low"], self.scales["high"]) + (state - held)

    def finished(self, state: jax.Array, start: jax.Array) -> jax.Array:
        """A prediction with two-valued flags decided, and quaternions signed as in `start`."""
        is_binary = self.scales["binary"] > 0
        low, high = (jnp.where(is_binary, self.scales[name], 0) for name in ("low", "high"))
        decided = jnp.where(state > (low + high) / 2, high, low)
        return self._aligned(jnp.where(is_binary, decided, state), start)


def smooth_l1(difference: jax.Array) -> jax.Array:
    """A smoothed absolute error, averaged over the last axis.

    Its optimum is near the median, so still things stay still.
    """
    return (jnp.sqrt(jnp.square(difference) + _SMOOTHING**2) - _SMOOTHING).mean(-1)
