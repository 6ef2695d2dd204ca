"""Trained weights as a `Model`."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from wamprobe_jax.core.errors import UnsupportedCapabilityError
from wamprobe_jax.core.hashing import UNLESS_EMPTY, digest
from wamprobe_jax.core.layout import Layout
from wamprobe_jax.core.limits import check_range
from wamprobe_jax.core.model import (
    Capabilities,
    Model,
    Predictions,
    Provenance,
    Request,
    Transition,
    check_sampling,
)
from wamprobe_jax.core.task import Task
from wamprobe_jax.models.learned.architectures import build
from wamprobe_jax.models.learned.base import StateArchitecture
from wamprobe_jax.models.learned.coding import Branch, Coder
from wamprobe_jax.models.learned.heads import with_heads
from wamprobe_jax.models.learned.random_faults import Faults, faulty_actions, faulty_states
from wamprobe_jax.models.learned.tokens import MAX_SAMPLING_STEPS
from wamprobe_jax.models.learned.video import Clip, VideoPredictor

VERSION = 1
"""Of the checkpoint format. Raise it when old weights would give new answers."""
Weights = dict[str, Any]
"""For one domain: the `network`'s parameters, its coder's `scales`, and any `heads` or
`faults`."""


def _structure(layout: Layout) -> Layout:
    """The layout without its spreads, which follow a policy and which no network reads."""
    fields = (dataclasses.replace(f, spread=(1.0,) * len(f.spread)) for f in layout.fields)
    return dataclasses.replace(layout, fields=tuple(fields))


@dataclass(frozen=True)
class Domain:
    """The tasks that one network was trained on, which share a layout and a control rate."""

    layout: Layout
    control_rate: float
    tasks: tuple[str, ...]

    def fits(self, task: Task) -> bool:
        return self.difference(task) is None

    def difference(self, task: Task) -> str | None:
        """The first way in which a task differs from this domain, in words, or None."""
        trained, other = _structure(self.layout), _structure(task.layout)
        if None in (trained.action.no_op, other.action.no_op):  # A user may name one, or not.
            action = dataclasses.replace(trained.action, no_op=other.action.no_op)
        else:
            action = trained.action
        names = [", ".join(field.name for field in layout.fields) for layout in (trained, other)]
        pairs = [
            ("the fields", *names),
            *(("the field", a, b) for a, b in zip(trained.fields, other.fields, strict=False)),
            ("the action", action, other.action),
            ("the unit", trained.unit, other.unit),
            ("the control rate", self.control_rate, task.control_rate),
        ]
        return next((f"it has {what} {b}, not {a}" for what, a, b in pairs if a != b), None)


@dataclass(frozen=True)
class Description:
    """All that is known of a trained model but its weights."""

    name: str
    architecture: str
    options: dict[str, Any]
    hide_action: bool
    benchmark: str
    steps: int
    history: int
    domains: tuple[Domain, ...]
    heads: tuple[str, ...] = dataclasses.field(default=(), metadata=UNLESS_EMPTY)
    """Which of "rewards" and "terminated" it predicts."""


@dataclass(frozen=True)
class _StateRollout:
    """The pure function behind `LearnedModel.traced`. Equal ones share a compiled program."""

    architecture: StateArchitecture
    layout: Layout
    steps: int

    def __call__(
        self,
        weights: Weights,
        states: jax.Array,
        visible: jax.Array,
        past_actions: jax.Array,
        actions: jax.Array,
        seeds: jax.Array,
    ) -> jax.Array | Transition:
        weights = jax.tree.map(jnp.asarray, weights)
        coder = Coder(self.layout, weights["scales"])

        def context(*arrays: jax.Array) -> jax.Array | Transition:
            states, visible, past, actions, seeds = arrays
            seen, start = coder.track(states, visible), jnp.where(visible[-1], states[-1], 0)

            def branch(seed: jax.Array, branch_actions: jax.Array) -> jax.Array | Transition:
                words, faults, now = jnp.stack([seed, ~seed]), weights.get("faults"), seen.state[-1]
                taken = (
                    faulty_actions(faults, self.layout, now, past, branch_actions)
                    if faults
                    else branch_actions
                )
                future = self.architecture.imagine(
                    weights["network"], coder, seen, past, taken, words, self.steps
                )
                future = (
                    faulty_states(faults, coder, now, branch_actions, future) if faults else future
                )
                future = jax.vmap(coder.finished, (0, None))(future, start)
                if "heads" not in weights:
                    return future
                shown = jnp.concatenate([visible, jnp.ones(future.shape, bool)])
                beliefs = coder.track(jnp.concatenate([states, future]), shown)
                imagined = Branch(beliefs, branch_actions, jnp.ones(len(branch_actions), bool))
                inputs = self.architecture.head_inputs(coder, imagined)
                return with_heads(weights["heads"], coder.scales, future, inputs)

            return jax.vmap(jax.vmap(branch, (None, 0)), (0, None))(seeds, actions)

        past_actions, actions = (jnp.asarray(a, jnp.float32) for a in (past_actions, actions))
        return jax.vmap(context)(states, visible, past_actions, actions, seeds)


@dataclass(frozen=True)
class _VideoRollout:
    """A video model's [N, K, F, ...] futures, from its weights, start frames and actions."""

    architecture: VideoPredictor
    layout: Layout

    def __call__(
        self, weights: Weights, starts: jax.Array, actions: jax.Array
    ) -> jax.Array | Transition:
        coder = Coder(self.layout, weights["scales"])

        def branch(start: jax.Array, branch_actions: jax.Array) -> jax.Array | Transition:
            frames = self.architecture.imagine(
                weights["network"], coder, start, branch_actions
            ).clip(0, 1)
            if "heads" not in weights:
                return frames
            imagined = Clip(start, 255 * frames, branch_actions, jnp.ones(len(frames), bool))
            inputs = self.architecture.head_inputs(coder, imagined)
            return with_heads(weights["heads"], coder.scales, frames, inputs)

        return jax.vmap(jax.vmap(branch, (None, 0)))(starts, actions)


