"""Policies that act on observations alone, so that they can act inside a world model too."""

import functools
import logging
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.bridges.environments.host.actions import Actions
from wamprobe_jax.bridges.environments.host.messages import encoded
from wamprobe_jax.bridges.environments.host.policy import HostPolicy
from wamprobe_jax.bridges.environments.host.randomness import save_globals
from wamprobe_jax.bridges.environments.jax_adapters import JaxEnvironment
from wamprobe_jax.bridges.environments.jax_policies import as_action, takes_key
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.suite import Array
from wamprobe_jax.core.user_code import load_user_object
from wamprobe_jax.placement import is_traced
from wamprobe_jax.programs import program_digest
from wamprobe_jax.simulation.draws import uniform
from wamprobe_jax.simulation.rollout import as_key
from wamprobe_jax.simulation.simulator import Simulator

log = logging.getLogger(__name__)
LADDER = {
    "expert": (1.0, 0.0),
    "half-speed": (0.5, 0.0),
    "quarter-speed": (0.25, 0.0),
    "25%-random": (1.0, 0.25),
    "50%-random": (1.0, 0.5),
    "75%-random": (1.0, 0.75),
    "random": (1.0, 1.0),
}
"""The default policies: the share of the expert's motion, and the chance of a random action."""


class View(NamedTuple):
    """What the policies of N episodes are given at one step."""

    states: Array
    """[N, D], zero where hidden."""
    visible: Array
    frames: Mapping[str, Array]
    """By camera: [N, height, width, 3] uint8."""
    words: Array
    """[N, 2] random words, which follow from the episode and the step."""
    running: Array
    start: Any
    """The simulator's state at the start, where a scripted expert reads what is not observed."""


Act = Callable[[View], Array]


class Policies(NamedTuple):
    """Several policies that act as one batch.

    `act` gives [P * N, A] actions for a View whose rows are each policy's N episodes in turn.
    """

    names: tuple[str, ...]
    act: Act
    on_host: Mapping[str, HostPolicy]
    """Those that cannot be traced, by name."""


class Form(NamedTuple):
    """How an observation is handed to the user's policies."""

    simulator: Simulator
    camera: str | None = None
    """With one, they get its frame in place of the usual observation."""

    @property
    def cameras(self) -> tuple[str, ...]:
        observed = getattr(self.simulator, "observed_cameras", ())
        return tuple(observed) if self.camera is None else (self.camera,)

    @property
    def has_states(self) -> bool:
        return self.camera is None and self.simulator.task.layout.size > 0

    def of(self, state: Array, frames: Mapping[str, Array]) -> Any:
        """One observation, from a [D] state and each camera's frame."""
        if self.camera is not None:
            return frames[self.camera]
        if hasattr(self.simulator, "as_observation"):
            return self.simulator.as_observation(state, frames)
        return state


