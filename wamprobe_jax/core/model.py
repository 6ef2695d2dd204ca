"""What a world model declares, receives and returns.

Shapes: N contexts, S samples, K branches, H actions, F predicted frames, T observed steps.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple, NoReturn, Protocol, get_args, runtime_checkable

import numpy as np

from wamprobe_jax.core.errors import InputError, UnsupportedCapabilityError, unknown_name
from wamprobe_jax.core.hashing import UNLESS_EMPTY
from wamprobe_jax.core.limits import MAX_CAMERA_SIDE, MAX_HORIZON, check_range
from wamprobe_jax.core.suite import Array, Resolution, Suite
from wamprobe_jax.core.task import Task

Future = Literal["states", "pixels", "latents", "none"]
INPUTS = ("state", "proprioception", "pixels", "language")
Memory = tuple[Array, ...]
"""What a recurrent model keeps of an episode: [N, S, ...] arrays, or none before it begins."""


@dataclass(frozen=True)
class Provenance:
    """Where a model comes from.

    Predictions are cached only under a `checkpoint_hash`. Whoever sets one promises that it, or
    another field here, changes whenever the model's answers could.
    """

    checkpoint_hash: str | None = None
    adapter_version: str | None = None
    upstream_commit: str | None = None
    preprocessing: Mapping[str, Any] = field(default_factory=dict)


def _environment_names(given: Any) -> tuple[str, ...]:
    if given is None:
        return ()
    names = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(name, str) and name.strip() and name.isprintable() for name in names):
        raise InputError(
            f"trained_on must be an environment's name, such as 'gym:Hopper-v5', or a list of "
            f"names, not {given!r}."
        )
    return tuple(dict.fromkeys(name.strip() for name in names))


@dataclass(frozen=True)
class Capabilities:
    """A model's manifest. None for a limit or a size means that any will do."""

    name: str
    future: Future = "states"
    inputs: tuple[str, ...] = ("state",)
    """Of INPUTS. `proprioception` is the state with all but the robot hidden."""
    cameras: tuple[str, ...] = ()
    """Empty means the benchmark's first. Predicted pixels show the first of these."""
    resolution: Resolution | None = None
    history: int | None = None
    """Observed steps wanted. A shorter history is padded with its oldest step, marked hidden."""
    takes_actions: bool = True
    """False: its future is of the action that it proposes, and it is shown no candidates."""
    scores_actions: bool = False
    proposes_actions: bool = False
    exposes_features: bool = False
    gives_variance: bool = False
    stochastic: bool = False
    seeding: Literal["context", "batch"] = "context"
    """`batch`: draws depend on what else is in the batch, so it gets fixed batches."""
    max_horizon: int | None = None
    control_rate: float | None = None
    actions_per_frame: int = 1
    action_space: str | None = None
    """The name of the ActionSpec that it was built for."""
    state_size: int | None = None
    action_size: int | None = None
    batch_limit: int | None = None
    """The most contexts in one call."""
    compiled: bool = False
    """A new batch size costs a compilation, so the last batch is padded with repeats."""
    privileged: bool = False
    """It reads the true futures. Only baselines and controls do, and every report says so."""
    needs: str = ""
    """What it needs of a benchmark, in the words that metrics use, such as `no_op contacts`."""
    description: str = ""
    provenance: Provenance = field(default_factory=Provenance)
    gives_rewards: bool = field(default=False, metadata=UNLESS_EMPTY)
    """Its `Predictions` hold `rewards`."""
    gives_termination: bool = field(default=False, metadata=UNLESS_EMPTY)
    """Its `Predictions` hold `terminated`."""
    trained_on: tuple[str, ...] | str = field(default=(), metadata=UNLESS_EMPTY)
    """The environments of its training, as `--benchmark` names them. A verdict on any other
    says so. One name is kept as a tuple."""
    recurrent: bool = field(default=False, metadata=UNLESS_EMPTY)
    """It has `remember`, and keeps a memory through an episode. Its history is never padded."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip() or not self.name.isprintable():
            raise InputError(f"A model's name must be printable text, not {self.name!r}.")
        if self.future not in get_args(Future):
            raise unknown_name("future", self.future, get_args(Future))
        for field_name in ("inputs", "cameras"):
            if isinstance(text := getattr(self, field_name), str):
                raise InputError(f"{field_name} must be a tuple of names, such as ({text!r},).")
        object.__setattr__(self, "trained_on", _environment_names(self.trained_on))
        for name in self.inputs:
            if name not in INPUTS:
                raise unknown_name("model input", name, INPUTS)
        if self.resolution is not None:
            if np.shape(self.resolution) != (2,):
                raise InputError(f"resolution must be (height, width), not {self.resolution!r}.")
            for side in self.resolution:
                check_range("Each side of a resolution", side, 1, MAX_CAMERA_SIDE)
        check_range("actions_per_frame", self.actions_per_frame, 1, MAX_HORIZON)
        if self.history is not None:
            check_range("history", self.history, 1, MAX_HORIZON)
        if self.batch_limit is not None:
            check_range("batch_limit", self.batch_limit, 1, 2**31)

    def frame_steps(self, horizon: int) -> tuple[int, ...]:
        """The steps, counted from 1, that its predicted frames show."""
        return tuple(range(self.actions_per_frame, horizon + 1, self.actions_per_frame))


def declare(wrapped: object, name: str | None, declared: Mapping[str, Any]) -> Capabilities:
    """The manifest of a wrapped function or module, from a wrapper's keywords."""
    known = [capability.name for capability in fields(Capabilities)]
    for key in declared:
        if key not in known:
            raise unknown_name("capability", key, known)
    return Capabilities(
        name or str(getattr(wrapped, "__name__", type(wrapped).__name__)), **declared
    )


