"""Finds a signal by name, and remembers it."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from wamprobe_jax.core.errors import unknown_name
from wamprobe_jax.core.layout import Layout
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.core.suite import Array, Suite
from wamprobe_jax.evaluation.needs import Situation
from wamprobe_jax.evaluation.predict.outputs import Failure, Outputs
from wamprobe_jax.features.probes import LinearProbe
from wamprobe_jax.placement import array_module, sliceable

Scope = Literal["truth", "model", "sample"]
Provider = Callable[["Signals"], Any]


class _Signal(NamedTuple):
    provide: Provider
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


def of_both(derive: Callable[["Signals", str], Any]) -> Callable[["Signals", str], Any]:
    """Register one function of the predicted states as NAME, and of the true ones as true_NAME.

    Its second argument is the prefix, with which it asks for other such signals.
    """
    signal("sample", name=derive.__name__)(lambda s: derive(s, ""))
    signal("truth", name=f"true_{derive.__name__}")(lambda s: derive(s, "true_"))
    return derive


def arguments(inputs: str) -> dict[str, str]:
    """The signal for each kernel argument, from an entry's `inputs`."""
    return {word.partition("=")[0]: word.rpartition("=")[2] for word in inputs.split()}


@dataclass
class Batch:
    """One model's outputs on one batch of contexts."""

    situation: Situation
    suite: Suite
    outputs: Outputs
    failures: dict[int, Failure]
    inverse_probe: Callable[[], LinearProbe]
    truth: dict[Any, Any]
    """Shared by the models that score this batch at the same steps."""
    own: dict[Any, Any] = field(default_factory=dict)
    flagged: list[tuple[Array, Failure]] = field(default_factory=list)
    """[N] masks that join `failures` when the scores are read, so that nothing waits for them."""


@dataclass(frozen=True)
class Signals:
    """A batch, seen for one part of the state and one sample."""

    batch: Batch
    part: str | None = None
    sample: int = 0

    def __getitem__(self, name: str) -> Any:
        if name not in _SIGNALS:
            raise unknown_name("signal", name, _SIGNALS)
        provide, scope, by_part = _SIGNALS[name]
        view = Signals(
            self.batch, self.part if by_part else None, self.sample * (scope == "sample")
        )
        memory = self.batch.truth if scope == "truth" else self.batch.own
        key = (name, view.part, view.sample)
        if key not in memory:
            memory[key] = provide(view)
        return memory[key]

    def call(self, kernel: str, inputs: str) -> Any:
        """A kernel's result on the signals that `inputs` names. Like entries share one call."""
        names = arguments(inputs)
        values = {argument: self[name] for argument, name in names.items()}
        is_truth = all(_SIGNALS[name].scope == "truth" for name in names.values())
        memory = self.batch.truth if is_truth else self.batch.own
        key = (kernel, inputs, self.part, 0 if is_truth else self.sample)
        if key not in memory:
            memory[key] = import_object(kernel)(**values)
        return memory[key]

    def host(self, name: str) -> Any:
        """The signal, in the form that `xp` works on."""
        return sliceable(self[name])

    def each_sample(self, name: str) -> Array:
        """The signal with a sample axis after the context axis."""
        views = (dataclasses.replace(self, sample=s) for s in range(self.situation.samples))
        return self.xp.stack([view.host(name) for view in views], axis=1)

    def output(self, name: str) -> Array:
        """This sample of a model output."""
        return self.batch.outputs[name][:, self.sample]

    def at_frames(self, array: Array) -> Array:
        """[N, K, H, ...] at the steps that the model predicts."""
        steps = self.situation.steps
        return array if len(steps) == array.shape[2] else array[:, :, np.array(steps) - 1]

    def fail(self, rows: Array, failure: Failure) -> None:
        """List the contexts that [N] `rows` marks as failed."""
        self.batch.flagged.append((rows, failure))

    @property
    def suite(self) -> Suite:
        return self.batch.suite

    @property
    def situation(self) -> Situation:
        return self.batch.situation

    @property
    def layout(self) -> Layout:
        return self.batch.suite.task.layout

    @property
    def xp(self) -> Any:
        return array_module()