def _graded(simulator: Any, view: View) -> jax.Array:
    """The actions of the whole ladder at once, so that the expert is compiled once."""
    layout, spec = simulator.task.layout, simulator.task.layout.action
    grades = np.array(list(LADDER.values()), np.float32).repeat(len(view.states) // len(LADDER), 0)
    hold, expert = layout.no_op(view.states, jnp), simulator.expert_given(view.start, view.states)
    share = np.where(np.isin(range(spec.size), spec.motion_axes), grades[:, :1], np.float32(1))
    scripted = jnp.where(view.visible.all(1, keepdims=True), hold + share * (expert - hold), hold)
    draws = jax.vmap(lambda words: uniform(words, jnp.arange(1), 1 + spec.size)[0])(view.words)
    drawn = spec.centre[None] + (2 * draws[:, 1:] - 1) * spec.usual_size[None]
    low, high = np.array([[spec.low], [spec.high]], np.float32)
    return jnp.where(draws[:, :1] < grades[:, 1:], drawn, scripted).clip(low, high)


def ladder(simulator: Simulator) -> Policies:
    """The world's scripted expert, and worse versions of it. They wait while anything is hidden."""
    if not hasattr(simulator, "expert_given") or simulator.task.layout.action.choices:
        raise InputError(
            f"{simulator.task.name} has no scripted expert that acts on observations, so there are "
            "no default policies. Give at least 3, each as --policy file.py:object."
        )
    return Policies(tuple(LADDER), jax.jit(functools.partial(_graded, simulator)), {})


def _flattened(entry: Any, name: str | None = None) -> list[tuple[str | None, Any]]:
    """The policies in a reference, mapping or list, each with its name if it has one."""
    if isinstance(entry, str):
        return _flattened(load_user_object(entry), name or entry.rpartition(":")[2])
    if isinstance(entry, Mapping):
        return [pair for key, item in entry.items() for pair in _flattened(item, str(key))]
    if isinstance(entry, list | tuple):
        return [pair for item in entry for pair in _flattened(item, name)]
    if isinstance(entry, type) or not (callable(entry) or hasattr(entry, "predict")):
        what = f"the class {entry.__name__}" if isinstance(entry, type) else repr(entry)[:60]
        raise InputError(
            f"A policy is a function of one observation, a torch module or an object with "
            f"predict, not {what}."
        )
    return [(name, entry)]


def named_policies(entries: Any) -> dict[str, Any]:
    """Name policies that are given as objects, `file.py:object`, lists or mappings.

    Those that would share a name are numbered.

    >>> list(named_policies([abs, {"mine": abs}, abs]))
    ['abs 1', 'mine', 'abs 3']
    """
    pairs = _flattened(entries)
    names = [name or getattr(policy, "__name__", type(policy).__name__) for name, policy in pairs]
    names = [name.replace("<lambda>", "policy") for name in names]
    return {
        f"{name} {place}" if names.count(name) > 1 else name: policy
        for place, (name, (_, policy)) in enumerate(zip(names, pairs, strict=True), 1)
    }


def _actions_of(simulator: Simulator) -> Actions:
    """The action space in which the user's policies answer."""
    spec = simulator.task.layout.action
    ours = Actions(np.array(spec.low), np.array(spec.high), (spec.size,), spec.dtype.__name__)
    return getattr(simulator, "own_actions", ours)


def _in_jax(policy: Any, form: Form) -> Act | None:
    """The policy as one jitted function of a View, or None if it must be called on the host.

    A trace would freeze the draws of NumPy's generators. So a policy is traced only if it shows
    no such draws, and is meant for JAX: it takes a key, answers in JAX, or is a JAX environment's.
    """
    simulator, actions = form.simulator, _actions_of(form.simulator)
    if hasattr(policy, "predict") or (actions.is_discrete and actions.low.any()):
        return None
    state = np.zeros(simulator.task.layout.size, np.float32)
    frames = {name: np.zeros((*simulator.cameras[name], 3), np.uint8) for name in form.cameras}
    inputs = (state, frames, np.zeros(2, np.uint32))

    def one(state: Array, frames: Any, words: Array) -> jax.Array:
        key = [as_key(words)] if takes_key(policy) else []
        return as_action(simulator.task.layout.action, policy(form.of(state, frames), *key))

    try:
        is_for_jax = takes_key(policy) or isinstance(simulator, JaxEnvironment)
        before = _global_draws()
        # JAX keeps traces by function, and each lambda is a new one.
        digests = {program_digest(jax.jit(lambda *x: one(*x)).trace(*inputs)) for _ in range(2)}
        has_draws = len(digests) > 1 or _global_draws() != before
        if has_draws or not (is_for_jax or _answers_in_jax(policy, form, inputs)):
            return None
    except Exception as error:  # NumPy's functions and `if` fail on JAX's tracers in many ways.
        log.info("A policy is called on the host, as JAX cannot trace it: %r", error)
        return None
    return jax.jit(lambda view: jax.vmap(one)(view.states, view.frames, view.words))


def _global_draws() -> tuple[float, float]:
    """The next draws of Python's and NumPy's global generators, which are left as they are."""
    restore = save_globals()
    draws = random.random(), np.random.random()  # noqa: NPY002
    restore()
    return draws


def _answers_in_jax(policy: Any, form: Form, inputs: tuple[Any, ...]) -> bool:
    try:
        with np.errstate(all="ignore"):
            answer = policy(form.of(*inputs[:2]))
    except Exception:  # It was traced, so it needs what only JAX's arrays have, such as `.at`.
        return True
    return any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(answer))


def _host_policy(policy: Any, form: Form) -> HostPolicy:
    def with_key(observation: Any) -> Any:
        # HostPolicy has just seeded the global generator for this episode and step.
        return policy(observation, jax.random.key(np.random.randint(2**31)))  # noqa: NPY002

    needs_key = not hasattr(policy, "predict") and takes_key(policy)
    return HostPolicy(with_key if needs_key else policy, _actions_of(form.simulator))


def _on_host(name: str, policy: HostPolicy, form: Form, view: View) -> np.ndarray:
    """A host policy's [N, A] actions, from one call for each episode that is still running."""
    actions = np.tile(form.simulator.task.layout.action.centre, (len(view.states), 1))
    with policy.playing():
        for row in np.flatnonzero(view.running):
            frames = {camera: images[row].copy() for camera, images in view.frames.items()}
            seen = encoded(form.of(view.states[row].copy(), frames))
            try:
                actions[row] = policy((seen, int(view.words[row, 0]), 0))[0]
            except InputError as error:
                problem = str(error).replace("The policy", f"The policy {name!r}", 1)
                raise InputError(problem) from error
    return actions


def _in_turn(acts: Sequence[Act], view: View) -> Array:
    """Give each policy its share of the rows, and join their actions."""
    count, view = len(view.states) // len(acts), view._replace(start=None)

    def share(number: int) -> View:
        return jax.tree.map(lambda x: x[number * count : (number + 1) * count], view)

    actions = [act(share(number)) for number, act in enumerate(acts)]
    return (jnp if is_traced(view) else np).concatenate(actions)


def users_policies(named: Mapping[str, Any], form: Form) -> Policies:
    """The user's policies: in JAX where they can be traced, and else called on the host."""
    if form.camera is not None and form.camera not in form.simulator.cameras:
        raise unknown_name("camera", form.camera, form.simulator.cameras)
    acts: list[Act] = []
    on_host = {}
    for name, policy in named.items():
        host = _host_policy(policy, form)
        with host.playing():  # Trying it out leaves the global generators as they were.
            act = _in_jax(policy, form)
        if act is None:
            on_host[name], act = host, functools.partial(_on_host, name, host, form)
        acts.append(act)
    return Policies(tuple(named), functools.partial(_in_turn, acts), on_host)
