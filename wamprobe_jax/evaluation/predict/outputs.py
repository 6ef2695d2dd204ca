"""All that scoring needs from a model, so that it can be saved and scored without one."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.model import Model
from wamprobe_jax.core.suite import Array, Suite
from wamprobe_jax.evaluation.needs import ModelSetup
from wamprobe_jax.evaluation.plan import Plan
from wamprobe_jax.evaluation.predict.model_calls import Caller
from wamprobe_jax.evaluation.predict.replay import replay
from wamprobe_jax.evaluation.predict.stepwise import Stepper
from wamprobe_jax.features.probes import LinearProbe
from wamprobe_jax.placement import fetched
from wamprobe_jax.simulation.outcomes import EpisodeSteps
from wamprobe_jax.simulation.settings import with_settings
from wamprobe_jax.simulation.simulator import Simulator

Outputs = dict[str, Array]
"""Arrays with one row for each context. `Plan.outputs` names them."""
RETRIED = ("exception", "out_of_memory", "timeout")
"""The kinds of failure in which a model gave no answer, so that a resumed run asks again."""
DONORS, _PROBE_CONTEXTS, _PROBE_BATCH = 32, 256, 16
_PROBE_BATCH_NUMBERS = 2**23
_ERROR_LENGTH = 500
_TRUTH = (
    "futures",
    "initial",
    "families",
    "returns",
    "successes",
    "rewards",
    "terminated",
    "step_successes",
    "values",
)
_WITHOUT_SAMPLES = (
    "true_future",
    "true_decoded",
    "last_frame",
    "is_changed",
    "true_changed",
    "true_changed_decoded",
)


def has_samples(name: str) -> bool:
    """Whether this output, or a reading of it such as `tracker/future`, is [N, S, ...]."""
    return name.rpartition("/")[2] not in _WITHOUT_SAMPLES


class Failure(NamedTuple):
    """Why a context has no scores."""

    kind: str
    message: str


def error_text(error: Exception) -> str:
    """A model's exception cut short, with the note in which a wrapper says what it was given."""
    parts = [f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())[:1]]
    return " | ".join(str(part)[:_ERROR_LENGTH] for part in parts)


class Answers(NamedTuple):
    """A model's outputs for one batch. Rows that are neither `done` nor failed are still to do."""

    outputs: Outputs
    done: np.ndarray
    failures: dict[int, Failure]


class Source(Protocol):
    """Where a model's outputs come from: the model itself, or files."""

    plan: Plan

    def begin(self, chunk: Suite, count: int) -> None:
        """Called with each chunk before its batches. Its first `count` contexts may be donors."""
        return

    def answers(self, suite: Suite, count: int) -> Answers:
        """Outputs for the first `count` contexts. The others are padding."""
        ...


def assemble(
    pieces: Sequence[tuple[np.ndarray, Outputs]], size: int, failures: dict[int, Failure]
) -> Answers:
    """One batch from (rows, outputs) pieces. A piece may end in padding."""
    done = np.zeros(size, bool)
    for rows, _ in pieces:
        done[rows] = True
    if not pieces:
        return Answers({}, done, failures)
    rows, first = pieces[0]
    is_whole = len(next(iter(first.values()))) == size and (rows == np.arange(len(rows))).all()
    if len(pieces) == 1 and is_whole:
        return Answers(first, done, failures)
    if any(piece.keys() != first.keys() for _, piece in pieces):
        raise InputError("The model must give rewards and ends in every call, or in none.")
    for name, array in (item for _, piece in pieces for item in piece.items()):
        if array.shape[1:] != first[name].shape[1:] or array.dtype != first[name].dtype:
            raise InputError(f"The model's {name} changed its shape or type between calls.")
    outputs = {
        name: _placed([(rows, piece[name]) for rows, piece in pieces], size) for name in first
    }
    return Answers(outputs, done, failures)


def _placed(pieces: Sequence[tuple[np.ndarray, Array]], size: int) -> Array:
    """Each piece at its rows. They stay on their device, if all are on the same."""
    arrays = [array for _, array in pieces]
    places = {frozenset(a.devices()) if isinstance(a, jax.Array) else None for a in arrays}
    if len(places) == 1 and None not in places:
        sources, start = np.zeros(size, np.int32), 0
        for rows, array in pieces:
            sources[rows], start = start + np.arange(len(rows)), start + len(array)
        return jax.numpy.concatenate(arrays)[sources]
    whole = np.zeros((size, *arrays[0].shape[1:]), arrays[0].dtype)
    for (rows, _), array in zip(pieces, fetched(arrays), strict=True):
        whole[rows] = array[: len(rows)]
    return whole


