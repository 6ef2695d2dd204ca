"""Asks a model for one step at a time, so that the truth can be fed back between steps.

A call holds nothing of the step that it asks for, nor of any later one.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from wamprobe_jax.core.pinning import pinned_columns
from wamprobe_jax.core.suite import EXPERT, NO_OP, OTHER, Array, Suite
from wamprobe_jax.evaluation.needs import ModelSetup
from wamprobe_jax.evaluation.predict.model_calls import Caller
from wamprobe_jax.metrics.long_horizon import HORIZONS
from wamprobe_jax.placement import fetched

Arrays = dict[str, np.ndarray]
_SEED_STRIDE = 0x9E3779B1


class Stepper:
    """The windows of one batch: each branch after its history, once for each sample.

    A model gets them as R = N S K contexts with one branch and one action each.
    """

    def __init__(self, caller: Caller, make_caller: Callable[[ModelSetup, Suite], Caller]) -> None:
        suite = self._suite = fetched(caller.suite)
        assert suite.history is not None
        assert suite.actions is not None
        assert suite.futures is not None
        self._setup = dataclasses.replace(caller.setup, samples=1, steps=(1,))
        self._make_caller, self._held = make_caller, suite.history.shape[1]
        self._shape = (*caller.request.seeds.shape, suite.valid.shape[1])
        self._owners, samples, self._branches = np.indices(self._shape).reshape(3, -1)
        self._seeds = np.asarray(caller.request.seeds)[self._owners, samples, None]

        visible: Array = (
            np.ones(suite.history.shape, bool) if suite.visible is None else suite.visible
        )
        # Feeding the truth must not reveal what the benchmark hides throughout.
        later = np.broadcast_to(visible.any(1)[:, None, None], suite.futures.shape)
        past = np.zeros((len(suite), self._held - 1, suite.actions.shape[3]), suite.actions.dtype)
        past = past if suite.past_actions is None else suite.past_actions
        self._states = self._joined(suite.history, suite.futures, self._branches)
        self._visible = self._joined(visible, later, self._branches)
        self._actions = self._joined(past, suite.actions, self._branches)
        is_real = visible[:, :-1].any(2)[:, None] & suite.valid[:, :, :1]
        self._valid = np.concatenate([is_real, suite.valid], 2)[self._owners, self._branches]

    def _joined(self, past: np.ndarray, future: np.ndarray, branches: np.ndarray) -> np.ndarray:
        return np.concatenate([past[self._owners], future[self._owners, branches]], 1)

    def _revealed(self, now: int) -> Arrays:
        """What a privileged model reads: this step, and the moves of the expert and the no-op."""
        suite, start, ahead = self._suite, self._states[:, now], now - self._held + 1
        assert suite.futures is not None
        assert suite.history is not None
        others = suite.reference_branch(), suite.marks(NO_OP).argmax(1)
        rows = self._owners[:, None]
        branches = np.stack([self._branches, *(other[self._owners] for other in others)], 1)
        futures = np.repeat(self._states[:, now + 1, None], 3, 1)
        if ahead >= 0:
            before = suite.futures[rows, branches, ahead - 1] if ahead else suite.history[rows, -1]
            moved = start[:, None] + (suite.futures[rows, branches, ahead] - before)
            is_other = (branches != branches[:, :1]) & suite.valid[rows, branches, ahead]
            futures = np.where(is_other[..., None], moved, futures)
        arrays = {
            "initial": start,
            "futures": futures[:, :, None],
            "valid": np.ones((*branches.shape, 1), bool),
            "actions": np.repeat(self._actions[:, now, None, None], 3, 1),
            "families": np.tile(np.array([OTHER, EXPERT, NO_OP], np.int8), (len(start), 1)),
        }
        for name in ("rewards", "terminated"):
            if (array := getattr(suite, name)) is not None:
                arrays[name] = array[rows, branches, max(ahead, 0), None] * (ahead >= 0)
        return arrays

    def _step(self, states: np.ndarray, visible: np.ndarray, now: int) -> Arrays:
        """The [R, D] `future` after step `now` of [R, T + H, D] states, and any `terminated`."""
        steps = np.arange(now + 1 - self._held, now + 1)
        exists, steps = (steps >= 0)[None, :, None], np.maximum(steps, 0)
        shown = visible[:, steps] & exists
        arrays = {
            "history": np.where(shown, states[:, steps], 0),
            "visible": shown,
            "past_actions": self._actions[:, steps[:-1]] * exists[:, :-1],
            "actions": self._actions[:, now, None, None],
            "valid": np.ones((len(states), 1, 1), bool),
        }
        model = self._setup.capabilities
        arrays |= self._revealed(now) if model.privileged else {}
        whole = Suite(self._suite.task, self._suite.contexts.take(self._owners), **arrays)
        seeds = self._seeds + np.uint32((now + 1) * _SEED_STRIDE % 2**32)
        # Only a compiled model with no limit is given more contexts than its batch has.
        size = len(whole) if model.compiled and not model.batch_limit else len(self._suite)
        answers = [
            self._make_caller(self._setup, whole.take(rows)).futures(seeds=seeds[rows])
            for rows in (slice(first, first + size) for first in range(0, len(whole), size))
        ]
        return {
            name: np.concatenate([np.asarray(answer[name])[:, 0, 0, 0] for answer in answers])
            for name in ("future", "terminated")
            if name in answers[0]
        }

    def _outputs(self, name: str, answers: list[Arrays], valid: np.ndarray) -> Arrays:
        """[N, S, K, steps, ...] arrays, which are zero where there is no true step."""
        outputs = {}
        for kind in answers[0]:
            array = np.stack([answer[kind] for answer in answers], 1)
            array[~valid] = 0
            key = name if kind == "future" else f"{name}_{kind}"
            outputs[key] = array.reshape(*self._shape, *array.shape[1:])
        return outputs

    def teacher_forced(self) -> Arrays:
        """`forced`: each of a window's T - 1 + H steps, predicted from the true steps before it."""
        steps = range(self._valid.shape[1])
        answers = [self._step(self._states, self._visible, now) for now in steps]
        return self._outputs("forced", answers, self._valid)

    def pinned(self) -> Arrays:
        """`pinned`: a rollout in which fixed entities and globals are set to the truth."""
        states, visible, answers = self._states.copy(), self._visible.copy(), []
        is_pinned = pinned_columns(self._suite.task.layout, states[:, self._held])
        visible[:, self._held :] |= ~is_pinned[:, None]
        steps = range(self._held - 1, self._held - 1 + HORIZONS[-1])
        for now in steps:
            answer = self._step(states, visible, now)
            answers.append(answer)
            # A context whose answer is not finite fails in scoring. Until then it must do no harm.
            is_own = ~is_pinned & np.isfinite(answer["future"])
            states[:, now + 1] = np.where(is_own, answer["future"], states[:, now + 1])
        return self._outputs("pinned", answers, self._valid[:, steps])
