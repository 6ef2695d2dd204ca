"""Applies every criterion to a model's episodes, in one pass over them.

Verdicts come from `formula.evaluate` and `Criterion.over_time`, as they do while a run is played,
but in NumPy: nothing compiles, and a part that criteria share is computed once.
"""

import collections
import functools
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wamprobe_jax.core.criteria.clauses import Group, Rule, Shape, Tolerance, shape
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.formulas import formula
from wamprobe_jax.core.formulas.formula import Tree, Vector
from wamprobe_jax.core.task import Criterion
from wamprobe_jax.rescoring.rollouts import Batch, Rollouts

FAILURE, SUCCESS, UNSTABLE, LACKS_FIELD = range(4)
OUTCOMES = ("failure", "success", "unstable", "lacks a field")
# Few enough that a formula's parts stay in the processor's cache.
_STEPS_AT_ONCE = 2**17
_LARGE_BLOCK = 30_000_000
_THREADS = min(4, os.cpu_count() or 1)


@dataclass(frozen=True)
class Verdicts:
    """One criterion on N episodes."""

    rule: Rule
    outcomes: np.ndarray
    """[N] places in `OUTCOMES`."""
    unmet: np.ndarray
    """[N] uint32, with a bit for each clause that would fail as a criterion by itself."""
    needed: np.ndarray
    """[N] scales of the tolerances above which each succeeds. Infinite if none would do."""
    lacking: set[str] = field(default_factory=set)

    @property
    def values(self) -> np.ndarray:
        """[N] of 1 and 0, with NaN where there is no verdict."""
        return np.where(self.outcomes <= SUCCESS, self.outcomes, np.float32(np.nan))


@dataclass(frozen=True)
class Judged:
    """One model's episodes of one task, with every criterion's verdicts by name."""

    rollouts: Rollouts
    verdicts: dict[str, Verdicts]

    @functools.cached_property
    def stopped(self) -> np.ndarray:
        """[N]: shorter than the longest, and not recorded as a failure.

        In an environment, those that it ended early, on a step that was a success.
        """
        lengths, recorded = self.rollouts.lengths, self.rollouts.recorded
        if (terminated := self.rollouts.terminated) is not None:
            is_won = False if recorded is None else recorded & ~self.rollouts.unstable
            ended = terminated & is_won & (lengths < self.rollouts.time_limit)
            return ended & _succeeds_at_end(self.rollouts) if ended.any() else ended
        is_short = lengths < lengths.max()
        return is_short if recorded is None else is_short & (recorded != 0)


class _Frames:
    """Formulas over [n, F] frames, each computed once."""

    def __init__(
        self, batch: Batch, names: set[str], constants: Mapping[Tree, Vector], *, only_last: bool
    ) -> None:
        # Time is the slow axis, so that a reduction over it works on whole rows of episodes.
        # Copying first reads memory in order, which halves the time to transpose.
        frames = slice(-1, None) if only_last else slice(None)
        self.fields = {
            name: tuple(
                np.asfortranarray(component[:, frames].copy()) for component in batch.fields[name]
            )
            for name in names
        }
        self._shape = (batch.shape[0], 1) if only_last else batch.shape
        self._valid = None if only_last or batch.valid is None else np.asfortranarray(batch.valid)
        self._known, self._spans = dict(constants), np.ones(self._shape[1], int)
        self._met: dict[tuple[str, str, int], np.ndarray] = {}
        self._eases: dict[Shape, Any] = {}

    def _value(self, text: str) -> Any:
        return formula.evaluate(text, self.fields, np, self._known)

    def _over_time(self, criterion: Criterion, values: Any) -> np.ndarray:
        values = np.broadcast_to(values, self._shape)
        return criterion.over_time(values, self._valid, self._spans, np)

    def met(self, criterion: Criterion, condition: str) -> np.ndarray:
        """[n]: whether the condition holds at the times that the criterion asks for."""
        if (key := (condition, criterion.when, criterion.steps)) not in self._met:
            self._met[key] = self._over_time(criterion, np.asarray(self._value(condition), bool))
        return self._met[key]

    def _ease(self, node: Shape) -> Any:
        """How many times tighter the tolerances could be. Above 1, the condition is met."""
        if isinstance(node, Tolerance):
            size, bound = self._value(node.size), np.maximum(self._value(node.bound), 0)
            return np.divide(bound, size) if node.is_upper else np.divide(size, bound)
        if isinstance(node, Group):
            combine = np.minimum if node.word == "and" else np.fmax
            return functools.reduce(combine, map(self._ease, node.parts))
        return np.fmax(np.asarray(self._value(node), bool) * np.float32(np.inf), 0)

    def needed(self, criterion: Criterion) -> np.ndarray:
        """[n] scales of the tolerances above which each episode succeeds."""
        node = shape(criterion.condition)
        if node not in self._eases:
            self._eases[node] = self._ease(node)
        best = self._over_time(criterion, self._eases[node])
        if np.isnan(best).any():
            best = self._over_time(criterion, np.fmax(self._eases[node], 0))
        return 1 / best

    def lacks(self, name: str) -> np.ndarray:
        """[n]: whether a field is NaN or infinite at any frame."""
        return ~np.all([np.isfinite(component).all(-1) for component in self.fields[name]], 0)


