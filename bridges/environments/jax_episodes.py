"""Plays a JAX environment's episodes on the device, to find starts and to survey it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.bridges.environments.jax_policies import Behaviour
from wamprobe_jax.bridges.environments.jax_world import EnvironmentWorld, Moment, fold_in
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import Array
from wamprobe_jax.programs import Program
from wamprobe_jax.simulation.draws import uniform
from wamprobe_jax.simulation.rollout import Running
from wamprobe_jax.simulation.simulator import Starts
from wamprobe_jax.simulation.snapshots import with_plain_keys, with_typed_keys

# Where this share of episodes outlasts the history, so many tries all fail once in 10^11.
LEAST_LONG_SHARE, _MOST_TRIES = 0.05, 500
_SURVEY_EPISODES, _SURVEY_BLOCK, _SURVEY_STEPS, _SURVEY_LENGTH = 16, 25, 4096, 2000
_SURVEY_NUMBERS = 2**24


class _Playing(NamedTuple):
    """An episode in progress, with what its last step gave."""

    now: Moment
    action: jax.Array
    """The one that led here."""
    reward: jax.Array
    has_ended: jax.Array


class Played(NamedTuple):
    """M steps of episodes, and the length of each episode."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    lengths: np.ndarray


def _begun(world: EnvironmentWorld, now: Moment) -> _Playing:
    return _Playing(now, jnp.asarray(world.action.centre), jnp.float32(0), jnp.bool_(False))


def _played_until(
    world: EnvironmentWorld, act: Behaviour, at: _Playing, time: jax.Array
) -> _Playing:
    """Play on until step `time`.

    It stays at the episode's end if that comes first. So does an unstable simulation.
    """

    def step(at: _Playing) -> _Playing:
        action = act(at.now)
        now, episode = world.step(at.now, action)
        assert episode is not None
        is_unstable = ~jnp.isfinite(world.observe(now).sum() + episode.rewards)
        has_ended = episode.terminated | episode.truncated | is_unstable
        return _Playing(now, action, episode.rewards, has_ended)

    return jax.lax.while_loop(lambda at: (at.now.time < time) & ~at.has_ended, step, at)


def _again_if(is_over: jax.Array, first: _Playing, at: _Playing) -> _Playing:
    """`first` if the episode is over, and else `at`.

    So past the end come the episode's first actions. A held one would show a model the end.
    """
    return jax.lax.cond(is_over, lambda: first, lambda: at)


def _running(now: Moment, is_lost: jax.Array | bool) -> Running:
    # A Moment holds its own key, so the rollout draws no noise.
    return Running(with_plain_keys(now), jnp.zeros(0, np.uint32), now.time, jnp.asarray(is_lost))


def state_shapes(world: EnvironmentWorld) -> Running:
    """The shapes and types of one context's state."""
    return jax.eval_shape(lambda words: _running(world.reset(words), False), np.zeros(2, np.uint32))


class _Search(NamedTuple):
    """The search for one context's start."""

    tries: jax.Array
    episode: jax.Array
    length: jax.Array
    """The episode's length, or its time limit while that is unknown."""
    is_found: jax.Array


def _start(
    world: EnvironmentWorld, act: Behaviour, words: jax.Array, history: int, horizon: int
) -> Starts:
    """One context, at a step drawn evenly from those of its episode that have a whole history.

    The first try draws from all steps up to the time limit. If the episode ends before that step,
    its length is now known, and the next try plays it again up to a step drawn within it. Together
    they are even, and store no more than one state. Too short an episode is replaced.
    """
    lead = history - 1

    def attempt(search: _Search) -> tuple[Any, ...]:
        tries, episode, length, is_found = search
        room = length - lead
        oldest = jnp.minimum((uniform(words, tries[None], 1)[0, 0] * room).astype(int), room - 1)
        # A context that is found still runs with its batch, and must not hold that up.
        oldest = jnp.where(is_found, 0, oldest)
        first = _begun(world, world.reset(fold_in(words, episode)))

        # The walk to the oldest step, the history and what follows share one loop, to compile once.
        def record(carry: tuple[_Playing, _Playing], step: jax.Array) -> tuple[Any, Any]:
            at, time = carry[0], oldest + step
            if act.reads_observations:
                at = _again_if(at.has_ended & (step > lead), first, at)
                time = jnp.where(step > lead, at.now.time + 1, time)
            at = _played_until(world, act, at, time)
            start = jax.lax.cond(step == lead, lambda: at, lambda: carry[1])
            return (at, start), (world.observe(at.now), world.pose(at.now), at.action)

        ahead = horizon if act.reads_observations else 0
        (_, start), seen = jax.lax.scan(record, (first, first), jnp.arange(history + ahead))
        is_short = start.now.time <= lead
        length = jnp.where(is_short, world.episode_steps, start.now.time)
        search = _Search(tries + 1, episode + is_short, length, ~start.has_ended)
        observations, poses, actions = seen
        return search, start.now, observations[:history], poses[:history], actions[1:]

    search = _Search(jnp.int32(0), jnp.int32(0), jnp.int32(world.episode_steps), jnp.bool_(False))
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(attempt, search)[1:])
    last: Any = jax.lax.while_loop(
        lambda made: ~made[0].is_found & (made[0].tries < _MOST_TRIES),
        lambda made: attempt(made[0]),
        (search, *blank),
    )
    (*_, is_found), now, observations, poses, actions = last
    following = actions[lead:] if act.reads_observations else _drawn(act, now, horizon)
    return _as_starts(_running(now, ~is_found), observations, poses, actions[:lead], following)


