"""What a metric or a model needs of its setup, and the reason when that is missing."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from wamprobe_jax.core.action_space import action_mismatch
from wamprobe_jax.core.entities import is_game
from wamprobe_jax.core.errors import unknown_name
from wamprobe_jax.core.metric import Metric
from wamprobe_jax.core.model import Capabilities, Future
from wamprobe_jax.core.suite import BenchmarkInfo, Resolution
from wamprobe_jax.core.task import Task
from wamprobe_jax.features.readouts import Readouts
from wamprobe_jax.runtime.config import Precision
from wamprobe_jax.simulation.settings import InertSettings, goals, inert_settings
from wamprobe_jax.storage.summary_types import ScoresFrom, StatesFrom

EXTRA_CALLS = ("short", "crossed", "masked", "shuffled", "changed")
"""Needs that are met by calling the model again. Each names the output that holds the answer."""
TAKES_NO_ACTIONS = "the model takes no candidate actions"
USUAL_LATENT_SIZE = 1024
_NOT_STEPWISE = (
    "it feeds the model true states step by step, which takes a model of states that reads no "
    "frames, and data with a history and actions"
)
_UNSAVED = "it needs a further model call, which was not saved"


@dataclass(frozen=True)
class ModelSetup:
    """One model on one task. `saved` names the outputs at hand when there is no live model."""

    info: BenchmarkInfo
    task: Task
    capabilities: Capabilities
    steps: tuple[int, ...]
    samples: int = 1
    readouts: Readouts = field(default_factory=Readouts)
    ranking: str = "auto"
    saved: tuple[str, ...] | None = None
    simulated: bool = False
    """Its contexts can be restored in a simulator, to run new actions from them."""
    matmul_precision: Precision | None = None
    find_inert: Callable[[Task], InertSettings] = inert_settings
    """It may run the simulator, so it is called only for a metric that needs it."""
    latent_size: int = USUAL_LATENT_SIZE
    """The numbers in one frame of a model that predicts latents."""
    fits_probe: bool = True
    """False where no chosen metric reads states from a live model's latents."""

    @property
    def inert(self) -> InertSettings:
        """The task's settings that its physics ignores."""
        return self.find_inert(self.task)

    @property
    def future(self) -> Future:
        return self.capabilities.future

    @property
    def cameras(self) -> dict[str, Resolution]:
        """What the model sees, and at what size. Predicted pixels show the first."""
        names = self.capabilities.cameras or tuple(self.info.cameras)[:1]
        return {name: self.capabilities.resolution or self.info.cameras[name] for name in names}

    @property
    def predicted_camera(self) -> tuple[str, Resolution]:
        """The name and the size of the camera that predicted pixels show."""
        return next(iter(self.cameras.items()))

    @property
    def frame_indices(self) -> np.ndarray:
        """[F]: where the predicted frames lie along the horizon's axis."""
        return np.array(self.steps) - 1

    @property
    def pins(self) -> bool:
        """Whether `long_horizon_score` must feed the model true globals or fixed entities."""
        return not self.capabilities.privileged and is_game(self.task.layout)

    @property
    def can_step(self) -> bool:
        """Whether the model can be given any state, and asked for the next."""
        reads_states = self.future == "states" and "pixels" not in self.capabilities.inputs
        return reads_states and (
            self.saved is not None or {"history", "actions"} <= {*self.info.holds}
        )

    def has_output(self, name: str) -> bool:
        """Whether this output can be had: any from a live model, or one that was saved."""
        return self.saved is None or name in self.saved

    @property
    def states_from(self) -> StatesFrom | None:
        """Where predicted states come from: the "model", a "tracker" or a "probe"."""
        if "futures" not in self.info.holds or self.future == "none":
            return None
        if self.future == "states":
            return "model"
        if self.readouts.tracker or (self.future == "pixels" and self.info.tracker):
            return "tracker"
        can_fit = self.fits_probe and self.info.has_training_split
        has_probe = can_fit if self.saved is None else "decoded" in self.saved
        return "probe" if self.future == "latents" and has_probe else None

    @property
    def scores_from(self) -> ScoresFrom | None:
        """What ranks the branches, if anything can.

        The "model" itself, the user's "reward", the model's "predicted_rewards", the task's reward
        on its "states", or the "goal".
        """
        if not self.capabilities.takes_actions:
            return None
        by_states: ScoresFrom | None = "states" if self.states_from and self.task.reward else None
        by_goal: ScoresFrom | None = "goal" if self.future in ("pixels", "latents") else None
        if self.ranking != "auto" and by_goal:
            return by_goal if self.ranking == "goal" else by_states
        if self.capabilities.scores_actions:
            return "model"
        if (reward := self.readouts.reward) and self.future != "none":
            has_every_state = self.future == "states" and self.steps[:1] == (1,)
            if has_every_state or not reward.reads_transitions:
                return "reward"
        if self.capabilities.gives_rewards:
            return "predicted_rewards"
        # A linear probe loses too much to be the default.
        return by_states if by_states and self.states_from != "probe" else by_goal


