"""The Python calls behind `import wamprobe_jax as wp`."""

import dataclasses
import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wamprobe_jax.core import corrections
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.python_calls import python_call
from wamprobe_jax.core.suite import Benchmark, Suite, concatenate
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.kept import Origin
from wamprobe_jax.evaluation.loading import READOUTS
from wamprobe_jax.evaluation.run import run
from wamprobe_jax.evaluation.saved import score_predictions
from wamprobe_jax.runtime.config import Selection, resolve, split_objects
from wamprobe_jax.runtime.result import Result, SummaryType
from wamprobe_jax.storage.documents import checked
from wamprobe_jax.storage.mpc_types import MpcSummary
from wamprobe_jax.storage.summary_types import Summary
from wamprobe_jax.storage.user_arrays import ARRAY_NAMES

if TYPE_CHECKING:
    from wamprobe_jax.comparing.run_comparison import RunComparison
    from wamprobe_jax.comparing.run_pairing import Runs
    from wamprobe_jax.datasets.manifest import Manifest
    from wamprobe_jax.rescoring.run import Paths, Rescored
    from wamprobe_jax.studies.run import StudyResult

log = logging.getLogger(__name__)


def _functions(options: dict[str, Any]) -> dict[str, Any]:
    """Take out the readouts that are given as functions, which a config cannot hold."""
    return {kind: options.pop(kind) for kind in READOUTS if callable(options.get(kind))}


def _with_report(result: Result[SummaryType]) -> Result[SummaryType]:
    """Log a result's failures, and write its report if it has a folder.

    The command prints failures and exits with 4, but a training loop would not notice them.
    """
    for benchmark, models in result.summary["results"].items():
        for name, model in models.items():
            if not model["failures"]:
                continue
            count, first = model["failure_count"], model["failures"][0]["message"]
            log.warning(
                "%s failed on %d contexts of %s. The first: %s", name, count, benchmark, first
            )
    if result.folder is not None:
        from wamprobe_jax.reporting.files import write_reports

        write_reports(result, result.folder, ["html"])
    return result


@python_call
def evaluate(
    model: Any = None, benchmark: Any = None, *, config: str | Path | None = None, **options: Any
) -> Result[Summary]:
    """Evaluate models on benchmarks, as `wamprobe-jax run` does.

    Args:
        model: A model, a built-in's name, a mapping as in a config, or a list of these. The
            default is the six baselines.
        benchmark: A name, a YAML file, a dataset, an environment, a world, a Suite, a mapping as
            in a config, or a list of these. The default is the four toys.
        config: A YAML file, which the other arguments override.
        options: Any key of the config, such as `contexts`, `seed` or `metrics`. Files are
            written only with `output`, and cached only with `cache`.

    >>> result = evaluate("copy-last", "pointmass", contexts=20, metrics="cda")
    >>> result.summary["results"]["pointmass"]["copy-last"]["verdict"]["sentence"]
    'ignores the action'
    """
    entries, objects = split_objects(model)
    readouts = _functions(options)
    file = None if config is None else Path(config)
    resolved = resolve(file, model=entries, benchmark=benchmark, **options)
    return _with_report(run(resolved, models=objects, readouts=readouts))


@python_call
def mpc(model: Any, benchmark: Any, *, planner: Any = "cem", **options: Any) -> Result[MpcSummary]:
    """Control an agent with world models as the scorers, as `wamprobe-jax mpc` does.

    Args:
        model: As in `evaluate`.
        benchmark: One that has a simulator, or a list of them.
        planner: `cem`, `mppi`, `shooting`, a YAML file or a mapping.
        options: The command's other flags, such as `episodes`, and any key of the planner.
    """
    from wamprobe_jax.control.config import resolve_mpc
    from wamprobe_jax.control.run import run_mpc

    (entries, objects), readouts = split_objects(model), _functions(options)
    config = resolve_mpc(entries, benchmark, planner, **options)
    return _with_report(run_mpc(config, models=objects, readouts=readouts))


