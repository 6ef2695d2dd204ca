"""Plays policies' episodes in a simulator or in a world model: observe, act, step.

There is one loop for both. Where the policies and the stepper can be traced, it is one scan.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.control.memory import filter_seeds
from wamprobe_jax.control.policies import Policies, View
from wamprobe_jax.control.scorers import has_episodes
from wamprobe_jax.control.starts import history_window
from wamprobe_jax.core.hashing import context_seeds
from wamprobe_jax.core.model import Memory
from wamprobe_jax.core.suite import Array, Contexts, Resolution
from wamprobe_jax.core.task import Task
from wamprobe_jax.placement import is_traced
from wamprobe_jax.simulation.outcomes import outcomes
from wamprobe_jax.simulation.shapes import check_advanced
from wamprobe_jax.simulation.simulator import Simulator, Starts

# Past this a return could overflow float32.
_LARGEST = 1e15


class Past(NamedTuple):
    """The last T steps of N episodes. The last of them is the present."""

    states: Array
    """[N, T, D] with nothing hidden."""
    visible: Array
    actions: Array
    """[N, T - 1, A]"""
    frames: Mapping[str, Array]
    """By camera: [N, T, height, width, 3] uint8."""

    def last(self, steps: int) -> "Past":
        first = self.states.shape[1] - steps
        return jax.tree.map(lambda window: window[:, first:], self)


class Step(NamedTuple):
    """What one action leads to, as [N, ...] arrays."""

    states: Array
    visible: Array
    frames: Mapping[str, Array]
    rewards: Array | None = None
    """None leaves them to the task's formula."""
    ends: Array | None = None
    """The chance that the episode ends with this step."""
    successes: Array | None = None
    is_lost: Array | None = None
    """Its frames were not finite."""


class StepInput(NamedTuple):
    """What a stepper is told at one step."""

    past: Past
    actions: Array
    seeds: Array
    """[N] for the model. An episode has the same under every policy."""
    contexts: Contexts | None
    """None inside a compiled episode."""
    memory: Memory = ()
    """A recurrent model's, once it has seen the first step of `past`."""


class Stepper(Protocol):
    """What takes an episode one step further: the simulator, or a world model."""

    @property
    def is_traced(self) -> bool: ...
    @property
    def history(self) -> int: ...
    @property
    def cameras(self) -> Mapping[str, Resolution]:
        """The frames that its steps give."""
        ...

    @property
    def has_states(self) -> bool:
        """False if its steps give only frames, and hand the start's state on."""
        ...

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences for the results."""
        ...

    def begin(self, starts: Starts, steps: int) -> Any:
        """What it carries from step to step, in episodes of at most this length."""
        ...

    def step(self, carried: Any, turn: StepInput) -> tuple[Any, Step]: ...

    def remember(self, carried: Any, turn: StepInput) -> Memory:
        """A recurrent model's memory after the turn's `past`. Any other stepper has none."""
        ...


@dataclasses.dataclass(frozen=True, eq=False)
class Simulated:
    """The simulator as a Stepper."""

    simulator: Any
    cameras: Mapping[str, Resolution]
    history, has_states, notes = 1, True, ()

    @property
    def is_traced(self) -> bool:
        # MuJoCo's renderer is on the host, even where the physics is not.
        draws_in_jax = not self.cameras or not hasattr(self.simulator, "scene")
        return getattr(self.simulator, "traceable", False) and draws_in_jax

    def begin(self, starts: Starts, steps: int) -> Any:
        return starts.state

    def remember(self, carried: Any, turn: StepInput) -> Memory:
        return ()

    def step(self, carried: Any, turn: StepInput) -> tuple[Any, Step]:
        simulator = self.simulator
        moved = simulator.advance(carried, turn.actions[:, None])
        check_advanced(simulator, moved, (len(turn.actions), 1))
        state, moved = moved.state, _on_host(moved._replace(state=None))
        moved = jax.tree.map(lambda array: array[:, 0], moved)
        frames = {k: simulator.render(moved.poses, k, size) for k, size in self.cameras.items()}
        step = Step(moved.states, moved.visible, frames)
        if not has_episodes(simulator):
            return state, step
        ends = moved.terminated != 0
        ends = ends if moved.truncated is None else ends | (moved.truncated != 0)
        flags = moved.successes if "successes" in simulator.gives else None
        return state, step._replace(rewards=moved.rewards, ends=ends, successes=flags)


class Values(NamedTuple):
    """The [N, P] outcomes of each episode and policy. Both are NaN where the episode was lost."""

    returns: np.ndarray
    successes: np.ndarray | None


class _Playing(NamedTuple):
    past: Past
    alive: Array
    """[N]: the chance that the episode has not ended. It weights the next reward."""
    is_lost: Array


class _Record(NamedTuple):
    """What is kept of one step. States are kept only for a criterion to judge."""

    rewards: Array
    counts: Array
    states: Array | None
    successes: Array | None


def _on_host(tree: Any) -> Any:
    """Outside a trace, as NumPy arrays, since each operation on a JAX array would compile."""
    return tree if is_traced(tree) else jax.device_get(tree)


def _first_past(simulator: Simulator, stepper: Stepper, starts: Starts, steps: int) -> Past:
    """The past at the start, with `steps` steps. Padding is marked hidden."""
    history, visible, actions, poses = jax.device_get(starts[1:5])
    seen, exists = history_window(history.shape[1], steps)
    actions = np.pad(actions, ((0, 0), (0, 1), (0, 0)))[:, seen[:-1]] * exists[:, :-1]
    frames = {k: simulator.render(poses[:, seen], k, size) for k, size in stepper.cameras.items()}
    return Past(
        history[:, seen].astype(np.float32),
        visible[:, seen] & exists,
        actions.astype(simulator.task.layout.action.dtype),
        jax.device_get(frames),
    )


@functools.partial(jax.jit, static_argnames="cameras")
def _view(now: _Playing, words: Array, cameras: tuple[tuple[str, Resolution], ...]) -> View:
    """What the policies see, with frames at the camera's own size."""

    def sized(frames: Array, size: Resolution) -> Array:
        if frames.shape[1:3] == tuple(size):
            return frames
        shape = (len(frames), *size, 3)
        return jax.image.resize(frames.astype(np.float32), shape, "linear").round().astype(np.uint8)

    past, frames = now.past, {k: sized(now.past.frames[k][:, -1], size) for k, size in cameras}
    states = jnp.where(past.visible[:, -1], past.states[:, -1], 0)
    return View(states, past.visible[:, -1], frames, words, now.alive > 0, None)


