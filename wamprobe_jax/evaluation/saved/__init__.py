"""Scores saved predictions through the one evaluator, with no model."""

import contextlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.execution import Progress
from wamprobe_jax.evaluation.loading import load_readouts
from wamprobe_jax.evaluation.run import run_jobs
from wamprobe_jax.evaluation.saved.from_arrays import array_job
from wamprobe_jax.evaluation.saved.from_run import run_jobs_of
from wamprobe_jax.runtime.config import Selection, resolve
from wamprobe_jax.runtime.hosts import ALONE, Hosts
from wamprobe_jax.runtime.result import Result
from wamprobe_jax.storage import prediction_files, saved_predictions, user_arrays
from wamprobe_jax.storage.summary_types import Summary

log = logging.getLogger(__name__)


def _run_predictions(path: Path) -> Path | None:
    """The `predictions/` folder of the run at this path, or None if it is no run."""
    folders = (path, path / "predictions")
    root = next((f for f in folders if (f / saved_predictions.MANIFEST).is_file()), None)
    if root is None and any((f / "run_metadata.json").exists() for f in (path, path.parent)):
        if path.is_file():
            return None
        raise InputError(
            f"{path} has no whole set of predictions. Finish the run, with --save-predictions."
        )
    return root


def _model_name(path: Path) -> str:
    """The default name of the model whose predictions are at this path.

    >>> [_model_name(Path(text)) for text in ("a/mine.npz", "a/v1.5", "mine/predictions")]
    ['mine', 'v1.5', 'mine']
    """
    path = path.resolve()
    name = path.stem if path.suffix.lower() in prediction_files.SUFFIXES else path.name
    return (path.parent.name if name == "predictions" else "") or name


def _warn_of_repeats(path: Path, arrays: Mapping[str, user_arrays.Rows]) -> None:
    """Warn if a folder's files seem to hold the same contexts.

    A file for each seed looks like a file for each share of the contexts, unless ids tell.
    """
    files = prediction_files.shards_in(path)
    if len(files) < 2 or "truth" not in arrays or arrays.keys() & {"context_ids", "truth_ids"}:
        return
    size, rest = divmod(arrays["truth"].shape[0], len(files))
    ends = np.array([0, size - 1])
    if not rest and np.array_equal(arrays["truth"][ends], arrays["truth"][ends + size]):
        log.warning(
            "The files in %s seem to repeat one truth. They are joined as separate contexts, "
            "which makes intervals too narrow. If they are training seeds, give `compare` the "
            "quoted pattern '%s'.",
            path,
            path / f"*{files[0].suffix}",
        )


def score_predictions(
    predictions: Path | Mapping[str, Any],
    *,
    benchmark: Any = None,
    name: str | None = None,
    future: str | None = None,
    readouts: Mapping[str, Any] | None = None,
    needs_folder: bool = False,
    progress: Progress | None = None,
    hosts: Hosts = ALONE,
    **options: Any,
) -> Result[Summary]:
    """Score a run's predictions, files of arrays, or arrays. `options` are keys of the config."""
    options = {key: value for key, value in options.items() if value is not None}
    root = _run_predictions(predictions) if isinstance(predictions, Path) else None
    selecting = sorted(options.keys() & Selection.model_fields.keys() - {"seed"})
    if selecting and benchmark is None:
        raise InputError(f"{', '.join(selecting)} select from a --benchmark, and none is given.")
    output = options.get("output")
    if root and output and root.resolve().is_relative_to(Path(output).resolve()):
        raise InputError(f"The output {output} holds the predictions. Choose another folder.")

    with contextlib.ExitStack() as stack:
        if root is not None:
            if benchmark or name or future:
                raise InputError("A run's predictions already name their benchmark and models.")
            manifest = saved_predictions.read_manifest(root)
            config = resolve(**{**saved_predictions.settings_of(manifest), **options})
            jobs = run_jobs_of(root, manifest, config, load_readouts(config, readouts or {}))
        else:
            config = resolve(benchmark=benchmark, **options)
            if isinstance(predictions, Path):
                arrays = stack.enter_context(prediction_files.open_arrays(predictions))
                _warn_of_repeats(predictions, arrays)
                name = name or _model_name(predictions)
            else:
                arrays = user_arrays.in_memory(predictions)
            truth = None if benchmark is None else load_benchmark(config.benchmark[0])
            readers = load_readouts(config, readouts or {})
            name, from_file = name or "model", isinstance(predictions, Path)
            jobs = [array_job(arrays, truth, name, future, config, readers, from_file=from_file)]
        if benchmark is None:
            config = config.model_copy(update={"benchmark": ()})
        return run_jobs(config, jobs, needs_folder=needs_folder, progress=progress, hosts=hosts)