def _succeeds_at_end(rollouts: Rollouts) -> np.ndarray:
    """[N]: the flag, or else the task's own condition, holds at the last step."""
    met = np.zeros(len(rollouts.ids), bool)
    if (success := rollouts.task.success) is not None:
        at_end, names = (
            Criterion(success.name, success.condition),
            set(formula.field_names(success.condition)),
        )
        for batch in rollouts.batches(names):
            with np.errstate(all="ignore"):
                frames = _Frames(batch, names, {}, only_last=True)
                met[batch.places] = frames.met(at_end, success.condition)
    return met


def _check_timing(rollouts: Rollouts, criterion: Criterion) -> None:
    """Raise InputError if the episodes have too few steps for the criterion."""
    where = f"The criterion {criterion.name!r} cannot be judged on {rollouts.group}"
    if criterion.when != "end" and not rollouts.has_every_step:
        raise InputError(
            f"{where}: `when: {criterion.when}` needs a row for every step, numbered one by one."
        )
    if criterion.steps > (longest := rollouts.time_limit or rollouts.lengths.max()):
        raise InputError(
            f"{where}: it asks for {criterion.steps} steps, and no episode has over {longest:g}."
        )


def _judge_batch(batch: Batch, verdicts: Sequence[Verdicts], may_lack: bool) -> None:
    """Fill in one batch's places in all the verdicts."""
    for only_last in (True, False):
        alike = [
            verdict for verdict in verdicts if (verdict.rule.criterion.when == "end") == only_last
        ]
        trees = (formula.parse(verdict.rule.criterion.condition) for verdict in alike)
        leaves = {leaf for tree in trees for leaf in formula.leaves(tree)}
        names = {leaf for leaf in leaves if isinstance(leaf, str)}
        with np.errstate(all="ignore"):
            # As Python's floats, constants would widen some arithmetic, which they do not in JAX.
            constants: dict[Tree, Vector] = {leaf: (np.float32(leaf),) for leaf in leaves - names}
            for piece in [batch] if only_last or not alike else batch.pieces(_STEPS_AT_ONCE):
                frames = _Frames(piece, names, constants, only_last=only_last)
                for verdict in alike:
                    _fill(verdict, frames, piece, may_lack)


def judge(rollouts: Rollouts, rules: Mapping[str, Rule]) -> Judged:
    """Judge a model's episodes by every rule.

    Batches are judged on threads while the next is read, and only a few are held at once.
    """
    count, verdicts = len(rollouts.ids), {}
    for name, rule in rules.items():
        _check_timing(rollouts, rule.criterion)
        outcomes, unmet = np.empty(count, np.uint8), np.zeros(count, np.uint32)
        verdicts[name] = Verdicts(rule, outcomes, unmet, np.full(count, np.inf, np.float32))
    names = {n for rule in rules.values() for n in formula.field_names(rule.criterion.condition)}
    # Freeing one large block raises glibc's thresholds for returning memory (see mallopt(3)).
    # Otherwise each piece would fault its pages in anew, which takes a third of the time.
    np.empty(_LARGE_BLOCK, np.uint8)
    pending = collections.deque[Future[None]]()
    with ThreadPoolExecutor(_THREADS) as pool:
        for batch in rollouts.batches(names):
            pending.append(
                pool.submit(_judge_batch, batch, [*verdicts.values()], rollouts.is_table)
            )
            if len(pending) > _THREADS:
                pending.popleft().result()
    for future in pending:
        future.result()
    for verdict in verdicts.values():
        verdict.outcomes[rollouts.unstable] = UNSTABLE
    return Judged(rollouts, verdicts)


def _fill(verdicts: Verdicts, frames: _Frames, batch: Batch, may_lack: bool) -> None:
    """Fill in one batch's outcomes, unmet clauses and needed scales under one criterion."""
    rule, criterion, places = verdicts.rule, verdicts.rule.criterion, batch.places
    outcomes = frames.met(criterion, criterion.condition).astype(np.uint8)
    for name in formula.field_names(criterion.condition) if may_lack else ():
        if (lacks := frames.lacks(name)).any():
            outcomes[lacks] = LACKS_FIELD
            verdicts.lacking.add(name)
    verdicts.outcomes[places] = outcomes
    for bit, clause in enumerate(rule.clauses):
        verdicts.unmet[places] |= ~frames.met(criterion, clause.condition) * np.uint32(1 << bit)
    if rule.tolerances:
        verdicts.needed[places] = frames.needed(criterion)