@dataclass
class OutputCollector:
    """Makes every call that one task's plan needs of a model."""

    model: Model
    setup: ModelSetup
    wanted: tuple[str, ...]
    seed: int
    sampling: Mapping[str, Any]
    donors: Suite | None
    """The task's first contexts, which lend actions, features and settings in any batch."""
    training: Suite | None
    simulator: Simulator | None = None
    timeout: float | None = None
    _probe: LinearProbe | None = None
    _donor_features: np.ndarray | None = None

    def caller(self, suite: Suite) -> Caller:
        """A Caller of the model on these contexts."""
        return self._caller_in(self.setup, suite)

    def _caller_in(self, setup: ModelSetup, suite: Suite) -> Caller:
        caller = Caller.of(self.model, setup, suite, self.seed, self.sampling)
        return dataclasses.replace(caller, timeout=self.timeout)

    def needed(self, suite: Suite) -> Suite:
        """The suite without the arrays that no call of this model reads."""
        if self.setup.capabilities.privileged:
            return suite
        unread: dict[str, Any] = dict.fromkeys(_TRUTH)
        if self.setup.future == "latents" or {"forced", "pinned"} & set(self.wanted):
            del unread["futures"]
        if "changed" in self.wanted:
            del unread["initial"]
        return dataclasses.replace(suite, **unread)

    def _in_batches(self, suite: Suite) -> Iterator[Caller]:
        """A caller for each small batch of contexts that are not scored."""
        size = min(_PROBE_BATCH, self.setup.capabilities.batch_limit or _PROBE_BATCH)
        if self.setup.future == "latents":
            numbers = suite.valid.shape[1] * len(self.setup.steps) * self.setup.latent_size
            size = max(1, min(size, _PROBE_BATCH_NUMBERS // numbers))
        for start in range(0, len(suite), size):
            yield self.caller(suite.take(slice(start, start + size)))

    def _donors(self, suite: Suite) -> np.ndarray:
        """For each context, the row of another one among the donors."""
        assert self.donors is not None
        pool, ids = self.donors.contexts.ids, suite.contexts.ids
        draws = suite.contexts.seeds(self.seed, 1, purpose="donor")[:, 0] % len(pool)
        return np.where(pool[draws] == ids, (draws + 1) % len(pool), draws)

    def _state_probe(self) -> LinearProbe:
        """The probe from the model's latents to states, fitted at first use."""
        if self._probe is None:
            assert self.training is not None
            training = self.training.take(slice(_PROBE_CONTEXTS))
            frames = self.setup.frame_indices
            valid = np.asarray(training.valid)[:, :, frames]
            states = np.asarray(training.futures)[:, :, frames]
            latents = (
                fetched(caller.true_latents())[np.asarray(caller.suite.valid)[:, :, frames]]
                for caller in self._in_batches(training)
            )
            self._probe = LinearProbe.fit_batches(latents, states[valid])
        return self._probe

    def _of_own_actions(self, caller: Caller) -> Outputs:
        """The model's proposals, its futures under them, and their execution.

        Each is [N, S, 1, ...]: a sample has one branch, its own.
        """
        suite, setup, proposal = caller.suite, self.setup, caller.proposal()
        outputs = {"proposal": proposal}
        # A context whose action is not finite fails in scoring. Until then, it must do no harm.
        spec = suite.task.layout.action
        actions = np.nan_to_num(proposal).clip(*np.array([spec.low, spec.high], np.float32))
        actions = actions.astype(spec.dtype)
        if "own_future" in self.wanted:
            outputs["own_future"] = caller.own_future(actions)
        if "executed" in self.wanted:
            assert self.simulator is not None
            assert suite.snapshots is not None
            rolled = replay(self.simulator, suite.snapshots, actions[:, :, 0])
            states, poses, unstable = rolled[:3]
            outputs |= {"executed": np.nan_to_num(states)[:, :, None], "blew_up": unstable}
        if "executed_valid" in self.wanted:
            episode, valid = fetched(EpisodeSteps.of(rolled).within(np.True_))
            executed = {"valid": valid, "rewards": episode.rewards, "flags": episode.successes}
            outputs |= {
                f"executed_{k}": v[:, :, None] for k, v in executed.items() if v is not None
            }
        if "executed_frames" in self.wanted:
            assert self.simulator is not None
            shown = np.nan_to_num(poses[:, :, None][:, :, :, setup.frame_indices])
            frames = self.simulator.render(shown, *setup.predicted_camera)
            outputs["executed_frames"] = np.asarray(frames)
        return outputs

    def _with_other_settings(self, suite: Suite) -> Outputs:
        """The prediction, and how the truth looks, with another context's inert settings."""
        assert self.donors is not None
        setup, borrowed = self.setup, np.asarray(self.donors.initial)[self._donors(suite)]
        other = with_settings(suite, setup.inert, borrowed)
        is_changed = np.any(np.asarray(other.initial) != np.asarray(suite.initial), axis=1)
        caller = self.caller(other)
        outputs = {"changed": caller.futures()["future"], "is_changed": is_changed}
        if "true_changed" in self.wanted:
            camera, size = setup.predicted_camera
            outputs["true_changed"] = other.future_frames(camera, size, setup.steps)
        if "changed_decoded" in self.wanted:
            outputs["changed_decoded"] = self._state_probe()(outputs["changed"])
            outputs["true_changed_decoded"] = self._state_probe()(caller.true_latents())
        return outputs

    def outputs(self, suite: Suite) -> Outputs:
        """Call the model on a batch, once for each kind of output that the plan wants."""
        caller, setup, wanted = self.caller(suite), self.setup, self.wanted
        request = caller.request
        outputs = caller.futures() if "future" in wanted else {}
        if "scores" in wanted:
            outputs["scores"] = caller.scores()
        if "short" in wanted:
            horizon = setup.steps[len(setup.steps) // 2 - 1]
            # The energy distance needs independent samples.
            seeds = request.seeds if setup.capabilities.seeding == "context" else ~request.seeds
            short = {"actions": request.actions[:, :, :horizon], "horizon": horizon, "seeds": seeds}
            outputs["short"] = caller.futures(**short)["future"]
        if "crossed" in wanted:
            assert self.donors is not None
            borrowed = np.asarray(self.donors.actions)[self._donors(suite)]
            outputs["crossed"] = caller.futures(actions=borrowed)["future"]
        if "masked" in wanted:
            outputs["masked"] = caller.futures(features=caller.features() * 0)["future"]
        if "shuffled" in wanted:
            if self._donor_features is None:
                assert self.donors is not None
                features = [caller.features() for caller in self._in_batches(self.donors)]
                self._donor_features = np.concatenate(fetched(features))
            borrowed = self._donor_features[self._donors(suite)]
            outputs["shuffled"] = caller.futures(features=borrowed)["future"]
        if "proposal" in wanted:
            outputs |= self._of_own_actions(caller)
        if "last_frame" in wanted:
            camera, size = setup.predicted_camera
            seen = request.observation.frames.get(camera)
            seen = suite.history_frames(camera, size) if seen is None else seen
            outputs["last_frame"] = seen[:, -1]
            if "true_future" in wanted:
                outputs["true_future"] = suite.future_frames(camera, size, setup.steps)
        if setup.future == "latents" and "true_future" in wanted:
            outputs["true_future"] = caller.true_latents()
            predicted, encoded = outputs["future"].shape[-1], outputs["true_future"].shape[-1]
            if predicted != encoded:
                name = setup.capabilities.name
                raise InputError(
                    f"{name!r} predicts latents of {predicted}, but encodes {encoded}."
                )
        if "decoded" in wanted:
            outputs["decoded"] = self._state_probe()(outputs["future"])
            outputs["true_decoded"] = self._state_probe()(outputs["true_future"])
        if "changed" in wanted and setup.inert.names:
            outputs |= self._with_other_settings(suite)
        # These calls show the model true futures, so they come last.
        if "pinned" in wanted and setup.pins:
            outputs |= Stepper(caller, self._caller_in).pinned()
        elif "pinned" in wanted:  # Another task of the benchmark has something to pin.
            names = {"future": "pinned", "terminated": "pinned_terminated"}
            outputs |= {names[name]: outputs[name] for name in names if name in outputs}
        if "forced" in wanted:
            outputs |= Stepper(caller, self._caller_in).teacher_forced()
        return outputs
