"""A small environment that can be worked out by hand, with rewards, ends and a time limit.

A walker is at `x`, and its `count` of steps goes up in hundreds. An action moves it, by -1, 0 or
1 if it is discrete. A step pays the new `x` less the squared move. It falls at |x| >= 3, which
is a success on the right, and time is up after 20 steps. Load this file with the `episodic`
fixture, or as `tests/episodic.py:Walk`.
"""

import numpy as np

import wamprobe_jax as wp
from wamprobe_jax.bridges.environments.base import Environment, Options, Survey

EDGE, TIME_LIMIT = 3, 20


def move_of(action):
    return action[..., 0] - 1 if np.issubdtype(action.dtype, np.integer) else action[..., 0]


def true_step(state, action):
    """The walk as a step function for `wp.from_jax`."""
    move = move_of(action)
    after = state + state.__array_namespace__().stack([move, 100 + 0 * move], -1)
    return wp.Transition(after, after[..., 0] - move**2, abs(after[..., 0]) >= EDGE)


class Walk(Environment):
    """On the host. What follows the end of an episode is NaN."""

    episode_steps, takes_any_batch = TIME_LIMIT, True

    def __init__(self, discrete=False, **options):
        super().__init__("walk", Options.of(options))
        self.discrete, self.rollouts = discrete, 0

    @property
    def survey(self):
        action = {"choices": [3]} if self.discrete else {"low": [-1], "high": [1]}
        seen = np.array([[-2, 0], [2, 1000]], np.float32)
        return Survey({"x": 1, "count": 1}, action, seen, np.zeros(2), np.zeros(2), True)

    def batch_size(self, branches, horizon):
        return 32

    def _random(self, keys, horizon):
        draws = np.stack([np.random.default_rng(key).random((horizon, 1)) for key in keys])
        return (3 * draws).astype(np.int32) if self.discrete else np.float32(2 * draws - 1)

    def _starts(self, keys, indices, horizon, times, steps):
        x = np.float32(keys[:, :1] / 2**32 * 2 - 1)
        counts = 100 * (times[:, None] + np.arange(1 - steps, 1))
        history = np.stack(np.broadcast_arrays(x, counts), -1).astype(np.float32)
        expert = self._random(keys, horizon)
        past = np.full((len(keys), steps - 1, 1), self.discrete, expert.dtype)
        phases = np.zeros(len(keys), int)
        seen = np.ones(history.shape, bool)
        return wp.Starts(history[:, -1], history, seen, past, history, expert, phases, indices)

    def starts(self, keys, split, indices, horizon):
        times = self.history - 1 + keys[:, 1] % (TIME_LIMIT - self.history)
        return self._starts(keys, indices, horizon, times.astype(int), self.history)

    def episode_starts(self, keys, split, indices, horizon):
        return self._starts(keys, indices, horizon, np.zeros(len(keys), int), 1)

    def rollout(self, state, actions):
        self.rollouts += 1
        actions, steps = np.asarray(actions), []
        now = np.repeat(np.asarray(state)[:, None], actions.shape[1], 1)
        for action in np.moveaxis(actions, 2, 0):
            now, reward, fell = true_step(now, action)
            now, is_late = now.astype(np.float32), now[..., 1] >= 100 * TIME_LIMIT
            steps.append((now, reward.astype(np.float32), fell, is_late, now[..., 0] >= EDGE))
            now = np.where((fell | is_late)[..., None], np.nan, now)
        states, *others = (np.stack(arrays, 2) for arrays in zip(*steps, strict=True))
        return wp.EpisodeRollout(states, states, np.zeros(actions.shape[:2], bool), *others)

    def advance(self, state, actions):
        states, _, _, *others = (x[:, 0] for x in self.rollout(state, np.asarray(actions)[:, None]))
        seen = np.ones(states.shape, bool)
        return wp.EpisodeAdvanced(states[:, -1], states, seen, states, *others)

    def expert_actions(self, state, horizon):
        return self._random(np.nan_to_num(state).view(np.uint32), horizon)

    def snapshot(self, state):
        return np.ascontiguousarray(state).view(np.uint8)

    def restore(self, snapshots):
        return np.ascontiguousarray(snapshots).view(np.float32)


class FilmedWalk(Walk):
    """All that it shows is a frame, whose brightness rises with `x`."""

    @property
    def cameras(self):
        return {"side": (16, 16)}

    @property
    def survey(self):
        return super().survey._replace(parts={}, observations=np.zeros((2, 0), np.float32))

    def _starts(self, *arguments):
        starts = super()._starts(*arguments)
        return starts._replace(history=starts.history[..., :0], visible=starts.visible[..., :0])

    def rollout(self, state, actions):
        rolled = super().rollout(state, actions)
        return rolled._replace(states=rolled.states[..., :0])

    def advance(self, state, actions):
        moved = super().advance(state, actions)
        poses = super().rollout(state, np.asarray(actions)[:, None]).poses[:, 0]
        return moved._replace(state=poses[:, -1], poses=poses)

    def render(self, poses, camera, size):
        grey = (128 + 30 * np.nan_to_num(np.asarray(poses)[..., 0])).astype(np.uint8)
        return np.broadcast_to(grey[..., None, None, None], (*grey.shape, *size, 3))
