"""A selection from a dataset of branches, as a benchmark."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.suite import FAMILIES, BenchmarkInfo, Suite
from wamprobe_jax.core.task import Task
from wamprobe_jax.datasets import selection as select
from wamprobe_jax.datasets.branch_files import BranchFiles
from wamprobe_jax.datasets.manifest import KNOWN_TRACKERS, read_notes
from wamprobe_jax.datasets.parts import STEP_OUTCOMES
from wamprobe_jax.runtime.config import Selection
from wamprobe_jax.simulation.outcomes import outcomes

# Each outcome of a branch, with the array of its steps and the task's formula that can give it.
_OUTCOMES = {"returns": ("rewards", "reward"), "successes": ("step_successes", "success")}


@dataclass(frozen=True)
class BranchedBenchmark:
    """Branches `slots` [N, K] of the stored contexts `rows` [N], cut to `steps` [N, K]."""

    name: str
    files: BranchFiles
    selection: Selection
    rows: np.ndarray
    slots: np.ndarray
    steps: np.ndarray
    horizon: int

    @functools.cached_property
    def info(self) -> BenchmarkInfo:
        files, manifest = self.files, self.files.manifest
        chosen = hashlib.sha256()
        for array in (self.rows, self.slots, self.steps):
            chosen.update(array.astype("<i8").tobytes())
        tasks = tuple(manifest.tasks[index] for index in np.unique(files.tasks[self.rows]))
        present = np.unique(files.families[self.rows[:, None], self.slots])
        splits = tuple(files.split_names[i] for i in np.unique(files.splits[self.rows]))
        return BenchmarkInfo(
            name=self.name,
            identity=digest([manifest, chosen.hexdigest(), self.horizon]),
            tasks=tasks,
            contexts=len(self.rows),
            branches=self.slots.shape[1],
            horizon=self.horizon,
            history=manifest.history,
            holds=tuple(name for name in manifest.holds if not self._is_lost(name, tasks)),
            families=tuple(FAMILIES[i] for i in present if FAMILIES[i] in manifest.families),
            splits=splits,
            cameras=manifest.cameras,
            tracker=manifest.tracker if manifest.tracker in KNOWN_TRACKERS else None,
            has_training_split="train" in files.split_names,
            recipe={
                "dataset": digest(manifest),
                "source_identity": manifest.source_identity,
                "source": manifest.recipe,
                "same_as": self._generated_identity(splits),
            },
            notes=read_notes(files.folder, manifest),
        )

    def _generated_identity(self, splits: tuple[str, ...]) -> str | None:
        """The identity of the generated suite with just these contexts and branches, or None.

        A generated context follows from the seed and its id, whatever the suite's size and splits.
        """
        manifest, recipe = self.files.manifest, self.files.manifest.recipe
        is_generated = "generator" in recipe and digest(recipe) == manifest.source_identity
        # Beside `long_horizon`, every split's expert is chosen for twice the steps.
        is_whole = (self.slots.shape[1], self.horizon) == (manifest.branches, manifest.horizon)
        if not (
            is_generated and is_whole and np.array_equal(self.steps, self.files.steps[self.rows])
        ):
            return None
        return digest(recipe | {"contexts": len(self.rows), "splits": splits})

    def training(self, contexts: int) -> "BranchedBenchmark":
        chosen = select_branches(self.files, self.selection.for_training(contexts), self.name)
        # Probes are fitted on futures as long as those that they will judge.
        steps = np.minimum(chosen.steps, self.horizon)
        return dataclasses.replace(chosen, steps=steps, horizon=self.horizon)

    def chunks(self, *, snapshots: bool = False) -> Iterator[Suite]:
        files = self.files
        # The chunks that were written, so that a model which seeds by batch gets the same batches.
        labels = files.chunks[self.rows] * len(files.manifest.tasks) + files.tasks[self.rows]
        longest = select.chunk_size(files.manifest.branches * files.manifest.horizon)
        for run in select.runs(labels, longest):
            suite = files.read(self.rows[run], self.slots[run], snapshots=snapshots)
            yield self._cut(suite, self.steps[run])

    @functools.cached_property
    def _shortens(self) -> bool:
        """Whether any branch is cut to fewer steps than were stored."""
        stored = self.files.steps[self.rows[:, None], self.slots]
        return bool(((self.steps > 0) & (self.steps < stored)).any())

    def _is_lost(self, name: str, tasks: tuple[Task, ...]) -> bool:
        """Whether cutting the branches short makes an outcome unknown.

        Stored outcomes describe whole branches. Shorter ones need steps, or a formula.
        """
        if name not in _OUTCOMES or not self._shortens:
            return False
        dtypes = [self.files.manifest.dtypes(task) for task in tasks]
        by_step, formula = _OUTCOMES[name]
        return any(
            name in held
            and by_step not in held
            and ("futures" not in held or getattr(task, formula) is None)
            for task, held in zip(tasks, dtypes, strict=True)
        )

    def _cut(self, suite: Suite, steps: np.ndarray) -> Suite:
        """The suite with its branches cut to [N, K] `steps`, and their outcomes to match."""
        is_shorter = steps < suite.valid.sum(-1)
        valid = np.arange(self.horizon)[None, None] < steps[..., None]
        changes: dict[str, Any] = {
            name: None if (array := getattr(suite, name)) is None else array[:, :, : self.horizon]
            for name in ("actions", "futures")
        }
        for name in STEP_OUTCOMES:
            if (array := getattr(suite, name)) is not None:
                changes[name] = np.where(valid, array[:, :, : self.horizon], 0).astype(array.dtype)
        judged = None
        if is_shorter.any() and suite.futures is not None:
            every_step = tuple(range(1, self.horizon + 1))
            judged = outcomes(suite.task, changes["futures"], suite.initial, valid, every_step)
        for name, (by_step, _) in _OUTCOMES.items():
            stored, fresh = getattr(suite, name), getattr(judged, name, None)
            if by_step in changes:
                fresh = changes[by_step].sum(2) if name == "returns" else changes[by_step].any(2)
            if self._is_lost(name, self.info.tasks):
                changes[name] = None
            elif stored is not None and fresh is not None:
                changes[name] = np.where(is_shorter, fresh, stored).astype(stored.dtype)
        return dataclasses.replace(suite, valid=valid, **changes)


def select_branches(files: BranchFiles, selection: Selection, name: str) -> BranchedBenchmark:
    """The contexts, branches and steps of a dataset that `selection` asks for."""
    splits = select.chosen_splits(files.split_names, selection, name)
    rows = np.flatnonzero(np.isin(files.splits, [files.split_names.index(s) for s in splits]))
    horizon = files.manifest.horizon
    if "terminated" in files.manifest.holds:
        # Every chosen branch may have ended early, so their steps do not tell the horizon.
        if "long_horizon" in set(files.split_names) - set(splits):
            horizon = max(horizon // 2, int(files.steps[rows].max()), 1)
    elif len(splits) < len(files.split_names):
        horizon = max(1, int(files.steps[rows].max()))
    count, tasks = select.context_count(len(rows), selection, name), files.tasks[rows]
    if count < (needed := len(np.unique(tasks))):
        raise InputError(f"{name} has {needed} tasks, so it needs {needed} contexts, not {count}.")
    rows = rows[select.spread(tasks, files.splits[rows], count)]

    slots, kept = select.branch_slots(files.families[rows], selection, name)
    steps = np.where(kept, files.steps[rows[:, None], slots], 0)
    if selection.horizon is not None:
        # As in a generated suite, the long-horizon split runs twice as many steps.
        is_long = np.array(files.split_names)[files.splits[rows]] == "long_horizon"
        limit = selection.horizon * np.where(is_long, 2, 1)
        if limit.max() > horizon:
            most = horizon // 2 if is_long.any() else horizon
            raise InputError(f"{name} has a horizon of {most}, not {selection.horizon}.")
        steps, horizon = np.minimum(steps, limit[:, None]), int(limit.max())
    return BranchedBenchmark(name, files, selection, rows, slots, steps, horizon)
