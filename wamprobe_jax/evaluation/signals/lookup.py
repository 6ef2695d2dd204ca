"""Finds a signal by name, and remembers it."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar, overload

import jax
import numpy as np

from wamprobe_jax.core.errors import unknown_name
from wamprobe_jax.core.layout import Layout
from wamprobe_jax.core.metric import Metric
from wamprobe_jax.core.model import Future
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.core.suite import Array, Suite
from wamprobe_jax.evaluation.needs import ModelSetup
from wamprobe_jax.evaluation.predict.outputs import Outputs, has_samples
from wamprobe_jax.features.probes import LinearProbe
from wamprobe_jax.metrics.geometry import Rotations
from wamprobe_jax.metrics.pairs import PairSums
from wamprobe_jax.placement import scan
from wamprobe_jax.simulation.objective import Objective
from wamprobe_jax.simulation.outcomes import Outcomes
from wamprobe_jax.storage.summary_types import ScoresFrom, StatesFrom

Scope = Literal["truth", "model", "sample"]
"""What a signal depends on: the suite alone, the model's outputs, or one sample of those."""
Provider = TypeVar("Provider", bound=Callable[["Signals"], object])
Value = TypeVar("Value")


class _Signal(NamedTuple):
    provide: Callable[["Signals"], object]
    scope: Scope
    by_part: bool


_SIGNALS: dict[str, _Signal] = {}


def signal(
    scope: Scope, *, by_part: bool = False, name: str | None = None
) -> Callable[[Provider], Provider]:
    """Register a function under its name. `scope` is what its value depends on."""

    def register(provide: Provider) -> Provider:
        _SIGNALS[name or provide.__name__] = _Signal(provide, scope, by_part)
        return provide

    return register


def of_both(derive: Callable[["Signals", str], Value]) -> Callable[["Signals", str], Value]:
    """Register one function of the predicted states as NAME, and of the true ones as true_NAME.

    Its second argument is the prefix, with which it asks for other such signals.
    """
    signal("sample", name=derive.__name__)(lambda s: derive(s, ""))
    signal("truth", name=f"true_{derive.__name__}")(lambda s: derive(s, "true_"))
    return derive


def arguments(inputs: str) -> dict[str, str]:
    """The signal for each kernel argument, from an entry's `inputs`."""
    return {word.partition("=")[0]: word.rpartition("=")[2] for word in inputs.split()}


class Scoring(NamedTuple):
    """What decides how a model is scored. Models that are alike in this share a program."""

    steps: tuple[int, ...]
    future: Future = "states"
    samples: int = 1
    states_from: StatesFrom | None = None
    scores_from: ScoresFrom | None = None
    metrics: tuple[Metric, ...] = ()
    with_branches: bool = False
    is_noisy: bool = False
    widest_state: int = 0
    """The most columns of any task's state. It is set only in a noisy world, which needs it."""
    objective: Objective | None = None
    """What a planner maximises, if not the predicted return."""

    @classmethod
    def of(
        cls, setup: ModelSetup, metrics: tuple[Metric, ...] = (), *, with_branches: bool = False
    ) -> "Scoring":
        """The scoring of one model on one task with these metrics."""
        return cls(
            steps=setup.steps,
            future=setup.future,
            samples=setup.samples,
            states_from=setup.states_from,
            scores_from=setup.scores_from,
            metrics=tuple(metric for metric in metrics if metric.aggregation != "timing"),
            with_branches=with_branches,
            is_noisy=setup.info.is_noisy,
            widest_state=max(task.layout.size for task in setup.info.tasks)
            if setup.info.is_noisy
            else 0,
        )

    @property
    def is_judged(self) -> bool:
        """Whether the verdict's tests run. They go with direction, so that it cannot pass alone."""
        return any(metric.name in ("cda", "cda_states") for metric in self.metrics)

    def part_of(self, metric: Metric, layout: Layout) -> str | None:
        """The first name for the metric's part of the state, so that equal parts share work."""
        if metric.part is None:
            return None
        whole = [None] if self.future == "states" else []
        names = [*whole, *(other.part for other in self.metrics if other.part)]
        return next(name for name in names if layout.scored(name) == layout.scored(metric.part))