def _drawn(act: Behaviour, now: Moment, horizon: int) -> jax.Array:
    """The next [H, A] random actions, which need no simulation."""
    return jax.vmap(lambda step: act(now._replace(time=now.time + step)))(jnp.arange(horizon))


def _as_starts(
    state: Running, observations: jax.Array, poses: jax.Array, past: jax.Array, following: jax.Array
) -> Starts:
    visible = jnp.ones(observations.shape, bool)
    return Starts(state, observations, visible, past, poses, following, jnp.int32(0), None)


def _following(world: EnvironmentWorld, act: Behaviour, now: Moment, horizon: int) -> jax.Array:
    """The next [H, A] actions."""
    if not act.reads_observations:
        return _drawn(act, now, horizon)
    first = _begun(world, world.reset(now.key))

    def step(at: _Playing, _: None) -> tuple[_Playing, jax.Array]:
        at = _again_if(at.has_ended, first, at)
        at = _played_until(world, act, at, at.now.time + 1)
        return at, at.action

    return jax.lax.scan(step, _begun(world, now), length=horizon)[1]


@Program
def starts(
    keys: Array, *, world: EnvironmentWorld, act: Behaviour, history: int, horizon: int
) -> Starts:
    """A context for each of [N, 2] keys, each from an episode of its own."""
    return jax.vmap(lambda words: _start(world, act, words, history, horizon))(keys)


@Program
def resets(keys: Array, *, world: EnvironmentWorld, act: Behaviour, horizon: int) -> Starts:
    """The first step of the episode that each key tries first. Nothing comes before it."""

    def start(words: jax.Array) -> Starts:
        now = world.reset(fold_in(words, 0))
        seen, pose = world.observe(now)[None], world.pose(now)[None]
        actions = _following(world, act, now, horizon)
        return _as_starts(_running(now, False), seen, pose, actions[:0], actions)

    return jax.vmap(start)(keys)


@Program
def next_actions(
    state: Running, *, world: EnvironmentWorld, act: Behaviour, horizon: int
) -> jax.Array:
    """[N, H, A]: what the behaviour would do from N states."""
    return jax.vmap(lambda now: _following(world, act, now, horizon))(with_typed_keys(state.world))


@Program
def _survey_resets(keys: Array, *, world: EnvironmentWorld) -> _Playing:
    return jax.vmap(lambda words: _begun(world, world.reset(words)))(keys)


@Program
def _survey_block(playing: _Playing, *, world: EnvironmentWorld, act: Behaviour) -> tuple[Any, Any]:
    """Play each episode on for a block of steps, and record them."""

    def step(at: _Playing, _: None) -> tuple[_Playing, Any]:
        after = _played_until(world, act, at, at.now.time + 1)
        return after, (~at.has_ended, world.observe(at.now), after.action, after.reward)

    return jax.vmap(lambda at: jax.lax.scan(step, at, length=_SURVEY_BLOCK))(playing)


def played(world: EnvironmentWorld, act: Behaviour) -> Played:
    """An even sample of the steps of whole episodes, under a fixed seed."""
    rng, spec = np.random.default_rng(0), world.action
    low, high = np.array([spec.low, spec.high], np.float32)
    most = max(256, _SURVEY_NUMBERS // max(1, sum(world.parts.values())))
    kept: list[np.ndarray] = []
    lengths: list[int] = []
    while sum(lengths) < _SURVEY_STEPS:
        keys = rng.integers(2**32, size=(_SURVEY_EPISODES, 2), dtype=np.uint32)
        playing = _survey_resets.hasty(keys, world=world)
        for _ in range(0, _SURVEY_LENGTH, _SURVEY_BLOCK):
            playing, block = _survey_block(playing, world=world, act=act)
            (is_live, *arrays), has_ended = jax.device_get((block, playing.has_ended))
            rows = [rng.random(is_live.sum()), *(array[is_live] for array in arrays)]
            if not ((rows[2] >= low) & (rows[2] <= high)).all():
                raise InputError(
                    f"The policy must return actions of {spec.name} from {spec.low} to "
                    f"{spec.high}, and gave {rows[2].min():g} to {rows[2].max():g}."
                )
            kept = list(map(np.concatenate, zip(kept, rows, strict=True))) if kept else rows
            if len(kept[0]) > most:
                chosen = np.argsort(kept[0])[:most]
                kept = [array[chosen] for array in kept]
            if has_ended.all():
                break
        lengths += jax.device_get(playing.now.time).tolist()
    _, observations, actions, rewards = kept
    return Played(observations, actions, rewards, np.array(lengths))