@python_call
def study(
    name: str,
    *,
    config: str | Path | None = None,
    output: str | Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> "StudyResult":
    """Run a study, as `wamprobe-jax study` does.

    Args:
        name: Such as `noise`.
        config: A YAML file with your hypothesis and the keys to change.
        output: A folder for the report and its tables. Without one, nothing is written.
        options: Any key of the study's config.
    """
    from wamprobe_jax.reporting.files import write_study
    from wamprobe_jax.studies.run import run_study

    return run_study(
        name, config=config, output=output, overwrite=overwrite, write=write_study, **options
    )


@python_call
def suite(benchmark: Any, *, task: str | None = None, **options: Any) -> Suite:
    """A benchmark's contexts as NumPy arrays, to learn from, or to keep for `evaluate`.

    `options` are `split`, `contexts`, `max_contexts`, `branches`, `horizon`, `families`, `spread`,
    `policy`, `columns` and `seed`, and for a decision suite `branching`, `continuation` and
    `cache`. A benchmark of several tasks needs `task`.

    >>> suite("pointmass", split="train", contexts=5).actions.shape
    (5, 8, 12, 2)
    """
    config = resolve(benchmark=[benchmark], **options)
    source = load_benchmark(config.benchmark[0], cache=config.cache)
    names = [candidate.name for candidate in source.info.tasks]
    if task not in names and (task is not None or len(names) > 1):
        raise InputError(f"Choose one of the tasks of {source.info.name} with task=: {names}.")
    joined = concatenate([chunk for chunk in source.chunks() if task in (None, chunk.task.name)])
    return dataclasses.replace(joined, origin=Origin(source))


@python_call
def open_dataset(path: str | Path, **options: Any) -> Benchmark:
    """Stored data as a stream of suites, once every hash that it has is checked.

    `path` is a folder from `write_dataset`, any other LeRobot v3 folder, or a WAMProbe export.
    `options` select from it, as in `suite`.
    """
    from wamprobe_jax import datasets

    return datasets.open_dataset(path, checked(Selection, options, "open_dataset"))


@python_call
def write_dataset(benchmark: Any, output: str | Path, **options: Any) -> "Manifest":
    """Store a benchmark, or finish a stopped build, as `wamprobe-jax benchmark build` does.

    Args:
        benchmark: As in `evaluate`, or any object with an `info` and a `chunks` method.
        options: `frames` ("none", "images" or "video"), `cameras` (names and resolutions),
            `snapshots`, `overwrite`, and `progress`, which gets the contexts done and their total.
    """
    from wamprobe_jax import datasets

    if not hasattr(benchmark, "chunks"):
        benchmark = load_benchmark(resolve(benchmark=[benchmark]).benchmark[0])
    return datasets.write_dataset(benchmark, output, **options)


@python_call
def score(predictions: str | Path | None = None, **options: Any) -> Result[Summary]:
    """Score saved predictions with no model, as `wamprobe-jax score` does.

    Args:
        predictions: A run's `predictions/` folder; an `.npz`, HDF5 or safetensors file; or a
            folder of those, of `.npy` files or of MP4 clips.
        options: In its place, the arrays that an `.npz` would hold: `predicted` and `truth`,
            and optionally `initial`, `actions`, `returns`, `scores` and the others in
            docs/reference/prediction-files.md. Also `name`, `future`, `benchmark` and keys of
            the config.

    >>> import numpy as np
    >>> truth = np.arange(24.0).reshape(2, 3, 4, 1)
    >>> result = score(predicted=truth + 0.5, truth=truth, name="mine", metrics="ade")
    >>> result.summary["results"]["arrays"]["mine"]["metrics"]["ade"]["mean"]
    0.5
    """
    arrays = {name: options.pop(name) for name in ARRAY_NAMES if name in options}
    arrays = {name: array for name, array in arrays.items() if array is not None}
    readouts = _functions(options)
    if (predictions is None) == (not arrays):
        raise InputError("Give either a path, or arrays such as predicted= and truth=.")
    source = arrays if predictions is None else Path(predictions)
    return _with_report(score_predictions(source, readouts=readouts, **options))


@python_call
def compare(
    run_a: "Runs",
    run_b: "Runs",
    *,
    model_a: str | None = None,
    model_b: str | None = None,
    metrics: str | Sequence[str] | None = None,
    margin: float | Mapping[str, float] = 0.0,
    bootstrap: int | None = None,
    seed: int | None = None,
    confidence: float | None = None,
    correction: str = corrections.DEFAULT,
    output: str | Path | None = None,
    overwrite: bool = False,
) -> "RunComparison":
    """Differences b minus a, paired by context, as `wamprobe-jax compare` gives them.

    Args:
        run_a, run_b: A result, a folder of `run`, `score` or `mpc`, or saved predictions. Or
            several that differ in their training seed: a list, comma-separated folders, a
            pattern, or a folder of folders.
        model_a, model_b: The default is the models with one name on both sides, or else each
            run's only model that is not a baseline.
        metrics: Names or patterns. The default is every metric that ranks models.
        margin: How much worse b may be before it is a regression: one number, or a mapping
            from metric names or patterns.
        correction: What gives `q`: also "benjamini-yekutieli", "holm" or "max-t".
        output: A folder for the JSON, HTML and tables. Without one, nothing is written.

    Raises:
        InputError: If the runs do not pair. It names the difference.
    """
    from wamprobe_jax.comparing import families, run_comparison
    from wamprobe_jax.reporting.files import write_comparison
    from wamprobe_jax.stats import TooFewResamplesWarning

    comparison = run_comparison.compare(
        run_a,
        run_b,
        model_a=model_a,
        model_b=model_b,
        metrics=metrics,
        margin=margin,
        bootstrap=bootstrap,
        seed=seed,
        confidence=confidence,
        correction=correction,
    )
    for note in comparison.document["notes"]:
        if note.startswith(families.TOO_FEW):
            warnings.warn(note, TooFewResamplesWarning, stacklevel=3)
    if output is not None:
        write_comparison(comparison, Path(output), overwrite=overwrite)
    return comparison


@python_call
def rescore(
    sources: "Paths",
    criteria: "Paths" = (),
    *,
    output: str | Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> "Rescored":
    """Judge stored episodes under other success criteria, as `wamprobe-jax rescore` does.

    The result has `document`, which is what rescore.json holds, and `episodes()`, a table.

    Args:
        sources: Folders of `mpc` runs, or tables of episodes, as `stats` reads them.
        criteria: YAML files of criteria.
        output: A folder for the report. Without one, nothing is written.
        options: The command's other flags: `scale`, `factor`, `task` and `by` (one or a list),
            `column` (a mapping from roles), `near`, `confidence`, `decimal` and `encoding`.
    """
    from wamprobe_jax.reporting.files import write_rescoring
    from wamprobe_jax.rescoring import run as rescoring

    rescored = rescoring.rescore(sources, criteria, **options)
    if output is not None:
        write_rescoring(rescored, Path(output), overwrite=overwrite)
    return rescored