@functools.partial(jax.jit, static_argnames="task")
def _after(task: Task, now: _Playing, actions: Array, step: Step) -> tuple[_Playing, _Record]:
    """The episodes after one step, and its record. One that has ended, or is lost, stays put."""
    spec, rewards = task.layout.action, step.rewards
    if rewards is None:
        rewards = task.layout.evaluate(str(task.reward), step.states, jnp)
    ends = jnp.zeros_like(now.alive) if step.ends is None else step.ends.astype(np.float32)
    low, high = np.array([[spec.low], [spec.high]], np.float32)
    is_sound = (jnp.abs(step.states) < _LARGEST).all(1) & (jnp.abs(rewards) < _LARGEST)
    is_sound &= (ends >= 0) & (ends <= 1) & ((actions >= low) & (actions <= high)).all(1)
    is_sound &= True if step.is_lost is None else ~step.is_lost
    moves = (now.alive > 0) & is_sound

    def slid(window: Array, new: Array) -> Array:
        after = jnp.concatenate([window, new[:, None].astype(window.dtype)], axis=1)[:, 1:]
        return jnp.where(moves.reshape(-1, *[1] * (window.ndim - 1)), after, window)

    past = jax.tree.map(slid, now.past, Past(step.states, step.visible, actions, step.frames))
    record = _Record(
        jnp.where(moves, now.alive * rewards, 0),
        moves & (now.alive > 0.5),
        None if task.success is None else past.states[:, -1],
        step.successes,
    )
    alive = jnp.where(moves, now.alive * (1 - ends), 0)
    return _Playing(past, alive, now.is_lost | ((now.alive > 0) & ~is_sound)), record


