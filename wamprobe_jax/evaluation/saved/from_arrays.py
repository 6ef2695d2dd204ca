"""The job that scores a user's arrays, against their own truth or against a benchmark."""

import dataclasses
import functools
import logging
from collections.abc import Mapping

import numpy as np

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.model import Capabilities
from wamprobe_jax.core.rows import RowIndex
from wamprobe_jax.core.suite import Benchmark, BenchmarkInfo
from wamprobe_jax.evaluation.jobs import EvaluatedModel, Job, plan_for
from wamprobe_jax.evaluation.needs import ModelSetup
from wamprobe_jax.evaluation.saved import array_checks, episode_arrays
from wamprobe_jax.evaluation.saved.array_benchmark import (
    TRUTH_SIDE,
    ArrayBenchmark,
    check_shapes,
    may_move,
)
from wamprobe_jax.evaluation.saved.array_outputs import STEP_OUTPUTS, ArrayOutputs
from wamprobe_jax.evaluation.saved.truth_hashes import plain_id_hashes, truth_hashes
from wamprobe_jax.features.readouts import Readouts
from wamprobe_jax.runtime.config import RunConfig
from wamprobe_jax.storage.user_arrays import EPISODE_NAMES, Rows

log = logging.getLogger(__name__)
_TEXT = ("context_ids", "truth_ids", "episodes", "families")


def _steps(arrays: Mapping[str, Rows], info: BenchmarkInfo) -> tuple[int, ...]:
    """The step that each predicted frame shows."""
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
    """Refuse arrays that lack a needed name, or have one that cannot be used here."""
    needed = ["predicted", *(["truth"] if own_truth or future == "latents" else [])]
    needed += [] if own_truth else ["context_ids"]
    if missing := [name for name in needed if name not in arrays]:
        hint = "Save the arrays under these names, as in np.savez(path, predicted=..., truth=...)."
        if missing == ["truth"]:
            hint = "Add it, or name the benchmark that holds it with `score --benchmark`."
        elif missing == ["context_ids"]:
            hint = "They say which of the benchmark's contexts each row is for."
        listed = f": they hold {', '.join(arrays)}" if arrays else ""
        raise InputError(f"The predictions lack {' and '.join(missing)}{listed}. {hint}")
    usable = {*needed, "scores", "variance", "branch_ids", "steps", "actions", *EPISODE_NAMES}
    usable |= {"initial"} if future == "states" else set()
    unusable = sorted(arrays.keys() & {"steps"} if own_truth else arrays.keys() - usable)
    if unusable:
        case = "without" if own_truth else "with"
        raise InputError(f"{', '.join(unusable)} cannot be used {case} --benchmark.")
    for name, rows in arrays.items():
        if name not in (*_TEXT, *EPISODE_NAMES) and rows.dtype.kind in "US":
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
        shape = arrays["scores"].shape
        names = "NSK" if len(shape) == 3 else "NK"
        array_checks.check_shape("scores", shape, {axis: with_samples[axis] for axis in names})
    return samples


def _axes(
    arrays: Mapping[str, Rows], info: BenchmarkInfo, future: str, frames: int
) -> dict[str, int | None]:
    """The axes of one sample of the predictions."""
    count = arrays["context_ids"].shape[0] if "context_ids" in arrays else info.contexts
    axes: dict[str, int | None] = {"N": count, "K": info.branches, "H": frames}
    if future == "pixels":
        sizes = arrays["truth"].shape[3:] if "truth" in arrays else (None, None, 3)
        return axes | dict(zip(("height", "width", "channels"), sizes, strict=True))
    if future == "latents":
        return axes | {"D": arrays["truth"].shape[-1]}
    if len({task.layout.size for task in info.tasks}) > 1:
        raise InputError(f"The tasks of {info.name} differ in state size: score each apart.")
    return axes | {"D": info.tasks[0].layout.size}


def _indices(arrays: Mapping[str, Rows], benchmark: Benchmark) -> tuple[RowIndex, RowIndex]:
    """The rows of the predictions, and of the `truth` that came with them."""
    info = benchmark.info
    if isinstance(benchmark, ArrayBenchmark):
        ids = truth_ids = benchmark.ids
        if "context_ids" in arrays:
            ids = array_checks.unique_ids("context_ids", arrays["context_ids"])
        if len(unknown := np.setdiff1d(ids, truth_ids)):
            ids = array_checks.spelt_as(ids, truth_ids)
            unknown = np.setdiff1d(ids, truth_ids)
        if len(unknown):
            raise InputError(f"context_ids has ids that the truth lacks: {unknown[:5].tolist()}.")
        return RowIndex(ids), RowIndex(truth_ids)
    ids = array_checks.unique_ids("context_ids", arrays["context_ids"])
    if "generator" in info.recipe and not arrays.keys() & {"actions", "initial"}:
        log.warning("With no saved `actions`, nothing checks that --seed is that of the export.")
    if len(ids) > info.contexts:
        log.warning("Only %d of the %d predictions are selected.", info.contexts, len(ids))
    return RowIndex(ids), RowIndex(ids)


