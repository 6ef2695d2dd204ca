"""Runs a script in each episode of a batch. A script is a generator that yields its actions.

Scripts advance together, so that the simulator, a model and the process that runs blocks each get
whole batches.
"""

import dataclasses
import functools
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from wamprobe_jax.routing.answers import Answers, describe, raised_answers
from wamprobe_jax.routing.batches import take
from wamprobe_jax.routing.families import (
    PHASES,
    BatchPolicy,
    BatchStep,
    Family,
    View,
    Window,
    phase_indices,
)
from wamprobe_jax.routing.problem import Fields, Problem
from wamprobe_jax.routing.proposers import Proposer
from wamprobe_jax.routing.states import Past

Result = TypeVar("Result")


class AskModel(NamedTuple):
    """What a script yields to be sent the model's next actions."""

    instruction: str


class AskBlock(NamedTuple):
    """What a script yields to be sent its block's next call, or None once that has ended."""

    family: str
    code: str
    variables: Mapping[str, Sequence[float]]
    history: Sequence[tuple[bytes, object]]
    """The calls so far, each with its result."""


Script: TypeAlias = Generator[np.ndarray | AskModel | AskBlock, Any, Result]


class ScriptError(Exception):
    """A script cannot go on. The message is shown as it is."""


class _Step:
    """One step of the batch. What scripts need of it is computed for all rows, at first use."""

    def __init__(self, problem: Problem, view: View) -> None:
        self.problem, self.answers = problem, raised_answers(problem, view)
        self.observations = np.asarray(view.observation)

    @functools.cached_property
    def completed_phases(self) -> np.ndarray:
        return self.problem.completed_phases(self.observations, self.answers.notes)

    def forget_completed_phases(self) -> None:
        """They depend on the notes, which a script may write without taking a step."""
        vars(self).pop("completed_phases", None)

    @functools.cached_property
    def no_op(self) -> np.ndarray:
        return self.problem.layout.no_op(self.observations, np)


@dataclasses.dataclass
class Episode:
    """One episode as its script sees it. `phase` is the latest that the script has worked on."""

    problem: Problem
    phase: int
    _row: int
    _step: _Step

    def read(self, field: str) -> np.ndarray:
        return self._step.observations[self._row, self.problem.columns[field]].astype(float)

    @property
    def notes(self) -> Fields:
        """Arrays to read and to write into, until the script next yields."""
        step, row = self._step, self._row
        return self.problem.named(step.observations[row], step.answers.notes[row])[1]

    @property
    def no_op(self) -> np.ndarray:
        return self._step.no_op[self._row]

    def has_completed(self, phase: int) -> bool:
        return bool(self._step.completed_phases[self._row, phase])

    def next_phase(self) -> int:
        """The phase after this one.

        If this one is the last, or its end is not met, it is the phase after the latest earlier
        one whose end is met, or else the first.
        """
        order = phase_indices(self.problem.phases)
        place = order.index(self.phase)
        is_met = PHASES[self.phase] not in self.problem.phase_ends or self.has_completed(self.phase)
        if is_met and place + 1 < len(order):
            return order[place + 1]
        met = [earlier for earlier in range(place) if self.has_completed(order[earlier])]
        return order[met[-1] + 1 if met else 0]


def follow_model(episode: Episode, steps: int, instruction: str | None = None) -> Script[bool]:
    """Take the model's actions until the next phase end is met, and say whether it was."""
    problem = episode.problem
    order = phase_indices(problem.phases)
    ahead = order[order.index(episode.phase) :]
    episode.phase = next((p for p in ahead if PHASES[p] in problem.phase_ends), episode.phase)
    question = AskModel(instruction or problem.simulator.task.instruction)
    actions: list[np.ndarray] = []
    for _ in range(steps):
        if episode.has_completed(episode.phase):
            return True
        if not actions:
            actions = list((yield question))
        yield actions.pop(0)
    return episode.has_completed(episode.phase)


@dataclasses.dataclass
class ScriptedCalls:
    """A `BatchStep` that starts `script` in each row, and hands over when that ends."""

    problem: Problem
    script: Callable[[Episode], Script[object]]
    proposer: Proposer | None = None
    next_calls: Callable[[Sequence[AskBlock]], Sequence[object]] | None = None
    _running: dict[int, tuple[Episode, Script[object]]] = dataclasses.field(default_factory=dict)

    def __call__(
        self, view: View, rows: np.ndarray, past: Past | None, failures: dict[str, str]
    ) -> Answers:
        step = _Step(self.problem, view)
        replies: dict[int, object] = dict.fromkeys(rows.tolist())
        for row in replies:
            if row not in self._running:
                episode = Episode(self.problem, int(view.phase[row]), row, step)
                self._running[row] = episode, self.script(episode)
            self._running[row][0]._step = step
        # Each round resumes the scripts that wait, until all have acted, ended or failed.
        while replies:
            outputs = {row: self._resumed(row, reply) for row, reply in replies.items()}
            step.forget_completed_phases()
            for row, output in outputs.items():
                if isinstance(output, Exception):
                    cause = str(output) if isinstance(output, ScriptError) else describe(output)
                    failures.setdefault(PHASES[view.phase[row]], cause)
                elif output is None:
                    step.answers.hand_over[row] = self._running[row][0].next_phase()
                    step.answers.raised[row] = False
                elif isinstance(output, np.ndarray):
                    step.answers.action[row], step.answers.raised[row] = output, False
            replies = self._replies(outputs, view, past)
        return step.answers

    def _resumed(self, row: int, reply: object) -> object:
        """What the script yields next, None if it has ended, or why it cannot go on."""
        if isinstance(reply, Exception):
            return reply
        try:
            return self._running[row][1].send(reply)
        except StopIteration:
            return None
        except ScriptError as error:
            return error

    def _replies(
        self, outputs: Mapping[int, object], view: View, past: Past | None
    ) -> dict[int, object]:
        """The answer to each question among the outputs, from one batch of each kind."""
        replies: dict[int, object] = {}
        if blocks := {row: ask for row, ask in outputs.items() if isinstance(ask, AskBlock)}:
            assert self.next_calls is not None
            replies.update(zip(blocks, self.next_calls(list(blocks.values())), strict=True))
        if asks := {row: ask for row, ask in outputs.items() if isinstance(ask, AskModel)}:
            assert self.proposer is not None
            assert past is not None
            rows, words = np.array(list(asks)), [ask.instruction for ask in asks.values()]
            proposals = self.proposer.propose(self.problem, take(past, rows), view.key[rows], words)
            replies.update(zip(asks, proposals, strict=True))
        return replies


@dataclasses.dataclass(frozen=True)
class ModelPolicy(BatchPolicy):
    """A model acts for up to `steps` steps of each call."""

    proposer: Proposer
    steps: int

    def window(self, problem: Problem) -> Window:
        return self.proposer.window(problem)

    def begin(self, problem: Problem) -> BatchStep:
        script = functools.partial(follow_model, steps=self.steps)
        return ScriptedCalls(problem, script, self.proposer)


def model_family(
    model: Any,
    *,
    name: str | None = None,
    phases: Sequence[str] = PHASES,
    max_steps: int = 30,
    chunk: int = 1,
) -> Family:
    """A family from a model that proposes actions: an object, or anything that `--model` names.

    It is asked for `chunk` actions at a time. A call lasts until the first of the problem's
    `phase_ends` that lies ahead, and hands over after `max_steps` actions at the latest.
    """
    proposer = Proposer.load(model, chunk)
    policy = ModelPolicy(proposer, max_steps)
    return Family(name or proposer.name, policy, phases, max_steps=max_steps)
