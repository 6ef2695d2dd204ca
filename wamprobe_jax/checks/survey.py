"""What one pass over a benchmark's arrays shows: its faults, and what makes it weak."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from wamprobe_jax.core.suite import BenchmarkInfo, Suite
from wamprobe_jax.datasets.faults import NothingToCheckError, listed
from wamprobe_jax.evaluation.variety import are_alike

# Rounding a bound to float32 moves it by at most 6e-8 of its size.
_BOUND_SLACK = 1e-6


@dataclass
class Survey:
    """Gathers a benchmark's faults and notes. Add each chunk, and then ask for them."""

    labels: list[tuple[np.ndarray, ...]] = field(default_factory=list)
    marks: dict[str, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    unstable: int = 0
    ended: int = 0
    branches: int = 0
    not_finite: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The offending contexts of each array that was found, even if it has none."""
    out_of_bounds: list[str] = field(default_factory=list)
    has_bounds: bool = False

    def add(self, suite: Suite) -> None:
        contexts, task = suite.contexts, suite.task
        self.labels.append((contexts.ids, contexts.episodes, contexts.splits))
        self.unstable += 0 if suite.unstable is None else int(np.sum(suite.unstable))
        valid, objects = np.asarray(suite.valid), task.layout.column_mask("object")
        self.branches += int(valid[:, :, 0].sum())
        self.ended += 0 if suite.terminated is None else int(np.sum(suite.terminated))
        self._add_values(suite)
        if valid.shape[1] < 2:
            return
        if suite.futures is not None and objects.any():
            paths = np.asarray(suite.futures)[..., objects]
            remark = f"every branch of {task.name!r} moves the objects alike"
            self.marks[remark].append(are_alike(paths, valid[..., None], task.tolerance))

    def _add_values(self, suite: Suite) -> None:
        ids, spec = suite.contexts.ids, suite.task.layout.action
        for name, array in suite.arrays().items():
            if array.size:
                is_finite = np.isfinite(np.asarray(array)).reshape(len(ids), -1).all(1)
                self.not_finite[name].extend(ids[~is_finite])
        if suite.actions is not None and np.isfinite([spec.low, spec.high]).any():
            self.has_bounds |= bool(np.any(suite.valid))
            self.out_of_bounds.extend(ids[_out_of_bounds(suite)])

    def lacks(self, info: BenchmarkInfo) -> Iterator[str]:
        """A fault for each thing that a run needs, or that `info` promises, and no chunk had."""
        count = sum(len(ids) for ids, _, _ in self.labels)
        if count != info.contexts:
            yield f"It declares {info.contexts:,} contexts, and gives {count:,}."
        if not self.branches:
            yield "No branch has a valid step."
        elif "actions" not in self.not_finite:
            yield "It has no actions, so no model can be asked."
        elif "futures" not in self.not_finite and not info.cameras:
            yield "It has no future states and no camera, so nothing to predict."

    def value_faults(self) -> Iterator[str]:
        """A fault for each array that holds NaN or infinity."""
        if not self.branches or not self.not_finite.keys() & {"actions", "futures"}:
            raise NothingToCheckError("it has no step with an action or a state")
        for name, offenders in self.not_finite.items():
            yield from listed(f"A value of {name} is not finite", offenders)

    def bound_faults(self) -> Iterator[str]:
        if not self.has_bounds:
            raise NothingToCheckError("it has no action with a bound")
        yield from listed("Actions are out of bounds", self.out_of_bounds)

    def notes(self) -> Iterator[str]:
        """Remarks on unstable branches, ended episodes, and objects that no action moves."""
        if self.unstable:
            yield f"The simulation went unstable in {self.unstable:,} of the branches."
        if self.ended:
            yield (
                f"The episode ends in {self.ended:,} of {self.branches:,} branches, whose later "
                "steps are not scored."
            )
        for remark, marks in self.marks.items():
            if (share := np.concatenate(marks).mean()) > 0.5:
                yield f"In {share:.0%} of the contexts, {remark}."


def _out_of_bounds(suite: Suite) -> np.ndarray:
    spec, actions = suite.task.layout.action, np.asarray(suite.actions)
    low, high = np.array([spec.low, spec.high])
    outside = actions < low - _BOUND_SLACK * np.abs(low)
    outside |= actions > high + _BOUND_SLACK * np.abs(high)
    if spec.choices:
        outside |= actions % 1 != 0
    return (outside.any(-1) & np.asarray(suite.valid)).any((1, 2))