def _no_states(setup: ModelSetup) -> str:
    """Why no predicted states can be had, with the remedy."""
    if setup.future == "none":
        return "the model predicts no future"
    if "futures" not in setup.info.holds:
        return "the data has no true states"
    if setup.future == "pixels":
        return "no tracker reads states from this benchmark's frames: give --tracker"
    if setup.saved is not None:
        return "no states were read from the saved latents: give --tracker"
    return "there is no training split to fit a probe from latents to states"


def no_scores(setup: ModelSetup) -> str:
    """Why the model cannot rank actions, with the remedy."""
    if "rewards" not in setup.info.holds:
        return (
            "the model gives no scores, and there is no reward to apply to its future: "
            "give --reward"
        )
    return (
        "the model predicts no rewards: return wp.Transition(next_state, reward=...), or give "
        "--reward a function of (state, action, next_state)"
    )


def _can_show_settings(setup: ModelSetup) -> bool:
    has_frames = setup.future == "pixels" or "pixels" in setup.capabilities.inputs
    return setup.saved is not None or not has_frames or setup.inert.in_poses is not None


_Need = tuple[Callable[[ModelSetup], object], str | Callable[[ModelSetup], str]]
"""A test of whether it is met, and the reason to give if not."""


def _holds(name: str, what: str) -> _Need:
    """The need that the data holds the array `name`."""
    return lambda s: name in s.info.holds, f"the data has no {what}"


def _called(name: str) -> _Need:
    """The need for the answer of a further model call."""
    return lambda s: s.has_output(name), _UNSAVED


