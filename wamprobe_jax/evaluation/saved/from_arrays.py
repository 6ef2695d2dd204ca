"""The job that scores a user's arrays, against their own truth or against a benchmark."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.model import Capabilities
from wamprobe_jax.core.suite import Array, Benchmark, BenchmarkInfo, Suite
from wamprobe_jax.evaluation.config import RunConfig
from wamprobe_jax.evaluation.jobs import Entrant, Job, plan_for
from wamprobe_jax.evaluation.needs import Situation
from wamprobe_jax.evaluation.outputs import Answers, Failure, Outputs, Source, assemble
from wamprobe_jax.evaluation.plan import Plan
from wamprobe_jax.evaluation.saved import array_checks
from wamprobe_jax.evaluation.saved.array_benchmark import (
    ArrayBenchmark,
    known,
    moved,
    moved_scores,
    origins,
)
from wamprobe_jax.features.readouts import Readouts
from wamprobe_jax.storage.user_arrays import Rows

log = logging.getLogger(__name__)
_TEXT = ("context_ids", "truth_ids", "episodes", "families")
_MISSING = Failure("missing", "The predictions have no row with this id.")


class _Index:
    """Finds rows by id."""

    def __init__(self, ids: np.ndarray) -> None:
        self._order = np.argsort(ids)
        self._sorted = ids[self._order]

    def find(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of `ids` are there, and at which rows."""
        nearest = np.minimum(np.searchsorted(self._sorted, ids), len(self._sorted) - 1)
        found = np.flatnonzero(self._sorted[nearest] == ids)
        return found, self._order[nearest[found]]


@dataclass
class _ArrayOutputs(Source):
    plan: Plan
    arrays: Mapping[str, Rows]
    predicted_rows: _Index
    truth_rows: _Index
    branch_order: np.ndarray | slice
    pixel_range: array_checks.PixelRange
    own_truth: bool
    checked_axes: bool = False

    def _frames(self, frames: np.ndarray) -> np.ndarray:
        low, high = self.pixel_range
        return (
            frames if frames.dtype == np.uint8 else (frames.astype(np.float32) - low) / (high - low)
        )

    def _predicted(self, name: str, rows: np.ndarray, rank: int) -> np.ndarray:
        """With a sample axis, the benchmark's order of branches, and no frame for step 0."""
        values, situation = self.arrays[name][rows], self.plan.situation
        values = (values if values.ndim == rank else values[:, None])[:, :, self.branch_order]
        values = values if rank == 3 else values[:, :, :, -len(situation.steps) :]
        return np.broadcast_to(values, (len(rows), situation.samples, *values.shape[2:]))

    def _check_same_suite(self, suite: Suite, rows: np.ndarray) -> None:
        """Generated ids repeat from seed to seed, so the inputs must match too."""
        for name in ("actions", "initial"):
            if name in self.arrays and getattr(suite, name) is not None:
                given, real = self.arrays[name][rows], np.asarray(getattr(suite, name))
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
        """With as many branches as steps, the shapes cannot tell."""
        self.checked_axes = True
        if truth.shape[1] == truth.shape[2] > 1:
            said, true = future[:16, 0].astype(np.float32), np.asarray(truth[:16], np.float32)
            if np.abs(said.swapaxes(1, 2) - true).mean() < np.abs(said - true).mean() / 2:
                log.warning("predicted fits the truth far better with its K and H axes swapped.")

    def _outputs(self, suite: Suite, rows: np.ndarray) -> Outputs:
        situation, arrays, ids = self.plan.situation, self.arrays, suite.contexts.ids
        is_pixels, truth_rows = situation.future == "pixels", self.truth_rows.find(ids)[1]
        future, outputs = self._predicted("predicted", rows, 7 if is_pixels else 5), {}
        truth: Array = arrays["truth"][truth_rows] if "truth" in arrays else None
        if not self.own_truth:
            self._check_same_suite(suite, rows)
            if truth is not None:
                truth = truth[:, self.branch_order, -len(situation.steps) :]
        valid = np.asarray(suite.valid)[:, :, np.array(situation.steps) - 1]
        if is_pixels and truth is None:
            camera, size = next(iter(situation.cameras.items()))
            outputs["true_future"] = suite.future_frames(camera, size, situation.steps)
            outputs["last_frame"] = suite.history_frames(camera, size)[:, -1]
        elif is_pixels:
            outputs["true_future"] = known("truth", self._frames(truth), valid, ids)
            if "initial" in arrays:
                outputs["last_frame"] = self._frames(arrays["initial"][truth_rows])
        origin = np.zeros(0) if is_pixels or truth is None else origins(truth, valid)
        if situation.future == "latents":
            outputs["true_future"] = known("truth", moved(truth, origin), valid, ids)
        outputs["future"] = self._frames(future) if is_pixels else moved(future, origin)
        if "variance" in arrays:
            outputs["variance"] = self._predicted("variance", rows, future.ndim).astype(np.float32)
        if "scores" in arrays:
            outputs["scores"] = moved_scores(self._predicted("scores", rows, 3), valid)
        if truth is not None and not self.checked_axes:
            self._warn_of_swapped_axes(future, truth)
        return outputs

    def answers(self, suite: Suite, count: int) -> Answers:
        found, rows = self.predicted_rows.find(suite.contexts.ids)
        failures = dict.fromkeys(np.setdiff1d(np.arange(count), found).tolist(), _MISSING)
        pieces = [(found, self._outputs(suite.take(found), rows))] if len(found) else []
        return assemble(pieces, len(suite), failures)