@jax.jit
def _call(function: Partial, *arrays: jax.Array) -> Any:
    return function(*arrays)


def _hash(description: Description, weights: Sequence[Weights]) -> str:
    summary = hashlib.sha256(digest([VERSION, dataclasses.replace(description, name="")]).encode())
    for path, leaf in jax.tree.leaves_with_path(list(weights)):
        summary.update(f"{jax.tree_util.keystr(path)} {leaf.dtype} {leaf.shape}".encode())
        summary.update(np.asarray(leaf).tobytes())
    return summary.hexdigest()


class LearnedModel(Model):
    """A trained reference model, with one network for each of its description's domains."""

    reads_ids = False

    def __init__(self, description: Description, weights: Sequence[Weights]) -> None:
        self.description, self.weights = description, jax.device_get(list(weights))
        self.architecture = architecture = build(description.architecture, description.options)
        observes: dict[str, Any] = {"history": description.history}
        if isinstance(architecture, VideoPredictor):
            observes = {
                "future": "pixels",
                "inputs": ("pixels",),
                "history": 1,
                "cameras": (architecture.camera,),
                "resolution": (architecture.resolution,) * 2,
                "actions_per_frame": architecture.actions_per_frame,
            }
        hidden = ", with the action hidden" if description.hide_action else ""
        self.capabilities = Capabilities(
            description.name,
            stochastic=architecture.stochastic,
            compiled=True,
            description=f"{architecture.summary}, trained on {description.benchmark} for "
            f"{description.steps:,} steps{hidden}.",
            provenance=Provenance(_hash(description, self.weights), str(VERSION)),
            gives_rewards="rewards" in description.heads,
            gives_termination="terminated" in description.heads,
            trained_on=tuple(task for domain in description.domains for task in domain.tasks),
            **observes,
        )

    def with_faults(self, name: str, faults: Sequence[Faults]) -> "LearnedModel":
        """A copy with these faults in each of its domains."""
        if not isinstance(self.architecture, StateArchitecture):
            raise UnsupportedCapabilityError(
                f"The model {self.description.name!r} predicts pixels, and only a model of states "
                "can be given faults."
            )
        weights = [
            {**domain, "faults": new} for domain, new in zip(self.weights, faults, strict=True)
        ]
        return LearnedModel(dataclasses.replace(self.description, name=name), weights)

    def _weights_for(self, task: Task) -> Weights:
        """The weights of a domain that fits the task, preferably one that was trained on it."""
        domains = self.description.domains
        pairs = zip(domains, self.weights, strict=True)
        for domain, weights in sorted(pairs, key=lambda pair: task.name not in pair[0].tasks):
            if domain.fits(task):
                return weights
        nearest = next((domain for domain in domains if task.name in domain.tasks), domains[0])
        trained = ", ".join(name for domain in domains for name in domain.tasks)
        raise UnsupportedCapabilityError(
            f"The model {self.description.name!r} was trained on {trained}, and cannot run "
            f"{task.name}: {nearest.difference(task)}. Train one on that benchmark."
        )

    def fingerprint(self, task: Task) -> str | None:
        """The checkpoint's hash. Asking for it refuses another layout before a run starts."""
        self._weights_for(task)
        return self.capabilities.provenance.checkpoint_hash

    def _sampling_steps(self, options: Mapping[str, Any]) -> int:
        default, name = self.architecture.sampling_steps, self.architecture.name
        check_sampling(name, options, [] if default is None else ["steps"])
        steps = options.get("steps", default or 1)
        check_range(f"The sampling steps of {name}", steps, 1, MAX_SAMPLING_STEPS)
        return int(steps)

    def traced(self, task: Task, options: Mapping[str, Any] | None = None) -> Partial:
        """The model as a pure function, to call inside a compiled planner.

        It maps `states[N, T, D], visible[N, T, D], past_actions[N, T - 1, A], actions[N, K, H, A]`
        and uint32 `seeds[N, S]` to `futures[N, S, K, H, D]`, for any T and H. The weights are its
        leaves, so checkpoints with equal settings share a program. `options` are for sampling.
        A model with heads gives a `Transition` of the futures and two [N, S, K, H] arrays.
        """
        if not isinstance(self.architecture, StateArchitecture):
            raise UnsupportedCapabilityError(
                f"The model {self.description.name!r} predicts pixels, and only a model of states "
                "can be traced."
            )
        rollout = _StateRollout(self.architecture, task.layout, self._sampling_steps(options or {}))
        return Partial(rollout, self._weights_for(task))

    def predict_future(self, request: Request) -> Predictions:
        task, seen = request.task, request.observation
        if isinstance(self.architecture, VideoPredictor):
            self._sampling_steps(request.options)
            rollout = Partial(
                _VideoRollout(self.architecture, task.layout), self._weights_for(task)
            )
            starts = seen.frames[self.capabilities.cameras[0]][:, -1]
            answer = jax.tree.map(
                lambda x: np.broadcast_to(x[:, None], (*request.seeds.shape, *x.shape[1:])),
                jax.device_get(_call(rollout, starts, request.actions)),
            )
        else:
            arrays = seen.states, seen.visible, seen.past_actions, request.actions, request.seeds
            answer = _call(self.traced(task, request.options), *arrays)
        future, rewards, ends = answer if self.description.heads else Transition(answer)
        ids = request.context_ids, request.branch_ids
        return Predictions(*ids, future, rewards=rewards, terminated=ends)