def _own_benchmark(arrays: Mapping[str, Rows], future: str) -> ArrayBenchmark:
    """The benchmark of the truth that came with the predictions.

    Its recipe is what `compare` needs to pair it with another copy of the same truth.
    """
    benchmark = ArrayBenchmark.of(arrays, future)
    hashes = truth_hashes(arrays, benchmark.ids)
    recipe = {"future": future, "arrays": hashes}
    if plain := plain_id_hashes(arrays, benchmark.ids):
        recipe["plain_ids"] = plain
    return dataclasses.replace(benchmark, info=dataclasses.replace(benchmark.info, recipe=recipe))


def array_job(
    arrays: Mapping[str, Rows],
    benchmark: Benchmark | None,
    name: str,
    future: str | None,
    config: RunConfig,
    readouts: Readouts,
    *,
    from_file: bool = False,
) -> Job:
    """Check a user's arrays, and plan their scoring. With no `benchmark`, they hold the truth."""
    own_truth = benchmark is None
    shape = arrays["predicted"].shape if "predicted" in arrays else ()
    future = future or ("pixels" if len(shape) >= 6 else "states")
    if future not in ("states", "pixels", "latents"):
        raise unknown_name("future", future, ("states", "pixels", "latents"))
    _check_names(arrays, future, own_truth=own_truth)
    if future == "latents":
        arrays = array_checks.flat_latents(arrays)
    is_pixels = future == "pixels"
    frames = {key: arrays[key] for key in ("predicted", "truth", "initial") if key in arrays}
    for key, rows in frames.items():
        if is_pixels and len(rows.shape) >= 4:
            array_checks.check_channels_last(key, rows.shape)

    if own_truth:
        check_shapes(arrays, future)
    usable = functools.partial(episode_arrays.usable, from_file=from_file)
    check_truth = episode_arrays.check_truth if own_truth else episode_arrays.refuse_truth
    arrays = usable(arrays, episode_arrays.TRUE_NAMES, check_truth)
    benchmark = benchmark or _own_benchmark(arrays, future)
    info, steps = benchmark.info, _steps(arrays, benchmark.info)
    axes = _axes(arrays, info, future, len(steps))
    samples = _samples(arrays, axes)
    if "truth" in arrays and not own_truth:
        array_checks.check_shape("truth", arrays["truth"].shape, axes)
    shown = tuple(step for step in steps if step)
    check = functools.partial(
        episode_arrays.check_predicted, axes=axes | {"S": samples}, steps=shown
    )
    arrays = usable(arrays, STEP_OUTPUTS, check)
    capabilities = Capabilities(
        name,
        future,  # type: ignore[arg-type]
        inputs=(),
        resolution=(shape[-3], shape[-2]) if is_pixels else None,
        scores_actions="scores" in arrays,
        gives_variance="variance" in arrays,
        stochastic=samples > 1,
        gives_rewards="predicted_rewards" in arrays,
        gives_termination="predicted_terminated" in arrays,
    )
    saved = ("last_frame",) if is_pixels and ("initial" in arrays or not own_truth) else ()
    setup = ModelSetup(info, info.tasks[0], capabilities, shown, samples, readouts, saved=saved)
    if future == "latents":
        setup = dataclasses.replace(setup, latent_size=arrays["truth"].shape[-1])
    plan = plan_for(config, setup)
    is_read = bool(readouts.reward or readouts.tracker) and not is_pixels
    keeps_unmoved = is_read and "truth" in arrays and may_move(arrays["truth"])
    source = ArrayOutputs(
        plan,
        arrays,
        *_indices(arrays, benchmark),
        _branch_order(arrays, info.branches),
        array_checks.common_pixel_range(frames) if is_pixels else (0, 1),
        own_truth,
        keeps_unmoved,
    )
    # The benchmark's identity already covers the truth.
    of_model = arrays.keys() - set(TRUTH_SIDE if own_truth else ())
    key = digest({name: arrays[name].digest() for name in of_model})
    if keeps_unmoved:  # Earlier releases gave readouts moved values: never resume their scores.
        key = digest([key, "unmoved"])
    return Job(benchmark, (EvaluatedModel(plan, key, key, saved=lambda: source),))