def _steps(arrays: Mapping[str, Rows], info: BenchmarkInfo) -> tuple[int, ...]:
    if "steps" not in arrays:
        return tuple(range(1, info.horizon + 1))
    steps = arrays["steps"].whole()
    is_rising = steps.ndim == 1 and steps.dtype.kind in "iu" and (steps[1:] > steps[:-1]).all()
    if not is_rising or steps[0] < 0 or not 1 <= steps[-1] <= info.horizon:
        raise InputError(f"steps must be rising whole numbers from 0 to {info.horizon}.")
    return tuple(steps.tolist())


def _branch_order(arrays: Mapping[str, Rows], branches: int) -> np.ndarray | slice:
    if "branch_ids" not in arrays:
        return slice(None)
    ids = arrays["branch_ids"].whole()
    if ids.shape != (branches,) or not np.array_equal(np.sort(ids), np.arange(branches)):
        raise InputError(f"branch_ids must be the numbers 0 to {branches - 1}, in any order.")
    return np.argsort(ids)


def _check_names(arrays: Mapping[str, Rows], future: str, *, own_truth: bool) -> None:
    needed = ["predicted", *(["truth"] if own_truth or future == "latents" else [])]
    needed += [] if own_truth else ["context_ids"]
    if missing := [name for name in needed if name not in arrays]:
        hint = " Or name the --benchmark that holds the truth." if missing == ["truth"] else ""
        raise InputError(
            f"The predictions lack {' and '.join(missing)}: they hold {list(arrays)}.{hint}"
        )
    usable = {*needed, "scores", "variance", "branch_ids", "steps", "actions"}
    usable |= {"initial"} if future == "states" else set()
    if unusable := ["steps"] * ("steps" in arrays) if own_truth else sorted(arrays.keys() - usable):
        case = "without" if own_truth else "with"
        raise InputError(f"{', '.join(unusable)} cannot be used {case} --benchmark.")
    for name, rows in arrays.items():
        if name not in _TEXT and rows.dtype.kind in "US":
            raise InputError(f"{name} must hold numbers, not text.")


def _samples(arrays: Mapping[str, Rows], axes: dict[str, int | None]) -> int:
    """Check the arrays that the model made, and count their samples."""
    predicted = arrays["predicted"].shape
    samples = predicted[1] if len(predicted) == len(axes) + 1 else 1
    with_samples = {"N": axes["N"], "S": samples, **axes}
    array_checks.check_shape(
        "predicted", predicted, with_samples if len(predicted) > len(axes) else axes
    )
    if "variance" in arrays and arrays["variance"].shape != predicted:
        raise InputError(
            f"variance must be {predicted}, as predicted is, not {arrays['variance'].shape}."
        )
    if "scores" in arrays:
        names = "NSK" if len(shape := arrays["scores"].shape) == 3 else "NK"
        array_checks.check_shape("scores", shape, {name: with_samples[name] for name in names})
    return samples


