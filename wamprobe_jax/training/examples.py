"""A benchmark's training split as arrays of examples, one set for each layout."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.suite import Benchmark, BenchmarkInfo, Suite
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.models.learned.base import Architecture, StateArchitecture
from wamprobe_jax.models.learned.coding import Branch, Coder, Scales
from wamprobe_jax.models.learned.heads import HEADS, Targets, head_scales
from wamprobe_jax.models.learned.model import Domain
from wamprobe_jax.models.learned.scales import action_scales, state_scales, usual_state
from wamprobe_jax.models.learned.video import Clip, VideoPredictor
from wamprobe_jax.runtime.config import BenchmarkConfig
from wamprobe_jax.storage.documents import checked

log = logging.getLogger(__name__)
MAX_BYTES = 4 * 10**9
_BUILD_LIBERO = (
    "libero-cf-mini ships with test contexts only. With LIBERO set up "
    "(docs/reference/libero.md), run\n"
    "  wamprobe-jax benchmark build --config configs/benchmarks/libero_cf_mini_train.yaml "
    "--output data/libero-train\n"
    "and train with --benchmark data/libero-train. That checkpoint runs on libero-cf-mini."
)


class Examples(NamedTuple):
    """The training data of one domain, and the scales that were measured on it."""

    domain: Domain
    arrays: Branch | Clip
    scales: Scales
    targets: Targets


def _training_part(suite: Suite) -> Suite | Benchmark:
    """The suite's training contexts, or if it has none the benchmark that it came from."""
    rows = np.flatnonzero(suite.contexts.splits == "train")
    if len(rows):
        return suite.take(rows)
    remedy = 'Make one with wp.suite(..., split="train"), or name its contexts\' splits "train".'
    if suite.origin is None or not suite.origin.info.has_training_split:
        raise InputError(f"The suite has no training contexts. {remedy}")
    log.warning(
        "The suite is held out, so this trains on the training split of %s.", suite.origin.info.name
    )
    return suite.origin


def training_split(config: BenchmarkConfig, contexts: int, *, exact: bool) -> Benchmark:
    """Load `contexts` training contexts, or without `exact` at most that many.

    Whatever split the config names, only `train` is read.
    """
    if config.source == "libero-cf-mini":
        raise InputError(_BUILD_LIBERO)
    if isinstance(config.built, Suite):
        config = config.model_copy(update={"built": _training_part(config.built)})
    try:
        return load_benchmark(config.for_training(contexts, exact=exact))
    except InputError as error:
        if not str(error).startswith("Unknown split"):
            raise
        raise InputError(
            f"{config.source} has no training split. Build one with `wamprobe-jax benchmark build "
            "--split train`."
        ) from error