@dataclass(frozen=True)
class Observation:
    """What a model may see up to the start. Inputs that it did not declare are absent."""

    states: Array | None = None
    """[N, T, D], zero where hidden."""
    visible: Array | None = None
    """[N, T, D]"""
    past_actions: Array | None = None
    """[N, T - 1, A]"""
    frames: Mapping[str, Array] = field(default_factory=dict)
    """By camera: [N, T, height, width, 3] uint8."""
    instructions: np.ndarray | None = None
    """[N] text"""


@dataclass(frozen=True)
class Request:
    """One batch for a model. Branches come in a random order, which hides their families."""

    task: Task
    context_ids: np.ndarray
    """[N] text"""
    branch_ids: np.ndarray
    """[K]"""
    observation: Observation
    actions: Array
    """[N, K, H, A], as int32 where the action is discrete."""
    horizon: int
    seeds: np.ndarray
    """[N, S] uint32: one for each context and sample, shared by its branches."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Sampling settings from the config. `check_sampling` refuses those that go unused."""
    features: Array | None = None
    """[N, ...]: in an ablation, use these in place of the model's own `features`."""
    privileged: Suite | None = None
    memory: Memory = field(default=(), metadata=UNLESS_EMPTY)
    """From `remember`: a recurrent model's memory once it has seen the first observed step."""


def check_sampling(name: str, options: Mapping[str, Any], known: Collection[str] = ()) -> None:
    """Refuse settings that a model would ignore, as its results would be recorded under them."""
    if options and not known:
        raise InputError(
            f"The model {name} takes no sampling options, but got {', '.join(options)}. "
            "Remove them, or move to `options` any that the function that builds it takes."
        )
    for key in options:
        if key not in known:
            raise unknown_name(f"sampling option of {name}", key, known)


@dataclass(frozen=True)
class Predictions:
    """Futures. Rows and branches are matched to the request by id, so their order is free."""

    context_ids: np.ndarray
    branch_ids: np.ndarray
    future: Array
    """[N, S, K, F, ...]: states, latents, or [height, width, 3] as uint8 or floats in [0, 1]."""
    steps: tuple[int, ...] | None = None
    """The step that each frame shows, if not `frame_steps`. Step 0, the start, is not scored."""
    variance: Array | None = None
    """Shaped like `future`."""
    rewards: Array | None = None
    """[N, S, K, F]: the reward for the steps that lead to each frame."""
    terminated: Array | None = None
    """[N, S, K, F]: the probability that the episode ends in those steps."""


class Transition(NamedTuple):
    """What a step function may return in place of the next state alone."""

    next_state: Any
    reward: Any = None
    terminated: Any = None
    """Whether the episode ends with this step. A model may give a probability."""

    @property
    def outputs(self) -> tuple[str, ...]:
        """Which of a Predictions' "rewards" and "terminated" it holds."""
        named = {"rewards": self.reward, "terminated": self.terminated}
        return tuple(name for name, value in named.items() if value is not None)


@dataclass(frozen=True)
class Scores:
    """[N, S, K] values of the candidate actions. Higher is better."""

    context_ids: np.ndarray
    branch_ids: np.ndarray
    scores: Array


@dataclass(frozen=True)
class Proposal:
    """[N, S, H, A] actions that the model would take."""

    context_ids: np.ndarray
    actions: Array


@runtime_checkable
class Model(Protocol):
    """A world model. Subclass this to refuse whatever you do not override.

    A latent model adds `encode(observation) -> [N, T, L]`, one latent for each observed step.
    One that exposes features adds `features(request) -> [N, ...]`. One that can hash itself only
    for a given layout adds `fingerprint(task) -> str | None`, in place of a checkpoint hash.
    One that learns only from a call whether it gives "rewards" and "terminated" names those
    that it gives in `step_outputs(task)`.

    A model in pure JAX may add `traced(task, options)`, which lets a planner compile a whole
    episode. It returns a `jax.tree_util.Partial` of a pure function
    `(states, visible, past_actions, actions, seeds) -> futures`, shaped as in `Observation`,
    `Request` and `Predictions`. With rewards or ends, it gives a `Transition` of those arrays.

    A `recurrent` model adds `remember(request) -> Memory`: its memory after the last observed
    step. That and its predictions go on from `request.memory`, where there is one. In pure JAX
    its traced function takes the memory last, and `traced_remember(task, options)` gives
    `(states, visible, past_actions, seeds, memory) -> memory`.
    """

    capabilities: Capabilities

    def predict_future(self, request: Request) -> Predictions:
        """Predict the future of every branch of every context."""
        refuse(self, "predict futures")

    def score_actions(self, request: Request) -> Scores:
        """Rate every branch of every context."""
        refuse(self, "score actions")

    def predict_action(self, request: Request) -> Proposal:
        """Propose the model's own actions for every context."""
        refuse(self, "propose actions")

    def close(self) -> None:
        """Release what the model holds. The evaluator calls this once, even after an error."""
        return


def reads_ids(model: Model) -> bool:
    """Whether a model may read the text of context ids.

    Only our own models can say no, since a user's wrapper may pass their attributes on.
    """
    is_ours = type(model).__module__.startswith("wamprobe_jax.")
    return not is_ours or getattr(model, "reads_ids", True)


def refuse(model: Model, what: str) -> NoReturn:
    """Raise the error of a model that is asked for something that it does not do."""
    raise UnsupportedCapabilityError(f"The model {model.capabilities.name!r} does not {what}.")
