"""Asks a model that proposes actions for its next ones, as the evaluator would ask it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wamprobe_jax.control.memory import episode_caller
from wamprobe_jax.core.blame import is_from_model
from wamprobe_jax.core.errors import UnsupportedCapabilityError
from wamprobe_jax.core.limits import MAX_HORIZON, check_range
from wamprobe_jax.core.suite import Contexts, Suite
from wamprobe_jax.evaluation.loading import LoadedModel, load_entry
from wamprobe_jax.evaluation.needs import ModelSetup, incompatibility
from wamprobe_jax.evaluation.predict.predictor import call_limit
from wamprobe_jax.routing.batches import BATCH, take
from wamprobe_jax.routing.families import Window
from wamprobe_jax.routing.problem import Problem
from wamprobe_jax.routing.states import Past
from wamprobe_jax.simulation.generated import GeneratedBenchmark, RenderedFrames


@dataclasses.dataclass(eq=False)
class Proposer:
    """A model as a policy. It gives `chunk` actions each time that it is asked."""

    loaded: LoadedModel
    chunk: int
    _setups: dict[Problem, ModelSetup] = dataclasses.field(default_factory=dict)

    @classmethod
    def load(cls, entry: Any, chunk: int = 1) -> "Proposer":
        """From a model, or from an entry as in a run's `model`."""
        check_range("chunk", chunk, 1, MAX_HORIZON)
        if isinstance(entry, Proposer):
            return cls(entry.loaded, chunk)
        loaded = load_entry(entry)
        name = loaded.capabilities.name
        if not loaded.capabilities.proposes_actions:
            raise UnsupportedCapabilityError(
                f"The model {name!r} proposes no actions, so it cannot be a policy family. It "
                "needs proposes_actions=True and a method `predict_action`."
            )
        if loaded.capabilities.privileged:
            raise UnsupportedCapabilityError(
                f"The model {name!r} reads a suite's true futures, so it cannot be a policy family."
            )
        return cls(loaded, chunk)

    @property
    def name(self) -> str:
        return self.loaded.capabilities.name

    def _setup(self, problem: Problem) -> ModelSetup:
        if problem not in self._setups:
            simulator, declared = problem.simulator, self.loaded.capabilities
            # A model that skips frames is asked for whole frames.
            per_frame = declared.actions_per_frame
            horizon = math.ceil(self.chunk / per_frame) * per_frame
            info = GeneratedBenchmark(simulator.task.name, (simulator,), 1, horizon=horizon).info
            info = dataclasses.replace(info, history=declared.history or simulator.history)
            setup = ModelSetup(info, simulator.task, declared, declared.frame_steps(horizon))
            if reason := incompatibility(setup):
                raise UnsupportedCapabilityError(
                    f"The model {self.name!r} cannot act on {info.name}: {reason}."
                )
            self._setups[problem] = setup
        return self._setups[problem]

    def window(self, problem: Problem) -> Window:
        """What the model reads. A problem that it does not fit is refused."""
        setup = self._setup(problem)
        return Window(setup.info.history, "pixels" in setup.capabilities.inputs)

    def propose(
        self, problem: Problem, past: Past, keys: np.ndarray, instructions: Sequence[str]
    ) -> list[np.ndarray | Exception]:
        """For each of N episodes, `[chunk, A]` actions or what the model raised.

        Its seeds follow from the `[N, 2]` keys. If a batch raises, its episodes are asked singly.
        """
        declared, count = self.loaded.capabilities, len(keys)
        most = call_limit(self.loaded.model, declared, BATCH)
        task = problem.simulator.task.name
        ids = np.array([f"{task}-{high:08x}{low:08x}" for high, low in keys.tolist()])
        blank = np.full(count, "")
        contexts = Contexts(ids, ids, blank, blank, np.array(instructions))
        steps = np.full(count, self.window(problem).steps)
        if declared.recurrent:  # Padding would enter its memory as if it had happened.
            steps = np.minimum(steps, past.steps)
        proposals: dict[int, np.ndarray | Exception] = {}

        def ask(rows: np.ndarray) -> None:
            asked = np.resize(rows, min(most, BATCH)) if declared.compiled else rows
            window = take(past, asked).last(steps[rows[0]])
            try:
                actions = self._actions(problem, window, contexts.take(asked))
            except Exception as error:
                if not is_from_model(error):
                    raise
                if len(rows) == 1:
                    proposals[rows[0]] = error
                    return
                for place in range(len(rows)):
                    ask(rows[place : place + 1])
            else:
                proposals.update(zip(rows, actions, strict=False))

        for length in np.unique(steps):
            alike = np.flatnonzero(steps == length)
            for first in range(0, len(alike), most):
                ask(alike[first : first + most])
        return [proposals[row] for row in range(count)]

    def _actions(self, problem: Problem, past: Past, contexts: Contexts) -> np.ndarray:
        setup, count, spec = self._setup(problem), len(contexts.ids), problem.layout.action
        seen = past.observations
        states: dict[str, Any] = {"initial": seen[:, -1], "history": seen, "visible": past.visible}
        suite = Suite(
            setup.task,
            contexts,
            valid=np.ones((count, 1, setup.info.horizon), bool),
            actions=np.zeros((count, 1, setup.info.horizon, spec.size), spec.dtype),
            past_actions=past.actions,
            frame_rows=np.arange(count),
            frames=RenderedFrames(problem.simulator, past.poses, None),
            **(states if problem.layout.size else {}),
        )
        return episode_caller(self.loaded, setup, suite, 0, ()).proposal()[:, 0, 0, : self.chunk]