def fitted_to(architecture: Architecture, info: BenchmarkInfo) -> Architecture:
    """The architecture with its camera chosen. Raises if it cannot learn from this data."""
    needed = ["actions"]
    if isinstance(architecture, VideoPredictor):
        if not info.cameras:
            raise InputError(f"{info.name} has no frames. Build it with --frames images.")
        camera = architecture.camera or next(iter(info.cameras))
        if camera not in info.cameras:
            raise unknown_name("camera", camera, info.cameras)
        frames = info.horizon // architecture.actions_per_frame
        if not frames:
            raise InputError(f"actions_per_frame is above the horizon of {info.horizon} steps.")
        branch_bytes = (frames + 1) * 3 * architecture.resolution**2
        architecture = architecture.model_copy(update={"camera": camera})
    else:
        if info.cameras and "futures" not in info.holds:
            raise InputError(f"{info.name} has frames and no states. Give --architecture video.")
        needed += ["history", "futures"]
        width = max(3 * task.layout.size + task.layout.action.size for task in info.tasks)
        branch_bytes = 4 * (info.history + info.horizon) * width
    if missing := [name for name in needed if name not in info.holds]:
        raise InputError(f"{info.name} has no {' or '.join(missing)} to train on.")
    if info.contexts > (most := MAX_BYTES // (info.branches * branch_bytes)):
        raise InputError(
            f"Training holds its examples in memory, up to {MAX_BYTES // 10**9} GB. "
            f"Use --max-contexts {most} or fewer."
        )
    return architecture


def _trajectories(suite: Suite) -> tuple[np.ndarray, ...]:
    """States, visibility, actions and validity of each present branch, after its history."""
    valid = np.asarray(suite.valid)
    present, history = valid[:, :, 0], np.asarray(suite.history)
    valid, actions = valid[present], np.asarray(suite.actions)[present]
    futures = np.asarray(suite.futures)[present]
    visible = np.ones(history.shape, bool) if suite.visible is None else suite.visible
    no_actions = np.zeros((len(suite), history.shape[1] - 1, actions.shape[2]), np.float32)
    past = no_actions if suite.past_actions is None else suite.past_actions
    pairs = (
        (history, futures),
        (visible, np.broadcast_to(valid[..., None], futures.shape)),
        (past, actions * valid[..., None]),
    )
    owners = np.nonzero(present)[0]
    return *(np.concatenate([np.asarray(a)[owners], b], 1) for a, b in pairs), valid


def _clips(suite: Suite, video: VideoPredictor) -> tuple[np.ndarray, ...]:
    """The arrays of a `Clip` for each branch that has a first frame."""
    assert video.camera is not None
    size, stride = (video.resolution,) * 2, video.actions_per_frame
    valid = np.asarray(suite.valid)
    steps, present = range(stride, valid.shape[2] + 1, stride), valid[:, :, stride - 1]
    starts = np.asarray(suite.history_frames(video.camera, size))[np.nonzero(present)[0], -1]
    frames = np.asarray(suite.future_frames(video.camera, size, steps))[present]
    actions = (np.asarray(suite.actions) * valid[..., None])[present, : steps[-1]]
    return starts, frames, actions, valid[present][:, stride - 1 :: stride]


def heads_of(info: BenchmarkInfo) -> tuple[str, ...]:
    """Which of rewards and ends the benchmark holds, so that a head can learn them."""
    return tuple(name for name in HEADS if name in info.holds)


def _targets(suite: Suite, heads: tuple[str, ...], stride: int) -> Targets:
    """For the branches that have a first frame, sums over the `stride` steps of each frame."""
    valid = np.asarray(suite.valid)
    count, present = valid.shape[2] // stride, valid[:, :, stride - 1]

    def by_frame(array: np.ndarray) -> np.ndarray:
        steps = np.where(valid, array, 0)[present, : count * stride]
        return steps.reshape(len(steps), count, stride).sum(2, dtype=np.float32)

    return Targets({name: by_frame(getattr(suite, name)) for name in heads}, by_frame(valid) > 0)


def _state_examples(domain: Domain, arrays: Any, hide_action: bool) -> tuple[Branch, Scales]:
    states, visible, actions, valid = arrays
    layout, horizon = domain.layout, valid.shape[1]
    scales = {"usual_state": usual_state(layout, states[:, -horizon], visible[:, -horizon])}
    beliefs = jax.jit(jax.vmap(Coder(layout, scales).track))(states, visible)
    branches = Branch(jax.device_get(beliefs), actions, valid)
    scales |= action_scales(layout.action, actions[:, -horizon:][valid], hide_action=hide_action)
    return branches, scales | state_scales(layout, branches)


def _video_examples(domain: Domain, arrays: Any, hide_action: bool) -> tuple[Clip, Scales]:
    clips = Clip(*arrays)
    taken = np.repeat(clips.valid, clips.actions.shape[1] // clips.valid.shape[1], axis=1)
    actions = np.asarray(clips.actions)[taken]
    return clips, action_scales(domain.layout.action, actions, hide_action=hide_action)


def gather(
    benchmark: Benchmark,
    architecture: Architecture,
    *,
    hide_action: bool,
    progress: Callable[[int], None],
) -> list[Examples]:
    """Read a benchmark into memory as training examples.

    Tasks that share a layout and a control rate share examples. `progress` gets contexts.
    """
    names: dict[Domain, dict[str, None]] = {}
    pieces: dict[Domain, list[tuple[tuple[np.ndarray, ...], Targets]]] = {}
    video, done = architecture if isinstance(architecture, VideoPredictor) else None, 0
    for suite in benchmark.chunks():
        key = Domain(suite.task.layout, suite.task.control_rate, ())
        names.setdefault(key, {})[suite.task.name] = None
        chunk_arrays = _clips(suite, video) if video else _trajectories(suite)
        targets = _targets(suite, heads_of(benchmark.info), video.actions_per_frame if video else 1)
        pieces.setdefault(key, []).append((chunk_arrays, targets))
        done += len(suite)
        progress(done)
    examples = []
    for key, tasks in names.items():
        arrays, targets = jax.tree.map(lambda *parts: np.concatenate(parts), *pieces.pop(key))
        if not len(arrays[0]):
            raise InputError(f"The training split has no valid branch of {', '.join(tasks)}.")
        # As it will be read back: a bound of 1 and one of 1.0 hash differently.
        domain = checked(Domain, {**dataclasses.asdict(key), "tasks": tuple(tasks)}, "The layout")
        coded, scales = (_video_examples if video else _state_examples)(domain, arrays, hide_action)
        if isinstance(architecture, StateArchitecture) and isinstance(coded, Branch):
            scales |= architecture.extra_scales(Coder(domain.layout, scales), coded)
        examples.append(Examples(domain, coded, scales | head_scales(targets), targets))
    return examples