_NEEDS: dict[str, _Need] = {
    "future": (lambda s: s.future != "none", "the model predicts no future"),
    "states": (lambda s: s.states_from, _no_states),
    "pixels": (lambda s: s.future == "pixels", "the model does not predict pixels"),
    "other_space": (
        lambda s: s.future in ("pixels", "latents"),
        "it is for models that predict pixels or latents",
    ),
    "actions": _holds("actions", "actions"),
    "initial": _holds("initial", "initial states"),
    "returns": _holds("returns", "returns"),
    "families": _holds("families", "branch families"),
    "two_families": (
        lambda s: s.info.families != ("random_valid",),
        "all branches are of one family",
    ),
    "one_branch": (
        lambda s: s.info.branches == 1 and s.info.contexts > 1 and not s.capabilities.privileged,
        "it is for unprivileged models on data without branches",
    ),
    "two_branches": (lambda s: s.info.branches >= 2, "the data has no counterfactual branches"),
    "three_branches": (
        lambda s: s.info.branches >= 3,
        lambda s: (
            "it needs 3 branches or more"
            if s.info.branches > 1
            else "the data has no counterfactual branches"
        ),
    ),
    "no_op": (lambda s: "no_op" in s.info.families, "the data has no no_op branch"),
    "scores": (lambda s: s.scores_from, no_scores),
    "readout": (lambda s: s.scores_from in ("reward", "states", "goal"), "its scores are its own"),
    "values": (
        lambda s: "values" in s.info.holds,
        "it is for decision suites: give --branching decisions",
    ),
    "predicted_returns": (
        lambda s: (
            s.scores_from not in ("model", "goal")
            or s.capabilities.gives_rewards
            or (s.states_from and s.task.reward)
        ),
        "its scores have a scale of their own, and it predicts nothing to work a return out from",
    ),
    "rewards": _holds("rewards", "rewards of its own for each step"),
    "terminated": _holds("terminated", "episodes that end"),
    "predicted_rewards": (lambda s: s.capabilities.gives_rewards, "the model predicts no rewards"),
    "predicted_ends": (
        lambda s: s.capabilities.gives_termination,
        "the model does not predict when an episode ends",
    ),
    "success": (
        lambda s: s.task.success,
        lambda s: (
            "success is the simulator's own flag, which no predicted state can show"
            if "successes" in s.info.holds
            else "the task has no success criterion"
        ),
    ),
    "training": (lambda s: s.info.has_training_split, "the data has no training split"),
    "kinematics": (lambda s: s.task.kinematics, "the task declares no kinematics"),
    "limits": (
        lambda s: any(f.low or f.high for f in s.task.layout.scored("robot")),
        "the layout declares no limits for the robot",
    ),
    "positions": (
        lambda s: any(f.kind == "position" for f in s.task.layout.scored()),
        "the layout has no position fields",
    ),
    "contacts": (lambda s: s.task.contacts, "the task declares no contacts"),
    "grip": (lambda s: any(c.grip for c in s.task.contacts), "the task has no grasp"),
    "every_step": (
        lambda s: s.steps == tuple(range(1, len(s.steps) + 1)),
        "the model does not predict every step",
    ),
    "two_frames": (lambda s: len(s.steps) >= 2, "it needs 2 predicted frames or more"),
    "twenty_steps": (lambda s: len(s.steps) >= 20, "it needs a horizon of 20 or more"),
    "stepwise": (lambda s: s.can_step, _NOT_STEPWISE),
    "forced": _called("forced"),
    "pinned": (
        lambda s: not s.pins or (s.can_step and s.has_output("pinned")),
        lambda s: _UNSAVED if s.can_step else _NOT_STEPWISE,
    ),
    "samples": (lambda s: s.samples >= 2, "the model is deterministic"),
    "variance": (
        lambda s: s.capabilities.gives_variance and s.future != "pixels",
        "the model gives no variance of states or latents",
    ),
    "aligned_samples": (
        lambda s: s.capabilities.seeding == "context",
        "a seed does not align this model's samples: see prefix_energy_distance",
    ),
    "unaligned_samples": (
        lambda s: s.capabilities.seeding == "batch" and s.samples >= 2,
        "a seed aligns this model's samples: see prefix_consistency",
    ),
    "features": (lambda s: s.capabilities.exposes_features, "the model exposes no features"),
    "extractor": (lambda s: s.readouts.extractor, "no --extractor was given"),
    "last_frame": (lambda s: s.has_output("last_frame"), "the data has no initial frames"),
    "ssim_window": (
        lambda s: min(s.predicted_camera[1]) >= 11,
        "the frames are smaller than SSIM's window of 11",
    ),
    "proposal": (lambda s: s.capabilities.proposes_actions, "the model proposes no actions"),
    "own_future": (
        lambda s: s.future in ("states", "pixels"),
        "the model predicts neither states nor pixels",
    ),
    "executed": (
        lambda s: s.simulated if s.saved is None else "executed" in s.saved,
        "there is no simulator to run the model's action in",
    ),
    "demonstration": (
        lambda s: "expert" in s.info.families or s.info.branches == 1,
        "the data has no expert branch",
    ),
    "past_actions": (lambda s: s.info.history >= 2, "the data has no action before the start"),
    "reward": (lambda s: s.task.reward or "rewards" in s.info.holds, "the task has no reward"),
    "any_success": (
        lambda s: s.task.success or "step_successes" in s.info.holds,
        "the task has no success criterion",
    ),
    "goal": (
        lambda s: any(field.kind == "position" for field in goals(s.task)),
        "the task's reward and success criterion read no goal position",
    ),
    "inert_settings": (lambda s: s.saved is not None or s.inert.names, lambda s: s.inert.why_none),
    "redrawn": (_can_show_settings, "the frames cannot be drawn again with another setting"),
    "live_model": (lambda s: s.saved is None, "it needs the model itself"),
    **{name: _called(name) for name in EXTRA_CALLS},
}


