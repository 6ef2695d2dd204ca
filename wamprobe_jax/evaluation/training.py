"""A benchmark's training contexts, on which the probes are fitted."""

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import Benchmark, Suite, concatenate
from wamprobe_jax.evaluation.signals.physics import probe_inputs
from wamprobe_jax.features.probes import LinearProbe, frame_actions
from wamprobe_jax.placement import fetched

_TRAINING_CONTEXTS = 512


class TrainingSplit:
    """A benchmark's training contexts, read when a probe first needs them."""

    def __init__(self, benchmark: Benchmark) -> None:
        self._benchmark = benchmark
        self.suites: dict[str, Suite] = {}
        self._probes: dict[tuple[str, tuple[int, ...]], LinearProbe] = {}

    def load(self) -> None:
        """Read or simulate the contexts, unless that is done."""
        if self.suites:
            return
        source = getattr(self._benchmark, "origin", None) or self._benchmark
        limits = (
            getattr(simulator, "probe_contexts", None)
            for simulator in getattr(source, "simulators", ())
        )
        count = min([_TRAINING_CONTEXTS, *filter(None, limits)])
        training = self._benchmark.training(count * len(self._benchmark.info.tasks))
        chunks = [fetched(chunk) for chunk in training.chunks()]
        for name in dict.fromkeys(chunk.task.name for chunk in chunks):
            self.suites[name] = concatenate([c for c in chunks if c.task.name == name])

    def suite(self, task: str) -> Suite:
        """One task's training contexts."""
        self.load()
        if task not in self.suites:
            name = self._benchmark.info.name
            raise InputError(f"The training split of {name} has no contexts of {task}.")
        return self.suites[task]

    def inverse_probe(self, task: str, steps: tuple[int, ...]) -> LinearProbe:
        """The probe from states at these steps to actions, fitted at first use."""
        if (task, steps) not in self._probes:
            suite = self.suite(task)
            shown = tuple(step for step in steps if step <= suite.valid.shape[2])
            layout, frames = suite.task.layout, np.array(shown) - 1
            inputs = probe_inputs(layout, np.asarray(suite.futures)[:, :, frames], suite.initial)
            actions = frame_actions(layout.action.features(suite.actions), shown)
            valid = suite.valid[:, :, frames]
            self._probes[task, steps] = LinearProbe.fit(inputs[valid], actions[valid])
        return self._probes[task, steps]