@dataclasses.dataclass(frozen=True, eq=False)
class PolicyPlayer:
    """Plays every policy with one stepper, all in one batch."""

    simulator: Simulator
    stepper: Stepper
    policies: Policies
    cameras: tuple[str, ...]
    """Those that the policies see."""
    steps: int
    seed: int
    compiled: bool = True

    @property
    def is_compiled(self) -> bool:
        return self.compiled and self.stepper.is_traced and not self.policies.on_host

    def _turn(self, playing: Any, words: Array, start: Any, names: Contexts | None) -> Any:
        """One step. Of the [N, 3] random `words`, two are the policy's and one the model's."""
        (carried, now, memory), simulator = playing, self.simulator
        cameras = tuple((name, tuple(simulator.cameras[name])) for name in self.cameras)
        view = _on_host(_view(now, words[:, :2], cameras))
        actions = _on_host(self.policies.act(view._replace(start=start)))
        actions = actions.astype(simulator.task.layout.action.dtype)
        # An action that is not finite loses its episode, and must not reach a simulator.
        safe = actions.__array_namespace__().nan_to_num(actions)
        turn = StepInput(now.past.last(1) if memory else now.past, safe, words[:, 2], names, memory)
        carried, step = self.stepper.step(carried, turn)
        now, record = _on_host(_after(simulator.task, now, actions, step))
        if memory:
            seen = turn._replace(past=now.past.last(2), seeds=filter_seeds(turn.seeds))
            memory = self.stepper.remember(carried, seen)
        return (carried, now, memory), record

    @functools.cached_property
    def _scan(self) -> Callable[..., tuple[_Playing, _Record]]:
        def play(playing: Any, words: Array, start: Any) -> tuple[_Playing, _Record]:
            turn = functools.partial(self._turn, start=start, names=None)
            (_, last, _), records = jax.lax.scan(turn, playing, words)
            return last, records

        return jax.jit(play)

    def _loop(
        self, playing: Any, words: Array, start: Any, names: Contexts
    ) -> tuple[_Playing, _Record]:
        """What `_scan` does, on the host. It stops once every episode has ended."""
        records = []
        for time in range(self.steps):
            named = dataclasses.replace(names, ids=np.strings.add(names.ids, f"/{time}"))
            playing, record = self._turn(playing, words[time], start, named)
            records.append(record)
            if not playing[1].alive.any():
                break
        return playing[1], jax.tree.map(lambda *steps: np.stack(steps), *records)

    def _begun(self, starts: Starts, names: Contexts, seeds: Array) -> tuple[Any, _Playing, Memory]:
        """What the stepper carries, the episodes and the model's memory, before the first step."""
        stepper, rows, spec = self.stepper, len(seeds), self.simulator.task.layout.action
        carried = stepper.begin(starts, self.steps)
        past = _first_past(self.simulator, stepper, starts, stepper.history)
        real = past.last(min(stepper.history, starts.history.shape[1]))
        blank, seeds = np.zeros((rows, spec.size), spec.dtype), filter_seeds(seeds, is_first=True)
        memory = stepper.remember(carried, StepInput(real, blank, seeds, names))
        if memory:  # It is fed each step with the one before.
            past = _first_past(self.simulator, stepper, starts, 2)
        return carried, _Playing(past, np.ones(rows, np.float32), np.zeros(rows, bool)), memory

    def play(self, starts: Starts, contexts: Contexts) -> Values:
        """Play the episodes, and return each policy's values.

        The rows of `starts` and `contexts` are the same N episodes, once for each policy.
        """
        task, rows, count = self.simulator.task, len(contexts.ids), len(self.policies.names)
        words = context_seeds(contexts.ids, self.seed, 3 * self.steps, purpose="policy")
        words = words.reshape(rows, self.steps, 3).swapaxes(0, 1)
        start = jax.device_get(starts.state) if hasattr(self.simulator, "expert_given") else None
        numbers = np.repeat([f"/{number}" for number in range(count)], rows // count)
        names = dataclasses.replace(contexts, ids=np.strings.add(contexts.ids, numbers))
        inputs = (self._begun(starts, names, words[0, :, 2]), words, start)
        if self.is_compiled:
            last, records = jax.device_get(self._scan(*inputs))
        else:
            last, records = self._loop(*inputs, names)
        successes = None
        if records.successes is not None:
            successes = ((records.successes != 0) & records.counts).any(0)
        elif records.states is not None and self.stepper.has_states:
            states, counts = (x.swapaxes(0, 1)[:, None] for x in (records.states, records.counts))
            steps = tuple(range(1, counts.shape[2] + 1))
            successes = np.asarray(outcomes(task, states, None, counts, steps).successes)[:, 0]
        values = Values(records.rewards.sum(0, np.float64), successes)
        return jax.tree.map(
            lambda x: np.where(last.is_lost, np.nan, x).reshape(count, -1).T, values
        )