def unmet(needs: str, setup: ModelSetup, part: str | None = None) -> str | None:
    """The reason why the first of these needs is not met, or None if all are."""
    for need in needs.split():
        if need == "part":
            if part != "*" and not setup.task.layout.scored(part):
                return f"the layout has no scored {part}"
            continue
        if need not in _NEEDS:
            raise unknown_name("need", need, [*_NEEDS, "part"])
        is_met, reason = _NEEDS[need]
        if not is_met(setup):
            return reason if isinstance(reason, str) else reason(setup)
    return None


def scores_proposals(metric: Metric) -> bool:
    """Whether it is about the model's own action, and not about the candidates."""
    return "proposal" in metric.needs.split()


def reads_states(metric: Metric) -> bool:
    """Whether it needs predicted states, or a return that is worked out from them."""
    return bool({"states", "predicted_returns"} & set(metric.needs.split()))


def scores_episodes(metric: Metric) -> bool:
    """Whether it is for simulators with their own rewards and ends."""
    return bool({"rewards", "terminated"} & set(metric.needs.split()))


def scores_decisions(metric: Metric) -> bool:
    """Whether it is for decision suites."""
    return "values" in metric.needs.split()


def why_skipped(metric: Metric, setup: ModelSetup) -> str | None:
    """The reason why this metric cannot be scored, or None if it can."""
    on_candidates = not scores_proposals(metric) and metric.aggregation != "timing"
    if on_candidates and not setup.capabilities.takes_actions:
        return TAKES_NO_ACTIONS
    if reason := unmet(metric.needs, setup, metric.part):
        return reason
    unsaved = {"proposal", "own_future"} & set(metric.needs.split())
    return None if all(map(setup.has_output, unsaved)) else _UNSAVED


def incompatibility(setup: ModelSetup) -> str | None:
    """Why the model cannot run this task at all, judged from its manifest alone."""
    model, info, task = setup.capabilities, setup.info, setup.task
    layout, live = task.layout, setup.saved is None
    sees_pixels = "pixels" in model.inputs or model.future == "pixels"
    sees_states = {"state", "proprioception"} & set(model.inputs)
    missing = [name for name in model.cameras if name not in info.cameras]
    # A recording's notes say which features were not found, and which videos are lacking.
    why = f" ({' '.join(info.notes)[:-1]})" if info.notes and "lerobot" in info.recipe else ""
    problems = [
        (
            model.future == "none" and not (model.scores_actions or model.proposes_actions),
            "it neither predicts nor scores",
        ),
        (
            not (model.takes_actions or model.proposes_actions),
            "it takes no candidate actions, and proposes none",
        ),
        (
            model.scores_actions and not model.takes_actions,
            "it declares that it scores actions, but that it takes none",
        ),
        (live and "actions" not in info.holds, f"the data has no actions{why}"),
        (live and sees_states and "history" not in info.holds, f"the data has no states{why}"),
        (
            model.future == "states" and "futures" not in info.holds,
            f"the data has no true states{why}",
        ),
        (sees_pixels and not info.cameras, f"it needs frames, and the data has none{why}"),
        (missing, f"it needs the cameras {missing}, and the data has {list(info.cameras)}{why}"),
        (
            not setup.steps,
            f"it gives a frame every {model.actions_per_frame} steps, and the horizon is shorter",
        ),
        (
            model.max_horizon is not None and model.max_horizon < info.horizon,
            f"it predicts {model.max_horizon} steps at most, not {info.horizon}: lower --horizon",
        ),
    ]
    for name, declared, actual in (
        ("state size", model.state_size, layout.size),
        ("action size", model.action_size, layout.action.size),
        ("action space", model.action_space, layout.action.name),
        ("control rate", model.control_rate, task.control_rate),
    ):
        problems.append(
            (
                declared not in (None, actual),
                f"its {name} is {declared}, and the task's is {actual}",
            )
        )
    first = next((reason for applies, reason in problems if applies), None)
    needs = model.needs
    if model.privileged and (layout.action.no_op is None or "values" in info.holds):
        # Where no branch holds still, baselines measure effects from the reference branch.
        needs = needs.replace("no_op", "two_branches")
    return first or action_mismatch(model, layout.action) or unmet(needs, setup)
