"""A user's arrays as the outputs of a model, batch by batch."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.rows import RowIndex
from wamprobe_jax.core.suite import Array, Suite
from wamprobe_jax.evaluation.plan import Plan
from wamprobe_jax.evaluation.predict.outputs import Answers, Failure, Outputs, Source, assemble
from wamprobe_jax.evaluation.readings import UNMOVED
from wamprobe_jax.evaluation.saved import array_checks
from wamprobe_jax.evaluation.saved.array_benchmark import (
    known,
    moved,
    moved_scores,
    origins,
)
from wamprobe_jax.storage.user_arrays import Rows

log = logging.getLogger(__name__)
STEP_OUTPUTS = {"predicted_rewards": "rewards", "predicted_terminated": "terminated"}
"""A user's [N, K, H] or [N, S, K, H] arrays, and the outputs that they are."""
_MISSING = "The predictions have no row with this id."
_SMALLER_SUITE = " If they were made for fewer contexts, give that number as --contexts."


def _spread(values: np.ndarray) -> np.ndarray:
    """The range of each column. A constant one has no differences to lose."""
    spread = np.ptp(values, 0)
    return np.where(spread > 0, spread, np.inf)


@dataclass
class ArrayOutputs(Source):
    """The Source that reads a model's outputs from a user's arrays."""

    plan: Plan
    arrays: Mapping[str, Rows]
    predicted_rows: RowIndex
    truth_rows: RowIndex
    branch_order: np.ndarray | slice
    pixel_range: array_checks.PixelRange
    own_truth: bool
    keeps_unmoved: bool
    """The user's own functions read values that are scored from an origin."""
    checked_axes: bool = False
    warned_of_rounding: bool = False

    def _frames(self, frames: np.ndarray) -> np.ndarray:
        low, high = self.pixel_range
        return (
            frames if frames.dtype == np.uint8 else (frames.astype(np.float32) - low) / (high - low)
        )

    def _predicted(self, name: str, rows: np.ndarray, rank: int) -> np.ndarray:
        """An array with a sample axis, the benchmark's order of branches, and no step 0."""
        values, setup = self.arrays[name][rows], self.plan.setup
        values = (values if values.ndim == rank else values[:, None])[:, :, self.branch_order]
        values = values if rank == 3 else values[:, :, :, -len(setup.steps) :]
        return np.broadcast_to(values, (len(rows), setup.samples, *values.shape[2:]))

    def _check_same_suite(self, suite: Suite, rows: np.ndarray) -> None:
        """Refuse predictions that were made for other actions or starts.

        Generated ids repeat from seed to seed, so the inputs must match too.
        """
        for name in ("actions", "initial"):
            if name in self.arrays and getattr(suite, name) is not None:
                given, real = self.arrays[name][rows], np.asarray(getattr(suite, name))
                given = given[..., None] if given.ndim == 3 and real.ndim == 4 else given
                array_checks.check_shape(
                    name,
                    given.shape[1:],
                    dict(zip("KHA" if real.ndim == 4 else "D", real.shape[1:], strict=True)),
                )
                given = given[:, self.branch_order] if name == "actions" else given
                if not np.allclose(given, real, rtol=1e-3, atol=1e-4):
                    raise InputError(
                        f"The saved {name} are not the benchmark's, near {suite.contexts.ids[0]}. "
                        "Give the --seed, --split, --branches and --horizon of the export."
                    )

    def _warn_of_swapped_axes(self, future: np.ndarray, truth: np.ndarray) -> None:
        """Warn if the predictions fit far better with K and H swapped.

        With as many branches as steps, the shapes cannot tell.
        """
        self.checked_axes = True
        if truth.shape[1] == truth.shape[2] > 1:
            predicted, true = future[:16, 0].astype(np.float32), np.asarray(truth[:16], np.float32)
            if np.abs(predicted.swapaxes(1, 2) - true).mean() < np.abs(predicted - true).mean() / 2:
                log.warning("predicted fits the truth far better with its K and H axes swapped.")

    def _unmoved(self, given: Outputs, valid: np.ndarray, truth: np.ndarray) -> Outputs:
        """The user's numbers in float32, as a run would give them to the user's functions."""
        true = truth[valid].astype(np.float64)
        rounding = np.abs(true - moved(true, np.zeros(0))).max(0, initial=0)
        if not self.warned_of_rounding and len(true) and (rounding > _spread(true) / 100).any():
            self.warned_of_rounding = True
            log.warning(
                "Your reward or tracker reads float32, which rounds the truth by up to %.2g. If it "
                "needs finer differences, subtract the offset from your arrays.",
                rounding.max(),
            )
        return {UNMOVED + name: moved(array, np.zeros(0)) for name, array in given.items()}

    def _outputs(self, suite: Suite, rows: np.ndarray) -> Outputs:
        """Read these rows of the predictions, in the form that a live model's would have."""
        setup, arrays, ids = self.plan.setup, self.arrays, suite.contexts.ids
        is_pixels, truth_rows = setup.future == "pixels", self.truth_rows.find(ids)[1]
        future, outputs = self._predicted("predicted", rows, 7 if is_pixels else 5), {}
        truth: Array = arrays["truth"][truth_rows] if "truth" in arrays else None
        if not self.own_truth:
            self._check_same_suite(suite, rows)
            if truth is not None:
                truth = truth[:, self.branch_order, -len(setup.steps) :]
        valid = np.asarray(suite.valid)[:, :, setup.frame_indices]
        if is_pixels and truth is None:
            camera, size = setup.predicted_camera
            outputs["true_future"] = suite.future_frames(camera, size, setup.steps)
            outputs["last_frame"] = suite.history_frames(camera, size)[:, -1]
        elif is_pixels:
            outputs["true_future"] = known("truth", self._frames(truth), valid, ids)
            if "initial" in arrays:
                outputs["last_frame"] = self._frames(arrays["initial"][truth_rows])
        origin = np.zeros(0) if is_pixels or truth is None else origins(truth, valid)
        if setup.future == "latents":
            outputs["true_future"] = known("truth", moved(truth, origin), valid, ids)
        outputs["future"] = self._frames(future) if is_pixels else moved(future, origin)
        if self.keeps_unmoved:
            given = {"future": future}
            if setup.future == "latents":
                given["true_future"] = known("truth", truth, valid, ids)
            elif "initial" in arrays:
                given["initial"] = arrays["initial"][truth_rows]
            outputs |= self._unmoved(given, valid, truth)
        if "variance" in arrays:
            outputs["variance"] = self._predicted("variance", rows, future.ndim).astype(np.float32)
        for name in arrays.keys() & STEP_OUTPUTS:
            outputs[STEP_OUTPUTS[name]] = self._predicted(name, rows, 4).astype(np.float32)
        if "scores" in arrays:
            outputs["scores"] = moved_scores(self._predicted("scores", rows, 3), valid)
        if truth is not None and not self.checked_axes:
            self._warn_of_swapped_axes(future, truth)
        return outputs

    def answers(self, suite: Suite, count: int) -> Answers:
        """The outputs for the first `count` contexts. One with no row in the arrays fails."""
        present, rows = self.predicted_rows.find(suite.contexts.ids)
        missing = Failure("missing", _MISSING if self.own_truth else _MISSING + _SMALLER_SUITE)
        failures = dict.fromkeys(np.setdiff1d(np.arange(count), present).tolist(), missing)
        pieces = [(present, self._outputs(suite.take(present), rows))] if len(present) else []
        return assemble(pieces, len(suite), failures)