def array_job(
    arrays: Mapping[str, Rows],
    benchmark: Benchmark | None,
    name: str,
    future: str | None,
    config: RunConfig,
    readouts: Readouts,
) -> Job:
    own_truth, rank = (
        benchmark is None,
        len(arrays["predicted"].shape) if "predicted" in arrays else 0,
    )
    future = future or ("pixels" if rank >= 6 else "states")
    if future not in ("states", "pixels", "latents"):
        raise unknown_name("future", future, ("states", "pixels", "latents"))
    _check_names(arrays, future, own_truth=own_truth)
    frames = {key: arrays[key] for key in ("predicted", "truth", "initial") if key in arrays}
    for key, rows in frames.items() if future == "pixels" else ():
        if len(rows.shape) >= 4:
            array_checks.check_channels_last(key, rows.shape)
    benchmark = benchmark or ArrayBenchmark.of(arrays, future)
    info, predicted = benchmark.info, arrays["predicted"].shape
    steps = _steps(arrays, info)

    tail: dict[str, int | None] = {"D": info.tasks[0].layout.size}
    if future == "pixels":
        sizes = arrays["truth"].shape[3:] if own_truth else (None, None, 3)
        tail = dict(zip(("height", "width", "channels"), sizes, strict=True))
    elif future == "latents":
        tail = {"D": arrays["truth"].shape[-1]}
    count = arrays["context_ids"].shape[0] if "context_ids" in arrays else info.contexts
    axes = {"N": count, "K": info.branches, "H": len(steps), **tail}
    samples = _samples(arrays, axes)
    if future == "latents" and not own_truth:
        array_checks.check_shape("truth", arrays["truth"].shape, axes)
    if len({task.layout.size for task in info.tasks}) > 1 and future == "states":
        raise InputError(
            f"The tasks of {info.name} differ in state size, so one array cannot hold them."
        )

    truth_ids = benchmark.ids if isinstance(benchmark, ArrayBenchmark) else None
    ids = (
        array_checks.unique_ids("context_ids", arrays["context_ids"])
        if "context_ids" in arrays
        else truth_ids
    )
    assert ids is not None
    if truth_ids is not None and len(unknown := np.setdiff1d(ids, truth_ids)):
        raise InputError(f"context_ids has ids that the truth lacks: {unknown[:5].tolist()}.")
    if "generator" in info.recipe and not arrays.keys() & {"actions", "initial"}:
        log.warning("With no saved `actions`, nothing checks that --seed is that of the export.")
    if len(ids) > info.contexts:
        log.warning("Only %d of the %d predictions are selected.", info.contexts, len(ids))
    capabilities = Capabilities(
        name,
        future,  # type: ignore[arg-type]
        inputs=(),
        resolution=(predicted[-3], predicted[-2]) if future == "pixels" else None,
        scores_actions="scores" in arrays,
        gives_variance="variance" in arrays,
        stochastic=samples > 1,
    )
    has_start = future == "pixels" and ("initial" in arrays or not own_truth)
    shown, outputs = tuple(step for step in steps if step), ("last_frame",) * has_start
    situation = Situation(
        info, info.tasks[0], capabilities, shown, samples, readouts, saved=outputs
    )
    plan = plan_for(config, situation)
    source = _ArrayOutputs(
        plan,
        arrays,
        _Index(ids),
        _Index(ids if truth_ids is None else truth_ids),
        _branch_order(arrays, info.branches),
        array_checks.common_pixel_range(frames) if future == "pixels" else (0, 1),
        own_truth,
    )
    own = (
        arrays.keys() - {"truth", "initial", "actions", "returns", "valid"} if own_truth else arrays
    )
    key = digest({name: arrays[name].digest() for name in own})
    return Job(benchmark, (Entrant(plan, key, key, saved=lambda: source),))
