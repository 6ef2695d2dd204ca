"""Decides, by their size, whether a run saves its predictions and its per-branch rows."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from wamprobe_jax.core.recheck import announce
from wamprobe_jax.evaluation.jobs import EvaluatedModel, Job
from wamprobe_jax.evaluation.needs import EXTRA_CALLS
from wamprobe_jax.evaluation.predict.outputs import has_samples
from wamprobe_jax.runtime.config import RunConfig
from wamprobe_jax.storage.saved_predictions import MANIFEST

log = logging.getLogger(__name__)
MAX_SAVED_BYTES = 10**9
"""Past this size, predictions are saved only on request."""
MAX_SAVED_BRANCHES = 200_000
"""Past this many contexts times branches, writing rows takes longer than scoring them."""
_ON_REQUEST = "saved and cached only with --save-predictions (save_predictions=True)."
_FLOAT = 4
_PREDICTED = ("future", "variance", "own_future", "forced", "pinned", *EXTRA_CALLS)
_TRUE = ("true_future", "true_changed", "executed_frames", "last_frame")
_OF_ONE_BRANCH = ("proposal", "own_future", "executed", "last_frame")


class Saving(NamedTuple):
    """What a run writes beside its scores."""

    predictions: bool
    branches: bool
    notes: list[str]
    """What is left out because of its size, and how to get it."""


def _are_live(jobs: Sequence[Job]) -> bool:
    """Whether the run calls models, and does not score saved predictions."""
    return all(evaluated.model for job in jobs for evaluated in job.evaluated_models)


def _model_bytes(evaluated: EvaluatedModel) -> int:
    """The size of one model's outputs for one context. Predicted pixels count as floats."""
    setup = max(evaluated.plan.setups.values(), key=lambda other: other.task.layout.size)
    frame = state = setup.task.layout.size
    if setup.future == "pixels":
        frame = 3 * math.prod(setup.predicted_camera[1])
    elif setup.future == "latents":
        frame = setup.latent_size
    true_frame = frame if setup.future == "pixels" else _FLOAT * frame
    total = 0
    for name in evaluated.plan.outputs:
        if name in _PREDICTED:
            size = _FLOAT * frame
        elif name in _TRUE:
            size = true_frame
        elif name.endswith("decoded") or name == "executed":
            size = _FLOAT * state
        else:
            size = _FLOAT
        samples = setup.samples if has_samples(name) else 1
        branches = 1 if name.startswith(_OF_ONE_BRANCH) else setup.info.branches
        frames = {"last_frame": 1, "short": len(setup.steps) // 2}
        frames["forced"] = setup.info.history - 1 + len(setup.steps)
        total += size * samples * branches * frames.get(name, len(setup.steps))
    return total


def saved_bytes(jobs: Sequence[Job]) -> int:
    """About how large a run's `predictions/` folder would be, before compression."""
    total = 0
    for job in jobs:
        info = job.benchmark.info
        step = max(task.layout.size + task.layout.action.size for task in info.tasks)
        truth = _FLOAT * step * (info.branches * info.horizon + info.history)
        total += info.contexts * (truth + sum(map(_model_bytes, job.evaluated_models)))
    return total


def decide_saving(config: RunConfig, jobs: Sequence[Job], *, has_folder: bool) -> Saving:
    """Decide what a run saves: the config's choice, or else all that is small enough."""
    infos = (job.benchmark.info for job in jobs)
    has_few_rows = all(info.contexts * info.branches <= MAX_SAVED_BRANCHES for info in infos)
    many, notes = f"Past {MAX_SAVED_BRANCHES:,} contexts times branches,", []
    if config.save_branches is None and not has_few_rows and has_folder:
        notes.append(
            f"{many} per-branch rows are written only with --save-branches (save_branches=True)."
        )
    branches = has_few_rows if config.save_branches is None else config.save_branches
    is_live = _are_live(jobs)
    if not is_live or config.save_predictions is not None or not (has_folder or config.cache):
        return Saving(is_live and bool(config.save_predictions), branches, notes)
    size = saved_bytes(jobs)
    amount = f"The predictions take up to about {size / 1e9:,.1f} GB"
    if config.max_seconds is not None or config.stop_when:
        if size > MAX_SAVED_BYTES:
            log.warning("%s. They are saved, since a run that may stop resumes so.", amount)
    elif size > MAX_SAVED_BYTES:
        notes.append(f"{amount}. Past {MAX_SAVED_BYTES / 1e9:g} GB, they are {_ON_REQUEST}")
        # Now, while stopping a long run to add the flag costs little.
        log.warning("%s", notes[-1])
        return Saving(False, branches, notes)
    elif not has_few_rows:
        return Saving(False, branches, [*notes, f"{many} predictions are {_ON_REQUEST}"])
    return Saving(True, branches, notes)


def saving_in(
    folder: Path | None, saving: Saving, config: RunConfig, jobs: Sequence[Job]
) -> Saving:
    """The choice for this folder, where an earlier attempt's predictions are kept up to date.

    Otherwise a whole set would stay unchecked beside newer scores, and a part would not resume.
    """
    if folder is None or saving.predictions or config.overwrite or not _are_live(jobs):
        return saving
    root = folder / "predictions"
    is_begun = config.save_predictions is None and any(root.glob("*/*/part-*.npz"))
    if not (is_begun or (root / MANIFEST).exists()):
        return saving
    announce(f"{folder} already holds predictions, so they are checked and saved after all.")
    return Saving(True, saving.branches, [note for note in saving.notes if _ON_REQUEST not in note])