@dataclass(frozen=True)
class Signals:
    """One model's outputs on a batch of contexts, seen for one part of the state and one sample."""

    scoring: Scoring
    suite: Suite
    outputs: Outputs
    known: dict[tuple[str, str | None, bool], Any] = field(default_factory=dict)
    """By signal, part, and whether it is of the `sample`."""
    inverse_probe: LinearProbe | None = None
    part: str | None = None
    sample: Outputs | None = None
    """One sample of the outputs. None stands for the first."""

    @overload
    def __getitem__(self, name: Literal["rotations", "state_rotations"]) -> Rotations: ...
    @overload
    def __getitem__(
        self, name: Literal["tolerance", "state_tolerance", "score_tolerance"]
    ) -> float: ...
    @overload
    def __getitem__(
        self, name: Literal["outcomes", "true_outcomes", "executed_outcomes"]
    ) -> Outcomes: ...
    @overload
    def __getitem__(self, name: Literal["true_state_pair_sums"]) -> PairSums: ...
    @overload
    def __getitem__(self, name: Literal["execution"]) -> "Signals": ...
    @overload
    def __getitem__(self, name: str) -> Array: ...

    def __getitem__(self, name: str) -> Any:
        """The signal of this name. It is worked out once, when it is first asked for."""
        if name not in _SIGNALS:
            raise unknown_name("signal", name, _SIGNALS)
        provide, scope, by_part = _SIGNALS[name]
        part = self.part if by_part else None
        sample = self.sample if scope == "sample" else None
        key = (name, part, sample is not None)
        if key not in self.known:
            self.known[key] = provide(dataclasses.replace(self, part=part, sample=sample))
        return self.known[key]

    def of_part(self, part: str | None) -> "Signals":
        """The same signals for one part of the state, or with None for all of it."""
        return dataclasses.replace(self, part=part)

    def result(self, metric: Metric) -> Any:
        """The metric's kernel on the signals that it names. Like entries share one call."""
        view = self.of_part(self.scoring.part_of(metric, self.layout))
        key = (f"{metric.kernel} {metric.inputs}", view.part, self.sample is not None)
        if key not in self.known:
            values = {argument: view[name] for argument, name in arguments(metric.inputs).items()}
            self.known[key] = import_object(metric.kernel)(**values)
        return self.known[key]

    def each_sample(self, work: Callable[["Signals"], Value]) -> Value:
        """The [N, ...] arrays that `work` gives for one sample, as [N, S, ...]."""
        if self.scoring.samples == 1:
            return jax.tree.map(lambda array: array[:, None], work(self))

        def of_sample(sample: Outputs) -> Value:
            # A copy, since what is worked out inside the loop may not outlive it.
            known = {key: value for key, value in self.known.items() if not key[2]}
            return work(dataclasses.replace(self, known=known, sample=sample))

        # One after another, the kernels have the shapes that they have for a single sample.
        # That is also faster than a `vmap` over the samples.
        sampled = {k: v.swapaxes(0, 1) for k, v in self.outputs.items() if has_samples(k)}
        by_sample = scan(lambda _, sample: (None, of_sample(sample)), None, sampled)[1]
        return jax.tree.map(lambda array: array.swapaxes(0, 1), by_sample)

    def output(self, name: str) -> Array:
        """This sample of a model output, or of a reading such as `tracker/future`."""
        if not has_samples(name):
            return self.outputs[name]
        return self.outputs[name][:, 0] if self.sample is None else self.sample[name]

    def at_frames(self, array: Array) -> Array:
        """[N, K, H, ...] at the steps that the model predicts."""
        steps = self.scoring.steps
        return array if len(steps) == array.shape[2] else array[:, :, np.array(steps) - 1]

    @property
    def layout(self) -> Layout:
        return self.suite.task.layout
